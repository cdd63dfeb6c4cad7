"""The command's input files, read with the options that its flags give."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from pyro_gsurv.cli.options import number_or_text
from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.data.cells import refuse_missing, show
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.data.frames import TimeOptions
from pyro_gsurv.io.reading import read_events
from pyro_gsurv.io.tables import PLAIN, read_table
from pyro_gsurv.io.values import INTEGER
from pyro_gsurv.result import Fit

TIME_OPTIONS = tuple(item.name for item in fields(TimeOptions))
_WHOLE_NUMBER = re.compile(rf"(?:{INTEGER})(?:\.0)?")


def read_log(
    path: Path,
    *,
    presence: Path | str | None = None,
    observed: Path | None = None,
    pairs: Path | None = None,
    drop_simultaneous: bool = False,
    drop_self_loops: bool = False,
    merge_runs: bool = False,
    run_durations: bool = False,
    **options: Any,
) -> TemporalNetwork:
    """`read_events`, with the risk set from files, and then the preprocessing."""
    options["observed"] = observed and _as_times(read_columns(observed, ["start", "end"]))
    options["presence"] = None if isinstance(presence, Path) else presence
    network = read_events(path, **options)
    if isinstance(presence, Path) or pairs:  # the first reading tells which type their labels must take
        options["presence"] = _presence(presence, network.risk) if isinstance(presence, Path) else presence
        options["pairs"] = pairs and dyad_labels(read_columns(pairs, ["source", "target"]), network.risk)
        network = read_events(path, **options)
    size = len(network)
    network = network.drop_self_loops() if drop_self_loops else network
    network = network.merge_runs(run_durations) if merge_runs or run_durations else network
    network = network.drop_simultaneous() if drop_simultaneous else network
    if len(network) < size:
        warnings.warn(f"Preprocessing left {len(network):,} of the log's {size:,} events.", stacklevel=2)
    return network


def read_history(path: Path, fit: Fit, **options: Any) -> TemporalNetwork:
    """A log of the fit's kind, by default in its time zone."""
    fitted = fit.network
    return read_log(path, directed=fitted.directed, bipartite=fitted.bipartite, **as_log_options(fit.network, options))


def read_queries(path: Path, fit: Fit, history: TemporalNetwork, **options: Any) -> pd.DataFrame:
    """Rows of source, target, time and perhaps type, in their order. Warns of labels that may be misspelt."""
    queries = dyad_labels(read_columns(path, ["source", "target", "time"], ["type"]), history.risk)
    queries["time"] = TimeOptions.among(as_log_options(fit.network, options)).convert(queries["time"])
    ends = [queries[end][history.risk.locate(queries[end], side) < 0] for side, end in enumerate(["source", "target"])]
    if unseen := list(dict.fromkeys([*ends[0], *ends[1]])):
        warnings.warn(
            f"{len(unseen):,} of the labels in {path.name}, such as {', '.join(map(show, unseen[:3]))}, are not "
            "in the log. They are scored as newcomers with no history.",
            stacklevel=2,
        )
    return queries


def read_side_table(path: Path) -> pd.DataFrame:
    """Read a table beside the log, keeping every row in its order."""
    doubts = Doubts()
    try:
        table = read_table(path, PLAIN, doubts)
        doubts.refuse()
    except ValueError as error:
        error.add_note(f"Flags apply only to a log, so save {path.name} as a plain table: a header and rows, in UTF-8.")
        raise
    if table.rows.empty:
        raise ValueError(f"{path.name} has no rows below its header.")
    names = [str(name).strip() for name in table.names]
    return pd.concat([table.column(i) for i in range(len(names))], axis=1).set_axis(names, axis=1)


def read_columns(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """These columns of `read_side_table`, by name in any letter case."""
    table = read_side_table(path)
    header = [name.casefold() for name in table]
    if lacking := [name for name in columns if header.count(name) != 1]:
        needed = " and ".join(f"one column called {name!r}" for name in lacking)
        raise ValueError(f"{path.name} needs {needed}, but its header has {header}.")
    return pd.DataFrame({name: table.iloc[:, header.index(name)] for name in [*columns, *optional] if name in header})


def as_log_labels(cells: pd.Series, risk: RiskSet, side: int) -> pd.Series:
    """Give cells the type that the log's labels have on this side, so that 12 in one file is 12 in the other."""
    refuse_missing(cells)
    known = risk.labels[risk.side == side] if risk.bipartite else risk.labels
    kind = pd.api.types.infer_dtype(known)
    if kind == "string":
        return cells.astype(str)
    if kind == "integer" and pd.api.types.infer_dtype(cells) == "string":
        return cells.map(lambda cell: int(cell.removesuffix(".0")) if _WHOLE_NUMBER.fullmatch(cell) else cell)
    return cells


def as_log_options(log: TemporalNetwork, options: dict[str, Any]) -> dict[str, Any]:
    """Add the options that a log settles: its time zone, or that its times are plain numbers."""
    axis = log.axis
    is_plain = not axis.is_datetime and "period" not in options
    return ({"time_format": "number"} if is_plain else {"tz": axis.tz}) | options


def dyad_labels(table: pd.DataFrame, risk: RiskSet) -> pd.DataFrame:
    return table.assign(**{end: as_log_labels(table[end], risk, i) for i, end in enumerate(["source", "target"])})


def node_labels(table: pd.DataFrame, risk: RiskSet, path: Path) -> pd.Series:
    """A table's column of nodes, as the log has their labels."""
    if risk.bipartite and "side" not in table:
        raise ValueError(f"{path.name} needs a column called 'side', which says 'source' or 'target'.")
    sides = table["side"] == "target" if risk.bipartite else pd.Series(False, table.index)
    return pd.concat([as_log_labels(part, risk, int(side)) for side, part in table["node"].groupby(sides)])


def _presence(path: Path, risk: RiskSet) -> pd.DataFrame:
    table = read_columns(path, ["node", "side"] if risk.bipartite else ["node"], ["entry", "exit"])
    bounds = _as_times(table.reindex(columns=["entry", "exit"], fill_value=""))
    return table.assign(node=node_labels(table, risk, path), **bounds)


def _as_times(table: pd.DataFrame) -> pd.DataFrame:
    """As objects, so that a blank does not turn whole numbers into floats."""
    cells = {name: [None if cell == "" else number_or_text(cell) for cell in column] for name, column in table.items()}
    return pd.DataFrame(cells, table.index, dtype=object)
