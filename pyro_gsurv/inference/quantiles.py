"""Values of a prior that depend on nothing but their own keys: its centre, and draws for unseen nodes and times."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import scipy
import torch
from torch.distributions import Distribution, Independent, Transform, TransformedDistribution, biject_to

from pyro_gsurv.data import RiskSet
from pyro_gsurv.inference.program import Site, exclusive, is_param, shape_of

FAMILIES: dict[str, Any] = {
    "normal": dist.Normal,
    "log-normal": dist.LogNormal,
    "half-normal": dist.HalfNormal,
    "cauchy": dist.Cauchy,
    "half-cauchy": dist.HalfCauchy,
    "laplace": dist.Laplace,
    "student t": dist.StudentT,
    "gamma": dist.Gamma,
    "exponential": dist.Exponential,
    "uniform": dist.Uniform,
}
"""The distributions with a quantile function, by their names in saved fits."""
FAMILY_NAMES = {family: name for name, family in FAMILIES.items()}

MEDIAN_DRAWS = 101  # stand in for a quantile function; a fit only starts from their median
# SplitMix64 (Steele, Lea and Flood 2014): its increment, and the shift and multiplier of each round.
_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def elementwise(prior: Any) -> Any:
    """A prior without its `to_event`."""
    return elementwise(prior.base_dist) if isinstance(prior, Independent) else prior


def root_of(prior: Any) -> tuple[Any, list[Transform]]:
    """The simplest distribution inside a prior, and the transforms that lead from its values to the prior's."""
    prior = elementwise(prior)
    if type(prior) in FAMILY_NAMES or not isinstance(prior, TransformedDistribution):
        return prior, []
    root, transforms = root_of(prior.base_dist)
    return root, [*transforms, *prior.transforms]


def transformed(value: torch.Tensor, transforms: Sequence[Transform]) -> torch.Tensor:
    for transform in transforms:
        value = transform(value)
    return value


def quantile(root: Any, level: np.ndarray) -> torch.Tensor | None:
    """A draw of a distribution from uniform draws of its shape, or None if it has no formula for that."""
    if isinstance(root, dist.StudentT):
        return root.loc + root.scale * torch.as_tensor(scipy.stats.t.ppf(level, root.df.detach().double().numpy()))
    if isinstance(root, dist.Gamma):
        return torch.as_tensor(scipy.stats.gamma.ppf(level, root.concentration.detach().double().numpy())) / root.rate
    if isinstance(root, dist.MultivariateNormal):
        return root.loc + (root.scale_tril.double() @ torch.from_numpy(scipy.stats.norm.ppf(level))[..., None])[..., 0]
    try:
        return root.icdf(torch.as_tensor(level)).double()
    except NotImplementedError:
        return None


def centre(site: Site) -> torch.Tensor:
    """A prior's median, or a `pyro.param`'s initial value."""
    if is_param(site):
        return site["initial"]
    prior = site["fn"]
    root, transforms = root_of(prior)
    if (median := quantile(root, np.full(shape_of(root), 0.5))) is not None:
        return transformed(median, transforms).expand(shape_of(prior)).detach()
    transform = biject_to(prior.support)
    with exclusive():
        return transform(transform.inv(prior.sample((MEDIAN_DRAWS,)).double()).median(0).values)


def node_keys(risk: RiskSet) -> np.ndarray:
    """A number for each node that depends on its label and side alone."""
    return pd.util.hash_array(np.array([str(label) for label in risk.labels], object)) + risk.side.astype(np.uint64)


def uniforms(seed: int, site: str, axes: Sequence[Any]) -> np.ndarray:
    """Independent uniform draws, one for each combination of the integer keys along these axes."""
    state = _mixed(pd.util.hash_array(np.array([site], object)) + np.uint64(seed % 2**64))
    for keys in axes:
        state = _mixed(state[..., None] ^ _mixed(np.asarray(keys).astype(np.uint64)))
    return ((state[0] >> np.uint64(12)) + 0.5) / 2**52


def _mixed(keys: np.ndarray) -> np.ndarray:
    keys = keys + np.uint64(_INCREMENT)
    for shift, multiplier in _ROUNDS:
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(multiplier)
    return keys


def keyed_draw(site: Site, seed: int, draw: int, nodes: dict[int, np.ndarray]) -> torch.Tensor:
    """A draw from a site's prior. An element's value depends on the seed, the draw, and its position along each axis.

    Along the axes in `nodes`, those keys take the place of positions.
    """
    if is_param(site):
        return site["initial"]
    root, transforms = root_of(site["fn"])
    if any(axis >= len(root.batch_shape) for axis in nodes):
        raise ValueError(
            f"The prior of {site['name']!r} ties the nodes together, so an unseen node cannot be drawn from it. "
            "Declare every node with nodes= when you load the training log."
        )
    axes = [nodes.get(axis, np.arange(size)) for axis, size in enumerate(shape_of(root))]
    levels = uniforms(seed, site["name"], [[draw], *axes])[0]
    value = quantile(root, levels)
    if value is None:
        value = torch.empty(shape_of(root), dtype=torch.float64)
        for index in np.ndindex(*root.batch_shape):
            with exclusive(int(levels[index].flat[0] * 2**32)):
                value[index] = _element(root, index).sample()
    return transformed(value, transforms)


def _element(prior: Any, index: tuple[int, ...]) -> Any:
    """The distribution of one element of a batch."""
    one = copy.copy(prior)
    batch = prior.batch_shape[: len(index)]
    for name, value in vars(prior).items():
        if isinstance(value, Distribution) and value.batch_shape[: len(index)] == batch:
            setattr(one, name, _element(value, index))
        elif isinstance(value, torch.Tensor) and value.shape[: len(index)] == batch:
            vars(one)[name] = value[index]
    one._batch_shape = prior.batch_shape[len(index) :]
    return one
