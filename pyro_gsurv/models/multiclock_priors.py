"""`MultiClock`'s sites and their default priors."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import pyro.distributions as dist

from pyro_gsurv.design.context import Context
from pyro_gsurv.models import priors
from pyro_gsurv.models.layout import spectral_layout
from pyro_gsurv.models.multiclock_labels import prompt_cuts
from pyro_gsurv.models.priors import HOLD, POINT, Axes, Recipe, log_normal, normal, slopes
from pyro_gsurv.models.ridges import base_ridges, frailty_ridges, level_in_baseline, level_ridges
from pyro_gsurv.parts import as_tensor

LEVEL_SHARE = 0.1  # of the events, at the offset's prior median. Sittings and prompts bring the rest.
EMBEDDING_SPREAD = 0.3
"""A guide shrinks a scale that the events say little of, and intervals for strangers with it. This holds it up, and a
log with clear groups still gets three times the prior's median."""
PROMPT_CHANCES = {"pair": 0.1, "sender": 0.04, "receiver": 0.04, "broadcast": 0.01}
"""That a hazard fires, at its prior median. Their offspring add up to well below one, a broadcast's many included."""


def _source_rate(context: Context) -> float:
    return context.event_rate * context.risk.n_dyads / len(context.candidates[0])


def _offset(context: Context, axes: Axes) -> Any:
    return dist.Normal(as_tensor(math.log(LEVEL_SHARE * _source_rate(context))), as_tensor(0.8))


def _baseline(clock: str, context: Context, axes: Axes) -> Any:
    widths = np.diff([0.0, *prompt_cuts(context)])
    return dist.Normal(as_tensor(np.log(PROMPT_CHANCES[clock] / len(widths) / widths)), as_tensor(1.0))


def _pool_weights(context: Context, axes: Axes) -> Any:
    """A count starts level with the shares. If it drowned them, a fit would get no gradient to raise them by."""
    events = max(_source_rate(context) * context.design.span, 1.0)
    medians = [1 / events if context.design.pools[name].is_counted else 1.0 for name in [*axes.values()][-1]]
    return dist.LogNormal(as_tensor(medians).log(), as_tensor(1.5))


def _scale(median: float, words: str, *dimensions: str, needs: tuple[str, ...] = ()) -> Recipe:
    return log_normal(median, 0.5, words).over(*dimensions, infer=HOLD, needs=needs)


_PER_NODE = normal(1, "times its scale")
_POOLS = Recipe(
    "LogNormal(0, 1.5), for a count over the events per source: weights of the partner pools, against 1 for the last",
    _pool_weights,
)


def _clock_sites(clock: str) -> dict[str, Recipe]:
    hazard, feature = f"{clock}_hazard", f"{clock}_feature"
    words = f"Normal(log({PROMPT_CHANCES[clock]:g} / (pieces × piece's width)), 1): the log hazard at average features"
    sites = {
        "frailty_scale": _scale(0.35, "how much nodes differ in this prompt", hazard),
        "frailty": _PER_NODE.over(hazard),
        "level": normal(0.6, "added to every piece").over(
            hazard, ridges=partial(level_ridges, clock), redundant=partial(level_in_baseline, clock)
        ),
        "baseline": Recipe(words, partial(_baseline, clock)).over(hazard, "piece"),
        "futility": log_normal(0.1, 1, "1 over the highest odds that the prompt can have").over(hazard),
        "effects": slopes(0.5, "effects on the log hazard, on average over the pieces").over(hazard, feature),
        "change": slopes(0.35, "how the effects change with elapsed time").over(hazard, "shape", feature),
        "covariates": slopes(0.7, "effects on the log hazard").over(
            hazard, f"{clock}_covariate", ridges=partial(frailty_ridges, clock)
        ),
        "type_scale": log_normal(0.7, 0.7, "how much types differ as prompts").over(
            hazard, infer=HOLD, needs=("earlier_type",)
        ),
        "types": normal(1, "times its scale, for the type of the prompt").over(hazard, "earlier_type"),
    }
    if clock == "pair":
        sites["target_frailty_scale"] = _scale(0.35, "how much targets differ in it", hazard, needs=("two ends",))
        sites["target_frailty"] = _PER_NODE.over(hazard, needs=("two ends",))
    elif clock == "broadcast":
        # One rule for all draws lets `probability` sum over recipients once, instead of once per draw.
        sites["pools"] = _POOLS.over(hazard, "broadcast_pool", infer=POINT)
        sites["sizes"] = Recipe(
            "LogNormal(-log size, 1.5): relative chances of the broadcast sizes",
            lambda context, axes: dist.LogNormal(-as_tensor(axes["size"]).log(), as_tensor(1.5)),
        ).over("size")
    else:
        sites["pools"] = _POOLS.over(hazard, f"{clock}_pool")
    return {f"{clock}_{name}": recipe for name, recipe in sites.items()}


CLOCK_SITES = {clock: _clock_sites(clock) for clock in PROMPT_CHANCES}
CLOCK_SITES["broadcast"] |= {
    "broadcasting_offset": Recipe(
        "Normal(-1.5, 1): the log odds that a habit's firing is a broadcast",
        lambda context, axes: dist.Normal(as_tensor(-1.5), as_tensor(1.0)),
    ).over(needs=("size",), ridges=lambda context, axes: {}),
    "broadcasting_scale": _scale(0.8, "how much nodes differ in those odds", needs=("size",)),
    "broadcasting": priors.NODES["sociality"].over(needs=("size",)),
}
CALENDAR = {
    "trend_scale": _scale(0.2, "how much all activity moves from one period to the next", "habit", needs=("step",)),
    "trend": priors.CALENDAR["trend"].over("habit", "step"),
    "weekly": priors.CALENDAR["weekly"],
    "daily": priors.CALENDAR["daily"],
}
RECIPES = {
    "offset": Recipe(
        f"Normal(log({LEVEL_SHARE:g} × events per source and unit), 0.8): the nodes' mean sociality", _offset
    ).over(ridges=lambda context, axes: {}),
    **priors.NODES,
    "embedding_scale": priors.embedding_scale(EMBEDDING_SPREAD),
    "embedding": priors.NODES["embedding"].over("dimension", start=spectral_layout),
    "base_effects": priors.NODES["base_effects"].over("covariate", ridges=base_ridges),
    "receptivity_scale": _scale(0.7, "how much nodes differ in being picked", needs=("two roles",)),
    "receptivity": _PER_NODE.over(needs=("two roles",)),
    "openness_scale": _scale(0.7, "how much nodes differ in picking strangers"),
    "openness": _PER_NODE,
    "base_pools": _POOLS.over("base_pool"),
    "persistence": log_normal(0.25, 0.9, "odds of the firings that a sitting brings").over("half_life"),
    **{name: recipe for sites in CLOCK_SITES.values() for name, recipe in sites.items()},
    **CALENDAR,
}
