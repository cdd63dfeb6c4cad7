"""Cells that list several targets, as the recipients of a message are listed."""

import ast
import re
from email.utils import getaddresses
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import refuse
from pyro_gsurv.data.labels import ADDRESS, address_or_text

_LISTS = (list, set, np.ndarray)  # a tuple is a label
_PYTHON_LIST = re.compile(r"\[(?:\s*(?:'[^']*'|\"[^\"]*\"|-?\d+)\s*,?)*\]")  # as pandas writes a list into text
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
    codes, cells = pd.factorize(targets)
    cells = cells.tolist()
    lists = [_split(cell, list_sep) if isinstance(cell, str) else [cell] for cell in cells]
    refuse(
        targets,
        np.isin(codes, [code for code, labels in enumerate(lists) if labels is None]),
        "has addresses, and words that may be names or further targets. Pass list_sep= what separates the targets, "
        "such as list_sep=';', or list_sep='' if each cell is one node.",
    )
    if all(labels == [cell] for labels, cell in zip(lists, cells, strict=True)):
        return None
    return _as_lists([lists[code] if code >= 0 else [] for code in codes], targets)


def holds_lists(cells: pd.Series) -> np.ndarray:
    """Mark the cells that are real lists."""
    if cells.dtype != object or pd.api.types.infer_dtype(cells) == "string":
        return np.zeros(len(cells), bool)
    return np.array([isinstance(cell, _LISTS) for cell in cells], bool)


def _as_lists(lists: list[Any], like: pd.Series) -> pd.Series:
    # A target that is listed twice gets the message once.
    distinct = [[label for label in dict.fromkeys(labels) if not pd.isna(label)] for labels in lists]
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
    if ADDRESS.fullmatch(cell):
        return [cell]
    if ADDRESS.search(cell):
        addresses, words = _parse_addresses(cell)
        if not words:
            return addresses
        if list_sep is None:
            return None
    if list_sep is None:
        return [cell]
    # Within an entry, words beside an address are its owner's name.
    entries = [entry.strip() for entry in cell.split(list_sep)]
    return [label for entry in entries if entry for label in _parse_addresses(entry)[0] or [entry]]


def _parse_addresses(text: str) -> tuple[list[str], list[str]]:
    """Return the addresses in a mail header, and its entries that are no address."""
    # Outlook separates addresses with semicolons, where the standard has commas.
    header = " ".join(text.replace(";", ",").split()).strip(", ")
    entries = [entry for _, entry in getaddresses([header]) if entry]
    addresses = [entry for entry in entries if ADDRESS.fullmatch(entry) and entry in header]
    # The parser joins or skips what it cannot make sense of, so its result is held against the text.
    if {*ADDRESS.findall(re.sub(r'"[^"]*"', "", header))} - {*addresses}:
        return [], [text]
    return addresses, [entry for entry in entries if entry not in addresses]


def refuse_several_sources(sources: pd.Series) -> None:
    """Refuse cells that list sources. An event has one."""
    problem = "lists several sources, but an event has one. Check source= and target=, or give each its own row."
    refuse(sources, holds_lists(sources), problem)
    if sources.dtype.kind in "OU":
        texts = [cell for cell in sources.unique().tolist() if isinstance(cell, str) and cell.count("@") > 1]
        lists = [text for text in texts if len(_parse_addresses(text)[0]) > 1 and address_or_text(text) == text]
        refuse(sources, sources.isin(lists), problem)


def refuse_unsplit_lists(targets: pd.Series, nodes: set[Any], one_mode: bool) -> None:
    """Refuse text that looks like a list of targets. `nodes` are the labels that are known to be single nodes."""
    if targets.dtype.kind not in "OU":
        return
    cells = [cell for cell in targets.unique().tolist() if isinstance(cell, str)]
    labels = {str(label) for label in [*nodes, *cells]}
    doubtful = [cell for cell in cells if cell not in nodes and address_or_text(cell) == cell]
    # Names hold commas and spaces, so a mark counts if it sets off other nodes. They hardly ever hold semicolons.
    semicolons_list = one_mode and not any(";" in str(node) for node in nodes)
    for mark in ";|, ":
        enough = all if mark == " " else any
        lists = [cell for cell in doubtful if mark in cell]
        if not (mark == ";" and semicolons_list):
            lists = [cell for cell in lists if enough(part.strip() in labels for part in cell.split(mark))]
        refuse(
            targets,
            targets.isin(lists),
            f"may list several targets. Pass list_sep={mark!r} for an event to each, "
            "or list_sep='' if each cell is one node.",
        )
