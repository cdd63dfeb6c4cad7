"""When nodes and dyads can have an event, in model time.

A dyad cannot while the network is *unwatched*, while one of its nodes is *absent*, or while it is *busy* with an event
that lasts. A node is *idle* while it is absent, or has no partner left. Intervals are (low, high] throughout.
"""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import numpy as np

from pyro_gsurv.data import RiskSet
from pyro_gsurv.data.events import make_events
from pyro_gsurv.data.intervals import Intervals, Parts, runs
from pyro_gsurv.data.risk import unbounded
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.resources import Memo


class Availability:
    """The methods that give parts leave the unwatched time in, as an `Exposure` gives it no weight.

    Attributes
    ----------
    presence
        From each node's first entry to its last exit, of shape (nodes, 2).
    away
        The nodes' absences in between.
    busy
        By the key of the dyad. It follows from a log, so only a view's context has any.
    """

    def __init__(self, risk: RiskSet, line: Timeline, candidates: tuple[np.ndarray, ...], joined: np.ndarray) -> None:
        self.risk = risk
        self.slack = line.slack
        self.candidates = candidates
        self.joined = joined
        bounds = []
        for raw, upper in ((risk.entry, False), (risk.exit, True)):
            time = np.full(len(risk), unbounded(float, upper))
            if raw is not None:
                given = raw != unbounded(raw.dtype, upper)
                time[given] = line.encode(raw[given])
            bounds.append(time)
        self.presence = np.column_stack(line.interval(*bounds))
        self.away = self.unwatched = self.busy = Intervals()
        self.last_watched = np.inf
        if risk.away is not None:
            returned, left = line.interval(line.encode(risk.away[2]), line.encode(risk.away[1]))
            self.away = Intervals(risk.away[0], left, returned)
        if risk.watched is not None:
            low, high = line.interval(*line.encode(risk.watched).T)
            self.unwatched, self.last_watched = Intervals(0, np.r_[-np.inf, high[:-1]], low), high[-1]
        self._memo = Memo()

    def with_busy(self, events: np.ndarray, until: np.ndarray) -> Availability:
        other = copy.copy(self)
        other.busy = Intervals(self.risk.key(events["source"], events["target"]), events["time"], until)
        other._memo = Memo()
        return other

    @cached_property
    def absent(self) -> Intervals:
        nodes, (entry, exit) = np.arange(len(self.risk)), self.presence.T
        return Intervals(nodes, -np.inf, entry) | self.away | Intervals(nodes, exit, np.inf)

    @property
    def has_absences(self) -> bool:
        return len(self.absent.low) > 0

    def watched_length(self, low: Any, high: Any) -> np.ndarray:
        """How much of each interval was watched."""
        gaps = self.unwatched
        if not len(gaps.low):
            return np.subtract(high, low)
        edges = np.r_[
            np.column_stack([gaps.low, gaps.high]).ravel()[1:], max(np.max(high, initial=0), gaps.high[-1]) + 1
        ]
        watched = np.r_[0.0, (np.diff(edges) * (np.arange(len(edges) - 1) % 2 == 0)).cumsum()]
        return np.interp(high, edges, watched) - np.interp(low, edges, watched)

    def watched_until(self, time: np.ndarray) -> np.ndarray:
        """The end of each time's watched stretch. The last stretch has none."""
        return np.append(self.unwatched.low, np.inf)[np.searchsorted(self.unwatched.low, time - self.slack)]

    def is_present(self, nodes: np.ndarray, time: Any) -> np.ndarray:
        time = time - self.slack
        return (self.presence[nodes, 0] < time) & (time <= self.presence[nodes, 1]) & ~self.away.hold(nodes, time)

    def at_risk(self, u: np.ndarray, v: np.ndarray, time: Any) -> np.ndarray:
        able = self.risk.allows(u, v)
        if self.has_absences:
            able &= self.is_present(u, time) & self.is_present(v, time)
        if len(self.unwatched.low):
            able &= ~self.unwatched.hold(0, time - self.slack)
        if len(self.busy.low):
            able &= ~self.busy.hold(self.risk.dyad_key(u, v), time - self.slack)
        return able

    def can_act(self, role: int, nodes: np.ndarray, time: Any) -> np.ndarray:
        """Whether each node is at risk with some partner, as a source (0) or a target (1)."""
        return ~(self.idle(role).hold(nodes, time - self.slack) | self.unwatched.hold(0, time - self.slack))

    def dyad_parts(self, u: np.ndarray, v: np.ndarray, low: Any, high: Any) -> Parts:
        """Of each dyad's interval, those in which it is at risk."""
        if self.has_absences:
            entry, exit = self.presence.T
            low, high = np.maximum(np.maximum(entry[u], entry[v]), low), np.minimum(np.minimum(exit[u], exit[v]), high)
        parts = Parts.of(low, np.where(self.risk.allows(u, v), high, -np.inf)).without(self.away, u)
        parts = parts.without(self.away, v)
        return parts.without(self.busy, self.risk.dyad_key(u, v)) if len(self.busy.low) else parts

    def node_parts(self, role: int, nodes: np.ndarray, low: Any, high: Any) -> Parts:
        """Of each node's interval, those in which it is not idle."""
        return Parts.of(low, np.broadcast_to(high, len(nodes))).without(self.idle(role), nodes)

    def acting(self, role: int) -> Parts:
        """Every node's, over all time."""
        return self._memo(("acting", role), lambda: self.node_parts(role, np.arange(len(self.risk)), -np.inf, np.inf))

    def stays(self, role: int) -> Parts:
        """In which the candidates for a source (0) or a target (1) have joined and are present. Rows are nodes."""
        return self._memo(("stays", role), lambda: self._stays(role, self.joined))

    def _stays(self, role: int, since: Any = -np.inf) -> Parts:
        high = np.full(len(self.risk), -np.inf)
        high[self.candidates[role]] = np.inf
        return Parts.of(since, high).without(self.absent, np.arange(len(high)))

    def busy_partners(self, role: int, nodes: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row for each present partner that each node is busy with at its time: the node's position, and that one."""
        picker, partner, (_, low, high) = self._busy_ends(role)
        times, moment = np.unique(time - self.slack, return_inverse=True)
        keys = nodes * (len(times) + 1) + moment
        order = np.argsort(keys)
        edges = (picker * (len(times) + 1) + np.searchsorted(times, edge, "right") for edge in (low, high))
        first, stop = (np.searchsorted(keys[order], edge) for edge in edges)
        part, position = runs(first, stop - first)
        return order[position], partner[part]

    def _busy_ends(self, role: int) -> tuple[np.ndarray, np.ndarray, Parts]:
        """Pickers and partners, and when those are present and busy with them."""
        ends = np.stack(self.risk.split_key(self.busy.owner))
        rows = np.flatnonzero(self.risk.allows(*ends))
        picker, partner = ends[role, rows], ends[1 - role, rows]
        if not self.risk.directed:
            both = picker != partner
            picker, partner, rows = np.r_[picker, partner[both]], np.r_[partner, picker[both]], np.r_[rows, rows[both]]
        parts = Parts.of(self.busy.low[rows], self.busy.high[rows]).without(self.absent, partner)
        return picker[parts.row], partner[parts.row], parts

    def idle(self, role: int) -> Intervals:
        return self._memo(("idle", role), lambda: self._without_partners(role) | self.absent)

    def _without_partners(self, role: int) -> Intervals:
        """Count each node's partners: one more for each stay of one, and one fewer while it is busy with one."""
        risk, stays, (busy_node, _, busy) = self.risk, self._stays(1 - role), self._busy_ends(role)
        counted: list[tuple[Any, ...]] = [(busy_node, busy.low, busy.high, -1)]
        if risk.pairs is not None:
            offsets = np.searchsorted(stays.row, np.arange(len(risk) + 1))
            picker, partner = risk.pairs[:, role], risk.pairs[:, 1 - role]
            pair, stay = runs(offsets[partner], np.diff(offsets)[partner])
            counted.append((picker[pair], stays.low[stay], stays.high[stay], 1))
        else:
            # All nodes share one count of those present. Above the most that any one cannot pick, it does not matter.
            enough = 2 + _running_count(busy_node, busy.low, busy.high)[1].max(initial=0)
            time, count = _running_count(0 * stays.row, stays.low, stays.high)
            change = np.diff(np.minimum(count, enough), prepend=0)
            pickers = np.flatnonzero(risk.side == role * risk.bipartite)
            counted.append((pickers[:, None], time[change != 0], np.inf, change[change != 0]))
            if not (risk.bipartite or risk.self_loops):
                counted.append((self.candidates[1 - role], -np.inf, np.inf, -1))
        columns = zip(*(map(np.ravel, np.broadcast_arrays(*rows)) for rows in counted), strict=True)
        node, low, high, amount = map(np.concatenate, columns)
        return Intervals.uncovered(np.arange(len(risk)), np.r_[node, node], np.r_[low, high], np.r_[amount, -amount])

    def for_kernels(self) -> dict[str, Any]:
        """Its fields of a `Schema`."""
        absent = self.absent
        node, time = np.repeat(absent.owner, 2), np.column_stack([absent.low, absent.high]).ravel()
        order = np.argsort(time, kind="stable")
        return {
            "presence": self.presence,
            "away": (self.away.low, self.away.high),
            "away_offsets": self.away.offsets(len(self.risk)),
            "absences": make_events(node[order], node[order], time[order]),
            "arrivals": tuple(np.sort(self.stays(role).low) for role in (0, 1)),
            "departures": tuple(np.sort(high[high < np.inf]) for _, _, high in map(self.stays, (0, 1))),
            "unwatched": (self.unwatched.low, self.unwatched.high),
        }


def _running_count(owner: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of all intervals, by owner and then by time, and how many of the owner's hold just after each."""
    time, change = np.r_[high, low], np.repeat([-1, 1], len(low))
    order = np.lexsort((time, np.r_[owner, owner]))
    return time[order], change[order].cumsum()
