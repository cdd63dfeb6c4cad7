"""Draws the types, durations and weights of a simulation's events, from the history just before them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.compiling import helper
from pyro_gsurv.kernels.references import by_reference
from pyro_gsurv.kernels.state import Schema, State, find_edge, rank
from pyro_gsurv.kernels.statistics import statistic


@by_reference
class Marking(NamedTuple):
    """One value of the marks' parameters. A matrix of coefficients has the intercept's first."""

    type_features: np.ndarray  # of STATISTIC
    type_coefficients: np.ndarray  # (1 + features, types)
    extra_types: float
    length_features: np.ndarray
    length_coefficients: np.ndarray  # (pieces, 1 + types + features), without the types if there is only one
    edges: np.ndarray  # of those pieces
    grid: tuple[float, float, float]  # the `length_tick`, `least_length` and `instant` of the design's marks
    weights: np.ndarray  # (types, sample), or empty
    levels: np.ndarray  # (types,): room to work in
    x: np.ndarray  # likewise, with a column of `length_coefficients` each


@helper
def _one_type(levels: np.ndarray, rng: np.random.Generator) -> int:
    return 1 << rank(levels[:-1], rng.random() * levels[-1])


@helper
def more_draws(mean: float, rng: np.random.Generator) -> int:
    """A Poisson number, given that it is at least one, less that one."""
    # The first comes at a truncated exponential point, and the rest are Poisson.
    draws, left = 0, mean + math.log1p(rng.random() * math.expm1(-mean)) - rng.standard_exponential()
    while left > 0:
        draws, left = draws + 1, left - rng.standard_exponential()
    return draws


@helper
def draw_length(
    schema: Schema, marking: Marking, types: int, time: float, survived: float, rng: np.random.Generator
) -> float:
    """The duration of an event whose features end `marking.x`, given that its hazard has been `survived` so long."""
    x, coefficients, (tick, least, instant) = marking.x, marking.length_coefficients, marking.grid
    x[0] = 1.0
    for k in range(len(x) - 1 - len(marking.length_features)):
        x[1 + k] = (types >> k) & 1
    length, remaining = survived, rng.standard_exponential()
    for piece in range(len(coefficients)):
        predictor, stop = 0.0, marking.edges[piece + 1]
        for f in range(len(x)):
            predictor += coefficients[piece, f] * x[f]
        wait = remaining * math.exp(-predictor)
        if length + wait <= stop:
            length += wait
            break
        if length < stop:
            remaining, length = remaining * (1 - (stop - length) / wait), stop
    length = least + (np.floor(length / tick) * tick if tick else length if length >= instant else 0.0)
    gap = rank(schema.unwatched[0], time - schema.slack)
    return min(length, schema.unwatched[0][gap] - time + least) if gap < len(schema.unwatched[0]) else length


@helper
def mark(schema: Schema, state: State, marking: Marking, events: np.ndarray, rng: np.random.Generator) -> None:
    """Give marks to events that the state has yet to take in. Those whose types are not 0 keep them."""
    levels, coefficients = marking.levels, marking.type_coefficients
    for event in events:
        u, v, time = event.source, event.target, event.time
        edge = find_edge(state.lookup, u, v) if schema.lasts or len(levels) > 1 else -1
        if len(levels) == 1:
            event.types = 1
        elif not event.types:
            for k in range(len(levels)):
                levels[k] = coefficients[0, k]
            for f in range(len(marking.type_features)):
                value = statistic(schema, state, marking.type_features[f], u, v, edge, time)
                for k in range(len(levels) if value else 0):
                    levels[k] += value * coefficients[1 + f, k]
            peak, total = -np.inf, 0.0
            for level in levels:
                peak = max(peak, level)
            for k in range(len(levels)):
                total += math.exp(levels[k] - peak)
                levels[k] = total
            for _ in range(1 + more_draws(marking.extra_types, rng)):
                event.types |= _one_type(levels, rng)
        event.duration, event.weight = 0.0, 1.0
        if schema.lasts:
            x = marking.x[len(marking.x) - len(marking.length_features) :]
            for f in range(len(x)):
                x[f] = statistic(schema, state, marking.length_features[f], u, v, edge, time)
            event.duration = draw_length(schema, marking, event.types, time, 0.0, rng)
        for k in range(len(marking.weights)):
            if (event.types >> k) & 1:
                event.weight = marking.weights[k, int(rng.random() * marking.weights.shape[1])]
