"""Everything that a process needs besides its parameters."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.statistics.covariates import Column
from pyro_gsurv.statistics.features import RELATIVE, Feature, Kind, catalogue

MAX_BINS = 20_000_000


def sort_events(events: np.ndarray) -> np.ndarray:
    """Order rows of (source, target, time) by time, then source, then target."""
    u, v, t = (np.diff(column) for column in events.T)
    if ((t > 0) | ((t == 0) & ((u > 0) | ((u == 0) & (v >= 0))))).all():
        return events
    return events[np.lexsort((events[:, 1], events[:, 0], events[:, 2]))]


@dataclass(frozen=True, eq=False)
class Context:
    """The risk set, window, earlier history and scales of a process. Immutable: derive another with `replace`.

    `gs.prepare` takes one from training data. By hand, ``Context(RiskSet.of(nodes), end=100.0)`` is enough. Times and
    lengths here are in model time, which `timeline` defines; by default that is the user's own time.

    Attributes
    ----------
    start, end
        The window (start, end].
    past
        Earlier events, as sorted rows of (source index, target index, time).
    features, half_lives
        By name. Clocks name the features that they freeze, and partner rules the half-lives of their pools.
    cuts
        Suggested cut points for piecewise hazards.
    max_events
        A simulation stops, and says so, rather than exceed this.
    event_rate, new_dyad_rate
        Events, and first events of a dyad, per dyad at risk and unit of model time. Default priors are centred on them.
    largest_message, broadcast_share
        The most recipients that one source had at one timestamp, and the share of events in messages with several.
    visitors
        Indices of nodes that can be scored, but are not candidates for a partner.
    """

    risk: RiskSet
    end: float
    start: float = 0.0
    timeline: Timeline = field(default_factory=Timeline)
    past: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    features: Mapping[str, Feature] = field(default_factory=dict)
    half_lives: Mapping[str, float] = field(default_factory=dict)
    covariates: tuple[Column, ...] = ()
    cuts: tuple[float, ...] = ()
    max_events: int = 100_000
    event_rate: float = 0.01
    new_dyad_rate: float = 0.001
    largest_message: int = 1
    broadcast_share: float = 0.0
    visitors: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not (np.isfinite([self.start, self.end]).all() and self.start <= self.end):
            raise ValueError("The window must be finite, and end after it starts.")
        past = np.asarray(self.past, dtype=float).reshape(-1, 3).view()
        past.flags.writeable = False
        if len(past) and not (0 <= past[:, :2].min() <= past[:, :2].max() < len(self.risk)):
            raise ValueError(
                "The past must be rows of (source index, target index, time), with indices of the risk set."
            )
        if len(past) and past[:, 2].max() > self.start + self.timeline.slack:
            raise ValueError("The past must end by the start of the window.")
        object.__setattr__(self, "past", sort_events(past))
        for name in ("features", "half_lives"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __reduce__(self) -> tuple[Any, ...]:
        values = (getattr(self, item.name) for item in dataclasses.fields(self))
        return Context, tuple(dict(value) if isinstance(value, Mapping) else value for value in values)

    def __repr__(self) -> str:
        return (
            f"Context({len(self.risk)} nodes, window ({self.start:g}, {self.end:g}], {len(self.past)} earlier events, "
            f"{len(self.features)} features, {len(self.covariates)} covariates, at most {self.max_events} events)"
        )

    def replace(self, **changes: Any) -> Context:
        return dataclasses.replace(self, **changes)

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Room for what is computed from this context alone."""
        return {}

    def encode(self, network: TemporalNetwork) -> np.ndarray:
        """All of a network's events, its past included, as sorted rows of (source index, target index, model time)."""
        self.timeline.axis.matches(network.axis)
        index = self.indices(network.risk)
        u, v = index[network.source], index[network.target]
        if not self.risk.directed:
            u, v = np.minimum(u, v), np.maximum(u, v)
        return sort_events(np.column_stack([u, v, self.timeline.encode_sorted(network.time)]).astype(float, copy=False))

    def indices(self, risk: RiskSet) -> np.ndarray:
        """Where the nodes of another risk set are in this one."""
        if risk is self.risk:
            return np.arange(len(risk))
        index = self.risk.positions(risk)
        if (index < 0).any():
            raise ValueError(f"The context lacks the node {risk.labels[index < 0][0]!r}. Add it to the risk set.")
        return index

    def over(self, raw_start: float, raw_end: float, past: np.ndarray) -> Context:
        """This context for the timestamps from `raw_start` to `raw_end` that come after `past`."""
        low, high = self.timeline.interval(self.timeline.encode(raw_start), self.timeline.encode(raw_end))
        start = max([float(low), *past[-1:, 2].tolist()])
        return self.replace(start=start, end=max(float(high), start), past=past)

    def observing(self, network: TemporalNetwork, past: np.ndarray | None = None) -> tuple[Context, np.ndarray]:
        """This context for a network's window, after its own past or this one, and its events there."""
        events = self.encode(network)
        past, own = events[: network.n_past] if past is None else past, events[network.n_past :]
        context = self.over(network.raw_start, network.raw_end, past)
        if len(own) and not self.timeline.tick and own[-1, 2] > context.end:  # nanoseconds that were nudged apart
            context = context.replace(end=own[-1, 2])
        return context, own

    def decode(self, events: np.ndarray, capped_at: float | None = None) -> TemporalNetwork:
        """The network of these events in this window. If they are whole only up to `capped_at`, it ends there."""
        rows, line = np.concatenate([self.past, events]), self.timeline
        after_past = len(self.past) and self.past[-1, 2] == self.start
        start = self.start if after_past else self.start + line.tick if line.tick else np.nextafter(self.start, np.inf)
        raw_start, raw_end = line.decode(np.array([start, self.end if capped_at is None else max(capped_at, start)]))
        return TemporalNetwork(
            risk=self.risk,
            axis=line.axis,
            source=rows[:, 0].astype(np.int64),
            target=rows[:, 1].astype(np.int64),
            time=line.decode(rows[:, 2]),
            count=np.ones(len(rows), np.int64),
            n_past=len(self.past),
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
    def candidates(self) -> np.ndarray:
        """The nodes that can be picked as partners, side 0 first."""
        nodes = np.setdiff1d(np.arange(len(self.risk)), self.visitors)
        return nodes[np.argsort(self.risk.side[nodes], kind="stable")]

    def ends(self, role: int) -> np.ndarray:
        """The candidates for a source (0) or a target (1)."""
        return self.candidates[self.risk.side[self.candidates] == role] if self.risk.bipartite else self.candidates

    @cached_property
    def presence(self) -> np.ndarray:
        """For each node the interval (low, high] in which it is at risk, of shape (nodes, 2)."""
        bounds = []
        for raw, unbounded in ((self.risk.entry, -np.inf), (self.risk.exit, np.inf)):
            time = np.full(len(self.risk), unbounded)
            if raw is not None:
                finite = np.abs(raw.astype(float)) < 9e18  # the extreme integers mean "unbounded"
                time[finite] = self.timeline.encode(raw[finite])
            bounds.append(time)
        return np.column_stack(self.timeline.interval(*bounds))

    @cached_property
    def allowed(self) -> np.ndarray:
        """Sorted keys (source * nodes + target) of the allowed pairs, if they are restricted."""
        pairs = self.risk.pairs
        return np.empty(0, np.int64) if pairs is None else np.sort(pairs[:, 0] * len(self.risk) + pairs[:, 1])

    def dyad_interval(self, u: np.ndarray, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The interval (low, high] in which each dyad is at risk. It is empty, with high = -inf, if it never is."""
        never = (u == v) & (not self.risk.self_loops)
        if self.risk.bipartite:
            never |= self.risk.side[u] >= self.risk.side[v]
        if self.risk.pairs is not None:
            keys = u * len(self.risk) + v
            never |= np.append(self.allowed, -1)[np.searchsorted(self.allowed, keys)] != keys
        if not self.restricted:
            return np.full(len(u), -np.inf), np.where(never, -np.inf, np.inf)
        low, high = self.presence.T
        return np.maximum(low[u], low[v]), np.where(never, -np.inf, np.minimum(high[u], high[v]))

    def at_risk(self, u: np.ndarray, v: np.ndarray, time: np.ndarray) -> np.ndarray:
        low, high = self.dyad_interval(u, v)
        return (low < time - self.timeline.slack) & (time - self.timeline.slack <= high)

    def node_intervals(self, role: int) -> np.ndarray:
        """For each node the interval in which it has a partner, as a source (0) or a target (1). Shape (nodes, 2)."""
        if ("node intervals", role) not in self.cache:
            self.cache["node intervals", role] = self._node_intervals(role)
        return self.cache["node intervals", role]

    def _node_intervals(self, role: int) -> np.ndarray:
        out, partners = np.tile([np.inf, -np.inf], (len(self.risk), 1)), self.ends(1 - role)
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

    def column(self, name: str) -> tuple[Kind, int]:
        """The kind and the position of a covariate."""
        for position, column in enumerate(self.covariates):
            if column.name == name:
                return Kind(column.kind), position
        known = [*self.features, *(column.name for column in self.covariates)]
        raise ValueError(f"The context has no feature or covariate {name!r}. It has {known}.")

    def covariate_names(self, role: int | None = None) -> list[str]:
        """All the covariates, or those of the source (0) or the target (1) alone."""
        return [column.name for column in self.covariates if role is None or column.role == role]

    @cached_property
    def _feature_names(self) -> set[str]:
        plain = catalogue(self.half_lives)
        return {*self.features, *plain, *(f"relative_{name}" for name in plain if plain[name].kind in RELATIVE)}

    def usable(self, features: Sequence[str], role: int | None = None) -> list[str]:
        """These features, less any that did not vary in training, followed by `covariate_names(role)`."""
        known = self._feature_names
        if unknown := [name for name in features if name not in known]:
            raise ValueError(f"There is no feature {unknown[0]!r}. Choose from {sorted(known)}.")
        return [name for name in features if name in self.features] + self.covariate_names(role)
