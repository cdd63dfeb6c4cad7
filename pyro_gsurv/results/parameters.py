"""The draws with labelled dimensions, and with embeddings aligned so that they can be summarised."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.inference.diagnostics import Diagnostics, mixing
from pyro_gsurv.results.intervals import summarise
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.sites import NODE_AXIS, node_names

ALIGNMENTS = 3  # rounds of aligning to the mean, which has all but settled by then


def align(positions: np.ndarray) -> np.ndarray:
    """Shift, rotate and reflect each draw of (nodes, dimensions) towards their mean, laid on its principal axes."""
    positions = positions - positions.mean(1, keepdims=True)
    mean = positions[0]
    for _ in range(ALIGNMENTS):
        left, _, right = np.linalg.svd(positions.transpose(0, 2, 1) @ mean)
        positions = positions @ (left @ right)
        mean = positions.mean(0)
    axes = np.linalg.eigh(mean.T @ mean)[1][:, ::-1]
    return positions @ (axes * np.where(((mean @ axes) ** 3).sum(0) < 0, -1, 1))


def positions(posterior: Posterior) -> np.ndarray | None:
    """Every draw's embeddings, aligned unless a formula of the user's own may depend on their frame."""
    found = [embedding for one in posterior.intensities() if (embedding := one.embedding())]
    if not found:
        return None
    draws = np.stack([embedding.position.numpy() for embedding in found])
    return align(draws) if found[0].is_rigid else draws


def labelled(posterior: Posterior, nodes: bool = True) -> Iterator[tuple[str, np.ndarray, dict[str, list[Any]]]]:
    """Each site's name, draws and labels. The aligned ``position`` stands in for the site that it was made from."""
    risk = posterior.context.risk
    shown = [site for site in posterior.sites if not site.is_embedding and (nodes or not site.is_per_node)]
    for site in shown:
        draws = posterior.derived if site.is_derived else posterior.draws.values
        yield site.name, draws[site.name], site.coordinates(risk)
    if nodes and (aligned := positions(posterior)) is not None:
        name = "aligned_position" if "position" in {site.name for site in shown} else "position"
        yield name, aligned, {NODE_AXIS: node_names(risk), "axis": list(range(1, aligned.shape[2] + 1))}


def summary(posterior: Posterior, diagnostics: Diagnostics, nodes: bool, level: float) -> pd.DataFrame:
    index, columns = [], [np.empty((posterior.size, 0))]
    for name, values, axes in labelled(posterior, nodes):
        labels = pd.MultiIndex.from_product([np.array(labels).tolist() for labels in axes.values()] or [[""]])
        index += [f"{name}[{', '.join(map(str, label))}]" if axes else name for label in labels]
        columns.append(values.reshape(posterior.size, -1))
    draws = np.concatenate(columns, 1)
    mean, low, high = summarise(draws, "", level).values()
    spread = {"sd": draws.std(0, ddof=min(1, len(draws) - 1)), "low": low, "high": high}
    if diagnostics.is_markov:
        chains = draws.reshape(diagnostics.chains, len(draws) // diagnostics.chains, -1)
        spread |= mixing(chains, diagnostics.rank_normalised)
    varies = np.ptp(draws, axis=0) > 0  # a point estimate has no spread to report
    table = {"mean": mean} | {name: np.where(varies, column, np.nan) for name, column in spread.items()}
    return pd.DataFrame(table, pd.Index(index, name="parameter"))
