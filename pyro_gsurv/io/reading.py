"""Reading an event log from a file."""

import os
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pyro_gsurv.data.cells import as_text, find_missing, show
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.data.frames import NUMERIC_FORMATS, TimeOptions, spells_numbers
from pyro_gsurv.data.network import TemporalNetwork
from pyro_gsurv.data.rows import Provenance, describe_columns, one_event_a_row
from pyro_gsurv.io import values
from pyro_gsurv.io.contradictions import check_kind, refuse_serial_dates
from pyro_gsurv.io.names import names_roles
from pyro_gsurv.io.roles import ENDS, assign_roles
from pyro_gsurv.io.selecting import select_rows
from pyro_gsurv.io.tables import Layout, Table, read_table

Column = str | int
_SECOND_PART = "time 2"  # among the columns by role, the time of day or the elapsed time that goes with a date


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
    extra_cells: str | None = None,
    where: str | Sequence[str] = (),
    missing: str | Sequence[Any] | None = None,
    drop_missing: bool = False,
    list_sep: str | None = None,
    **options: Any,
) -> TemporalNetwork:
    """Read a log from delimited text or JSON (compressed or not), Excel, Parquet or Stata, told apart by the suffix.

    Whatever is left out is taken from the file where that is clear. Otherwise one ValueError names the options to pass.
    Labels become integers if all are written as such, and otherwise stay text. Parquet and Stata keep their types.

    Parameters
    ----------
    source, target, time, count : column names in any letter case, or positions from 0. `time` may be a tuple of
        columns: a date and a time of day, or a date and the number of `unit` since. Counts are read only if `count`
        is given.
    sep : the character between cells. " " stands for any run of spaces and tabs.
    header : whether the table starts with a row of names.
    skiprows : how many lines to ignore at the top.
    comment : the characters that start a comment line, or "" for none. By default # and %.
    decimal : "." or ",", the decimal mark of numeric times.
    encoding : the encoding of a text file.
    sheet : the name or position of a workbook's sheet.
    extra_cells : which cells to ignore in rows longer than the header: the "first", a row's name, or the "last".
    where : one condition or several, such as "type == email" or "rssi > -80". Only rows that meet all are read.
    missing : the cells that stand for no value, besides empty ones. By default words like NA, among numbers.
    drop_missing, list_sep, **options : the options of `TemporalNetwork.from_frame`, such as `directed` and `tz`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal= must be '.' or ',', not {decimal!r}.")
    given = {"source": source, "target": target, "time": time, "count": count}
    bipartite = bool(options.get("bipartite"))
    doubts = Doubts()

    layout = Layout(sep, header, skiprows, comment, encoding, sheet, extra_cells)
    table = read_table(Path(path).expanduser(), layout, doubts, partial(names_roles, given=list(given.values())))
    if table.rows.empty:
        doubts.add("The log is empty. It needs rows with a source, a target and a time.")
        doubts.refuse()
    table, selected = select_rows(table, where)
    roles = assign_roles(table, given, bipartite, doubts)
    check_kind(table, roles, options, doubts)

    columns = _take_columns(table, roles, [missing] if isinstance(missing, str | int) else missing, doubts)
    if not columns:
        doubts.refuse()
    columns, tidied = one_event_a_row(
        columns, doubts, list_sep=list_sep, drop_missing=drop_missing, bipartite=bipartite
    )
    if any(column.empty for column in columns.values()):
        doubts.refuse()
    if set(ENDS) <= set(columns):
        if missing is None:
            with doubts.noting():
                values.refuse_codes_for_nobody(columns["source"], columns["target"])
        for ends in [] if table.typed else [["source"], ["target"]] if bipartite else [list(ENDS)]:
            with doubts.noting():
                columns |= zip(ends, values.type_labels([columns[end] for end in ends]), strict=True)

    with doubts.noting():
        if "time" in columns:
            columns["time"], options = _read_time(columns, table, decimal, options)
        if set(ENDS) | {"time"} <= set(columns):
            network = _from_columns(columns, options)
        elif "time" in columns:
            _time_options(options).convert(columns["time"])
    doubts.refuse()
    derived = tuple(row for row in network.provenance if row[0] != "columns")
    return replace(network, provenance=_describe_roles(table, roles) + selected + tidied + derived)


def _take_columns(
    table: Table, roles: dict[str, list[int]], missing: Sequence[Any] | None, doubts: Doubts
) -> dict[str, pd.Series]:
    """Return the columns by role, with the cells that stand for no value blanked."""
    columns = {}
    for role, positions in roles.items():
        parts = [values.mark_missing(table.column(i), missing, is_label=role in ENDS) for i in positions]
        columns[role] = parts[0]
        if len(parts) > 1:
            columns[_SECOND_PART] = parts[1] if len(parts) == 2 else _joined(parts[1:])
    for column in columns.values() if table.sep else []:
        with doubts.noting():
            values.refuse_line_breaks(column)
    return columns


def _joined(parts: list[pd.Series]) -> pd.Series:
    """Join the parts of a time with spaces. It is missing where any of them is."""
    joined = as_text(parts[0]).str.removesuffix(" 00:00:00")  # a spreadsheet stores a date as its midnight
    for part in parts[1:]:
        joined = (joined + " " + as_text(part).to_numpy()).where(~find_missing(part))
    return joined.where(~find_missing(parts[0]))


def _time_options(options: dict[str, Any]) -> TimeOptions:
    return TimeOptions(**{field.name: options.get(field.name) for field in fields(TimeOptions)})


def _read_time(
    columns: dict[str, pd.Series], table: Table, decimal: str | None, options: dict[str, Any]
) -> tuple[pd.Series, dict[str, Any]]:
    """Return the time as one column that `from_frame` can read, and the options that are left for it to apply."""

    def numerals(column: pd.Series) -> pd.Series:
        return column if table.typed else values.plain_numbers(as_text(column), decimal, european=table.sep == ";")

    how = _time_options(options)
    times, second = columns["time"], columns.pop(_SECOND_PART, None)
    if second is not None and how.unit is not None:
        dates = numerals(times) if how.time_format == "excel" else times
        dates = replace(how, unit=None, period=None).convert(dates)
        if dates.dtype.kind != "M":
            raise ValueError(f"Column {show(times.name)} has no dates to add to. Check time= and time_format=.")
        elapsed = TimeOptions(unit=how.unit).convert(numerals(second)) - pd.Timestamp(0)
        return dates + elapsed.to_numpy(), options | {"unit": None, "time_format": None}
    if second is not None:
        if how.time_format is None and spells_numbers(second):
            raise ValueError(f"Column {show(second.name)} has numbers. To add them to the dates, pass their unit=.")
        return _joined([times, second]), options
    if how.time_format in NUMERIC_FORMATS:
        times = numerals(times)
    if how.time_format is None and how.unit is None:
        if decimal == "." and times.astype(str).str.isdecimal().all():  # whole numbers have no mark to settle
            return times, options | {"time_format": "number"}
        refuse_serial_dates(times)
    return times, options


def _from_columns(columns: dict[str, pd.Series], options: dict[str, Any]) -> TemporalNetwork:
    frame = pd.DataFrame({column.name: column for column in columns.values()})
    titles: dict[str, Any] = {role: column.name for role, column in columns.items()}
    return TemporalNetwork.from_frame(frame, **titles, list_sep="", **options)


def _describe_roles(table: Table, roles: dict[str, list[int]]) -> Provenance:
    read = {role: [table.title(i) for i in roles[role]] for role in (*ENDS, "time", "count") if role in roles}
    taken = {i for positions in roles.values() for i in positions}
    return describe_columns(read, [table.title(i) for i in range(len(table.names)) if i not in taken])
