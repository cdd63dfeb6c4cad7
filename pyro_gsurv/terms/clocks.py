"""Clock terms: a survival model on the time since the last event of a dyad, a pair or a node."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.replay import Pools
from pyro_gsurv.history.views import Spells, View
from pyro_gsurv.kernels import piecewise
from pyro_gsurv.statistics.features import Clock, Pool, Trigger
from pyro_gsurv.terms.calendar import Calendar, Exposure
from pyro_gsurv.terms.hazards import Hazard, Piecewise, PiecewiseConstant
from pyro_gsurv.terms.part import Part, as_tensor

NOTHING = as_tensor([])


class PartnerRule(Part):
    """A distribution over a node's partners at risk: a mixture of pools, with positive `weights`.

    A pool is ``"uniform"``, ``"known"`` (all past contacts), ``"friends"`` (contacts of contacts), or one of ``sent``,
    ``received``, ``recent``, ``present``, ``active`` and ``popular`` with a half-life of the context, as in
    ``"sent_short"``. A pool counts in proportion to its weight and to how full it is, so an empty one drops out. The
    uniform pool is required, so that there always is a partner.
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
            others = {"known": Pool.RECENT, "friends": Pool.FRIENDS, "uniform": Pool.UNIFORM}
            context.cache["pools"] = known | {name: (pool, math.inf) for name, pool in others.items()}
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

    dims = {"frailty": 1}

    def __init__(
        self,
        name: str,
        clock: Clock,
        hazard: Hazard,
        calendar: Calendar | None = None,
        frailty: Any = None,
        partners: PartnerRule | None = None,
        role: int = 0,
        replaces: bool = False,
    ) -> None:
        if not isinstance(hazard, Hazard):
            raise TypeError(f"The term {name!r} needs a gs.Hazard, not {type(hazard).__name__}.")
        self.name, self.clock, self.hazard, self.calendar = name, clock, hazard, calendar
        self.partners, self.role, self.replaces = partners, role, replaces
        self.frailty = NOTHING if frailty is None else as_tensor(frailty)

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
        if self.frailty.shape[-1:] not in ((0,), (len(context.risk),)):
            raise ValueError(f"The frailty of {self.name!r} needs one value for each of {len(context.risk)} nodes.")
        if not context.risk.directed and (self.role or self.clock.trigger in (Trigger.REPLY, Trigger.RECEIVING)):
            raise ValueError(f"An undirected network has no replies or receivers. Leave out the term {self.name!r}.")

    def roles(self, context: Context) -> tuple[int, ...]:
        """The ends of a dyad at which this clock can produce its events."""
        return (0, 1) if self.clock.on_nodes and not context.risk.directed else (self.role,)

    def hazards(self, view: View, role: int, of_node: bool = False) -> tuple[Spells, torch.Tensor]:
        """The spells open at the queries, and their hazards there (on a grid, the mean over the tick)."""
        spells, hazard, line = view.open_spells(self.clock, role, of_node), self.hazard, view.context.timeline
        key, factors, cells = (self.clock, role, of_node), NOTHING, spells.rows
        if self.calendar is not None:
            when = spells.high if isinstance(hazard, Piecewise) else spells.opened
            cells = view.memo(
                ("cells", key, when is spells.high), lambda: view.tensor(line.cells_at(when.cpu().numpy()))
            )
            factors = self.calendar.factors(view.context, view.device)
        if isinstance(hazard, Piecewise):
            piece = view.memo(
                ("piece", key, hazard.cuts),
                lambda: torch.searchsorted(
                    hazard.edges(line.tick)[1:].to(view.device), spells.high - line.slack - spells.opened
                ),
            )
            if (linear := self.linear) is not None and spells.x.is_cpu:
                return spells, piecewise.PieceRates.apply(
                    spells, piece, cells, linear.coefficients, self.frailty, factors
                )
            rate = hazard.log_rates(spells.x).gather(1, piece[:, None])[:, 0].exp()
        elif line.tick:
            rate = self._between(spells).clamp(min=0.0) / line.tick
        else:
            rate = hazard.log_hazard(spells.high - spells.opened, spells.x).exp()
        return spells, self._frail(rate * factors[cells] if len(factors) else rate, spells)

    @property
    def linear(self) -> PiecewiseConstant | None:
        """The hazard, if it is of the one form that the compiled kernels know."""
        hazard = self.hazard
        if isinstance(hazard, PiecewiseConstant) and type(hazard).log_rates is PiecewiseConstant.log_rates:
            return hazard
        return None

    def _frail(self, values: torch.Tensor, spells: Spells) -> torch.Tensor:
        """Multiply the last dimension, one per spell, by the frailties."""
        return values * self.frailty[spells.nodes.long()].mean(1).exp() if len(self.frailty) else values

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
            widths = exposure.at(self._knots(spells, self.hazard, context)).diff()
            return self._frail((self.hazard.log_rates(spells.x).exp() * widths).sum(1), spells)
        masses = self._frail(self._between(spells), spells)
        if self.calendar is None:
            return masses
        cells = context.timeline.cells_at(spells.opened.cpu().numpy())
        return masses * self.calendar.factors(context, masses.device)[torch.from_numpy(cells).to(masses.device)]

    def integral(self, view: View) -> torch.Tensor:
        """The integral of the hazard over the batch's spells. A partner rule sums to one, and so drops out."""
        context, key = view.context, (self.clock, self.role)
        exposure = Exposure.of(self.calendar, context, view.device)
        if (linear := self.linear) is not None and view.device.type == "cpu":
            packed = view.memo(
                ("packed", key, linear.cuts),
                lambda: piecewise.Packed.of(view.select_exposed(*key), linear.edges(context.timeline.tick).numpy()),
            )
            return piecewise.piecewise_mass(packed, linear.coefficients, self.frailty, exposure)
        return self.masses(view.exposed_spells(*key), context, exposure).sum()

    def compensator(self, view: View, times: torch.Tensor) -> torch.Tensor:
        """The integral from the window's start to each of the sorted `times`."""
        spells, exposure = view.exposed_spells(self.clock, self.role), Exposure.of(self.calendar, view.context)
        if isinstance(self.hazard, Piecewise):
            knots = self._knots(spells, self.hazard, view.context)
            live = knots.diff() > 0
            rates = self._frail(self.hazard.log_rates(spells.x).exp().T, spells).T[live]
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
    frailty: Any = None,
    replace: bool = False,
    name: str = "repeat",
) -> list[ClockTerm]:
    """The paper's term: u→v restarts the wait for another u→v.

    `features` names features and covariates of the context. `frailty` is added to the log hazard: one value per node,
    read at the source (the mean of both ends if undirected). The hazard adds to the base rate, or with `replace` takes
    its place once the dyad has had an event.
    """
    return [ClockTerm(name, Clock(Trigger.DYAD, tuple(features)), hazard, calendar, frailty, replaces=replace)]


