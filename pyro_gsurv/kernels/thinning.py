"""The compiled loop of a simulation.

Ogata's thinning by superposition. Every open spell has one proposal in a priority queue, drawn from a bound on its
hazard. A piecewise constant hazard is its own bound, so a proposal is rejected only if its spell has closed or its dyad
is not at risk. A spell that may outlast its firing proposes again. A habit's rate only decays during a spell, so its
present value bounds it. On a grid, the events of a tick are stamped with its end and do not see each other.
"""

from __future__ import annotations

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.advancing import advance
from pyro_gsurv.kernels.autograd import SERIES_LIMIT, exp, small_log1p
from pyro_gsurv.kernels.codes import ALL_TYPES, Trigger
from pyro_gsurv.kernels.compiling import helper, inlined, kernel
from pyro_gsurv.kernels.marking import Marking, mark, more_draws
from pyro_gsurv.kernels.picking import IN_PYTHON, BasePool, GivenContacts, draw_partner
from pyro_gsurv.kernels.piecewise import bin_of, rise
from pyro_gsurv.kernels.references import by_reference
from pyro_gsurv.kernels.risk import at_risk, barred_until, can_act
from pyro_gsurv.kernels.state import N_SPELLS, Schema, State, dyad_edge


class Stop(IntEnum):
    """Why the loop returned."""

    DONE = 0
    CAPPED = 1
    PAUSED = 2  # it used up the room that it was given
    NEEDS_ARRIVALS = 3
    NEEDS_HAZARD = 4  # a hazard written in Python must propose
    NEEDS_PARTNERS = 5  # a choice written in Python must pick
    ADVANCED = 6  # statistics and terms written in Python must see a new timestamp


TERM = np.dtype(
    [
        ("clock", np.int64),
        ("role", np.int64),
        ("pieces", np.int64),  # 0 if Python proposes its firings
        ("produces", np.int64),  # a type's bit, or 0
        ("futility", np.float64),  # of a hazard that fades
        ("broadcasts", np.bool_),
        ("picks_in_python", np.bool_),
        ("is_open", np.bool_),  # whether its rule takes the habit term's openness
    ],
    align=True,
)
# The entries of Progress.counts. The last three say who picks partners in Python, by which term, and how many.
COMMITTED, PENDING, QUEUED, PROPOSED, ASKED, FIRINGS, ROOM, NEXT_ARRIVAL, NEXT_OWN, PICKER, PICKING, PICKS = range(12)
NOW, STAMP = range(2)  # Progress.times

NOBODY = -1  # the target of an arrival that is a firing of its source's habit
ON_TICK = 1e-6  # a time this share of a tick past the tick's end is there by rounding
# Repeats within a tick are no events, so the cap alone would not end a tick whose rate is vast.
FIRINGS_PER_EVENT, SPARE_FIRINGS = 50, 100_000


@by_reference
class Habits(NamedTuple):
    """The habit term's own parameters."""

    term: int  # its row among the clock terms, or -1 if there is none
    broadcast_term: int
    decays: np.ndarray  # of the sittings that its spells freeze
    openness: np.ndarray  # (nodes,)
    broadcasting: np.ndarray  # (nodes,): the chance that a firing is a broadcast
    base: BasePool


@by_reference
class Parameters(NamedTuple):
    """One value of the parameters, as arrays with one row per clock term."""

    end: float
    tick: float
    directed: bool
    max_events: int
    replacing_clock: int
    stepwise: bool  # whether to return after every timestamp
    keeps_marks: bool  # whether the arrivals come with all their marks
    terms: np.ndarray  # of TERM
    edges: np.ndarray
    widths: np.ndarray  # of a fading hazard's pieces, as `piecewise` takes them, and otherwise 0
    coefficients: np.ndarray  # (terms, 1 + features, pieces)
    frailty: np.ndarray  # (terms, 2, nodes): of a spell's source and of its target
    bin_edges: np.ndarray
    bin_width: float  # or 0, if they differ
    running: np.ndarray  # (terms, bins + 1): the calendar factor's integral
    pools: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray
    size_levels: np.ndarray  # cumulative chances
    habits: Habits
    given: GivenContacts
    marking: Marking


