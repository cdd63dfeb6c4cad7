"""Dyads at times, with their statistics: what a user's choice or term is given."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from pyro_gsurv.history.history import History
from pyro_gsurv.resources import require_memory

BYTES_PER_NUMBER = 48  # a float, with its copies while a gradient is taken


@dataclass(frozen=True, eq=False)
class Queries:
    """Tensors with one row per query.

    Attributes
    ----------
    source, target
        Node indices, of shape (n,).
    time
        Model time, of shape (n,).
    statistics
        Of shape (n, statistics): those that the part names, at that time, from the events before it.
    """

    source: torch.Tensor
    target: torch.Tensor
    time: torch.Tensor
    statistics: torch.Tensor

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: np.ndarray | torch.Tensor) -> Queries:
        return Queries(*(column[rows] for column in vars(self).values()))

    def to(self, device: torch.device) -> Queries:
        return Queries(*(column.to(device) for column in vars(self).values()))


def require_room(queries: int, statistics: int, what: str) -> None:
    require_memory(
        queries * (4 + statistics) * BYTES_PER_NUMBER,
        f"{what} is written in Python, and visits every candidate after every event. That",
        "Use fewer nodes or events.",
    )


def read_queries(history: History, log: np.ndarray, queries: np.ndarray, seen: np.ndarray) -> Queries:
    """The history's current statistics at each query, after the first ``seen[q]`` events. Any order will do."""
    order = np.argsort(seen, kind="stable")
    statistics = np.empty((len(queries), len(history.request.statistics)))
    if history.request.statistics:
        statistics[order] = history.query(log, queries.take(order), seen[order]).statistics
    columns = queries["source"], queries["target"], queries["time"], statistics
    return Queries(*(torch.from_numpy(column.copy()) for column in columns))
