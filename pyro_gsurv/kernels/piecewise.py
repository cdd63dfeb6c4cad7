"""A piecewise constant hazard, compiled: its integral over spells, and its rate at queries.

Everywhere, empty `widths` mean the log-linear hazard ``exp(predictor)``. Otherwise the hazard fades, and those are its
pieces' widths: the predictors add up to odds, and a piece's rate is the rise of its `cumulative` over its width.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.autograd import SERIES_LIMIT, Gradients, exp, small_log1p, sum_over
from pyro_gsurv.kernels.compiling import inlined, side_by_side, vectorised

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


@inlined
def rise(odds: float, added: float, futility: float) -> float:
    """By what share ``1 + odds / (1 + futility * odds)`` rises with the odds. Its log is the *cumulative* hazard."""
    return added / ((1 + (1 + futility) * odds) * (1 + futility * (odds + added)))


@inlined
def _steepness(odds: float, futility: float) -> float:
    """The cumulative hazard's slope in the odds. That in the futility is ``-odds**2`` times this."""
    return 1 / ((1 + futility * odds) * (1 + (1 + futility) * odds))


@inlined
def _fade(
    widths: np.ndarray, futility: float, last: int, rate: np.ndarray, added: np.ndarray, odds: np.ndarray
) -> None:
    """Turn exponentials of the predictors into rates. Row j of `odds` is left with those at piece j's start."""
    for s in range(LANES):
        odds[0, s] = 0.0
    for j in range(last + 1):
        large = 0
        for s in range(LANES):
            added[j, s] = rate[j, s] * widths[j]
            odds[j + 1, s] = odds[j, s] + added[j, s]
            share = rise(odds[j, s], added[j, s], futility)
            rate[j, s] = small_log1p(share) / widths[j]
            large += share > SERIES_LIMIT
        for s in range(LANES if large else 0):
            share = rise(odds[j, s], added[j, s], futility)
            if share > SERIES_LIMIT:
                rate[j, s] = math.log1p(share) / widths[j]


@inlined
def _fade_slopes(
    widths: np.ndarray,
    futility: float,
    last: int,
    slope: np.ndarray,
    added: np.ndarray,
    odds: np.ndarray,
    scratch: np.ndarray,
) -> float:
    """Turn each piece's exposure into the integral's slope in that piece's predictor. Returns that in the futility."""
    later, weight, d_futility = scratch[0], scratch[1], 0.0
    for s in range(LANES):
        later[s], weight[s] = 0.0, 0.0
    for j in range(last, -1, -1):
        for s in range(LANES):
            share = slope[j, s] / widths[j]
            d_odds = (share - later[s]) * _steepness(odds[j + 1, s], futility)
            d_futility -= d_odds * odds[j + 1, s] ** 2
            weight[s] += d_odds
            later[s] = share
            slope[j, s] = added[j, s] * weight[s]
    return d_futility


@vectorised
def _piecewise_integral(
    spells: Packed,
    widths: np.ndarray,
    first_block: int,
    step: int,
    start: float,
    width: float,
    scratch: np.ndarray,
    coefficients: np.ndarray,
    futility: np.ndarray,
    frailty: np.ndarray,
    factor: np.ndarray,
    running: np.ndarray,
    d_coefficients: np.ndarray,
    d_futility: np.ndarray,
    d_frailty: np.ndarray,
    d_factor: np.ndarray,
    d_running: np.ndarray,
) -> float:
    total, top = 0.0, len(factor) - 1
    rate, level, slope, added, odds, spare = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4], scratch[5]
    shift = spare[0]
    for block in range(first_block, len(spells.x), step):
        x, times, nodes = spells.x[block], spells.times[block], spells.nodes[block]
        first, last = 0 if len(widths) else spells.pieces[block, 0], spells.pieces[block, 1]
        for s in range(LANES):
            shift[s] = frailty[nodes[0, s]] + frailty[nodes[1, s]] if len(frailty) else 0.0
        for j in range(first, last + 1):
            for s in range(LANES):
                rate[j, s] = shift[s]
            for f in range(len(x)):
                coefficient = coefficients[j, f]
                for s in range(LANES):
                    rate[j, s] += coefficient * x[f, s]
            for s in range(LANES):
                rate[j, s] = exp(rate[j, s])
        if len(widths):
            _fade(widths, futility[0], last, rate, added, odds)
        # Each knot ends piece j - 1 and begins piece j.
        for j in range(first, last + 2):
            edge = spells.edges[j] if j <= last else np.inf
            for s in range(LANES):
                level[j, s] = min(max(times[0, s] + edge, times[1, s]), times[2, s]) - start
            for s in range(LANES if top else 0):
                here = np.uint64(min(max(int(level[j, s] / width), 0), top))
                offset = level[j, s] - here * width
                change = (rate[j - 1, s] if j > first else 0.0) - (rate[j, s] if j <= last else 0.0)
                level[j, s] = running[here] + factor[here] * offset
                d_running[here] += change
                d_factor[here] += change * offset
        for j in range(first, last + 1):
            for s in range(LANES):
                exposure = level[j + 1, s] - level[j, s]
                total += rate[j, s] * exposure
                slope[j, s] = exposure if len(widths) else rate[j, s] * exposure
        if len(widths):
            d_futility[0] += _fade_slopes(widths, futility[0], last, slope, added, odds, spare)
        for s in range(LANES):
            shift[s] = 0.0
        for j in range(first, last + 1):
            for s in range(LANES):
                shift[s] += slope[j, s]
            for f in range(len(x)):
                part = 0.0
                for s in range(LANES):
                    part += slope[j, s] * x[f, s]
                d_coefficients[j, f] += part
        for s in range(LANES if len(frailty) else 0):
            d_frailty[nodes[0, s]] += shift[s]
            d_frailty[nodes[1, s]] += shift[s]
    return total


