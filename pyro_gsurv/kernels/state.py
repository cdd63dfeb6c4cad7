"""The compiled history: one state that events advance and features are read from.

Fitting, scoring and simulation all run on this state. A *half-edge* is one direction of a pair of nodes that have met;
`reverse` gives the other. Each node's half-edges form a list, most recent first. Decayed sums are stored as
of their owner's latest event.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.compiling import helper, kernel
from pyro_gsurv.kernels.covariates import Covariates
from pyro_gsurv.kernels.references import by_reference

RECENT = 16
"""Paths of contacts, other than common neighbours, run through this many recent contacts of each node."""

LONG_AGO = -1e12
"""Stands for minus infinity where times are subtracted. It is far beyond any log in model time."""

HASH_MULTIPLIER = -7046029254386353131  # 2**64 over the golden ratio, as in Fibonacci hashing

N_EDGES, N_SPELLS, N_LOGGED = range(3)  # State.sizes
HEAD, CONTACTS, LAST_SIZE, INCOMING_SIZE = range(4)  # State.node
OTHER, NEXT, PREVIOUS, SIZE = range(4)  # State.edge


@by_reference
class Schema(NamedTuple):
    """What stays fixed while the history grows."""

    directed: bool
    bipartite: bool
    self_loops: bool
    restricted: bool  # whether a dyad can be unlisted, unwatched, absent or busy
    has_pairs: bool
    lasts: bool  # this and the next two are those of the design's marks
    rest: float
    typical_length: float
    tick: float
    slack: float
    pause: float  # this and the next are the design's
    lapse: float
    side: np.ndarray  # (nodes,)
    candidates: tuple[np.ndarray, np.ndarray]  # for a source, and for a target, in order of joining
    joined: tuple[np.ndarray, np.ndarray]  # when each of those became a candidate; empty if all always were
    presence: np.ndarray  # (nodes, 2): from each node's first entry to its last exit, as (low, high]
    away: tuple[np.ndarray, np.ndarray]  # the lows and highs of its absences in between, node after node
    away_offsets: np.ndarray
    absences: np.ndarray  # of EVENT: each time that a source leaves or comes, in order. All are there at first.
    arrivals: tuple[np.ndarray, np.ndarray]  # by role, the sorted times at which candidates' stays begin
    departures: tuple[np.ndarray, np.ndarray]  # and end
    unwatched: tuple[np.ndarray, np.ndarray]  # lows and highs
    allowed: np.ndarray  # sorted source * nodes + target
    decay: np.ndarray  # (sums,): this and the next two say what each decayed sum is of
    summed_types: np.ndarray
    sums_weights: np.ndarray
    clocks: np.ndarray  # of CLOCK
    watched: np.ndarray  # (nodes,): spells are right only for these nodes and their dyads
    features: np.ndarray  # (clocks, features) of STATISTIC: what spells freeze
    current: np.ndarray  # of STATISTIC: what queries read
    covariates: Covariates
    given_lookup: np.ndarray  # of the log whose dyads' records a replicate is given
    given_records: np.ndarray  # (its half-edges + 1, records): the last row is the whole network's


@by_reference
class State(NamedTuple):
    """The arrays that events change. Their owner reserves room before it calls a kernel."""

    sizes: np.ndarray
    node: np.ndarray  # (nodes, 4)
    node_time: np.ndarray  # (nodes, 6): latest sending, receiving and either, then as `codes.py` says
    node_types: np.ndarray  # (nodes, 2): those that it sent, and received, at its latest timestamp
    node_sum: np.ndarray  # (nodes, sums, ways)
    node_spell: np.ndarray  # (nodes, clocks): the open spell, or -1
    lookup: np.ndarray  # (a power of two, 2): open addressing, from a pair's key + 1 to its first half-edge
    edge: np.ndarray  # (half-edges, 4)
    edge_time: np.ndarray
    edge_types: np.ndarray  # of its latest event
    edge_busy: np.ndarray  # until when that keeps it from the next
    edge_pace: np.ndarray  # on a pair's first half-edge, 1 over its latest gap
    edge_sum: np.ndarray  # (half-edges, sums)
    edge_openings: np.ndarray  # likewise
    edge_record: np.ndarray  # (half-edges, records)
    edge_spell: np.ndarray  # (half-edges, clocks)
    spell: np.ndarray  # (spells, 3): clock, source, target
    spell_time: np.ndarray  # (spells, 4): opened, closed, expiring, and the start of the event that opened it
    spell_x: np.ndarray  # (spells, 1 + features): a leading 1, then the frozen features
    total: np.ndarray  # (sums + 1,): the decayed number of events, then the time of the latest
    record: np.ndarray  # (records,): the whole network's
    log: np.ndarray  # (events, 2): every event, for drawing one by recency; has no rows unless simulating
    log_weight: np.ndarray  # (events, sums): log of the running sum of exp(decay * time)


@helper
def reverse(edge: int) -> int:
    """The other direction of a half-edge. The two lie side by side, the first at an even index."""
    return edge ^ 1


@helper
def first_half(edge: int) -> int:
    return min(edge, reverse(edge))


@helper
def pair_key(u: int, v: int) -> int:
    """Positive, so that 0 marks an empty slot."""
    return min(u, v) * 2**32 + max(u, v) + 1


@helper
def slot_of(index: np.ndarray, key: int) -> int:
    mask = len(index) - 1
    slot = ((key * HASH_MULTIPLIER) >> 29) & mask
    while index[slot, 0] != key and index[slot, 0] != 0:
        slot = (slot + 1) & mask
    return slot


@kernel
def reindex(old: np.ndarray, new: np.ndarray) -> None:
    for row in range(len(old)):
        if old[row, 0]:
            slot = slot_of(new, old[row, 0])
            new[slot, 0], new[slot, 1] = old[row, 0], old[row, 1]


@helper
def find_edge(index: np.ndarray, u: int, v: int) -> int:
    """The half-edge u→v, or -1 if the two have never met."""
    slot = slot_of(index, pair_key(u, v))
    return index[slot, 1] + (u > v) if index[slot, 0] else -1


@helper
def move_to_front(node: np.ndarray, edges: np.ndarray, u: int, edge: int, is_new: bool) -> None:
    head = node[u, HEAD]
    if head == edge:
        return
    if not is_new:
        edges[edges[edge, PREVIOUS], NEXT] = edges[edge, NEXT]
        if edges[edge, NEXT] >= 0:
            edges[edges[edge, NEXT], PREVIOUS] = edges[edge, PREVIOUS]
    edges[edge, NEXT] = head
    if head >= 0:
        edges[head, PREVIOUS] = edge
    node[u, HEAD] = edge


@helper
def add_pair(index: np.ndarray, edges: np.ndarray, u: int, v: int, first: int) -> int:
    """Give two nodes that have never met the two half-edges from `first` on, and return u→v."""
    key = pair_key(u, v)
    slot = slot_of(index, key)
    index[slot, 0], index[slot, 1] = key, first
    edge = first + (u > v)
    edges[edge, OTHER], edges[reverse(edge), OTHER] = v, u
    return edge


@helper
def dyad_edge(schema: Schema, state: State, u: int, v: int) -> int:
    """The half-edge that holds a dyad's spells, or -1."""
    return find_edge(state.lookup, u, v) if schema.directed else find_edge(state.lookup, min(u, v), max(u, v))


@helper
def n_candidates(schema: Schema, role: int, time: float) -> int:
    """How many of the candidates for a source (0) or a target (1) have joined by this time."""
    joined = schema.joined[role]
    return rank(joined, time - schema.slack) if len(joined) else len(schema.candidates[role])


@helper
def pair_time(edge_time: np.ndarray, edge: int) -> float:
    return max(edge_time[edge], edge_time[reverse(edge)])


@helper
def rank(keys: np.ndarray, key: float) -> int:
    """How many of the sorted keys are below this one."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def position_in(keys: np.ndarray, key: int) -> int:
    below = rank(keys, key)
    return below if below < len(keys) and keys[below] == key else -1
