"""The compiled history: one state that events advance and features are read from.

Fitting, scoring and simulation all run on this state. A *half-edge* is one direction of a pair of nodes that have met;
``edge ^ 1`` is the other direction. Each node's half-edges form a list, most recent first. Decayed sums are stored as
of their owner's latest event.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.compiling import inlined, kernel
from pyro_gsurv.statistics.features import Kind, Trigger

RECENT = 16
"""Paths of contacts, other than common neighbours, run through this many recent contacts of each node."""

LONG_AGO = -1e12

N_EDGES, N_SPELLS, N_LOGGED = range(3)  # State.sizes
HEAD, CONTACTS, LAST_SIZE, INCOMING_SIZE = range(4)  # State.node
OTHER, NEXT, PREVIOUS, SIZE = range(4)  # State.edge
OUT, IN, DEGREE, LATEST = range(4)  # State.node_sum, whose last counts each pair's latest event; State.node_time


class Rules(NamedTuple):
    """What stays fixed while the history grows."""

    directed: bool
    bipartite: bool
    self_loops: bool
    restricted: bool  # whether `presence` or `allowed` excludes anything
    has_pairs: bool
    slack: float
    side: np.ndarray  # (nodes,)
    ends: tuple[np.ndarray, np.ndarray]  # the candidates for a source, and for a target
    presence: np.ndarray  # (nodes, 2): a node is at risk on (low, high]
    allowed: np.ndarray  # sorted source * nodes + target
    decay: np.ndarray  # (half-lives,)
    clocks: np.ndarray  # (clocks, 2): trigger, number of features
    features: (
        np.ndarray
    )  # (clocks, features, 8): kind, half-life or covariate, cap, center, scale, yardstick (or zeros)
    attributes: np.ndarray  # (covariates, 2, nodes)
    relation_keys: np.ndarray  # sorted (covariate * nodes + source) * nodes + target
    relation_values: np.ndarray


class State(NamedTuple):
    """The arrays that events change. Their owner reserves room before it calls a kernel."""

    sizes: np.ndarray
    node: np.ndarray  # (nodes, 4)
    node_time: np.ndarray  # (nodes, 3): latest sending, receiving, either
    node_sum: np.ndarray  # (nodes, half-lives, 4)
    node_spell: np.ndarray  # (nodes, clocks): the open spell, or -1
    lookup: np.ndarray  # (a power of two, 2): open addressing, from a pair's key + 1 to its first half-edge
    edge: np.ndarray  # (half-edges, 4)
    edge_time: np.ndarray
    edge_pace: np.ndarray  # on a pair's first half-edge, 1 over its latest gap
    edge_sum: np.ndarray  # (half-edges, half-lives)
    edge_spell: np.ndarray  # (half-edges, clocks)
    spell: np.ndarray  # (spells, 3): clock, source, target
    spell_time: np.ndarray  # (spells, 2): opened, closed
    spell_x: np.ndarray  # (spells, 1 + features): a leading 1, then the frozen features
    total: np.ndarray  # (half-lives + 1,): the decayed number of events, then the time of the latest
    log: np.ndarray  # (events, 2): every event, for drawing one by recency; has no rows unless simulating
    log_weight: np.ndarray  # (events, half-lives): log of the running sum of exp(decay * time)


@inlined
def _slot(index: np.ndarray, key: int) -> int:
    mask = len(index) - 1
    slot = ((key * -7046029254386353131) >> 29) & mask
    while index[slot, 0] != key and index[slot, 0] != 0:
        slot = (slot + 1) & mask
    return slot


@kernel
def reindex(old: np.ndarray, new: np.ndarray) -> None:
    for row in range(len(old)):
        if old[row, 0]:
            slot = _slot(new, old[row, 0])
            new[slot, 0], new[slot, 1] = old[row, 0], old[row, 1]


@inlined
def find_edge(index: np.ndarray, u: int, v: int) -> int:
    """The half-edge u→v, or -1 if the two have never met."""
    slot = _slot(index, (np.int64(min(u, v)) << 32) + max(u, v) + 1)
    return index[slot, 1] + (u > v) if index[slot, 0] else -1


@inlined
def pair_time(edge_time: np.ndarray, edge: int) -> float:
    return max(edge_time[edge], edge_time[edge ^ 1])


@kernel
def position_in(keys: np.ndarray, key: int) -> int:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(keys) and keys[low] == key else -1


@kernel
def at_risk(rules: Rules, u: int, v: int, time: float) -> bool:
    if (u == v and not rules.self_loops) or (rules.bipartite and rules.side[u] >= rules.side[v]):
        return False
    if not rules.restricted:
        return True
    low, high = max(rules.presence[u, 0], rules.presence[v, 0]), min(rules.presence[u, 1], rules.presence[v, 1])
    if not low < time - rules.slack <= high:
        return False
    return not rules.has_pairs or position_in(rules.allowed, u * len(rules.side) + v) >= 0


@kernel
def covariate(rules: Rules, kind: int, column: int, u: int, v: int) -> float:
    """A covariate of the dyad u→v, or of the node u if v is -1."""
    first, second = rules.attributes[column, 0], rules.attributes[column, 1]
    if v < 0:
        return first[u] * second[u]
    if kind == Kind.SAME:
        return 1.0 if first[u] == second[v] else 0.0
    if kind == Kind.DIFFERENCE:
        return abs(first[u] - second[v])
    if kind == Kind.RELATION:
        found = position_in(rules.relation_keys, (column * len(rules.side) + u) * len(rules.side) + v)
        return rules.relation_values[found] if found >= 0 else 0.0
    return first[u] * second[v] + (0.0 if rules.directed else first[v] * second[u])


@kernel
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


@kernel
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


@inlined
def _statistic(
    rules: Rules, state: State, kind: int, h: int, cap: float, u: int, v: int, edge: int, time: float
) -> float:
    """A raw feature, just after an event of u (and of v, unless v is -1), so that no stored sum needs decaying."""
    if kind <= Kind.TARGET_DEGREE:
        of_u, of_v = state.node_sum[u, h, kind % 3], state.node_sum[v, h, kind % 3]
        if v >= 0 and not rules.directed:  # the busier end is the source, whatever the labels
            of_u, of_v = max(of_u, of_v), min(of_u, of_v)
        return of_u if kind <= Kind.SOURCE_DEGREE else of_v
    if kind == Kind.VOLUME:
        return state.edge_sum[edge, h]
    if kind == Kind.REVERSE_VOLUME:
        return state.edge_sum[edge ^ 1, h]
    if kind == Kind.COMMON_NEIGHBOURS:
        if rules.bipartite:
            return _three_paths(state, u, v, time, rules.decay[h], cap)
        return _common_neighbours(state, u, v, time, rules.decay[h], cap)
    if kind == Kind.PACE:
        return state.edge_pace[edge & ~1] * math.log(2) / rules.decay[h]
    if kind == Kind.CONTACTS:
        return max(state.node[u, CONTACTS], state.node[v, CONTACTS] if v >= 0 and not rules.directed else 0)
    if kind == Kind.LAST_SIZE:
        return state.node[u, LAST_SIZE]
    if kind == Kind.SELF_LOOP:
        return u == v
    if kind == Kind.SILENT:
        return state.node[u, HEAD] < 0
    sent = state.node_time[u, OUT] == time
    if kind == Kind.SENT:
        return sent
    if v < 0:
        return max(state.node[u, LAST_SIZE] if sent else 0, state.node[u, INCOMING_SIZE])
    forth = state.edge[edge, SIZE] if state.edge_time[edge] == time else 0
    return max(forth, state.edge[edge ^ 1, SIZE] if state.edge_time[edge ^ 1] == time else 0)


@kernel
def open_spell(rules: Rules, state: State, clock: int, u: int, v: int, edge: int, time: float) -> int:
    spell = state.sizes[N_SPELLS]
    state.sizes[N_SPELLS] += 1
    state.spell[spell, 0], state.spell[spell, 1], state.spell[spell, 2] = clock, u, v
    state.spell_time[spell, 0], state.spell_time[spell, 1] = time, np.inf
    state.spell_x[spell, 0] = 1.0
    for f in range(rules.clocks[clock, 1]):
        kind, h, cap = int(rules.features[clock, f, 0]), int(rules.features[clock, f, 1]), rules.features[clock, f, 2]
        if kind >= Kind.PRODUCT:
            value = covariate(rules, kind, h, u, v)
        else:
            factor, (typical, until, final) = 1.0, rules.features[clock, f, 5:]
            if typical:
                factor = typical / (max(state.total[h], 1.0) if time <= until else final)
            value = math.log(1.0 + min(factor * _statistic(rules, state, kind, h, cap / factor, u, v, edge, time), cap))
        state.spell_x[spell, f + 1] = (value - rules.features[clock, f, 3]) / rules.features[clock, f, 4]
    return spell


@kernel
def open_first_spells(rules: Rules, state: State) -> None:
    """Open the spell that an activity clock has before a node's first event."""
    for clock in range(len(rules.clocks)):
        if rules.clocks[clock, 0] == Trigger.ACTIVITY:
            for u in range(len(rules.side)):
                if state.node_spell[u, clock] < 0:
                    state.node_spell[u, clock] = open_spell(rules, state, clock, u, -1, -1, LONG_AGO)


