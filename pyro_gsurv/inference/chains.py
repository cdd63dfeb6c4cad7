"""Markov chains that start from a Gaussian guide, and move in its white coordinates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from pyro.infer import MCMC, NUTS

from pyro_gsurv.inference.log_posterior import LogPosterior
from pyro_gsurv.inference.optimise import Optimum
from pyro_gsurv.inference.program import Program, exclusive
from pyro_gsurv.models.data import Data
from pyro_gsurv.resources import one_thread

WARMUP = (40, 150)  # the fewest and the most iterations
MORE_DRAWS, MAX_DRAWS = 50, 1500  # between tests of whether a chain is long enough, and in all
DIVERGENCE = 1000  # an error in the energy, as in Stan and Pyro
TRAJECTORY = 2.2  # in posterior standard deviations: beyond π / 2, where a Gaussian's draws are independent
MAX_LEAPS = 12  # bounds the cost of a draw
FIRST_STEP = 0.12
STEP_JITTER = (0.5, 1.3)  # so that no coordinate returns to where it was
ACCEPTANCE = 0.75  # what the step adapts to
# The adaptations begin as if they had seen this many iterations, so that the first few cannot upset them.
STEP_DELAY, MASS_DELAY = 4, 30
MASS_RATE = 1.5  # above 1, so that early iterations are forgotten
MIN_MASS, MAX_MASS_RISE = 0.05, 100  # one gradient must not throw a coordinate's mass far
TRADES = 3  # Metropolis steps of `_trade`, which cost next to nothing
TRADE_STEP = 1.7  # over the root of the number of factors: 2.4 standard deviations, which suits a Gaussian best
MAX_TREE_DEPTH = 7  # of NUTS; white coordinates need no more than 128 leaps


class Chain(NamedTuple):
    draws: np.ndarray  # (draws, coordinates), unconstrained
    diverged: np.ndarray
    acceptance: float


def warmup_for(guide: Optimum) -> int:
    """The guide's scales are too small, and the more nodes share one the longer it takes to recover."""
    return int(np.clip(3 * math.sqrt(np.count_nonzero(guide.metric.scale)), *WARMUP))


