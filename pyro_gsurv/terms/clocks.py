"""Clock terms: a survival model on the time since the last event of a dyad, a pair or a node."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pyro_gsurv.history.context import Context
from pyro_gsurv.history.features import Clock, Pool, Trigger
from pyro_gsurv.history.replay import Pools
from pyro_gsurv.history.views import Spells, View
from pyro_gsurv.terms import fused
from pyro_gsurv.terms.calendar import Calendar, Exposure
from pyro_gsurv.terms.hazards import Hazard, Piecewise, PiecewiseConstant
from pyro_gsurv.terms.part import Part, as_tensor


class PartnerRule(Part):
    """A distribution over a node's partners at risk: a mixture of pools, with positive `weights`.

    A pool is ``"uniform"``, ``"friends"`` (contacts of contacts), or one of ``sent``, ``received``, ``active`` and
    ``popular`` with a half-life of the context, as in ``"sent_short"``. A pool counts in proportion to its weight and to
    how full it is, so an empty one drops out. The uniform pool is required, so that there always is a partner.
    """

    dims = {"weights": 1}

    def __init__(self, pools: Sequence[str] = ("uniform",), weights: Any = (1.0,)) -> None:
        self.names, self.weights = tuple(pools), as_tensor(weights)
        if "uniform" not in self.names or self.weights.shape[-1:] != (len(self.names),):
            raise ValueError(f"A partner rule needs the pool 'uniform', and one weight for each of {self.names}.")

    def pools(self, context: Context) -> Pools:
        if "pools" not in context.cache:
            known = {
                f"{p.name.lower()}_{n}": (p, h) for p in Pool if p < Pool.FRIENDS for n, h in context.half_lives.items()
            }
            context.cache["pools"] = known | {"friends": (Pool.FRIENDS, math.inf), "uniform": (Pool.UNIFORM, math.inf)}
        try:
            return tuple(context.cache["pools"][name] for name in self.names)
        except KeyError as error:
            raise ValueError(f"There is no pool {error}. Choose from {', '.join(context.cache['pools'])}.") from None

    def spread(self, context: Context, pools: Pools) -> np.ndarray:
        """The weights, laid out over a longer list of pools."""
        weights = np.zeros(len(pools))
        np.add.at(weights, [pools.index(pool) for pool in self.pools(context)], self.weights.detach().cpu().numpy())
        return weights

    def probability(self, view: View, role: int, rows: torch.Tensor, key: Any) -> torch.Tensor:
        """The chance of the partner of each of these queries. `key` identifies the rows."""

        def select() -> torch.Tensor:
            columns = [view.history.request.pools.index(pool) for pool in self.pools(view.context)]
            return view.tensor(view.answers.shares[rows.cpu().numpy(), role][:, :, columns].transpose(2, 1, 0))

        shares = view.memo(("shares", self.names, role, key), select)
        own, total = (self.weights.to(view.device) @ shares.flatten(1)).view(2, -1)
        return own / total


class ClockTerm(Part):
    """One hazard on one clock. A node clock's node is the source (`role` 0) or the target (1) of what it produces."""

    def __init__(
        self,
        name: str,
        clock: Clock,
        hazard: Hazard,
        calendar: Calendar | None = None,
        partners: PartnerRule | None = None,
        role: int = 0,
        replaces: bool = False,
    ) -> None:
        if not isinstance(hazard, Hazard):
            raise TypeError(f"The term {name!r} needs a gs.Hazard, not {type(hazard).__name__}.")
        self.name, self.clock, self.hazard, self.calendar = name, clock, hazard, calendar
        self.partners, self.role, self.replaces = partners, role, replaces

    def validate(self, context: Context) -> None:
        coefficients, width = getattr(self.hazard, "coefficients", None), 1 + len(self.clock.features)
        if (
            type(self.hazard).__module__ == Hazard.__module__
            and coefficients is not None
            and coefficients.shape[-1] != width
        ):
            raise ValueError(
                f"The term {self.name!r} needs {width} coefficients, not {coefficients.shape[-1]}: an intercept, then "
                f"one for each of its features {self.clock.features}."
            )
        if not context.risk.directed and (self.role or self.clock.trigger in (Trigger.REPLY, Trigger.RECEIVING)):
            raise ValueError(f"An undirected network has no replies or receivers. Leave out the term {self.name!r}.")

    def roles(self, context: Context) -> tuple[int, ...]:
        """The ends of a dyad at which this clock can produce its events."""
        return (0, 1) if self.clock.on_nodes and not context.risk.directed else (self.role,)

    def hazards(self, view: View, role: int, of_node: bool = False) -> tuple[Spells, torch.Tensor]:
        """The spells open at the queries, and their hazards there (on a grid, the mean over the tick)."""
        spells, hazard, line = view.open_spells(self.clock, role, of_node), self.hazard, view.context.timeline
        key = self.clock, role, of_node
        if isinstance(hazard, Piecewise):
            piece = view.memo(
                ("piece", key, hazard.cuts),
                lambda: torch.searchsorted(
                    hazard.edges(line.tick)[1:].to(view.device), spells.high - line.slack - spells.opened
                ),
            )
            if self.is_compiled and spells.x.is_cpu:
                rate = fused.PiecePredictors.apply(spells.x, piece, hazard.coefficients).exp()  # type: ignore[attr-defined]
            else:
                rate = hazard.log_rates(spells.x).gather(1, piece[:, None])[:, 0].exp()
        elif line.tick:
            rate = self._between(spells).clamp(min=0.0) / line.tick
        else:
            rate = hazard.log_hazard(spells.high - spells.opened, spells.x).exp()
        if self.calendar is not None:
            when = spells.high if isinstance(hazard, Piecewise) else spells.opened
            cells = view.memo(("cells", key, when is spells.high), lambda: view.cells_at(when.cpu().numpy()))
            rate = rate * self.calendar.factors(view.context, view.device).index_select(0, cells)
        return spells, rate

    @property
    def is_compiled(self) -> bool:
        return isinstance(self.hazard, PiecewiseConstant) and type(self.hazard).log_rates is PiecewiseConstant.log_rates

    def rate(self, view: View, firings: bool = False) -> torch.Tensor:
        """The intensity at each query or, with `firings`, its dyad's share of the hazard."""
        total = view.zeros()
        for role in self.roles(view.context):
            spells, rate = self.hazards(view, role)
            if self.partners is not None:
                partner = self.partners.probability(view, role, spells.rows, self.clock)
                rate = rate * (partner if firings else self._chance(partner))
            total = total.index_add(0, spells.rows, rate)
        return total

    def _chance(self, partner: torch.Tensor) -> torch.Tensor:
        """The chance that a firing reaches a partner who has this probability under the rule."""
        return partner

    def _between(self, spells: Spells) -> torch.Tensor:
        since, until = spells.low - spells.opened, spells.high - spells.opened
        late = (since > 1e-9 * until).nonzero()[:, 0]  # the hazard is never asked about an elapsed time of zero
        total = self.hazard.cumulative(until, spells.x)
        return total.index_add(0, late, -self.hazard.cumulative(since[late], spells.x[late])) if len(late) else total

    def _knots(self, spells: Spells, hazard: Piecewise, context: Context) -> torch.Tensor:
        edges = hazard.edges(context.timeline.tick).to(spells.x.device)
        return (spells.opened[:, None] + edges).clamp(spells.low[:, None], spells.high[:, None])

    def masses(self, spells: Spells, context: Context, exposure: Exposure) -> torch.Tensor:
        """The integral of each spell's hazard over its interval."""
        if isinstance(self.hazard, Piecewise):
            return (
                self.hazard.log_rates(spells.x).exp() * exposure.at(self._knots(spells, self.hazard, context)).diff()
            ).sum(1)
        if self.calendar is None:
            return self._between(spells)
        bins, position = np.unique(context.timeline.bins(spells.opened.cpu().numpy()), return_inverse=True)
        cells = torch.from_numpy(context.timeline.cells(bins)[position]).to(spells.x.device)
        return self._between(spells) * self.calendar.factors(context, spells.x.device)[cells]

    def integral(self, view: View) -> torch.Tensor:
        """The integral of the hazard over the batch's spells. A partner rule sums to one, and so drops out."""
        spells, context = view.exposed_spells(self.clock, self.role), view.context
        exposure = Exposure.of(self.calendar, context, view.device)
        if self.is_compiled and spells.x.is_cpu and isinstance(self.hazard, PiecewiseConstant):
            edges = view.memo(("edges", self.hazard.cuts), lambda: self.hazard.edges(context.timeline.tick))  # type: ignore[attr-defined]
            return fused.piecewise_mass(spells, edges, self.hazard.coefficients, exposure)
        return self.masses(spells, context, exposure).sum()

    def compensator(self, view: View, times: torch.Tensor) -> torch.Tensor:
        """The integral from the window's start to each of the sorted `times`."""
        spells, exposure = view.exposed_spells(self.clock, self.role), Exposure.of(self.calendar, view.context)
        if isinstance(self.hazard, Piecewise):
            knots = self._knots(spells, self.hazard, view.context)
            live = knots.diff() > 0
            rates = self.hazard.log_rates(spells.x)[live].exp()
            return exposure.accumulate(rates, knots[:, :-1][live], knots[:, 1:][live], times)
        total = torch.zeros_like(times)
        for i, time in enumerate(times):
            begun = Spells(*(column[spells.low < time] for column in spells))
            total[i] = self.masses(begun._replace(high=begun.high.clamp(max=time)), view.context, exposure).sum()
        return total


