"""What the terms say: their hazards, effects and shares, and which of them caused each event."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.models.latent import piece_labels
from pyro_gsurv.results.likelihood import Observed
from pyro_gsurv.results.parameters import positions
from pyro_gsurv.results.posterior import Posterior, summarise
from pyro_gsurv.terms.clocks import ClockTerm
from pyro_gsurv.terms.hazards import Piecewise
from pyro_gsurv.terms.part import as_tensor

CAUSE_DRAWS = 50


def _edges(term: ClockTerm, context: Context) -> np.ndarray:
    """Positive edges of the hazard's pieces, or for a smooth hazard of the context's."""
    cuts, span = term.hazard.cuts if isinstance(term.hazard, Piecewise) else context.cuts, context.end - context.start
    return np.array([min(cuts[0], span) / 3, *cuts, max(span, 1.5 * cuts[-1])] if cuts else [span / 1e4, span])


def _log_hazards(posterior: Posterior, i: int, elapsed: np.ndarray, x: torch.Tensor) -> np.ndarray:
    """Of clock term i, for every draw, row of `x` and elapsed time."""
    rows = torch.from_numpy(elapsed).repeat(len(x)), x.repeat_interleave(len(elapsed), 0)
    return np.stack(
        [one.clocks[i].hazard.log_hazard(*rows).view(len(x), -1).numpy() for one in posterior.intensities()]
    )


def hazard_curves(posterior: Posterior, level: float) -> pd.DataFrame:
    first, line, tables = posterior.intensity(0), posterior.context.timeline, []
    for i, (name, term) in enumerate(zip(first.names[1:], first.clocks, strict=True)):
        edges = _edges(term, posterior.context)
        elapsed = np.geomspace(edges[0], edges[-1], 100)
        if isinstance(term.hazard, Piecewise):  # both ends of every piece
            elapsed = np.column_stack([edges[:-1] * (1 + 1e-9), edges[1:]]).ravel()
        x = torch.eye(1 + len(term.clock.features), dtype=torch.float64)[:1]
        hazard = np.exp(_log_hazards(posterior, i, elapsed, x)[:, 0]) * line.per_unit
        tables.append(
            pd.DataFrame({"term": name, "elapsed": elapsed / line.per_unit} | summarise(hazard, "hazard", level))
        )
    columns = ["term", "elapsed", "hazard", "hazard_low", "hazard_high"]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def hazard_ratios(posterior: Posterior, level: float) -> pd.DataFrame:
    first, context, tables = posterior.intensity(0), posterior.context, []

    def add(term: str, features: tuple[str, ...], pieces: list[str], elapsed: np.ndarray, logs: np.ndarray) -> None:
        index = pd.MultiIndex.from_product([[term], features, pieces], names=["term", "feature", "piece"])
        columns = summarise(np.exp(logs.reshape(len(logs), -1)), "ratio", level)
        columns["ratio"] = np.exp(np.median(logs, 0)).ravel()  # so that its inverse is the ratio of a decrease
        tables.append(pd.DataFrame({"elapsed": np.tile(elapsed, len(features))} | columns, index).reset_index())

    if first.base.covariates:
        ratios = []
        for base in (one.base for one in posterior.intensities()):
            typical = torch.stack(base.ends(context)).mean(1).sum(0, keepdim=True)
            ratios.append(base.activation(typical + as_tensor(base.effects)) / base.activation(typical))
        add(first.names[0], first.base.covariates, ["any"], np.array([np.nan]), np.log(torch.stack(ratios).numpy()))
    for i, (name, term) in enumerate(zip(first.names[1:], first.clocks, strict=True)):
        if term.clock.features:
            edges, x = _edges(term, context), torch.eye(1 + len(term.clock.features), dtype=torch.float64)
            x[:, 0], middles = 1.0, np.sqrt(edges[:-1] * edges[1:])
            logs = _log_hazards(posterior, i, middles, x)
            pieces = piece_labels(context.replace(cuts=tuple(edges[1:-1])))
            add(name, term.clock.features, pieces, middles / context.timeline.per_unit, logs[:, 1:] - logs[:, :1])
    columns = ["term", "feature", "piece", "elapsed", "ratio", "ratio_low", "ratio_high"]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def shares(window: Observed, level: float, progress: bool) -> pd.DataFrame:
    if not len(window.table.events):
        raise ValueError("This fit has no training events to share out. Use explain() on a network instead.")
    draws = window.each(lambda one: one.causes(window.table.whole).mean(0), "Shares", progress, 2 * CAUSE_DRAWS)
    return pd.DataFrame(summarise(draws, "share", level), pd.Index(window.posterior.intensity(0).names, name="term"))


def explain(window: Observed, mean_gap: float) -> pd.DataFrame:
    context, view, line = window.context, window.table.whole, window.context.timeline
    intensities = window.posterior.intensities(context, CAUSE_DRAWS)
    causes = sum(one.causes(view) for one in intensities) / len(intensities)
    rate = sum(one.rate(view).numpy() for one in intensities) / len(intensities)
    names = intensities[0].names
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
