"""Draws a partner from a mixture of pools, in a simulation."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.codes import Pool
from pyro_gsurv.kernels.compiling import helper, kernel
from pyro_gsurv.kernels.covariates import covariate
from pyro_gsurv.kernels.pools import (
    contact_weight,
    divisor,
    list_path_ends,
    of_contacts,
    of_degrees,
    total_weight,
)
from pyro_gsurv.kernels.references import by_reference
from pyro_gsurv.kernels.risk import at_risk, may_pick
from pyro_gsurv.kernels.state import HEAD, N_LOGGED, NEXT, OTHER, Schema, State, n_candidates, rank

IN_PYTHON = -2  # in place of a partner: the base pool must be drawn from in Python
MAX_TRIES = 5000  # of rejection sampling, which by then has cost as much as a return to Python
OWN, GIVEN_BEFORE, GIVEN_AFTER = range(3)  # the parts of a pool


@by_reference
class BasePool(NamedTuple):
    """The paper's base rate, to draw from by rejection. `levels` is empty if the rate has another formula."""

    sending: np.ndarray
    receiving: np.ndarray
    position: np.ndarray  # (nodes, dimensions)
    covariates: np.ndarray  # of STATISTIC. They do not change.
    effects: np.ndarray
    ceiling: np.ndarray  # for each source, the most that the covariates add
    levels: np.ndarray  # the running sum of exp(receiving) over the candidates
    loops: np.ndarray  # the rate of each self-loop


@by_reference
class GivenContacts(NamedTuple):
    """A log's events by node and then by time, each listed at both its ends, for the pools that are given them."""

    first: np.ndarray  # (nodes + 1,): where each node's rows begin
    partner: np.ndarray
    time: np.ndarray
    row: np.ndarray  # for each pool its row below, or -1
    before: np.ndarray  # (given pools, rows): the decayed weight of the node's rows up to this one
    after: np.ndarray  # and from this one on


@kernel
def decayed_sums(owner: np.ndarray, time: np.ndarray, weight: np.ndarray, decay: float, out: np.ndarray) -> None:
    """The running sum of the weights within each run of one owner, decayed to each row's time."""
    for i in range(len(time)):
        out[i] = weight[i]
        if i and owner[i] == owner[i - 1]:
            out[i] += out[i - 1] * math.exp(-decay * abs(time[i] - time[i - 1]))


@helper
def _from_base(schema: Schema, state: State, base: BasePool, u: int, time: float, rng: np.random.Generator) -> int:
    """Propose by receptivity alone, and accept by the rest of the rate."""
    for _ in range(MAX_TRIES if len(base.levels) else 0):
        bound = math.exp(base.sending[u] + base.ceiling[u])
        level = rng.random() * (base.levels[-1] + base.loops[u] / bound)
        is_loop = level >= base.levels[-1]
        v = u if is_loop else schema.candidates[1][rank(base.levels, level)]
        if is_loop != (v == u) or not at_risk(schema, state, u, v, time):
            continue
        if is_loop:
            return v
        square, predictor = 0.0, base.sending[u] + base.receiving[v]
        for d in range(base.position.shape[1]):
            square += (base.position[u, d] - base.position[v, d]) ** 2
        for c in range(len(base.effects)):
            row = base.covariates[c]
            predictor += base.effects[c] * covariate(schema.covariates, row.code, row.column, u, v, time)
        if rng.random() * bound * math.exp(base.receiving[v]) < math.log1p(math.exp(predictor - math.sqrt(square))):
            return v
    return IN_PYTHON


@helper
def _given_weight(sums: np.ndarray, times: np.ndarray, i: int, decay: float, time: float) -> float:
    return sums[i] * math.exp(-decay * abs(time - times[i]))


