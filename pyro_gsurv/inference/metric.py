"""Coordinates in which the posterior is roughly a standard normal, from the Fisher information.

For a point process, the sum over events of the outer product of the gradient of the log intensity estimates that
information. It needs no integral and no second derivative, and is never indefinite.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.inference.log_posterior import LogPosterior

PROBES = 12  # random sums of gradients, which give each standard deviation to about a fifth
FLAT = 1e-2  # the curvature that stands in for a prior with none
STEP = 1e-3  # of a finite difference, in posterior standard deviations
MIN_DIAGONAL = 0.3  # the share of the diagonal estimate that the full one must reach, allowing for the former's noise


class Metric(NamedTuple):
    """A linear map from white coordinates: a full matrix on `block`, and `scale` elsewhere (0 where frozen)."""

    scale: np.ndarray
    block: np.ndarray
    root: np.ndarray

    def push(self, white: np.ndarray) -> np.ndarray:
        step = white * self.scale
        step[..., self.block] = white[..., self.block] @ self.root.T
        return step

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        white = gradient * self.scale
        white[self.block] = gradient[self.block] @ self.root
        return white

    def log_volume(self, coordinates: np.ndarray) -> float:
        """The log determinant on these coordinates, which include the block."""
        diagonal = np.delete(np.where(coordinates, self.scale, 1.0), self.block)
        return float(np.log(diagonal).sum() + np.linalg.slogdet(self.root)[1])

    def stretched(self, factor: np.ndarray) -> Metric:
        return Metric(self.scale * factor, self.block, self.root * factor[self.block])


def _prior_curvature(posterior: LogPosterior, x: np.ndarray, jacobian: bool) -> np.ndarray:
    """Exact where the elements of each site are independent under the prior."""
    leaf = torch.from_numpy(x).requires_grad_()
    (gradient,) = torch.autograd.grad(
        posterior.log_prior(leaf, posterior.run(leaf)[0], jacobian), leaf, create_graph=True
    )
    out = np.zeros_like(x)
    for slot in posterior.slots if gradient.requires_grad else []:
        (row,) = torch.autograd.grad(gradient[slot.place].sum(), leaf, retain_graph=True, materialize_grads=True)
        out[slot.place] = row[slot.place].abs().numpy()
    return np.maximum(out, FLAT * (out == 0) + 1e-12)


def _diagonal_information(posterior: LogPosterior, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The square of a sum of the events' gradients with random signs has the diagonal as its mean."""
    leaf, out = torch.from_numpy(x).requires_grad_(), np.zeros_like(x)
    repeats = -(-PROBES // len(posterior.table.batches))
    for view in posterior.table.batches:
        logs = posterior.log_firings(leaf, view)
        for _ in range(repeats if logs.requires_grad else 0):
            signs = torch.from_numpy(rng.integers(2, size=len(logs)) * 2.0 - 1)
            out += torch.autograd.grad(logs, leaf, signs, retain_graph=True)[0].numpy() ** 2 / repeats
    return out


@torch.no_grad()
def _block_information(
    posterior: LogPosterior, x: np.ndarray, block: np.ndarray, step: np.ndarray, events: int
) -> np.ndarray:
    stride = len(posterior.table.events) // events | 1
    view = posterior.table.whole if stride == 1 else posterior.table.sample(stride)
    here = posterior.log_firings(torch.from_numpy(x), view).numpy()
    slopes, moved = np.empty((len(block), len(here))), x.copy()
    for row, i in enumerate(block):
        moved[i] += step[i]
        slopes[row] = (posterior.log_firings(torch.from_numpy(moved), view).numpy() - here) / step[i]
        moved[i] = x[i]
    return stride * slopes @ slopes.T


@torch.enable_grad()
def estimate_metric(
    posterior: LogPosterior,
    x: np.ndarray,
    frozen: np.ndarray,
    jacobian: bool,
    rng: np.random.Generator,
    events: int = 0,
) -> Metric:
    """Diagonal, or with about this many `events` to estimate it from, full on the sampled sites not per node."""
    prior, information = _prior_curvature(posterior, x, jacobian), _diagonal_information(posterior, x, rng)
    scale = np.where(frozen, 0.0, (prior + information) ** -0.5)
    block = np.flatnonzero(~posterior.local & ~posterior.learned & ~frozen & (events > 0))
    if not len(block):
        return Metric(scale, block, np.empty((0, 0)))
    precision = _block_information(posterior, x, block, STEP * scale, events)
    # A sample can miss the few events that inform a parameter, which the diagonal estimate has all seen.
    precision += np.diag(prior[block] + np.maximum(MIN_DIAGONAL * information[block] - precision.diagonal(), 0))
    spread = precision.diagonal() ** -0.5
    values, vectors = np.linalg.eigh(spread[:, None] * precision * spread)
    return Metric(scale, block, spread[:, None] * (vectors / np.sqrt(np.maximum(values, 1e-10))) @ vectors.T)
