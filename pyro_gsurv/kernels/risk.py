"""Who can start an event at some time: the compiled twin of `design/availability.py`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyro_gsurv.kernels.compiling import helper
from pyro_gsurv.kernels.state import CONTACTS, Schema, State, find_edge, n_candidates, position_in, rank

ON_GRID = 1e-6  # a duration this share of a tick past a whole number of ticks is there by rounding
ROUNDING = 1e-15  # of a sum of two times, relative to their size


def busy_until(time: Any, duration: Any, tick: float, rest: float) -> Any:
    """The dyad of an event is at risk again just after this time: from its end, and a `rest` after that."""
    if tick:
        ticks = np.ceil((duration + rest) / tick - ON_GRID) - 1
        return np.maximum(time, (np.rint(time / tick) + ticks) * tick)
    return np.maximum(time, time + duration - ROUNDING * (np.abs(time) + duration))


compiled_busy_until = helper(busy_until)


@helper
def _gap_end(lows: np.ndarray, highs: np.ndarray, time: float) -> float:
    """The end of the interval (low, high] that holds the time, or minus infinity."""
    last = rank(lows, time) - 1
    return highs[last] if last >= 0 and time <= highs[last] else -np.inf


@helper
def _return_time(schema: Schema, u: int, time: float) -> float:
    if time <= schema.presence[u, 0]:
        return schema.presence[u, 0]
    if time > schema.presence[u, 1]:
        return np.inf
    if not len(schema.away[0]):
        return -np.inf
    own = slice(schema.away_offsets[u], schema.away_offsets[u + 1])
    return _gap_end(schema.away[0][own], schema.away[1][own], time)


@helper
def barred_until(schema: Schema, state: State, u: int, v: int, time: float) -> float:
    """Until when u→v, or the node u if v is -1, is unwatched, absent or busy. Minus infinity if it is not now."""
    until, time = -np.inf, time - schema.slack
    if len(schema.unwatched[0]):
        until = _gap_end(schema.unwatched[0], schema.unwatched[1], time)
    if len(schema.absences):
        until = max(until, _return_time(schema, u, time), _return_time(schema, v, time) if v >= 0 else -np.inf)
    if schema.lasts and v >= 0:
        edge = find_edge(state.lookup, u, v)
        if edge >= 0 and state.edge_time[edge] < time <= state.edge_busy[edge]:
            until = max(until, state.edge_busy[edge])
    return until


@helper
def at_risk(schema: Schema, state: State, u: int, v: int, time: float) -> bool:
    if (u == v and not schema.self_loops) or (schema.bipartite and schema.side[u] >= schema.side[v]):
        return False
    if not schema.restricted:
        return True
    if schema.has_pairs and position_in(schema.allowed, u * len(schema.side) + v) < 0:
        return False
    return barred_until(schema, state, u, v, time) == -np.inf


@helper
def may_pick(schema: Schema, state: State, u: int, v: int, role: int, time: float) -> bool:
    """The picker u is the source if `role` is 0, and the target if it is 1."""
    return at_risk(schema, state, v if role else u, u if role else v, time)


@helper
def n_present(schema: Schema, role: int, time: float) -> int:
    """How many of the candidates for a source (0) or a target (1) have joined and are present."""
    time -= schema.slack
    return rank(schema.arrivals[role], time) - rank(schema.departures[role], time)


@helper
def can_act(schema: Schema, state: State, u: int, role: int, time: float) -> bool:
    """Whether the node is at risk with some partner."""
    if schema.bipartite and schema.side[u] != role:
        return False
    if schema.restricted and barred_until(schema, state, u, np.int64(-1), time) > -np.inf:
        return False
    if not schema.has_pairs and n_present(schema, 1 - role, time) > 1 + schema.lasts * state.node[u, CONTACTS]:
        return True
    for v in schema.candidates[1 - role][: n_candidates(schema, 1 - role, time)]:  # noqa: SIM110  (it is compiled)
        if may_pick(schema, state, u, v, role, time):
            return True
    return False
