"""The base rate, compiled: distances between embeddings, and the sum over dyads."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pyro_gsurv.kernels.autograd import SERIES_LIMIT, Gradients, exp, small_log1p, sum_over
from pyro_gsurv.kernels.compiling import inlined, kernel, vectorised

TINY_SQUARE = 1e-24
"""Added under the root of a distance, whose gradient at zero is then zero."""

MAX_LOG = 300.0  # the product of two factors this large is still finite
MIN_SHARED_PAIRS = 100_000  # fewer are summed faster than a second thread starts
PAIRS_PER_ROUND = 200_000_000  # about a second's work, so that Ctrl-C is heard


@vectorised
def _distances(position: np.ndarray, u: np.ndarray, v: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(u)):
        square = TINY_SQUARE
        for d in range(position.shape[1]):
            square += (position[u[i], d] - position[v[i], d]) ** 2
        out[i] = math.sqrt(square)


@kernel  # the rows may overlap, and trying to vectorise that is ten times slower
def _distance_gradient(position: np.ndarray, u: np.ndarray, v: np.ndarray, pull: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(u)):
        source, target, force = np.uint64(u[i]), np.uint64(v[i]), pull[i]
        for d in range(position.shape[1]):
            step = force * (position[source, d] - position[target, d])
            out[source, d] += step
            out[target, d] -= step


def distances(u: np.ndarray, v: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, Gradients]:
    """The Euclidean distances between ``position[u]`` and ``position[v]``."""
    found = np.empty(len(u))
    _distances(position, u, v, found)

    def gradients(outer: np.ndarray) -> list[np.ndarray]:
        d_position = np.zeros_like(position)
        _distance_gradient(position, u, v, outer / found, d_position)
        return [d_position]

    return found, gradients


@inlined  # compiled on its own, it rounds differently before and after it has been cached
def _add_softplus(
    scale: float,
    factor: np.ndarray,
    near: np.ndarray,
    weight: np.ndarray,
    wanted: bool,
    rate: np.ndarray,
    d_log: np.ndarray,
    pull: np.ndarray,
) -> float:
    """Add ``log1p(scale * factor * near)`` to `rate`. If `wanted`, add in the log's slopes, and sum them."""
    slopes, large = 0.0, 0
    for j in range(0 if wanted else len(near)):
        x = scale * factor[j] * near[j]
        rate[j] += small_log1p(x)
        large += x > SERIES_LIMIT
    for j in range(len(near) if wanted else 0):
        x = scale * factor[j] * near[j]
        slope = weight[j] * x / (1 + x)
        rate[j] += small_log1p(x)
        slopes += slope
        d_log[j] += slope
        pull[j] += slope
        large += x > SERIES_LIMIT
    for j in range(len(near) if large else 0):
        x = scale * factor[j] * near[j]
        if x > SERIES_LIMIT:
            rate[j] += math.log1p(x) - small_log1p(x)
    return slopes


