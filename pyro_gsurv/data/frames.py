"""From the user's frames to checked arrays: times, counts, nodes, presence and allowed pairs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import as_column, pick, refuse, refuse_missing
from pyro_gsurv.data.parsing import from_elapsed, in_zone, parse_datetimes, parse_numbers
from pyro_gsurv.data.risk import RiskSet, unbounded
from pyro_gsurv.data.times import TimeAxis


@dataclass(frozen=True)
class TimeOptions:
    """How to read a log's times. Its window, entries and exits may be written in the same way."""

    unit: str | None = None
    origin: Any = None
    tz: Any = None
    dayfirst: bool | None = None
    time_format: str | None = None
    ambiguous: str | None = None

    def convert(self, column: pd.Series) -> pd.Series:
        """Return the time column as numbers or as datetimes."""
        refuse_missing(column)
        if column.dtype.kind in "bm":
            refuse(
                column, column.notna(), "is not a time. Give numbers or datetimes; .dt.total_seconds() makes numbers."
            )
        if self.time_format is None and column.dtype.kind not in "iufM" and _spells_numbers(column):
            text = column.astype(str).str.strip()
            if self.unit is not None and text.str.len().max() > 17 and text.str.fullmatch(r"\d+\.\d+|\d{1,15}").all():
                # Seconds written to the nanosecond have more digits than a float, so the fraction is added apart.
                whole = self.convert(text.str.replace(r"\..*", "", regex=True).astype(np.int64))
                fraction = text.str.replace(r"^\d+", "0", regex=True).astype(np.float64)
                return whole + pd.to_timedelta(np.rint(fraction * pd.Timedelta(1, unit=self.unit).value))
            column = parse_numbers(text)
        if self.time_format is None and column.dtype.kind in "iuf":
            if self.unit is not None:
                return from_elapsed(column, self.unit, self.origin, self.tz)
            if self.origin is not None or self.tz is not None:
                raise ValueError("origin= and tz= need unit= when times are numbers. Pass unit='s' for seconds.")
            return column
        if self.unit is not None or self.origin is not None:
            raise ValueError(
                f"unit= and origin= are for numbers, but column {column.name!r} has dates. Leave them out."
            )
        if column.dtype.kind != "M":
            column = parse_datetimes(column, self.dayfirst, self.time_format)
        return column if self.tz is None else in_zone(column, self.tz, self.ambiguous)

    def encode(self, values: Any, axis: TimeAxis) -> np.ndarray:
        """Return the raw times of window bounds, entries or exits."""
        column = as_column(values)
        if column.dtype.kind in "iuf" and self.unit is not None:
            column = self.convert(column)
        elif column.dtype.kind != "M" and self.dayfirst is not None and axis.is_datetime:
            column = TimeOptions(tz=axis.tz, dayfirst=self.dayfirst, ambiguous=self.ambiguous).convert(column)
        elif column.dtype.kind == "M" and self.tz is not None:
            column = in_zone(column, self.tz, self.ambiguous)
        return axis.encode(column)

    def tick(self, tick: Any, axis: TimeAxis) -> float:
        """Return the raw length of a tick. A number is in the unit of the time column, if that has one."""
        length = axis.duration(tick)
        if self.unit is not None and isinstance(tick, int | float | np.number):
            length = float(tick) * pd.Timedelta(1, unit=self.unit).value
        if length < 0:
            raise ValueError(f"tick={tick!r} is negative. Give the spacing of the times, or 0 if they are continuous.")
        return length


def _spells_numbers(text: pd.Series) -> bool:
    sample = text.iloc[:: max(1, len(text) // 100)].astype(str)
    return bool(pd.to_numeric(sample, errors="coerce").notna().mean() >= 0.5)


def read_counts(column: pd.Series) -> np.ndarray:
    """Return how many rows each row stands for."""
    refuse_missing(column)
    counts = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    whole = (counts >= 1) & (counts < 2**53) & (counts == np.rint(counts))
    refuse(column, ~whole, "is not a count. Counts are whole numbers from 1 up: remove the row, or leave out count=.")
    return counts.astype(np.int64)


def add_dyads(risk: RiskSet, sources: pd.Series, targets: pd.Series) -> tuple[RiskSet, np.ndarray, np.ndarray]:
    """Add the nodes that two columns name. Return the risk set, and the columns as node indices."""
    indices = []
    for side, column in enumerate([sources, targets]):
        refuse_missing(column)
        codes, labels = pd.factorize(column)
        risk = risk.with_nodes(labels, side)
        indices.append(risk.locate(labels, side)[codes])
    return risk, indices[0], indices[1]


def add_pairs(risk: RiskSet, pairs: pd.DataFrame, names: tuple[Any, Any]) -> RiskSet:
    """Restrict the risk set to the dyads in a frame. Its columns are source and target, or are named as in the log."""
    if not isinstance(pairs, pd.DataFrame):
        pairs = pd.DataFrame(list(pairs), columns=["source", "target"])
    if not set(names) <= set(pairs.columns):
        names = ("source", "target")
    columns = [pick(pairs, name, "pairs= needs the columns source and target.") for name in names]
    risk, source, target = add_dyads(risk, *columns)
    allowed = np.column_stack([source, target])
    if not risk.directed:
        allowed = np.concatenate([allowed, allowed[:, ::-1]])
    return replace(risk, pairs=np.unique(allowed, axis=0), self_loops=bool((source == target).any()))


def add_presence(risk: RiskSet, presence: pd.DataFrame, options: TimeOptions, axis: TimeAxis, dtype: Any) -> RiskSet:
    """Give nodes the entry and exit times in a frame. `dtype` is that of the log's raw times."""
    remedy = "presence= needs the columns node, entry and exit, and side ('source' or 'target') if bipartite."
    nodes = pick(presence, "node", remedy)
    refuse_missing(nodes)
    side = np.zeros(len(nodes), np.int64)
    if risk.bipartite:
        given = pick(presence, "side", remedy)
        refuse(given, ~given.isin([0, 1, "source", "target"]), "is not a side. Write 'source' or 'target'.")
        side = given.isin([1, "target"]).to_numpy(np.int64)
    position = np.empty(len(nodes), np.int64)
    for which in np.unique(side):
        risk = risk.with_nodes(nodes[side == which], which)
        position[side == which] = risk.locate(nodes[side == which], which)
    refuse(nodes, pd.Index(position).duplicated(), "is listed twice in presence=. A node has one entry and one exit.")

    bounds: dict[str, Any] = {}
    for name in ("entry", "exit"):
        column = pick(presence, name, remedy)
        filled = (column.notna() & ~column.isin(["", unbounded(float, name == "exit")])).to_numpy()
        if filled.any():
            raw = options.encode(column[filled], axis)
            # Blanks make pandas store whole numbers as floats, so those go back to the type of the log's times.
            raw = raw.astype(dtype) if (raw == np.rint(raw)).all() else raw
            bounds[name] = np.full(len(risk), unbounded(raw.dtype, name == "exit"))
            bounds[name][position[filled]] = raw
    if len(bounds) == 2:
        refuse(nodes, (bounds["entry"] > bounds["exit"])[position], "exits before it enters. Correct presence=.")
    return replace(risk, **bounds)
