"""What the terms of a process share while it is evaluated once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.design.dyads import TargetSample
from pyro_gsurv.history.partners import Sampling
from pyro_gsurv.history.requests import Clock
from pyro_gsurv.resources import Memo
from pyro_gsurv.terms.calendar import Calendar, Exposure

T = TypeVar("T")


class Setting:
    """The context, the device, and each calendar's tables.

    Attributes
    ----------
    replacing
        The clock whose open spells switch base rates off.
    habit
        The habit term, if there is one. Partner rules and broadcasts draw on it.
    type_choice, duration
        The terms that give events those marks, if they have them.
    sample
        The targets from which a source's total base rate is estimated. None means that it is exact.
    sampling
        How a formula's sums over dyads are estimated. Likewise.
    """

    def __init__(
        self,
        context: Context,
        device: torch.device,
        replacing: Clock | None,
        sample: TargetSample | None = None,
        sampling: Sampling | None = None,
    ) -> None:
        self.context = context
        self.device = device
        self.replacing = replacing
        self.sample = sample
        self.sampling = sampling
        self.habit: Any = None
        self.type_choice: Any = None
        self.duration: Any = None
        self.memo = Memo()
        self._shared: Memo | None = None

    def factors(self, calendar: Calendar) -> torch.Tensor:
        return self.memo(("factors", calendar), lambda: calendar.factors(self.context, self.device))

    def exposure(self, calendar: Calendar | None) -> Exposure:
        def compute() -> Exposure:
            if calendar is None:
                return Exposure.flat(self.context, self.device)
            return Exposure.of(self.factors(calendar), self.context)

        return self.memo(("exposure", calendar), compute)

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """While this lasts, terms compute what is `shared` once. It has a row per query, so it is not kept longer."""
        before = self._shared
        self._shared = before or Memo()
        try:
            yield
        finally:
            self._shared = before

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        return compute() if self._shared is None else self._shared(key, compute)
