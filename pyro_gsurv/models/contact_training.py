"""Trains `NextContact`'s three networks, and gives their last layers a Laplace approximation."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from pyro_gsurv.terms.contact_inputs import FADING, Network


def E(k, d):
    return float(os.environ.get(k, d))


HIDDEN = int(E("HIDDEN", 32))
PRIOR_SCALE = E("PRIOR", 0.3)  # of the last layers' weights, on standardised features
CONSTANT_SCALE = 10.0  # of the weight of the constant
HIDDEN_PRECISION = E("HP", 10)  # of the hidden weights' prior
RATE = E("LR", 0.01)
BATCH = int(E("BATCH", 256))
EPOCHS, MIN_STEPS = E("EPOCHS", 6), int(E("MINSTEPS", 200))
RANGE_TAIL = E("TAIL", 0.001)  # the share of events whose inputs are held within the range, at each end
MIN_SCALE = 0.1  # so that standardising does not blow a rare input up
NEWTON_STEPS, NEWTON_TOLERANCE = int(E("NEWTON", 30)), 0.05  # the latter is the gain in nats that no longer matters


class Rows(NamedTuple):
    """One network's rows in a batch."""

    x: torch.Tensor  # logged inputs, and once a network is set up for them, standardised ones
    offset: torch.Tensor
    owner: torch.Tensor  # the example, within the batch
    count: torch.Tensor  # the events that it had


Batch = Sequence[Rows]
"""For each of the networks that are trained together."""

Link = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
"""From rows' log weights, owners and counts: the loss, and each row's expected count."""


