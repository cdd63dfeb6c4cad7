"""How far one pair's events depend on each other beyond what a formula says.

Nodes' random effects leave out that some pairs are close and others not. Thousands of events then pass for independent
evidence on a term that describes pairs. The sandwich estimate of variance, with a cluster for each pair, shows that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from pyro_gsurv.kernels.current.sums import Rows
from pyro_gsurv.terms.formula_rows import Parameters, Sums, log_rates

STEP = 1e-4  # of a finite difference, as a share of steps that are about a standard deviation long


class Choices(NamedTuple):
    """A log's events, and all that was at risk."""

    picked: Rows
    events: np.ndarray  # of each: below 1 where either end may have acted
    point: np.ndarray | None  # at which each was picked. None if the sum is an integral over time.
    at_risk: Sums


def excess_variance(choices: Choices, here: Parameters, steps: Sequence[Any]) -> np.ndarray:
    """The sum over pairs of their scores' outer products, less the information. Both are along these steps."""
    picked, count, point, at_risk = choices
    log_totals, stacked = (
        at_risk.log_totals(*here).numpy(),
        [torch.stack(part, -1) for part in zip(*steps, strict=True)],
    )
    if point is None:
        events, means = np.exp(log_totals), np.zeros((1, len(steps)))
    else:  # only differences from the mean at each point count
        moved = ([x + STEP * change for x, change in zip(here, step, strict=True)] for step in steps)
        events = np.bincount(point, count, at_risk.points)
        means = np.column_stack([at_risk.log_totals(*one).numpy() - log_totals for one in moved]) / STEP
    slopes = log_rates(picked, *stacked).numpy() - (0 if point is None else means[point])
    parts, information = [_by_pair(_pairs(picked), count[:, None] * slopes)], -means.T * events @ means
    for rows, masses in at_risk.masses(here, events[:, None] * np.c_[np.ones(len(means)), means], log_totals):
        slopes = log_rates(rows, *stacked).numpy()
        parts.append(_by_pair(_pairs(rows), masses[:, 1:] - masses[:, :1] * slopes))
        information += slopes.T * masses[:, 0] @ slopes
    scores = _by_pair(*map(np.concatenate, zip(*parts, strict=True)))[1]
    return scores.T @ scores - information


def _pairs(rows: Rows) -> np.ndarray:
    return np.minimum(rows.source, rows.target).astype(np.int64) << 32 | np.maximum(rows.source, rows.target)


def _by_pair(pairs: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    position, distinct = pd.factorize(pairs)
    adding = sparse.csc_array((np.ones(len(pairs)), position, np.arange(len(pairs) + 1)), (len(distinct), len(pairs)))
    return distinct, adding @ values