@inlined
def _move_to_front(node: np.ndarray, edges: np.ndarray, u: int, edge: int, is_new: bool) -> None:
    head = node[u, HEAD]
    if head == edge:
        return
    if not is_new:
        edges[edges[edge, PREVIOUS], NEXT] = edges[edge, NEXT]
        if edges[edge, NEXT] >= 0:
            edges[edges[edge, NEXT], PREVIOUS] = edges[edge, PREVIOUS]
    edges[edge, NEXT] = head
    if head >= 0:
        edges[head, PREVIOUS] = edge
    node[u, HEAD] = edge


@inlined
def _age_node(rules: Rules, state: State, u: int, time: float) -> None:
    elapsed = time - state.node_time[u, DEGREE]
    if elapsed > 0:
        state.node[u, INCOMING_SIZE] = 0
        state.node_time[u, DEGREE] = time
        for h in range(len(rules.decay)):
            factor = math.exp(-rules.decay[h] * elapsed)
            for way in range(4):
                state.node_sum[u, h, way] *= factor


@kernel
def _record(rules: Rules, state: State, u: int, v: int, time: float, size: int) -> None:
    """Add the event u→v. An undirected event is recorded both ways, and each adds to its source's degree only."""
    edge = find_edge(state.lookup, u, v)
    is_new = edge < 0
    if is_new:
        first = state.sizes[N_EDGES]
        state.sizes[N_EDGES] += 2
        key = (np.int64(min(u, v)) << 32) + max(u, v) + 1
        slot = _slot(state.lookup, key)
        state.lookup[slot, 0], state.lookup[slot, 1] = key, first
        edge = first + (u > v)
        state.edge[edge, OTHER], state.edge[edge ^ 1, OTHER] = v, u
        for end in range(first, first + 2):
            state.edge_time[end] = LONG_AGO
            for clock in range(len(rules.clocks)):
                state.edge_spell[end, clock] = -1
        state.node[u, CONTACTS] += u != v
        state.node[v, CONTACTS] += u != v
    _move_to_front(state.node, state.edge, u, edge, is_new)
    if u != v:
        _move_to_front(state.node, state.edge, v, edge ^ 1, is_new)
    _age_node(rules, state, u, time)
    _age_node(rules, state, v, time)
    since_pair, since_any = time - pair_time(state.edge_time, edge), time - state.total[-1]
    logged = state.sizes[N_LOGGED]
    if since_pair > 0 and not is_new:
        state.edge_pace[edge & ~1] = 1 / since_pair
    for h in range(len(rules.decay)):
        factor = 0.0 if is_new else math.exp(-rules.decay[h] * since_pair)
        state.edge_sum[edge, h] = state.edge_sum[edge, h] * factor + 1.0
        state.edge_sum[edge ^ 1, h] *= factor
        state.node_sum[u, h, OUT] += 1.0
        state.node_sum[v, h, IN] += 1.0
        state.node_sum[u, h, DEGREE] += 1.0
        state.node_sum[v, h, DEGREE] += rules.directed and u != v
        state.node_sum[u, h, LATEST] += 1.0 - factor
        state.node_sum[v, h, LATEST] += (1.0 - factor) * (u != v)
        state.total[h] = state.total[h] * math.exp(-rules.decay[h] * since_any) + 1.0
        if len(state.log):
            state.log_weight[logged, h] = math.log(state.total[h]) + rules.decay[h] * time
    if len(state.log):
        state.log[logged, 0], state.log[logged, 1] = u, v
        state.sizes[N_LOGGED] += 1
    state.total[-1] = state.edge_time[edge] = state.node_time[u, OUT] = state.node_time[v, IN] = time
    state.edge[edge, SIZE] = state.node[u, LAST_SIZE] = size
    state.node[v, INCOMING_SIZE] = max(state.node[v, INCOMING_SIZE], size)


