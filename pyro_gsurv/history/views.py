"""Tables that the history pass leaves for the terms. They hold no parameter, so every optimiser step reuses them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from pyro_gsurv.history.replay import Answers, History
from pyro_gsurv.statistics.features import Clock

T = TypeVar("T")


class Spells(NamedTuple):
    """Spells of one clock, each with the interval (low, high] of it that is of interest."""

    rows: torch.Tensor  # the queries that they answer, or their positions in the history
    x: torch.Tensor  # (spells, 1 + features)
    opened: torch.Tensor
    low: torch.Tensor
    high: torch.Tensor
    nodes: torch.Tensor  # (spells, 2): the source or the clock's node twice, or the two ends of an undirected dyad


class View:
    """What the history knew just before each query, a row of (source, target, time).

    As a batch of a likelihood it also stands for every `stride`-th spell, beginning with number `offset`.
    """

    def __init__(
        self,
        history: History,
        queries: np.ndarray,
        answers: Answers,
        device: torch.device | str = "cpu",
        offset: int = 0,
        stride: int = 1,
    ) -> None:
        self.history, self.context, self.answers, self.device = history, history.context, answers, torch.device(device)
        self.source, self.target = queries[:, 0].astype(np.int64), queries[:, 1].astype(np.int64)
        self.time, self.offset, self.stride = queries[:, 2].copy(), offset, stride
        self._memo: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.time)

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def zeros(self) -> torch.Tensor:
        return torch.zeros(len(self), dtype=torch.float64, device=self.device)

    @property
    def at_risk(self) -> np.ndarray:
        return self.memo("at risk", lambda: self.context.at_risk(self.source, self.target, self.time))

    @property
    def cells(self) -> torch.Tensor:
        """The calendar cell of each query."""
        return self.memo("cells", lambda: self.tensor(self.context.timeline.cells_at(self.time)))

    @property
    def messages(self) -> np.ndarray:
        """For queries that are sorted events, a number that is shared by those of one source at one timestamp."""
        return self.memo("messages", lambda: message_numbers(self.source, self.time))

    def spell_ids(self, clock: Clock, role: int = 0) -> np.ndarray:
        return self.answers.spell[:, self.history.request.clocks.index(clock), role]

    def open_spells(self, clock: Clock, role: int, of_node: bool = False) -> Spells:
        """The spells that could produce the queries, each over the tick (or instant) of its query.

        With `of_node`, the spells that could produce any event of the query's source or target.
        """

        def compute() -> Spells:
            ids, able = self.spell_ids(clock, role), self.at_risk
            if of_node:
                low, high = self.context.node_intervals(role)[self.target if role else self.source].T
                able = (low < self.time - self.context.timeline.slack) & (
                    self.time - self.context.timeline.slack <= high
                )
            elif role and not self.context.risk.directed:
                able = able & (self.source != self.target)  # a self-loop has one end
            rows = np.flatnonzero((ids >= 0) & able)
            opened, tick = self.history.state.spell_time[ids[rows], 0], self.context.timeline.tick
            high = np.maximum(self.time[rows], opened + tick if tick else np.nextafter(opened, np.inf))
            return self._spells(clock, rows, ids[rows], high - tick, high)

        return self.memo(("open", clock, role, of_node), compute)

    def exposed_spells(self, clock: Clock, role: int) -> Spells:
        """`select_exposed`, kept for the next call."""
        return self.memo(("exposed", clock, role), lambda: self.select_exposed(clock, role))

    def select_exposed(self, clock: Clock, role: int) -> Spells:
        """This batch's spells, each over the part of the window in which it was open and at risk."""
        state, context = self.history.state, self.context
        ids = np.arange(self.offset, self.history.n_spells, self.stride)
        ids = ids[state.spell[ids, 0] == self.history.request.clocks.index(clock)]
        u, v = state.spell[ids, 1].astype(np.int64), state.spell[ids, 2].astype(np.int64)
        low, high = context.node_intervals(role)[u].T if clock.on_nodes else context.dyad_interval(u, v)
        low = np.maximum(np.maximum(low, context.start), state.spell_time[ids, 0])
        high = np.minimum(np.minimum(high, context.end), state.spell_time[ids, 1])
        keep = low < high
        return self._spells(clock, ids[keep], ids[keep], low[keep], high[keep])

    def _spells(self, clock: Clock, rows: np.ndarray, ids: np.ndarray, low: np.ndarray, high: np.ndarray) -> Spells:
        return Spells(*(column.to(self.device) for column in spells_of(self.history, clock, ids, low, high, rows)))


def spells_of(
    history: History, clock: Clock, ids: np.ndarray, low: np.ndarray, high: np.ndarray, rows: np.ndarray
) -> Spells:
    state, second = history.state, 1 if clock.on_nodes or history.context.risk.directed else 2
    x, nodes = state.spell_x[ids, : 1 + len(clock.features)], state.spell[ids][:, [1, second]]
    columns = rows, x, state.spell_time[ids, 0], low, high, nodes
    return Spells(*(torch.from_numpy(np.ascontiguousarray(column)) for column in columns))


def message_numbers(source: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Number the messages of sorted events: the runs with one source and one timestamp."""
    return np.cumsum((np.diff(time, prepend=np.nan) != 0) | (np.diff(source, prepend=-1) != 0)) - 1
