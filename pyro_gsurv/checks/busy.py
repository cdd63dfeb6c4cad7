"""Who is busy: whether replicates have their events on the dyads where the log has most of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pyro_gsurv.checks.events import Events
from pyro_gsurv.data import RiskSet

BUSIEST = 50
KEPT = 2000  # of each network's dyads. One with fewer events than all of these counts as having none.


def _busiest(risk: RiskSet, events: Events) -> tuple[np.ndarray, np.ndarray]:
    """The keys in `risk` of a network's dyads, with their events, from the busiest down. Other nodes' are left out."""
    position = risk.positions(events.network.risk)
    source, target = (position[end] for end in np.divmod(events.by_dyad.keys, events.nodes))
    known = (source >= 0) & (target >= 0)
    keys, counts = risk.dyad_key(source[known], target[known]), events.by_dyad.events[known]
    order = np.lexsort((keys, -counts))
    return keys[order], counts[order]


def _measure(risk: RiskSet, chosen: np.ndarray, events: Events) -> np.ndarray:
    keys, counts = _busiest(risk, events)
    return np.r_[counts[np.isin(keys, chosen)].sum(), keys[:KEPT], counts[:KEPT]]


def busy_dyads(observed: Events) -> Callable[[Events], np.ndarray]:
    """A network's events on the observed one's busiest dyads, then its own busiest dyads, then their events."""
    risk = observed.network.risk
    return partial(_measure, risk, _busiest(risk, observed)[0][:BUSIEST])


def busy_extremeness(values: Sequence[np.ndarray]) -> np.ndarray:
    """Score each network by the share of the events on its own busiest dyads that the others lack there.

    Any network's busiest dyads were lucky too, so the others have fewer events on them even under a true model.
    """
    keys, counts = zip(*(np.split(value[1:], 2) for value in values), strict=True)
    every, position = np.unique(np.concatenate(keys), return_inverse=True)
    pooled = np.bincount(position, np.concatenate(counts), len(every))
    own = np.array([count[:BUSIEST].sum() for count in counts])
    others = np.array([pooled[np.searchsorted(every, key[:BUSIEST])].sum() for key in keys]) - own
    return 1 - others / np.maximum(own * (len(values) - 1), 1)
