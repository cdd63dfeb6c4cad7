"""Stray timestamps and calendar dates are refused with the option that settles them."""

import ast
import re

import numpy as np
import pandas as pd
import pytest

from pyro_gsurv.data import TemporalNetwork

DAY = 86_400
STEADY = np.sort(np.random.default_rng(0).integers(60 * DAY, size=1_700))
DATES = pd.Timestamp("2024-03-01") + pd.to_timedelta(STEADY // DAY, "D")


def at(times, **options):
    return TemporalNetwork.from_frame(pd.DataFrame({"source": "a", "target": "b", "time": times}), **options)


def advice(times, option, **options):
    """The values of an option that the refusal suggests."""
    with pytest.raises(ValueError) as refusal:
        at(times, **options)
    return [ast.literal_eval(value) for value in re.findall(rf"\b{option}=('[^']*'|[-\d.]*\d)", str(refusal.value))]


@pytest.mark.parametrize("days_after", [[18], [4], [10, 25, 45, 70], [2, 4, 8, 16, 32], [1, 2, 3, 4], [9_000]])
@pytest.mark.parametrize(("scale", "options"), [(1, {}), (1 / 60, {}), (1, dict(unit="s", tz="Asia/Tokyo"))])
def test_strays_after_the_end(days_after, scale, options):
    times = np.append(STEADY, STEADY[-1] + DAY * np.array(days_after)) * scale
    without, keeping = advice(times, "end", **options)
    net = at(times, end=without, **options)
    assert (net.end, net.n_after) == (at(STEADY * scale, **options).end, len(days_after))
    assert at(times, start=0, end=keeping, **options).count.sum() == len(times)


def test_an_appended_stray():
    net, stray = at(STEADY), pd.DataFrame({"source": ["a"], "target": "b", "time": 78 * DAY})
    with pytest.raises(ValueError, match=f"Pass end={STEADY[-1]} .* or end={78 * DAY} "):
        net.append(stray)
    assert [len(net.append(stray, end)) - len(net) for end in (STEADY[-1], 78 * DAY, 79 * DAY)] == [0, 1, 1]
    assert net.append(stray, 79 * DAY).end == 79 * DAY


@pytest.mark.parametrize(
    ("times", "odd", "options"),
    [
        (STEADY // DAY * DAY, 20 * DAY + 3_671, {}),
        (STEADY // DAY, 20.25, {}),
        (STEADY // DAY, np.pi, {}),
        (STEADY // 7_200 * 7_200, 20 * DAY + 61, dict(unit="s")),
    ],
)
def test_one_time_off_the_others_grid(times, odd, options):
    with pytest.raises(ValueError, match="row 1700 is off the grid .* that the other times lie on"):
        at([*times, odd], **options)
    (tick,) = advice([*times, odd], "tick", **options)
    assert at([*times, odd], tick=tick, **options).tick < at(times, **options).tick


def test_rounding_error_makes_no_odd_times():
    for n in range(500, 1_500, 7):
        assert at(1.7e9 + 0.1 * np.arange(n)).tick == pytest.approx(0.1)


def test_a_bot_among_people_makes_no_grid():
    assert at([*range(0, 60 * DAY, 3_600), *STEADY[::10]]).tick == 1


def test_strays_at_both_ends_are_asked_about_at_once():
    times = [-9_000 * DAY, *STEADY, 80 * DAY]
    assert advice(times, "start") == [STEADY[0], times[0]]
    assert advice(times, "end") == [STEADY[-1], times[-1]]


def test_a_logs_own_pauses_are_no_strays():
    weekdays = STEADY[(STEADY // DAY % 7 < 5) & (STEADY < 56 * DAY)]
    one_day = np.arange(9 * 3_600, 17 * 3_600, 60)
    for times in ([*weekdays, 57 * DAY], [*one_day, DAY + 9 * 3_600], [-3 * DAY, *STEADY]):
        assert at(times, unit="s").count.sum() == len(times)


@pytest.mark.parametrize("clock", ["14:37:11", "12:00:00"])
def test_one_time_of_day_among_dates(clock):
    text = [*DATES.strftime("%Y-%m-%d"), f"2024-03-20 {clock}"]
    with pytest.raises(ValueError, match=f"{clock} in column 'time', row 1700 has its own time of day.*period='day'"):
        at(text)
    assert at(text, period="day").tick == DAY * 1e9
    (tick,) = advice(text, "tick")
    assert at(text, tick=tick).tick == pd.Timedelta(tick).value < DAY * 1e9


@pytest.mark.parametrize("times", [DATES, DATES.tz_localize("Europe/Paris"), DATES.strftime("%Y-%m-%d")])
def test_dates_across_daylight_saving(times):
    assert advice(times, "period", tz="Europe/Paris") == ["day"]
    net = at(times, tz="Europe/Paris", period="day", end="2024-04-10")
    assert (net.tick, net.start, net.end) == (DAY * 1e9, DATES[0], pd.Timestamp("2024-04-10"))


def test_the_day_is_that_of_the_zone():
    times = ["2024-03-01 23:30Z", "2024-03-03 08:00Z"]
    assert at(times, tz="Europe/Paris", period="day").start == pd.Timestamp("2024-03-02")
    with pytest.raises(ValueError, match="period= needs tz="):
        at(times, period="day")


@pytest.mark.parametrize(("frequency", "months"), [("MS", 1), ("ME", 1), ("QS", 3), ("YS", 12)])
@pytest.mark.parametrize("tz", [None, "Europe/Paris"])
def test_monthly_dates(frequency, months, tz):
    times = pd.date_range("2020-01-01", periods=12, freq=frequency)
    assert advice(times, "period", tz=tz) == ["month"]
    net = at(times, tz=tz, period="month", end=str(times[-2].date()))
    assert net.time.tolist() == [600 + months * i for i in range(11)]
    assert "months, counted from January 1970" in repr(net)


def test_even_grids_are_left_alone():
    for times, tick in [(DATES, DAY), (DATES + pd.Timedelta("9h"), DAY), (DATES[DATES.day_of_week == 0], 7 * DAY)]:
        assert at(times).tick == tick * 1e9
    assert at(STEADY // (DAY // 2) * (DAY // 2), unit="s").tick == DAY / 2 * 1e9
    assert at(DATES, tz="Asia/Tokyo").tick == DAY * 1e9
