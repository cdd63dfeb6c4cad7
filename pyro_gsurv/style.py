"""What the package's plots share. Nothing here changes matplotlib's global settings or its backend."""

from __future__ import annotations

import functools
import io
import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MODEL = COLOURS[0]
WARNING = COLOURS[1]
OBSERVED = "#1A1A1A"
MUTED = "#6B6B6B"


def literal(text: object) -> str:
    """Return `text` so that matplotlib draws it as written, in a title, a label or a legend."""
    escaped = str(text).replace("$", r"\$")
    # A legend leaves out labels that start with an underscore.
    return f" {escaped}" if escaped.startswith("_") else escaped


def one_line(label: object, most: int = 24) -> str:
    """A user's label with nothing that breaks or reorders a line, and by default short enough for an axis."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(label))
    return text if len(text) <= most else f"{text[: most - 1]}…"


def short(label: object) -> str:
    return literal(one_line(label))


def time_axis(panel: Axes, times: pd.Index) -> np.ndarray:
    """Give a panel's x axis ticks for these datetimes, in their local time, or numbers. Returns their positions."""
    from matplotlib import dates

    if not isinstance(times, pd.DatetimeIndex):
        panel.locator_params(axis="x", nbins=5)
        return times.to_numpy(float)
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    panel.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    return dates.date2num(times.tz_localize(None).to_numpy())


def name_nodes(panel: Axes, nodes: pd.Series, x: np.ndarray, y: np.ndarray, order: np.ndarray, count: int) -> None:
    """Name the first nodes in `order`, passing over any whose name would cover an earlier one."""
    from matplotlib.patheffects import withStroke

    span, middle = max(np.ptp(x), np.ptp(y)) or 1.0, (x.min() + x.max()) / 2
    placed: list[tuple[float, float, float]] = []
    for i in order[: 5 * count]:
        text = short(nodes.iloc[i])
        side = 1 if x[i] <= middle else -1  # towards the middle, so that it stays inside
        left, right = sorted([x[i], x[i] + side * span * (0.04 + 0.018 * len(text))])
        if len(placed) < count and all(right < a or left > b or abs(y[i] - at) > 0.06 * span for a, b, at in placed):
            placed.append((left, right, y[i]))
            panel.annotate(
                text,
                (x[i], y[i]),
                xytext=(9 * side, 8),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                fontsize="x-small",
                arrowprops={"arrowstyle": "-", "lw": 0.5, "shrinkA": 0, "shrinkB": 0, "relpos": (side < 0, 0)},
                path_effects=[withStroke(linewidth=2, foreground="white")],
            )


def panels(count: int, *, columns: int = 3, size: tuple[float, float] = (3.8, 3.1)) -> tuple[Figure, list[Axes]]:
    """Make a figure with `count` panels of `size` inches each, in rows of at most `columns`.

    The figure is unknown to pyplot. So it needs no closing, and a notebook shows it once, as a cell's value.
    """
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    figure = _figure_class()(figsize=(size[0] * columns, size[1] * rows + 0.3), layout="constrained")
    axes = [figure.add_subplot(rows, columns, position + 1) for position in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize="small")
    return figure, axes


@functools.cache
def _figure_class() -> type[Figure]:
    from matplotlib.figure import Figure

    class NotebookFigure(Figure):
        """IPython learns to draw a plain figure only once pyplot has chosen a backend. This one draws itself."""

        def _repr_png_(self) -> bytes:
            image = io.BytesIO()
            self.savefig(image, format="png", dpi=110)
            return image.getvalue()

    NotebookFigure.__qualname__ = NotebookFigure.__name__
    return NotebookFigure


def __getattr__(name: str) -> type[Figure]:
    # Lets pickle find the class, which is made late so that importing the package does not import matplotlib.
    if name == "NotebookFigure":
        return _figure_class()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
