"""The model to reach for: clocks on pairs and on nodes, broadcasts, and calendar time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyro
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.models import multiclock_labels, priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.latent import LatentModel, Sampler
from pyro_gsurv.models.priors import Axes, Recipe
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.terms.broadcast import Broadcast
from pyro_gsurv.terms.choices import PartnerRule
from pyro_gsurv.terms.hazards import PiecewiseConstant
from pyro_gsurv.terms.named_clocks import PairClock, ReceiverClock, SenderClock


def _hazard_sites(clock: str) -> dict[str, Recipe]:
    hazard, feature = f"{clock}_hazard", f"{clock}_feature"
    return {
        f"{clock}_baseline": priors.BASELINE.over(hazard, "piece"),
        f"{clock}_effects": priors.EFFECTS.over(hazard, feature),
        f"{clock}_change": priors.CHANGE.over(hazard, "shape", feature),
    }


CLOCK_SITES = {
    "pair": _hazard_sites("pair"),
    "sender": _hazard_sites("sender") | {"sender_pools": priors.POOLS.over("sender_hazard", "sender_pool")},
    "receiver": _hazard_sites("receiver") | {"receiver_pools": priors.POOLS.over("receiver_hazard", "receiver_pool")},
    "broadcast": _hazard_sites("broadcast")
    | {
        # One rule for all draws lets `probability` sum over recipients once, instead of once per draw.
        "broadcast_pools": priors.POOLS.over("broadcast_hazard", "broadcast_pool", infer=priors.POINT),
        "broadcast_sizes": priors.SIZES.over("size"),
    },
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiClock(LatentModel):
    """The base rate, plus piecewise constant hazards on several clocks.

    Beyond the options of `LatentModel`, `clocks` chooses among pair, sender, receiver and broadcast. What the log
    cannot show is left out: replies unless it is directed, and broadcasts unless 1% of its events are in messages with
    several recipients and its grid is fine enough to tell. With `broadcasts` they stay, however coarse the grid.
    """

    calendar: bool = True
    clocks: tuple[str, ...] = ("pair", "sender", "broadcast")
    broadcasts: bool = False

    ignores_window = True
    recipes = {
        "offset": priors.NEW_DYAD_OFFSET,
        **priors.NODES,
        **priors.RECEPTIVITY,
        **{name: recipe for sites in CLOCK_SITES.values() for name, recipe in sites.items()},
        **priors.CALENDAR,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.clocks) <= set(CLOCK_SITES):
            raise ValueError(f"clocks must be a tuple drawn from {tuple(CLOCK_SITES)}, not {self.clocks!r}.")

    def __call__(self, data: Data) -> torch.Tensor:
        """λ_uv = base_uv + pair_uv + sender_u · π(v | u) + receiver_v · π(u | v) + broadcast_u · reach(v | u).

        Each term has a calendar. `sample` gives None for a site that does not apply to the log or the options.
        """
        sample, risk = Sampler(self, data), data.context.risk
        labels, two_way = sample.labels, risk.directed and not risk.bipartite
        calendar = sample.calendars(sample("trend", scale=sample("trend_scale")), sample("weekly"), sample("daily"))

        # Centring the nodes on the offset leaves it nearly independent of them in the posterior, as the guide assumes.
        offset = sample("offset")
        embedding_scale = sample("embedding_scale")
        sociality_scale = sample("sociality_scale")
        receptivity_scale = sample("receptivity_scale") if two_way else None
        with data.nodes:
            position = sample("embedding") * embedding_scale if self.dimensions else None
            sociality = sample("sociality", offset, sociality_scale)
            receptivity = sample("receptivity", offset, receptivity_scale) if two_way else None
        loop = sample("loop") if risk.self_loops else None
        nodes = {"sociality": sociality, "receptivity": receptivity, "position": position}
        terms: list[Any] = [self.base(data, calendar["base"], **nodes, loop=loop, effects=sample("base_effects"))]

        if "pair" in calendar:
            sites = sample("pair_baseline"), sample("pair_effects"), sample("pair_change")
            hazards = _hazards(labels["pair_hazard"], data.cuts, *sites)
            terms += PairClock(**hazards, features=labels["pair_feature"], calendar=calendar["pair"])
        if "sender" in calendar:
            sites = sample("sender_baseline"), sample("sender_effects"), sample("sender_change")
            hazards = _hazards(labels["sender_hazard"], data.cuts, *sites)
            rules = _rules(labels["sender_pool"], sample("sender_pools"))
            features = labels["sender_feature"]
            terms += SenderClock(**hazards, features=features, partners=rules, calendar=calendar["sender"])
        if "receiver" in calendar:
            sites = sample("receiver_baseline"), sample("receiver_effects"), sample("receiver_change")
            hazards = _hazards(labels["receiver_hazard"], data.cuts, *sites)
            rules = _rules(labels["receiver_pool"], sample("receiver_pools"))
            features = labels["receiver_feature"]
            terms += ReceiverClock(**hazards, features=features, partners=rules, calendar=calendar["receiver"])
        if "broadcast" in calendar:
            sites = sample("broadcast_baseline"), sample("broadcast_effects"), sample("broadcast_change")
            (hazard,) = _hazards(labels["broadcast_hazard"], data.cuts, *sites).values()
            sizes = labels["size"], sample("broadcast_sizes")
            (rule,) = _rules(labels["broadcast_pool"], sample("broadcast_pools"))
            features = labels["broadcast_feature"]
            terms.append(Broadcast(hazard, *sizes, features, partners=rule, calendar=calendar["broadcast"]))
        return pyro.sample("events", NetworkProcess(terms, data.context), obs=data.events)

    def labels(self, context: Context) -> Axes:
        return super().labels(context) | multiclock_labels.labels(context, self.clocks, self.broadcasts)

    def _unused(self) -> set[str]:
        return super()._unused().union(*(sites for clock, sites in CLOCK_SITES.items() if clock not in self.clocks))


def _hazards(kinds: list[str], cuts: Sequence[float], baseline: Any, effects: Any, change: Any) -> dict[str, Any]:
    """One hazard per kind. Each piece has its own baseline, and effects change smoothly from piece to piece."""
    coefficients = baseline.unsqueeze(-1)
    if effects is not None:
        pieces = len(cuts) + 1
        angle = (torch.arange(pieces, dtype=torch.float64) + 0.5) * (math.pi / pieces)
        shapes = torch.stack([angle, 2 * angle], 1).cos()
        coefficients = torch.cat([coefficients, effects.unsqueeze(-2) + shapes @ change], -1)
    return {kind: PiecewiseConstant(cuts, x) for kind, x in zip(kinds, coefficients.unbind(-3), strict=True)}


def _rules(pools: list[str], weights: torch.Tensor) -> list[PartnerRule]:
    """One partner rule per row of weights, which are against 1 for the uniform pool."""
    with_uniform = torch.nn.functional.pad(weights, (0, 1), value=1.0)
    return [PartnerRule([*pools, "uniform"], row) for row in with_uniform.unbind(-2)]
