"""A node's neighbourhood: itself, its latest contacts, and the strangers to whom those lead most directly."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.compiling import helper, kernel
from pyro_gsurv.kernels.current.tally import Plan, Tally, advance
from pyro_gsurv.kernels.references import by_reference
from pyro_gsurv.kernels.state import HEAD, LONG_AGO, NEXT, OTHER, pair_time, reverse

# These four are part of what a saved `NextContact` means.
MAX_CONTACTS, MAX_FRIENDS = 128, 24
FANS = (16, 16)  # the latest contacts that a path may take at each step
BIPARTITE_FANS = (4, 8, 8)
SIZE = 1 + MAX_CONTACTS + MAX_FRIENDS
MAX_ENDS = 256  # of paths from one node: the product of the fans

PLACE, PATHS, CLOSENESS, PATH_TIME, COPY_TIME = range(5)
"""What is known of a neighbour: its place among the contacts, latest first, or 0; the paths to it; their sum of 1 over
the product of the places on the way; the latest time by which one's legs both had their last event; and the latest time
at which a contact wrote to both."""
WIDTH = 5


@by_reference
class Search(NamedTuple):
    """Room to work in."""

    bipartite: bool
    found: np.ndarray  # (nodes, WIDTH), all 0 between searches
    ends: np.ndarray  # (MAX_ENDS,)


@by_reference
class Neighbours(NamedTuple):
    """A row for each neighbour of each query's source, in order of the queries."""

    owner: np.ndarray
    node: np.ndarray
    found: np.ndarray  # (rows, WIDTH)


@helper
def _follow(tally: Tally, search: Search, u: int, k: int, first: int, closeness: float, ends: int) -> int:
    """Go on from k, which is reached through u's half-edge `first`. Returns the new number of `ends`."""
    edge = tally.node[k, HEAD]
    for place in range(1, 1 + (BIPARTITE_FANS[2] if search.bipartite else FANS[1])):
        if edge < 0:
            break
        v = tally.edge[edge, OTHER]
        if v != u and v != k and v != tally.edge[first, OTHER]:
            found = search.found[v]
            if not found[PATHS]:
                search.ends[ends] = v
                ends += 1
                found[PATH_TIME] = found[COPY_TIME] = LONG_AGO
            found[PATHS] += 1
            found[CLOSENESS] += closeness / place
            older = min(pair_time(tally.edge_time, first), pair_time(tally.edge_time, edge))
            found[PATH_TIME] = max(found[PATH_TIME], older)
            if tally.edge_time[edge] == tally.edge_time[reverse(first)]:
                found[COPY_TIME] = max(found[COPY_TIME], tally.edge_time[edge])
        edge = tally.edge[edge, NEXT]
    return ends


@helper
def _find_paths(tally: Tally, search: Search, u: int) -> int:
    ends, edge = 0, tally.node[u, HEAD]
    for place in range(1, 1 + (BIPARTITE_FANS[0] if search.bipartite else FANS[0])):
        if edge < 0:
            break
        k = tally.edge[edge, OTHER]
        if search.bipartite:
            onward = tally.node[k, HEAD]
            for second_place in range(1, 1 + BIPARTITE_FANS[1]):
                if onward < 0:
                    break
                if tally.edge[onward, OTHER] != u:
                    ends = _follow(tally, search, u, tally.edge[onward, OTHER], edge, 1 / (place * second_place), ends)
                onward = tally.edge[onward, NEXT]
        elif k != u:
            ends = _follow(tally, search, u, k, edge, 1 / place, ends)
        edge = tally.edge[edge, NEXT]
    return ends


@helper
def _list(search: Search, out: Neighbours, row: int, query: int, v: int, place: int) -> int:
    """Move what was found of v into a row, and return the next row."""
    out.owner[row], out.node[row] = query, v
    for column in range(WIDTH):
        out.found[row, column] = search.found[v, column]
        search.found[v, column] = 0.0
    out.found[row, PLACE] = place
    if not out.found[row, PATHS]:
        out.found[row, PATH_TIME] = out.found[row, COPY_TIME] = LONG_AGO
    return row + 1


@kernel
def list_neighbours(
    plan: Plan, tally: Tally, log: np.ndarray, search: Search, queries: np.ndarray, seen: np.ndarray, out: Neighbours
) -> int:
    """Fill the first rows of `out`, which has `SIZE` for each query, and count them."""
    row = 0
    for q in range(len(queries)):
        advance(plan, tally, log, seen[q], queries[q].time)
        u = queries[q].source
        ends = _find_paths(tally, search, u)
        edge, place, latest, has_loop = tally.node[u, HEAD], 0, np.inf, False
        for position in range(1, 1 + MAX_CONTACTS):
            if edge < 0:
                break
            if pair_time(tally.edge_time, edge) < latest:  # contacts at one time share a place
                place, latest = position, pair_time(tally.edge_time, edge)
            has_loop |= tally.edge[edge, OTHER] == u
            row = _list(search, out, row, q, tally.edge[edge, OTHER], place)
            edge = tally.edge[edge, NEXT]
        if not (has_loop or search.bipartite):
            row = _list(search, out, row, q, u, 0)
        for _ in range(MAX_FRIENDS):
            best, closeness = -1, 0.0
            for v in search.ends[:ends]:
                if search.found[v, CLOSENESS] > closeness:
                    best, closeness = v, search.found[v, CLOSENESS]
            if best < 0:
                break
            row = _list(search, out, row, q, best, 0)
        for v in search.ends[:ends]:
            search.found[v] = 0.0
    return row
