"""The result of an evaluation: its table and its curves."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_gsurv import style
from pyro_gsurv.display import html_table, html_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curve = tuple[np.ndarray, np.ndarray]

_HEADLINE = {"paper": ("auc", "AUC"), "dyglib": ("auc", "AUC, mean over batches"), "ranking": ("mrr", "MRR")}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Link prediction by some fits and the baselines.

    Attributes
    ----------
    protocol : "paper", "dyglib" or "ranking".
    table : one row per method, or per (negatives, method) in DyGLib's protocol. `score` names the score that a fit
        was ranked by. The figures are `auc` and `ap`, as shares of 1; for ranking they are `mrr`, `mrr_se`,
        `hits_at_10` (the share of events with a rank of 10 or better) and `median_rank`.
    curves : per kind of negatives and method, the false and true positive rates over all events at once.
        For ranking, under "all": ranks, and the share of events with that rank or better.
    n_events : how many test events were scored, or rows in DyGLib's protocol.
    title, notes : what is printed above and below the table.
    """

    protocol: str
    table: pd.DataFrame
    curves: dict[str, dict[str, Curve]]
    n_events: int
    title: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join([self.title, self._cells().to_string(), *self.notes])

    def _repr_html_(self) -> str:
        cells = self._cells().reset_index()
        table = html_table(cells.itertuples(index=False), header=list(cells), caption=self.title)
        return table + "".join(f"<p>{html_text(note)}</p>" for note in self.notes)

    def _cells(self) -> pd.DataFrame:
        layouts = {"score": "{}", "mrr_se": "{:.2g}", "median_rank": "{:,.1f}"}
        return self.table.apply(lambda column: column.map(layouts.get(str(column.name), "{:.4f}").format))

    def plot(self) -> Figure:
        """Draw the ROC curves, with a panel per kind of negatives. For ranking, draw the share of events by rank."""
        metric, label = _HEADLINE[self.protocol]
        methods = len(self.table) // len(self.curves)
        figure, panels = style.panels(len(self.curves), size=(4.2, 4.0 + 0.18 * methods))
        for panel, (kind, curves) in zip(panels, self.curves.items(), strict=True):
            table = self.table.loc[kind] if self.protocol == "dyglib" else self.table
            colours, dashes = cycle(style.COLOURS), cycle(["--", "-.", ":"])
            for name, curve in curves.items():
                fitted = table.loc[name, "score"] != "baseline"
                panel.plot(
                    *curve,
                    color=next(colours) if fitted else style.MUTED,
                    linestyle="-" if fitted else next(dashes),
                    linewidth=1.8 if fitted else 1.3,
                    zorder=3 if fitted else 2,
                    drawstyle="steps-post" if self.protocol == "ranking" else "default",
                    label=style.literal(f"{name}: {table.loc[name, metric]:.3f}"),
                )
            if self.protocol == "ranking":
                panel.set(xscale="log", xlabel="Rank of the true destination", ylabel="Share of events at or within")
                panel.xaxis.set_major_formatter("{x:,.0f}")
                panel.xaxis.set_minor_formatter("")
                heading = "All destinations at risk"
            else:
                panel.set(xlim=(-0.01, 1.01), xlabel="False positive rate", ylabel="True positive rate")
                heading = f"{kind.capitalize()} negatives"
            used = table["score"].iloc[0]
            panel.set_title(heading if used == "baseline" else f"{heading}, by {used}", loc="left", fontsize="medium")
            panel.set_ylim(-0.01, 1.01)
            # Below the panel, since a weak baseline's curve may run through any corner of it.
            panel.legend(
                title=label,
                loc="upper center",
                bbox_to_anchor=(0.5, -0.15),
                fontsize="small",
                title_fontsize="small",
                frameon=False,
            )
        return figure
