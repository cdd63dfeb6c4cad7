"""The ways to get a `Fit`, and to rank several."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch

from pyro_gsurv import storage
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.evaluation.fits import named
from pyro_gsurv.inference.methods import Diagnostics, Settings, infer
from pyro_gsurv.inference.program import Program, Run, centre, prior_draws, shape_of
from pyro_gsurv.models.data import Data, prepare
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.results import likelihood
from pyro_gsurv.results.fit import Fit
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.statistics.covariates import Covariate
from pyro_gsurv.terms.part import as_tensor

METHODS = ("map", "svi", "nuts", "prior")


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged."""


def _program(model: Any) -> Program:
    if isinstance(model, type):
        raise TypeError(f"Pass a model, {model.__name__}(), rather than its class.")
    if callable(model):
        return model
    if not isinstance(model, list | tuple):
        raise TypeError(
            f"A model is a Pyro program such as gs.MultiClock(), or a list of terms, not a {type(model).__name__}."
        )

    def terms(data: Data) -> torch.Tensor:
        return pyro.sample("events", NetworkProcess(model, data.context), obs=data.events)

    return terms


def _data(network: TemporalNetwork, covariates: Sequence[Covariate], context: Context | None) -> Data:
    if context is None:
        return prepare(network, covariates)
    if covariates:
        raise ValueError("A context holds its own covariates. Give them to gs.prepare, not here.")
    if network.capped:
        raise ValueError(
            "This replicate hit its event cap, so it is not whole. Simulate again with a larger max_events."
        )
    context, events = context.replace(risk=context.risk.extend(network.risk)).observing(network)
    return Data(context, torch.from_numpy(events))


def fit(
    model: Program,
    network: TemporalNetwork,
    method: str = "svi",
    seed: int = 0,
    *,
    covariates: Sequence[Covariate] = (),
    context: Context | None = None,
    draws: int = 200,
    refine: bool | None = None,
    chains: int = 4,
    warmup: int = 200,
    max_steps: int = 1500,
    estimator: Any = "auto",
    device: str = "cpu",
    progress: bool = True,
) -> Fit:
    """Fit a model to the events in a network's window. Warns with `ConvergenceWarning` if it does not converge.

    Parameters
    ----------
    model
        A built-in model, or any Pyro program of one argument whose site ``"events"`` is a `NetworkProcess`.
    method
        ``"svi"``, ``"map"`` (one draw, no intervals), ``"nuts"`` (small networks), or ``"prior"``, which ignores the
        events beyond their scale, for prior predictive checks.
    covariates
        Such as ``[gs.Same(people, "team")]``. Built-in models use them in the base rate and in every hazard they apply
        to.
    context
        Fixes the units, cuts, features and covariates, which otherwise come from this network. See `gs.prepare`.
    draws
        To keep; for NUTS, per chain.
    refine
        Whether SVI's draws come from a short HMC chain started at its guide. By default they do if that is cheap.
    chains, warmup
        For NUTS. Chains run in parallel through joblib.
    max_steps
        For each optimiser.
    estimator
        ``"exact"``, ``gs.Sampled()`` or the paper's ``gs.Contrastive()``. ``"auto"`` is exact until that gets slow.
    device
        Where torch computes the likelihood, such as ``"cuda"``. The result lives on the CPU.
    progress
        Whether this and the fit's long methods show a bar.
    """
    program = _program(model)
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    for name, value, least in (
        ("draws", draws, 2),
        ("chains", chains, 1),
        ("warmup", warmup, 0),
        ("max_steps", max_steps, 1),
        ("seed", seed, 0),
    ):
        if not isinstance(value, int | np.integer) or value < least:
            raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    try:
        torch.ones(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"torch cannot compute in float64 on the device {device!r} here. Use device='cpu'.") from error
    data, seed = _data(network, covariates, context), int(seed)
    if method == "prior":
        values, diagnostics = prior_draws(program, data, draws, seed), Diagnostics(method)
    else:
        settings = Settings(method, seed, draws, max_steps, estimator, refine, chains, warmup, str(device), progress)
        values, diagnostics = infer(program, data, settings)
    data.context.cache.pop("table", None)
    if diagnostics.problems:
        warnings.warn(
            f"The fit has not converged: {'; and '.join(diagnostics.problems)}.", ConvergenceWarning, stacklevel=2
        )
    size = len(next(iter(values.values()), range(draws)))
    return Fit(Posterior(program, data.context, values, size, seed), network, diagnostics, progress)


