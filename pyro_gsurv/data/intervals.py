"""Intervals of time that each belong to an owner, such as the absences of nodes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


def runs(first: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the ranges ``first[i] : first[i] + count[i]``: each element's i, and the element."""
    owner = np.repeat(np.arange(len(count)), count)
    return owner, np.arange(len(owner)) + (first - np.cumsum(count) + count)[owner]


class Parts(NamedTuple):
    """What is left of some intervals (low, high]. `row` says which of them each part is from, and never descends."""

    row: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, low: Any, high: Any) -> Parts:
        """Those that are not empty, whole."""
        low, high = np.broadcast_arrays(low, high)
        row = np.flatnonzero(low < high)
        return cls(row, low[row], high[row])

    def without(self, gaps: Intervals, owner: np.ndarray | None = None) -> Parts:
        """Less the gaps of each original interval's owner, by default 0."""
        if not len(gaps.low):
            return self
        own = 0 if owner is None else owner[self.row]
        first, stop = gaps.ended(own, self.low, "right"), gaps.begun(own, self.high, "left")
        part, gap = runs(first, stop - first + 1)  # each new part ends where this gap begins
        low = np.where(gap > first[part], gaps.high[gap - 1], self.low[part])
        high = np.where(gap < stop[part], gaps.low[gap % len(gaps.low)], self.high[part])
        keep = low < high
        return Parts(self.row[part[keep]], low[keep], high[keep])


class Intervals:
    """The union of each owner's intervals (low, high], by owner and then by time. Owners are numbers from 0.

    With `is_open`, the intervals do not hold their upper ends either.
    """

    def __init__(self, owner: Any = (), low: Any = (), high: Any = (), *, is_open: bool = False) -> None:
        self.is_open = is_open
        owner, low, high = np.broadcast_arrays(np.asarray(owner, np.int64), low, high)
        owner, low, high = (column[low < high] for column in (owner, low, high))
        self._times = np.unique(np.r_[low, high])
        order = np.lexsort((low, owner))
        low_keys = self._keys(owner, low, "left")[order]
        high_keys = np.maximum.accumulate(self._keys(owner, high, "left")[order])
        is_first = (np.greater_equal if is_open else np.greater)(low_keys, np.r_[-1, high_keys[:-1]])
        self._low_keys, self._high_keys = low_keys[is_first], high_keys[np.roll(is_first, -1)]
        self.owner, rank = np.divmod(self._low_keys, len(self._times) + 1)
        self.low, self.high = self._times[rank], self._times[self._high_keys % (len(self._times) + 1)]

    @classmethod
    def uncovered(cls, owners: np.ndarray, owner: np.ndarray, time: np.ndarray, change: np.ndarray) -> Intervals:
        """When each of the `owners` has a count of 0 or less. It starts at 0, and its changes add up to 0."""
        owner, change = np.r_[owners, owner, owners], np.r_[0 * owners, change, 0 * owners]
        time = np.r_[np.full(len(owners), -np.inf), time, np.full(len(owners), np.inf)]
        order = np.lexsort((time, owner))
        owner, time = owner[order], time[order]
        rows = np.flatnonzero((change[order].cumsum()[:-1] <= 0) & (np.diff(owner) == 0))
        return cls(owner[rows], time[rows], time[rows + 1])

    def __or__(self, other: Intervals) -> Intervals:
        return Intervals(np.r_[self.owner, other.owner], np.r_[self.low, other.low], np.r_[self.high, other.high])

    def _keys(self, owner: Any, time: Any, side: Any) -> np.ndarray:
        """Whole numbers that sort by owner and then by time, exactly, whatever the times' type."""
        return owner * (len(self._times) + 1) + np.searchsorted(self._times, time, side)

    def begun(self, owner: Any, time: Any, side: str) -> np.ndarray:
        """The position of the owner's first interval that begins after each time or, on the "left", at it."""
        return np.searchsorted(self._low_keys, self._keys(owner, time, side))

    def ended(self, owner: Any, time: Any, side: str) -> np.ndarray:
        """Likewise, that ends."""
        return np.searchsorted(self._high_keys, self._keys(owner, time, side))

    def hold(self, owner: Any, time: Any) -> np.ndarray:
        """Whether each time is in one of its owner's intervals."""
        if not len(self.low):
            return np.zeros(np.broadcast(owner, time).shape, bool)
        return self.begun(owner, time, "left") > self.ended(owner, time, "right" if self.is_open else "left")

    def offsets(self, owners: int) -> np.ndarray:
        """Where each owner's intervals begin, and last their number."""
        return np.searchsorted(self.owner, np.arange(owners + 1))
