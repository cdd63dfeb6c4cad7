"""The model to reach for: lasting habits, plus prompts that fade."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyro
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.models import multiclock_labels, multiclock_priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.latent import LatentModel, LatentSampler
from pyro_gsurv.models.marks import marks
from pyro_gsurv.models.multiclock_labels import habit_half_lives, prompt_cuts
from pyro_gsurv.models.multiclock_priors import CLOCK_SITES
from pyro_gsurv.models.priors import Axes
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.terms.broadcast import Broadcast
from pyro_gsurv.terms.choices import PartnerRule
from pyro_gsurv.terms.habit import Habit
from pyro_gsurv.terms.hazards import Fading
from pyro_gsurv.terms.named_clocks import PairClock, ReceiverClock, SenderClock
from pyro_gsurv.terms.term import Term

AWAKE = 2.0  # log odds: an average hour takes a tenth off a prompt, and only a quiet one much more
# An undirected opening restarts the wait at both its ends. This futility keeps each to half a firing at most.
TWO_ENDS = 1 / math.expm1(0.5)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiClock(LatentModel):
    """Habits, which last, plus prompts on several clocks, which fade.

    Beyond the options of `LatentModel`, `clocks` chooses among pair, sender, receiver and broadcast. What the log
    cannot show is left out: replies unless it is directed, and broadcasts unless 1% of its events are in messages with
    several recipients and its grid is fine enough to tell. With `broadcasts` they stay, however coarse the grid.

    `features` lists the prompts' features, as names or statistics, in place of the default ones. A node's clock takes
    those that describe a node. Covariates are added.
    """

    calendar: bool = True
    clocks: tuple[str, ...] = ("pair", "sender", "broadcast")
    broadcasts: bool = False
    features: Sequence[Any] | None = None

    ignores_window = True
    refine = False  # by default: a chain takes minutes, and the guide follows the ridges that one would restore
    recipes = multiclock_priors.RECIPES

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.clocks) <= set(CLOCK_SITES):
            raise ValueError(f"clocks must be a tuple drawn from {tuple(CLOCK_SITES)}, not {self.clocks!r}.")
        if self.features is not None:
            if isinstance(self.features, str):
                raise TypeError(f"features must be a list of names or statistics, not {self.features!r}.")
            object.__setattr__(self, "features", tuple(self.features))

    def __call__(self, data: Data) -> torch.Tensor:
        """λ_uv = activity_u · π(v | u) + pair_uv + sender_u · π(v | u) + receiver_v · π(u | v) + broadcasts.

        `sample` gives None for a site that does not apply to the log or the options.
        """
        sample, context = LatentSampler(self, data), data.context
        trend_scale = sample("trend_scale")
        calendar = sample.calendars(sample("trend", scale=trend_scale), sample("weekly"), sample("daily"), _bounded)

        offset = sample("offset")
        embedding_scale = sample("embedding_scale")
        scale = {name: sample(f"{name}_scale") for name in ("sociality", "receptivity", "openness", "broadcasting")}
        broadcasting = sample("broadcasting_offset")
        with data.nodes:
            nodes = {
                "position": sample("embedding") * embedding_scale if self.dimensions else None,
                "sociality": sample("sociality", offset, scale["sociality"]),
                "receptivity": sample("receptivity", scale=scale["receptivity"]),
                "openness": sample("openness", scale=scale["openness"]),
                "broadcasting": sample("broadcasting", broadcasting, scale["broadcasting"]),
            }
        terms: list[Term] = [
            Habit(
                **nodes,
                partners=_rule(sample.labels["base_pool"], sample("base_pools"), "base"),
                half_lives=habit_half_lives(context),
                persistence=_below_one(sample("persistence"), context),
                loop=sample("loop") if context.risk.self_loops else None,
                covariates=context.covariate_names(),
                effects=sample("base_effects"),
                calendar=calendar["base"],
                drift=None if trend_scale is None else trend_scale[..., 0],
                distance=self.distance,
                activation=self.activation,
            )
        ]
        for clock in sample.labels["term"][1:]:
            terms += self._prompts(clock, sample.within(clock), data, calendar[clock])
        return pyro.sample("events", NetworkProcess([terms, marks(data, self)], context), obs=data.events)

    def _prompts(self, clock: str, sample: LatentSampler, data: Data, calendar: Any) -> list[Term]:
        """One clock's terms: log hazard = level + baseline[piece] + effects · features + frailties + type."""
        scale, target_scale = sample("frailty_scale"), sample("target_frailty_scale")
        with data.nodes:
            frailty, target_frailty = sample("frailty", scale=scale), sample("target_frailty", scale=target_scale)
        # A log-normal frailty has the mean exp(scale² / 2), which must not raise the hazard.
        level = sample("level") - sum(one.square() for one in (scale, target_scale) if one is not None) / 2
        baseline = level.unsqueeze(-1) + sample("baseline")
        types = _centred(sample("types", scale=sample("type_scale")), data.context)
        coefficients = _coefficients(baseline, sample("effects"), sample("change"), sample("covariates"), types)
        futility, pools, sizes = sample("futility"), sample("pools"), sample("sizes")

        if clock == "sender" and not data.context.risk.directed:
            futility = futility + TWO_ENDS
        labels, terms = sample.labels, list[Term]()
        for i, kind in enumerate(labels[f"{clock}_hazard"]):
            hazard = Fading(prompt_cuts(data.context), coefficients[..., i, :, :], futility[..., i])
            features = [*labels[f"{clock}_statistic"], *labels[f"{clock}_covariate"], *labels[f"{clock}_after"]]
            own: dict[str, Any] = {"features": features, "calendar": calendar, "frailty": frailty[..., i]}
            own["hazard" if clock == "broadcast" else kind] = hazard
            if clock == "pair":
                target = None if target_frailty is None else target_frailty[..., i]
                terms += PairClock(**own, target_frailty=target, expiry=data.context.half_lives["lasting"])
                continue
            rule = _rule(labels[f"{clock}_pool"], pools[..., i, :], "base" if clock == "sender" else "uniform")
            if clock == "broadcast":
                terms.append(
                    Broadcast(**own, sizes=labels["size"], weights=sizes, partners=rule, trigger="broadcasting")
                )
            else:
                terms += (SenderClock if clock == "sender" else ReceiverClock)(**own, partners=rule)
        return terms

    def labels(self, context: Context) -> Axes:
        return super().labels(context) | multiclock_labels.labels(context, self.clocks, self.broadcasts, self.features)

    def _unused(self) -> set[str]:
        unused = (sites for clock, sites in CLOCK_SITES.items() if clock not in self.clocks)
        return set().union(*unused, () if self.calendar else multiclock_priors.CALENDAR)


