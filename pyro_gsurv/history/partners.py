"""Each of some nodes with all its possible partners, or with a weighted sample that has all its neighbours."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyro_gsurv.data.intervals import runs
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.dyads import BLOCK

UNIFORM_SHARE = 0.5  # of a sample. The rest follows the nodes' events, as rates do if nodes have effects of their own.


class Sampling(NamedTuple):
    """About `width` strangers stand for all of a node's."""

    width: int
    seed: int


class Pairs(NamedTuple):
    owner: np.ndarray  # the position of the node that was asked about
    partner: np.ndarray
    weight: np.ndarray


def is_among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`known` is sorted, and no key is negative."""
    return np.append(known, -1)[np.searchsorted(known, keys)] == keys


class Partners:
    """Of sources (role 0) or of targets (1). A *neighbour* has an event with the node, at any time in the log."""

    def __init__(self, context: Context, role: int, log: np.ndarray, sampling: Sampling | None) -> None:
        self.risk = risk = context.risk
        self.candidates = context.candidates[1 - role]
        self.sampling = sampling
        self.listed = None  # keys of a node and a partner that is always taken
        if risk.pairs is not None:
            self.listed, self.sampling = np.sort(risk.key(*(risk.pairs.T[::-1] if role else risk.pairs.T))), None
        elif sampling is not None:
            loops = np.arange(len(risk) * risk.self_loops)
            u, v = np.r_[log["source"], log["target"], loops], np.r_[log["target"], log["source"], loops]
            self.listed = np.unique(risk.key(u, v))
            activity = np.bincount(u, minlength=len(risk))[self.candidates] + 1.0
            order = np.argsort(activity, kind="stable")  # so that evenly spaced draws take every kind of node
            self.candidates = self.candidates[order]
            self.chances = UNIFORM_SHARE / len(order) + (1 - UNIFORM_SHARE) * activity[order] / activity.sum()
            self.rng = np.random.default_rng([sampling.seed, role])

    def _listed_range(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.listed is not None
        edges = np.searchsorted(self.listed, self.risk.key(np.arange(len(self.risk) + 1), 0))
        return edges[nodes], np.diff(edges)[nodes]

    def _draws(self, nodes: np.ndarray, importance: np.ndarray | None) -> np.ndarray:
        """How many strangers each node takes. All the candidates' number means each of them once."""
        if self.sampling is None:
            return np.full(len(nodes), len(self.candidates) * (self.listed is None))
        draws = np.full(len(nodes), float(self.sampling.width))
        if importance is not None and importance.any():
            draws *= (1 + importance / importance.mean()) / 2
        return np.minimum(np.ceil(draws), len(self.candidates)).astype(np.int64)

    def sizes(self, nodes: np.ndarray, importance: np.ndarray | None = None) -> np.ndarray:
        """The most rows that each node gets."""
        listed = 0 if self.listed is None else self._listed_range(nodes)[1]
        return np.minimum(self._draws(nodes, importance) + listed, len(self.risk))

    def of(self, nodes: np.ndarray, importance: np.ndarray | None = None) -> Iterator[Pairs]:
        """A bounded number of rows at a time, in order of the nodes. More important ones get larger samples."""
        draws, sizes = self._draws(nodes, importance), self.sizes(nodes, importance)
        for rows in np.split(np.arange(len(nodes)), np.flatnonzero(np.diff(np.cumsum(sizes) // BLOCK)) + 1):
            pairs = self._block(nodes[rows], draws[rows])
            yield pairs._replace(owner=rows[pairs.owner])

    def _block(self, nodes: np.ndarray, draws: np.ndarray) -> Pairs:
        owner, position = runs(np.zeros_like(draws), draws)
        weight: np.ndarray = np.ones(len(owner))
        if self.listed is None:
            return Pairs(owner, self.candidates[position], weight)
        if self.sampling is not None:  # systematic sampling, with a row for each distinct partner
            level = (position + self.rng.random(len(nodes))[owner]) / draws[owner]
            drawn = np.searchsorted(self.chances.cumsum()[:-1], level)
            is_sampled = draws[owner] < len(self.candidates)
            position = np.where(is_sampled, drawn, position)
            weight = np.where(is_sampled, 1 / (draws[owner] * self.chances[drawn]), 1.0)
            is_first = np.diff(owner * len(self.risk) + position, prepend=-1) != 0
            owner, position, weight = owner[is_first], position[is_first], np.bincount(is_first.cumsum() - 1, weight)
        partner = self.candidates[position]
        is_stranger = ~is_among(self.risk.key(nodes[owner], partner), self.listed)
        listed_owner, listed = runs(*self._listed_range(nodes))
        order = np.argsort(np.r_[listed_owner, owner[is_stranger]], kind="stable")
        return Pairs(
            np.r_[listed_owner, owner[is_stranger]][order],
            np.r_[self.listed[listed] % len(self.risk), partner[is_stranger]][order],
            np.r_[np.ones(len(listed)), weight[is_stranger]][order],
        )
