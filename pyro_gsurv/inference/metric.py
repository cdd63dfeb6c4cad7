"""Coordinates in which the posterior is roughly a standard normal, from the Fisher information.

For a point process, the sum over events of the outer product of the gradient of the log intensity estimates that
information. It needs no integral and no second derivative, and is never indefinite.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from pyro_gsurv.inference.log_posterior import LogPosterior

PROBES = 12  # random sums of gradients, which give each standard deviation to about a fifth
FLAT = 1e-2  # the curvature that stands in for a prior with none
STEP = 1e-3  # of a finite difference, in posterior standard deviations
# Of conjugate gradients, for how far nodes lean. A marginal precision can be a ten-thousandth of the conditional one,
# and its error is the square of this. A search for the mode needs less.
LEAN_TOLERANCE, ROUGH_LEAN_TOLERANCE, LEAN_STEPS = 1e-3, 0.1, 40
MIN_DIAGONAL = 0.3  # the share of the diagonal estimate that the full one must reach, allowing for the former's noise


class Metric(NamedTuple):
    """A linear map from white coordinates: a full matrix on `block`, and `scale` elsewhere (0 where frozen).

    `lean` is a sparse matrix of all coordinates by the block's: how far the others follow a step of each.
    """

    scale: np.ndarray
    block: np.ndarray
    root: np.ndarray
    lean: Any

    def push(self, white: np.ndarray) -> np.ndarray:
        step = white * self.scale
        step[..., self.block] = white[..., self.block] @ self.root.T
        return step + (self.lean @ step[..., self.block].T).T

    def pull(self, gradient: np.ndarray) -> np.ndarray:
        white = gradient * self.scale
        white[self.block] = (gradient[self.block] + gradient @ self.lean) @ self.root
        return white

    def log_volume(self, coordinates: np.ndarray) -> float:
        """The log determinant on these coordinates, which include the block."""
        diagonal = np.delete(np.where(coordinates, self.scale, 1.0), self.block)
        return float(np.log(diagonal).sum() + np.linalg.slogdet(self.root)[1])

    def stretched(self, factor: np.ndarray) -> Metric:
        return self._replace(scale=self.scale * factor, root=self.root * factor[self.block])


def _prior_hessian(posterior: LogPosterior, x: np.ndarray, jacobian: bool) -> Callable[[np.ndarray], np.ndarray]:
    """Multiplies a vector by the curvature of minus the log prior."""
    leaf = torch.from_numpy(x).requires_grad_()
    log_prior = posterior.log_prior(leaf, posterior.run(leaf)[0], jacobian)
    (gradient,) = torch.autograd.grad(log_prior, leaf, create_graph=True)

    def times(vector: np.ndarray) -> np.ndarray:
        if not gradient.requires_grad:
            return np.zeros_like(x)
        slope = gradient @ torch.from_numpy(-vector)  # giving torch the vector instead would import sympy
        return torch.autograd.grad(slope, leaf, retain_graph=True, materialize_grads=True)[0].numpy()

    return times


def _prior_curvature(posterior: LogPosterior, hessian: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Exact where the elements of each site are independent under the prior."""
    out = np.zeros_like(posterior.start)
    for slot in posterior.slots:
        ones = np.zeros_like(out)
        ones[slot.place] = 1.0
        out[slot.place] = np.abs(hessian(ones)[slot.place])
    return np.maximum(out, FLAT * (out == 0) + 1e-12)


def _lean(
    posterior: LogPosterior, block: np.ndarray, scale: np.ndarray, hessian: Callable[[np.ndarray], np.ndarray]
) -> Any:
    """Along a ridge, a node follows as far as its events hold it. One with no events stays where its prior has it."""
    columns = []
    for i in block:
        column = sparse.csc_array((len(scale), 1))
        if i in posterior.ridges:
            ridge = posterior.ridges[i].toarray()[:, 0]
            column = sparse.csc_array(((ridge - scale**2 * hessian(ridge)) * posterior.local * (scale > 0))[:, None])
        columns.append(column)
    return sparse.hstack(columns, "csc")


