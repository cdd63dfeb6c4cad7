"""The part of a node's rate that follows its sittings: decayed counts, at queries and integrated over the window.

All of it comes from the spells of an activity clock, which freeze ``log1p`` of the counts. None of it has a parameter.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyro_gsurv.history.views import Spells
from pyro_gsurv.kernels.picking import decayed_sums


def _counts_at(spells: Spells, time: np.ndarray, decays: np.ndarray) -> np.ndarray:
    elapsed = time - spells.opened.cpu().numpy()
    return np.expm1(spells.x[:, 1:].cpu().numpy()) * np.exp(-elapsed[:, None] * decays)


def sitting_rates(spells: Spells, decays: np.ndarray, tick: float) -> np.ndarray:
    """Each count times its decay, which is a rate of sittings; on a grid, the mean over the tick."""
    return _counts_at(spells, spells.low.cpu().numpy(), decays) * (-np.expm1(-decays * tick) / tick if tick else decays)


class Sittings(NamedTuple):
    """Those rates summed over spells. Each adds its counts where its interval begins, and takes them at its end."""

    time: np.ndarray
    decays: np.ndarray
    added: np.ndarray  # (counts, times): so far
    left: np.ndarray  # of that, after decay

    @classmethod
    def of(cls, spells: Spells, decays: np.ndarray) -> Sittings:
        low, high = spells.low.cpu().numpy(), spells.high.cpu().numpy()
        time = np.r_[low, high]
        order = np.argsort(time, kind="stable")
        jumps = np.r_[_counts_at(spells, low, decays), -_counts_at(spells, high, decays)][order].T.copy()
        time, left = time[order], np.empty_like(jumps)
        for own, decay, out in zip(jumps, decays, left, strict=True):
            decayed_sums(np.zeros(len(time), np.int64), time, own, decay, out)
        return cls(time, decays, jumps.cumsum(1), left)

    def integral(self, times: np.ndarray) -> np.ndarray:
        """Of each rate up to each time, with shape (counts, times): what was added, less what is left."""
        if not len(self.time):
            return np.zeros((len(self.decays), len(times)))
        last = np.searchsorted(self.time, times, "right") - 1
        elapsed = np.maximum(times - self.time[last], 0.0)
        return (self.added[:, last] - self.left[:, last] * np.exp(-self.decays[:, None] * elapsed)) * (last >= 0)
