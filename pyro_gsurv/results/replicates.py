"""Networks simulated from the draws, in parallel. A seed gives the same ones on any number of workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History
from pyro_gsurv.process.intensity import Formula, Intensity
from pyro_gsurv.process.simulation import Path, simulate
from pyro_gsurv.resources import parallel
from pyro_gsurv.results.posterior import Posterior

T = TypeVar("T")

MAX_REPLICATES = 1_000_000
# Small simulations travel to a worker together, up to this many events at their cap and this many in number.
EVENTS_PER_JOB, MAX_GROUP = 200_000, 10


def _one(keep: Callable[[Path], T], opening: History, job: tuple[Formula, np.random.SeedSequence]) -> T:
    formula, seed = job
    return keep(simulate(Intensity(formula, opening.context), np.random.default_rng(seed), opening))


def paths(
    posterior: Posterior,
    context: Context,
    picks: Sequence[int],
    keep: Callable[[Path], T],
    seed: int | None,
    progress: bool,
) -> Iterator[T]:
    """One simulation for each picked draw, of which only `keep(path)` leaves the worker."""
    distinct = sorted(set(picks))
    intensities = dict(zip(distinct, posterior.intensities(context, distinct), strict=True))
    opening = History.at_start(context, intensities[distinct[0]].request)
    formulas = (intensities[draw].formula for draw in picks)
    jobs = list(zip(formulas, np.random.SeedSequence(seed).spawn(len(picks)), strict=True))
    group = int(np.clip(EVENTS_PER_JOB // context.max_events, 1, MAX_GROUP))
    return parallel(
        partial(_one, keep, opening), jobs, "Simulating", progress, group=group, in_process=posterior.needs_process
    )


def replicates(
    posterior: Posterior,
    context: Context,
    n: int,
    keep: Callable[[TemporalNetwork], T],
    seed: int | None,
    progress: bool,
) -> Iterator[T]:
    """`keep` of each of `n` networks. They take the draws in a random order, and again if there are too few."""
    if not isinstance(n, int | np.integer) or not 0 < n <= MAX_REPLICATES:
        raise ValueError(f"The number of replicates must be a whole number from 1 to {MAX_REPLICATES:,}, not {n!r}.")
    picks = np.resize(np.random.default_rng(seed).permutation(posterior.size), n).tolist()
    return paths(posterior, context, picks, lambda path: keep(context.decode(*path)), seed, progress)
