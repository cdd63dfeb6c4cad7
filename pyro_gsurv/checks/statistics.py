"""The named statistics. To add one, write a function of `Events` under `@_named`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal

import numpy as np
from scipy import sparse

from pyro_gsurv.checks.bursts import burstiness_of, memory_of
from pyro_gsurv.checks.busy import BUSIEST, busy_dyads
from pyro_gsurv.checks.events import Events, Sequences
from pyro_gsurv.checks.marks import durations, type_names, type_pair_names, type_pairs, types
from pyro_gsurv.checks.motifs import motif_names, motifs
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.grid import TOLERANCE

PERIODS = 40
_PATHS_PER_BLOCK = 2**24

Shape = Literal["number", "sample", "curve", "counts", "dyads"]


@dataclass(frozen=True)
class CheckStatistic:
    """Something to measure on the observed network and on each replicate.

    Attributes
    ----------
    compute : returns a number, a sample of any length, a curve of counts in equal periods of the window, counts by
        category, or what `busy_dyads` says of dyads. NaN, None or an empty sample means undefined.
    label : what an axis that shows it is called. "{unit}" stands for the unit of time.
    shape : which of these `compute` returns, or None to tell a number from a sample by looking.
    summary, summarise : how the table makes one number of the rest: in words, and unless that names a NumPy function,
        as a function.
    is_tailored : whether `compute` takes the observed network, and returns the function that measures any.
    categories : names the counts, given the observed network.
    log : whether the values span orders of magnitude.
    needs, applies : the kind of observed network that it makes sense for, in words and as a test.
    """

    compute: Callable[[Events], Any]
    label: str
    shape: Shape | None = None
    summary: str = "median"
    log: bool = False
    needs: str = ""
    applies: Callable[[TemporalNetwork], bool] = lambda network: True
    summarise: Callable[[np.ndarray], float] | None = None
    is_tailored: bool = False
    categories: Callable[[Events], list[str]] | None = None
    name: str = ""  # of one that is not in `STATISTICS`


STATISTICS: dict[str, CheckStatistic] = {}


def _named(label: str, shape: Shape, **options: Any) -> Callable[[Callable[[Events], Any]], Callable[[Events], Any]]:
    def register(compute: Callable[[Events], Any]) -> Callable[[Events], Any]:
        STATISTICS[compute.__name__] = CheckStatistic(compute, label, shape, **options)
        return compute

    return register


@_named("Burstiness of a dyad", "sample")
def burstiness(events: Events) -> np.ndarray:
    """Burstiness of each dyad with 5 events or more."""
    return burstiness_of(events.by_dyad)


@_named("Burstiness of a node", "sample")
def node_burstiness(events: Events) -> np.ndarray:
    """Burstiness of each node that is at either end of an event at 5 times or more."""
    return burstiness_of(events.by_node)


@_named("Corrected burstiness of a dyad", "sample")
def corrected_burstiness(events: Events) -> np.ndarray:
    """Burstiness of each dyad with 5 events or more, corrected for the length of its sequence."""
    return burstiness_of(events.by_dyad, corrected=True)


@_named("Correlation of a dyad's successive gaps", "sample")
def memory(events: Events) -> np.ndarray:
    """Correlation between each gap and the next, for each dyad with 5 events or more."""
    return memory_of(events.by_dyad)


@_named("Gap within a dyad ({unit}s)", "sample", log=True)
def gaps(events: Events) -> np.ndarray:
    """Every time from an event to the next on the same dyad, in days if the log has datetimes."""
    return events.by_dyad.gaps * (events.step / events.clock.axis.per_unit)


@_named("Events per period", "curve", summary="max")
def events_over_time(events: Events) -> np.ndarray:
    """Distinct events in each of 40 equal periods of the observed window. A boundary goes to the later period."""
    start, end = events.window
    period = np.floor((events.time - start) / ((end - start) or 1) * PERIODS + 1e-9)
    return np.bincount(np.clip(period, 0, PERIODS - 1).astype(np.int64), minlength=PERIODS)


@_named("Distinct events", "number")
def events(events: Events) -> int:
    """The number of distinct events."""
    return len(events.time)


@_named("Dyads with an event", "number")
def dyads(events: Events) -> int:
    """The number of dyads with an event."""
    return len(events.by_dyad.keys)


@_named("Distinct contacts of a node", "sample", summary="mean", log=True)
def degrees(events: Events) -> np.ndarray:
    """The number of other nodes that each node meets, in either direction.

    Nodes that meet none are left out, because an observed log rarely reveals them.
    """
    return events.degree[events.degree > 0]


@_named(
    "Share of dyads that are reciprocated",
    "number",
    needs="a directed network that is not bipartite",
    applies=lambda network: network.directed and not network.bipartite,
)
def reciprocity(events: Events) -> float:
    """The share of dyads with an event whose reverse has one too. Self-loops are left out."""
    source, target = np.divmod(events.by_dyad.keys, events.nodes)
    directed = np.count_nonzero(source != target)
    return 2 * (directed - len(events.edges[0])) / directed if directed else np.nan


_named(
    f"Events on the log's {BUSIEST} busiest dyads", "dyads", summary="value", summarise=itemgetter(0), is_tailored=True
)(busy_dyads)
_named("Motifs of three events", "counts", summary="sum", is_tailored=True, categories=motif_names)(motifs)


@_named("Triangles", "number", needs="a network that is not bipartite", applies=lambda network: not network.bipartite)
def triangles(events: Events) -> int:
    """The number of sets of three nodes that have all met, in any direction and at any time in the window."""
    # Pointing each edge at its busier end finds every triangle once, and keeps hubs from multiplying the paths.
    rank = np.argsort(np.argsort(events.degree))
    first, second = (rank[ends] for ends in events.edges)
    low, high = np.minimum(first, second), np.maximum(first, second)
    upward = sparse.csr_array((np.ones(len(low), np.int64), (low, high)), shape=(events.nodes, events.nodes))
    paths = np.cumsum(upward @ np.diff(upward.indptr))
    cuts = [0, *(np.flatnonzero(np.diff(paths // _PATHS_PER_BLOCK)) + 1), events.nodes]
    blocks = (upward[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False))
    return sum(int((block @ upward).multiply(block).sum()) for block in blocks)


@_named(
    "Length of a run (ticks)",
    "sample",
    summary="mean",
    log=True,
    needs="events without durations, and times on a grid; round them, and load the log with tick=",
    applies=lambda network: network.tick > 0 and network.duration is None,
)
def runs(events: Events) -> np.ndarray:
    """The length of each run of consecutive ticks at which a dyad has an event, on the observed network's grid.

    A replicate's times that are off the grid are rounded down to it.
    """
    ticks = Sequences.of(events.dyad, np.floor(events.time + TOLERANCE))
    # Lay the dyads' ticks end to end. Gap i then ends at tick i + owner + 1, as each dyad has one more tick than gaps.
    starts = np.ones(ticks.events.sum(), bool)
    starts[np.arange(len(ticks.gaps)) + ticks.owner + 1] = ticks.gaps > 1
    return np.diff(np.flatnonzero(starts), append=len(starts))


_TYPED: dict[str, Any] = {"needs": "a log with two or more types", "applies": lambda network: len(network.types) > 1}
_named("Events of each type", "counts", summary="sum", is_tailored=True, categories=type_names, **_TYPED)(types)
_named("A pair's successive types", "counts", summary="sum", is_tailored=True, categories=type_pair_names, **_TYPED)(
    type_pairs
)
_named(
    "Duration of an event ({unit}s)",
    "sample",
    summary="mean",
    log=True,
    needs="a log with durations",
    applies=lambda network: network.duration is not None,
)(durations)
