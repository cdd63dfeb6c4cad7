"""Compiled partner rules: how much each pool favours a partner.

A rule with weights w gives partner v the probability ``w @ share(v) / sum(w @ share(x) for x at risk)``. `pools` has
one row (pool, half-life, whether it is counted) per weight. The picker is the source if `role` is 0, and the target if
it is 1.
"""

from __future__ import annotations

import numpy as np

from pyro_gsurv.kernels.barring import Barred, barred_weight
from pyro_gsurv.kernels.codes import Pool
from pyro_gsurv.kernels.compiling import helper
from pyro_gsurv.kernels.pools import (
    MAX_PATHS,
    contact_weight,
    divisor,
    list_path_ends,
    of_contacts,
    pool_degree,
    reach,
    total_weight,
)
from pyro_gsurv.kernels.risk import may_pick, n_present
from pyro_gsurv.kernels.state import (
    HEAD,
    NEXT,
    OTHER,
    RECENT,
    Schema,
    State,
    find_edge,
    n_candidates,
    position_in,
)


@helper
def _is_recent(state: State, u: int, wanted: int) -> bool:
    edge = state.node[u, HEAD]
    for _ in range(RECENT - 1):
        if edge >= 0 and edge != wanted:
            edge = state.edge[edge, NEXT]
    return edge == wanted


@helper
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
        for _ in range(reach(state, pool, u)):
            if edge >= 0:
                row[state.edge[edge, OTHER]] = scale * contact_weight(schema, state, pool, h, u, edge, time)
                edge = state.edge[edge, NEXT]
    else:
        scale = 1.0 / divisor(key[2], total_weight(schema, state, pool, h, u, time))
        for v in range(len(row)):
            if v != u and state.node[v, HEAD] >= 0:
                row[v] = scale * pool_degree(schema, state, pool, h, v, time)


@helper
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
        if (schema.restricted or v == u) and not may_pick(schema, state, u, v, role, time):
            row[v] = 0.0
        total += row[v]
    for v in range(len(row) if total > 0 else 0):
        row[v] /= total


@helper
def shares(
    schema: Schema,
    state: State,
    pools: np.ndarray,
    barred: Barred,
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
    may_bar = (schema.lasts or len(schema.absences) > 0) and not schema.has_pairs
    for k in range(len(pools)):
        pool, h = pools[k, 0], pools[k, 1]
        own, total, unit = 0.0, 0.0, 0.0  # the last is the share of a weight of 1
        if pool == Pool.BASE:
            total = 1.0
        elif schema.has_pairs:
            share_row(schema, state, pools[k], u, role, time, path_ends, row)
            own = row[v]
            for w in candidates:
                if row[w] > 0 and may_pick(schema, state, u, w, role, time):
                    total += row[w]
        elif pool == Pool.UNIFORM:
            own = unit = 1.0 / max(len(candidates), 1)
            is_counted = not schema.self_loops and position_in(candidates, u) >= 0
            total = (n_present(schema, 1 - role, time) - is_counted) * unit
        elif pool == Pool.FRIENDS:
            if not repeated:
                path_ends[MAX_PATHS] = list_path_ends(schema, state, u, path_ends)
            paths, found = path_ends[MAX_PATHS], 0
            for i in range(paths):
                found += path_ends[i] == v
            own, total, unit = found / (1 + paths), paths / (1 + paths), 1 / (1 + paths)
        else:
            weight = total = total_weight(schema, state, pool, h, u, time)
            if of_contacts(pool):
                if edge >= 0 and (pool != Pool.PRESENT or _is_recent(state, u, edge)):
                    own = contact_weight(schema, state, pool, h, u, edge, time)
                loop = -1 if schema.self_loops else find_edge(state.lookup, u, u)
                if loop >= 0:  # a history may hold self-loops that the model does not
                    total -= contact_weight(schema, state, pool, h, u, loop, time)
            else:
                own = pool_degree(schema, state, pool, h, v, time) if u != v else 0.0
                total -= pool_degree(schema, state, pool, h, u, time)
                if schema.bipartite and (pool == Pool.POPULAR) == (role == 1):
                    total = 0.0
            unit = 1 / divisor(pools[k, 2], weight)
            own, total = own * unit, max(total, 0.0) * unit
        if may_bar and pool != Pool.BASE:
            total = max(total - unit * barred_weight(schema, state, pools, k, barred, u, role, time, path_ends), 0.0)
        if pool == Pool.UNIFORM and total < own:  # v is no candidate yet, and nobody else is at risk
            total = own
        out[0, k], out[1, k] = own, total
