"""The risk set: which dyads can have an event, and when."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import show
from pyro_gsurv.data.intervals import Intervals
from pyro_gsurv.data.labels import as_labels, canonical_order, find, join


def unbounded(dtype: Any, upper: bool) -> Any:
    """Return the value that stands for a missing exit (`upper`) or entry among raw times of this dtype."""
    if np.dtype(dtype).kind == "f":
        return np.inf if upper else -np.inf
    return np.iinfo(np.int64).max if upper else np.iinfo(np.int64).min


def join_stretches(stretches: np.ndarray) -> np.ndarray:
    """Sort rows of a start and an end, and join those that overlap or touch."""
    joined = Intervals(0, *stretches.T)
    return np.column_stack([joined.low, joined.high])


@dataclass(frozen=True, eq=False, repr=False)
class RiskSet:
    """The nodes of a network, and the dyads among them that are at risk of an event.

    The constructor checks nothing. Use `RiskSet.of`, or take the ``risk`` of a network.

    Attributes
    ----------
    labels : one per node. In a bipartite network the same label may occur on both sides.
    side : int8 per node: 0, or 1 for the targets of a bipartite network.
    directed : whether u→v differs from v→u. True for bipartite networks.
    bipartite : whether events run only from side 0 to side 1.
    self_loops : whether u→u is at risk.
    entry, exit : raw times per node, or None if no node has one. A node is at risk for entry <= t <= exit.
        A missing bound is the dtype's extreme, or infinite.
    pairs : the allowed dyads as sorted (m, 2) node indices, in both orientations if undirected, or None for all.
    away : nodes, and the raw times at which they left and came back, between their first entry and their last exit.
    watched : the stretches that were watched, as sorted rows of a raw start and end, or None if all time was. No dyad
        is at risk before or between them. A time after the last counts as watched, so that it can be scored.
    """

    labels: pd.Index
    side: np.ndarray
    directed: bool = True
    bipartite: bool = False
    self_loops: bool = False
    entry: np.ndarray | None = None
    exit: np.ndarray | None = None
    pairs: np.ndarray | None = None
    away: tuple[np.ndarray, ...] | None = None
    watched: np.ndarray | None = None

    @classmethod
    def of(cls, nodes: Any, directed: bool = True, bipartite: bool = False, self_loops: bool = False) -> "RiskSet":
        """Put every dyad among `nodes` at risk throughout. The nodes keep the order given.

        `nodes` is a sequence of labels, or a number n for the labels 0 to n - 1.
        For a bipartite network it is a pair of those: (sources, targets).
        """
        if bipartite and self_loops:
            raise ValueError("A bipartite network has no self-loops. Leave out self_loops=.")
        if bipartite and not (isinstance(nodes, tuple | list) and len(nodes) == 2):
            raise ValueError("A bipartite network has two kinds of node. Pass nodes=(sources, targets).")
        groups = []
        for group in nodes if bipartite else [nodes]:
            if isinstance(group, int | np.integer):
                group = np.arange(group)
            elif not pd.api.types.is_list_like(group) or isinstance(group, pd.DataFrame):
                shape = "a pair of lists of labels, (sources, targets)" if bipartite else "a list or column of labels"
                raise ValueError(f"nodes= must be {shape}, but it holds a {type(group).__name__}.")
            labels = as_labels(group)
            if labels.has_duplicates:
                raise ValueError(f"nodes= lists {show(labels[labels.duplicated()][0])} twice. List each node once.")
            groups.append(labels[canonical_order(labels)] if isinstance(group, set | frozenset) else labels)
        side = np.repeat(np.arange(len(groups), dtype=np.int8), [len(group) for group in groups])
        labels = join(*groups) if bipartite else groups[0]
        return cls(labels, side, bool(directed or bipartite), bool(bipartite), bool(self_loops))

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"RiskSet({self.kind}, {len(self):,} nodes, {self.n_dyads:,} dyads)"

    @property
    def kind(self) -> str:
        """One of "directed", "undirected" and "bipartite"."""
        return "bipartite" if self.bipartite else "directed" if self.directed else "undirected"

    @cached_property
    def n_dyads(self) -> int:
        """The number of dyads that first entries and last exits allow. An undirected dyad counts once."""
        entry, exit = self._bounds(upper=False), self._bounds(upper=True)
        if self.pairs is not None:
            u, v = self.pairs.T
            meet = self.allows(u, v) & (np.maximum(entry[u], entry[v]) <= np.minimum(exit[u], exit[v]))
            return int((meet & (self.directed | (u <= v))).sum())
        u, v = self.side == 0, self.side == int(self.bipartite)
        apart = np.searchsorted(np.sort(exit[u]), entry[v]).sum() + np.searchsorted(np.sort(exit[v]), entry[u]).sum()
        ordered = int(u.sum()) * int(v.sum()) - int(apart)
        if self.bipartite:
            return ordered
        return (ordered - len(self)) // (1 if self.directed else 2) + len(self) * self.self_loops

    def locate(self, labels: Any, side: int = 0) -> np.ndarray:
        """Return the index of each label's node, or -1 if there is none. `side` matters only if bipartite."""
        members = np.flatnonzero(self.side == (side if self.bipartite else 0))
        return np.append(members, -1)[find(self.labels[members].infer_objects(), as_labels(labels))]

    def key(self, source: Any, target: Any) -> np.ndarray:
        """Number each ordered pair of node indices. Keys sort by source, then target."""
        return np.asarray(source, np.int64) * len(self) + target

    def dyad_key(self, source: Any, target: Any) -> np.ndarray:
        """As `key`, but the same for both orders of an undirected dyad."""
        return self.key(*self.orient(source, target))

    def split_key(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `key`."""
        return np.divmod(keys, len(self))

    def orient(self, source: Any, target: Any) -> tuple[np.ndarray, np.ndarray]:
        """Put the lower index of each undirected dyad first."""
        return (source, target) if self.directed else (np.minimum(source, target), np.maximum(source, target))

    @cached_property
    def pair_keys(self) -> np.ndarray:
        """The sorted keys of `pairs`."""
        return np.empty(0, np.int64) if self.pairs is None else np.sort(self.key(*self.pairs.T))

    def allows(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Say whether each dyad, given by node indices, is at risk while both its nodes are present."""
        allowed = (source != target) | self.self_loops
        if self.bipartite:
            allowed &= self.side[source] < self.side[target]
        if self.pairs is not None:
            keys = self.key(source, target)
            allowed &= np.append(self.pair_keys, -1)[np.searchsorted(self.pair_keys, keys)] == keys
        return allowed

    def contains(self, source: Any, target: Any, time: Any) -> np.ndarray:
        """Say whether each dyad, given by node indices, is at risk at its raw time. The index -1 never is."""
        source, target, time = np.broadcast_arrays(np.asarray(source, np.int64), np.asarray(target, np.int64), time)
        inside = (source >= 0) & (target >= 0) & self.allows(source, target)
        return inside & self.is_present(source, time) & self.is_present(target, time) & self.is_watched(time)

    def is_present(self, nodes: np.ndarray, time: Any) -> np.ndarray:
        """Say whether each node is present at its raw time."""
        present = ~self._absences.hold(nodes, time)
        if self.entry is not None:
            present &= self.entry[nodes] <= time
        if self.exit is not None:
            present &= time <= self.exit[nodes]
        return present

    @cached_property
    def _absences(self) -> Intervals:
        return Intervals(*self.away or (), is_open=True)

    def is_watched(self, time: Any) -> np.ndarray:
        """Say whether each raw time is in a watched stretch, or after the last."""
        if self.watched is None:
            return np.ones(np.shape(time), bool)
        starts, ends = self.watched.T
        return (np.searchsorted(starts, time, "right") > np.searchsorted(ends, time)) | (time > ends[-1])

    def with_nodes(self, labels: Any, side: int = 0) -> "RiskSet":
        """Append the unknown labels, sorted, with no entry or exit. Where pairs are restricted they are in none."""
        labels = as_labels(labels).unique()
        new = labels[self.locate(labels, side) < 0]
        return self._appended(new[canonical_order(new)], np.full(len(new), side if self.bipartite else 0, np.int8))

    def extend(self, other: "RiskSet") -> "RiskSet":
        """Return this risk set with the nodes that only `other` has appended, or itself if nothing changes.

        An entry or exit that only one of the two gives is taken from it; of two, the wider is taken.
        The absences and the watched stretches of both are kept.
        If this risk set restricts pairs, those that `other` lists are added; if not, all stay allowed.
        ``self_loops`` is kept.
        """
        if self.kind != other.kind:
            raise ValueError(
                f"One network is {self.kind} and the other is {other.kind}. "
                "Load both with the same directed= and bipartite=."
            )
        position = self.positions(other)
        new = position < 0
        position[new] = len(self) + np.arange(new.sum())
        merged = self._appended(other.labels[new].infer_objects(), other.side[new])
        fields: dict[str, Any] = {
            "entry": _merge_bounds(merged.entry, other.entry, position, len(merged), upper=False),
            "exit": _merge_bounds(merged.exit, other.exit, position, len(merged), upper=True),
        }
        if self.pairs is not None and other.pairs is not None:
            fields["pairs"] = np.unique(np.concatenate([self.pairs, position[other.pairs]]), axis=0)
        if other.away is not None:
            theirs = (position[other.away[0]], *other.away[1:])
            columns = map(np.concatenate, zip(self.away, theirs, strict=True)) if self.away else theirs
            both = Intervals(*columns, is_open=True)
            fields["away"] = both.owner, both.low, both.high
        if other.watched is not None:
            stretches = other.watched if self.watched is None else np.r_[self.watched, other.watched]
            fields["watched"] = join_stretches(stretches)
        unchanged = all(np.array_equal(value, getattr(merged, name)) for name, value in fields.items())
        return merged if unchanged else replace(merged, **fields)

    def positions(self, other: "RiskSet") -> np.ndarray:
        """Return the index here of each node of `other`, or -1 if there is none."""
        position = np.empty(len(other), np.int64)
        for side in np.unique(other.side):
            position[other.side == side] = self.locate(other.labels[other.side == side], side)
        return position

    def take(self, nodes: np.ndarray) -> tuple["RiskSet", np.ndarray]:
        """Keep the nodes with these indices, in this order. Also return each former node's new index, or -1."""
        renumbered = np.full(len(self), -1, np.int64)
        renumbered[nodes] = np.arange(len(nodes))
        pairs = None if self.pairs is None else renumbered[self.pairs]
        away = self.away and (renumbered[self.away[0]], *self.away[1:])
        taken = replace(
            self,
            away=away and tuple(column[away[0] >= 0] for column in away),
            labels=self.labels[nodes].infer_objects(),
            side=self.side[nodes],
            entry=None if self.entry is None else self.entry[nodes],
            exit=None if self.exit is None else self.exit[nodes],
            pairs=None if pairs is None else np.unique(pairs[(pairs >= 0).all(axis=1)], axis=0),
        )
        return taken, renumbered

    def _bounds(self, upper: bool) -> np.ndarray:
        bounds = self.exit if upper else self.entry
        return np.full(len(self), unbounded(np.int64, upper)) if bounds is None else bounds

    def _appended(self, labels: pd.Index, side: np.ndarray) -> "RiskSet":
        def padded(bounds: np.ndarray | None, upper: bool) -> np.ndarray | None:
            return None if bounds is None else np.append(bounds, np.full(len(labels), unbounded(bounds.dtype, upper)))

        if labels.empty:
            return self
        return replace(
            self,
            labels=join(self.labels, labels),
            side=np.append(self.side, side),
            entry=padded(self.entry, upper=False),
            exit=padded(self.exit, upper=True),
        )


def _merge_bounds(
    own: np.ndarray | None, other: np.ndarray | None, position: np.ndarray, size: int, upper: bool
) -> np.ndarray | None:
    if other is None:
        return own
    dtype = other.dtype if own is None else np.result_type(own, other)
    missing = unbounded(dtype, upper)
    merged = np.full(size, missing, dtype)
    if own is not None:
        np.copyto(merged, own, where=own != unbounded(own.dtype, upper))
    given = other != unbounded(other.dtype, upper)
    mine, theirs = merged[position[given]], other[given]
    merged[position[given]] = np.where(mine == missing, theirs, (np.maximum if upper else np.minimum)(mine, theirs))
    return merged
