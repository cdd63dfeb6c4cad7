"""The likeliest next contacts."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.marks import type_numbers
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.resources import progress_bar
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.scoring import Scorer

SCREENED_DYADS = 20_000_000  # about a minute's search
# A few draws narrow the field to many times the number asked for; all the draws then rank those.
SCREENING_DRAWS, SCREENED_PER_LINK, MIN_SCREENED = 8, 20, 1000
RANKING_DRAWS = 20  # more hardly change the order of a source's destinations


def destination_scores(
    posterior: Posterior, sources: Any, times: Any, history: TemporalNetwork
) -> Iterator[np.ndarray]:
    raw = posterior.context.timeline.axis.encode(times)
    if (np.diff(raw) < 0).any():
        raise ValueError("The times must be sorted.")
    is_target = history.risk.side == 1
    asked = np.concatenate([np.asarray(sources, object), np.asarray(history.nodes[~is_target], object)])
    end = raw[-1] if len(raw) else history.raw_end
    scorer = Scorer(posterior, history, end, pd.Index(asked).infer_objects(), history.nodes[is_target], RANKING_DRAWS)
    risk = scorer.context.risk
    for block in scorer.rows(risk.locate(sources), raw, risk.positions(history.risk), RANKING_DRAWS):
        yield block * scorer.context.timeline.per_unit


def _just_after(history: TemporalNetwork, line: Timeline) -> np.ndarray:
    """The first raw time at which a query sees the whole history."""
    if line.tick:
        return line.decode(np.array([line.close(history.raw_end) + line.tick]))
    return np.array([history.raw_end + 1 if line.axis.is_datetime else np.nextafter(history.raw_end, np.inf)])


def top_links(
    posterior: Posterior,
    node: Any,
    n: int,
    history: TemporalNetwork,
    time: Any,
    new: bool,
    level: float,
    kind: Any,
    progress: bool,
) -> pd.DataFrame:
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n must be a whole number, 1 or more, not {n!r}. To choose a node, pass node=.")
    line = posterior.context.timeline
    raw = _just_after(history, line) if time is None else line.axis.encode([time])
    types = posterior.context.design.marks.types
    of_type = None if kind is None else int(type_numbers(types, [kind])[0])
    asked = [] if node is None else [node]
    if asked and all(risk.locate(asked)[0] < 0 for risk in (history.risk, posterior.context.risk)):
        raise ValueError(f"{node!r} is not a node{' on the source side' * history.bipartite} of the history.")
    scorer = Scorer(posterior, history, raw[0], asked)
    risk = scorer.context.risk
    sources, targets = scorer.context.candidates
    past = scorer.log[: scorer.encode(raw)[1][0]]
    if asked:
        sources = risk.locate(asked)
    elif len(sources) * len(targets) > SCREENED_DYADS:
        sources = pd.unique(past["source"][::-1].copy())[: max(1, SCREENED_DYADS // len(targets))]
        warnings.warn(
            f"The network is large, so only the {len(sources):,} sources that acted last were searched. "
            "Pass node= to search another.",
            stacklevel=3,
        )
    known = np.unique(risk.key(past["source"], past["target"]))
    keys = _screen(scorer, sources, targets, raw, known if new else known[:0], n, of_type, progress)
    if history.infer_presence and not len(keys):
        raise ValueError(
            "No link is at risk then, as with presence='first_last' a node leaves after its last event. "
            "Give presence= a table, in which those who stay have a blank exit."
        )
    u, v = risk.split_key(keys if asked else np.unique(risk.dyad_key(*risk.split_key(keys))))
    best = scorer.table(u, v, raw.repeat(len(u)), "intensity", None, False, of_type)["intensity"].nlargest(n).index
    u, v, raw = u[best], v[best], raw.repeat(len(best))
    queries = pd.DataFrame(
        {
            "source": risk.labels[u].infer_objects(),
            "target": risk.labels[v].infer_objects(),
            "time": line.axis.decode(raw),
        }
    )
    queries = queries if of_type is None else queries.assign(type=types[of_type])
    table = pd.concat([queries, scorer.table(u, v, raw, "both", level, False, of_type)], axis=1)
    return table.assign(new=~np.isin(risk.dyad_key(u, v), known))


def _screen(
    scorer: Scorer,
    sources: np.ndarray,
    targets: np.ndarray,
    raw: np.ndarray,
    excluded: np.ndarray,
    n: int,
    of_type: int | None,
    progress: bool,
) -> np.ndarray:
    """The keys of the dyads that may be among the best `n`."""
    risk, keep = scorer.context.risk, max(SCREENED_PER_LINK * n, MIN_SCREENED)
    keys, values, done = np.empty(0, np.int64), np.empty(0), 0
    with progress_bar("Searching", progress, len(sources)) as bar:
        for block in scorer.rows(sources, raw.repeat(len(sources)), targets, SCREENING_DRAWS, of_type):
            dyads = sources[done : done + len(block), None], targets
            good = block > 0
            if len(excluded):
                good &= ~np.isin(risk.dyad_key(*dyads), excluded)
            keys, values = np.r_[keys, risk.key(*dyads)[good]], np.r_[values, block[good]]
            best = np.argpartition(-values, keep)[:keep] if len(keys) > keep else slice(None)
            keys, values = keys[best], values[best]
            done += len(block)
            bar.update(len(block))
    return keys
