"""The analyses behind a report."""

from __future__ import annotations

import io
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_gsurv.checks import Check, burstiness
from pyro_gsurv.data.times import show_length
from pyro_gsurv.report import overview
from pyro_gsurv.report.links import Links, Ranker
from pyro_gsurv.report.parts import Options, Parts
from pyro_gsurv.resources import one_thread
from pyro_gsurv.result import Fit
from pyro_gsurv.results import plots
from pyro_gsurv.results.forecast import forecast
from pyro_gsurv.results.interpretation import RATIO_COLUMNS, hazard_ratios

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLES = (
    *("top_links", "new_links", "forecast", "forecast_total", "busiest_pairs", "strengths"),
    *("checks", "burstiness", "prediction", "ranking"),
    *("effects", "shares", "hazards", "hazard_ratios", "embeddings", "parameters"),
)
PLOTS = ("activity", "network", "burstiness", "checks", "prediction", "hazards", "hazard_ratios", "embeddings")
PERIODS = (1 / 24, 1, 7, 28, 364)  # days. Whole days and weeks have the same cycles as the period before.
MIN_PERIODS = 6  # that the log must hold, for the next to be forecast
SIMULATIONS = 2, 20  # of a forecast: for each replicate, and the fewest


@dataclass
class Study(Parts):
    """A fit and its analyses."""

    fit: Fit
    options: Options
    links: Links = field(default_factory=Links)
    check: Check | None = None
    ratios: pd.DataFrame | None = None  # the table `hazard_ratios`, with its features and pieces in words
    period: str = ""  # of the forecast
    images: dict[str, bytes] = field(default_factory=dict)  # the plots, as PNG


@one_thread()  # torch's own threads would spin against the ranker's process
def analyse(fit: Fit, ranker: Ranker, announce: Callable[[str], None] = lambda step: None) -> Study:
    """Describe the log, interpret the fit, check it and forecast with it, and take the links from the `ranker`."""
    if not fit.diagnostics.is_estimate:
        raise ValueError("A report needs a model fitted to events, but this one's parameters are not estimates.")
    study = Study(fit, ranker.options)
    ranker.start(fit.network, fit.context.covariates, fit.posterior.size > 1)
    announce("Summarising the log and the effects")
    _log(study)
    _effects(study)
    draw(study)
    announce(f"Checking the model against {study.options.replicates:,} simulated logs")
    ranker.wait_for_kernels()
    _checks(study)
    announce("Forecasting the next period")
    with study.attempt("forecast", "forecast_total"):
        _forecast(study)
    draw(study)
    announce("Ranking the links by NextContact")
    study.links = ranker.result()
    study.include(study.links)
    draw(study)
    return study


def _log(study: Study) -> None:
    network = study.fit.network
    study.add("burstiness", lambda: burstiness(network), "No pair has the 5 events that burstiness needs.")
    study.tables["busiest_pairs"] = overview.busiest_pairs(network, study.options.top)
    study.plots |= {"activity": partial(overview.activity, network), "network": partial(overview.contacts, network)}


def _effects(study: Study) -> None:
    fit, level = study.fit, study.options.level
    study.add("parameters", lambda: fit.summary(level).reset_index(), "This model has no shared parameters.")
    study.add("effects", lambda: fit.effects(level), "This fit has no feature that varies in the log.")
    if fit.posterior.intensity().is_whole:
        absent = "strengths", "shares", "hazards", "hazard_ratios", "embeddings"
        study.missing |= dict.fromkeys(absent, "This model has none.")
        return
    if fit.posterior.has_habits:
        study.add("strengths", lambda: fit.strengths(level).head(study.options.top))
    else:
        study.missing["strengths"] = "This model has no habits."
    study.add("shares", lambda: fit.shares(level).reset_index())
    study.add("hazards", lambda: fit.hazards(level), "In this model, rates do not depend on earlier events.")
    with study.attempt("hazard_ratios"):
        study.ratios = ratios = hazard_ratios(fit.posterior, level)
        study.add("hazard_ratios", lambda: ratios[RATIO_COLUMNS], "This fit has no feature that varies in the log.")
    study.add("embeddings", fit.embeddings)
    figures: dict[str, Callable[[], Figure]] = {
        "hazards": lambda: plots.hazards(study.tables["hazards"], fit.network.axis.unit_name, level),
        "hazard_ratios": lambda: plots.ratios(ratios, level),
        "embeddings": fit.plot_embeddings,
    }
    study.plots |= {name: plot for name, plot in figures.items() if name in study.tables}


def _checks(study: Study) -> None:
    options = study.options
    with study.attempt("checks"):
        study.check = check = study.fit.check("all", options.replicates, options.seed, max_events=options.max_events)
        study.tables["checks"] = check.table.reset_index()
        defined = [name for name in check.table.index if check.table.loc[name, "verdict"] != "undefined"]
        others = [name for name in defined if name != "burstiness"]
        for plot, names in (("burstiness", set(defined) - set(others)), ("checks", others)):
            if statistics := {name: check.measure.statistics[name] for name in names}:
                study.plots[plot] = replace(check, measure=replace(check.measure, statistics=statistics)).plot


def next_period(fit: Fit) -> tuple[float, str]:
    """The longest usual period of which the log holds several: its raw length, and that in words."""
    line, network = fit.context.timeline, fit.network
    longest = float(network.raw_end - network.raw_start) / MIN_PERIODS
    day = network.axis.per_unit if network.axis.is_datetime else line.day * line.unit
    usual = [days * day for days in PERIODS if 0 < days * day <= longest]
    length = max(usual, default=float(f"{longest:.1g}"))
    if network.tick:
        length = max(round(length / network.tick), 1) * network.tick
    return length, show_length(network.axis, length).removeprefix("1 ")


def _forecast(study: Study) -> None:
    fit, options, network = study.fit, study.options, study.fit.network
    if network.infer_presence:
        raise ValueError("With presence='first_last' every node has left by the log's end, so nothing can follow.")
    length, study.period = next_period(fit)
    horizon = pd.Timedelta(round(length)) if network.axis.is_datetime else length
    simulations = max(SIMULATIONS[0] * options.replicates, SIMULATIONS[1])
    settings = simulations, options.seed, options.max_events, fit.progress
    dyads, total = forecast(fit.posterior, horizon, network, options.level, ("dyad", "total"), *settings)
    if not total["expected"].any():
        raise ValueError("No simulation of the next period had an event. Perhaps nobody is present or watched then.")
    latest = np.count_nonzero(network.time[network.n_past :] > network.raw_end - length)
    study.tables["forecast"] = dyads.head(options.top).assign(period=study.period)
    study.tables["forecast_total"] = total.assign(period=study.period, last_period=latest)


def draw(study: Study) -> None:
    """The plots that have no image yet. Drawing them early fills the time that the second process needs."""
    for name, plot in study.plots.items():
        if name not in study.images:
            image = io.BytesIO()
            plot().savefig(image, format="png", dpi=150)
            study.images[name] = image.getvalue()
