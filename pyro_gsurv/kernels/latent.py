"""The base rate, compiled: distances between embeddings, and the sum over dyads."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from pyro_gsurv.kernels.autograd import Sum, array_of, exp, small_log1p
from pyro_gsurv.kernels.compiling import inlined, kernel, vectorised

TINY_SQUARE = 1e-24
"""Added under the root of a distance, whose gradient at zero is then zero."""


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


class Distances(torch.autograd.Function):
    """The Euclidean distances between ``position[u]`` and ``position[v]``."""

    @staticmethod
    def forward(ctx: Any, position: torch.Tensor, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        ctx.arrays, ctx.distances = (array_of(position), u.numpy(), v.numpy()), np.empty(len(u))
        _distances(*ctx.arrays, ctx.distances)
        return torch.from_numpy(ctx.distances.copy())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        out = np.zeros_like(ctx.arrays[0])
        _distance_gradient(*ctx.arrays, array_of(outer) / ctx.distances, out)
        return torch.from_numpy(out), None, None


@inlined  # compiled on its own, it rounds differently before and after it has been cached
def _add_softplus(
    scale: float, factor: np.ndarray, near: np.ndarray, weight: float, d_log: np.ndarray, pull: np.ndarray
) -> tuple[float, float]:
    """Sum ``log1p(scale * factor * near)``. Adds the slopes in the log to `d_log` and `pull`, and sums them."""
    total, slopes, large = 0.0, 0.0, 0
    for j in range(len(near)):
        x = scale * factor[j] * near[j]
        slope = weight * x / (1 + x)
        total += small_log1p(x)
        slopes += slope
        d_log[j] += slope
        pull[j] += slope
        large += x > 0.25
    for j in range(len(near) if large else 0):
        x = scale * factor[j] * near[j]
        if x > 0.25:
            total += math.log1p(x) - small_log1p(x)
    return weight * total, slopes


@vectorised
def _latent_sum(
    runs: np.ndarray,
    weights: np.ndarray,
    both_ways: bool,
    sums: np.ndarray,
    scratch: np.ndarray,
    sending: np.ndarray,
    receiving: np.ndarray,
    position: np.ndarray,
    d_sending: np.ndarray,
    d_receiving: np.ndarray,
    d_position: np.ndarray,
) -> None:
    for run in range(len(runs)):
        u, a, b = runs[run, 0], runs[run, 1], runs[run, 2]
        distance, near, pull = scratch[0, : b - a], scratch[1, : b - a], scratch[2, : b - a]
        for j in range(b - a):
            distance[j], pull[j] = TINY_SQUARE, 0.0
        for d in range(len(position)):
            others, own = position[d, a:b], position[d, u]
            for j in range(b - a):
                distance[j] += (own - others[j]) ** 2
        for j in range(b - a):
            distance[j] = math.sqrt(distance[j])
            near[j] = exp(-distance[j])
        part, slopes = _add_softplus(sending[u], receiving[a:b], near, weights[run], d_receiving[a:b], pull)
        sums[run] = part
        d_sending[u] += slopes
        if both_ways:
            part, slopes = _add_softplus(receiving[u], sending[a:b], near, weights[run], d_sending[a:b], pull)
            sums[run] += part
            d_receiving[u] += slopes
        for j in range(b - a):
            pull[j] /= distance[j]
        for d in range(len(position)):
            others, d_others, own, moved = position[d, a:b], d_position[d, a:b], position[d, u], 0.0
            for j in range(b - a):
                step = pull[j] * (own - others[j])
                d_others[j] += step
                moved += step
            d_position[d, u] -= moved


def latent_sum(
    runs: np.ndarray,
    weights: np.ndarray,
    both_ways: bool,
    sending: torch.Tensor,
    receiving: torch.Tensor,
    position: torch.Tensor,
) -> tuple[torch.Tensor, np.ndarray]:
    """The weighted sum of ``softplus(sending[u] + receiving[v] - distance)`` over runs (u, first v, last v + 1).

    Returns the total, with its gradient, and each run's part.
    """
    sums = np.zeros(len(runs))

    def work(rows: slice, log_sending: np.ndarray, log_receiving: np.ndarray, *arrays: np.ndarray) -> float:
        factors = np.exp(np.minimum([log_sending, log_receiving], 300.0))
        _latent_sum(runs[rows], weights[rows], both_ways, sums[rows], np.empty((3, len(sending))), *factors, *arrays)
        return sums[rows].sum()

    pairs = np.cumsum(runs[:, 2] - runs[:, 1])
    size = int(pairs[-1]) if len(pairs) else 0
    n_jobs = 1 if size < 100_000 else 2 * (1 + size // 200_000_000)
    bounds = [0, *np.searchsorted(pairs, size * np.arange(1, n_jobs) / n_jobs).tolist(), len(runs)]
    return Sum.apply(work, list(map(slice, bounds, bounds[1:])), sending, receiving, position.T), sums
