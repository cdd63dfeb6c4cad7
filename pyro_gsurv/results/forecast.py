"""Counts and chances by dyad, by source or in total, by simulating the history's continuation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from pyro_gsurv.checks import require_level
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.events import has_types
from pyro_gsurv.data.times import show_length
from pyro_gsurv.design import windows
from pyro_gsurv.design.context import Context
from pyro_gsurv.process.simulation import Path
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.replicates import MAX_REPLICATES, paths, whole

DRAWS = 40  # the rest of the simulations repeat these, to tell their spread from the noise
MIN_REPEATS = 5
MAX_HORIZON = 100  # training windows. Further than that is a mistake of units, and no forecast.
ALL_DYADS = 50_000  # beyond, a table of every dyad would be mostly zeros


def _spread(values: sparse.csr_array, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and its expectation's variance: between draws, less simulation noise, plus the mean's."""
    n, each = values.shape[0], values.shape[0] // draws
    means = sparse.kron(sparse.eye_array(draws), np.full((1, each), 1 / each), format="csr") @ values
    mean, mean_square = values.sum(0) / n, means.multiply(means).sum(0) / draws
    within = (values.multiply(values).sum(0) / n - mean_square) * each / (each - 1)
    between = (mean_square - mean**2) * draws / max(draws - 1, 1) - within / each
    # That difference is noisy, so shrink it towards what dyads with a like mean have, by as much as its noise warrants.
    like = np.floor(2 * np.log2(mean * n + 1)).astype(np.int64)
    pooled = np.maximum(np.bincount(like, between) / np.maximum(np.bincount(like), 1), 0)[like]
    noise = 2 * (pooled + within / each) ** 2 / max(draws - 1, 1)
    trust = (pooled / 2) ** 2 / np.maximum((pooled / 2) ** 2 + noise, 1e-300)
    between = np.maximum(pooled + trust * (between - pooled), 0) * (draws > 1)
    # Half an event keeps the interval open for a dyad that no simulation, or every one, reached.
    return mean, between * (1 + 1 / draws) + within / n + 0.5 / n**2


def _count_bounds(counts: sparse.csr_array, level: float) -> np.ndarray:
    """Order statistics of each column, between which one more simulation falls with at least this probability."""
    columns, n = counts.tocsc(), counts.shape[0]
    filled = np.diff(columns.indptr)
    ordered = np.r_[0.0, columns.data[np.lexsort((columns.data, np.repeat(np.arange(len(filled)), filled)))]]
    outside = max(int((n + 1) * (1 - level) / 2 + 1e-9), 1) - 1  # simulations below the interval, and above it
    from_top = np.array([[n - 1 - outside], [outside]])
    return np.where(from_top < filled, ordered[np.maximum(columns.indptr[1:] - from_top, 0)], 0).astype(np.int64)


def _keys(by: str, context: Context, events: np.ndarray) -> np.ndarray:
    """The rows of the table that these events count in. An undirected event has two sources."""
    source, target = events["source"], events["target"]
    if by == "type":
        return has_types(events["types"], len(context.design.marks.types)).nonzero()[1]
    if by == "source":
        return source if context.risk.directed else np.r_[source, target[source != target]]
    return context.risk.key(source, target) if by == "dyad" else np.zeros(len(events), np.int64)


