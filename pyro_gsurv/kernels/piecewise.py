"""A piecewise constant hazard, compiled: its integral over spells, and its rate at queries.

Everywhere, empty `widths` mean the log-linear hazard ``exp(predictor)``. Otherwise the hazard fades, and those are its
pieces' widths: the predictors add up to odds, and a piece's rate is the rise of its `cumulative` over its width.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.autograd import LOG1P_LIMIT, Gradients, exp, log1p, sum_over
from pyro_gsurv.kernels.compiling import helper, inlined, side_by_side, vectorised

LANES = 128  # enough for the vector units, and few enough that a block stays in the nearest cache
MIN_SHARED_SPELLS = 16_000  # fewer are summed faster than a second thread starts


class Packed(NamedTuple):
    """Spells in blocks of `LANES`, the last dimension. Those in a block end in much the same piece."""

    rows: np.ndarray  # (blocks, lanes): each spell's row before packing, or -1 for the padding
    x: np.ndarray  # (blocks, 1 + features, lanes)
    nodes: np.ndarray  # (blocks, 2, lanes)
    pieces: np.ndarray  # (blocks, 2): the first piece that any of them reaches, and the last
    extra: np.ndarray  # (blocks, columns, lanes): what else the kernel needs of each spell

    @classmethod
    def of(cls, x: np.ndarray, nodes: np.ndarray, pieces: np.ndarray, extra: np.ndarray, live_pieces: int) -> Packed:
        """From arrays with a row per spell, in which `pieces` are its first and its last.

        The hazard is zero after the `live_pieces`, so a spell that begins later is left out.
        """
        first, last = pieces[:, 0], pieces[:, 1].clip(max=live_pieces - 1).astype(np.int16)
        live = np.flatnonzero(first < live_pieces)
        order = live[np.argsort(last[live], kind="stable")]
        padding = -len(order) % LANES
        rows = np.r_[order, order[-1:].repeat(padding)].reshape(-1, LANES)
        x, nodes, extra = (array[rows].transpose(0, 2, 1).copy() for array in (x, nodes, extra))
        reached = np.column_stack([first[rows].min(1), last[rows].max(1)]).astype(np.int64)
        rows[-1:, LANES - padding :] = -1
        return cls(rows, x, nodes, reached, extra)

    def jobs(self) -> list[tuple[int, int]]:
        """The first block and the step of each thread's share."""
        threads = 2 if self.rows.size > MIN_SHARED_SPELLS else 1
        return [(first, threads) for first in range(threads)]


RATE, SLOPE, ADDED, ODDS, LEVEL, SPARE = range(6)  # the tables in a kernel's scratch, each of (pieces + 2, lanes)


@inlined
def rise(odds: float, added: float, futility: float) -> float:
    """By what share ``1 + odds / (1 + futility * odds)`` rises with the odds. Its log is the *cumulative* hazard."""
    return added / ((1 + (1 + futility) * odds) * (1 + futility * (odds + added)))


@inlined
def _steepness(odds: float, futility: float) -> float:
    """The cumulative hazard's slope in the odds. That in the futility is ``-odds**2`` times this."""
    return 1 / ((1 + futility * odds) * (1 + (1 + futility) * odds))


@inlined
def _fade(widths: np.ndarray, futility: float, last: int, scratch: np.ndarray) -> None:
    """Turn exponentials of the predictors into rates. Row j of the odds is left with those at piece j's start."""
    rate, added, odds = scratch[RATE], scratch[ADDED], scratch[ODDS]
    for s in range(LANES):
        odds[0, s] = 0.0
    for j in range(last + 1):
        large, width = 0, widths[j]
        for s in range(LANES):
            added[j, s] = rate[j, s] * width
            odds[j + 1, s] = odds[j, s] + added[j, s]
        for s in range(LANES):
            share = rise(odds[j, s], added[j, s], futility)
            rate[j, s] = log1p(share) / width
            large += share > LOG1P_LIMIT
        for s in range(LANES if large else 0):
            share = rise(odds[j, s], added[j, s], futility)
            if share > LOG1P_LIMIT:
                rate[j, s] = math.log1p(share) / width


@inlined
def _fade_slopes(widths: np.ndarray, futility: float, last: int, scratch: np.ndarray) -> float:
    """Turn slopes in each piece's rate into slopes in its predictor. Returns the slope in the futility."""
    slope, added, odds = scratch[SLOPE], scratch[ADDED], scratch[ODDS]
    later, weight, d_futility = scratch[SPARE, 0], scratch[SPARE, 1], 0.0
    for s in range(LANES):
        later[s], weight[s] = 0.0, 0.0
    for j in range(last, -1, -1):
        width = widths[j]
        for s in range(LANES):
            share = slope[j, s] / width
            d_odds = (share - later[s]) * _steepness(odds[j + 1, s], futility)
            d_futility -= d_odds * odds[j + 1, s] ** 2
            weight[s] += d_odds
            later[s] = share
        for s in range(LANES):
            slope[j, s] = added[j, s] * weight[s]
    return d_futility


