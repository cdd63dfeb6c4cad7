"""Features and spells as frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History
from pyro_gsurv.history.requests import Clock, Request
from pyro_gsurv.models.data import prepare
from pyro_gsurv.statistics.features import catalogue

_TRIGGERS = {"dyad": ("dyad",), "pair": ("follow_up", "reply"), "node": ("sending", "receiving")}


def spells(
    network: TemporalNetwork,
    clock: str = "dyad",
    features: Sequence[Any] | None = None,
    *,
    context: Context | None = None,
    scaled: bool = False,
) -> pd.DataFrame:
    """One row per spell that reaches into the window, with its features as they stood just after it opened.

    Parameters
    ----------
    clock
        ``"dyad"``, ``"pair"`` or ``"node"``. With ``"dyad"`` every event opens a spell, so these are the events'
        features.
    features
        Statistics, or names of features and covariates: by default all that the clock can use.
    context
        Supplies half-lives and scales, such as ``fit.context``. By default they come from this network.
    scaled
        Give the capped, logged and standardised values that hazards see, instead of the raw ones.

    Returns
    -------
    Columns ``source`` and ``target`` (or ``node``), ``kind``, ``opened``, ``closed``, ``duration`` in the reporting
    unit, ``censored`` (still open at the window's end), and the features.
    """
    if clock not in _TRIGGERS:
        raise ValueError(f"clock must be one of {', '.join(_TRIGGERS)}, not {clock!r}.")
    context = context or prepare(network).context
    context = context.replace(risk=context.risk.extend(network.risk))
    if not scaled:
        plain = {name: feature.unscaled() for name, feature in context.features.items()}
        context = context.replace(features=catalogue(context.half_lives) | plain)
    if features is None:
        own = [name for name, feature in context.features.items() if clock != "node" or not feature.of_dyad]
        features = [*own, *context.covariate_names(0 if clock == "node" else None)]
    clocks = tuple(Clock(trigger, tuple(features)) for trigger in _TRIGGERS[clock])
    history, line, labels = History(context, Request(clocks)), context.timeline, context.risk.labels
    history.advance(context.events_of(network))
    start, end = line.encode(network.raw_start), line.encode(network.raw_end)
    opened, closed, _, prompted = history.state.spell_time[: history.n_spells].T
    rows = np.flatnonzero((closed >= start) & ((opened == prompted) | (opened <= np.minimum(closed, end))))
    (which, u, v), (opened, closed) = history.state.spell[rows].T, history.state.spell_time[rows, :2].T
    table = {"node": labels[u]} if clock == "node" else {"source": labels[u], "target": labels[v]}
    table |= {
        "kind": np.array(_TRIGGERS[clock])[which],
        "opened": line.axis.decode(line.decode(opened)),
        "closed": line.axis.decode(line.decode(np.minimum(closed, end))),
        "duration": (np.minimum(closed, end) - opened) / line.per_unit,
        "censored": np.isinf(closed),
    }
    for name, x in zip(features, history.state.spell_x[rows, 1:].T, strict=True):
        table[context.design.name_of(name)] = np.expm1(x) if name in context.features and not scaled else x
    return pd.DataFrame(table).infer_objects()
