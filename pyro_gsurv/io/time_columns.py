"""From a file's columns of times to one column that `from_frame` can read."""

from dataclasses import replace

import pandas as pd

from pyro_gsurv.data.cells import as_text, refuse, show
from pyro_gsurv.data.column_names import words
from pyro_gsurv.data.frames import NUMERIC_FORMATS, TimeOptions, spells_numbers
from pyro_gsurv.io import content
from pyro_gsurv.io.tables import Table

# The serial dates of 2000 to 2039, and of 1927 to 2091 for a column whose name says that it holds dates.
_LIKELY_SERIALS = (36_526, 51_136)
_POSSIBLE_SERIALS = (10_000, 70_000)


def read_time(
    parts: list[pd.Series], table: Table, decimal: str | None, options: TimeOptions
) -> tuple[pd.Series, TimeOptions]:
    """Return the time as one column, and the options that are left to apply to it."""
    if len(parts) == 2 and options.unit is not None:
        dates = numerals(parts[0], table, decimal) if options.time_format == "excel" else parts[0]
        elapsed = numerals(parts[1], table, decimal)
        return _add_elapsed(dates, elapsed, options), replace(options, unit=None, time_format=None)
    if len(parts) == 2 and options.time_format is None and spells_numbers(parts[1]):
        raise ValueError(f"Column {show(parts[1].name)} has numbers. To add them to the dates, pass their unit=.")
    times = parts[0] if len(parts) == 1 else _join(parts)
    if options.time_format in NUMERIC_FORMATS:
        times = numerals(times, table, decimal)
    if options.time_format is None and options.unit is None:
        # Whole numbers have no decimal mark to settle, so naming one says that they are numbers.
        if decimal == "." and times.astype(str).str.isdecimal().all():
            return times, replace(options, time_format="number")
        _refuse_serial_dates(times)
    return times, options


def numerals(column: pd.Series, table: Table, decimal: str | None) -> pd.Series:
    """Return a column with its numbers written plainly."""
    return column if table.typed else _plain_numbers(as_text(column), decimal, european=table.sep == ";")


def _add_elapsed(dates: pd.Series, elapsed: pd.Series, options: TimeOptions) -> pd.Series:
    starts = replace(options, unit=None, period=None).convert(dates)
    if starts.dtype.kind != "M":
        raise ValueError(f"Column {show(dates.name)} has no dates to add to. Check time= and time_format=.")
    lengths = TimeOptions(unit=options.unit).convert(elapsed) - pd.Timestamp(0)
    return starts + lengths.to_numpy()


def _join(parts: list[pd.Series]) -> pd.Series:
    joined = as_text(parts[0]).str.removesuffix(" 00:00:00")  # a spreadsheet stores a date as its midnight
    for part in parts[1:]:
        joined = joined + " " + as_text(part).to_numpy()
    return joined


def _refuse_serial_dates(times: pd.Series) -> None:
    """Refuse numbers that look like a spreadsheet's dates. As plain numbers they would have no calendar."""
    numbers = content.numbers(content.sample(times))
    named = {"date", "datetime", "datum", "sent"} & set(words(times.name))
    low, high = _POSSIBLE_SERIALS if named else _LIKELY_SERIALS
    if numbers is not None and low <= numbers.min() and numbers.max() < high:
        remedy = "Pass time_format='excel' if it is, or time_format='number'."
        refuse(times, times.notna(), f"could be a spreadsheet's serial date. {remedy}")


def _plain_numbers(text: pd.Series, decimal: str | None, european: bool) -> pd.Series:
    """Rewrite numbers with a decimal point and no grouping. Other text is left for the date parser."""
    if content.are_dates(content.sample(text)) or text.str.fullmatch(r"-?\d+").all():
        return text
    refuse(
        text,
        text.str.fullmatch(r"\d[.,]\d{1,5}E\+(?:09|1\d)"),
        "was rounded to six digits by a spreadsheet. Format the column as whole numbers, and save it again.",
    )
    readings = {}
    for mark in decimal or ".,":
        group = "[ '\u2019\u00a0\u202f" + (",]" if mark == "." else ".]")
        fits = text.str.fullmatch(rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")
        readings[mark] = fits, text.str.replace(group, "", regex=True).str.replace(mark, ".")
    best = max(readings, key=lambda mark: readings[mark][0].sum())
    fits, plain = readings[best]
    if fits.mean() < 0.5:
        return text
    refuse(text, ~fits, f"cannot be read: the others are numbers with decimal={best!r}. Correct it.")
    # 1.234 is a fraction unless the file has semicolons, which suggest a locale that groups digits with points.
    if len(readings) == 2 and readings[","][0].all() and best == "." and (european or text.str.contains(",").any()):
        refuse(
            text,
            plain != readings[","][1],
            "could have a decimal or a thousands mark. Pass decimal='.' or decimal=','.",
        )
    return plain