def DyadClock(
    hazard: Hazard,
    features: Sequence[str] = (),
    *,
    calendar: Calendar | None = None,
    replace: bool = False,
    name: str = "repeat",
) -> list[ClockTerm]:
    """The paper's term: u→v restarts the wait for another u→v.

    `features` names features and covariates of the context. The hazard adds to the base rate, or with `replace` takes
    its place once the dyad has had an event.
    """
    return [ClockTerm(name, Clock(Trigger.DYAD, tuple(features)), hazard, calendar, replaces=replace)]


def PairClock(
    follow_up: Hazard | None = None,
    reply: Hazard | None = None,
    features: Sequence[str] = (),
    *,
    calendar: Calendar | None = None,
) -> list[ClockTerm]:
    """An event either way restarts two competing waits: for a follow-up in the same direction, and for a reply.

    Features describe the dyad that the hazard would produce. After events both ways at once, both directions are replies.
    """
    hazards = {"follow-up": (Trigger.FOLLOW_UP, follow_up), "reply": (Trigger.REPLY, reply)}
    return [
        ClockTerm(name, Clock(trigger, tuple(features)), hazard, calendar)
        for name, (trigger, hazard) in hazards.items()
        if hazard is not None
    ]


def _node_clock(
    role: int,
    hazards: Sequence[Hazard | None],
    features: Sequence[str],
    partners: PartnerRule | None,
    calendar: Calendar | None,
) -> list[ClockTerm]:
    return [
        ClockTerm(
            f"{('sender', 'receiver')[role]} after {trigger.name.lower()}",
            *(Clock(trigger, tuple(features)), hazard, calendar, partners or PartnerRule(), role),
        )
        for trigger, hazard in zip((Trigger.SENDING, Trigger.RECEIVING), hazards, strict=True)
        if hazard is not None
    ]


def SenderClock(
    after_sending: Hazard | None = None,
    after_receiving: Hazard | None = None,
    features: Sequence[str] = (),
    *,
    partners: PartnerRule | None = None,
    calendar: Calendar | None = None,
) -> list[ClockTerm]:
    """Any event of a node restarts the wait until it sends, to a partner from the rule (by default uniform).

    Sending and receiving at once counts as sending, and so does every event of an undirected network.
    """
    return _node_clock(0, (after_sending, after_receiving), features, partners, calendar)


def ReceiverClock(
    after_sending: Hazard | None = None,
    after_receiving: Hazard | None = None,
    features: Sequence[str] = (),
    *,
    partners: PartnerRule | None = None,
    calendar: Calendar | None = None,
) -> list[ClockTerm]:
    """Any event of a node restarts the wait until it receives, from a partner from the rule (by default uniform)."""
    return _node_clock(1, (after_sending, after_receiving), features, partners, calendar)
