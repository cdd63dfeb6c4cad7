"""Long gaps between a log's events."""

import numpy as np

from pyro_gsurv.data.doubts import Doubts, warn
from pyro_gsurv.data.log import EventLog
from pyro_gsurv.data.times import DAY, TimeAxis, show_length, show_time

_FEWEST_GAPS = 20  # fewer say too little about a log's own pace
# Strays are at most this many distinct times at one end, and this share of all. More are a part of the log.
_MOST_STRAYS = 100
_MOST_STRAYS_SHARE = 0.05
# The gap that sets strays off is this many times the longest of the log's own. A long weekend is not.
_STRAY_GAP_RATIO = 3
_STRAY_GAP_EVENTS = 30  # that the log's pace would put in that gap: none then has a chance of exp(-30)
_STRAY_RUN = 5  # so many gaps in a row cannot vouch for each other, as those between several strays would
# The shortest such gap that matters, as a share of the rest of the log. Forecasts go on from the level at the end,
# which a short silence lowers. At the start the trend absorbs one, and real logs often begin with a few early events.
_LEAST_SHARE_AT_END = 0.005
_LEAST_SHARE_AT_START = 0.5


def refuse_strays(network: EventLog, check_start: bool, check_end: bool) -> None:
    """Refuse a few events at either end of the window that lie far from all the others, by the log's own gaps.

    They would stretch the window over a time in which nothing was recorded.
    """
    axis, time = network.axis, network.time[network.n_past :]
    gaps = np.diff(time.astype(np.float64))
    gaps, before_gap = gaps[gaps > 0], np.flatnonzero(gaps > 0)
    doubts = Doubts()
    if check_start and (n := _count_strays(gaps[::-1], _LEAST_SHARE_AT_START, axis)):
        first = before_gap[n - 1] + 1
        doubts.add(_about_strays(axis, "start", first, gaps[n - 1], time[first], time[0]))
    if check_end and (n := _count_strays(gaps, _LEAST_SHARE_AT_END, axis)):
        last = before_gap[-n]
        doubts.add(_about_strays(axis, "end", len(time) - last - 1, gaps[-n], time[last], time[-1]))
    doubts.refuse()


def _count_strays(gaps: np.ndarray, least_share: float, axis: TimeAxis) -> int:
    """Return how many of the last distinct times are strays, given the gaps between all of them."""
    if len(gaps) < _FEWEST_GAPS:
        return 0
    most = min(_MOST_STRAYS, int(np.ceil(_MOST_STRAYS_SHARE * len(gaps))))
    # The other end may have strays too, so its gaps are not counted among the log's own.
    middle, outer = gaps[most:-most], gaps[-most:]
    longest_in_middle, span = middle.max(), middle.sum()
    for i, gap in enumerate(outer):
        longest = outer[: max(0, i - _STRAY_RUN)].max(initial=longest_in_middle)
        # Strays that trickle in, mostly further apart than any of the log's own events, make one silence together.
        silence = outer[i:].sum() if min(gap, np.median(outer[i:])) > longest else gap
        expected_events = silence * (len(middle) + i) / span
        unlike = silence > _STRAY_GAP_RATIO * longest and expected_events >= _STRAY_GAP_EVENTS
        # A log of under a week has had no chance to show its nights or weekends.
        pause = axis.is_datetime and span < 7 * DAY and _is_night_or_weekend(gap, span, axis)
        if unlike and not pause and silence >= least_share * span:
            return most - i
        span += gap
    return 0


def _about_strays(axis: TimeAxis, bound: str, n_events: int, gap: float, inner: float, outer: float) -> str:
    def option(raw: float) -> str:
        return f"{bound}={show_time(axis, raw)!r}" if axis.is_datetime else f"{bound}={show_time(axis, raw)}"

    events = "1 event lies" if n_events == 1 else f"{n_events:,} events lie"
    return (
        f"{events} {show_length(axis, gap)} or more {'before' if bound == 'start' else 'after'} the rest of the log, "
        "far beyond its own gaps. A model would take that for real silence, which lowers its rates. "
        f"Pass {option(inner)} to {bound} the window without such strays, or {option(outer)} if the silence is real."
    )


def _is_night_or_weekend(gap: float, rest: float, axis: TimeAxis) -> bool:
    """Say whether a gap lasts from 4 hours to 5 days, and under 20 times the `rest` of the log."""
    # Plain numbers are most often seconds. A wrong guess can only spare the user a warning.
    days = gap / (DAY if axis.is_datetime else 86_400)
    return 4 / 24 <= days <= 5 and gap < 20 * rest


def find_holes(network: EventLog) -> list[str]:
    """Describe each gap between modelled events that takes up a quarter of the window and is no ordinary pause."""
    if network.risk.watched is not None:  # the user has said which silences are real
        return []
    axis, time = network.axis, network.time[network.n_past :]
    gaps = np.diff(time.astype(np.float64))
    n_gaps, span = np.count_nonzero(gaps), gaps.sum()
    window = float(network.raw_end) - float(network.raw_start)
    holes = []
    for i in np.flatnonzero(gaps >= window / 4) if n_gaps >= _FEWEST_GAPS else []:
        rest = span - gaps[gaps >= window / 4].sum()
        # A short log has long gaps by chance, so the rest of the log must lead one to expect 100 events in it.
        by_chance = gaps[i] * n_gaps < 100 * rest
        if not (by_chance or _is_night_or_weekend(gaps[i], rest, axis)):
            holes.append(
                f"no events between {show_time(axis, time[i])} and {show_time(axis, time[i + 1])} "
                f"({show_length(axis, gaps[i])}, {gaps[i] / window:.0%} of the window), "
                f"with {i + 1:,} before and {len(time) - i - 1:,} after"
            )
    return holes


def warn_of_holes(network: EventLog) -> None:
    """Warn if the log has a hole, and say how to leave it out."""
    if holes := find_holes(network):
        warn(
            f"The log has {'; and '.join(holes)}. A model takes such a hole for real silence, which lowers its "
            "rates. If it is not, pass start= the time at which the hole ends, or end= the time at which it "
            "begins, or observed= the stretches on both sides. To keep it without this warning, pass both start= and "
            "end=."
        )