@vectorised
def _latent_sum(
    runs: np.ndarray,
    weights: np.ndarray,
    both_ways: bool,
    differentiate: bool,
    sums: np.ndarray,
    scratch: np.ndarray,
    sending: np.ndarray,
    receiving: np.ndarray,
    position: np.ndarray,
    stay: np.ndarray,
    d_sending: np.ndarray,
    d_receiving: np.ndarray,
    d_position: np.ndarray,
    d_stay: np.ndarray,
) -> None:
    for run in range(len(runs)):
        u, a, b = runs[run, 0], runs[run, 1], runs[run, 2]
        distance, near, pull = scratch[0, : b - a], scratch[1, : b - a], scratch[2, : b - a]
        weight, rate, of_run = scratch[3, : b - a], scratch[4, : b - a], weights[run]
        for j in range(b - a):
            distance[j], pull[j], weight[j], rate[j] = TINY_SQUARE, 0.0, of_run, 0.0
        if len(stay):
            lows, highs, low, high = stay[0, a:b], stay[1, a:b], stay[0, u], stay[1, u]
            for j in range(b - a):
                weight[j] *= max(min(high, highs[j]) - max(low, lows[j]), 0.0)
        for d in range(len(position)):
            others, own = position[d, a:b], position[d, u]
            for j in range(b - a):
                distance[j] += (own - others[j]) ** 2
        for j in range(b - a):
            distance[j] = math.sqrt(distance[j])
            near[j] = exp(-distance[j])
        d_sending[u] += _add_softplus(
            sending[u], receiving[a:b], near, weight, differentiate, rate, d_receiving[a:b], pull
        )
        if both_ways:
            d_receiving[u] += _add_softplus(
                receiving[u], sending[a:b], near, weight, differentiate, rate, d_sending[a:b], pull
            )
        total = 0.0
        for j in range(b - a):
            total += weight[j] * rate[j]
        sums[run] = total
        if not differentiate:
            continue
        for end in range(len(stay)):  # the later low and the earlier high bound an overlap
            others, d_others, own, sign, moved = stay[end, a:b], d_stay[end, a:b], stay[end, u], 2.0 * end - 1, 0.0
            for j in range(b - a):
                step = sign * of_run * rate[j] * (weight[j] != 0)
                to_other = step * (sign * (own - others[j]) > 0)
                d_others[j] += to_other
                moved += step - to_other
            d_stay[end, u] += moved
        for j in range(b - a):
            pull[j] /= distance[j]
        for d in range(len(position)):
            others, d_others, own, moved = position[d, a:b], d_position[d, a:b], position[d, u], 0.0
            for j in range(b - a):
                step = pull[j] * (own - others[j])
                d_others[j] += step
                moved += step
            d_position[d, u] -= moved


def _run(
    runs: np.ndarray, weights: np.ndarray, both_ways: bool, differentiate: bool, arrays: Sequence[np.ndarray]
) -> tuple[np.ndarray, Gradients]:
    sums = np.zeros(len(runs))

    def work(rows: slice, log_sending: np.ndarray, log_receiving: np.ndarray, *rest: np.ndarray) -> float:
        factors = np.exp(np.minimum([log_sending, log_receiving], MAX_LOG))
        scratch = np.empty((5, len(log_sending)))
        _latent_sum(runs[rows], weights[rows], both_ways, differentiate, sums[rows], scratch, *factors, *rest)
        return 0.0

    pairs = np.cumsum(runs[:, 2] - runs[:, 1])
    size = int(pairs[-1]) if len(pairs) else 0
    n_jobs = 1 if size < MIN_SHARED_PAIRS else 2 * (1 + size // PAIRS_PER_ROUND)
    bounds = [0, *np.searchsorted(pairs, size * np.arange(1, n_jobs) / n_jobs).tolist(), len(runs)]
    return sums, sum_over(list(map(slice, bounds, bounds[1:])), work, arrays)[1]


def latent_sum(runs: np.ndarray, weights: np.ndarray, both_ways: bool, *arrays: np.ndarray) -> tuple[float, Gradients]:
    """The weighted sum of ``softplus(sending[u] + receiving[v] - distance)`` over runs (u, first v, last v + 1).

    `arrays` are sending, receiving, the positions as (dimensions, nodes), and the stays. Those are two rows of lower
    and upper ends, and a pair counts for the length of its overlap. With no rows, it counts for 1.
    """
    sums, gradients = _run(runs, weights, both_ways, True, arrays)
    return sums.sum(), gradients


def run_sums(runs: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, Gradients]:
    """As `latent_sum`, but each run's own sum. The gradients take a second pass."""

    def gradients(outer: np.ndarray) -> Sequence[np.ndarray]:
        return _run(runs, np.array(outer), False, True, arrays)[1](np.ones(()))

    return _run(runs, np.ones(len(runs)), False, False, arrays)[0], gradients
