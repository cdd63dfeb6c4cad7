"""From a file of any format to a table, with its header found and its rows numbered by line."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import as_column, show
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.io import delimited, formats
from pyro_gsurv.io.header import fit_rows, split_header
from pyro_gsurv.io.limits import HEAD

_TYPED_FORMATS = {".parquet": formats.read_parquet, ".pq": formats.read_parquet, ".dta": formats.read_stata}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_LISTED_COLUMNS = 30  # as many as a message can show


@dataclass(frozen=True)
class Layout:
    """How a table lies in its file. `read_events` explains the options.

    `plain` says that the file starts with its header, which may have any number of names, and has no comments.
    """

    sep: str | None = None
    header: bool | None = None
    skiprows: int = 0
    comment: str | None = None
    encoding: str = "utf-8"
    sheet: str | int | None = None
    extra_cells: str | None = None
    plain: bool = False


PLAIN = Layout(header=True, comment="", sheet=0, plain=True)


@dataclass(frozen=True)
class Table:
    """The rows of a file.

    Attributes
    ----------
    names : one for each column, "" if it has none.
    rows : text, in which an empty cell is "", unless `typed`. Columns are found by position.
    typed : whether the format has types of its own.
    sep, first_line : those of delimited text.
    """

    names: list[Any]
    rows: pd.DataFrame
    typed: bool = False
    sep: str | None = None
    first_line: str = ""

    def title(self, position: int) -> Any:
        """Return what picks out a column: its name, or its position if the name does not."""
        name = self.names[position]
        return name if name != "" and self.names.count(name) == 1 else position

    def column(self, position: int) -> pd.Series:
        """Return a column, named by its title."""
        return as_column(self.rows.iloc[:, position]).rename(self.title(position))

    def position(self, choice: Any) -> int:
        """Return the position of the column with this name, in any letter case, or at this position."""
        if isinstance(choice, int | np.integer):
            matches = [int(choice) % len(self.names)] if -len(self.names) <= choice < len(self.names) else []
        else:
            wanted = str(choice).strip().casefold()
            matches = [i for i, name in enumerate(self.names) if name == choice]
            matches = matches or [i for i, name in enumerate(self.names) if str(name).strip().casefold() == wanted]
        if len(matches) != 1:
            raise ValueError(f"There is {'more than one' if matches else 'no'} column {show(choice)}.")
        return matches[0]

    def list_columns(self) -> str:
        """Show the columns, so that the user can choose among them."""
        columns = "; ".join(
            f"{i}: {f'{show(name)[:60]}, ' if name != '' else ''}like {show(str(self.rows.iloc[0, i])[:30])}"
            for i, name in enumerate(self.names[:_LISTED_COLUMNS])
        )
        return f"The columns are {columns}."


def read_table(
    path: Path, layout: Layout, doubts: Doubts, is_header: Callable[[list[str]], bool] = lambda cells: False
) -> Table:
    """Read the table in a file, in the format that its suffix names. It may have no rows."""
    suffix = path.suffix.lower()
    if suffix in _TYPED_FORMATS:
        rows = _TYPED_FORMATS[suffix](path)
        return Table(list(rows.columns), rows, typed=True)
    if formats.is_json(path):
        rows = formats.read_json(path, layout.encoding)
        return Table(list(rows.columns), rows)
    sep, first_line = None, ""
    if suffix in _WORKBOOKS:
        cells = formats.read_sheet(path, layout.sheet)
        cells = cells[cells.index > layout.skiprows]
    else:
        cells, sep, first_line = _read_delimited(path, layout, is_header)
    spaced = sep == delimited.SPACES
    names, rows = split_header(cells, layout.header, is_header, spaced, fewest_names=1 if layout.plain else 3)
    if rows.empty:
        return Table(names or [], rows)
    names, rows = fit_rows(names, rows, spaced, layout.extra_cells, doubts)
    return Table(names, rows, sep=sep, first_line=first_line)


def _read_delimited(
    path: Path, layout: Layout, is_header: Callable[[list[str]], bool]
) -> tuple[pd.DataFrame, str, str]:
    """Return the cells, the separator and the first line. A long file is judged by its head before it is read."""
    head = formats.read_text(path, layout.encoding, HEAD)
    text = _skip_lines(head, layout.skiprows)
    if layout.sep is not None:
        sep = delimited.parse_separator(layout.sep)
    elif layout.plain:
        sep = delimited.header_separator(text)
    else:
        sep = delimited.find_separator(text, layout.comment)
    if len(head) >= HEAD - 1:  # a byte-order mark takes one character
        if layout.sep is None and not layout.plain:
            delimited.refuse_without_events(text, sep, layout.comment)
        text = _skip_lines(formats.read_text(path, layout.encoding), layout.skiprows)
    text = delimited.strip_comments(text, sep, layout.comment, is_header)
    return delimited.split_cells(text, sep), sep, head.partition("\n")[0]


def _skip_lines(text: str, n: int) -> str:
    """Blank out the first lines, so that line numbers stay."""
    *skipped, rest = text.split("\n", n)
    return "\n" * len(skipped) + (rest if len(skipped) == n else "")
