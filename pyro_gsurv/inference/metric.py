"""Coordinates in which the posterior is roughly a standard normal, from the Fisher information.

For a point process, the sum over events of the outer product of the gradient of the log intensity estimates that
information. It needs no integral and no second derivative, and is never indefinite.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.inference.target import Target

PROBES = 12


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

    def stretched(self, factor: np.ndarray) -> Metric:
        return Metric(self.scale * factor, self.block, self.root * factor[self.block])


def _prior_curvature(target: Target, x: np.ndarray) -> np.ndarray:
    """Exact where the elements of each site are independent under the prior."""
    leaf = torch.from_numpy(x).requires_grad_()
    (gradient,) = torch.autograd.grad(target.log_prior(leaf, target.run(leaf)[0]), leaf, create_graph=True)
    out = np.zeros_like(x)
    for slot in target.slots if gradient.requires_grad else []:
        (row,) = torch.autograd.grad(gradient[slot.place].sum(), leaf, retain_graph=True, materialize_grads=True)
        out[slot.place] = row[slot.place].abs().numpy()
    return np.maximum(out, 1e-2 * (out == 0) + 1e-12)


def _diagonal_information(target: Target, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The square of a sum of the events' gradients with random signs has the diagonal as its mean."""
    leaf, out = torch.from_numpy(x).requires_grad_(), np.zeros_like(x)
    repeats = -(-PROBES // len(target.table.batches))
    for view in target.table.batches:
        logs = target.log_firings(leaf, view)
        for _ in range(repeats):
            signs = torch.from_numpy(rng.integers(2, size=len(logs)) * 2.0 - 1)
            out += torch.autograd.grad(logs, leaf, signs, retain_graph=True)[0].numpy() ** 2 / repeats
    return out


@torch.no_grad()
def _block_information(target: Target, x: np.ndarray, block: np.ndarray, step: np.ndarray, events: int) -> np.ndarray:
    stride = len(target.table.events) // events | 1
    view = target.table.whole if stride == 1 else target.table.sample(stride)
    here = target.log_firings(torch.from_numpy(x), view).numpy()
    slopes, moved = np.empty((len(block), len(here))), x.copy()
    for row, i in enumerate(block):
        moved[i] += step[i]
        slopes[row] = (target.log_firings(torch.from_numpy(moved), view).numpy() - here) / step[i]
        moved[i] = x[i]
    return stride * slopes @ slopes.T


@torch.enable_grad()
def estimate_metric(
    target: Target, x: np.ndarray, frozen: np.ndarray, rng: np.random.Generator, events: int = 0
) -> Metric:
    """Diagonal, or with about this many `events` to estimate it from, full on the sites that are not per node."""
    prior, information = _prior_curvature(target, x), _diagonal_information(target, x, rng)
    scale = np.where(frozen, 0.0, (prior + information) ** -0.5)
    block = np.flatnonzero(~target.local & ~frozen & (events > 0))
    if not len(block):
        return Metric(scale, block, np.empty((0, 0)))
    precision = _block_information(target, x, block, 1e-3 * scale, events)
    # A sample can miss the few events that inform a parameter, which the diagonal estimate has all seen.
    precision += np.diag(prior[block] + np.maximum(0.3 * information[block] - precision.diagonal(), 0))
    spread = precision.diagonal() ** -0.5
    values, vectors = np.linalg.eigh(spread[:, None] * precision * spread)
    return Metric(scale, block, spread[:, None] * (vectors / np.sqrt(np.maximum(values, 1e-10))) @ vectors.T)
