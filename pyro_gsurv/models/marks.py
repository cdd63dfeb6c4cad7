"""The built-in models' types and durations. All of them share this one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.views import View
from pyro_gsurv.models import mark_priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.priors import Axes, Recipe
from pyro_gsurv.models.sampling import Model, Sampler
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.statistics.features import INDICATOR, RECORD_OF_LENGTHS, Feature
from pyro_gsurv.terms.hazards import PiecewiseConstant
from pyro_gsurv.terms.marks import Duration, TypeChoice
from pyro_gsurv.terms.term import Term

PROMPTS = {  # the events whose types can sway the next one's
    "directed": ("after_own", "after_reverse", "after_sending", "after_receiving"),
    "undirected": ("after_pair", "after_node"),
    "bipartite": ("after_own", "after_sending"),
}
MIXES = {  # the counts of a type that can favour it
    "directed": ("type_record", "reverse_type_record", "source_out", "target_in"),
    "undirected": ("type_record", "source_out", "target_out"),
    "bipartite": ("type_record", "source_out", "target_in"),
}
PROMPT_SCALES = 3  # half-lives, from the shortest gaps to the longest prompts
LENGTH_FEATURES = (
    *("volume_lasting", "volume_short", "reverse_volume_short"),
    *("source_degree_short", "target_degree_short", "source_degree_lasting", "target_degree_lasting"),
)
_DEFAULT_PRIORS = Model()


class _MarkSampler(Sampler):
    @property
    def recipes(self) -> Mapping[str, Recipe]:
        return mark_priors.RECIPES

    def _labels(self) -> Axes:
        context = self.data.context
        design, marks, kind = context.design, context.design.marks, context.risk.kind
        covariates, types = context.covariate_names(), list(marks.modelled_types)
        one_way = {"reverse_volume_short"} if kind != "directed" else set()
        scaled = [name for name in LENGTH_FEATURES if name in design.features and name not in one_way]
        lengths: list[Any] = [RECORD_OF_LENGTHS, *scaled, *covariates] if marks.lasts else []
        return {
            "type": types,
            "earlier_type": types,
            "prompt": list(PROMPTS[kind]),
            "prompt_half_life": [context.timeline.describe(life) for life in _prompt_half_lives(context)],
            "mix": list(MIXES[kind]),
            "covariate": covariates,
            "length_piece": context.timeline.piece_names(marks.length_cuts) * marks.lasts,
            "length_statistic": lengths,
            "length_feature": [design.name_of(one) for one in lengths],
        }


def marks(data: Data, model: Model = _DEFAULT_PRIORS) -> list[Term]:
    """The terms that give events their types and durations, as far as the log has those. It samples their sites.

    `model` is a built-in one, whose `priors` may replace theirs.
    """
    if not (data.context.design.marks and data.with_marks):
        return []
    sample, own = _MarkSampler(model, data), data.context.design.marks
    return [part(sample, data) for part, applies in ((_types, own.has_types), (_duration, own.lasts)) if applies]


def _prompt_half_lives(context: Context) -> list[float]:
    longest = context.design.lapse
    return np.geomspace(min([*context.cuts, longest / 4]), longest, 2 * PROMPT_SCALES + 1)[1::2].tolist()


def _type_features(context: Context) -> list[Any]:
    types, kind, lasting = context.design.marks.types, context.risk.kind, context.half_lives.get("lasting", math.inf)
    lives = _prompt_half_lives(context)
    prompts = [Feature(one, life, scale=INDICATOR, types=[k]) for life in lives for one in PROMPTS[kind] for k in types]
    return [
        *prompts,
        *(Feature(one, lasting, types=[k]) for one in MIXES[kind] for k in types),
        *context.covariate_names(),
    ]


def _types(sample: Sampler, data: Data) -> TypeChoice:
    """log odds of k = intercept_k + Σ_j prompts[j, k] · (fading since a j) + mix_k · log(1 + count of k)."""
    intercept = sample("type_intercept")
    prompts = sample("type_prompts", scale=sample("type_prompt_scale")[..., None])
    prompts = prompts - prompts.mean(-1, keepdim=True)
    fading = sample("type_fading").softmax(-1)
    mixes, covariates = sample("type_mixes"), sample("type_covariates")
    rows = [
        intercept.unsqueeze(-2),
        (fading[..., None, None, None] * prompts.unsqueeze(-4)).flatten(-4, -2),
        mixes.diag_embed().flatten(-3, -2),
        *([] if covariates is None else [covariates.mT]),
    ]
    features = data.memo("type features", partial(_type_features, data.context))
    is_weighted = data.context.design.marks.weights is not None  # and so each event has one type
    return TypeChoice(torch.cat(rows, -2), features, 0.0 if is_weighted else sample("type_extra"))


def _duration(sample: Sampler, data: Data) -> Duration:
    """log hazard of ending = baseline[piece] + level_type + shape_type[piece] + effects · features."""
    baseline = sample("duration_baseline")
    columns = [baseline.unsqueeze(-1)]
    if (levels := sample("duration_types")) is not None:
        scale = sample("duration_shape_scale")
        columns.append(levels.unsqueeze(-2) + sample("duration_shapes", scale=scale[..., None]))
    columns.append(sample("duration_effects").unsqueeze(-2).expand(*baseline.shape, -1))
    hazard = PiecewiseConstant(data.context.design.marks.length_cuts, torch.cat(columns, -1))
    return Duration(hazard, sample.labels["length_statistic"])


class _GivenTimes(Term):
    """Stands for any model of when events happen, and adds nothing that depends on a parameter."""

    is_whole = True

    def intensity(self, view: View) -> torch.Tensor:
        return view.zeros() + 1

    def batch_integral(self, view: View) -> torch.Tensor:
        return view.zeros().sum()


def marks_alone(model: Model, data: Data) -> torch.Tensor:
    """The program whose posterior is that of a built-in model's marks. The rest of the model has no say in it."""
    return pyro.sample("events", NetworkProcess([_GivenTimes(), marks(data, model)], data.context), obs=data.events)
