"""A network's modelled events, arranged for statistics and timed by the observed network's clock."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyro_gsurv.data import TemporalNetwork, TimeAxis
from pyro_gsurv.data.grid import TOLERANCE


@dataclass(frozen=True)
class TimeScale:
    """The observed network's window and grid, in raw time. `anchor` is a point of the grid, if `tick` is not 0."""

    axis: TimeAxis
    start: int | float
    end: int | float
    tick: float
    anchor: int | float

    @classmethod
    def of(cls, network: TemporalNetwork) -> TimeScale:
        anchor = network.time[min(network.n_past, len(network.time) - 1)].item() if len(network.time) else 0
        return cls(network.axis, network.raw_start, network.raw_end, network.tick, anchor)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """Of non-negative integers. Sorting values is several times quicker than sorting indices."""
    if not len(keys) or keys.max() >= np.iinfo(np.int64).max // len(keys):
        return np.argsort(keys, kind="stable")
    return np.sort(keys * len(keys) + np.arange(len(keys))) % len(keys)


@dataclass(frozen=True)
class Sequences:
    """The distinct times of each key, such as a dyad or a node.

    `keys` and `events` have one entry per sequence. `gaps` holds the gaps of all sequences one after another, and
    `owner` the sequence that each belongs to.
    """

    keys: np.ndarray
    events: np.ndarray
    gaps: np.ndarray
    owner: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, times: np.ndarray) -> Sequences:
        """Group ascending `times` by their non-negative `keys`."""
        order = stable_order(keys)
        keys, gaps = keys[order], np.diff(times[order], prepend=times[:1])
        first = np.diff(keys, prepend=-1) != 0
        later = ~first & (gaps > 0)
        owner = np.cumsum(first)[later] - 1
        return cls(keys[first], np.bincount(owner, minlength=first.sum()) + 1, gaps[later].astype(float), owner)


class Events:
    """The distinct events in a network's window. History and counts play no part.

    `time` and the clock's `window` are measured from its anchor, in steps of raw length `step`. Times on its grid
    become whole numbers of ticks, so that equal gaps are exactly equal in any unit.
    """

    def __init__(self, network: TemporalNetwork, clock: TimeScale) -> None:
        self.network, self.clock, self.nodes = network, clock, len(network.risk)
        self.source = network.source[network.n_past :].astype(np.int64, copy=False)
        self.target = network.target[network.n_past :].astype(np.int64, copy=False)
        self.step = clock.tick or 1.0
        self.time = self._steps(network.time[network.n_past :])
        self.window = self._steps(np.array([clock.start, clock.end]))

    def _steps(self, raw: np.ndarray) -> np.ndarray:
        elapsed = raw - self.clock.anchor
        if not self.clock.tick:
            return elapsed
        ticks = elapsed / self.clock.tick
        whole = np.rint(ticks)
        return whole if (np.abs(ticks - whole) <= 2 * TOLERANCE).all() else ticks

    @cached_property
    def dyad(self) -> np.ndarray:
        """Each event's dyad, as ``source * nodes + target``."""
        return self.source * self.nodes + self.target

    @cached_property
    def by_dyad(self) -> Sequences:
        return Sequences.of(self.dyad, self.time)

    @cached_property
    def by_node(self) -> Sequences:
        """The times at which each node takes part in an event, at either end. A broadcast is one such time."""
        return Sequences.of(np.column_stack([self.source, self.target]).ravel(), np.repeat(self.time, 2))

    @cached_property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct pairs of different nodes with an event in either direction."""
        source, target = np.divmod(self.by_dyad.keys, self.nodes)
        pairs = np.sort((np.minimum(source, target) * self.nodes + np.maximum(source, target))[source != target])
        return np.divmod(pairs[np.diff(pairs, prepend=-1) != 0], self.nodes)

    @cached_property
    def degree(self) -> np.ndarray:
        """Each node's number of `edges`."""
        return np.bincount(np.concatenate(self.edges), minlength=self.nodes)
