"""Finds the posterior mode by SciPy's L-BFGS, and a mode or the default guide by stochastic gradients.

Pyro has no L-BFGS. Its stock SVI takes 3.1 to 4.8 times as long to fit the same guide, and ends at a higher loss
(`benchmarks/inference.py optimisers`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from pyro_gsurv.inference.log_posterior import Likelihood, LogPosterior
from pyro_gsurv.inference.metric import Metric, estimate_metric

# L-BFGS
STAGES = (15, 30, 150)  # iterations before the metric is estimated again; it changes fastest at first
METRIC_EVENTS = 4000  # enough to precondition with
MEMORY = 12  # pairs of steps and gradients; more gained nothing
TOLERANCE, NODE_TOLERANCE = 0.02, 5e-4  # a gain in nats that no longer matters: in all, and per node coordinate
LEVEL_ITERATIONS = 10  # over which the gain is taken; twice as many while some slope is steep
STEEP = 0.4  # a slope, in nats per posterior standard deviation
KINK_SLOPE = 0.5  # a failed line search is at the mode if no slope is steeper
START_LOOSENESS = 10  # multiplies the tolerances where the mode is only a start

# Adam
ROUND = 20  # steps between tests of convergence
PATIENCE = 4  # rounds without gain after which the rate drops, even if the mean still drifts
ROUND_TOLERANCE, COORDINATE_TOLERANCE = 0.5, 2e-3  # a round's gain in nats that no longer matters
RATES = (1.0, 1 / 3, 1 / 9)
MOMENTUM, VARIANCE_MOMENTUM = 0.8, 0.95  # short memories, as a fit takes only about a hundred steps
DAMPING = 0.1  # Adam's epsilon. In white coordinates a slope this small is flat.
NODE_RATE = 0.35  # jitter in the nodes would pass for spread among them
SCALE_RATE = 0.12  # log scales move by about this per step
SHRINKAGE = 0.1  # of the log scales, after a draw with no finite value
MAX_SLOPE = 1e4  # one wild draw must not silence Adam for long
DRIFT, MIN_DRIFT = 0.08, 0.25  # of the mean in standard deviations: per step at full rate, and per round
SLOW_ROUNDS, SLOW_GAIN = 4, 50  # still gaining this many nats a round after so many means a long valley

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Optimum(NamedTuple):
    """A point, and the map from white coordinates around it. Of a guide: its mean, and its covariance's root."""

    x: np.ndarray
    metric: Metric
    converged: bool = False
    steps: int = 0
    losses: tuple[float, ...] = ()  # of the latest objective, one per step


