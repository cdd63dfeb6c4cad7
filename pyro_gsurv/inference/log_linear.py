"""What can go wrong with a formula's fit: effects that the events do not determine, a sample that is too small, and
intervals that take a pair's events for independent."""

from __future__ import annotations

import numpy as np
import torch

from pyro_gsurv.inference.log_posterior import LogPosterior
from pyro_gsurv.inference.metric import estimate_metric
from pyro_gsurv.inference.optimise import Optimum

# Effects are measured here as the log factor between the two ends of their regressor's range.
STEP = 1e-4  # of a finite difference
WEAK = 0.25  # information below this leaves a factor uncertain by e**2. One event on an indicator gives 1.
FAR, LEVEL = 10.0, 0.5  # a likelihood that falls by less than LEVEL over such a move is flat
PART = 0.1  # an effect with less than this share of the largest in a direction is not named
# In standard deviations. A sample of half the width differs from the fit's by about twice the fit's own error.
MAX_SHIFT = 0.7
MIN_WHITENED = 2  # draws per coordinate


@torch.no_grad()
def _log_likelihood(posterior: LogPosterior, x: np.ndarray) -> float:
    return sum(part.item() for part in posterior.exact(posterior.run(torch.from_numpy(x))[1]))


def _slope(posterior: LogPosterior, x: np.ndarray) -> np.ndarray:
    """Of the likelihood alone."""
    return posterior.gradient(x)[1] - posterior.gradient(x, lambda intensity: ())[1]


def unidentified(posterior: LogPosterior, x: np.ndarray) -> list[str]:
    """At the mode: raise for collinear effects, and give the problem of separated ones."""
    if not posterior.ranges:
        return []
    names = [name for name, _ in posterior.ranges.values()]
    origins, ranges = np.transpose([numbers for _, numbers in posterior.ranges.values()])
    units = np.zeros((len(names), len(x)))
    units[np.arange(len(names)), list(posterior.ranges)] = 1 / ranges
    if "intercept" in names:  # it makes up for a regressor that is far from 0, as a year is
        units -= np.outer(origins / ranges, units[names.index("intercept")])
    slope = units @ _slope(posterior, x)
    information = np.array([slope - units @ _slope(posterior, x + STEP * unit) for unit in units]) / STEP
    values, vectors = np.linalg.eigh((information + information.T) / 2)
    # The error of a finite difference grows with the largest information, so weak directions are tested directly.
    weak = vectors[:, values < WEAK + STEP * values.max()]
    if not weak.size:
        return []
    here, is_effect = _log_likelihood(posterior, x), np.array(names) != "intercept"

    def is_flat(direction: np.ndarray) -> bool:
        # A flat prior lets a separated effect run far out, so the way back may be long.
        step = direction / np.abs(direction).max()
        reach = FAR + max(-step @ (x[list(posterior.ranges)] * ranges * is_effect), 0.0) / (step @ step)
        return _log_likelihood(posterior, x + reach * step @ units) > here - LEVEL

    def named(direction: np.ndarray) -> list[str]:
        return [
            repr(name)
            for name, part in zip(names, np.abs(direction), strict=True)
            if part > PART * np.abs(direction).max()
        ]

    separated: list[str] = []
    for direction in (*weak.T, *([weak @ (weak.T @ slope)] if weak.shape[1] > 1 and slope.any() else [])):
        ahead, behind = is_flat(direction), is_flat(-direction)
        if ahead and behind:
            found = named(direction)
            what = "does not vary among those at risk" if len(found) == 1 else "are collinear"
            raise ValueError(f"{' and '.join(found)} {what}, so the events cannot determine every effect. Drop a term.")
        separated += named(direction) if ahead or behind else []
    if not separated:
        return []
    effects = " and ".join(dict.fromkeys(separated))
    return [f"the events are separated by {effects}, so only the prior keeps that finite; drop or merge terms"]


def too_rough(posterior: LogPosterior, x: np.ndarray, rng: np.random.Generator) -> list[str]:
    """Whether another sample, of half the width, would move some effect."""
    sampling = posterior.sampling
    if sampling is None or not posterior.ranges:
        return []
    metric = estimate_metric(posterior, x, posterior.held, False, rng, events=1, is_precise=True)
    gradient = posterior.gradient(x)[1]
    posterior.sampling = sampling._replace(width=-(-sampling.width // 2), seed=sampling.seed + 1)
    change = metric.pull(posterior.gradient(x)[1] - gradient)[metric.block]
    posterior.sampling = sampling
    shifts = np.abs(metric.root @ change) / np.linalg.norm(metric.root, axis=1)
    if shifts.max() <= MAX_SHIFT:
        return []
    name = posterior.ranges[metric.block[shifts.argmax()]][0]
    return [
        f"its sample is too small: another moves {name!r} by {shifts.max():.1f} standard deviations; pass "
        f"estimator='exact' or gs.Sampled({4 * sampling.width})"
    ]


@torch.no_grad()
def widened(posterior: LogPosterior, guide: Optimum) -> tuple[Optimum, float]:
    """The guide with the variance that dependence within pairs adds, and the most that a standard deviation grew by."""
    metric = guide.metric
    if not len(metric.block):
        return guide, 1.0
    whites = np.zeros((len(metric.block), len(guide.x)))
    whites[np.arange(len(whites)), metric.block] = 1.0
    here, *moved = (posterior.run(torch.from_numpy(x))[1].terms[0] for x in (guide.x, *(guide.x + metric.push(whites))))
    values, vectors = np.linalg.eigh(here.excess_variance(posterior.table.whole, moved))
    root = metric.root @ (vectors * np.sqrt(1 + values.clip(0))) @ vectors.T
    growth = np.linalg.norm(root, axis=1) / np.linalg.norm(metric.root, axis=1)
    return guide._replace(metric=metric._replace(root=root)), float(growth.max())


def whitened(noise: np.ndarray) -> np.ndarray:
    """Centred draws whose covariance is exactly the identity, so that a standard deviation has no Monte Carlo error."""
    if len(noise) <= MIN_WHITENED * noise.shape[1]:
        return noise
    left, _, right = np.linalg.svd(noise, full_matrices=False)
    return left @ right * np.sqrt(len(noise) - 1)
