"""Times that are calendar days or months, and so do not lie on the grid that their spacing suggests."""

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import refuse
from pyro_gsurv.data.times import DAY, TimeAxis, show_length

# On a grid with n ticks a period, chance puts 1/n of the events at one point of it. This much more is no chance.
_EXCESS_SHARE = 0.4
_FEWEST_PERIODS = 3  # two times lie on an even grid whatever they are
_FEWEST_EVENTS = 5  # for a share short of all to mean anything
_SAMPLE = 20_000  # events, which fix a share to within a percent
_SHORTEST_MONTH = 28 * DAY


def refuse_false_grid(times: pd.Series, axis: TimeAxis, tick: float) -> None:
    """Refuse datetimes that mostly name a month or a day, if their grid is finer than that.

    A model would spread its events over ticks at which none can be recorded.
    """
    wall = times.iloc[:: 1 + len(times) // _SAMPLE].dt.tz_localize(None)
    time_of_day = wall - wall.dt.normalize()
    usual_time = time_of_day.mode().iloc[0]
    at_usual_time = (time_of_day == usual_time).to_numpy()
    usual_day = max(wall.dt.day == wall.dt.day.mode().iloc[0], wall.dt.is_month_end, key=np.sum).to_numpy()
    grid = f"a grid of {show_length(axis, tick)}" if tick else "no grid"
    keep = f"tick={str(pd.Timedelta(tick))!r}" if tick else "tick=0"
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
