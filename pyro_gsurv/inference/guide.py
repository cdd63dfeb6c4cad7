"""The default guide: a Gaussian that starts at the mode, with the Fisher information as its precision."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import AutoContinuous, init_to_feasible

from pyro_gsurv.inference.log_posterior import Likelihood, LogPosterior
from pyro_gsurv.inference.metric import estimate_metric
from pyro_gsurv.inference.optimise import START_LOOSENESS, Optimum, ascend, find_mode
from pyro_gsurv.inference.program import Program
from pyro_gsurv.models.data import Data
from pyro_gsurv.resources import one_thread, progress_bar

MAX_STEPS = 1500  # several times what the benchmarks' logs need
GUIDE_EVENTS = 12_000  # from which the correlations are estimated, to about 0.01


def starting_mode(
    posterior: LogPosterior,
    likelihood: Likelihood | Iterator[Likelihood] | None,
    max_steps: int,
    rng: np.random.Generator,
    bar: Any,
) -> Optimum:
    """Where a guide starts. `likelihood` is None for the exact one, or a fixed estimate, or a stream of estimates."""
    # A point site keeps the value that it has here, so that must be its MAP value. Otherwise the mode of the
    # unconstrained coordinates is nearer the guide's mean.
    jacobian = not posterior.point.any()
    frozen = posterior.held
    if posterior.learned.any():
        frozen = frozen | posterior.in_priors()  # a scale would collapse, as a held site would
    if isinstance(likelihood, Iterator):
        at = Optimum(posterior.start, estimate_metric(posterior, posterior.start, frozen, jacobian, rng))
        return ascend(posterior, likelihood, at, False, jacobian, max_steps, rng, bar)
    return find_mode(posterior, likelihood, frozen, jacobian, START_LOOSENESS, max_steps, rng, bar)


def fisher_start(
    posterior: LogPosterior,
    at: Optimum,
    rng: np.random.Generator,
    events: int = GUIDE_EVENTS,
    local_scale: np.ndarray | None = None,
) -> Optimum:
    metric = estimate_metric(posterior, at.x, posterior.point, True, rng, events, local_scale, events >= GUIDE_EVENTS)
    return at._replace(metric=metric)


class FisherNormal(AutoContinuous):
    """The guide that `gs.fit` uses by default, for stock `pyro.infer.SVI` and `Predictive`.

    On its first call it finds the mode, and takes a covariance from the Fisher information there: full on the sites
    that are not per node, and independent elsewhere. Its parameters `shift` and `log_stretch` move and widen it in
    units of that covariance, so one learning rate of about 0.1 suits every model.
    """

    def __init__(self, model: Program, *, seed: int = 0) -> None:
        super().__init__(model, init_loc_fn=init_to_feasible)
        self.seed = seed
        self.start: tuple[Optimum, np.ndarray] | None = None

    @classmethod
    def at(cls, model: Program, gaussian: Optimum, sampled: np.ndarray) -> FisherNormal:
        """The guide that starts as this Gaussian. `sampled` marks the coordinates that are no `pyro.param`."""
        guide = cls(model)
        guide.start = gaussian, sampled
        return guide

    def _setup_prototype(self, data: Data) -> None:
        super()._setup_prototype(data)
        gaussian, sampled = self.start or self._find_start(data)
        metric = gaussian.metric
        random = sampled & (metric.scale > 0)
        position = np.cumsum(sampled) - 1
        self.centre = torch.from_numpy(gaussian.x[sampled])
        self.diagonal = torch.from_numpy(metric.scale[sampled])
        self.random = torch.from_numpy(position[random])
        self.block = torch.from_numpy(position[metric.block])
        self.root = torch.from_numpy(metric.root)
        lean = metric.lean[sampled].tocoo()
        self.followers, self.leaders, self.leans = (torch.from_numpy(x.copy()) for x in (*lean.coords, lean.data))
        self.log_volume = torch.tensor(metric.log_volume(random))
        self.shift = torch.nn.Parameter(torch.zeros(len(self.random), dtype=torch.float64))
        self.log_stretch = torch.nn.Parameter(torch.zeros(len(self.random), dtype=torch.float64))

    def _find_start(self, data: Data) -> tuple[Optimum, np.ndarray]:
        if data.events is None:
            raise ValueError("The guide's first call needs the observed events. Give it gs.prepare(network).")
        rng = np.random.default_rng(self.seed)
        with one_thread(), np.errstate(over="ignore", invalid="ignore"), progress_bar("", False) as bar:
            posterior = LogPosterior(self.model, data, seed=self.seed)
            mode = starting_mode(posterior, None, MAX_STEPS, rng, bar)
            return fisher_start(posterior, mode, rng), ~posterior.learned

    def _push(self, white: torch.Tensor) -> torch.Tensor:
        """`Metric.push`, in torch."""
        full = white.new_zeros(*white.shape[:-1], len(self.centre)).index_copy(-1, self.random, white)
        block = full[..., self.block] @ self.root.T
        step = (full * self.diagonal).index_copy(-1, self.block, block)
        return step.index_add(-1, self.followers, block[..., self.leaders] * self.leans)

    def sample_latent(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        spread = dist.Normal(self.shift, self.log_stretch.exp()).to_event(1)
        white = pyro.sample(f"_{self._pyro_name}_white", spread, infer={"is_auxiliary": True})
        pyro.factor(f"_{self._pyro_name}_volume", -self.log_volume, has_rsample=True)
        return self.centre + self._push(white)

    def _loc_scale(self, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, torch.Tensor]:
        stretch = torch.zeros_like(self.centre).index_copy(0, self.random, self.log_stretch.exp())
        scale = (stretch * self.diagonal).index_copy(0, self.block, (self.root * stretch[self.block]).norm(dim=1))
        rows = (self.root * stretch[self.block])[self.leaders] * self.leans[:, None]
        followed = rows.new_zeros(len(scale), len(self.block)).index_add(0, self.followers, rows)
        return self.centre + self._push(self.shift), scale.hypot(followed.norm(dim=1))
