"""Unbiased estimates of the log-likelihood, for when the exact one costs too much."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from pyro_gsurv.history.replay import Answers, History
from pyro_gsurv.history.views import View
from pyro_gsurv.inference.target import Likelihood, Target
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.terms.dyads import Dyads, sample_dyads


@dataclass(frozen=True)
class Sampled:
    """Estimates the base rate's sum over dyads, and takes the events and spells a batch at a time.

    Each step takes every dyad of the `width` most active nodes, and about `width` random ones for each other node.
    """

    width: int = 256

    def __post_init__(self) -> None:
        if self.width < 1:
            raise ValueError("width must be 1 or more.")

    def samples(self, target: Target, rng: np.random.Generator) -> Iterator[Dyads]:
        context, events = target.data.context, target.table.events
        activity = np.bincount(events[:, :2].astype(np.int64).ravel(), minlength=len(context.risk))
        return (sample_dyads(context, self.width, activity, rng) for _ in itertools.count())

    def fixed(self, target: Target, rng: np.random.Generator) -> Likelihood:
        """All the events with one sample of dyads: a smooth function, whose optimum is a good start."""
        dyads = next(self.samples(target, rng))
        return lambda intensity: itertools.chain(
            [-intensity.base_integral(dyads)], map(intensity.log_batch, target.table.batches)
        )

    def stream(self, target: Target, rng: np.random.Generator) -> Iterator[Likelihood]:
        batches = target.table.batches
        for dyads, view in zip(self.samples(target, rng), itertools.cycle(batches)):
            yield lambda one, dyads=dyads, view=view: [len(batches) * one.log_batch(view) - one.base_integral(dyads)]  # type: ignore[misc]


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

    def fixed(self, target: Target, rng: np.random.Generator) -> None:
        """A fixed sample would be overfitted without bound."""

    def stream(self, target: Target, rng: np.random.Generator) -> Iterator[Likelihood]:
        context, table = target.data.context, target.table
        log, tick = np.concatenate([context.past, table.events]), context.timeline.tick
        edges = np.unique(np.r_[context.start, table.events[:, 2], context.end])
        parts = np.array_split(np.arange(len(edges) - 1), min(self.slices, len(edges) - 1))
        sources, targets = context.ends(0), context.ends(1)
        while True:
            history = History(context, table.history.request)
            for gaps in parts:
                rows = slice(*np.searchsorted(table.events[:, 2], edges[[gaps[0], gaps[-1] + 1]], side="right"))
                events = View(
                    table.history, table.events[rows], Answers(*(a[rows] for a in table.answers)), table.device
                )
                low, high = np.repeat(edges[gaps], self.dyads), np.repeat(edges[gaps + 1], self.dyads)
                time = high - (high - low) * rng.random(len(low))
                time = np.clip(np.ceil(time / tick) * tick, low + tick, high) if tick else time
                u, v = rng.choice(sources, len(low)), rng.choice(targets, len(low))
                queries = np.column_stack([u, v, time])
                answers = history.look(log, queries, np.searchsorted(log[:, 2], low, side="right"))
                weights = (high - low) * len(sources) * len(targets) / self.dyads * (context.risk.directed | (u <= v))
                contrasts = View(history, queries, answers, table.device)
                yield self._likelihood(events, contrasts, contrasts.tensor(weights), len(parts))

    @staticmethod
    def _likelihood(events: View, contrasts: View, weights: torch.Tensor, slices: int) -> Likelihood:
        def parts(intensity: Intensity) -> list[torch.Tensor]:
            return [slices * (intensity.log_firings(events).sum() - weights @ intensity.firing_rate(contrasts))]

        return parts
