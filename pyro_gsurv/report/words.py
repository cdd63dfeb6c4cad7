"""What a report says in words. Every sentence about a result is chosen by that result."""

from __future__ import annotations

import math
from collections.abc import Sequence

import pandas as pd

from pyro_gsurv.report.study import Prediction, Study

MODELS = {
    "MultiClock": "Nodes act out of habit, each at its own pace and with its own partners. On top of that, an event "
    "can prompt others for a while.",
    "MarkovPWC": "Each pair has a base rate of contact, and its rate also depends on how long ago its own last "
    "event was.",
    "EdgePoisson": "Each pair has a rate of contact of its own, which earlier events do not change.",
    "REM": "Each pair's rate of contact is multiplied by a factor for each term of a formula.",
    "DyNAM": "One formula says when a node acts, and another whom it then picks.",
    "NextContact": "Small neural networks say when a node acts and whom it then picks, from what has happened so far.",
}
METHODS = {
    "map": "MAP, which looks for the single most probable value of every parameter",
    "svi": "variational inference (SVI), which approximates the range of parameter values that fit the data",
    "nuts": "Markov chain Monte Carlo (NUTS), which samples the parameter values that fit the data",
    "draws": "a sampler of the user's own choosing",
}
STATISTICS = {
    "burstiness": "How unevenly a pair's events are spaced",
    "node_burstiness": "How unevenly a node's events are spaced",
    "corrected_burstiness": "A pair's burstiness, corrected for having few events",
    "memory": "Whether a pair's long gaps follow long gaps",
    "gaps": "The time between a pair's events",
    "events_over_time": "Events in each of 40 equal periods",
    "events": "The number of events",
    "dyads": "The number of pairs with an event",
    "degrees": "How many others a node has contact with",
    "reciprocity": "The share of pairs whose target has also contacted the source",
    "busy_dyads": "Events on the 50 pairs that are busiest in the log",
    "motifs": "Patterns of three events in quick succession, such as a message, its answer and another",
    "triangles": "Sets of three nodes that have all had contact",
    "runs": "How many ticks of the clock in a row a pair has events",
    "types": "The events of each type",
    "type_pairs": "How often each type follows each, between the same two nodes",
    "durations": "How long events last",
}
BASELINES = {
    "Recency": "Picks whoever the source had contact with most recently",
    "Preferential attachment": "Picks whoever has had the most distinct contacts",
    "Random": "Guesses",
}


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
        f"Intervals are {100 * study.level:g}% credible intervals: if the model is right, the true value lies inside "
        "with about that probability."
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


def burstiness(study: Study) -> str:
    if study.check is None:
        return "Burstiness could not be checked."
    row = study.check.table.loc["burstiness"]
    if row["verdict"] == "undefined":
        return "Burstiness cannot be measured, because no pair has 5 events or more."
    values = f"The median pair's burstiness is {row['observed']:.2f} in the log"
    if math.isnan(row["median"]):
        values += ", and could not be measured in any simulated log."
    else:
        values += f" and {row['median']:.2f} in a typical simulated log."
    if row["verdict"] == "inconclusive":
        return f"The burstiness check is inconclusive. {values}"
    if row["verdict"] == "not rejected":
        return f"The burstiness check does not reject the model (p = {row['p']:.3g}). {values}"
    text = f"The model does not reproduce the log's burstiness: the check rejects it (p = {row['p']:.3g}). {values}"
    if row["observed"] > row["high"]:
        return f"{text} The log is burstier than the model."
    if row["observed"] < row["low"]:
        return f"{text} The model is burstier than the log."
    return text + " The test compares all the pairs, and not just the median one." * (not math.isnan(row["median"]))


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
    if (found := study.prediction) is None:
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
