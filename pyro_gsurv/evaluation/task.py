"""The held-out events to predict, placed in the history that predictors may look back on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.lasting import free_from


@dataclass(frozen=True)
class Links:
    """Dyads to score, as node indices of the history, one per element.

    `moment` is the position of the history's first event at the query's time. So a query may see exactly the events
    at lower positions.
    """

    source: np.ndarray
    target: np.ndarray
    moment: np.ndarray

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: np.ndarray | slice) -> Links:
        return Links(self.source[rows], self.target[rows], self.moment[rows])

    def then(self, other: Links) -> Links:
        """Return these queries followed by the others."""
        return Links(
            np.r_[self.source, other.source], np.r_[self.target, other.target], np.r_[self.moment, other.moment]
        )


@dataclass(frozen=True)
class Task:
    """A history, and the ascending positions in it of the test events, with their counts."""

    history: TemporalNetwork
    positions: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, test: TemporalNetwork, history: TemporalNetwork) -> Task:
        """Find the test events in `history`, which must hold all of them and the past that they carry."""
        remedy = "Pass the whole log, from which the test part was split, as history=."
        for name, network in (("test", test), ("history", history)):
            if not isinstance(network, TemporalNetwork):
                raise TypeError(
                    f"{name} must be a TemporalNetwork, not {type(network).__name__}. "
                    "Use a part from net.split(), or TemporalNetwork.from_frame."
                )
        if history.infer_presence:
            raise ValueError(
                "presence='first_last' would tell a fit who still has test events to come, and so flatter it. "
                "To test predictions, load the log without it, or with a table of stays that were known beforehand."
            )
        if not len(test):
            raise ValueError("The test network has no event in its window. Choose a later or longer part.")
        history.axis.matches(test.axis)
        if test.risk.kind != history.risk.kind:
            raise ValueError(f"The test network is {test.risk.kind}, but the history is {history.risk.kind}. {remedy}")

        if history.raw_start <= test.raw_end < history.raw_end:  # later nodes are no candidates
            history = history.between(end=test.end)
        history = history.without_later_nodes()
        node = history.risk.positions(test.risk)
        source, target = node[test.source], node[test.target]
        unknown = np.unique(np.r_[test.source[source < 0], test.target[target < 0]])
        if len(unknown):
            raise ValueError(
                f"The history lacks {len(unknown):,} of the test network's nodes, "
                f"such as {test.risk.labels[unknown].tolist()[0]!r}. {remedy}"
            )
        known = pd.MultiIndex.from_arrays([history.time, history.risk.dyad_key(history.source, history.target)])
        positions = known.get_indexer(pd.MultiIndex.from_arrays([test.time, history.risk.dyad_key(source, target)]))
        if (positions < 0).any():
            first = int(np.argmax(positions < 0))
            what = "earlier events that the test network carries" if first < test.n_past else "test events"
            raise ValueError(
                f"The history lacks some of the {what}, the first at {test.axis.decode(test.time[first])[0]}. "
                f"Each test event is scored from everything before it. {remedy}"
            )
        order = np.argsort(positions[test.n_past :])
        return cls(history, positions[test.n_past :][order], test.count[test.n_past :][order])

    def events(self, positions: np.ndarray, rng: np.random.Generator) -> Links:
        """Return the history's events at these positions as queries."""
        history = self.history
        moment = np.searchsorted(history.time, history.time[positions])
        return Links(*self.orient(history.source[positions], history.target[positions], rng), moment)

    def orient(self, source: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Let a coin choose the source of each undirected dyad.

        Such a dyad is stored with its lower label first, and labels often go with seniority or activity.
        """
        if self.history.directed:
            return source, target
        flip = rng.random(len(source)) < 0.5
        return np.where(flip, target, source), np.where(flip, source, target)

    def dyad(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Number each dyad as ``source * nodes + target``, with the lower index first if undirected."""
        return self.history.risk.dyad_key(source, target)

    def pair(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Number each pair of nodes, whatever the direction."""
        return self.history.risk.key(np.minimum(source, target), np.maximum(source, target))

    def at_risk(self, queries: Links) -> np.ndarray:
        """Say whether each query's dyad is at risk at its time."""
        allowed = self.history.risk.contains(queries.source, queries.target, self.history.time[queries.moment])
        return allowed & ~self._is_busy(queries.source, queries.target, queries.moment)

    def destinations(self, source: int, moment: int) -> np.ndarray:
        """Mark the nodes that the source of an event could have contacted then.

        This is one row of ``risk.contains``, which is too slow to ask about every node for every event.
        """
        risk, time = self.history.risk, self.history.time[moment]
        if risk.pairs is None:
            allowed = risk.side == int(risk.bipartite)
        else:
            allowed = np.zeros(len(risk), bool)
            allowed[risk.pairs[self._pairs_from[source] : self._pairs_from[source + 1], 1]] = True
        allowed[source] &= risk.self_loops
        nodes = np.arange(len(risk))
        return allowed & risk.is_present(nodes, time) & ~self._is_busy(np.full_like(nodes, source), nodes, moment)

    def _is_busy(self, source: np.ndarray, target: np.ndarray, moment: np.ndarray | int) -> np.ndarray:
        """Whether each dyad's last event before the moment still lasts."""
        if self.history.duration is None:
            return np.zeros(len(source), bool)
        keys, until = self._busy_by_dyad
        first = self.dyad(source, target) * len(keys)
        last = np.searchsorted(keys, first + moment) - 1
        return (last >= 0) & (keys[last] >= first) & (self.history.time[moment] < until[last])

    @cached_property
    def _busy_by_dyad(self) -> tuple[np.ndarray, np.ndarray]:
        """The events in order of ``dyad * events + position``, which is their key, and when each frees its dyad."""
        events = len(self.history.time)
        keys = self.dyad(self.history.source, self.history.target) * events + np.arange(events)
        order = np.argsort(keys)
        return keys[order], free_from(self.history)[order]

    @cached_property
    def _pairs_from(self) -> np.ndarray:
        risk = self.history.risk
        assert risk.pairs is not None
        return np.searchsorted(risk.pairs[:, 0], np.arange(len(risk) + 1))
