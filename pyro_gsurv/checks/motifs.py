"""Temporal motifs of three events: what comes just before an event, and just after, at either of its nodes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from pyro_gsurv.checks.events import Events, stable_order
from pyro_gsurv.data.grid import TOLERANCE
from pyro_gsurv.data.log import run_starts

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
    n, ends = len(time), np.column_stack([source, target])
    moment = run_starts(time).cumsum() - 1
    order = stable_order(ends.ravel())
    node, event = ends.ravel()[order], order // 2
    # A run holds a node's events at one time. An empty one stands at each end.
    is_first = run_starts(node, moment[event])
    starts = np.r_[0, np.flatnonzero(is_first), 2 * n]
    sizes, owner = np.r_[np.diff(starts), 0], np.r_[-1, node[is_first], -1]
    own = np.empty(2 * n, np.int64)
    own[order] = np.cumsum(is_first)

    def nearest(step: int) -> np.ndarray:
        runs = own.reshape(n, 2) + step
        exists = owner[runs] == ends
        events = event[starts[runs] % (2 * n)]
        distance = np.where(exists, step * moment[events], n)
        rows = np.where(distance[:, 0] <= distance[:, 1], events[:, 0], events[:, 1])
        is_nearest = exists & (distance <= distance[:, ::-1])
        at_both_nodes = (sizes[runs] * is_nearest) @ [1, 1]
        its_own = sum(one == other[rows] for one in (source, target) for other in (source, target))
        return np.where((at_both_nodes > 0) & (at_both_nodes == its_own), rows, -1)

    return nearest(-1), nearest(1)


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
