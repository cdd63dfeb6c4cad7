"""From the user's tables to the times when nodes were present, and when the network was watched."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import pick, refuse, refuse_missing
from pyro_gsurv.data.frames import TimeOptions
from pyro_gsurv.data.log import EventLog
from pyro_gsurv.data.risk import RiskSet, join_stretches, unbounded
from pyro_gsurv.data.times import TimeAxis

FIRST_LAST = "first_last"


def add_presence(risk: RiskSet, presence: pd.DataFrame, options: TimeOptions, axis: TimeAxis, dtype: Any) -> RiskSet:
    """Give nodes the stays in a frame, a row for each. `dtype` is that of the log's raw times."""
    remedy = "presence= needs the columns node, entry and exit, and side ('source' or 'target') if bipartite."
    if not isinstance(presence, pd.DataFrame):
        raise ValueError(f"{remedy} Give it a frame, or {FIRST_LAST!r} to take the times from the log.")
    nodes = pick(presence, "node", remedy)
    refuse_missing(nodes)
    side = np.zeros(len(nodes), np.int64)
    if risk.bipartite:
        given = pick(presence, "side", remedy)
        refuse(given, ~given.isin([0, 1, "source", "target"]), "is not a side. Write 'source' or 'target'.")
        side = given.isin([1, "target"]).to_numpy(np.int64)
    node = np.empty(len(nodes), np.int64)
    for which in np.unique(side):
        risk = risk.with_nodes(nodes[side == which], which)
        node[side == which] = risk.locate(nodes[side == which], which)
    entry, exit = _bounds([pick(presence, name, remedy) for name in ("entry", "exit")], options, axis, dtype)
    refuse(nodes, entry > exit, "exits before it enters. Correct presence=.")
    order = np.lexsort((exit, entry, node))
    before, after = (rows[np.diff(node[order]) == 0] for rows in (order[:-1], order[1:]))
    overlaps = np.isin(np.arange(len(node)), [rows[entry[after] < exit[before]] for rows in (before, after)])
    refuse(nodes, overlaps, "has stays that overlap in presence=. Let each end before the next begins.")
    away = (node[after], exit[before], entry[after]) if len(after) else None
    return _with_bounds(replace(risk, away=away), node, entry, exit)


def _bounds(columns: list[pd.Series], options: TimeOptions, axis: TimeAxis, dtype: Any) -> np.ndarray:
    """Entries and exits as two rows of raw times. A blank is unbounded."""
    filled = [(cells.notna() & ~cells.isin(["", -np.inf, np.inf])).to_numpy() for cells in columns]
    raws = [options.encode(cells[rows], axis) for cells, rows in zip(columns, filled, strict=True) if rows.any()]
    # Blanks make pandas store whole numbers as floats, so those go back to the type of the log's times.
    dtype = dtype if all((raw == np.rint(raw)).all() for raw in raws) else np.float64
    bounds = np.array([[unbounded(dtype, upper)] for upper in (False, True)], dtype).repeat(len(filled[0]), 1)
    bounds[np.array(filled)] = np.concatenate([raw.astype(dtype) for raw in raws] or [np.empty(0, dtype)])
    return bounds


def _with_bounds(risk: RiskSet, node: np.ndarray, entry: np.ndarray, exit: np.ndarray) -> RiskSet:
    """With these nodes' first entries and last exits."""
    bounds: dict[str, Any] = {}
    for name, times, outermost in (("entry", entry, np.minimum), ("exit", exit, np.maximum)):
        blank = unbounded(times.dtype, name == "exit")
        own = np.full(len(risk), blank, times.dtype)
        own[node] = times
        outermost.at(own, node, times)
        bounds[name] = None if (own == blank).all() else own
    return replace(risk, **bounds)


def first_to_last(log: EventLog) -> RiskSet:
    """The risk set in which a node is present from its first event until its last has ended."""
    ends = log.time if log.duration is None else np.minimum(log.time + log.duration, log.raw_end)
    entry = np.tile(log.time, 2).astype(ends.dtype)
    return _with_bounds(replace(log.risk, away=None), np.r_[log.source, log.target], entry, np.tile(ends, 2))


def add_watched(risk: RiskSet, observed: Any, options: TimeOptions, axis: TimeAxis) -> RiskSet:
    """Give the network the stretches in a frame of start and end, or in a list of such pairs."""
    remedy = "observed= needs the columns start and end, or a list of such pairs, with a row for each stretch."
    if not isinstance(observed, pd.DataFrame):
        pairs: list[Any] = list(observed) if pd.api.types.is_list_like(observed) else [None]
        if not all(pd.api.types.is_list_like(pair) and len(pair) == 2 for pair in pairs):
            raise ValueError(remedy)
        observed = pd.DataFrame(pairs, columns=["start", "end"])
    if not len(observed):
        raise ValueError(f"No stretch was watched. {remedy}")
    starts, ends = (pick(observed, name, remedy) for name in ("start", "end"))
    stretches = np.column_stack([options.encode(column, axis) for column in (starts, ends)])
    refuse(ends, stretches[:, 1] <= stretches[:, 0], "is not after its stretch's start. Correct observed=.")
    return replace(risk, watched=join_stretches(stretches))
