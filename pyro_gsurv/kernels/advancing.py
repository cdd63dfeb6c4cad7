"""How events advance the compiled history, closing spells and opening the next."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pyro_gsurv.kernels.codes import (
    APPROACHED,
    BEFORE_OUT,
    BUSY,
    BY_TYPE,
    DEGREE,
    EVENTS,
    FOLLOW_UPS,
    IN,
    LAST_LENGTH,
    LATEST,
    LENGTHS,
    LONGEST,
    OPENED,
    OUT,
    REPLIES,
    SITTINGS,
    Trigger,
)
from pyro_gsurv.kernels.compiling import helper, kernel
from pyro_gsurv.kernels.risk import compiled_busy_until
from pyro_gsurv.kernels.state import (
    CONTACTS,
    INCOMING_SIZE,
    LAST_SIZE,
    LONG_AGO,
    N_EDGES,
    N_LOGGED,
    N_SPELLS,
    SIZE,
    Schema,
    State,
    add_pair,
    find_edge,
    first_half,
    move_to_front,
    pair_time,
    reverse,
)
from pyro_gsurv.kernels.statistics import statistic

PATIENCE = 0.3
"""A spell that expires lasts for this share of the mean gap between its pair's openings. Any longer, and the next event
of a pair that keeps to a schedule would pass for prompted."""
MIN_TICKS = 2  # of any prompt, so that a run of ticks is no series of openings


@helper
def _lifetime(schema: Schema, state: State, h: int, edge: int) -> float:
    """Of a spell that expires by the pair's openings at half-life `h`, just after its event."""
    openings = state.edge_openings[edge, h] + (state.edge_openings[reverse(edge), h] if schema.directed else 0.0)
    length = PATIENCE / (openings * schema.decay[h])
    return max(np.floor(length / schema.tick), MIN_TICKS) * schema.tick if schema.tick else length


@helper
def open_spell(schema: Schema, state: State, clock: int, u: int, v: int, edge: int, time: float) -> int:
    """For an event that starts at this time. A dyad's wait begins once the events that it follows have ended."""
    opened, sees = time, schema.clocks[clock].sees
    for own in (edge, edge if schema.clocks[clock].trigger == Trigger.DYAD else reverse(edge)):
        if edge >= 0 and state.edge_types[own] & sees:
            opened = max(opened, state.edge_busy[own])
    spell = state.sizes[N_SPELLS]
    state.sizes[N_SPELLS] += 1
    state.spell[spell, 0], state.spell[spell, 1], state.spell[spell, 2] = clock, u, v
    state.spell_time[spell, 0], state.spell_time[spell, 1], state.spell_time[spell, 3] = opened, np.inf, time
    expiry = schema.clocks[clock].expiry
    state.spell_time[spell, 2] = opened + _lifetime(schema, state, expiry, edge) if expiry >= 0 else np.inf
    state.spell_x[spell, 0] = 1.0
    for f in range(schema.clocks[clock].features):
        state.spell_x[spell, f + 1] = statistic(schema, state, schema.features[clock, f], u, v, edge, time)
    return spell


@kernel
def open_first_spells(schema: Schema, state: State) -> None:
    """Open the spell that an activity clock has before a node's first event."""
    for clock in range(len(schema.clocks)):
        if schema.clocks[clock].trigger == Trigger.ACTIVITY:
            for u in range(len(schema.side)):
                if state.node_spell[u, clock] < 0:
                    state.node_spell[u, clock] = open_spell(schema, state, clock, u, -1, -1, LONG_AGO)


@helper
def _age_node(schema: Schema, state: State, u: int, time: float) -> None:
    elapsed = time - state.node_time[u, DEGREE]
    if elapsed > 0:
        state.node[u, INCOMING_SIZE] = state.node_types[u, OUT] = state.node_types[u, IN] = 0
        state.node_time[u, DEGREE] = time
        for h in range(len(schema.decay)):
            factor = math.exp(-schema.decay[h] * elapsed)
            for way in range(state.node_sum.shape[2]):
                state.node_sum[u, h, way] *= factor


