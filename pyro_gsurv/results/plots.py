"""Plots of the interpretation tables."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_gsurv import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

LABEL_WIDTH = 40  # letters in each of the two lines that a row has room for
MAX_EFFECTS = 200  # about a metre of figure
_DAYS = {"1 ms": 1e-3 / 86_400, "1 s": 1 / 86_400, "1 min": 1 / 1440, "1 h": 1 / 24, "1 d": 1, "30 d": 30, "1 y": 365}
_MORE_DAYS = {"10 s": 10 / 86_400, "10 min": 10 / 1440, "6 h": 1 / 4, "7 d": 7}


def hazards(curves: pd.DataFrame, unit: str, level: float) -> Figure:
    """A panel per term on common axes, with the other terms in grey."""
    if curves.empty:
        raise ValueError("This model has no clock, and so no hazard to plot.")
    terms = dict(list(curves.groupby("term", sort=False)))
    columns = 2 if len(terms) == 4 else 3
    figure, panels = style.panels(len(terms), columns=columns, size=(4.8, 3.2) if len(terms) == 1 else (3.4, 2.5))
    for panel, (term, own) in zip(panels, terms.items(), strict=True):
        for other in terms.values():
            panel.plot(other["elapsed"], other["hazard"], color="0.82", lw=0.8, zorder=1)
        panel.fill_between(own["elapsed"], own["hazard_low"], own["hazard_high"], color=style.MODEL, alpha=0.25, lw=0)
        panel.plot(own["elapsed"], own["hazard"], color=style.MODEL, lw=1.6)
        panel.set(xscale="log", yscale="log", xlim=(curves["elapsed"].min(), curves["elapsed"].max()))
        panel.set_title(style.literal(term), loc="left", fontsize="medium")
    limits = np.array([panel.get_ylim() for panel in panels])
    for panel in panels:
        panel.set_ylim(limits.min(), limits.max())
        for axis in (panel.xaxis, panel.yaxis):
            _mark_decades(axis)
        if unit == "day":
            _mark_durations(panel)
    bands = f", with {100 * level:g}% interval" if curves["hazard_low"].notna().any() else ""
    figure.supxlabel("Time since the last event" + f" ({unit}s)" * (unit != "day"), fontsize="medium")
    figure.supylabel(f"Hazard per {unit}{bands}", fontsize="medium" if len(terms) > 3 else "small")
    return figure


def _mark_decades(axis: Axis) -> None:
    """Give a short logarithmic axis plain numbers at 1, 2 and 5, in place of matplotlib's crowded minor labels."""
    from matplotlib.ticker import LogLocator

    low, high = axis.get_view_interval()
    if high / low < 200:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _mark_durations(panel: Axes) -> None:
    """Label an axis of days in seconds, minutes and hours, if it spans enough of them."""
    low, high = panel.get_xlim()
    marks = _DAYS | (_MORE_DAYS if high / low < 2e4 else {})
    marks = {text: days for text, days in marks.items() if low <= days <= high}
    if len(marks) >= 2:
        panel.set_xticks(list(marks.values()), list(marks))
        panel.set_xticks([], minor=True)
    else:
        panel.set_xlabel("days", fontsize="small")


def effects(table: pd.DataFrame, level: float) -> Figure:
    """As `ratios`, from a table of effects."""
    if len(table) > MAX_EFFECTS:
        raise ValueError(f"A plot holds {MAX_EFFECTS} effects, and these are {len(table):,}. Choose some with terms=.")
    bounds = {f"ratio_{end}": np.exp(table[end].astype(float)) for end in ("low", "high")}
    return ratios(table.assign(feature=table.index, label=table["effect"], piece="", wait="", **bounds), level, "Ratio")


