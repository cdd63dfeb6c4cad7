"""The sites of the types and the durations, and their default priors."""

from __future__ import annotations

import math

import pyro.distributions as dist

from pyro_gsurv.models.priors import HOLD, Recipe, log_normal, normal, slopes
from pyro_gsurv.parts import as_tensor

RECIPES = {
    "type_intercept": Recipe(
        "Normal(log share in training, 1): a type's log odds, between strangers",
        lambda context, axes: dist.Normal(as_tensor(context.design.marks.shares).log(), as_tensor(1.0)),
    ).over("type"),
    # It is wide enough to fall near 0. Otherwise the fitted half-life picks out noise, and shuffled types show effects.
    "type_prompt_scale": log_normal(0.3, 1.5, "how much types sway each other").over("prompt", infer=HOLD),
    "type_prompts": normal(1, "times its scale: the effect of a type just before").over(
        "prompt", "earlier_type", "type"
    ),
    "type_fading": normal(1.5, "log weights of the half-lives with which those fade").over("prompt_half_life"),
    "type_mixes": normal(0.5, "the effect of log(1 + count) of the same type").over("mix", "type"),
    "type_covariates": slopes(0.7, "effects on the log odds").over("type", "covariate"),
    "type_extra": Recipe(
        "LogNormal(log of twice the extra types per event in training, 1)",
        lambda context, axes: dist.LogNormal(
            as_tensor(math.log(context.design.marks.extra_types or 1e-3)), as_tensor(1.0)
        ),
    ),
    "duration_baseline": Recipe(
        "Normal(log hazard over all training events, 1): of an event's ending",
        lambda context, axes: dist.Normal(as_tensor(context.design.marks.length_logs), as_tensor(1.0)),
    ).over("length_piece"),
    "duration_types": normal(1.5, "added to it for each type").over("type"),
    "duration_shape_scale": log_normal(0.7, 1, "how much the types differ by piece").over(infer=HOLD),
    "duration_shapes": normal(1, "times its scale").over("length_piece", "type"),
    "duration_effects": slopes(0.7, "effects on the log hazard").over("length_feature"),
}
