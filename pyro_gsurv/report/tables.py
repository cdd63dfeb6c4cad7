"""Tables in files, with node labels exactly as they were typed.

There is no CSV output. A spreadsheet guesses the type of each CSV cell, so it runs ``=1+1`` and turns ``007`` into 7,
and every escape that stops it also changes the label for other programs. A workbook's cells carry their type.
"""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import RiskSet
from pyro_gsurv.data.cells import refuse_missing
from pyro_gsurv.io import tables

SUFFIXES = (".xlsx", ".parquet")
LABELS = ("source", "target", "node")
SHEET_ROWS = 1_048_575
# What XML cannot hold, and text that a spreadsheet would take for the escape of such a character.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write(path: Path, name: str, table: pd.DataFrame) -> None:
    """Write one table, in the format that the path's suffix names."""
    if path.suffix.lower() == ".xlsx":
        write_workbook(path, {name: table})
        return
    # A bipartite log may have numbers on one side and text on the other, which no Parquet column can hold.
    mixed = [key for key in LABELS if key in table and pd.api.types.infer_dtype(table[key]).startswith("mixed")]
    table.astype(dict.fromkeys(mixed, str)).to_parquet(path, index=False)


def write_workbook(path: Path, sheets: Mapping[str, pd.DataFrame]) -> None:
    """Write a sheet per table. Labels, datetimes and integers of over 15 digits are text cells."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    def cell(value: Any, is_label: bool) -> Any:
        if not is_label and isinstance(value, float) and not math.isinf(value):
            return None if math.isnan(value) else value
        if not is_label and isinstance(value, int) and abs(value) < 10**15:
            return value
        words = value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)
        text = WriteOnlyCell(sheet, _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", words))
        text.data_type, text.number_format = "s", "@"  # the format keeps it text after someone edits the cell
        return text

    if (longest := max(map(len, sheets.values()))) > SHEET_ROWS:
        raise ValueError(f"A sheet holds {SHEET_ROWS:,} rows, and this table has {longest:,}. Write a .parquet file.")
    book = Workbook(write_only=True)
    for name, table in sheets.items():
        sheet, labels = book.create_sheet(name), [column in LABELS for column in table]
        sheet.freeze_panes = "A2"
        for i, column in enumerate(table, 1):
            width = max(len(str(value)) for value in [column, *table[column].head(50)])
            sheet.column_dimensions[get_column_letter(i)].width = min(width + 2, 60)
        sheet.append([cell(column, True) for column in table])
        for row in table.itertuples(index=False):
            sheet.append([cell(value, is_label) for value, is_label in zip(row, labels, strict=True)])
    book.save(path)


def read(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
    """Read these columns, by name in any letter case, keeping every row in its order. Only Parquet keeps types."""
    if path.suffix.lower() in (".parquet", ".pq"):
        table = tables.read_parquet(path)
    else:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            cells = tables.read_sheet(path, 0)
        else:
            text = tables.read_text(path, "utf-8")
            first = text.lstrip().partition("\n")[0]
            sep = next((mark for mark in "\t;|," if mark in first), tables.SPACES if " " in first.strip() else ",")
            cells = tables.split_cells(text, sep)
        cells = cells[(cells != "").any(axis=1)]
        if cells.empty:
            raise ValueError(f"{path.name} is empty. It needs a header with {', '.join(columns)}, and rows.")
        table = cells.iloc[1:].set_axis(cells.iloc[0], axis=1)
    table = table.rename(columns=lambda name: str(name).strip().casefold())
    for name in columns:
        if list(table).count(name) != 1:
            raise ValueError(f"{path.name} needs one column called {name!r}, but its header has {list(table)}.")
    if table.empty:
        raise ValueError(f"{path.name} has no rows below its header.")
    return table[[*columns, *(name for name in optional if name in table)]].rename_axis(columns=None)


def as_labels(cells: pd.Series, risk: RiskSet, side: int) -> pd.Series:
    """Give cells the type that the log's labels have on this side, so that 12 in one file is 12 in the other."""
    refuse_missing(cells)
    known = risk.labels[risk.side == side] if risk.bipartite else risk.labels
    kind = pd.api.types.infer_dtype(known)
    if kind == "string":
        return cells.astype(str)
    if kind == "integer" and pd.api.types.infer_dtype(cells) == "string":
        return cells.map(lambda cell: int(cell) if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", cell) else cell)
    return cells


def number_or_text(text: Any) -> Any:
    """Read text as an integer or a finite float if it spells one."""
    if isinstance(text, str):
        for kind in (int, float):
            try:
                if np.isfinite(float(text)):
                    return kind(text)
            except ValueError:
                continue
    return text
