"""Reads current statistics from a tally, at any time from its latest event until its next change."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyro_gsurv.kernels.compiling import helper, kernel
from pyro_gsurv.kernels.covariates import covariate
from pyro_gsurv.kernels.current.codes import EITHER, ELAPSED, IN, OTHERS, OUT, SOURCE, TARGET, A, Reads
from pyro_gsurv.kernels.current.machine import Machine, run
from pyro_gsurv.kernels.current.tally import (
    LAST_EVENT,
    LATEST,
    NEXT_CHANGE,
    TAKEN,
    Plan,
    Tally,
    advance,
    along,
    decayed,
)
from pyro_gsurv.kernels.state import CONTACTS, HEAD, LONG_AGO, NEXT, OTHER, find_edge, pair_time


@helper
def _weight(plan: Plan, tally: Tally, layer: int, edge: int, time: float) -> float:
    return decayed(tally.weight[edge, layer], plan.layers[layer].decay, time - tally.edge_time[edge])


@helper
def _recency(plan: Plan, layer: int, happened: float, time: float) -> float:
    """What an event at that time weighs now."""
    if layer == ELAPSED:
        return time - happened
    if happened == LONG_AGO or happened + plan.layers[layer].window < time - plan.slack:
        return 0.0
    return decayed(1.0, plan.layers[layer].decay, time - happened)


@helper
def _place(tally: Tally, u: int, way: int, happened: float) -> int:
    """1 more than the number of u's contacts whose latest event in this way is later."""
    place, edge = 1, tally.node[u, HEAD]
    while edge >= 0 and not LONG_AGO < pair_time(tally.edge_time, edge) <= happened:
        place += tally.edge_time[along(edge, OUT if tally.edge[edge, OTHER] == u else way)] > happened
        edge = tally.edge[edge, NEXT]
    return place


@helper
def _two_paths(plan: Plan, tally: Tally, row: Any, u: int, v: int, time: float) -> float:
    first_way, second_way = row.way, row.second_way
    if tally.node[u, CONTACTS] > tally.node[v, CONTACTS]:  # walk the shorter list, from the other end
        u, v = v, u
        first_way, second_way = IN - second_way, IN - first_way
    total, edge = 0.0, tally.node[u, HEAD]
    while edge >= 0:
        k, first = tally.edge[edge, OTHER], along(edge, first_way)
        if k != u and k != v and tally.weight[first, row.layer]:
            onward = find_edge(tally.lookup, k, v)
            if onward >= 0:
                second = _weight(plan, tally, row.layer, along(onward, second_way), time)
                total += min(_weight(plan, tally, row.layer, first, time), second) if second else 0.0
        edge = tally.edge[edge, NEXT]
    return total


@helper
def _four_cycles(plan: Plan, tally: Tally, layer: int, u: int, v: int, time: float) -> float:
    """Over the paths u→a←b→v."""
    total, near = 0.0, tally.node[u, HEAD]
    while near >= 0:
        a, first = tally.edge[near, OTHER], _weight(plan, tally, layer, near, time)
        far = tally.node[v, HEAD] if a != v and first else -1
        while far >= 0:
            b = tally.edge[far, OTHER]
            middle = find_edge(tally.lookup, b, a) if b != u else -1
            if middle >= 0:
                last = _weight(plan, tally, layer, along(far, IN), time)
                total += min(first, _weight(plan, tally, layer, middle, time), last)
            far = tally.edge[far, NEXT]
        near = tally.edge[near, NEXT]
    return total


@helper
def _plays(role: int, node: int, a: int, b: int) -> bool:
    return (node != a and node != b) if role == OTHERS else node == (a if role == A else b)


@helper
def _is_shift(tally: Tally, log: np.ndarray, row: Any, u: int, v: int) -> bool:
    """After any event of the latest timestamp."""
    for event in log[tally.counts[LATEST] : tally.counts[TAKEN]]:
        if _plays(row.way, u, event.source, event.target) and _plays(row.second_way, v, event.source, event.target):
            return True
    return False


@helper
def _of_node(plan: Plan, tally: Tally, row: Any, u: int, time: float) -> float:
    if row.code == Reads.NODE_RECENCY:
        return _recency(plan, row.layer, tally.node_time[u, row.way], time)
    degree = tally.degree[u, row.layer, IN if row.way == IN else OUT]
    if row.way == EITHER and plan.directed:
        degree += tally.degree[u, row.layer, IN]
    return decayed(degree, plan.layers[row.layer].decay, time - tally.node_time[u, EITHER])


@helper
def _statistic(plan: Plan, tally: Tally, log: np.ndarray, row: Any, u: int, v: int, edge: int, time: float) -> float:
    code, layer = row.code, row.layer
    if code == Reads.DEGREE or code == Reads.NODE_RECENCY:
        value = _of_node(plan, tally, row, v if row.end == TARGET else u, time)
        return value if row.end == SOURCE or row.end == TARGET else value + _of_node(plan, tally, row, v, time)
    if code == Reads.COVARIATE:
        return covariate(plan.covariates, row.way, row.second_way, u, v, time)
    if code == Reads.TWO_PATHS:
        return _two_paths(plan, tally, row, u, v, time)
    if code == Reads.FOUR_CYCLES:
        return _four_cycles(plan, tally, layer, u, v, time)
    if code == Reads.SHIFT:
        return _recency(plan, layer, tally.times[LAST_EVENT], time) if _is_shift(tally, log, row, u, v) else 0.0
    if code == Reads.SELF_LOOP:
        return np.float64(u == v)
    if code == Reads.EVENTS:
        return decayed(tally.total[layer], plan.layers[layer].decay, time - tally.times[LAST_EVENT])
    if edge < 0:  # the rest describe the pair's own events
        return _recency(plan, layer, LONG_AGO, time)
    own = along(edge, OUT if u == v else row.way)
    if code == Reads.DYAD:
        return _weight(plan, tally, layer, own, time)
    happened = pair_time(tally.edge_time, edge) if row.way == EITHER else tally.edge_time[own]
    weight = _recency(plan, layer, happened, time)
    return weight / _place(tally, u, row.way, happened) if code == Reads.RANK and weight else weight


@helper
def measure(plan: Plan, tally: Tally, log: np.ndarray, machine: Machine, u: int, v: int, time: float) -> bool:
    """Set the machine's `values` for the dyad u→v, or the node u if v is -1. Says whether any of them is decaying."""
    edge, is_decaying = find_edge(tally.lookup, u, v) if v >= 0 else -1, False
    for i in range(len(machine.readings)):
        machine.values[i] = _statistic(plan, tally, log, machine.readings[i], u, v, edge, time)
        is_decaying |= machine.decays[i] > 0 and machine.values[i] != 0
    return is_decaying


@kernel
def read(
    plan: Plan,
    tally: Tally,
    log: np.ndarray,
    machine: Machine,
    queries: np.ndarray,
    seen: np.ndarray,
    out: np.ndarray,
    is_decaying: np.ndarray,
) -> None:
    """The regressors of each query, from the first ``seen[q]`` events. Both are in time order."""
    for q in range(len(queries)):
        time = queries[q].time
        if seen[q] > tally.counts[TAKEN] or tally.times[NEXT_CHANGE] < time - plan.slack:
            advance(plan, tally, log, seen[q], time)
        is_decaying[q] = measure(plan, tally, log, machine, queries[q].source, queries[q].target, time)
        run(machine, out[q])
