"""The log itself, before any model: when its events happened, and between whom."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from pyro_gsurv import style
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.grid import TOLERANCE
from pyro_gsurv.data.times import show_length

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_BARS = 400  # about two pixels each
BAR_SECONDS = (1, 10, 60, 600, 3600, 86_400, 7 * 86_400, 28 * 86_400, 364 * 86_400)
MAX_NODES, LINES_PER_NODE, NAMES = 80, 3, 12  # more make a tangle
LAYOUT_STEPS = 200  # the picture need only be legible, so there is no test of convergence


def _counts(network: TemporalNetwork) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The source, the target and the events of each dyad that has any, the busiest first."""
    own = slice(network.n_past, None)
    keys, events = np.unique(network.risk.key(network.source[own], network.target[own]), return_counts=True)
    order = np.argsort(-events, kind="stable")
    return *network.risk.split_key(keys[order]), events[order]


def busiest_pairs(network: TemporalNetwork, n: int) -> pd.DataFrame:
    source, target, events = (column[:n] for column in _counts(network))
    labels = network.risk.labels
    return pd.DataFrame(
        {"source": labels[source].infer_objects(), "target": labels[target].infer_objects(), "events": events}
    )


def bar_width(network: TemporalNetwork) -> float:
    """A round raw length. On a grid it is a whole number of ticks, so that all bars hold as many."""
    least = max(float(network.raw_end - network.raw_start) / min(MAX_BARS, len(network)), network.tick) or 1.0
    decimal = 10 ** np.floor(np.log10(least)) * np.array([1, 2, 5, 10])
    widths = np.r_[np.array(BAR_SECONDS) * 1e9, decimal[-1]] if network.axis.is_datetime and least > 1e8 else decimal
    width = widths[widths >= least][0]
    return float(np.ceil(width / network.tick - 1e-6) * network.tick if network.tick else width)


def activity(network: TemporalNetwork) -> Figure:
    """Events in equal periods."""
    width, first = bar_width(network), network.raw_start
    if network.axis.is_datetime:  # so that days run from midnight
        first -= (first - network.axis.encode([network.start.normalize()])[0]) % int(width)
    elapsed = network.time[network.n_past :] - first + network.tick * TOLERANCE
    counts = np.bincount((elapsed // width).astype(np.int64))
    offsets = (width * np.arange(len(counts) + 1)).astype(np.int64 if network.axis.is_datetime else float)
    figure, (panel,) = style.panels(1, size=(7.6, 2.2))
    edges = style.time_axis(panel, pd.Index(network.axis.decode(first + offsets)))
    panel.stairs(counts, edges, fill=True, color=style.OBSERVED, alpha=0.75, lw=0)
    panel.set(xlim=(edges[0], edges[-1]), ylabel=f"Events per {show_length(network.axis, width).removeprefix('1 ')}")
    return figure


def layout(lengths: np.ndarray) -> np.ndarray:
    """Points in the plane whose distances are near the graph's, by stress majorisation from classical scaling."""
    goal, n = csgraph.shortest_path(lengths, directed=False), len(lengths)
    goal[np.isinf(goal)] = 1.2 * goal[np.isfinite(goal)].max() or 1.0  # separate parts lie just further off
    centring = np.eye(n) - 1 / n
    values, vectors = np.linalg.eigh(-centring @ goal**2 @ centring / 2)
    points = np.random.default_rng(0).normal(0, 0.01, (n, 2))  # parts nodes that have the same contacts
    points[:, : min(n, 2)] += (vectors * np.sqrt(values.clip(0)))[:, :-3:-1]
    weights = 1 / (goal + np.eye(n)) ** 2 - np.eye(n)
    inverse = np.linalg.pinv(csgraph.laplacian(weights), hermitian=True, rcond=1e-10)
    for _ in range(LAYOUT_STEPS):
        points = inverse @ csgraph.laplacian(weights * goal / (cdist(points, points) + np.eye(n))) @ points
    return points


def contacts(network: TemporalNetwork) -> Figure:
    """The busiest pairs as lines, in either direction, among a legible number of nodes."""
    from matplotlib.collections import LineCollection

    source, target, events = _counts(network)
    totals = np.bincount(np.r_[source, target], np.r_[events, events * (source != target)], len(network.risk))
    ends = pd.DataFrame({"low": np.minimum(source, target), "high": np.maximum(source, target), "events": events})
    pairs = ends.groupby(["low", "high"])["events"].sum().sort_values(ascending=False, kind="stable").reset_index()
    nodes = pd.unique(pairs[["low", "high"]].to_numpy().ravel())[:MAX_NODES]
    pairs = pairs[pairs["low"].isin(nodes) & pairs["high"].isin(nodes)].head(LINES_PER_NODE * len(nodes))
    u, v = (pd.Index(nodes).get_indexer(pairs[end]) for end in ("low", "high"))
    strength = np.sqrt(pairs["events"].to_numpy() / pairs["events"].max())
    lengths = np.zeros((len(nodes), len(nodes)))
    lengths[u, v] = strength**-0.5
    points = layout(lengths)

    figure, (panel,) = style.panels(1, size=(7.0, 4.8))
    lines = list(np.stack([points[u], points[v]], 1))
    panel.add_collection(LineCollection(lines, linewidths=0.2 + 2.6 * strength, color=style.MUTED, alpha=0.45))
    colours = np.take(style.COLOURS, network.risk.side[nodes].astype(int))
    x, y = points.T
    panel.scatter(x, y, 12 + 150 * totals[nodes] / totals.max(), colours, edgecolors="white", zorder=2)
    style.name_nodes(panel, pd.Series(network.risk.labels[nodes]), x, y, np.argsort(-totals[nodes]), NAMES)
    share = pairs["events"].sum() / events.sum()
    shown = f"{len(nodes):,} of {len(network.risk):,} nodes, and {share:.0%} of the events"
    panel.set_title(shown, loc="left", fontsize="small", color=style.MUTED)
    panel.set_axis_off()
    return figure