def _descend(
    posterior: LogPosterior, objective: Objective, at: Optimum, iterations: int, looseness: float, bar: Any
) -> Optimum:
    """L-BFGS. Converged means that the last iterations gained little."""
    losses: list[float] = []
    tolerance = looseness * (TOLERANCE + NODE_TOLERANCE * posterior.local.sum())
    steepest, worst, best = np.inf, -np.inf, -np.inf

    def loss(white: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal steepest, worst, best
        value, gradient = objective(at.x + at.metric.push(white))
        gradient = at.metric.pull(gradient)
        if not np.isfinite(value):  # the line search backs away from a high value, but not from an infinite one
            return worst + abs(worst) + 1e3, -gradient
        worst = max(worst, -value)
        if value > best:
            best, steepest = value, np.abs(gradient[~posterior.local]).max(initial=0.0)
        return -value, -gradient

    def is_level() -> bool:
        # A rough metric can overstate a slope for ever, so a steep one only lengthens the wait.
        window = LEVEL_ITERATIONS if steepest < STEEP * looseness else 2 * LEVEL_ITERATIONS
        return len(losses) > window and losses[-1 - window] - losses[-1] < tolerance

    def record(intermediate_result: Any) -> None:
        losses.append(intermediate_result.fun)
        bar.update()
        if is_level():
            raise StopIteration

    options = {"maxiter": iterations, "maxcor": MEMORY, "ftol": 0.0, "gtol": 1e-3}
    result = minimize(loss, np.zeros_like(at.x), jac=True, method="L-BFGS-B", callback=record, options=options)
    # A line search that finds nothing lower has met a kink, where two embeddings coincide.
    converged = is_level() or (len(losses) < iterations and steepest < KINK_SLOPE)
    losses = losses or [float(result.fun)]
    return Optimum(at.x + at.metric.push(result.x), at.metric, converged, at.steps + len(losses), (*at.losses, *losses))


def find_mode(
    posterior: LogPosterior,
    likelihood: Likelihood | None,
    frozen: np.ndarray,
    jacobian: bool,
    looseness: float,
    max_steps: int,
    rng: np.random.Generator,
    bar: Any,
) -> Optimum:
    """L-BFGS, in coordinates that are whitened again as it goes. `looseness` multiplies the tolerance."""
    objective = partial(posterior.gradient, likelihood=likelihood, jacobian=jacobian)
    at = Optimum(posterior.start, estimate_metric(posterior, posterior.start, frozen, jacobian, rng))
    for stage, iterations in enumerate([*STAGES, *[STAGES[-1]] * (max_steps // STAGES[-1] + 2)]):
        if stage:
            at = at._replace(metric=estimate_metric(posterior, at.x, frozen, jacobian, rng, METRIC_EVENTS))
        at = _descend(posterior, objective, at, min(iterations, max_steps - at.steps), looseness, bar)
        if (at.converged and stage) or at.steps >= max_steps:
            break
    return at


def _follow_valley(
    posterior: LogPosterior, mean: np.ndarray, guide: Metric, rng: np.random.Generator, bar: Any
) -> np.ndarray:
    """L-BFGS on the guide's mean, with one mirrored pair of draws. It follows long valleys where Adam crawls."""
    move = guide.push(rng.standard_normal(len(mean)) * ~posterior.learned)

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        (a, ahead), (b, behind) = posterior.gradients([x + move, x - move])
        return (a + b) / 2, (ahead + behind) / 2

    return _descend(posterior, objective, Optimum(mean, guide), 2 * ROUND, START_LOOSENESS, bar).x


def _elbo_gradient(
    gradients: Callable[..., Any], mean: np.ndarray, metric: Metric, stretch: np.ndarray, noise: np.ndarray
) -> tuple[float, np.ndarray]:
    """The ELBO less the entropy of the unstretched guide, and its gradient in the white mean and the log stretch.

    It takes a mirrored pair of draws, which for a Gaussian posterior makes the mean's gradient exact.
    """
    move = metric.push(stretch * noise)
    (a, ahead), (b, behind) = gradients([mean + move, mean - move])
    value = (a + b + noise @ noise) / 2 + np.log(stretch).sum()
    widening = noise * (stretch * metric.pull(ahead - behind) / 2 + noise)
    return value, np.stack([stretch * metric.pull(ahead + behind) / 2, widening])


def ascend(
    posterior: LogPosterior,
    stream: Iterator[Likelihood | None],
    at: Optimum,
    variational: bool,
    jacobian: bool,
    max_steps: int,
    rng: np.random.Generator,
    bar: Any,
    rates: Sequence[float] = RATES,
) -> Optimum:
    """Adam in white coordinates, on the mode, or on the mean and the log scales of the default guide.

    The rate drops whenever a round has gained little and its average has stopped drifting, or several in a row have
    gained little. The result is the average of the round that would lower it below the last of `rates`.
    """
    metric, free = at.metric, at.metric.scale > 0
    random = free & ~posterior.learned
    watched = free & ~posterior.local if (free & ~posterior.local).any() else free
    pace = np.where(posterior.local, NODE_RATE, 1.0)
    entropy = metric.log_volume(random) + random.sum() * np.log(2 * np.pi) / 2 if variational else 0.0
    tolerance = ROUND_TOLERANCE + COORDINATE_TOLERANCE * len(at.x)
    length = max(ROUND, len(posterior.table.batches))  # a whole pass over the batches cancels their noise
    # Rows: the mean's shift, and for a guide the log of its stretch.
    state, first, second, average = np.zeros((4, 1 + variational, len(at.x)))
    values: list[float] = []
    drops, best, stalls = 0, -np.inf, 0
    while len(values) < max_steps and drops < len(rates):
        rate = rates[drops]
        previous, average = average, np.zeros_like(state)
        for _ in range(length):
            likelihood = next(stream)
            gradients = partial(posterior.gradients, likelihood=likelihood, jacobian=jacobian)
            mean = at.x + metric.push(state[0])
            stretch = np.exp(state[1]) if variational else np.ones(len(mean))
            if variational:
                noise = rng.standard_normal(len(mean)) * random
                value, gradient = _elbo_gradient(gradients, mean, metric, stretch, noise)
            else:
                value, slope = posterior.gradient(mean, likelihood, jacobian)
                gradient = metric.pull(slope)[None]
            values.append(value + entropy)
            bar.update()
            if np.isfinite(value):
                gradient = gradient.clip(-MAX_SLOPE, MAX_SLOPE)
                first += (1 - MOMENTUM) * (gradient - first)
                second += (1 - VARIANCE_MOMENTUM) * (gradient**2 - second)
                size = np.sqrt(second / (1 - VARIANCE_MOMENTUM ** len(values)))
                direction = first / (1 - MOMENTUM ** len(values)) / (size + DAMPING)
                state[0] += rate * pace * stretch * direction[0]
                state[1:] += rate * SCALE_RATE * direction[1:]
            else:
                state[1:] -= SHRINKAGE * random
            average += state / length
        latest = values[-length:]
        drift = np.sqrt(np.mean(((average - previous)[0] / stretch)[watched] ** 2)) if watched.any() else 0.0
        gain = float(np.mean(latest)) - best
        best = max(best, float(np.mean(latest)))
        stalls = stalls + 1 if gain < tolerance and np.isfinite(latest).all() else 0
        is_slow = rate == 1 and len(values) >= SLOW_ROUNDS * length and gain > max(5 * tolerance, SLOW_GAIN)
        if stalls >= PATIENCE or (stalls and drift < max(DRIFT * length * rate, MIN_DRIFT)):
            drops, stalls = drops + 1, 0
        elif is_slow and variational and likelihood is None:
            at = at._replace(x=at.x + _follow_valley(posterior, mean, metric.stretched(stretch), rng, bar) - mean)
    guide = metric.stretched(np.exp(average[1]) * random) if variational else metric
    losses = (*(() if variational else at.losses), *(-value for value in values))
    return Optimum(at.x + metric.push(average[0]), guide, drops == len(rates), at.steps + len(values), losses)
