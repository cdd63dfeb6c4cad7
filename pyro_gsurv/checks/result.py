"""The result of a check, and its printed forms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_gsurv.checks.measuring import Measurement, Measurer
from pyro_gsurv.checks.plots import plot_check
from pyro_gsurv.display import html_table, html_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """Statistics of an observed network against those of its replicates.

    `table` has one row per statistic, with these columns:

    summary : how a sample or a curve becomes the one number in the next four columns; "value" if it is one already.
    observed : that number for the observed network.
    median, low, high : its median and its central band at `level`, over the replicates that have it.
    p : the share of all the networks, the observed one included, that are at least as extreme as the observed one.
        It is two-sided for a number. For a sample or a curve it tests the whole shape, by each network's distance to
        the pool of the others, so it can be small while the summary is inside its band. If the networks are
        exchangeable, p is at most α with probability at most α. Replicates of a model that was fitted to the same
        data tend to make it larger. Each row is a test of its own, with no correction for there being several.
    ks, ks_replicates : for a sample, the median KS distance between the observed network's and a replicate's, and
        between two replicates'. Both are exact up to 2,047 values, and within 0.0005 beyond.
    replicates, capped, undefined : how many replicates there are, how many stopped at their event cap, and how many
        of the rest lack the statistic. The last two kinds are never measured against the data, but count in p as
        unlike it: they can only lower p. If a cap was no higher than the observed count, p is NaN.
    verdict : "rejected" if p ≤ 1 − `level`, and "undefined" if the observed network lacks the statistic. Otherwise
        "inconclusive" if the replicates are too few to reject anything, or more than 1 − `level` of them are capped,
        or p is NaN; and else "not rejected".

    `measure.observed` and `replicates` hold the measurements behind the table. `given` says what a fit's replicates
    knew of the log.
    """

    table: pd.DataFrame
    level: float
    measure: Measurer
    replicates: tuple[Measurement, ...]
    given: str = ""

    @property
    def n_capped(self) -> int:
        """The number of replicates that stopped at their event cap."""
        return sum(replicate.capped for replicate in self.replicates)

    @property
    def cap_note(self) -> str:
        """What capped replicates mean for this check, or "" if there are none."""
        stops = [replicate.events for replicate in self.replicates if replicate.capped]
        if not stops:
            return ""
        text = f"{len(stops):,} of {len(self.replicates):,} replicates hit the event cap before the window's end. "
        if min(stops) <= self.measure.observed.events:
            return text + "The cap is no higher than the observed count, so no p-value can be given. Raise the cap."
        if len(stops) == len(self.replicates):
            return text + "The model makes far more events than were observed, and no replicate could be measured."
        return text + (
            "They count against the model in p. The bands and KS distances are of the others only, "
            "and so flatter a model that runs away."
        )

    @property
    def title(self) -> str:
        """The heading of the printed table."""
        capped = f" ({self.n_capped:,} capped)" if self.n_capped else ""
        return f"Observed network against {len(self.replicates):,} replicates{capped}"

    @property
    def notes(self) -> tuple[str, ...]:
        """What is printed below the table."""
        notes = [self.cap_note] if self.n_capped else []
        total, whole = len(self.replicates), len(self.replicates) - self.n_capped
        for name, row in self.table.iterrows():
            if row["verdict"] == "undefined":
                notes.append(
                    f"{name} is undefined in the observed network, so it is not tested. "
                    f"It is defined in {whole - row['undefined']:,} of {total:,} replicates."
                )
            elif row["undefined"]:
                notes.append(
                    f"{name} is undefined in {row['undefined']:,} of {total:,} replicates, which count against the "
                    "model in p and are left out of the band."
                )
        if finer := sum(replicate.off_grid for replicate in self.replicates):
            notes.append(
                f"The observed times lie on a grid, but those of {finer:,} replicates do not. That alone can change "
                "counts and gaps, so round the replicates' times to the grid."
            )
        enough = int(np.ceil(2 / (1 - self.level) - 1 - 1e-9))
        if total < enough:
            notes.append(f"There are too few replicates for a {self._percent} band. Use at least {enough:,}.")
        shapes = {statistic.shape for statistic in self.measure.statistics.values()}
        if "dyads" in shapes:
            notes.append(
                "Any log's busiest dyads were partly lucky, so replicates have fewer events there. p allows for that."
            )
        if shapes & {"sample", "curve", "counts"}:
            notes.append("For a distribution or a curve, p tests the whole shape and not just the summary shown.")
        return (*notes, self.given) if self.given else tuple(notes)

    def plot(self) -> Figure:
        """Draw one panel per statistic: the observed network against the replicates' band."""
        return plot_check(self.table, self.measure, self.replicates, self.level, self.n_capped)

    def __repr__(self) -> str:
        return "\n".join([self.title, self._cells().rename_axis(None).to_string(), *self.notes])

    def _repr_html_(self) -> str:
        cells = self._cells().reset_index()
        table = html_table(cells.itertuples(index=False), header=list(cells), caption=self.title)
        return table + "".join(f"<p>{html_text(note)}</p>" for note in self.notes)

    @property
    def _percent(self) -> str:
        return f"{100 * self.level:g}%"

    def _cells(self) -> pd.DataFrame:
        table = self.table
        text = table[["observed", "median", "low", "high"]].apply(_told_apart, axis=1)
        cells = pd.DataFrame({"summary": table["summary"], "observed": text["observed"], "replicates": text["median"]})
        cells[f"{self._percent} band"] = (text["low"] + " to " + text["high"]).where(table["low"].notna(), "-")
        cells["p"] = table["p"].map(_number)
        if table["ks"].notna().any():
            cells[["KS", "KS of replicates"]] = table[["ks", "ks_replicates"]].map(_number, digits=2)
        return cells.assign(verdict=table["verdict"])


def _told_apart(row: pd.Series) -> pd.Series:
    """Format a row that starts with the observed value, with the digits it takes to tell that from the others."""
    for digits in range(3, 8):
        text = row.map(partial(_number, digits=digits))
        if ((text != text.iloc[0]) | (row == row.iloc[0]) | row.isna()).all():
            break
    return text


def _number(value: float, digits: int = 3) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"
