"""The built-in statistics, read from the compiled history at any time from its latest event on."""

from __future__ import annotations

import math
from typing import Any

from pyro_gsurv.kernels.codes import BY_TYPE, DEGREE, EVENTS, IN, LAST_LENGTH, LENGTHS, OUT, REPLIES, Code
from pyro_gsurv.kernels.compiling import helper
from pyro_gsurv.kernels.covariates import covariate
from pyro_gsurv.kernels.state import (
    CONTACTS,
    HEAD,
    INCOMING_SIZE,
    LAST_SIZE,
    NEXT,
    OTHER,
    RECENT,
    SIZE,
    Schema,
    State,
    find_edge,
    first_half,
    pair_time,
    reverse,
)

PRIOR_EVENTS = 5.0  # a dyad's record starts as this many events at the whole network's rate


@helper
def _common_neighbours(state: State, u: int, v: int, time: float, decay: float, cap: float) -> float:
    # Walking the shorter list, and no further than the cap, keeps hubs cheap.
    if state.node[u, CONTACTS] > state.node[v, CONTACTS]:
        u, v = v, u
    total, edge = 0.0, state.node[u, HEAD]
    while edge >= 0 and total < cap:
        w = state.edge[edge, OTHER]
        other = find_edge(state.lookup, v, w) if w != u and w != v else -1
        if other >= 0:
            total += math.exp(
                -decay * (time - max(pair_time(state.edge_time, edge), pair_time(state.edge_time, other)))
            )
        edge = state.edge[edge, NEXT]
    return total


@helper
def _three_paths(state: State, u: int, v: int, time: float, decay: float, cap: float) -> float:
    """Paths u-a-b-v, each decayed from the latest event on u-a or b-v, over the recent contacts a of u and b of v."""
    total, near = 0.0, state.node[u, HEAD]
    for _ in range(RECENT):
        if near < 0 or total >= cap:
            break
        a, far = state.edge[near, OTHER], state.node[v, HEAD]
        for _ in range(RECENT):
            if far < 0 or a == v:
                break
            b = state.edge[far, OTHER]
            if b != u and find_edge(state.lookup, a, b) >= 0:
                total += math.exp(
                    -decay * (time - max(pair_time(state.edge_time, near), pair_time(state.edge_time, far)))
                )
            far = state.edge[far, NEXT]
        near = state.edge[near, NEXT]
    return total


@helper
def _decayed(value: float, decay: float, elapsed: float) -> float:
    return value * math.exp(-decay * elapsed) if elapsed > 0 else value


@helper
def degree(schema: Schema, state: State, u: int, h: int, way: int, time: float) -> float:
    return _decayed(state.node_sum[u, h, way], schema.decay[h], time - state.node_time[u, DEGREE])


@helper
def traffic(schema: Schema, state: State, h: int, time: float) -> float:
    """The decayed number of events in the whole network."""
    return _decayed(state.total[h], schema.decay[h], time - state.total[-1])


@helper
def _sent_last(state: State, u: int) -> bool:
    return state.node[u, HEAD] >= 0 and state.node_time[u, OUT] == state.node_time[u, DEGREE]


@helper
def _record(schema: Schema, state: State, kind: int, u: int, v: int, edge: int) -> float:
    """The odds that u→v came quickly after an earlier u→v, or for replies v→u, in percent of the network's odds."""
    quick, chances, given = 0.0, 0.0, schema.given_records
    if edge >= 0:
        prompting = reverse(edge) if kind == REPLIES else edge
        is_pending = state.edge_time[prompting] == pair_time(state.edge_time, edge)
        quick, chances = state.edge_record[edge, kind], state.edge_record[prompting, EVENTS] - is_pending
    own = find_edge(schema.given_lookup, u, v)
    if own >= 0:
        quick += given[own, kind]
        chances += given[reverse(own) if kind == REPLIES else own, EVENTS]
    usual = (state.record[kind] + given[-1, kind] + 1) / (state.record[EVENTS] + given[-1, EVENTS] + 2)
    return 100 * (quick / usual + PRIOR_EVENTS) / (max(chances - quick, 0.0) / (1 - usual) + PRIOR_EVENTS)


@helper
def _type_record(schema: Schema, state: State, types: int, u: int, v: int, edge: int) -> float:
    """The events u→v, summed over these types. A replicate that is given the dyad's record has that for its own."""
    given, events = find_edge(schema.given_lookup, u, v), 0.0
    record = schema.given_records[given] if given >= 0 else state.edge_record[max(edge, 0)]
    for k in range(len(record) - BY_TYPE if given >= 0 or edge >= 0 else 0):
        events += record[BY_TYPE + k] * ((types >> k) & 1)
    return events


@helper
def _pair_type(schema: Schema, state: State, row: Any, edge: int, time: float) -> float:
    """1 if the pair's latest event ran in this way and had one of the types. It decays from that event's end."""
    value, latest = 0.0, pair_time(state.edge_time, edge)
    for way, own in ((OUT, edge), (IN, reverse(edge))):
        is_latest = state.edge_time[own] == latest and (row.way == way or row.way == DEGREE)
        if is_latest and state.edge_types[own] & row.types:
            value = max(value, _decayed(1.0, schema.decay[row.column], time - state.edge_busy[own]))
    return value


