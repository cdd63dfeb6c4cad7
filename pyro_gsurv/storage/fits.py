"""What a saved fit holds, and the chain of migrations that brings an older file up to it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.inference.diagnostics import Diagnostics
from pyro_gsurv.inference.program import Program
from pyro_gsurv.models.data import Data
from pyro_gsurv.process.intensity import Formula
from pyro_gsurv.results.descriptions import code_in, describe, rebuild, stack
from pyro_gsurv.results.population import Population
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.sites import Draws, LabelledSite
from pyro_gsurv.storage import archive, fingerprints, format_1, records

MIGRATIONS: dict[int, Callable[[Any], Any]] = {
    1: format_1.migrate,
    2: lambda saved: saved,  # format 3 only adds parts, and fields that have defaults
    3: lambda saved: saved,  # format 4 only adds pools, and a clock's expiry, which has a default
    4: lambda saved: saved,  # format 5 only adds terms, and fields that have defaults
    5: lambda saved: saved,  # and so does format 6
}
"""By format version: from a file's contents to those of the next version."""


class Saved(NamedTuple):
    name: str
    model: Program | None
    posterior: Posterior
    network: TemporalNetwork
    diagnostics: Diagnostics
    losses: np.ndarray
    fingerprint: Mapping[str, Any] | None  # needed only if the posterior has no program


def save(path: str | os.PathLike[str], fit: Saved) -> None:
    posterior, program = fit.posterior, fit.posterior.program
    terms = stack([describe(formula.terms) for formula in posterior.formulas])
    needs_code = next(code_in(terms), None)
    if needs_code is None and program is not None and _reads_window(program, posterior, fit.network):
        needs_code = "terms that depend on the window"
    contents = {
        "name": fit.name,
        "model": records.model_tree(fit.model),
        "fingerprint": fingerprints.fingerprint(program, posterior, fit.network) if program else fit.fingerprint,
        "context": records.context_tree(posterior.context),
        "needs_code": needs_code,
        "terms": None if needs_code else terms,
        **{name: records.to_tree(getattr(posterior, name)) for name in ("sites", "draws", "derived", "population")},
        **{name: records.to_tree(getattr(fit, name)) for name in ("network", "diagnostics", "losses")},
    }
    archive.write(path, contents)


def _reads_window(program: Program, posterior: Posterior, network: TemporalNetwork) -> bool:
    """Whether the terms are others in a later and longer window, which has the training events as its past."""
    context = posterior.context
    past = context.events_of(network) if len(network) else context.window.past
    start = max([context.end, *past["time"][-1:]])
    later = context.replace(start=start, end=start + 10 * context.design.span + 1, past=past)
    return not posterior.is_given_by(program, later)


def load(path: str | os.PathLike[str], program: Program | None) -> Saved:
    """With a `program`, which must be the one that was fitted, the terms come from it and not from the file."""
    version, saved = archive.read(path)
    with archive.blaming_damage(path):
        for older in range(version, archive.VERSION):
            saved = MIGRATIONS[older](saved)
        name, context, draws = saved["name"], records.read_context(saved["context"]), Draws(**saved["draws"])
        network, model = records.read_network(saved["network"]), records.read_model(saved["model"])
        posterior = None
        if not saved["needs_code"]:
            posterior = Posterior(
                program=None,
                context=context,
                sites=tuple(LabelledSite(**site) for site in saved["sites"]),
                draws=draws,
                derived=saved["derived"],
                formulas=tuple(Formula.of(rebuild(saved["terms"], draw), context) for draw in range(draws.size)),
                population=saved["population"] and Population(**saved["population"]),
            )
        diagnostics = Diagnostics(**saved["diagnostics"])
    if program is not None:
        is_same = fingerprints.matches(program, context, draws, network, saved["fingerprint"])
        if not is_same or (posterior is not None and not posterior.is_given_by(program, context)):
            raise ValueError(f"This model does not give the numbers that {name} gave in {path}. Pass the same model.")
        data = Data.of(context, context.events_of(network)[network.n_past :]) if len(network) else Data(context)
        model, posterior = program, Posterior.of(program, data, draws.values, draws.size, draws.seed)
    if posterior is None:
        raise ValueError(
            f"{path} was fitted with code of your own ({saved['needs_code']}). Pass the same model as model=."
        )
    return Saved(name, model, posterior, network, diagnostics, saved["losses"], saved["fingerprint"])


def is_fitted_model(fit: Saved) -> bool:
    """Whether a fit's model has the formula and prior that were fitted. A loaded fit's is today's of that name."""
    if fit.model is None or fit.posterior.program is not None:
        return fit.model is not None
    assert fit.fingerprint is not None
    context = fit.posterior.context
    return fit.posterior.is_given_by(fit.model, context) and fingerprints.matches(
        fit.model, context, fit.posterior.draws, fit.network, fit.fingerprint
    )
