"""Drives the compiled simulation: gives it room, the base rates' events, and whatever is written in Python."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History, grown
from pyro_gsurv.history.views import spells_of
from pyro_gsurv.kernels import thinning as loop
from pyro_gsurv.kernels.picking import GivenContacts
from pyro_gsurv.kernels.thinning import Stop
from pyro_gsurv.process.given import Given, no_contacts
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.terms.base_pool import NO_BASE_POOL
from pyro_gsurv.terms.broadcast import MAX_SIZE
from pyro_gsurv.terms.calendar import Exposure
from pyro_gsurv.terms.mark_simulation import finished_past, marking_of, settled, unfinished
from pyro_gsurv.terms.proposals import Arrivals, Proposals

ROOM = (2_000, 20_000)  # firings between pauses: few at first, to save memory, and never so many that Ctrl-C waits
MAX_AHEAD = 500_000  # events whose spells get room at once, to save copying. Room costs nothing until it is used.


class Path(NamedTuple):
    """Simulated events in model time. If the cap was hit they are whole only up to `capped_at`."""

    events: np.ndarray
    capped_at: float | None
    context: Context  # with the durations that were drawn for its past's unfinished events


def opening_of(intensity: Intensity) -> History:
    """The history that all simulations in its context start from."""
    return History.at_start(intensity.context, intensity.simulation_request, settled(intensity.context))


@torch.no_grad()
def simulate(
    intensity: Intensity, rng: np.random.Generator, opening: History | None = None, given: Given | None = None
) -> Path:
    """One network over the context's window. `opening` is its `opening_of`, if the caller has one."""
    history, context = opening_of(intensity) if opening is None else opening.copy(), intensity.context
    if len(unfinished(context)):
        past = finished_past(intensity.setting, history, rng)
        history.take_in(past[settled(context) :])
        intensity = Intensity(intensity.formula, context.replace(past=past))
    proposals, contacts = Proposals(rng), no_contacts(len(intensity.context.risk), len(history.pools))
    if given is not None:
        history.schema = given.added_to(history.schema)
        proposals.given, contacts = intensity.estimated(given.sample).unprompted(given.view), given.contacts
    with intensity.weights_in_place():
        for term in intensity.terms:
            term.propose(proposals, history.request)
        return _Simulation(intensity, history, proposals, contacts).run()


class _Simulation:
    def __init__(self, intensity: Intensity, history: History, proposals: Proposals, contacts: GivenContacts) -> None:
        self.context = intensity.context
        self.history = history
        self.proposals = proposals
        self.parameters = _parameters(intensity, history, proposals, contacts)
        self.counts = np.zeros(loop.PICKS + 1, np.int64)
        self.progress = loop.Progress(
            counts=self.counts,
            times=np.full(2, float(intensity.context.start)),
            events=make_events(),
            queue=np.empty((0, 2)),
            asked=np.empty((0, 3)),
            path_ends=history.path_ends,
            rates=np.zeros(self.parameters.widths.shape[1]),
            scratch=np.zeros((len(history.pools), 3)),
            last_broadcast=np.full(len(intensity.context.risk), -np.inf),
        )
        self.batches = _superposed(proposals.arrivals)
        self.arrivals = self.own = make_events()
        self.frozen_spells = history.n_spells
        self.expected = int(min(self.context.design.traffic * (self.context.end - self.context.start), MAX_AHEAD))

    @property
    def events(self) -> np.ndarray:
        return self.progress.events[: self.counts[loop.COMMITTED]]

    def run(self) -> Path:
        answers = {
            Stop.PAUSED: self._make_room,
            Stop.NEEDS_ARRIVALS: self._draw_arrivals,
            Stop.NEEDS_HAZARD: self._draw_firings,
            Stop.NEEDS_PARTNERS: self._draw_partners,
            Stop.ADVANCED: self._catch_up,
        }
        self._draw_own()
        stop = Stop.PAUSED
        while stop in answers:
            answers[stop]()
            history, rng = self.history, self.proposals.rng
            stop = loop.proceed(
                history.schema, self.parameters, history.state, self.progress, self.arrivals, self.own, rng
            )
        capped_at = float(self.progress.times[loop.NOW]) if stop == Stop.CAPPED else None
        return Path(self.events.copy(), capped_at, self.context)

    def _make_room(self) -> None:
        counts, progress, terms = self.counts, self.progress, self.parameters.terms
        counts[loop.ROOM] = np.clip(counts[loop.COMMITTED], *ROOM)
        # One more firing may begin when the room is all but used, and a broadcast is many events.
        events = int(counts[loop.ROOM] + counts[loop.PENDING] + 2 * MAX_SIZE * terms["broadcasts"].any())
        self.history.reserve(events, self.expected - counts[loop.COMMITTED])
        # An event opens up to two spells of a clock, and on a grid its firing proposes once more.
        proposals = len(terms) * (self.history.n_spells - counts[loop.PROPOSED] + 3 * events)
        used, queued = counts[loop.COMMITTED] + counts[loop.PENDING], counts[loop.QUEUED]
        self.progress = progress._replace(
            events=grown(progress.events, used, used + events),
            queue=grown(progress.queue, queued, queued + proposals),
            asked=grown(progress.asked, 0, 0 if terms["pieces"].all() else proposals),
        )

    def _draw_arrivals(self) -> None:
        self.arrivals = next(self.batches)
        self.counts[loop.NEXT_ARRIVAL] = 0

    def _draw_firings(self) -> None:
        keys, low, high = self.progress.asked[: self.counts[loop.ASKED]].T
        ids, terms = np.divmod(keys.astype(np.int64), len(self.proposals.clocks))
        for number in np.unique(terms):
            term, own = self.proposals.clocks[number], terms == number
            assert term.firings is not None
            times = term.firings(spells_of(self.history, term.clock, ids[own], low[own], high[own], ids[own]))
            for time, key in zip(times.tolist(), keys[own].tolist(), strict=True):
                if time < np.inf:
                    loop.push(self.progress, time, key)
        self.counts[loop.ASKED] = 0

    def _draw_partners(self) -> None:
        node, number, size = self.counts[[loop.PICKER, loop.PICKING, loop.PICKS]].tolist()
        term, habit = self.proposals.clocks[number], self.proposals.habit
        picker = term.picker or (habit and habit.base_picker)
        assert picker
        for partner in picker(self.events, node, self.progress.times[loop.STAMP], size).tolist():
            source, target = (partner, node) if term.role else (node, partner)
            loop.emit(self.history.schema, self.progress, source, target, term.produces)
        self.counts[loop.PICKS] = 0

    def _catch_up(self) -> None:
        history = self.history
        history.freeze(self.events[history.position :], self.frozen_spells)
        history.position = len(self.events)
        self.frozen_spells = history.n_spells
        self._draw_own()

    def _draw_own(self) -> None:
        if self.proposals.others:
            now = self.progress.times[loop.NOW]
            self.own = _in_time_order([next_events(self.events, now) for next_events in self.proposals.others])
            self.counts[loop.NEXT_OWN] = 0


