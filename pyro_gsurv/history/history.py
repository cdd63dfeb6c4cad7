"""Owns the compiled state: gives it room, drives it through a log, and adds the statistics written in Python."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from pyro_gsurv.data.events import EVENT, count_before, make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.following import Follower
from pyro_gsurv.history.requests import TRIGGERS, Request
from pyro_gsurv.kernels import querying
from pyro_gsurv.kernels.advancing import open_first_spells
from pyro_gsurv.kernels.barring import Barred
from pyro_gsurv.kernels.codes import BY_TYPE, CLOCK, STATISTIC, WAYS, Code, Pool
from pyro_gsurv.kernels.covariates import read_covariates
from pyro_gsurv.kernels.pools import MAX_PATHS
from pyro_gsurv.kernels.querying import BroadcastRules, Detail, Lookups
from pyro_gsurv.kernels.state import LONG_AGO, N_SPELLS, State, reindex
from pyro_gsurv.resources import Memo
from pyro_gsurv.statistics.statistic import Statistic, Sum

# The work of one call of a kernel is bounded, so that Ctrl-C is heard.
CHUNK = 20_000  # events or queries
CHUNK_VISITS = 5_000_000  # queries times nodes, where each query visits every node

_EDGE_ARRAYS = (
    "edge",
    "edge_time",
    "edge_types",
    "edge_busy",
    "edge_pace",
    "edge_sum",
    "edge_openings",
    "edge_record",
    "edge_spell",
)
_SPELL_ARRAYS = ("spell", "spell_time", "spell_x")
_LOG_ARRAYS = ("log", "log_weight")
_UNDECAYED_POOLS = (Pool.FRIENDS, Pool.UNIFORM, Pool.BASE)


def covariate_rows(context: Context, names: Sequence[str]) -> np.ndarray:
    """The named covariates as kernels know them: an array of `STATISTIC`."""
    return _compile([context.design.statistic(name) for name in names], [], context)


def dyad_covariates(context: Context, names: Sequence[str], u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The named covariates of the dyads u→v at the context's moment, of shape (dyads, names)."""
    out, moment = np.empty((len(u), len(names))), context.end if context.moment is None else context.moment
    read_covariates(context.schema.covariates, covariate_rows(context, names), u, v, float(moment), out)
    return out


def _compile(statistics: Sequence[Statistic], sums: Sequence[Sum], context: Context) -> np.ndarray:
    rows = np.zeros(len(statistics), STATISTIC)
    for row, statistic in zip(rows, statistics, strict=True):
        fields = statistic.compiled(sums, context.covariates) or {"code": Code.IN_PYTHON}
        for name, value in fields.items():
            row[name] = context.design.marks.type_set(value) if name == "types" else value
    return rows


def _follower(statistics: Sequence[Statistic], rows: np.ndarray, context: Context) -> Follower | None:
    columns = {column: one for column, one in enumerate(statistics) if rows["code"][column] == Code.IN_PYTHON}
    return Follower(columns, context.risk, context.design.marks.types) if columns else None


