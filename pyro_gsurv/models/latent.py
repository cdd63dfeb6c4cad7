"""What the built-in models share: replaceable priors, the base term and the calendar."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.display import html_table
from pyro_gsurv.models import priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.priors import Axes, Recipe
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


def _words(prior: Any) -> str:
    values = (getattr(prior, name, None) for name in prior.arg_constraints)
    shown = [f"{x.item():g}" if x.numel() == 1 else f"shape {tuple(x.shape)}" for x in values if x is not None]
    return f"{type(prior).__name__}({', '.join(shown)})" if shown else repr(prior)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LatentModel:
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
    priors: Mapping[str, Any] = field(default_factory=dict)
    distance: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = euclidean
    activation: Callable[[torch.Tensor], torch.Tensor] = softplus
    calendar: bool = False

    recipes: ClassVar[dict[str, Recipe]]

    def __post_init__(self) -> None:
        if not isinstance(self.dimensions, int) or not 0 <= self.dimensions <= MAX_DIMENSIONS:
            raise ValueError(f"dimensions must be a whole number from 0 to {MAX_DIMENSIONS}, not {self.dimensions!r}.")
        for name, prior in self.priors.items():
            if name not in self.recipes:
                raise ValueError(f"{type(self).__name__} has no prior {name!r}. It has {', '.join(self.recipes)}.")
            if not isinstance(prior, torch.distributions.Distribution) or not callable(prior):
                raise TypeError(f"The prior {name!r} must come from pyro.distributions, such as Normal(0.0, 1.0).")

    def _unused(self) -> set[str]:
        """The sites that the options switch off."""
        return set() if self.calendar else set(priors.CALENDAR)

    def _rows(self) -> list[tuple[str, str]]:
        names = [name for name in self.recipes if name not in self._unused()]
        return [
            (name, _words(self.priors[name]) if name in self.priors else self.recipes[name].words) for name in names
        ]

    def _title(self) -> str:
        options = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "priors"}
        words = (f"{name}={getattr(value, '__name__', value)}" for name, value in options.items())
        return f"{type(self).__name__}({', '.join(words)})"

    def __repr__(self) -> str:
        return "\n".join([self._title(), *(f"  {name} ~ {words}" for name, words in self._rows())])

    def _repr_html_(self) -> str:
        return html_table(self._rows(), ("site", "prior"), self._title())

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


class Sampler:
    """``pyro.sample`` for a built-in model, which looks up each site's prior and labels by its name."""

    def __init__(self, model: LatentModel, data: Data) -> None:
        self.model = model
        self.data = data
        self.prefix = ""
        self.labels = data.memo((model, "labels"), partial(model.labels, data.context))

    def within(self, prefix: str) -> Sampler:
        """The sampler of the sites whose names begin with this and an underscore."""
        other = copy.copy(self)
        other.prefix = f"{prefix}_"
        return other

    def __call__(self, name: str, loc: Any = 0.0, scale: torch.Tensor | None = None) -> Any:
        """The site's value, or None if the model lacks it or one of its dimensions does not apply.

        With a `scale`, which has the site's first dimension, its own prior is stretched by that and moved to `loc`.
        """
        name = self.prefix + name
        recipe = self.model.recipes.get(name)
        if recipe is None or not all(self.labels[dimension] for dimension in (*recipe.dimensions, *recipe.needs)):
            return None
        axes = {dimension: self.labels[dimension] for dimension in recipe.dimensions}
        prior = self.data.memo((self.model, "prior", name), partial(self._prior, name, axes))
        if scale is not None:
            prior = _stretched(prior, loc, scale.unsqueeze(-1) if len(axes) > 1 else scale)
        infer: Any = {"axes": axes, **recipe.infer}
        for key, shifts in (("ridges", recipe.ridges), ("redundant", recipe.redundant)):
            if shifts is not None:
                infer[key] = partial(shifts, self.data.context, axes)
        if recipe.start is not None and name not in self.model.priors:
            infer["start"] = partial(recipe.start, self.data, axes)
        return pyro.sample(name, prior, infer=infer).double()

    def _prior(self, name: str, axes: Axes) -> Any:
        """With these labelled dimensions as its event shape."""
        given = self.model.priors
        prior = given[name] if name in given else self.model.recipes[name].build(self.data.context, axes)
        shape = [len(labels) for labels in axes.values()]
        batch = shape[: len(shape) - prior.event_dim]
        try:
            return prior.expand(batch).to_event(len(batch))
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"The prior {name!r} does not broadcast to {dict(zip(axes, shape, strict=True))}."
            ) from error

    def calendars(self, steps: Any, weekly: Any, harmonics: Any, level: Level = _mean_zero) -> Mapping[str, Any]:
        """Each term's calendar: a random walk, plus factors by weekday, plus harmonics of the hour."""
        if not self.model.calendar:
            return dict.fromkeys(self.labels["term"])
        return _calendars(self.labels["term"], steps, weekly, harmonics, level)


def _stretched(prior: Any, loc: Any, scale: torch.Tensor) -> Any:
    dims = prior.event_dim
    plain = getattr(prior, "base_dist", None) if dims else prior
    if isinstance(plain, dist.Normal):
        return dist.Normal(loc + scale * plain.loc, scale * plain.scale).to_event(dims)
    stretch = dist.transforms.AffineTransform(loc, scale, dims)
    return dist.TransformedDistribution(prior.expand(scale.shape[: scale.dim() - dims]), stretch)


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
