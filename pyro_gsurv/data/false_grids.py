"""Times that were recorded more coarsely than the grid that runs through all of them."""

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import refuse
from pyro_gsurv.data.grid import TOLERANCE
from pyro_gsurv.data.times import DAY, TimeAxis, show_length

# On a grid with n ticks a period, chance puts 1/n of the events at one point of it. This much more is no chance.
_EXCESS_SHARE = 0.4
_FEWEST_PERIODS = 3  # two times lie on an even grid whatever they are
_FEWEST_EVENTS = 5  # for a share short of all to mean anything
_SAMPLE = 20_000  # events, which fix a share to within a percent
_SHORTEST_MONTH = 28 * DAY
_MOST_ODD_SHARE = 0.02  # more events off a grid are a process of their own, as people are beside a bot
_FEWEST_TIMES = 20  # fewer can be evenly spaced by chance


def refuse_false_grid(times: pd.Series, axis: TimeAxis, tick: float) -> None:
    """A model would spread its events over ticks at which none can be recorded."""
    if axis.is_datetime:
        _refuse_days_and_months(times, axis, tick)
    _refuse_odd_times(times, axis, tick)


def _describe(axis: TimeAxis, tick: float) -> tuple[str, str]:
    """The grid in words, and the option that keeps it."""
    if not tick:
        return "no grid", "tick=0"
    length = repr(str(pd.Timedelta(tick))) if axis.is_datetime else f"{tick:.12g}"
    return f"a grid of {show_length(axis, tick)}", f"tick={length}"


def _refuse_odd_times(times: pd.Series, axis: TimeAxis, tick: float) -> None:
    """Refuse a few times off a grid of which the rest of the log fills most ticks."""
    raw = axis.encode(times)
    distinct = np.unique(raw)
    if len(distinct) < _FEWEST_TIMES:
        return
    gaps = np.diff(distinct)
    typical = np.argpartition(gaps, len(gaps) // 2)[len(gaps) // 2]
    if gaps[typical] < 1.5 * tick:  # it is one tick, so only rounding could put a time off its grid
        return
    steps = (raw - distinct[typical]) / gaps[typical]
    odd = np.abs(steps - np.rint(steps)) > TOLERANCE
    if odd.sum() <= max(1, _MOST_ODD_SHARE * len(raw)):
        grid, keep = _describe(axis, tick)
        refuse(
            times,
            odd,
            f"is off the grid of {show_length(axis, float(gaps[typical]))} that the other times lie on, and puts the "
            f"log on {grid}. Round such times, or pass {keep} if any such time can occur.",
        )


def _refuse_days_and_months(times: pd.Series, axis: TimeAxis, tick: float) -> None:
    """Refuse datetimes that mostly name a month or a day, if their grid is finer than that."""
    wall = times.iloc[:: 1 + len(times) // _SAMPLE].dt.tz_localize(None)
    time_of_day = wall - wall.dt.normalize()
    usual_time = time_of_day.mode().iloc[0]
    at_usual_time = (time_of_day == usual_time).to_numpy()
    usual_day = max(wall.dt.day == wall.dt.day.mode().iloc[0], wall.dt.is_month_end, key=np.sum).to_numpy()
    grid, keep = _describe(axis, tick)
    if _stands_out(wall, usual_day & at_usual_time, tick / _SHORTEST_MONTH):
        raise ValueError(
            f"The times are mostly monthly, such as {wall[usual_day].iloc[0]}, but lie on {grid}, where a model would "
            f"put events between them. Pass period='month' to count in months, or {keep} if any such time can occur."
        )
    if _stands_out(wall, at_usual_time, tick / DAY):
        remedy = f"Pass period='day' to keep the dates alone, or {keep} if any such time can occur."
        wall = times.dt.tz_localize(None)
        odd = wall - wall.dt.normalize() != usual_time
        refuse(times, odd, f"has its own time of day among dates, which puts the log on {grid}. {remedy}")
        raise ValueError(f"The times are dates, but clock changes in {axis.tz} put them on {grid}. {remedy}")


def _stands_out(wall: pd.Series, usual: np.ndarray, by_chance: float) -> bool:
    """Say whether far more events than by chance are at the usual point of their period."""
    enough = wall[usual].nunique() >= _FEWEST_PERIODS and (usual.all() or usual.sum() >= _FEWEST_EVENTS)
    return bool(enough and usual.mean() > by_chance + _EXCESS_SHARE)
