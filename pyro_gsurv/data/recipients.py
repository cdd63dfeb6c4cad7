"""Cells that list several targets, as the recipients of a message are listed."""

import ast
import re
from collections.abc import Iterable, Sequence
from email.utils import getaddresses
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import refuse
from pyro_gsurv.data.labels import ADDRESS, address_or_text

_LISTS = (list, set, np.ndarray)  # a tuple is a label
_ITEM = r"""(?:'[^']*'|"[^"]*"|-?\d+)"""
_PYTHON_LIST = re.compile(rf"\[(?:{_ITEM}(?:, ?{_ITEM})*)?\]")  # as pandas writes a list into text
_LIST_MARKS = r"[\[;]|(?s:@.*[\s,>]|[\s,].*@)"  # one is in every cell that is split without list_sep=
_ADDRESS_AS_NAME = re.compile(r"'[^'\s@]+@[^'\s@]+' ?(?=<)")  # Outlook's 'bob@x.test' <bob@x.test>
_EMPTY_GROUP = re.compile(r"[^@,;]*:\s*;")  # as in "undisclosed-recipients:;"


def split_targets(targets: pd.Series, list_sep: str | None) -> pd.Series | None:
    """Return each cell as a list of labels, or None if every cell is one label. A cell with none becomes missing.

    Real lists and lists of mail addresses are always split, and other text at `list_sep`. "" splits no text.
    """
    if targets.dtype.kind not in "OU":
        return None
    if holds_lists(targets).any():
        return _as_lists([list(cell) if isinstance(cell, _LISTS) else [cell] for cell in targets], targets)
    if list_sep == "":
        return None
    marks = _LIST_MARKS if list_sep is None else f"{_LIST_MARKS}|{re.escape(list_sep)}"
    lists = {cell: _split(cell, list_sep) for cell in _texts_with(targets, marks)}
    refuse(
        targets,
        targets.isin([cell for cell, labels in lists.items() if labels is None]),
        "has addresses, and words that may be names or further targets. Pass list_sep= what separates the targets, "
        "such as list_sep=';', or list_sep='' if each cell is one node.",
    )
    if all(labels == [cell] for cell, labels in lists.items()):
        return None
    return _as_lists([lists.get(cell, [cell]) for cell in targets.tolist()], targets)


def join_targets(columns: Sequence[pd.Series], list_sep: str | None) -> pd.Series:
    """Return for each row the list of its targets in all these columns, such as To and Cc."""
    listed = []
    for column in columns:
        lists = split_targets(column, list_sep)
        listed.append([[cell] for cell in column] if lists is None else [labels or [] for labels in lists])
    return _as_lists([chain(*row) for row in zip(*listed, strict=True)], columns[0])


def _texts_with(cells: pd.Series, pattern: str) -> list[str]:
    """Return the distinct cells of text in which a pattern occurs."""
    distinct = pd.Series(cells.unique())
    found = distinct[distinct.astype(str).str.contains(pattern, na=False)]
    return [cell for cell in found.tolist() if isinstance(cell, str)]


def holds_lists(cells: pd.Series) -> np.ndarray:
    """Mark the cells that are real lists."""
    if cells.dtype != object or pd.api.types.infer_dtype(cells) == "string":
        return np.zeros(len(cells), bool)
    return np.array([isinstance(cell, _LISTS) for cell in cells], bool)


def refuse_records(cells: pd.Series) -> None:
    """Refuse cells that hold records or lists of lists, as JSON and Parquet allow."""
    if cells.dtype == object and pd.api.types.infer_dtype(cells) != "string":
        items = [cell if isinstance(cell, _LISTS) else [cell] for cell in cells]
        nested = [any(isinstance(item, (dict, *_LISTS)) for item in cell) for cell in items]
        refuse(cells, nested, "is nested. Give the label or the time a column of its own.")


def _as_lists(lists: list[Any], like: pd.Series) -> pd.Series:
    # A target that is listed twice gets the message once.
    distinct = [
        [label for label in dict.fromkeys(labels) if not pd.isna(label) and str(label).strip()] for labels in lists
    ]
    return pd.Series([labels or None for labels in distinct], like.index, object, like.name)


def _split(cell: str, list_sep: str | None) -> list[Any] | None:
    """Return a cell's labels, or None if that is unclear."""
    if _PYTHON_LIST.fullmatch(cell):
        try:
            return [str(label) for label in ast.literal_eval(cell)]
        except (SyntaxError, ValueError):
            return [cell]
    if _EMPTY_GROUP.fullmatch(cell):
        return []
    if ADDRESS.search(cell):
        addresses, words = _parse_addresses(cell)
        if not words:
            return addresses
        if list_sep is None:
            return None
    if list_sep is None:
        return [cell]
    # Within an entry, words beside an address are its owner's name.
    labels = []
    for entry in map(str.strip, cell.split(None if list_sep == " " else list_sep)):
        addresses = _parse_addresses(entry)[0] if "@" in entry else []
        if ADDRESS.search(entry) and not addresses:
            return None
        labels += addresses or [entry]
    return labels


def _parse_addresses(text: str) -> tuple[list[str], list[str]]:
    """Return the addresses in a mail header, and its entries that are no address."""
    # Outlook separates addresses with semicolons, where the standard has commas.
    header = " ".join(text.replace(";", ",").split()).strip(", ")
    header = _ADDRESS_AS_NAME.sub("", header)
    entries = [entry for _, entry in getaddresses([header]) if entry]
    addresses = [entry for entry in entries if ADDRESS.fullmatch(entry) and entry in header]
    # The parser joins or skips what it cannot make sense of, so its result is held against the text.
    written = {address.lower() for address in ADDRESS.findall(re.sub(r'"[^"]*"', "", header))}
    if written - {address.lower() for address in addresses}:
        return [], [text]
    return addresses, [entry for entry in entries if entry not in addresses]


def refuse_several_sources(sources: pd.Series) -> None:
    """Refuse cells that list sources. An event has one."""
    problem = "lists several sources, but an event has one. Check source= and target=, or give each its own row."
    refuse(sources, holds_lists(sources), problem)
    if sources.dtype.kind in "OU":
        texts = _texts_with(sources, r"(?s)@.*@")
        lists = [text for text in texts if len({*_parse_addresses(text)[0]}) > 1 and address_or_text(text) == text]
        refuse(sources, sources.isin(lists), problem)


def refuse_unsplit_lists(targets: pd.Series, sources: pd.Series, declared: Iterable[Any], bipartite: bool) -> None:
    """Refuse text that looks like a list of targets. `declared` labels are single nodes, and so are sources."""
    if not (marked := _texts_with(targets, "[;|, ]")):
        return
    nodes = {str(node) for node in [*declared, *([] if bipartite else sources.unique().tolist())]}
    doubtful = [cell for cell in marked if cell not in nodes and not ADDRESS.search(cell)]
    labels = nodes | {*map(str, targets.unique().tolist())} if doubtful else nodes
    for mark in ";|, ":
        lists = [cell for cell in doubtful if mark in cell]
        # Where names may hold the mark, it counts only if it sets off other nodes.
        if lists and (mark == " " or bipartite or any(mark in node for node in nodes)):
            enough = all if mark == " " else any
            lists = [cell for cell in lists if enough(part.strip() in labels for part in cell.split(mark))]
        if lists:
            remedy = f"Pass list_sep={mark!r} for an event to each, or list_sep='' if each cell is one node."
            refuse(targets, targets.isin(lists), f"may list several targets. {remedy}")
