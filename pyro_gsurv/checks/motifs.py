"""Temporal motifs of three events: what comes just before an event, and just after, at either of its nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from pyro_gsurv.checks.events import Events
from pyro_gsurv.data.grid import TOLERANCE

REACH = 10  # median gaps between a node's events: most of a conversation, and little of the silence after it


@cache
def _table(directed: bool) -> tuple[list[str], np.ndarray]:
    """The motifs' names, and for each way to number the nodes of the first and the last event, the motif's position.

    The middle event is 0→1, the first event's other node is 2, and the last one's is 2 too or else 3.
    """
    ends = [(u, v) for u, v in itertools.permutations(range(4), 2) if min(u, v) < 2]

    def name(*events: tuple[int, ...]) -> str:
        spellings = []
        for turned in [events] if directed else itertools.product(*((event, event[::-1]) for event in events)):
            letters = dict(zip(dict.fromkeys(itertools.chain(*turned)), "abcd", strict=False))
            spellings.append(" ".join(letters[u] + letters[v] for u, v in turned))
        return min(spellings)

    names = {(*first, *last): name(first, (0, 1), last) for first in ends for last in ends if 3 not in first}
    ordered, table = sorted(set(names.values())), np.zeros((4,) * 4, np.int64)
    for numbers, own in names.items():
        table[numbers] = ordered.index(own)
    return ordered, table


def motif_names(observed: Events) -> list[str]:
    """Such as "ab ba ab": a writes to b, b answers, and a writes again."""
    return _table(observed.network.directed)[0]


def _neighbours(source: np.ndarray, target: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sorted event, the nearest before its time and after it that share a node with it.

    It is -1 if there is none, or if several are as near: their order would come from the nodes' labels.
    """
    n = len(time)
    moment = np.unique(time, return_inverse=True)[1]
    ends = np.column_stack([source, target])
    keys = ends * n + moment[:, None]
    order = np.argsort(keys.ravel(), kind="stable")
    ordered, event = np.r_[-n, keys.ravel()[order], np.iinfo(np.int64).max], np.r_[-1, order // 2, n]
    before, after = np.searchsorted(ordered, keys) - 1, np.searchsorted(ordered, keys, "right")
    before = np.where(ordered[before] // n == keys // n, event[before], -1)
    after = np.where(ordered[after] // n == keys // n, event[after], n)

    def if_alone(nearest: np.ndarray) -> np.ndarray:
        rows = nearest.clip(0, n - 1)
        then = ends * n + moment[rows, None]
        at_both_nodes = (np.searchsorted(ordered, then, "right") - np.searchsorted(ordered, then)).sum(1)
        its_own = (ends[:, :, None] == ends[rows, None]).sum((1, 2))
        return np.where((rows == nearest) & (at_both_nodes == its_own), nearest, -1)

    return if_alone(before.max(1)), if_alone(after.min(1))


def count_motifs(reach: float, events: Events) -> np.ndarray:
    """By `motif_names`, with both neighbours within `reach` of the middle event. Self-loops are left out."""
    names, table = _table(events.network.directed)
    kept = events.source != events.target
    source, target, time = events.source[kept], events.target[kept], events.time[kept]
    if not len(time):
        return np.zeros(len(names))
    first, last = _neighbours(source, target, time)
    padded = np.r_[time, np.nan]
    middle = np.flatnonzero((time - padded[first] <= reach) & (padded[last] - time <= reach))
    first, last, u, v = first[middle], last[middle], source[middle], target[middle]
    other = np.where((source[first] == u) | (source[first] == v), target[first], source[first])
    nodes = (end[rows] for rows in (first, last) for end in (source, target))
    numbers = tuple(np.select([node == u, node == v, node == other], [0, 1, 2], 3) for node in nodes)
    return np.bincount(table[numbers], minlength=len(names))


def motifs(observed: Events) -> Callable[[Events], np.ndarray]:
    gaps = observed.by_node.gaps
    return partial(count_motifs, (REACH + TOLERANCE) * float(np.median(gaps)) if len(gaps) else 0.0)
