"""A program's log posterior as a function of one unconstrained vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from scipy import sparse
from torch.distributions import ExpTransform, Transform, biject_to, transform_to

from pyro_gsurv.history.partners import Sampling
from pyro_gsurv.history.views import View
from pyro_gsurv.inference.program import Program, Replay, Site, is_param, is_per_node, sample_prior
from pyro_gsurv.inference.quantiles import centre, elementwise
from pyro_gsurv.kernels.compiling import side_by_side
from pyro_gsurv.models.data import Data
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.process.table import table_of
from pyro_gsurv.resources import one_torch_thread

MAX_GLOBALS = 700  # a full covariance costs a pass over the events for each of its coordinates
FEW_TARGETS = 48  # the width of a sample that gives a source's total base rate to about a fifth
# The start is this share of the way from the prior's centre to a draw, which may be so far off at most.
JITTER, MAX_JITTER = 0.1, 3.0
MIN_SHARED_WORK = 40_000  # events times terms. Below, two threads only wait for each other in Python.

Likelihood = Callable[[Intensity], Iterable[torch.Tensor]]
"""Yields parts that add up to the log-likelihood, or an estimate. Each is differentiated before the next is made."""

Initial = Callable[[Site], torch.Tensor | None]
"""A site's value to start from. NaN marks the elements that it has no value for."""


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
    constant: float


