"""Drives the compiled simulation: gives it room, base events, and proposals from hazards written in torch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.replay import History, Request, grown
from pyro_gsurv.history.views import Spells, spells_of
from pyro_gsurv.kernels import thinning as loop
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.terms.arrivals import arrivals
from pyro_gsurv.terms.broadcast import MAX_SIZE
from pyro_gsurv.terms.calendar import Exposure
from pyro_gsurv.terms.clocks import ClockTerm


class Path(NamedTuple):
    """Simulated events in model time. If the cap was hit they are whole only up to `capped_at`."""

    events: np.ndarray
    capped_at: float | None


def opening_history(context: Context, request: Request) -> History:
    """A history of its own at the window's start. The past is replayed once per context."""
    if ("opening", request) not in context.cache:
        history = History(context, request, simulating=True)
        history.advance(context.past)
        history.forget_closed_spells()
        context.cache["opening", request] = history
    return context.cache["opening", request].copy()


def _plan(intensity: Intensity, history: History, exposures: list[Exposure]) -> loop.Plan:
    context, clocks, request, broadcast = intensity.context, intensity.clocks, history.request, intensity.broadcast
    hazards = [term.linear for term in clocks]
    pieces = [0 if hazard is None else len(hazard.cuts) + 1 for hazard in hazards]
    edges = np.zeros((len(clocks), max(pieces, default=0) + 1))
    coefficients = np.zeros((len(clocks), max(pieces, default=0), history.state.spell_x.shape[1]))
    bins = max(exposures, key=lambda exposure: len(exposure.factor), default=Exposure.of(None, context))
    times = bins.start + bins.width * np.arange(len(bins.factor) + 1)
    weights = np.zeros((len(clocks), len(request.pools)))
    frailty = np.zeros((len(clocks), len(context.risk)))
    intervals = np.zeros((2, len(context.risk), 2))
    for i, (term, hazard) in enumerate(zip(clocks, hazards, strict=True)):
        frailty[i, : len(term.frailty)] = term.frailty.detach().numpy()
        if hazard is not None:
            edges[i, : pieces[i] + 1] = hazard.edges(context.timeline.tick).numpy()
            coefficients[i, : pieces[i], : hazard.coefficients.shape[1]] = hazard.coefficients.detach().numpy()
        if term.partners is not None:
            weights[i] = term.partners.spread(context, request.pools)
            intervals[term.role] = context.node_intervals(term.role)
            if not (weights[i].min() >= 0 and term.partners.weights[term.partners.names.index("uniform")] > 0):
                raise ValueError(f"The partner rule of {term.name!r} needs positive weights.")
    running = np.array([exposure.at(times).numpy() for exposure in exposures]).reshape(len(clocks), len(times))
    if not all(np.isfinite(array).all() for array in (coefficients, frailty, running, weights)):
        raise ValueError("A parameter of the process is not finite, so it cannot be simulated.")
    replaced = intensity.base.replaced_by
    terms = [(request.clocks.index(t.clock), t.role, n, t is broadcast) for t, n in zip(clocks, pieces, strict=True)]
    return loop.Plan(
        end=float(context.end),
        tick=float(context.timeline.tick),
        directed=bool(context.risk.directed),
        max_events=int(context.max_events),
        replacing_clock=-1 if replaced is None else request.clocks.index(replaced),
        terms=np.array(terms, np.int64).reshape(-1, 4),
        edges=edges,
        coefficients=coefficients,
        frailty=frailty,
        bin_start=float(bins.start),
        bin_width=float(bins.width),
        running=running,
        intervals=intervals,
        pools=history.pools,
        weights=weights,
        sizes=np.zeros(0) if broadcast is None else broadcast.sizes.numpy(),
        size_levels=np.zeros(0) if broadcast is None else broadcast.size_chances.cumsum(0).numpy(),
    )


