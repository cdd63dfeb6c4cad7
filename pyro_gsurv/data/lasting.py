"""Events that last: where they overlap, and how runs of ticks turn into them and back."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyro_gsurv.data.grid import TOLERANCE
from pyro_gsurv.data.intervals import runs
from pyro_gsurv.data.log import EventLog, run_starts
from pyro_gsurv.resources import require_memory

ROUNDING = 4  # of the last bit, by which a start plus a duration can pass the next start
TICK_BYTES = 100  # of an event, while a network is sorted


class Overlaps(NamedTuple):
    """For each event: the start and the duration of its union with those that it overlaps, and which union that is."""

    time: np.ndarray
    duration: np.ndarray
    union: np.ndarray


def overlaps(log: EventLog) -> Overlaps:
    """Of events in any order. One may start just as another ends."""
    assert log.duration is not None
    dyad = log.risk.dyad_key(log.source, log.target)
    order = np.lexsort((log.time, dyad))
    dyad, start, end = dyad[order], log.time[order], (log.time + log.duration)[order]
    reached = pd.Series(end).groupby(dyad).cummax().to_numpy()
    slack = ROUNDING * np.spacing(np.abs(reached[:-1])) if end.dtype.kind == "f" else 0
    is_first = run_starts(dyad)
    is_first[1:] |= (start[1:] >= reached[:-1] - slack) & (start[1:] > start[:-1])
    union = np.empty(len(order), np.int64)
    union[order] = is_first.cumsum() - 1
    start, end = start[is_first][union], reached[np.roll(is_first, -1)][union]
    is_whole = (start == log.time) & (end == log.time + log.duration)
    return Overlaps(start, np.where(is_whole, log.duration, end - start), union)


def rests_a_tick(log: EventLog) -> bool:
    """Whether a dyad's next event is at least a tick after its last one's end. Runs of different types may touch."""
    return log.are_runs and len(log.types) < 2


def free_from(log: EventLog) -> np.ndarray:
    """For each event, the raw time before which its dyad cannot start another. Rounding errors are taken off."""
    assert log.duration is not None
    end = log.time + log.duration + _in_ticks(log, np.int64(rests_a_tick(log)))
    if end.dtype.kind != "f":
        return end
    return end - np.maximum(ROUNDING * np.spacing(np.abs(end)), TOLERANCE * log.tick)


def merged_runs(log: EventLog, durations: bool) -> tuple[np.ndarray, dict[str, Any]]:
    """Mark the first event of each run, and give the fields in which the runs differ from those events."""
    if log.duration is not None:
        raise ValueError("These events have durations already, so there are no runs to merge.")
    if len(log.time) and not log.tick and (durations or log.time[0] != log.time[-1]):
        raise ValueError("The times lie on no grid, so there are no runs. Round them, and load the log with tick=.")
    order = np.lexsort((log.target, log.source))
    is_first = run_starts(log.source[order], log.target[order], log.type_sets(log.types)[order])
    is_first[1:] |= np.diff(log.time[order]) > 1.5 * log.tick
    first = np.flatnonzero(is_first)
    in_time_order = np.argsort(order[first])
    keep = np.zeros(len(order), bool)
    keep[order[first]] = True
    length = np.diff(first, append=len(order))[in_time_order]
    fields: dict[str, Any] = {"count": length, "n_past": int(keep[: log.n_past].sum()), "declared_tick": log.tick}
    if log.by_type is not None:
        fields["by_type"] = (log.by_type[keep] > 0) * length[:, None]
        fields["count"] = fields["by_type"].sum(1)
    if log.weight is not None:
        fields["weight"] = np.add.reduceat(log.weight[order], first)[in_time_order]
    if durations:
        fields |= {"duration": _in_ticks(log, length), "are_runs": True}
    return keep, fields


def ticks(log: EventLog) -> tuple[np.ndarray, dict[str, Any]]:
    """Each event's row, once for each tick that it lasts up to the window's end, and the ticks' own fields."""
    if log.duration is None or not log.tick:
        raise ValueError("Only events with durations, whose times lie on a grid, can go back to ticks.")
    whole = np.ceil(log.duration / log.tick - TOLERANCE).clip(1)
    count = np.minimum(whole, np.floor((log.raw_end - log.time) / log.tick + TOLERANCE) + 1).astype(np.int64)
    require_memory(count.sum() * TICK_BYTES, f"{count.sum():,} ticks", "Load the log with a coarser tick=.")
    row, step = runs(np.zeros_like(count), count)
    fields: dict[str, Any] = {"time": log.time[row] + _in_ticks(log, step), "duration": None, "are_runs": False}
    fields |= {"count": np.ones(len(row), np.int64), "declared_tick": log.tick}
    if log.by_type is not None:
        fields["by_type"] = np.sign(log.by_type[row])
        fields["count"] = fields["by_type"].sum(1)
    if log.weight is not None:
        fields["weight"] = (log.weight / whole)[row]
    return row, fields


def _in_ticks(log: EventLog, steps: Any) -> np.ndarray:
    """As raw lengths, of the times' own type."""
    return steps * log.time.dtype.type(log.tick)
