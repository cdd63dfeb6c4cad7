"""Drives the compiled state through a log, and answers queries on the way."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pyro_gsurv.design.context import Context
from pyro_gsurv.kernels import state as core
from pyro_gsurv.kernels.compiling import kernel
from pyro_gsurv.kernels.partners import MAX_PATHS, mixture_row, shares
from pyro_gsurv.kernels.state import Rules, State, advance, covariate, find_edge
from pyro_gsurv.statistics.features import Clock, Kind, Pool, Trigger

CHUNK = 20_000
"""Events or queries per call of a kernel, so that Ctrl-C is heard."""

_EDGE_ARRAYS = ("edge", "edge_time", "edge_pace", "edge_sum", "edge_spell")
_SPELL_ARRAYS = ("spell", "spell_time", "spell_x")
_LOG_ARRAYS = ("log", "log_weight")

Pools = tuple[tuple[Pool, float], ...]


class Request(NamedTuple):
    """What a process wants from the history: its clocks, and the pools (with half-lives) of its partner rules."""

    clocks: tuple[Clock, ...] = ()
    pools: Pools = ()
    roles: int = 0  # partner rules of the source only (1), or of both ends (2)


class Answers(NamedTuple):
    spell: np.ndarray  # (queries, clocks, 2): the open spell of the dyad or its source, and of its target; or -1
    shares: np.ndarray  # (queries, roles, 2, pools): each pool's share of the partner, and its sum over all partners
    reach: np.ndarray  # (queries, audiences, sizes): the source's expected number of distinct partners in Poisson draws


class Detail(IntEnum):
    """What a query asks for, besides its open spells."""

    NOTHING = 0
    SHARES = 1
    REACH = 2


class Audiences(NamedTuple):
    weights: np.ndarray  # (audiences, pools): partner rules
    sizes: np.ndarray  # mean numbers of draws


def rules_of(context: Context) -> Rules:
    """The part of the rules that does not depend on the clocks."""
    if "rules" not in context.cache:
        risk, links = context.risk, [column.links(context.risk) for column in context.covariates]
        context.cache["rules"] = Rules(
            directed=bool(risk.directed),
            bipartite=bool(risk.bipartite),
            self_loops=bool(risk.self_loops),
            restricted=context.restricted,
            has_pairs=risk.pairs is not None,
            slack=float(context.timeline.slack),
            side=risk.side.astype(np.int8),
            ends=(context.ends(0), context.ends(1)),
            presence=context.presence,
            allowed=context.allowed,
            decay=np.zeros(1),
            clocks=np.zeros((0, 2), np.int64),
            features=np.zeros((0, 0, 8)),
            attributes=np.array([column.attributes(risk) for column in context.covariates]).reshape(-1, 2, len(risk)),
            relation_keys=np.concatenate(
                [np.empty(0, np.int64), *(keys + i * len(risk) ** 2 for i, (keys, _) in enumerate(links))]
            ),
            relation_values=np.concatenate([np.empty(0), *(values for _, values in links)]),
        )
    return context.cache["rules"]


@kernel
def _covariates(rules: Rules, columns: np.ndarray, u: np.ndarray, v: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(u)):
        for c in range(len(columns)):
            out[i, c] = covariate(rules, columns[c, 0], columns[c, 1], u[i], v[i])


def dyad_covariates(context: Context, names: Sequence[str], u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The named covariates of the dyads u→v, of shape (dyads, names)."""
    out = np.empty((len(u), len(names)))
    _covariates(rules_of(context), np.array([context.column(name) for name in names], np.int64), u, v, out)
    return out


@kernel
def _replay(
    rules: Rules,
    state: State,
    events: np.ndarray,
    first: int,
    stop: int,
    restart: bool,
    queries: np.ndarray,
    seen: np.ndarray,
    detail: np.ndarray,
    pools: np.ndarray,
    audiences: Audiences,
    ends: np.ndarray,
    rows: np.ndarray,
    answers: Answers,
) -> None:
    """Advance through ``events[first:stop]``, answering query q just after the first ``seen[q]`` events."""
    picker = -1
    for q in range(len(queries) + 1):
        goal = seen[q] if q < len(queries) else stop
        while first < goal:
            last = first + 1
            while last < goal and events[last, 2] == events[first, 2]:
                last += 1
            advance(rules, state, events, first, last, restart)
            first, picker = last, -1
        if q == len(queries):
            break
        u, v, time, spell = int(queries[q, 0]), int(queries[q, 1]), queries[q, 2], answers.spell[q]
        edge = find_edge(state.lookup, u, v) if rules.directed else find_edge(state.lookup, min(u, v), max(u, v))
        for clock in range(len(rules.clocks)):
            if rules.clocks[clock, 0] >= Trigger.SENDING:
                spell[clock, 0], spell[clock, 1] = state.node_spell[u, clock], state.node_spell[v, clock]
            elif edge >= 0:
                spell[clock, 0] = state.edge_spell[edge, clock]
        for role in range(answers.shares.shape[1] if detail[q] == Detail.SHARES else 0):
            own, other = (v, u) if role else (u, v)
            shares(rules, state, pools, own, other, role, time, ends, rows[0], own == picker, answers.shares[q, role])
            picker = own
        for a in range(len(audiences.weights) if detail[q] == Detail.REACH else 0):
            mixture_row(rules, state, pools, audiences.weights[a], u, time, ends, rows)
            picker = -1
            for j in range(len(audiences.sizes)):
                for w in rules.ends[1]:
                    answers.reach[q, a, j] -= math.expm1(-audiences.sizes[j] * rows[0, w])


