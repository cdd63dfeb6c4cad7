"""Times from text, from elapsed numbers and from wall clocks, without guessing."""

import datetime
import re
import warnings
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pyro_gsurv.data.cells import as_text, refuse

_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AaPp][Mm])?"
_OFFSET = rf"^(.*?{_CLOCK})\s*(?=\S)(Z|UTC|GMT)?\s*(?:([+-])(\d\d?):?(\d\d)?)?(?:\s*\(.*\))?$"
_YEAR_LAST = r"^(?:[A-Za-z]+,?\s+)?(\d\d?)[./-]\s?(\d\d?)[./-]\s?(\d{4}|\d\d)(?![\d:]),?(.*)$"
# The fallback parser invents whatever is absent, so text must show a day, a month and a year to reach it.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\b\d\d?(?:st|nd|rd|th)?\b"
_WHOLE_DATE = (
    rf"(?i)\b\d{{4}}[./-]\d\d?[./-]\d|\b\d{{8}}T\d|{_DAY}\.?[ -](?:of )?{_MONTH},?[ -](?:\d{{4}}|\d\d)(?:$|[ ,])"
    rf"|{_MONTH}[ -]+{_DAY}.*\b\d{{4}}\b|\d{{4}}[ -]{_MONTH}[ -]\d"
)
_RUN_TOGETHER = rf"(?i)^(\d\d?)({_MONTH})(\d{{4}}|\d\d)\b:?"  # 04mar2024, as Stata and SAS write dates
_FIXED_ZONE = re.compile(r"(?:UTC)?([+-])([01]?\d)(?::?([0-5]\d))?")
_EXCEL_EPOCH = "1899-12-30"  # day 0 of a spreadsheet, for dates from March 1900
_UNREADABLE = (
    "cannot be read as a time. Correct it, or write all times as numbers or like 2024-01-31 14:56:00+01:00, "
    "or give their layout with time_format=."
)


