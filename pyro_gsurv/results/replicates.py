"""Networks simulated from the draws, in parallel. A seed gives the same ones on any number of workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.process.simulation import Path, opening_history, simulate
from pyro_gsurv.resources import parallel
from pyro_gsurv.results.posterior import Posterior

T = TypeVar("T")


def window_of(
    fitted: Posterior, history: TemporalNetwork | None, start: Any, end: Any, max_events: int | None
) -> tuple[Posterior, Context]:
    """The draws and the context for a simulation. `start` and `end` are raw times or None."""
    posterior = fitted if history is None else fitted.including(history)
    context, line = posterior.context, posterior.context.timeline
    if history is not None:
        if end is None:
            raise ValueError("To continue a history, say until when with end=.")
        log = context.encode(history)
        past = log if start is None else log[: np.searchsorted(history.time, start)]
        context = context.over(history.raw_end if start is None else start, end, past)
        if start is None:  # the history's last instant was observed, even if nothing happened in it
            context = context.replace(
                start=max(
                    context.start, min(context.over(history.raw_start, history.raw_end, log[:0]).end, context.end)
                )
            )
    elif start is not None:
        context = context.over(start, line.decode(context.end).item() if end is None else end, context.past[:0])
    elif end is not None:
        context = context.replace(end=max(context.start, context.over(end, end, context.past[:0]).end))
    if context.end <= context.start:
        raise ValueError(
            "There is no time to simulate in. Give an end= after the start, or after the end of the history."
        )
    if max_events is None:
        longer = (context.end - context.start) / (fitted.context.end - fitted.context.start)
        max_events = math.ceil(fitted.context.max_events * max(1.0, longer))
    if not isinstance(max_events, int | np.integer) or not 0 < max_events < 2**28:
        raise ValueError(f"The cap must be a whole number from 1 to {2**28:,}, not {max_events!r}. Set max_events=.")
    return posterior, context if max_events == context.max_events else context.replace(max_events=int(max_events))


def _one(keep: Callable[[Path], T], job: tuple[Intensity, np.random.SeedSequence]) -> T:
    return keep(simulate(job[0], np.random.default_rng(job[1])))


def paths(intensities: list[Intensity], keep: Callable[[Path], T], seed: int | None, progress: bool) -> Iterator[T]:
    """One simulation for each intensity, of which only `keep(path)` leaves the worker."""
    context, seeds = intensities[0].context, np.random.SeedSequence(seed).spawn(len(intensities))
    opening_history(context, intensities[0].request)  # once here, rather than in every thread
    group = int(np.clip(200_000 // context.max_events, 1, 10))
    return parallel(
        partial(_one, keep), list(zip(intensities, seeds, strict=True)), "Simulating", progress, group=group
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
    if not isinstance(n, int | np.integer) or not 0 < n <= 1_000_000:
        raise ValueError(f"The number of replicates must be a whole number from 1 to 1,000,000, not {n!r}.")
    picks = np.resize(np.random.default_rng(seed).permutation(posterior.size), n).tolist()
    intensities = [posterior.intensity(draw, context) for draw in picks]
    return paths(intensities, lambda path: keep(context.decode(*path)), seed, progress)
