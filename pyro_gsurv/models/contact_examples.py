"""The examples that `NextContact` is trained on: who acted when, and whom they picked from a sample of the others."""

from __future__ import annotations

import numpy as np
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.partners import is_among
from pyro_gsurv.history.spans import covered
from pyro_gsurv.kernels.current.neighbourhood import PLACE
from pyro_gsurv.models.contact_training import BATCH, Batch, Rows
from pyro_gsurv.terms.calendar import Exposure
from pyro_gsurv.terms.contact_inputs import NodeHistory
from pyro_gsurv.terms.contact_networks import logged, usual_rates
from pyro_gsurv.terms.present import seen_by

MAX_EXAMPLES = 100_000  # of each kind. More gain little, and each takes about 8 kB.
SURE_PLACES = 8  # so many latest contacts are always taken, and a later one with a chance of this over its place
FRIEND_CHANCE = 0.25
STRANGERS = 12  # drawn for each example: uniformly, and from the ends of the latest events
RECENT_EVENTS = (100, 3000)
QUIET_ROWS = 3  # pieces without an event that are kept, for each with one
CHUNK = 5000  # examples whose whole neighbourhoods are held at a time


def _batches(parts: list[Rows], examples: int, size: int, rng: np.random.Generator) -> list[Batch]:
    """Deal the examples out at random."""
    position, n = torch.from_numpy(rng.permutation(examples)), -(-examples // size)
    dealt = []
    for rows in parts:
        batch, owner = position[rows.owner] % n, position[rows.owner] // n
        order = batch.argsort(stable=True).split(batch.bincount(minlength=n).tolist())
        dealt.append([Rows(rows.x[own], rows.offset[own], owner[own], rows.events[own]) for own in order])
    return list(zip(*dealt, strict=True))


def _rows(x: torch.Tensor, offset: np.ndarray, owner: np.ndarray, count: np.ndarray) -> Rows:
    return Rows(x, torch.from_numpy(offset).float(), torch.from_numpy(owner), torch.from_numpy(count).float())


class Examples:
    """From a log whose modelled events are its last ones. An undirected event is half an example for each end."""

    def __init__(self, nodes: NodeHistory, log: np.ndarray, events: np.ndarray, rng: np.random.Generator) -> None:
        self.nodes = nodes
        self.inputs = nodes.inputs
        self.context: Context = nodes.inputs.context
        self.log = log
        self.rng = rng
        self.share = np.ones(len(events))
        if not self.context.risk.directed:
            both = np.concatenate([events, make_events(events["target"], events["source"], events["time"])])
            events, self.share = both.take(np.argsort(both["time"], kind="stable")), np.full(len(both), 0.5)
        self.events = events

    def _logged(self, x: np.ndarray, kinds: np.ndarray) -> torch.Tensor:
        return logged(x, kinds, self.context, self.nodes.middles[0])

    def of_rate(self, exposure: Exposure) -> list[Batch]:
        """A Poisson count for each piece of each node's spans. The offset starts the rate at the mean."""
        context, events = self.context, self.events
        spans, row, piece = self.nodes.cut(context.start, context.end)
        times, moment = np.unique(events["time"], return_inverse=True)
        keys = spans.source * (len(times) + 1) + covered(context.timeline, times, spans.low)
        holder = np.searchsorted(keys, events["source"] * (len(times) + 1) + moment, "right") - 1
        count = np.bincount(holder, self.share, len(keys))
        low, high = spans.low.clip(context.start), spans.high.clip(max=context.end)
        owner, low, high = context.availability.node_parts(0, spans.source, low, high)
        length = np.bincount(owner, (exposure.at(high) - exposure.at(low)).numpy(), len(keys))
        busy = np.count_nonzero(count)
        chance = np.where(count > 0, 1.0, min(QUIET_ROWS * busy / len(count), 1.0))
        kept = np.flatnonzero((length > 0) & (self.rng.random(len(count)) < chance * min(MAX_EXAMPLES / busy, 1.0)))
        x = self._logged(self.nodes.inputs_of(row[kept], piece[kept]), self.inputs.node_kinds)
        offset = np.log(length[kept]) + np.log(usual_rates(self.nodes.middles)[piece[kept]] / chance[kept])
        rows = _rows(x, offset, np.arange(len(kept)), count[kept])
        return _batches([rows], len(kept), BATCH * (1 + QUIET_ROWS), self.rng)

    def of_choice(self) -> list[Batch]:
        """Rows of neighbours and of strangers. A row's offset is minus the log of how often it would be drawn, also if
        it was picked, which makes the likelihood of the sample a true conditional one (McFadden 1978)."""
        picks = np.sort(self.rng.permutation(len(self.events))[:MAX_EXAMPLES])
        events, share, risk = self.events.take(picks), self.share[picks], self.context.risk
        strangers, drawn = self._draw_strangers(events)
        is_stranger = np.ones(strangers.shape, bool)
        searching, reading, parts = self.inputs.present(), self.inputs.present(), []
        for first in range(0, len(events), CHUNK):
            part = slice(first, first + CHUNK)
            sources = make_events(events["source"][part], -1, events["time"][part])
            seen = seen_by(self.context, self.log, sources["time"])
            of_sources = searching.copy().read(self.log, sources, seen, formula=1)[0]
            owner, node, found = searching.neighbours(self.log, sources, seen)
            keys = risk.key(np.arange(len(sources))[:, None], strangers[part])
            is_stranger[part] = ~is_among(keys, np.sort(risk.key(owner, node)))
            is_picked = node == events["target"][part][owner]
            chance = np.where(
                found[:, PLACE] > 0, SURE_PLACES / np.maximum(found[:, PLACE], SURE_PLACES), FRIEND_CHANCE
            )
            keep = is_picked | (self.rng.random(len(node)) < chance)
            keep &= self.context.at_risk(sources["source"][owner], node, sources["time"][owner])
            x = self.inputs.of_pairs(reading, self.log, sources, of_sources, owner[keep], node[keep], found[keep])
            example = first + owner[keep]
            count = is_picked[keep] * share[example]
            parts.append(_rows(self._logged(x, self.inputs.pair_kinds), -np.log(chance[keep]), example, count))
        neighbours = Rows(*map(torch.cat, zip(*parts, strict=True)))
        parts.clear()
        rows = [neighbours, self._stranger_rows(events, share, strangers, drawn, is_stranger)]
        return _batches(rows, len(events), BATCH, self.rng)

    def _draw_strangers(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each event its target and then random nodes, with how many times each is expected to be drawn."""
        context, log, each = self.context, self.log, STRANGERS // (1 + len(RECENT_EVENTS))
        ends = log["target"] if context.risk.bipartite else np.column_stack([log["source"], log["target"]]).ravel()
        stop = seen_by(context, log, events["time"])[:, None] * (len(ends) // len(log))
        firsts = [np.maximum(stop - latest * (len(ends) // len(log)), 0) for latest in RECENT_EVENTS]
        targets = context.candidates[1]
        draws = [events["target"][:, None], self.rng.choice(targets, (len(events), each))]
        for first in firsts:  # before any event, these are uniform too
            recent = ends[(first + (stop - first) * self.rng.random((len(events), each))).astype(np.int64)]
            draws.append(np.where(stop > 0, recent, self.rng.choice(targets, recent.shape)))
        nodes = np.hstack(draws)
        places = np.sort(ends * (len(ends) + 1) + np.arange(len(ends)))
        so_far = np.searchsorted(places, nodes * (len(ends) + 1) + stop)
        chance = np.full(nodes.shape, 1 / len(targets))
        for first in firsts:
            within = so_far - np.searchsorted(places, nodes * (len(ends) + 1) + first)
            chance = chance + np.where(stop > 0, within / np.maximum(stop - first, 1), 1 / len(targets))
        return nodes, each * chance

    def _stranger_rows(
        self, events: np.ndarray, share: np.ndarray, nodes: np.ndarray, drawn: np.ndarray, is_stranger: np.ndarray
    ) -> Rows:
        example, column = np.nonzero(is_stranger)
        keep = self.context.at_risk(events["source"][example], nodes[example, column], events["time"][example])
        example, column = example[keep], column[keep]
        times, moment = np.unique(events["time"], return_inverse=True)
        pieces = self.nodes.at(times)
        holder = pieces.find(nodes[example, column], moment[example])
        x = self._logged(self.nodes.inputs_of(pieces.span[holder], pieces.piece[holder]), self.inputs.node_kinds)
        offset = -np.log(drawn[example, column] * len(self.context.candidates[1]))
        return _rows(x, offset, example, (column == 0) * share[example])
