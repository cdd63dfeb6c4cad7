"""What a column seems to hold, judged by a sample of its cells."""

import numpy as np
import pandas as pd

CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AaPp][Mm])?\s*(?:Z|UTC|[+-][\d:]+)?"
DATE = (
    r"(?i)\d{4}[./-]\d\d?[./-]\d|\b\d\d?[./-]\w{1,3}[./-]\d\d|\d.? [a-z]{3,9},? \d{4}|[a-z]{3}\.? \d.{0,30} \d{4}"
    r"|^\d\d?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\d\d"
)
_SAMPLE = 2_000  # cells, which fix a share to within a few percent
LONGEST_TIME = 60  # characters. A longer cell is prose, even if it mentions a date.


def sample(column: pd.Series) -> pd.Series:
    """Return filled cells from all over a column, as text."""
    cells = column.iloc[:: max(1, len(column) // _SAMPLE)].dropna().astype(str)
    return cells[cells != ""]


def are_dates(cells: pd.Series) -> bool:
    """Say whether most cells are dates, with or without a time of day."""
    return bool(len(cells) and cells.str[:LONGEST_TIME].str.contains(DATE).mean() > 0.5)


def are_clocks(cells: pd.Series) -> bool:
    """Say whether most cells are a time of day alone."""
    return bool(len(cells) and cells.str.fullmatch(CLOCK).mean() > 0.5)


def have_clocks(cells: pd.Series) -> bool:
    """Say whether most cells show a time of day other than midnight, at which a spreadsheet stores a date."""
    shown = cells.str.contains(r"\d:\d\d") & ~cells.str.contains(r"[ T]00:00(?::00)?(?:$|[Z+-])")
    return bool(len(cells) and shown.mean() > 0.5)


def as_numbers(cells: pd.Series) -> pd.Series:
    """Return cells as floats, with either decimal mark. Other text becomes NaN."""
    return pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce").astype(np.float64)


def numbers(cells: pd.Series) -> np.ndarray | None:
    """Return the cells that are finite numbers, if most are."""
    values = as_numbers(cells).to_numpy()
    values = values[np.isfinite(values)]
    return values if len(values) > len(cells) / 2 else None


def are_unix_times(cells: pd.Series) -> bool:
    """Say whether cells could be Unix times between 1973 and 2096, in seconds or a finer unit."""
    values = numbers(cells)
    if values is None:
        return False
    return any(((values > 1e8 * scale) & (values < 4e9 * scale)).mean() > 0.9 for scale in (1, 1e3, 1e6, 1e9))


def counts_rows(column: pd.Series, first: int) -> bool:
    """Say whether a column numbers its rows, from `first`."""
    head = column.iloc[:_SAMPLE].astype(str).tolist()
    return head == [str(first + i) for i in range(len(head))]
