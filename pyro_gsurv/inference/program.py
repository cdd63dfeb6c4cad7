"""Runs a model program at given parameters, and reads off its sites and its process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyro
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

from pyro_gsurv.models.data import Data
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.process.intensity import Intensity

Program = Callable[[Data], Any]
Site = dict[str, Any]

ONE_AT_A_TIME = threading.RLock()
"""Pyro's handlers and torch's generator belong to the process, so threads must take turns with them."""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator for a while, and leave the caller's as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def shape_of(prior: Any) -> torch.Size:
    return prior.batch_shape + prior.event_shape


def elementwise(prior: Any) -> Any:
    """A prior without its `to_event`."""
    return elementwise(prior.base_dist) if isinstance(prior, torch.distributions.Independent) else prior


def centre(prior: Any) -> torch.Tensor:
    """A prior's median. Where torch has no formula, the centre of some draws."""
    try:
        half = torch.full(shape_of(prior), 0.5, dtype=torch.float64)
        return elementwise(prior).icdf(half).expand(half.shape).detach().double()
    except NotImplementedError:
        transform = torch.distributions.biject_to(prior.support)
        return transform(transform.inv(prior.sample((101,)).double()).median(0).values)


class Run(Messenger):
    """One run of a program, in which `choose` gives the value of each latent site. Nothing is simulated.

    `sites` then holds every sample site but the events, and `intensity` the process at ``"events"``.
    """

    intensity: Intensity

    def __init__(self, program: Program, data: Data, choose: Callable[[Site], torch.Tensor]) -> None:
        super().__init__()
        self.choose, self.sites, self.latent = choose, list[Site](), list[Site]()
        with ONE_AT_A_TIME, pyro.poutine.block(), self:
            program(data)
        if not hasattr(self, "intensity"):
            raise ValueError(
                'The program must end with pyro.sample("events", gs.NetworkProcess(...), obs=data.events).'
            )

    def _pyro_param(self, msg: Any) -> None:
        raise ValueError(f"The program has pyro.param({msg['name']!r}). Give it a prior with pyro.sample instead.")

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] == "events" and isinstance(msg["fn"], NetworkProcess):
            if msg["scale"] != 1.0 or msg["mask"] is not None or msg["fn"].batch_shape:
                raise ValueError(
                    'The site "events" must not be scaled, masked or batched. Check that it is outside every plate, '
                    "and that no parameter has more dimensions than its term takes."
                )
            self.intensity, msg["value"], msg["done"] = msg["fn"].intensity, torch.empty(0, 3), True
        elif not site_is_subsample(msg):
            if any(site["name"] == msg["name"] for site in self.sites):
                raise ValueError(f"The program samples {msg['name']!r} twice. Give each site its own name.")
            if not msg["is_observed"]:
                msg["value"] = self.choose(msg)
                self.latent.append(msg)
            self.sites.append(msg)

    def log_prior(self, without: Container[str] = ()) -> torch.Tensor:
        """The log density of every site but the events and the named ones."""
        total = torch.zeros((), dtype=torch.float64)
        for site in (site for site in self.sites if site["name"] not in without):
            density = site["fn"].log_prob(site["value"])
            total = total + pyro.distributions.util.scale_and_mask(density, site["scale"], site["mask"]).sum()
        return total


def replay(
    program: Program, data: Data, values: Mapping[str, torch.Tensor], fill: Callable[[Any], torch.Tensor]
) -> Run:
    """Run at these values. Where a site has grown, as with new nodes, `fill(prior)` supplies the rest."""

    def choose(site: Site) -> torch.Tensor:
        if site["name"] not in values:
            raise ValueError(f"There is no value for the site {site['name']!r}. There are values for {list(values)}.")
        value, shape = values[site["name"]], shape_of(site["fn"])
        if value.shape == shape:
            return value
        if value.dim() != len(shape) or any(have > want for have, want in zip(value.shape, shape, strict=True)):
            raise ValueError(
                f"The site {site['name']!r} has shape {tuple(shape)}, but its value has {tuple(value.shape)}."
            )
        grown = fill(site["fn"]).double().clone()
        grown[tuple(map(slice, value.shape))] = value
        return grown

    return Run(program, data, choose)


def prior_draws(program: Program, data: Data, size: int, seed: int) -> dict[str, np.ndarray]:
    """Draws of every latent site from the prior, along the first dimension."""
    with seeded(seed), torch.no_grad():
        runs = [Run(program, data, lambda site: site["fn"].sample().double()).latent for _ in range(size)]
    return {site["name"]: np.stack([run[i]["value"].numpy() for run in runs]) for i, site in enumerate(runs[0])}
