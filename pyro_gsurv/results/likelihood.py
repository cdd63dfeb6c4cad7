"""Log-likelihoods of a window, whole and by stretches of time, and models compared by them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design import windows
from pyro_gsurv.design.context import Context
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.process.table import Table
from pyro_gsurv.resources import parallel
from pyro_gsurv.results.posterior import Posterior

COMPARED_BLOCKS = 30  # enough for a standard error, and long enough to be nearly independent
COMPARED_DRAWS = 50  # each costs a sum over all dyads
DRAWS_PER_JOB = 10


class Observed(NamedTuple):
    """A window of a log, ready for each draw."""

    context: Context
    table: Table
    intensities: list[Intensity]
    in_process: bool

    @classmethod
    def of(
        cls, posterior: Posterior, network: TemporalNetwork, history: TemporalNetwork | None, draws: int | None = None
    ) -> Observed:
        """For all the draws, or so many."""
        context, events = windows.observed(posterior.context, network, history)
        intensities = posterior.intensities(context, posterior.evenly(draws))
        return cls(context, intensities[0].table(events), intensities, posterior.needs_process)

    def each(self, function: Callable[[Intensity], Any], label: str, progress: bool) -> np.ndarray:
        """`function` of each draw, stacked. The first goes alone, so that the others find the table's views made."""
        first, *others = self.intensities
        return np.stack(
            [
                function(first),
                *parallel(function, others, label, progress, group=DRAWS_PER_JOB, in_process=self.in_process),
            ]
        )

    def roughly(self, intensity: Intensity) -> Intensity:
        """For a sum over the window's events, which need not cost a sum over all dyads of a large network."""
        return intensity.estimated(self.table.rough_sample if intensity.setting.habit is not None else None)

    def firing_times(self) -> np.ndarray:
        """One time for each factor of the density: per event, but off a grid per message if there are broadcasts."""
        view = self.table.whole
        if self.intensities[0].is_ordinal:  # a probability has no unit
            return view.time[:0]
        rows = self.intensities[0].firing_rows(view)
        return view.time if self.context.timeline.tick else view.time[np.diff(rows, prepend=-1) > 0]

    def block_ends(self, blocks: int) -> np.ndarray:
        """The ends of at most this many stretches of the window, with about equal numbers of timestamps."""
        times = np.unique(self.table.events["time"])
        picks = np.unique(np.ceil(np.arange(1, blocks) * len(times) / blocks).astype(np.int64)) - 1
        return np.append(times[picks[(picks >= 0) & (picks < len(times) - 1)]], self.context.end)

    def log_blocks(self, ends: np.ndarray, length: float, progress: bool) -> np.ndarray:
        """Each draw's log-likelihood in each stretch, as a density per this `length` of model time."""
        logs = self.each(lambda one: one.log_blocks(self.table, ends), "Log-likelihood", progress)
        return logs + np.bincount(np.searchsorted(ends, self.firing_times()), minlength=len(ends)) * np.log(length)

    def log_likelihood(self, progress: bool) -> np.ndarray:
        logs = self.each(lambda one: one.log_likelihood(self.table).item(), "Log-likelihood", progress)
        return logs + len(self.firing_times()) * np.log(self.context.timeline.per_unit)


def compare(observed: Mapping[str, Observed], progress: bool) -> pd.DataFrame:
    grids = {name: w.context.timeline.tick * w.context.timeline.unit for name, w in observed.items()}
    if not np.allclose(list(grids.values()), next(iter(grids.values())), rtol=1e-6, atol=0):
        raise ValueError(
            f"These fits take time to lie on different grids, {grids}. Load their logs with the same tick=."
        )
    if len({window.intensities[0].is_ordinal for window in observed.values()}) > 1:
        raise ValueError("An ordinal fit explains only the order of events, so it cannot be compared with a timed one.")
    marks = {name: window.context.design.marks for name, window in observed.items()}
    if len({(tuple(map(str, one.modelled_types)), one.lasts) for one in marks.values()}) > 1:
        raise ValueError("These fits explain different types or durations. Load their logs with the same columns.")
    blocks = {}
    for name, window in observed.items():
        times = np.unique(np.r_[window.context.start, window.table.events["time"], window.context.end])
        length = window.context.timeline.tick or np.diff(times)[len(times) > 3 :].min()
        ends = window.block_ends(int(np.clip(len(times) // 10, 2, COMPARED_BLOCKS)))
        logs = window.log_blocks(ends, length, progress)
        blocks[name] = logsumexp(logs, 0) - np.log(len(logs))
    logs = pd.DataFrame(blocks)
    behind, root = logs.sub(logs[logs.sum().idxmax()], axis=0), np.sqrt(len(logs))
    table = {
        "log_likelihood": logs.sum(),
        "se": root * logs.std(),
        "difference": behind.sum(),
        "difference_se": root * behind.std(),
    }
    table["per_event"] = logs.sum() / max(len(next(iter(observed.values())).table.events), 1)
    return pd.DataFrame(table).sort_values("log_likelihood", ascending=False).rename_axis("fit")
