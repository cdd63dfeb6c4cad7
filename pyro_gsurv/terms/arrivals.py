"""The base term's events. They ignore the history, so they are drawn ahead, many at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.terms.base import LatentRate
from pyro_gsurv.terms.calendar import Exposure
from pyro_gsurv.terms.dyads import all_dyads
from pyro_gsurv.terms.part import as_tensor

BATCH = 100_000


def _pick(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Independent draws of an index. Counting first and shuffling is much faster than searching for each."""
    return rng.permutation(np.repeat(np.arange(len(weights)), rng.multinomial(n, weights / weights.sum())))


class _Bound:
    """Thins proposals from ``exp(sending[u] + receiving[v])``, which factorises and is above the plain rate."""

    def __init__(self, base: LatentRate, context: Context) -> None:
        self.base, self.context, self.nodes = base, context, (context.ends(0), context.ends(1))
        self.factors = [end.exp().numpy()[nodes] for end, nodes in zip(base.ends(context), self.nodes, strict=True)]
        self.scale = 1.0 if context.risk.directed else 0.5  # both orders of an undirected dyad are proposed
        self.loops = np.zeros(1)
        if context.risk.self_loops:
            self.loops = base.rates(context, context.candidates, context.candidates).numpy()
        self.total = float(self.scale * self.factors[0].sum() * self.factors[1].sum() + self.loops.sum())

    def draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        n_loops = rng.binomial(n, min(self.loops.sum() / self.total, 1.0))
        i, j = (_pick(factor, n - n_loops, rng) for factor in self.factors)
        u, v = self.nodes[0][i], self.nodes[1][j]
        rates = self.base.rates(self.context, u, v).numpy()
        keep = (u != v) & (rng.random(len(u)) * self.factors[0][i] * self.factors[1][j] < rates)
        loops = self.context.candidates[_pick(self.loops, n_loops, rng)] if n_loops else u[:0]
        return np.r_[u[keep], loops], np.r_[v[keep], loops]


class _Blocks:
    """Draws from the table of all rates, a block at a time."""

    def __init__(self, base: LatentRate, context: Context) -> None:
        self.base, self.context = base, context
        self.totals = np.array(
            [float(base.rates(context, u, v).sum()) for u, v, _ in base.blocks(context, all_dyads(context))]
        )
        self.total = float(self.totals.sum())

    def draw(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        sources, targets = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        blocks = self.base.blocks(self.context, all_dyads(self.context))
        for (u, v, _), count in zip(blocks, rng.multinomial(n, self.totals / self.total), strict=True):
            if count:
                rows = _pick(self.base.rates(self.context, u, v).numpy(), count, rng)
                sources.append(u[rows])
                targets.append(v[rows])
        return np.concatenate(sources), np.concatenate(targets)


def arrivals(base: LatentRate, context: Context, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Batches of (source, target, time) in time order, then one row with an infinite time.

    The simulation still has to reject those whose dyad is not at risk at that time.
    """
    exposure = Exposure.of(base.calendar, context)
    level, last = exposure.at([context.start, context.end]).tolist()
    source: _Bound | _Blocks | None = _Bound(base, context) if base.is_plain and context.risk.pairs is None else None
    if source is None or not source.total * (last - level) < len(context.ends(0)) * len(context.ends(1)):
        source = _Blocks(base, context)
    if not math.isfinite(source.total * (last - level)):
        raise ValueError("The base rate is not finite. Check its parameters and its activation.")
    size = max(BATCH, 5 * len(context.risk)) if isinstance(source, _Bound) else max(BATCH, context.risk.n_dyads // 10)
    while level < last and source.total > 0:
        step = min(last - level, size / source.total)
        u, v = source.draw(rng.poisson(source.total * step), rng)
        order = rng.permutation(len(u))
        time = exposure.time_at(as_tensor(level + step * np.sort(rng.random(len(u))))).clamp(max=context.end)
        level = last if step == last - level else level + step
        yield np.column_stack([u[order], v[order], time.numpy()])
    yield np.array([[0.0, 0.0, torch.inf]])