@inlined
def _piece_range(spells: Packed, widths: np.ndarray, block: int) -> tuple[int, int]:
    """The first and the last piece that count in a block. Odds depend on all the pieces before."""
    return 0 if len(widths) else spells.pieces[block, 0], spells.pieces[block, 1]


@inlined
def _fill_rates(
    spells: Packed,
    widths: np.ndarray,
    block: int,
    scratch: np.ndarray,
    coefficients: np.ndarray,
    futility: np.ndarray,
    frailty: np.ndarray,
) -> None:
    """Leave in `scratch` a block's hazards in each of its pieces."""
    x, nodes, rate, shift = spells.x[block], spells.nodes[block], scratch[RATE], scratch[SPARE, 0]
    first, last = _piece_range(spells, widths, block)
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
        _fade(widths, futility[0], last, scratch)


@inlined
def _add_gradients(
    spells: Packed,
    widths: np.ndarray,
    block: int,
    scratch: np.ndarray,
    futility: np.ndarray,
    d_coefficients: np.ndarray,
    d_futility: np.ndarray,
    d_frailty: np.ndarray,
) -> None:
    """From the slopes in a block's hazards, which `scratch` holds beside what `_fill_rates` left."""
    x, nodes, slope, d_shift = spells.x[block], spells.nodes[block], scratch[SLOPE], scratch[SPARE, 0]
    first, last = _piece_range(spells, widths, block)
    if len(widths):
        d_futility[0] += _fade_slopes(widths, futility[0], last, scratch)
    else:
        for j in range(first, last + 1):
            for s in range(LANES):
                slope[j, s] *= scratch[RATE, j, s]
    for s in range(LANES):
        d_shift[s] = 0.0
    for j in range(first, last + 1):
        for s in range(LANES):
            d_shift[s] += slope[j, s]
        for f in range(len(x)):
            part = 0.0
            for s in range(LANES):
                part += slope[j, s] * x[f, s]
            d_coefficients[j, f] += part
    for s in range(LANES if len(d_frailty) else 0):
        d_frailty[nodes[0, s]] += d_shift[s]
        d_frailty[nodes[1, s]] += d_shift[s]


def _scratch(coefficients: np.ndarray) -> np.ndarray:
    return np.empty((SPARE + 1, len(coefficients) + 2, LANES))


@helper
def bin_of(edges: np.ndarray, width: float, time: float) -> int:
    """The outer bins never end. `width` is 0 unless all have the same."""
    low, high = 0, len(edges) - 2
    if width:
        return min(max(int((time - edges[0]) / width), low), high)
    while low < high:
        middle = (low + high + 1) >> 1
        low, high = (middle, high) if edges[middle] <= time else (low, middle - 1)
    return low


