"""The hot spots of a gradient step, compiled with their derivatives.

Each has a plain torch twin in the term that calls it, which serves other hazards, distances and devices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from pyro_gsurv.compiled import inlined, side_by_side, vectorised
from pyro_gsurv.history.views import Spells
from pyro_gsurv.terms.calendar import Exposure

TINY_SQUARE = 1e-24
"""Added under the root of a distance, whose gradient at zero is then zero."""


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class _Sum(torch.autograd.Function):
    """A sum over jobs, where ``work(job, *inputs, *gradients)`` returns a part and adds in its gradients."""

    @staticmethod
    def forward(ctx: Any, work: Callable[..., float], jobs: Sequence[Any], *inputs: torch.Tensor) -> torch.Tensor:
        arrays = [_array(tensor) for tensor in inputs]

        def run(job: Any) -> list[Any]:
            gradients = [np.zeros_like(array) for array in arrays]
            return [work(job, *arrays, *gradients), *gradients]

        total, *ctx.gradients = (sum(parts[1:], parts[0]) for parts in zip(*side_by_side(run, jobs), strict=True))
        return torch.tensor(total, dtype=torch.float64)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        return None, None, *(torch.from_numpy(gradient) * outer for gradient in ctx.gradients)


@vectorised
def _piecewise_mass(
    x: np.ndarray,
    opened: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    edges: np.ndarray,
    start: float,
    width: float,
    coefficients: np.ndarray,
    factor: np.ndarray,
    running: np.ndarray,
    d_coefficients: np.ndarray,
    d_factor: np.ndarray,
    d_running: np.ndarray,
) -> float:
    total, last = 0.0, len(factor) - 1
    for s in range(len(x)):
        j = 0
        while opened[s] + edges[j + 1] <= low[s]:
            j += 1
        here = min(max(int((low[s] - start) / width), 0), last)
        offset = low[s] - start - here * width
        level, previous = running[here] + factor[here] * offset, 0.0
        while True:
            predictor = 0.0
            for f in range(x.shape[1]):
                predictor += x[s, f] * coefficients[j, f]
            rate, stop = math.exp(predictor), min(opened[s] + edges[j + 1], high[s])
            d_running[here] += previous - rate
            d_factor[here] += (previous - rate) * offset
            here = min(max(int((stop - start) / width), 0), last)
            offset = stop - start - here * width
            reached = running[here] + factor[here] * offset
            mass = rate * (reached - level)
            total += mass
            for f in range(x.shape[1]):
                d_coefficients[j, f] += mass * x[s, f]
            if stop >= high[s]:
                d_running[here] += rate
                d_factor[here] += rate * offset
                break
            level, previous, j = reached, rate, j + 1
    return total


def piecewise_mass(spells: Spells, edges: torch.Tensor, coefficients: torch.Tensor, exposure: Exposure) -> torch.Tensor:
    """The integral over all spells of ``exp(x @ coefficients[piece])`` times the calendar factor."""
    columns, bounds = [column.numpy() for column in spells[1:]], edges.numpy()

    def work(rows: slice, *arrays: np.ndarray) -> float:
        return _piecewise_mass(*(c[rows] for c in columns), bounds, exposure.start, exposure.width, *arrays)

    step = -(-len(spells.x) // 2) if len(spells.x) > 8000 else 8000
    jobs = [slice(first, first + step) for first in range(0, max(len(spells.x), 1), step)]
    return _Sum.apply(work, jobs, coefficients, exposure.factor, exposure.running)


@vectorised
def _piece_predictors(x: np.ndarray, piece: np.ndarray, coefficients: np.ndarray, out: np.ndarray) -> None:
    for s in range(len(x)):
        total = 0.0
        for f in range(x.shape[1]):
            total += x[s, f] * coefficients[piece[s], f]
        out[s] = total


@vectorised
def _piece_gradient(x: np.ndarray, piece: np.ndarray, outer: np.ndarray, out: np.ndarray) -> None:
    for s in range(len(x)):
        for f in range(x.shape[1]):
            out[piece[s], f] += outer[s] * x[s, f]


class PiecePredictors(torch.autograd.Function):
    """``(x * coefficients[piece]).sum(1)``."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, piece: torch.Tensor, coefficients: torch.Tensor) -> torch.Tensor:
        ctx.arrays, ctx.shape, out = (x.numpy(), piece.numpy()), coefficients.shape, np.empty(len(x))
        _piece_predictors(*ctx.arrays, _array(coefficients), out)
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        out = np.zeros(ctx.shape)
        _piece_gradient(*ctx.arrays, _array(outer), out)
        return None, None, torch.from_numpy(out)


@vectorised
def _distances(position: np.ndarray, u: np.ndarray, v: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(u)):
        square = TINY_SQUARE
        for d in range(position.shape[1]):
            square += (position[u[i], d] - position[v[i], d]) ** 2
        out[i] = math.sqrt(square)


@vectorised
def _distance_gradient(position: np.ndarray, u: np.ndarray, v: np.ndarray, pull: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(u)):
        for d in range(position.shape[1]):
            step = pull[i] * (position[u[i], d] - position[v[i], d])
            out[u[i], d] += step
            out[v[i], d] -= step


class Distances(torch.autograd.Function):
    """The Euclidean distances between ``position[u]`` and ``position[v]``."""

    @staticmethod
    def forward(ctx: Any, position: torch.Tensor, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        ctx.arrays, ctx.distances = (_array(position), u.numpy(), v.numpy()), np.empty(len(u))
        _distances(*ctx.arrays, ctx.distances)
        return torch.from_numpy(ctx.distances.copy())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        out = np.zeros_like(ctx.arrays[0])
        _distance_gradient(*ctx.arrays, _array(outer) / ctx.distances, out)
        return torch.from_numpy(out), None, None


# The library's exp and log1p would keep the loops below from being vectorised. Both series are good to 1e-11.
@inlined
def _exp_minus(d: float) -> float:
    y = min(d, 40.0) * (-1 / 128)
    y = 1 + y * (
        1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720 + y * (1 / 5040 + y / 40320))))))
    )
    for _ in range(7):
        y *= y
    return y


@inlined
def _small_log1p(x: float) -> float:
    s = x / (2 + x)
    q = s * s
    return 2 * s * (1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q / 11)))))


@vectorised
def _add_softplus(
    scale: float, factor: np.ndarray, near: np.ndarray, weight: float, d_log: np.ndarray, pull: np.ndarray
) -> tuple[float, float]:
    """Sum ``log1p(scale * factor * near)``. Adds each term's slope in the log to `d_log` and `pull`, and sums those too."""
    total, slopes, large = 0.0, 0.0, 0
    for j in range(len(near)):
        x = scale * factor[j] * near[j]
        slope = weight * x / (1 + x)
        total += _small_log1p(x)
        slopes += slope
        d_log[j] += slope
        pull[j] += slope
        large += x > 0.25
    for j in range(len(near) if large else 0):
        x = scale * factor[j] * near[j]
        if x > 0.25:
            total += math.log1p(x) - _small_log1p(x)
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
            near[j] = _exp_minus(distance[j])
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
    return _Sum.apply(work, list(map(slice, bounds, bounds[1:])), sending, receiving, position.T), sums