def _trade(posterior: LogPosterior, x: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Move log scales against the values that they multiply, so that the products stay: an interweaving step.

    Where the events pin those products, HMC can hardly move a scale. The steps keep the Gaussian priors' density, and
    the second result is the change in its log.
    """
    mean, precision = posterior.gaussians.mean.numpy(), posterior.gaussians.precision.numpy()
    x, change = x.copy(), 0.0
    for scales, factors in posterior.products * TRADES:
        own = np.vstack([scales, factors])
        step = rng.normal(0, TRADE_STEP / math.sqrt(len(factors)), len(scales))
        moved = np.vstack([x[scales] + step, x[factors] * np.exp(-step)])
        gain = (precision[own] * ((x[own] - mean[own]) ** 2 - (moved - mean[own]) ** 2)).sum(0) / 2
        is_taken = gain - len(factors) * step > -rng.standard_exponential(len(scales))
        x[own] = np.where(is_taken, moved, x[own])
        change += gain @ is_taken
    return x, change


def _later_part(chain: Chain, least: int) -> Chain:
    later = slice(-max(least, len(chain.draws) // 2), None)
    return chain._replace(draws=chain.draws[later], diverged=chain.diverged[later])


def refine(
    posterior: LogPosterior,
    guide: Optimum,
    draws: int,
    rng: np.random.Generator,
    bar: Any,
    is_enough: Callable[[Chain], bool] = lambda chain: True,
) -> Chain:
    """Hamiltonian Monte Carlo at a bounded cost. It restores the dependence that the guide leaves out.

    It goes on beyond `draws` until it `is_enough`, or for `MAX_DRAWS`. If its later half is enough, the earlier is
    taken for warm-up: embedding dimensions that the guide left out can take hundreds of draws to wake up.

    The step, and each coordinate's mass, adapt throughout but ever more slowly: an embedding dimension that wakes up
    late makes its coordinates stiff, and a chain that was tuned before that would stand still.

    On simulated networks its 90% intervals cover about 90%, and every chain moves. With Pyro's HMC in its place they
    cover 85 to 87%, and 19 chains of 200 diverge or stand still (`benchmarks/inference.py chains`).
    """
    metric, free = guide.metric, guide.metric.scale > 0
    x = guide.x + metric.push(rng.standard_normal(len(free)) * free)

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = posterior.gradient(x)
        return value, metric.pull(gradient)

    value, gradient = evaluate(x)
    step, mass, warmup = FIRST_STEP, np.ones(len(free)), warmup_for(guide)
    kept: list[np.ndarray] = []
    errors: list[float] = []

    def chain() -> Chain:
        return Chain(np.array(kept), np.array(errors) >= DIVERGENCE, float(np.exp(-np.maximum(errors, 0)).mean()))

    bar.reset(warmup + draws)
    for iteration in range(warmup + max(draws, MAX_DRAWS)):
        momentum = rng.standard_normal(len(free)) * free
        energy = momentum @ momentum / 2 - value
        size = step * rng.uniform(*STEP_JITTER) / np.sqrt(mass)
        new, new_value, new_gradient = x, value, gradient
        for _ in range(min(math.ceil(TRAJECTORY / step), MAX_LEAPS)):
            momentum = momentum + size / 2 * new_gradient
            new = new + metric.push(size * momentum)
            new_value, new_gradient = evaluate(new)
            momentum = momentum + size / 2 * new_gradient
            error = momentum @ momentum / 2 - new_value - energy
            if not error < DIVERGENCE:
                break
        if rng.standard_exponential() > error:
            x, value, gradient = new, new_value, new_gradient
        if posterior.products:
            new, change = _trade(posterior, x, rng)
            new_value, new_gradient = evaluate(new)
            if rng.standard_exponential() > value + change - new_value:  # always, if nothing else has changed
                x, value, gradient = new, new_value, new_gradient
        step *= math.exp((math.exp(-max(error, 0.0)) - ACCEPTANCE) / math.sqrt(iteration + STEP_DELAY))
        # The mean square of a gradient is the mean curvature.
        mass += (np.clip(gradient**2, MIN_MASS, MAX_MASS_RISE * mass) - mass) * MASS_RATE / (iteration + MASS_DELAY)
        if iteration >= warmup:
            kept.append(x)
            errors.append(error)
        bar.update()
        if len(kept) >= draws and (len(kept) - draws) % MORE_DRAWS == 0:
            for part in (_later_part(chain(), draws), chain()):
                if is_enough(part):
                    return part
    return chain()


def pyro_chain(
    kernel: Callable[[Any], Any], posterior: LogPosterior, guide: Optimum, warmup: int, draws: int, seed: int
) -> Chain:
    """One chain of the kernel of Pyro's that ``kernel(potential)`` makes."""
    free = guide.metric.scale > 0

    class Potential(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, moving: torch.Tensor) -> torch.Tensor:
            white = np.zeros(len(free))
            white[free] = moving.detach().numpy()
            value, gradient = posterior.gradient(guide.x + guide.metric.push(white))
            ctx.gradient = torch.from_numpy(-guide.metric.pull(gradient)[free])
            return torch.tensor(-value, dtype=torch.float64)

        @staticmethod
        def backward(ctx: Any, outer: torch.Tensor) -> torch.Tensor:
            return outer * ctx.gradient

    with exclusive(seed), torch.enable_grad():
        start = {"white": torch.randn(int(free.sum()), dtype=torch.float64)}
        sampler = kernel(lambda values: Potential.apply(values["white"]))
        mcmc = MCMC(sampler, draws, warmup, initial_params=start, disable_progbar=True)
        mcmc.run()
    whites, report = np.zeros((draws, len(free))), mcmc._diagnostics[0]
    whites[:, free] = mcmc.get_samples()["white"].numpy()
    diverged = np.isin(np.arange(draws), report["divergences"])
    return Chain(guide.x + guide.metric.push(whites), diverged, report["acceptance rate"])


def nuts_chain(program: Program, data: Data, device: str, guide: Optimum, warmup: int, draws: int, seed: int) -> Chain:
    """One chain of Pyro's NUTS. It builds its own log posterior, so that it can run in another process."""

    def kernel(potential: Any) -> NUTS:
        return NUTS(potential_fn=potential, step_size=FIRST_STEP, max_tree_depth=MAX_TREE_DEPTH)

    with one_thread(), np.errstate(over="ignore", invalid="ignore"):
        return pyro_chain(kernel, LogPosterior(program, data, device), guide, warmup, draws, seed)
