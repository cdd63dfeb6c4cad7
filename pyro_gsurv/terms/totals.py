"""A base rate's sum over a source's candidates at some time, from sums over runs of targets."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.design.dyads import Dyads, TargetSample
from pyro_gsurv.history.views import View

RunSums = Callable[[Dyads], torch.Tensor]


class _Prefixes(NamedTuple):
    """For each distinct source and number of targets, the targets that it adds to the source's row before."""

    dyads: Dyads
    rank: np.ndarray  # of each row among its source's
    position: np.ndarray  # of each query among the rows


def _without_source(sources: np.ndarray, targets: np.ndarray, start: np.ndarray, stop: np.ndarray, n: int) -> Dyads:
    """Two runs for each source's ``targets[start:stop]``: those before the source itself, and those after."""
    place = np.full(n, len(targets))
    place[targets] = np.arange(len(targets))
    before, after = ((place[sources] + past).clip(start, stop) for past in (0, 1))
    first = len(sources)
    runs = np.column_stack([np.tile(np.arange(first), 2), first + np.r_[start, after], first + np.r_[before, stop]])
    return Dyads(np.r_[sources, targets], runs, np.ones(len(runs)), False)


def _prefixes(view: View, sources: np.ndarray, since: np.ndarray) -> _Prefixes:
    """Of the targets whose time `since`, which has one entry per node, has passed at each query."""
    context = view.context
    targets = context.candidates[1][np.argsort(since[context.candidates[1]], kind="stable")]
    counts = np.searchsorted(since[targets], view.time - context.timeline.slack)
    shape = len(context.risk), len(targets) + 1
    keys, position = np.unique(np.ravel_multi_index((sources, counts), shape), return_inverse=True)
    sources, stop = np.unravel_index(keys, shape)
    rank = np.arange(len(keys)) - np.searchsorted(sources, sources)
    start = np.where(rank > 0, np.roll(stop, 1), 0)
    return _Prefixes(_without_source(sources, targets, start, stop, len(context.risk)), rank, position)


def _add_up(prefixes: _Prefixes, run_sums: RunSums) -> torch.Tensor:
    totals, step = run_sums(prefixes.dyads).view(2, -1).sum(0), 1
    while step <= prefixes.rank.max(initial=0):  # a running sum within each source, by doubling
        totals = totals + totals.roll(step) * torch.from_numpy(prefixes.rank >= step).to(totals.device)
        step *= 2
    return totals.index_select(0, torch.from_numpy(prefixes.position).to(totals.device))


def _estimate(view: View, role: int, sample: TargetSample, run_sums: RunSums) -> torch.Tensor:
    pickers = view.target if role else view.source
    sources, position = view.memo(("sources", role), lambda: np.unique(pickers, return_inverse=True))
    (order, width), n = sample, len(sources)
    rest = len(order) - width
    start = np.r_[np.zeros(n, np.int64), width + sources * width % rest]
    wrapped = np.r_[order, order[width : 2 * width]]
    # A band that wraps may hold its source a second time, which is one more of `width` terms of an estimate.
    dyads = _without_source(np.tile(sources, 2), wrapped, start, start + width, len(view.context.risk))
    busiest, others = run_sums(dyads).view(2, 2, n).sum(0)
    return (busiest + others * (rest / width)).index_select(0, view.tensor(position))


def totals(view: View, role: int, run_sums: RunSums, sample: TargetSample | None = None) -> torch.Tensor:
    """For each query, the sum over the other candidates of its source or, with `role`, of its target."""
    context, sources = view.context, view.target if role else view.source
    if sample is not None and not context.restricted and context.window.joined is None:
        return _estimate(view, role, sample, run_sums)
    entry = np.maximum(context.joined, context.presence[:, 0])
    total = _add_up(view.memo(("entered", role), lambda: _prefixes(view, sources, entry)), run_sums)
    if context.risk.exit is None:
        return total
    departure = np.maximum(entry, context.presence[:, 1])
    return total - _add_up(view.memo(("left", role), lambda: _prefixes(view, sources, departure)), run_sums)
