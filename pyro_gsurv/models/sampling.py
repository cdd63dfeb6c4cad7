"""What the built-in models share: priors that can be printed and replaced by name."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, Self

import pyro
import pyro.distributions as dist
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.display import html_table
from pyro_gsurv.models import mark_priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.priors import Axes, Recipe


def _words(prior: Any) -> str:
    values = (getattr(prior, name, None) for name in prior.arg_constraints)
    shown = [f"{x.item():g}" if x.numel() == 1 else f"shape {tuple(x.shape)}" for x in values if x is not None]
    return f"{type(prior).__name__}({', '.join(shown)})" if shown else repr(prior)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """A built-in Pyro program. `priors` replaces those that printing it lists."""

    priors: Mapping[str, Any] = field(default_factory=dict)

    recipes: ClassVar[dict[str, Recipe]] = {}

    fits_marks_apart = True  # they have their own sites, so the posterior is a product

    def __post_init__(self) -> None:
        for name, prior in self.priors.items():
            if name not in self.recipes and name not in mark_priors.RECIPES:
                raise ValueError(f"{type(self).__name__} has no prior {name!r}. It has {', '.join(self.recipes)}.")
            if not isinstance(prior, torch.distributions.Distribution) or not callable(prior):
                raise TypeError(f"The prior {name!r} must come from pyro.distributions, such as Normal(0.0, 1.0).")

    def _unused(self) -> set[str]:
        """The sites that the options switch off."""
        return set()

    def _rows(self) -> list[tuple[str, str]]:
        names = [name for name in self.recipes if name not in self._unused()]
        return [
            (name, _words(self.priors[name]) if name in self.priors else self.recipes[name].words) for name in names
        ]

    def _title(self) -> str:
        options = {item.name: getattr(self, item.name) for item in fields(self) if item.name != "priors"}
        words = (f"{name}={getattr(value, '__name__', repr(value))}" for name, value in options.items())
        return f"{type(self).__name__}({', '.join(words)})"

    def __repr__(self) -> str:
        return "\n".join([self._title(), *(f"  {name} ~ {words}" for name, words in self._rows())])

    def _repr_html_(self) -> str:
        return html_table(self._rows(), ("site", "prior"), self._title())

    def labels(self, context: Context) -> Axes:
        """The labels along each dimension that a site can have. A dimension that does not apply has none."""
        raise NotImplementedError


class Sampler:
    """``pyro.sample`` for a built-in model, which looks up each site's prior and labels by its name."""

    def __init__(self, model: Model, data: Data) -> None:
        self.model = model
        self.data = data
        self.prefix = ""
        self.labels = data.memo((model, type(self).__name__, "labels"), self._labels)

    @property
    def recipes(self) -> Mapping[str, Recipe]:
        return self.model.recipes

    def _labels(self) -> Axes:
        return self.model.labels(self.data.context)

    def within(self, prefix: str) -> Self:
        """The sampler of the sites whose names begin with this and an underscore."""
        other = copy.copy(self)
        other.prefix = f"{prefix}_"
        return other

    def __call__(self, name: str, loc: Any = 0.0, scale: torch.Tensor | None = None) -> Any:
        """The site's value, or None if the model lacks it or one of its dimensions does not apply.

        With a `scale`, which has the site's first dimension, its own prior is stretched by that and moved to `loc`.
        """
        name = self.prefix + name
        recipe = self.recipes.get(name)
        if recipe is None or not all(self.labels[dimension] for dimension in (*recipe.dimensions, *recipe.needs)):
            return None
        axes = {dimension: self.labels[dimension] for dimension in recipe.dimensions}
        prior = self.data.memo((self.model, "prior", name), partial(self._prior, name, axes))
        if scale is not None:
            prior = _stretched(prior, loc, scale.unsqueeze(-1) if len(axes) > 1 else scale)
        infer: Any = {"axes": axes, **recipe.infer}
        for key, shifts in (("ridges", recipe.ridges), ("redundant", recipe.redundant), ("ranges", recipe.ranges)):
            if shifts is not None:
                infer[key] = partial(shifts, self.data.context, axes)
        if recipe.start is not None and (name not in self.model.priors or not infer.get("jitter", True)):
            infer["start"] = partial(recipe.start, self.data, axes)
        return pyro.sample(name, prior, infer=infer).double()

    def _prior(self, name: str, axes: Axes) -> Any:
        """With these labelled dimensions as its event shape."""
        given = self.model.priors
        prior = given[name] if name in given else self.recipes[name].build(self.data.context, axes)
        shape = [len(labels) for labels in axes.values()]
        batch = shape[: len(shape) - prior.event_dim]
        try:
            return prior.expand(batch).to_event(len(batch))
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"The prior {name!r} does not broadcast to {dict(zip(axes, shape, strict=True))}."
            ) from error


def _stretched(prior: Any, loc: Any, scale: torch.Tensor) -> Any:
    dims = prior.event_dim
    plain = getattr(prior, "base_dist", None) if dims else prior
    if isinstance(plain, dist.Normal):
        return dist.Normal(loc + scale * plain.loc, scale * plain.scale).to_event(dims)
    stretch = dist.transforms.AffineTransform(loc, scale, dims)
    return dist.TransformedDistribution(prior.expand(scale.shape[: scale.dim() - dims]), stretch)
