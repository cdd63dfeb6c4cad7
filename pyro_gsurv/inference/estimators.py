"""Unbiased estimates of the log-likelihood, for when the exact one costs too much."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from pyro_gsurv.data.events import count_before, make_events
from pyro_gsurv.design.dyads import sample_dyads
from pyro_gsurv.history.history import History
from pyro_gsurv.history.views import View
from pyro_gsurv.inference.log_posterior import Likelihood, LogPosterior
from pyro_gsurv.process.intensity import Intensity

MIN_TARGETS = 128  # a habit divides by its estimate, whose noise would otherwise become a bias


@dataclass(frozen=True)
class Sampled:
    """Estimates the base rate's sum over dyads, and takes the events and spells a batch at a time.

    Each step takes every dyad of the `width` most active nodes, and about `width` random ones for each other node.
    A formula model draws one sample for the whole fit, with about `width` strangers for each choice or change.
    """

    width: int = 256

    def __post_init__(self) -> None:
        if self.width < 1:
            raise ValueError("width must be 1 or more.")

    def _estimate(self, posterior: LogPosterior, views: list[View], rng: np.random.Generator) -> Likelihood:
        """From these batches, and a new sample."""
        table = posterior.table
        dyads = sample_dyads(posterior.data.context.risk, self.width, table.activity, rng)
        targets = table.target_sample(max(self.width, MIN_TARGETS), rng) if posterior.has_habits else None

        def parts(exact: Intensity) -> Iterator[torch.Tensor]:
            intensity = exact.estimated(targets)
            yield -intensity.dyad_integral(dyads)
            for view in views:
                yield len(table.batches) / len(views) * intensity.log_batch(view)

        return parts

    def fixed(self, posterior: LogPosterior, rng: np.random.Generator) -> Likelihood:
        """All the events with one sample of dyads: a smooth function, whose optimum is a good start."""
        return self._estimate(posterior, posterior.table.batches, rng)

    def stream(self, posterior: LogPosterior, rng: np.random.Generator) -> Iterator[Likelihood]:
        return (self._estimate(posterior, [view], rng) for view in itertools.cycle(posterior.table.batches))


@dataclass(frozen=True)
class Contrastive:
    """The paper's estimator (3.1.2): `dyads` random dyads for each gap between events, on one of `slices` at a time.

    Each dyad's integral over its gap is taken at one random time. It is unbiased but very noisy, since a few dyads hold
    most of the intensity. It is here for comparison: the exact likelihood is faster too.
    """

    dyads: int = 10
    slices: int = 10

    def __post_init__(self) -> None:
        if min(self.dyads, self.slices) < 1:
            raise ValueError("dyads and slices must be 1 or more.")

    def fixed(self, posterior: LogPosterior, rng: np.random.Generator) -> None:
        """A fixed sample would be overfitted without bound."""

    def stream(self, posterior: LogPosterior, rng: np.random.Generator) -> Iterator[Likelihood]:
        context, table = posterior.data.context, posterior.table
        log, tick = table.log, context.timeline.tick
        edges = np.unique(np.r_[context.start, table.events["time"], context.end])
        parts = np.array_split(np.arange(len(edges) - 1), min(self.slices, len(edges) - 1))
        sources, targets = context.candidates
        while True:
            history = History(context, table.history.request)
            for gaps in parts:
                rows = slice(*count_before(table.events, edges[[gaps[0], gaps[-1] + 1]], inclusive=True))
                low, high = np.repeat(edges[gaps], self.dyads), np.repeat(edges[gaps + 1], self.dyads)
                time = high - (high - low) * rng.random(len(low))
                time = np.clip(np.ceil(time / tick) * tick, low + tick, high) if tick else time
                u, v = rng.choice(sources, len(low)), rng.choice(targets, len(low))
                queries = make_events(u, v, time)
                seen = count_before(log, low, inclusive=True)
                weights = (high - low) * len(sources) * len(targets) / self.dyads * (context.risk.directed | (u <= v))
                contrasts = View(history, log, queries, seen, history.query(log, queries, seen), table.device)
                yield self._likelihood(table.view(rows), contrasts, contrasts.tensor(weights), len(parts))

    @staticmethod
    def _likelihood(events: View, contrasts: View, weights: torch.Tensor, slices: int) -> Likelihood:
        def parts(intensity: Intensity) -> list[torch.Tensor]:
            return [slices * (intensity.log_firings(events).sum() - weights @ intensity.firing_rate(contrasts))]

        return parts
