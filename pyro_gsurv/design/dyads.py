"""Ways to go through the dyads at risk: all of them, or a weighted sample that gives an unbiased sum."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyro_gsurv.data import RiskSet
from pyro_gsurv.data.intervals import runs

BLOCK = 1 << 19  # dyads at a time, which keeps their tensors to tens of megabytes
TILE = 2048  # partners whose embeddings fit in the processor's cache


class Dyads(NamedTuple):
    """Runs (i, a, b): the node ``order[i]`` with each of ``order[a:b]``, and the reverse too if `both_ways`.

    Self-loops are not among them. If only some pairs are allowed, `listed` holds those instead.
    """

    order: np.ndarray
    runs: np.ndarray
    weights: np.ndarray
    both_ways: bool
    listed: np.ndarray | None = None

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Sources, targets and weights, a bounded number at a time."""
        for first in range(0, 0 if self.listed is None else len(self.listed), BLOCK):
            assert self.listed is not None
            u, v = self.listed[first : first + BLOCK].T.copy()
            yield u, v, self.weights[first : first + BLOCK]
        if not len(self.runs):
            return
        lengths = self.runs[:, 2] - self.runs[:, 1]
        for rows in np.split(np.arange(len(lengths)), np.flatnonzero(np.diff(np.cumsum(lengths) // BLOCK)) + 1):
            n = lengths[rows]
            u, weights = self.order[np.repeat(self.runs[rows, 0], n)], np.repeat(self.weights[rows], n)
            v = self.order[np.arange(n.sum()) + np.repeat(self.runs[rows, 1] - np.cumsum(n) + n, n)]
            yield (np.r_[u, v], np.r_[v, u], np.r_[weights, weights]) if self.both_ways else (u, v, weights)

    def repeated(self, position: np.ndarray) -> Dyads:
        """With a node of its own for each of these ascending positions in `order`, such as one for each stay."""
        first = np.searchsorted(position, np.arange(len(self.order) + 1))
        run, own = runs(first[self.runs[:, 0]], np.diff(first)[self.runs[:, 0]])
        return Dyads(self.order[position], _runs(own, *first[self.runs[run, 1:].T]), self.weights[run], self.both_ways)

    def blocks_with_loops(self, risk: RiskSet) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The `blocks`, followed by every self-loop if those are at risk."""
        yield from self.blocks()
        if risk.self_loops:
            yield np.arange(len(risk)), np.arange(len(risk)), np.ones(len(risk))


class TargetSample(NamedTuple):
    """For a sum over each source's targets: the first `width` of `order`, and `width` of the shuffled rest."""

    order: np.ndarray
    width: int

    @classmethod
    def of(cls, risk: RiskSet, width: int, activity: np.ndarray, rng: np.random.Generator) -> TargetSample | None:
        """With the most active targets first. None if that would take them all."""
        targets = np.flatnonzero(risk.side == risk.bipartite)
        return cls(_arranged(targets, width, activity, rng), width) if len(targets) > 2 * width else None


def _arranged(nodes: np.ndarray, width: int, activity: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    nodes = nodes[np.argsort(-activity[nodes], kind="stable")]
    return nodes if rng is None else np.r_[nodes[:width], rng.permutation(nodes[width:])]


def _runs(*columns: np.ndarray | int) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(*columns)).astype(np.int64)


def _tiled(runs: np.ndarray) -> np.ndarray:
    """The same dyads, one stretch of partners after another, so that each stretch stays in the processor's cache."""
    tiles = [
        _runs(runs[:, 0], runs[:, 1].clip(first), runs[:, 2].clip(max=first + TILE))
        for first in range(0, runs[:, 2].max(initial=1), TILE)
    ]
    return np.concatenate([tile[tile[:, 1] < tile[:, 2]] for tile in tiles])


def sample_dyads(risk: RiskSet, width: int, activity: np.ndarray, rng: np.random.Generator | None) -> Dyads:
    """Every dyad of the `width` most active nodes, and about `width` more for each other node, at random."""
    if risk.pairs is not None:
        u, v = risk.pairs.T
        listed = risk.pairs[u != v if risk.directed else u < v]
        n = len(listed)
        if rng is not None and n > 2 * width * len(risk):
            listed = listed[rng.integers(n, size=2 * width * len(risk))]
        return Dyads(listed[:0, 0], listed[:0], np.full(len(listed), n / max(len(listed), 1)), False, listed)
    if risk.bipartite:
        sources, targets = (_arranged(np.flatnonzero(risk.side == side), width, activity, rng) for side in (0, 1))
        order, first = np.r_[sources, targets], len(sources)
        hubs, rest, tail = np.arange(min(width, first)), np.arange(width, first), min(first + width, len(order))
        size = min(width * max(1, len(targets) // first), len(order) - tail)
        starts = tail + rest * size % (len(order) - tail - size + 1)
        exact, sampled = (
            np.r_[_runs(hubs, first, len(order)), _runs(rest, first, tail)],
            _runs(rest, starts, starts + size),
        )
        weight = (len(order) - tail) / max(size, 1)
    else:
        order = _arranged(np.arange(len(risk)), width, activity, rng)
        hubs, rest = np.arange(min(width, len(order))), np.arange(width, len(order))
        exact, sampled = (
            _runs(hubs, hubs + 1, len(order)),
            _runs(rest, rest + 1, np.minimum(rest + 1 + width, len(order))),
        )
        # The order is random, so every pair of these nodes is equally likely to fall in the band.
        weight = len(rest) * (len(rest) - 1) / 2 / max((sampled[:, 2] - sampled[:, 1]).sum(), 1)
    exact = _tiled(exact)
    weights = np.r_[np.ones(len(exact)), np.full(len(sampled), weight)]
    return Dyads(order, np.r_[exact, sampled], weights, risk.directed and not risk.bipartite)


def all_dyads(risk: RiskSet) -> Dyads:
    return sample_dyads(risk, len(risk), np.zeros(len(risk)), None)
