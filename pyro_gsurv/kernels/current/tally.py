"""The network as it is now: weighted graphs, called *layers*, that events, windows and relations change.

Half-edges and their lists are as in `kernels/state.py`. A weight that decays is stored as of its owner's latest event.
While it advances, a tally can note *marks*: the dyads whose statistics may have jumped, and when.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from pyro_gsurv.kernels.codes import ANY
from pyro_gsurv.kernels.compiling import helper
from pyro_gsurv.kernels.covariates import Covariates
from pyro_gsurv.kernels.current.codes import EITHER, FIRST, IN, OTHERS, OUT, SOURCE, TARGET, A, Reads
from pyro_gsurv.kernels.references import by_reference
from pyro_gsurv.kernels.state import CONTACTS, HEAD, LONG_AGO, NEXT, OTHER, add_pair, find_edge, move_to_front, reverse

N_EDGES, TAKEN, LATEST, CHANGED, N_MARKS = range(5)
"""`Tally.counts`. `LATEST` is the position of the first event of the latest timestamp."""
LAST_EVENT, NEXT_CHANGE = range(2)  # Tally.times


@by_reference
class Plan(NamedTuple):
    """What stays fixed while a tally advances."""

    directed: bool
    slack: float
    layers: np.ndarray  # of LAYER
    changes: np.ndarray  # of CHANGE
    covariates: Covariates
    watched: np.ndarray  # of READING: the statistics whose jumps are marked


@by_reference
class Tally(NamedTuple):
    """Its owner reserves room before it calls a kernel."""

    counts: np.ndarray
    times: np.ndarray
    expired: np.ndarray  # (layers,): how many events have left each window
    lookup: np.ndarray
    edge: np.ndarray  # (half-edges, 3)
    edge_time: np.ndarray
    weight: np.ndarray  # (half-edges, layers)
    latest: np.ndarray  # likewise: the time of the latest event that each layer saw
    node: np.ndarray  # (nodes, 2)
    node_time: np.ndarray  # (nodes, 4), by way
    degree: np.ndarray  # (nodes, layers, 2): out and in
    total: np.ndarray  # (layers,)
    marks: np.ndarray  # of EVENT, where a node may be ANY. Those that do not fit are only counted.


@helper
def decayed(value: float, decay: float, elapsed: float) -> float:
    return value * math.exp(-decay * elapsed) if decay and value else value


@helper
def along(edge: int, way: int) -> int:
    return edge if way == OUT else reverse(edge)


@helper
def _mark(tally: Tally, u: int, v: int, time: float) -> None:
    if tally.counts[N_MARKS] < len(tally.marks):
        mark = tally.marks[tally.counts[N_MARKS]]
        mark.source, mark.target, mark.time = u, v, time
    tally.counts[N_MARKS] += 1


@helper
def _mark_contacts(tally: Tally, layer: int, node: int, way: int, fixed: int, end: int, time: float) -> None:
    """Mark the dyads with `fixed` at this end, and at the other a node that `node` has an edge with in this way."""
    edge = tally.node[node, HEAD]
    while edge >= 0:
        other = np.int64(tally.edge[edge, OTHER])
        if tally.weight[along(edge, OUT if other == node else way), layer]:
            _mark(tally, fixed if end == SOURCE else other, other if end == SOURCE else fixed, time)
        edge = tally.edge[edge, NEXT]


@helper
def _mark_node(tally: Tally, node: int, end: int, time: float) -> None:
    if end != TARGET:
        _mark(tally, node, ANY, time)
    if end != SOURCE:
        _mark(tally, ANY, node, time)


@helper
def _mark_shift(tally: Tally, row: Any, a: int, b: int, time: float) -> None:
    u = ANY if row.way == OTHERS else a if row.way == A else b
    v = ANY if row.second_way == OTHERS else a if row.second_way == A else b
    _mark(tally, u, v, time)


@helper
def _mark_update(plan: Plan, tally: Tally, layer: int, a: int, b: int, time: float, is_reweighted: bool) -> None:
    """After an update of a→b. If its weight is as before, only what depends on the order of events can have jumped."""
    for row in plan.watched:
        code, way = row.code, row.way
        if row.layer != layer or code == Reads.COVARIATE:
            continue
        near, far = (b, a) if way == IN else (a, b)
        if code == Reads.SHIFT:
            _mark_shift(tally, row, a, b, time)
        elif code == Reads.RANK:
            _mark(tally, near, far, time)
            _mark_contacts(tally, layer, near, way, near, SOURCE, time)
        elif code == Reads.RECENCY or (code == Reads.DYAD and is_reweighted):
            _mark(tally, near, far, time)
            if way == EITHER:
                _mark(tally, far, near, time)
        elif code == Reads.NODE_RECENCY or (code == Reads.DEGREE and is_reweighted):
            _mark_node(tally, near, row.end, time)
            if way != OUT and way != IN:
                _mark_node(tally, far, row.end, time)
        elif code == Reads.TWO_PATHS and is_reweighted and a != b:
            _mark_contacts(tally, layer, far, row.second_way, near, SOURCE, time)  # it is the path's first leg
            if way != row.second_way:  # and both legs of a self-loop's
                _mark(tally, near, near, time)
            near, far = (b, a) if row.second_way == IN else (a, b)
            _mark_contacts(tally, layer, near, OUT if way == IN else IN, far, TARGET, time)
        elif code == Reads.FOUR_CYCLES and is_reweighted:
            _mark(tally, a, ANY, time)
            _mark(tally, ANY, b, time)
            edge = tally.node[b, HEAD]
            while edge >= 0:
                _mark_contacts(tally, layer, a, OUT, np.int64(tally.edge[edge, OTHER]), SOURCE, time)
                edge = tally.edge[edge, NEXT]
        elif code == Reads.EVENTS and is_reweighted:
            _mark(tally, ANY, ANY, time)


@helper
def _half_edge(tally: Tally, u: int, v: int, is_event: bool) -> int:
    """Of u→v, which is made if it is new. An event moves it to the front of both nodes' lists."""
    edge = find_edge(tally.lookup, u, v)
    is_new = edge < 0
    if is_new:
        edge = add_pair(tally.lookup, tally.edge, u, v, tally.counts[N_EDGES])
        tally.counts[N_EDGES] += 2
        tally.edge_time[edge] = tally.edge_time[reverse(edge)] = LONG_AGO
        tally.node[u, CONTACTS] += 1
        tally.node[v, CONTACTS] += u != v
    if is_new or is_event:
        move_to_front(tally.node, tally.edge, u, edge, is_new)
        if u != v:
            move_to_front(tally.node, tally.edge, v, reverse(edge), is_new)
    return edge


