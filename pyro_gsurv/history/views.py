"""Tables that the history pass leaves for the terms. They hold no parameter, so every optimiser step reuses them."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.data.events import message_numbers
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History
from pyro_gsurv.history.queries import Queries, read_queries
from pyro_gsurv.history.requests import Clock, Request, Statistics
from pyro_gsurv.kernels.querying import Lookups
from pyro_gsurv.resources import Memo


class Spells(NamedTuple):
    """Spells of one clock, each with the interval (low, high] of it that is of interest."""

    rows: torch.Tensor  # the queries that they answer, or their positions in the history
    x: torch.Tensor  # (spells, 1 + features)
    opened: torch.Tensor
    low: torch.Tensor
    high: torch.Tensor
    nodes: torch.Tensor  # (spells, 2): the source, and the number of nodes plus the target or else the source

    def take(self, rows: torch.Tensor) -> Spells:
        return Spells(*(column[rows] for column in self))


class View:
    """What the history knew at each query, from the first ``seen[q]`` events of `log`.

    As a batch of a likelihood it also stands for every `stride`-th spell, beginning with number `offset`. Terms keep
    what they derive from it in `memo`, which lives only as long as the call that made the view.
    """

    def __init__(
        self,
        history: History,
        log: np.ndarray,
        queries: np.ndarray,
        seen: np.ndarray,
        lookups: Lookups,
        device: torch.device | str = "cpu",
        offset: int = 0,
        stride: int = 1,
    ) -> None:
        self.history = history
        self.context: Context = history.memo(("context", len(log)), lambda: history.context.with_busy(log))
        self.log = log
        self.queries = queries
        self.source, self.target, self.time = (queries[field] for field in ("source", "target", "time"))
        self.seen = seen
        self.lookups = lookups
        self.device = torch.device(device)
        self.offset = offset
        self.stride = stride
        self.memo = Memo()

    def __len__(self) -> int:
        return len(self.queries)

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def zeros(self) -> torch.Tensor:
        return torch.zeros(len(self), dtype=torch.float64, device=self.device)

    @cached_property
    def at_risk(self) -> np.ndarray:
        return self.context.at_risk(self.source, self.target, self.time)

    @cached_property
    def cells(self) -> torch.Tensor:
        """The calendar cell of each query."""
        return self.tensor(self.context.timeline.cells_at(self.time))

    @cached_property
    def messages(self) -> np.ndarray:
        """For queries that are sorted events, a number that is shared by those of one source at one timestamp."""
        return message_numbers(self.queries)

    def read(self, statistics: Statistics, queries: np.ndarray, seen: np.ndarray, looks_ahead: bool = False) -> Queries:
        """Any statistics at any queries, by another pass over the log."""
        history = History(self.history.context, Request(statistics=statistics, looks_ahead=looks_ahead))
        return read_queries(history, self.log, queries, seen).to(self.device)

    def spell_ids(self, clock: Clock, role: int = 0) -> np.ndarray:
        return self.lookups.spell[:, self.history.request.clocks.index(clock), role]

    def open_spells(self, clock: Clock, role: int, of_node: bool = False) -> Spells:
        """The spells that could produce the queries, each over the tick (or instant) of its query.

        With `of_node`, the spells that could produce any event of the query's source or target.
        """

        def compute() -> Spells:
            line = self.context.timeline
            ids = self.spell_ids(clock, role)
            able = self.at_risk
            if of_node:
                able = self.context.availability.can_act(role, self.target if role else self.source, self.time)
            elif role and not self.context.risk.directed:
                able = able & (self.source != self.target)  # a self-loop has one end
            rows = np.flatnonzero((ids >= 0) & able)
            moment, (opened, _, expiring, prompted) = (
                self.time[rows] - line.slack,
                self.history.state.spell_time[ids[rows]].T,
            )
            is_live = ((opened == prompted) | (opened < moment)) & (moment <= expiring)
            rows, opened = rows[is_live], opened[is_live]
            high = np.maximum(self.time[rows], opened + line.tick if line.tick else np.nextafter(opened, np.inf))
            return self._spells(clock, rows, ids[rows], high - line.tick, high)

        return self.memo(("open", clock, role, of_node), compute)

    def exposed_spells(self, clock: Clock, role: int, only_watched: bool = False) -> Spells:
        """`select_exposed`, kept for the next call."""
        return self.memo(("exposed", clock, role, only_watched), lambda: self.select_exposed(clock, role, only_watched))

    def select_exposed(self, clock: Clock, role: int, only_watched: bool = False) -> Spells:
        """This batch's spells, with a row for each part of the window in which one was open and at risk.

        Unwatched time stays in, as an exposure gives it no weight, unless `only_watched` is wanted.
        """
        state, context, available = self.history.state, self.context, self.context.availability
        ids = np.arange(self.offset, self.history.n_spells, self.stride)
        ids = ids[state.spell[ids, 0] == self.history.request.clocks.index(clock)]
        u, v = state.spell[ids, 1].astype(np.int64), state.spell[ids, 2].astype(np.int64)
        low, high = (
            state.spell_time[ids, 0].clip(context.start),
            state.spell_time[ids, 1:3].min(1).clip(max=context.end),
        )
        parts = available.node_parts(role, u, low, high) if clock.on_nodes else available.dyad_parts(u, v, low, high)
        row, low, high = parts.without(available.unwatched) if only_watched else parts
        return self._spells(clock, ids[row], ids[row], low, high)

    def _spells(self, clock: Clock, rows: np.ndarray, ids: np.ndarray, low: np.ndarray, high: np.ndarray) -> Spells:
        return Spells(*(column.to(self.device) for column in spells_of(self.history, clock, ids, low, high, rows)))


def spells_of(
    history: History, clock: Clock, ids: np.ndarray, low: np.ndarray, high: np.ndarray, rows: np.ndarray
) -> Spells:
    state = history.state
    x = state.spell_x[ids, : 1 + len(clock.features)]
    nodes = state.spell[ids][:, [1, 1 if clock.on_nodes else 2]]
    nodes[:, 1] += len(history.context.risk)
    columns = rows, x, state.spell_time[ids, 0], low, high, nodes
    return Spells(*(torch.from_numpy(np.ascontiguousarray(column)) for column in columns))
