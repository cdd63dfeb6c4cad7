"""The hot spots of a gradient step, compiled with their derivatives.

Each has a plain torch twin in the term that calls it, which serves other hazards, distances and devices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from pyro_gsurv.compiled import inlined, side_by_side, vectorised
from pyro_gsurv.history.views import Spells
from pyro_gsurv.terms.calendar import Exposure

LANES = 128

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
        return torch.from_numpy(np.array(total, float))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        return None, None, *(torch.from_numpy(gradient * outer.item()) for gradient in ctx.gradients)


# The library's exp and log1p would keep loops from being vectorised. Both series are good to 1e-10.
@inlined
def _exp(x: float) -> float:
    y = min(max(x, -64.0), 64.0) * (1 / 256)
    tail = 1 / 120 + y * (1 / 720 + y * (1 / 5040 + y * (1 / 40320 + y * (1 / 362880))))
    y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * tail))))
    for _ in range(8):
        y *= y
    return y


@inlined
def _small_log1p(x: float) -> float:
    s = x / (2 + x)
    q = s * s
    return 2 * s * (1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q / 11)))))


class Packed(NamedTuple):
    """Spells in blocks of `LANES`, the last dimension. Those in a block end in much the same piece."""

    x: np.ndarray  # (blocks, 1 + features, lanes)
    times: np.ndarray  # (blocks, 3, lanes): opened, low, high
    nodes: np.ndarray  # (blocks, 2, lanes)
    pieces: np.ndarray  # (blocks, 2): the first piece that any of them reaches, and the last
    edges: np.ndarray

    @classmethod
    def of(cls, spells: Spells, edges: np.ndarray) -> Packed:
        times = np.column_stack([spells.opened, spells.low, spells.high])
        pieces = np.searchsorted(edges[1:], times[:, 1:] - times[:, :1]).astype(np.int16)
        order = np.argsort(pieces[:, 1], kind="stable")
        rows = np.r_[order, order[-1:].repeat(-len(order) % LANES)].reshape(-1, LANES)
        x, times, nodes = (
            array[rows].transpose(0, 2, 1).copy() for array in (spells.x.numpy(), times, spells.nodes.numpy())
        )
        if len(order) % LANES:  # the padding has no exposure
            times[-1, 2, len(order) % LANES :] = times[-1, 1, len(order) % LANES :]
        return cls(x, times, nodes, np.column_stack([pieces[rows, 0].min(1), pieces[rows, 1].max(1)]), edges)


@vectorised
def _piecewise_mass(
    spells: Packed,
    first: int,
    step: int,
    start: float,
    width: float,
    scratch: np.ndarray,
    coefficients: np.ndarray,
    frailty: np.ndarray,
    factor: np.ndarray,
    running: np.ndarray,
    d_coefficients: np.ndarray,
    d_frailty: np.ndarray,
    d_factor: np.ndarray,
    d_running: np.ndarray,
) -> float:
    total, top = 0.0, len(factor) - 1
    shift, own, rate, change, level, knot, mass = (
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
        scratch[4],
        scratch[5],
        scratch[6],
    )
    for block in range(first, len(spells.x), step):
        x, times, nodes, last = spells.x[block], spells.times[block], spells.nodes[block], spells.pieces[block, 1]
        for s in range(LANES):
            shift[s] = (frailty[nodes[0, s]] + frailty[nodes[1, s]]) / 2 if len(frailty) else 0.0
            own[s], rate[s], level[s] = 0.0, 0.0, 0.0
        # Each knot ends piece j - 1, whose mass is then known, and begins piece j.
        for j in range(spells.pieces[block, 0], last + 2):
            edge = spells.edges[j] if j <= last else np.inf
            for s in range(LANES):
                knot[s] = min(max(times[0, s] + edge, times[1, s]), times[2, s]) - start
                change[s], mass[s] = rate[s], rate[s]
                rate[s] = shift[s]
            for f in range(len(x) if j <= last else 0):
                coefficient = coefficients[j, f]
                for s in range(LANES):
                    rate[s] += coefficient * x[f, s]
            for s in range(LANES):
                rate[s] = _exp(rate[s]) * (j <= last)
                change[s] -= rate[s]
            for s in range(LANES if top else 0):
                here = np.uint64(min(max(int(knot[s] / width), 0), top))
                offset = knot[s] - here * width
                knot[s] = running[here] + factor[here] * offset
                d_running[here] += change[s]
                d_factor[here] += change[s] * offset
            for s in range(LANES):
                mass[s] *= knot[s] - level[s]
                own[s] += mass[s]
                level[s] = knot[s]
            for f in range(len(x) if j else 0):
                slope = 0.0
                for s in range(LANES):
                    slope += mass[s] * x[f, s]
                d_coefficients[j - 1, f] += slope
        for s in range(LANES):
            total += own[s]
            if len(frailty):
                d_frailty[nodes[0, s]] += own[s] / 2
                d_frailty[nodes[1, s]] += own[s] / 2
    return total


def piecewise_mass(
    spells: Packed, coefficients: torch.Tensor, frailty: torch.Tensor, exposure: Exposure
) -> torch.Tensor:
    """The integral over all spells of ``exp(x @ coefficients[piece] + frailty)`` times the calendar factor."""
    jobs = range(2 if len(spells.x) * LANES > 16_000 else 1)

    def work(job: int, *arrays: np.ndarray) -> float:
        return _piecewise_mass(spells, job, len(jobs), exposure.start, exposure.width, np.empty((7, LANES)), *arrays)

    total = _Sum.apply(work, jobs, coefficients, frailty, exposure.factor, exposure.running)
    return total if len(exposure.factor) > 1 else total * exposure.factor[0]  # the kernel skips a lone bin


@vectorised
def _piece_rates(
    x: np.ndarray,
    nodes: np.ndarray,
    piece: np.ndarray,
    cell: np.ndarray,
    coefficients: np.ndarray,
    frailty: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    for s in range(len(x)):
        predictor = (frailty[nodes[s, 0]] + frailty[nodes[s, 1]]) / 2 if len(frailty) else 0.0
        for f in range(x.shape[1]):
            predictor += x[s, f] * coefficients[piece[s], f]
        out[s] = math.exp(predictor) * (factors[cell[s]] if len(factors) else 1.0)


@vectorised
def _piece_gradient(
    x: np.ndarray,
    nodes: np.ndarray,
    piece: np.ndarray,
    cell: np.ndarray,
    outer: np.ndarray,
    d_coefficients: np.ndarray,
    d_frailty: np.ndarray,
    d_log_factors: np.ndarray,
) -> None:
    for s in range(len(x)):
        for f in range(x.shape[1]):
            d_coefficients[piece[s], f] += outer[s] * x[s, f]
        if len(d_frailty):
            d_frailty[nodes[s, 0]] += outer[s] / 2
            d_frailty[nodes[s, 1]] += outer[s] / 2
        if len(d_log_factors):
            d_log_factors[cell[s]] += outer[s]


class PieceRates(torch.autograd.Function):
    """``exp(x @ coefficients[piece] + frailty) * factors[cell]``. An empty `frailty` or `factors` is left out."""

    @staticmethod
    def forward(
        ctx: Any, spells: Spells, piece: torch.Tensor, cell: torch.Tensor, *inputs: torch.Tensor
    ) -> torch.Tensor:
        ctx.columns = spells.x.numpy(), spells.nodes.numpy(), piece.numpy(), cell.numpy()
        ctx.inputs, ctx.rates = [_array(tensor) for tensor in inputs], np.empty(len(piece))
        _piece_rates(*ctx.columns, *ctx.inputs, ctx.rates)
        return torch.from_numpy(ctx.rates)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        gradients = [np.zeros_like(array) for array in ctx.inputs]
        _piece_gradient(*ctx.columns, outer.numpy() * ctx.rates, *gradients)
        gradients[-1] /= ctx.inputs[-1]
        return None, None, None, *map(torch.from_numpy, gradients)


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


@vectorised
def _add_softplus(
    scale: float, factor: np.ndarray, near: np.ndarray, weight: float, d_log: np.ndarray, pull: np.ndarray
) -> tuple[float, float]:
    """Sum ``log1p(scale * factor * near)``. Adds the slopes in the log to `d_log` and `pull`, and sums them."""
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
            near[j] = _exp(-distance[j])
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
