"""Finds the posterior mode by L-BFGS, and a mode or a Gaussian guide by stochastic gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from pyro_gsurv.inference.metric import Metric, estimate_metric
from pyro_gsurv.inference.target import Likelihood, Target

ROUND = 20
PATIENCE = 4

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Optimum(NamedTuple):
    x: np.ndarray
    metric: Metric
    converged: bool
    steps: int


def _descend(target: Target, objective: Objective, at: Optimum, iterations: int, slack: float, bar: Any) -> Optimum:
    """Converged means that the last iterations gained little: ten, or twenty if some coefficient still looks steep."""
    values: list[float] = []
    tolerance = slack * (0.02 + 5e-4 * target.local.sum())
    latest = {"steepest": np.inf, "worst": -np.inf, "best": -np.inf}

    def loss(white: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(at.x + at.metric.push(white))
        gradient = at.metric.pull(gradient)
        if np.isfinite(value):
            latest["worst"] = max(latest["worst"], -value)
        if value > latest["best"]:
            latest["best"], latest["steepest"] = value, np.abs(gradient[~target.local]).max(initial=0.0)
        # The line search backs away from a high value, but not from an infinite one.
        return -value if np.isfinite(value) else latest["worst"] + abs(latest["worst"]) + 1e3, -gradient

    def is_level() -> bool:
        window = 10 if latest["steepest"] < 0.4 * slack else 20  # a rough metric can overstate a slope for ever
        return len(values) > window and values[-1 - window] - values[-1] < tolerance

    def record(intermediate_result: Any) -> None:
        values.append(intermediate_result.fun)
        bar.update()
        if is_level():
            raise StopIteration

    options = {"maxiter": iterations, "maxcor": 12, "ftol": 0.0, "gtol": 1e-3}
    result = minimize(loss, np.zeros_like(at.x), jac=True, method="L-BFGS-B", callback=record, options=options)
    # A line search that finds nothing lower has met a kink, where two embeddings coincide.
    stalled = len(values) < iterations and latest["steepest"] < 0.5
    return Optimum(at.x + at.metric.push(result.x), at.metric, is_level() or stalled, at.steps + max(len(values), 1))


def find_mode(
    target: Target, likelihood: Likelihood | None, max_steps: int, slack: float, rng: np.random.Generator, bar: Any
) -> Optimum:
    """L-BFGS, in coordinates that are whitened again as it goes. `slack` multiplies the tolerance."""
    at = Optimum(target.start, estimate_metric(target, target.start, target.held, rng), False, 0)
    for stage, iterations in enumerate([15, 30, *[150] * (max_steps // 150 + 3)]):
        if stage:
            at = at._replace(metric=estimate_metric(target, at.x, target.held, rng, events=4000))
        at = _descend(
            target,
            partial(target.gradient, likelihood=likelihood),
            at,
            min(iterations, max_steps - at.steps),
            slack,
            bar,
        )
        if (at.converged and stage) or at.steps >= max_steps:
            break
    return at


def _leap(target: Target, mean: np.ndarray, guide: Metric, rng: np.random.Generator, bar: Any) -> np.ndarray:
    """L-BFGS on the guide's mean, with one mirrored pair of draws. It follows long valleys where Adam crawls."""
    move = guide.push(rng.standard_normal(len(mean)))

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        (a, ahead), (b, behind) = target.gradient(x + move), target.gradient(x - move)
        return (a + b) / 2, (ahead + behind) / 2

    return _descend(target, objective, Optimum(mean, guide, False, 0), 2 * ROUND, 10, bar).x


def ascend(
    target: Target,
    stream: Iterator[Likelihood | None],
    at: Optimum,
    variational: bool,
    max_steps: int,
    rng: np.random.Generator,
    bar: Any,
) -> Optimum:
    """Adam in white coordinates, on the mode, or on the mean and the log scales of a Gaussian guide.

    The rate drops whenever a round has gained little and its average has stopped drifting, or several in a row have
    gained little. The result is the average of
    the round that would lower it a third time. Draws from the guide come in mirrored pairs, which for a Gaussian
    posterior makes the mean's gradient exact.
    """
    metric, free, rate = at.metric, at.metric.scale > 0, 1.0
    watched = free & ~target.local if (free & ~target.local).any() else free
    pace = np.where(target.local, 0.35, 1.0)  # jitter in the nodes would pass for spread among them
    state, first, second = (np.zeros((1 + variational, len(at.x))) for _ in range(3))
    average, best, step, stalls, converged = state.copy(), -np.inf, 0, 0, False
    tolerance = 0.5 + 2e-3 * len(at.x)
    length = max(ROUND, len(target.table.batches))  # a whole pass over the batches cancels their noise
    while step < max_steps and not converged:
        previous, average, values = average, np.zeros_like(state), []
        for _ in range(length):
            likelihood, mean, spread = next(stream), at.x + metric.push(state[0]), np.exp(state[-1] * variational)
            if variational:
                noise = rng.standard_normal(len(mean)) * free
                move = metric.push(spread * noise)
                (a, ahead), (b, behind) = (target.gradient(mean + sign * move, likelihood) for sign in (1, -1))
                value = (a + b + noise @ noise) / 2 + state[1].sum()
                widening = noise * (spread * metric.pull(ahead - behind) / 2 + noise)
                gradient = np.stack([spread * metric.pull(ahead + behind) / 2, widening])
            else:
                value, slope = target.gradient(mean, likelihood)
                gradient = metric.pull(slope)[None]
            step += 1
            bar.update()
            values.append(value)
            if np.isfinite(value):
                gradient = gradient.clip(-1e4, 1e4)  # one wild draw must not silence Adam for long
                first += 0.2 * (gradient - first)
                second += 0.05 * (gradient**2 - second)
                direction = first / (1 - 0.8**step) / (np.sqrt(second / (1 - 0.95**step)) + 0.1)
                state[0] += rate * pace * spread * direction[0]
                state[1:] += rate * 0.12 * direction[1:]
            else:
                state[1:] -= 0.1
            average += state / length
        drift = np.sqrt(np.mean(((average - previous)[0] / spread)[watched] ** 2))
        gain, best = np.mean(values) - best, max(best, np.mean(values))
        stalls = stalls + 1 if gain < tolerance and np.isfinite(values).all() else 0
        if stalls >= PATIENCE or (stalls and drift < max(0.08 * length * rate, 0.25)):
            converged, rate, stalls = rate < 0.2, rate / 3, 0
        elif variational and likelihood is None and rate == 1 and step >= 4 * length and gain > max(5 * tolerance, 50):
            at = at._replace(x=at.x + _leap(target, mean, metric.stretched(spread), rng, bar) - mean)
    guide = metric.stretched(np.exp(average[-1] * variational))
    return Optimum(at.x + metric.push(average[0]), guide, converged, at.steps + step)