@helper
def _reweigh(plan: Plan, tally: Tally, layer: int, u: int, v: int, edge: int, change: float, time: float) -> None:
    tally.weight[edge, layer] += change
    tally.degree[u, layer, OUT] += change
    tally.degree[v, layer, IN] += change
    if plan.directed or u <= v:
        tally.total[layer] += change
    if len(plan.watched):
        _mark_update(plan, tally, layer, u, v, time, change != 0)


@helper
def _age_node(plan: Plan, tally: Tally, u: int, time: float) -> None:
    elapsed = time - tally.node_time[u, EITHER]
    for layer in range(len(plan.layers) if elapsed else 0):
        factor = decayed(1.0, plan.layers[layer].decay, elapsed)
        tally.degree[u, layer, OUT] *= factor
        tally.degree[u, layer, IN] *= factor
    tally.node_time[u, EITHER] = time
    if tally.node_time[u, FIRST] == LONG_AGO:
        tally.node_time[u, FIRST] = time


@helper
def _add_event(plan: Plan, tally: Tally, u: int, v: int, event: Any) -> None:
    edge, time = _half_edge(tally, u, v, True), event.time
    _age_node(plan, tally, u, time)
    _age_node(plan, tally, v, time)
    elapsed = time - tally.edge_time[edge]
    tally.edge_time[edge] = tally.node_time[u, OUT] = tally.node_time[v, IN] = time
    for layer in range(len(plan.layers)):
        kind = plan.layers[layer]
        if kind.relation < 0:
            weight = tally.weight[edge, layer] = decayed(tally.weight[edge, layer], kind.decay, elapsed)
            if event.types & kind.types:
                tally.latest[edge, layer] = time
                change = 1.0 - weight if kind.counts_partners else event.weight if kind.counts_weights else 1.0
                _reweigh(plan, tally, layer, u, v, edge, change, time)