def PairClock(
    follow_up: Hazard | None = None,
    reply: Hazard | None = None,
    features: Sequence[str] = (),
    *,
    calendar: Calendar | None = None,
    frailty: Any = None,
) -> list[ClockTerm]:
    """An event either way restarts two competing waits: for a follow-up in the same direction, and for a reply.

    Features and frailty describe the dyad that the hazard would produce. After events both ways at once, both
    directions are replies.
    """
    hazards = {"follow-up": (Trigger.FOLLOW_UP, follow_up), "reply": (Trigger.REPLY, reply)}
    return [
        ClockTerm(name, Clock(trigger, tuple(features)), hazard, calendar, frailty)
        for name, (trigger, hazard) in hazards.items()
        if hazard is not None
    ]


def _node_clock(
    role: int,
    after_sending: Hazard | None = None,
    after_receiving: Hazard | None = None,
    features: Sequence[str] = (),
    *,
    partners: PartnerRule | Sequence[PartnerRule] | None = None,
    calendar: Calendar | None = None,
    frailty: Any = None,
) -> list[ClockTerm]:
    """Any event of a node restarts the wait until it sends (`SenderClock`) or receives (`ReceiverClock`).

    The other end comes from `partners`: one rule, or one for each hazard, by default uniform. Features and frailty
    describe the clock's node. Sending and receiving at once counts as sending, and so does every undirected event.
    """
    hazards = {Trigger.SENDING: after_sending, Trigger.RECEIVING: after_receiving}
    given = {trigger: hazard for trigger, hazard in hazards.items() if hazard is not None}
    rules = partners if isinstance(partners, Sequence) else [partners or PartnerRule()] * len(given)
    if len(rules) != len(given):
        raise ValueError(
            f"There are {len(given)} hazards but {len(rules)} partner rules. Give one rule, or one for each."
        )
    terms = []
    for (trigger, hazard), rule in zip(given.items(), rules, strict=True):
        name = f"{('sender', 'receiver')[role]} after {trigger.name.lower()}"
        terms.append(ClockTerm(name, Clock(trigger, tuple(features)), hazard, calendar, frailty, rule, role))
    return terms


SenderClock, ReceiverClock = partial(_node_clock, 0), partial(_node_clock, 1)
SenderClock.__doc__ = ReceiverClock.__doc__ = _node_clock.__doc__