@helper
def _from_given(
    sums: np.ndarray, times: np.ndarray, near: int, far: int, decay: float, time: float, share: float
) -> int:
    """The row, from `far` to `near`, at which the weights as of `time` reach this share of their sum."""
    level = share * _given_weight(sums, times, near, decay, time)
    step = 1 if far < near else -1
    while far != near:
        middle = far + step * (abs(near - far) // 2)
        if _given_weight(sums, times, middle, decay, time) <= level:
            far = middle + step
        else:
            near = middle
    return near


@helper
def _from_history(
    schema: Schema,
    state: State,
    pool: int,
    h: int,
    u: int,
    time: float,
    path_ends: np.ndarray,
    rng: np.random.Generator,
) -> int:
    """A draw from a pool of the history, or -1 for the part of its share that belongs to nobody."""
    if pool == Pool.FRIENDS:
        n = list_path_ends(schema, state, u, path_ends)
        i = int(rng.random() * (n + 1))
        return path_ends[i] if i < n else -1
    if of_contacts(pool):
        v, level, edge = -1, rng.random() * total_weight(schema, state, pool, h, u, time), state.node[u, HEAD]
        while edge >= 0 and v < 0:
            level -= contact_weight(schema, state, pool, h, u, edge, time)
            v = state.edge[edge, OTHER] if level < 0 else -1
            edge = state.edge[edge, NEXT]
        return v
    last = state.sizes[N_LOGGED] - 1
    event = rank(state.log_weight[:last, h], state.log_weight[last, h] - rng.standard_exponential())
    v = state.log[event, 0] if pool == Pool.ACTIVE else state.log[event, 1]
    return v if v != u else -1


@helper
def draw_partner(
    schema: Schema,
    state: State,
    pools: np.ndarray,
    weights: np.ndarray,
    openness: float,
    base: BasePool,
    given: GivenContacts,
    u: int,
    role: int,
    time: float,
    path_ends: np.ndarray,
    levels: np.ndarray,
    rng: np.random.Generator,
) -> int:
    """Draw from the mixture over all nodes until the partner is at risk. The uniform or base pool makes that end.

    `openness` multiplies the weights of the pools that hold strangers. A pool that is given a log's events counts those
    too, before and after `time`, over the same divisor as its own. They take their share from the strangers and the
    given pools' own events alike, and leave the other contacts' as it is. `levels` is scratch, of shape (pools, 3).
    """
    lasting, added = 0.0, 0.0  # the weight of the pools that give way, and of the given events
    candidates = schema.candidates[1 - role][: n_candidates(schema, 1 - role, time)]
    first, stop = given.first[u], given.first[u + 1]
    later = first + rank(given.time[first:stop], time)
    for k in range(len(pools)):
        pool, decay, row = pools[k, 0], schema.decay[pools[k, 1]], given.row[k]
        own, before, after = 1.0, 0.0, 0.0
        weight = weights[k] if of_contacts(pool) else weights[k] * openness
        if (of_contacts(pool) or of_degrees(pool)) and weights[k] > 0:
            own = total_weight(schema, state, pool, pools[k, 1], u, time)
            weight /= divisor(pools[k, 2], own)
            if row >= 0 and later > first:
                before = _given_weight(given.before[row], given.time, later - 1, decay, time)
            if row >= 0 and later < stop:
                after = _given_weight(given.after[row], given.time, later, decay, time)
        levels[k, OWN], levels[k, GIVEN_BEFORE], levels[k, GIVEN_AFTER] = weight * own, weight * before, weight * after
        lasting += levels[k, OWN] if row >= 0 or not of_contacts(pool) else 0.0
        added += levels[k, GIVEN_BEFORE] + levels[k, GIVEN_AFTER]
    total = 0.0
    for k in range(len(pools)):
        gives_way = given.row[k] >= 0 or not of_contacts(pools[k, 0])
        for part in range(3):
            total += levels[k, part] * (lasting / (lasting + added) if gives_way else 1.0)
            levels[k, part] = total
    while True:
        k, level = 0, rng.random() * total
        while levels[k, GIVEN_AFTER] <= level and k < len(pools) - 1:
            k += 1
        pool, decay, row = pools[k, 0], schema.decay[pools[k, 1]], given.row[k]
        if pool == Pool.BASE:
            return _from_base(schema, state, base, u, time, rng)
        if pool == Pool.UNIFORM:
            v = candidates[int(rng.random() * len(candidates))]
        elif row < 0 or level < levels[k, OWN]:
            v = _from_history(schema, state, pool, pools[k, 1], u, time, path_ends, rng)
        elif level < levels[k, GIVEN_BEFORE]:
            v = given.partner[_from_given(given.before[row], given.time, later - 1, first, decay, time, rng.random())]
        else:
            v = given.partner[_from_given(given.after[row], given.time, later, stop - 1, decay, time, rng.random())]
        if v >= 0 and may_pick(schema, state, u, v, role, time):
            return v
