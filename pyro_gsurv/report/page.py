"""The report as one HTML page, which loads nothing and runs no script."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np

from pyro_gsurv.data.describing import describe
from pyro_gsurv.report import findings, glossary, words
from pyro_gsurv.report.study import Study
from pyro_gsurv.results.plots import mostly_noise

EFFECTS = 10
MARK_EFFECTS = 40  # about a screen. The most types that a log may have give thousands.
_UNLISTED = ("burstiness", "hazards", "hazard_ratios", "embeddings", "parameters")  # too long


def render(
    study: Study,
    title: str,
    warned: Sequence[str],
    missing: Mapping[str, str],
    options: str | None = None,
) -> str:
    """The page, with its images inside it. `missing` gives the reason for each table that is not there.

    `options` are the command's, if the page lies in its folder.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pyro_gsurv.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"whole": "{:,}".format, "percent": words.percent}
    fit, check, line = study.fit, study.check, study.fit.context.timeline
    intensity = fit.posterior.intensity()
    marks = [mark.name for mark in intensity.marks]
    markup = environment.get_template("template.html").render(
        study=study,
        fit=fit,
        network=fit.network,
        title=title,
        options=options,
        version=version("pyro-gsurv"),
        words=words,
        glossary=glossary,
        findings=findings.of(study),
        warned=warned,
        missing=missing,
        data=describe(fit.network),
        unit=fit.network.axis.unit_name,
        has_intervals=fit.posterior.size > 1,
        level=f"{100 * study.options.level:g}%",
        terms={name: term.label for name, term in zip(intensity.names, intensity.terms, strict=True)},
        marks=marks,
        has_replies=any(clock.trigger == "reply" for clock in intensity.request.clocks),
        cycles=["time of day"] * line.daily + ["day of the week"] * line.weekly,
        rows={name: table.to_dict("records") for name, table in study.tables.items() if name not in _UNLISTED},
        checks={} if check is None else check._cells().to_dict("index"),
        noisy_map="embeddings" in study.tables and mostly_noise(study.tables["embeddings"]),
        effects=_effects(study),
        of_marks=_mark_effects(study, marks),
        images={name: base64.b64encode(image).decode() for name, image in study.images.items()},
    )
    return markup.lstrip()


def _mark_effects(study: Study, marks: Sequence[str]) -> dict[str, Any]:
    """Those that are most standard deviations from 0, or else the largest, in the table's order."""
    if "effects" not in study.tables:
        return {"total": 0}
    own = study.tables["effects"].query("term in @marks")
    clearness = own["mean"].abs() / own["sd"].fillna(1.0)
    shown = own.loc[clearness.nlargest(MARK_EFFECTS).index].sort_index()
    return {"total": len(own), "shown": shown.to_dict("records")}


def _effects(study: Study) -> dict[str, Any] | None:
    """The largest ratios in each term's middle piece, among those whose interval, if any, excludes 1."""
    if study.ratios is None or study.ratios.empty:
        return None
    rows = []
    for _, own in study.ratios.groupby("term", sort=False):
        pieces = own["piece"].unique()
        rows += own[own["piece"] == pieces[(len(pieces) - 1) // 2]].to_dict("records")
    clear = [row for row in rows if not row["ratio_low"] <= 1 <= row["ratio_high"]]
    largest = sorted(clear, key=lambda row: -abs(np.log(row["ratio"])))[:EFFECTS]
    largest = [row | {"feature": row["label"]} for row in largest]
    features = study.fit.context.features
    relative = any(features[row["feature"]].relative_to for row in rows if row["feature"] in features)
    return {"relative": relative, "total": len(rows), "excluding": len(clear), "largest": largest}
