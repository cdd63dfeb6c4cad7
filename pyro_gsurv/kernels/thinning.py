"""The compiled loop of a simulation.

Ogata's thinning by superposition. Every open spell has one proposal in a priority queue, drawn from a bound on its
hazard. A piecewise constant hazard is its own bound, so a proposal is rejected only if its spell has closed or its dyad
is not at risk. On a grid, the events of a tick are stamped with its end and do not see each other.
"""

from __future__ import annotations

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.compiling import inlined, kernel
from pyro_gsurv.kernels.partners import draw_partner
from pyro_gsurv.kernels.state import N_SPELLS, Rules, State, advance, at_risk, find_edge


class Stop(IntEnum):
    """Why the loop returned."""

    DONE = 0
    CAPPED = 1
    PAUSED = 2  # it used up the room that it was given
    NEEDS_BASE = 3
    NEEDS_HAZARD = 4  # a hazard written in torch must propose


CLOCK, ROLE, PIECES, BROADCASTS = range(4)  # Plan.terms; a term with no pieces is driven from Python
COMMITTED, PENDING, QUEUED, PROPOSED, NEXT_BASE, ASKED, FIRINGS, ROOM = range(8)  # Run.counts
NOW, STAMP = range(2)  # Run.times


class Plan(NamedTuple):
    """One value of the parameters, as arrays with one row per clock term."""

    end: float
    tick: float
    directed: bool
    max_events: int
    replacing_clock: int
    terms: np.ndarray
    edges: np.ndarray
    coefficients: np.ndarray
    frailty: np.ndarray  # (terms, nodes)
    bin_start: float
    bin_width: float
    running: np.ndarray  # (terms, bins + 1): the calendar factor's integral
    intervals: np.ndarray  # (2, nodes, 2): when each node has a partner, by role
    pools: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray
    size_levels: np.ndarray  # cumulative chances


class Run(NamedTuple):
    counts: np.ndarray
    times: np.ndarray
    events: np.ndarray  # the committed events, then those of the current timestamp
    queue: np.ndarray  # a binary heap of (time, spell * terms + term)
    asked: np.ndarray  # rows of (spell * terms + term, low, high) for Python to propose
    ends: np.ndarray
    scratch: np.ndarray


@kernel
def push(run: Run, time: float, key: float) -> None:
    queue, i = run.queue, run.counts[QUEUED]
    run.counts[QUEUED] += 1
    while i > 0 and queue[(i - 1) >> 1, 0] > time:
        parent = (i - 1) >> 1
        queue[i, 0], queue[i, 1], i = queue[parent, 0], queue[parent, 1], parent
    queue[i, 0], queue[i, 1] = time, key


@inlined
def _pop(run: Run) -> None:
    run.counts[QUEUED] -= 1
    queue, n, i = run.queue, run.counts[QUEUED], 0
    while 2 * i + 1 < n:
        child = 2 * i + 1 + (2 * i + 2 < n and queue[2 * i + 2, 0] < queue[2 * i + 1, 0])
        if queue[child, 0] >= queue[n, 0]:
            break
        queue[i, 0], queue[i, 1], i = queue[child, 0], queue[child, 1], child
    queue[i, 0], queue[i, 1] = queue[n, 0], queue[n, 1]


@inlined
def _exposure(plan: Plan, term: int, time: float) -> float:
    position = (time - plan.bin_start) / plan.bin_width
    i = min(max(int(position), 0), plan.running.shape[1] - 2)
    return plan.running[term, i] + (plan.running[term, i + 1] - plan.running[term, i]) * (position - i)


@kernel
def _propose(
    plan: Plan, state: State, run: Run, spell: int, term: int, low: float, high: float, rng: np.random.Generator
) -> None:
    """Queue the spell's first firing in (low, high], if it has one."""
    u, opened, key = state.spell[spell, 1], state.spell_time[spell, 0], float(spell * len(plan.terms) + term)
    if state.spell[spell, 2] < 0:
        role = plan.terms[term, ROLE]
        low, high = max(low, plan.intervals[role, u, 0]), min(high, plan.intervals[role, u, 1])
    if low >= high:
        return
    if plan.terms[term, PIECES] == 0:
        row = run.counts[ASKED]
        run.asked[row, 0], run.asked[row, 1], run.asked[row, 2] = key, low, high
        run.counts[ASKED] += 1
        return
    remaining, level = rng.standard_exponential(), _exposure(plan, term, low)
    v = u if plan.directed or state.spell[spell, 2] < 0 else state.spell[spell, 2]
    shift = (plan.frailty[term, u] + plan.frailty[term, v]) / 2
    for piece in range(plan.terms[term, PIECES]):
        stop = min(opened + plan.edges[term, piece + 1], high)
        if stop <= low:
            continue
        predictor = shift
        for f in range(plan.coefficients.shape[2]):
            predictor += state.spell_x[spell, f] * plan.coefficients[term, piece, f]
        rate, reached = math.exp(predictor), _exposure(plan, term, stop)
        if rate * (reached - level) >= remaining:
            level += remaining / rate
            a = max(int((low - plan.bin_start) / plan.bin_width), 0)
            b = min(int((stop - plan.bin_start) / plan.bin_width), plan.running.shape[1] - 2)
            while a < b:
                middle = (a + b + 1) >> 1
                a, b = (middle, b) if plan.running[term, middle] <= level else (a, middle - 1)
            a = min(a, b)
            share = (level - plan.running[term, a]) / (plan.running[term, a + 1] - plan.running[term, a])
            time = plan.bin_start + (a + share) * plan.bin_width
            push(run, min(time, stop) if time > low else np.nextafter(low, np.inf), key)
            return
        remaining, level, low = remaining - rate * (reached - level), reached, stop


