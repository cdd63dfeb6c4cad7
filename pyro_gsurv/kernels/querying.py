"""Advances the compiled history through a log, and answers queries on the way."""

from __future__ import annotations

import math
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.advancing import advance
from pyro_gsurv.kernels.barring import Barred, lift, seek
from pyro_gsurv.kernels.compiling import kernel
from pyro_gsurv.kernels.partners import mixture_row, shares
from pyro_gsurv.kernels.references import by_reference
from pyro_gsurv.kernels.state import Schema, State, dyad_edge, find_edge, n_candidates
from pyro_gsurv.kernels.statistics import statistic


@by_reference
class Lookups(NamedTuple):
    """What the history knew at each query."""

    spell: np.ndarray  # (queries, clocks, 2): the open spell of the dyad or its source, and of its target; or -1
    shares: np.ndarray  # (queries, roles, 2, pools): each pool's share of the partner, and its sum over all partners
    reach: np.ndarray  # (queries, rules, sizes): the source's expected number of distinct partners in Poisson draws
    statistics: np.ndarray  # (queries, statistics)


class Detail(IntEnum):
    """What a query asks for, besides its open spells and statistics."""

    NOTHING = auto()
    SHARES = auto()
    REACH = auto()


@by_reference
class BroadcastRules(NamedTuple):
    """The partner rules whose reach is wanted."""

    weights: np.ndarray  # (rules, pools)
    sizes: np.ndarray  # mean numbers of draws


@kernel
def query(
    schema: Schema,
    state: State,
    log: np.ndarray,
    first: int,
    stop: int,
    restart: bool,
    queries: np.ndarray,
    seen: np.ndarray,
    detail: np.ndarray,
    pools: np.ndarray,
    barred: Barred,
    rules: BroadcastRules,
    path_ends: np.ndarray,
    rows: np.ndarray,
    out: Lookups,
) -> None:
    """Advance through ``log[first:stop]``, answering query q just after the first ``seen[q]`` events."""
    picker = -1  # whose paths `path_ends` holds
    for q in range(len(queries) + 1):
        goal = seen[q] if q < len(queries) else stop
        while first < goal:
            last = first + 1
            while last < goal and log[last].time == log[first].time:
                last += 1
            if len(barred.lost):
                lift(schema, state, pools, barred, log[first:last], False)
            advance(schema, state, log, first, last, restart)
            if len(barred.lost):
                lift(schema, state, pools, barred, log[first:last], True)
            first, picker = last, -1
        if q == len(queries):
            break
        u, v, time = queries[q].source, queries[q].target, queries[q].time
        edge = dyad_edge(schema, state, u, v)
        for clock in range(len(schema.clocks)):
            if schema.clocks[clock].on_nodes:
                out.spell[q, clock, 0] = state.node_spell[u, clock]
                out.spell[q, clock, 1] = state.node_spell[v, clock]
            elif edge >= 0:
                out.spell[q, clock, 0] = state.edge_spell[edge, clock]
        for k in range(len(schema.current)):
            out.statistics[q, k] = statistic(
                schema, state, schema.current[k], u, v, find_edge(state.lookup, u, v), time
            )
        if len(barred.lost) and detail[q] == Detail.SHARES:
            seek(schema, state, pools, barred, time)
        for role in range(out.shares.shape[1] if detail[q] == Detail.SHARES else 0):
            own, other = (v, u) if role else (u, v)
            found = out.shares[q, role]
            shares(schema, state, pools, barred, own, other, role, time, path_ends, rows[0], own == picker, found)
            picker = own
        for rule in range(len(rules.weights) if detail[q] == Detail.REACH else 0):
            mixture_row(schema, state, pools, rules.weights[rule], u, time, path_ends, rows)
            picker = -1
            for j in range(len(rules.sizes)):
                for w in schema.candidates[1][: n_candidates(schema, 1, time)]:
                    out.reach[q, rule, j] -= math.expm1(-rules.sizes[j] * rows[0, w])
