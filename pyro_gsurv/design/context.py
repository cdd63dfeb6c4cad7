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
from pyro_gsurv.data.events import EVENT, from_rows, make_events, sort_events, to_rows
from pyro_gsurv.data.risk import unbounded
from pyro_gsurv.design.changes import covariate_table, list_changes
from pyro_gsurv.design.design import Design
from pyro_gsurv.design.dyads import Dyads, all_dyads
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.kernels.codes import CLOCK, STATISTIC
from pyro_gsurv.kernels.state import Schema
from pyro_gsurv.statistics.columns import Column, Grouping
from pyro_gsurv.statistics.features import Feature

MAX_BINS = 20_000_000  # each term's calendar then takes a third of a gigabyte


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
        return to_rows(self.window.past)

    def events_of(self, network: TemporalNetwork, stop: int | None = None) -> np.ndarray:
        """A network's events, its past included, up to the position `stop`, as a sorted array of `EVENT`."""
        self.timeline.axis.matches(network.axis)
        index = np.arange(len(self.risk)) if network.risk is self.risk else self.risk.positions(network.risk)
        ends = network.source[:stop], network.target[:stop]
        for end in ends if (index < 0).any() else ():
            if len(lacking := end[index[end] < 0]):
                raise ValueError(f"The context lacks the node {network.nodes[lacking[0]]!r}. Add it to the risk set.")
        source, target = self.risk.orient(index[ends[0]], index[ends[1]])
        return sort_events(make_events(source, target, self.timeline.encode_sorted(network.time[:stop])))

    def encode(self, network: TemporalNetwork) -> np.ndarray:
        """All of a network's events as rows of (source index, target index, model time). `decode` is its inverse."""
        return to_rows(self.events_of(network))

    def decode(self, events: Any = (), capped_at: float | None = None) -> TemporalNetwork:
        """The network of these events in this window. If they are whole only up to `capped_at`, it ends there."""
        line, past = self.timeline, self.window.past
        log = np.concatenate([past, from_rows(events)], dtype=EVENT)
        if len(past) and past["time"][-1] == self.start:
            start = self.start
        else:
            start = self.start + line.tick if line.tick else np.nextafter(self.start, np.inf)
        raw_start, raw_end = line.decode(np.array([start, self.end if capped_at is None else max(capped_at, start)]))
        return TemporalNetwork(
            risk=self.risk,
            axis=line.axis,
            source=log["source"].copy(),
            target=log["target"].copy(),
            time=line.decode(log["time"]),
            count=np.ones(len(log), np.int64),
            n_past=len(past),
            raw_start=raw_start.item(),
            raw_end=raw_end.item(),
            capped=capped_at is not None,
            declared_tick=line.tick * line.unit,
        )

    @property
    def restricted(self) -> bool:
        """Whether some dyad is not at risk throughout."""
        return self.risk.pairs is not None or self.risk.entry is not None or self.risk.exit is not None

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
    def presence(self) -> np.ndarray:
        """For each node the interval (low, high] in which it is at risk, of shape (nodes, 2)."""
        bounds = []
        for raw, upper in ((self.risk.entry, False), (self.risk.exit, True)):
            time = np.full(len(self.risk), unbounded(float, upper))
            if raw is not None:
                given = raw != unbounded(raw.dtype, upper)
                time[given] = self.timeline.encode(raw[given])
            bounds.append(time)
        return np.column_stack(self.timeline.interval(*bounds))

    def dyad_interval(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The interval (low, high] in which each dyad is at risk. It is empty, with high = -inf, if it never is."""
        allowed = self.risk.allows(u, v)
        if not self.restricted:
            return np.full(len(u), -np.inf), np.where(allowed, np.inf, -np.inf)
        low, high = self.presence.T
        return np.maximum(low[u], low[v]), np.where(allowed, np.minimum(high[u], high[v]), -np.inf)

    def at_risk(self, u: np.ndarray, v: np.ndarray, time: np.ndarray) -> np.ndarray:
        return self.timeline.within(time, *self.dyad_interval(u, v))

    def node_intervals(self, role: int) -> np.ndarray:
        """For each node the interval in which it has a partner, as a source (0) or a target (1). Shape (nodes, 2)."""
        return self._target_intervals if role else self._source_intervals

    @cached_property
    def _source_intervals(self) -> np.ndarray:
        return self._node_intervals(0)

    @cached_property
    def _target_intervals(self) -> np.ndarray:
        return self._node_intervals(1)

    def _node_intervals(self, role: int) -> np.ndarray:
        out, partners = np.tile([np.inf, -np.inf], (len(self.risk), 1)), self.candidates[1 - role]
        pickers = np.flatnonzero(self.risk.side == role) if self.risk.bipartite else np.arange(len(self.risk))
        if not self.restricted:
            out[pickers] = -np.inf, np.inf
            return out
        partners = partners[np.argsort(self.presence[partners, 0], kind="stable")]
        for node in pickers:
            own = np.full(len(partners), node)
            low, high = self.dyad_interval(*((partners, own) if role else (own, partners)))
            low, high = low[low < high], np.maximum.accumulate(high[low < high])
            if (low[1:] > high[:-1]).any():
                raise ValueError(
                    f"Node {self.risk.labels[node]!r} has no partner at risk for a while, then has one again. A node "
                    "clock needs one unbroken stretch: widen a partner's entry or exit time, or use gs.MarkovPWC()."
                )
            if len(low):
                out[node] = low[0], high[-1]
        return out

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
        other = object.__new__(Context)
        vars(other).update(vars(self), schema=self.schema, moment=moment)
        return other

    @cached_property
    def schema(self) -> Schema:
        """This context as kernels read it, with no clock yet."""
        risk = self.risk
        sources, targets = self.candidates
        times = self.joined[sources], self.joined[targets]
        return Schema(
            directed=bool(risk.directed),
            bipartite=bool(risk.bipartite),
            self_loops=bool(risk.self_loops),
            restricted=self.restricted,
            has_pairs=risk.pairs is not None,
            tick=float(self.timeline.tick),
            slack=float(self.timeline.slack),
            pause=float(self.design.pause),
            lapse=float(self.design.lapse),
            side=risk.side.astype(np.int8),
            candidates=self.candidates,
            joined=times if np.isfinite(self.joined).any() else (np.empty(0), np.empty(0)),
            presence=self.presence,
            allowed=risk.pair_keys,
            decay=np.zeros(1),
            clocks=np.zeros(0, CLOCK),
            watched=np.ones(len(risk), bool),
            features=np.zeros((0, 0), STATISTIC),
            current=np.zeros(0, STATISTIC),
            covariates=covariate_table(self.covariates, self.changes, risk, self.timeline),
            given_keys=np.zeros(0, np.int64),
            given_records=np.zeros((1, 3)),
        )
