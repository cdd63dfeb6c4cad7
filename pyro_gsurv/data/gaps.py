"""Long gaps between a log's events."""

import numpy as np

from pyro_gsurv.data.log import EventLog
from pyro_gsurv.data.times import show_length, show_time


def find_holes(network: EventLog) -> list[str]:
    """Describe each gap between modelled events that takes up a quarter of the window and is no ordinary pause."""
    axis, time = network.axis, network.time[network.n_past :]
    gaps = np.diff(time.astype(np.float64))
    n_gaps, span = np.count_nonzero(gaps), gaps.sum()
    window = float(network.raw_end) - float(network.raw_start)
    holes = []
    for i in np.flatnonzero(gaps >= window / 4) if n_gaps >= 20 else []:
        rest = span - gaps[gaps >= window / 4].sum()
        # A short log has long gaps by chance, so the rest of the log must lead one to expect 100 events in it.
        by_chance = gaps[i] * n_gaps < 100 * rest
        # Plain numbers are most often seconds. A wrong guess can only spare the user this one remark.
        hours = gaps[i] / (3_600e9 if axis.is_datetime else 3_600)
        night_or_weekend = 4 <= hours <= 5 * 24 and gaps[i] < 20 * rest
        if not (by_chance or night_or_weekend):
            holes.append(
                f"no events between {show_time(axis, time[i])} and {show_time(axis, time[i + 1])} "
                f"({show_length(axis, gaps[i])}, {gaps[i] / window:.0%} of the window), "
                f"with {i + 1:,} before and {len(time) - i - 1:,} after"
            )
    return holes
