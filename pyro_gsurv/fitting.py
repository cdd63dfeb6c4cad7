"""The ways to get a `Fit`, and to rank several."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch

from pyro_gsurv import storage
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design import windows
from pyro_gsurv.design.context import Context
from pyro_gsurv.evaluation.fits import named
from pyro_gsurv.inference.diagnostics import Diagnostics, chain_problems, worst_mixing
from pyro_gsurv.inference.guide import MAX_STEPS
from pyro_gsurv.inference.methods import Inferred, Settings, infer
from pyro_gsurv.inference.program import Program, prior_draws
from pyro_gsurv.models.data import Data, prepare
from pyro_gsurv.models.learning import require_whole
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.result import Fit
from pyro_gsurv.results import given, likelihood
from pyro_gsurv.statistics.covariates import Covariate

METHODS = ("map", "svi", "nuts", "prior")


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
    require_whole(network)
    own, events = windows.observed(context, network)
    return Data.of(own.for_training(), events)


def fit(
    model: Program,
    network: TemporalNetwork,
    method: str = "svi",
    seed: int = 0,
    *,
    covariates: Sequence[Covariate] = (),
    context: Context | None = None,
    guide: Any = None,
    init: Fit | None = None,
    draws: int = 200,
    refine: bool | None = None,
    chains: int = 4,
    warmup: int = 200,
    max_steps: int = MAX_STEPS,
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
    guide
        For SVI: a Pyro autoguide class such as ``AutoNormal``, which is started at the mode, or any Pyro guide. Stock
        SVI trains it, and the draws are its own. By default the guide is a `FisherNormal`.
    init
        An earlier fit to start from. Nodes and other labels are matched by name, and the rest starts as usual.
    draws
        To keep; for NUTS, per chain.
    refine
        Whether SVI's draws come from an HMC chain started at its guide. By default they do if that is cheap, except for
        `MultiClock`.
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
    if guide is not None and (method != "svi" or refine or not callable(guide)):
        raise ValueError(
            "guide must be a Pyro guide or an autoguide class. It goes with method='svi', and is not refined."
        )
    if not isinstance(init, Fit | None):
        raise TypeError(
            f"init must be an earlier fit, not a {type(init).__name__}. For values, see gs.from_parameters."
        )
    data, seed = _data(network, covariates, context), int(seed)
    if method == "prior":
        data = data.learned_by(program, seed, progress)
        inferred = Inferred(prior_draws(program, data, draws, seed), Diagnostics(method))
    else:
        initial = None if init is None else partial(given.earlier_value, init.posterior, data.context, np.mean)
        settings = Settings(
            method, seed, draws, progress, max_steps, estimator, refine, chains, warmup, str(device), guide, initial
        )
        data, inferred = infer(program, data, settings)
    size = len(next(iter(inferred.draws.values()), range(draws)))
    return Fit._of(program, data, network, inferred, size, seed, progress)


def from_draws(
    model: Program,
    network: TemporalNetwork,
    draws: Mapping[str, Any],
    *,
    covariates: Sequence[Covariate] = (),
    context: Context | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Fit:
    """A fit from stock Pyro's samples by site name, such as ``mcmc.get_samples()`` or those of `Predictive`.

    Give the `covariates`, or the `context`, of the data that Pyro was given. With ``group_by_chain=True``, several
    chains are kept apart and must agree. A `pyro.param` that is not among the draws comes from the parameter store.
    `seed` fixes what is drawn for unseen nodes.
    """
    program, data = _program(model), _data(network, covariates, context)
    data = data if data.context.design.own else data.learned_by(program, seed, progress)
    values, chains, per_chain = given.arrange_draws(program, data, draws)
    mixing: dict[str, Any] = {}
    if chains > 1:
        moving = np.concatenate([x.reshape(chains, per_chain, -1) for x in given.shared(program, data, values)], -1)
        mixing = worst_mixing(moving[..., np.ptp(moving, axis=(0, 1)) > 0])
    problems = tuple(chain_problems(mixing["max_r_hat"], mixing["min_ess"], ())) if mixing else ()
    inferred = Inferred(values, Diagnostics("draws", chains=chains, problems=problems, **mixing))
    return Fit._of(program, data, network, inferred, chains * per_chain, seed, progress)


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
    program = _program(model)
    if isinstance(context, Context):
        data, network = Data(context.for_training()), context.decode()
    else:
        data, network = prepare(context, model=program), context
    inferred = Inferred(given.one_draw(program, data, parameters or {}), Diagnostics("given"))
    return Fit._of(program, data, network, inferred, 1, 0, progress)


def load(path: str | os.PathLike[str], model: Any = None, *, progress: bool = True) -> Fit:
    """Open a saved fit. It holds no code, so a part or a function of your own needs the same `model` again."""
    return Fit(*storage.load(path, None if model is None else _program(model)), progress=progress)


def compare(
    fits: Sequence[Fit] | Mapping[str, Fit], test: TemporalNetwork, history: TemporalNetwork | None = None
) -> pd.DataFrame:
    """Rank fits by the log probability of held-out events, best first.

    Every fit gives the probability of the events on the log's time grid (off a grid, to within the smallest gap), so
    fits with and without broadcasts compare fairly, in any unit of time. The window is cut into up to 30 stretches.
    Draws are averaged within each, and the standard errors come from the spread among them. ``difference`` is from the
    best fit.
    """
    observed, progress = {}, False
    for name, one in named(fits).items():
        assert isinstance(one, Fit)
        observed[name] = one._observed(test, history, likelihood.COMPARED_DRAWS)
        progress |= one.progress
        if (
            len(one.network)
            and len(test)
            and test.time[test.n_past] <= one.network.time[-1]
            and test.raw_end >= one.network.raw_start
        ):
            raise ValueError(
                f"{name} was trained on part of this window. Compare on later events, from network.split()."
            )
    if not observed or not len(test):
        raise ValueError("compare needs at least one fit, and a window with events.")
    return likelihood.compare(observed, progress)
