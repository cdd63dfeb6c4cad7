"""What `NextContact`'s networks are given. It is part of the saved format."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pyro_gsurv.data.events import make_events
from pyro_gsurv.data.intervals import runs
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.regressors import Regressor, Regressors
from pyro_gsurv.history.present import Present
from pyro_gsurv.history.spans import Spans, covered, first_stamp, node_spans
from pyro_gsurv.kernels.current.codes import SOURCE, TARGET, Op
from pyro_gsurv.kernels.current.neighbourhood import CLOSENESS, COPY_TIME, MAX_CONTACTS, PATH_TIME, PATHS, PLACE
from pyro_gsurv.kernels.state import LONG_AGO
from pyro_gsurv.statistics.current import KINDS, Current, Layer
from pyro_gsurv.terms.present import seen_by

LENGTHS = ("short", "medium", "long")
TIME, COUNT, FADING, PLAIN = range(4)
"""The kinds of input: times since, counts that last, counts that decay, and covariates."""
NEIGHBOUR_KINDS = [COUNT, COUNT, COUNT, TIME, TIME, COUNT, COUNT]  # of what `Inputs.of_pairs` adds


def _kind(regressor: Regressor) -> int:
    if not regressor.statistics:
        return PLAIN
    first = regressor.statistics[0]
    if regressor.program[-1] in (Op.LESS, Op.EQUAL) or not first.ends:
        return COUNT
    return TIME if first.layer is None else FADING if first.half_life < math.inf else COUNT


class Inputs:
    """Of a node, and of a node with one of its neighbours.

    The network's traffic is one only at the shorter half-lives, at which every night shows a lull. At a longer one a
    log is often quiet only at its start, when all are strangers, and a later lull would be taken for that.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        lives = [context.half_lives[length] for length in LENGTHS]
        between = [math.sqrt(shorter * longer) for shorter, longer in pairwise(lives)]
        self.events = [Layer(life) for life in (math.inf, *lives, *between)]
        self.partners = [Layer(life, counts_partners=True) for life in (math.inf, *lives[1:])]
        self.node = self._of_node(SOURCE) + self._covariates(0, 1)
        self.pair = self._of_pair() + self._of_node(TARGET) + self._covariates(None, 1)
        self.node_kinds = np.array(list(map(_kind, self.node)))
        self.pair_kinds = np.r_[list(map(_kind, self.pair)), self.node_kinds, NEIGHBOUR_KINDS]
        self.decays = np.array(
            [math.log(2) / one.statistics[0].half_life if one.statistics else 0 for one in self.node]
        )

    def _usable(self, programs: list[tuple]) -> Regressors:
        regressors = (Regressor(program[0].name, program) for program in programs)
        kind = self.context.risk.kind
        return tuple(one for one in regressors if all(kind in KINDS[part.name].networks for part in one.statistics))

    def _covariates(self, *roles: int | None) -> Regressors:
        return tuple(Regressor(one.name, (one,)) for one in self.context.covariates if one.role in roles)

    def _of_node(self, end: int) -> Regressors:
        one_way = self.context.risk.kind != "directed"
        recencies = ("node_recency",) if one_way else ("sending_recency", "receiving_recency")
        degrees = ("degree",) if one_way else ("out_degree", "in_degree")
        found = [Current(name, None, end) for name in (*recencies, "newness")]
        found += [Current(name, layer, end) for name in degrees for layer in self.events + self.partners]
        return self._usable([(one,) for one in found])

    def _of_pair(self) -> Regressors:
        forth, back = Current("recency", None), Current("reverse_recency", None)
        programs: list[tuple] = [(forth,), (back,), (forth, back, Op.MIN), (back, forth, Op.LESS)]
        programs += [(Current(name, layer),) for name in ("inertia", "reciprocity") for layer in self.events]
        programs += [(Current("inertia", layer), Current("reciprocity", layer), Op.ADD) for layer in self.events[:4]]
        for since, sent, received in ((forth, SOURCE, TARGET), (back, TARGET, SOURCE)):  # was it that node's latest?
            programs.append((since, Current("sending_recency", None, sent), Op.EQUAL))
            programs.append((since, Current("receiving_recency", None, received), Op.EQUAL))
        programs += [(Current("events", layer),) for layer in self.events[1:3]]
        for layer in (self.events[2], self.events[-1]):  # how little the whole network repeats itself just now
            dyads = Current("events", layer._replace(counts_partners=True))
            programs.append((dyads, 1.0, Op.ADD, Current("events", layer), 1.0, Op.ADD, Op.DIVIDE))
        if not self.context.risk.directed:
            programs += [(forth, Current("node_recency", None, end), Op.EQUAL) for end in (SOURCE, TARGET)]
        return self._usable(programs)

    def present(self) -> Present:
        return Present(self.context, [self.pair, self.node])

    def of_pairs(
        self,
        present: Present,
        log: np.ndarray,
        sources: np.ndarray,
        of_sources: np.ndarray,
        owner: np.ndarray,
        node: np.ndarray,
        found: np.ndarray,
    ) -> np.ndarray:
        """For rows of the `Neighbours` of `sources`, which are queries with these inputs. It advances the tally."""
        rows = sources.take(owner)
        rows["target"] = node
        out = np.empty((len(rows), len(self.pair_kinds)), np.float32)
        out[:, : len(self.pair)] = present.read(log, rows, seen_by(self.context, log, rows["time"]))[0]
        out[:, len(self.pair) : -len(NEIGHBOUR_KINDS)] = of_sources[owner]
        place = np.where(found[:, PLACE] > 0, found[:, PLACE] - 1, 2 * MAX_CONTACTS)
        ages = rows["time"] - found[:, PATH_TIME], rows["time"] - found[:, COPY_TIME]
        added = place, found[:, PATHS], MAX_CONTACTS * found[:, CLOSENESS], *ages, rows["source"] == node, place == 0
        out[:, -len(NEIGHBOUR_KINDS) :] = np.column_stack(added)
        return out

    def aged(self, x: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        """Nodes' inputs so much later, if they have had no event."""
        later = x * np.exp(-self.decays * elapsed[:, None]) + (self.node_kinds == TIME) * elapsed[:, None]
        return later.astype(np.float32)


class Pieces(NamedTuple):
    """Those of all nodes that hold some of the moments ``first:stop``, by node and then by time."""

    node: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    span: np.ndarray  # its row in the `NodeHistory`
    piece: np.ndarray
    moments: int

    def find(self, node: np.ndarray, moment: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.node * self.moments + self.first, node * self.moments + moment, "right") - 1


class NodeHistory:
    """Every node's spans in a log, by node and then by time.

    Attributes
    ----------
    opened
        The time of the node's latest event, which pieces are counted from. A change of its covariates opens a span too.
    x
        Its statistics just after that event, and its covariates in the span.
    """

    def __init__(self, inputs: Inputs, log: np.ndarray, cuts: np.ndarray) -> None:
        self.inputs = inputs
        self.edges = np.r_[0.0, cuts, np.inf]
        self.middles = middles(cuts)
        context = inputs.context
        marks = Present(context, [inputs.node], watched=True).marks(log, np.finfo(float).max)
        spans = node_spans(context, marks, LONG_AGO, np.inf)
        # A first span is read long before any event, yet long after the times that stand for never.
        time = np.maximum(first_stamp(context.timeline, spans.low), LONG_AGO / 2)
        queries, seen = make_events(spans.source, -1, time), seen_by(context, log, time)
        x, _ = Present(context, [inputs.node]).read(log, queries, seen)
        order = np.argsort(spans.source, kind="stable")
        self.spans, x, seen = spans.take(order), x[order], seen[order]
        ends = np.sort(np.r_[log["source"], log["target"]] * (len(log) + 1) + np.tile(np.arange(len(log)), 2))
        own_events = np.searchsorted(ends, self.spans.source * (len(log) + 1) + seen)
        is_opened = (np.diff(own_events, prepend=-1) != 0) | (np.diff(self.spans.source, prepend=-1) != 0)
        opener = np.flatnonzero(is_opened)[is_opened.cumsum() - 1]
        self.opened = self.spans.low[opener]
        self.x = np.where(inputs.node_kinds == PLAIN, x, x[opener])

    def cut(self, start: float, end: float) -> tuple[Spans, np.ndarray, np.ndarray]:
        """The pieces that reach into (start, end], with the row of each one's span and its number."""
        rows = np.flatnonzero((self.spans.high > start) & (self.spans.low < end))
        opened, closed = self.opened[rows], np.minimum(self.spans.high[rows], end)
        first = (np.searchsorted(self.edges, start - opened) - 2).clip(0)  # one to spare, for rounding
        stop = (np.searchsorted(self.edges, closed - opened) + 1).clip(max=len(self.middles))
        owner, piece = runs(first, stop - first)
        spans = self.spans.take(rows[owner])
        low = np.maximum(opened[owner] + self.edges[piece], spans.low)
        high = np.minimum(opened[owner] + self.edges[piece + 1], spans.high)
        keep = low < np.minimum(high, end)
        return spans._replace(low=low, high=high).take(keep), rows[owner[keep]], piece[keep]

    def inputs_of(self, row: np.ndarray, piece: np.ndarray) -> np.ndarray:
        return self.inputs.aged(self.x[row], self.middles[piece])

    def at(self, times: np.ndarray) -> Pieces:
        """For moments at these sorted timestamps."""
        line = self.inputs.context.timeline
        start = np.nextafter(times[0] - line.tick, -np.inf) if len(times) else 0.0
        spans, row, piece = self.cut(start, times[-1] if len(times) else LONG_AGO)
        first, stop = covered(line, times, spans.low), covered(line, times, spans.high)
        keep = first < stop
        return Pieces(spans.source[keep], first[keep], stop[keep], row[keep], piece[keep], len(times))


def middles(cuts: np.ndarray) -> np.ndarray:
    """The elapsed time that stands for each piece."""
    return np.r_[cuts[0] / 2, np.sqrt(cuts[:-1] * cuts[1:]), 2 * cuts[-1]]
