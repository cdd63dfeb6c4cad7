"""How far the observed value of a statistic lies from the replicates' values.

Every statistic gets its p-value in the same way. Each network, the observed one included, is given an *extremeness*
by a rule that does not know which of them is the observed one. If the networks are exchangeable, the observed
network's rank is then uniform, whatever the rule. The three shapes of statistic differ only in their rules.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

SKETCH_SIZE = 2047
_MAX_PAIRS = 500


def tail_probability(extremeness: np.ndarray, replicates: int) -> float:
    """Return the share of all networks that are at least as extreme as the observed one, itself included.

    `extremeness` starts with the observed network's, and leaves out those of the `replicates` that have no value.
    They count as less extreme than any other. That keeps the test valid, and rejects a model that rarely gives a
    value where the data has one.
    """
    # Rounding must not break a tie in the direction of rejecting.
    tolerance = 1e-9 * np.abs(extremeness).max()
    return np.count_nonzero(extremeness >= extremeness[0] - tolerance) / (replicates + 1)


def number_extremeness(values: Sequence[np.ndarray]) -> np.ndarray:
    """Score each number by how few others lie in its nearer tail, ties included. This makes a two-sided test."""
    numbers = np.concatenate(values)
    ordered = np.sort(numbers)
    at_most = np.searchsorted(ordered, numbers, side="right")
    at_least = len(numbers) - np.searchsorted(ordered, numbers, side="left")
    return -np.minimum(at_most, at_least).astype(float)


def sample_extremeness(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Score each sorted sample by its KS distance to the pool of the others, in which each sample weighs the same."""
    if len(samples) == 1:
        return np.zeros(1)
    values = np.concatenate(samples)
    weights = np.concatenate([np.full(len(sample), 1 / len(sample)) for sample in samples])
    order = np.argsort(values, kind="stable")
    values, pooled = values[order], np.r_[0.0, np.cumsum(weights[order])] / len(samples)
    # Taking a sample out of the pool stretches its distance by a constant, so one pool serves all of them.
    return np.array([_distance(sample, values, pooled) for sample in samples]) * len(samples) / (len(samples) - 1)


def curve_extremeness(curves: Sequence[np.ndarray]) -> np.ndarray:
    """Score each curve of counts by its squared distance to the mean curve.

    Square roots come first, so that the noise of a few busy periods does not drown the misfit in quiet ones.
    """
    roots = np.sqrt(np.stack(curves))
    return np.mean((roots - roots.mean(axis=0)) ** 2, axis=1)


def ks_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the largest difference between the distribution functions of two sorted samples."""
    return _distance(first, second, np.arange(len(second) + 1) / len(second))


def median_ks_between(samples: Sequence[np.ndarray]) -> float:
    """Return the median KS distance between two of the sorted `samples`, over at most 500 pairs, or NaN if none."""
    pairs = ((first, first + lag) for lag in range(1, len(samples)) for first in range(len(samples) - lag))
    distances = [ks_distance(samples[a], samples[b]) for a, b in itertools.islice(pairs, _MAX_PAIRS)]
    return float(np.median(distances)) if distances else np.nan


def _distance(sample: np.ndarray, values: np.ndarray, cumulative: np.ndarray) -> float:
    """KS distance from `sample` to a distribution with mass `cumulative[k]` on the first k of the sorted `values`."""
    # The largest difference is reached at one of the sample's own jumps, or just before one.
    steps = np.arange(len(sample) + 1) / len(sample)
    above = steps[1:] - cumulative[np.searchsorted(values, sample, side="right")]
    below = cumulative[np.searchsorted(values, sample, side="left")] - steps[:-1]
    return float(max(above.max(), below.max(), 0.0))


def sketch(sample: np.ndarray) -> np.ndarray:
    """Sort `sample`, and thin a long one to evenly spaced quantiles. A KS distance moves by less than 0.0005."""
    ordered = np.sort(sample)
    if len(ordered) <= SKETCH_SIZE:
        return ordered
    return ordered[(2 * np.arange(SKETCH_SIZE) + 1) * len(ordered) // (2 * SKETCH_SIZE)]


def band(values: ArrayLike, level: float) -> np.ndarray:
    """Return the low end, the median and the high end of the central `level` of `values`, along the first axis.

    The k-th of n sorted values stands for the quantile k / (n + 1). Given enough values, one more then falls inside
    the band with probability `level`, where the usual quantiles would make it too narrow.
    """
    return np.quantile(np.asarray(values), [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0, method="weibull")
