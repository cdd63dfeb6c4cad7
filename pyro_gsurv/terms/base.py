"""The base term: a rate for every dyad at risk, whatever its history."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.replay import dyad_covariates
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels import latent
from pyro_gsurv.statistics.features import Clock
from pyro_gsurv.terms.calendar import Calendar, Exposure
from pyro_gsurv.terms.dyads import BLOCK, TILE, Dyads, all_dyads
from pyro_gsurv.terms.part import Part, as_tensor


def euclidean(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The distance between matching rows."""
    return ((a - b).square().sum(-1) + latent.TINY_SQUARE).sqrt()


def softplus(predictor: torch.Tensor) -> torch.Tensor:
    """``log(1 + exp(predictor))``."""
    return F.softplus(predictor, threshold=40.0)


class LatentRate(Part):
    """``activation(2 offset + sociality[u] + receptivity[v] - distance(position[u], position[v]))`` per model time.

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
    distance, activation
        Torch functions, of two (n, dimensions) tensors and of one (n,) tensor.
    """

    dims = {"offset": 0, "sociality": 1, "position": 2, "receptivity": 1, "loop": 0, "effects": 1}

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
    ) -> None:
        self.offset = as_tensor(offset)
        self.sociality, self.position, self.receptivity, self.loop, self.effects = (
            None if x is None else as_tensor(x) for x in (sociality, position, receptivity, loop, effects)
        )
        self.covariates, self.calendar, self.name = tuple(covariates), calendar, name
        self.distance, self.activation = distance, activation
        self.replaced_by: Clock | None = None  # a clock whose open spells switch this term off

    def validate(self, context: Context) -> None:
        for name in ("sociality", "receptivity", "position"):
            value = getattr(self, name)
            if value is not None and (
                value.dim() < self.dims[name] or value.shape[-self.dims[name]] != len(context.risk)
            ):
                raise ValueError(
                    f"{name} has shape {tuple(value.shape)}, but there are {len(context.risk)} nodes. Give it one row "
                    "per node. In a program, sample it inside `with data.nodes:`, so that new nodes get a row too."
                )
        if len(self.covariates) != (0 if self.effects is None else self.effects.shape[-1]):
            raise ValueError(f"The base rate needs one effect for each of its covariates, {self.covariates}.")
        if self.receptivity is not None and not context.risk.directed:
            raise ValueError("An undirected network has no receivers. Leave out receptivity.")

    @property
    def is_plain(self) -> bool:
        """Whether this is the paper's formula, which has a compiled sum and a bound that factorises."""
        return self.distance is euclidean and self.activation is softplus and not self.covariates

    def ends(self, context: Context) -> tuple[torch.Tensor, torch.Tensor]:
        """Each node's contribution to the predictor as a source, and as a target."""
        sending = self.offset.expand(len(context.risk)) if self.sociality is None else self.offset + self.sociality
        return sending, sending if self.receptivity is None else self.offset + self.receptivity

    def rates(self, context: Context, source: np.ndarray, target: np.ndarray) -> torch.Tensor:
        """The rates of these dyads, before the calendar and the risk set."""
        sending, receiving = self.ends(context)
        u, v = torch.from_numpy(source).to(sending.device), torch.from_numpy(target).to(sending.device)
        predictor = sending.index_select(0, u) + receiving.index_select(0, v)
        if self.position is not None and self.distance is euclidean and self.position.is_cpu:
            predictor = predictor - latent.Distances.apply(self.position, u, v)
        elif self.position is not None:
            predictor = predictor - self.distance(self.position[u], self.position[v])
        if self.loop is not None:
            predictor = predictor + self.loop * (u == v)
        if self.effects is not None:
            x = torch.from_numpy(dyad_covariates(context, self.covariates, source, target))
            predictor = predictor + x.to(sending.device) @ self.effects
        return self.activation(predictor)

    def rate(self, view: View) -> torch.Tensor:
        """The intensity at each query."""

        def distinct() -> tuple[np.ndarray, np.ndarray, torch.Tensor, torch.Tensor | None]:
            # In order of the target's tile first, so that the targets in use stay in the processor's cache.
            shape = (len(view.context.risk) // TILE + 1, len(view.context.risk), TILE)
            keys = np.ravel_multi_index((view.target // TILE, view.source, view.target % TILE), shape)
            keys, position = np.unique(keys, return_inverse=True)
            on = view.at_risk if self.replaced_by is None else view.at_risk & (view.spell_ids(self.replaced_by) < 0)
            tile, u, rest = np.unravel_index(keys, shape)
            return u.copy(), tile * TILE + rest, view.tensor(position), None if on.all() else view.tensor(on)

        u, v, position, on = view.memo(("dyads", self.replaced_by), distinct)
        rate = self.rates(view.context, u, v).to(view.device).index_select(0, position)
        return self.in_season(rate if on is None else rate * on, view)

    def in_season(self, rate: torch.Tensor, view: View) -> torch.Tensor:
        """Multiply by the calendar factor of each query."""
        if self.calendar is None:
            return rate
        return rate * self.calendar.factors(view.context, view.device).index_select(0, view.cells)

    def _compiled_sum(self, context: Context, dyads: Dyads) -> tuple[torch.Tensor, np.ndarray]:
        order = torch.from_numpy(dyads.order)
        position = self.offset.new_zeros(len(context.risk), 0) if self.position is None else self.position
        ordered = (x.index_select(0, order) for x in (*self.ends(context), position))
        return latent.latent_sum(dyads.runs, dyads.weights, dyads.both_ways, *ordered)

    def outflows(self, context: Context, sources: np.ndarray) -> torch.Tensor:
        """Each source's rates summed over all candidates, where every dyad is at risk throughout."""
        targets, n = context.ends(1), len(sources)
        own = np.searchsorted(targets, sources)
        is_target = np.append(targets, -1)[own] == sources
        # The targets before the source itself, then those after it.
        firsts, stops = np.r_[np.zeros(n, np.int64), own + is_target], np.r_[own, np.full(n, len(targets))]
        runs = np.column_stack([np.tile(np.arange(n), 2), n + firsts, n + stops])
        if self.is_plain:
            halves = self._compiled_sum(context, Dyads(np.r_[sources, targets], runs, np.ones(2 * n), False))[1]
            total = torch.from_numpy(halves.reshape(2, n).sum(0))
        else:
            sums = torch.zeros(len(context.risk), dtype=torch.float64)
            for u, v, _ in Dyads(np.r_[sources, targets], runs, np.ones(2 * n), False).blocks():
                sums.index_add_(0, torch.from_numpy(u), self.rates(context, u, v))
            total = sums[sources]
        return total + self.rates(context, sources, sources) * torch.from_numpy(is_target & context.risk.self_loops)

    def blocks(self, context: Context, dyads: Dyads) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The dyads in blocks, followed by the self-loops."""
        yield from dyads.blocks()
        if context.risk.self_loops:
            yield context.candidates, context.candidates, np.ones(len(context.candidates))

    def segments(self, context: Context, dyads: Dyads | None = None) -> Iterator[tuple[torch.Tensor, Any, Any]]:
        """Rates and the intervals (low, high] on which they hold, which add up to this term over the window."""
        dyads = all_dyads(context) if dyads is None else dyads
        blocks = self.blocks(context, dyads)
        if self.is_plain and not context.restricted and self.offset.is_cpu:
            yield self._compiled_sum(context, dyads)[0], context.start, context.end
            blocks = self.blocks(context, dyads._replace(runs=dyads.runs[:0]))
        large = len(context.risk) ** 2 > 4 * BLOCK and torch.is_grad_enabled()
        for u, v, weight in (block for block in blocks if len(block[0])):
            # Recomputing a large block in the backward pass keeps memory linear in the nodes.
            rates = checkpoint(self.rates, context, u, v, use_reentrant=False) if large else self.rates(context, u, v)
            rates = rates * torch.from_numpy(weight).to(rates.device)
            if context.restricted:
                low, high = np.clip(context.dyad_interval(u, v), context.start, context.end)
                yield rates, low, np.maximum(low, high)
            else:
                yield rates.sum(), context.start, context.end

    def replaced_segments(self, view: View) -> Iterator[tuple[torch.Tensor, Any, Any]]:
        """The negative rates that cancel this term during the batch's spells of the replacing clock."""
        if self.replaced_by is not None:
            spells = view.exposed_spells(self.replaced_by, 0)
            _, u, v = view.history.state.spell[spells.rows.cpu().numpy()].T.astype(np.int64, order="C")
            yield -self.rates(view.context, u, v), spells.low, spells.high

    def mass(self, segments: Iterator[tuple[torch.Tensor, Any, Any]], context: Context) -> torch.Tensor:
        """The integral of these segments."""
        total, exposure = as_tensor(0.0), None
        for rate, low, high in segments:
            if self.calendar is None:
                total = total + (rate * as_tensor(high - low).to(rate.device)).sum()
            else:
                exposure = exposure or Exposure.of(self.calendar, context, rate.device)
                total = total + (rate * (exposure.at(high) - exposure.at(low))).sum()
        return total

    def compensator(self, view: View, times: torch.Tensor) -> torch.Tensor:
        """The integral from the window's start to each of the sorted `times`."""
        exposure, total = Exposure.of(self.calendar, view.context), torch.zeros_like(times)
        for segments in (self.segments(view.context), self.replaced_segments(view)):
            for segment in segments:
                rate, low, high = (as_tensor(x).reshape(-1) for x in segment)
                total += exposure.accumulate(rate, low, high, times)
        return total


def ConstantRate(rate: Any, calendar: Calendar | None = None) -> LatentRate:
    """The same rate on every dyad."""
    rate = as_tensor(rate)
    return LatentRate((rate + torch.log(-torch.expm1(-rate))) / 2, calendar=calendar)