@inlined
def _emit(rules: Rules, run: Run, u: int, v: int) -> None:
    row = run.counts[COMMITTED] + run.counts[PENDING]
    run.events[row, 0], run.events[row, 1] = (u, v) if rules.directed else (min(u, v), max(u, v))
    run.events[row, 2] = run.times[STAMP]
    run.counts[PENDING] += 1
    run.counts[FIRINGS] += 1
    run.counts[ROOM] -= 1


@kernel
def _distinct(events: np.ndarray) -> int:
    """Sort the events of one timestamp in place (Shell's method), move the distinct ones first, and count them."""
    gap = len(events) // 3 + 1
    while True:
        for i in range(gap, len(events)):
            u, v, j = events[i, 0], events[i, 1], i
            while j >= gap and (events[j - gap, 0], events[j - gap, 1]) > (u, v):
                events[j, 0], events[j, 1], j = events[j - gap, 0], events[j - gap, 1], j - gap
            events[j, 0], events[j, 1] = u, v
        if gap == 1:
            break
        gap = (gap + 2) // 3
    n = 1
    for i in range(1, len(events)):
        if events[i, 0] != events[n - 1, 0] or events[i, 1] != events[n - 1, 1]:
            events[n, 0], events[n, 1], n = events[i, 0], events[i, 1], n + 1
    return n


@kernel
def _fire(
    rules: Rules, plan: Plan, state: State, run: Run, spell: int, term: int, time: float, rng: np.random.Generator
) -> None:
    u, v, stamp = np.int64(state.spell[spell, 1]), np.int64(state.spell[spell, 2]), run.times[STAMP]
    if v >= 0:
        if at_risk(rules, u, v, stamp):
            _emit(rules, run, u, v)
        return
    role, draws = plan.terms[term, ROLE], 1
    if plan.terms[term, BROADCASTS]:
        level, i = rng.random(), 0
        while plan.size_levels[i] <= level and i < len(plan.sizes) - 1:
            i += 1
        # Given that there is a draw, the first comes at a truncated exponential point; the rest are Poisson.
        left = plan.sizes[i] + math.log1p(rng.random() * math.expm1(-plan.sizes[i])) - rng.standard_exponential()
        while left > 0:
            draws, left = draws + 1, left - rng.standard_exponential()
    elif plan.tick:
        _propose(plan, state, run, spell, term, time, stamp, rng)  # a node can pick several partners within a tick
    for _ in range(draws):
        v = draw_partner(rules, state, plan.pools, plan.weights[term], u, role, stamp, run.ends, run.scratch, rng)
        _emit(rules, run, v if role else u, u if role else v)


@kernel
def proceed(rules: Rules, plan: Plan, state: State, run: Run, base: np.ndarray, rng: np.random.Generator) -> int:
    """Simulate until something is needed. `base` holds the base term's next events; a time of inf ends them."""
    counts, times = run.counts, run.times
    while True:
        for spell in range(counts[PROPOSED], state.sizes[N_SPELLS]):
            for term in range(len(plan.terms)):
                if plan.terms[term, CLOCK] == state.spell[spell, 0] and state.spell_time[spell, 1] == np.inf:
                    _propose(plan, state, run, spell, term, times[NOW], plan.end, rng)
        counts[PROPOSED] = state.sizes[N_SPELLS]
        if counts[ASKED]:
            return Stop.NEEDS_HAZARD.value
        if counts[NEXT_BASE] == len(base):
            return Stop.NEEDS_BASE.value
        if counts[ROOM] <= 0:
            return Stop.PAUSED.value
        from_base = counts[QUEUED] == 0 or base[counts[NEXT_BASE], 2] <= run.queue[0, 0]
        time = stamp = base[counts[NEXT_BASE], 2] if from_base else run.queue[0, 0]
        if plan.tick and time < np.inf:
            stamp = max(np.ceil(time / plan.tick - 1e-6), np.rint(times[NOW] / plan.tick) + 1) * plan.tick
            stamp = min(stamp, plan.end) if times[NOW] < plan.end else np.inf
        elif not plan.tick:
            stamp = max(time, np.nextafter(times[NOW], np.inf))
        if counts[PENDING] and (stamp > times[STAMP] or not plan.tick):
            first = counts[COMMITTED]
            stop = first + _distinct(run.events[first : first + counts[PENDING]])
            if stop > plan.max_events:
                return Stop.CAPPED.value
            advance(rules, state, run.events, first, stop, True)
            counts[COMMITTED], counts[PENDING], times[NOW] = stop, 0, times[STAMP]
            continue
        if stamp > plan.end:
            return Stop.DONE.value
        if counts[FIRINGS] > 50 * plan.max_events + 100_000:  # so high a rate that one tick never ends
            return Stop.CAPPED.value
        times[STAMP] = stamp
        if from_base:
            u, v = int(base[counts[NEXT_BASE], 0]), int(base[counts[NEXT_BASE], 1])
            counts[NEXT_BASE] += 1
            edge = -1
            if plan.replacing_clock >= 0:
                edge = (
                    find_edge(state.lookup, u, v) if rules.directed else find_edge(state.lookup, min(u, v), max(u, v))
                )
            if at_risk(rules, u, v, stamp) and (edge < 0 or state.edge_spell[edge, plan.replacing_clock] < 0):
                _emit(rules, run, u, v)
        else:
            spell, term = divmod(int(run.queue[0, 1]), len(plan.terms))
            _pop(run)
            if state.spell_time[spell, 1] == np.inf:
                _fire(rules, plan, state, run, spell, term, time, rng)
