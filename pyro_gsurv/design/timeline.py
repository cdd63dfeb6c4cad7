"""The model's own clock: its origin, unit, grid and calendar."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import TimeAxis

GRID_TOLERANCE = 2e-3
"""A time within this share of a tick from the grid is on it."""

HOURS_PER_WEEK = 7 * 24


@dataclass(frozen=True)
class Timeline:
    """Converts a log's raw times to model time, which does not depend on the log's unit or origin.

    Attributes
    ----------
    origin, unit
        The raw time that is 0 in the model, and the raw length that is 1.
    tick
        The grid's spacing in model time, or 0 for continuous time. A timestamp t stands for (t - tick, t].
    bin_start, bin_width
        Calendar factors are constant on bins of this width, closed on the right.
    trend_cuts
        Where one piece of a trend ends and the next begins. The outer pieces never end.
    daily, weekly
        Whether the log can show these cycles: it has days, and is long and fine enough.
    day
        Where times are plain numbers, the length of the cycle that was found in them, or 0. One begins at `bin_start`.
    """

    axis: TimeAxis = field(default_factory=TimeAxis)
    origin: float = 0
    unit: float = 1.0
    tick: float = 0.0
    bin_start: float = 0.0
    bin_width: float = 1.0
    trend_cuts: tuple[float, ...] = ()
    daily: bool = False
    weekly: bool = False
    day: float = 0.0

    @property
    def slack(self) -> float:
        """Subtracted from a time before a look-up, so that rounding cannot move it across an edge on the grid."""
        return self.tick * GRID_TOLERANCE

    @property
    def per_unit(self) -> float:
        """The length of the reporting unit (a day, or 1 of the time column) in model time."""
        return self.axis.per_unit / self.unit

    def encode(self, raw: np.ndarray | float) -> np.ndarray:
        """Model times of raw times. Times on the grid become exactly a whole number times `tick`."""
        time = (np.asarray(raw) - self.origin) / self.unit
        if not self.tick:
            return time
        whole = np.rint(time / self.tick) * self.tick
        return np.where(np.abs(time - whole) <= self.slack, whole, time)

    def encode_sorted(self, raw: np.ndarray) -> np.ndarray:
        """As `encode`, keeping apart the nanosecond timestamps that float64 would merge."""
        time = self.encode(raw)
        new = np.diff(raw, prepend=raw[:1]) > 0
        if self.tick or not (new[1:] & (np.diff(time) == 0)).any():
            return time
        rank, sign = np.cumsum(new), np.where(time < 0, -1, 1)
        steps = np.maximum.accumulate(sign * np.abs(time).view(np.int64) - rank) + rank
        return np.sign(steps) * np.abs(steps).view(np.float64)

    def decode(self, time: np.ndarray | float) -> np.ndarray:
        """Raw times of model times: whole numbers for datetimes and for a log on a grid of integers."""
        offset = np.asarray(time) * self.unit
        spacing = self.tick * self.unit
        if self.tick and isinstance(self.origin, int) and abs(spacing - round(spacing)) < 1e-9 * spacing:
            return self.origin + np.rint(np.asarray(time) / self.tick).astype(np.int64) * round(spacing)
        if self.axis.is_datetime:
            return self.origin + np.rint(offset).astype(np.int64)
        return self.origin + offset

    def interval(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The interval (low, high] that holds the timestamps from `start` to `end` inclusive, in model time."""
        if not self.tick:
            return np.nextafter(start, -np.inf), end
        first, last = np.ceil((start - self.slack) / self.tick), np.floor((end + self.slack) / self.tick)
        return (first - 1) * self.tick, last * self.tick

    def close(self, raw: float) -> float:
        """The model time at which a window ends whose last timestamp is `raw`."""
        time = self.encode(raw)
        return float(self.interval(time, time)[1])

    def within(self, time: np.ndarray, low: Any, high: Any) -> np.ndarray:
        """Whether each time is in its interval (low, high]."""
        return (low < time - self.slack) & (time - self.slack <= high)

    def bins(self, time: np.ndarray) -> np.ndarray:
        """The calendar bin of each time."""
        return np.ceil((time - self.slack - self.bin_start) / self.bin_width).astype(np.int64) - 1

    def _middles(self, bins: np.ndarray) -> np.ndarray:
        return self.bin_start + (bins + 0.5) * self.bin_width

    def pieces(self, bins: np.ndarray) -> np.ndarray:
        """The piece of the trend that each bin is in."""
        return np.searchsorted(self.trend_cuts, self._middles(bins))

    def cells(self, bins: np.ndarray) -> np.ndarray:
        """For each bin, its flat index in an array of shape (trend pieces, 7 weekdays, 24 local hours)."""
        cell = self.pieces(bins) * HOURS_PER_WEEK
        if self.day:
            cell += np.floor((bins + 0.5) * self.bin_width / self.day * 24).astype(np.int64) % HOURS_PER_WEEK
        elif self.daily or self.weekly:
            raw = self.origin + np.rint((self._middles(bins) + self.tick) * self.unit).astype(np.int64)
            local = pd.DatetimeIndex(self.axis.decode(raw))
            cell += np.asarray(local.day_of_week * 24 + local.hour)
        return cell

    def cells_at(self, time: np.ndarray) -> np.ndarray:
        position, bins = pd.factorize(self.bins(time))
        return self.cells(bins)[position]

    def describe(self, length: float) -> str:
        """A length of model time in words that suit the log, such as '3.5 h'."""
        value = length / self.per_unit
        if not self.axis.is_datetime or not np.isfinite(value) or value == 0:
            return f"{float(f'{value:.3g}'):,.12g}"
        name, size = next(
            (n, s) for n, s in (("d", 1), ("h", 24), ("min", 1440), ("s", 86400)) if value * s >= 1 or n == "s"
        )
        return f"{value * size:.3g} {name}"

    def piece_names(self, cuts: Iterable[float]) -> list[str]:
        """Names of the pieces between cut points, which sort in order."""
        ends = [*(f"to {self.describe(cut)}" for cut in cuts), "later"]
        return [f"{number}: {words}" for number, words in enumerate(ends, 1)]

    def piece_spans(self, cuts: Iterable[float]) -> list[str]:
        """The elapsed time that each of those pieces covers, in words."""
        words = [self.describe(cut) for cut in cuts]
        if not words:
            return ["any"]
        return [f"up to {words[0]}", *(f"{low} to {high}" for low, high in pairwise(words)), f"over {words[-1]}"]
