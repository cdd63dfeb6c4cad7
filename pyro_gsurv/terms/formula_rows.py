"""The rows that a formula's rates are summed over. They hold no parameter, so every step and draw reuses them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.data.intervals import Parts, runs
from pyro_gsurv.design.regressors import Regressors, half_lives
from pyro_gsurv.history.partners import Partners, Sampling
from pyro_gsurv.history.present import Present
from pyro_gsurv.history.spans import DyadSpans, Spans, covered, first_stamp, node_spans, quadrature
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.autograd import Compiled
from pyro_gsurv.kernels.current.sums import JOB_ROWS, Rows, log_totals
from pyro_gsurv.resources import require_memory
from pyro_gsurv.terms.present import Moments, acting, present_at, read, seen_by

ROW_BYTES, REGRESSOR_BYTES = 50, 8  # with what a gradient adds
TOO_MANY = "Fit with the default estimator=, and evaluate on fewer nodes or a shorter window."


Parameters = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""A formula's effects, and what each node adds as a source and as a target. No target comes last, and adds 0."""


class Sums(NamedTuple):
    """Rows, and the points at which they are added up."""

    blocks: list[Rows]
    points: int
    has_runs: bool = False

    def log_totals(self, effects: torch.Tensor, sending: torch.Tensor, receiving: torch.Tensor) -> torch.Tensor:
        """`receiving` ends with the entry for no target. A point without rows has minus infinity."""
        parameters = [parameter.cpu() for parameter in (effects, sending, receiving)]
        compiled = partial(log_totals, self.blocks, self.points, self.has_runs)
        return Compiled.apply(compiled, self._in_torch, *parameters).to(effects.device)

    def masses(
        self, parameters: Parameters, per_point: np.ndarray, log_totals: np.ndarray
    ) -> Iterator[tuple[Rows, np.ndarray]]:
        """Each block, with every row's part of its points' totals, times these columns of values at the points."""
        shift = log_totals.max(initial=-np.inf) if self.has_runs else log_totals
        running = np.pad((per_point * np.exp(shift - log_totals)[:, None]).cumsum(0), ((1, 0), (0, 0)))
        for rows in self.blocks:
            logs = log_rates(rows, *parameters).numpy()
            if self.has_runs:
                yield rows, (rows.weight * np.exp(logs - shift))[:, None] * (running[rows.stop] - running[rows.first])
            else:
                yield rows, (rows.weight * np.exp(logs - log_totals[rows.first]))[:, None] * per_point[rows.first]

    def _in_torch(self, *parameters: torch.Tensor) -> torch.Tensor:
        steps = parameters[0].new_zeros(self.points + 1)
        for rows in self.blocks:
            rates = log_rates(rows, *parameters).exp() * torch.from_numpy(rows.weight)
            steps = steps.index_add(0, torch.from_numpy(rows.first), rates)
            steps = steps.index_add(0, torch.from_numpy(rows.stop), -rates) if self.has_runs else steps
        return (steps.cumsum(0) if self.has_runs else steps)[:-1].clamp(min=torch.finfo(steps.dtype).tiny).log()


def log_rates(rows: Rows, effects: torch.Tensor, sending: torch.Tensor, receiving: torch.Tensor) -> torch.Tensor:
    x, source, target = (torch.from_numpy(column).to(effects.device) for column in rows[:3])
    return x @ effects + sending.index_select(0, source) + receiving.index_select(0, target % len(receiving))


def make_rows(
    x: np.ndarray, source: np.ndarray, target: np.ndarray, weight: object = 1.0, first: object = 0, stop: object = None
) -> Rows:
    def column(values: object, kind: type) -> np.ndarray:
        return np.full(len(x), values, kind)

    first = column(first, np.int32)
    ends = column(source, np.int32), column(target, np.int32)
    return Rows(x, *ends, column(weight, float), first, first + 1 if stop is None else column(stop, np.int32))


def rows_at(view: View, regressors: Regressors, source: np.ndarray, target: np.ndarray, time: np.ndarray) -> Rows:
    return make_rows(read(view, regressors, make_events(source, target, time))[0], source, target)


def _require_room(rows: int, regressors: Regressors) -> None:
    require_memory(rows * (ROW_BYTES + REGRESSOR_BYTES * len(regressors)), "The formula's sum over dyads", TOO_MANY)


def _gathered(parts: Iterable[Rows], regressors: Regressors, points: int, has_runs: bool = False) -> Sums:
    """With small blocks joined."""
    blocks, waiting = [], [make_rows(np.empty((0, len(regressors))), np.empty(0), np.empty(0))]
    for rows in parts:
        waiting.append(rows)
        if sum(len(one.x) for one in waiting) > JOB_ROWS / 2:
            blocks.append(Rows(*map(np.concatenate, zip(*waiting, strict=True))))
            waiting = waiting[:1]
    return Sums([*blocks, Rows(*map(np.concatenate, zip(*waiting, strict=True)))], points, has_runs)


