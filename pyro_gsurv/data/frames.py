"""From the user's frames to checked arrays: times, counts, nodes and allowed pairs."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import as_column, pick, refuse, refuse_missing
from pyro_gsurv.data.labels import one_spelling
from pyro_gsurv.data.parsing import (
    from_elapsed,
    from_excel,
    in_zone,
    parse_datetimes,
    parse_numbers,
    refuse_compact_dates,
)
from pyro_gsurv.data.risk import RiskSet
from pyro_gsurv.data.times import TimeAxis

NUMERIC_FORMATS = (None, "number", "excel")  # the values of time_format= under which times may be numbers


@dataclass(frozen=True)
class TimeOptions:
    """How to read a log's times. Its window, entries and exits may be written in the same way."""

    unit: str | None = None
    origin: Any = None
    tz: Any = None
    dayfirst: bool | None = None
    time_format: str | None = None
    ambiguous: str | None = None
    period: str | None = None

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> "TimeOptions":
        """Pick the options for times out of others."""
        return cls(**{field.name: options.get(field.name) for field in fields(cls)})

    def convert(self, column: pd.Series) -> pd.Series:
        """Return the time column as numbers or as datetimes."""
        if self.period not in (None, "day", "month"):
            raise ValueError(f"period= must be 'day' or 'month', not {self.period!r}.")
        times = self._read(as_column(column))
        if times.dtype.kind != "M":
            if self.period is not None:
                raise ValueError("period= needs dates, but the times are numbers. Pass unit= or time_format= too.")
            return times
        # A wall-clock time has its date without a zone, even on a day whose midnight was skipped.
        if self.tz is not None and (self.period is None or times.dt.tz is not None):
            times = in_zone(times, self.tz, self.ambiguous)
        if self.period is None:
            return times
        if self.tz is None and column.dtype.kind != "M" and times.dt.tz is not None:
            raise ValueError("The times have UTC offsets, so period= needs tz=, the zone whose calendar counts.")
        dates = times.dt.tz_localize(None).dt.normalize()
        return dates if self.period == "day" else dates.dt.to_period("M").astype(np.int64)

    def _read(self, column: pd.Series) -> pd.Series:
        refuse_missing(column)
        if column.dtype.kind in "bm":
            refuse(
                column, column.notna(), "is not a time. Give numbers or datetimes; .dt.total_seconds() makes numbers."
            )
        if self.time_format in NUMERIC_FORMATS and column.dtype.kind != "M":
            if column.dtype.kind in "iuf":
                return self._from_numbers(column)
            if self.time_format is not None or spells_numbers(column):
                return self._from_numerals(column.astype(str).str.strip())
        if self.unit is not None or self.origin is not None:
            raise ValueError(
                f"unit= and origin= are for numbers, but column {column.name!r} has dates. Leave them out."
            )
        return column if column.dtype.kind == "M" else parse_datetimes(column, self.dayfirst, self.time_format)

    def _from_numerals(self, text: pd.Series) -> pd.Series:
        if self.unit is not None and text.str.len().max() > 17 and text.str.fullmatch(r"\d+\.\d+|\d{1,15}").all():
            # Seconds written to the nanosecond have more digits than a float, so the fraction is added apart.
            whole = self._from_numbers(text.str.replace(r"\..*", "", regex=True).astype(np.int64))
            fraction = text.str.replace(r"^\d+", "0", regex=True).astype(np.float64)
            return whole + pd.to_timedelta(np.rint(fraction * pd.Timedelta(1, unit=self.unit).value))
        return self._from_numbers(parse_numbers(text))

    def _from_numbers(self, numbers: pd.Series) -> pd.Series:
        if self.time_format == "excel":
            if self.unit is not None or self.origin is not None:
                raise ValueError("time_format='excel' has its own unit and origin. Leave out unit= and origin=.")
            return from_excel(numbers)
        if self.unit is not None:
            return from_elapsed(numbers, self.unit, self.origin, self.tz)
        if self.time_format is None:
            refuse_compact_dates(numbers)
        if self.origin is not None or self.tz is not None:
            raise ValueError("origin= and tz= need unit= when times are numbers. Pass unit='s' for seconds.")
        return numbers

    def encode(self, values: Any, axis: TimeAxis) -> np.ndarray:
        """Return the raw times of window bounds, entries or exits."""
        column = as_column(values)
        dates = TimeOptions(tz=self.tz, dayfirst=self.dayfirst, ambiguous=self.ambiguous, period=self.period)
        if column.dtype.kind in "iuf":
            column = column if self.unit is None else self.convert(column)
        elif self.period is not None:
            column = dates.convert(column)
        elif column.dtype.kind != "M" and self.dayfirst is not None and axis.is_datetime:
            column = replace(dates, tz=axis.tz).convert(column)
        elif column.dtype.kind == "M" and self.tz is not None:
            column = in_zone(column, self.tz, self.ambiguous)
        return axis.encode(column)

    def tick(self, tick: Any, axis: TimeAxis) -> float:
        """Return the raw length of a tick. A number is in the unit of the time column, if that has one."""
        length = axis.duration(tick)
        if self.unit is not None and axis.is_datetime and isinstance(tick, int | float | np.number):
            length = float(tick) * pd.Timedelta(1, unit=self.unit).value
        if length < 0:
            raise ValueError(f"tick={tick!r} is negative. Give the spacing of the times, or 0 if they are continuous.")
        return length


def spells_numbers(text: pd.Series) -> bool:
    """Say whether most cells of a sample are numbers."""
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
    refuse_missing(sources)
    refuse_missing(targets)
    codes, groups = zip(pd.factorize(sources), pd.factorize(targets), strict=True)
    spelt = [*one_spelling(groups[0]), *one_spelling(groups[1])] if risk.bipartite else one_spelling(*groups)
    indices = []
    for side, labels in enumerate(spelt):
        risk = risk.with_nodes(labels, side)
        indices.append(risk.locate(labels, side)[codes[side]])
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