@helper
def _last_length(schema: Schema, state: State, edge: int, time: float) -> float:
    """Of the pair's latest event, over the median. A spell that it opens knows all of it; others, what has passed."""
    length, latest = 0.0, pair_time(state.edge_time, edge)
    for own in (edge, reverse(edge)):
        if state.edge_time[own] == latest:
            length = max(length, state.edge_record[own, LAST_LENGTH])
    return (min(length, time - latest) if time > latest else length) / schema.typical_length


@helper
def _node_type(schema: Schema, state: State, row: Any, u: int, edge: int, time: float) -> float:
    """As `_pair_type`, for the node's latest event, unless it was on this half-edge's pair. Decays from the start."""
    sent, received, latest = state.node_types[u, OUT], state.node_types[u, IN], state.node_time[u, DEGREE]
    types = sent if row.way == OUT else received if row.way == IN else sent | received
    if not types & row.types or (edge >= 0 and pair_time(state.edge_time, edge) == latest):
        return 0.0
    return _decayed(1.0, schema.decay[row.column], time - latest)


@helper
def _raw(schema: Schema, state: State, row: Any, cap: float, u: int, v: int, edge: int, time: float) -> float:
    code, h = row.code, row.column
    if code == Code.DEGREE:
        of_source = degree(schema, state, u, h, row.way, time)
        if v < 0:
            return of_source
        of_target = degree(schema, state, v, h, row.way, time)
        if not schema.directed:  # the busier end is the source, whatever the labels
            of_source, of_target = max(of_source, of_target), min(of_source, of_target)
        return of_target if row.of_target else of_source
    if code == Code.COMMON_NEIGHBOURS:
        if schema.bipartite:
            return _three_paths(state, u, v, time, schema.decay[h], cap)
        return _common_neighbours(state, u, v, time, schema.decay[h], cap)
    if code == Code.CONTACTS:
        return max(state.node[u, CONTACTS], state.node[v, CONTACTS] if v >= 0 and not schema.directed else 0)
    if code == Code.LAST_SIZE:
        return state.node[u, LAST_SIZE]
    if code == Code.SELF_LOOP:
        return u == v
    if code == Code.SILENT:
        return state.node[u, HEAD] < 0
    if code == Code.SENT:
        return _sent_last(state, u)
    if code == Code.MESSAGE_SIZE and v < 0:
        return max(state.node[u, LAST_SIZE] if _sent_last(state, u) else 0, state.node[u, INCOMING_SIZE])
    if code == Code.RECORD:
        return _record(schema, state, row.way, u, v, edge)
    if code == Code.NODE_TYPE:
        of_target = _node_type(schema, state, row, v, edge, time) if v >= 0 and not schema.directed else 0.0
        return max(_node_type(schema, state, row, u, edge, time), of_target)
    if code == Code.LENGTHS:
        events = state.edge_record[edge, EVENTS] if edge >= 0 else 0.0
        return (state.edge_record[edge, LENGTHS] + PRIOR_EVENTS) / (events + PRIOR_EVENTS) if events else 1.0
    if code == Code.TYPE_RECORD:
        if row.way == IN and u != v:
            u, v, edge = v, u, reverse(edge)  # a negative edge stays so
        return _type_record(schema, state, row.types, u, v, edge)
    if edge < 0:  # the rest describe the pair's own events
        return 0.0
    if code == Code.PAIR_TYPE:
        return _pair_type(schema, state, row, edge, time)
    if code == Code.LAST_LENGTH:
        return _last_length(schema, state, edge, time)
    latest = pair_time(state.edge_time, edge)
    if code == Code.VOLUME:
        return _decayed(state.edge_sum[edge, h], schema.decay[h], time - latest)
    if code == Code.REVERSE_VOLUME:
        return _decayed(state.edge_sum[reverse(edge), h], schema.decay[h], time - latest)
    if code == Code.PACE:
        return state.edge_pace[first_half(edge)] * math.log(2) / schema.decay[h]
    forth = state.edge[edge, SIZE] if state.edge_time[edge] == latest else 0
    back = state.edge[reverse(edge), SIZE] if state.edge_time[reverse(edge)] == latest else 0
    return max(forth, back)


@helper
def statistic(schema: Schema, state: State, row: Any, u: int, v: int, edge: int, time: float) -> float:
    """The value that a row of `STATISTIC` gives the dyad u→v, whose half-edge is `edge`, or the node u if v is -1."""
    if row.code == Code.IN_PYTHON:
        return math.nan
    if row.is_covariate:
        return covariate(schema.covariates, row.code, row.column, u, v, time)
    factor = 1.0
    if row.typical:
        factor = row.typical / (max(traffic(schema, state, row.column, time), 1.0) if time <= row.until else row.final)
        factor = factor if row.power == 1 else math.sqrt(factor) if row.power == 0.5 else factor**row.power
    value = factor * _raw(schema, state, row, row.cap / factor, u, v, edge, time)
    logged = math.log(1.0 + min(value, row.cap)) if value else 0.0
    return (logged - row.center) / row.scale
