"""Statistics of the events' types and durations. They are undefined for a replicate that has none."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pyro_gsurv.checks.events import Events


def _of_type(names: tuple[Any, ...], events: Events) -> np.ndarray | None:
    network = events.network
    return network.counts_under(names)[network.n_past :] > 0 if network.types else None


def type_names(observed: Events) -> list[str]:
    return list(map(str, observed.network.types))


def _types(names: tuple[Any, ...], events: Events) -> np.ndarray | None:
    of_type = _of_type(names, events)
    return None if of_type is None else of_type.sum(0)


def types(observed: Events) -> Callable[[Events], Any]:
    """The number of events of each type."""
    return partial(_types, observed.network.types)


def type_pair_names(observed: Events) -> list[str]:
    return [f"{later} after {earlier}" for earlier in observed.network.types for later in observed.network.types]


def _type_pairs(names: tuple[Any, ...], events: Events) -> np.ndarray | None:
    of_type = _of_type(names, events)
    if of_type is None:
        return None
    pair = np.minimum(events.source, events.target) * events.nodes + np.maximum(events.source, events.target)
    order = np.argsort(pair, kind="stable")
    follows = (np.diff(pair[order]) == 0) & (np.diff(events.time[order]) > 0)
    return (of_type[order[:-1][follows]].T.astype(float) @ of_type[order[1:][follows]]).ravel()


def type_pairs(observed: Events) -> Callable[[Events], Any]:
    """How often each type is followed by each, as the next event between the same two nodes in either direction."""
    return partial(_type_pairs, observed.network.types)


def durations(events: Events) -> np.ndarray | None:
    """How long each event lasts within the window and its watched stretch, in days if the log has datetimes."""
    network = events.network
    if network.duration is None:
        return None
    time, end = network.time[network.n_past :], events.clock.end
    if network.risk.watched is not None:
        ends = np.append(network.risk.watched[:, 1], end)
        end = np.minimum(ends[np.searchsorted(ends[:-1], time)], end)
    lengths = np.minimum(network.duration[network.n_past :], end - time + network.are_runs * events.clock.tick)
    return (lengths / network.axis.per_unit).astype(np.float32)  # so that rounding does not set equal lengths apart
