"""The time axis: between the user's times and the raw numbers that models compute with."""

import datetime
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import as_column, refuse, refuse_missing
from pyro_gsurv.data.parsing import in_zone, parse_datetimes

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DAY = 86_400e9
_LENGTHS = {"day": 86_400e9, "hour": 3_600e9, "minute": 60e9, "second": 1e9, "millisecond": 1e6, "microsecond": 1e3}


@dataclass(frozen=True)
class TimeAxis:
    """What a log's times mean. ``TimeAxis()`` is plain numbers.

    *Raw* times are int64 for integers and for datetimes (nanoseconds since the epoch, in UTC if zoned),
    and float64 otherwise.

    Attributes
    ----------
    is_datetime : whether times are datetimes.
    tz : the name of their zone, or None if they are naive.
    resolution : the pandas resolution that they came in.
    """

    is_datetime: bool = False
    tz: str | None = None
    resolution: str = "ns"

    @classmethod
    def of(cls, times: pd.Series) -> "TimeAxis":
        """Return the axis of a column of numbers or datetimes."""
        if times.dtype.kind != "M":
            return cls()
        index = pd.DatetimeIndex(times.iloc[:1])
        return cls(True, None if index.tz is None else _zone_name(index.tz), index.unit)

    @property
    def per_unit(self) -> float:
        """The raw length of the unit that rates are reported in."""
        return DAY if self.is_datetime else 1.0

    @property
    def unit_name(self) -> str:
        """The name of the unit that rates are reported in."""
        return "day" if self.is_datetime else "time unit"

    def encode(self, values: Any) -> np.ndarray:
        """Return raw times, as a new one-dimensional array.

        On a zoned axis, text without an offset is a wall-clock time in that zone. Naive datetime objects are refused,
        as in pandas: they may as well be in UTC.
        """
        column = as_column(values)
        if column.empty:
            return np.empty(0, np.int64 if self.is_datetime or column.dtype.kind in "iu" else np.float64)
        refuse_missing(column)
        return self._encode_datetimes(column) if self.is_datetime else _encode_numbers(column)

    def _encode_datetimes(self, column: pd.Series) -> np.ndarray:
        everything = np.ones(len(column), bool)
        if column.dtype.kind in "biufm":
            refuse(column, everything, "is not a datetime, but the log's times are. Write it like '2024-01-31 14:56'.")
        if column.dtype.kind != "M":
            column = parse_datetimes(column)
            column = column if self.tz is None else in_zone(column, self.tz)
        if (column.dt.tz is None) != (self.tz is None):
            refuse(
                column,
                everything,
                f"has no time zone, but the log's times are in {self.tz}. Say which zone it is in with tz_localize."
                if self.tz
                else "has a time zone, but the log's times have none. Load the log with tz=, or remove the zone.",
            )
        index = pd.DatetimeIndex(column)
        ticks, step = index.asi8, _NANOSECONDS[index.unit]
        refuse(column, np.abs(ticks) > (2**63 - 1) // step, "is not between the years 1678 and 2261. Correct it.")
        return ticks * step

    def decode(self, raw: Any) -> pd.Index:
        """Return times in the user's terms. Datetimes take a finer resolution only if theirs would lose digits."""
        raw = np.atleast_1d(raw)
        if not self.is_datetime:
            return pd.Index(raw, copy=True)
        raw = (np.rint(raw) if raw.dtype.kind == "f" else raw).astype(np.int64)
        coarsest = _NANOSECONDS[self.resolution]
        unit, step = next((u, s) for u, s in _NANOSECONDS.items() if s <= coarsest and not (raw % s).any())
        times = pd.DatetimeIndex((raw // step).view(f"datetime64[{unit}]"))
        return times if self.tz is None else times.tz_localize("UTC").tz_convert(self.tz)

    def duration(self, length: Any) -> float:
        """Return the raw length of a number (of days, for datetimes), a Timedelta, or text such as "7D"."""
        if isinstance(length, str):
            try:
                length = float(length)  # pandas would take a bare number for nanoseconds
            except ValueError:
                try:
                    length = pd.Timedelta(length)
                except ValueError as error:
                    raise ValueError(f"{length!r} is not a duration. Give a number, or text like '7D'.") from error
        if isinstance(length, datetime.timedelta | np.timedelta64) and not pd.isna(length):
            if not self.is_datetime:
                raise ValueError(
                    f"The log's times are plain numbers, so the duration {length} has no meaning. "
                    "Give a number in their unit, or load the log with unit= to make them datetimes."
                )
            return float(pd.Timedelta(length).value)
        if isinstance(length, bool) or not isinstance(length, numbers.Real) or not np.isfinite(float(length)):
            raise ValueError(f"{length!r} is not a duration. Give a finite number, a Timedelta, or text like '7D'.")
        return float(length) * self.per_unit

    def matches(self, other: "TimeAxis") -> None:
        """Raise a ValueError unless raw times mean the same on both axes. Two different zones do mix."""
        if self.is_datetime != other.is_datetime:
            raise ValueError(
                "One log has datetimes and the other has plain numbers as times. "
                "Load both in the same way; unit= turns numbers into datetimes."
            )
        if (self.tz is None) != (other.tz is None):
            raise ValueError(
                f"One log's times are in {self.tz or other.tz} and the other's have no time zone. Load both with tz=."
            )


def show_time(axis: TimeAxis, raw: float) -> str:
    """Write a raw time in full, so that it can be passed back as start= or end=."""
    return str(axis.decode(raw)[0])


def show_length(axis: TimeAxis, raw: float) -> str:
    """Write a raw length in the largest unit that it fills."""
    name = axis.unit_name
    if axis.is_datetime:
        name, size = next((item for item in _LENGTHS.items() if raw >= item[1]), ("nanosecond", 1))
        raw = raw / size
    number = f"{raw:,.0f}" if raw >= 1e4 else f"{raw:.4g}"
    return f"{number} {name}{'s' * (number != '1')}"


def _encode_numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind not in "iuf":
        if column.dtype == object:
            bad = [not isinstance(value, numbers.Number) or isinstance(value, bool) for value in column]
        else:
            bad = [True] * len(column)
        refuse(column, bad, "is not a number, but the log's times are. Give a number, or load the log with unit=.")
    elif column.dtype.kind in "iu":
        refuse(column, column > 2**63 - 1, "is too large for a time. Subtract an origin.")
        return column.to_numpy(np.int64, copy=True)
    raw = column.to_numpy(np.float64, copy=True)
    refuse(column, ~np.isfinite(raw), "is not a finite time. Correct it.")
    return raw


def _zone_name(tz: Any) -> str:
    """Name a zone of zoneinfo, pytz or dateutil in a way that pandas reads back."""
    name = getattr(tz, "key", None) or getattr(tz, "zone", None)
    if name:
        return str(name)
    if tz.utcoffset(None) is not None:
        return str(datetime.timezone(tz.utcoffset(None)))
    _, found, name = getattr(tz, "_filename", "").rpartition("zoneinfo/")
    if not found:
        raise ValueError(f"The time zone {tz!r} has no name. Pass tz= a name such as 'Europe/Paris'.")
    return str(name)
