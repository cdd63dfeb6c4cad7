"""What the models with a latent space share: their options, and the calendar."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.models import priors
from pyro_gsurv.models.priors import Axes
from pyro_gsurv.models.sampling import Model, Sampler
from pyro_gsurv.terms.base import euclidean, softplus
from pyro_gsurv.terms.calendar import Calendar

MAX_DIMENSIONS = 256  # far more than any log informs
HARMONICS = [f"{wave} {k}" for k in range(1, 5) for wave in ("cos", "sin")]  # down to a period of 6 hours
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_ANGLES = torch.arange(1, 5)[:, None] * (torch.arange(24, dtype=torch.float64) + 0.5) * (2 * math.pi / 24)
_WAVES = torch.stack([_ANGLES.cos(), _ANGLES.sin()], 1).reshape(len(HARMONICS), 24)


Level = Callable[[torch.Tensor], torch.Tensor]
"""Fixes the level of a calendar's log factors, which have a row per term, so that it stays with the terms."""


def _mean_zero(logs: torch.Tensor) -> torch.Tensor:
    return logs - logs.mean(-1, keepdim=True)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LatentModel(Model):
    """A Pyro program with the paper's base rate. Print one to see its priors.

    Parameters
    ----------
    dimensions
        Of the embeddings, or 0 for none. Each has a scale of its own, so spare ones shrink away.
    priors
        Replacements by site name: Pyro distributions in model time, which are broadcast to the site's shape.
    distance, activation
        The base rate's torch functions.
    calendar
        Whether terms have a trend and, where the log has datetimes, daily and weekly cycles.
    """

    dimensions: int = 8
    distance: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = euclidean
    activation: Callable[[torch.Tensor], torch.Tensor] = softplus
    calendar: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.dimensions, int) or not 0 <= self.dimensions <= MAX_DIMENSIONS:
            raise ValueError(f"dimensions must be a whole number from 0 to {MAX_DIMENSIONS}, not {self.dimensions!r}.")
        super().__post_init__()

    def _unused(self) -> set[str]:
        """The sites that the options switch off."""
        return set() if self.calendar else set(priors.CALENDAR)

    def labels(self, context: Context) -> Axes:
        """The labels along each dimension that a site can have. A dimension that does not apply has none."""
        line = context.timeline
        return {
            "dimension": list(range(1, self.dimensions + 1)),
            "covariate": context.covariate_names(),
            "piece": line.piece_names(context.cuts),
            "term": ["base"],
            "step": list(range(1, len(line.trend_cuts) + 1)) if self.calendar else [],
            "weekday": WEEKDAYS if self.calendar and line.weekly else [],
            "harmonic": HARMONICS if self.calendar and line.daily else [],
        }


class LatentSampler(Sampler):
    model: LatentModel

    def calendars(self, steps: Any, weekly: Any, harmonics: Any, level: Level = _mean_zero) -> Mapping[str, Any]:
        """Each term's calendar: a random walk, plus factors by weekday, plus harmonics of the hour."""
        if not self.model.calendar:
            return dict.fromkeys(self.labels["term"])
        return _calendars(self.labels["term"], steps, weekly, harmonics, level)


def _calendars(terms: Sequence[str], steps: Any, weekly: Any, harmonics: Any, level: Level) -> dict[str, Calendar]:
    """From arrays with a row for each of the first terms."""
    logs = {}
    if steps is not None:
        logs["trend"] = torch.nn.functional.pad(steps.cumsum(-1), (1, 0))
    if weekly is not None:
        logs["weekly"] = _around_base(weekly)
    if harmonics is not None:
        logs["daily"] = _around_base(harmonics @ _WAVES)
    calendars = {term: Calendar() for term in terms}
    for name, log in logs.items():
        for calendar, row in zip(calendars.values(), level(log).unbind(-2), strict=False):
            setattr(calendar, name, row)
    return calendars


def _around_base(cycles: torch.Tensor) -> torch.Tensor:
    """A clock's cycles are departures from the base's. When nobody is about, as on Sundays, nothing informs a clock's
    own factor, and a high draw there would make a replicate explode."""
    base, clocks = cycles[..., :1, :], cycles[..., 1:, :]
    return torch.cat([base, base + clocks], -2)