@helper
def _note_quickness(schema: Schema, state: State, u: int, v: int, time: float) -> None:
    """Before any event of its timestamp is added: credit u→v with as much of this event as is no opening."""
    edge = find_edge(state.lookup, u, v)
    if edge >= 0:
        latest = pair_time(state.edge_time, edge)
        quick = max(1.0 - (time - latest) / schema.pause, 0.0)
        kind = REPLIES if schema.directed and state.edge_time[reverse(edge)] == latest else FOLLOW_UPS
        state.edge_record[edge, kind] += quick
        state.record[kind] += quick


@helper
def _add_marks(schema: Schema, state: State, u: int, v: int, edge: int, event: Any) -> None:
    state.edge_types[edge], state.edge_busy[edge] = event.types, event.time
    state.node_types[u, OUT] |= event.types
    state.node_types[v, IN] |= event.types
    for k in range(state.edge_record.shape[1] - BY_TYPE):
        state.edge_record[edge, BY_TYPE + k] += (event.types >> k) & 1
    if schema.lasts:
        until = state.edge_busy[edge] = compiled_busy_until(event.time, event.duration, schema.tick, schema.rest)
        state.edge_record[edge, LENGTHS] += 2 * event.duration / (event.duration + schema.typical_length)
        state.edge_record[edge, LAST_LENGTH] = event.duration
        for node in (u, v):
            state.node_time[node, BUSY] = max(state.node_time[node, BUSY], until)
            state.node_time[node, LONGEST] = max(state.node_time[node, LONGEST], event.duration + schema.rest)


@helper
def _add_event(schema: Schema, state: State, u: int, v: int, event: Any, size: int) -> None:
    """Add the event u→v. An undirected event is recorded both ways, and each adds to its source's degree only."""
    edge, time = find_edge(state.lookup, u, v), event.time
    is_new = edge < 0
    if is_new:
        first = state.sizes[N_EDGES]
        state.sizes[N_EDGES] += 2
        edge = add_pair(state.lookup, state.edge, u, v, first)
        for end in range(first, first + 2):
            state.edge_time[end] = state.edge_busy[end] = LONG_AGO
            for clock in range(len(schema.clocks)):
                state.edge_spell[end, clock] = -1
        state.node[u, CONTACTS] += u != v
        state.node[v, CONTACTS] += u != v
    move_to_front(state.node, state.edge, u, edge, is_new)
    if u != v:
        move_to_front(state.node, state.edge, v, reverse(edge), is_new)
    _age_node(schema, state, u, time)
    _age_node(schema, state, v, time)
    _add_marks(schema, state, u, v, edge, event)
    since_pair, since_any = time - pair_time(state.edge_time, edge), time - state.total[-1]
    logged = state.sizes[N_LOGGED]
    if since_pair > 0 and not is_new:
        state.edge_pace[first_half(edge)] = 1 / since_pair
    pace = state.edge_pace[first_half(edge)]
    opening = 1 / max(pace * schema.pause, 1.0) / size
    if state.node_time[u, OUT] < time:
        state.node_time[u, BEFORE_OUT] = state.node_time[u, OUT]
    sitting = opening * min((time - state.node_time[u, BEFORE_OUT]) / schema.pause, 1.0)
    state.edge_record[edge, EVENTS] += 1.0
    state.record[EVENTS] += 1.0
    for h in range(len(schema.decay)):
        factor = 0.0 if is_new else math.exp(-schema.decay[h] * since_pair)
        amount = (event.weight if schema.sums_weights[h] else 1.0) if event.types & schema.summed_types[h] else 0.0
        state.edge_sum[edge, h] = state.edge_sum[edge, h] * factor + amount
        state.edge_sum[reverse(edge), h] *= factor
        state.edge_openings[edge, h] = state.edge_openings[edge, h] * factor + opening * amount
        state.edge_openings[reverse(edge), h] *= factor
        state.node_sum[u, h, OPENED] += opening * amount
        state.node_sum[v, h, APPROACHED] += opening * amount
        state.node_sum[u, h, SITTINGS] += sitting * amount
        state.node_sum[u, h, OUT] += amount
        state.node_sum[v, h, IN] += amount
        state.node_sum[u, h, DEGREE] += amount
        state.node_sum[v, h, DEGREE] += amount * (schema.directed and u != v)
        state.node_sum[u, h, LATEST] += 1.0 - factor
        state.node_sum[v, h, LATEST] += (1.0 - factor) * (u != v)
        state.total[h] = state.total[h] * math.exp(-schema.decay[h] * since_any) + amount
        if len(state.log):
            state.log_weight[logged, h] = math.log(state.total[h]) + schema.decay[h] * time
    if len(state.log):
        state.log[logged, 0], state.log[logged, 1] = u, v
        state.sizes[N_LOGGED] += 1
    state.total[-1] = state.edge_time[edge] = state.node_time[u, OUT] = state.node_time[v, IN] = time
    state.edge[edge, SIZE] = state.node[u, LAST_SIZE] = size
    state.node[v, INCOMING_SIZE] = max(state.node[v, INCOMING_SIZE], size)


