"""Dyads that did not have the event, to set against the one that did. Each is scored at its positive's time."""

from __future__ import annotations

import numpy as np

from pyro_gsurv.evaluation.task import Links, Task

BATCH = 200
_REJECTION_ROUNDS = 8


def other_destinations(task: Task, positives: Links, rng: np.random.Generator) -> Links:
    """For each u→v, draw u→w with w uniform over the destinations at risk other than u and v, or -1 if none is."""
    risk = task.history.risk
    pool = np.flatnonzero(risk.side == int(risk.bipartite))
    negatives = Links(positives.source, np.full(len(positives), -1), positives.moment)
    waiting = np.arange(len(positives))
    for _ in range(_REJECTION_ROUNDS):
        negatives.target[waiting] = rng.choice(pool, len(waiting))
        drawn = negatives[waiting]
        good = (drawn.target != drawn.source) & (drawn.target != positives.target[waiting]) & task.at_risk(drawn)
        waiting = waiting[~good]
    for row in waiting:
        allowed = task.destinations(positives.source[row], positives.moment[row])
        allowed[[positives.source[row], positives.target[row]]] = False
        negatives.target[row] = rng.choice(np.flatnonzero(allowed)) if allowed.any() else -1
    return negatives


def random_destinations(task: Task, positives: Links, rng: np.random.Generator) -> Links:
    """Keep each source, and draw from all the destinations in the log. The draw may be the true destination."""
    return Links(positives.source, rng.choice(_ends(task)[1], len(positives)), positives.moment)


def earlier_dyads(task: Task, positives: Links, rng: np.random.Generator, since: int) -> tuple[Links, int]:
    """For each batch, draw without replacement from the dyads seen by its start and not active during it.

    Only dyads first seen at position `since` or later count. Random dyads that are not active in the batch fill any
    shortfall; their number is returned too.
    """
    history = task.history
    of_event = task.dyad(history.source, history.target)
    dyads, first, dense = np.unique(of_event, return_index=True, return_inverse=True)
    arrival = np.argsort(first)
    first, place = first[arrival], np.argsort(arrival)
    low, ends = np.searchsorted(first, since), _ends(task)
    drawn, filled = [], 0
    for start in range(0, len(positives), BATCH):
        moments = positives.moment[start : start + BATCH]
        during = slice(moments[0], np.searchsorted(history.time, history.time[moments[-1]], side="right"))
        active = np.unique(dense[during])
        # The head of a random order, less the active dyads, is a uniform draw that costs no more than the batch.
        seen = max(0, int(np.searchsorted(first, moments[0]) - low))
        order = low + rng.choice(seen, min(seen, len(moments) + len(active)), replace=False)
        chosen = dyads[arrival[order[~np.isin(order, place[active])][: len(moments)]]]
        shortfall = len(moments) - len(chosen)
        drawn += [_idle_dyads(task, ends, dyads[active], shortfall, rng), chosen] if shortfall else [chosen]
        filled += shortfall
    source, target = np.divmod(np.concatenate(drawn), len(history.risk))
    return Links(*task.orient(source, target, rng), positives.moment), filled


def _ends(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes that are ever a source, and those that are ever a destination."""
    history = task.history
    if history.directed:
        return np.unique(history.source), np.unique(history.target)
    nodes = np.union1d(history.source, history.target)
    return nodes, nodes


def _idle_dyads(
    task: Task, ends: tuple[np.ndarray, np.ndarray], active: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw dyads from sources × destinations that are not `active`, without replacement if there are enough."""
    sources, targets = ends
    cells = len(sources) * len(targets)
    row, column = np.divmod(rng.choice(cells, min(cells, 2 * (size + len(active))), replace=False), len(targets))
    dyads = task.dyad(sources[row], targets[column])
    dyads = dyads[np.sort(np.unique(dyads, return_index=True)[1])]
    dyads = dyads[~np.isin(dyads, active)]
    if not len(dyads):
        raise ValueError(
            f"Every dyad is active within one batch of {BATCH} rows, so none can be a historical or inductive "
            'negative. Pass negatives="random", or use protocol="ranking".'
        )
    return dyads[:size] if len(dyads) >= size else rng.choice(dyads, size)
