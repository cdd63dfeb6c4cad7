"""A program's log posterior as a function of one unconstrained vector."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from torch.distributions import Transform, biject_to

from pyro_gsurv.history.views import View
from pyro_gsurv.inference.program import Program, Run, Site, centre, elementwise
from pyro_gsurv.models.data import Data
from pyro_gsurv.process.intensity import Intensity

MAX_GLOBALS = 700

Likelihood = Callable[[Intensity], Iterable[torch.Tensor]]
"""Yields parts that add up to the log-likelihood, or an estimate. Each is differentiated before the next is made."""


class Slot(NamedTuple):
    name: str
    place: slice
    shape: torch.Size
    transform: Transform | None  # None if unconstrained


class _Gaussians(NamedTuple):
    """The sites with fixed normal or log-normal priors. One expression for them all is much quicker than one each."""

    names: set[str]
    mean: torch.Tensor
    precision: torch.Tensor
    is_log: torch.Tensor


class Target:
    """Lays the latent sites out in a vector.

    Attributes
    ----------
    start
        Near the priors' centres, with enough noise to break symmetries.
    local
        Marks the coordinates of per-node sites, which get no correlations in a guide.
    held, point
        Mark sites with ``infer={"hold": True}``, which MAP leaves at their prior median because it would collapse them,
        and with ``infer={"point": True}``, which keep their MAP value in every draw.
    """

    def __init__(self, program: Program, data: Data, device: torch.device | str = "cpu") -> None:
        assert data.events is not None
        self.program, self.data, self.device, self.jacobian = program, data, torch.device(device), True
        starts: list[torch.Tensor] = []
        self.slots: list[Slot] = []

        def begin(site: Site) -> torch.Tensor:
            if site["fn"].support.is_discrete:
                raise ValueError(f"The site {site['name']!r} is discrete. Only continuous parameters can be fitted.")
            transform, first = biject_to(site["fn"].support), sum(map(len, starts))
            start = transform.inv(centre(site["fn"]))
            if not site["infer"].get("hold"):
                start = start + 0.1 * (transform.inv(site["fn"].sample().double()) - start).clamp(-3, 3)
            needed = None if elementwise(site["fn"]).support is dist.constraints.real else transform
            self.slots.append(Slot(site["name"], slice(first, first + start.numel()), start.shape, needed))
            starts.append(start.ravel())
            return transform(start)

        run = Run(program, data, begin)
        if not starts:
            raise ValueError("The program has no parameter to fit. For fixed parameters use gs.from_parameters.")
        self.start, sizes = torch.cat(starts).numpy(), [len(start) for start in starts]
        local = [any(frame.name == "nodes" for frame in site["cond_indep_stack"]) for site in run.latent]
        for largest in np.argsort(sizes)[::-1]:
            local[largest] |= np.dot(sizes, np.logical_not(local)) > MAX_GLOBALS
        self.local, self.sizes = np.repeat(local, sizes), sizes
        self.held, self.point = (
            np.repeat([bool(s["infer"].get(k)) for s in run.latent], sizes) for k in ("hold", "point")
        )
        self.table = run.intensity.table(data.events.to(self.device))
        self.base_is_compiled = (
            run.intensity.base.is_plain and not data.context.restricted and self.device.type == "cpu"
        )
        self.gaussians = self._gaussians()
        self.n_terms = len(run.intensity.terms)

    def _gaussians(self) -> _Gaussians:
        found = _Gaussians(set(), *(torch.zeros(len(self.start), dtype=torch.float64) for _ in range(3)))
        with torch.enable_grad():
            run = self.run(torch.from_numpy(self.start).requires_grad_())[0]
        for slot, site in zip(self.slots, run.latent, strict=True):
            prior: Any = elementwise(site["fn"])
            plain = type(prior) in (dist.Normal, dist.LogNormal) and site["scale"] == 1.0 and site["mask"] is None
            if plain and not (prior.loc.requires_grad or prior.scale.requires_grad):
                found.names.add(slot.name)
                found.mean[slot.place], found.precision[slot.place] = prior.loc.ravel(), prior.scale.ravel() ** -2
                found.is_log[slot.place] = float(type(prior) is dist.LogNormal)
        return found

    def values(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        """The sites' values. `x` may have leading dimensions."""
        parts = zip(self.slots, x.split(self.sizes, -1), strict=True)
        shaped = ((slot, part.view(x.shape[:-1] + slot.shape)) for slot, part in parts)
        return {slot.name: part if slot.transform is None else slot.transform(part) for slot, part in shaped}

    def run(self, x: torch.Tensor) -> tuple[Run, Intensity]:
        values = self.values(x)
        run = Run(self.program, self.data, lambda site: values[site["name"]])
        if self.device.type == "cpu":
            return run, run.intensity
        return run, Intensity([term.to(self.device) for term in run.intensity.terms], self.data.context)

    def log_prior(self, x: torch.Tensor, run: Run) -> torch.Tensor:
        """Up to a constant. With `jacobian` it is the density of `x`, and without, that of the sites' values."""
        names, mean, precision, is_log = self.gaussians
        total = run.log_prior(without=names) - (x - mean).square() @ precision / 2
        if not self.jacobian:
            return total - x @ is_log
        for slot, site in zip(self.slots, run.latent, strict=True):
            if slot.name not in names and slot.transform is not None:
                total = total + slot.transform.log_abs_det_jacobian(x[slot.place].view(slot.shape), site["value"]).sum()
        return total

    def exact(self, intensity: Intensity) -> Iterable[torch.Tensor]:
        yield -intensity.base_integral()
        yield from map(intensity.log_batch, self.table.batches)

    def gradient(self, x: np.ndarray, likelihood: Likelihood | None = None) -> tuple[float, np.ndarray]:
        """The log posterior and its gradient. Where either is not finite, -inf and zeros."""
        leaf = torch.from_numpy(x).requires_grad_()
        with torch.enable_grad():
            run, intensity = self.run(leaf)
            total, pending = 0.0, self.log_prior(leaf, run)
            for count, part in enumerate((likelihood or self.exact)(intensity)):
                pending = pending + part.cpu()
                if count and len(self.table.batches) > 1:  # frees each batch's graph before the next is built
                    pending.backward(retain_graph=True)
                    total, pending = total + pending.item(), leaf[:0].sum()
            pending.backward()
        assert leaf.grad is not None
        total, gradient = total + pending.item(), leaf.grad.numpy()
        return (total, gradient) if np.isfinite(total + gradient.sum()) else (-np.inf, np.zeros_like(x))

    def log_firings(self, x: torch.Tensor, view: View) -> torch.Tensor:
        return self.run(x)[1].log_firings(view).cpu()
