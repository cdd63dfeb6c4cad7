"""The likeliest next contacts."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.resources import progress_bar
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.scoring import Scorer, score

SCREENED_DYADS = 20_000_000
SCREENING_DRAWS = 8
RANKING_DRAWS = 20


def destination_scores(fitted: Posterior, sources: Any, times: Any, history: TemporalNetwork) -> Iterator[np.ndarray]:
    scorer, raw = Scorer(fitted, history, (sources, [])), fitted.context.timeline.axis.encode(times)
    if (np.diff(raw) < 0).any():
        raise ValueError("The times must be sorted.")
    context = scorer.context
    for block in scorer.rows(context.risk.locate(sources), raw, context.indices(history.risk), RANKING_DRAWS):
        yield block * context.timeline.per_unit


def top_links(
    fitted: Posterior, node: Any, n: int, history: TemporalNetwork, time: Any, new: bool, level: float, progress: bool
) -> pd.DataFrame:
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n must be a whole number, 1 or more, not {n!r}. To choose a node, pass node=.")
    scorer = Scorer(fitted, history)
    context, line, size = scorer.context, scorer.context.timeline, len(scorer.context.risk)
    if time is not None:
        raw = line.axis.encode([time])
    elif line.tick:
        raw = line.decode(np.array([context.over(history.raw_start, history.raw_end, scorer.log[:0]).end + line.tick]))
    else:
        raw = np.array([history.raw_end + 1 if line.axis.is_datetime else np.nextafter(history.raw_end, np.inf)])
    sources, targets = context.ends(0), context.ends(1)
    past = scorer.log[: scorer.encode(raw)[1][0], :2].astype(np.int64)
    if node is not None:
        sources = context.risk.locate([node])
        if sources[0] < 0:
            raise ValueError(f"{node!r} is not a node{' on the source side' * context.risk.bipartite} of the history.")
    elif len(sources) * len(targets) > SCREENED_DYADS:
        recent = pd.unique(past[::-1, 0])
        sources = recent[: max(1, SCREENED_DYADS // len(targets))]
        warnings.warn(
            f"The network is large, so only the {len(sources):,} sources that acted last were searched. "
            "Pass node= to search another.",
            stacklevel=3,
        )
    known = np.unique(past @ [size, 1] if context.risk.directed else np.r_[past @ [size, 1], past @ [1, size]])
    # A few draws narrow the field to many times the number asked for; all the draws then rank those.
    keep, done, keys, values = max(20 * n, 1000), 0, np.empty(0, np.int64), np.empty(0)
    with progress_bar("Searching", progress, len(sources)) as bar:
        for block in scorer.rows(sources, raw.repeat(len(sources)), targets, SCREENING_DRAWS):
            own = (sources[done : done + len(block), None] * size + targets).ravel()
            good = (block.ravel() > 0) & ~(np.isin(own, known) & new)
            keys, values = np.r_[keys, own[good]], np.r_[values, block.ravel()[good]]
            best = np.argpartition(-values, keep)[:keep] if len(keys) > keep else slice(None)
            keys, values, done = keys[best], values[best], done + len(block)
            bar.update(len(block))
    u, v = np.divmod(keys, size)
    if node is None and not context.risk.directed:
        u, v = np.divmod(np.unique(np.minimum(u, v) * size + np.maximum(u, v)), size)
    labels = context.risk.labels
    queries = pd.DataFrame({"source": labels[u].infer_objects(), "target": labels[v].infer_objects()})
    queries["time"] = line.axis.decode(raw.repeat(len(u)))
    best = score(fitted, queries, history, "intensity", None, False)["intensity"].nlargest(n).index
    table = score(fitted, queries.loc[best], history, "both", level, False)
    return table.assign(new=~np.isin(u * size + v, known)[best]).reset_index(drop=True)
