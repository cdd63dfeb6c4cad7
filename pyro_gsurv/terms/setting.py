"""What the terms of a process share while it is evaluated once."""

from __future__ import annotations

import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.requests import Clock
from pyro_gsurv.resources import Memo
from pyro_gsurv.terms.calendar import Calendar, Exposure


class Setting:
    """The context, the device, the clock whose open spells switch base rates off, and each calendar's tables."""

    def __init__(self, context: Context, device: torch.device, replacing: Clock | None) -> None:
        self.context = context
        self.device = device
        self.replacing = replacing
        self._memo = Memo()

    def factors(self, calendar: Calendar) -> torch.Tensor:
        return self._memo(("factors", calendar), lambda: calendar.factors(self.context, self.device))

    def exposure(self, calendar: Calendar | None) -> Exposure:
        def compute() -> Exposure:
            if calendar is None:
                return Exposure.flat(self.context, self.device)
            return Exposure.of(self.factors(calendar), self.context)

        return self._memo(("exposure", calendar), compute)
