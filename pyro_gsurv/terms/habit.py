"""The habit term: what nodes do unprompted. How often is their activity, and with whom is their bonds' strength."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.data.intervals import Intervals, Parts
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.dyads import Dyads
from pyro_gsurv.history.history import dyad_covariates
from pyro_gsurv.history.requests import Clock, Request
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.autograd import array_of
from pyro_gsurv.kernels.thinning import NOBODY
from pyro_gsurv.parts import as_constants, as_tensor
from pyro_gsurv.statistics.features import Feature, Traffic
from pyro_gsurv.terms.activity import Sittings, sitting_rates
from pyro_gsurv.terms.arrivals import firings
from pyro_gsurv.terms.base import LatentRate, euclidean, softplus
from pyro_gsurv.terms.base_pool import base_picker, base_pool
from pyro_gsurv.terms.calendar import Calendar, Exposure
from pyro_gsurv.terms.choices import PartnerRule
from pyro_gsurv.terms.proposals import Arrivals, ClockProposals, HabitProposals, Proposals, Unprompted
from pyro_gsurv.terms.setting import Setting
from pyro_gsurv.terms.term import Outflows, Term

DAMPING = 0.5
"""Sittings count for this power of how quiet the whole network is. So the network's total is drawn back to its trend,
and cannot run away, while a node that sits down more often than others goes on doing so."""


class _Activity(NamedTuple):
    """Of one end of some queries: its rate is ``factor * (level + sittings @ persistence)``."""

    rows: torch.Tensor
    nodes: torch.Tensor
    level: torch.Tensor
    factor: torch.Tensor
    sittings: torch.Tensor


class Habit(LatentRate):
    """A node acts at the rate of its *activity*, and picks a partner by `partners`. If undirected, both ends do.

    Activity is ``exp(offset + sociality[u] + effects · u's own covariates)``, plus `persistence` times the node's
    decayed rates of sittings. The base rate of `LatentRate`, whose arguments this takes, is the pool ``"base"``.

    Parameters
    ----------
    half_lives, persistence
        How many firings one sitting is expected to bring, at each half-life.
    openness
        Per node: the log of a factor on the pools that hold strangers.
    broadcasting
        Per node: the log odds that a firing is sent by the process's `Broadcast`.
    drift
        The standard deviation of the trend's steps. Simulations draw those of the periods after the training window.
    """

    dims = LatentRate.dims | {"persistence": 1, "openness": 1, "broadcasting": 1, "drift": 0}
    per_node = (*LatentRate.per_node, "openness", "broadcasting")
    saved_as = "habit"
    label = "Contact out of habit, not prompted by a recent event"
    is_habit = True

    def __init__(
        self,
        offset: Any = 0.0,
        sociality: Any = None,
        position: Any = None,
        *,
        partners: PartnerRule | None = None,
        half_lives: Sequence[float] = (),
        persistence: Any = None,
        openness: Any = None,
        broadcasting: Any = None,
        drift: Any = None,
        receptivity: Any = None,
        loop: Any = None,
        covariates: Sequence[str] = (),
        effects: Any = None,
        calendar: Calendar | None = None,
        distance: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = euclidean,
        activation: Callable[[torch.Tensor], torch.Tensor] = softplus,
        name: str = "base",
    ) -> None:
        predictor = {"receptivity": receptivity, "loop": loop, "covariates": covariates, "effects": effects}
        super().__init__(
            offset, sociality, position, **predictor, calendar=calendar, distance=distance, activation=activation
        )
        self.name = name
        self.partners = PartnerRule(["base"]) if partners is None else partners
        self.half_lives = as_constants(half_lives, "A habit's half-lives")
        self.persistence = as_tensor([] if persistence is None else persistence)
        self.openness, self.broadcasting, self.drift = (
            None if x is None else as_tensor(x) for x in (openness, broadcasting, drift)
        )
        if not isinstance(self.partners, PartnerRule):
            raise TypeError(f"A habit's partners must be a gs.PartnerRule, not {type(partners).__name__}.")
        if self.persistence.shape[-1:] != (len(self.half_lives),):
            raise ValueError(f"persistence needs one value for each of the {len(self.half_lives)} half-lives.")

    def validate(self, context: Context) -> None:
        super().validate(context)
        if (self.persistence < 0).any():
            raise ValueError("A habit's persistence must not be negative.")

    @property
    def has_broadcasts(self) -> bool:
        return self.broadcasting is not None

    def validate_beside(self, terms: Sequence[Term]) -> None:
        if sum(term.is_habit for term in terms) > 1 or any(term.replaces_base() for term in terms):
            raise ValueError("A process has at most one gs.Habit, and no clock can replace it.")
        if self.has_broadcasts and not any(term.sends_messages for term in terms):
            raise ValueError("A habit with broadcasting= needs a gs.Broadcast beside it.")

    def within(self, setting: Setting) -> Self:
        term = self.replace(setting=setting, calendar=self.calendar or Calendar())
        setting.habit = weakref.proxy(term)  # a cycle would keep each step's tensors alive
        return term

    @cached_property
    def clock(self) -> Clock:
        context = self.setting.context
        traffic = context.design.traffic * (1 if context.risk.directed else 2) / math.log(2)
        usual = {life: Traffic(max(traffic * life, 1.0), power=DAMPING) for life in self.half_lives}
        return Clock("activity", tuple(Feature("sittings", life, relative_to=usual[life]) for life in self.half_lives))

    @property
    def _decays(self) -> np.ndarray:
        return math.log(2) / np.array(self.half_lives)

    @property
    def _roles(self) -> tuple[int, ...]:
        return (0,) if self.setting.context.risk.directed else (0, 1)

    def request(self) -> Request:
        return Request((self.clock,), self.partners.pools_in(self.setting.context), len(self._roles))

    # How often

    def levels(self) -> torch.Tensor:
        """Each node's activity without its sittings, and before the calendar."""
        context = self._context
        log, own = self.ends(context)[0], context.covariate_names(0)
        if columns := [i for i, name in enumerate(self.covariates) if name in own]:
            assert self.effects is not None
            nodes, names = np.arange(len(context.risk)), [self.covariates[i] for i in columns]
            x = torch.from_numpy(dyad_covariates(context, names, nodes, np.full_like(nodes, -1)))
            log = log + x.to(log.device) @ self.effects[columns]
        return log.exp()

    def _activity(self, view: View, role: int, of_node: bool = False) -> _Activity:
        line, clock = view.context.timeline, self.clock

        def tables() -> tuple[Any, ...]:
            spells = view.open_spells(clock, role, of_node)
            sittings = view.tensor(sitting_rates(spells, self._decays, line.tick))
            time = view.time[spells.rows.cpu().numpy()]
            return spells.rows, spells.nodes[:, 0].long(), view.cells[spells.rows], sittings, time

        rows, nodes, cells, sittings, time = view.memo(("activity", clock, role, of_node), tables)
        assert self.calendar is not None
        factor = self.setting.factors(self.calendar).index_select(0, cells)
        level = self._by_epoch(time, lambda term: term.levels().index_select(0, nodes))
        return _Activity(rows, nodes, level, factor, sittings)

    def _node_rates(self, view: View, role: int, of_node: bool) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The rows whose node can act, and its rates of single events and of broadcasts."""

        def compute() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
            rows, nodes, level, factor, sittings = self._activity(view, role, of_node)
            rate = factor * (level + sittings @ self.persistence)
            if self.broadcasting is None:
                return rows, rate, torch.zeros_like(rate)
            single, broadcast = ((sign * self.broadcasting).sigmoid().index_select(0, nodes) for sign in (-1, 1))
            return rows, rate * single, rate * broadcast

        return self.setting.shared(("node rates", view, role, of_node), compute)

    def broadcast_rates(self, view: View, of_node: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows whose source can act, and its rate of broadcasts."""
        rows, _, rates = self._node_rates(view, 0, of_node)
        return rows, rates

    # With whom

    def base_shares(self, view: View, role: int) -> torch.Tensor:
        """Each query's base rate, over its sum across the candidates of its source (0) or target (1)."""

        def compute() -> torch.Tensor:
            rates = self.setting.shared(("base rates", view), lambda: self._rates_at(view))
            return rates / torch.maximum(self._totals(view, role), rates).clamp(min=torch.finfo(rates.dtype).tiny)

        return self.setting.shared(("base shares", view, role), compute)

    def openness_at(self, view: View, role: int) -> torch.Tensor:
        if (openness := self.openness) is None:
            return view.zeros() + 1
        pickers = view.memo(("pickers", role), lambda: view.tensor(view.target if role else view.source))
        return self.setting.shared(("openness", view, role), lambda: openness.exp().index_select(0, pickers))

    def _choice(self, view: View, role: int, rows: torch.Tensor) -> torch.Tensor:
        return self.partners.probability(view, role, rows, self.clock, self.setting)

    # The term

    def intensity(self, view: View) -> torch.Tensor:
        total = view.zeros()
        for role in self._roles:
            rows, rate, _ = self._node_rates(view, role, False)
            total = total.index_add(0, rows, rate * self._choice(view, role, rows))
        return total

    @property
    def visits_candidates(self) -> bool:
        return 1 in self._roles

    def outflow(self, outflows: Outflows) -> torch.Tensor:
        rows, rate, _ = self._node_rates(outflows.sources, 0, True)
        return outflows.sources.zeros().index_add(0, rows, rate)

    def exposure(self) -> Exposure:
        return self.setting.exposure(self.calendar)

    def _acting(self, context: Context) -> Parts:
        """When the nodes can act in the window, or in this copy's epoch."""
        node, low, high = context.availability.acting(0)
        return Parts(node, low.clip(*self._span), high.clip(*self._span))

    def dyad_integral(self, dyads: Dyads) -> torch.Tensor:
        """The levels' integral. A choice sums to one, so no dyad comes into it."""
        return self._level_integral(self.setting.context)

    def _level_integral(self, context: Context) -> torch.Tensor:
        exposure, (levels, low, high) = self.exposure(), self._level_segments(context)
        return levels @ (exposure.at(high) - exposure.at(low))

    def _level_segments(self, context: Context) -> tuple[torch.Tensor, ...]:
        """The nodes' levels in every epoch, and the intervals on which they hold."""
        parts = ((term.levels(), term._acting(context)) for term in self._epochs())
        segments = ((levels[node], as_tensor(low), as_tensor(high)) for levels, (node, low, high) in parts)
        return tuple(map(torch.cat, zip(*segments, strict=True)))

    def _sittings(self, view: View) -> Sittings:
        return Sittings.of(view.select_exposed(self.clock, 0), self._decays)

    def _bin_integrals(self, view: View) -> torch.Tensor:
        """Of the part that follows the sittings."""
        exposure = self.exposure()

        def by_bin() -> torch.Tensor:
            return view.tensor(np.diff(self._sittings(view).integral(exposure.edges)))

        return exposure.factor * (self.persistence @ view.memo(("sittings by bin", self.clock), by_bin))

    def batch_integral(self, view: View) -> torch.Tensor:
        total = self._bin_integrals(view).sum()
        if view.context.design.marks.lasts:  # a node that is busy with all its partners cannot act
            total = (
                total + (self._level_integral(view.context) - self._level_integral(self.setting.context)) / view.stride
            )
        return total

    def compensator(self, view: View, times: torch.Tensor) -> torch.Tensor:
        exposure, whole = self.exposure(), self._bin_integrals(view)
        sittings = view.memo(("sittings", self.clock), lambda: self._sittings(view))
        bins = exposure.bins(times)
        begun = sittings.integral(times.numpy()) - sittings.integral(exposure.edges[bins.numpy()])
        total = (whole.cumsum(0) - whole)[bins] + exposure.factor[bins] * (self.persistence @ as_tensor(begun))
        levels, low, high = self._level_segments(view.context)
        return total + exposure.accumulate(levels, low, high, times)

    # Simulation

    def propose(self, proposals: Proposals, request: Request) -> None:
        context, rng = self.setting.context, proposals.rng
        exposure = self._drifted(rng)
        node, low, high = self._acting(context)
        can_act = np.bincount(node, low < high, len(context.risk)) > 0
        batches = (firings(term.levels().numpy() * can_act, exposure, term._span, rng) for term in self._epochs())
        proposals.arrivals.append(itertools.chain.from_iterable(batches))
        weights = array_of(self.persistence) * self._decays
        if proposals.given is not None:
            proposals.arrivals.append(iter([self._around(proposals.given, exposure, rng)]))
            weights = weights * 0
        proposals.habit = HabitProposals(
            clock=len(proposals.clocks),
            decays=self._decays,
            openness=np.ones(len(can_act)) if self.openness is None else self.openness.exp().numpy(),
            broadcasting=np.zeros(len(can_act)) if self.broadcasting is None else self.broadcasting.sigmoid().numpy(),
            base=base_pool(self, context),
            base_picker=base_picker(self, context, rng),
        )
        proposals.clocks.append(
            ClockProposals(
                clock=self.clock,
                role=0,
                exposure=exposure,
                frailty=np.empty(0),
                edges=np.empty(0),
                coefficients=np.r_[0.0, weights][None],
                firings=None,
                pool_weights=self.partners.pool_weights(context, request.pools),
                picker=None,
                is_open=self.partners.needs_habit,
            )
        )

    def _drifted(self, rng: np.random.Generator) -> Exposure:
        """The `exposure`, with a step of the trend drawn at the start of each period after training."""
        context = self.setting.context
        later = np.maximum(context.periods - len(context.timeline.trend_cuts), 0)
        if self.drift is None or not later.any():
            return self.exposure()
        variance = self.drift.item() ** 2
        steps = rng.normal(0.0, math.sqrt(variance), later.max())
        # The traffic keeps its mean. It follows a step at first, and in time that step's power 1 / DAMPING.
        steps -= np.r_[1.0, np.full(len(steps) - 1, 1 / DAMPING)] * variance / 2
        assert self.calendar is not None
        return Exposure.of(
            self.setting.factors(self.calendar), context, as_tensor(np.exp(np.r_[0.0, steps.cumsum()])[later])
        )

    def attributed(self, log: Unprompted) -> list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """For each end: the events that it may have caused, its node, and their weights by the part of its activity.

        The last has shape (events, 1 + counts), with the level first.
        """
        found, total = [], log.view.zeros()
        for role in self._roles:
            rows, nodes, level, _, sittings = self._activity(log.view, role)
            parts = torch.column_stack([level, sittings * self.persistence])
            parts = parts * self._choice(log.view, role, rows)[:, None] if len(self._roles) > 1 else parts
            total = total.index_add(0, rows, parts.sum(1))
            found.append((rows, nodes, parts))
        return [(rows, nodes, parts * (log.weights / total)[rows, None]) for rows, nodes, parts in found]

    def _trend_at(self, view: View) -> np.ndarray:
        """The trend at each query, over its mean in the window."""
        context, trend = view.context, None if self.calendar is None else self.calendar.trend
        if trend is None:
            return np.ones(len(view))
        factors = trend.exp().numpy()
        at_queries = factors[context.timeline.pieces(context.timeline.bins(view.time))]
        return at_queries / factors[context.periods.clip(max=len(factors) - 1)].mean()

    def _around(self, log: Unprompted, exposure: Exposure, rng: np.random.Generator) -> Arrivals:
        """Firings in place of those that would follow a replicate's own sittings.

        Each of the log's is given a gamma mass of mean 1, as in the posterior of a gamma process. That is spread to
        both sides over its half-life, in calendar time, and folded back where the node's time at risk ends.
        """
        rows, nodes, parts = (torch.cat(column).numpy() for column in zip(*self.attributed(log), strict=True))
        counts = rng.poisson(parts[:, 1:] * rng.standard_exponential((len(rows), 1)))
        parent, part = np.unravel_index(
            np.repeat(np.arange(counts.size), counts.ravel()), (len(rows), counts.shape[1] or 1)
        )
        context, node, when = self.setting.context, nodes[parent], log.view.time[rows[parent]]
        stays = Intervals(*self._acting(context))
        stay = stays.ended(node, when - context.timeline.slack, "left")
        low, high = stays.low[stay], stays.high[stay]
        first, last, centre = (exposure.at(time).numpy() for time in (low, high, when))
        length = np.maximum(last - first, np.finfo(float).tiny)
        pace = length / (high - low)  # calendar time per model time
        moved = rng.laplace(centre, pace * self._trend_at(log.view)[rows[parent]] / self._decays[part])
        folded = last - np.abs((moved - first) % (2 * length) - length)
        time = exposure.time_at(as_tensor(folded)).numpy().clip(np.nextafter(low, np.inf), high)
        order = np.argsort(time, kind="stable")
        return Arrivals(make_events(node[order], NOBODY, time[order]), context.end)
