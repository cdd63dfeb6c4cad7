"""From a file to a table of cells, with its header found and its rows numbered by line."""

import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from pyro_gsurv.data.cells import name_rows

SPACES = r"\s+"
_TOP = 200  # rows that the layout is judged by
_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?$|.*(?:\d:\d\d|\d[./-]\w+[./-]\d|\b\d{4}$)")


def read_text(path: Path, encoding: str) -> str:
    """Return a file's text, decompressed according to its suffix, with one kind of line ending."""
    try:
        with get_handle(path, "r", encoding=encoding, compression="infer") as handles:
            text = handles.handle.read()
        if "\0" in text:
            raise UnicodeError("it holds NUL characters")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text ({error}). Name its encoding, such as "
            "encoding='cp1252' or encoding='utf-16'. If it is compressed, Excel or Parquet, give it the usual suffix."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path.name} is damaged or cut short ({error}). Fetch or save it again.") from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_parquet(path: Path) -> pd.DataFrame:
    """Return a Parquet file's columns, with a named index as one of them."""
    try:
        rows = pd.read_parquet(path)
    except ValueError as error:
        raise ValueError(f"{path.name} cannot be read as Parquet ({error}). Fetch or save it again.") from error
    return rows.reset_index(drop=not any(rows.index.names))


def read_sheet(path: Path, sheet: str | int | None) -> pd.DataFrame:
    """Return the cells of a workbook's sheet as text, numbered as in the spreadsheet."""
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    except (zipfile.BadZipFile, ImportError, ValueError) as error:
        raise ValueError(f"{path.name} cannot be read as a workbook ({error}). Save it as .xlsx or .csv.") from error
    filled = [name for name, cells in sheets.items() if len(cells) >= 2 and cells.shape[1] >= 3] or list(sheets)[:1]
    if sheet is None and len(filled) == 1:
        sheet = filled[0]
    elif isinstance(sheet, int) and 0 <= sheet < len(sheets):
        sheet = list(sheets)[sheet]
    if sheet not in sheets:
        raise ValueError(f"{path.name} has the sheets {list(sheets)}. Name the one with the events with sheet=.")
    cells = sheets[sheet].map(lambda cell: "" if pd.isna(cell) else str(cell).strip())
    return cells.set_axis(pd.Index(cells.index + 1, name="line"))


def _fields(line: str, sep: str) -> list[str]:
    line, sep = (" ".join(line.split()), " ") if sep == SPACES else (line, sep)
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=sep, skipinitialspace=True), [])]


def find_separator(text: str, comment: str | None) -> str:
    """Return the separator that gives most lines three cells or more. Spaces come last, as cells may hold them."""
    lines = [line for line in text[:1_000_000].split("\n") if line.strip()]
    lines = ([line for line in lines if line.lstrip()[0] not in ("#%" if comment is None else comment)] or lines)[:_TOP]
    votes = {sep: sum(len(_fields(line, sep)) >= 3 for line in lines) for sep in ["\t", ";", "|", ",", SPACES]}
    spaces = votes.pop(SPACES)
    best = max(votes, key=votes.__getitem__)
    if votes[best] or spaces or not lines:
        return best if 2 * votes[best] >= spaces else SPACES
    raise ValueError(
        f"An event needs three cells (source, target, time), but the file has lines like {lines[-1][:80]!r}. "
        "Add the missing column, or name the separator with sep=."
    )


def strip_comments(text: str, sep: str, comment: str | None, is_header: Callable[[list[str]], bool]) -> str:
    """Blank out comment lines, so that line numbers stay. A header that is written as a comment is kept."""
    markers = "#%" if comment is None else comment
    if not markers:
        return text
    quotes = position = 0
    event = re.compile(rf"(?m)^ *[^\s{re.escape(markers)}].*")

    def replacement(match: re.Match[str]) -> str:
        nonlocal quotes, position
        quotes += text.count('"', position, match.start())
        position = match.start()
        if quotes % 2:  # inside a quoted cell that spans lines
            return match[0]
        position, cells = match.end(), _fields(match[2], sep)
        if is_header(cells) and (row := event.search(text, position)) and len(_fields(row[0], sep)) == len(cells):
            return match[2]
        if comment is None and match[2][:1].isalnum() and len(cells) >= 3 and _has_time(cells):
            line = text.count("\n", 0, position) + 1
            raise ValueError(
                f"Line {line}, {match[0][:80]!r}, could be a comment or an event. Pass comment={match[1][0]!r} "
                f"to skip such lines, or comment='' if labels may start with {match[1][0]}."
            )
        return ""

    return re.sub(rf"(?m)^ *([{re.escape(markers)}]+)(.*)$", replacement, text)


