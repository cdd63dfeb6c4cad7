"""Mixing between groups of nodes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.checks.events import Events
from pyro_gsurv.checks.statistics import CheckStatistic

MAX_GROUPS = 100  # their pairs are counted in every replicate


def _pairs(names: list[str], events: Events) -> list[str]:
    link = "→" if events.network.directed else "–"
    return [f"{first} {link} {second}" for first in names for second in names]


def _count(codes: pd.Series, n: int, events: Events) -> np.ndarray:
    group = codes.reindex(events.network.nodes, fill_value=-1).to_numpy()
    first, second = group[events.source], group[events.target]
    for ends, own in ((events.source, first), (events.target, second)):
        if (own < 0).any():
            node = events.network.nodes.tolist()[ends[own.argmin()]]
            raise ValueError(f"The groups lack the node {node!r}. Give it one.")
    if not events.network.directed:
        first, second = np.minimum(first, second), np.maximum(first, second)
    return np.bincount(first * n + second, minlength=n * n)


def _share_within(n: int, counts: np.ndarray) -> float:
    return counts[:: n + 1].sum() / max(counts.sum(), 1)


def mixing(groups: Mapping[Any, Any] | pd.Series) -> CheckStatistic:
    """A statistic for a check: the events between each pair of groups. `groups` maps every node to its group.

    The table shows the share of events within a group, and `p` tests all the pairs' counts.
    """
    if not isinstance(groups, Mapping | pd.Series):
        raise TypeError("groups must map nodes to groups, as people.set_index('node')['team'] does.")
    groups = pd.Series(groups).dropna()
    codes, names = pd.factorize(groups.astype(str), sort=True)
    if groups.index.has_duplicates or not 2 <= len(names) <= MAX_GROUPS:
        raise ValueError(f"Mixing needs each node once, and 2 to {MAX_GROUPS} groups. There are {len(names)}.")
    return CheckStatistic(
        partial(_count, pd.Series(codes, groups.index), len(names)),
        "Events between groups",
        "counts",
        summary="share within",
        summarise=partial(_share_within, len(names)),
        categories=partial(_pairs, names.tolist()),
        name="mixing",
    )
