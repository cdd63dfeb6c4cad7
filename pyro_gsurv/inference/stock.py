"""Trains any Pyro guide by stock SVI, from the mode, until its loss levels out."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoGuide, init_to_value

from pyro_gsurv.inference.log_posterior import LogPosterior
from pyro_gsurv.inference.program import Replay, exclusive, is_param
from pyro_gsurv.models.data import Data
from pyro_gsurv.process.weights import Weights

RATE = 0.05  # Adam's at first. It takes an autoguide's scale from 0.1 to 1 in a round.
ROUND = 60  # steps between tests of convergence
RATE_DROP, DROPS = 3, 4  # so the last round has a rate of 0.002
NO_GAIN = 0.01  # nats a round, for a loss without noise


class Trained(NamedTuple):
    draws: dict[str, np.ndarray]
    losses: tuple[float, ...]
    converged: bool


def guide_name(guide: Any) -> str:
    return getattr(guide, "__name__", type(guide).__name__)


def train(
    guide: Any, posterior: LogPosterior, mode: np.ndarray, size: int, max_steps: int, seed: int, bar: Any
) -> Trained:
    """`guide` is an autoguide class, or a guide. The user's parameter store and modules are left as they were."""
    assert posterior.data.events is not None
    data = Data(posterior.data.context, posterior.data.events.to(posterior.device))
    with torch.no_grad():
        start = posterior.run(torch.from_numpy(mode))[0]
    model: Any = posterior.program
    with exclusive(seed), torch.enable_grad(), pyro.get_param_store().scope(), _borrowed(start.weights):
        _fill_store(start)
        known = {}
        if isinstance(guide, type):
            known = {site["name"]: site["value"] for site in start.latent if site["infer"].get("point")}
            model = poutine.condition(model, known)
            guide = _autoguide(guide, model, start)
        sampled = [site["name"] for site in start.latent if not is_param(site) and site["name"] not in known]
        if missing := set(sampled) - set(poutine.trace(guide).get_trace(data).nodes):
            raise ValueError(f"The guide does not sample {min(missing)!r}. It must cover every site: {sampled}.")
        losses, converged = _optimise(model, guide, data, max_steps, bar)
        if hasattr(guide, "laplace_approximation"):  # until then it is a point
            guide = guide.laplace_approximation(data)
        with torch.no_grad():
            traces = [poutine.trace(guide).get_trace(data).nodes for _ in range(size)]
            known |= {site["name"]: pyro.param(site["name"]).clone() for site in start.latent if is_param(site)}

    def values(site: Any) -> np.ndarray:
        name = site["name"]
        found = [known[name] if name in known else trace[name]["value"] for trace in traces]
        return torch.stack(found).detach().double().cpu().reshape(size, *site["value"].shape).numpy()

    return Trained({site["name"]: values(site) for site in start.latent}, losses, converged)


def _autoguide(kind: Any, model: Any, start: Replay) -> Any:
    if not issubclass(kind, AutoGuide | poutine.guide.GuideMessenger):
        raise TypeError(f"guide must be a Pyro guide, or an autoguide class such as AutoNormal, not {kind.__name__}.")
    if "init_loc_fn" not in inspect.signature(kind).parameters:
        return kind(model)
    values = {site["name"]: site["value"] for site in start.latent}
    options = {"init_loc_fn": init_to_value(values=values)}
    return kind(model, **options)


def _fill_store(start: Replay) -> None:
    """Let each `pyro.param` of the model begin at its value in `start`. A module's are already there."""
    for site in start.latent:
        if is_param(site) and not site.get("of_module"):
            pyro.param(site["name"], site["value"].clone(), constraint=site["fn"].support)


@contextmanager
def _borrowed(weights: Weights) -> Iterator[None]:
    """Stock SVI trains modules in place. Lend them these values, and give them their own back afterwards."""
    own = [(parameter, parameter.data, parameter.grad) for parameter, _ in weights]
    try:
        for parameter, value in weights:
            parameter.data, parameter.grad = value.clone(), None
        yield
    finally:
        for parameter, data, grad in own:
            parameter.data, parameter.grad = data, grad


def _optimise(model: Any, guide: Any, data: Data, max_steps: int, bar: Any) -> tuple[tuple[float, ...], bool]:
    """The rate drops after each round that gains less than its own standard error."""
    settings = {"optimizer": torch.optim.Adam, "optim_args": {"lr": RATE, "betas": (0.9, 0.99)}, "gamma": 1 / RATE_DROP}
    schedule = pyro.optim.ExponentialLR(settings)  # type: ignore[attr-defined]
    svi = SVI(model, guide, schedule, Trace_ELBO())
    losses: list[float] = []
    previous, drops = np.inf, 0
    while len(losses) < max_steps and drops < DROPS:
        latest = []
        for _ in range(min(ROUND, max_steps - len(losses))):
            latest.append(svi.step(data))
            bar.update()
        losses += latest
        if not np.isfinite(latest).all():
            raise FloatingPointError("The guide's loss is not finite. Try a guide with a smaller initial scale.")
        noise = np.std(latest) / np.sqrt(ROUND)
        if previous - np.mean(latest) < max(noise, NO_GAIN):
            schedule.step()
            drops += 1
        previous = float(np.mean(latest))
    return tuple(losses), drops == DROPS
