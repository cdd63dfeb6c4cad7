"""The panels of a check: the observed network in black, and its replicates in blue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_gsurv import style
from pyro_gsurv.checks.comparison import band
from pyro_gsurv.checks.events import TimeScale
from pyro_gsurv.checks.measuring import Measurement, Measurer
from pyro_gsurv.checks.statistics import CheckStatistic

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BINS = 30
_CATEGORIES = 12  # as many as a panel has room for
_BAND_ALPHA = 0.25


def plot_check(
    table: pd.DataFrame, measure: Measurer, measurements: Sequence[Measurement], level: float, n_capped: int
) -> Figure:
    """Draw one panel per statistic, under a shared legend."""
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    statistics = measure.statistics
    figure, panels = style.panels(len(statistics), size=(5.6, 3.6) if len(statistics) == 1 else (3.8, 2.9))
    for panel, (name, statistic) in zip(panels, statistics.items(), strict=True):
        row = table.loc[name]
        test = "" if np.isnan(row["p"]) else f"p = {row['p']:.3g}, "
        lacking = f" ({row['undefined']:,} undefined)" if row["undefined"] else ""
        panel.set_title(style.literal(f"{name}\n{test}{row['verdict']}{lacking}"), loc="left", fontsize="medium")
        panel.set_xlabel(style.literal(statistic.label))
        observed = measure.observed.values.get(name)
        replicates = [replicate.values[name] for replicate in measurements if name in replicate.values]
        if observed is None:
            panel.text(0.5, 0.5, "Undefined in the observed network", ha="center", color=style.MUTED)
            panel.set_axis_off()
        elif statistic.shape in ("number", "dyads"):
            _number(panel, observed[:1], [replicate[:1] for replicate in replicates], level)
        elif statistic.shape == "counts":
            _counts(panel, observed, replicates, level, measure.categories[name])
        elif statistic.shape == "sample":
            _sample(panel, observed, replicates, level, statistic)
        else:
            _curve(panel, observed, replicates, level, statistic, measure.clock)

    key = [
        Line2D([], [], color=style.OBSERVED, linewidth=1.6, label="Observed"),
        Line2D([], [], color=style.MODEL, linewidth=1.3, label="Replicates' median"),
        Patch(color=style.MODEL, alpha=_BAND_ALPHA, linewidth=0, label=f"{100 * level:g}% band, point by point"),
    ]
    figure.legend(handles=key, loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    if n_capped:
        figure.suptitle(
            f"{n_capped:,} of {len(measurements):,} replicates hit the event cap, and are not drawn",
            color=style.WARNING,
            fontsize="medium",
        )
    return figure


def _number(panel: Axes, observed: np.ndarray, replicates: list[np.ndarray], level: float) -> None:
    """A histogram of the replicates' values."""
    if replicates:
        values = np.concatenate(replicates)
        low, median, high = band(values, level)
        panel.axvspan(low, high, color=style.MODEL, alpha=_BAND_ALPHA, linewidth=0)
        panel.hist(values, _edges(np.r_[values, observed]).tolist(), color=style.MODEL, alpha=0.45)
        panel.axvline(median, color=style.MODEL, linewidth=1.3)
    panel.axvline(observed[0], color=style.OBSERVED, linewidth=1.6)
    panel.set_ylabel("Replicates")
    panel.locator_params(axis="x", nbins=5)
    panel.locator_params(axis="y", integer=True)


def _sample(
    panel: Axes, observed: np.ndarray, replicates: list[np.ndarray], level: float, statistic: CheckStatistic
) -> None:
    """Histograms; or for values that span orders of magnitude, the share at or above each, which needs no bins."""
    pooled = np.concatenate([observed, *replicates])
    if not statistic.log or not pooled.any():
        edges = _edges(pooled)
        shares = [np.histogram(sample, edges)[0] / len(sample) for sample in (observed, *replicates)]
        _steps(panel, edges, shares[0], shares[1:], level)
        panel.set_ylabel("Share")
        return
    points = np.unique(pooled[pooled > 0])
    points = points if len(points) <= 400 else np.geomspace(points[0], points[-1], 400)
    shares = [1 - np.searchsorted(sample, points) / len(sample) for sample in (observed, *replicates)]
    _steps(panel, np.r_[points[0] / 1.2, points], shares[0], shares[1:], level)
    panel.set(ylim=(0.5 / len(observed), 1.2), xscale="log", yscale="log", ylabel="Share at or above")
    panel.yaxis.set_minor_formatter("")
    if points[-1] < 100 * points[0]:
        from matplotlib.ticker import LogLocator

        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_minor_formatter("")


def _counts(panel: Axes, observed: np.ndarray, replicates: list[np.ndarray], level: float, names: list[str]) -> None:
    """The categories that the log or its replicates have most of."""
    low, median, high = band(replicates or [observed * np.nan], level)
    sizes = np.fmax(observed, median)
    shown = np.argsort(-sizes, kind="stable")[: min(_CATEGORIES, max(np.count_nonzero(sizes), 1))]
    rows = np.arange(len(shown))
    panel.barh(rows, (high - low)[shown], 0.7, low[shown], color=style.MODEL, alpha=_BAND_ALPHA, linewidth=0)
    panel.vlines(median[shown], rows - 0.35, rows + 0.35, color=style.MODEL, linewidth=1.3)
    panel.vlines(observed[shown], rows - 0.35, rows + 0.35, color=style.OBSERVED, linewidth=1.6)
    panel.set_yticks(rows, [style.short(names[category]) for category in shown], fontsize="x-small")
    panel.set(xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    panel.locator_params(axis="x", nbins=5)


def _curve(
    panel: Axes,
    observed: np.ndarray,
    replicates: list[np.ndarray],
    level: float,
    statistic: CheckStatistic,
    clock: TimeScale,
) -> None:
    """Counts in the periods of the window."""
    edges = style.time_axis(panel, clock.axis.decode(np.linspace(clock.start, clock.end, len(observed) + 1)))
    _steps(panel, edges, observed, replicates, level)
    panel.set(xlabel="Time", ylabel=style.literal(statistic.label))


def _steps(panel: Axes, edges: np.ndarray, observed: np.ndarray, replicates: list[np.ndarray], level: float) -> None:
    if replicates:
        low, median, high = band(replicates, level)
        panel.stairs(high, edges, baseline=low, fill=True, color=style.MODEL, alpha=_BAND_ALPHA, linewidth=0)
        panel.stairs(median, edges, baseline=None, color=style.MODEL, linewidth=1.3)
    panel.stairs(observed, edges, baseline=None, color=style.OBSERVED, linewidth=1.6)
    panel.set_ylim(bottom=0)


def _edges(values: np.ndarray) -> np.ndarray:
    """Return equal bins over the values. For whole numbers, every bin holds equally many of them."""
    low, high = values.min(), values.max()
    if (values == np.rint(values)).all() and high - low < 1e9:
        width = np.ceil((high - low + 1) / _BINS)
        return np.arange(low - 0.5, high + width, width)
    return np.linspace(low, high, _BINS + 1) if high > low else low + np.array([-0.05, 0.05]) * abs(low)
