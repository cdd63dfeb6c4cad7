"""Sums of log-linear rates over rows, each of which counts at a run of points, with their gradients.

A segment tree adds each row to its points. A running sum of differences would be quicker, but a short burst at a high
rate would leave its rounding error in every later total.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.autograd import Gradients
from pyro_gsurv.kernels.compiling import kernel, side_by_side

JOB_ROWS = 500_000  # a few milliseconds' work


class Rows(NamedTuple):
    """Dyads, or nodes with a target of -1. Each adds its rate times its weight to the points ``first:stop``."""

    x: np.ndarray  # (rows, regressors)
    source: np.ndarray  # these and the last two are int32
    target: np.ndarray
    weight: np.ndarray
    first: np.ndarray
    stop: np.ndarray


@kernel
def _predict(
    rows: Rows, effects: np.ndarray, sending: np.ndarray, receiving: np.ndarray, logs: np.ndarray, peaks: np.ndarray
) -> None:
    """Also raise each point's peak to the highest log rate that begins there."""
    for i in range(len(logs)):
        log = sending[rows.source[i]] + receiving[rows.target[i]]
        for k in range(len(effects)):
            log += rows.x[i, k] * effects[k]
        logs[i] = log
        if log > peaks[rows.first[i]]:
            peaks[rows.first[i]] = log


@kernel
def _add_up(rows: Rows, peaks: np.ndarray, rates: np.ndarray, tree: np.ndarray) -> None:
    """Turn `rates` from logs into weighted rates, relative to the peaks. The totals end in the tree's second half."""
    points = len(peaks)
    for i in range(len(rates)):
        rate = rates[i] = rows.weight[i] * math.exp(rates[i] - peaks[rows.first[i]])
        low, high = rows.first[i] + points, rows.stop[i] + points
        while low < high:
            if low & 1:
                tree[low] += rate
            if high & 1:
                tree[high - 1] += rate
            low, high = (low + 1) >> 1, high >> 1
    for node in range(2, 2 * points):
        tree[node] += tree[node >> 1]


@kernel
def _pull_back(
    rows: Rows, rates: np.ndarray, tree: np.ndarray, effects: np.ndarray, sending: np.ndarray, receiving: np.ndarray
) -> None:
    """Add to the last three their gradients. The tree's second half holds those of the totals."""
    points = len(tree) // 2
    for node in range(points - 1, 0, -1):
        tree[node] = tree[2 * node] + tree[2 * node + 1]
    for i in range(len(rates)):
        low, high, outer = rows.first[i] + points, rows.stop[i] + points, 0.0
        while low < high:
            if low & 1:
                outer += tree[low]
            if high & 1:
                outer += tree[high - 1]
            low, high = (low + 1) >> 1, high >> 1
        slope = outer * rates[i]
        sending[rows.source[i]] += slope
        receiving[rows.target[i]] += slope
        for k in range(len(effects)):
            effects[k] += slope * rows.x[i, k]


def log_totals(
    blocks: list[Rows], points: int, has_runs: bool, *parameters: np.ndarray
) -> tuple[np.ndarray, Gradients]:
    """The log of each point's total, given the effects and each node's addend as a source and as a target.

    Without `has_runs`, every row counts at one point.
    """

    def predict(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        logs, peaks = np.empty(len(rows.x)), np.full(points, -np.finfo(float).max)
        _predict(rows, *parameters, logs, peaks)
        return logs, peaks

    def add_up(block: int) -> np.ndarray:
        tree = np.zeros(2 * points)
        _add_up(blocks[block], peaks, rates[block], tree)
        return tree[points:]

    def pull_back(outer: np.ndarray, block: int) -> list[np.ndarray]:
        gradients = [np.zeros_like(parameter) for parameter in parameters]
        _pull_back(blocks[block], rates[block], np.r_[np.empty(points), outer], *gradients)
        return gradients

    def gradients(outer: np.ndarray) -> list[np.ndarray]:
        outer = np.divide(outer, totals, np.zeros(points), where=totals > 0)
        parts = side_by_side(partial(pull_back, outer), range(len(blocks)))
        return [np.sum(own, 0) for own in zip(*parts, strict=True)]

    rates, own_peaks = zip(*side_by_side(predict, blocks), strict=True)
    peaks = np.max(own_peaks, 0)
    peaks = np.full(points, peaks.max(initial=-np.finfo(float).max)) if has_runs else peaks
    totals = np.sum(side_by_side(add_up, range(len(blocks))), 0)
    with np.errstate(divide="ignore"):
        return peaks + np.log(totals), gradients