def split_cells(text: str, sep: str) -> pd.DataFrame:
    """Return the cells of delimited text as stripped text, numbered by line."""
    lines = text.split("\n", _TOP)[:_TOP]
    width = max(len(_fields(line, sep)) for line in lines) + 1
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=sep,
            names=range(max(width, 4)),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(
            f"The file is not one table ({str(error).strip()}). Close any open quote, "
            "put quotes around cells that hold the separator, or name the separator with sep=."
        ) from error
    heights = np.ones(len(cells), np.int64)
    if '"' in text and len(cells) < text.count("\n") + (not text.endswith("\n")):
        heights += sum(cells[column].str.count("\n").to_numpy(np.int64) for column in cells)
    cells = pd.DataFrame({column: cells[column].str.strip() for column in cells})
    return cells.set_axis(pd.Index(np.cumsum(heights) - heights + 1, name="line"))


def _has_time(cells: list[str]) -> bool:
    return any(_NUMBER_OR_DATE.match(cell) for cell in cells)


def split_header(
    cells: pd.DataFrame, header: bool | None, is_header: Callable[[list[str]], bool], spaced: bool
) -> tuple[list[str], pd.DataFrame]:
    """Return the column names ("" if there is none) and the rows of events, without titles and blank rows."""
    cells = cells[(cells != "").any(axis=1).to_numpy()]
    top = [[cell for cell in row if cell] for row in cells.head(_TOP).to_numpy().tolist()]
    if header is None:
        header, at = _find_header(top, is_header, spaced, cells.index)
    else:
        at = next((i for i, row in enumerate(top) if len(row) >= 3), 0) if header else 0
    rows = cells.iloc[at + header :]
    names = cells.iloc[at].tolist() if header and top else [""] * cells.shape[1]
    if header:  # files that were joined end to end repeat their header
        rows = rows[(rows != names).any(axis=1).to_numpy()]
    if rows.empty:
        raise ValueError("The log is empty. It needs rows with a source, a target and a time.")

    filled = (rows != "").to_numpy()
    widths = filled.shape[1] - filled[:, ::-1].argmax(axis=1)
    width = max(i + 1 for i, name in enumerate(names) if name) if header else max(3, int(np.bincount(widths).argmax()))
    # An unquoted separator in a label shifts the cells after it, and so does an empty cell between spaces.
    uneven = (widths > width) | (spaced & (widths < np.bincount(widths).argmax()))
    if uneven.any():
        raise ValueError(
            f"Expected {width} cells but found {widths[uneven][0]} in {name_rows(rows.index[uneven])}. Fill in empty "
            "cells, put quotes around cells that hold the separator, and name every column or none. "
            "Otherwise check sep=, header= and skiprows=."
        )
    return names[:width], rows.iloc[:, :width]


def _find_header(
    top: list[list[str]], is_header: Callable[[list[str]], bool], spaced: bool, lines: pd.Index
) -> tuple[bool, int]:
    """Return whether there is a header, and the position of the table's first row. Titles come before it."""
    # Between spaces, a sentence about the columns splits into more cells than the rows below it have.
    fits = [not spaced or len(row) <= len(top[-1]) for row in top]
    named = next((i for i, row in enumerate(top) if fits[i] and is_header(row)), None)
    if named is not None and not any(len(row) >= len(top[named]) and _has_time(row) for row in top[:named]):
        return True, named
    first = next((i for i, row in enumerate(top) if _has_time(row) and len(row) >= 2), None)
    if first is None:
        return False, 0
    if first and len(top[first - 1]) >= 2 and not (spaced and len(top[first - 1]) != len(top[first])):
        # A first event whose time is unreadable looks like a header, except that its labels come again.
        later = {cell for row in top[first:] if row != top[first - 1] for cell in row}
        doubtful, header, first = bool(later & set(top[first - 1])), True, first - 1
    else:
        # A title with a year in it looks like an event, except that it has words where all other rows have numbers.
        numeric = [all(_NUMBER_OR_DATE.match(cell) for cell in row) for row in top[first:]]
        numbered = not spaced and top[first] == [str(i) for i in range(len(top[first]))]
        header, doubtful = False, numbered or (len(numeric) > 10 and not numeric[0] and all(numeric[1:]))
    if doubtful:
        raise ValueError(
            f"Line {lines[first]}, {top[first]}, could be a header, a title or an event. "
            f"Pass header=True, skiprows={lines[first]} or header=False, in that order."
        )
    return header, first