def grown(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    """The array, or a longer one that begins with its first `used` rows."""
    if needed <= len(array):
        return array
    larger = np.zeros((max(needed, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


class History:
    """What a request needs to know of the events so far. `position` counts those of the log that are taken in.

    Opening spells is most of the work, so a caller that asks only about some nodes marks those as `watched`.
    """

    def __init__(
        self, context: Context, request: Request, simulating: bool = False, watched: np.ndarray | None = None
    ) -> None:
        self.context = context
        self.request = request
        self.position = 0
        self.memo = Memo()  # for what terms keep between the views of one call
        frozen = [[context.design.statistic(one) for one in clock.features] for clock in request.clocks]
        current = [context.design.statistic(one) for one in request.statistics]
        wanted = [one for group in (*frozen, current) for statistic in group for one in statistic.sums()]
        wanted += [Sum(pool.half_life) for pool in request.pools if pool.kind not in _UNDECAYED_POOLS]
        wanted += [Sum(clock.expiry) for clock in request.clocks if clock.expiry is not None]
        sums, marks = list(dict.fromkeys(wanted)) or [Sum()], context.design.marks
        if any(one.of_weights for one in sums):
            marks.require_weights()

        features = np.zeros((len(frozen), max(map(len, frozen), default=0)), STATISTIC)
        self.spell_followers: dict[int, Follower] = {}
        for number, (clock, statistics) in enumerate(zip(request.clocks, frozen, strict=True)):
            if clock.on_nodes and (of_dyads := [one.label for one in statistics if one.of_dyad]):
                raise ValueError(
                    f"A node clock cannot use {of_dyads[0]!r}, which describes a dyad. Its node is the 'source'."
                )
            features[number, : len(statistics)] = _compile(statistics, sums, context)
            if follower := _follower(statistics, features[number], context):
                self.spell_followers[number] = follower
        column = {one.half_life: number for number, one in enumerate(sums) if one == Sum(one.half_life)}
        clocks = [
            (
                TRIGGERS[clock.trigger],
                len(clock.features),
                -1 if clock.expiry is None else column[clock.expiry],
                marks.type_set(clock.sees),
                clock.on_nodes,
            )
            for clock in request.clocks
        ]
        covariates = context.schema.covariates
        if request.looks_ahead:
            covariates = covariates._replace(since=covariates.since - context.timeline.tick)
        self.schema = context.schema._replace(
            covariates=covariates,
            decay=np.log(2) / np.array([one.half_life for one in sums]),
            summed_types=np.array([marks.type_set(one.types) for one in sums]),
            sums_weights=np.array([one.of_weights for one in sums], bool),
            clocks=np.array(clocks, CLOCK),
            watched=context.schema.watched if watched is None else watched,
            features=features,
            current=_compile(current, sums, context),
        )
        self.query_follower = _follower(current, self.schema.current, context)
        pools = [(pool.kind, column.get(pool.half_life, 0), pool.is_counted) for pool in request.pools]
        self.pools = np.array(pools, np.int64).reshape(-1, 3)
        self.keeps_log = simulating and any(pool.kind in (Pool.ACTIVE, Pool.POPULAR) for pool in request.pools)

        self.path_ends = np.zeros(MAX_PATHS + 1, np.int64)
        self.rows = np.zeros((2, len(context.risk)))
        bars = context.availability.has_absences and len(pools) and context.risk.pairs is None and not simulating
        self.barred = _nobody_barred(len(context.risk) + 1 if bars else 0, len(pools))
        self.state = _empty_state(len(context.risk), len(sums), *features.shape, len(marks.types))
        self.reserve(len(context.risk))
        open_first_spells(self.schema, self.state)
        self.freeze(make_events(), 0)

    @classmethod
    def at_start(cls, context: Context, request: Request, stop: int | None = None) -> History:
        """A history of the window's past, up to the position `stop`, ready to be given the later events as its log."""
        history = cls(context, request, simulating=True)
        history.take_in(context.window.past[:stop])
        return history

    def take_in(self, events: np.ndarray) -> None:
        """These events come before those of its log, which has not begun."""
        self.advance(events)
        self.forget_closed_spells()
        self.position = 0

    @property
    def n_spells(self) -> int:
        return int(self.state.sizes[N_SPELLS])

    def reserve(self, events: int, ahead: int = 0) -> None:
        """Make room for this many more events, and for the spells of as many as are expected `ahead`."""
        state = self.state
        edges, spells, logged = state.sizes.tolist()
        room = dict.fromkeys(_EDGE_ARRAYS, (edges, edges + 2 * events))
        room |= dict.fromkeys(_SPELL_ARRAYS, (spells, spells + 2 * max(events, ahead) * len(self.request.clocks)))
        if self.keeps_log:
            room |= dict.fromkeys(_LOG_ARRAYS, (logged, logged + 2 * events))
        changes = {name: grown(getattr(state, name), *sizes) for name, sizes in room.items()}
        if edges + 2 * events > len(state.lookup):  # it stays at most half full
            changes["lookup"] = np.zeros((1 << int(edges + 2 * events).bit_length(), 2), np.int64)
            reindex(state.lookup, changes["lookup"])
        self.state = state._replace(**changes)

    def forget_closed_spells(self) -> None:
        """Keep only what the future depends on, with no spare room, so that copies are cheap."""
        state = self.state
        edges, spells, logged = state.sizes.tolist()
        keep = np.flatnonzero(state.spell_time[:spells, 1] == np.inf)
        renumbered = np.full(spells + 1, -1, np.int32)
        renumbered[keep] = np.arange(len(keep))
        rows = dict.fromkeys(_EDGE_ARRAYS, slice(edges)) | dict.fromkeys(_LOG_ARRAYS, slice(logged))
        state = state._replace(**{name: getattr(state, name)[rows.get(name, keep)] for name in (*rows, *_SPELL_ARRAYS)})
        self.state = state._replace(node_spell=renumbered[state.node_spell], edge_spell=renumbered[state.edge_spell])
        state.sizes[N_SPELLS] = len(keep)

    def copy(self) -> History:
        other = copy.copy(self)
        other.state = State(*(array.copy() for array in self.state))
        other.barred = Barred(*(array.copy() for array in self.barred))
        other.path_ends = self.path_ends.copy()
        other.rows = self.rows.copy()
        other.spell_followers = {clock: follower.copy() for clock, follower in self.spell_followers.items()}
        other.query_follower = self.query_follower and self.query_follower.copy()
        return other

    def freeze(self, events: np.ndarray, first_spell: int) -> None:
        """Fill in the statistics written in Python, for the spells that these events have just opened."""
        state = self.state
        for clock, follower in self.spell_followers.items():
            spells = first_spell + np.flatnonzero(state.spell[first_spell : self.n_spells, 0] == clock)
            u, v = state.spell[spells, 1:].T
            queries = make_events(u, np.where(v < 0, u, v), state.spell_time[spells, 3])
            values = follower.follow(events, queries, count_before(events, queries["time"], inclusive=True))
            state.spell_x[spells[:, None], 1 + np.array(follower.columns)] = values

    def advance(self, log: np.ndarray, stop: int | None = None, restart: bool = True) -> None:
        """Take in ``log[position:stop]``. With `restart` false the sums move on, but no spell opens or closes."""
        self.query(log, make_events(), np.empty(0, np.int64), len(log) if stop is None else stop, restart)

    def query(
        self,
        log: np.ndarray,
        queries: np.ndarray,
        seen: np.ndarray,
        stop: int = 0,
        restart: bool = True,
        detail: np.ndarray | None = None,
        rules: BroadcastRules | None = None,
    ) -> Lookups:
        """Answer each query from the first ``seen[q]`` events, then advance to `stop` if that is further.

        `seen` must be sorted, no less than `position`, and never divide a timestamp.
        """
        request, n = self.request, len(queries)
        rules = rules or BroadcastRules(np.zeros((0, len(self.pools))), np.zeros(0))
        detail = np.full(n, Detail.SHARES, np.int8) if detail is None else detail
        found = Lookups(
            spell=np.full((n, len(request.clocks), 2), -1, np.int32),
            shares=np.zeros((n, request.roles, 2, len(self.pools))),
            reach=np.zeros((n, len(rules.weights), len(rules.sizes))),
            statistics=np.zeros((n, len(request.statistics))),
        )
        # One compiled signature serves every caller.
        log, queries = (np.require(events, EVENT, ["C", "W"]) for events in (log, queries))
        seen = np.require(seen, np.int64, ["C", "W"])
        times = log["time"]
        stop = max(stop, seen[-1] if n else 0)
        visits_all_nodes = (self.schema.has_pairs and len(self.pools)) or len(rules.weights)
        step = int(np.clip(CHUNK_VISITS // len(self.context.risk), 1, CHUNK)) if visits_all_nodes else CHUNK
        done = 0
        while self.position < stop or done < n:
            goal = int(min(stop, self.position + CHUNK, *seen[done + step - 1 : done + step]))
            while self.position < goal < stop and times[goal] == times[goal - 1]:
                goal += 1
            part = slice(done, min(done + step, int(np.searchsorted(seen, goal, side="right"))))
            self.reserve(goal - self.position)
            first_spell = self.n_spells
            querying.query(
                *(self.schema, self.state, log, self.position, goal, restart),
                *(queries[part], seen[part], detail[part], self.pools, self.barred, rules, self.path_ends, self.rows),
                Lookups(*(array[part] for array in found)),
            )
            events = log[self.position : goal]
            self.freeze(events, first_spell)
            if follower := self.query_follower:
                values = follower.follow(events, queries[part], seen[part] - self.position)
                found.statistics[part, follower.columns] = values
            self.position, done = goal, part.stop
        return found


def _nobody_barred(rows: int, pools: int) -> Barred:
    return Barred(np.zeros(1, np.int64), np.zeros(rows, np.int8), np.zeros((rows, pools)), np.zeros(rows))


def _empty_state(nodes: int, sums: int, clocks: int, features: int, types: int) -> State:
    return State(
        sizes=np.zeros(3, np.int64),
        node=np.tile(np.array([-1, 0, 0, 0], np.int32), (nodes, 1)),
        node_time=np.full((nodes, 6), 2 * LONG_AGO),  # before even the first spells
        node_types=np.zeros((nodes, 2), np.int64),
        node_sum=np.zeros((nodes, sums, len(WAYS))),
        node_spell=np.full((nodes, clocks), -1, np.int32),
        lookup=np.zeros((64, 2), np.int64),
        edge=np.zeros((0, 4), np.int32),
        edge_time=np.zeros(0),
        edge_types=np.zeros(0, np.int64),
        edge_busy=np.zeros(0),
        edge_pace=np.zeros(0),
        edge_sum=np.zeros((0, sums)),
        edge_openings=np.zeros((0, sums)),
        edge_record=np.zeros((0, BY_TYPE + types)),
        edge_spell=np.zeros((0, clocks), np.int32),
        spell=np.zeros((0, 3), np.int32),
        spell_time=np.zeros((0, 4)),
        spell_x=np.zeros((0, 1 + features)),
        total=np.append(np.zeros(sums), LONG_AGO),
        record=np.zeros(BY_TYPE + types),
        log=np.zeros((0, 2), np.int32),
        log_weight=np.zeros((0, sums)),
    )
