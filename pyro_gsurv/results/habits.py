"""Strengths, activities and the calendar, as tables with dates and intervals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from pyro_gsurv.checks import require_level
from pyro_gsurv.design.context import Context
from pyro_gsurv.models.latent import WEEKDAYS
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.results.interpretation import by_term
from pyro_gsurv.results.intervals import summarise
from pyro_gsurv.results.likelihood import Observed
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.terms.term import Term

DRAWS = 20  # each costs a pass over the events, and most of the doubt is in the counts themselves
LOG_WEIGHTS = (-10.0, 7.0)  # the range of a prior's weight: from none, to a thousand times the log's own
CALENDAR_COLUMNS = ["term", "part", "label", "start", "end", "factor", "factor_low", "factor_high"]


def _per_draw(window: Observed, count: Callable[[Intensity], np.ndarray], label: str, progress: bool) -> np.ndarray:
    if window.intensities[0].setting.habit is None:
        raise ValueError(f"This model has no habits, and so no {label.lower()}. gs.MultiClock() has them.")
    if not len(window.table.events):
        raise ValueError(f"This fit has no training events to take {label.lower()} from.")
    return window.each(lambda one: count(window.roughly(one)), label, progress)


def _prior_weight(counts: np.ndarray, expected: np.ndarray) -> float:
    """The likeliest q, if each count is Poisson around a gamma of shape ``q * expected`` and rate q.

    Cells without a count add only their expectations, and those sum to the counts' total. So they need not be listed.
    """

    def loss(log_weight: float) -> float:
        weight = np.exp(log_weight)
        own = special.gammaln(weight * expected + counts) - special.gammaln(weight * expected)
        return counts.sum() * (np.log1p(weight) + weight * np.log1p(1 / weight)) - own.sum()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=LOG_WEIGHTS).x))


def _rates(counts: np.ndarray, expected: np.ndarray, length: np.ndarray, name: str, level: float) -> dict[str, Any]:
    """Posterior rates, from each draw's counts and what was expected of them. The draws' spread widens the gamma."""
    require_level(level)
    expected = np.maximum(expected, np.finfo(float).tiny ** 0.5)
    weight = _prior_weight(counts.mean(0), expected.mean(0))
    shapes = counts + weight * expected
    shape = shapes.mean(0)
    widening = 1 + shapes.var(0) / shape
    tails = [[(1 - level) / 2], [(1 + level) / 2]]
    bounds = special.gammaincinv(shape / widening, tails) * widening * (1 if len(counts) > 1 else np.nan)
    values = shape, np.minimum(bounds[0], shape), np.maximum(bounds[1], shape)
    return {name + end: value / (1 + weight) / length for end, value in zip(("", "_low", "_high"), values, strict=True)}


def strengths(window: Observed, level: float, progress: bool) -> pd.DataFrame:
    context, view = window.context, window.table.whole
    risk, line = context.risk, context.timeline
    keys, first, dyad = np.unique(risk.key(view.source, view.target), return_index=True, return_inverse=True)

    def count(intensity: Intensity) -> np.ndarray:
        """Each dyad's unprompted events, and how many its nodes' would be if the base rate alone shared them out."""
        habit, unprompted = intensity.setting.habit, intensity.habitual(view)
        of_nodes = np.zeros(len(risk))
        for _, nodes, parts in habit.attributed(unprompted):
            of_nodes += np.bincount(nodes.numpy(), parts.sum(1).numpy(), len(risk))
        ends = (view.source,) if risk.directed else (view.source, view.target)
        base = sum(of_nodes[nodes] * habit.base_shares(view, role).numpy() for role, nodes in enumerate(ends))
        base = np.where((view.source == view.target) & (not risk.directed), base / 2, base)
        return np.stack([np.bincount(dyad, unprompted.weights.numpy()), base[first]])

    counts = _per_draw(window, count, "Strengths", progress)
    source, target = risk.split_key(keys)
    available = view.context.availability
    row, low, high = available.dyad_parts(source, target, context.start, context.end)
    length = np.bincount(row, available.watched_length(low, high), len(keys)) / line.per_unit
    table = {
        "source": risk.labels[source].infer_objects(),
        "target": risk.labels[target].infer_objects(),
        "events": np.bincount(dyad),
        **_rates(counts[:, 0], counts[:, 1], length, "strength", level),
        "base": counts[:, 1].mean(0) / length,
    }
    return pd.DataFrame(table).sort_values("strength", ascending=False, ignore_index=True, kind="stable")


def _edges(context: Context) -> np.ndarray:
    """Of the trend's pieces, within the training window."""
    return np.array([context.start, *context.timeline.trend_cuts, context.end]).clip(context.start, context.end)


