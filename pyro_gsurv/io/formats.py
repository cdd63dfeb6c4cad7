"""Opening files: text, compressed or not, and the formats that a library reads."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd
from pandas.io.common import get_handle

from pyro_gsurv.data.doubts import Refusal
from pyro_gsurv.io.limits import HEAD, refuse_too_sparse, refuse_too_wide

_BYTE_ORDER_MARK = "\ufeff"
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_FIRST_RECORD = re.compile(r"\s*\[?\s*(?=\{)")


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    """Blame the file for whatever a library raises on it. A damaged file can trip a parser in any way."""
    path.stat()  # a file that is not there is the system's to report
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not text in the encoding expected ({error}). Name its encoding, such as "
            "encoding='cp1252' or encoding='utf-16'. If it is compressed, Excel, Parquet or Stata, give it the usual "
            "suffix."
        ) from error
    except (PermissionError, Refusal):
        raise
    except Exception as error:
        raise ValueError(
            f"{path.name} cannot be read as {kind} ({error}). If it is damaged or cut short, fetch or save it again."
        ) from error


def _archived_name(path: Path) -> str | None:
    """Return the name of the one file in a zip archive, or None if the path is no such archive."""
    if path.suffix.lower() != ".zip":
        return None
    with _reading(path, "a zip archive"), zipfile.ZipFile(path) as archive:
        # The Finder adds a folder __MACOSX of hidden files, and .DS_Store.
        names = [name for name in archive.namelist() if not name.endswith("/") and Path(name).name[:1] != "."]
    if len(names) != 1:
        raise ValueError(f"{path.name} holds {len(names)} files, {names[:10]}. Unpack it, and read the log alone.")
    return names[0]


def is_json(path: Path) -> bool:
    """Say whether a file, compressed or not, is named as JSON."""
    return bool(_JSON_SUFFIXES & {suffix.lower() for suffix in Path(_archived_name(path) or path).suffixes[-2:]})


def read_text(path: Path, encoding: str, size: int = -1) -> str:
    """Return a file's text, or its first `size` characters, decompressed according to its suffix."""
    name = _archived_name(path)
    with _reading(path, f"{encoding} text"), ExitStack() as stack:
        binary: IO[bytes]
        if name is None:
            binary = stack.enter_context(get_handle(path, "rb", compression="infer", is_text=False)).handle
        else:
            binary = stack.enter_context(zipfile.ZipFile(path)).open(name)
        text = stack.enter_context(io.TextIOWrapper(binary, encoding)).read(size)
        if "\0" in text:
            raise UnicodeError("it holds NUL characters")
    return text.removeprefix(_BYTE_ORDER_MARK)


def read_json(path: Path, encoding: str) -> pd.DataFrame:
    """Return a list of JSON objects, or an object on each line, as rows from 1. Numbers stay as they were typed."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda name: None)
    head = read_text(path, encoding, HEAD)
    layout = 'Save it as a list of events, or one a line, like {"source": "a", "target": "b", "time": 1}.'
    try:
        if not (start := _FIRST_RECORD.match(head)):
            raise ValueError("it does not start with an object")
        decoder.raw_decode(head, start.end())
        text = read_text(path, encoding)
        lines = [line for line in text.split("\n") if line.strip()]
        records = decoder.decode(text) if "[" in start[0] else [decoder.decode(line) for line in lines]
        if len(records) < 2 or not all(isinstance(record, dict) for record in records):
            raise ValueError("it is not a series of objects")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path.name} cannot be read as JSON events ({error}). {layout}") from error
    refuse_too_sparse(len(records), len(set().union(*records)), sum(map(len, records)))
    return pd.DataFrame(records, pd.RangeIndex(1, len(records) + 1)).fillna("")


def read_parquet(path: Path) -> pd.DataFrame:
    """Return a Parquet file's columns, with a named index as one of them."""
    from pyarrow.parquet import ParquetDataset

    with _reading(path, "Parquet"):
        dataset = ParquetDataset(path)
        refuse_too_wide(len(dataset.schema))
        # As floats, which is how pandas holds integers beside an empty cell, long ids would lose digits.
        rows = dataset.read_pandas().to_pandas(integer_object_nulls=True)
        return rows.reset_index(drop=not any(rows.index.names))


def read_stata(path: Path) -> pd.DataFrame:
    """Return a Stata file's columns, with its dates as datetimes and its value labels as text."""
    with _reading(path, "a Stata file"), pd.read_stata(path, iterator=True) as reader:
        refuse_too_wide(len(reader.variable_labels()))
        return reader.read()


def read_sheet(path: Path, sheet: str | int | None) -> pd.DataFrame:
    """Return the filled rows of a workbook's sheet as text, numbered as in the spreadsheet."""
    from openpyxl import load_workbook

    with _reading(path, "an .xlsx workbook"), path.open("rb") as file:
        book = load_workbook(file, read_only=True, data_only=True)
        names = [one.title for one in book.worksheets]
        if isinstance(sheet, int) and 0 <= sheet < len(names):
            sheet = names[sheet]
        sheets = {name: _filled_rows(book[name]) for name in names if sheet in (None, name)}
    if sheet is None:
        tables = [name for name, rows in sheets.items() if len(rows) >= 2 and max(map(len, rows.values())) >= 3]
        sheet = None if len(tables) > 1 or not names else (tables or names)[0]
    if sheet not in sheets:
        raise ValueError(f"{path.name} has the sheets {names}. Name the one with the events with sheet=.")
    rows = sheets[sheet]
    widths = [len(row) for row in rows.values()]
    width = max(widths, default=0)
    refuse_too_sparse(len(rows), width, sum(widths))
    padded = [row + [""] * (width - len(row)) for row in rows.values()]
    return pd.DataFrame(padded, pd.Index(list(rows), name="line"), dtype=str)


def _filled_rows(sheet: Any) -> dict[int, list[str]]:
    sheet.reset_dimensions()  # the size that a sheet declares includes cells that have nothing but a format
    rows = {}
    for line, cells in enumerate(sheet.iter_rows(), 1):
        width = max((cell.column for cell in cells if cell.value is not None), default=0)
        refuse_too_wide(width)
        if width:
            rows[line] = [_cell_text(cell) for cell in cells[:width]]
    return rows


def _cell_text(cell: Any) -> str:
    if cell.value is None or cell.data_type == "e":  # an error, such as #N/A
        return ""
    is_whole = isinstance(cell.value, float) and cell.value.is_integer()
    return str(int(cell.value) if is_whole else cell.value).strip()
