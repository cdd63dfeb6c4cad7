"""Rolling forecasts, scored beside two that need no model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv import fitting
from pyro_gsurv.checks.busy import BUSIEST
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.times import show_length
from pyro_gsurv.design.windows import require_network
from pyro_gsurv.display import html_table
from pyro_gsurv.inference.program import Program
from pyro_gsurv.resources import progress_bar
from pyro_gsurv.result import Fit
from pyro_gsurv.results.forecast import forecast
from pyro_gsurv.statistics.covariates import Covariate

PERIODS = 8  # by default, or as many as fit in the log's second half
DYAD = ["source", "target"]


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """`periods` has a row per period and forecast, and `table` one per forecast, over all periods.

    In `periods`, ``rmse`` is over the dyads at risk. ``busiest`` is the forecast for the 50 dyads that had the most
    events before the period, and ``total`` for all. ``_observed`` is what happened, nodes first seen in the period
    included. Only the model has an interval for its total.

    In `table`, ``rmse`` pools the periods, ``busiest`` and ``total`` are all that was forecast over all that happened,
    and ``coverage`` is the share of periods whose total fell in the interval.
    """

    periods: pd.DataFrame
    level: float

    @property
    def table(self) -> pd.DataFrame:
        rows = self.periods
        covered = rows["total_observed"].between(rows["total_low"], rows["total_high"]).where(rows["total_low"].notna())
        own = rows.assign(square=rows["rmse"] ** 2, coverage=covered.astype(float)).groupby("forecast", sort=False)
        ratios = {name: own[name].sum() / own[f"{name}_observed"].sum() for name in ("busiest", "total")}
        return pd.DataFrame({"rmse": np.sqrt(own["square"].mean()), **ratios, "coverage": own["coverage"].mean()})

    @property
    def _title(self) -> str:
        return (
            f"Forecasts of {self.periods['start'].nunique()} periods, with {100 * self.level:g}% intervals for totals"
        )

    def _cells(self) -> pd.DataFrame:
        return self.table.map(lambda value: "-" if np.isnan(value) else f"{value:.3g}")

    def __repr__(self) -> str:
        return f"{self._title}\n{self._cells().to_string()}"

    def _repr_html_(self) -> str:
        cells = self._cells().reset_index()
        return html_table(cells.itertuples(index=False), header=list(cells), caption=self._title)


def _ends(network: TemporalNetwork, every: Any, periods: int | None) -> np.ndarray:
    """The raw times at which the periods begin and end. The last ends with the log."""
    length, span = network.axis.duration(every), float(network.raw_end - network.raw_start)
    if periods is None and length > 0:
        periods = min(PERIODS, int(span / 2 // length)) or 1
    if not isinstance(periods, int | np.integer) or periods < 1 or length <= 0:
        raise ValueError(f"every must be a positive length and periods a whole number, not {every!r} and {periods!r}.")
    if (periods + 1) * length > span:
        raise ValueError(
            f"{periods} period(s) of {show_length(network.axis, length)}, and one to learn from, do not fit in the "
            f"log's {show_length(network.axis, span)}. Shorten every=, or ask for fewer periods=."
        )
    step = round(length) if network.axis.is_datetime else length
    return network.raw_end - step * np.arange(periods, -1, -1)


def _counts(network: TemporalNetwork, low: Any, high: Any) -> pd.Series:
    """Each dyad's events in the raw times (low, high]."""
    time, events = network.time[network.n_past :], network.to_frame().drop_duplicates([*DYAD, "time"])
    return events[(low < time) & (time <= high)].groupby(DYAD, sort=False).size().astype(float)


def _watched(network: TemporalNetwork, low: Any, high: Any) -> float:
    stretches = network.risk.watched
    return float(high - low if stretches is None else np.diff(stretches.clip(low, high)).sum())


def _score(
    fit: Fit, network: TemporalNetwork, start: Any, end: Any, level: float, simulations: int, seed: int
) -> list[dict[str, Any]]:
    length = (end - start) / network.axis.per_unit
    horizon = pd.Timedelta(int(end - start)) if network.axis.is_datetime else length
    past, observed = _counts(network, -np.inf, start), _counts(network, start, end)
    kinds = "dyad", "total"
    dyads, totals = forecast(fit.posterior, horizon, fit.network, level, kinds, simulations, seed, None, False)
    forecasts = {
        fit.name: _oriented(dyads, network).set_index(DYAD)["expected"],
        "Past mean": past * _watched(network, start, end) / _watched(network, network.raw_start, start),
        "Last period": _counts(network, start - (end - start), start),
    }
    total = totals.iloc[0]
    busiest, (first, last) = past.nlargest(BUSIEST).index, network.axis.decode(np.array([start, end]))
    rows = []
    for name, expected in forecasts.items():
        errors = expected.sub(observed, fill_value=0.0)
        row = {"forecast": name, "start": first, "end": last, "rmse": np.sqrt((errors**2).sum() / network.risk.n_dyads)}
        row |= {"busiest": expected.reindex(busiest).sum(), "busiest_observed": observed.reindex(busiest).sum()}
        low, high = (total["count_low"], total["count_high"]) if name == fit.name else (np.nan, np.nan)
        rows.append(
            row | {"total": expected.sum(), "total_low": low, "total_high": high, "total_observed": observed.sum()}
        )
    return rows


def _oriented(table: pd.DataFrame, network: TemporalNetwork) -> pd.DataFrame:
    """With each undirected dyad's ends in the order that the whole log has them in."""
    risk = network.risk
    source, target = risk.orient(risk.locate(table["source"], 0), risk.locate(table["target"], 1))
    return table.assign(source=risk.labels[source].infer_objects(), target=risk.labels[target].infer_objects())


def backtest(
    model: Program,
    network: TemporalNetwork,
    every: Any,
    periods: int | None = None,
    *,
    level: float = 0.9,
    method: str = "svi",
    covariates: Sequence[Covariate] = (),
    simulations: int = 200,
    seed: int = 0,
    progress: bool = True,
) -> Backtest:
    """Forecast each of the log's last `periods`, of length `every`, from a fit to all that came before it.

    By default there are 8 periods, or as many as the log's second half holds. The first fit is made as by `gs.fit`,
    and the others by `Fit.update`. The past mean is each dyad's rate so far, and the last period repeats its counts.
    """
    require_network(network)
    ends = _ends(network, every, periods)
    fit, rows = None, []
    with progress_bar("Backtest", progress, len(ends) - 1) as bar:
        for start, end in zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True):
            known = network.between(end=network.axis.decode(start)[0]).without_later_nodes()
            if fit is None:
                fit = fitting.fit(model, known, method, seed, covariates=covariates, progress=False)
            else:
                fit = fit.update(known, seed)
            rows += _score(fit, network, start, end, level, simulations, seed)
            bar.update()
    return Backtest(pd.DataFrame(rows), level)
