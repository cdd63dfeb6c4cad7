"""A report's links and its test of prediction. They are `NextContact`'s, so they need not wait for the main fit."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from pyro_gsurv import fitting
from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.evaluation import Evaluation, evaluate
from pyro_gsurv.inference.diagnostics import ConvergenceWarning
from pyro_gsurv.kernels import caching, piecewise, thinning
from pyro_gsurv.models.next_contact import NextContact
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.report.background import Background
from pyro_gsurv.report.parts import Options, Parts
from pyro_gsurv.resources import available_memory, has_second_worker, one_thread
from pyro_gsurv.result import Fit
from pyro_gsurv.statistics.columns import Column
from pyro_gsurv.statistics.covariates import Learned
from pyro_gsurv.terms.base import ConstantRate

TRAINING_SHARE = 0.7
RANKED_SCORES = 6_000_000
"""Ranking costs one score per event and node, so it takes a sample of the events that stays near this many."""
RANKED_EVENTS = (200, 5000)  # the fewest and the most
UNDIRECTED_COST = 20  # of a score or a probability, for which every node then weighs its own neighbours

MIN_APART = 1500  # events. With fewer, the work takes no longer than a second process takes to start.
EVENT_BYTES, PROCESS_BYTES = 20_000, 2e9  # what the two processes take together, with room to spare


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
class Links(Parts):
    fit: Fit | None = None  # to the whole log
    prediction: Prediction | None = None
    warned: list[Warning | str] = field(default_factory=list)


class Ranker:
    """Works out the `Links`, in a second process if that saves time. Leaving its `with` block stops that process."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._background: Background[Links] | None = None
        self._result: Callable[[], Links] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._background is not None:
            self._background.stop()

    def start(self, network: TemporalNetwork, covariates: Sequence[Column], has_intervals: bool) -> None:
        """Unless it has started."""
        if self._result is not None:
            return
        self._result = work = partial(_links, network, covariates, "svi" if has_intervals else "map", self.options)
        has_room = PROCESS_BYTES + EVENT_BYTES * len(network) < available_memory()
        if len(network) >= MIN_APART and has_room and has_second_worker():
            self._background = Background(work, _compile_ahead)
            self._result = self._background.result

    def wait_for_kernels(self) -> None:
        """Rather than compile the simulation in both processes."""
        if self._background is not None and caching.is_missing(thinning.proceed):
            self._background.wait_until_prepared()

    def result(self) -> Links:
        assert self._result is not None
        links = self._result()
        for warning in links.warned:
            warnings.warn(warning, stacklevel=2)
        return links


def _compile_ahead() -> None:
    """In a first run: what the first process needs last, and then finds in the cache."""
    if caching.is_missing(thinning.proceed):
        piecewise.compile_ahead()
        NetworkProcess([ConstantRate(0.0)], Context(RiskSet.of([0, 1]), end=1.0)).sample()


def _links(network: TemporalNetwork, covariates: Sequence[Column], method: str, options: Options) -> Links:
    links, top, level = Links(), options.top, options.level
    with warnings.catch_warnings(record=True) as caught, one_thread():
        warnings.simplefilter("always", UserWarning)
        with links.attempt("top_links", "new_links"):
            links.fit = fit = _fit(network, covariates, method, options.seed)
            links.add("top_links", lambda: fit.top_links(top, level=level), "No pair is at risk after the log's end.")
            links.add(
                "new_links",
                lambda: fit.top_links(top, new=True, level=level),
                "Every pair that is at risk after the log's end has already had an event.",
            )
        with links.attempt("prediction", "ranking"):
            if not options.held_out:
                raise ValueError("The test on held-out events was switched off.")
            links.prediction = found = _predict(network, covariates, options.seed)
            links.tables["prediction"] = found.pairs.table.reset_index()
            links.tables["ranking"] = found.ranks.table.reset_index()
            links.plots["prediction"] = found.pairs.plot
    links.warned = [one.message for one in caught]
    return links


def _fit(network: TemporalNetwork, covariates: Sequence[Column], method: str, seed: int) -> Fit:
    with warnings.catch_warnings():  # it would read as a warning about the main fit
        warnings.simplefilter("ignore", ConvergenceWarning)
        fit = fitting.fit(NextContact(), network, method, seed, covariates=[Learned(covariates, ())], progress=False)
    if not fit.converged:
        message = "A fit of NextContact, which ranks the links, has not converged."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return fit


def _predict(network: TemporalNetwork, covariates: Sequence[Column], seed: int) -> Prediction:
    try:
        train, test = network.split(TRAINING_SHARE)
        enough = train.time[train.n_past] < train.time[-1]
    except ValueError:
        enough = False
    if not enough:
        raise ValueError("The log has too few distinct times to be cut into an earlier and a later part.")
    early = _fit(train, covariates, "map", seed)
    cost = len(network.nodes) * (1 if network.directed else UNDIRECTED_COST)
    sample = int(np.clip(RANKED_SCORES // cost, *RANKED_EVENTS))
    is_cheap = network.directed or cost * len(np.unique(test.time[test.n_past :])) <= 3 * RANKED_SCORES
    pairs = evaluate(early, test, network, "paper", seed, score="probability" if is_cheap else "share")
    ranks = evaluate(early, test, network, "ranking", seed, max_events=sample)
    return Prediction(early.name, train, test, early.converged, pairs, ranks)
