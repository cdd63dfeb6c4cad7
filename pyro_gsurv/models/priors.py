"""Default priors, scaled to the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist

from pyro_gsurv.design.context import Context
from pyro_gsurv.models.data import Data
from pyro_gsurv.parts import as_tensor

Axes = dict[str, list[Any]]


HOLD, POINT = {"hold": True}, {"point": True}


class Recipe(NamedTuple):
    """A site of a built-in model: its prior in words, and how to build it from the context and the site's labels."""

    words: str
    build: Callable[[Context, Axes], Any]
    dimensions: tuple[str, ...] = ()
    infer: Mapping[str, bool | str] = {}
    needs: tuple[str, ...] = ()  # other sites' dimensions, without which it has no use
    ridges: Callable[[Context, Axes], Mapping[str, Any]] | None = None  # see `ridges`
    redundant: Callable[[Context, Axes], Mapping[str, Any]] | None = None  # likewise
    ranges: Callable[[Context, Axes], Mapping[str, Any]] | None = None  # by effect: its regressor's origin and range
    start: Callable[[Data, Axes], np.ndarray] | None = None  # where fitting begins, in place of the prior's centre

    def over(self, *dimensions: str, **options: Any) -> Recipe:
        return self._replace(dimensions=dimensions, **options)


def normal(scale: float, words: str) -> Recipe:
    return Recipe(f"Normal(0, {scale:g}): {words}", lambda context, axes: dist.Normal(as_tensor(0.0), as_tensor(scale)))


def log_normal(median: float, scale: float, words: str) -> Recipe:
    return Recipe(
        f"LogNormal(log {median:g}, {scale:g}): {words}",
        lambda context, axes: dist.LogNormal(as_tensor(math.log(median)), as_tensor(scale)),
    )


def offset(rate: Callable[[Context], float], words: str) -> Recipe:
    return Recipe(
        f"Normal(log({words}) / 2, 0.5): the nodes' mean sociality",
        lambda context, axes: dist.Normal(as_tensor(math.log(rate(context)) / 2), as_tensor(0.5)),
        infer={"nuisance": True},  # it moves with the embeddings' scales, and no effect depends on it
    )


def baselines(context: Context, chance: float) -> np.ndarray:
    """The log rate with which about this share of spells would end, evenly over the pieces."""
    edges = [0.0, *context.cuts]
    last = 3 * edges[-1] or context.design.span  # the default cuts end at a third of the window
    return np.log(chance / len(edges) / np.diff([*edges, last]))


def slope_scales(context: Context, names: list[str], total: float) -> np.ndarray:
    """Standardised features share a standard deviation of `total`. A covariate gets 1 over its spread."""
    spreads = {column.name: column.spread for column in context.covariates}
    share = total / math.sqrt(max(sum(name not in spreads for name in names), 1))
    return np.array([total / spreads[name] if name in spreads else share for name in names])


def _coefficients(context: Context, axes: Axes) -> Any:
    scale = np.r_[1.0, slope_scales(context, axes["feature"][1:], 0.7)]
    return dist.Normal(as_tensor(np.outer(baselines(context, 0.4), np.eye(len(scale))[0])), as_tensor(scale))


def slopes(total: float, words: str) -> Recipe:
    return Recipe(
        f"Normal(0, {total:g} / sqrt(features)), or ({total:g} / spread) for a covariate: {words}",
        lambda context, axes: dist.Normal(
            as_tensor(0.0), as_tensor(slope_scales(context, [*axes.values()][-1], total))
        ),
    )


def embedding_scale(spread: float) -> Recipe:
    return Recipe(
        f"LogNormal(-log k, {spread:g}) for dimension k",
        lambda context, axes: dist.LogNormal(-as_tensor(axes["dimension"]).log(), as_tensor(spread)),
    ).over("dimension", infer={**HOLD, "multiplies": "embedding"})


NEW_DYAD_OFFSET = offset(lambda context: context.new_dyad_rate, "first events per dyad and unit")
NODES = {
    "sociality_scale": log_normal(0.7, 0.4, "how much nodes differ in activity").over(infer=HOLD),
    "sociality": normal(1, "times its scale, plus the offset"),
    "embedding_scale": embedding_scale(1),
    "embedding": normal(1, "times its scale").over("dimension"),
    "loop": normal(3, "added to the base predictor of self-loops"),
    "base_effects": slopes(1, "covariates in the base rate").over("covariate"),
}
CALENDAR = {
    "trend_scale": log_normal(0.3, 0.5, "how much each term's log rate moves from one period to the next").over(
        "term", infer=HOLD, needs=("step",)
    ),
    "trend": normal(1, "times its scale, the steps of a random walk").over("term", "step"),
    "weekly": normal(0.5, "log factors by weekday: the base's, and each clock's departure from it").over(
        "term", "weekday"
    ),
    "daily": normal(0.4, "harmonics of the log factors by hour, likewise").over("term", "harmonic"),
}
COEFFICIENTS = Recipe(
    "intercepts Normal(log(0.4 / (pieces × piece's width)), 1); features Normal(0, 0.7 / sqrt(features)); covariates "
    "Normal(0, 0.7 / spread)",
    _coefficients,
).over("piece", "feature")
