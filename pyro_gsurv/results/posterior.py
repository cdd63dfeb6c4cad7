"""Draws of a program's parameters, carried over to other nodes and windows."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import torch

from pyro_gsurv.checks import require_level
from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.inference.program import Program, Run, centre, replay, seeded
from pyro_gsurv.models.data import Data
from pyro_gsurv.process.intensity import Intensity


def same_nodes(a: RiskSet, b: RiskSet) -> bool:
    """Whether two risk sets are equal, in the same order."""
    return a is b or all(np.array_equal(getattr(a, f.name), getattr(b, f.name)) for f in dataclasses.fields(a))


@dataclass(frozen=True, eq=False)
class Posterior:
    """`draws` maps each latent site to an array whose first dimension has length `size`."""

    program: Program
    context: Context
    draws: Mapping[str, np.ndarray]
    size: int
    seed: int = 0

    @cached_property
    def cache(self) -> dict[str, Any]:
        return {}

    def run(self, draw: int, context: Context | None = None) -> Run:
        """Replay one draw. New nodes come from their prior: at its centre if there is only one draw."""
        values = {name: torch.from_numpy(value[draw, ...]) for name, value in self.draws.items()}
        fill = centre if self.size == 1 else lambda prior: prior.sample()
        with torch.no_grad(), pyro.validation_enabled(False):
            return replay(self.program, Data(context or self.context), values, fill)

    def intensity(self, draw: int, context: Context | None = None) -> Intensity:
        """One draw's terms, perhaps in another window on the same nodes."""
        if draw not in self.cache.setdefault("intensities", {}):
            self.cache["intensities"][draw] = self.run(draw).intensity
        own = self.cache["intensities"][draw]
        return own if context is None else Intensity(own.terms, context)

    def intensities(self, context: Context | None = None, at_most: int | None = None) -> list[Intensity]:
        """Every draw's terms, or those of evenly spaced draws."""
        picks = np.unique(np.linspace(0, self.size - 1, min(at_most or self.size, self.size)).round().astype(int))
        return [self.intensity(draw, context) for draw in picks.tolist()]

    def on(self, risk: RiskSet, visitors: tuple[int, ...] = ()) -> Posterior:
        """The same draws on a risk set that begins with these nodes."""
        for known in (self, self.cache.get("wider")):
            if known is not None and same_nodes(known.context.risk, risk) and known.context.visitors == visitors:
                return known
        context, draws = self.context.replace(risk=risk, visitors=visitors), self.draws
        runs = []
        if len(risk) > len(self.context.risk):
            with seeded(self.seed + 1):
                runs = [self.run(draw, context) for draw in range(self.size)]
            draws = {
                s["name"]: np.stack([run.latent[i]["value"].numpy() for run in runs])
                for i, s in enumerate(runs[0].latent)
            }
        wider = self.cache["wider"] = Posterior(self.program, context, draws, self.size, self.seed + 1)
        wider.cache["intensities"] = {draw: run.intensity for draw, run in enumerate(runs)}
        return wider

    def including(self, *networks: TemporalNetwork) -> Posterior:
        """The same draws, on these networks' nodes too."""
        risk = self.context.risk
        for network in networks:
            if not isinstance(network, TemporalNetwork):
                raise TypeError(
                    f"Expected a TemporalNetwork, not {type(network).__name__}. See TemporalNetwork.from_frame."
                )
            self.context.timeline.axis.matches(network.axis)
            risk = risk.extend(network.risk)
        return self.on(risk)

    def window(self, network: TemporalNetwork, history: TemporalNetwork) -> tuple[Posterior, Context, torch.Tensor]:
        """The draws, the context and the events for `network`'s window, after what `history` has before it."""
        posterior = self.including(history, network)
        latest = network.time[network.n_past - 1] if network.n_past else -np.inf
        if latest > history.raw_end:
            raise ValueError(
                "The history ends before events that this network carries as its past. "
                "Pass the whole log as history=, or leave it out."
            )
        seen = np.searchsorted(history.time, network.raw_start, "right" if latest == network.raw_start else "left")
        past = None if history is network else posterior.context.encode(history)[:seen]
        context, events = posterior.context.observing(network, past)
        return posterior, context, torch.from_numpy(events)


def summarise(draws: np.ndarray, name: str, level: float | None) -> dict[str, np.ndarray]:
    """The mean over the first dimension, and a central interval. One draw has no interval, so its ends are NaN."""
    out = {name: draws.mean(0)}
    if level is not None:
        require_level(level)
        ordered = np.moveaxis(draws, 0, -1).copy()
        ordered.sort()
        for end, share in (("low", (1 - level) / 2), ("high", (1 + level) / 2)):
            # At these positions an interval covers a further independent draw with just the stated probability.
            below, rest = divmod(min(max(share * (len(draws) + 1) - 1, 0), len(draws) - 1), 1)
            value = (1 - rest) * ordered[..., int(below)] + rest * ordered[..., min(int(below) + 1, len(draws) - 1)]
            out[f"{name}_{end}"] = value if len(draws) > 1 else value * np.nan
    return out
