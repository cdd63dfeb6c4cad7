"""Measures of how well scores separate events from non-events. A higher score means a likelier event."""

from __future__ import annotations

import math

import numpy as np


def _hits(positive: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the positives and the negatives at or above each distinct score, from the highest down."""
    thresholds = np.unique(np.concatenate([positive, negative]))[::-1]
    true, false = (len(scores) - np.searchsorted(np.sort(scores), thresholds) for scores in (positive, negative))
    return true, false


def roc_curve(positive: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rates, from (0, 0) to (1, 1). Tied scores make a diagonal step."""
    true, false = _hits(positive, negative)
    return np.r_[0.0, false / len(negative)], np.r_[0.0, true / len(positive)]


def auc(positive: np.ndarray, negative: np.ndarray) -> float:
    """Return the chance that a positive outscores a negative. A tie counts as a half."""
    false, true = roc_curve(positive, negative)
    return float(np.trapezoid(true, false))


def average_precision(positive: np.ndarray, negative: np.ndarray) -> float:
    """Return the mean over positives of the precision among all scores at or above theirs, as in scikit-learn."""
    true, false = _hits(positive, negative)
    return float(np.sum(np.diff(true, prepend=0) * true / (true + false)) / len(positive))


def mid_rank(scores: np.ndarray, own: float, among: np.ndarray) -> float:
    """Return the rank of `own` within ``scores[among]``, which include it. The best is 1; ties share their mean."""
    return float(np.count_nonzero((scores > own) & among) + (np.count_nonzero((scores == own) & among) + 1) / 2)


def standard_error(values: np.ndarray) -> float:
    """Return the standard error of the mean of `values`, which are in order of time.

    Events come in bursts, so treating them as independent would understate the error. This is the method of batch
    means, with √n stretches of consecutive values and at most 30. Fewer than 4 values give NaN.
    """
    stretches = min(30, math.isqrt(len(values)))
    if stretches < 2:
        return math.nan
    totals = np.array([part.sum() for part in np.array_split(values - values.mean(), stretches)])
    return math.sqrt(np.sum(totals**2) * stretches / (stretches - 1)) / len(values)