def poisson(logs: torch.Tensor, owner: torch.Tensor, count: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    expected = logs.exp()
    return (expected - count * logs).sum(), expected


def softmax(logs: torch.Tensor, owner: torch.Tensor, count: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each owner picks among its rows."""
    zeros = logs.new_zeros(int(owner.max()) + 1)
    logs = logs - zeros.scatter_reduce(0, owner, logs.detach(), "amax", include_self=False)[owner]
    logs = logs - zeros.index_add(0, owner, logs.exp()).index_select(0, owner).log()
    return -(count * logs).sum(), logs.exp() * zeros.index_add(0, owner, count)[owner]


class Trained(NamedTuple):
    networks: list[Network]
    mean: np.ndarray  # of the last layers, one after the other
    root: np.ndarray  # of their covariance
    losses: list[float]
    converged: bool


def prior_scales(features: int) -> np.ndarray:
    return np.r_[CONSTANT_SCALE, np.full(features - 1, PRIOR_SCALE)]


def _new_network(rows: Sequence[Rows], kinds: np.ndarray, rng: np.random.Generator) -> Network:
    """Ranges come from the rows with events too, as those are the few that rates are high for."""
    x = torch.cat([one.x for one in rows[:: -(-len(rows) // 40)]] + [torch.zeros(0, len(kinds))]).numpy()
    chosen = torch.cat([one.x[one.count > 0] for one in rows]).numpy()
    samples = [sample for sample in (x, chosen) if len(sample)] or [np.zeros((1, len(kinds)))]
    tails = np.array([np.quantile(sample, [RANGE_TAIL, 1 - RANGE_TAIL], 0) for sample in samples])
    low, high = tails[:, 0].min(0), tails[:, 1].max(0)
    pooled = np.concatenate([sample[:: -(-len(sample) // 5000)] for sample in samples]).clip(low, high)
    scale = np.maximum(pooled.std(0), MIN_SCALE * np.where(high > low, high - low, 1.0))
    layers = []
    for inputs in (len(kinds), HIDDEN):
        layers += [rng.normal(0, inputs**-0.5, (inputs, HIDDEN)), np.zeros(HIDDEN)]
    fields = low, high, pooled.mean(0), scale, (kinds == FADING) * E("RESTRAINT", 1), *layers
    return Network(*(torch.tensor(field, dtype=torch.float32) for field in fields))


def train(batches: list[Batch], kinds: Sequence[np.ndarray], link: Link, rng: np.random.Generator, bar: Any) -> Trained:
    """Adam on all the weights, and then Newton's method on the last layers. The batches are standardised in place."""
    networks = [_new_network(rows, own, rng) for rows, own in zip(zip(*batches, strict=True), kinds, strict=True)]
    for number, batch in enumerate(batches):
        scaled = (network.standardised(rows.x) for network, rows in zip(networks, batch, strict=True))
        batches[number] = [
            one._replace(x=x, offset=one.offset + add) for one, (x, add) in zip(batch, scaled, strict=True)
        ]
    heads, losses = _descend(networks, batches, link, rng, bar)
    networks = [Network(*(field.detach() for field in network)) for network in networks]
    precision = torch.from_numpy(np.concatenate([prior_scales(len(head)) for head in heads]) ** -2)
    with torch.no_grad():
        mean, curvature, converged = _newton(partial(_expansion, networks, batches, link), torch.cat(heads), precision)
    root = torch.linalg.inv(torch.linalg.cholesky(curvature)).T
    return Trained(networks, mean.numpy(), root.numpy().copy(), losses, converged)


def _joined(batch: Batch, logs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """What a `Link` takes."""
    offset, owner, count = (torch.cat(column) for column in list(zip(*batch, strict=True))[1:])
    return torch.cat(list(logs)) + offset, owner, count


@torch.enable_grad()
def _descend(
    networks: list[Network], batches: list[Batch], link: Link, rng: np.random.Generator, bar: Any
) -> tuple[list[torch.Tensor], list[float]]:
    heads = [torch.zeros(1 + len(network.first) + HIDDEN, requires_grad=True) for network in networks]
    hidden = [layer.requires_grad_() for network in networks for layer in network[-4:]]
    # Each batch bears its share of the priors.
    groups = [
        {"params": hidden, "weight_decay": HIDDEN_PRECISION / len(batches)},
        {"params": heads, "weight_decay": PRIOR_SCALE**-2 / len(batches)},
    ]
    steps, losses = max(MIN_STEPS, math.ceil(EPOCHS * len(batches))), []
    optimiser = Adam(groups)
    order = np.concatenate([rng.permutation(len(batches)) for _ in range(-(-steps // len(batches)))])
    for step, number in enumerate(order[:steps]):
        logs = []
        for network, head, rows in zip(networks, heads, batches[number], strict=True):
            constant, direct, last = head.split([1, len(network.first), HIDDEN])
            logs.append(constant + rows.x @ direct + network.hidden(rows.x) @ last)
        loss = link(*_joined(batches[number], logs))[0]
        loss.backward()
        optimiser.step(RATE * min((step + 1) / (0.05 * steps), 1 - step / steps))
        losses.append(loss.item() * len(batches))
        bar.update()
    return [head.detach().double() for head in heads], losses


class Adam:
    """`torch.optim` takes a second to import, which is more than a small log takes to train."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        self.weights = [one for group in groups for one in group["params"]]
        self.sizes = [one.numel() for one in self.weights]
        self.decay = torch.cat(
            [torch.full((one.numel(),), group["weight_decay"]) for group in groups for one in group["params"]]
        )
        self.first, self.second = torch.zeros(2, len(self.decay))
        self.steps = 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.steps += 1
        values = torch.cat([one.ravel() for one in self.weights])
        gradient = torch.cat([one.grad.ravel() for one in self.weights]) + self.decay * values
        self.first.lerp_(gradient, 0.1)
        self.second.lerp_(gradient.square(), 0.01)
        size = (self.second / (1 - 0.99**self.steps)).sqrt() + 1e-6
        values -= rate / (1 - 0.9**self.steps) * self.first / size
        values[values.abs() < 1e-12] = 0
        for one, value in zip(self.weights, values.split(self.sizes), strict=True):
            one.copy_(value.view_as(one))
            one.grad = None


def _expansion(
    networks: list[Network], batches: list[Batch], link: Link, weights: torch.Tensor, with_curvature: bool
) -> tuple[float, torch.Tensor, torch.Tensor]:
    """The loss at these last layers, with its gradient and, if asked for, its Hessian."""
    sizes = [1 + len(network.first) + HIDDEN for network in networks]
    loss, gradient, curvature = 0.0, torch.zeros_like(weights), torch.zeros(len(weights), len(weights)).double()
    for batch in batches:
        features = [network.features(rows.x) for network, rows in zip(networks, batch, strict=True)]
        logs, owner, count = _joined(
            batch, [x @ head for x, head in zip(features, weights.float().split(sizes), strict=True)]
        )
        own, expected = link(logs.double(), owner, count.double())
        loss += own.item()
        lengths = [len(x) for x in features]
        residuals = (expected - count).float().split(lengths)
        gradient += torch.cat([residual @ x for residual, x in zip(residuals, features, strict=True)])
        if with_curvature:
            weighted = [x * mass[:, None] for x, mass in zip(features, expected.float().split(lengths), strict=True)]
            curvature += torch.block_diag(*(a.T @ b for a, b in zip(weighted, features, strict=True)))
            if link is softmax:
                owners = int(owner.max()) + 1
                sums = [
                    x.new_zeros(owners, x.shape[1]).index_add_(0, rows.owner, x)
                    for x, rows in zip(weighted, batch, strict=True)
                ]
                means = torch.cat(sums, 1) / torch.zeros(owners).index_add_(0, owner, count).sqrt()[:, None]
                curvature -= means.T @ means
    return loss, gradient, curvature


def _newton(
    expand: Callable[..., Any], weights: torch.Tensor, precision: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, bool]:
    """The mode under a Gaussian prior, the curvature there, and whether it was reached."""
    best, step, before = math.inf, torch.zeros_like(weights), weights
    for _ in range(NEWTON_STEPS):
        loss, gradient, hessian = expand(weights, True)
        loss += (precision * weights**2).sum().item() / 2
        if not loss < best:
            step = step / 2
        else:
            values, vectors = torch.linalg.eigh(hessian)  # single precision can leave it slightly indefinite
            curvature = vectors * values.clamp(min=0) @ vectors.T + precision.diag()
            gradient = gradient + precision * weights
            best, before, step = loss, weights, torch.linalg.solve(curvature, gradient)
            if step @ gradient / 2 < NEWTON_TOLERANCE:
                return weights - step, curvature, True
        weights = before - step
    return before, curvature, False
