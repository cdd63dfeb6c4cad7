"""Columns of user input, and errors that point at their cells."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def as_column(values: Any) -> pd.Series:
    """Turn a scalar or any sequence into a Series of plain values, keeping a Series' name and index."""
    if not pd.api.types.is_list_like(values):
        values = [values.item() if isinstance(values, np.ndarray) else values]
    column = values if isinstance(values, pd.Series) else pd.Series(values if hasattr(values, "dtype") else [*values])
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "MO":
        # Arrow's dates have no zone, and its times cannot say which pass of a repeated hour is meant.
        plain = pa.array(column).to_pandas(date_as_object=False)
        column = plain.set_axis(column.index).rename(column.name)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object if column.hasnans else column.dtype.categories.dtype)
    # Beside an empty cell, integers would be inferred to be floats, and long ones would lose digits.
    return column.infer_objects() if column.dtype == object and not column.hasnans else column


def as_integers_if_whole(column: pd.Series) -> pd.Series:
    """Return floats as int64 if all are whole and exact, and any other column as it is."""
    if column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all():
        return column.astype(np.int64)
    return column


def as_text(column: pd.Series) -> pd.Series:
    """Write cells as stripped text. Floats that are all whole are written as integers."""
    return as_integers_if_whole(column).astype(str).str.strip()


def show(value: Any) -> str:
    """Quote text and leave other values bare, so that "12" and 12 can be told apart."""
    return repr(str(value)) if isinstance(value, str) else str(value)


def name_rows(index: pd.Index) -> str:
    """List the first few rows. The reader names its index "line", so files are reported by line."""
    noun = "line" if index.name == "line" else "row"
    more = f" and {len(index) - 5:,} more" if len(index) > 5 else ""
    return f"{noun}{'s' * (len(index) > 1)} {', '.join(map(str, index[:5]))}{more}"


def place(column: pd.Series, bad: np.ndarray) -> str:
    """Say where the cells marked `bad` are, as the end of a sentence."""
    rows = name_rows(column.index[bad].unique())
    if column.name is not None:
        return f" in column {show(column.name)}, {rows}"
    return f" in {rows}" if len(column) > 1 else ""


def refuse(column: pd.Series, bad: Any, problem: str) -> None:
    """If any cell is marked `bad`, raise a ValueError that quotes the first, lists the rows and states `problem`."""
    bad = np.asarray(bad, dtype=bool)
    if bad.any():
        raise ValueError(f"The value {show(column.iloc[bad.argmax()])}{place(column, bad)} {problem}")


def find_missing(column: pd.Series) -> np.ndarray:
    """Mark the cells that hold nothing, or nothing but spaces."""
    empty = column.isna().to_numpy()
    if column.dtype == object:
        return empty | np.array([isinstance(cell, str) and not cell.strip() for cell in column.to_numpy()], bool)
    if column.dtype.kind in "OU" and pd.api.types.is_string_dtype(column):
        return empty | (column.str.strip() == "").to_numpy(bool, na_value=True)
    return empty


def refuse_missing(column: pd.Series) -> None:
    """Raise a ValueError that lists the empty cells, if there are any."""
    empty = find_missing(column)
    if empty.any():
        raise ValueError(f"A value is missing{place(column, empty)}. Fill in the empty cells, or remove those rows.")


def pick(frame: pd.DataFrame, name: Any, remedy: str) -> pd.Series:
    """Return the one column called `name`."""
    matches = sum(column == name for column in frame.columns)
    if matches != 1:
        found = ", ".join(map(show, frame.columns))
        raise ValueError(f"There is {'more than one' if matches else 'no'} column {show(name)} among {found}. {remedy}")
    return as_column(frame[name])
