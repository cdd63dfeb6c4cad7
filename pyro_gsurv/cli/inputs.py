"""The command's input files, read with the options that its flags give."""

from __future__ import annotations

import warnings
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.data.cells import show
from pyro_gsurv.data.frames import TimeOptions
from pyro_gsurv.io.reading import read_events
from pyro_gsurv.report import tables
from pyro_gsurv.result import Fit

TIME_OPTIONS = tuple(item.name for item in fields(TimeOptions))


def read_log(
    path: Path,
    *,
    presence: Path | None = None,
    pairs: Path | None = None,
    drop_simultaneous: bool = False,
    merge_runs: bool = False,
    **options: Any,
) -> TemporalNetwork:
    """`read_events`, with the risk set from files, and then the preprocessing."""
    network = read_events(path, **options)
    if presence or pairs:  # the first reading tells which type their labels must take
        options["presence"] = presence and _presence(presence, network.risk)
        options["pairs"] = pairs and _dyads(tables.read(pairs, ["source", "target"]), network.risk)
        network = read_events(path, **options)
    size = len(network)
    network = network.merge_runs() if merge_runs else network
    network = network.drop_simultaneous() if drop_simultaneous else network
    if len(network) < size:
        warnings.warn(f"Preprocessing left {len(network):,} of the log's {size:,} events.", stacklevel=2)
    return network


def read_history(path: Path, fit: Fit, **options: Any) -> TemporalNetwork:
    """A log of the fit's kind, by default in its time zone."""
    fitted = fit.network
    options.setdefault("tz", fitted.axis.tz)
    history = read_log(path, directed=fitted.directed, bipartite=fitted.bipartite, **options)
    fitted.axis.matches(history.axis)
    if history.time[0] > fitted.raw_end:
        raise ValueError(f"{path.name} starts after the fitted log ends. A history is the whole log, old events too.")
    if (shared := int((history.time <= fitted.raw_end).sum())) != len(fitted.time):
        warnings.warn(
            f"Up to the fitted log's end, {path.name} has {shared:,} events, and the fit saw {len(fitted.time):,}. "
            "Scores use the history alone, so it should be the whole log, read with the same options.",
            stacklevel=2,
        )
    return history


def read_queries(path: Path, fit: Fit, history: TemporalNetwork, **options: Any) -> pd.DataFrame:
    """Rows of source, target and time, in their order. Warns of labels that may be misspelt."""
    queries = _dyads(tables.read(path, ["source", "target", "time"]), history.risk)
    given = {name: options[name] for name in TIME_OPTIONS if name in options}
    given.setdefault("tz", fit.network.axis.tz)
    queries["time"] = TimeOptions(**given).convert(queries["time"])
    ends = [queries[end][history.risk.locate(queries[end], side) < 0] for side, end in enumerate(["source", "target"])]
    if strangers := list(dict.fromkeys([*ends[0], *ends[1]])):
        warnings.warn(
            f"{len(strangers):,} of the labels in {path.name}, such as {', '.join(map(show, strangers[:3]))}, are not "
            "in the log. They are scored as newcomers with no history.",
            stacklevel=2,
        )
    return queries


def _dyads(table: pd.DataFrame, risk: RiskSet) -> pd.DataFrame:
    return table.assign(**{end: tables.as_labels(table[end], risk, i) for i, end in enumerate(["source", "target"])})


def _presence(path: Path, risk: RiskSet) -> pd.DataFrame:
    table = tables.read(path, ["node", "side"] if risk.bipartite else ["node"], ["entry", "exit"])
    sides = table["side"] == "target" if risk.bipartite else pd.Series(False, table.index)
    nodes = [tables.as_labels(part, risk, int(side)) for side, part in table["node"].groupby(sides)]
    bounds = {
        # As objects, so that a blank does not turn whole numbers into floats.
        name: pd.Series([None if cell == "" else tables.number_or_text(cell) for cell in cells], table.index, object)
        for name, cells in table.reindex(columns=["entry", "exit"], fill_value="").items()
    }
    return table.assign(node=pd.concat(nodes), **bounds)