@by_reference
class Progress(NamedTuple):
    """How far a simulation has come."""

    counts: np.ndarray
    times: np.ndarray
    events: np.ndarray  # the committed events, then those of the current timestamp
    queue: np.ndarray  # a binary heap of (time, spell * terms + term)
    asked: np.ndarray  # rows of (spell * terms + term, low, high) for Python to propose
    path_ends: np.ndarray
    rates: np.ndarray  # (pieces,): this and the next are room to work in
    scratch: np.ndarray
    last_broadcast: np.ndarray  # (nodes,): its timestamp


@helper
def push(progress: Progress, time: float, key: float) -> None:
    queue, i = progress.queue, progress.counts[QUEUED]
    progress.counts[QUEUED] += 1
    while i > 0 and queue[(i - 1) >> 1, 0] > time:
        parent = (i - 1) >> 1
        queue[i, 0], queue[i, 1], i = queue[parent, 0], queue[parent, 1], parent
    queue[i, 0], queue[i, 1] = time, key


@helper
def _pop(progress: Progress) -> None:
    progress.counts[QUEUED] -= 1
    queue, n, i = progress.queue, progress.counts[QUEUED], 0
    while 2 * i + 1 < n:
        child = 2 * i + 1 + (2 * i + 2 < n and queue[2 * i + 2, 0] < queue[2 * i + 1, 0])
        if queue[child, 0] >= queue[n, 0]:
            break
        queue[i, 0], queue[i, 1], i = queue[child, 0], queue[child, 1], child
    queue[i, 0], queue[i, 1] = queue[n, 0], queue[n, 1]


@helper
def _exposure(parameters: Parameters, term: int, time: float) -> float:
    edges, running = parameters.bin_edges, parameters.running
    i = bin_of(edges, parameters.bin_width, time)
    return running[term, i] + (running[term, i + 1] - running[term, i]) * (time - edges[i]) / (edges[i + 1] - edges[i])


@helper
def _time_at(parameters: Parameters, term: int, level: float, low: float, high: float) -> float:
    """The time in (low, high] at which `_exposure` reaches this level."""
    edges = parameters.bin_edges
    a, b = bin_of(edges, parameters.bin_width, low), bin_of(edges, parameters.bin_width, high)
    while a < b:
        middle = (a + b + 1) >> 1
        a, b = (middle, b) if parameters.running[term, middle] <= level else (a, middle - 1)
    share = (level - parameters.running[term, a]) / (parameters.running[term, a + 1] - parameters.running[term, a])
    time = edges[a] + share * (edges[a + 1] - edges[a])
    return min(time, high) if time > low else np.nextafter(low, np.inf)


@helper
def _habit_rate(parameters: Parameters, state: State, spell: int, time: float) -> float:
    """The part of a node's rate that follows its sittings, before the calendar."""
    habits, rate = parameters.habits, 0.0
    for j in range(len(habits.decays)):
        decayed = math.exp(-habits.decays[j] * (time - state.spell_time[spell, 0]))
        rate += parameters.coefficients[habits.term, 1 + j, 0] * math.expm1(state.spell_x[spell, 1 + j]) * decayed
    return rate


@helper
def _next_habit(
    parameters: Parameters, state: State, spell: int, low: float, high: float, rng: np.random.Generator
) -> float:
    term = parameters.habits.term
    rate, last = _habit_rate(parameters, state, spell, low), _exposure(parameters, term, high)
    while rate > 0:
        level = _exposure(parameters, term, low) + rng.standard_exponential() / rate
        if level >= last:
            break
        low, bound = _time_at(parameters, term, level, low, high), rate
        rate = _habit_rate(parameters, state, spell, low)
        if rng.random() * bound < rate:
            return low
    return np.inf


