"""A base rate's sum over a source's candidates at some time, from sums over runs of targets."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.data.intervals import Intervals, Parts
from pyro_gsurv.design.dyads import Dyads, TargetSample
from pyro_gsurv.history.views import View

RunSums = Callable[[Dyads], torch.Tensor]


class _Runs(NamedTuple):
    """Runs of targets, each of which adds its sum times its weight to a row."""

    dyads: Dyads
    row: np.ndarray

    def add_up(self, run_sums: RunSums, rows: int) -> torch.Tensor:
        sums = run_sums(self.dyads._replace(weights=np.ones(len(self.row))))
        row, weights = (torch.from_numpy(column).to(sums.device) for column in (self.row, self.dyads.weights))
        return sums.new_zeros(rows).index_add(0, row, sums * weights)


class _Prefixes(NamedTuple):
    """For each distinct source and set of targets, how that differs from the set in the source's row before."""

    runs: _Runs
    rank: np.ndarray  # of each row among its source's
    position: np.ndarray  # of each query among the rows


def _without_source(
    sources: np.ndarray, targets: np.ndarray, start: np.ndarray, stop: np.ndarray, weights: np.ndarray, n: int
) -> _Runs:
    """Each source's ``targets[start:stop]``, around the source itself. Those are (kinds of run, rows), with a weight
    for each kind."""
    kind, row = np.nonzero(start < stop)
    itself = Intervals(targets, np.arange(len(targets)), np.arange(len(targets)) + 1)
    run, first, last = Parts.of(start[kind, row], stop[kind, row]).without(itself, sources[row])
    runs = np.column_stack([sources[row[run]], n + first, n + last])
    return _Runs(Dyads(np.r_[np.arange(n), targets], runs, weights[kind[run]], False), row[run])


def _prefixes(view: View, sources: np.ndarray) -> _Prefixes:
    """A target is added when a stay of its begins, and taken away when that ends."""
    context, (node, low, high) = view.context, view.context.availability.stays(1)
    changes = np.unique(np.r_[low, high])
    shape = len(context.risk), len(changes) + 1
    passed = np.searchsorted(changes, view.time - context.timeline.slack)
    keys, position = np.unique(np.ravel_multi_index((sources, passed), shape), return_inverse=True)
    sources, passed = np.unravel_index(keys, shape)
    rank = np.arange(len(keys)) - np.searchsorted(sources, sources)
    orders = np.argsort(low, kind="stable"), np.argsort(high, kind="stable")
    moment, offsets = np.r_[changes, np.inf][passed], np.array([[0], [len(node)]])
    stop = np.stack([np.searchsorted(low[orders[0]], moment), np.searchsorted(high[orders[1]], moment)])
    start = np.where(rank > 0, np.roll(stop, 1, 1), 0)
    targets, signs = node[np.concatenate(orders)], np.array([1.0, -1.0])
    return _Prefixes(
        _without_source(sources, targets, start + offsets, stop + offsets, signs, shape[0]), rank, position
    )


def _add_up(prefixes: _Prefixes, run_sums: RunSums) -> torch.Tensor:
    totals, step = prefixes.runs.add_up(run_sums, len(prefixes.rank)), 1
    while step <= prefixes.rank.max(initial=0):  # a running sum within each source, by doubling
        totals = totals + totals.roll(step) * torch.from_numpy(prefixes.rank >= step).to(totals.device)
        step *= 2
    return totals.index_select(0, torch.from_numpy(prefixes.position).to(totals.device))


def _estimate(view: View, role: int, sample: TargetSample, run_sums: RunSums) -> torch.Tensor:
    pickers = view.target if role else view.source
    sources, position = view.memo(("sources", role), lambda: np.unique(pickers, return_inverse=True))
    order, width = sample
    rest = len(order) - width
    start = np.stack([0 * sources, width + sources * width % rest])
    wrapped, weights = np.r_[order, order[width : 2 * width]], np.array([1.0, rest / width])
    runs = _without_source(sources, wrapped, start, start + width, weights, len(view.context.risk))
    return runs.add_up(run_sums, len(sources)).index_select(0, view.tensor(position))


def totals(view: View, role: int, run_sums: RunSums, sample: TargetSample | None = None) -> torch.Tensor:
    """For each query, the sum over the other candidates of its source or, with `role`, of its target, if present."""
    context, sources = view.context, view.target if role else view.source
    is_constant = context.window.joined is None and not context.availability.has_absences
    if sample is not None and is_constant and context.risk.pairs is None:
        return _estimate(view, role, sample, run_sums)
    return _add_up(view.memo(("prefixes", role), lambda: _prefixes(view, sources)), run_sums)
