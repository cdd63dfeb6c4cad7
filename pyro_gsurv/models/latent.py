"""What the built-in models share: replaceable priors, the base term and the calendar."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, cast

import pyro
import pyro.distributions as dist
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.display import html_table
from pyro_gsurv.models import priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.priors import Axes
from pyro_gsurv.terms.base import LatentRate, euclidean, softplus
from pyro_gsurv.terms.calendar import Calendar

HARMONICS = [f"{wave} {k}" for k in range(1, 5) for wave in ("cos", "sin")]
_ANGLES = torch.arange(1, 5)[:, None] * (torch.arange(24, dtype=torch.float64) + 0.5) * (2 * math.pi / 24)
_WAVES = torch.stack([_ANGLES.cos(), _ANGLES.sin()], 1).reshape(8, 24)
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def piece_labels(context: Context) -> list[str]:
    """Names of the pieces between the context's cuts, in the log's own terms."""
    if "pieces" not in context.cache:
        ends = [*(f"to {context.timeline.describe(cut)}" for cut in context.cuts), "later"]
        context.cache["pieces"] = [f"{j + 1}: {words}" for j, words in enumerate(ends)]
    return context.cache["pieces"]


def _sample(name: str, prior: Any, **infer: Any) -> torch.Tensor:
    return pyro.sample(name, prior, infer=cast(Any, infer)).double()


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

    recipes: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        if not isinstance(self.dimensions, int) or not 0 <= self.dimensions <= 256:
            raise ValueError(f"dimensions must be a whole number from 0 to 256, not {self.dimensions!r}.")
        for name, prior in self.priors.items():
            if name not in self.recipes:
                raise ValueError(f"{type(self).__name__} has no prior {name!r}. It has {', '.join(self.recipes)}.")
            if not isinstance(prior, torch.distributions.Distribution) or not callable(prior):
                raise TypeError(f"The prior {name!r} must come from pyro.distributions, such as Normal(0.0, 1.0).")

    def _rows(self) -> list[tuple[str, str]]:
        names = [name for name in self.recipes if self.calendar or name not in priors.CALENDAR]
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

    def prior(self, context: Context, name: str, axes: Axes) -> Any:
        """The prior of a site, with these labelled dimensions as its event shape."""
        if (self, name) not in context.cache:
            prior = self.priors[name] if name in self.priors else self.recipes[name].build(context, axes)
            shape = [len(labels) for labels in axes.values()]
            batch = shape[: len(shape) - prior.event_dim]
            try:
                context.cache[self, name] = prior.expand(batch).to_event(len(batch))
            except (RuntimeError, ValueError) as error:
                raise ValueError(
                    f"The prior {name!r} does not broadcast to {dict(zip(axes, shape, strict=True))}."
                ) from error
        return context.cache[self, name]

    def sample(self, data: Data, name: str, axes: Axes | None = None, **infer: Any) -> torch.Tensor:
        return _sample(name, self.prior(data.context, name, axes or {}), axes=axes or {}, **infer)

    def scaled(self, data: Data, name: str, axes: Axes, offset: Any, scale: torch.Tensor) -> torch.Tensor:
        """Sample a site whose own prior is stretched by `scale` and moved to `offset`."""
        shape = self.prior(data.context, name, axes)
        if isinstance(plain := getattr(shape, "base_dist", None) if axes else shape, dist.Normal):
            prior = dist.Normal(offset + scale * plain.loc, scale * plain.scale).to_event(len(axes))
        else:
            stretch = dist.transforms.AffineTransform(offset, scale, len(axes))
            prior = dist.TransformedDistribution(shape.expand(scale.shape[: scale.dim() - len(axes)]), stretch)
        return _sample(name, prior, axes=axes)

    def _node_effect(self, data: Data, name: str, offset: torch.Tensor) -> torch.Tensor:
        # Centring on the offset leaves it nearly independent of the nodes in the posterior, as SVI's guide assumes.
        scale = self.sample(data, f"{name}_scale", hold=True)
        with data.nodes:
            return self.scaled(data, name, {}, offset, scale)

    def base(self, data: Data, calendar: Calendar | None, receptivity: bool = False) -> LatentRate:
        offset, position, covariates = self.sample(data, "offset"), None, data.context.covariate_names()
        if self.dimensions:
            axes = {"dimension": list(range(1, self.dimensions + 1))}
            scale = self.sample(data, "embedding_scale", axes, hold=True)
            with data.nodes:
                position = self.sample(data, "embedding", axes) * scale
        return LatentRate(
            sociality=self._node_effect(data, "sociality", offset),
            receptivity=self._node_effect(data, "receptivity", offset) if receptivity else None,
            position=position,
            loop=self.sample(data, "loop") if data.context.risk.self_loops else None,
            covariates=covariates,
            effects=self.sample(data, "base_effects", {"covariate": covariates}) if covariates else None,
            calendar=calendar,
            distance=self.distance,
            activation=self.activation,
        )

    def calendars(self, data: Data, terms: Sequence[str]) -> dict[str, Calendar | None]:
        """A calendar for each of these terms. Log factors average zero, so that levels stay with the terms."""
        if not self.calendar:
            return dict.fromkeys(terms)
        line, axes, parts = data.context.timeline, {"term": list(terms)}, {}
        if line.trend_cuts:
            scale = self.sample(data, "trend_scale", axes, hold=True).unsqueeze(-1)
            steps = self.scaled(data, "trend", axes | {"step": list(range(1, len(line.trend_cuts) + 1))}, 0.0, scale)
            parts["trend"] = torch.nn.functional.pad(steps.cumsum(-1), (1, 0))
        if line.weekly:
            parts["weekly"] = self.sample(data, "weekly", axes | {"weekday": WEEKDAYS})
        if line.daily:
            parts["daily"] = self.sample(data, "daily", axes | {"harmonic": HARMONICS}) @ _WAVES
        for name in [name for name in parts if name != "trend"]:
            # A clock's cycles are departures from the base's. When nobody is about, as on Sundays, nothing informs a
            # clock's own factor, and a high draw there would make a replicate explode.
            base, clocks = parts[name][..., :1, :], parts[name][..., 1:, :]
            parts[name] = torch.cat([base, base + clocks], -2)
        rows = {name: (part - part.mean(-1, keepdim=True)).unbind(-2) for name, part in parts.items()}
        return {term: Calendar(**{name: row[i] for name, row in rows.items()}) for i, term in enumerate(terms)}