@inlined
def _fill_rates(parameters: Parameters, term: int, x: np.ndarray, frailty: float, rates: np.ndarray) -> None:
    """A spell's hazard in each piece, before the calendar. The loops run over pieces, so that they are vectorised."""
    pieces, coefficients, widths = parameters.terms[term].pieces, parameters.coefficients[term], parameters.widths[term]
    for piece in range(pieces):
        rates[piece] = frailty
    for f in range(len(x)):
        value, row = x[f], coefficients[f]
        for piece in range(pieces):
            rates[piece] += value * row[piece]
    for piece in range(pieces):
        rates[piece] = exp(rates[piece])
    odds, futility = 0.0, parameters.terms[term].futility
    for piece in range(pieces):
        if widths[piece]:
            added = rates[piece] * widths[piece]
            share = rise(odds, added, futility)
            rates[piece] = (small_log1p(share) if share <= SERIES_LIMIT else math.log1p(share)) / widths[piece]
            odds += added


@helper
def _propose(
    schema: Schema,
    parameters: Parameters,
    state: State,
    progress: Progress,
    spell: int,
    term: int,
    low: float,
    high: float,
    rng: np.random.Generator,
) -> None:
    """Queue the spell's first firing in (low, high], if it has one."""
    u, opened, key = state.spell[spell, 1], state.spell_time[spell, 0], float(spell * len(parameters.terms) + term)
    v = u if state.spell[spell, 2] < 0 else state.spell[spell, 2]
    if schema.bipartite and v == u and schema.side[u] != parameters.terms[term].role:
        return
    low = max(low, opened, schema.presence[u, 0], schema.presence[v, 0])
    high = min(high, state.spell_time[spell, 2], schema.presence[u, 1], schema.presence[v, 1])
    if low >= high:
        return
    if term == parameters.habits.term:
        time = _next_habit(parameters, state, spell, low, high, rng)
        if time < np.inf:
            push(progress, time, key)
        return
    if parameters.terms[term].pieces == 0:
        row = progress.counts[ASKED]
        progress.asked[row, 0], progress.asked[row, 1], progress.asked[row, 2] = key, low, high
        progress.counts[ASKED] += 1
        return
    pieces = parameters.terms[term].pieces
    if parameters.widths[term, 0] and opened + parameters.edges[term, pieces - 1] <= low:  # it has faded
        return
    remaining, level = rng.standard_exponential(), _exposure(parameters, term, low)
    frailty = parameters.frailty[term, 0, u] + parameters.frailty[term, 1, v]
    _fill_rates(parameters, term, state.spell_x[spell], frailty, progress.rates)
    for piece in range(pieces):
        rate, stop = progress.rates[piece], min(opened + parameters.edges[term, piece + 1], high)
        if stop <= low:
            continue
        reached = _exposure(parameters, term, stop)
        if rate * (reached - level) >= remaining:
            push(progress, _time_at(parameters, term, level + remaining / rate, low, stop), key)
            return
        remaining, level, low = remaining - rate * (reached - level), reached, stop


@helper
def emit(schema: Schema, progress: Progress, u: int, v: int, types: int) -> None:
    """Add an event to the current timestamp. With `types` 0 they are left to be drawn."""
    event = progress.events[progress.counts[COMMITTED] + progress.counts[PENDING]]
    event.source, event.target = (u, v) if schema.directed else (min(u, v), max(u, v))
    event.time, event.types, event.weight = progress.times[STAMP], types, progress.counts[PENDING]
    progress.counts[PENDING] += 1
    progress.counts[FIRINGS] += 1
    progress.counts[ROOM] -= 1


@helper
def distinct(events: np.ndarray) -> int:
    """Sort the events of one timestamp in place (Shell's method), move the distinct ones first, and count them.

    Of a dyad's, that with the least weight stays. Until events are marked, that is the order in which they fired.
    """
    gap = len(events) // 3 + 1
    while True:
        for i in range(gap, len(events)):
            key, j = (events[i].source, events[i].target, events[i].weight), i
            types, duration = events[i].types, events[i].duration
            while j >= gap and (events[j - gap].source, events[j - gap].target, events[j - gap].weight) > key:
                events[j] = events[j - gap]
                j -= gap
            events[j].source, events[j].target, events[j].weight = key
            events[j].types, events[j].duration = types, duration
        if gap == 1:
            break
        gap = (gap + 2) // 3
    n = 1
    for i in range(1, len(events)):
        if events[i].source != events[n - 1].source or events[i].target != events[n - 1].target:
            events[n] = events[i]
            n += 1
    return n


