"""*Spans*: the stretches of time between one dyad's marks, or one node's, in which its statistics only decay."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyro_gsurv.data.events import make_events
from pyro_gsurv.data.intervals import Parts, runs
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.dyads import BLOCK
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.history.partners import Partners, Sampling
from pyro_gsurv.kernels.codes import ANY
from pyro_gsurv.resources import require_memory

KEY_BYTES = 50  # of a mark while it is sorted
# Quadrature. Panels end at these multiples of the shortest half-life, and then grow by the ratio, until nothing is left
# of the longest. A panel that is a smaller share of it than SHORT needs only its midpoint.
FIRST_PANELS, PANEL_RATIO, LAST_HALF_LIVES, SHORT = (0.0, 0.25, 0.5, 1.0, 1.5), 1.4, 40, 0.01


class Spans(NamedTuple):
    """Each is the interval (low, high] of a dyad, or of a node with a target of -1. It stands for `weight` like it."""

    source: np.ndarray
    target: np.ndarray
    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray

    def take(self, rows: np.ndarray | slice) -> Spans:
        return Spans(*(column[rows] for column in self))

    def cut(self, parts: Parts) -> Spans:
        return self.take(parts.row)._replace(low=parts.low, high=parts.high)


def first_stamp(line: Timeline, low: np.ndarray) -> np.ndarray:
    """The earliest timestamp after each time."""
    return low + line.tick if line.tick else np.nextafter(low, np.inf)


def covered(line: Timeline, times: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of the sorted timestamps are no later than each edge of an interval."""
    return np.searchsorted(times - line.slack, edges, "right")