def from_parameters(
    model: Any,
    context: Context | TemporalNetwork,
    parameters: Mapping[str, Any] | None = None,
    *,
    progress: bool = True,
) -> Fit:
    """A fit with one draw that you choose, to simulate, score and check without fitting.

    `model` is a list of terms, or a program with `parameters` by site name, in model time. These are broadcast to the
    site's shape, and a site left out takes its prior's median. `context` is a `Context`, or a network to take one from.
    """
    program, given = _program(model), dict(parameters or {})
    network = None if isinstance(context, Context) else context
    context = context if isinstance(context, Context) else prepare(context).context

    def choose(site: dict[str, Any]) -> torch.Tensor:
        if site["name"] not in given:
            return centre(site["fn"])
        value, shape = as_tensor(given[site["name"]]), shape_of(site["fn"])
        if value.dim() > len(shape) or any(
            a not in (1, b) for a, b in zip(value.shape[::-1], shape[::-1], strict=False)
        ):
            raise ValueError(
                f"The site {site['name']!r} has shape {tuple(shape)}, but its value has {tuple(value.shape)}."
            )
        if not site["fn"].support.check(value.expand(shape)).all():
            raise ValueError(f"The value of {site['name']!r} is outside its prior's support, {site['fn'].support}.")
        return value.expand(shape)

    values = {
        site["name"]: site["value"].detach().numpy()[None].copy() for site in Run(program, Data(context), choose).latent
    }
    if unknown := set(given) - set(values):
        raise ValueError(f"The model has no site {min(unknown)!r}. It has {list(values)}.")
    network = context.decode(np.empty((0, 3))) if network is None else network
    return Fit(Posterior(program, context, values, 1), network, Diagnostics("given"), progress)


def load(path: str | os.PathLike[str], model: Any = None, *, progress: bool = True) -> Fit:
    """Open a saved fit. It holds no code, so your own program, function or unusual prior needs `model` again."""
    saved = storage.read(path)
    if model is None and saved["model"] is None:
        raise ValueError(f"{path} was fitted with code of your own ({saved['name']}). Pass the same model as model=.")
    program = saved["model"] if model is None else _program(model)
    posterior = Posterior(program, saved["context"], saved["draws"], saved["size"], saved["seed"])
    result = Fit(posterior, saved["network"], saved["diagnostics"], progress)
    if not np.allclose(result._fingerprint(), saved["fingerprint"], rtol=1e-7, atol=1e-7):
        raise ValueError(
            f"This model does not give the numbers that {saved['name']} gave in {path}. Pass the same model."
        )
    return result


def compare(
    fits: Sequence[Fit] | Mapping[str, Fit], test: TemporalNetwork, history: TemporalNetwork | None = None
) -> pd.DataFrame:
    """Rank fits by the log probability of held-out events, best first.

    Every fit gives the probability of the events on the log's time grid (off a grid, to within the smallest gap), so
    fits with and without broadcasts compare fairly, in any unit of time. The window is cut into up to 30 stretches.
    Draws are averaged within each, and the standard errors come from the spread among them. ``difference`` is from the
    best fit.
    """
    windows, progress = {}, False
    for name, one in named(fits).items():
        assert isinstance(one, Fit)
        windows[name], progress = one._observed(test, history), progress or one.progress
        if (
            len(one.network)
            and len(test)
            and test.time[test.n_past] <= one.network.time[-1]
            and test.raw_end >= one.network.raw_start
        ):
            raise ValueError(
                f"{name} was trained on part of this window. Compare on later events, from network.split()."
            )
    if not windows or not len(test):
        raise ValueError("compare needs at least one fit, and a window with events.")
    return likelihood.compare(windows, progress)
