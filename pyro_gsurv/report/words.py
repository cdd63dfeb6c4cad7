"""What a report says in words. Every sentence about a result is chosen by that result."""

from __future__ import annotations

import math
from collections.abc import Sequence

import pandas as pd

from pyro_gsurv.report.links import Prediction
from pyro_gsurv.report.study import Study


def number(value: float) -> str:
    """Three significant digits, or the whole number if it has more."""
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e12 else f"{value:#.3g}" if value else "0"


def percent(share: float) -> str:
    """A percentage that is never rounded to 0 or to 100."""
    if math.isnan(share):
        return "–"
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def has_formula(study: Study) -> bool:
    return "effects" in study.tables and study.fit.posterior.intensity().is_whole


def intervals(study: Study) -> str:
    report = study.fit.diagnostics
    if study.fit.posterior.size == 1:
        return "This fit (MAP) is one best guess, so it has no intervals: nothing here says how sure its estimates are."
    text = (
        f"Intervals are {100 * study.options.level:g}% credible intervals: if the model is right, the true value lies "
        "inside with about that probability."
    )
    if report.widening is not None:
        text += " Those of the effects are widened for the dependence among one pair's events."
    elif has_formula(study):
        text += " They take all events for independent evidence, which tends to make them too narrow."
    elif report.method == "svi" and not report.refined:
        text += " They come from an approximation (SVI), which tends to make them too narrow."
    if diverged := sum(report.diverged):
        text += f" The sampler diverged on {diverged:,} of {len(report.diverged):,} draws, which can bias them."
    return text


def convergence(study: Study) -> str:
    if not study.fit.converged:
        return "The fit has not converged, so its estimates, checks and links may be wrong. Do not publish them."
    return "The fit converged. That concerns the computation, and does not show that the model suits the data."


def reliability(study: Study) -> list[str]:
    return [convergence(study), checks(study), prediction(study)]


def checks(study: Study) -> str:
    if study.check is None:
        return "The model could not be checked against simulated logs."
    verdicts = study.check.table["verdict"]
    rejected = [name.replace("_", " ") for name in verdicts.index[verdicts == "rejected"]]
    tested = len(rejected) + (verdicts == "not rejected").sum()
    if rejected:
        text = f"The model is rejected on {len(rejected)} of the {tested} statistics tested: {listed(rejected)}."
    elif tested:
        text = f"The model is rejected on none of the {tested} statistics tested."
    else:
        text = "No statistic could be tested."
    if tested and (rest := len(verdicts) - tested):
        text += f" Another {rest} could not be tested."
    return text


def held_out(found: Prediction) -> str:
    return (
        f"These figures come from another fit of {found.name}, by MAP, which saw only the first {len(found.train):,} "
        f"events (up to {found.train.end}). It was tested on the other {len(found.test):,}. Each prediction used the "
        "events before its own time, with no refitting. All other results come from fits to the whole log."
    )


def prediction(study: Study) -> str:
    if (found := study.links.prediction) is None:
        return "Link prediction was not tested."
    parts = [
        _against(found.pairs.table["auc"], found.name, "AUC"),
        _against(found.ranks.table["mrr"], found.name, "mean reciprocal rank"),
    ]
    text = f"On held-out events, {found.name}'s {parts[0]}. Its {parts[1]}."
    ranks = found.ranks.table
    if abs(ranks["mrr"][found.name] - ranks["mrr"].drop(found.name).max()) < ranks["mrr_se"][found.name]:
        text += " Those two differ by less than its standard error."
    if (size := found.pairs.n_events) < 200:
        text += f" With only {size} test event{'s' * (size != 1)}, these figures could differ much by chance."
    return text + " The fit behind them has not converged." * (not found.converged)


def _against(scores: pd.Series, model: str, measure: str) -> str:
    best = scores.drop(model).idxmax()
    own, other = f"{scores[model]:.3f}", f"{scores[best]:.3f}"
    side = "level with" if own == other else "above" if scores[model] > scores[best] else "below"
    return f"{measure} is {own}, {side} the best baseline's {other} ({best.lower()})"
