"""Compiled partner rules: how much each pool favours a partner.

A rule with weights w gives partner v the probability ``w @ share(v) / sum(w @ share(x) for x at risk)``. `pools` has
one row (pool, half-life, whether it is counted) per weight. The picker is the source if `role` is 0, and the target if
it is 1.
"""

from __future__ import annotations

import math

import numpy as np

from pyro_gsurv.kernels.codes import APPROACHED, IN, LATEST, OPENED, OUT, Pool
from pyro_gsurv.kernels.compiling import inlined, kernel
from pyro_gsurv.kernels.state import (
    CONTACTS,
    HEAD,
    NEXT,
    OTHER,
    RECENT,
    Schema,
    State,
    at_risk,
    find_edge,
    n_candidates,
    pair_time,
    position_in,
    reverse,
)
from pyro_gsurv.kernels.statistics import degree, traffic

MAX_PATHS = RECENT**2
BIPARTITE_WIDTH = 4  # of a path's second and third steps, so that three steps also give at most MAX_PATHS


@inlined
def of_contacts(pool: int) -> bool:
    """Whether a pool holds only the picker's own contacts."""
    of_events = pool == Pool.SENT or pool == Pool.RECEIVED or pool == Pool.RECENT
    return of_events or _of_openings(pool) or pool == Pool.PRESENT


@inlined
def _of_openings(pool: int) -> bool:
    return pool == Pool.OPENED or pool == Pool.APPROACHED


@inlined
def of_degrees(pool: int) -> bool:
    return pool == Pool.ACTIVE or pool == Pool.POPULAR


@inlined
def _way(pool: int) -> int:
    """The nodes' decayed sum that a pool is made of."""
    if pool == Pool.RECENT:
        return LATEST
    if _of_openings(pool):
        return OPENED if pool == Pool.OPENED else APPROACHED
    return OUT if pool == Pool.SENT or pool == Pool.ACTIVE else IN


@inlined
def may_pick(schema: Schema, u: int, v: int, role: int, time: float) -> bool:
    return at_risk(schema, v, u, time) if role else at_risk(schema, u, v, time)


@kernel
def list_path_ends(schema: Schema, state: State, u: int, path_ends: np.ndarray) -> int:
    """List the far end of each path through recent contacts: two steps, or three (16, 4 and 4 wide) if bipartite."""
    n, first, width = 0, state.node[u, HEAD], BIPARTITE_WIDTH if schema.bipartite else RECENT
    for _ in range(RECENT):
        if first < 0:
            break
        a = state.edge[first, OTHER]
        second = state.node[a, HEAD]
        for _ in range(width):
            if second < 0 or a == u:
                break
            b = state.edge[second, OTHER]
            third = state.node[b, HEAD] if schema.bipartite and b != u else -1
            if not schema.bipartite and b != u and b != a:
                path_ends[n] = b
                n += 1
            for _ in range(width):
                if third < 0:
                    break
                if state.edge[third, OTHER] != a:
                    path_ends[n] = state.edge[third, OTHER]
                    n += 1
                third = state.edge[third, NEXT]
            second = state.edge[second, NEXT]
        first = state.edge[first, NEXT]
    return n


@inlined
def contact_weight(schema: Schema, state: State, pool: int, h: int, u: int, edge: int, time: float) -> float:
    """The weight of one of u's half-edges in a pool of its own contacts."""
    v = state.edge[edge, OTHER]
    if pool == Pool.PRESENT:
        return math.exp(-schema.decay[h] * (time - state.node_time[v, OUT])) if v != u else 0.0
    weight = math.exp(-schema.decay[h] * (time - pair_time(state.edge_time, edge)))
    if pool == Pool.RECENT:
        return weight
    backwards = (pool == Pool.RECEIVED or pool == Pool.APPROACHED) and v != u  # a self-loop goes both ways
    sums = state.edge_openings if _of_openings(pool) else state.edge_sum
    return weight * sums[reverse(edge) if backwards else edge, h]


@inlined
def _reach(state: State, pool: int, u: int) -> int:
    """How many of u's half-edges, from the most recent, a pool of its own contacts can hold."""
    return RECENT if pool == Pool.PRESENT else state.node[u, CONTACTS] + 1


@kernel
def total_weight(schema: Schema, state: State, pool: int, h: int, u: int, time: float) -> float:
    """The sum of a decayed pool's weights over all nodes."""
    if of_degrees(pool):
        return traffic(schema, state, h, time)
    if pool != Pool.PRESENT:
        return degree(schema, state, u, h, _way(pool), time)
    total, edge = 0.0, state.node[u, HEAD]
    for _ in range(RECENT):
        if edge >= 0:
            total += contact_weight(schema, state, pool, h, u, edge, time)
            edge = state.edge[edge, NEXT]
    return total


@inlined
def divisor(is_counted: int, total: float) -> float:
    """What turns a decayed pool's weights, which have this sum, into its shares."""
    return 1.0 if is_counted else 1.0 + total


@inlined
def _is_recent(state: State, u: int, wanted: int) -> bool:
    edge = state.node[u, HEAD]
    for _ in range(RECENT - 1):
        if edge >= 0 and edge != wanted:
            edge = state.edge[edge, NEXT]
    return edge == wanted


