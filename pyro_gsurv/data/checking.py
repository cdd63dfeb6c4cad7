"""Refuses the events that a log cannot have, and names their rows."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from pyro_gsurv.data import lasting
from pyro_gsurv.data.cells import name_rows, show
from pyro_gsurv.data.grid import off_grid
from pyro_gsurv.data.log import EventLog
from pyro_gsurv.data.times import show_length, show_time

Log = TypeVar("Log", bound=EventLog)


def with_inferred_loops(log: Log) -> Log:
    loops = bool((log.source == log.target).any()) if log.infer_loops else log.risk.self_loops
    return log if loops == log.risk.self_loops else replace(log, risk=replace(log.risk, self_loops=loops))


def refuse_outside(log: EventLog, rows: pd.Index | None) -> None:
    """Refuse events, up to the window's end, that are outside the risk set or off the declared grid."""
    risk, kept = with_inferred_loops(log).risk, log.time <= log.raw_end
    if risk.watched is not None:
        unwatched = kept & ~(risk.is_watched(log.time) & (log.time <= risk.watched[-1, 1]))
        refuse_events(log, unwatched, rows, "is outside the watched time. Add its stretch to observed=, or remove it.")
    always = replace(risk, entry=None, exit=None, away=None)
    steps = [
        (replace(always, pairs=None), "self-loops are not at risk. Check self_loops= and pairs="),
        (always, "its dyad is not among the allowed pairs. Add it to pairs="),
    ]
    if not log.infer_presence:
        steps.append((risk, "one of its nodes has not entered yet, or has left. Correct presence="))
    for rule, reason in steps:
        outside = kept & ~rule.contains(log.source, log.target, log.time)
        refuse_events(log, outside, rows, f"is outside the risk set: {reason}, or remove the event.")
    if log.declared_tick and len(log.time):
        grid = f"{show_length(log.axis, log.declared_tick)} from {show_time(log.axis, log.time.min())}"
        off = kept & off_grid(log.time, log.declared_tick)
        refuse_events(log, off, rows, f"is off the grid of {grid}. Round the times, or check tick= and period=.")


def without_overlaps(log: Log, rows: pd.Index | None, merge: bool = False) -> Log:
    """Refuse events that overlap on a dyad, or give them the same start and duration. They need not be sorted."""
    merged = log
    if log.duration is not None and len(log.time):
        time, duration, union = lasting.overlaps(log)
        is_moved = (time != log.time) | (duration != log.duration)
        if merge:
            note = ("merged", f"{len(union):,} rows into {union.max() + 1:,} events, where they overlap on a dyad")
            merged = replace(log, time=time, duration=duration, provenance=(*log.provenance, note))
        else:
            remedy = "Pass overlaps='merge' to make one event of such rows, or correct them."
            refuse_events(log, np.isin(union, union[is_moved]), rows, f"overlaps another of its dyad. {remedy}", union)
    if log.weight is not None and log.by_type is not None:
        keys = [log.risk.dyad_key(log.source, log.target), merged.time]
        events = pd.Series(log.type_sets(log.types)).groupby(keys)
        problem = "has several types, and so cannot have one weight. Set their times apart, or leave out weight=."
        refuse_events(log, events.transform("nunique").to_numpy() > 1, rows, problem, events.ngroup().to_numpy())
    return merged


def refuse_events(
    log: EventLog, bad: np.ndarray, rows: pd.Index | None, problem: str, group: np.ndarray | None = None
) -> None:
    """If events are bad by `group`, the first one's are named first."""
    if bad.any():
        i = bad.argmax()
        named = np.flatnonzero(bad) if group is None else np.r_[np.flatnonzero(group == group[i]), *bad.nonzero()]
        dyad = f"from {show(log.risk.labels[log.source[i]])} to {show(log.risk.labels[log.target[i]])}"
        place = "" if rows is None else f" ({name_rows(rows[named].unique())})"
        raise ValueError(f"The event {dyad} at {show_time(log.axis, log.time[i])}{place} {problem}")
