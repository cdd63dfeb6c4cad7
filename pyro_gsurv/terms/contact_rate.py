"""`NextContact`'s term: small networks give each node's rate, and its choice of a partner.

A node's inputs are held for each piece of the time since its latest event. So the sum of all nodes' rates, or of all
strangers' weights, changes only with events and pieces, and is exact without a visit to every node.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.data.intervals import Intervals, Parts
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.partners import Partners
from pyro_gsurv.history.spans import covered
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.current import neighbourhood
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.resources import require_memory
from pyro_gsurv.terms.calendar import Calendar
from pyro_gsurv.terms.contact_inputs import NodeHistory, Pieces
from pyro_gsurv.terms.contact_networks import Contacts, Features
from pyro_gsurv.terms.contact_simulation import simulate_contacts
from pyro_gsurv.terms.mark_simulation import Marker
from pyro_gsurv.terms.present import ActorTerm, Decisions, Moments, acting, present_at, seen_by
from pyro_gsurv.terms.proposals import Arrivals

CHUNK = 500  # decisions whose neighbours' inputs are held at a time, which then stay in the processor's cache


class _Choices(NamedTuple):
    """What a view's decisions choose among. Pieces are rows of its `Pieces`."""

    neighbours: Features
    listed: torch.Tensor  # (decisions, neighbours), sparse: 1 for those that are candidates
    others: torch.Tensor  # (decisions, pieces), sparse: signs that turn the sum over all nodes into the strangers'
    picked: torch.Tensor  # each picked partner's row among the neighbours followed by the pieces