def piecewise_integral(
    spells: Packed, widths: np.ndarray, start: float, width: float, *arrays: np.ndarray
) -> tuple[float, Gradients]:
    """The integral over all spells of the hazard times the calendar factor.

    The predictor is ``x @ coefficients[piece] + frailty``. `arrays` are the coefficients, the futility, the frailties,
    and the factor and its running integral on bins of this `width`. The factor of a lone bin is taken to be 1.
    """
    jobs = range(2 if len(spells.x) * LANES > MIN_SHARED_SPELLS else 1)

    def work(job: int, *rest: np.ndarray) -> float:
        scratch = np.empty((6, len(spells.edges), LANES))
        return _piecewise_integral(spells, widths, job, len(jobs), start, width, scratch, *rest)

    return sum_over(jobs, work, arrays)


@inlined
def _predictor(x: np.ndarray, s: int, coefficients: np.ndarray, piece: int, shift: float) -> float:
    for f in range(x.shape[1]):
        shift += x[s, f] * coefficients[piece, f]
    return shift


@vectorised
def _piece_rates(
    x: np.ndarray,
    nodes: np.ndarray,
    piece: np.ndarray,
    cell: np.ndarray,
    widths: np.ndarray,
    coefficients: np.ndarray,
    futility: np.ndarray,
    frailty: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    for s in range(len(x)):
        shift, own = frailty[nodes[s, 0]] + frailty[nodes[s, 1]] if len(frailty) else 0.0, piece[s]
        rate = math.exp(_predictor(x, s, coefficients, own, shift))
        if len(widths) and rate > 0:
            odds = 0.0
            for j in range(own):
                odds += math.exp(_predictor(x, s, coefficients, j, shift)) * widths[j]
            rate = math.log1p(rise(odds, rate * widths[own], futility[0])) / widths[own]
        out[s] = rate * (factors[cell[s]] if len(factors) else 1.0)


@vectorised
def _piece_gradient(
    x: np.ndarray,
    nodes: np.ndarray,
    piece: np.ndarray,
    cell: np.ndarray,
    widths: np.ndarray,
    coefficients: np.ndarray,
    futility: np.ndarray,
    frailty: np.ndarray,
    d_log_rate: np.ndarray,
    slope: np.ndarray,
    d_coefficients: np.ndarray,
    d_futility: np.ndarray,
    d_frailty: np.ndarray,
    d_log_factors: np.ndarray,
) -> None:
    for s in range(len(x)):
        if d_log_rate[s] == 0:
            continue
        own = piece[s]
        first, slope[own] = 0 if len(widths) else own, 1.0
        if len(widths):
            shift, odds = frailty[nodes[s, 0]] + frailty[nodes[s, 1]] if len(frailty) else 0.0, 0.0
            for j in range(own + 1):
                slope[j] = math.exp(_predictor(x, s, coefficients, j, shift)) * widths[j]
                odds += slope[j] if j < own else 0.0
            increase, after = math.log1p(rise(odds, slope[own], futility[0])), odds + slope[own]
            at_start, at_end = _steepness(odds, futility[0]) / increase, _steepness(after, futility[0]) / increase
            d_futility[0] += d_log_rate[s] * (at_start * odds**2 - at_end * after**2)
            for j in range(own + 1):
                slope[j] *= at_end - at_start if j < own else at_end
        total = 0.0
        for j in range(first, own + 1):
            total += d_log_rate[s] * slope[j]
            for f in range(x.shape[1]):
                d_coefficients[j, f] += d_log_rate[s] * slope[j] * x[s, f]
        if len(d_frailty):
            d_frailty[nodes[s, 0]] += total
            d_frailty[nodes[s, 1]] += total
        if len(d_log_factors):
            d_log_factors[cell[s]] += d_log_rate[s]


def piece_rates(columns: tuple[np.ndarray, ...], *arrays: np.ndarray) -> tuple[np.ndarray, Gradients]:
    """The hazard in each spell's piece, times ``factors[cell]``. An empty `frailty` or `factors` is left out.

    `columns` are the spells' x, nodes, piece and cell, and the widths. `arrays` are the coefficients, futility,
    frailties and factors.
    """
    (*spells, widths), rates = columns, np.empty(len(columns[0]))
    half = len(rates) // 2
    jobs = [slice(half), slice(half, None)] if len(widths) and len(rates) > MIN_SHARED_SPELLS else [slice(None)]
    side_by_side(lambda rows: _piece_rates(*(x[rows] for x in spells), widths, *arrays, rates[rows]), jobs)

    def gradients(outer: np.ndarray) -> list[np.ndarray]:
        d_log_rates = outer * rates

        def work(rows: slice, *rest: np.ndarray) -> float:
            coefficients, futility, frailty, _, *found = rest
            inputs = coefficients, futility, frailty, d_log_rates[rows], np.empty(len(coefficients))
            _piece_gradient(*(x[rows] for x in spells), widths, *inputs, *found)
            return 0.0

        *found, d_log_factors = sum_over(jobs, work, arrays)[1](np.ones(()))
        return [*found, d_log_factors / arrays[-1]]

    return rates, gradients
