"""The paper's two models. `sample` gives None for a site that does not apply to the log or the options."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pyro
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.models import priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.latent import LatentModel, LatentSampler
from pyro_gsurv.models.marks import marks
from pyro_gsurv.models.priors import Axes
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.statistics.features import INDICATOR, Feature
from pyro_gsurv.terms.base import LatentRate
from pyro_gsurv.terms.calendar import Calendar
from pyro_gsurv.terms.hazards import PiecewiseConstant
from pyro_gsurv.terms.named_clocks import DyadClock


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EdgePoisson(LatentModel):
    """Every dyad is a Poisson process at its base rate (paper 4.1). For the options see `LatentModel`."""

    ignores_window = True
    recipes = {
        "offset": priors.offset(lambda context: context.event_rate, "events per dyad and unit"),
        **priors.NODES,
        **priors.CALENDAR,
    }

    def __call__(self, data: Data) -> torch.Tensor:
        """λ_uv = base_uv."""
        sample = LatentSampler(self, data)
        calendar = sample.calendars(sample("trend", scale=sample("trend_scale")), sample("weekly"), sample("daily"))
        base = _base_rate(self, data, sample, calendar["base"])
        return pyro.sample("events", NetworkProcess([base, marks(data, self)], data.context), obs=data.events)


def _base_rate(model: LatentModel, data: Data, sample: LatentSampler, calendar: Calendar | None) -> LatentRate:
    """base_uv = softplus(sociality_u + sociality_v − ‖position_u − position_v‖ + effects · covariates_uv)."""
    offset = sample("offset")
    embedding_scale = sample("embedding_scale")
    sociality_scale = sample("sociality_scale")
    with data.nodes:
        position = sample("embedding") * embedding_scale if model.dimensions else None
        sociality = sample("sociality", offset, sociality_scale)
    loop = sample("loop") if data.context.risk.self_loops else None
    return LatentRate(
        sociality=sociality,
        position=position,
        loop=loop,
        covariates=data.context.covariate_names(),
        effects=sample("base_effects"),
        calendar=calendar,
        distance=model.distance,
        activation=model.activation,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarkovPWC(LatentModel):
    """The base rate, plus a piecewise constant hazard on the time since the dyad's last event (paper 4.2).

    Beyond the options of `LatentModel`, `features` lists the hazard's features, as names or statistics (covariates are
    added), and with `replace` the hazard takes the base rate's place after a dyad's first event.
    """

    features: tuple[Any, ...] = (
        "source_degree_medium",
        "target_degree_medium",
        "volume_medium",
        "common_neighbours_medium",
    )
    replace: bool = False

    ignores_window = True
    recipes = {"offset": priors.NEW_DYAD_OFFSET, **priors.NODES, "coefficients": priors.COEFFICIENTS, **priors.CALENDAR}

    def __call__(self, data: Data) -> torch.Tensor:
        """λ_uv = base_uv + exp(coefficients[piece] · features_uv)."""
        sample = LatentSampler(self, data)
        calendar = sample.calendars(sample("trend", scale=sample("trend_scale")), sample("weekly"), sample("daily"))
        base = _base_rate(self, data, sample, calendar["base"])
        hazard = PiecewiseConstant(data.cuts, sample("coefficients"))
        features = self._features(data.context)
        repeat = DyadClock(hazard, features, calendar=calendar["repeat"], replace=self.replace)
        return pyro.sample("events", NetworkProcess([base, repeat, marks(data, self)], data.context), obs=data.events)

    def _features(self, context: Context) -> list[Any]:
        """With types, also that of the dyad's last event, against the commonest."""
        types, shares = context.design.marks.modelled_types, context.design.marks.shares
        others = [kind for k, kind in enumerate(types) if k != shares.index(max(shares))]
        return context.usable([*self.features, *(Feature("after_own", scale=INDICATOR, types=[k]) for k in others)])

    def labels(self, context: Context) -> Axes:
        features = map(context.design.name_of, self._features(context))
        return super().labels(context) | {"term": ["base", "repeat"], "feature": ["intercept", *features]}