@vectorised
def _piecewise_integral(
    spells: Packed,
    edges: np.ndarray,
    widths: np.ndarray,
    job: tuple[int, int],
    bin_edges: np.ndarray,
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
    total, top, start = 0.0, len(factor) - 1, bin_edges[0]
    rate, level, exposure = scratch[RATE], scratch[LEVEL], scratch[SLOPE]
    stop, bins, change = scratch[SPARE, 0], scratch[SPARE, 1], scratch[SPARE, 2]
    for block in range(job[0], len(spells.x), job[1]):
        _fill_rates(spells, widths, block, scratch, coefficients, futility, frailty)
        opened, low, high = spells.extra[block, 0], spells.extra[block, 1], spells.extra[block, 2]
        first, last = _piece_range(spells, widths, block)
        for s in range(LANES):
            stop[s] = high[s] if spells.rows[block, s] >= 0 else low[s]
        # Each knot ends piece j - 1 and begins piece j.
        for j in range(first, last + 2):
            edge = edges[j]
            for s in range(LANES):
                level[j, s] = min(max(opened[s] + edge, low[s]), stop[s]) - start
            if not top:
                continue
            for s in range(LANES if width else 0):
                bins[s] = min(max(np.floor(level[j, s] / width), 0.0), float(top))
                level[j, s] -= bins[s] * width
            for s in range(0 if width else LANES):
                bins[s] = found = bin_of(bin_edges, 0.0, level[j, s] + start)
                level[j, s] -= bin_edges[found] - start
            for s in range(LANES):
                change[s] = (rate[j - 1, s] if j > first else 0.0) - (rate[j, s] if j <= last else 0.0)
            for s in range(LANES):
                here, offset = np.uint32(bins[s]), level[j, s]
                level[j, s] = running[here] + factor[here] * offset
                d_running[here] += change[s]
                d_factor[here] += change[s] * offset
        for j in range(first, last + 1):
            for s in range(LANES):
                exposure[j, s] = level[j + 1, s] - level[j, s]
                total += rate[j, s] * exposure[j, s]
        _add_gradients(spells, widths, block, scratch, futility, d_coefficients, d_futility, d_frailty)
    return total


def piecewise_integral(
    spells: Packed, edges: np.ndarray, widths: np.ndarray, bin_edges: np.ndarray, width: float, *arrays: np.ndarray
) -> tuple[float, Gradients]:
    """The integral of the hazard times the calendar factor, over spells whose `extra` is opened, low and high.

    The predictor is ``x @ coefficients[piece] + frailty``. `arrays` are the coefficients, the futility, the frailties,
    and the factor and its running integral on bins as `bin_of` takes them. The factor of a lone bin is taken to be 1.
    """

    def work(job: tuple[int, int], *rest: np.ndarray) -> float:
        return _piecewise_integral(spells, edges, widths, job, bin_edges, width, _scratch(arrays[0]), *rest)

    return sum_over(spells.jobs(), work, arrays)


@vectorised
def _piece_rates(
    spells: Packed,
    widths: np.ndarray,
    job: tuple[int, int],
    scratch: np.ndarray,
    out: np.ndarray,
    coefficients: np.ndarray,
    futility: np.ndarray,
    frailty: np.ndarray,
    factors: np.ndarray,
) -> None:
    for block in range(job[0], len(spells.x), job[1]):
        _fill_rates(spells, widths, block, scratch, coefficients, futility, frailty)
        for s in range(LANES):
            row, piece, cell = spells.rows[block, s], spells.extra[block, 0, s], spells.extra[block, 1, s]
            if row >= 0:
                out[row] = scratch[RATE, piece, s] * (factors[cell] if len(factors) else 1.0)


@vectorised
def _piece_gradient(
    spells: Packed,
    widths: np.ndarray,
    job: tuple[int, int],
    scratch: np.ndarray,
    outer: np.ndarray,
    coefficients: np.ndarray,
    futility: np.ndarray,
    frailty: np.ndarray,
    factors: np.ndarray,
    d_coefficients: np.ndarray,
    d_futility: np.ndarray,
    d_frailty: np.ndarray,
    d_factors: np.ndarray,
) -> float:
    slope = scratch[SLOPE]
    for block in range(job[0], len(spells.x), job[1]):
        _fill_rates(spells, widths, block, scratch, coefficients, futility, frailty)
        first, last = _piece_range(spells, widths, block)
        for j in range(first, last + 1):
            for s in range(LANES):
                slope[j, s] = 0.0
        for s in range(LANES):
            row, piece, cell = spells.rows[block, s], spells.extra[block, 0, s], spells.extra[block, 1, s]
            if row >= 0:
                slope[piece, s] = outer[row] * (factors[cell] if len(factors) else 1.0)
                if len(factors):
                    d_factors[cell] += outer[row] * scratch[RATE, piece, s]
        _add_gradients(spells, widths, block, scratch, futility, d_coefficients, d_futility, d_frailty)
    return 0.0


def piece_rates(spells: Packed, size: int, widths: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, Gradients]:
    """The hazard of each of `size` spells, whose `extra` is its piece and its cell, times ``factors[cell]``.

    `arrays` are the coefficients, futility, frailties and factors. Either of the last two is left out if it is empty.
    """
    rates = np.zeros(size)
    side_by_side(lambda job: _piece_rates(spells, widths, job, _scratch(arrays[0]), rates, *arrays), spells.jobs())

    def gradients(outer: np.ndarray) -> Sequence[np.ndarray]:
        d_rates = np.array(outer)  # contiguous, so that one compiled signature serves

        def work(job: tuple[int, int], *rest: np.ndarray) -> float:
            return _piece_gradient(spells, widths, job, _scratch(arrays[0]), d_rates, *rest)

        return sum_over(spells.jobs(), work, arrays)[1](np.ones(()))

    return rates, gradients


def compile_ahead() -> None:
    """Run each kernel here on one spell, with the types that a fit gives it."""
    one, pair, coefficients = np.ones(1), np.zeros((1, 2), np.int32), np.zeros((1, 1))
    edges = np.array([0.0, 1.0])
    queries, spells = (Packed.of(coefficients, pair, pair, extra, 1) for extra in (pair, np.zeros((1, 3))))
    piece_rates(queries, 1, one, coefficients, one, one, one)[1](one)
    piecewise_integral(spells, edges, one, edges, 1.0, coefficients, one, one, one, edges)
