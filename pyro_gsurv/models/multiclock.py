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
PAIR_FEATURES = (
    *("volume_short", "volume_long", "reverse_volume_short", "reverse_volume_long"),
    *("source_out_medium", "source_out_long", "target_degree_medium", "target_degree_long"),
    *("message_size", "self_loop"),
)
NODE_FEATURES = (
    *("source_out_short", "source_out_medium", "source_out_long", "source_in_medium", "source_in_long"),
    *("message_size",),
)
POOLS = (
    *("sent_short", "sent_medium", "sent_long", "received_short", "received_medium", "received_long"),
    *("active_short", "active_medium", "popular_medium", "popular_long", "friends"),
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultiClock(LatentModel):
    """The base rate, plus piecewise constant hazards on several clocks.

    Beyond the options of `LatentModel`, `clocks` chooses among pair, sender, receiver and broadcast. Those that the log
    cannot show are left out: replies unless it is directed, broadcasts unless some message has several recipients.
    """

    calendar: bool = True
    clocks: tuple[str, ...] = ("pair", "sender", "broadcast")

    recipes = {
        "offset": priors.offset("new_dyad_rate", "first events per dyad and unit"),
        **priors.NODES,
        **priors.RECEPTIVITY,
        **{f"{clock}_baseline": priors.BASELINE for clock in CLOCKS},
        **{f"{clock}_effects": priors.EFFECTS for clock in CLOCKS},
        **{f"{clock}_change": priors.CHANGE for clock in CLOCKS},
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
        possible = {"receiver": risk.directed, "broadcast": context.largest_message > 1}
        clocks = [clock for clock in CLOCKS if clock in self.clocks and possible.get(clock, True)]
        calendar, two_way = self.calendars(data, ["base", *clocks]), risk.directed and not risk.bipartite
        terms: list[Any] = [self.base(data, calendar["base"], receptivity=two_way)]
        if "pair" in clocks:
            features = context.usable(PAIR_FEATURES)
            hazards = self._hazards(data, "pair", ["follow-up", "reply"][: 1 + two_way], features)
            terms.append(PairClock(*hazards.values(), features=features, calendar=calendar["pair"]))
        for role, (name, Clock) in enumerate([("sender", SenderClock), ("receiver", ReceiverClock)]):
            if name in clocks:
                kinds = ["after_sending", "after_receiving"]
                features = context.usable(NODE_FEATURES, role)
                hazards = self._hazards(data, name, kinds if two_way else [kinds[role]], features)
                terms.append(
                    Clock(**hazards, features=features, partners=self._rule(data, name), calendar=calendar[name])
                )
        if "broadcast" in clocks:
            features = context.usable((*NODE_FEATURES, "last_size", "sent", "silent"), 0)
            sizes = [min(3.0**k, MAX_SIZE) for k in range(min(2 + int(math.log(context.largest_message, 3)), 7))]
            (hazard,) = self._hazards(data, "broadcast", ["broadcast"], features).values()
            weights = self.sample(data, "broadcast_sizes", {"size": [int(size) for size in sizes]})
            # One audience for all draws lets `probability` sum over recipients once, instead of once per draw.
            rule = self._rule(data, "broadcast", point=True)
            terms.append(Broadcast(hazard, sizes, weights, features, partners=rule, calendar=calendar["broadcast"]))
        return pyro.sample("events", NetworkProcess(terms, context), obs=data.events)

    def _hazards(
        self, data: Data, clock: str, kinds: list[str], features: Sequence[str]
    ) -> dict[str, PiecewiseConstant]:
        """One hazard per kind. Each piece has its own baseline, and effects change linearly from piece to piece."""
        axes = {f"{clock}_hazard": kinds}
        coefficients = self.sample(data, f"{clock}_baseline", axes | {"piece": piece_labels(data.context)}).unsqueeze(
            -1
        )
        if features:
            axes[f"{clock}_feature"] = list(features)
            effects, change = (
                self.sample(data, f"{clock}_{site}", axes).unsqueeze(-2) for site in ("effects", "change")
            )
            position = torch.linspace(-1, 1, len(data.cuts) + 1, dtype=torch.float64)[:, None]
            coefficients = torch.cat([coefficients, effects + change * position], -1)
        return {kind: PiecewiseConstant(data.cuts, x) for kind, x in zip(kinds, coefficients.unbind(-3), strict=True)}

    def _rule(self, data: Data, clock: str, **infer: Any) -> PartnerRule:
        risk, pools = data.context.risk, list(POOLS)
        if risk.bipartite:  # only one direction of each kind of pool reaches the other side
            swap = (
                {"sent": "received", "active": "popular", "popular": "active"}
                if clock == "receiver"
                else {"active": "popular"}
            )
            parts = [pool.partition("_") for pool in pools if not pool.startswith("received")]
            pools = list(
                dict.fromkeys(
                    ("active" if clock == "receiver" and a in ("active", "popular") else swap.get(a, a)) + b + c
                    for a, b, c in parts
                )
            )
        elif not risk.directed:
            pools = [pool for pool in pools if not pool.startswith("received") and pool != "popular_medium"]
        weights = self.sample(data, f"{clock}_pools", {f"{clock}_pool": pools}, **infer)
        return PartnerRule([*pools, "uniform"], torch.nn.functional.pad(weights, (0, 1), value=1.0))
