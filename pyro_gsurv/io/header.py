"""From a grid of cells to named columns: titles, the header, and rows that do not fit it."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import name_rows
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.io import content
from pyro_gsurv.io.limits import TOP

_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?$|.*(?:\d:\d\d|\d[./-]\w+[./-]\d|\b\d{4}$)")


def has_time(cells: list[str]) -> bool:
    """Say whether any cell could be a time."""
    return any(len(cell) <= content.LONGEST_TIME and _NUMBER_OR_DATE.match(cell) for cell in cells)


def split_header(
    cells: pd.DataFrame, header: bool | None, is_header: Callable[[list[str]], bool], spaced: bool, fewest_names: int
) -> tuple[list[str] | None, pd.DataFrame]:
    """Return the header's cells, or None, and the rows below it, without titles and blank rows.

    `spaced` says that runs of spaces separate the cells. A declared header has `fewest_names` or more.
    """
    cells = cells[(cells != "").any(axis=1).to_numpy()]
    if cells.empty:
        return None, cells
    top = [[cell for cell in row if cell] for row in cells.head(TOP).to_numpy().tolist()]
    if header is None:
        header, at = _find_header(top, is_header, spaced, cells.index)
    else:
        at = next((i for i, row in enumerate(top) if len(row) >= fewest_names), 0) if header else 0
    if not header:
        return None, cells.iloc[at:]
    names, rows = cells.iloc[at].tolist(), cells.iloc[at + 1 :]
    rows = rows[(rows != names).any(axis=1).to_numpy()]  # files that were joined end to end repeat their header
    return names[: max(i + 1 for i, name in enumerate(names) if name)], rows


def _find_header(
    top: list[list[str]], is_header: Callable[[list[str]], bool], spaced: bool, lines: pd.Index
) -> tuple[bool, int]:
    """Return whether there is a header, and the position of the table's first row. Titles come before it."""
    # Between spaces, a sentence about the columns splits into more cells than the rows below it have.
    fits = [not spaced or len(row) <= len(top[-1]) for row in top]
    named = next((i for i, row in enumerate(top) if fits[i] and is_header(row)), None)
    if named is not None and not any(len(row) >= len(top[named]) and has_time(row) for row in top[:named]):
        return True, named
    timed = [i for i, row in enumerate(top) if len(row) >= 2 and has_time(row)]
    if not timed:
        return False, 0
    # Settings above a table, such as "Date, 2024-03-04", have a time too, but only two cells.
    first = next((i for i in timed if len(top[i]) >= 3), timed[0])
    if first - 1 in timed or len(top[first - 1]) < 3:
        first = timed[0]
    if first and len(top[first - 1]) >= 2 and (not spaced or _may_head(top[first - 1], top[first])):
        # A first event whose time is unreadable looks like a header, except that its labels come again.
        later = {cell for row in top[first:] if row != top[first - 1] for cell in row}
        doubtful, header, first = bool(later & set(top[first - 1])), True, first - 1
    else:
        # A title with a year in it looks like an event, except that it has words where all other rows have numbers.
        numeric = [all(has_time([cell]) for cell in row) for row in top[first:]]
        numbered = not spaced and top[first] == [str(i) for i in range(len(top[first]))]
        header, doubtful = False, numbered or (len(numeric) > 10 and not numeric[0] and all(numeric[1:]))
    if doubtful:
        raise ValueError(
            f"Line {lines[first]}, {str(top[first])[:200]}, could be a header, a title or an event. "
            f"Pass header=True, skiprows={lines[first]} or header=False, in that order."
        )
    return header, first


def _may_head(words: list[str], row: list[str]) -> bool:
    """Say whether words between spaces could name a row's cells. A row's own name has none above it."""
    return len(words) == len(row) or 3 <= len(words) == len(row) - 1


def fit_rows(
    names: list[str] | None, rows: pd.DataFrame, spaced: bool, extra_cells: str | None, doubts: Doubts
) -> tuple[list[str], pd.DataFrame]:
    """Return a name for each column ("" if it has none), and the rows with as many cells.

    `extra_cells` says which cells of a longer row have no name: the "first", or the "last".
    """
    if extra_cells not in (None, "first", "last"):
        raise ValueError(f"extra_cells= must be 'first' or 'last', not {extra_cells!r}.")
    widths = _widths(rows)
    usual = int(np.bincount(widths).argmax())
    if names is None:
        names = [""] * max(3, usual)
    elif widths.max() > len(names):
        # R writes row names, 1, 2, ... unless the rows were sorted or selected, with no name above them.
        if extra_cells == "first" or (extra_cells is None and _has_row_numbers(rows)):
            names = ["", *names]
        if spaced and usual > len(names) and (extra_cells or names[0] == "" or not rows.iloc[:, 0].is_unique):
            rows = _join_dates_and_clocks(rows, usual - len(names))
            widths = _widths(rows)
    # An unquoted separator in a label shifts the cells after it, and so does an empty cell between spaces.
    long = widths > len(names)
    short = widths < (min(len(names), np.bincount(widths).argmax()) if spaced and extra_cells != "last" else 0)
    if short.any():
        doubts.add(
            f"Expected {len(names)} cells but found {widths[short][0]} in {name_rows(rows.index[short])}. Between "
            "spaces it is not clear which are missing. If they are the last, pass extra_cells='last'. "
            "Otherwise fill them in, or check sep=, header= and skiprows=."
        )
    if long.any() and extra_cells != "last":
        one_more = int(widths.max()) == usual and (spaced or usual == len(names) + 1)
        may_be_row_names = extra_cells is None and one_more and rows.iloc[:, 0].is_unique
        doubts.add(
            f"Expected {len(names)} cells but found {widths[long][0]} in {name_rows(rows.index[long])}. "
            + "If each row starts with its own name, as R writes them, pass extra_cells='first'. " * may_be_row_names
            + "If the cells past the last column can be ignored, pass extra_cells='last'. "
            "Otherwise put quotes around cells that hold the separator, or check sep=, header= and skiprows=."
        )
        if may_be_row_names:
            doubts.refuse()  # which name goes with which column is open, so nothing more can be checked
    return names, rows[~short].reindex(columns=range(len(names)), fill_value="")


def _widths(rows: pd.DataFrame) -> np.ndarray:
    """Return how many cells each row has, up to its last filled one."""
    filled = (rows != "").to_numpy()
    return filled.shape[1] - filled[:, ::-1].argmax(axis=1)


def _has_row_numbers(rows: pd.DataFrame) -> bool:
    # The last cell of a row may be empty, but one long row among many is a stray separator.
    widths = _widths(rows)
    return content.counts_rows(rows.iloc[:, 0], first=1) and (widths == widths.max()).mean() > 0.5


def _join_dates_and_clocks(rows: pd.DataFrame, n_extra: int) -> pd.DataFrame:
    """Join again the datetimes that were split at their space, if that accounts for no more than the extra cells."""
    samples = [content.sample(rows[i]) for i in rows]
    clocks = [i for i in range(1, len(samples)) if content.are_clocks(samples[i]) and content.are_dates(samples[i - 1])]
    if len(clocks) > n_extra:
        return rows
    joined = rows.drop(columns=clocks)
    for i in clocks:
        joined[i - 1] = (rows[i - 1] + " " + rows[i]).str.strip()
    return joined.set_axis(range(joined.shape[1]), axis=1)
