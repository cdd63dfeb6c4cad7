"""The model to reach for: clocks on pairs and on nodes, broadcasts, and calendar time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyro
import torch

from pyro_gsurv.models import priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.latent import LatentModel, piece_labels
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.terms.broadcast import MAX_SIZE, Broadcast
from pyro_gsurv.terms.clocks import PairClock, PartnerRule, ReceiverClock, SenderClock
from pyro_gsurv.terms.hazards import PiecewiseConstant

CLOCKS = ("pair", "sender", "receiver", "broadcast")
LONE = 0.01
"""A broadcast size that reaches one partner. Without it, the single events that this clock explains best would count as
small broadcasts, and replicates would have too many of those."""
SHAPES = ["early against late", "ends against middle"]

# A node's slow features are relative to the network's traffic. Absolute ones take growth for feedback, and run away.
PAIR_FEATURES = (
    *("volume_short", "volume_medium", "volume_long"),
    *("reverse_volume_short", "reverse_volume_medium", "reverse_volume_long"),
    *("source_out_short", "source_out_medium", "relative_source_out_long"),
    *("target_out_short", "target_degree_medium", "relative_target_out_long"),
    *("pace_medium", "message_size", "self_loop"),
)
NODE_FEATURES = (
    *("source_out_short", "relative_source_out_medium", "relative_source_out_long", "relative_source_out_lasting"),
    *("relative_source_in_short", "relative_source_in_medium", "relative_source_in_long", "message_size"),
)
PARTNERS = (
    *("recent_medium", "recent_long", "recent_lasting", "known", "present_short"),
    *("active_short", "active_medium", "active_long"),
    *("popular_short", "popular_medium", "popular_long", "popular_lasting"),
)
AUDIENCE = (
    *("sent_short", "sent_medium", "sent_long", "sent_lasting"),
    *("received_short", "received_medium", "received_long", "known", "friends"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiClock(LatentModel):
    """The base rate, plus piecewise constant hazards on several clocks.

    Beyond the options of `LatentModel`, `clocks` chooses among pair, sender, receiver and broadcast. What the log
    cannot show is left out: replies unless it is directed, and broadcasts unless 1% of its events are in messages with
    several recipients.
    """

    calendar: bool = True
    clocks: tuple[str, ...] = ("pair", "sender", "broadcast")

    recipes = {
        "offset": priors.offset("new_dyad_rate", "first events per dyad and unit"),
        **priors.NODES,
        **priors.RECEPTIVITY,
        **{f"{clock}_{site}": recipe for clock in CLOCKS for site, recipe in priors.HAZARD.items()},
        **{f"{clock}_pools": priors.POOLS for clock in CLOCKS[1:]},
        "broadcast_sizes": priors.SIZES,
        **priors.CALENDAR,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.clocks) <= set(CLOCKS):
            raise ValueError(f"clocks must be a tuple drawn from {CLOCKS}, not {self.clocks!r}.")

    def _rows(self) -> list[tuple[str, str]]:
        return [row for row in super()._rows() if row[0].split("_")[0] not in set(CLOCKS) - set(self.clocks)]

    def __call__(self, data: Data) -> torch.Tensor:
        context, risk = data.context, data.context.risk
        possible = {"receiver": risk.directed, "broadcast": context.broadcast_share >= 0.01}
        clocks = [clock for clock in CLOCKS if clock in self.clocks and possible.get(clock, True)]
        calendar, two_way = self.calendars(data, ["base", *clocks]), risk.directed and not risk.bipartite
        terms: list[Any] = [self.base(data, calendar["base"], receptivity=two_way)]
        if "pair" in clocks:
            features = self._pair_features(data)
            hazards = self._hazards(data, "pair", ["follow_up", "reply"][: 1 + two_way], features)
            terms.append(PairClock(**hazards, features=features, calendar=calendar["pair"]))
        for role, (name, Clock) in enumerate([("sender", SenderClock), ("receiver", ReceiverClock)]):
            if name in clocks:
                kinds, features = ["after_sending", "after_receiving"], self._node_features(data, role)
                hazards = self._hazards(data, name, kinds if two_way else [kinds[role]], features)
                rules = self._rules(data, name, list(hazards), PARTNERS)
                terms.append(Clock(**hazards, features=features, partners=rules, calendar=calendar[name]))
        if "broadcast" in clocks:
            features = self._node_features(data, 0, "sent", "silent")
            steps = round(math.log(min(context.largest_message, MAX_SIZE / 2), 3))
            sizes = [LONE, *(2 * 3**k for k in range(1 + steps))]
            (hazard,) = self._hazards(data, "broadcast", ["broadcast"], features).values()
            weights = self.sample(data, "broadcast_sizes", {"size": sizes})
            # One audience for all draws lets `probability` sum over recipients once, instead of once per draw.
            (rule,) = self._rules(data, "broadcast", ["broadcast"], AUDIENCE, point=True)
            terms.append(Broadcast(hazard, sizes, weights, features, partners=rule, calendar=calendar["broadcast"]))
        return pyro.sample("events", NetworkProcess(terms, context), obs=data.events)

    @staticmethod
    def _pair_features(data: Data) -> list[str]:
        risk, names = data.context.risk, list(PAIR_FEATURES)
        if risk.bipartite or not risk.directed:  # nothing flows back, or it is counted already
            names = [name.replace("target_out", "target_in") for name in names if "reverse" not in name]
        return data.context.usable(names)

    @staticmethod
    def _node_features(data: Data, role: int, *more: str) -> list[str]:
        risk, names = data.context.risk, NODE_FEATURES + more
        if risk.bipartite or not risk.directed:  # a node has only one kind of degree
            names = tuple(name.replace("_out_", "_in_") if role else name for name in names if "_in_" not in name)
        return data.context.usable(names, role)

    def _hazards(self, data: Data, clock: str, kinds: list[str], features: Sequence[str]) -> dict[str, Any]:
        """One hazard per kind. Each piece has its own baseline, and effects change smoothly from piece to piece."""
        axes, pieces = {f"{clock}_hazard": kinds}, piece_labels(data.context)
        coefficients = self.sample(data, f"{clock}_baseline", axes | {"piece": pieces}).unsqueeze(-1)
        if features:
            named = {f"{clock}_feature": list(features)}
            effects = self.sample(data, f"{clock}_effects", axes | named).unsqueeze(-2)
            change = self.sample(data, f"{clock}_change", axes | {"shape": SHAPES} | named)
            angle = (torch.arange(len(pieces), dtype=torch.float64) + 0.5) * (math.pi / len(pieces))
            coefficients = torch.cat([coefficients, effects + torch.stack([angle, 2 * angle], 1).cos() @ change], -1)
        return {kind: PiecewiseConstant(data.cuts, x) for kind, x in zip(kinds, coefficients.unbind(-3), strict=True)}

    def _rules(self, data: Data, clock: str, kinds: list[str], pools: Sequence[str], **infer: Any) -> list[PartnerRule]:
        if data.context.risk.bipartite:  # these pools hold nodes of the picker's own side, or none
            useless = ("sent", "popular") if clock == "receiver" else ("received", "active", "present")
            pools = [pool for pool in pools if not pool.startswith(useless)]
        elif not data.context.risk.directed:  # the same as the popular ones
            pools = [pool for pool in pools if not pool.startswith("active")]
        axes = {f"{clock}_hazard": kinds, f"{clock}_pool": list(pools)}
        weights = torch.nn.functional.pad(self.sample(data, f"{clock}_pools", axes, **infer), (0, 1), value=1.0)
        return [PartnerRule([*pools, "uniform"], row) for row in weights.unbind(-2)]
