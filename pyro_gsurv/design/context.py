"""A design applied to a window: everything that a process needs besides its parameters."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np

from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.data.events import EVENT, FIELDS, PLAIN_FIELDS, from_rows, make_events, sort_events, to_rows
from pyro_gsurv.design.availability import Availability
from pyro_gsurv.design.changes import covariate_table, list_changes
from pyro_gsurv.design.design import Design
from pyro_gsurv.design.dyads import Dyads, all_dyads
from pyro_gsurv.design.marks import MarkDesign
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.kernels.codes import BY_TYPE, CLOCK, STATISTIC
from pyro_gsurv.kernels.risk import busy_until
from pyro_gsurv.kernels.state import Schema
from pyro_gsurv.statistics.columns import Column, Grouping
from pyro_gsurv.statistics.features import Feature

MAX_BINS = 20_000_000  # each term's calendar then takes a third of a gigabyte
ROUNDING = 1e-12  # of a start plus a duration, relative to the times of the window


@dataclass(frozen=True, eq=False)
class Window:
    """The stretch (start, end] of model time that is asked about, who is at risk in it, and what came before.

    Attributes
    ----------
    past
        Earlier events, as a sorted array of `EVENT`.
    max_events
        A simulation stops, and says so, rather than exceed this.
    joined
        For scores: the time after which each node is a candidate for a partner. Finite times ascend with the index.
        None means that all nodes always are.
    """

    risk: RiskSet
    start: float
    end: float
    past: np.ndarray
    max_events: int
    joined: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not (np.isfinite([self.start, self.end]).all() and self.start <= self.end):
            raise ValueError("The window must be finite, and end after it starts.")
        past = sort_events(from_rows(self.past)).view()
        past.flags.writeable = False
        if any(((past[end] < 0) | (past[end] >= len(self.risk))).any() for end in ("source", "target")):
            raise ValueError(
                "The past must be rows of (source index, target index, time), with indices of the risk set."
            )
        object.__setattr__(self, "past", past)


def _field(path: str) -> Any:
    return property(attrgetter(path))


class Context:
    """A `design`, learned from training data, and the `window` that is asked about. Derive another with `replace`.

    `gs.prepare` takes one from training data. By hand, ``Context(RiskSet.of(nodes), end=100.0)`` is enough. The
    arguments are the fields of `Design` and `Window`, and can be read here too. `past` is rows of (source index, target
    index, time). Times and lengths are in model time, which `timeline` defines; by default that is the user's own time.
    `types` names the events' types, and with `lasts` they have durations.
    """

    design: Design
    window: Window
    observation: Any = None
    """In the context of a `Data`: its events, which keep their tables for as long as that `Data` lives."""
    moment: float | None = None
    """The time at which a base rate reads covariates that change. None means the window's end."""

    risk: RiskSet = _field("window.risk")
    start: float = _field("window.start")
    end: float = _field("window.end")
    max_events: int = _field("window.max_events")
    timeline: Timeline = _field("design.timeline")
    features: Mapping[str, Feature] = _field("design.features")
    half_lives: Mapping[str, float] = _field("design.half_lives")
    covariates: tuple[Column, ...] = _field("design.covariates")
    cuts: tuple[float, ...] = _field("design.cuts")
    event_rate: float = _field("design.event_rate")
    new_dyad_rate: float = _field("design.new_dyad_rate")
    largest_message: int = _field("design.largest_message")
    broadcast_share: float = _field("design.broadcast_share")
    covariate_names = _field("design.covariate_names")
    usable = _field("design.usable")

    def __init__(
        self,
        risk: RiskSet,
        end: float,
        start: float = 0.0,
        timeline: Timeline | None = None,
        past: Any = (),
        features: Mapping[str, Feature] | None = None,
        half_lives: Mapping[str, float] | None = None,
        covariates: Sequence[Column] = (),
        cuts: Sequence[float] = (),
        max_events: int = 100_000,
        event_rate: float = 0.01,
        new_dyad_rate: float = 0.001,
        largest_message: int = 1,
        broadcast_share: float = 0.0,
        groups: Sequence[Grouping] = (),
        pause: float = 1.0,
        lapse: float = 1.0,
        types: Sequence[Any] = (),
        lasts: bool = False,
    ) -> None:
        design = Design(
            training=(start, end),
            timeline=timeline or Timeline(),
            features=features or {},
            half_lives=half_lives or {},
            covariates=tuple(covariates),
            groups=tuple(groups),
            cuts=tuple(cuts),
            event_rate=event_rate,
            new_dyad_rate=new_dyad_rate,
            largest_message=largest_message,
            broadcast_share=broadcast_share,
            pause=pause,
            lapse=lapse,
            marks=MarkDesign(tuple(types), lasts=lasts),
        )
        vars(self).update(vars(Context.of(design, Window(risk, start, end, past, max_events))))

    @classmethod
    def of(cls, design: Design, window: Window, observation: Any = None) -> Context:
        if len(window.past) and window.past["time"][-1] > window.start + design.timeline.slack:
            raise ValueError("The past must end by the start of the window.")
        context = object.__new__(cls)
        vars(context).update(design=design, window=window, observation=observation)
        return context

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A context never changes. Derive another with replace({name}=...).")

    def __reduce__(self) -> tuple[Any, ...]:
        return Context.of, (self.design, self.window)

    def __repr__(self) -> str:
        return (
            f"Context({len(self.risk)} nodes, window ({self.start:g}, {self.end:g}], {len(self.window.past)} earlier "
            f"events, {len(self.features)} features, {len(self.covariates)} covariates, "
            f"at most {self.max_events} events)"
        )

    def replace(self, **changes: Any) -> Context:
        of_window = {item.name: changes.pop(item.name) for item in dataclasses.fields(Window) if item.name in changes}
        design = dataclasses.replace(self.design, **changes) if changes else self.design
        window = dataclasses.replace(self.window, **of_window) if of_window else self.window
        return Context.of(design, window)

    def for_training(self) -> Context:
        """This context, with its window as the one that parameters are fitted in."""
        return self.replace(training=(self.start, self.end))

    @property
    def past(self) -> np.ndarray:
        return self.rows(self.window.past)

    @property
    def row_width(self) -> int:
        return len(FIELDS) if self.design.marks else PLAIN_FIELDS

    def rows(self, events: np.ndarray) -> np.ndarray:
        """Events as Pyro sees them."""
        return to_rows(events, bool(self.design.marks))

    def events_of(self, network: TemporalNetwork, stop: int | None = None) -> np.ndarray:
        """A network's events, its past included, up to the position `stop`, as a sorted array of `EVENT`."""
        self.timeline.axis.matches(network.axis)
        index = np.arange(len(self.risk)) if network.risk is self.risk else self.risk.positions(network.risk)
        ends = network.source[:stop], network.target[:stop]
        for end in ends if (index < 0).any() else ():
            if len(lacking := end[index[end] < 0]):
                raise ValueError(f"The context lacks the node {network.nodes[lacking[0]]!r}. Add it to the risk set.")
        source, target = self.risk.orient(index[ends[0]], index[ends[1]])
        events = make_events(source, target, self.timeline.encode_sorted(network.time[:stop]))
        events = sort_events(self.design.marks.marked(events, network, self.timeline.unit))
        return self._cut_short(events) if self.design.marks.lasts else events

    def _cut_short(self, events: np.ndarray) -> np.ndarray:
        """No event outlasts its watched stretch or, by rounding, the start of its dyad's next."""
        time, dyad = events["time"], self.risk.key(events["source"], events["target"])
        order, longest = np.argsort(dyad, kind="stable"), self.availability.watched_until(time) - time
        longest = np.maximum(longest, 0.0) + self.design.marks.least_length
        earlier, later = (rows[np.diff(dyad[order]) == 0] for rows in (order[:-1], order[1:]))
        longest[earlier] = np.minimum(longest[earlier], time[later] - time[earlier])
        events["duration"] = np.minimum(events["duration"], longest)
        return events

    def censored(self, events: np.ndarray, end: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """How long each event was seen to last by the window's end, or another, and whether it may have gone on."""
        end = self.end if end is None else end
        watched = np.minimum(self.availability.watched_until(events["time"]), end) - events["time"]
        slack = ROUNDING * max(abs(self.start), abs(end), 1.0)
        return np.minimum(events["duration"], watched), events["duration"] >= watched - slack

    def encode(self, network: TemporalNetwork) -> np.ndarray:
        """All of a network's events as rows of (source index, target index, model time). `decode` is its inverse."""
        return self.rows(self.events_of(network))

    def decode(self, events: Any = (), capped_at: float | None = None) -> TemporalNetwork:
        """The network of these events in this window. If they are whole only up to `capped_at`, it ends there."""
        line, past = self.timeline, self.window.past
        log = np.concatenate([past, from_rows(events)], dtype=EVENT)
        if len(past) and past["time"][-1] == self.start:
            start = self.start
        else:
            start = self.start + line.tick if line.tick else np.nextafter(self.start, np.inf)
        raw_start, raw_end = line.decode(np.array([start, self.end if capped_at is None else max(capped_at, start)]))
        time = line.decode(log["time"])
        return TemporalNetwork(
            risk=self.risk,
            axis=line.axis,
            source=log["source"].copy(),
            target=log["target"].copy(),
            time=time,
            **self.design.marks.network_fields(log, line.unit, time.dtype.kind == "i", line.axis.is_datetime),
            n_past=len(past),
            raw_start=raw_start.item(),
            raw_end=raw_end.item(),
            capped=capped_at is not None,
            declared_tick=line.tick * line.unit,
        )

    @cached_property
    def availability(self) -> Availability:
        return Availability(self.risk, self.timeline, self.candidates, self.joined)

    def with_busy(self, log: np.ndarray, after: float = -np.inf) -> Context:
        """This context, in which the dyads are not at risk while their events in this log last, `after` some time."""
        marks = self.design.marks
        if not marks.lasts:
            return self
        until = busy_until(log["time"], log["duration"], self.timeline.tick, marks.rest)
        return self._with(availability=self.availability.with_busy(log[until > after], until[until > after]))

    def at_risk(self, u: np.ndarray, v: np.ndarray, time: np.ndarray) -> np.ndarray:
        return self.availability.at_risk(u, v, time)

    @cached_property
    def joined(self) -> np.ndarray:
        return np.full(len(self.risk), -np.inf) if self.window.joined is None else self.window.joined

    @cached_property
    def candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that are ever candidates for a source, and for a target, in order of joining."""
        nodes = np.flatnonzero(self.joined < np.inf)
        if not self.risk.bipartite:
            return nodes, nodes
        return nodes[self.risk.side[nodes] == 0], nodes[self.risk.side[nodes] == 1]

    def n_candidates(self, role: int, time: np.ndarray) -> np.ndarray:
        """How many of the `candidates` for a source (0) or a target (1) have joined by each time."""
        return np.searchsorted(self.joined[self.candidates[role]], time - self.timeline.slack)

    def is_candidate(self, nodes: np.ndarray, time: np.ndarray) -> np.ndarray:
        return self.joined[nodes] < time - self.timeline.slack

    @cached_property
    def dyads(self) -> Dyads:
        return all_dyads(self.risk)

    @cached_property
    def bins(self) -> tuple[float, np.ndarray]:
        """The start of the window's first calendar bin, and the cell of each of its bins."""
        line = self.timeline
        first, last = line.bins(np.array([self.start, self.end]))
        if last - first > MAX_BINS:
            raise ValueError(
                f"The window spans {last - first:,} calendar bins, and the limit is {MAX_BINS:,}. Shorten it."
            )
        return line.bin_start + first * line.bin_width, line.cells(np.arange(first, last + 1))

    @cached_property
    def periods(self) -> np.ndarray:
        """The `Design.periods` of the window's bins."""
        return self.design.periods(self.timeline.bins(np.array(self.start)) + np.arange(len(self.bins[1])))

    @cached_property
    def changes(self) -> np.ndarray:
        """The covariates' changes, as an array of `CHANGE` in time order."""
        return list_changes(self.covariates, self.risk, self.timeline)

    def change_times(self, statistics: Sequence[Any]) -> np.ndarray:
        """The distinct times after which one of these has another value, if it is a covariate. At any time."""
        columns = [i for i, column in enumerate(self.covariates) if column.changes and column.name in statistics]
        if not columns:
            return np.empty(0)
        times = self.changes["time"][np.isin(self.changes["column"], columns)]
        return np.unique(times[np.isfinite(times)])

    def epochs(self, statistics: Sequence[Any]) -> list[tuple[float, float]]:
        """The window, cut at the `change_times`."""
        times = self.change_times(statistics)
        return list(pairwise([self.start, *times[(times > self.start) & (times < self.end)].tolist(), self.end]))

    def at(self, moment: float) -> Context:
        """This context with another `moment`."""
        return self._with(moment=moment)

    def _with(self, **attributes: Any) -> Context:
        other = object.__new__(Context)
        vars(other).update(vars(self), schema=self.schema, **attributes)
        return other

    @cached_property
    def schema(self) -> Schema:
        """This context as kernels read it, with no clock yet."""
        risk, marks = self.risk, self.design.marks
        sources, targets = self.candidates
        times = self.joined[sources], self.joined[targets]
        return Schema(
            directed=bool(risk.directed),
            bipartite=bool(risk.bipartite),
            self_loops=bool(risk.self_loops),
            restricted=risk.pairs is not None
            or risk.watched is not None
            or self.availability.has_absences
            or marks.lasts,
            lasts=bool(marks.lasts),
            rest=float(marks.rest),
            typical_length=float(marks.typical_length),
            has_pairs=risk.pairs is not None,
            tick=float(self.timeline.tick),
            slack=float(self.timeline.slack),
            pause=float(self.design.pause),
            lapse=float(self.design.lapse),
            side=risk.side.astype(np.int8),
            candidates=self.candidates,
            joined=times if np.isfinite(self.joined).any() else (np.empty(0), np.empty(0)),
            **self.availability.for_kernels(),
            allowed=risk.pair_keys,
            decay=np.zeros(1),
            summed_types=np.zeros(1, np.int64),
            sums_weights=np.zeros(1, bool),
            clocks=np.zeros(0, CLOCK),
            watched=np.ones(len(risk), bool),
            features=np.zeros((0, 0), STATISTIC),
            current=np.zeros(0, STATISTIC),
            covariates=covariate_table(self.covariates, self.changes, risk, self.timeline),
            given_lookup=np.zeros((1, 2), np.int64),
            given_records=np.zeros((1, BY_TYPE)),
        )