class ContactRate(ActorTerm):
    """The last layers of the networks that `gs.NextContact` has learned for the context, as vectors of weights."""

    dims = {"rate_weights": 1, "neighbour_weights": 1, "stranger_weights": 1}
    saved_as = "contact rate"
    label = "A node acts, and picks a partner, by what has happened so far"
    precision = 1e-4  # its networks compute in single precision

    def __init__(
        self,
        rate_weights: Any,
        neighbour_weights: Any,
        stranger_weights: Any,
        calendar: Calendar | None = None,
        name: str = "contact",
    ) -> None:
        self.rate_weights = as_tensor(rate_weights)
        self.neighbour_weights = as_tensor(neighbour_weights)
        self.stranger_weights = as_tensor(stranger_weights)
        self.calendar = calendar
        self.name = name

    def together(self, draws: Sequence[Self]) -> Self:
        return self.replace(**{name: torch.stack([getattr(one, name) for one in draws]) for name in self.dims})

    @property
    def rows_per_source(self) -> int:
        return min(neighbourhood.SIZE, len(self.setting.context.risk))

    def _contacts(self, view: View) -> Contacts:
        return view.history.memo("contacts", lambda: Contacts(view.context))

    def _history(self, view: View) -> NodeHistory:
        contacts = self._contacts(view)
        return view.history.memo("node history", lambda: NodeHistory(contacts.inputs, view.log, contacts.cuts))

    def _nodes(self, view: View) -> Pieces:
        times = Moments.of(view).times
        return view.memo("nodes", lambda: self._history(view).at(times))

    def _piece_features(self, view: View, network: str, rows: Any = slice(None)) -> Features:
        nodes = self._nodes(view)
        x = self._history(view).inputs_of(nodes.span[rows], nodes.piece[rows])
        return self._contacts(view).of_nodes(network, x, nodes.piece[rows]).to(view.device)

    def _factors(self, view: View, time: np.ndarray) -> Any:
        if self.calendar is None:
            return 1.0
        return self.setting.factors(self.calendar)[view.tensor(view.context.timeline.cells_at(time))]

    def _sums(self, view: View, values: torch.Tensor, left_out: Callable[[Context], Intervals]) -> torch.Tensor:
        """At each moment, the sum of the pieces' values over the nodes that are not left out then."""
        nodes, times, line = self._nodes(view), Moments.of(view).times, view.context.timeline

        def parts() -> list[torch.Tensor]:
            gaps = left_out(view.context)
            gaps = Intervals(gaps.owner, covered(line, times, gaps.low), covered(line, times, gaps.high))
            return list(map(view.tensor, Parts.of(nodes.first, nodes.stop).without(gaps, nodes.node)))

        row, first, stop = view.memo(("summed", left_out), parts)
        steps, values = values.new_zeros(len(times) + 1, *values.shape[1:]), values.index_select(0, row)
        return steps.index_add(0, first, values).index_add(0, stop, -values).cumsum(0)[:-1]

    # When

    def _rates(self, view: View) -> torch.Tensor:
        node, moment, time, *_ = Decisions.of(view)
        features = view.memo("rates", lambda: self._piece_features(view, "rate", self._nodes(view).find(node, moment)))
        return _draws_first(features.logs(self.rate_weights).double().exp()) * self._factors(view, time)

    def total(self, view: View) -> torch.Tensor:
        (times, position), features = (
            Moments.of(view),
            view.memo("all rates", lambda: self._piece_features(view, "rate")),
        )
        sums = _draws_first(self._sums(view, features.logs(self.rate_weights).double().exp(), _not_acting))
        return (sums * self._factors(view, times)).index_select(-1, view.tensor(position))

    def _exposed(self, view: View) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The rates before the calendar of this batch's pieces, and the intervals in which they count."""

        def compute() -> tuple[Features, torch.Tensor, torch.Tensor]:
            context, history = view.context, self._history(view)
            spans, row, piece = history.cut(context.start, context.end)
            parts = acting(context, spans.source, spans.low.clip(context.start), spans.high.clip(max=context.end))
            keep, low, high = (column[view.offset :: view.stride] for column in parts)
            features = self._contacts(view).of_nodes("rate", history.inputs_of(row[keep], piece[keep]), piece[keep])
            return features.to(view.device), view.tensor(low), view.tensor(high)

        features, low, high = view.memo("exposed pieces", compute)
        return features.logs(self.rate_weights).double().exp(), low, high

    def batch_integral(self, view: View) -> torch.Tensor:
        (rates, low, high), exposure = self._exposed(view), self.setting.exposure(self.calendar)
        return rates @ (exposure.at(high) - exposure.at(low))

    def compensator(self, view: View, times: torch.Tensor) -> torch.Tensor:
        return self.setting.exposure(self.calendar).accumulate(*self._exposed(view), times)

    # Whom

    def _neighbours(self, view: View) -> tuple[np.ndarray, np.ndarray, Features]:
        contacts, decisions = self._contacts(view), Decisions.of(view)
        sources, inputs = make_events(decisions.node, -1, decisions.time), contacts.inputs
        present = present_at(view, [inputs.pair, inputs.node], decisions.time.min(initial=np.inf))
        seen = seen_by(view.context, view.log, decisions.time)
        owner, node, found = present.copy().neighbours(view.log, sources, seen)
        width = self.neighbour_weights.shape[-1]
        require_memory(4 * width * len(node), f"The neighbours of {len(sources):,} events", "Use a shorter window.")
        features = Features(torch.empty(len(node), width), torch.empty(len(node)))
        of_sources, _ = present.copy().read(view.log, sources, seen, formula=1)
        for first in range(0, len(sources), CHUNK):
            rows = slice(*np.searchsorted(owner, [first, first + CHUNK]))
            x = inputs.of_pairs(present, view.log, sources, of_sources, owner[rows], node[rows], found[rows])
            features.x[rows], features.offset[rows] = contacts.of_pairs(x)
        return owner, node, features.to(view.device)

    def _choices(self, view: View) -> _Choices:
        context, decisions, nodes = view.context, Decisions.of(view), self._nodes(view)
        owner, node, features = self._neighbours(view)

        def counts(owner: np.ndarray, node: np.ndarray) -> np.ndarray:
            time = decisions.time[owner]
            return context.at_risk(decisions.node[owner], node, time) & context.is_candidate(node, time)

        is_counted = counts(owner, node)
        if context.risk.pairs is None:
            is_summed = ~_not_choosable(context).hold(node, decisions.time[owner] - context.timeline.slack)
            picker, busy = context.availability.busy_partners(0, decisions.node, decisions.time)
            is_stranger = ~np.isin(context.risk.key(picker, busy), context.risk.key(owner, node))
            others = [(owner[is_summed], node[is_summed], -1), (picker[is_stranger], busy[is_stranger], -1)]
        else:  # no sum over all nodes serves, so list the allowed ones
            others = [(owner[is_counted], node[is_counted], -1)]
            for pairs in Partners(context, 0, view.log, None).of(decisions.node):
                keep = counts(pairs.owner, pairs.partner)
                others.append((pairs.owner[keep], pairs.partner[keep], 1))
        rows = [np.stack(np.broadcast_arrays(i, nodes.find(v, decisions.moment[i]), sign)) for i, v, sign in others]
        keys, wanted = context.risk.key(owner, node), context.risk.key(decisions.picked_by, decisions.picked)
        order = np.argsort(keys)
        position = np.append(order, 0)[np.searchsorted(keys[order], wanted)]
        as_stranger = len(keys) + nodes.find(decisions.picked, decisions.moment[decisions.picked_by])
        picked = np.where(np.append(keys, -1)[position] == wanted, position, as_stranger)
        listed = np.stack(np.broadcast_arrays(owner[is_counted], np.flatnonzero(is_counted), 1))
        return _Choices(
            features,
            _sparse(view, listed, (len(decisions.node), len(keys)), torch.float32),
            _sparse(view, np.hstack(rows), (len(decisions.node), len(nodes.node)), torch.float64),
            view.tensor(picked),
        )

    def _log_weights(self, view: View) -> tuple[torch.Tensor, torch.Tensor]:
        choices, decisions = view.memo("choices", lambda: self._choices(view)), Decisions.of(view)
        pieces = view.memo("strangers", lambda: self._piece_features(view, "stranger")).logs(self.stranger_weights)
        neighbours, weights = choices.neighbours.logs(self.neighbour_weights), pieces.double().exp()
        strangers = self._sums(view, weights, _not_choosable)[view.tensor(decisions.moment)]
        total = (strangers + choices.others @ weights).clamp(min=0) + choices.listed @ neighbours.exp()
        is_listed = choices.picked < len(neighbours)
        own = pieces[(choices.picked - len(neighbours)).clamp(min=0)].index_put(
            (is_listed,), neighbours[choices.picked[is_listed]]
        )
        return _draws_first(own.double()), _draws_first(total.clamp(min=torch.finfo(total.dtype).tiny).log())

    def _simulate(self, marker: Marker) -> Iterator[Arrivals]:
        weights = self.rate_weights, self.neighbour_weights, self.stranger_weights
        return simulate_contacts(self.setting.context, weights, self.setting.exposure(self.calendar), marker)


def _not_joined(context: Context) -> Intervals:
    return Intervals(np.arange(len(context.risk)), -np.inf, context.joined)


def _not_acting(context: Context) -> Intervals:
    return context.availability.idle(0) | _not_joined(context)


def _not_choosable(context: Context) -> Intervals:
    """When each node is left out of the sum of all strangers' weights."""
    never = np.flatnonzero((context.risk.side != context.risk.bipartite) | (context.risk.pairs is not None))
    return context.availability.absent | _not_joined(context) | Intervals(never, -np.inf, np.inf)


def _sparse(view: View, entries: np.ndarray, shape: tuple[int, int], dtype: torch.dtype) -> torch.Tensor:
    """From an array of rows, columns and values."""
    values = view.tensor(entries[2]).to(dtype)
    return torch.sparse_coo_tensor(view.tensor(entries[:2]), values, shape, check_invariants=False)


def _draws_first(values: torch.Tensor) -> torch.Tensor:
    return values.movedim(0, -1)
