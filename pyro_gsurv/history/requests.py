"""What a process asks the history to keep."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from pyro_gsurv.design.design import PoolKey
from pyro_gsurv.kernels.codes import Trigger
from pyro_gsurv.statistics.statistic import Statistic

DYAD_TRIGGERS = {"dyad": Trigger.DYAD, "follow_up": Trigger.FOLLOW_UP, "reply": Trigger.REPLY}
NODE_TRIGGERS = {
    "sending": Trigger.SENDING,
    "receiving": Trigger.RECEIVING,
    "opening": Trigger.OPENING,
    "broadcasting": Trigger.BROADCASTING,
    "activity": Trigger.ACTIVITY,
}
TRIGGERS = DYAD_TRIGGERS | NODE_TRIGGERS

Pools = tuple[PoolKey, ...]
Statistics = tuple[str | Statistic, ...]
"""Statistics, or the names of the design's features and covariates."""


class Clock(NamedTuple):
    """The name of a trigger, the statistics that its spells freeze, and the half-life by which they expire, if any.

    Only events of the types that it `sees` open or close them. None stands for all.
    """

    trigger: str
    features: Statistics = ()
    expiry: float | None = None
    sees: tuple[Any, ...] | None = None

    @property
    def on_nodes(self) -> bool:
        return self.trigger in NODE_TRIGGERS


class Request(NamedTuple):
    clocks: tuple[Clock, ...] = ()
    pools: Pools = ()  # of partner rules
    roles: int = 0  # partner rules of the source only (1), or of both ends (2)
    statistics: Statistics = ()  # read at the time of each query
    looks_ahead: bool = False  # whether a query on a grid stands for the tick after its time, and not the one before

    @classmethod
    def union(cls, requests: Iterable[Request]) -> Request:
        clocks, pools, roles, statistics, _ = zip(*requests, strict=True)
        return cls(_distinct(clocks), _distinct(pools), max(roles), _distinct(statistics))


def _distinct(groups: Iterable[tuple]) -> tuple:
    return tuple(dict.fromkeys(item for group in groups for item in group))
