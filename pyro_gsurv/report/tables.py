"""Writing tables to files, with node labels exactly as they were typed.

There is no CSV output. A spreadsheet guesses the type of each CSV cell, so it runs ``=1+1`` and turns ``007`` into 7,
and every escape that stops it also changes the label for other programs. A workbook's cells carry their type.
"""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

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
