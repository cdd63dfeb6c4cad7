"""From the user's columns to the *marks* of events: their types, durations and weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import as_column, refuse, show
from pyro_gsurv.data.column_names import unit_in
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.data.events import MAX_TYPES
from pyro_gsurv.data.frames import TimeOptions, read_counts, spells_numbers
from pyro_gsurv.data.labels import canonical_order, normal_form
from pyro_gsurv.data.times import TimeAxis

MARKS = ("type", "duration", "end_time", "weight")  # the roles of their columns
_LEAVE_OUT = "Correct it, or leave such rows out, as where= does for a file."
_TWO_FIELDS = r"\d+:\d+(?:\.\d*)?"


def read_marks(
    columns: dict[str, pd.Series], raw: np.ndarray, options: TimeOptions, axis: TimeAxis, unit: str | None
) -> tuple[dict[str, Any], str | None]:
    """The rows' counts and marks as a network's fields, and the unit in which lengths were read."""
    count = read_counts(columns["count"]) if "count" in columns else np.ones(len(raw), np.int64)
    fields: dict[str, Any] = {"count": count}
    doubts = Doubts()
    if "type" in columns:
        with doubts.noting():
            fields["types"], fields["by_type"] = _read_types(columns["type"], count)
    with doubts.noting():
        fields["duration"], unit = _read_durations(columns, raw, options, axis, unit)
    if "weight" in columns:
        with doubts.noting():
            fields["weight"] = _read_weights(columns["weight"])
    doubts.refuse()
    return fields, unit


def type_numbers(known: Sequence[Any], types: Any) -> np.ndarray:
    """The position among the known types of one type, or of each of several."""
    cells = as_column(types)
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    numbers = pd.Index(list(map(str, known))).get_indexer([str(normal_form(cell)) for cell in distinct.tolist()])[codes]
    choices = f"Choose from {', '.join(map(show, known))}." if known else "It has none: load it with type=."
    refuse(cells, numbers < 0, f"is not a type of the log. {choices}")
    return numbers


def _read_types(column: pd.Series, count: np.ndarray) -> tuple[tuple[Any, ...], np.ndarray]:
    """Return the sorted types, and each row's count under its own."""
    codes, cells = pd.factorize(column)
    merged, labels = pd.factorize(pd.Index([normal_form(cell) for cell in cells.tolist()], tupleize_cols=False))
    codes = merged[codes]
    limit = f"is one of {len(labels):,} types, and the limit is {MAX_TYPES}. Merge rare types, or check type=."
    refuse(column, codes == MAX_TYPES, limit)
    names = pd.Index([str(label).casefold() for label in labels])
    for twin in np.flatnonzero(names.duplicated())[:1]:
        first = show(labels[(names == names[twin]).argmax()])
        refuse(column, codes == twin, f"is spelt almost like the type {first}. Spell them alike, or rename one.")
    order = canonical_order(labels)
    return tuple(labels[order].tolist()), (codes[:, None] == order) * count[:, None]


def _numbers(column: pd.Series, what: str) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    refuse(column, ~np.isfinite(numbers) | (column.dtype.kind in "mM"), f"is not {what}. {_LEAVE_OUT}")
    return numbers


def _read_weights(column: pd.Series) -> np.ndarray:
    weights = _numbers(column, "a weight, which is a number")
    refuse(column, weights < 0, "is a negative weight. Give the sign a column of its own, and name that as type=.")
    return weights


def _read_durations(
    columns: dict[str, pd.Series], raw: np.ndarray, options: TimeOptions, axis: TimeAxis, unit: str | None
) -> tuple[np.ndarray | None, str | None]:
    """Return the raw durations of events that start at `raw`, if a column gives them, and the unit of its numbers."""
    if {"duration", "end_time"} <= set(columns):
        raise ValueError("duration= and end_time= say the same thing. Leave out one of them.")
    if unit is not None and not ("duration" in columns and axis.is_datetime):
        raise ValueError("duration_unit= needs duration=, and datetimes. Beside plain numbers, it is in their unit.")
    if "end_time" in columns:
        durations = axis.encode(options.convert(columns["end_time"])) - raw
        refuse(columns["end_time"], durations < 0, f"is before its event's start. {_LEAVE_OUT}")
    elif "duration" in columns:
        durations, unit = _lengths(columns["duration"], options, axis, unit)
        refuse(columns["duration"], durations < 0, f"is a negative duration. {_LEAVE_OUT}")
    else:
        return None, None
    is_whole = raw.dtype.kind == "i" and (durations == np.rint(durations)).all()
    return durations.astype(np.int64 if is_whole else np.float64), unit


def _lengths(
    column: pd.Series, options: TimeOptions, axis: TimeAxis, unit: str | None
) -> tuple[np.ndarray, str | None]:
    if not axis.is_datetime:
        if options.period is not None:
            raise ValueError("Times in months have no durations of a fixed length. Give end_time= instead.")
        return _numbers(column, "a number, but the log's times are"), None
    if column.dtype.kind != "m" and spells_numbers(column):
        unit = unit or unit_in(column.name) or options.unit
        if unit is None:
            raise ValueError(f"Column {show(column.name)} has numbers. Pass their unit, such as duration_unit='s'.")
        nanoseconds = _numbers(column, "a number, as the other durations are") * pd.Timedelta(1, unit=unit).value
        refuse(column, nanoseconds > 2**62, "is too long for a duration. Check duration= and duration_unit=.")
        return np.rint(nanoseconds), unit
    if column.dtype.kind != "m":
        text = column.astype(str).str.strip()
        refuse(column, text.str.fullmatch(_TWO_FIELDS), "could be hours or minutes. Write it like 00:01:30.")
        lengths = pd.to_timedelta(text.where(pd.to_numeric(text, errors="coerce").isna()), errors="coerce")
        refuse(column, lengths.isna(), f"is not a duration, such as 00:01:30 or 90s. {_LEAVE_OUT}")
        column = lengths
    return pd.TimedeltaIndex(column).as_unit("ns").asi8, None
