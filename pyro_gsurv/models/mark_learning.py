"""Learns from training data what a design knows of the events' marks."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from pyro_gsurv.data import TemporalNetwork, find_tick
from pyro_gsurv.data.events import has_types
from pyro_gsurv.data.lasting import rests_a_tick
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.marks import MarkDesign
from pyro_gsurv.design.timeline import Timeline

SMOOTHING = 0.5  # events that are added to each count, so that none is 0
# Cuts are quantiles of the durations. They crowd at the top, as the few longest events hold much of the time.
CUT_LEVELS = (0.02, 0.07, 0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85, 0.92, 0.96, 0.985, 0.995)
EVENTS_PER_PIECE = 15  # which give its hazard to a quarter
WEIGHT_SAMPLE = 2000
WEIGHT_BITS = 42  # of the 52 that a float has, so that sums stay exact up to a thousand times the log's


def kinds_of_marks(network: TemporalNetwork, line: Timeline) -> MarkDesign:
    """What it takes to read a network's marks in model time."""
    fields: dict[str, Any] = {"types": network.types, "lasts": network.duration is not None}
    if network.are_runs:
        fields |= {"least_length": line.tick, "length_tick": line.tick, "rest": line.tick * rests_a_tick(network)}
    if network.weight is not None:
        step = 2.0 ** (math.frexp(network.weight.sum())[1] - WEIGHT_BITS)
        fields |= {"weights": np.ones((1, 1)), "weight_step": step}
    return MarkDesign(**fields)


def learn_marks(context: Context, events: np.ndarray, network: TemporalNetwork) -> MarkDesign:
    """From a context that has the `kinds_of_marks`, and the network's events in its window."""
    marks = context.design.marks
    of_type = has_types(events["types"], len(marks.types) or 1)
    if marks.has_types:
        counts, extra = of_type.sum(0) + SMOOTHING, of_type.sum() - len(events) + SMOOTHING
        marks = dataclasses.replace(marks, shares=tuple(counts / counts.sum()), extra_types=2 * extra / len(events))
    if marks.weights is not None:
        levels = (np.arange(WEIGHT_SAMPLE) + 0.5) / WEIGHT_SAMPLE
        samples = (events["weight"][own] if own.any() else events["weight"] for own in of_type.T)
        weights = np.array([np.quantile(sample, levels, method="inverted_cdf") for sample in samples])
        marks = dataclasses.replace(marks, weights=weights, extra_types=0.0)
    if network.duration is None:
        return marks
    duration, is_censored = context.censored(events)
    ended = network.duration[network.n_past :][~is_censored]
    if not len(ended):
        raise ValueError("No event ends within the watched time, so durations cannot be learned. Check duration=.")
    return _with_hazard(_with_grid(marks, ended, context.timeline.unit), duration, is_censored)


def _with_grid(marks: MarkDesign, raw: np.ndarray, unit: float) -> MarkDesign:
    positive = raw[raw > 0]
    if not len(positive):
        raise ValueError("Every duration is 0, so there is nothing to learn of them. Leave out duration=.")
    tick = marks.length_tick or find_tick(np.append(raw, 0)) / unit
    instant = positive.min() / unit if not tick and len(positive) < len(raw) else 0.0
    return dataclasses.replace(marks, length_tick=tick, instant=instant, typical_length=np.median(positive) / unit)


def _with_hazard(marks: MarkDesign, duration: np.ndarray, is_censored: np.ndarray) -> MarkDesign:
    """Its cuts, and the ends per unit of time in each piece."""
    waited, step = marks.waited(duration, is_censored), marks.length_tick or marks.instant
    ended = waited[~is_censored]
    positive = np.sort(ended[ended > 0])
    ranks = np.unique(np.array(CUT_LEVELS) * len(positive) // EVENTS_PER_PIECE).astype(np.int64) * EVENTS_PER_PIECE
    ranks = ranks[(ranks > 0) & (ranks <= len(positive) - EVENTS_PER_PIECE)]
    cuts = np.r_[positive[ranks] if marks.length_tick else (positive[ranks - 1] + positive[ranks]) / 2, step]
    cuts = np.unique(cuts if step and len(positive) < len(ended) else cuts[:-1])
    edges = np.r_[0.0, cuts, np.inf]
    waited = waited + ~is_censored * (marks.length_tick or marks.instant * (waited == 0)) / 2
    ends = np.bincount(np.searchsorted(cuts, waited[~is_censored]), minlength=len(cuts) + 1) + SMOOTHING
    time = np.diff([np.minimum(waited, edge).sum() for edge in edges]) + SMOOTHING * (step or waited.mean())
    return dataclasses.replace(marks, length_cuts=tuple(cuts.tolist()), length_logs=tuple(np.log(ends / time).tolist()))
