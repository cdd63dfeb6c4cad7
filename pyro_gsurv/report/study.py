"""The analyses behind a report. One that cannot be computed leaves its reason, and the others go on."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_gsurv import fitting
from pyro_gsurv.checks import Check, burstiness, require_level
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.evaluation import Evaluation, evaluate
from pyro_gsurv.inference.diagnostics import ConvergenceWarning
from pyro_gsurv.models.next_contact import NextContact
from pyro_gsurv.result import Fit
from pyro_gsurv.results.interpretation import RATIO_COLUMNS, hazard_ratios
from pyro_gsurv.statistics.covariates import Learned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLES = (
    *("top_links", "new_links", "checks", "burstiness", "prediction", "ranking"),
    *("effects", "shares", "hazards", "hazard_ratios", "embeddings", "parameters"),
)
PLOTS = ("burstiness", "checks", "prediction", "hazards", "hazard_ratios", "embeddings")
TRAINING_SHARE = 0.7
RANKED_SCORES = 6_000_000
"""Ranking costs one score per event and node, so it takes a sample of the events that stays near this many."""
RANKED_EVENTS = (200, 5000)  # the fewest and the most
UNDIRECTED_COST = 20  # of a score or a probability, for which every node then weighs its own neighbours


@dataclass(frozen=True)
class Prediction:
    """Link prediction by a fit of `NextContact` that saw `train` alone."""

    name: str
    train: TemporalNetwork
    test: TemporalNetwork
    converged: bool
    pairs: Evaluation
    ranks: Evaluation


@dataclass
class Study:
    """A fit and its analyses. `missing` holds, by the name of a table, why it is not there."""

    fit: Fit
    level: float
    seed: int
    links: Fit | None = None  # of `NextContact`, to the whole log
    check: Check | None = None
    prediction: Prediction | None = None
    ratios: pd.DataFrame | None = None  # the table `hazard_ratios`, with its features and pieces in words
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    plots: dict[str, Callable[[], Figure]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def attempt(self, *names: str) -> Iterator[None]:
        """Record a refusal by the library as the reason for these parts. Any other error is a fault, and passes."""
        try:
            yield
        except (ValueError, MemoryError) as error:
            self.missing |= dict.fromkeys(names, str(error) or f"It stopped with a {type(error).__name__}.")

    def add(self, name: str, compute: Callable[[], pd.DataFrame], if_empty: str = "") -> None:
        with self.attempt(name):
            table = compute()
            if table.empty:
                raise ValueError(if_empty)
            self.tables[name] = table


def analyse(
    fit: Fit,
    *,
    level: float = 0.9,
    seed: int = 0,
    replicates: int = 100,
    max_events: int | None = None,
    top: int = 20,
    held_out: bool = True,
    announce: Callable[[str], None] = lambda step: None,
) -> Study:
    """Interpret a fit, check it, and then rank links by `NextContact` and test that on held-out events."""
    if not fit.diagnostics.is_estimate:
        raise ValueError("A report needs a model fitted to events, but this one's parameters are not estimates.")
    require_level(level)
    study = Study(fit, level, seed)
    announce("Summarising the effects")
    _effects(study)
    announce(f"Checking the model against {replicates:,} simulated logs")
    _checks(study, replicates, max_events)
    announce("Fitting NextContact, to rank the links")
    with study.attempt("top_links", "new_links"):
        study.links = links = _fit_links(fit, fit.network, "svi" if fit.posterior.size > 1 else "map", seed)
        study.add("top_links", lambda: links.top_links(top, level=level), "No pair is at risk after the log's end.")
        study.add(
            "new_links",
            lambda: links.top_links(top, new=True, level=level),
            "Every pair that is at risk after the log's end has already had an event.",
        )
    with study.attempt("prediction", "ranking"):
        if not held_out:
            raise ValueError("The test on held-out events was switched off.")
        announce(f"Fitting the first {TRAINING_SHARE:.0%} of the events again, to predict the rest")
        study.prediction = found = _predict(fit, seed)
        study.tables |= {"prediction": found.pairs.table.reset_index(), "ranking": found.ranks.table.reset_index()}
        study.plots["prediction"] = found.pairs.plot
    return study


def _effects(study: Study) -> None:
    fit, level = study.fit, study.level
    study.add("parameters", lambda: fit.summary(level).reset_index(), "This model has no shared parameters.")
    study.add("effects", lambda: fit.effects(level), "This fit has no feature that varies in the log.")
    if fit.posterior.intensity().is_whole:
        study.missing |= dict.fromkeys(("shares", "hazards", "hazard_ratios", "embeddings"), "This model has none.")
        return
    study.add("shares", lambda: fit.shares(level).reset_index())
    study.add("hazards", lambda: fit.hazards(level), "In this model, rates do not depend on earlier events.")
    with study.attempt("hazard_ratios"):
        study.ratios = ratios = hazard_ratios(fit.posterior, level)
        study.add("hazard_ratios", lambda: ratios[RATIO_COLUMNS], "This fit has no feature that varies in the log.")
    study.add("embeddings", fit.embeddings)
    plots: dict[str, Callable[[], Figure]] = {
        "hazards": partial(fit.plot_hazards, level),
        "hazard_ratios": partial(fit.plot_hazard_ratios, level),
        "embeddings": fit.plot_embeddings,
    }
    study.plots |= {name: plot for name, plot in plots.items() if name in study.tables}


def _checks(study: Study, replicates: int, max_events: int | None) -> None:
    study.add("burstiness", lambda: burstiness(study.fit.network), "No pair has the 5 events that burstiness needs.")
    with study.attempt("checks"):
        study.check = check = study.fit.check("all", replicates, study.seed, max_events=max_events)
        study.tables["checks"] = check.table.reset_index()
        defined = [name for name in check.table.index if check.table.loc[name, "verdict"] != "undefined"]
        others = [name for name in defined if name != "burstiness"]
        for plot, names in (("burstiness", set(defined) - set(others)), ("checks", others)):
            if statistics := {name: check.measure.statistics[name] for name in names}:
                study.plots[plot] = replace(check, measure=replace(check.measure, statistics=statistics)).plot


def _fit_links(fit: Fit, network: TemporalNetwork, method: str, seed: int) -> Fit:
    """With the main fit's covariates."""
    with warnings.catch_warnings():  # it would read as a warning about the main fit
        warnings.simplefilter("ignore", ConvergenceWarning)
        covariates = [Learned(fit.context.covariates, ())]
        links = fitting.fit(NextContact(), network, method, seed, covariates=covariates, progress=fit.progress)
    if not links.converged:
        warnings.warn(
            "A fit of NextContact, which ranks the links, has not converged.", ConvergenceWarning, stacklevel=4
        )
    return links


def _predict(fit: Fit, seed: int) -> Prediction:
    network = fit.network
    try:
        train, test = network.split(TRAINING_SHARE)
        enough = train.time[train.n_past] < train.time[-1]
    except ValueError:
        enough = False
    if not enough:
        raise ValueError("The log has too few distinct times to be cut into an earlier and a later part.")
    early = _fit_links(fit, train, "map", seed)
    cost = len(network.nodes) * (1 if network.directed else UNDIRECTED_COST)
    sample = int(np.clip(RANKED_SCORES // cost, *RANKED_EVENTS))
    is_cheap = network.directed or cost * len(np.unique(test.time[test.n_past :])) <= 3 * RANKED_SCORES
    pairs = evaluate(early, test, network, "paper", seed, score="probability" if is_cheap else "share")
    ranks = evaluate(early, test, network, "ranking", seed, max_events=sample)
    return Prediction(early.name, train, test, early.converged, pairs, ranks)


def draw(study: Study) -> dict[str, bytes]:
    """Each plot as a PNG image."""
    images = {}
    for name, plot in study.plots.items():
        image = io.BytesIO()
        plot().savefig(image, format="png", dpi=150)
        images[name] = image.getvalue()
    return images