class Rates:
    """A rate's formula in a view's log, for dyads or for nodes."""

    def __init__(self, view: View, regressors: Regressors, of_nodes: bool, sampling: Sampling | None) -> None:
        self.view = view
        self.context = view.context
        self.regressors = regressors
        self.of_nodes = of_nodes
        self.sampling = sampling

    def _marks(self, start: float, end: float) -> np.ndarray:
        def compute() -> np.ndarray:
            return present_at(self.view, [self.regressors], start, watched=True).marks(self.view.log, end)

        is_window = (start, end) == (self.context.start, self.context.end)
        return self.view.history.memo(("marks", self.regressors), compute) if is_window else compute()

    def dyad_spans(self, start: float, end: float) -> DyadSpans:
        return DyadSpans(self.context, self.view.log, self._marks(start, end), start, end, self.sampling)

    def _spans(self, start: float, end: float) -> Iterator[tuple[Spans, Present]]:
        """Blocks of spans, each with a tally that has not passed their starts."""
        if self.of_nodes:
            spans = node_spans(self.context, self._marks(start, end), start, end)
            passes: Iterable[Iterable[Spans]] = [[spans.cut(acting(self.context, spans.source, spans.low, spans.high))]]
        else:
            dyads = self.dyad_spans(start, end)
            _require_room(dyads.size, self.regressors)
            passes = dyads.passes()
        for blocks in passes:
            present = present_at(self.view, [self.regressors], start)
            for spans in blocks:
                if len(spans.low):
                    time = spans.low.min()
                    if present.position > seen_by(
                        self.context, self.view.log, first_stamp(self.context.timeline, time)
                    ):
                        present = present_at(self.view, [self.regressors], start)
                    present.advance(self.view.log, int(seen_by(self.context, self.view.log, time)))
                    yield spans, present

    def _read(self, present: Present, spans: Spans, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        queries = make_events(spans.source, spans.target, time)
        return present.copy().read(self.view.log, queries, seen_by(self.context, self.view.log, time))

    def steps(self, fineness: int) -> Iterator[tuple[Spans, np.ndarray]]:
        """Parts of the window, with regressors at which a constant rate has the same integral."""
        line = self.context.timeline
        for spans, present in self._spans(self.context.start, self.context.end):
            x, is_decaying = self._read(present, spans, first_stamp(line, spans.low))
            if is_decaying.any():
                yield spans.take(~is_decaying), x[~is_decaying]
                spans = spans.take(is_decaying)
                spans = spans.cut(Parts.of(spans.low, spans.high).without(self.context.availability.unwatched))
                spans, time = quadrature(spans, half_lives(self.regressors), line.tick, fineness)
                _require_room(len(time), self.regressors)
                x = self._read(present, spans, time)[0]
            yield spans, x

    def over_window(self) -> Sums:
        """One point, at which the total is the integral."""
        watched = self.context.availability.watched_length
        parts = (
            make_rows(x, one.source, one.target, one.weight * watched(one.low, one.high)) for one, x in self.steps(1)
        )
        return _gathered(parts, self.regressors, 1)

    def at_moments(self) -> Sums:
        """A point for each of the view's moments."""
        line, times = self.context.timeline, Moments.of(self.view).times

        def parts() -> Iterator[Rows]:
            for spans, present in self._spans(np.nextafter(times[0] - line.tick, -np.inf), times[-1]):
                first, stop = covered(line, times, spans.low), covered(line, times, spans.high)
                spans, first, stop = spans.take(first < stop), first[first < stop], stop[first < stop]
                x, is_decaying = self._read(present, spans, times[first])
                yield make_rows(
                    x, spans.source, spans.target, spans.weight, first, np.where(is_decaying, first + 1, stop)
                )
                later = (stop - first - 1) * is_decaying
                _require_room(later.sum(), self.regressors)
                owner, point = runs(first + 1, later)
                spans = spans.take(owner)
                yield make_rows(
                    self._read(present, spans, times[point])[0], spans.source, spans.target, spans.weight, point
                )

        return _gathered(parts() if len(times) else (), self.regressors, len(times), has_runs=True)


def candidates(
    view: View, regressors: Regressors, node: np.ndarray, time: np.ndarray, sampling: Sampling | None
) -> Sums:
    """A point for each of these nodes at its time, in time order, with a row for each of its candidates."""
    context, partners = view.context, Partners(view.context, 0, view.log, sampling)
    _require_room(int(partners.sizes(node).sum()), regressors)
    present, seen = present_at(view, [regressors], time.min(initial=np.inf)), seen_by(context, view.log, time)

    def parts() -> Iterator[Rows]:
        for pairs in partners.of(node):
            u, v, when = node[pairs.owner], pairs.partner, time[pairs.owner]
            keep = context.at_risk(u, v, when) & context.is_candidate(v, when)
            x = present.read(view.log, make_events(u[keep], v[keep], when[keep]), seen[pairs.owner[keep]])[0]
            yield make_rows(x, u[keep], v[keep], pairs.weight[keep], pairs.owner[keep])

    return _gathered(parts(), regressors, len(node))