@helper
def _expire(plan: Plan, tally: Tally, layer: int, u: int, v: int, event: Any, time: float) -> None:
    edge, kind = find_edge(tally.lookup, u, v), plan.layers[layer]
    if event.types & kind.types and (not kind.counts_partners or tally.latest[edge, layer] == event.time):
        _reweigh(plan, tally, layer, u, v, edge, -event.weight if kind.counts_weights else -1.0, time)


@helper
def _change(plan: Plan, tally: Tally, change: Any) -> None:
    u, v = change.source, change.target
    for row in plan.watched:
        if row.code == Reads.COVARIATE and row.second_way == change.column:
            _mark(tally, u, v, change.time)
            if not plan.directed:
                _mark(tally, v, u, change.time)
    for layer in range(len(plan.layers)):
        if plan.layers[layer].relation == change.column:
            edge = _half_edge(tally, u, v, False)
            value = np.float64(change.value != 0) if plan.layers[layer].counts_partners else change.value
            _reweigh(plan, tally, layer, u, v, edge, value - tally.weight[edge, layer], change.time)
            tally.weight[edge, layer] = value  # whatever the rounding


@helper
def _schedule(plan: Plan, tally: Tally, log: np.ndarray) -> None:
    """Note when the next event leaves a window, or a covariate changes."""
    time = plan.changes[tally.counts[CHANGED]].time if tally.counts[CHANGED] < len(plan.changes) else np.inf
    for layer in range(len(plan.layers)):
        if tally.expired[layer] < tally.counts[TAKEN]:
            time = min(time, log[tally.expired[layer]].time + plan.layers[layer].window)
    tally.times[NEXT_CHANGE] = time


@helper
def take_changes(plan: Plan, tally: Tally, log: np.ndarray) -> None:
    """Take in all that is scheduled for `NEXT_CHANGE`."""
    time, counts = tally.times[NEXT_CHANGE], tally.counts
    while counts[CHANGED] < len(plan.changes) and plan.changes[counts[CHANGED]].time <= time:
        _change(plan, tally, plan.changes[counts[CHANGED]])
        counts[CHANGED] += 1
    for layer in range(len(plan.layers)):
        while tally.expired[layer] < counts[TAKEN]:
            event = log[tally.expired[layer]]
            if event.time + plan.layers[layer].window > time:
                break
            _expire(plan, tally, layer, event.source, event.target, event, time)
            if not plan.directed and event.source != event.target:
                _expire(plan, tally, layer, event.target, event.source, event, time)
            tally.expired[layer] += 1
    _schedule(plan, tally, log)


@helper
def take_timestamp(plan: Plan, tally: Tally, log: np.ndarray, stop: int) -> None:
    """Take in the next events that share a timestamp, up to the position `stop` at most."""
    counts = tally.counts
    time = log[counts[TAKEN]].time
    for row in plan.watched:
        if row.code == Reads.SHIFT:  # those of the timestamp before end here
            for event in log[counts[LATEST] : counts[TAKEN]]:
                _mark_shift(tally, row, event.source, event.target, time)
    for layer in range(len(plan.layers)):
        tally.total[layer] = decayed(tally.total[layer], plan.layers[layer].decay, time - tally.times[LAST_EVENT])
    tally.times[LAST_EVENT], counts[LATEST] = time, counts[TAKEN]
    while counts[TAKEN] < stop and log[counts[TAKEN]].time == time:
        u, v = log[counts[TAKEN]].source, log[counts[TAKEN]].target
        _add_event(plan, tally, u, v, log[counts[TAKEN]])
        if not plan.directed and u != v:
            _add_event(plan, tally, v, u, log[counts[TAKEN]])
        counts[TAKEN] += 1
    _schedule(plan, tally, log)


@helper
def advance(plan: Plan, tally: Tally, log: np.ndarray, stop: int, time: float) -> None:
    """Take in the events up to the position `stop`, and whatever else happens before the timestamp `time`."""
    while True:
        has_event = tally.counts[TAKEN] < stop
        if tally.times[NEXT_CHANGE] < (log[tally.counts[TAKEN]].time if has_event else time) - plan.slack:
            take_changes(plan, tally, log)
        elif has_event:
            take_timestamp(plan, tally, log, stop)
        else:
            return