def _in_time_order(parts: list[np.ndarray]) -> np.ndarray:
    events = np.concatenate(parts)
    return events.take(np.argsort(events["time"], kind="stable"))


def _superposed(streams: list[Iterator[Arrivals]]) -> Iterator[np.ndarray]:
    """The events of all the streams in time order, and then one with an infinite time."""
    ended = Arrivals(make_events(), np.inf)
    waiting = [next(stream, ended) for stream in streams]
    while (horizon := min((batch.until for batch in waiting), default=np.inf)) < np.inf:
        ready = [np.count_nonzero(batch.events["time"] <= horizon) for batch in waiting]
        yield _in_time_order([batch.events[:n] for batch, n in zip(waiting, ready, strict=True)])
        waiting = [
            next(stream, ended) if batch.until == horizon else batch._replace(events=batch.events[n:])
            for stream, batch, n in zip(streams, waiting, ready, strict=True)
        ]
    yield make_events([0], [0], [np.inf])


def _habits(proposals: Proposals) -> loop.Habits:
    habit = proposals.habit
    if habit is None:
        return loop.Habits(-1, -1, np.zeros(0), np.zeros(0), np.zeros(0), NO_BASE_POOL)
    broadcast = next((row for row, term in enumerate(proposals.clocks) if len(term.sizes)), -1)
    return loop.Habits(habit.clock, broadcast, habit.decays, habit.openness, habit.broadcasting, habit.base)


def _parameters(
    intensity: Intensity, history: History, proposals: Proposals, contacts: GivenContacts
) -> loop.Parameters:
    context, request, clocks = intensity.context, history.request, proposals.clocks
    pieces = max((len(term.coefficients) for term in clocks), default=0)
    exposures = [term.exposure for term in clocks] or [Exposure.flat(context)]
    bins = max(exposures, key=lambda one: len(one.factor))
    times = bins.edges if bins.width else np.unique(np.concatenate([one.edges for one in exposures]))
    terms = np.zeros(len(clocks), loop.TERM)
    edges = np.zeros((len(clocks), pieces + 1))
    widths = np.zeros((len(clocks), pieces))
    coefficients = np.zeros((len(clocks), history.state.spell_x.shape[1], pieces))
    frailty = np.zeros((len(clocks), 2 * len(context.risk)))
    running = np.zeros((len(clocks), len(times)))
    weights = np.zeros((len(clocks), len(request.pools)))
    sizes = size_levels = np.zeros(0)
    for i, term in enumerate(clocks):
        own_pieces, width = term.coefficients.shape
        clock = request.clocks.index(term.clock)
        flags = len(term.sizes) > 0, bool(term.picker), term.is_open
        terms[i] = clock, term.role, own_pieces, term.produces, term.futility, *flags
        edges[i, : len(term.edges)] = term.edges
        widths[i, : len(term.widths)] = term.widths
        coefficients[i, :width, :own_pieces] = term.coefficients.T
        frailty[i, : len(term.frailty)] = term.frailty
        running[i] = term.exposure.at(times).numpy()
        weights[i] = term.pool_weights
        if len(term.sizes):
            sizes, size_levels = term.sizes, term.size_chances.cumsum()
    if not all(np.isfinite(array).all() for array in (coefficients, frailty, running, weights)):
        raise ValueError("A parameter of the process is not finite, so it cannot be simulated.")
    replacing = intensity.setting.replacing
    return loop.Parameters(
        end=float(context.end),
        tick=float(context.timeline.tick),
        directed=bool(context.risk.directed),
        max_events=int(context.max_events),
        replacing_clock=-1 if replacing is None else request.clocks.index(replacing),
        stepwise=bool(proposals.others or history.spell_followers),
        keeps_marks=intensity.is_whole,
        terms=terms,
        edges=edges,
        widths=widths,
        coefficients=coefficients,
        frailty=frailty.reshape(len(clocks), 2, len(context.risk)),
        bin_edges=times,
        bin_width=float(bins.width),
        running=running,
        pools=history.pools,
        weights=weights,
        sizes=sizes,
        size_levels=size_levels,
        habits=_habits(proposals),
        given=contacts,
        marking=marking_of(intensity.setting, history),
    )
