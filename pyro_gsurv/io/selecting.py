"""Selecting a table's rows by conditions such as "type == email"."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import find_missing, refuse
from pyro_gsurv.data.rows import Provenance
from pyro_gsurv.io.content import as_numbers
from pyro_gsurv.io.tables import Table
from pyro_gsurv.io.values import NO_VALUE

_CONDITION = re.compile(r"\s*([^=!<>]*[^=!<>\s])\s*(==?|!=|<=?|>=?)\s*([^=<>].*?|)\s*")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def select_rows(table: Table, where: str | Sequence[str]) -> tuple[Table, Provenance]:
    """Keep the rows that meet every condition, and say how many those are."""
    conditions = [where] if isinstance(where, str) else list(where)
    if not conditions:
        return table, ()
    keep = np.logical_and.reduce([_meets(table, condition) for condition in conditions])
    stated = " and ".join(conditions)
    if not keep.any():
        raise ValueError(f"No row has {stated!r}. Check where=. {table.list_columns()}")
    selected = ("selected", f"{keep.sum():,} of {len(keep):,} rows, where {stated}")
    return replace(table, rows=table.rows[keep]), (selected,)


def _meets(table: Table, condition: str) -> np.ndarray:
    if not (parts := _CONDITION.fullmatch(condition)):
        raise ValueError(f"{condition!r} is no condition. Write it like where='type == email' or where='rssi > -80'.")
    name, relation, value = _unquoted(parts[1]), parts[2], _unquoted(parts[3])
    try:
        column = table.column(table.position(int(name) if name.isdecimal() else name))
    except ValueError as error:
        raise ValueError(f"{error} Check where=. {table.list_columns()}") from error
    empty = find_missing(column)
    text = column.astype(str).where(~empty, "")
    number = as_numbers(pd.Series([value])).iloc[0]
    if relation in _ORDERINGS:
        if np.isnan(number):
            raise ValueError(f"{condition!r} needs a number after {relation}. For times, use start= and end=.")
        numbers = as_numbers(text)
        refuse(column, numbers.isna() & ~text.isin(["", *NO_VALUE]), f"is not a number, which {condition!r} needs.")
        return _ORDERINGS[relation](numbers, number).to_numpy(bool)
    # Text is compared as typed, because 007 is not 7. A column of floats writes 7 as 7.0.
    equal = text.isin([value, f"{value}.0"] if value.lstrip("-").isdecimal() else [value]).to_numpy(bool)
    if relation != "!=" and not equal.any():
        examples = ", ".join(repr(cell[:30]) for cell in text.unique()[:10])
        raise ValueError(f"No row has {condition!r}. Check where=. The column holds {examples}.")
    return ~equal if relation == "!=" else equal


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"`" else text
