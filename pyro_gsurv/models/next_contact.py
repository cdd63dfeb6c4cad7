"""The model for link prediction."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import scipy.linalg
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.design.timeline import HOURS_PER_WEEK
from pyro_gsurv.models import contact_training as training
from pyro_gsurv.models.contact_examples import Examples
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.learning import NUDGE
from pyro_gsurv.models.marks import marks
from pyro_gsurv.models.priors import Axes, Recipe
from pyro_gsurv.models.sampling import Model, Sampler
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.terms.calendar import Calendar, Exposure
from pyro_gsurv.terms.contact_inputs import Inputs, NodeHistory
from pyro_gsurv.terms.contact_networks import NETWORKS
from pyro_gsurv.terms.contact_rate import ContactRate

PIECE_RATIO = 2.0  # between successive cuts of the time since a node's latest event
FIRST_CUT = 0.25  # times the design's, which leaves the quickest gaps in one piece
CYCLE_EVENTS = 5.0  # each hour and weekday counts as if it had also had this many events at the mean rate
CYCLE_ROUNDS = 3  # of fitting the hours and the weekdays in turn


def _last_layer(name: str, words: str) -> Recipe:
    def prior(context: Context, axes: Axes) -> Any:
        return dist.Normal(as_tensor(0.0), as_tensor(training.prior_scales(len(axes[f"{name}_feature"]))))

    def start(data: Data, axes: Axes) -> np.ndarray:
        return data.context.design.own[f"{name} mean"]

    words = f"Normal(0, {training.PRIOR_SCALE:g}), and {training.CONSTANT_SCALE:g} for the constant: {words}"
    return Recipe(words, prior, (f"{name}_feature",), {"jitter": False}, start=start)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NextContact(Model):
    """Who acts next, and towards whom: a `DyNAM` with small networks in place of its two formulas.

    The networks' hidden layers are learned first, and then belong to the design. Their last layers are the parameters.
    """

    ignores_window = True
    has_quick_share = True
    refine = False
    recipes = {
        "rate": _last_layer("rate", "the last layer of a node's log rate"),
        "neighbour": _last_layer("neighbour", "that of a neighbour's log weight in a choice"),
        "stranger": _last_layer("stranger", "that of any other partner's"),
    }

    def __call__(self, data: Data) -> torch.Tensor:
        """λ_uv = calendar · exp(rate · features_u) · softmax_v(neighbour · features_uv, or stranger · features_v)."""
        sample, calendar = Sampler(self, data), _calendar(data.context.design.own)
        term = ContactRate(sample("rate"), sample("neighbour"), sample("stranger"), calendar)
        return pyro.sample("events", NetworkProcess([term, marks(data, self)], data.context), obs=data.events)

    def labels(self, context: Context) -> Axes:
        own = context.design.own
        if "rate mean" not in own:
            raise ValueError(
                "NextContact must first learn its networks. Use gs.prepare(network, model=gs.NextContact())."
            )
        return {f"{name}_feature": list(range(len(own[f"{name} mean"]))) for name in NETWORKS}

    def learn(self, context: Context, events: np.ndarray, rng: np.random.Generator, bar: Any) -> dict[str, Any]:
        log = np.concatenate([context.window.past, events])
        inputs = Inputs(context.with_busy(log))
        own = {"cuts": _cuts(context), "stranger weight": np.array(1 / len(context.candidates[1]))}
        own |= _cycles(context, events)
        calendar = _calendar(own)
        exposure = Exposure.flat(context) if calendar is None else Exposure.of(calendar.factors(context), context)
        examples = Examples(NodeHistory(inputs, log, own["cuts"]), log, events, rng)
        rate = training.train(examples.of_rate(exposure), [inputs.node_kinds], training.poisson, rng, bar)
        choice = training.train(
            examples.of_choice(), [inputs.pair_kinds, inputs.node_kinds], training.softmax, rng, bar
        )
        means = np.split(np.r_[rate.mean, choice.mean], [len(rate.mean), -len(rate.mean)])
        for name, network, mean in zip(NETWORKS, rate.networks + choice.networks, means, strict=True):
            own |= {f"{name} {field}": value.numpy() for field, value in network._asdict().items()}
            own[f"{name} mean"] = mean
        own["root"] = scipy.linalg.block_diag(rate.root, choice.root)
        own["losses"] = np.array(choice.losses)
        own["converged"] = np.array(rate.converged and choice.converged)
        return own

    def laplace(self, data: Data) -> tuple[np.ndarray, np.ndarray, bool] | None:
        """Around the sites' starts: the covariance's root, the losses, and whether the mode was reached."""
        own, own_marks = data.context.design.own, data.context.design.marks
        has_other_sites = data.with_marks and (own_marks.has_types or own_marks.lasts)
        return (
            None
            if has_other_sites or self.priors.keys() & self.recipes
            else (own["root"], own["losses"], bool(own["converged"]))
        )


def _calendar(own: Mapping[str, np.ndarray]) -> Calendar | None:
    return Calendar(weekly=own["weekly"], daily=own["daily"]) if "daily" in own else None


def _cuts(context: Context) -> np.ndarray:
    tick, longest = context.timeline.tick, context.design.span * (1 + NUDGE)
    shortest = min(max(FIRST_CUT * min(context.cuts, default=context.design.span), tick), longest)
    cuts = shortest * PIECE_RATIO ** np.arange(math.log(longest / shortest, PIECE_RATIO) + 1)
    return np.unique(np.rint(cuts / tick + NUDGE)) * tick if tick else cuts


def _cycles(context: Context, events: np.ndarray) -> dict[str, np.ndarray]:
    """Log factors by weekday and by hour, as the shrunk ratios of messages to time, if the log can show them."""
    line = context.timeline
    if not (line.daily or line.weekly):
        return {}
    counts = np.bincount(line.cells_at(np.unique(events["time"])) % HOURS_PER_WEEK, minlength=HOURS_PER_WEEK)
    edges = context.bins[0] + line.bin_width * np.arange(len(context.bins[1]) + 1)
    watched = context.availability.watched_length(edges[:-1], edges[1:])
    bins = np.bincount(context.bins[1] % HOURS_PER_WEEK, watched, HOURS_PER_WEEK)
    counts, expected = counts.reshape(7, 24), (bins * counts.sum() / bins.sum()).reshape(7, 24)
    weekly, daily = np.ones(7), np.ones(24)
    for _ in range(CYCLE_ROUNDS):
        if line.daily:
            daily = (counts.sum(0) + CYCLE_EVENTS) / (weekly @ expected + CYCLE_EVENTS)
        if line.weekly:
            weekly = (counts.sum(1) + CYCLE_EVENTS) / (expected @ daily + CYCLE_EVENTS)
    return {"weekly": np.log(weekly), "daily": np.log(daily)}
