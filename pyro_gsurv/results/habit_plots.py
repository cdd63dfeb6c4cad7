"""Plots of the strengths, the activities and the calendar."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyro_gsurv import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ROW_INCHES = 0.22
PANEL_TITLES = {"trend": "By period", "weekday": "By day of the week", "hour": "By time of day"}


def _require_count(n: int) -> None:
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n must be a whole number, 1 or more, not {n!r}.")


def _interval_words(table: pd.DataFrame, column: str, level: float) -> str:
    return f", with {100 * level:g}% interval" if table[f"{column}_low"].notna().any() else ""


def _edges(table: pd.DataFrame, panel: Axes) -> np.ndarray:
    """Of the periods in these rows, as positions on the panel's time axis."""
    edges = pd.Index(pd.concat([table["start"], table["end"]]).drop_duplicates().sort_values())
    return style.time_axis(panel, edges)


def strengths(table: pd.DataFrame, n: int, directed: bool, unit: str, level: float) -> Figure:
    """The strongest bonds, beside what the base rate alone would give them."""
    _require_count(n)
    table = table.head(n)
    figure, (panel,) = style.panels(1, size=(6.4, 1.0 + ROW_INCHES * len(table)))
    rows, link = np.arange(len(table)), "→" if directed else "–"
    panel.hlines(rows, table["strength_low"], table["strength_high"], color=style.MODEL, lw=1.1)
    panel.plot(table["strength"], rows, "o", color=style.MODEL, ms=4, label="Strength")
    panel.plot(table["base"], rows, "|", color=style.MUTED, ms=7, label="By the base rate alone")
    names = [f"{style.short(u)} {link} {style.short(v)}" for u, v in zip(table["source"], table["target"], strict=True)]
    panel.set_yticks(rows, names)
    panel.set(ylim=(len(table) - 0.4, -0.6), xlim=(0, None))
    panel.set_xlabel(f"Unprompted events per {unit}{_interval_words(table, 'strength', level)}")
    figure.legend(loc="outside upper right", ncols=2, frameon=False, fontsize="small")
    return figure


def activities(table: pd.DataFrame, n: int, unit: str) -> Figure:
    """A row of periods for each of the most active nodes."""
    from matplotlib.colors import PowerNorm

    _require_count(n)
    length = table["end"] - table["start"]
    totals = (table["activity"] * (length / length.max())).groupby(table["node"], sort=False).sum()
    grid = table.pivot(index="node", columns="start", values="activity").loc[totals.nlargest(n).index]
    figure, (panel,) = style.panels(1, size=(7.2, 1.0 + ROW_INCHES * len(grid)))
    rows = np.arange(len(grid) + 1) - 0.5
    mesh = panel.pcolormesh(_edges(table, panel), rows, grid.to_numpy(), cmap="Blues", norm=PowerNorm(0.5, vmin=0))
    panel.set_yticks(range(len(grid)), [style.short(node) for node in grid.index])
    panel.invert_yaxis()
    figure.colorbar(mesh, label=f"Unprompted acts per {unit}")
    return figure


def calendar(table: pd.DataFrame, level: float) -> Figure:
    """The first term's factors, with a panel for each part."""
    if table.empty:
        raise ValueError("This model has no calendar to plot. Fit it with calendar=True.")
    parts: dict[Any, pd.DataFrame] = dict(
        list(table[table["term"] == table["term"].iloc[0]].groupby("part", sort=False))
    )
    figure, panels = style.panels(len(parts), size=(3.7, 2.7))
    for panel, (part, own) in zip(panels, parts.items(), strict=True):
        if part == "trend":
            edges = _edges(own, panel)
        else:
            edges, step = np.arange(len(own) + 1) - 0.5 * (part == "weekday"), max(len(own) // 4, 1)
            panel.set_xticks(range(0, len(own), step), own["label"].iloc[::step])
        if own["factor_low"].notna().all():
            band: dict[str, Any] = {"fill": True, "color": style.MODEL, "alpha": 0.25, "lw": 0}
            panel.stairs(own["factor_high"], edges, baseline=own["factor_low"], **band)
        panel.stairs(own["factor"], edges, baseline=None, color=style.MODEL, lw=1.5)
        panel.axhline(1, color=style.MUTED, lw=0.8, zorder=0)
        panel.set_ylim(bottom=0)
        panel.set_title(PANEL_TITLES[part], loc="left", fontsize="medium")
    figure.supylabel(f"Factor{_interval_words(table, 'factor', level)}", fontsize="medium")
    return figure