def _diagonal_information(posterior: LogPosterior, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The square of a sum of the events' gradients with random signs has the diagonal as its mean."""
    leaf, out = torch.from_numpy(x).requires_grad_(), np.zeros_like(x)
    repeats = -(-PROBES // len(posterior.table.batches))
    for view in posterior.table.batches:
        logs = posterior.log_firings(leaf, view)
        for _ in range(repeats if logs.requires_grad else 0):
            signs = torch.from_numpy(rng.integers(2, size=len(logs)) * 2.0 - 1)
            out += torch.autograd.grad(logs @ signs, leaf, retain_graph=True)[0].numpy() ** 2 / repeats
    return out


@torch.no_grad()
def _block_information(
    posterior: LogPosterior, x: np.ndarray, directions: Any, steps: np.ndarray, events: int
) -> np.ndarray:
    stride = len(posterior.table.events) // events | 1
    view = posterior.table.whole if stride == 1 else posterior.table.sample(stride)
    here = posterior.log_firings(torch.from_numpy(x), view).numpy()
    slopes = np.empty((len(steps), len(here)))
    for row, step in enumerate(steps):
        moved, own = x.copy(), slice(*directions.indptr[row : row + 2])
        moved[directions.indices[own]] += step * directions.data[own]
        slopes[row] = (posterior.log_firings(torch.from_numpy(moved), view).numpy() - here) / step
    return stride * slopes @ slopes.T


@torch.enable_grad()
def estimate_metric(
    posterior: LogPosterior,
    x: np.ndarray,
    frozen: np.ndarray,
    jacobian: bool,
    rng: np.random.Generator,
    events: int = 0,
    local_scale: np.ndarray | None = None,
    is_precise: bool = False,
) -> Metric:
    """Diagonal, or with about this many `events` to estimate it from, full on the sampled sites not per node.

    `local_scale` is a better estimate of the scales outside that block, if there is one. `is_precise` asks for a
    log-linear program's standard deviations, and not just for something to precondition with.
    """
    hessian = _prior_hessian(posterior, x, jacobian)
    prior, information = _prior_curvature(posterior, hessian), _diagonal_information(posterior, x, rng)
    scale = np.where(frozen, 0.0, (prior + information) ** -0.5)
    if local_scale is not None:
        scale = np.where(posterior.local & (local_scale > 0), local_scale, scale)
    block = np.flatnonzero(~posterior.local & ~posterior.learned & ~frozen & (events > 0))
    if posterior.is_log_linear and events:
        return _exact_metric(posterior, x, scale, block[~posterior.held[block]], jacobian, is_precise)
    if not len(block):
        return Metric(scale, block, np.empty((0, 0)), sparse.csc_array((len(x), 0)))
    lean = _lean(posterior, block, scale, hessian)
    directions = sparse.eye_array(len(x), format="csc")[:, block] + lean
    precision = _block_information(posterior, x, directions, STEP * scale[block], events)
    # A sample can miss the few events that inform a parameter, which the diagonal estimate has all seen.
    diagonal = prior[block] + np.maximum(MIN_DIAGONAL * information[block] - precision.diagonal(), 0)
    leans = np.isin(block, list(posterior.ridges))
    precision += np.diag(diagonal * ~leans)
    leaning = directions[:, leans]
    for column, row in enumerate(np.flatnonzero(leans)):
        precision[row, leans] += hessian(leaning[:, [column]].toarray()[:, 0]) @ leaning
    return Metric(scale, block, _root(precision), lean)


def _root(precision: np.ndarray) -> np.ndarray:
    """Of the covariance."""
    spread = np.maximum(precision.diagonal(), np.finfo(float).tiny) ** -0.5
    values, vectors = np.linalg.eigh(spread[:, None] * precision * spread)
    return spread[:, None] * (vectors / np.sqrt(np.maximum(values, 1e-10))) @ vectors.T


def _exact_metric(
    posterior: LogPosterior, x: np.ndarray, scale: np.ndarray, block: np.ndarray, jacobian: bool, is_precise: bool
) -> Metric:
    """From the curvature itself. The events' gradients estimate that only if the model is true.

    The nodes lean as far as keeps them at their own mode, so the block's precision is that of its marginal.
    """
    here, nodes = posterior.gradient(x, jacobian=jacobian)[1], np.flatnonzero(posterior.local & (scale > 0))

    def curvature(direction: np.ndarray) -> np.ndarray:
        step = STEP / max(np.abs(direction[scale > 0] / scale[scale > 0]).max(), STEP)
        return (here - posterior.gradient(x + step * direction, jacobian=jacobian)[1]) / step

    def among_nodes(white: np.ndarray) -> np.ndarray:
        direction = np.zeros_like(x)
        direction[nodes] = white * scale[nodes]
        return curvature(direction)[nodes] * scale[nodes]

    operator = LinearOperator((len(nodes), len(nodes)), among_nodes, dtype=float)
    directions, bent = np.zeros((2, len(block), len(x)))
    for row, i in enumerate(block):
        directions[row, i] = 1.0
        bent[row] = curvature(directions[row])
        if len(nodes):
            pull = -bent[row, nodes] * scale[nodes]
            tolerance = LEAN_TOLERANCE if is_precise else ROUGH_LEAN_TOLERANCE
            directions[row, nodes] = cg(operator, pull, rtol=tolerance, maxiter=LEAN_STEPS)[0] * scale[nodes]
            bent[row] = curvature(directions[row])
    precision = directions @ bent.T
    return Metric(
        scale, block, _root((precision + precision.T) / 2), sparse.csc_array(directions.T * posterior.local[:, None])
    )
