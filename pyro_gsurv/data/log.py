"""The arrays that a network holds, for the code that describes or checks them."""

from dataclasses import dataclass
from functools import cached_property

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
    n_past : how many leading events are history. They set features, but are not modelled.
    raw_start, raw_end : the window, closed at both ends. After a split, the events at `raw_start` are history.
    declared : per node, whether it stays in a slice that has none of its events. None means that all do.
    capped : whether this is a simulation that hit its event cap.
    declared_tick : the raw spacing of the time grid, 0 for continuous time, or None to find it from the times.
    infer_loops : whether self-loops are at risk only in those slices that have one.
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

    @cached_property
    def tick(self) -> float:
        """The raw spacing of the time grid, or 0.0 if time is continuous."""
        return find_tick(self.time) if self.declared_tick is None else float(self.declared_tick)

    @property
    def tied(self) -> np.ndarray:
        """Per event, history included: whether another event has the same timestamp."""
        first = run_starts(self.time)
        return ~(first & np.roll(first, -1))

    def __len__(self) -> int:
        return len(self.time) - self.n_past


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """Mark the rows at which any key differs from the row before."""
    first = np.ones(len(keys[0]), bool)
    first[1:] = np.logical_or.reduce([key[1:] != key[:-1] for key in keys])
    return first
