"""Drives the simulation of a formula's rates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyro_gsurv.data.events import EVENT, make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.regressors import Regressors
from pyro_gsurv.history.history import grown
from pyro_gsurv.history.present import Present
from pyro_gsurv.history.spans import first_stamp
from pyro_gsurv.kernels.current import racing
from pyro_gsurv.kernels.current.racing import Halt, Predictor, Race
from pyro_gsurv.kernels.current.tally import N_MARKS
from pyro_gsurv.kernels.thinning import FIRINGS_PER_EVENT, SPARE_FIRINGS
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.resources import require_memory
from pyro_gsurv.terms.calendar import Exposure
from pyro_gsurv.terms.mark_simulation import Marker
from pyro_gsurv.terms.proposals import Arrivals

BATCH = 2000  # events that are handed over at a time; those beyond a cap are wasted
WORK = 1_000_000  # evaluations of a formula between pauses, so that Ctrl-C is heard
MARKS = 100_000  # with more after one timestamp, every runner is drawn again
RUNNER_BYTES = 120
UNDEFINED = "A rate of the formula is not finite in a simulation. Check its terms for log(0) and division by 0."


class LogLinear(NamedTuple):
    """A formula with its parameters, as in `racing.Predictor`."""

    regressors: Regressors
    effects: np.ndarray
    sending: np.ndarray
    receiving: np.ndarray


def _runners(context: Context, of_nodes: bool) -> tuple[np.ndarray, ...]:
    """The sources and targets of all runners, and an interval outside which each is never at risk."""
    (sources, targets), (entry, exit) = context.candidates, context.availability.presence.T
    if of_nodes:
        return sources, np.full(len(sources), -1), entry[sources], exit[sources]
    require_memory(len(sources) * len(targets) * RUNNER_BYTES, "Simulating every dyad", "Use gs.DyNAM, or fewer nodes.")
    u, v = sources.repeat(len(targets)), np.tile(targets, len(sources))
    is_runner = context.risk.allows(u, v) & (context.risk.directed | (u <= v))
    return u, v, np.maximum(entry[u], entry[v]), np.where(is_runner, np.minimum(exit[u], exit[v]), -np.inf)


def _race(context: Context, of_nodes: bool) -> Race:
    _, _, low, high = _runners(context, of_nodes)
    sources, targets = context.candidates[0], np.full(1, -1) if of_nodes else context.candidates[1]
    position, n = np.full((2, len(context.risk)), -1), len(low)
    for role, nodes in enumerate(context.candidates):
        position[role, nodes] = np.arange(len(nodes))
    winner = np.arange(2 * n).clip(1)  # each node of the tree starts with its leftmost leaf
    winner <<= np.ceil(np.log2(n / winner)).clip(0).astype(np.int64)
    return Race(
        end=float(context.end),
        sources=sources,
        targets=targets,
        position=position,
        interval=np.column_stack([low, np.minimum(high, context.end)]),
        due=np.full(n, np.inf),
        bound=np.zeros(n),
        drawn=np.zeros(n, np.int64),
        winner=winner - n,
        levels=np.zeros(len(context.risk)),
        counts=np.zeros(racing.ROUND + 1, np.int64),
        times=np.full(2, float(context.start)),
    )


def simulate_timed(context: Context, formulas: Sequence[LogLinear], marker: Marker) -> Iterator[Arrivals]:
    """From the dyads' rate, or from the nodes' rate and their choice."""
    present, log = Present(context, [one.regressors for one in formulas], watched=True), context.window.past.copy()
    present.advance(log, len(log), float(first_stamp(context.timeline, np.array(context.start))))
    present.tally = present.tally._replace(marks=np.empty(MARKS, EVENT))
    present.tally.counts[N_MARKS] = MARKS + 1
    predictors = [Predictor(machine, *one[1:]) for machine, one in zip(present.machines, formulas, strict=True)]
    race, room, halt = _race(context, len(formulas) > 1), 2 * BATCH, Halt.PAUSED
    while halt != Halt.DONE:
        first = present.position
        log = grown(log, first + race.counts[racing.PENDING], first + room)
        present.reserve(room)
        marker.history.reserve(room * marker.has_marks)
        race.counts[racing.WORK] = WORK
        tally, goal = present.tally, first + BATCH
        halt = racing.proceed(
            *(marker.history.schema, marker.history.state, marker.marking, marker.has_marks),
            *(present.plan, tally, log[: first + room], predictors[0], predictors[-1], race, goal, marker.rng),
        )
        if halt == Halt.UNDEFINED:
            raise ValueError(UNDEFINED)
        if present.position > first:
            yield Arrivals(log[first : present.position].copy(), log["time"][present.position - 1])
        if halt == Halt.FULL:
            flood = log[present.position : first + room]
            if len(flood) > FIRINGS_PER_EVENT * context.max_events + SPARE_FIRINGS + 1:  # which ends it as capped
                yield Arrivals(flood, flood["time"][0])
                return
            room *= 2


def simulate_ordinal(context: Context, formulas: Sequence[LogLinear], marker: Marker) -> Iterator[Arrivals]:
    """One event at each of evenly spaced watched times, as many as the training log's pace gives."""
    line, rng, exposure = context.timeline, marker.rng, Exposure.flat(context)
    length = exposure.at(context.end).item()
    n = min(round(context.design.traffic * length), 2 * context.max_events)
    times = exposure.time_at(as_tensor((np.arange(n) + 0.5) * length / max(n, 1))).numpy()
    times = np.unique(np.ceil((times - line.slack) / line.tick) * line.tick) if line.tick else times
    present, size = Present(context, [one.regressors for one in formulas]), len(context.window.past)
    log, (u, v, _, high) = (
        grown(context.window.past, size, size + len(times) + 1),
        _runners(context, len(formulas) > 1),
    )

    def pick(number: int, sources: np.ndarray, targets: np.ndarray, time: float) -> tuple[int, int]:
        _, effects, sending, receiving = formulas[number]
        x = present.read(log[:size], make_events(sources, targets, time), np.full(len(sources), size), number)[0]
        row = np.argmax(x @ effects + sending[sources] + receiving[targets] + rng.gumbel(size=len(x)))
        return sources[row], targets[row]

    for time in times.tolist():
        available = context.with_busy(log[:size], np.nextafter(time - line.tick, -np.inf)).availability
        is_running = available.can_act(0, u, time) if len(formulas) > 1 else available.at_risk(u, v, time)
        is_running &= high > -np.inf
        if is_running.any():
            source, target = pick(0, u[is_running], v[is_running], time)
            if target < 0:
                targets = context.candidates[1]
                targets = targets[available.at_risk(np.full_like(targets, source), targets, time)]
                target = pick(1, np.full_like(targets, source), targets, time)[1]
            log[size : size + 1] = make_events(*context.risk.orient(source, target), [time])
            marker.mark(log[size : size + 1])
            size += 1
    yield Arrivals(log[len(context.window.past) : size], context.end)
