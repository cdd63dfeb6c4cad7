"""Predictors that need no fitting. Each sees only events strictly before the query's time.

Only the order of their scores means anything, and only among the scores of one call.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyro_gsurv.evaluation.task import Links, Task

# The share of the rows so far that DyGLib's windowed EdgeBank remembers.
_WINDOW = 0.15


class _Occurrences:
    """Looks back over the positions at which each key occurs."""

    def __init__(self, keys: np.ndarray, positions: np.ndarray, stop: int) -> None:
        # The leading key, -1, stands before every real one, so that a search always has something to its left.
        self._keys, dense = np.unique(np.r_[-1, keys], return_inverse=True)
        self._stride = stop + 1
        self._entries = np.sort(dense * self._stride + np.r_[0, positions])

    def count(self, keys: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Count each key's positions below `before`."""
        dense = np.searchsorted(self._keys, keys, side="right") - 1
        low, high = (np.searchsorted(self._entries, dense * self._stride + limit) for limit in (0, before))
        return np.where(self._keys[dense] == keys, high - low, 0)

    def last(self, keys: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Return each key's last position below `before`, or -1."""
        dense = np.searchsorted(self._keys, keys, side="right") - 1
        entry = self._entries[np.searchsorted(self._entries, dense * self._stride + before) - 1]
        return np.where((self._keys[dense] == keys) & (entry // self._stride == dense), entry % self._stride, -1)


def _by_node(task: Task, positions: np.ndarray) -> _Occurrences:
    history = task.history
    nodes = np.r_[history.source[positions], history.target[positions]]
    return _Occurrences(nodes, np.r_[positions, positions], len(history.time))


def _first_contacts(task: Task) -> np.ndarray:
    """Return the ascending positions at which two different nodes first meet."""
    history = task.history
    first = np.sort(np.unique(task.pair(history.source, history.target), return_index=True)[1])
    return first[history.source[first] != history.target[first]]


def preferential_attachment(task: Task, queries: Links) -> np.ndarray:
    """Score by the product of the two nodes' numbers of distinct contacts so far, in either direction."""
    contacts = _by_node(task, _first_contacts(task))
    return contacts.count(queries.source, queries.moment) * contacts.count(queries.target, queries.moment)


def recency(task: Task, queries: Links) -> np.ndarray:
    """Score by the time since the pair's last event in either direction, and then since the destination's last."""
    history = task.history
    everything = np.arange(len(history.time))
    pairs = _Occurrences(task.pair(history.source, history.target), everything, len(everything))

    def freshness(last: np.ndarray) -> np.ndarray:
        elapsed = history.time[queries.moment] - history.time[last]
        # Equal waits on a grid must tie, whatever rounding the unit of time brings.
        elapsed = np.rint(elapsed / history.tick) if history.tick else elapsed
        return np.unique(np.where(last < 0, -np.inf, -elapsed), return_inverse=True)[1]

    of_pair = freshness(pairs.last(task.pair(queries.source, queries.target), queries.moment))
    of_target = freshness(_by_node(task, everything).last(queries.target, queries.moment))
    return of_pair * len(queries) + of_target


def edgebank(task: Task, queries: Links, learnt: np.ndarray) -> dict[str, np.ndarray]:
    """Score 1 for a remembered dyad and 0 for any other, with unlimited memory and with the last 15% of rows.

    For each query, the bank has been shown the events at positions below `learnt`.
    """
    history = task.history
    size = len(history.time)
    dyads = _Occurrences(task.dyad(history.source, history.target), np.arange(size), size)
    learnt = np.minimum(learnt, queries.moment)
    last = dyads.last(task.dyad(queries.source, queries.target), learnt)
    rows = np.r_[0, np.cumsum(history.count)]
    oldest = np.searchsorted(rows, np.ceil((1 - _WINDOW) * np.maximum(rows[learnt] - 1, 0)), side="right") - 1
    recent = (last >= 0) & (history.time[last] >= history.time[oldest])
    return {"EdgeBank": (last >= 0).astype(float), "EdgeBank (window)": recent.astype(float)}


def preferential_attachment_rows(task: Task, queries: Links) -> Iterator[np.ndarray]:
    """Yield `preferential_attachment` from each query's source to every node. Links are in order of time."""
    history, first = task.history, _first_contacts(task)
    ends = np.column_stack([history.source[first], history.target[first]])
    degree, done = np.zeros(len(history.risk), np.int32), 0
    for source, stop in zip(queries.source, np.searchsorted(first, queries.moment), strict=True):
        if stop > done:
            np.add.at(degree, ends[done:stop], 1)
            done = stop
        # The source's degree scales the whole row, so it matters only when it is zero.
        yield degree if degree[source] else np.zeros_like(degree)


def recency_rows(task: Task, queries: Links) -> Iterator[np.ndarray]:
    """Yield `recency` from each query's source to every node. Links are in order of time."""
    history, nodes = task.history, len(task.history.risk)
    stamp = np.unique(history.time, return_inverse=True)[1] + 1
    # Each event appears once from each end. Links are the distinct (node, contact), grouped by node.
    ends = np.column_stack([history.source, history.target]).astype(np.int64)
    links, link = np.unique(ends * nodes + ends[:, ::-1], return_inverse=True)
    contact, first_link = links % nodes, np.searchsorted(links, np.arange(nodes + 1) * nodes)
    of_node, of_link, done = np.zeros(nodes, np.int64), np.zeros(len(links), np.int64), 0
    for source, stop in zip(queries.source, queries.moment, strict=True):
        if stop > done:
            np.maximum.at(of_node, ends[done:stop], stamp[done:stop, None])
            np.maximum.at(of_link, link[done:stop], stamp[done:stop, None])
            done = stop
        row, own = of_node.copy(), slice(first_link[source], first_link[source + 1])
        row[contact[own]] += of_link[own] * (stamp[-1] + 1)
        yield row
