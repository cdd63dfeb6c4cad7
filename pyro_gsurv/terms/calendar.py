"""Calendar time: piecewise constant factors on a term's rate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.terms.part import Part, as_tensor

T = TypeVar("T")


class Calendar(Part):
    """Log factors on a term, any of which may be left out.

    `trend` has one per piece of the context's timeline, and stays at its last value after the training window.
    `weekly` has 7, from Monday, and `daily` has 24, from midnight, both in the log's local time.
    """

    dims = {"trend": 1, "weekly": 1, "daily": 1}

    def __init__(self, trend: Any = None, weekly: Any = None, daily: Any = None) -> None:
        self.trend, self.weekly, self.daily = (None if x is None else as_tensor(x) for x in (trend, weekly, daily))
        self._traced: dict[Any, Any] = {}
        self._fixed: tuple[Any, ...] = (None,)

    def factors(self, context: Context, device: torch.device | str = "cpu") -> torch.Tensor:
        """The factor in every cell of the timeline."""
        parts = [part for part in (self.trend, self.weekly, self.daily) if part is not None]
        if any(part.requires_grad for part in parts):
            return self.reuse("factors", context, lambda: self._factors(context, device))
        key = context.timeline, str(device), [(id(part), part._version) for part in parts]
        if self._fixed[0] != key:  # fixed draws are asked for every block of scores
            self._fixed = key, self._factors(context, device), parts
        return self._fixed[1]

    def reuse(self, name: str, context: Context, compute: Callable[[], T]) -> T:
        """Compute once while a gradient is being traced through this run of a program, in which many terms ask."""
        parts = self.trend, self.weekly, self.daily
        if not torch.is_grad_enabled() or any(part is not None and part.is_leaf for part in parts):
            return compute()
        key = name, *map(id, (context, *parts))
        if key not in self._traced:
            self._traced[key] = compute(), context, parts  # holding them keeps their ids from being reused
        return self._traced[key][0]

    def _factors(self, context: Context, device: torch.device | str) -> torch.Tensor:
        line = context.timeline
        if (self.daily is not None or self.weekly is not None) and not (line.daily or line.weekly):
            raise ValueError(
                "Cycles need a log with datetimes that spans two days or more. Load it with unit= and tz=."
            )
        shape = (len(line.trend_cuts) + 1, 7, 24)
        log = torch.zeros(shape, dtype=torch.float64, device=device)
        for axis, name in enumerate(self.dims):
            if (part := getattr(self, name)) is not None:
                if part.shape != (shape[axis],):
                    raise ValueError(f"The calendar's {name} needs {shape[axis]} values, not {tuple(part.shape)}.")
                log = log + part.to(device).reshape(-1, *[1] * (2 - axis))
        return log.exp().ravel()


class Exposure(NamedTuple):
    """A calendar factor over the window, on equal bins, with its running integral at each bin's start."""

    start: float
    width: float
    factor: torch.Tensor
    running: torch.Tensor

    @classmethod
    def of(cls, calendar: Calendar | None, context: Context, device: torch.device | str = "cpu") -> Exposure:
        if calendar is None:
            one = torch.ones(1, dtype=torch.float64, device=device)
            return cls(context.start, context.end - context.start + 1.0, one, one - 1)
        (start, cells), width = context.bins, context.timeline.bin_width

        def compute() -> Exposure:
            factor = calendar.factors(context, device).index_select(0, torch.from_numpy(cells).to(device))
            return cls(start, width, factor, (factor.cumsum(0) - factor) * width)

        return calendar.reuse("exposure", context, compute)

    def at(self, time: Any) -> torch.Tensor:
        """The integral of the factor up to each time in the window, from a fixed point."""
        offset = as_tensor(time).to(self.factor.device) - self.start
        index = (offset / self.width).long().clamp(0, len(self.factor) - 1)
        return self.running[index] + self.factor[index] * (offset - index.double() * self.width)

    def time_at(self, level: torch.Tensor) -> torch.Tensor:
        """The inverse of `at`."""
        index = (torch.searchsorted(self.running, level, right=True) - 1).clamp(min=0)
        return self.start + index.double() * self.width + (level - self.running[index]) / self.factor[index]

    def accumulate(
        self, rate: torch.Tensor, low: torch.Tensor, high: torch.Tensor, times: torch.Tensor
    ) -> torch.Tensor:
        """The integral up to each of the sorted `times` of rates that hold on the intervals (low, high]."""
        edges, change = torch.cat([low, high]), torch.cat([rate, -rate])
        index, zeros = torch.searchsorted(times, edges), times.new_zeros(len(times) + 1)
        level = zeros.index_add(0, index, change).cumsum(0)[:-1]
        return level * self.at(times) - zeros.index_add(0, index, change * self.at(edges)).cumsum(0)[:-1]