@helper
def _draw_size(parameters: Parameters, rng: np.random.Generator) -> int:
    """How many partners a broadcast draws."""
    level, i = rng.random(), 0
    while parameters.size_levels[i] <= level and i < len(parameters.sizes) - 1:
        i += 1
    return 1 + more_draws(parameters.sizes[i], rng)


@helper
def _fire_node(
    schema: Schema,
    parameters: Parameters,
    state: State,
    progress: Progress,
    u: int,
    term: int,
    rng: np.random.Generator,
) -> None:
    habits, stamp, draws = parameters.habits, progress.times[STAMP], 1
    if term == habits.term and habits.broadcast_term >= 0 and rng.random() < habits.broadcasting[u]:
        term = habits.broadcast_term
    if parameters.terms[term].broadcasts:
        if progress.last_broadcast[u] == stamp:  # a tick holds one broadcast of a node
            progress.counts[FIRINGS] += 1
            progress.counts[ROOM] -= 1
            return
        progress.last_broadcast[u] = stamp
        draws = _draw_size(parameters, rng)
    role = parameters.terms[term].role
    openness = habits.openness[u] if parameters.terms[term].is_open else 1.0
    for left in range(draws, 0, -1):
        v = IN_PYTHON
        if not parameters.terms[term].picks_in_python:
            v = draw_partner(
                schema,
                state,
                parameters.pools,
                parameters.weights[term],
                openness,
                habits.base,
                parameters.given,
                u,
                role,
                stamp,
                progress.path_ends,
                progress.scratch,
                rng,
            )
        if v == IN_PYTHON:
            progress.counts[PICKER], progress.counts[PICKING], progress.counts[PICKS] = u, term, left
            return
        emit(schema, progress, v if role else u, u if role else v, parameters.terms[term].produces)


@helper
def _fire(
    schema: Schema,
    parameters: Parameters,
    state: State,
    progress: Progress,
    spell: int,
    term: int,
    time: float,
    rng: np.random.Generator,
) -> None:
    u, v, stamp = np.int64(state.spell[spell, 1]), np.int64(state.spell[spell, 2]), progress.times[STAMP]
    own, clock = parameters.terms[term], schema.clocks[parameters.terms[term].clock]
    if not (at_risk(schema, state, u, v, stamp) if v >= 0 else can_act(schema, state, u, own.role, stamp)):
        resumed = max(stamp, barred_until(schema, state, u, v, stamp))
        _propose(schema, parameters, state, progress, spell, term, resumed, parameters.end, rng)
        progress.counts[ROOM] -= 1
        return
    may_outlast = clock.sees != ALL_TYPES or clock.trigger == Trigger.OPENING or clock.trigger == Trigger.BROADCASTING
    can_repeat = parameters.tick > 0 and v < 0 and not own.broadcasts  # a node can pick several partners within a tick
    low, high = time if can_repeat else stamp, parameters.end if may_outlast else stamp
    if low < high:
        _propose(schema, parameters, state, progress, spell, term, low, high, rng)
    if v >= 0:
        emit(schema, progress, u, v, own.produces)
    else:
        _fire_node(schema, parameters, state, progress, u, term, rng)


@helper
def _stamp(parameters: Parameters, now: float, time: float) -> float:
    """The timestamp of a firing at `time`, which comes after the timestamp `now`."""
    if not parameters.tick:
        return max(time, np.nextafter(now, np.inf))
    if time == np.inf or now >= parameters.end:
        return np.inf
    ticks = max(np.ceil(time / parameters.tick - ON_TICK), np.rint(now / parameters.tick) + 1)
    return min(ticks * parameters.tick, parameters.end)