def _dates(context: Context, time: np.ndarray) -> pd.Index:
    line = context.timeline
    return line.axis.decode(line.decode(time))


def activities(window: Observed, level: float, progress: bool) -> pd.DataFrame:
    context, view = window.context, window.table.whole
    risk, line, edges = context.risk, context.timeline, _edges(context)
    shape, period = (len(risk), len(edges) - 1), line.pieces(line.bins(view.time))
    available, (nodes, periods) = view.context.availability, np.indices(shape).reshape(2, -1)
    cell, low, high = available.node_parts(0, nodes, edges[periods], edges[periods + 1])

    def by_cell(lengths: np.ndarray) -> np.ndarray:
        return np.bincount(cell, lengths, len(nodes)).reshape(shape)

    def count(intensity: Intensity) -> np.ndarray:
        """Each node's unprompted acts by period, and how the calendar alone would share them out."""
        habit, counts = intensity.setting.habit, np.zeros(shape)
        for rows, actors, parts in habit.attributed(intensity.unprompted(view)):
            np.add.at(counts, (actors.numpy(), period[rows.numpy()]), parts.sum(1).numpy())
        exposure = by_cell((habit.exposure().at(high) - habit.exposure().at(low)).numpy())
        pace = counts.sum(1, keepdims=True) / np.maximum(exposure.sum(1, keepdims=True), np.finfo(float).tiny)
        return np.stack([counts, pace * exposure])

    watched = by_cell(available.watched_length(low, high))
    node, piece = np.nonzero(watched > 0)
    counts = _per_draw(window, count, "Activities", progress)[:, :, node, piece]
    length = watched[node, piece] / line.per_unit
    table = {
        "node": risk.labels[node].infer_objects(),
        "start": _dates(context, edges[piece]),
        "end": _dates(context, edges[piece + 1]),
    }
    return pd.DataFrame(table | _rates(counts[:, 0], counts[:, 1], length, "activity", level))


def _log_factors(term: Term, first: Any) -> dict[str, np.ndarray] | None:
    if term.calendar is None:
        return None
    parts = {"trend": term.calendar.trend, "weekday": term.calendar.weekly, "hour": term.calendar.daily}
    return {name: part.numpy() for name, part in parts.items() if part is not None} or None


def calendar(posterior: Posterior, level: float) -> pd.DataFrame:
    context, tables = posterior.context, []
    edges = _dates(context, _edges(context))
    labels: dict[str, dict[str, Any]] = {
        "trend": {"label": [str(number) for number in range(1, len(edges))], "start": edges[:-1], "end": edges[1:]},
        "weekday": {"label": [f"day {number}" for number in range(1, 8)] if context.timeline.day else WEEKDAYS},
        "hour": {"label": [f"{hour}/24" if context.timeline.day else f"{hour:02d}:00" for hour in range(24)]},
    }
    for name, draws in by_term(posterior, _log_factors):
        for part in draws[0]:
            factors = np.exp([draw[part] for draw in draws])
            relative = summarise(factors / factors.mean(1, keepdims=True), "factor", level)
            tables.append(pd.DataFrame({"term": name, "part": part} | labels[part] | relative))
    return pd.concat(tables or [pd.DataFrame()], ignore_index=True).reindex(columns=CALENDAR_COLUMNS)