class _Marks:
    """The distinct marks of some owners, which are numbered, at numbered steps in time."""

    def __init__(self, owner: np.ndarray, step: np.ndarray, steps: int) -> None:
        self.steps = steps
        keys = np.sort(owner * steps + step)
        self.keys = keys[np.diff(keys, prepend=-1) != 0]

    def in_time_order(self) -> tuple[np.ndarray, np.ndarray]:
        owner, step = np.divmod(self.keys, self.steps)
        order = np.argsort(step)
        return owner[order], step[order]

    def next(self, owner: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Each owner's first marked step from this one on, or else the number of steps."""
        if not len(self.keys):
            return np.full(len(owner), self.steps)
        first = owner * self.steps
        position = np.searchsorted(self.keys, first + step)
        found = self.keys[position.clip(max=len(self.keys) - 1)] - first
        return np.where(position < len(self.keys), np.minimum(found, self.steps), self.steps)


def _steps(line: Timeline, marks: np.ndarray, start: float, end: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The marks inside (start, end), their steps, and the steps' edges. Step 0 is the start."""
    time = np.rint(marks["time"] / line.tick) * line.tick if line.tick else marks["time"]
    inside = (time > start + line.slack) & (time < end - line.slack)
    is_new = np.diff(time[inside], prepend=-np.inf) > 0
    return marks[inside], is_new.cumsum(), np.r_[start, time[inside][is_new], end]


def _source_marks(marks: np.ndarray, step: np.ndarray, steps: int, sources: np.ndarray) -> _Marks:
    """Those of all a source's dyads. The start, and any mark of the whole network, is one for every source."""
    of_all = np.union1d(0, step[(marks["source"] == ANY) & (marks["target"] == ANY)])
    own = (marks["source"] != ANY) & (marks["target"] == ANY)
    require_memory(
        len(of_all) * len(sources) * KEY_BYTES,
        "A term that changes for every node at once",
        "Leave it out of the rate, or use fewer nodes or events.",
    )
    owner = np.r_[marks["source"][own], np.tile(sources, len(of_all))]
    return _Marks(owner, np.r_[step[own], of_all.repeat(len(sources))], steps)


def node_spans(context: Context, marks: np.ndarray, start: float, end: float) -> Spans:
    """Of every node, whether it is at risk or not, in order of their starts."""
    marks, step, edges = _steps(context.timeline, marks, start, end)
    marks = make_events(np.maximum(marks["source"], marks["target"]), ANY, marks["time"])  # at either end
    own = _source_marks(marks, step, len(edges) - 1, np.arange(len(context.risk)))
    node, step = own.in_time_order()
    return Spans(node, np.full(len(node), -1), edges[step], edges[own.next(node, step + 1)], np.ones(len(node)))


class DyadSpans:
    """Of the dyads at risk in (start, end]. A sample has all neighbours' spans, and all that own marks open."""

    def __init__(
        self, context: Context, log: np.ndarray, marks: np.ndarray, start: float, end: float, sampling: Sampling | None
    ) -> None:
        self.context = context
        marks, step, self.edges = _steps(context.timeline, marks, start, end)
        steps, u, v = len(self.edges) - 1, marks["source"], marks["target"]
        is_own, of_target = (u != ANY) & (v != ANY), (u == ANY) & (v != ANY)
        self.own = _Marks(context.risk.key(u[is_own], v[is_own]), step[is_own], steps)
        self.ends = (
            _source_marks(marks, step, steps, context.candidates[0]),
            _Marks(v[of_target], step[of_target], steps),
        )
        self.partners = [Partners(context, role, log, sampling) for role in (0, 1)]
        self.activity = np.bincount(np.r_[log["source"], log["target"]], minlength=len(context.risk)) + 1.0

    def _node_marks(self, role: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Nodes, steps, and roughly how many events the spans that they open would have."""
        node, step = self.ends[role].in_time_order()
        return node, step, self.activity[node] * (self.edges[self.ends[role].next(node, step + 1)] - self.edges[step])

    @property
    def n_node_marks(self) -> int:
        return sum(len(marks.keys) for marks in self.ends)

    @property
    def size(self) -> int:
        """The most spans that there can be."""
        sizes = (self.partners[role].sizes(*self._node_marks(role)[::2]).sum() for role in (0, 1))
        return int(len(self.own.keys) + sum(sizes))

    def passes(self) -> Iterator[Iterator[Spans]]:
        """Three series of blocks, each in order of the spans' starts."""
        key, step = self.own.in_time_order()
        blocks = (slice(first, first + BLOCK) for first in range(0, len(key), BLOCK))
        yield (self._spans(*self.context.risk.split_key(key[rows]), step[rows], 1.0, 0) for rows in blocks)
        yield from map(self._opened_by_nodes, (0, 1))

    def _opened_by_nodes(self, role: int) -> Iterator[Spans]:
        node, step, importance = self._node_marks(role)
        for owner, partner, weight in self.partners[role].of(node, importance):
            u, v = (partner, node[owner]) if role else (node[owner], partner)
            yield self._spans(u, v, step[owner], weight, 1 + role)

    def _spans(self, u: np.ndarray, v: np.ndarray, step: np.ndarray, weight: np.ndarray | float, rank: int) -> Spans:
        """Those that open at these steps. Of a dyad's, its source's and its target's marks at one step, the first
        opens the span: one of a later `rank` finds it empty."""
        context, owners = self.context, (self.context.risk.key(u, v), u, v)
        kinds = enumerate(zip((self.own, *self.ends), owners, strict=True))
        stop = np.min([marks.next(owner, step + (i >= rank)) for i, (marks, owner) in kinds], 0)
        spans = Spans(u, v, self.edges[step], self.edges[stop], np.broadcast_to(weight, len(u)))
        low = np.maximum(spans.low, np.maximum(context.joined[u], context.joined[v]))
        high = spans.high if context.risk.directed else np.where(u <= v, spans.high, -np.inf)
        return spans.cut(context.availability.dyad_parts(u, v, low, high))


def quadrature(spans: Spans, half_lives: list[float], tick: float, fineness: int) -> tuple[Spans, np.ndarray]:
    """Cut spans into parts, with a time for each at which a decaying rate stands for its mean over the part.

    Each panel is cut into `fineness`, and has Gauss's three nodes. On a grid they are those for a sum over its ticks.
    """
    growth = np.log(LAST_HALF_LIVES * half_lives[-1] / half_lives[0]) / np.log(PANEL_RATIO)
    cuts = half_lives[0] * np.r_[FIRST_PANELS, FIRST_PANELS[-1] * PANEL_RATIO ** np.arange(1, growth)]
    cuts = np.interp(np.arange(fineness * (len(cuts) - 1) + 1) / fineness, np.arange(len(cuts)), cuts)
    cuts = np.r_[np.unique(np.rint(cuts / tick)) * tick if tick else cuts, np.inf]
    length = spans.high - spans.low
    owner, panel = runs(np.zeros(len(length), np.int64), np.searchsorted(cuts, length - tick / 2))
    low = spans.low[owner] + cuts[panel]
    width = np.minimum(cuts[panel + 1], length[owner]) - cuts[panel]
    is_short = (width < SHORT * half_lives[0]) | (width < 1.5 * tick)
    reach = np.sqrt(np.maximum(3 * width**2 - 7 * tick**2, 0) / 20)
    outer = np.where(is_short, 0.0, width * (width**2 - tick**2) / (24 * np.where(is_short, 1.0, reach) ** 2))
    edges = np.column_stack([low, low + outer, low + width - outer, low + width])
    time = (low + (width + tick) / 2)[:, None] + reach[:, None] * [-1.0, 0.0, 1.0]
    row, node = np.nonzero(np.diff(edges) > 0)
    parts = spans.take(owner[row])._replace(low=edges[row, node], high=edges[row, node + 1])
    return parts, np.maximum(time[row, node], np.nextafter(low[row], np.inf))
