"""A piecewise constant hazard, compiled: its integral over spells, and its rate at queries."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.autograd import Gradients, exp, sum_over
from pyro_gsurv.kernels.compiling import vectorised

LANES = 128  # enough for the vector units, and few enough that a block stays in the nearest cache
MIN_SHARED_SPELLS = 16_000  # fewer are summed faster than a second thread starts


class Packed(NamedTuple):
    """Spells in blocks of `LANES`, the last dimension. Those in a block end in much the same piece."""

    x: np.ndarray  # (blocks, 1 + features, lanes)
    times: np.ndarray  # (blocks, 3, lanes): opened, low, high
    nodes: np.ndarray  # (blocks, 2, lanes)
    pieces: np.ndarray  # (blocks, 2): the first piece that any of them reaches, and the last
    edges: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, times: np.ndarray, nodes: np.ndarray, edges: np.ndarray) -> Packed:
        """From arrays with a row per spell."""
        pieces = np.searchsorted(edges[1:], times[:, 1:] - times[:, :1]).astype(np.int16)
        order = np.argsort(pieces[:, 1], kind="stable")
        rows = np.r_[order, order[-1:].repeat(-len(order) % LANES)].reshape(-1, LANES)
        x, times, nodes = (array[rows].transpose(0, 2, 1).copy() for array in (x, times, nodes))
        if len(order) % LANES:  # the padding has no exposure
            times[-1, 2, len(order) % LANES :] = times[-1, 1, len(order) % LANES :]
        return cls(x, times, nodes, np.column_stack([pieces[rows, 0].min(1), pieces[rows, 1].max(1)]), edges)


@vectorised
def _piecewise_integral(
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
    shift, own, rate, change, level, knot, integral = (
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
        # Each knot ends piece j - 1, whose integral is then known, and begins piece j.
        for j in range(spells.pieces[block, 0], last + 2):
            edge = spells.edges[j] if j <= last else np.inf
            for s in range(LANES):
                knot[s] = min(max(times[0, s] + edge, times[1, s]), times[2, s]) - start
                change[s], integral[s] = rate[s], rate[s]
                rate[s] = shift[s]
            for f in range(len(x) if j <= last else 0):
                coefficient = coefficients[j, f]
                for s in range(LANES):
                    rate[s] += coefficient * x[f, s]
            for s in range(LANES):
                rate[s] = exp(rate[s]) * (j <= last)
                change[s] -= rate[s]
            for s in range(LANES if top else 0):
                here = np.uint64(min(max(int(knot[s] / width), 0), top))
                offset = knot[s] - here * width
                knot[s] = running[here] + factor[here] * offset
                d_running[here] += change[s]
                d_factor[here] += change[s] * offset
            for s in range(LANES):
                integral[s] *= knot[s] - level[s]
                own[s] += integral[s]
                level[s] = knot[s]
            for f in range(len(x) if j else 0):
                slope = 0.0
                for s in range(LANES):
                    slope += integral[s] * x[f, s]
                d_coefficients[j - 1, f] += slope
        for s in range(LANES):
            total += own[s]
            if len(frailty):
                d_frailty[nodes[0, s]] += own[s] / 2
                d_frailty[nodes[1, s]] += own[s] / 2
    return total


def piecewise_integral(spells: Packed, start: float, width: float, *arrays: np.ndarray) -> tuple[float, Gradients]:
    """The integral over all spells of ``exp(x @ coefficients[piece] + frailty)`` times the calendar factor.

    `arrays` are the coefficients, the frailties, and the factor and its running integral on bins of this `width`. The
    factor of a lone bin is taken to be 1.
    """
    jobs = range(2 if len(spells.x) * LANES > MIN_SHARED_SPELLS else 1)

    def work(job: int, *rest: np.ndarray) -> float:
        return _piecewise_integral(spells, job, len(jobs), start, width, np.empty((7, LANES)), *rest)

    return sum_over(jobs, work, arrays)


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


def piece_rates(columns: tuple[np.ndarray, ...], *arrays: np.ndarray) -> tuple[np.ndarray, Gradients]:
    """``exp(x @ coefficients[piece] + frailty) * factors[cell]``. An empty `frailty` or `factors` is left out.

    `columns` are the spells' x, nodes, piece and cell, and `arrays` the coefficients, frailties and factors.
    """
    rates = np.empty(len(columns[0]))
    _piece_rates(*columns, *arrays, rates)

    def gradients(outer: np.ndarray) -> list[np.ndarray]:
        d_coefficients, d_frailty, d_log_factors = map(np.zeros_like, arrays)
        _piece_gradient(*columns, outer * rates, d_coefficients, d_frailty, d_log_factors)
        return [d_coefficients, d_frailty, d_log_factors / arrays[-1]]

    return rates, gradients
