"""The base term: a rate for every dyad at risk, whatever its history."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from pyro_gsurv.data.intervals import Parts
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.dyads import BLOCK, TILE, Dyads
from pyro_gsurv.history.history import dyad_covariates
from pyro_gsurv.history.requests import Request
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels import latent
from pyro_gsurv.kernels.autograd import Compiled, array_of
from pyro_gsurv.kernels.state import LONG_AGO
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.terms.arrivals import arrivals
from pyro_gsurv.terms.calendar import Calendar
from pyro_gsurv.terms.proposals import Proposals
from pyro_gsurv.terms.term import Embedding, Outflows, Ratios, Term
from pyro_gsurv.terms.totals import totals


def euclidean(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The distance between matching rows."""
    return ((a - b).square().sum(-1) + latent.TINY_SQUARE).sqrt()


def softplus(predictor: torch.Tensor) -> torch.Tensor:
    """``log(1 + exp(predictor))``."""
    return F.softplus(predictor, threshold=40.0)  # from there on it is the predictor, to the last bit


MAX_EPOCHS = 100  # each costs as much as the whole base rate would
MAX_ABSENCES = (
    8  # per node, for the compiled sum. It is quadratic in them, where torch's is linear and ten times slower.
)


class _Segments(NamedTuple):
    """Rates, and the intervals (low, high] on which they hold."""

    rate: torch.Tensor
    low: Any
    high: Any