def ratios(table: pd.DataFrame, level: float, what: str = "Hazard ratio") -> Figure:
    """A forest plot per term on a common axis, in an early, the middle and a late piece."""
    from matplotlib.ticker import NullLocator

    if table.empty:
        raise ValueError("This model has no features or covariates, and so no ratio to plot.")
    # Longest first, so that panels side by side have about as many rows.
    terms = dict(sorted(table.groupby("term", sort=False), key=lambda item: -item[1]["feature"].nunique()))
    sizes = [own["feature"].nunique() for own in terms.values()]
    heights = sizes[::2]
    figure, panels = style.panels(len(terms), columns=2, size=(5.4, 0.75 + 0.32 * float(np.mean(heights))))
    figure.axes[0].get_gridspec().set_height_ratios(heights)  # type: ignore[union-attr]
    key = {}
    for place, (panel, (term, own)) in enumerate(zip(panels, terms.items(), strict=True)):
        features = own.drop_duplicates("feature")["label"].tolist()
        spans = own.drop_duplicates("piece")[["piece", "wait"]].to_numpy().tolist()
        last = len(spans) - 1
        shown = [spans[i] for i in sorted({round(0.15 * last), last // 2, round(0.85 * last)})]
        for y in range(0, len(features), 2):
            panel.axhspan(y - 0.5, y + 0.5, color="0.955", lw=0, zorder=0)
        for i, (piece, span) in enumerate(shown):
            rows, at = own[own["piece"] == piece], np.arange(len(features)) + 0.26 * (i - (len(shown) - 1) / 2)
            colour, marker = (style.COLOURS[i], "os^"[i]) if last else (style.OBSERVED, "D")
            panel.hlines(at, rows["ratio_low"], rows["ratio_high"], color=colour, lw=1.1)
            (key[style.literal(span)],) = panel.plot(rows["ratio"], at, marker, color=colour, ms=3.5)
        panel.axvline(1, color=style.MUTED, lw=0.8, zorder=1)
        panel.set_yticks(range(len(features)), [_wrapped(feature) for feature in features])
        panel.set(xscale="log", ylim=(heights[place // 2] - 0.5, -0.5))
        panel.set_title(style.literal(term), loc="left", fontsize="medium")
        panel.tick_params(axis="y", length=0)
        panel.spines["left"].set_visible(False)
    limits = np.array([panel.get_xlim() for panel in panels])
    low, high = min(limits.min(), 0.79), max(limits.max(), 1.26)
    ticks = _ratio_ticks(low, high)
    for panel in panels:
        panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        panel.set_xlim(low, high)
        panel.xaxis.set_minor_locator(NullLocator())
    bars = f", with {100 * level:g}% interval" if table["ratio_low"].notna().any() else ""
    figure.supxlabel(f"{what}{bars}", fontsize="medium")
    if len(key) > 1:
        figure.legend(
            key.values(),
            key,
            title="Time since the last event",
            loc="outside upper center",
            ncols=4,
            frameon=False,
            fontsize="small",
            title_fontsize="small",
            columnspacing=1,
            handletextpad=0.1,
        )
    return figure


def _wrapped(label: str) -> str:
    """A long interaction breaks at its colon."""
    spaced = label.replace("):", "): ") if len(label) > LABEL_WIDTH else label
    return style.literal(textwrap.fill(spaced, LABEL_WIDTH, max_lines=2, placeholder=" …", break_on_hyphens=False))


def _ratio_ticks(low: float, high: float) -> list[float]:
    """Round ratios around 1, as many as fit."""
    stride = max(1, int(np.ceil(np.log10(high / low) / 6)))
    ladders = [
        [0.4, 0.5, 0.67, 0.8, 1, 1.25, 1.5, 2, 2.5] if low > 0.35 and high < 2.9 else [],
        [2.0**k for k in range(-4, 5)] if low > 0.1 and high < 12 else [],
        [step * 10.0**k for k in range(-3, 4) for step in (1, 3)] if high / low < 2000 else [],
        [10.0 ** (stride * k) for k in range(-6, 7)],
    ]
    return [tick for tick in next(filter(None, ladders)) if low <= tick <= high]


def mostly_noise(table: pd.DataFrame) -> bool:
    """Whether a typical node's position is more uncertain than the nodes are spread out. MAP cannot tell."""
    return bool(table["sd"].fillna(0).median() ** 2 > table.filter(regex=r"^z\d+$").var(ddof=0).sum())


def embedding_map(table: pd.DataFrame, activity: np.ndarray, groups: pd.Series | None, labels: int) -> Figure:
    """The first two axes, with each node's area growing with its events."""
    figure, (panel,) = style.panels(1, size=(6.4, 4.6))
    x, y = table["z1"].to_numpy(), table["z2"].to_numpy() if "z2" in table else np.zeros(len(table))
    group = table.get("side", pd.Series("", table.index)) if groups is None else table["node"].map(groups)
    group, busiest = group.astype(object).where(group.notna(), "unknown"), max(int(activity.max()), 1)
    largest = float(np.clip(1500 / np.sqrt(len(table)), 40, 130))

    def area(events: np.ndarray | int) -> np.ndarray:
        return largest * (0.04 + 0.96 * np.asarray(events) / busiest)

    key = []
    for i, name in enumerate(sorted(group.unique(), key=str)):
        own, (turn, colour) = (group == name).to_numpy(), divmod(i, len(style.COLOURS))
        look = {"color": style.COLOURS[colour], "marker": "os^Dv"[(turn + colour) % 5], "alpha": 0.7, "lw": 0}
        panel.scatter(x[own], y[own], area(activity[own]), **look)  # type: ignore[arg-type]
        if group.nunique() > 1:
            key.append(panel.scatter([], [], 36, label=style.short(name), **look))  # type: ignore[arg-type]
    for events in sorted({max(1, int(float(f"{busiest * share:.1g}"))) for share in (0.1, 0.7)}):
        label = f"{events:,} event{'s' * (events > 1)}"
        key.append(panel.scatter([], [], area(events), color=style.MUTED, alpha=0.7, lw=0, label=label))
    figure.legend(handles=key, loc="outside right upper", ncols=1 + len(key) // 22, frameon=False, fontsize="small")

    spread = table.filter(regex=r"^z\d+$").var(ddof=0)
    shares = [f" ({part / spread.sum():.0%} of the variance)" if spread.sum() > 0 else "" for part in spread]
    panel.set(xlabel=f"Axis 1{shares[0]}", ylabel=f"Axis 2{shares[1]}" if len(shares) > 1 else "")
    panel.set_aspect("equal", "datalim")
    panel.margins(0.07)
    if mostly_noise(table):
        panel.set_title("Positions are more uncertain than they are spread out", color=style.WARNING, fontsize="medium")
    style.name_nodes(panel, table["node"], x, y, np.argsort(-activity, kind="stable"), labels)
    return figure
