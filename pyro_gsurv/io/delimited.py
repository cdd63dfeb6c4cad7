"""From delimited text to cells: its separator, its comments and its lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from itertools import islice

import numpy as np
import pandas as pd

from pyro_gsurv.io.header import has_time
from pyro_gsurv.io.limits import TOP, refuse_too_sparse, refuse_too_wide

SPACES = r"\s+"
_MARKS = ["\t", ";", "|", ","]  # those that cells hold least often come first
_DEFAULT_COMMENT = "#%"
_WITH_YEAR = re.compile(r".{0,30}(?:19|20)\d\d.{0,30}")
_LONGEST_CELL = 100_000  # the csv module refuses cells not much longer


def parse_separator(sep: str) -> str:
    """Return the separator that the option sep= names."""
    sep = {" ": SPACES, r"\t": "\t"}.get(sep, sep)
    if len(sep) != 1 and sep != SPACES:
        raise ValueError(f"sep= must be one character, not {sep!r}.")
    return sep


def top_rows(text: str, sep: str) -> list[list[str]]:
    """Return the cells of the first rows that are not blank. A quoted cell may span lines."""
    lines = io.StringIO(text[:_LONGEST_CELL]).readlines()
    if sep == SPACES:
        lines, sep = [" ".join(line.split()) for line in lines], " "
    rows = filter(None, csv.reader(lines, delimiter=sep, skipinitialspace=True))
    return [[cell.strip() for cell in row] for row in islice(rows, TOP)]


def _cells(line: str, sep: str) -> list[str]:
    return next(iter(top_rows(line, sep)), [])


def header_separator(text: str) -> str:
    """Return the separator in the first line, for a table that is known to start with its header."""
    first = text.lstrip().partition("\n")[0].strip()
    return next((mark for mark in _MARKS if mark in first), SPACES if " " in first else "\t")


def _without_comments(head: str, comment: str | None) -> str:
    """Return the lines that are neither blank nor marked as comments."""
    markers = _DEFAULT_COMMENT if comment is None else comment
    return "\n".join(line for line in head.split("\n") if line.strip() and line.lstrip()[0] not in markers)


def find_separator(head: str, comment: str | None) -> str:
    """Return the separator that gives most rows three cells or more. Spaces come last, as cells may hold them."""
    text = _without_comments(head, comment) or head.strip()
    if not text:
        raise ValueError("The log is empty. It needs rows with a source, a target and a time.")
    widths = {sep: np.array([len(row) for row in top_rows(text, sep)] or [0]) for sep in [*_MARKS, SPACES]}
    wide = {sep: np.mean(cells >= 3) for sep, cells in widths.items()}
    even = {sep: max(Counter(cells).values()) / len(cells) for sep, cells in widths.items()}
    best = max(_MARKS, key=lambda sep: (wide[sep], even[sep]))
    # Any sentence splits at its spaces, so they count only if the rows come out even.
    spaces = wide[SPACES] if even[SPACES] > 0.5 or len(widths[SPACES]) < TOP else 0
    sep = best if 2 * wide[best] >= spaces else SPACES
    refuse_too_wide(widths[sep].max())
    # Titles can outnumber the rows of a short table, but not of a long one.
    if wide[sep] <= (0.5 if len(widths[sep]) == TOP else 0):
        last = text.rpartition("\n")[2]
        raise ValueError(
            f"An event needs three cells (source, target, time), but the file has lines like {last[:80]!r}, "
            "which form no such table. Add the missing column, or name the separator with sep=."
        )
    return sep


def refuse_without_events(head: str, sep: str, comment: str | None) -> None:
    """Refuse a long file unless many of its first rows could be events."""
    rows = top_rows(_without_comments(head, comment), sep)
    refuse_too_wide(max(map(len, rows), default=0))
    # A layout that only time_format= can read still shows a year.
    events = [row for row in rows if len(row) >= 3 and (has_time(row) or any(map(_WITH_YEAR.fullmatch, row)))]
    # The first row may be the header, and the last may be cut off before its time.
    if 2 * len(events) < max(1, len(rows) - 2):
        raise ValueError(
            "The file does not start with a table of events: few of its first rows have three cells and a time. "
            "Name the separator with sep=, or skip what comes before the table with skiprows=."
        )


def strip_comments(text: str, sep: str, comment: str | None, is_header: Callable[[list[str]], bool]) -> str:
    """Blank out comment lines, so that line numbers stay. A header that is written as a comment is kept."""
    markers = _DEFAULT_COMMENT if comment is None else comment
    if not any(marker in text for marker in markers):
        return text
    quotes = position = 0
    event = re.compile(rf"(?m)^ *[^\s{re.escape(markers)}].*")
    next_row = event.search(text)

    def replacement(match: re.Match[str]) -> str:
        nonlocal quotes, position, next_row
        quotes += text.count('"', position, match.start())
        position = match.start()
        if quotes % 2:  # inside a quoted cell that spans lines
            return match[0]
        position, cells = match.end(), _cells(match[2], sep)
        if next_row and next_row.start() < position:
            next_row = event.search(text, position)
        if next_row and is_header(cells) and len(_cells(next_row[0], sep)) == len(cells):
            return match[2]
        if comment is None and match[2][:1].isalnum() and len(cells) >= 3 and has_time(cells):
            line = text.count("\n", 0, position) + 1
            raise ValueError(
                f"Line {line}, {match[0][:80]!r}, could be a comment or an event. Pass comment={match[1][0]!r} "
                f"to skip such lines, or comment='' if labels may start with {match[1][0]}."
            )
        return ""

    return re.sub(rf"(?m)^ *([{re.escape(markers)}]+)(.*)$", replacement, text)


def split_cells(text: str, sep: str) -> pd.DataFrame:
    """Return the cells of delimited text as stripped text, numbered by line.

    There is one column more than the first rows fill. It shows which later rows are longer, without holding them whole.
    """
    width = max(map(len, top_rows(text.lstrip("\n"), sep)), default=0)
    n_lines = text.count("\n") + (not text.endswith("\n"))
    refuse_too_sparse(n_lines, width, len(text))
    columns = range(max(width + 1, 4))
    numbers = (" " if sep == SPACES else sep).join(f'"{column}"' for column in columns)
    try:
        cells = pd.read_csv(
            io.StringIO(f"{numbers}\n{text}"),
            sep=sep,
            usecols=columns,
            index_col=False,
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
    if len(cells) < n_lines:
        heights += sum(cells[column].str.count("\n").to_numpy(np.int64) for column in cells)
    cells = pd.DataFrame({int(column): cells[column].str.strip() for column in cells})
    return cells.set_axis(pd.Index(np.cumsum(heights) - heights + 1, name="line"))
