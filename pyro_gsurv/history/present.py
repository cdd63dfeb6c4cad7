"""Owns a compiled tally: gives it room, and drives it through a log to read regressors, marks or neighbourhoods."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pyro_gsurv.data.events import EVENT, count_before, make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.regressors import Regressors
from pyro_gsurv.history.history import CHUNK, covariate_rows, grown
from pyro_gsurv.kernels.current import neighbourhood
from pyro_gsurv.kernels.current.codes import ELAPSED, LAYER, READING, SOURCE, STEP, Op, Reads
from pyro_gsurv.kernels.current.machine import Machine
from pyro_gsurv.kernels.current.neighbourhood import Neighbours, Search
from pyro_gsurv.kernels.current.reading import read
from pyro_gsurv.kernels.current.tally import N_EDGES, N_MARKS, TAKEN, Plan, Tally, advance
from pyro_gsurv.kernels.state import LONG_AGO, reindex
from pyro_gsurv.resources import require_memory
from pyro_gsurv.statistics.current import Current, Layer

CHUNK_QUERIES = 500_000  # a fraction of a second's work, so that Ctrl-C is heard
MARKS_PER_EVENT = 64  # a first guess at the room that they need
MARK_BYTES = 100  # with the spells that they open
_UNARY = (Op.LOG, Op.LOG1P, Op.SQRT, Op.EXP, Op.ABS)


class Present:
    """The network as it is after some events of a log, for reading these formulas. It only moves forward.

    With `watched`, it notes where the first formula's statistics jump.
    """

    def __init__(self, context: Context, formulas: Sequence[Regressors], watched: bool = False) -> None:
        self.context = context
        self.formulas = formulas
        statistics = (one for formula in formulas for regressor in formula for one in regressor.statistics)
        layers = list(dict.fromkeys(one.layer for one in statistics if one.layer is not None))
        names = context.covariate_names()
        self.machines = [_machine(formula, layers, context) for formula in formulas]
        rows = [
            (_decay(one), one.window, -1 if one.relation is None else names.index(one.relation))
            + (one.types, one.counts_partners, one.counts_weights)
            for one in layers
        ]
        self.plan = Plan(
            directed=bool(context.risk.directed),
            slack=float(context.timeline.slack),
            layers=np.array(rows, LAYER),
            changes=context.changes,
            covariates=context.schema.covariates,
            watched=self.machines[0].readings if watched else np.zeros(0, READING),
        )
        self.spare_edges = 2 * len(context.changes) * any(one.relation for one in layers)
        self.tally = _empty_tally(len(context.risk), len(layers), context.changes["time"].min(initial=np.inf))

    @property
    def position(self) -> int:
        """How many events it has taken in."""
        return int(self.tally.counts[TAKEN])

    def copy(self) -> Present:
        other = copy.copy(self)
        other.tally = Tally(*(array.copy() for array in self.tally))
        other.machines = [Machine(*(array.copy() for array in machine)) for machine in self.machines]
        return other

    def reserve(self, events: int) -> None:
        """Make room for this many more events."""
        tally, used = self.tally, int(self.tally.counts[N_EDGES])
        needed = used + 2 * events + self.spare_edges
        if needed > len(tally.edge):
            changes = {
                name: grown(getattr(tally, name), used, needed) for name in ("edge", "edge_time", "weight", "latest")
            }
            changes["lookup"] = np.zeros((1 << len(changes["edge"]).bit_length(), 2), np.int64)  # at most half full
            reindex(tally.lookup, changes["lookup"])
            self.tally = tally._replace(**changes)

    def advance(self, log: np.ndarray, stop: int, time: float | None = None) -> None:
        """Take in the events up to the position `stop`, and what else happens before the last of them, or `time`."""
        log = _compiled(log)
        for goal in _goals(log, self.position, stop):
            self.reserve(goal - self.position)
            advance(self.plan, self.tally, log, goal, LONG_AGO if time is None or goal < stop else float(time))

    def marks(self, log: np.ndarray, end: float) -> np.ndarray:
        """Advance to the timestamp `end`. Returns the watched statistics' marks on the way, as an array of `EVENT`."""
        stop, found, total = int(count_before(log, end - self.plan.slack)), [], 0
        for goal in _goals(log, self.position, stop):
            before, room = self.tally, MARKS_PER_EVENT * (goal - self.position + 1)
            while True:
                self.tally = Tally(*(array.copy() for array in before))._replace(marks=np.empty(room, EVENT))
                self.tally.counts[N_MARKS] = 0
                self.advance(log, goal, end if goal == stop else None)
                if (needed := int(self.tally.counts[N_MARKS])) <= room:
                    break
                room = needed
                require_memory((total + room) * MARK_BYTES, "The formula's changes", "Use fewer nodes or events.")
            found.append(self.tally.marks[:needed].copy())
            total += needed
            self.tally = self.tally._replace(marks=make_events())
        return np.concatenate(found)

    def _in_chunks(
        self, log: np.ndarray, queries: np.ndarray, seen: np.ndarray, size: int
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Of queries in time order, each with room for the events that it sees."""
        first = 0
        while first < len(queries):
            if seen[first] > self.position + CHUNK:
                self.advance(log, int(seen[first]))
            stop = min(first + size, int(np.searchsorted(seen, self.position + CHUNK, "right")))
            self.reserve(int(seen[stop - 1]) - self.position)
            yield slice(first, stop), _compiled(queries[first:stop]), np.require(seen[first:stop], np.int64, ["C", "W"])
            first = stop

    def read(
        self, log: np.ndarray, queries: np.ndarray, seen: np.ndarray, formula: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The regressors of queries in any order, each from the first ``seen[q]`` events, and which are decaying."""
        log, order = _compiled(log), time_order(queries["time"], seen)
        if order is not None:
            queries, seen = queries.take(order), seen[order]
        x, is_decaying = np.empty((len(queries), len(self.formulas[formula]))), np.empty(len(queries), bool)
        for part, own, own_seen in self._in_chunks(log, queries, seen, CHUNK_QUERIES):
            read(self.plan, self.tally, log, self.machines[formula], own, own_seen, x[part], is_decaying[part])
        if not math.isfinite(x.sum()):
            label = self.formulas[formula][np.argmin(np.isfinite(x.sum(0)))].label
            raise ValueError(
                f"The formula's term {label!r} is not finite for some dyad. A count can be 0, so use log1p(x) for "
                "log(x), and divide by max(x, 1)."
            )
        if order is not None:
            x[order], is_decaying[order] = x.copy(), is_decaying.copy()
        return x, is_decaying

    def neighbours(self, log: np.ndarray, queries: np.ndarray, seen: np.ndarray) -> Neighbours:
        """Of the sources of queries in time order."""
        log, risk, parts = _compiled(log), self.context.risk, []
        found, ends = np.zeros((len(risk), neighbourhood.WIDTH)), np.zeros(neighbourhood.MAX_ENDS, np.int64)
        search, most = Search(bool(risk.bipartite), found, ends), min(neighbourhood.SIZE, len(risk))
        for part, own, own_seen in self._in_chunks(log, queries, seen, CHUNK_QUERIES // most):
            out = _room_for_neighbours(most * len(own))
            rows = neighbourhood.list_neighbours(self.plan, self.tally, log, search, own, own_seen, out)
            parts.append(Neighbours(out.owner[:rows] + part.start, out.node[:rows], out.found[:rows]))
        return Neighbours(*map(np.concatenate, zip(_room_for_neighbours(0), *parts, strict=True)))


def time_order(time: np.ndarray, seen: np.ndarray) -> np.ndarray | None:
    """The order in which to answer queries, or None if they are in it."""
    if (time[1:] >= time[:-1]).all() and (seen[1:] >= seen[:-1]).all():
        return None
    order = np.argsort(time)
    return order if (np.diff(seen[order]) >= 0).all() else np.lexsort((time, seen))


def _room_for_neighbours(rows: int) -> Neighbours:
    return Neighbours(np.empty(rows, np.int64), np.empty(rows, np.int64), np.empty((rows, neighbourhood.WIDTH)))


def _compiled(events: np.ndarray) -> np.ndarray:
    """One compiled signature serves every caller."""
    return np.require(events, EVENT, ["C", "W"])


def _goals(log: np.ndarray, position: int, stop: int) -> list[int]:
    """Positions a bounded way apart, which divide no timestamp. The last is `stop`."""
    goals = (
        count_before(log[:stop], log["time"][position + CHUNK : stop : CHUNK], True) if stop - position > CHUNK else ()
    )
    return sorted({*map(int, goals), max(stop, position)})


def _decay(layer: Layer | None) -> float:
    return 0.0 if layer is None else math.log(2) / layer.half_life


def _machine(regressors: Regressors, layers: list[Layer], context: Context) -> Machine:
    readings: dict[tuple[int, ...], float] = {}  # with their decays
    steps: list[tuple[Op, int, int, float]] = []

    def reads(row: tuple[int, ...], decay: float) -> None:
        readings[row] = decay
        steps.append((Op.READ, 0, list(readings).index(row), 0.0))

    for number, regressor in enumerate(regressors):
        for item in regressor.program:
            if isinstance(item, Current):
                kind, layer = item.kind, ELAPSED if item.layer is None else layers.index(item.layer)
                reads((kind.code, layer, kind.way, kind.second_way, item.end), _decay(item.layer))
            elif isinstance(item, Op):
                steps.append((item, 1 if item in _UNARY else 2, 0, 0.0))
            elif isinstance(item, float):
                steps.append((Op.CONSTANT, 0, 0, item))
            else:
                (row,) = covariate_rows(context, [item.name])
                reads((Reads.COVARIATE, ELAPSED, row["code"], row["column"], SOURCE), 0.0)
        steps.append((Op.STORE, 1, number, 0.0))
    depth = max((len(regressor.program) for regressor in regressors), default=0) + 1
    return Machine(
        readings=np.array(list(readings), READING),
        decays=np.array(list(readings.values()), float),
        steps=np.array(steps, STEP),
        values=np.zeros(len(readings)),
        stack=np.zeros((depth, 2)),
        regressors=np.zeros(len(regressors)),
    )


def _empty_tally(nodes: int, layers: int, first_change: float) -> Tally:
    return Tally(
        counts=np.zeros(N_MARKS + 1, np.int64),
        times=np.array([LONG_AGO, first_change]),
        expired=np.zeros(layers, np.int64),
        lookup=np.zeros((1, 2), np.int64),
        edge=np.zeros((0, 3), np.int32),
        edge_time=np.zeros(0),
        weight=np.zeros((0, layers)),
        latest=np.zeros((0, layers)),
        node=np.tile(np.array([-1, 0], np.int32), (nodes, 1)),
        node_time=np.full((nodes, 4), LONG_AGO),
        degree=np.zeros((nodes, layers, 2)),
        total=np.zeros(layers),
        marks=make_events(),
    )