def _bounded(logs: torch.Tensor) -> torch.Tensor:
    """From log factors with a row per term. The habit's average 1. A prompt's stay below 1, to keep its bound."""
    habit, prompts = logs[..., :1, :], logs[..., 1:, :]
    prompts = torch.nn.functional.logsigmoid(prompts - prompts.mean(-1, keepdim=True) + AWAKE)
    return torch.cat([habit - habit.exp().mean(-1, keepdim=True).log(), prompts], -2)


def _below_one(odds: torch.Tensor, context: Context) -> torch.Tensor:
    """So that a sitting brings fewer than one firing in all. An undirected one counts at both its ends."""
    return odds / (1 + odds.sum(-1, keepdim=True)) / (1 if context.risk.directed else 2)


def _centred(by_type: torch.Tensor | None, context: Context) -> torch.Tensor | None:
    """Each against the mean over the training events."""
    return None if by_type is None else by_type - (by_type @ as_tensor(context.design.marks.shares)).unsqueeze(-1)


def _coefficients(baseline: torch.Tensor, effects: Any, change: Any, *constant: Any) -> torch.Tensor:
    """Of shape (hazards, pieces, 1 + features). A feature's effect changes smoothly from piece to piece.

    A covariate's or a type's is `constant`. A node's frailty is the same in every piece, and so could not vouch for
    such a change.
    """
    pieces = baseline.shape[-1]
    columns = [baseline.unsqueeze(-1)]
    if effects is not None:
        angle = (torch.arange(pieces, dtype=torch.float64) + 0.5) * (math.pi / pieces)
        shapes = torch.stack([angle, 2 * angle], 1).cos()
        columns.append(effects.unsqueeze(-2) + (shapes - shapes.mean(0)) @ change)
    columns += [one.unsqueeze(-2).expand(*baseline.shape, -1) for one in constant if one is not None]
    return torch.cat(columns, -1)


def _rule(pools: list[str], weights: torch.Tensor, last: str) -> PartnerRule:
    """The weights are against 1 for the `last` pool."""
    return PartnerRule([*pools, last], torch.nn.functional.pad(weights, (0, 1), value=1.0))
