"""What `NextContact`'s networks are given, and the features that they make of it. It is part of the saved format."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.regressors import Regressor, Regressors
from pyro_gsurv.history.partners import runs
from pyro_gsurv.history.present import Present
from pyro_gsurv.history.spans import Spans, covered, first_stamp, node_spans
from pyro_gsurv.kernels.current.codes import SOURCE, TARGET, Op
from pyro_gsurv.kernels.current.neighbourhood import CLOSENESS, COPY_TIME, MAX_CONTACTS, PATH_TIME, PATHS, PLACE
from pyro_gsurv.kernels.state import LONG_AGO
from pyro_gsurv.statistics.current import KINDS, Current, Layer
from pyro_gsurv.terms.present import seen_by

NETWORKS = ("rate", "neighbour", "stranger")
LENGTHS = ("short", "medium", "long")
NEVER = 4  # training windows: the time since something that has not happened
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


class NodeHistory:
    """Every node's spans in a log, by node and then by time, with its inputs as each began."""

    def __init__(self, inputs: Inputs, log: np.ndarray, cuts: np.ndarray) -> None:
        self.inputs = inputs
        self.edges = np.r_[0.0, cuts, np.inf]
        self.middles = middles(cuts)
        context = inputs.context
        marks = Present(context, [inputs.node], watched=True).marks(log, np.finfo(float).max)
        spans = node_spans(context, marks, LONG_AGO, np.inf)
        # A first span is read long before any event, yet long after the times that stand for never.
        time = np.maximum(first_stamp(context.timeline, spans.low), LONG_AGO / 2)
        x = Present(context, [inputs.node]).read(log, make_events(spans.source, -1, time), seen_by(context, log, time))[
            0
        ]
        order = np.argsort(spans.source, kind="stable")
        self.spans, self.x = spans.take(order), x[order]

    def cut(self, start: float, end: float) -> tuple[Spans, np.ndarray, np.ndarray]:
        """The pieces that reach into (start, end], with the row of each one's span and its number."""
        rows = np.flatnonzero((self.spans.high > start) & (self.spans.low < end))
        opened, closed = self.spans.low[rows], np.minimum(self.spans.high[rows], end)
        first = (np.searchsorted(self.edges, start - opened) - 2).clip(0)  # one to spare, for rounding
        stop = (np.searchsorted(self.edges, closed - opened) + 1).clip(max=len(self.middles))
        owner, piece = runs(first, stop - first)
        spans = self.spans.take(rows[owner])
        low, high = spans.low + self.edges[piece], np.minimum(spans.low + self.edges[piece + 1], spans.high)
        keep = low < high
        return spans._replace(low=low, high=high).take(keep), rows[owner[keep]], piece[keep]

    def inputs_of(self, row: np.ndarray, piece: np.ndarray) -> np.ndarray:
        return self.inputs.aged(self.x[row], self.middles[piece])

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The pieces that hold some of these sorted timestamps: the node, the run of those, the span and the number."""
        line = self.inputs.context.timeline
        start = np.nextafter(times[0] - line.tick, -np.inf) if len(times) else 0.0
        spans, row, piece = self.cut(start, times[-1] if len(times) else LONG_AGO)
        first, stop = covered(line, times, spans.low), covered(line, times, spans.high)
        return tuple(column[first < stop] for column in (spans.source, first, stop, row, piece))  # type: ignore[return-value]


def middles(cuts: np.ndarray) -> np.ndarray:
    """The elapsed time that stands for each piece."""
    return np.r_[cuts[0] / 2, np.sqrt(cuts[:-1] * cuts[1:]), 2 * cuts[-1]]


def logged(x: np.ndarray, kinds: np.ndarray, context: Context, shortest: float) -> torch.Tensor:
    """Times and counts on a log scale. `shortest` is the least time that is told from 0."""
    values = torch.from_numpy(x)
    ceiling = torch.tensor(np.where(kinds == TIME, NEVER * context.design.span, np.inf), dtype=torch.float32)
    shift = torch.tensor(np.where(kinds == TIME, shortest, 1.0), dtype=torch.float32)
    logs = torch.minimum(values, ceiling).add_(shift).log_()
    return torch.where(torch.from_numpy(kinds == PLAIN), values, logs) if (kinds == PLAIN).any() else logs


class Network(NamedTuple):
    """Two hidden layers on logged inputs, which are held within their range in training and then standardised."""

    low: torch.Tensor
    high: torch.Tensor
    center: torch.Tensor
    scale: torch.Tensor
    restraint: torch.Tensor  # 1 for the counts whose excess over `high` is taken off the output
    first: torch.Tensor
    first_bias: torch.Tensor
    second: torch.Tensor
    second_bias: torch.Tensor

    @classmethod
    def of(cls, own: Mapping[str, np.ndarray], name: str) -> Network:
        return cls(*(torch.tensor(own[f"{name} {field}"]) for field in cls._fields))

    def standardised(self, logs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """And the offset, which keeps a simulation from feeding on counts that no training event had."""
        offset = -(logs - self.high).clamp_(min=0) @ self.restraint
        return logs.clamp(self.low, self.high).sub_(self.center).div_(self.scale), offset

    def hidden(self, x: torch.Tensor) -> torch.Tensor:
        return torch.addmm(self.second_bias, torch.addmm(self.first_bias, x, self.first).relu_(), self.second).relu_()

    def features(self, x: torch.Tensor) -> torch.Tensor:
        """What the last layer weighs: a constant, the standardised inputs themselves, and the hidden units."""
        return torch.cat([x.new_ones(len(x), 1), x, self.hidden(x)], 1)


class Features(NamedTuple):
    x: torch.Tensor
    offset: torch.Tensor

    def to(self, device: torch.device) -> Features:
        return Features(self.x.to(device), self.offset.to(device))

    def logs(self, weights: torch.Tensor) -> torch.Tensor:
        """One for each row, and along a second dimension for each row of `weights`, if it has rows."""
        if weights.dim() == 1:
            return torch.addmv(self.offset, self.x, weights.float())
        return torch.addmm(self.offset[:, None], self.x, weights.float().T)


def usual_rates(context: Context, elapsed: np.ndarray) -> np.ndarray:
    """What the rate's network multiplies: a hazard that falls as 1 over the elapsed time."""
    return 0.1 / (elapsed + elapsed[0])


class Contacts:
    """The networks that a design has learned."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.inputs = Inputs(context)
        self.cuts = context.design.own["cuts"]
        self.middles = middles(self.cuts)
        self.networks = {name: Network.of(context.design.own, name) for name in NETWORKS}

    def _features(self, name: str, x: np.ndarray, kinds: np.ndarray) -> Features:
        standardised, offset = self.networks[name].standardised(logged(x, kinds, self.context, self.middles[0]))
        return Features(self.networks[name].features(standardised), offset)

    def of_pairs(self, x: np.ndarray) -> Features:
        return self._features("neighbour", x, self.inputs.pair_kinds)

    def of_nodes(self, name: str, x: np.ndarray, piece: np.ndarray) -> Features:
        """For the network of the "rate" or of a "stranger"."""
        features = self._features(name, x, self.inputs.node_kinds)
        usual = usual_rates(self.context, self.middles)[piece] if name == "rate" else usual_weight(self.context)
        return features._replace(offset=features.offset + torch.tensor(np.log(usual), dtype=torch.float32))


def usual_weight(context: Context) -> float:
    """What a stranger's network multiplies: 1 over the number of targets in training."""
    return float(context.design.own["stranger weight"])
