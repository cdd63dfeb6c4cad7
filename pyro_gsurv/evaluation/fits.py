"""What evaluation asks of a fit, and the guards around it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.evaluation.task import Links, Task


class Predictor(Protocol):
    """A fitted model. A score may use the events of `history` strictly before its own time."""

    @property
    def name(self) -> str: ...

    @property
    def network(self) -> TemporalNetwork:
        """The training network."""

    def score(self, queries: pd.DataFrame, *, history: TemporalNetwork, kind: Any, level: None) -> pd.DataFrame:
        """Return `intensity` or `share` for each row of source, target and time, or `probability` for "both"."""

    def destination_scores(self, sources: Any, times: Any, *, history: TemporalNetwork) -> Iterator[np.ndarray]:
        """Yield consecutive blocks of intensities, with a row per query and a column per node of `history`."""


Fits = Predictor | Sequence[Predictor] | Mapping[str, Predictor]


def named(fits: Fits) -> dict[str, Predictor]:
    """Name each fit by its key, or else by its model, with a number where several share a model."""
    if isinstance(fits, Mapping):
        pairs = [(str(name), fit) for name, fit in fits.items()]
    else:
        pairs = [(getattr(fit, "name", ""), fit) for fit in (fits if isinstance(fits, Sequence) else [fits])]
    result: dict[str, Predictor] = {}
    total, seen = Counter(name for name, _ in pairs), Counter[str]()
    for name, fit in pairs:
        if not (hasattr(fit, "score") and hasattr(fit, "network")):
            raise TypeError(
                f"Expected a fit, a list of fits or a dict of them, but found {type(fit).__name__}. "
                "Fit the model first, or pass [] for the baselines alone."
            )
        seen[name] += 1
        result[name if total[name] == 1 else f"{name} ({seen[name]})"] = fit
    return result


def require_held_out(name: str, fit: Predictor, test: TemporalNetwork, task: Task) -> None:
    """Refuse a test that the fit has seen or looked beyond, and a history that begins only with the test."""
    train = fit.network
    train.axis.matches(test.axis)
    if train.risk.kind != test.risk.kind:
        raise ValueError(
            f"{name} was fitted to a network that is {train.risk.kind}, but the test network is {test.risk.kind}. "
            "Split both from one log."
        )
    if test.raw_start < train.raw_end or test.time[test.n_past] <= train.raw_end:
        raise ValueError(
            f"The test window ({test.start} to {test.end}) overlaps or precedes the training window of {name} "
            f"({train.start} to {train.end}), so the figures would not measure prediction. "
            "Fit on an earlier part: train, validation, test = net.split(0.7, 0.15)."
        )
    if len(train.time) and task.history.time[0] > train.raw_end:
        raise ValueError(
            f"The history lacks the past: it has no event from the training window of {name} "
            f"({train.start} to {train.end}). Pass the whole log as history=, such as train.append(test)."
        )


def score_across_sources(fit: Predictor) -> str:
    """What compares dyads of different sources. A model says so if its `share` is quick enough for that."""
    return "share" if getattr(getattr(fit, "model", None), "has_quick_share", False) else "intensity"


def score(name: str, fit: Predictor, task: Task, queries: Links, column: str) -> np.ndarray:
    """Return the fit's `column` for each query. A dyad that is not at risk scores 0."""
    history, inside = task.history, task.at_risk(queries)
    # Equal queries are asked once, so that they tie exactly even where a score is a Monte Carlo estimate.
    keys = np.column_stack([queries.moment, queries.source, queries.target])[inside]
    distinct, inverse = np.unique(keys, axis=0, return_inverse=True)
    moment, source, target = distinct.T
    frame = pd.DataFrame(
        {
            "source": history.risk.labels[source].infer_objects(),
            "target": history.risk.labels[target].infer_objects(),
            "time": history.axis.decode(history.time[moment]),
        }
    )
    scored = fit.score(frame, history=history, kind="both" if column == "probability" else column, level=None)
    scores = np.zeros(len(queries))
    scores[inside] = _numbers(name, scored[column].to_numpy(float))[inverse]
    return scores


def destination_rows(name: str, fit: Predictor, task: Task, queries: Links) -> Iterator[np.ndarray]:
    """Yield, for each query in turn, the fit's intensity from its source to every node."""
    history = task.history
    sources = history.risk.labels[queries.source].infer_objects()
    for block in fit.destination_scores(sources, history.axis.decode(history.time[queries.moment]), history=history):
        yield from _numbers(name, block)


def _numbers(name: str, scores: np.ndarray) -> np.ndarray:
    if np.isnan(scores).any():
        raise ValueError(f"{name} gave a score of NaN, which cannot be ranked. Check that the fit converged.")
    return scores
