"""The record of an event, as the engine holds it: node indices and model time.

A log is a sorted NumPy array of `EVENT`, and so is a list of queries. Pyro sees the same fields as the columns of a
float64 tensor, which `to_rows` and `from_rows` convert to and from.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

EVENT = np.dtype([("source", np.int64), ("target", np.int64), ("time", np.float64)], align=True)


class Event(NamedTuple):
    """One element of an array of `EVENT`, as plain Python numbers."""

    source: int
    target: int
    time: float


def make_events(source: Any = (), target: Any = (), time: Any = ()) -> np.ndarray:
    """An array of `EVENT`. The columns are broadcast."""
    source, target, time = np.broadcast_arrays(source, target, time)
    events = np.empty(len(time), EVENT)
    events["source"] = source
    events["target"] = target
    events["time"] = time
    return events


def from_rows(rows: Any) -> np.ndarray:
    """Events from rows of (source, target, time). An array of `EVENT` passes through."""
    rows = np.asarray(rows)
    return rows if rows.dtype == EVENT else make_events(*rows.astype(float, copy=False).reshape(-1, 3).T)


def to_rows(events: np.ndarray) -> np.ndarray:
    return np.column_stack([events[field] for field in Event._fields])


def sort_events(events: np.ndarray) -> np.ndarray:
    """Order by time, then source, then target."""
    source, target, time = (np.diff(events[field]) for field in ("source", "target", "time"))
    dyad_rises = (source > 0) | ((source == 0) & (target >= 0))
    if ((time > 0) | ((time == 0) & dyad_rises)).all():
        return events
    return events.take(np.lexsort((events["target"], events["source"], events["time"])))


def count_before(log: np.ndarray, times: Any, inclusive: bool = False) -> np.ndarray:
    """How many events of a sorted log come before each time, or with `inclusive` no later than it."""
    return np.searchsorted(np.ascontiguousarray(log["time"]), times, "right" if inclusive else "left")


def message_numbers(events: np.ndarray) -> np.ndarray:
    """Number the messages of sorted events: the runs with one source and one timestamp."""
    new_time = np.diff(events["time"], prepend=np.nan) != 0
    new_source = np.diff(events["source"], prepend=-1) != 0
    return np.cumsum(new_time | new_source) - 1
