"""Simulates `NextContact`, one timestamp at a time. Each node has a next firing, drawn anew when its span ends."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import grown
from pyro_gsurv.history.spans import first_stamp
from pyro_gsurv.kernels.codes import ANY
from pyro_gsurv.kernels.thinning import ON_TICK
from pyro_gsurv.terms.calendar import Exposure
from pyro_gsurv.terms.choices import partners_now
from pyro_gsurv.terms.contact_inputs import PLAIN, NodeHistory
from pyro_gsurv.terms.contact_networks import Contacts
from pyro_gsurv.terms.mark_simulation import Marker
from pyro_gsurv.terms.proposals import Arrivals

BATCH = 100  # timestamps that are handed over at a time; those beyond a cap are wasted


class _Simulation:
    def __init__(self, context: Context, weights: tuple[torch.Tensor, ...], exposure: Exposure, marker: Marker) -> None:
        self.context = context
        self.contacts = contacts = Contacts(context)
        self.weights = weights
        self.marker = marker
        self.rng = marker.rng
        self.bin_edges = exposure.edges
        self.running = exposure.at(self.bin_edges).numpy()
        self.log, self.size = context.window.past.copy(), len(context.window.past)
        self.present = contacts.inputs.present()
        history, nodes = NodeHistory(contacts.inputs, self.log, contacts.cuts), len(context.risk)
        self.edges = history.edges
        self.opened, self.due = np.zeros((2, nodes))
        self.x = np.zeros((nodes, len(contacts.inputs.node)))
        self.rates, self.strangers = np.zeros((2, nodes, len(contacts.middles)))
        is_open = (history.spans.low <= context.start) & (context.start < history.spans.high)
        self._open(np.arange(nodes), history.opened[is_open], history.x[is_open], context.start)

    def _open(self, nodes: np.ndarray, opened: np.ndarray | float, x: np.ndarray, now: float) -> None:
        """Begin these nodes' spans, with these inputs."""
        contacts = self.contacts
        piece = np.tile(np.arange(len(contacts.middles)), len(nodes))
        aged = contacts.inputs.aged(x.repeat(len(contacts.middles), 0), contacts.middles[piece])
        for table, name, weights in (
            (self.rates, "rate", self.weights[0]),
            (self.strangers, "stranger", self.weights[2]),
        ):
            table[nodes] = (
                contacts.of_nodes(name, aged, piece).logs(weights).double().exp().view(len(nodes), -1).numpy()
            )
        self.opened[nodes], self.x[nodes] = opened, x
        self._draw(nodes, now)

    def _draw(self, nodes: np.ndarray, now: float) -> None:
        low, high = self.context.availability.presence[nodes].T.clip(now, self.context.end)[:, :, None]
        edges = np.interp(
            (self.opened[nodes, None] + self.edges).clip(low, np.maximum(low, high)), self.bin_edges, self.running
        )
        reached, goal = (self.rates[nodes] * np.diff(edges)).cumsum(1), self.rng.standard_exponential(len(nodes))
        rows, piece = np.arange(len(nodes)), (reached[:, :-1] < goal[:, None]).sum(1)
        level = edges[rows, piece + 1] - (reached[rows, piece] - goal) / self.rates[nodes, piece]
        time = np.maximum(np.interp(level, self.running, self.bin_edges), np.nextafter(low[:, 0], np.inf))
        is_source = self.context.risk.side[nodes] == 0
        self.due[nodes] = np.where(is_source & (reached[:, -1] >= goal), np.minimum(time, high[:, 0]), np.inf)

    def _inputs_after(self, nodes: np.ndarray, now: float) -> np.ndarray:
        queries = make_events(nodes, -1, first_stamp(self.context.timeline, np.array(now)))
        return self.present.read(self.log[: self.size], queries, np.full(len(nodes), self.size), formula=1)[0]

    def _choose(self, source: int, partners: np.ndarray, stamp: float) -> int:
        context, log, present = self.context, self.log[: self.size], self.present
        query, seen, everyone = make_events([source], -1, stamp), np.array([self.size]), np.arange(len(self.due))
        of_source = present.read(log, query, seen, formula=1)[0]
        owner, node, found = present.neighbours(log, query, seen)
        x = self.contacts.inputs.of_pairs(present, log, query, of_source, owner, node, found)
        piece = np.searchsorted(self.contacts.cuts, stamp - context.timeline.slack - self.opened)
        weights = self.strangers[everyone, piece]
        weights[node] = self.contacts.of_pairs(x).logs(self.weights[1]).double().exp().numpy()
        levels = weights[partners].cumsum()
        return int(partners[np.searchsorted(levels, self.rng.random() * levels[-1], "right")])

    def _timestamp(self, now: float) -> np.ndarray:
        """The events of the next one. There are none if those who fire have no partner at risk."""
        context, tick, pairs = self.context, self.context.timeline.tick, set[tuple[int, ...]]()
        stamp = first = self.due.min()
        if tick:
            stamp = min(max(np.ceil(stamp / tick - ON_TICK), np.rint(now / tick) + 1) * tick, context.end)
        events = self.log[len(context.window.past) : self.size]
        while self.due.min() <= max(stamp, first):
            source = int(self.due.argmin())
            if len(partners := partners_now(context, 0, events, source, stamp)):
                pairs.add(tuple(map(int, context.risk.orient(source, self._choose(source, partners, stamp)))))
            self._draw(np.array([source]), self.due[source])
        sources, targets = np.array(sorted(pairs), np.int64).reshape(-1, 2).T
        found = make_events(sources, targets, stamp)
        self.marker.mark(found)
        return found

    def timestamps(self) -> Iterator[np.ndarray]:
        context, now = self.context, self.context.start
        names = [regressor.label for regressor in self.contacts.inputs.node if not regressor.statistics]
        changes = context.changes[np.isin(context.changes["column"], list(map(context.covariate_names().index, names)))]
        for _, end in context.epochs(names):
            while self.due.min() <= end:
                events = self._timestamp(now)
                if not len(events):
                    continue
                self.log = grown(self.log, self.size, self.size + len(events))
                self.log[self.size : self.size + len(events)] = events
                self.size, now = self.size + len(events), float(events["time"][0])
                nodes = np.union1d(events["source"], events["target"])
                self._open(nodes, now, self._inputs_after(nodes, now), now)
                yield events
            changed = changes[changes["time"] == end]
            if len(changed):
                nodes, now = np.unique(np.maximum(changed["source"], changed["target"])), end
                nodes = np.arange(len(self.due)) if ANY in nodes else nodes
                x = np.where(self.contacts.inputs.node_kinds == PLAIN, self._inputs_after(nodes, now), self.x[nodes])
                self._open(nodes, self.opened[nodes], x, now)


def simulate_contacts(
    context: Context, weights: tuple[torch.Tensor, ...], exposure: Exposure, marker: Marker
) -> Iterator[Arrivals]:
    """`weights` are the last layers, in the order of `NETWORKS`."""
    timestamps = _Simulation(context, weights, exposure, marker).timestamps()
    while batch := [events for _, events in zip(range(BATCH), timestamps, strict=False)]:
        yield Arrivals(np.concatenate(batch), batch[-1]["time"][0])