class LogPosterior:
    """Lays the latent sites out in a vector.

    Attributes
    ----------
    start
        At the `initial` values, or else near ``infer["start"]()`` or the prior's centre, with enough noise to break
        symmetries, unless ``infer["jitter"]`` is false. Held sites take initial values only `with_held`.
    local
        Marks the coordinates of per-node sites, which get no correlations in a guide.
    held, point
        Mark sites with ``infer={"hold": True}``, which MAP leaves at their prior median because it would collapse them,
        and with ``infer={"point": True}``, which keep their MAP value in every draw.
    nuisance
        Marks the held sites, and those with ``infer={"nuisance": True}``. A chain need not have mixed in them.
    learned
        Marks each `pyro.param`. It has no prior and no spread, and maximises whatever is optimised.
    ridges
        For each coordinate whose site has ``infer={"ridges": ...}``, the direction in which it rises by 1 and per-node
        coordinates make up for that in the likelihood.
    is_log_linear
        Whether the program says that its log rates are linear in its sites. See `log_linear.py`.
    sampling
        If set, a formula's likelihood is estimated from this one sample throughout.
    redundant
        Likewise for ``infer={"redundant": ...}``, where shared coordinates make up for it exactly.
    products
        For each positive site with ``infer={"multiplies": name}``, its coordinates, and in a column for each, those
        of the named site that it multiplies.
    """

    def __init__(
        self,
        program: Program,
        data: Data,
        device: str = "cpu",
        seed: int = 0,
        initial: Initial | None = None,
        with_held: bool = False,
    ) -> None:
        assert data.events is not None
        self.program = program
        self.data = data
        self.device = torch.device(device)
        self.sampling: Sampling | None = None
        self.slots: list[Slot] = []
        starts: list[torch.Tensor] = []

        def begin(site: Site) -> torch.Tensor:
            transform = _transform(site)
            start = transform.inv(as_tensor(site["infer"]["start"]()) if "start" in site["infer"] else centre(site))
            is_held = site["infer"].get("hold")
            if not is_held and site["infer"].get("jitter", True):
                start = start + JITTER * (transform.inv(sample_prior(site)) - start).clamp(-MAX_JITTER, MAX_JITTER)
            if initial and (with_held or not is_held) and (given := initial(site)) is not None:
                start = torch.where(transform.inv(given).isfinite(), transform.inv(given), start)
            first = sum(map(len, starts))
            is_real = elementwise(site["fn"]).support is dist.constraints.real
            place = slice(first, first + start.numel())
            self.slots.append(Slot(site["name"], place, start.shape, None if is_real else transform))
            starts.append(start.ravel())
            return transform(start)

        with torch.no_grad():
            first_run = Replay(program, data, begin, seed, validate=True)
        if not starts:
            raise ValueError("The program has no parameter to fit. For fixed parameters use gs.from_parameters.")
        self.start = torch.cat(starts).numpy()
        self.sizes = [len(start) for start in starts]
        sites = first_run.latent
        local = [is_per_node(site) for site in sites]
        for largest in np.argsort(self.sizes)[::-1]:
            is_over = np.dot(self.sizes, np.logical_not(local)) > MAX_GLOBALS
            local[largest] |= is_over and "ridges" not in sites[largest]["infer"]
        self.local = np.repeat(local, self.sizes)
        self.held = np.repeat([bool(site["infer"].get("hold")) for site in sites], self.sizes)
        self.point = np.repeat([bool(site["infer"].get("point")) for site in sites], self.sizes)
        self.nuisance = self.held | np.repeat([bool(site["infer"].get("nuisance")) for site in sites], self.sizes)
        self.ranges = {  # by coordinate: an effect's name, and its regressor's origin and range
            slot.place.start + i: named
            for slot, site in zip(self.slots, sites, strict=True)
            for i, named in enumerate(site["infer"].get("ranges", dict)().items())
        }
        self.learned = np.repeat([is_param(site) for site in sites], self.sizes)

        with torch.enable_grad():
            run, intensity = self.run(torch.from_numpy(self.start).requires_grad_())
        _require_fixed_statistics(first_run, run)
        self.gaussians = self._gaussians(run)
        self.ridges = self._directions(run, "ridges")
        self.redundant = self._directions(run, "redundant")
        self.products = self._products(run)
        self.table = table_of(data.events.to(self.device), data.context, intensity.request)
        self.is_log_linear = bool(getattr(program, "is_log_linear", False))
        self.first_term = intensity.terms[0]
        self.n_terms = len(intensity.terms)
        self.has_habits = intensity.setting.habit is not None
        self._few_targets = self.table.target_sample(FEW_TARGETS, np.random.default_rng(seed))
        self.sums_dyads_in_torch = any(term.sums_dyads_in_torch for term in intensity.terms)

    def _gaussians(self, run: Replay) -> _Gaussians:
        names, (mean, precision, is_log) = set(), torch.zeros(3, len(self.start), dtype=torch.float64)
        for slot, site in zip(self.slots, run.latent, strict=True):
            prior: Any = elementwise(site["fn"])
            plain = type(prior) in (dist.Normal, dist.LogNormal) and site["scale"] == 1.0 and site["mask"] is None
            if plain and not (prior.loc.requires_grad or prior.scale.requires_grad):
                names.add(slot.name)
                mean[slot.place] = prior.loc.ravel()
                precision[slot.place] = prior.scale.ravel() ** -2
                is_log[slot.place] = float(type(prior) is dist.LogNormal)
        constant = (precision[precision > 0] / (2 * math.pi)).log().sum().item() / 2
        return _Gaussians(names, mean, precision, is_log, constant)

    def _directions(self, run: Replay, key: str) -> dict[int, Any]:
        places = {slot.name: slot.place for slot in self.slots}
        found: dict[int, Any] = {}
        identity = sparse.eye_array(len(self.start), format="csc")
        for slot, site in zip(self.slots, run.latent, strict=True):
            if key in site["infer"]:
                directions = identity[:, slot.place]
                for name, shifts in site["infer"][key]().items():
                    directions = directions - identity[:, places[name]] @ sparse.csc_array(shifts)
                found |= {slot.place.start + i: directions[:, [i]] for i in range(directions.shape[1])}
        return found

    def _products(self, run: Replay) -> list[tuple[np.ndarray, np.ndarray]]:
        places = {slot.name: np.arange(slot.place.start, slot.place.stop) for slot in self.slots}
        pairs = [(site["name"], site["infer"]["multiplies"]) for site in run.latent if "multiplies" in site["infer"]]
        return [(places[scale], places[name].reshape(-1, len(places[scale]))) for scale, name in pairs]

    def lay_out(self, initial: Initial) -> np.ndarray:
        """The values of the unconstrained sites as one vector. It is NaN where there is none."""
        vector = np.full_like(self.start, np.nan)
        with torch.no_grad():
            sites = self.run(torch.from_numpy(self.start))[0].latent
        for slot, site in zip(self.slots, sites, strict=True):
            if slot.transform is None and (given := initial(site)) is not None:
                vector[slot.place] = given.ravel().numpy()
        return vector

    def values(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        """The sites' values. `x` may have leading dimensions."""
        parts = zip(self.slots, x.split(self.sizes, -1), strict=True)
        shaped = ((slot, part.view(x.shape[:-1] + slot.shape)) for slot, part in parts)
        return {slot.name: part if slot.transform is None else slot.transform(part) for slot, part in shaped}

    def run(self, x: torch.Tensor) -> tuple[Replay, Intensity]:
        values = self.values(x)
        run = Replay(self.program, self.data, lambda site: values[site["name"]])
        return run, Intensity(run.formula, self.data.context, self.device, sampling=self.sampling)

    def log_prior(self, x: torch.Tensor, run: Replay, jacobian: bool) -> torch.Tensor:
        """With `jacobian` it is the density of `x`, and without, that of the sites' values."""
        names, mean, precision, is_log, constant = self.gaussians
        total = run.log_prior(without=names) + constant - (x - mean).square() @ precision / 2
        if not jacobian:
            return total - x @ is_log
        for slot, site in zip(self.slots, run.latent, strict=True):
            if slot.name not in names and slot.transform is not None and not is_param(site):
                total = total + slot.transform.log_abs_det_jacobian(x[slot.place].view(slot.shape), site["value"]).sum()
        return total

    def exact(self, intensity: Intensity) -> Iterable[torch.Tensor]:
        yield -intensity.dyad_integral()
        yield from map(intensity.log_batch, self.table.batches)

    def gradient(
        self, x: np.ndarray, likelihood: Likelihood | None = None, jacobian: bool = True
    ) -> tuple[float, np.ndarray]:
        """The log posterior and its gradient. Where either is not finite, -inf and zeros."""
        leaf = torch.from_numpy(x).requires_grad_()
        with torch.enable_grad():
            run, intensity = self.run(leaf)
            total, pending = 0.0, self.log_prior(leaf, run, jacobian)
            for count, part in enumerate((likelihood or self.exact)(intensity)):
                pending = pending + part.cpu()
                if count and len(self.table.batches) > 1:  # frees each batch's graph before the next is built
                    pending.backward(retain_graph=True, inputs=[leaf])
                    total, pending = total + pending.item(), leaf[:0].sum()
            pending.backward(inputs=[leaf])
        assert leaf.grad is not None
        total, gradient = total + pending.item(), leaf.grad.numpy()
        return (total, gradient) if np.isfinite(total + gradient.sum()) else (-np.inf, np.zeros_like(x))

    def gradients(self, points: Sequence[np.ndarray], **options: Any) -> list[tuple[float, np.ndarray]]:
        """The `gradient` at each of the points, side by side if that is quicker."""

        def one(x: np.ndarray) -> tuple[float, np.ndarray]:
            with one_torch_thread(), np.errstate(over="ignore", invalid="ignore"):
                return self.gradient(x, **options)

        is_large = self.device.type == "cpu" and len(self.table.events) * self.n_terms >= MIN_SHARED_WORK
        return side_by_side(one, points) if is_large else [self.gradient(x, **options) for x in points]

    def log_firings(self, x: torch.Tensor, view: View) -> torch.Tensor:
        """Closely enough to estimate the Fisher information from."""
        return self.run(x)[1].estimated(self._few_targets if self.has_habits else None).log_firings(view).cpu()

    @torch.enable_grad()
    def in_priors(self) -> np.ndarray:
        """Marks each `pyro.param` that some prior depends on."""
        leaf = torch.from_numpy(self.start).requires_grad_()
        (gradient,) = torch.autograd.grad(self.log_prior(leaf, self.run(leaf)[0], False), leaf)
        return self.learned & (gradient.numpy() != 0)


def _transform(site: Site) -> Transform:
    """From unconstrained values to the site's."""
    support = site["fn"].support
    if support.is_discrete:
        raise ValueError(f"The site {site['name']!r} is discrete. Only continuous parameters can be fitted.")
    if elementwise(site["fn"]).support is dist.constraints.positive:
        return ExpTransform()  # torch's own also multiplies by 1 and adds 0, at every step
    return transform_to(support) if is_param(site) else biject_to(support)


def _require_fixed_statistics(first: Replay, second: Replay) -> None:
    """The history is read once, so every run must ask for the same."""
    for one, other in zip(first.formula.terms, second.formula.terms, strict=True):
        if one.all_statistics() != other.all_statistics():
            raise ValueError(
                f"The statistics of the term {one.name!r} differ between runs of the program. Define their classes and "
                "functions outside it, and keep what they remember in `state`."
            )