def _invert(term: ClockTerm, spells: Spells, context: Context, exposure: Exposure, goal: torch.Tensor) -> torch.Tensor:
    """The time at which each spell's integrated hazard reaches `goal`, or inf. Needs no bound on the hazard."""
    points = max(4, 256 // len(goal))
    repeated = Spells(*(column.repeat_interleave(points, 0) for column in spells))
    steps, rows = torch.linspace(0, 1, points, dtype=torch.float64), torch.arange(len(goal))
    high = (spells.high - spells.low).log()
    low, fires = high - 50, None
    while True:  # narrow a bracket on the log of the wait, then interpolate
        grid = torch.lerp(low[:, None], high[:, None], steps)
        ends = torch.maximum(repeated.low + grid.exp().ravel(), repeated.low.nextafter(repeated.high))
        mass = term.masses(repeated._replace(high=ends), context, exposure).view(-1, points)
        if mass.isnan().any():
            raise ValueError(f"The cumulative hazard of {term.name!r} is NaN. Check its parameters and its formula.")
        fires = mass[:, -1] >= goal if fires is None else fires
        above = (mass < goal[:, None]).sum(1).clamp(1, points - 1)
        low, high = grid[rows, above - 1], grid[rows, above]
        if not fires.any() or (high - low).max() < 1e-4:
            share = (goal - mass[rows, above - 1]) / (mass[rows, above] - mass[rows, above - 1])
            time = spells.low + torch.lerp(low, high, share.nan_to_num().clamp(0, 1)).exp()
            return torch.where(fires, time.clamp(spells.low.nextafter(spells.high), spells.high), torch.inf)


def _answer(
    intensity: Intensity, history: History, run: loop.Run, exposures: list[Exposure], rng: np.random.Generator
) -> None:
    asked = run.asked[: run.counts[loop.ASKED]]
    ids, terms = np.divmod(asked[:, 0].astype(np.int64), len(intensity.clocks))
    for i in np.unique(terms):
        term, own = intensity.clocks[i], terms == i
        spells = spells_of(history, term.clock, ids[own], asked[own, 1], asked[own, 2], ids[own])
        times = _invert(
            term, spells, intensity.context, exposures[i], torch.from_numpy(rng.standard_exponential(own.sum()))
        )
        for time, key in zip(times.tolist(), asked[own, 0].tolist(), strict=True):
            if time < np.inf:
                loop.push(run, time, key)
    run.counts[loop.ASKED] = 0


@torch.no_grad()
def simulate(intensity: Intensity, rng: np.random.Generator) -> Path:
    """One network over the context's window, with at most the context's `max_events`."""
    context, n_terms = intensity.context, len(intensity.clocks)
    history = opening_history(context, intensity.request)
    exposures = [Exposure.of(term.calendar, context) for term in intensity.clocks]
    plan, batches, base = _plan(intensity, history, exposures), arrivals(intensity.base, context, rng), np.empty((0, 3))
    counts, times = np.zeros(8, np.int64), np.full(2, float(context.start))
    run = loop.Run(
        counts, times, np.empty((0, 3)), np.empty((0, 2)), np.empty((0, 3)), history.ends, np.zeros(len(plan.pools))
    )
    stop = loop.Stop.PAUSED
    while stop not in (loop.Stop.DONE, loop.Stop.CAPPED):
        if stop == loop.Stop.PAUSED:
            counts[loop.ROOM] = np.clip(counts[loop.COMMITTED], 2_000, 20_000)
            # One more firing may begin when the room is all but used, and a broadcast is many events.
            events = int(counts[loop.ROOM] + counts[loop.PENDING] + 2 * MAX_SIZE * (intensity.broadcast is not None))
            history.reserve(events)
            proposals = n_terms * (history.n_spells - counts[loop.PROPOSED] + 3 * events)
            used, queued = counts[loop.COMMITTED] + counts[loop.PENDING], counts[loop.QUEUED]
            run = run._replace(
                events=grown(run.events, used, used + events),
                queue=grown(run.queue, queued, queued + proposals),
                asked=grown(run.asked, 0, 0 if plan.terms[:, loop.PIECES].all() else proposals),
            )
        elif stop == loop.Stop.NEEDS_BASE:
            base, counts[loop.NEXT_BASE] = next(batches), 0
        else:
            _answer(intensity, history, run, exposures, rng)
        stop = loop.proceed(history.rules, plan, history.state, run, base, rng)
    return Path(
        run.events[: counts[loop.COMMITTED]].copy(), float(times[loop.NOW]) if stop == loop.Stop.CAPPED else None
    )
