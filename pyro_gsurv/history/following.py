"""Follows statistics that are written in Python through a log."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyro_gsurv.data import RiskSet
from pyro_gsurv.data.events import Event
from pyro_gsurv.statistics.statistic import Statistic


class Follower:
    """The states of some statistics, each of which fills one column of a table."""

    def __init__(self, columns: Mapping[int, Statistic], risk: RiskSet, types: Sequence[Any]) -> None:
        self.columns = list(columns)
        self.statistics = list(columns.values())
        self.states = [statistic.start(risk) for statistic in self.statistics]
        self.risk = risk
        self.types = types

    def copy(self) -> Follower:
        other = copy.copy(self)
        other.states = copy.deepcopy(self.states)
        return other

    def follow(self, events: np.ndarray, queries: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Take in all the events. Returns the values at each query just after the first ``seen[q]`` of them."""
        following = list(zip(self.statistics, self.states, strict=True))
        values, position = [], 0
        for query, goal in zip(queries[["source", "target", "time"]].tolist(), seen.tolist(), strict=True):
            if goal > position:
                self._update(events[position:goal])
                position = goal
            values.append([statistic.value(state, *query) for statistic, state in following])
        self._update(events[position:])
        table = np.array(values, float).reshape(len(queries), len(following))
        for statistic, column in zip(self.statistics, table.T, strict=True):
            if not math.isfinite(column.sum()):
                raise ValueError(f"The statistic {statistic.label!r} is not finite for some dyad. Check its value().")
        return table

    def _update(self, events: np.ndarray) -> None:
        for source, target, time, bits, _, weight in events.tolist():
            event = Event(
                source, target, time, tuple(kind for k, kind in enumerate(self.types) if bits >> k & 1), weight
            )
            ways = [event]
            if not self.risk.directed and event.source != event.target:
                ways.append(event._replace(source=event.target, target=event.source))
            for statistic, state in zip(self.statistics, self.states, strict=True):
                for way in ways:
                    statistic.update(state, way)