def grown(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    """The array, or a longer one that begins with its first `used` rows."""
    if needed <= len(array):
        return array
    larger = np.zeros((max(needed, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


class History:
    """The state of one process's clocks after some events. `position` counts the events taken in."""

    def __init__(self, context: Context, request: Request, simulating: bool = False) -> None:
        self.context, self.request, self.simulating, self.position = context, request, simulating, 0
        used = [
            context.features[name] for clock in request.clocks for name in clock.features if name in context.features
        ]
        lives = [f.half_life for f in used if f.code < Kind.SELF_LOOP]
        lives = sorted({*lives, *(life for pool, life in request.pools if pool < Pool.FRIENDS)}) or [math.inf]
        width = max((len(clock.features) for clock in request.clocks), default=0)
        table = np.zeros((len(request.clocks), width, 8))
        for c, clock in enumerate(request.clocks):
            for f, name in enumerate(clock.features):
                table[c, f] = self._describe(clock, name, lives)
        self.rules = rules_of(context)._replace(
            decay=np.log(2) / np.array(lives),
            clocks=np.array([(clock.trigger, len(clock.features)) for clock in request.clocks], np.int64).reshape(
                -1, 2
            ),
            features=table,
        )
        self.pools = np.array(
            [(pool, lives.index(life) if pool < Pool.FRIENDS else 0) for pool, life in request.pools], np.int64
        ).reshape(-1, 2)
        n, h, k = len(context.risk), len(lives), len(request.clocks)
        self.ends, self.rows = np.zeros(MAX_PATHS + 1, np.int64), np.zeros((2, n))
        self.state = State(
            sizes=np.zeros(3, np.int64),
            node=np.tile(np.array([-1, 0, 0, 0], np.int32), (n, 1)),
            node_time=np.full((n, 3), 2 * core.LONG_AGO),
            node_sum=np.zeros((n, h, 4)),
            node_spell=np.full((n, k), -1, np.int32),
            lookup=np.zeros((64, 2), np.int64),
            edge=np.zeros((0, 4), np.int32),
            edge_time=np.zeros(0),
            edge_pace=np.zeros(0),
            edge_sum=np.zeros((0, h)),
            edge_spell=np.zeros((0, k), np.int32),
            spell=np.zeros((0, 3), np.int32),
            spell_time=np.zeros((0, 2)),
            spell_x=np.zeros((0, 1 + width)),
            total=np.append(np.zeros(h), core.LONG_AGO),
            log=np.zeros((0, 2), np.int32),
            log_weight=np.zeros((0, h)),
        )
        self.reserve(n)
        core.open_first_spells(self.rules, self.state)

    def _describe(self, clock: Clock, name: str, lives: list[float]) -> tuple[float, ...]:
        if name in self.context.features:
            feature = self.context.features[name]
            life = lives.index(feature.half_life) if feature.code < Kind.SELF_LOOP else 0
            yardstick = (0, 0, 0) if feature.yardstick is None else dataclasses.astuple(feature.yardstick)
            row, of_dyad = (feature.code, life, feature.cap, feature.center, feature.scale, *yardstick), feature.of_dyad
        else:
            kind, position = self.context.column(name)
            row, of_dyad = (kind, position, math.inf, 0, 1, 0, 0, 0), self.context.covariates[position].role is None
        if clock.on_nodes and of_dyad:
            raise ValueError(f"A node clock cannot use {name!r}, which describes a dyad. Its node is the 'source'.")
        return row

    @property
    def n_spells(self) -> int:
        return int(self.state.sizes[core.N_SPELLS])

    def reserve(self, events: int) -> None:
        """Make room for this many more events."""
        state, (edges, spells, logged) = self.state, self.state.sizes.tolist()
        room = {name: (edges, edges + 2 * events) for name in _EDGE_ARRAYS}
        more = 2 * events * len(self.request.clocks)
        room |= {name: (spells, spells + more) for name in _SPELL_ARRAYS}
        if self.simulating and ((self.pools[:, 0] == Pool.ACTIVE) | (self.pools[:, 0] == Pool.POPULAR)).any():
            room |= {name: (logged, logged + 2 * events) for name in _LOG_ARRAYS}
        changes = {name: grown(getattr(state, name), *sizes) for name, sizes in room.items()}
        if edges + 2 * events > len(state.lookup):  # it stays at most half full
            changes["lookup"] = np.zeros((1 << int(edges + 2 * events).bit_length(), 2), np.int64)
            core.reindex(state.lookup, changes["lookup"])
        self.state = state._replace(**changes)

    def forget_closed_spells(self) -> None:
        """Keep only what the future depends on, with no spare room, so that copies are cheap."""
        state, (edges, spells, logged) = self.state, self.state.sizes.tolist()
        keep = np.flatnonzero(state.spell_time[:spells, 1] == np.inf)
        renumbered = np.full(spells + 1, -1, np.int32)
        renumbered[keep] = np.arange(len(keep))
        rows = dict.fromkeys(_EDGE_ARRAYS, slice(edges)) | dict.fromkeys(_LOG_ARRAYS, slice(logged))
        state = state._replace(**{name: getattr(state, name)[rows.get(name, keep)] for name in (*rows, *_SPELL_ARRAYS)})
        self.state = state._replace(node_spell=renumbered[state.node_spell], edge_spell=renumbered[state.edge_spell])
        state.sizes[core.N_SPELLS] = len(keep)

    def copy(self) -> History:
        other = copy.copy(self)
        other.state = State(*(array.copy() for array in self.state))
        other.ends, other.rows = self.ends.copy(), self.rows.copy()
        return other

    def advance(self, events: np.ndarray, stop: int | None = None, restart: bool = True) -> None:
        """Take in ``events[position:stop]``. With `restart` false the sums move on, but no spell opens or closes."""
        self.look(events, np.empty((0, 3)), np.empty(0, np.int64), len(events) if stop is None else stop, restart)

    def look(
        self,
        events: np.ndarray,
        queries: np.ndarray,
        seen: np.ndarray,
        stop: int = 0,
        restart: bool = True,
        detail: np.ndarray | None = None,
        audiences: Audiences | None = None,
    ) -> Answers:
        """Answer each query row from the first ``seen[q]`` events, then advance to `stop` if that is further.

        `seen` must be sorted, no less than `position`, and never divide a timestamp.
        """
        audiences = audiences or Audiences(np.zeros((0, len(self.pools))), np.zeros(0))
        detail = np.full(len(queries), Detail.SHARES, np.int8) if detail is None else detail
        answers = Answers(
            np.full((len(queries), len(self.request.clocks), 2), -1, np.int32),
            np.zeros((len(queries), self.request.roles, 2, len(self.pools))),
            np.zeros((len(queries), len(audiences.weights), len(audiences.sizes))),
        )
        events = np.require(events, float, ["C", "W"])  # one compiled signature serves every caller
        done, stop = 0, max(stop, seen[-1] if len(seen) else 0)
        visits_all_nodes = self.context.restricted and len(self.pools) or len(audiences.weights)
        step = max(1, min(CHUNK, 5_000_000 // len(self.context.risk))) if visits_all_nodes else CHUNK
        while self.position < stop or done < len(queries):
            goal = int(min(stop, self.position + CHUNK, *seen[done + step - 1 : done + step]))
            while self.position < goal < stop and events[goal, 2] == events[goal - 1, 2]:
                goal += 1
            part = slice(done, min(done + step, int(np.searchsorted(seen, goal, side="right"))))
            self.reserve(goal - self.position)
            asked = queries[part].copy(), seen[part].copy(), detail[part], self.pools, audiences
            out = Answers(*(array[part] for array in answers))
            _replay(self.rules, self.state, events, self.position, goal, restart, *asked, self.ends, self.rows, out)
            self.position, done = goal, part.stop
        return answers

    def resume(self, earlier: History, renumbered: np.ndarray) -> None:
        """Take over from a history of the same request on other nodes. `renumbered` maps its nodes here, in order.

        A node that is not here, marked -1, must have had no event.
        """
        earlier.forget_closed_spells()
        old, kept, moved = earlier.state, renumbered >= 0, np.append(renumbered, -1)
        self.state.node_spell[:] = -1
        nodes = {name: getattr(self.state, name) for name in ("node", "node_time", "node_sum", "node_spell")}
        for name, array in nodes.items():
            array[renumbered[kept]] = getattr(old, name)[kept]
        old.edge[:, core.OTHER], old.spell[:, 1:] = moved[old.edge[:, core.OTHER]], moved[old.spell[:, 1:]]
        pairs = old.lookup[old.lookup[:, 0] > 0]
        low, high = np.divmod(pairs[:, 0] - 1, 1 << 32)
        pairs[:, 0], old.lookup[:] = (moved[low] << 32) + moved[high] + 1, 0
        core.reindex(pairs, old.lookup)
        self.state, self.position = old._replace(**nodes), earlier.position
        self.reserve(len(self.context.risk))
        core.open_first_spells(self.rules, self.state)
