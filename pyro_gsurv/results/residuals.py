"""Time-rescaling residuals of the whole network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy

from pyro_gsurv import style
from pyro_gsurv.display import html_table
from pyro_gsurv.results.likelihood import Observed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWS = 20  # whose integrals are averaged; each costs a sum over all dyads
SIGNIFICANCE = 0.05  # as in a check


@dataclass(frozen=True, eq=False, repr=False)
class Residuals:
    """The integrated intensity between successive timestamps, indexed by the later one.

    Under a true model these are independent and exponential with mean 1. `p` is exact for known parameters. It is too
    high on the training window, whose events chose them, and too low where uncertain parameters matter.
    """

    values: pd.Series
    ks: float
    p: float

    @property
    def verdict(self) -> str:
        """As a check's: "rejected" if `p` is at most 0.05, and otherwise "not rejected"."""
        return "rejected" if self.p <= SIGNIFICANCE else "not rejected"

    def _rows(self) -> list[tuple[str, str]]:
        mean = f"{self.values.mean():.3f} (1 under the model)"
        return [
            ("timestamps", f"{len(self.values):,}"),
            ("mean", mean),
            ("KS distance", f"{self.ks:.4f}"),
            ("p", f"{self.p:.2g}"),
            ("verdict", f"the model's timing is {self.verdict} at the {SIGNIFICANCE:.0%} level"),
        ]

    def __repr__(self) -> str:
        return "\n".join(["Time-rescaling residuals", *(f"  {name:<13}{text}" for name, text in self._rows())])

    def _repr_html_(self) -> str:
        return html_table(self._rows(), caption="Time-rescaling residuals")

    def plot(self) -> Figure:
        """A QQ plot against the exponential distribution, with the pointwise 95% band of a true model."""
        n = len(self.values)
        ranks = np.unique(np.r_[np.linspace(1, n, 200), n + 1 - np.geomspace(1, n, 200)].round().astype(int))
        low, middle, high = -np.log1p(-scipy.stats.beta.ppf([[0.025], [0.5], [0.975]], ranks, n + 1 - ranks))
        figure, (panel,) = style.panels(1, size=(4.4, 3.8))
        panel.fill_between(middle, low, high, color=style.MODEL, alpha=0.2, lw=0, label="95% band of a true model")
        panel.plot(middle, middle, color=style.MODEL, lw=1)
        panel.plot(middle, np.sort(self.values)[ranks - 1], ".", color=style.OBSERVED, ms=3, label="observed")
        title = f"Time rescaling: KS {self.ks:.3f}, {self.verdict}"
        panel.set(xlabel="exponential quantile", ylabel="rescaled gap", title=title)
        panel.legend(frameon=False, fontsize="small")
        return figure


def rescaled_gaps(
    compensator: Callable[[np.ndarray], np.ndarray], times: np.ndarray, tick: float, rng: np.random.Generator
) -> np.ndarray:
    """The steps of the compensator between these distinct timestamps."""
    if not tick:
        return np.diff(compensator(times), prepend=0.0)
    edges = np.maximum.accumulate(np.column_stack([times - tick, times]).ravel())
    silent, own = np.diff(compensator(edges), prepend=0.0).reshape(-1, 2).T
    # The first firing of a tick is unobserved, so place it at random as the model would.
    return silent - np.log1p(rng.random(len(own)) * np.expm1(-own))


def residuals(window: Observed, seed: int, progress: bool) -> Residuals:
    line, times = window.context.timeline, np.unique(window.table.events["time"])
    if window.intensities[0].is_ordinal:
        raise ValueError("An ordinal fit says nothing about when events happen, so it has no residuals.")
    if not len(times):
        raise ValueError("The window has no event, so there are no residuals.")

    def compensator(edges: np.ndarray) -> np.ndarray:
        return window.each(lambda one: one.compensator(window.table, edges), "Residuals", progress).mean(0)

    values = rescaled_gaps(compensator, times, line.tick, np.random.default_rng(seed))
    test = scipy.stats.kstest(values, "expon")
    index = line.axis.decode(line.decode(times)).rename("time")
    return Residuals(
        pd.Series(np.maximum(values, 0), index, name="residual"), float(test.statistic), float(test.pvalue)
    )
