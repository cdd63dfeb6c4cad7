"""The weight that partners who are absent or busy have in each pool, without a visit to every node.

A node that leaves is *barred*: its weights are added to what its contacts, and the whole network, have lost. They are
taken back when it returns. Busy partners are few and recent, so a picker looks for them among its latest contacts.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.codes import BUSY, LONGEST, Pool
from pyro_gsurv.kernels.compiling import helper
from pyro_gsurv.kernels.pools import MAX_PATHS, contact_weight, of_contacts, of_degrees, pool_degree
from pyro_gsurv.kernels.references import by_reference
from pyro_gsurv.kernels.state import HEAD, NEXT, OTHER, RECENT, Schema, State, pair_time, reverse


@by_reference
class Barred(NamedTuple):
    position: np.ndarray  # (1,): how many of the schema's `absences` have been taken in
    is_absent: np.ndarray  # (nodes,): 1 or 0, and -1 while it is lifted
    lost: np.ndarray  # (nodes + 1, pools): by picker, and last for the pools of degrees
    time: np.ndarray  # (nodes + 1,): to which each row has decayed


@helper
def _lost(schema: Schema, pools: np.ndarray, barred: Barred, row: int, k: int, time: float) -> float:
    weight = barred.lost[row, k]
    return weight * math.exp(-schema.decay[pools[k, 1]] * (time - barred.time[row])) if weight else 0.0


@helper
def _shift(schema: Schema, state: State, pools: np.ndarray, barred: Barred, w: int, sign: float) -> None:
    """Add the weights of the node w to what is lost, or take them back."""
    now, edge = state.total[-1], state.node[w, HEAD]
    for k in range(len(pools)):
        if of_degrees(pools[k, 0]):
            weight = pool_degree(schema, state, pools[k, 0], pools[k, 1], w, now)
            barred.lost[-1, k] = _lost(schema, pools, barred, -1, k, now) + sign * weight
    barred.time[-1] = now
    while edge >= 0:
        u = state.edge[edge, OTHER]
        for k in range(len(pools) if u != w else 0):
            if of_contacts(pools[k, 0]) and pools[k, 0] != Pool.PRESENT:
                weight = contact_weight(schema, state, pools[k, 0], pools[k, 1], u, reverse(edge), now)
                barred.lost[u, k] = _lost(schema, pools, barred, u, k, now) + sign * weight
        barred.time[u] = now if u != w else barred.time[u]
        edge = state.edge[edge, NEXT]


@helper
def seek(schema: Schema, state: State, pools: np.ndarray, barred: Barred, time: float) -> None:
    """Bar the nodes that are absent at this time, and no others. It may be earlier than the last."""
    changes, time = schema.absences, time - schema.slack
    while True:
        i = barred.position[0]
        if i < len(changes) and changes[i].time < time:
            barred.position[0] += 1
        elif i and changes[i - 1].time >= time:
            barred.position[0] = i = i - 1
        else:
            return
        w = changes[i].source
        barred.is_absent[w] = 1 - barred.is_absent[w]
        _shift(schema, state, pools, barred, w, 1.0 if barred.is_absent[w] else -1.0)


@helper
def lift(schema: Schema, state: State, pools: np.ndarray, barred: Barred, events: np.ndarray, is_done: bool) -> None:
    """Events change the weights of their nodes. So those that are barred are taken back first, and added again."""
    for event in events:
        for w in (event.source, event.target):
            if barred.is_absent[w] == (-1 if is_done else 1):
                barred.is_absent[w] = -barred.is_absent[w]
                _shift(schema, state, pools, barred, w, 1.0 if is_done else -1.0)


@helper
def barred_weight(
    schema: Schema,
    state: State,
    pools: np.ndarray,
    k: int,
    barred: Barred,
    u: int,
    role: int,
    time: float,
    path_ends: np.ndarray,
) -> float:
    """Of the picker's absent and busy partners in pool k: for friends their paths, and for uniform the busy ones."""
    pool, h, weight = pools[k, 0], pools[k, 1], 0.0
    if len(barred.lost) and pool == Pool.FRIENDS:
        for w in path_ends[: path_ends[MAX_PATHS]]:
            weight += barred.is_absent[w]
    elif len(barred.lost) and pool != Pool.PRESENT:
        weight = _lost(schema, pools, barred, len(barred.lost) - 1 if of_degrees(pool) else u, k, time)
    edge, place, moment = state.node[u, HEAD], 0, time - schema.slack
    earliest = moment - state.node_time[u, LONGEST] if moment <= state.node_time[u, BUSY] else np.inf
    while edge >= 0 and (place < RECENT if pool == Pool.PRESENT else pair_time(state.edge_time, edge) >= earliest):
        w = state.edge[edge, OTHER]
        own = reverse(edge) if role and w != u else edge
        is_absent = len(barred.lost) > 0 and barred.is_absent[w] > 0
        is_busy = state.edge_time[own] < moment <= state.edge_busy[own]
        if pool == Pool.PRESENT:
            weight += contact_weight(schema, state, pool, h, u, edge, time) if is_absent or is_busy else 0.0
        elif is_busy and not is_absent and (w != u or schema.self_loops):
            if of_contacts(pool):
                weight += contact_weight(schema, state, pool, h, u, edge, time)
            elif of_degrees(pool):
                weight += pool_degree(schema, state, pool, h, w, time) if w != u else 0.0
            elif pool == Pool.FRIENDS:
                for end in path_ends[: path_ends[MAX_PATHS]]:
                    weight += end == w
            else:
                weight += 1.0
        edge, place = state.edge[edge, NEXT], place + 1
    return weight
