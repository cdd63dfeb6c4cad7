"""The arrays that a network holds, for the code that describes or checks them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pyro_gsurv.data.grid import find_tick
from pyro_gsurv.data.risk import RiskSet
from pyro_gsurv.data.times import TimeAxis


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EventLog:
    """The fields of a `TemporalNetwork`.

    Attributes
    ----------
    risk, axis : the dyads at risk, and what the raw times mean.
    source, target, time, count : one entry per distinct event, history included, sorted by (time, source, target).
        Nodes are indices into ``risk.labels``, with source <= target if undirected. Times are raw.
    types, by_type : the sorted types, and each event's count under each of them, of shape (events, types), or None.
    duration, weight : of each event, or None. Durations are raw, and may reach beyond the window.
    are_runs : whether the events are merged runs of ticks, and so last a tick or more.
    n_past : how many leading events are history. They set features, but are not modelled.
    raw_start, raw_end : the window, closed at both ends. After a split, the events at `raw_start` are history.
    declared : per node, whether it stays in a slice that has none of its events. None means that all do.
    capped : whether this is a simulation that hit its event cap.
    declared_tick : the raw spacing of the time grid, 0 for continuous time, or None to find it from the times.
    infer_loops : whether self-loops are at risk only in those slices that have one.
    infer_presence : whether, in each slice, a node is present from its first event to its last.
    n_after : how many events were left out for being after the window's end.
    provenance : how the log was read, as the (heading, text) rows that printing shows. Slices keep it.
    """

    risk: RiskSet
    axis: TimeAxis
    source: np.ndarray
    target: np.ndarray
    time: np.ndarray
    count: np.ndarray
    raw_start: int | float
    raw_end: int | float
    n_past: int = 0
    declared: np.ndarray | None = None
    capped: bool = False
    declared_tick: float | None = None
    infer_loops: bool = False
    n_after: int = 0
    provenance: tuple[tuple[str, str], ...] = ()
    types: tuple[Any, ...] = ()
    by_type: np.ndarray | None = None
    duration: np.ndarray | None = None
    weight: np.ndarray | None = None
    are_runs: bool = False
    infer_presence: bool = False

    @cached_property
    def tick(self) -> float:
        """The raw spacing of the time grid, or 0.0 if time is continuous."""
        return find_tick(self.time) if self.declared_tick is None else float(self.declared_tick)

    @property
    def tied(self) -> np.ndarray:
        """Per event, history included: whether another event has the same timestamp."""
        first = run_starts(self.time)
        return ~(first & np.roll(first, -1))

    @property
    def starts_open(self) -> bool:
        """Whether events at the window's very start are history, as after a split."""
        return bool(self.n_past and self.time[self.n_past - 1] == self.raw_start)

    @property
    def marks(self) -> tuple[str, ...]:
        """Which of "type", "duration" and "weight" the events have."""
        columns = {"type": self.by_type, "duration": self.duration, "weight": self.weight}
        return tuple(name for name, column in columns.items() if column is not None)

    def counts_under(self, types: Sequence[Any], stop: int | None = None) -> np.ndarray:
        """`by_type` up to the position `stop`, with a column for each of these types. It must need no other."""
        assert self.by_type is not None
        counts, names = np.zeros((len(self.time[:stop]), len(types)), np.int64), list(map(str, types))
        for own, column in zip(self.types, self.by_type[:stop].T, strict=True):
            if str(own) in names:
                counts[:, names.index(str(own))] = column
            elif column.any():
                raise ValueError(f"The type {own!r} is not among the known {list(types)}. Leave it out with select().")
        return counts

    def type_sets(self, types: Sequence[Any], stop: int | None = None) -> np.ndarray:
        """Likewise each event's types, as a bit for each of these. Without any, that is 1."""
        if not types:
            return np.ones(len(self.time[:stop]), np.int64)
        return (self.counts_under(types, stop) > 0) @ (1 << np.arange(len(types)))

    def __len__(self) -> int:
        return len(self.time) - self.n_past


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Mark the rows at which any key differs from the row before."""
    first = np.ones(len(keys[0]), bool)
    first[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return first
