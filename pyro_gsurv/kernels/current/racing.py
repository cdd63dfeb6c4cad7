"""The compiled loop that simulates log-linear rates.

The *runners* are dyads, or nodes that then choose a partner. Each has a time at which it is due, and a tournament tree
gives the earliest. A marked runner draws its time again. One whose statistics decay draws from a bound that holds for a
while, and is thinned. On a grid, a rate holds for a whole tick, whose events do not see each other.
"""

from __future__ import annotations

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels import advancing
from pyro_gsurv.kernels.codes import ANY
from pyro_gsurv.kernels.compiling import helper, kernel
from pyro_gsurv.kernels.current.machine import Machine, most, run
from pyro_gsurv.kernels.current.reading import measure
from pyro_gsurv.kernels.current.tally import N_MARKS, NEXT_CHANGE, TAKEN, Plan, Tally, take_changes, take_timestamp
from pyro_gsurv.kernels.marking import Marking, mark
from pyro_gsurv.kernels.references import by_reference
from pyro_gsurv.kernels.risk import at_risk, barred_until, can_act
from pyro_gsurv.kernels.state import Schema, State
from pyro_gsurv.kernels.thinning import ON_TICK, distinct

PENDING, WORK, ROUND = range(3)  # Race.counts
NOW, STAMP = range(2)  # Race.times

SLACK = 1.0  # a bound may be this far above the log rate, or else hold for just one expected proposal
SENDS = np.int64(0)  # a role
SHORTENING, MAX_SHORTENINGS = 4.0, 40


class Halt(IntEnum):
    DONE = 0
    PAUSED = 1  # it reached its goal, or did its work
    FULL = 2  # one timestamp has more firings than the log has room for
    UNDEFINED = 3  # a log rate is NaN or infinite


@by_reference
class Predictor(NamedTuple):
    """A log rate or a log weight: ``sending[u] + receiving[v] + effects @ regressors``."""

    machine: Machine
    effects: np.ndarray
    sending: np.ndarray
    receiving: np.ndarray  # its last entry, for no target, is 0


@by_reference
class Race(NamedTuple):
    """Runner ``i * len(targets) + j`` is from ``sources[i]`` to ``targets[j]``. For nodes, the only target is -1."""

    end: float
    sources: np.ndarray
    targets: np.ndarray
    position: np.ndarray  # (2, nodes): among the sources and the targets, or -1
    interval: np.ndarray  # (runners, 2): outside it, each is never at risk
    due: np.ndarray
    bound: np.ndarray  # the log of the rate that it was drawn from: inf if that is exact, and -inf if it only wakes
    drawn: np.ndarray  # the round in which it was last drawn
    winner: np.ndarray  # (2 * runners,): the tree
    levels: np.ndarray  # (nodes,): room for a choice
    counts: np.ndarray
    times: np.ndarray


@helper
def _stamp(tick: float, time: float) -> float:
    """The timestamp of a firing just after this time."""
    return (math.floor(time / tick + ON_TICK) + 1) * tick if tick else np.nextafter(time, np.inf)


@helper
def _log_rate(predictor: Predictor, u: int, v: int) -> float:
    """Of what the machine has just measured."""
    run(predictor.machine, predictor.machine.regressors)
    log = predictor.sending[u] + predictor.receiving[v]
    for k in range(len(predictor.effects)):
        log += predictor.effects[k] * predictor.machine.regressors[k]
    return log


@helper
def _set_due(race: Race, runner: int, time: float, bound: float) -> None:
    race.due[runner], race.bound[runner] = time, bound
    node = (runner + len(race.due)) >> 1
    while node:
        left, right, before = race.winner[2 * node], race.winner[2 * node + 1], race.winner[node]
        race.winner[node] = left if race.due[left] <= race.due[right] else right
        if race.winner[node] == before and before != runner:
            break
        node >>= 1


