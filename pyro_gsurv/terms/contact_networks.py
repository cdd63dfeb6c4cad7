"""`NextContact`'s networks, which turn inputs into the features that its last layers weigh. Saved fits need it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.terms.contact_inputs import PLAIN, TIME, Inputs, middles

NETWORKS = ("rate", "neighbour", "stranger")
NEVER = 4  # training windows: the time since something that has not happened
USUAL_FIRINGS = 0.1  # for each factor e of elapsed time. It is near what logs have, so that training starts close.


def logged(x: np.ndarray, kinds: np.ndarray, context: Context, shortest: float) -> torch.Tensor:
    """Times and counts on a log scale. `shortest` is the least time that is told from 0."""
    values = torch.from_numpy(x)
    ceiling = torch.tensor(np.where(kinds == TIME, NEVER * context.design.span, np.inf), dtype=torch.float32)
    shift = torch.tensor(np.where(kinds == TIME, shortest, 1.0), dtype=torch.float32)
    logs = torch.minimum(values, ceiling).add_(shift).log_()
    return torch.where(torch.from_numpy(kinds == PLAIN), values, logs) if (kinds == PLAIN).any() else logs


class Network(NamedTuple):
    """Two hidden layers on logged inputs, which are held within their range in training and then standardised."""

    low: torch.Tensor
    high: torch.Tensor
    center: torch.Tensor
    scale: torch.Tensor
    restraint: torch.Tensor  # 1 for the counts whose excess over `high` is taken off the output
    first: torch.Tensor
    first_bias: torch.Tensor
    second: torch.Tensor
    second_bias: torch.Tensor

    @classmethod
    def of(cls, own: Mapping[str, np.ndarray], name: str) -> Network:
        return cls(*(torch.tensor(own[f"{name} {field}"]) for field in cls._fields))

    def standardised(self, logs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """And the offset, which keeps a simulation from feeding on counts that no training event had."""
        offset = -(logs - self.high).clamp_(min=0) @ self.restraint
        return logs.clamp(self.low, self.high).sub_(self.center).div_(self.scale), offset

    def hidden(self, x: torch.Tensor) -> torch.Tensor:
        return torch.addmm(self.second_bias, torch.addmm(self.first_bias, x, self.first).relu_(), self.second).relu_()

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """What the last layer weighs: a constant, the standardised inputs themselves, and the hidden units."""
        return torch.cat([x.new_ones(len(x), 1), x, self.hidden(x)], 1)


class Features(NamedTuple):
    x: torch.Tensor
    offset: torch.Tensor

    def to(self, device: torch.device) -> Features:
        return Features(self.x.to(device), self.offset.to(device))

    def logs(self, weights: torch.Tensor) -> torch.Tensor:
        """One for each row, and along a second dimension for each row of `weights`, if it has rows."""
        if weights.dim() == 1:
            return torch.addmv(self.offset, self.x, weights.float())
        return torch.addmm(self.offset[:, None], self.x, weights.float().T)


def usual_rates(elapsed: np.ndarray) -> np.ndarray:
    """What the rate's network multiplies: a hazard that falls as 1 over the elapsed time."""
    return USUAL_FIRINGS / (elapsed + elapsed[0])


class Contacts:
    """The networks that a design has learned."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.inputs = Inputs(context)
        self.cuts = context.design.own["cuts"]
        self.middles = middles(self.cuts)
        self.usual_weight = float(context.design.own["stranger weight"])  # what a stranger's network multiplies
        self.networks = {name: Network.of(context.design.own, name) for name in NETWORKS}

    def _features(self, name: str, x: np.ndarray, kinds: np.ndarray) -> Features:
        standardised, offset = self.networks[name].standardised(logged(x, kinds, self.context, self.middles[0]))
        return Features(self.networks[name].features(standardised), offset)

    def of_pairs(self, x: np.ndarray) -> Features:
        return self._features("neighbour", x, self.inputs.pair_kinds)

    def of_nodes(self, name: str, x: np.ndarray, piece: np.ndarray) -> Features:
        """For the network of the "rate" or of a "stranger"."""
        features = self._features(name, x, self.inputs.node_kinds)
        usual = usual_rates(self.middles)[piece] if name == "rate" else self.usual_weight
        return features._replace(offset=features.offset + torch.tensor(np.log(usual), dtype=torch.float32))
