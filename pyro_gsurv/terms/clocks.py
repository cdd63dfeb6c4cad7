"""A clock term: a survival model on the time since the last event of a dyad, a pair or a node."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.requests import Clock, Request
from pyro_gsurv.history.views import Spells, View
from pyro_gsurv.kernels import piecewise
from pyro_gsurv.kernels.autograd import Compiled, array_of
from pyro_gsurv.parts import as_constants, as_tensor
from pyro_gsurv.statistics.statistic import as_types
from pyro_gsurv.terms.calendar import Calendar, Exposure
from pyro_gsurv.terms.choices import Choice
from pyro_gsurv.terms.hazards import Hazard, Piecewise, PiecewiseConstant
from pyro_gsurv.terms.proposals import ClockProposals, Proposals, first_firings
from pyro_gsurv.terms.term import Curve, Outflows, Ratios, Term

NOTHING = as_tensor([])
CURVE_POINTS = 100

_LABELS = {  # by trigger and role
    ("dyad", 0): "The same contact again, on a pair that has had one: out of habit or not",
    ("follow_up", 0): "The same contact again, after the pair's last event",
    ("reply", 0): "An answer to the pair's last event, in the other direction",
    ("sending", 0): "A node whose last event was sending goes on to contact someone",
    ("receiving", 0): "A node whose last event was being contacted goes on to contact someone",
    ("opening", 0): "A node that has just opened a conversation goes on to contact someone",
    ("opening", 1): "A node that has just opened a conversation is contacted by someone",
    ("sending", 1): "A node whose last event was sending is contacted by someone",
    ("receiving", 1): "A node whose last event was being contacted is contacted again",
}


class ClockTerm(Term):
    """One hazard on one clock. A node clock's node is the source (`role` 0) or the target (1) of what it produces."""

    dims = {"frailty": 1, "target_frailty": 1}
    per_node = ("frailty", "target_frailty")
    saved_as = "clock"

    def __init__(
        self,
        name: str,
        trigger: str,
        hazard: Hazard,
        features: Sequence[Any] = (),
        calendar: Calendar | None = None,
        frailty: Any = None,
        partners: Choice | None = None,
        role: int = 0,
        replaces: bool = False,
        target_frailty: Any = None,
        expiry: float | None = None,
        sees: Any = None,
        produces: Any = None,
    ) -> None:
        if not isinstance(hazard, Hazard):
            raise TypeError(f"The term {name!r} needs a gs.Hazard, not {type(hazard).__name__}.")
        if not isinstance(partners, Choice | None):
            raise TypeError(f"The partners of {name!r} must be a gs.Choice, not {type(partners).__name__}.")
        self.name = name
        self.trigger = trigger
        self.hazard = hazard
        self.features = tuple(features)
        self.calendar = calendar
        self.frailty = None if frailty is None else as_tensor(frailty)
        self.target_frailty = None if target_frailty is None else as_tensor(target_frailty)
        self.partners = partners
        self.role = role
        self.replaces = replaces
        self.expiry = None if expiry is None else as_constants([expiry], "A clock's expiry")[0]
        self.sees = as_types(sees)
        self.produces = produces

    @property
    def clock(self) -> Clock:
        return Clock(self.trigger, self.features, self.expiry, self.sees)

    @property
    def label(self) -> str:
        if self.clock.on_nodes and not self.setting.context.risk.directed:
            return "A node, after its last contact, goes on to meet someone"
        return _LABELS[self.trigger, self.role]

    def validate(self, context: Context) -> None:
        super().validate(context)
        width = 1 + len(self.features)
        if self.hazard.n_inputs not in (None, width):
            raise ValueError(
                f"The term {self.name!r} needs {width} coefficients, not {self.hazard.n_inputs}: an intercept, then "
                f"one for each of its features {self.features}."
            )
        for frailty in (self.frailty, self.target_frailty):
            if frailty is not None and frailty.shape[-1:] != (len(context.risk),):
                raise ValueError(f"The frailty of {self.name!r} needs one value for each of {len(context.risk)} nodes.")
        if self.expiry is not None and not 0 < self.expiry < np.inf:
            raise ValueError(f"The expiry of {self.name!r} must be a positive, finite half-life, not {self.expiry!r}.")
        if self.target_frailty is not None and not context.risk.directed:
            raise ValueError(f"An undirected network has no targets. Leave out the target frailty of {self.name!r}.")
        if not context.risk.directed and (self.role or self.trigger in ("reply", "receiving")):
            raise ValueError(f"An undirected network has no replies or receivers. Leave out the term {self.name!r}.")

    def validate_beside(self, terms: Sequence[Term]) -> None:
        may_use_habit = not (self.role or self.sends_messages) and any(term.is_habit for term in terms)
        if self.partners is not None and self.partners.needs_habit and not may_use_habit:
            raise ValueError(f"{self.name!r} cannot use the pool 'base'. That serves a sender clock beside a gs.Habit.")

    def request(self) -> Request:
        pools = () if self.partners is None else self.partners.pools_in(self.setting.context)
        return Request((self.clock,), pools, 1 + max(self._roles) if pools else 0)

    def all_statistics(self) -> tuple[Any, ...]:
        return (*self.features, *(() if self.partners is None else self.partners.statistics))

    def replaces_base(self) -> Clock | None:
        return self.clock if self.replaces else None

    @property
    def _roles(self) -> tuple[int, ...]:
        """The ends of a dyad at which this clock can produce its events."""
        return (0, 1) if self.clock.on_nodes and not self.setting.context.risk.directed else (self.role,)

    @property
    def _frailty(self) -> torch.Tensor:
        """What each node adds to the log hazard as a spell's source, and then as its target."""
        if self.frailty is None and self.target_frailty is None:
            return NOTHING
        risk = self.setting.context.risk
        zeros = torch.zeros(len(risk), dtype=torch.float64, device=self.setting.device)
        source, target = (zeros if x is None else x for x in (self.frailty, self.target_frailty))
        return torch.cat([source, target]) if risk.directed else source.repeat(2) / 2

    def intensity(self, view: View) -> torch.Tensor:
        total = view.zeros()
        for role in self._roles:
            rows, rate = self._hazards(view, role)
            if self.partners is not None:
                rate = rate * self.partners.probability(view, role, rows, self.clock, self.setting)
            total = total.index_add(0, rows, rate)
        return total

    def _hazards(self, view: View, role: int, of_node: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
        """The queries that have an open spell, and the hazards there (on a grid, the mean over the tick)."""
        line, key = view.context.timeline, (self.clock, role, of_node)
        spells = view.open_spells(*key)
        steps = self.hazard.as_piecewise()
        factors, cells = NOTHING, spells.rows
        if self.calendar is not None:
            when = spells.opened if steps is None else spells.high  # a smooth hazard freezes its calendar
            cells = view.memo(("cells", key, steps is None), lambda: view.tensor(line.cells_at(when.cpu().numpy())))
            factors = self.setting.factors(self.calendar)
        if steps is None:
            if line.tick:
                rate = self._between(spells).clamp(min=0.0) / line.tick
            else:
                rate = self.hazard.log_hazard(spells.high - spells.opened, spells.x).exp()
            return spells.rows, _scaled(rate, spells, self._frailty, factors, cells)

        def pieces() -> torch.Tensor:
            ends = steps.edges(line.tick)[1:].to(view.device)
            return torch.searchsorted(ends, spells.high - line.slack - spells.opened)

        piece = view.memo(("piece", key, steps.cuts), pieces)

        def in_torch(hazard: Piecewise, frailty: torch.Tensor, factors: torch.Tensor) -> torch.Tensor:
            rate = _piece_rates(hazard, spells, frailty).gather(1, piece[:, None])[:, 0]
            return _scaled(rate, spells, NOTHING, factors, cells)

        linear = self._compiled_hazard
        if linear is None:
            return spells.rows, in_torch(steps, self._frailty, factors)

        def pack() -> piecewise.Packed:
            pieces, extra = np.column_stack([piece, piece]), np.column_stack([piece, cells]).astype(np.int32)
            return piecewise.Packed.of(spells.x.numpy(), spells.nodes.numpy(), pieces, extra, linear.live_pieces)

        packed = view.memo(("packed queries", key, linear.cuts, linear.fades, self.calendar is None), pack)
        compiled = partial(piecewise.piece_rates, packed, len(piece), linear.widths)
        return spells.rows, Compiled.apply(
            compiled,
            lambda coefficients, futility, *rest: in_torch(linear.with_parameters(coefficients, futility), *rest),
            *(*linear.parameters, self._frailty, factors),
        )

    @property
    def _compiled_hazard(self) -> PiecewiseConstant | None:
        return self.hazard.as_log_linear() if self.setting.device.type == "cpu" else None

    def _between(self, spells: Spells) -> torch.Tensor:
        since, until = spells.low - spells.opened, spells.high - spells.opened
        late = (since > 1e-9 * until).nonzero()[:, 0]  # never ask about an elapsed time that is zero but for rounding
        total = self.hazard.cumulative(until, spells.x)
        return total.index_add(0, late, -self.hazard.cumulative(since[late], spells.x[late])) if len(late) else total

    def _knots(self, spells: Spells, steps: Piecewise) -> torch.Tensor:
        edges = steps.edges(self.setting.context.timeline.tick).to(spells.x.device)
        return (spells.opened[:, None] + edges).clamp(spells.low[:, None], spells.high[:, None])

    def _piece_integrals(
        self, steps: Piecewise, spells: Spells, frailty: torch.Tensor, exposure: Exposure
    ) -> torch.Tensor:
        return (_piece_rates(steps, spells, frailty) * exposure.at(self._knots(spells, steps)).diff()).sum(1)

    def _integrals(self, spells: Spells, exposure: Exposure) -> torch.Tensor:
        """The integral of each spell's hazard over its interval."""
        if (steps := self.hazard.as_piecewise()) is not None:
            return self._piece_integrals(steps, spells, self._frailty, exposure)
        if self.calendar is None:
            return _scaled(self._between(spells), spells, self._frailty)
        cells = self.setting.context.timeline.cells_at(spells.opened.cpu().numpy())
        return _scaled(self._between(spells), spells, self._frailty, self.setting.factors(self.calendar), cells)

    def _exposed(self, view: View) -> Spells:
        """A smooth hazard is not integrated against an exposure."""
        return view.exposed_spells(self.clock, self.role, only_watched=self.hazard.as_piecewise() is None)

    def batch_integral(self, view: View) -> torch.Tensor:
        """A choice sums to one, and so drops out."""
        key, exposure, linear = (self.clock, self.role), self.setting.exposure(self.calendar), self._compiled_hazard
        if linear is None:
            return self._integrals(self._exposed(view), exposure).sum()
        has_bins = len(exposure.factor) > 1
        edges = view.memo(("edges", linear.cuts), lambda: linear.edges(view.context.timeline.tick).numpy())

        def pack() -> piecewise.Packed:
            spells = view.select_exposed(*key)
            times = np.column_stack([spells.opened, spells.low, spells.high])
            pieces = np.searchsorted(edges[1:], times[:, 1:] - times[:, :1])
            return piecewise.Packed.of(spells.x.numpy(), spells.nodes.numpy(), pieces, times, linear.live_pieces)

        def in_torch(*inputs: torch.Tensor) -> torch.Tensor:
            coefficients, futility, frailty, *tables = inputs
            bins = Exposure(exposure.edges, exposure.width, *(tables if has_bins else as_tensor([[1.0], [0.0]])))
            steps = linear.with_parameters(coefficients, futility)
            return self._piece_integrals(steps, view.exposed_spells(*key), frailty, bins).sum()

        packed = view.memo(("packed", key, linear.cuts, linear.fades), pack)
        compiled = partial(piecewise.piecewise_integral, packed, edges, linear.widths, exposure.edges, exposure.width)
        total = Compiled.apply(compiled, in_torch, *linear.parameters, self._frailty, exposure.factor, exposure.running)
        return total if has_bins else total * exposure.factor[0]

    def compensator(self, view: View, times: torch.Tensor) -> torch.Tensor:
        spells, exposure = self._exposed(view), self.setting.exposure(self.calendar)
        if (steps := self.hazard.as_piecewise()) is not None:
            knots = self._knots(spells, steps)
            live = knots.diff() > 0
            rates = _piece_rates(steps, spells, self._frailty)[live]
            return exposure.accumulate(rates, knots[:, :-1][live], knots[:, 1:][live], times)
        total = torch.zeros_like(times)
        for i, time in enumerate(times):
            begun = spells.take(spells.low < time)
            total[i] = self._integrals(begun._replace(high=begun.high.clamp(max=time)), exposure).sum()
        return total

    @property
    def visits_candidates(self) -> bool:
        context = self.setting.context
        in_python = self.partners is not None and not self.partners.pools_in(context)
        return in_python or 1 in self._roles

    def outflow(self, outflows: Outflows) -> torch.Tensor:
        if not self.clock.on_nodes:
            return outflows.add_up(self.intensity(outflows.partners))
        return outflows.sources.zeros().index_add(0, *self._hazards(outflows.sources, 0, of_node=True))

    def propose(self, proposals: Proposals, request: Request) -> None:
        proposals.clocks.append(self._proposals(proposals.rng, request))

    def _proposals(self, rng: np.random.Generator, request: Request) -> ClockProposals:
        context, exposure, linear = self.setting.context, self.setting.exposure(self.calendar), self._compiled_hazard

        def firings(spells: Spells) -> torch.Tensor:
            def integral(rows: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
                return self._integrals(spells.take(rows)._replace(high=ends), exposure)

            return first_firings(integral, spells.low, spells.high, self.name, rng)

        choice = self.partners
        return ClockProposals(
            clock=self.clock,
            role=self.role,
            exposure=exposure,
            frailty=array_of(self._frailty),
            edges=np.empty(0) if linear is None else linear.edges(context.timeline.tick).numpy(),
            coefficients=np.empty((0, 0)) if linear is None else array_of(linear.coefficients),
            widths=np.empty(0) if linear is None else linear.widths,
            futility=0.0 if linear is None else linear.futility.item(),
            firings=firings,
            pool_weights=np.zeros(len(request.pools))
            if choice is None
            else choice.pool_weights(context, request.pools),
            picker=None if choice is None else choice.picker(context, self.role, rng),
            produces=self.produced(context),
            is_open=choice is not None and choice.needs_habit,
        )

    def _shown_edges(self) -> np.ndarray:
        """Positive, finite edges of the hazard's pieces, or for a smooth hazard of the design's."""
        design, steps = self.setting.context.design, self.hazard.as_piecewise()
        cuts = design.cuts if steps is None else steps.cuts
        if not cuts:
            return np.array([design.span / 1e4, design.span])  # four decades
        last = [] if self.hazard.fades else [max(design.span, 1.5 * cuts[-1])]
        return np.array([min(cuts[0], design.span) / 3, *cuts, *last])

    def _log_hazards(self, elapsed: np.ndarray) -> np.ndarray:
        """At average features in the first row, and with one more unit of each in turn. Shape (rows, elapsed)."""
        x = torch.eye(1 + len(self.features), dtype=torch.float64)
        x[:, 0] = 1.0
        logs = self.hazard.log_hazard(torch.from_numpy(elapsed).repeat(len(x)), x.repeat_interleave(len(elapsed), 0))
        return logs.view(len(x), -1).numpy()

    def curve(self, first: Curve | None = None) -> Curve | None:
        edges = self._shown_edges()
        if first is not None:
            elapsed = first.elapsed
        elif self.hazard.as_piecewise() is None:
            elapsed = np.geomspace(edges[0], edges[-1], CURVE_POINTS)
        else:  # both ends of every piece, which is open on the left
            elapsed = np.column_stack([edges[:-1] * (1 + 1e-9), edges[1:]]).ravel()
        return Curve(elapsed, self._log_hazards(elapsed)[0])

    def ratios(self, first: Ratios | None = None) -> Ratios | None:
        if not self.features:
            return None
        edges = self._shown_edges() if first is None else first.edges
        logs = self._log_hazards(np.sqrt(edges[:-1] * edges[1:]))
        ratios, linear = logs[1:] - logs[:1], self.hazard.as_log_linear()
        effects = ratios if linear is None else array_of(linear.coefficients)[: len(edges) - 1, 1:].T
        return Ratios(self.features, edges, ratios, effects.mean(1), self.clock.on_nodes, self.hazard.fades)


def _piece_rates(steps: Piecewise, spells: Spells, frailty: torch.Tensor) -> torch.Tensor:
    return steps.rates(spells.x, frailty[spells.nodes.long()].sum(1) if len(frailty) else torch.zeros_like(spells.low))


def _scaled(
    values: torch.Tensor, spells: Spells, frailty: torch.Tensor, factors: torch.Tensor = NOTHING, cells: Any = None
) -> torch.Tensor:
    """Multiply the last dimension, one per spell, by the frailties and calendar factors. Either may be empty."""
    if len(factors):
        values = values * factors[cells]
    return values * frailty[spells.nodes.long()].sum(1).exp() if len(frailty) else values