@helper
def _restart(schema: Schema, state: State, clock: int, u: int, v: int, edge: int, time: float) -> None:
    """Close the clock's spell on the half-edge (or on the node u), and open the next if the trigger says so."""
    trigger, sees = schema.clocks[clock].trigger, schema.clocks[clock].sees
    live, key = (state.node_spell, u) if edge < 0 else (state.edge_spell, edge)
    spell = live[key, clock]
    if spell >= 0:
        if state.spell_time[spell, 3] == time:  # one spell per timestamp
            return
        state.spell_time[spell, 1] = time
    if trigger == Trigger.FOLLOW_UP or trigger == Trigger.REPLY:
        is_answer = state.edge_time[reverse(edge)] == time and state.edge_types[reverse(edge)] & sees != 0
        opens = (schema.directed and is_answer) == (trigger == Trigger.REPLY)
    elif trigger == Trigger.SENDING or trigger == Trigger.RECEIVING:
        opens = (state.node_types[u, OUT] & sees != 0) == (trigger == Trigger.SENDING)
    else:
        opens = True
    live[key, clock] = open_spell(schema, state, clock, u, v, edge, time) if opens else -1


@helper
def advance(schema: Schema, state: State, events: np.ndarray, first: int, stop: int, restart: bool) -> None:
    """Take in ``events[first:stop]``, sorted events that share one timestamp."""
    time = events[first].time
    for row in range(first, stop):
        u, v = events[row].source, events[row].target
        _note_quickness(schema, state, u, v, time)
        if not schema.directed and u != v:
            _note_quickness(schema, state, v, u, time)
    message_end = first
    size = 1
    for row in range(first, stop):
        u, v = events[row].source, events[row].target
        if row == message_end and schema.directed:
            while message_end < stop and events[message_end].source == u:
                message_end += 1
            size = message_end - row
        _add_event(schema, state, u, v, events[row], size)
        if not schema.directed and u != v:
            _add_event(schema, state, v, u, events[row], size)
    for row in range(first, stop if restart else first):
        u, v = events[row].source, events[row].target
        if not (schema.watched[u] or schema.watched[v]):
            continue
        edge = find_edge(state.lookup, u, v)
        for clock in range(len(schema.clocks)):
            trigger = schema.clocks[clock].trigger
            if not events[row].types & schema.clocks[clock].sees:
                continue
            if trigger == Trigger.OPENING:
                if state.edge_pace[first_half(edge)] * schema.lapse < 1:
                    _restart(schema, state, clock, u, -1, -1, time)
                    _restart(schema, state, clock, u if schema.directed else v, -1, -1, time)
            elif trigger == Trigger.BROADCASTING:
                if state.edge[edge, SIZE] > 1:
                    _restart(schema, state, clock, u, -1, -1, time)
            elif schema.clocks[clock].on_nodes:
                _restart(schema, state, clock, u, -1, -1, time)
                _restart(schema, state, clock, v, -1, -1, time)
            else:
                _restart(schema, state, clock, u, v, edge, time)
                if trigger != Trigger.DYAD and schema.directed and not schema.bipartite and u != v:
                    _restart(schema, state, clock, v, u, reverse(edge), time)
