"""What the terms share that respond to the network as it is now. Each is a whole process, and sums its own rates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.data.events import count_before
from pyro_gsurv.data.intervals import Parts
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.regressors import Regressors
from pyro_gsurv.history.present import Present
from pyro_gsurv.history.requests import Request
from pyro_gsurv.history.views import View
from pyro_gsurv.terms.mark_simulation import Marker
from pyro_gsurv.terms.proposals import Arrivals, Proposals
from pyro_gsurv.terms.term import Outflows, Term


class Moments(NamedTuple):
    """A view's distinct times."""

    times: np.ndarray
    position: np.ndarray  # of each query among them

    @classmethod
    def of(cls, view: View) -> Moments:
        def compute() -> Moments:
            # A nanosecond after an event can round to its model time, and the query must still see it.
            latest = np.r_[-np.inf, view.log["time"]][view.seen]
            return cls(*np.unique(np.maximum(view.time, np.nextafter(latest, np.inf)), return_inverse=True))

        return view.memo("moments", compute)


class Decisions(NamedTuple):
    """The distinct nodes and moments at which a view's sources pick a partner, and if undirected then its targets."""

    node: np.ndarray  # in time order
    moment: np.ndarray
    time: np.ndarray
    picked_by: np.ndarray  # the decision of each query's source, followed if undirected by that of its target
    picked: np.ndarray  # the partner in each of those

    @classmethod
    def of(cls, view: View) -> Decisions:
        def compute() -> Decisions:
            risk, (times, position) = view.context.risk, Moments.of(view)
            ends = [view.source] if risk.directed else [view.source, view.target]
            keys, picked_by = np.unique(
                risk.key(np.tile(position, len(ends)), np.concatenate(ends)), return_inverse=True
            )
            moment, node = risk.split_key(keys)
            return cls(node, moment, times[moment], picked_by, np.concatenate([view.target, view.source][: len(ends)]))

        return view.memo("decisions", compute)


def seen_by(context: Context, log: np.ndarray, time: np.ndarray) -> np.ndarray:
    """How many events come before each timestamp."""
    return count_before(log, time - context.timeline.slack)


def present_at(view: View, formulas: Sequence[Regressors], time: float, watched: bool = False) -> Present:
    """A tally that is ready to be asked about this time and later ones. Successive views go on from the one before."""
    kept: list[Present] = view.history.memo(("present", *formulas), list)
    seen = int(seen_by(view.context, view.log, np.array(time)))
    present = kept[0].copy() if kept and kept[0].position <= seen else Present(view.history.context, formulas)
    present.advance(view.log, seen)
    kept[:] = [present.copy()]
    if watched:
        present.plan = present.plan._replace(watched=present.machines[0].readings)
    return present


def read(view: View, regressors: Regressors, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `Present.read`, for any queries on a view's log."""
    present = present_at(view, [regressors], queries["time"].min() if len(queries) else -np.inf)
    return present.read(view.log, queries, seen_by(view.context, view.log, queries["time"]))


def acting(context: Context, nodes: np.ndarray, low: np.ndarray, high: np.ndarray) -> Parts:
    """Of each node's interval, the parts in which it counts among those that can act."""
    return context.availability.node_parts(0, nodes, np.maximum(low, context.joined[nodes]), high)


class PresentTerm(Term):
    """On a grid, its rate holds for a whole tick, and is read at the tick's timestamp."""

    is_whole = True

    def validate_beside(self, terms: Sequence[Term]) -> None:
        if len(terms) > 1:
            raise ValueError(f"{type(self).__name__} is a whole process, and cannot be added to other terms.")

    @property
    def visits_candidates(self) -> bool:
        return False

    def propose(self, proposals: Proposals, request: Request) -> None:
        proposals.arrivals.append(self._simulate(Marker(self.setting, proposals.rng)))

    def _simulate(self, marker: Marker) -> Iterator[Arrivals]:
        raise NotImplementedError


class ActorTerm(PresentTerm):
    """A node's rate of acting times its choice of a partner. If the network is undirected, both ends do that."""

    def _rates(self, view: View) -> torch.Tensor:
        """For each of the view's `Decisions`, its node's rate, whether or not that is at risk."""
        raise NotImplementedError

    def _log_weights(self, view: View) -> tuple[torch.Tensor, torch.Tensor]:
        """That of each picked partner, and for each decision that of all its candidates together."""
        raise NotImplementedError

    def _by_end(self, view: View) -> torch.Tensor:
        """The rate at which each query's source picks its target and, if undirected, in a second row the reverse."""
        decision = view.tensor(Decisions.of(view).picked_by)
        own, total = self._log_weights(view)
        # A partner who is no candidate yet can outweigh them all.
        chance = (own - torch.maximum(total.index_select(-1, decision), own)).exp()
        counts = (
            [view.at_risk]
            if view.context.risk.directed
            else [view.at_risk, view.at_risk & (view.source != view.target)]
        )
        rates = (self._rates(view).index_select(-1, decision) * chance).unflatten(-1, (len(counts), len(view)))
        return rates.where(view.tensor(np.stack(counts)), 0.0)

    def intensity(self, view: View) -> torch.Tensor:
        return self._by_end(view).sum(-2)

    @property
    def visits_candidates(self) -> bool:
        return not self.setting.context.risk.directed

    def outflow(self, outflows: Outflows) -> torch.Tensor:
        view = outflows.sources
        return self._rates(view).index_select(-1, view.tensor(Decisions.of(view).picked_by))
