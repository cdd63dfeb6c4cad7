"""What the terms say: their hazards, effects and shares, and which of them caused each event."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.design.context import Context
from pyro_gsurv.results.intervals import summarise
from pyro_gsurv.results.likelihood import Observed
from pyro_gsurv.results.parameters import positions
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.terms.term import Ratios, Term

# Each of these draws costs a pass over the events. A mean needs fewer than an interval.
CAUSE_DRAWS, SHARE_DRAWS = 50, 100
EFFECT_COLUMNS = ["term", "effect", "mean", "sd", "low", "high", "ratio"]
RATIO_COLUMNS = ["term", "feature", "piece", "elapsed", "ratio", "ratio_low", "ratio_high"]


def by_term(
    posterior: Posterior, ask: Callable[[Term, Any], Any], with_marks: bool = False
) -> Iterator[tuple[str, list[Any]]]:
    """Each term's name, and its answer in every draw, if it has one. `ask` is also given the first draw's answer."""
    intensities = posterior.intensities()
    for number, name in enumerate(intensities[0].all_names if with_marks else intensities[0].names):
        answers: list[Any] = []
        for intensity in intensities:
            with intensity.weights_in_place():
                answers.append(ask([*intensity.terms, *intensity.marks][number], answers[0] if answers else None))
        if answers[0] is not None:
            yield name, answers


def hazard_curves(posterior: Posterior, level: float) -> pd.DataFrame:
    per_unit, tables = posterior.context.timeline.per_unit, []
    for name, curves in by_term(posterior, lambda term, first: term.curve(first)):
        hazard = np.exp([curve.log_hazard for curve in curves]) * per_unit
        columns = {"term": name, "elapsed": curves[0].elapsed / per_unit} | summarise(hazard, "hazard", level)
        tables.append(pd.DataFrame(columns))
    empty = pd.DataFrame(columns=["term", "elapsed", "hazard", "hazard_low", "hazard_high"])
    return pd.concat(tables or [empty], ignore_index=True)


def hazard_ratios(posterior: Posterior, level: float) -> pd.DataFrame:
    """The `RATIO_COLUMNS`, and for plots and reports the feature's ``label`` and the piece's ``wait`` in words."""
    design, line, tables = posterior.context.design, posterior.context.timeline, []
    for name, draws in by_term(posterior, lambda term, first: term.ratios(first)):
        statistics, edges = draws[0].statistics, draws[0].edges
        pieces = {"piece": ["any"], "elapsed": [np.nan], "wait": ["any"]}
        if len(edges):
            cuts, shown = edges[1:] if draws[0].fades else edges[1:-1], slice(len(edges) - 1)
            pieces = {
                "piece": line.piece_names(cuts)[shown],
                "elapsed": np.sqrt(edges[:-1] * edges[1:]) / line.per_unit,
                "wait": line.piece_spans(cuts)[shown],
            }
        features = {
            "term": draws[0].parts or name,
            "feature": [design.name_of(statistic) for statistic in statistics],
            "label": _words(posterior.context, draws[0]),
        }
        logs = np.stack([ratios.logs.ravel() for ratios in draws])
        columns = summarise(np.exp(logs), "ratio", level)
        columns["ratio"] = np.exp(np.median(logs, 0))  # so that its inverse is the ratio of a decrease
        tables.append(pd.DataFrame(features).merge(pd.DataFrame(pieces), how="cross").assign(**columns))
    return pd.concat(tables or [pd.DataFrame(columns=[*RATIO_COLUMNS, "label", "wait"])], ignore_index=True)


def _words(context: Context, ratios: Ratios) -> list[str]:
    statistics = map(context.design.statistic, ratios.statistics)
    return [one.words(context.timeline.describe, context.risk.directed, ratios.of_node) for one in statistics]


def effects(posterior: Posterior, level: float) -> pd.DataFrame:
    tables = []
    for name, draws in by_term(posterior, lambda term, first: term.ratios(first), with_marks=True):
        words = _words(posterior.context, draws[0])
        logs = np.stack([ratios.overall for ratios in draws])
        mean, low, high = summarise(logs, "", level).values()
        sd = logs.std(0, ddof=1) if len(logs) > 1 else np.nan
        tables.append(
            pd.DataFrame(
                dict(
                    zip(EFFECT_COLUMNS, (draws[0].parts or name, words, mean, sd, low, high, np.exp(mean)), strict=True)
                )
            )
        )
    return pd.concat(tables or [pd.DataFrame(columns=EFFECT_COLUMNS)], ignore_index=True)


def shares(window: Observed, level: float, progress: bool) -> pd.DataFrame:
    if not len(window.table.events):
        raise ValueError("This fit has no training events to share out. Use explain() on a network instead.")
    draws = window.each(lambda one: window.roughly(one).causes(window.table.whole).mean(0), "Shares", progress)
    return pd.DataFrame(summarise(draws, "share", level), pd.Index(window.intensities[0].names, name="term"))


def explain(window: Observed, mean_gap: float) -> pd.DataFrame:
    context, view, intensities = window.context, window.table.whole, window.intensities
    line, names = context.timeline, intensities[0].names
    causes = sum(one.causes(view) for one in intensities) / len(intensities)
    rate = sum(one.rate(view).numpy() for one in intensities) / len(intensities)
    return pd.DataFrame(
        {
            "source": context.risk.labels[view.source].infer_objects(),
            "target": context.risk.labels[view.target].infer_objects(),
            "time": line.axis.decode(line.decode(view.time)),
            "intensity": rate * line.per_unit,
            "surprise": -np.log2(-np.expm1(-rate * mean_gap)),
            "cause": np.array(names)[np.argmax(causes, 1)],
        }
        | dict(zip(names, np.transpose(causes), strict=True))
    )


def embeddings(posterior: Posterior) -> pd.DataFrame:
    draws, risk = positions(posterior), posterior.context.risk
    if draws is None:
        raise ValueError("This model has no embeddings.")
    table = pd.DataFrame(draws.mean(0), columns=[f"z{k + 1}" for k in range(draws.shape[2])])
    table.insert(0, "node", risk.labels)
    if risk.bipartite:
        table.insert(1, "side", np.array(["source", "target"])[risk.side])
    return table.assign(sd=np.sqrt(draws.var(0, ddof=1).sum(1)) if len(draws) > 1 else np.nan)
