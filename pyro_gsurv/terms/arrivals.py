"""A base rate's events. They ignore the history, so they are drawn ahead, many at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.kernels.thinning import NOBODY
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.terms.calendar import Exposure
from pyro_gsurv.terms.proposals import Arrivals

BATCH = 100_000  # the least that is drawn at a time, to spread the cost of a pass over the nodes or the dyads

Rates = Callable[[np.ndarray, np.ndarray], np.ndarray]
Span = tuple[float, float]


def _pick(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Independent draws of an index. Counting first and shuffling is much faster than searching for each."""
    return rng.permutation(np.repeat(np.arange(len(weights)), rng.multinomial(n, weights / weights.sum())))


class _Source(Protocol):
    total: float  # the rate of its proposals
    batch: int

    def draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The sources and targets of those of `n` proposals that it accepts."""


class _Nodes:
    """Draws nodes that fire. The simulation picks their partners."""

    def __init__(self, rates: np.ndarray) -> None:
        self.rates = rates
        self.total = float(rates.sum())
        self.batch = max(BATCH, len(rates))

    def draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return _pick(self.rates, n, rng), np.full(n, NOBODY)


class _Thinned:
    """Thins proposals from a bound that is the product of a factor of the source and one of the target."""

    def __init__(self, rates: Rates, bound: list[np.ndarray], context: Context) -> None:
        self.rates = rates
        self.nodes = context.candidates
        self.factors = [factor[nodes] for factor, nodes in zip(bound, self.nodes, strict=True)]
        self.loops = rates(*self.nodes) if context.risk.self_loops else np.zeros(1)
        scale = 1.0 if context.risk.directed else 0.5  # both orders of an undirected dyad are proposed
        self.total = float(scale * self.factors[0].sum() * self.factors[1].sum() + self.loops.sum())
        self.batch = max(BATCH, 5 * len(context.risk))

    def draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        n_loops = rng.binomial(n, min(self.loops.sum() / self.total, 1.0))
        i, j = (_pick(factor, n - n_loops, rng) for factor in self.factors)
        u, v = self.nodes[0][i], self.nodes[1][j]
        keep = (u != v) & (rng.random(len(u)) * self.factors[0][i] * self.factors[1][j] < self.rates(u, v))
        loops = self.nodes[0][_pick(self.loops, n_loops, rng)] if n_loops else u[:0]
        return np.r_[u[keep], loops], np.r_[v[keep], loops]


class _Tabled:
    """Draws from the table of all rates, a block at a time."""

    def __init__(self, rates: Rates, context: Context) -> None:
        self.rates = rates
        self.context = context
        self.totals = np.array([rates(u, v).sum() for u, v, _ in context.dyads.blocks_with_loops(context.risk)])
        self.total = float(self.totals.sum())
        self.batch = max(BATCH, context.risk.n_dyads // 10)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        sources, targets = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        blocks = self.context.dyads.blocks_with_loops(self.context.risk)
        for (u, v, _), count in zip(blocks, rng.multinomial(n, self.totals / self.total), strict=True):
            if count:
                rows = _pick(self.rates(u, v), count, rng)
                sources.append(u[rows])
                targets.append(v[rows])
        return np.concatenate(sources), np.concatenate(targets)


def arrivals(
    tensor_rates: Callable[[np.ndarray, np.ndarray], torch.Tensor],
    bound: list[np.ndarray] | None,
    exposure: Exposure,
    context: Context,
    span: Span,
    types: int,
    rng: np.random.Generator,
) -> Iterator[Arrivals]:
    """Batches over the span. The simulation still has to reject events whose dyad is not at risk at their time.

    If there is a `bound`, no rate exceeds ``bound[0][source] * bound[1][target]``.
    """

    def rates(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        return tensor_rates(source, target).numpy()

    level, last = exposure.at(span).tolist()
    source: _Source | None = None
    if bound is not None and context.risk.pairs is None:
        source = _Thinned(rates, bound, context)
    if source is None or not source.total * (last - level) < math.prod(map(len, context.candidates)):
        source = _Tabled(rates, context)
    return _batches(source, exposure, span, types, rng, context if context.availability.has_absences else None)


def _may_be_present(context: Context, nodes: np.ndarray, time: np.ndarray) -> np.ndarray:
    """False only clearly before a node's first entry, or after its last exit."""
    margin = 2 * context.timeline.tick  # an event is stamped with the end of its tick
    entry, leaving = context.availability.presence.T
    return ((entry - margin)[nodes] <= time) & (time <= (leaving + margin)[nodes])


def firings(rates: np.ndarray, exposure: Exposure, span: Span, rng: np.random.Generator) -> Iterator[Arrivals]:
    """Batches over the span, in which each node fires at its own rate."""
    return _batches(_Nodes(rates), exposure, span, 0, rng)


def _batches(
    source: _Source,
    exposure: Exposure,
    span: Span,
    types: int,
    rng: np.random.Generator,
    context: Context | None = None,
) -> Iterator[Arrivals]:
    """With a `context`, most events of absent nodes are left out, which is cheaper here than in the simulation."""
    level, last = exposure.at(span).tolist()
    if not math.isfinite(source.total * (last - level)):
        raise ValueError("The base rate is not finite. Check its parameters and its activation.")
    while level < last and source.total > 0:
        step = min(last - level, source.batch / source.total)
        u, v = source.draw(rng.poisson(source.total * step), rng)
        order = rng.permutation(len(u))
        levels = level + step * np.append(np.sort(rng.random(len(u))), 1.0)
        times = exposure.time_at(as_tensor(levels)).clamp(*span).numpy()
        level = last if step == last - level else level + step
        u, v, time = u[order], v[order], times[:-1]
        if context is not None:
            kept = np.flatnonzero(_may_be_present(context, u, time) & _may_be_present(context, v, time))
            u, v, time = u[kept], v[kept], time[kept]
        yield Arrivals(make_events(u, v, time, types), times[-1])
