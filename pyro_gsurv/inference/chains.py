"""Markov chains that start from a Gaussian guide, and move in its white coordinates."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from pyro.infer import MCMC, NUTS

from pyro_gsurv.inference.optimise import Optimum
from pyro_gsurv.inference.program import ONE_AT_A_TIME, Program, seeded
from pyro_gsurv.inference.target import Target
from pyro_gsurv.models.data import Data

WARMUP = (40, 150)  # the fewest and the most iterations
DIVERGENCE = 1000
MAX_LEAPS = 12
TRAJECTORY = 2.2  # in posterior standard deviations


class Chain(NamedTuple):
    draws: np.ndarray  # (draws, coordinates), unconstrained
    diverged: np.ndarray
    acceptance: float


def _white_gradient(target: Target, guide: Optimum, white: np.ndarray) -> tuple[float, np.ndarray]:
    value, gradient = target.gradient(guide.x + guide.metric.push(white))
    return value, guide.metric.pull(gradient)


def refine(target: Target, guide: Optimum, draws: int, rng: np.random.Generator, bar: Any) -> Chain:
    """Hamiltonian Monte Carlo at a bounded cost. It restores the dependence that the guide leaves out.

    The step, and each coordinate's mass, adapt throughout but ever more slowly: an embedding dimension that wakes up
    late makes its coordinates stiff, and a chain that was tuned before that would stand still. The guide's scales are
    too small, and the more nodes share one the longer it takes to recover, so the warm-up grows with the coordinates.
    """
    free = guide.metric.scale > 0
    white = rng.standard_normal(len(free)) * free
    value, gradient = _white_gradient(target, guide, white)
    step, mass, kept, errors = 0.12, np.ones(len(free)), [], []
    warmup = int(np.clip(3 * math.sqrt(free.sum()), *WARMUP))
    bar.reset(warmup + draws)
    for iteration in range(warmup + draws):
        momentum = rng.standard_normal(len(free)) * free
        energy, size = momentum @ momentum / 2 - value, step * rng.uniform(0.5, 1.3) / np.sqrt(mass)
        new, new_value, new_gradient = white, value, gradient
        for _ in range(min(math.ceil(TRAJECTORY / step), MAX_LEAPS)):
            momentum = momentum + size / 2 * new_gradient
            new = new + size * momentum
            new_value, new_gradient = _white_gradient(target, guide, new)
            momentum = momentum + size / 2 * new_gradient
            error = momentum @ momentum / 2 - new_value - energy
            if not error < DIVERGENCE:
                break
        if rng.standard_exponential() > error:
            white, value, gradient = new, new_value, new_gradient
        step *= math.exp((math.exp(-max(error, 0.0)) - 0.75) / math.sqrt(iteration + 4))
        # The mean square of a gradient is the mean curvature.
        mass += (np.clip(gradient**2, 0.05, 100 * mass) - mass) * 1.5 / (iteration + 30)
        if iteration >= warmup:
            kept.append(white)
            errors.append(error)
        bar.update()
    acceptance = float(np.exp(-np.maximum(errors, 0)).mean())
    return Chain(guide.x + guide.metric.push(np.array(kept)), np.array(errors) >= DIVERGENCE, acceptance)


def nuts_chain(program: Program, data: Data, device: str, guide: Optimum, warmup: int, draws: int, seed: int) -> Chain:
    """One chain of Pyro's NUTS. Builds its own target, so that it can run in another process."""

    class Potential(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, moving: torch.Tensor) -> torch.Tensor:
            white[free] = moving.detach().numpy()
            value, gradient = _white_gradient(target, guide, white)
            ctx.gradient = torch.from_numpy(-gradient[free])
            return torch.tensor(-value, dtype=torch.float64)

        @staticmethod
        def backward(ctx: Any, outer: torch.Tensor) -> torch.Tensor:
            return outer * ctx.gradient

    free = guide.metric.scale > 0
    with ONE_AT_A_TIME, seeded(seed), pyro.validation_enabled(False):
        target, white = Target(program, data, device), np.zeros(len(free))
        kernel = NUTS(potential_fn=lambda values: Potential.apply(values["white"]), step_size=0.1, max_tree_depth=7)
        start = {"white": torch.randn(int(free.sum()), dtype=torch.float64)}
        mcmc = MCMC(kernel, draws, warmup, initial_params=start, disable_progbar=True)
        mcmc.run()
    whites, report = np.zeros((draws, len(free))), mcmc._diagnostics[0]
    whites[:, free] = mcmc.get_samples()["white"].numpy()
    return Chain(
        guide.x + guide.metric.push(whites), np.isin(np.arange(draws), report["divergences"]), report["acceptance rate"]
    )
