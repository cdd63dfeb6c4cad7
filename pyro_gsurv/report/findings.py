"""What was found, in a few sentences. Each is chosen by its result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pyro_gsurv import style
from pyro_gsurv.report.study import Study
from pyro_gsurv.report.words import has_formula, listed, number, percent

CLEAREST = 3  # effects of a formula
LABEL_LETTERS = 80  # enough for any address


def of(study: Study) -> dict[str, str]:
    """By the name of the report's section that has the evidence."""
    finders = {"burstiness": burstiness, "effects": causes, "bonds": bonds, "links": next_link, "forecast": forecast}
    return {name: text for name, finder in finders.items() if (text := finder(study))}


def _pair(study: Study, row: Any) -> str:
    source, target = (f"“{style.one_line(row[end], LABEL_LETTERS)}”" for end in ("source", "target"))
    return f"from {source} to {target}" if study.fit.network.directed else f"between {source} and {target}"


def _first(study: Study, table: str) -> dict[str, Any]:
    """As a record, so that whole numbers stay whole."""
    return study.tables[table].head(1).to_dict("records")[0]


def _interval(low: float, high: float, show: Callable[[float], str] = number) -> str:
    return "" if math.isnan(low) else f" ({show(low)} to {show(high)})"


def burstiness(study: Study) -> str:
    if "burstiness" not in study.tables:
        return "Burstiness cannot be measured, because no pair has 5 events or more."
    observed = study.tables["burstiness"]["burstiness"].median()
    text = f"The median pair's burstiness is {observed:.2f}, where a long series of random times has 0."
    if study.check is None:
        return f"{text} It could not be compared with the model's."
    row = study.check.table.loc["burstiness"]
    if math.isnan(row["median"]):
        text += " It could not be measured in any log that the model simulated."
    else:
        text += f" A typical log simulated by the model has {row['median']:.2f}."
    if row["verdict"] == "not rejected":
        return f"{text} The check does not reject the model (p = {row['p']:.3g})."
    if row["verdict"] != "rejected":
        return f"{text} The check is inconclusive."
    text += f" The model does not reproduce the log's burstiness: the check rejects it (p = {row['p']:.3g})."
    if row["observed"] > row["high"]:
        return f"{text} The log is burstier than the model."
    if row["observed"] < row["low"]:
        return f"{text} The model is burstier than the log."
    return text + " The test compares all the pairs, and not just the median one." * (not math.isnan(row["median"]))


def causes(study: Study) -> str:
    if has_formula(study):
        return _formula(study)
    if "shares" not in study.tables:
        return ""
    intensity, shares = study.fit.posterior.intensity(), study.tables["shares"].set_index("term")
    terms = dict(zip(intensity.names, intensity.terms, strict=True))
    clocks = shares[[not terms[name].is_base for name in shares.index]]
    if clocks.empty:
        return "In this model no event depends on an earlier one."
    if not study.fit.posterior.has_habits:
        return (
            f"The model puts {percent(clocks['share'].sum())} of the events down to rates that earlier events change. "
            "It has no habits, so it cannot tell a standing bond from an answer."
        )
    habit, largest = shares.loc[next(name for name in terms if terms[name].is_habit)], clocks["share"].idxmax()
    meaning = terms[largest].label
    return (
        f"Habit accounts for {percent(habit['share'])}{_interval(habit['share_low'], habit['share_high'], percent)} of "
        f"the events, and recent events prompted {percent(clocks['share'].sum())}. The largest prompt, with "
        f"{percent(clocks['share'].max())}, is “{largest}”: {meaning[:1].lower()}{meaning[1:]}."
    )


def _formula(study: Study) -> str:
    marks = [mark.name for mark in study.fit.posterior.intensity().marks]
    effects = study.tables["effects"]
    effects = effects[~effects["term"].isin(marks) & (effects["effect"] != "intercept")]
    if effects.empty or effects["sd"].isna().any():
        return "" if effects.empty else "Without intervals, no effect can be told from noise."
    clear = effects[(effects["low"] > 0) | (effects["high"] < 0)]
    text = f"Of {len(effects)} effect{'s' * (len(effects) > 1)}, {len(clear) or 'none'} can be told from zero."
    phrases = [
        f"{number(row.ratio)}{_interval(math.exp(row.low), math.exp(row.high))} for "
        f"{style.one_line(row.effect, LABEL_LETTERS)}" + f" in the {row.term}" * (effects["term"].nunique() > 1)
        for row in clear.loc[(clear["mean"].abs() / clear["sd"]).nlargest(CLEAREST).index].itertuples()
    ]
    return f"{text} The clearest ratios per unit are {listed(phrases)}." if phrases else text


def bonds(study: Study) -> str:
    busiest = _first(study, "busiest_pairs")
    text = f"No pair has more events than the {busiest['events']:,} {_pair(study, busiest)}."
    if "strengths" not in study.tables:
        return text
    row, strengths = _first(study, "strengths"), study.tables["strengths"]
    is_close = len(strengths) > 1 and strengths["strength_high"].iloc[1] > row["strength_low"]
    return (
        f"The strongest bond is {_pair(study, row)}, with {number(row['strength'])}"
        f"{_interval(row['strength_low'], row['strength_high'])} unprompted events per "
        f"{study.fit.network.axis.unit_name}{', though the next is close' * bool(is_close)}. {text}"
    )


def next_link(study: Study) -> str:
    if "top_links" not in study.tables:
        return ""
    text = f"As the log ends, the likeliest next contact is {_pair(study, _first(study, 'top_links'))}."
    if "new_links" in study.tables:
        text += f" The likeliest first contact is {_pair(study, _first(study, 'new_links'))}."
    return text


def forecast(study: Study) -> str:
    if "forecast_total" not in study.tables:
        return ""
    total = _first(study, "forecast_total")
    return (
        f"In the next {study.period} the model expects {number(total['expected'])} events, and from "
        f"{total['count_low']:,} to {total['count_high']:,} with a chance of {100 * study.options.level:g}%. "
        f"The log's last {study.period} had {total['last_period']:,}."
    )
