"""Calendar time: piecewise constant factors on a term's rate."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.parts import ModelPart, as_tensor


class Calendar(ModelPart):
    """Log factors on a term, any of which may be left out.

    `trend` has one per piece of the context's timeline, and stays at its last value after the training window.
    `weekly` has 7, from Monday, and `daily` has 24, from midnight, both in the log's local time.
    """

    dims = {"trend": 1, "weekly": 1, "daily": 1}
    saved_as = "calendar"
    overridable = (("factors",),)

    def __init__(self, trend: Any = None, weekly: Any = None, daily: Any = None) -> None:
        self.trend, self.weekly, self.daily = (None if x is None else as_tensor(x) for x in (trend, weekly, daily))

    def factors(self, context: Context, device: torch.device | str = "cpu") -> torch.Tensor:
        """The factor in every cell of the timeline."""
        line = context.timeline
        if (self.daily is not None or self.weekly is not None) and not (line.daily or line.weekly):
            raise ValueError(
                "Cycles need a log that spans more than a day, and this one shows none. Load it with unit= and tz=."
            )
        shape = (len(line.trend_cuts) + 1, 7, 24)
        log = torch.zeros(shape, dtype=torch.float64, device=device)
        for axis, name in enumerate(("trend", "weekly", "daily")):
            if (part := getattr(self, name)) is not None:
                if part.shape != (shape[axis],):
                    raise ValueError(f"The calendar's {name} needs {shape[axis]} values, not {tuple(part.shape)}.")
                log = log + part.to(device).reshape(-1, *[1] * (2 - axis))
        return log.exp().ravel()


class Exposure(NamedTuple):
    """A factor on bins that cover the window, with its running integral at each bin's start.

    It is a calendar's, and 0 while the network is unwatched. `width` is that of every bin, or 0 if they differ.
    """

    edges: np.ndarray
    width: float
    factor: torch.Tensor
    running: torch.Tensor

    @classmethod
    def flat(cls, context: Context, device: torch.device | str = "cpu") -> Exposure:
        """Of a term without a calendar: from one bin, which is wider than the window."""
        one = torch.ones(1, dtype=torch.float64, device=device)
        return cls._watched(context.start, context.end - context.start + 1.0, one, context)

    @classmethod
    def of(cls, factors: torch.Tensor, context: Context, by_bin: Any = 1.0) -> Exposure:
        """From a factor for each cell of the calendar, and another for each of the window's bins."""
        start, cells = context.bins
        factor = factors.index_select(0, torch.from_numpy(cells).to(factors.device))
        return cls._watched(start, context.timeline.bin_width, factor * by_bin, context)

    @classmethod
    def _watched(cls, start: float, width: float, factor: torch.Tensor, context: Context) -> Exposure:
        edges, gaps = start + width * np.arange(len(factor) + 1), context.availability.unwatched
        if not len(gaps.low):
            return cls(edges, width, factor, (factor.cumsum(0) - factor) * width)
        cuts = np.union1d(edges, np.r_[gaps.low, gaps.high].clip(edges[0], edges[-1]))
        columns = np.searchsorted(edges, cuts[1:]) - 1, ~gaps.hold(0, cuts[1:]), np.diff(cuts)
        bins, is_watched, widths = (torch.from_numpy(column).to(factor.device) for column in columns)
        factor = factor[bins] * is_watched
        return cls(cuts, 0.0, factor, torch.nn.functional.pad((factor * widths).cumsum(0)[:-1], (1, 0)))

    def _starts(self) -> torch.Tensor:
        return torch.from_numpy(self.edges[:-1]).to(self.factor.device)

    def bins(self, time: torch.Tensor) -> torch.Tensor:
        """The outer ones never end."""
        if self.width:
            return ((time - self.edges[0]) / self.width).long().clamp(0, len(self.factor) - 1)
        return torch.searchsorted(self._starts()[1:], time.contiguous(), right=True)

    def at(self, time: Any) -> torch.Tensor:
        """The integral of the factor up to each time in the window, from a fixed point."""
        time = as_tensor(time).to(self.factor.device)
        bins = self.bins(time)
        return self.running[bins] + self.factor[bins] * (time - self._starts()[bins])

    def time_at(self, level: torch.Tensor) -> torch.Tensor:
        """The inverse of `at`."""
        bins = (torch.searchsorted(self.running, level, right=True) - 1).clamp(min=0)
        return self._starts()[bins] + ((level - self.running[bins]) / self.factor[bins]).nan_to_num(0.0, 0.0, 0.0)

    def accumulate(
        self, rate: torch.Tensor, low: torch.Tensor, high: torch.Tensor, times: torch.Tensor
    ) -> torch.Tensor:
        """The integral up to each of the sorted `times` of rates that hold on the intervals (low, high]."""
        edges, change = torch.cat([low, high]), torch.cat([rate, -rate])
        index, zeros = torch.searchsorted(times, edges), times.new_zeros(len(times) + 1)
        level = zeros.index_add(0, index, change).cumsum(0)[:-1]
        return level * self.at(times) - zeros.index_add(0, index, change * self.at(edges)).cumsum(0)[:-1]
