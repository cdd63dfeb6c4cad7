"""The paper's two models."""

from __future__ import annotations

from dataclasses import dataclass

import pyro
import torch

from pyro_gsurv.models import priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.latent import LatentModel, piece_labels
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.terms.clocks import DyadClock
from pyro_gsurv.terms.hazards import PiecewiseConstant


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EdgePoisson(LatentModel):
    """Every dyad is a Poisson process at its base rate (paper 4.1). For the options see `LatentModel`."""

    recipes = {"offset": priors.offset("event_rate", "events per dyad and unit"), **priors.NODES, **priors.CALENDAR}

    def __call__(self, data: Data) -> torch.Tensor:
        base = self.base(data, self.calendars(data, ["base"])["base"])
        return pyro.sample("events", NetworkProcess([base], data.context), obs=data.events)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarkovPWC(LatentModel):
    """The base rate, plus a piecewise constant hazard on the time since the dyad's last event (paper 4.2).

    Beyond the options of `LatentModel`, `features` names the hazard's features (covariates are added), and with
    `replace` the hazard takes the base rate's place after a dyad's first event.
    """

    features: tuple[str, ...] = tuple(
        f"{kind}_medium" for kind in ("source_degree", "target_degree", "volume", "common_neighbours")
    )
    replace: bool = False

    recipes = {
        "offset": priors.offset("new_dyad_rate", "first events per dyad and unit"),
        **priors.NODES,
        "coefficients": priors.COEFFICIENTS,
        **priors.CALENDAR,
    }

    def __call__(self, data: Data) -> torch.Tensor:
        features, calendar = data.context.usable(self.features), self.calendars(data, ["base", "repeat"])
        axes = {"piece": piece_labels(data.context), "feature": ["intercept", *features]}
        base = self.base(data, calendar["base"])
        hazard = PiecewiseConstant(data.cuts, self.sample(data, "coefficients", axes))
        repeat = DyadClock(hazard, features, calendar=calendar["repeat"], replace=self.replace)
        return pyro.sample("events", NetworkProcess([base, repeat], data.context), obs=data.events)
