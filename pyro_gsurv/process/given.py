"""What a replicate of a log is given of that log's habits.

A habit's activities and strengths are learned from a history as it grows, so a simulation from nothing would make up
new ones. Instead, the log's events count beside the replicate's own: in its lasting pools, on both sides of the
present, and in its dyads' records. The replicate then continues the same reinforcement, which is how a posterior
predictive distribution arises from a Pólya urn.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyro_gsurv.data.events import message_numbers
from pyro_gsurv.design.dyads import TargetSample
from pyro_gsurv.history.history import History
from pyro_gsurv.history.requests import Pools
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.codes import Pool
from pyro_gsurv.kernels.picking import GivenContacts, decayed_sums
from pyro_gsurv.kernels.state import N_EDGES, Schema
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.process.table import Table


class Given(NamedTuple):
    """It holds no parameter, so all replicates share it."""

    view: View
    sample: TargetSample | None
    contacts: GivenContacts
    lookup: np.ndarray
    records: np.ndarray
    habit_clock: int

    @classmethod
    def of(cls, intensity: Intensity, events: np.ndarray) -> Given | None:
        """From the events in the intensity's window. None if it has no habit."""
        habit = intensity.setting.habit
        if habit is None:
            return None
        table = intensity.table(events)
        contacts = _contacts(table, intensity.request.pools, max(habit.half_lives, default=np.inf))
        clock = intensity.simulation_request.clocks.index(habit.clock)
        return cls(table.whole, table.rough_sample, contacts, *_records(table.history), clock)

    def added_to(self, schema: Schema) -> Schema:
        """The log's sittings stand in for the replicate's own, so the habit's clock need not see those."""
        clocks = schema.clocks.copy()
        clocks["sees"][self.habit_clock] = 0
        return schema._replace(given_lookup=self.lookup, given_records=self.records, clocks=clocks)


def no_contacts(nodes: int, pools: int) -> GivenContacts:
    indices = np.zeros(nodes + 1, np.int64), np.zeros(0, np.int64)
    return GivenContacts(*indices, np.zeros(0), np.full(pools, -1), np.zeros((0, 0)), np.zeros((0, 0)))


def _records(history: History) -> tuple[np.ndarray, np.ndarray]:
    state = history.state
    return state.lookup, np.vstack([state.edge_record[: state.sizes[N_EDGES]], state.record])


def _pair_gaps(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """For each event the time since its pair's previous timestamp, and whether it is the pair's first at its own."""
    log = table.log
    pair = table.history.context.risk.key(*np.sort([log["source"], log["target"]], 0))
    order = np.argsort(pair, kind="stable")
    steps = np.where(np.diff(pair[order], prepend=-1) == 0, np.diff(log["time"][order], prepend=0.0), np.inf)
    gaps, is_first = np.empty(len(log)), np.empty(len(log), bool)
    gaps[order], is_first[order] = steps[steps > 0][np.cumsum(steps > 0) - 1], steps > 0
    return gaps[len(log) - len(table.events) :], is_first[len(log) - len(table.events) :]


def _contacts(table: Table, pools: Pools, lasting: float) -> GivenContacts:
    """For the pools of contacts whose half-life is `lasting` or longer."""
    context, events = table.history.context, table.events
    is_loop, (gaps, is_first) = events["source"] == events["target"], _pair_gaps(table)
    messages = message_numbers(events)
    sizes = np.bincount(messages)[messages] if context.risk.directed else 1
    opening = np.minimum(gaps / context.design.pause, 1.0) / sizes

    event = np.r_[np.arange(len(events)), np.flatnonzero(~is_loop)]
    at_source = np.arange(len(event)) < len(events)
    owner = np.where(at_source, events["source"][event], events["target"][event])
    order = np.lexsort((event, owner))
    event, at_source, owner = event[order], at_source[order], owner[order]
    both_ways = is_loop[event] | (not context.risk.directed)
    sent, received = at_source | both_ways, ~at_source | both_ways
    time = events["time"][event]

    row = np.full(len(pools), -1)
    before: list[np.ndarray] = []
    after: list[np.ndarray] = []
    for k, (pool, life, _) in enumerate(pools):
        decay = np.log(2) / life
        latest = is_first * np.where(gaps < np.inf, -np.expm1(-decay * np.nan_to_num(gaps, posinf=0.0)), 1.0)
        weights = {
            Pool.SENT: sent * 1.0,
            Pool.RECEIVED: received * 1.0,
            Pool.OPENED: sent * opening[event],
            Pool.APPROACHED: received * opening[event],
            Pool.RECENT: latest[event],
        }
        if pool in weights and life >= lasting:
            row[k] = len(before)
            before.append(_running(owner, time, weights[pool], decay))
            after.append(_running(owner[::-1], time[::-1], weights[pool][::-1], decay)[::-1])
    first = np.searchsorted(owner, np.arange(len(context.risk) + 1))
    partner = np.where(at_source, events["target"][event], events["source"][event])
    sums = (np.array(rows).reshape(len(rows), len(time)) for rows in (before, after))
    return GivenContacts(first, partner, time, row, *sums)


def _running(owner: np.ndarray, time: np.ndarray, weight: np.ndarray, decay: float) -> np.ndarray:
    out = np.empty(len(time))
    decayed_sums(*map(np.ascontiguousarray, (owner, time, weight)), decay, out)
    return out
