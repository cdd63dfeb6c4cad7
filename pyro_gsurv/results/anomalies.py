"""Dyads, nodes and messages with more events than a fit expects, and how often its replicates have as many.

An event's own intensity would not do: a model with prompts takes each event of a burst as a reason for the next. So
counts are set against their means over replicates, in stretches of several lengths, as in Kulldorff's scan statistic.
The replicates are then scanned in the same way, which allows for the model's own bursts and for the search.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import kl_div

from pyro_gsurv.data.log import run_starts
from pyro_gsurv.design.context import Context

KINDS = ("dyad", "node", "message")
LENGTHS, LENGTH_RATIO = 8, 4  # of the stretches, so that those of a week go down to 37 seconds
LONG = 3  # of those lengths. A message does without them, or it would answer for a burst of days before.
USUAL = 0.99  # Short stretches have far higher deviances. Each length's are measured against this quantile of its own.
LEAST_USUAL = 1.0  # in nats, for a length at which the replicates have next to no deviance
EVENT_BYTES = 300  # of a replicate, at both its ends, during a scan


class Rows(NamedTuple):
    """Events of the observed log, which is number 0, and of its replicates, in order of log, key and time."""

    log: np.ndarray
    key: np.ndarray  # numbers what they count towards: a dyad, or a node in a role
    time: np.ndarray
    source: np.ndarray
    series: np.ndarray  # numbers the runs of one log and one key

    @classmethod
    def of(cls, log: np.ndarray, key: np.ndarray, time: np.ndarray, source: np.ndarray) -> Rows:
        order = np.lexsort((time, key, log))
        log, key = log[order], key[order]
        return cls(log, key, time[order], source[order], run_starts(log, key).cumsum() - 1)


class Stretches(NamedTuple):
    """For each event, the most surprising stretch of its series that ends with it."""

    score: np.ndarray
    first: np.ndarray  # the row of its first event
    events: np.ndarray


def _lengths(by: str, context: Context) -> np.ndarray:
    steps = np.arange(LONG if by == "message" else 0, LENGTHS)
    lengths, tick = (context.end - context.start) / LENGTH_RATIO**steps, context.timeline.tick
    return np.unique(np.maximum(np.rint(lengths / tick), 1) * tick if tick else lengths)


def scan(rows: Rows, logs: int, lengths: np.ndarray, slack: float) -> Stretches:
    """A stretch's expectation is its key's mean count, times the share of all events that fall in it.

    Both are over all logs, the observed one included, so that none is 0 and the logs stay exchangeable.
    """
    size, keys = len(rows.time), pd.factorize(rows.key)[0]
    mean = np.bincount(keys)[keys] / logs
    times, moment, at_time = np.unique(rows.time, return_inverse=True, return_counts=True)
    before = np.r_[0, at_time.cumsum()]
    position = rows.series * len(times) + moment
    stop = np.searchsorted(position, position, "right")
    best = Stretches(np.full(size, -np.inf), np.zeros(size, np.int64), np.zeros(size, np.int64))
    for length in lengths:
        opening = np.searchsorted(times, times - length + slack, "right")[moment]
        first = np.searchsorted(position, rows.series * len(times) + opening)
        events, expected = stop - first, mean * (before[moment + 1] - before[opening]) / size
        deviance = kl_div(events, expected) * (events > expected)
        score = deviance / max(np.quantile(deviance[rows.log > 0], USUAL), LEAST_USUAL)
        is_better = score > best.score
        for kept, found in zip(best, (score, first, events), strict=True):
            kept[is_better] = found[is_better]
    return best


def _tails(score: np.ndarray, log: np.ndarray, logs: int) -> dict[str, np.ndarray]:
    """For the observed log's rows: the share of the replicates' that score as high, and of replicates that have one."""
    highest = np.full(logs, -np.inf)
    np.maximum.at(highest, log, score)
    own, columns = score[log == 0], {"score": score[log == 0]}
    for name, reference in (("p", score[log > 0]), ("p_any", highest[1:])):
        as_high = len(reference) - np.searchsorted(np.sort(reference), own)
        columns[name] = (1 + as_high) / (1 + len(reference))
    return columns


def _rows(by: str, context: Context, logs: Sequence[np.ndarray]) -> Rows:
    events, log = np.concatenate(logs), np.repeat(np.arange(len(logs)), list(map(len, logs)))
    source, target, time = events["source"], events["target"], events["time"]
    if by != "node":
        return Rows.of(log, context.risk.key(source, target), time, source)
    directed = context.risk.directed
    kept = np.r_[np.ones(len(events), bool), directed | (source != target)]
    columns = np.tile(log, 2), np.r_[2 * source, 2 * target + directed], np.tile(time, 2), np.tile(source, 2)
    return Rows.of(*(column[kept] for column in columns))


def _labels(by: str, context: Context, keys: np.ndarray) -> dict[str, Any]:
    risk = context.risk
    if by == "dyad":
        source, target = (risk.labels[nodes].infer_objects() for nodes in risk.split_key(keys))
        return {"source": source, "target": target}
    role = {"role": np.array(["source", "target"])[keys % 2]} if risk.directed else {}
    return {"node": risk.labels[keys // 2].infer_objects()} | role


def _series(by: str, context: Context, rows: Rows, found: Stretches, logs: int) -> dict[str, Any]:
    """A dyad or a node scores what its most surprising stretch does."""
    peaks = pd.Series(found.score).groupby(rows.series).idxmax().to_numpy()
    last, line = peaks[rows.log[peaks] == 0], context.timeline
    simulated = pd.Series(rows.key[rows.log > 0]).value_counts().reindex(rows.key[last], fill_value=0)
    return {
        **_labels(by, context, rows.key[last]),
        "events": np.bincount(rows.series[rows.log == 0]),
        "expected": simulated.to_numpy() / (logs - 1),
        "start": line.axis.decode(line.decode(rows.time[found.first[last]])),
        "end": line.axis.decode(line.decode(rows.time[last])),
        "burst": found.events[last],
        **_tails(found.score[peaks], rows.log[peaks], logs),
    }


def _messages(context: Context, rows: Rows, found: Stretches, logs: int) -> dict[str, Any]:
    """A message scores the sum of its events' stretches."""
    events = pd.DataFrame({"log": rows.log, "time": rows.time, "source": rows.source, "score": found.score})
    messages = events.groupby(["log", "time", "source"])["score"].agg(["size", "sum"]).reset_index()
    own, line = messages[messages["log"] == 0], context.timeline
    return {
        "source": context.risk.labels[own["source"].to_numpy()].infer_objects(),
        "time": line.axis.decode(line.decode(own["time"].to_numpy())),
        "recipients": own["size"].to_numpy(),
        **_tails(messages["sum"].to_numpy(), messages["log"].to_numpy(), logs),
    }


def require_kind(by: str, context: Context) -> None:
    if by not in KINDS:
        raise ValueError(f"by must be 'dyad', 'node' or 'message', not {by!r}.")
    if by == "message" and not context.risk.directed:
        raise ValueError("An undirected network has no senders, and so no messages. Use by='dyad' or by='node'.")


def anomalies(by: str, context: Context, events: np.ndarray, replicates: Sequence[np.ndarray]) -> pd.DataFrame:
    logs = [events, *replicates]
    if not any(map(len, replicates)):
        raise ValueError("No replicate has an event, so there is nothing to compare with. Choose a longer window.")
    rows = _rows(by, context, logs)
    found = scan(rows, len(logs), _lengths(by, context), context.timeline.slack)
    if by == "message":
        columns = _messages(context, rows, found, len(logs))
    else:
        columns = _series(by, context, rows, found, len(logs))
    return pd.DataFrame(columns).sort_values("score", ascending=False, kind="stable", ignore_index=True)