@helper
def _draw(
    schema: Schema,
    plan: Plan,
    tally: Tally,
    log: np.ndarray,
    rate: Predictor,
    race: Race,
    runner: int,
    rng: np.random.Generator,
) -> None:
    """Give a runner its next time. A rate that is NaN or infinite makes it due at once, with a NaN bound."""
    now, low, high = race.times[NOW], race.interval[runner, 0], race.interval[runner, 1]
    race.counts[WORK] -= 1
    if not low <= now < high:
        _set_due(race, runner, low if now < low < high else np.inf, -np.inf)
        return
    u, v = race.sources[runner // len(race.targets)], race.targets[runner % len(race.targets)]
    is_decaying = measure(plan, tally, log, rate.machine, u, v, _stamp(schema.tick, now))
    bound, ahead = _log_rate(rate, u, v), high - now
    if is_decaying and not math.isnan(bound):
        log_rate, ahead = bound, min(ahead, math.exp(-bound))
        for _ in range(MAX_SHORTENINGS):
            bound = rate.sending[u] + rate.receiving[v] + most(rate.machine, rate.effects, ahead + schema.tick)
            if bound < log_rate + SLACK or math.exp(bound) * ahead < 1:
                break
            ahead /= SHORTENING
    wait = rng.standard_exponential() * math.exp(-bound)
    if not bound < np.inf:
        _set_due(race, runner, now, np.nan)
    elif wait <= ahead:
        _set_due(race, runner, max(now + wait, np.nextafter(now, np.inf)), bound if is_decaying else np.inf)
    else:
        _set_due(race, runner, max(now + ahead, np.nextafter(now, np.inf)) if ahead < high - now else np.inf, -np.inf)


@helper
def _draw_marked(
    schema: Schema, plan: Plan, tally: Tally, log: np.ndarray, rate: Predictor, race: Race, rng: np.random.Generator
) -> None:
    """If the marks did not fit, every runner is drawn."""
    race.counts[ROUND] += 1
    is_all, of_nodes = tally.counts[N_MARKS] > len(tally.marks), race.targets[0] < 0
    for noted in tally.marks[: 1 if is_all else tally.counts[N_MARKS]]:
        rows, columns = range(len(race.sources)), range(len(race.targets))
        if not is_all and noted.source != ANY:
            rows = range(max(race.position[0, noted.source], 0), race.position[0, noted.source] + 1)
        if not is_all and noted.target != ANY:
            if of_nodes:
                continue
            columns = range(max(race.position[1, noted.target], 0), race.position[1, noted.target] + 1)
        for i in rows:
            for j in columns:
                runner = i * len(race.targets) + j
                if race.drawn[runner] < race.counts[ROUND]:
                    race.drawn[runner] = race.counts[ROUND]
                    _draw(schema, plan, tally, log, rate, race, runner, rng)
    tally.counts[N_MARKS] = 0


@helper
def _choose(
    schema: Schema,
    state: State,
    plan: Plan,
    tally: Tally,
    log: np.ndarray,
    choice: Predictor,
    race: Race,
    u: int,
    stamp: float,
    rng: np.random.Generator,
) -> int:
    """A partner for u, or -1 if the weights are undefined."""
    candidates, levels, peak = schema.candidates[1], race.levels, -np.inf
    race.counts[WORK] -= len(candidates)
    for i, v in enumerate(candidates):
        levels[i] = -np.inf
        if at_risk(schema, state, u, v, stamp):
            measure(plan, tally, log, choice.machine, u, v, stamp)
            levels[i] = _log_rate(choice, u, v)
            peak = max(peak, levels[i])
    total = 0.0
    for i in range(len(candidates)):
        total += math.exp(levels[i] - peak)
        levels[i] = total
    level = rng.random() * total
    for i, v in enumerate(candidates):
        if levels[i] > level:
            return v
    return -1


@kernel
def proceed(
    schema: Schema,
    state: State,
    marking: Marking,
    has_marks: bool,
    plan: Plan,
    tally: Tally,
    log: np.ndarray,
    rate: Predictor,
    choice: Predictor,
    race: Race,
    goal: int,
    rng: np.random.Generator,
) -> int:
    """Append events to the log and take them in, until it has `goal` or more. Only marks need the `state`."""
    counts, times = race.counts, race.times
    while tally.counts[TAKEN] < goal and counts[WORK] > 0:
        if tally.counts[N_MARKS]:
            _draw_marked(schema, plan, tally, log, rate, race, rng)
        runner, first = race.winner[1], tally.counts[TAKEN]
        time, change = race.due[runner], tally.times[NEXT_CHANGE]
        if counts[PENDING] and time > times[STAMP]:
            times[NOW] = times[STAMP]
            stop = first + distinct(log[first : first + counts[PENDING]])
            mark(schema, state, marking, log[first:stop], rng)
            if has_marks:
                advancing.advance(schema, state, log, first, stop, True)
            take_timestamp(plan, tally, log, stop)
            counts[PENDING] = 0
        elif change < min(time + ON_TICK * schema.tick, race.end - schema.slack) and not counts[PENDING]:
            times[NOW] = max(times[NOW], change)
            take_changes(plan, tally, log)
        elif time > race.end:
            return Halt.DONE.value
        elif first + counts[PENDING] == len(log):
            return Halt.FULL.value
        else:
            bound = race.bound[runner]
            u, v = race.sources[runner // len(race.targets)], race.targets[runner % len(race.targets)]
            stamp = time
            if schema.tick:
                stamp = max(math.ceil(time / schema.tick - ON_TICK) * schema.tick, _stamp(schema.tick, times[NOW]))
                stamp = times[STAMP] if counts[PENDING] else min(stamp, race.end)
            fires, times[NOW] = bound == np.inf, max(time, times[NOW])
            if math.isfinite(bound):
                measure(plan, tally, log, rate.machine, u, v, stamp)
                fires = math.log(rng.random()) < _log_rate(rate, u, v) - bound
            if fires and not (
                at_risk(schema, state, u, v, stamp) if v >= 0 else can_act(schema, state, u, SENDS, stamp)
            ):
                _set_due(race, runner, max(stamp, barred_until(schema, state, u, v, stamp)), -np.inf)
                continue
            partner = _choose(schema, state, plan, tally, log, choice, race, u, stamp, rng) if fires and v < 0 else v
            if math.isnan(bound) or (fires and partner < 0):
                return Halt.UNDEFINED.value
            if fires:
                event = log[first + counts[PENDING]]
                event.source, event.target = (u, partner) if plan.directed else (min(u, partner), max(u, partner))
                event.time = times[STAMP] = stamp
                event.types = 0
                counts[PENDING] += 1
            if fires and v >= 0 and time < stamp:  # a dyad has one event in a tick
                _set_due(race, runner, stamp, -np.inf)
            else:
                _draw(schema, plan, tally, log, rate, race, runner, rng)
    return Halt.PAUSED.value
