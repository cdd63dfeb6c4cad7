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
PRIOR_EVENTS = 2.0  # the precision of the default prior on a node's effect, which counts as so many events
NODE_LIMIT = 2**31


class Choices(NamedTuple):
    """A log's events, and all that was at risk."""

    picked: Rows
    events: np.ndarray  # of each: below 1 where either end may have acted
    point: np.ndarray | None  # at which each was picked. None if the sum is an integral over time.
    at_risk: Sums
    is_symmetric: bool = False  # whether a node has one effect for both ends


def excess_variance(choices: Choices, here: Parameters, steps: Sequence[Any]) -> np.ndarray:
    """The sum over pairs of their scores' outer products, less the information. Both are along these steps."""
    picked, count, point, at_risk, is_symmetric = choices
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
    parts = [_add_by(_dyads(picked), np.c_[np.zeros(len(count)), count[:, None] * slopes])]
    information = -means.T * events @ means
    for rows, masses in at_risk.masses(here, events[:, None] * np.c_[np.ones(len(means)), means], log_totals):
        slopes = log_rates(rows, *stacked).numpy()
        information += slopes.T * masses[:, 0] @ slopes
        masses[:, 1:] -= masses[:, :1] * slopes
        parts.append(_add_by(_dyads(rows), masses))
    dyads, sums = _add_by(*map(np.concatenate, zip(*parts, strict=True)))
    source, target = np.divmod(dyads, NODE_LIMIT)
    scores = sums[:, 1:] / np.sqrt(_unabsorbed(source, target, sums[:, 0], is_symmetric))[:, None]
    scores = _add_by(np.minimum(source, target) * NODE_LIMIT + np.maximum(source, target), scores)[1]
    return scores.T @ scores - information


def _unabsorbed(source: np.ndarray, target: np.ndarray, expected: np.ndarray, is_symmetric: bool) -> np.ndarray:
    """1 less each dyad's leverage: its nodes' effects take up part of its residual, as it has part of their events."""
    nodes = max(source.max(), target.max()) + 1
    sent, received = (np.bincount(end, expected, nodes) for end in (source, target))
    if is_symmetric:
        sent = received = sent + received
    return (1 - expected / (sent[source] + PRIOR_EVENTS)) * (1 - expected / (received[target] + PRIOR_EVENTS))


def _dyads(rows: Rows) -> np.ndarray:
    return rows.source.astype(np.int64) * NODE_LIMIT + rows.target


def _add_by(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    position, distinct = pd.factorize(keys)
    adding = sparse.csc_array((np.ones(len(keys)), position, np.arange(len(keys) + 1)), (len(distinct), len(keys)))
    return distinct, adding @ values