@kernel
def proceed(
    schema: Schema,
    parameters: Parameters,
    state: State,
    progress: Progress,
    arrivals: np.ndarray,
    own: np.ndarray,
    rng: np.random.Generator,
) -> int:
    """Simulate until something is needed.

    `arrivals` holds the base terms' next events, and a time of inf ends them. `own` holds what the terms written in
    Python would do if nothing else happened.
    """
    counts, times = progress.counts, progress.times
    while True:
        for spell in range(counts[PROPOSED], state.sizes[N_SPELLS]):
            for term in range(len(parameters.terms)):
                if parameters.terms[term].clock == state.spell[spell, 0] and state.spell_time[spell, 1] == np.inf:
                    _propose(schema, parameters, state, progress, spell, term, times[NOW], parameters.end, rng)
        counts[PROPOSED] = state.sizes[N_SPELLS]
        if counts[PICKS]:
            return Stop.NEEDS_PARTNERS.value
        if counts[ASKED]:
            return Stop.NEEDS_HAZARD.value
        if counts[NEXT_ARRIVAL] == len(arrivals):
            return Stop.NEEDS_ARRIVALS.value
        if counts[ROOM] <= 0:
            return Stop.PAUSED.value
        next_arrival = arrivals[counts[NEXT_ARRIVAL]].time
        next_own = own[counts[NEXT_OWN]].time if counts[NEXT_OWN] < len(own) else np.inf
        next_spell = progress.queue[0, 0] if counts[QUEUED] else np.inf
        time = min(next_arrival, next_own, next_spell)
        stamp = _stamp(parameters, times[NOW], time)
        if counts[PENDING] and (stamp > times[STAMP] or not parameters.tick):
            first = counts[COMMITTED]
            stop = first + distinct(progress.events[first : first + counts[PENDING]])
            if stop > parameters.max_events:
                return Stop.CAPPED.value
            if not parameters.keeps_marks:
                mark(schema, state, parameters.marking, progress.events[first:stop], rng)
            advance(schema, state, progress.events, first, stop, True)
            counts[COMMITTED], counts[PENDING], times[NOW] = stop, 0, times[STAMP]
            if parameters.stepwise:
                return Stop.ADVANCED.value
            continue
        if stamp > parameters.end:
            return Stop.DONE.value
        if counts[FIRINGS] > FIRINGS_PER_EVENT * parameters.max_events + SPARE_FIRINGS:
            return Stop.CAPPED.value
        times[STAMP] = stamp
        if time == next_arrival:
            arrival = arrivals[counts[NEXT_ARRIVAL]]
            u, v = arrival.source, arrival.target
            counts[NEXT_ARRIVAL] += 1
            if v == NOBODY:
                if can_act(schema, state, u, np.int64(0), stamp):
                    _fire_node(schema, parameters, state, progress, u, parameters.habits.term, rng)
                continue
            edge = dyad_edge(schema, state, u, v) if parameters.replacing_clock >= 0 else -1
            is_replaced = edge >= 0 and state.edge_spell[edge, parameters.replacing_clock] >= 0
            if at_risk(schema, state, u, v, stamp) and not is_replaced:
                emit(schema, progress, u, v, arrival.types)
                if parameters.keeps_marks:
                    event = progress.events[counts[COMMITTED] + counts[PENDING] - 1]
                    event.duration, event.weight = arrival.duration, arrival.weight
        elif time == next_own:
            proposal = own[counts[NEXT_OWN]]
            counts[NEXT_OWN] += 1
            if at_risk(schema, state, proposal.source, proposal.target, stamp):
                emit(schema, progress, proposal.source, proposal.target, proposal.types)
        else:
            spell, term = divmod(int(progress.queue[0, 1]), len(parameters.terms))
            _pop(progress)
            if state.spell_time[spell, 1] == np.inf:
                _fire(schema, parameters, state, progress, spell, term, time, rng)
