"""The pools of partners that a rule mixes: who is in each, and with what weight."""

from __future__ import annotations

import math

import numpy as np

from pyro_gsurv.kernels.codes import APPROACHED, IN, LATEST, OPENED, OUT, Pool
from pyro_gsurv.kernels.compiling import helper
from pyro_gsurv.kernels.state import (
    CONTACTS,
    HEAD,
    NEXT,
    OTHER,
    RECENT,
    Schema,
    State,
    pair_time,
    reverse,
)
from pyro_gsurv.kernels.statistics import degree, traffic

MAX_PATHS = RECENT**2
BIPARTITE_WIDTH = 4  # of a path's second and third steps, so that three steps also give at most MAX_PATHS


@helper
def of_contacts(pool: int) -> bool:
    """Whether a pool holds only the picker's own contacts."""
    of_events = pool == Pool.SENT or pool == Pool.RECEIVED or pool == Pool.RECENT
    return of_events or _of_openings(pool) or pool == Pool.PRESENT


@helper
def _of_openings(pool: int) -> bool:
    return pool == Pool.OPENED or pool == Pool.APPROACHED


@helper
def of_degrees(pool: int) -> bool:
    return pool == Pool.ACTIVE or pool == Pool.POPULAR


@helper
def _way(pool: int) -> int:
    """The nodes' decayed sum that a pool is made of."""
    if pool == Pool.RECENT:
        return LATEST
    if _of_openings(pool):
        return OPENED if pool == Pool.OPENED else APPROACHED
    return OUT if pool == Pool.SENT or pool == Pool.ACTIVE else IN


@helper
def pool_degree(schema: Schema, state: State, pool: int, h: int, u: int, time: float) -> float:
    return degree(schema, state, u, h, _way(pool), time)


@helper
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


@helper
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


@helper
def reach(state: State, pool: int, u: int) -> int:
    """How many of u's half-edges, from the most recent, a pool of its own contacts can hold."""
    return RECENT if pool == Pool.PRESENT else state.node[u, CONTACTS] + 1


@helper
def _present_weight(schema: Schema, state: State, h: int, u: int, time: float) -> float:
    total, edge = 0.0, state.node[u, HEAD]
    for _ in range(RECENT):
        if edge >= 0:
            total += contact_weight(schema, state, Pool.PRESENT.value, h, u, edge, time)
            edge = state.edge[edge, NEXT]
    return total


@helper
def total_weight(schema: Schema, state: State, pool: int, h: int, u: int, time: float) -> float:
    """The sum of a decayed pool's weights over all nodes."""
    if of_degrees(pool):
        return traffic(schema, state, h, time)
    if pool != Pool.PRESENT:
        return pool_degree(schema, state, pool, h, u, time)
    return _present_weight(schema, state, h, u, time)


@helper
def divisor(is_counted: int, total: float) -> float:
    """What turns a decayed pool's weights, which have this sum, into its shares."""
    return 1.0 if is_counted else 1.0 + total
