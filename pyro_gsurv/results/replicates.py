"""Networks simulated from the draws, in parallel. A seed gives the same ones on any number of workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History
from pyro_gsurv.process.given import Given
from pyro_gsurv.process.intensity import Formula, Intensity
from pyro_gsurv.process.simulation import Path, opening_of, simulate
from pyro_gsurv.resources import parallel
from pyro_gsurv.results.posterior import Posterior

T = TypeVar("T")

MAX_REPLICATES = 1_000_000
# Small simulations travel to a worker together, up to this many events at their cap and this many in number.
EVENTS_PER_JOB, MAX_GROUP = 200_000, 10


class CapError(RuntimeError):
    """A simulation passed its cap, where a result needs all of them whole."""


def _one(
    keep: Callable[[Path], T], opening: History, given: Given | None, job: tuple[Formula, np.random.SeedSequence]
) -> T:
    formula, seed = job
    return keep(simulate(Intensity(formula, opening.context), np.random.default_rng(seed), opening, given))


def paths(
    posterior: Posterior,
    context: Context,
    picks: Sequence[int],
    keep: Callable[[Path], T],
    seed: int | None,
    progress: bool,
    log: np.ndarray | None = None,
) -> Iterator[T]:
    """One simulation for each picked draw, of which only `keep(path)` leaves the worker.

    With the window's events as `log`, a model that has habits is given that log's.
    """
    distinct = sorted(set(picks))
    intensities = dict(zip(distinct, posterior.intensities(context, distinct), strict=True))
    opening = opening_of(intensities[distinct[0]])
    given = None if log is None else Given.of(intensities[distinct[0]], log)
    formulas = (intensities[draw].formula for draw in picks)
    jobs = list(zip(formulas, np.random.SeedSequence(seed).spawn(len(picks)), strict=True))
    group = int(np.clip(EVENTS_PER_JOB // context.max_events, 1, MAX_GROUP))
    one = partial(_one, keep, opening, given)
    return parallel(one, jobs, "Simulating", progress, group=group, in_process=posterior.needs_process)


def given_words(context: Context, given_habits: bool) -> str:
    """What replicates in this context know of the log."""
    if given_habits:
        return (
            "The replicates were given the fitted parameters, and this log's own activities and strengths. That makes "
            "the check lenient, above all on counts and on who is busy."
        )
    earlier = len(context.window.past)
    past = f"the {earlier:,} events before this window" if earlier else "no event of the log"
    return f"The replicates were given the model's parameters, and {past}."


def replicates(
    posterior: Posterior,
    context: Context,
    n: int,
    keep: Callable[[TemporalNetwork], T],
    seed: int | None,
    progress: bool,
    log: np.ndarray | None = None,
) -> Iterator[T]:
    """`keep` of each of `n` networks. They take the draws in a random order, and again if there are too few."""
    picks = _picks(posterior, n, seed)
    return paths(
        posterior,
        context,
        picks,
        lambda path: keep(path.context.decode(path.events, path.capped_at)),
        seed,
        progress,
        log,
    )


def whole_logs(
    posterior: Posterior,
    context: Context,
    n: int,
    keep: Callable[[np.ndarray], T],
    seed: int,
    progress: bool,
    log: np.ndarray | None,
) -> Iterator[T]:
    """As `replicates`, but of their events in model time, for a result that a capped one would make wrong."""
    if posterior.intensity().is_ordinal:
        raise ValueError("An ordinal fit says nothing about when events happen. Fit it again with ordinal=False.")
    return paths(posterior, context, _picks(posterior, n, seed), lambda path: keep(whole(path)), seed, progress, log)


def whole(path: Path) -> np.ndarray:
    """Its events, unless it was capped."""
    if path.capped_at is not None:
        raise CapError(
            f"A simulation passed the cap of {path.context.max_events:,} events, so no result would be right. "
            "Ask about a shorter time, or raise max_events=; if it persists, the model runs away."
        )
    return path.events


def _picks(posterior: Posterior, n: int, seed: int | None) -> list[int]:
    if not isinstance(n, int | np.integer) or not 0 < n <= MAX_REPLICATES:
        raise ValueError(f"The number of replicates must be a whole number from 1 to {MAX_REPLICATES:,}, not {n!r}.")
    return np.resize(np.random.default_rng(seed).permutation(posterior.size), n).tolist()
