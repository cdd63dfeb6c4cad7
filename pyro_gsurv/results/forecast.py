"""Expected counts and chances per dyad, by simulating the history's continuation."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from pyro_gsurv.checks import require_level
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.process.simulation import Path
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.replicates import paths, window_of

DRAWS = 40
ALL_DYADS = 50_000


def _spread(values: sparse.csr_array, draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and its expectation's variance: between draws, less simulation noise, plus the mean's."""
    n, each = values.shape[0], values.shape[0] // draws
    means = sparse.kron(sparse.eye_array(draws), np.full((1, each), 1 / each), format="csr") @ values
    mean, mean_square = values.sum(0) / n, means.multiply(means).sum(0) / draws
    within = (values.multiply(values).sum(0) / n - mean_square) * each / (each - 1)
    between = (mean_square - mean**2) * draws / max(draws - 1, 1) - within / each
    # That difference is noisy, so shrink it towards what dyads with a like mean have, by as much as its noise warrants.
    like = np.floor(2 * np.log2(mean * n + 1)).astype(np.int64)
    pooled = np.maximum(np.bincount(like, between) / np.maximum(np.bincount(like), 1), 0)[like]
    noise = 2 * (pooled + within / each) ** 2 / max(draws - 1, 1)
    trust = (pooled / 2) ** 2 / np.maximum((pooled / 2) ** 2 + noise, 1e-300)
    between = np.maximum(pooled + trust * (between - pooled), 0) * (draws > 1)
    # Half an event keeps the interval open for a dyad that no simulation, or every one, reached.
    return mean, between * (1 + 1 / draws) + within / n + 0.5 / n**2


def forecast(
    fitted: Posterior,
    horizon: Any,
    history: TemporalNetwork,
    level: float,
    simulations: int,
    seed: int,
    max_events: int | None,
    progress: bool,
) -> pd.DataFrame:
    require_level(level)
    length = fitted.context.timeline.axis.duration(horizon)
    line = fitted.context.timeline
    if length <= 0 or length / line.unit < line.tick - line.slack or simulations < 10:
        raise ValueError(
            "The horizon must be positive and no shorter than the log's tick, and simulations at least 10."
        )
    end = history.raw_end + (round(length) if history.axis.is_datetime else length)
    posterior, context = window_of(fitted, history, None, end, max_events)
    intensities, size = posterior.intensities(context, min(DRAWS, simulations // 5)), len(context.risk)

    def count(path: Path) -> tuple[np.ndarray, np.ndarray]:
        if path.capped_at is not None:
            raise RuntimeError(
                f"A simulation passed the cap of {context.max_events:,} events, so no forecast would be right. "
                "Shorten the horizon or raise max_events=; if it persists, the model runs away."
            )
        return np.unique(path.events[:, :2].astype(np.int64) @ [size, 1], return_counts=True)

    jobs = [one for one in intensities for _ in range(simulations // len(intensities))]
    found, counts = zip(*paths(jobs, count, seed, progress), strict=True)
    listed = context.past[:, :2].astype(np.int64) @ [size, 1]
    if len(context.ends(0)) * len(context.ends(1)) <= ALL_DYADS:
        listed = (context.ends(0)[:, None] * size + context.ends(1)).ravel()
    keys = np.unique(np.concatenate([listed, *found]))
    low, high = context.dyad_interval(*np.divmod(keys, size))
    keys = keys[
        (np.maximum(low, context.start) < np.minimum(high, context.end))
        & (context.risk.directed | (keys // size <= keys % size))
    ]
    rows = np.repeat(np.arange(len(jobs)), list(map(len, found)))
    events = sparse.csr_array(
        (np.concatenate(counts) * 1.0, (rows, np.searchsorted(keys, np.concatenate(found)))), (len(jobs), len(keys))
    )
    labels, tails, half = context.risk.labels, np.array([[(1 - level) / 2], [(1 + level) / 2]]), 0.5 / len(jobs)
    table = pd.DataFrame(
        {"source": labels[keys // size].infer_objects(), "target": labels[keys % size].infer_objects()}
    )
    for name, values in (("expected", events), ("chance", events.sign())):
        mean, variance = _spread(values, len(intensities))
        if name == "expected":
            centre = np.maximum(mean, half)
            bounds = stats.gamma.ppf(tails, centre**2 / variance, scale=variance / centre)
        else:
            centre = np.clip(mean, half, 1 - half)
            total = np.maximum(centre * (1 - centre) / variance - 1, 0.1)
            bounds = stats.beta.ppf(tails, centre * total, (1 - centre) * total)
        bounds = bounds if fitted.size > 1 else bounds * np.nan
        table[name], table[f"{name}_low"], table[f"{name}_high"] = (
            mean,
            np.minimum(bounds[0], mean),
            np.maximum(bounds[1], mean),
        )
    return table.sort_values(["chance", "expected"], ascending=False, ignore_index=True)
