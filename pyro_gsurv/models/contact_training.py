"""Trains `NextContact`'s three networks, and gives their last layers a Laplace approximation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from pyro_gsurv.terms.contact_inputs import FADING
from pyro_gsurv.terms.contact_networks import Network

# Chosen on the validation parts of CollegeMsg and Enron, and on simulated logs like the example. The large logs hardly
# care, and the small ones need priors this tight.
HIDDEN = 32  # units in each layer; twice as many gained nothing
PRIOR_SCALE = 0.15  # of the last layers' weights, on standardised features
HIDDEN_PRECISION, SMALL_LOG = 70.0, 1500  # of the hidden weights' prior. It falls as the root of any more events.
RATE, WARMUP = 0.01, 0.05  # Adam's rate rises for this share of the steps, and then falls to 0
BATCH, EPOCHS, MIN_STEPS = 256, 12, 200

CONSTANT_SCALE = 10.0  # of the weight of the constant, which is all but free
MOMENTUM, VARIANCE_MOMENTUM, EPSILON = 0.9, 0.99, 1e-6
TINY = 1e-12  # a weight that has decayed below this is set to 0, as arithmetic on subnormal numbers is slow
RANGE_TAIL = 0.001  # the share of rows whose inputs are held within the range, at each end
RANGE_BATCHES, SCALE_ROWS = 40, 5000  # from which the ranges and the scales are taken
MIN_SCALE = 0.1  # of an input's range, so that standardising does not blow a rare input up
NEWTON_STEPS, NEWTON_TOLERANCE = 30, 0.05  # the latter is the gain in nats that no longer matters

TEMPERED_FROM = 200
"""Beyond this many events, n of them count as sqrt(n * this) in the last layers' covariance. That stands for the hidden
layers' own error, which shrinks more slowly. Without it, 90% intervals on simulated networks of 16,000 events covered
under half the true probabilities."""


class Rows(NamedTuple):
    """One network's rows in a batch."""

    x: torch.Tensor  # logged inputs, and once a network is set up for them, standardised ones
    offset: torch.Tensor
    owner: torch.Tensor  # the example, within the batch
    events: torch.Tensor  # how many it had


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
    x = torch.cat([one.x for one in rows[:: -(-len(rows) // RANGE_BATCHES)]] + [torch.zeros(0, len(kinds))]).numpy()
    chosen = torch.cat([one.x[one.events > 0] for one in rows]).numpy()
    samples = [sample for sample in (x, chosen) if len(sample)] or [np.zeros((1, len(kinds)))]
    tails = np.array([np.quantile(sample, [RANGE_TAIL, 1 - RANGE_TAIL], 0) for sample in samples])
    low, high = tails[:, 0].min(0), tails[:, 1].max(0)
    pooled = np.concatenate([sample[:: -(-len(sample) // SCALE_ROWS)] for sample in samples]).clip(low, high)
    scale = np.maximum(pooled.std(0), MIN_SCALE * np.where(high > low, high - low, 1.0))
    layers = []
    for inputs in (len(kinds), HIDDEN):
        layers += [rng.normal(0, inputs**-0.5, (inputs, HIDDEN)), np.zeros(HIDDEN)]
    fields = low, high, pooled.mean(0), scale, kinds == FADING, *layers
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
    curvature = (curvature - precision.diag()) / max(
        math.sqrt(_events(batches) / TEMPERED_FROM), 1.0
    ) + precision.diag()
    root = torch.linalg.inv(torch.linalg.cholesky(curvature)).T
    return Trained(networks, mean.numpy(), root.numpy().copy(), losses, converged)


def _events(batches: list[Batch]) -> float:
    return sum(rows.events.sum().item() for batch in batches for rows in batch)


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
    precision = HIDDEN_PRECISION / math.sqrt(max(_events(batches) / SMALL_LOG, 1.0))
    precisions = [torch.full((layer.numel(),), precision) for layer in hidden]
    precisions += [torch.from_numpy(prior_scales(len(head)) ** -2).float() for head in heads]
    optimiser = _Adam(hidden + heads, torch.cat(precisions) / len(batches))  # each batch bears its share of the priors
    steps, losses = max(MIN_STEPS, math.ceil(EPOCHS * len(batches))), []
    order = np.concatenate([rng.permutation(len(batches)) for _ in range(-(-steps // len(batches)))])
    for step, number in enumerate(order[:steps]):
        logs = []
        for network, head, rows in zip(networks, heads, batches[number], strict=True):
            constant, direct, last = head.split([1, len(network.first), HIDDEN])
            logs.append(constant + rows.x @ direct + network.hidden(rows.x) @ last)
        loss = link(*_joined(batches[number], logs))[0]
        optimiser.step(loss, RATE * min((step + 1) / (WARMUP * steps), 1 - step / steps))
        losses.append(loss.item() * len(batches))
        bar.update()
    return [head.detach().double() for head in heads], losses


class _Adam:
    """`torch.optim`'s first use imports its compiler, which takes longer than a log of 2,000 events takes to train."""

    def __init__(self, weights: list[torch.Tensor], precision: torch.Tensor) -> None:
        self.weights = weights
        self.precision = precision
        self.first, self.second = torch.zeros(2, len(precision))
        self.steps = 0

    def step(self, loss: torch.Tensor, rate: float) -> None:
        gradient = torch.cat([one.ravel() for one in torch.autograd.grad(loss, self.weights)])
        self.steps += 1
        with torch.no_grad():
            values = torch.cat([one.ravel() for one in self.weights])
            gradient += self.precision * values
            self.first.lerp_(gradient, 1 - MOMENTUM)
            self.second.lerp_(gradient.square(), 1 - VARIANCE_MOMENTUM)
            size = (self.second / (1 - VARIANCE_MOMENTUM**self.steps)).sqrt() + EPSILON
            values -= rate / (1 - MOMENTUM**self.steps) * self.first / size
            values[values.abs() < TINY] = 0
            for one, value in zip(self.weights, values.split([one.numel() for one in self.weights]), strict=True):
                one.copy_(value.view_as(one))


def _expansion(
    networks: list[Network], batches: list[Batch], link: Link, weights: torch.Tensor
) -> tuple[float, torch.Tensor, torch.Tensor]:
    """The loss at these last layers, with its gradient and its Hessian."""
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
        loss, gradient, hessian = expand(weights)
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
