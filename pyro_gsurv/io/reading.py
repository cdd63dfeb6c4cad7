"""Reading an event log from a file."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pyro_gsurv.data.cells import as_column
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.data.frames import TimeOptions
from pyro_gsurv.data.marks import MARKS
from pyro_gsurv.data.network import TemporalNetwork
from pyro_gsurv.data.recipients import join_targets
from pyro_gsurv.data.rows import Provenance, describe_columns, one_event_a_row
from pyro_gsurv.io import values
from pyro_gsurv.io.contradictions import check_kind, warn_of_copies
from pyro_gsurv.io.names import names_roles
from pyro_gsurv.io.roles import ENDS, assign_roles
from pyro_gsurv.io.selecting import select_rows
from pyro_gsurv.io.tables import Layout, Table, read_table
from pyro_gsurv.io.time_columns import numerals, read_time

Column = str | int


def read_events(
    path: str | os.PathLike[str],
    source: Column | None = None,
    target: Column | tuple[Column, ...] | None = None,
    time: Column | tuple[Column, ...] | None = None,
    *,
    count: Column | None = None,
    type: Column | None = None,
    duration: Column | None = None,
    end_time: Column | tuple[Column, ...] | None = None,
    weight: Column | None = None,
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
        columns: a date and a time of day, or a date and the number of `unit` since. So may `target`, such as
        ("To", "Cc"). Counts are read only if `count` is given.
    type, duration, end_time, weight : more columns, likewise only if they are given. See `TemporalNetwork.from_frame`.
    sep : the character between cells. " " stands for any run of spaces and tabs.
    header : whether the table starts with a row of names.
    skiprows : how many lines to ignore at the top.
    comment : the characters that start a comment line, or "" for none. By default # and %.
    decimal : "." or ",", the decimal mark of numeric times.
    encoding : the encoding of a text file.
    sheet : the name or position of a workbook's sheet.
    extra_cells : where rows differ in length from the header: in the "first" cell, a row's name, or in the "last".
    where : one condition or several, such as "type == email" or "rssi > -80". Only rows that meet all are read.
    missing : the cells that stand for no value, besides empty ones and words like NA among numbers. "" means
        that only empty ones do.
    drop_missing, list_sep, **options : the options of `TemporalNetwork.from_frame`, such as `directed` and `tz`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal= must be '.' or ',', not {decimal!r}.")
    given = {"source": source, "target": target, "time": time, "count": count}
    given |= {"type": type, "duration": duration, "end_time": end_time, "weight": weight}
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

    if not roles:
        doubts.refuse()

    columns = _take_columns(table, roles, missing)
    list_sep = {r"\n": "\n", r"\t": "\t"}.get(list_sep or "", list_sep)  # as they are typed in a shell
    for role, column in columns.items():
        if table.sep and not (list_sep == "\n" and role in _parts("target", roles)):
            with doubts.noting():
                values.refuse_line_breaks(column)
    if len(roles.get("target", ())) > 1:
        columns["target"] = join_targets([columns.pop(part) for part in _parts("target", roles)], list_sep)
    columns, tidied = one_event_a_row(
        columns, doubts, list_sep=list_sep, drop_missing=drop_missing, bipartite=bipartite
    )
    if any(column.empty for column in columns.values()):
        doubts.refuse()

    has_ends = set(ENDS) <= set(roles)
    if has_ends and missing is None:
        with doubts.noting():
            values.refuse_codes_for_nobody(columns["source"], columns["target"])
    if has_ends and not table.typed:
        for ends in [["source"], ["target"]] if bipartite else [list(ENDS)]:
            with doubts.noting():
                columns |= zip(ends, values.type_labels([columns[end] for end in ends]), strict=True)
    if "type" in roles and not table.typed:
        with doubts.noting():
            columns["type"] = values.type_labels([columns["type"]])[0]
    for role in [role for role in ("duration", "weight") if role in roles]:
        with doubts.noting():
            columns[role] = numerals(columns[role], table, decimal)
    if "time" in roles:
        with doubts.noting():
            if "end_time" in roles:
                parts = [columns.pop(part) for part in _parts("end_time", roles)]
                columns["end_time"] = read_time(parts, table, decimal, TimeOptions.among(options))[0]
            parts = [columns.pop(part) for part in _parts("time", roles)]
            columns["time"], time_options = read_time(parts, table, decimal, TimeOptions.among(options))
            if has_ends:
                network = _from_columns(columns, options | vars(time_options))
            else:
                time_options.convert(columns["time"])  # for its doubts alone
    doubts.refuse()
    if target is None:
        warn_of_copies(table, roles)
    derived = tuple(row for row in network.provenance if row[0] != "columns")
    return replace(network, provenance=_describe_roles(table, roles) + selected + tidied + derived)


def _parts(role: str, roles: dict[str, list[int]]) -> list[str]:
    """Return a key for each of a role's columns. A time or a target can have several."""
    return [role, *(f"{role} {i}" for i in range(1, len(roles.get(role, ()))))]


def _take_columns(table: Table, roles: dict[str, list[int]], missing: Any) -> dict[str, pd.Series]:
    """Return the columns that have a role, with the cells that stand for no value blanked."""
    no_value = None if missing is None else as_column(missing).astype(str).tolist()
    return {
        part: values.mark_missing(table.column(i), no_value, is_label=role in (*ENDS, "type"))
        for role, positions in roles.items()
        for part, i in zip(_parts(role, roles), positions, strict=True)
    }


def _from_columns(columns: dict[str, pd.Series], options: dict[str, Any]) -> TemporalNetwork:
    frame = pd.DataFrame({column.name: column for column in columns.values()})
    titles: dict[str, Any] = {role: column.name for role, column in columns.items()}
    return TemporalNetwork.from_frame(frame, **titles, list_sep="", **options)


def _describe_roles(table: Table, roles: dict[str, list[int]]) -> Provenance:
    read = {role: [table.title(i) for i in roles[role]] for role in (*ENDS, "time", "count", *MARKS) if role in roles}
    taken = {i for positions in roles.values() for i in positions}
    return describe_columns(read, [table.title(i) for i in range(len(table.names)) if i not in taken])
