"""The record of an event, as the engine holds it: node indices and model time.

A log is a sorted NumPy array of `EVENT`, and so is a list of queries. Pyro sees the same fields as the columns of a
float64 tensor, which `to_rows` and `from_rows` convert to and from. A log without marks has only the first three.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

MAX_TYPES = 32  # a set of types is the bits of one number, and the models have an effect for each pair of types
EVENT = np.dtype(
    [
        ("source", np.int64),
        ("target", np.int64),
        ("time", np.float64),
        ("types", np.int64),  # a bit for each of the design's types, since a dyad can have several at one timestamp
        ("duration", np.float64),
        ("weight", np.float64),
    ],
    align=True,
)
FIELDS: tuple[str, ...] = EVENT.names or ()
PLAIN_FIELDS = 3


class Event(NamedTuple):
    """What is known of an event at its start, as plain Python values. It may have several types, or none."""

    source: int
    target: int
    time: float
    types: tuple[Any, ...] = ()
    weight: float = 1.0


def make_events(
    source: Any = (), target: Any = (), time: Any = (), types: Any = 1, duration: Any = 0.0, weight: Any = 1.0
) -> np.ndarray:
    """An array of `EVENT`. The columns are broadcast."""
    events = np.empty(len(np.broadcast_arrays(source, target, time)[0]), EVENT)
    for field, column in zip(FIELDS, (source, target, time, types, duration, weight), strict=True):
        events[field] = column
    return events


def from_rows(rows: Any) -> np.ndarray:
    """Events from rows of (source, target, time), or of all the fields. An array of `EVENT` passes through."""
    rows = np.asarray(rows)
    if rows.dtype == EVENT:
        return rows
    width = len(FIELDS) if rows.shape[1:] == (len(FIELDS),) else PLAIN_FIELDS
    return make_events(*rows.astype(float, copy=False).reshape(-1, width).T)


def to_rows(events: np.ndarray, with_marks: bool = False) -> np.ndarray:
    return np.column_stack([events[field] for field in (FIELDS if with_marks else FIELDS[:PLAIN_FIELDS])])


def has_types(sets: np.ndarray, n_types: int) -> np.ndarray:
    """Whether each set holds each type, of shape (sets, types)."""
    return (sets[:, None] >> np.arange(n_types)) & 1 > 0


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