class LatentRate(Term):
    """``activation(2 offset + sociality[u] + receptivity[v] - distance(position[u], position[v]))`` per model time.

    For another formula that ignores the history, subclass this and override `rates`.

    Parameters
    ----------
    sociality, receptivity
        Shape (nodes,). Without `receptivity`, sociality serves at both ends, as in the paper.
    position
        Shape (nodes, dimensions).
    loop
        Added for self-loops, which gives them a rate of their own.
    covariates, effects
        Names of covariates in the context, and their coefficients.
    produces
        The type of its events, if that is not left to the process's `TypeChoice`.
    distance, activation
        Torch functions, of two (n, dimensions) tensors and of one (n,) tensor.
    """

    dims = {"offset": 0, "sociality": 1, "position": 2, "receptivity": 1, "loop": 0, "effects": 1}
    per_node: ClassVar[tuple[str, ...]] = ("sociality", "receptivity", "position")
    saved_as = "latent rate"
    overridable = (("rates",), ("ends",))
    label = "Contact at the pair's base rate, whatever came before"
    is_base = True
    epoch: tuple[float, float] | None = None  # the stretch of time that this copy stands for, if covariates change

    def __init__(
        self,
        offset: Any = 0.0,
        sociality: Any = None,
        position: Any = None,
        *,
        receptivity: Any = None,
        loop: Any = None,
        covariates: Sequence[str] = (),
        effects: Any = None,
        calendar: Calendar | None = None,
        distance: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = euclidean,
        activation: Callable[[torch.Tensor], torch.Tensor] = softplus,
        name: str = "base",
        produces: Any = None,
    ) -> None:
        self.offset = as_tensor(offset)
        self.sociality, self.position, self.receptivity, self.loop, self.effects = (
            None if x is None else as_tensor(x) for x in (sociality, position, receptivity, loop, effects)
        )
        self.covariates = tuple(covariates)
        self.calendar = calendar
        self.distance = distance
        self.activation = activation
        self.name = name
        self.produces = produces

    def validate(self, context: Context) -> None:
        for name in self.per_node:
            value, dims = getattr(self, name), self.dims[name]
            if value is not None and (value.dim() < dims or value.shape[-dims] != len(context.risk)):
                raise ValueError(
                    f"{name} has shape {tuple(value.shape)}, but there are {len(context.risk)} nodes. Give it one row "
                    "per node. In a program, sample it inside `with data.nodes:`, so that new nodes get a row too."
                )
        if len(self.covariates) != (0 if self.effects is None else self.effects.shape[-1]):
            raise ValueError(f"The base rate needs one effect for each of its covariates, {self.covariates}.")
        if unknown := set(self.covariates) - set(context.covariate_names()):
            raise ValueError(f"The context has no covariate {min(unknown)!r}. It has {context.covariate_names()}.")
        if (epochs := len(context.epochs(self.covariates))) > MAX_EPOCHS:
            raise ValueError(
                f"The covariates change at {epochs - 1:,} different times, and this model takes {MAX_EPOCHS - 1}. "
                "Round those times, say to weeks, or use gs.REM or gs.DyNAM."
            )
        if self.receptivity is not None and not context.risk.directed:
            raise ValueError("An undirected network has no receivers. Leave out receptivity.")

    def ends(self, context: Context) -> tuple[torch.Tensor, torch.Tensor]:
        """Each node's contribution to the predictor as a source, and as a target."""
        sending = self.offset.expand(len(context.risk)) if self.sociality is None else self.offset + self.sociality
        return sending, sending if self.receptivity is None else self.offset + self.receptivity

    def rates(self, context: Context, source: np.ndarray, target: np.ndarray) -> torch.Tensor:
        """The rates of these dyads, before the calendar and the risk set."""
        sending, receiving = self.ends(context)
        u, v = torch.from_numpy(source).to(sending.device), torch.from_numpy(target).to(sending.device)
        predictor = sending.index_select(0, u) + receiving.index_select(0, v)
        if self.position is not None:

            def distance(position: torch.Tensor) -> torch.Tensor:
                return self.distance(position[u], position[v])

            if self.distance is euclidean and self.position.is_cpu:
                predictor = predictor - Compiled.apply(
                    partial(latent.distances, source, target), distance, self.position
                )
            else:
                predictor = predictor - distance(self.position)
        if self.loop is not None:
            predictor = predictor + self.loop * (u == v)
        if self.effects is not None:
            x = torch.from_numpy(dyad_covariates(context, self.covariates, source, target))
            predictor = predictor + x.to(sending.device) @ self.effects
        return self.activation(predictor)

    def _epochs(self) -> list[Self]:
        """A copy for each stretch of the window in which no covariate changes."""
        epochs = self.setting.context.epochs(self.covariates)
        return [self.replace(epoch=epoch) for epoch in epochs] if len(epochs) > 1 else [self]

    def _by_epoch(self, time: np.ndarray, compute: Callable[[Self], torch.Tensor]) -> torch.Tensor:
        """One value for each of these times, from the copy for its epoch."""
        context = self.setting.context
        changes = context.change_times(self.covariates)
        if not len(changes) or not len(time):
            return compute(self)
        epoch, edges = np.searchsorted(changes, time - context.timeline.slack), np.r_[LONG_AGO, changes, np.inf]
        total: Any = 0.0
        for number in np.unique(epoch):
            values = compute(self.replace(epoch=tuple(edges[number : number + 2])))
            total = total + values * torch.from_numpy(epoch == number).to(values.device)
        return total

    @property
    def _span(self) -> tuple[float, float]:
        return self.epoch or (self.setting.context.start, self.setting.context.end)

    @property
    def _context(self) -> Context:
        """With the covariates as they are in this copy's epoch."""
        context = self.setting.context
        return context if self.epoch is None else context.at(self.epoch[0] + context.timeline.tick)

    def _rates(self, source: np.ndarray, target: np.ndarray) -> torch.Tensor:
        context = self._context
        if not self._is_plain:  # a formula of the user's may not be symmetric
            source, target = context.risk.orient(source, target)
        return self.rates(context, source, target)

    @property
    def has_usual_formula(self) -> bool:
        usual = self.distance is euclidean and self.activation is softplus
        return usual and not (self.overrides("rates") or self.overrides("ends"))

    @property
    def _is_plain(self) -> bool:
        """Whether this is the paper's formula, which has a compiled sum and a bound that factorises."""
        return self.has_usual_formula and not self.covariates

    def _with_calendar(self, rate: torch.Tensor, view: View) -> torch.Tensor:
        return rate if self.calendar is None else rate * self.setting.factors(self.calendar).index_select(0, view.cells)

    def intensity(self, view: View) -> torch.Tensor:
        return self._with_calendar(self._rates_at(view), view)

    def _rates_at(self, view: View) -> torch.Tensor:
        """The rate of each query's dyad before the calendar, or 0 if it is not at risk."""
        replacing = self.setting.replacing

        def distinct_dyads() -> tuple[np.ndarray, np.ndarray, torch.Tensor, torch.Tensor | None]:
            # In order of the target's tile first, so that the targets in use stay in the processor's cache.
            shape = (len(view.context.risk) // TILE + 1, len(view.context.risk), TILE)
            keys = np.ravel_multi_index((view.target // TILE, view.source, view.target % TILE), shape)
            keys, position = np.unique(keys, return_inverse=True)
            on = view.at_risk if replacing is None else view.at_risk & (view.spell_ids(replacing) < 0)
            tile, u, rest = np.unravel_index(keys, shape)
            return u.copy(), tile * TILE + rest, view.tensor(position), None if on.all() else view.tensor(on)

        u, v, position, on = view.memo(("dyads", replacing), distinct_dyads)
        rate = self._by_epoch(view.time, lambda term: term._rates(u, v).to(view.device).index_select(0, position))
        return rate if on is None else rate * on

    def batch_integral(self, view: View) -> torch.Tensor:
        return self._integral(self._replaced_segments(view))

    def dyad_integral(self, dyads: Dyads) -> torch.Tensor:
        total = self._integral(self._segments(dyads))
        for term in self._epochs() if self._sums_stays else ():
            stays, times = term._stays(dyads)
            total = total + term._compiled_sum(stays, self.setting.exposure(self.calendar).at(times))
        return total

    @property
    def sums_dyads_in_torch(self) -> bool:
        context = self.setting.context
        comes_and_goes = len(context.availability.away.low) > MAX_ABSENCES * len(context.risk)
        return not self._is_plain or context.risk.pairs is not None or comes_and_goes or not self.offset.is_cpu

    @property
    def _sums_stays(self) -> bool:
        """Whether the compiled sum goes over pairs of stays, which `_segments` then leaves out."""
        return self._is_restricted and not self.sums_dyads_in_torch

    def _stays(self, dyads: Dyads) -> tuple[Dyads, torch.Tensor]:
        """The dyads with a node for each stay, and those stays' entries and exits as two rows."""
        whole = Parts.of(self._span[0], np.full(len(dyads.order), self._span[1]))
        position, *times = whole.without(self.setting.context.availability.absent, dyads.order)
        return dyads.repeated(position), as_tensor(np.array(times))

    def _stay_segments(self, dyads: Dyads) -> _Segments:
        """The total rate steps up at each entry and down at each exit, by minus the integral's derivative there."""
        stays, times = self._stays(dyads)
        arrays = map(array_of, self._ordered(stays.order, times))
        steps = -latent.latent_sum(stays.runs, stays.weights, stays.both_ways, *arrays)[1](np.ones(()))[-1]
        return _Segments(as_tensor(steps), times, torch.full_like(times, self._span[1]))

    @property
    def _is_restricted(self) -> bool:
        """Whether the dyads differ in when they are at risk, whatever the log."""
        context = self.setting.context
        return context.risk.pairs is not None or context.availability.has_absences

    def compensator(self, view: View, times: torch.Tensor) -> torch.Tensor:
        total = torch.zeros_like(times)
        stays = [term._stay_segments(view.context.dyads) for term in self._epochs() if self._sums_stays]
        for segments in (*self._segments(view.context.dyads), *stays, *self._replaced_segments(view)):
            rate, low, high = (as_tensor(column).reshape(-1) for column in segments)
            total += self.setting.exposure(self.calendar).accumulate(rate, low, high, times)
        return total

    def _integral(self, all_segments: Iterator[_Segments]) -> torch.Tensor:
        total = as_tensor(0.0)
        for rate, low, high in all_segments:
            exposure = self.setting.exposure(self.calendar)
            total = total + (rate.to(self.setting.device) * (exposure.at(high) - exposure.at(low))).sum()
        return total

    def _segments(self, dyads: Dyads) -> Iterator[_Segments]:
        """They add up to this term over the window."""
        for term in self._epochs():
            yield from term._epoch_segments(dyads)

    def _epoch_segments(self, dyads: Dyads) -> Iterator[_Segments]:
        context = self.setting.context
        if not self.sums_dyads_in_torch:
            if not self._sums_stays:
                yield _Segments(self._compiled_sum(dyads), *self._span)
            dyads = dyads._replace(runs=dyads.runs[:0])
        for u, v, weight in dyads.blocks_with_loops(context.risk):
            if not len(u):
                continue
            span: Any = self._span
            if self._is_restricted:
                row, *span = context.availability.dyad_parts(u, v, *span)
                u, v, weight = u[row], v[row], weight[row]
            rates = self._block_rates(u, v)
            rates = rates * torch.from_numpy(weight).to(rates.device)
            yield _Segments(rates if self._is_restricted else rates.sum(), *span)

    def _block_rates(self, source: np.ndarray, target: np.ndarray) -> torch.Tensor:
        # Recomputing a large block in the backward pass keeps memory linear in the nodes. That pass is outside any
        # torch function mode, and so would miss a module's fitted weights.
        large = len(self.setting.context.risk) ** 2 > 4 * BLOCK and torch.is_grad_enabled()
        if large and not torch.overrides.has_torch_function((self.offset,)):
            return checkpoint(self._rates, source, target, use_reentrant=False)
        return self._rates(source, target)

    def _replaced_segments(self, view: View) -> Iterator[_Segments]:
        """The negative rates that cancel this term in the batch's spells of the replacing clock, and on busy dyads."""
        context, cancelled = self.setting.context, []
        if self.setting.replacing is not None:
            spells = view.exposed_spells(self.setting.replacing, 0)
            _, u, v = view.history.state.spell[spells.rows.cpu().numpy()].T.astype(np.int64, order="C")
            cancelled.append((u, v, spells.low, spells.high))

        def busy_parts() -> tuple[Any, ...]:
            busy, batch = view.context.availability.busy, slice(view.offset, None, view.stride)
            u, v = context.risk.split_key(busy.owner[batch])
            row, low, high = context.availability.dyad_parts(u, v, busy.low[batch], busy.high[batch])
            return u[row], v[row], view.tensor(low), view.tensor(high)

        if context.design.marks.lasts:
            cancelled.append(view.memo("busy parts", busy_parts))
        for (u, v, low, high), term in itertools.product(cancelled, self._epochs()):
            yield _Segments(-term._rates(u, v), low.clamp(*term._span), high.clamp(*term._span))

    def _ordered(self, nodes: np.ndarray, stays: torch.Tensor | None = None) -> list[torch.Tensor]:
        """These nodes' parameters, as `latent.latent_sum` takes them."""
        context, order = self.setting.context, torch.from_numpy(nodes)
        position = self.offset.new_zeros(len(context.risk), 0) if self.position is None else self.position
        sending, receiving, position = (x.index_select(0, order) for x in (*self.ends(context), position))
        return [sending, receiving, position.T, position.T[:0].detach() if stays is None else stays]

    def _compiled_sum(self, dyads: Dyads, stays: torch.Tensor | None = None) -> torch.Tensor:
        def in_torch(*parameters: torch.Tensor) -> torch.Tensor:
            return _plain_run_sums(dyads, *parameters) @ torch.from_numpy(dyads.weights)

        compiled = partial(latent.latent_sum, dyads.runs, dyads.weights, dyads.both_ways)
        return Compiled.apply(compiled, in_torch, *self._ordered(dyads.order, stays))

    def _run_sums(self, dyads: Dyads) -> torch.Tensor:
        """The sum of the allowed dyads' rates in each run."""
        risk = self.setting.context.risk
        if self._is_plain and self.offset.is_cpu and risk.pairs is None:
            compiled = partial(latent.run_sums, dyads.runs)
            return Compiled.apply(compiled, partial(_plain_run_sums, dyads), *self._ordered(dyads.order))
        sums = self.offset.new_zeros(len(dyads.runs))
        for u, v, run in dyads._replace(weights=np.arange(len(sums))).blocks():
            allowed = risk.allows(u, v)
            rates = self._block_rates(u[allowed], v[allowed])
            sums = sums.index_add(0, torch.from_numpy(run[allowed]).to(sums.device), rates)
        return sums

    def _totals(self, view: View, role: int) -> torch.Tensor:
        """The rates before the calendar, summed over the candidates of each query's source (0) or target (1)."""
        return self._by_epoch(view.time, lambda term: term._epoch_totals(view, role))

    def _epoch_totals(self, view: View, role: int) -> torch.Tensor:
        context, nodes = view.context, view.target if role else view.source
        total = totals(view, role, self._run_sums, self.setting.sample)
        if context.design.marks.lasts:
            rows, busy = view.memo(("busy", role), lambda: context.availability.busy_partners(role, nodes, view.time))
            total = total.index_add(0, view.tensor(rows), -self._rates(nodes[rows], busy))
        if not context.risk.self_loops:
            return total
        everyone = np.arange(len(context.risk))
        has_loop = view.memo(
            ("loops", role),
            lambda: view.tensor(context.is_candidate(nodes, view.time) & context.risk.allows(nodes, nodes)),
        )
        return total + self._rates(everyone, everyone)[view.tensor(nodes)] * has_loop

    @property
    def visits_candidates(self) -> bool:
        return self.setting.replacing is not None

    def outflow(self, outflows: Outflows) -> torch.Tensor:
        view = outflows.sources
        can_act = view.memo(
            "can act", lambda: view.tensor(view.context.availability.can_act(0, view.source, view.time))
        )
        return self._with_calendar(self._totals(view, 0) * can_act, view)

    def propose(self, proposals: Proposals, request: Request) -> None:
        context = self.setting.context
        bound = [end.exp().numpy() for end in self.ends(context)] if self._is_plain else None
        exposure, types, rng = self.setting.exposure(self.calendar), self.produced(context), proposals.rng
        batches = (arrivals(term._rates, bound, exposure, context, term._span, types, rng) for term in self._epochs())
        proposals.arrivals.append(itertools.chain.from_iterable(batches))

    def ratios(self, first: Ratios | None = None) -> Ratios | None:
        if self.effects is None:
            return None
        if self.overrides("rates"):
            raise ValueError(f"{type(self).__name__} has its own formula, so its ratios are unknown. See summary().")
        typical = torch.stack(self.ends(self.setting.context)).mean(1).sum(0, keepdim=True)
        ratios = self.activation(typical + self.effects) / self.activation(typical)
        return Ratios(self.covariates, np.empty(0), ratios.log().numpy()[:, None], ratios.log().numpy())

    def embedding(self) -> Embedding | None:
        if self.position is None:
            return None
        return Embedding(self.position, self.distance is euclidean and not self.overrides("rates"))


def _plain_run_sums(
    dyads: Dyads, sending: torch.Tensor, receiving: torch.Tensor, position: torch.Tensor, stays: torch.Tensor
) -> torch.Tensor:
    """The twin of the compiled sums, from the parameters as `LatentRate._ordered` gives them."""
    sums = sending.new_zeros(len(dyads.runs))
    for u, v, run in dyads._replace(order=np.arange(len(dyads.order)), weights=np.arange(len(sums))).blocks():
        rates = softplus(sending[u] + receiving[v] - euclidean(position.T[u], position.T[v]))
        if len(stays):
            rates = rates * (stays[1, u].minimum(stays[1, v]) - stays[0, u].maximum(stays[0, v])).relu()
        sums = sums.index_add(0, torch.from_numpy(run), rates)
    return sums


def ConstantRate(rate: Any, calendar: Calendar | None = None, *, produces: Any = None) -> LatentRate:
    """The same rate on every dyad."""
    rate = as_tensor(rate)
    return LatentRate((rate + torch.log(-torch.expm1(-rate))) / 2, calendar=calendar, produces=produces)