def _rows(by: str, context: Context, found: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """The sorted keys of the table's rows, given those `found` in simulations, and its columns of labels."""
    risk, (sources, targets) = context.risk, context.candidates
    if by == "total":
        return np.zeros(1, np.int64), {}
    if by == "type":
        return np.arange(len(context.design.marks.types)), {"type": list(context.design.marks.types)}
    if by == "source":
        node, low, high = context.availability.stays(0)
        keys = np.unique(node[np.maximum(low, context.start) < np.minimum(high, context.end)])
        return keys, {"source": risk.labels[keys].infer_objects()}
    if len(sources) * len(targets) <= ALL_DYADS:
        listed = risk.dyad_key(sources[:, None], targets).ravel()
    else:
        listed = _keys(by, context, context.window.past)
    keys = np.union1d(listed, found)
    keys = np.unique(keys[context.availability.dyad_parts(*risk.split_key(keys), context.start, context.end).row])
    source, target = (risk.labels[nodes].infer_objects() for nodes in risk.split_key(keys))
    return keys, {"source": source, "target": target}


def forecast(
    posterior: Posterior,
    horizon: Any,
    history: TemporalNetwork,
    level: float,
    kinds: Sequence[str],
    simulations: int,
    seed: int,
    max_events: int | None,
    progress: bool,
    types: Any = None,
) -> list[pd.DataFrame]:
    """A table by each of the `kinds` of row, all from the same simulations. Only events of these `types` count."""
    require_level(level)
    if by := [kind for kind in kinds if kind not in ("dyad", "source", "type", "total")]:
        raise ValueError(f"by must be 'dyad', 'source', 'type' or 'total', not {by[0]!r}.")
    marks = posterior.context.design.marks
    if "type" in kinds and (types is not None or not marks.types):
        raise ValueError("by='type' needs a log that was loaded with type=, and lists all its types.")
    counted = marks.type_set(types)
    if posterior.intensity().is_ordinal:
        raise ValueError("An ordinal fit says nothing about when events happen, so it cannot forecast their number.")
    line = posterior.context.timeline
    length = line.axis.duration(horizon)
    if length <= 0 or length / line.unit < line.tick - line.slack or simulations < 10:
        raise ValueError(
            "The horizon must be positive and no shorter than the log's tick, and simulations at least 10."
        )
    if simulations > MAX_REPLICATES:
        raise ValueError(f"simulations must be at most {MAX_REPLICATES:,}, not {simulations:,}.")
    if length > MAX_HORIZON * posterior.context.design.span * line.unit:
        raise ValueError(
            f"The horizon of {show_length(line.axis, length)} is over {MAX_HORIZON} times the training window. Shorten "
            "it." + " A bare number counts days: write it like '7D' or '604800s'." * line.axis.is_datetime
        )
    end = history.raw_end + (round(length) if history.axis.is_datetime else length)
    context = windows.capped(windows.simulated(posterior.context, history, None, end), max_events)
    draws = posterior.evenly(min(DRAWS, simulations // MIN_REPEATS))

    def count(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
        events = whole(path)
        events = events[events["types"] & counted != 0]
        return [np.unique(_keys(by, context, events), return_counts=True) for by in kinds]

    jobs = np.repeat(draws, simulations // len(draws)).tolist()
    by_kind = zip(kinds, zip(*paths(posterior, context, jobs, count, seed, progress), strict=True), strict=True)
    return [_table(by, context, own, len(draws), level) for by, own in by_kind]


def _table(
    by: str, context: Context, simulated: Sequence[tuple[np.ndarray, np.ndarray]], draws: int, level: float
) -> pd.DataFrame:
    """From each simulation's keys and their counts, draw after draw."""
    found, counts = zip(*simulated, strict=True)
    keys, labels = _rows(by, context, np.concatenate(found))
    rows = np.repeat(np.arange(len(found)), list(map(len, found)))
    events = sparse.csr_array(
        (np.concatenate(counts) * 1.0, (rows, np.searchsorted(keys, np.concatenate(found)))), (len(found), len(keys))
    )
    tails, half = np.array([[(1 - level) / 2], [(1 + level) / 2]]), 0.5 / len(found)
    table = pd.DataFrame(labels, range(len(keys)))
    for name, values in (("expected", events), ("chance", events.sign())):
        mean, variance = _spread(values, draws)
        if name == "expected":
            centre = np.maximum(mean, half)
            bounds = special.gammaincinv(centre**2 / variance, tails) * variance / centre
        else:
            centre = np.clip(mean, half, 1 - half)
            total = np.maximum(centre * (1 - centre) / variance - 1, 0.1)
            bounds = special.betaincinv(centre * total, (1 - centre) * total, tails)
        bounds = bounds if draws > 1 else bounds * np.nan
        table[name], table[f"{name}_low"], table[f"{name}_high"] = (
            mean,
            np.minimum(bounds[0], mean),
            np.maximum(bounds[1], mean),
        )
    table["count_low"], table["count_high"] = _count_bounds(events, level)
    return table.sort_values(["chance", "expected"], ascending=False, ignore_index=True)
