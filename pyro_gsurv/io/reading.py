"""Reading an event log from a file."""

import os
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import refuse, refuse_missing
from pyro_gsurv.data.network import TemporalNetwork
from pyro_gsurv.io import tables
from pyro_gsurv.io.roles import Columns, names_roles

Column = str | int


def read_events(
    path: str | os.PathLike[str],
    source: Column | None = None,
    target: Column | None = None,
    time: Column | tuple[Column, ...] | None = None,
    *,
    count: Column | None = None,
    sep: str | None = None,
    header: bool | None = None,
    skiprows: int = 0,
    comment: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    sheet: str | int | None = None,
    **options: Any,
) -> TemporalNetwork:
    """Read a log from delimited text (compressed or not), Excel or Parquet, told apart by the file's suffix.

    Whatever is left out is taken from the file where that is clear. Otherwise a ValueError names the option to pass.
    Labels become integers if all are written as such, and otherwise stay as typed, less surrounding spaces.
    Parquet columns keep their types.

    Parameters
    ----------
    source, target, time, count : column names in any letter case, or positions from 0. `time` may be a tuple of
        columns to join, such as a date and a time of day. Counts are read only if `count` is given.
    sep : the character between cells. " " stands for any run of spaces and tabs.
    header : whether the table starts with a row of names.
    skiprows : how many lines to ignore at the top.
    comment : the characters that start a comment line, or "" for none. By default # and %.
    decimal : "." or ",", the decimal mark of numeric times.
    encoding : the encoding of a text file.
    sheet : the name or position of a workbook's sheet.
    **options : the other options of `TemporalNetwork.from_frame`, such as `directed`, `unit`, `tz` and `dayfirst`.
    """
    path = Path(path).expanduser()
    given = {"source": source, "target": target, "time": time, "count": count}
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal= must be '.' or ',', not {decimal!r}.")
    typed = path.suffix.lower() in (".parquet", ".pq")
    if typed:
        rows = tables.read_parquet(path)
        names = list(rows.columns)
    else:
        is_header = partial(names_roles, given=list(given.values()))
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            cells = tables.read_sheet(path, sheet).iloc[skiprows:]
        else:
            text = "\n" * skiprows + "".join(tables.read_text(path, encoding).split("\n", skiprows)[skiprows:])
            sep = tables.find_separator(text, comment) if sep is None else _separator(sep)
            cells = tables.split_cells(tables.strip_comments(text, sep, comment, is_header), sep)
        names, rows = tables.split_header(cells, header, is_header, spaced=sep == tables.SPACES)
    if rows.empty:
        raise ValueError("The log is empty. It needs rows with a source, a target and a time.")

    columns = {}
    for role, positions in Columns(names, rows).assign(given).items():
        parts = [rows.iloc[:, i].rename(names[i] if names[i] and names.count(names[i]) == 1 else i) for i in positions]
        for part in parts:
            refuse_missing(part)
        columns[role] = reduce(_join_time, parts)
    if not typed:
        for column in columns.values():
            refuse(column.str[:40], column.str.contains("\n"), "runs over several lines. Close its opening quote.")
        for ends in [["source"], ["target"]] if options.get("bipartite") else [["source", "target"]]:
            if all(_are_integers(columns[end]) for end in ends):
                columns |= {end: columns[end].astype(np.int64) for end in ends}
            else:
                _refuse_float_twins([columns[end] for end in ends])
        if options.get("time_format") is None:
            if decimal is None and options.get("unit") is None:
                _refuse_compact_dates(columns["time"])
            columns["time"] = _plain_numbers(columns["time"], decimal, european=sep == ";")
    frame = pd.DataFrame({column.name: column for column in columns.values()})
    return TemporalNetwork.from_frame(frame, **{role: column.name for role, column in columns.items()}, **options)


def _separator(sep: str) -> str:
    sep = {" ": tables.SPACES, r"\t": "\t"}.get(sep, sep)
    if len(sep) != 1 and sep != tables.SPACES:
        raise ValueError(f"sep= must be one character, not {sep!r}.")
    return sep


def _join_time(date: pd.Series, clock: pd.Series) -> pd.Series:
    # A spreadsheet stores a date as its midnight.
    return (date.astype(str).str.removesuffix(" 00:00:00") + " " + clock.astype(str)).rename(date.name)


def _are_integers(labels: pd.Series) -> bool:
    """Say whether every label is an int64 that would be written back just as it was typed."""
    if not labels.str.fullmatch(r"0|-?[1-9][0-9]{0,18}").all():
        return False
    return all(abs(int(label)) < 2**63 for label in labels[labels.str.len() >= 19].unique())


def _refuse_float_twins(ends: list[pd.Series]) -> None:
    """Refuse "12.0" beside "12", as an export that made one column floats writes them. They would be two nodes."""
    for labels in ends:
        floats = labels[labels.str.fullmatch(r"[0-9]+\.0")]
        twins = floats.str.removesuffix(".0").isin(pd.concat(ends).unique() if len(floats) else [])
        refuse(floats, twins, "also occurs without its '.0'. Write each node's label in one way.")


def _refuse_compact_dates(text: pd.Series) -> None:
    """Refuse times like 20240131. As numbers they would jump by 70 at the end of a month."""
    date, hour, sixty = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])", r"(?:[01]\d|2[0-3])", r"[0-5]\d"
    layouts = {"%Y%m%d": date, "%Y%m%d%H%M": date + hour + sixty, "%Y%m%d%H%M%S": date + hour + sixty * 2}
    for layout, pattern in layouts.items():
        if (matches := text.str.fullmatch(pattern)).all():
            refuse(
                text, matches, f"could be a date or a number. Pass time_format={layout!r}, or decimal='.' for numbers."
            )


def _plain_numbers(text: pd.Series, decimal: str | None, european: bool) -> pd.Series:
    """Rewrite numbers with a decimal point and no grouping. Other text is left for the date parser."""
    if text.str.fullmatch(r"-?\d+").all():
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
    refuse(text, ~fits, f"cannot be read as a time: the others are numbers with decimal={best!r}. Correct it.")
    # 1.234 is a fraction unless the file has semicolons, which suggest a locale that groups digits with points.
    if len(readings) == 2 and readings[","][0].all() and best == "." and (european or text.str.contains(",").any()):
        refuse(
            text,
            plain != readings[","][1],
            "could have a decimal or a thousands mark. Pass decimal='.' or decimal=','.",
        )
    return plain
