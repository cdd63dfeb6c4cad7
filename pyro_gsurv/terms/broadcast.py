"""Broadcasts: one firing of a node's clock that reaches many partners at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.requests import Request
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.querying import BroadcastRules
from pyro_gsurv.parts import as_constants, as_tensor
from pyro_gsurv.terms.calendar import Calendar
from pyro_gsurv.terms.choices import Choice, PartnerRule
from pyro_gsurv.terms.clocks import ClockTerm
from pyro_gsurv.terms.hazards import Hazard
from pyro_gsurv.terms.proposals import Proposals
from pyro_gsurv.terms.term import Outflows, Term

MAX_SIZE = 500.0  # its exponential is still finite
SATURATED = 1e6
"""The most firings per tick that an event is credited with. Beyond, the credit and the integral would cancel to
rounding noise, which an optimiser can mistake for a gain."""


def log_expm1(x: torch.Tensor) -> torch.Tensor:
    return x + torch.log(-torch.expm1(-x))


class Broadcast(ClockTerm):
    """Any event of a node restarts the wait until it broadcasts. Before its first, the hazard is in its last piece.

    A firing takes one of `sizes` with probabilities proportional to `weights`, and draws a Poisson number of partners
    with that mean, given that it is at least one. Its recipients are the distinct partners drawn. So each partner is
    reached independently, which is what makes the likelihood of a set of recipients exact.

    Beside a `Habit` that has `broadcasting`, this term also sends that habit's broadcasts. Its own hazard can then
    be a prompt alone: with ``trigger="broadcasting"``, only a message to several restarts the wait.
    """

    dims = {"frailty": 1, "weights": 1}
    saved_as = "broadcast"
    label = "One message that can reach several nodes at once"
    sends_messages = True
    partners: Choice

    def __init__(
        self,
        hazard: Hazard,
        sizes: Sequence[float],
        weights: Any,
        features: Sequence[Any] = (),
        *,
        partners: Choice | None = None,
        calendar: Calendar | None = None,
        frailty: Any = None,
        trigger: str = "activity",
    ) -> None:
        super().__init__("broadcast", trigger, hazard, features, calendar, frailty, partners or PartnerRule())
        self.weights = as_tensor(weights)
        self.sizes = as_constants(sizes, "A broadcast's sizes")
        if hazard.as_piecewise() is None:
            raise TypeError("A broadcast needs a piecewise hazard, whose last piece serves nodes with no event yet.")
        if self.weights.shape[-1:] != (len(self.sizes),) or not all(0 < size <= MAX_SIZE for size in self.sizes):
            raise ValueError(f"A broadcast needs sizes above 0 and up to {MAX_SIZE:g}, and one weight for each.")

    def validate(self, context: Context) -> None:
        super().validate(context)
        if not context.risk.directed:
            raise ValueError("An undirected network has no senders, and so no broadcasts. Leave out that term.")

    def validate_beside(self, terms: Sequence[Term]) -> None:
        super().validate_beside(terms)
        if any(term.produces is not None for term in terms):
            raise ValueError("Beside a broadcast, no term can name the type that it produces. Use a gs.TypeChoice.")
        triggers = ("activity", "broadcasting") if any(term.has_broadcasts for term in terms) else ("activity",)
        if self.trigger not in triggers:
            raise ValueError("A broadcast's trigger is 'activity' or, beside a habit that broadcasts, 'broadcasting'.")

    @property
    def _size_chances(self) -> torch.Tensor:
        return self.weights / self.weights.sum()

    def _hazards(self, view: View, role: int, of_node: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
        prompted, habit = super()._hazards(view, role, of_node), self.setting.habit
        if habit is None:
            return prompted
        rows, habitual = habit.broadcast_rates(view, of_node)
        return rows, habitual + view.zeros().index_add(0, *prompted)[rows]

    def habitual_share(self, view: View) -> torch.Tensor:
        prompted, total = (
            view.zeros().index_add(0, *one) for one in (super()._hazards(view, 0), self._hazards(view, 0))
        )
        return torch.where(total > 0, 1 - prompted / total, 0.0)

    def intensity(self, view: View) -> torch.Tensor:
        rows, hazard = self._hazards(view, 0)
        partner = self.partners.probability(view, 0, rows, self.clock, self.setting)
        sizes = self.weights.new_tensor(self.sizes)[:, None]
        reached = self._size_chances @ (torch.expm1(-sizes * partner) / torch.expm1(-sizes))
        return view.zeros().index_add(0, rows, hazard * reached)

    def firing_rate(self, view: View) -> torch.Tensor:
        return super().intensity(view)

    def broadcast_rule(self, request: Request) -> BroadcastRules:
        weights = self.partners.pool_weights(self.setting.context, request.pools)
        return BroadcastRules(weights[None], np.array(self.sizes))

    def outflow(self, outflows: Outflows) -> torch.Tensor:
        view, rules = outflows.sources, outflows.rules
        assert rules is not None
        own = self.broadcast_rule(view.history.request)
        rule = (rules.weights == own.weights).all(1).argmax()
        reach = view.lookups.reach[:, rule, np.searchsorted(rules.sizes, own.sizes)] / -np.expm1(-own.sizes)
        return super().outflow(outflows) * (torch.from_numpy(reach) @ self._size_chances)

    def propose(self, proposals: Proposals, request: Request) -> None:
        clock = self._proposals(proposals.rng, request)
        proposals.clocks.append(clock._replace(sizes=np.array(self.sizes), size_chances=self._size_chances.numpy()))

    def log_messages(self, view: View, single: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """For each message, the log weight of its being single events alone, and of its including a broadcast.

        `view` holds sorted events and `single` their intensity under the other terms. On a grid the two weights add up
        to the message's probability, over that of silence and over ``tick ** events``. Off it they are densities.
        """
        tick = view.context.timeline.tick
        rows, hazard = self._hazards(view, 0)
        sizes = self.weights.new_tensor(self.sizes)
        message, first, many, group, groups = view.memo("message layout", lambda: _layout(view))
        partner = self.partners.probability(view, 0, rows, self.clock, self.setting)
        draws = torch.expm1(sizes[:, None] * partner)
        per_size = self._size_chances / torch.expm1(sizes)
        if tick:
            chance = -torch.expm1(-single * tick)
            log_single = single * tick + (chance / tick).log()
            alone = single.new_zeros(len(first)).index_add(0, message, log_single)
            extra = torch.log1p(draws.index_select(1, many) / chance[many])
            lone_part = ((per_size @ draws) / chance).log()
            firing = alone + log_expm1((hazard.index_select(0, first) * tick).clamp(max=SATURATED))
        else:
            alone = single.index_select(0, first).log().index_fill(0, groups, -torch.inf)
            extra, lone_part = draws.index_select(1, many).log(), (per_size @ draws).log()
            firing = hazard.index_select(0, first).log()
        extra = extra.new_zeros(len(self.sizes), len(groups)).index_add(1, group, extra)
        many_part = torch.logsumexp(per_size.log()[:, None] + (log_expm1(extra) if tick else extra), 0)
        return alone, firing + lone_part.index_select(0, first).index_copy(0, groups, many_part)


def _layout(view: View) -> tuple[torch.Tensor, ...]:
    """Each event's message, each message's first event, and the events and messages with several recipients."""
    size = np.bincount(view.messages)
    many = np.flatnonzero(size[view.messages] > 1)
    groups, group = np.unique(view.messages[many], return_inverse=True)
    return tuple(map(view.tensor, (view.messages, np.cumsum(size) - size, many, group, groups)))
