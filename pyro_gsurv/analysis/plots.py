"""Plots of the interpretation tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_gsurv import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def hazards(curves: pd.DataFrame, unit: str, level: float) -> Figure:
    if curves.empty:
        raise ValueError("This model has no clock, and so no hazard to plot.")
    figure, (panel,) = style.panels(1, size=(6.0, 4.0))
    for i, (term, curve) in enumerate(curves.groupby("term", sort=False)):
        colour = style.COLOURS[i % len(style.COLOURS)]
        panel.fill_between(curve["elapsed"], curve["hazard_low"], curve["hazard_high"], color=colour, alpha=0.2, lw=0)
        panel.plot(
            curve["elapsed"],
            curve["hazard"],
            "-" if i < len(style.COLOURS) else "--",
            color=colour,
            label=style.literal(term),
        )
    bands = f", with {level:.0%} intervals" if curves["hazard_low"].notna().any() else ""
    panel.set(
        xscale="log", yscale="log", xlabel=f"time since the clock restarted ({unit}s)", ylabel=f"hazard (per {unit})"
    )
    panel.set_title(f"Hazards at average features{bands}", fontsize="medium")
    panel.legend(frameon=False, fontsize="small")
    return figure


def ratios(table: pd.DataFrame, level: float) -> Figure:
    from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

    if table.empty:
        raise ValueError("This model has no features or covariates, and so no ratio to plot.")
    terms = table.groupby("term", sort=False)
    figure, panels = style.panels(len(terms), columns=2, size=(5.4, 1.2 + 0.36 * terms["feature"].nunique().max()))
    for panel, (term, own) in zip(panels, terms, strict=True):
        features, pieces = own["feature"].unique().tolist(), own["piece"].unique()
        shown = pieces[np.unique((np.array([0.15, 0.5, 0.85]) * (len(pieces) - 1)).round().astype(int))]
        for i, piece in enumerate(shown):
            rows, y = own[own["piece"] == piece], np.arange(len(features)) + 0.24 * (i - (len(shown) - 1) / 2)
            panel.hlines(y, rows["ratio_low"], rows["ratio_high"], color=style.COLOURS[i], lw=1.2)
            panel.plot(rows["ratio"], y, "o", color=style.COLOURS[i], ms=3.5, label=style.literal(f"piece {piece}"))
        panel.axvline(1, color=style.MUTED, lw=0.8, zorder=0)
        panel.set_yticks(range(len(features)), [style.literal(feature) for feature in features])
        bars = f" ({level:.0%} interval)" if own["ratio_low"].notna().any() else ""
        panel.set(xscale="log", ylim=(len(features) - 0.4, -0.6), xlabel=f"hazard ratio{bars}")
        wide = np.ptp(np.log10(panel.get_xlim())) > 1.2
        panel.xaxis.set(
            major_locator=LogLocator(subs=(1, 3) if wide else (1, 1.5, 2, 3, 5, 7)), minor_formatter=NullFormatter()
        )
        panel.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        panel.set_title(style.literal(term), fontsize="medium", pad=20)
        if len(pieces) > 1:
            panel.legend(
                frameon=False,
                fontsize="x-small",
                ncols=3,
                loc="lower center",
                bbox_to_anchor=(0.5, 0.98),
                columnspacing=0.6,
                handletextpad=0,
            )
    return figure


def embedding_map(table: pd.DataFrame, activity: np.ndarray, groups: pd.Series | None, labels: int) -> Figure:
    figure, (panel,) = style.panels(1, size=(5.6, 4.8))
    x, y = table["z1"].to_numpy(), table["z2"].to_numpy() if "z2" in table else np.zeros(len(table))
    group = (
        table.get("side", pd.Series("", table.index)) if groups is None else table["node"].map(groups).fillna("unknown")
    )
    size = 4 + 90 * np.sqrt(activity / max(activity.max(), 1))
    for i, name in enumerate(sorted(group.unique(), key=str)):
        own, (turn, colour) = (group == name).to_numpy(), divmod(i, len(style.COLOURS))
        panel.scatter(
            x[own],
            y[own],
            size[own],
            style.COLOURS[colour],
            marker="os^Dv"[turn % 5],
            alpha=0.6,
            lw=0,
            label=style.literal(name),
        )
    placed: list[int] = []
    for i in np.argsort(-activity, kind="stable")[: 5 * labels]:
        clear = all(abs(x[i] - x[j]) > 0.12 * np.ptp(x) or abs(y[i] - y[j]) > 0.05 * np.ptp(y) for j in placed)
        if clear and len(placed) < labels:
            placed.append(int(i))
            text = style.literal(str(table["node"].iloc[i])[:30])
            panel.annotate(text, (x[i], y[i]), xytext=(4, 3), textcoords="offset points", fontsize="x-small")
    panel.set(xlabel="first principal axis", ylabel="second principal axis")
    panel.set_aspect("equal", "datalim")
    panel.set_title("Embeddings: nearer nodes have a higher base rate", fontsize="medium")
    if group.nunique() > 1:
        panel.legend(frameon=False, fontsize="small")
    return figure
