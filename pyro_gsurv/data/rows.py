"""From the rows of a log to one event a row, with no empty cell."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import as_column, as_integers_if_whole, find_missing, place, show
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.data.recipients import refuse_records, refuse_several_sources, refuse_unsplit_lists, split_targets

Provenance = tuple[tuple[str, str], ...]
_UNUSED_SHOWN = 10  # names of unused columns that fit on a printed line


def one_event_a_row(
    columns: dict[str, pd.Series],
    doubts: Doubts,
    *,
    list_sep: str | None = None,
    drop_missing: bool = False,
    bipartite: bool = False,
    declared: Iterable[Any] = (),
) -> tuple[dict[str, pd.Series], Provenance]:
    """Leave out rows with an empty cell, and repeat a row for each of its targets. Also return what was done.

    `columns` are by role, and may lack some. `declared` are labels that are known to be single nodes.
    """
    for column in columns.values():
        refuse_records(column)
    lists = None
    if "target" in columns:
        with doubts.noting():
            lists = split_targets(columns["target"], list_sep)
    if lists is not None:
        columns = columns | {"target": lists}
    columns, provenance = _without_missing(columns, drop_missing, doubts)
    if lists is not None:
        columns, expanded = _row_per_target(columns)
        provenance += expanded
    if "source" in columns:
        refuse_several_sources(columns["source"])
    if list_sep is None and {"source", "target"} <= set(columns) and columns["target"].dtype.kind in "OU":
        with doubts.noting():
            refuse_unsplit_lists(columns["target"], columns["source"], declared, bipartite)
    return columns, provenance


def describe_columns(read: dict[str, list[Any]], unused: Sequence[Any] = ()) -> Provenance:
    """Say which columns were read in each role, and which were not."""
    text = ", ".join(f"{role} = {' + '.join(map(show, names))}" for role, names in read.items())
    if unused:
        more = f" and {len(unused) - _UNUSED_SHOWN:,} more" if len(unused) > _UNUSED_SHOWN else ""
        text += f"; unused: {', '.join(map(show, unused[:_UNUSED_SHOWN]))}{more}"
    return (("columns", text),)


def _without_missing(
    columns: dict[str, pd.Series], drop_missing: bool, doubts: Doubts
) -> tuple[dict[str, pd.Series], Provenance]:
    empty = {role: find_missing(column) for role, column in columns.items()}
    incomplete = np.logical_or.reduce(list(empty.values()))
    if not incomplete.any():
        return columns, ()
    places = ", and".join(place(columns[role], cells) for role, cells in empty.items() if cells.any())
    if incomplete.all():
        doubts.add(f"Every row has an empty cell: a value is missing{places}. Check source=, target= and time=.")
    elif not drop_missing:
        doubts.add(f"A value is missing{places}. Pass drop_missing=True to leave out such rows, or fill them in.")
    kept = {role: as_column(column[~incomplete]) for role, column in columns.items()}
    # An empty cell makes pandas store a column of integers as floats.
    kept |= {role: as_integers_if_whole(kept[role]) for role in kept if empty[role].any()}
    return kept, (("dropped", f"{incomplete.sum():,} of {len(incomplete):,} rows, for an empty cell"),)


def _row_per_target(columns: dict[str, pd.Series]) -> tuple[dict[str, pd.Series], Provenance]:
    sizes = columns["target"].map(len).to_numpy(np.int64)
    rows = np.repeat(np.arange(len(sizes)), sizes)
    repeated = {role: column.iloc[rows] for role, column in columns.items()}
    repeated["target"] = as_column(columns["target"].explode())
    several = sizes[sizes > 1]
    note = ("lists", f"several targets in {len(several):,} of {len(sizes):,} rows, each read as an event")
    return repeated, (note,) if len(several) else ()