@kernel
def share_row(
    schema: Schema,
    state: State,
    key: np.ndarray,
    u: int,
    role: int,
    time: float,
    path_ends: np.ndarray,
    row: np.ndarray,
) -> None:
    """Fill `row` with one pool's share of every node, whether at risk or not. `key` is a row of `pools`."""
    pool, h = key[0], key[1]
    for v in range(len(row)):
        row[v] = 0.0
    if pool == Pool.UNIFORM:
        share = 1.0 / max(n_candidates(schema, 1 - role, time), 1)
        for v in range(len(row)):
            row[v] = share
    elif pool == Pool.FRIENDS:
        n = list_path_ends(schema, state, u, path_ends)
        for i in range(n):
            row[path_ends[i]] += 1.0 / (1 + n)
    elif of_contacts(pool):
        edge, scale = state.node[u, HEAD], 1.0 / divisor(key[2], total_weight(schema, state, pool, h, u, time))
        for _ in range(_reach(state, pool, u)):
            if edge >= 0:
                row[state.edge[edge, OTHER]] = scale * contact_weight(schema, state, pool, h, u, edge, time)
                edge = state.edge[edge, NEXT]
    else:
        scale = 1.0 / divisor(key[2], total_weight(schema, state, pool, h, u, time))
        for v in range(len(row)):
            if v != u and state.node_sum[v, h, _way(pool)] > 0:
                row[v] = scale * degree(schema, state, v, h, _way(pool), time)


@kernel
def mixture_row(
    schema: Schema,
    state: State,
    pools: np.ndarray,
    weights: np.ndarray,
    u: int,
    time: float,
    path_ends: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Fill ``rows[0]`` with the probability that the source u picks each candidate. ``rows[1]`` is scratch."""
    row, total, role = rows[0], 0.0, np.int64(0)
    candidates = schema.candidates[1 - role][: n_candidates(schema, 1 - role, time)]
    for v in range(len(row)):
        row[v] = 0.0
    for k in range(len(pools)):
        if weights[k] > 0:
            share_row(schema, state, pools[k], u, role, time, path_ends, rows[1])
            for v in candidates:
                row[v] += weights[k] * rows[1, v]
    for v in candidates:
        if (schema.restricted or v == u) and not may_pick(schema, u, v, role, time):
            row[v] = 0.0
        total += row[v]
    for v in range(len(row) if total > 0 else 0):
        row[v] /= total


@kernel
def shares(
    schema: Schema,
    state: State,
    pools: np.ndarray,
    u: int,
    v: int,
    role: int,
    time: float,
    path_ends: np.ndarray,
    row: np.ndarray,
    repeated: bool,
    out: np.ndarray,
) -> None:
    """Fill ``out[0]`` with each pool's share of v, and ``out[1]`` with its sum over the partners at risk.

    `repeated` says that the last call had the same u and state, so that `path_ends` still holds its paths.
    """
    edge, candidates = (
        find_edge(state.lookup, u, v),
        schema.candidates[1 - role][: n_candidates(schema, 1 - role, time)],
    )
    for k in range(len(pools)):
        pool, h = pools[k, 0], pools[k, 1]
        own, total = 0.0, 0.0
        if pool == Pool.BASE:
            total = 1.0
        elif schema.restricted:
            share_row(schema, state, pools[k], u, role, time, path_ends, row)
            own = row[v]
            for w in candidates:
                if row[w] > 0 and may_pick(schema, u, w, role, time):
                    total += row[w]
        elif pool == Pool.UNIFORM:
            own = 1.0 / max(len(candidates), 1)
            total = 1.0 if schema.self_loops or position_in(candidates, u) < 0 else 1.0 - own
        elif pool == Pool.FRIENDS:
            if not repeated:
                path_ends[MAX_PATHS] = list_path_ends(schema, state, u, path_ends)
            paths, found = path_ends[MAX_PATHS], 0
            for i in range(paths):
                found += path_ends[i] == v
            own, total = found / (1 + paths), paths / (1 + paths)
        else:
            weight = total = total_weight(schema, state, pool, h, u, time)
            if of_contacts(pool):
                if edge >= 0 and (pool != Pool.PRESENT or _is_recent(state, u, edge)):
                    own = contact_weight(schema, state, pool, h, u, edge, time)
                loop = -1 if schema.self_loops else find_edge(state.lookup, u, u)
                if loop >= 0:  # a history may hold self-loops that the model does not
                    total -= contact_weight(schema, state, pool, h, u, loop, time)
            else:
                own = degree(schema, state, v, h, _way(pool), time) if u != v else 0.0
                total -= degree(schema, state, u, h, _way(pool), time)
                if schema.bipartite and (pool == Pool.POPULAR) == (role == 1):
                    total = 0.0
            own, total = own / divisor(pools[k, 2], weight), max(total, 0.0) / divisor(pools[k, 2], weight)
        if pool == Pool.UNIFORM and total == 0:  # v is no candidate yet, and nobody else is at risk
            total = own
        out[0, k], out[1, k] = own, total
