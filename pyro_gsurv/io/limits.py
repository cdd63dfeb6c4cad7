"""The limits that keep a file that is no table from taking all time and memory."""

from pyro_gsurv.data.doubts import Refusal

MAX_COLUMNS = 1_000  # several times what a log with edge features has, as JODIE's do
HEAD = 1_000_000  # characters that a text file is judged by before the rest is read
TOP = 200  # rows that a table's layout is judged by
# Short rows are padded to the longest, so a few long ones can multiply a file's size.
_MAX_PADDING = 10
_FREE_CELLS = 1_000_000  # this many take little memory, however few are filled


def refuse_too_wide(n_columns: int) -> None:
    """Refuse a table with more than `MAX_COLUMNS` columns."""
    if n_columns > MAX_COLUMNS:
        raise Refusal(
            f"The file has rows of over {MAX_COLUMNS:,} cells, which is the limit. Save only the columns that are "
            "needed, with a row for each event. If it is JSON, give it the suffix .json."
        )


def refuse_too_sparse(n_rows: int, n_columns: int, n_cells: int) -> None:
    """Refuse rows that would be mostly padding as a table. `n_cells` is at least the number that they fill."""
    refuse_too_wide(n_columns)
    if n_rows * n_columns > _FREE_CELLS + _MAX_PADDING * n_cells:
        raise Refusal(
            f"The file is not one table: few of its {n_rows:,} rows come near the {n_columns:,} cells of the longest. "
            "Save the table of events alone."
        )