def parse_numbers(text: pd.Series) -> pd.Series:
    """Read text as int64 if all of it is whole numbers, and otherwise as float64. Distinct times stay distinct."""
    refuse(
        text,
        ~text.str.fullmatch(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"),
        "cannot be read as a time: the other times are numbers. Correct it, or remove the row.",
    )
    numbers = text.astype(np.float64)
    if text.str.fullmatch(r"-?[0-9]+").all() and numbers.abs().max() < 2**63:
        return text.astype(np.int64)
    distinct = ~text.duplicated().to_numpy()
    close = text[distinct][numbers[distinct].duplicated(keep=False).to_numpy()]
    refuse(
        close,
        close.astype(np.float64).duplicated().to_numpy() & ~close.map(Decimal).duplicated().to_numpy(),
        "has too many digits for a float to tell it from another time. Pass unit= to read the times exactly.",
    )
    return numbers


def parse_datetimes(text: pd.Series, dayfirst: bool | None = None, time_format: str | None = None) -> pd.Series:
    """Read text as datetimes: zoned if every cell has an offset, naive if none has, an error otherwise."""
    text = as_text(text)
    if time_format is not None:
        times = pd.to_datetime(text, format=time_format, errors="coerce", utc="%z" in time_format.lower())
        refuse(text, times.isna(), f"does not match time_format={time_format!r}. Correct the one or the other.")
        return times
    if text.str.match(r"\d{4}-\d\d-\d\d").all():
        times = _attempt(text, "ISO8601")
        # pandas 2 lends one cell's offset to the cells that have none.
        if times.notna().all() and (times.dt.tz is None or text.str.contains(r":.*(?:Z|[+-]\d)").all()):
            return times
    # The patterns below run cell by cell, so each distinct text is read once, at the first row that has it.
    codes, _ = pd.factorize(text)
    times = _parse_loosely(text[~text.duplicated()], dayfirst)
    return times.iloc[codes].set_axis(text.index)


def _attempt(text: pd.Series, layout: str | None) -> pd.Series:
    """Parse with one layout. What does not fit, or what pandas would only warn about, becomes NaT."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return pd.to_datetime(text, format=layout, errors="coerce")
        except (ValueError, Warning):
            return pd.Series(pd.NaT, index=text.index, name=text.name)


def _parse_loosely(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    # Offsets are applied here: pandas refuses a column with two of them, and reads GMT+2 with the sign reversed.
    parts = text.str.replace(r"\s+", " ", regex=True).str.extract(_OFFSET)
    zoned = (parts[1].notna() | parts[2].notna()).to_numpy()
    wall = text.str.replace(r"\s+", " ", regex=True).where(~zoned, parts[0].to_numpy())
    wall = wall.str.replace(_RUN_TOGETHER, r"\1 \2 \3 ", regex=True).str.strip()
    wall = _year_first(wall, text, dayfirst).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    # Given a month above 12, the parsers below would swap it with the day in silence.
    bad_month = wall.str.contains(r"\b\d{4}[./-](?:1[3-9]|[2-9]\d)[./-]")
    refuse(text, bad_month | ~wall.str.contains(_WHOLE_DATE), _UNREADABLE)
    refuse(
        text,
        wall.str.contains(rf"{_CLOCK}\s*(?:[+-]\d|(?![AP]M\b)[A-Z]{{1,5}}\b)"),
        "has a time zone that cannot be read safely. End it with an offset such as -05:00, "
        "or remove the zone and pass tz='America/New_York' or the like.",
    )
    with warnings.catch_warnings(action="ignore"):
        layout = guess_datetime_format(wall.iloc[0])
    times = _attempt(wall, layout or "ISO8601")
    if times.hasnans:
        times = _attempt(wall, "mixed")
    refuse(text, times.isna(), _UNREADABLE)
    if not zoned.any():
        return times
    refuse(text, ~zoned, "has no UTC offset, but other times have one. Give all of them an offset, or none.")
    minutes = (parts[3].astype(float).fillna(0) * 60 + parts[4].astype(float).fillna(0)).to_numpy()
    minutes = np.where(parts[2].isin(["-"]), -minutes, minutes)
    return (times - minutes.astype("timedelta64[m]")).dt.tz_localize("UTC")


def _year_first(wall: pd.Series, text: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Rewrite dates like 31/01/2024 as 2024-01-31, with one order of day and month for the whole column."""
    parts = wall.str.extract(_YEAR_LAST)
    found = parts[0].notna().to_numpy()
    if not found.any():
        return wall
    first, second, year = (parts[i].astype(float) for i in range(3))
    if dayfirst is None:
        dayfirst = bool((first > 12).any())
        if not (second > 12).any():
            if not dayfirst:
                refuse(
                    text,
                    found & (first != second),
                    "could have the day or the month first. Pass dayfirst=True or dayfirst=False.",
                )
            refuse(
                text,
                found & (year.max() <= 31),
                "could have the year first or last. Pass dayfirst=True if it starts with the day, "
                "or give its layout, such as time_format='%y/%m/%d %H:%M'.",
            )
    day, month = (0, 1) if dayfirst else (1, 0)
    refuse(
        text,
        parts[month].astype(float) > 12,
        f"is not a date with the {'day' if dayfirst else 'month'} first. Check dayfirst=, and keep to one order.",
    )
    # Two-digit years follow strptime: 69 to 99 are in the 1900s.
    century = np.where(year >= 100, "", np.where(year >= 69, "19", "20")).astype(object)
    parts = parts.fillna("").astype(object)
    rewritten = century + parts[2] + "-" + parts[month].str.zfill(2) + "-" + parts[day].str.zfill(2) + parts[3]
    return wall.where(~found, rewritten.to_numpy())


def in_zone(times: pd.Series, tz: Any, ambiguous: str | None = None) -> pd.Series:
    """Express datetimes in `tz`. Naive ones are wall-clock times there.

    `ambiguous` is "first" or "second": which of the two passes is meant, in the hour that repeats when clocks go back.
    """
    if ambiguous not in (None, "first", "second"):
        raise ValueError(f"ambiguous= must be 'first' or 'second', not {ambiguous!r}.")
    tz = _zone(tz)
    if times.dt.tz is not None:
        return times.dt.tz_convert(tz)
    summer = np.full(len(times), ambiguous == "first")
    local = times.dt.tz_localize(tz, ambiguous=summer, nonexistent="NaT")
    refuse(times, local.isna(), f"does not exist in {tz}, where clocks went forward then. Correct it, or check tz=.")
    if ambiguous is None:
        refuse(
            times,
            local != times.dt.tz_localize(tz, ambiguous=~summer),
            f"occurs twice in {tz}, where clocks went back then. Write it with its UTC offset, "
            "or load the log with ambiguous='first' or ambiguous='second'.",
        )
    return local


def _zone(tz: Any) -> Any:
    """Check a time zone. Offsets are read here, because pandas takes +0530 for +05:00."""
    unknown = f"Unknown time zone {tz!r}. Pass tz= a name such as 'Europe/Paris' or 'UTC', or an offset like '+05:30'."
    if isinstance(tz, str) and (offset := _FIXED_ZONE.fullmatch(tz)):
        length = datetime.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return datetime.timezone(-length if offset[1] == "-" else length)
    is_name = isinstance(tz, str) and re.match(r"(?!UTC[+-])[A-Za-z]", tz)
    if not (is_name or isinstance(tz, datetime.tzinfo)):
        raise ValueError(unknown)
    try:
        pd.Timestamp(0, tz=tz)
    except (KeyError, ValueError, TypeError, OSError) as error:
        raise ValueError(unknown) from error
    return tz


def from_excel(numbers: pd.Series) -> pd.Series:
    """Turn a spreadsheet's serial dates into wall-clock times, to the millisecond that a spreadsheet keeps."""
    return from_elapsed(numbers, "D", _EXCEL_EPOCH, None).dt.round("ms")


def refuse_compact_dates(numbers: pd.Series) -> None:
    """Refuse times like 20240131. As numbers they would jump by 70 at the end of a month."""
    month, day = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
    hour, sixty = r"(?:[01]\d|2[0-3])", r"[0-5]\d"
    layouts = {
        "%Y%m": month,
        "%Y%m%d": month + day,
        "%Y%m%d%H%M": month + day + hour + sixty,
        "%Y%m%d%H%M%S": month + day + hour + sixty * 2,
    }
    for layout, pattern in layouts.items():
        # The first rows settle nearly every log, and spare writing out the rest as text.
        if all(as_text(part).str.fullmatch(pattern).all() for part in (numbers.head(10), numbers)):
            remedy = f"Pass time_format={layout!r}, or time_format='number'."
            refuse(numbers, numbers.notna(), f"could be a date or a number. {remedy}")


def from_elapsed(numbers: pd.Series, unit: str, origin: Any, tz: Any) -> pd.Series:
    """Turn numbers of `unit` since `origin` into datetimes. A naive origin is a wall-clock time in `tz`."""
    try:
        step = pd.Timedelta(1, unit=unit).value
    except ValueError as error:
        raise ValueError(f"Unknown unit {unit!r}. Pass unit= one of 'D', 'h', 'm', 's', 'ms', 'us', 'ns'.") from error
    if origin is None or origin == "unix":
        zero = pd.Series([pd.Timestamp(0, tz=None if tz is None else "UTC")])
    elif isinstance(origin, int | float):
        zero = from_elapsed(pd.Series([origin]), unit, None, tz)
    else:
        zero = parse_datetimes(pd.Series([origin]))
    zero = (zero if tz is None else in_zone(zero, tz)).iloc[0]
    values = numbers.to_numpy()
    refuse(
        numbers,
        ~(np.abs(values * float(step) + zero.value) < 9.2e18),
        f"is not between the years 1679 and 2261 with unit={unit!r}. Check unit= and origin=.",
    )
    if values.dtype.kind == "f":
        # Digits beyond a float's precision are noise, which would hide the grid that the times lie on.
        noise = 4 * np.spacing(np.abs(values).max()) * step
        digit = min(step, 10 ** max(0, int(np.ceil(np.log10(max(noise, 1))))))
        whole = np.floor(values)
        elapsed = whole.astype(np.int64) * step + np.rint((values - whole) * step / digit).astype(np.int64) * digit
    else:
        elapsed = values.astype(np.int64) * step
    times = pd.Series((elapsed + zero.value).view("datetime64[ns]"), index=numbers.index, name=numbers.name)
    return times if zero.tz is None else times.dt.tz_localize("UTC").dt.tz_convert(zero.tz)