@kernel
def _restart(rules: Rules, state: State, clock: int, u: int, v: int, edge: int, time: float) -> None:
    """Close the clock's spell on the half-edge (or on the node u), and open the next if the trigger says so."""
    trigger = rules.clocks[clock, 0]
    live, key = (state.node_spell, u) if edge < 0 else (state.edge_spell, edge)
    spell = live[key, clock]
    if spell >= 0:
        if state.spell_time[spell, 0] == time:  # one spell per timestamp
            return
        state.spell_time[spell, 1] = time
    if trigger == Trigger.DYAD or trigger == Trigger.ACTIVITY:
        opens = True
    elif edge >= 0:
        opens = (rules.directed and state.edge_time[edge ^ 1] == time) == (trigger == Trigger.REPLY)
    else:
        opens = (state.node_time[u, OUT] == time) == (trigger == Trigger.SENDING)
    live[key, clock] = open_spell(rules, state, clock, u, v, edge, time) if opens else -1


@kernel
def advance(rules: Rules, state: State, events: np.ndarray, first: int, stop: int, restart: bool) -> None:
    """Take in ``events[first:stop]``, sorted rows of (source, target, time) that share one timestamp."""
    time, message_end, size = events[first, 2], first, 1
    for row in range(first, stop):
        u, v = int(events[row, 0]), int(events[row, 1])
        if row == message_end and rules.directed:
            while message_end < stop and events[message_end, 0] == u:
                message_end += 1
            size = message_end - row
        _record(rules, state, u, v, time, size)
        if not rules.directed and u != v:
            _record(rules, state, v, u, time, size)
    for row in range(first, stop if restart else first):
        u, v = int(events[row, 0]), int(events[row, 1])
        edge = find_edge(state.lookup, u, v)
        for clock in range(len(rules.clocks)):
            trigger = rules.clocks[clock, 0]
            if trigger >= Trigger.SENDING:
                _restart(rules, state, clock, u, -1, -1, time)
                _restart(rules, state, clock, v, -1, -1, time)
            else:
                _restart(rules, state, clock, u, v, edge, time)
                if trigger != Trigger.DYAD and rules.directed and not rules.bipartite and u != v:
                    _restart(rules, state, clock, v, u, edge ^ 1, time)
