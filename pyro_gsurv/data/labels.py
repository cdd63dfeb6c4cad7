"""Node labels: their spellings, their canonical order, and finding one among others."""

import re
import unicodedata
from email.utils import parseaddr
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import as_column, refuse_missing, show

ADDRESS = re.compile(r"(?<![^\s<,;:(])[^\s@<>,;:()\"]+@[\w-]+(?:\.[\w-]+)*")
_NAMED_ADDRESS = re.compile(rf"[^<>]*(<{ADDRESS.pattern}>)|({ADDRESS.pattern})\s+\([^()]*\)")
# The soft hyphen, the zero-width space, marks of writing direction, the word joiner and the byte-order mark.
_INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, 0xFEFF])
# Text that is its own normal form at a glance: ASCII words with single spaces, or an address in lower case.
_TIDY = r"[!-?A-~]+(?: [!-?A-~]+)*|[a-z0-9._+-]+@[a-z0-9.-]+"


def address_or_text(text: str) -> str:
    """Return the address in "Ann Ash <ann@x.test>" or "ann@x.test (Ann Ash)". Other text stays as it is."""
    named = "@" in text and _NAMED_ADDRESS.fullmatch(text.strip())
    return parseaddr(named[1] or named[2])[1] or text if named else text


def normal_form(label: Any) -> Any:
    """Return what all spellings of a label share: they print alike, or are one mail address in any letter case."""
    if not isinstance(label, str):
        return label
    text = unicodedata.normalize("NFC", label if label.isascii() else label.translate(_INVISIBLE))
    text = address_or_text(" ".join(text.split()))
    return text.lower() if "@" in text and ADDRESS.fullmatch(text) else text


def respellings(labels: pd.Index) -> dict[str, str]:
    """Return the normal form of each label that is not written in it."""
    if labels.dtype.kind not in "OU":
        return {}
    untidy = labels[~labels.astype(str).str.fullmatch(_TIDY)].tolist()
    return {label: form for label in untidy if (form := normal_form(label)) != label}


def one_spelling(*groups: pd.Index) -> list[pd.Index]:
    """Spell each node in one way across groups of labels: as it came if it came in one way, else in normal form."""
    forms = {label: form for group in groups for label, form in respellings(group).items()}
    if not forms:
        return list(groups)
    spellings: dict[Any, set[Any]] = {}
    for label in {label for group in groups for label in group.tolist()}:
        spellings.setdefault(forms.get(label, label), set()).add(address_or_text(label) if label in forms else label)
    chosen = {label: address_or_text(label) if len(spellings[form]) == 1 else form for label, form in forms.items()}
    return [group.map(lambda label: chosen.get(label, label)) for group in groups]


def as_labels(values: Any) -> pd.Index:
    """Return labels as a flat, unnamed index. Missing ones are an error."""
    column = as_column(values)
    refuse_missing(column)
    if column.dtype.kind in "iuf" and not isinstance(column.dtype, np.dtype):
        column = column.astype(column.dtype.numpy_dtype)
    return pd.Index(column, tupleize_cols=False).rename(None)


def join(first: pd.Index, second: pd.Index) -> pd.Index:
    """Concatenate labels. An empty index has no say in the type."""
    if first.empty or second.empty:
        return second if first.empty else first
    return first.append(second)


def canonical_order(labels: pd.Index) -> np.ndarray:
    """Return the permutation that sorts labels. Types that do not compare are grouped by the type's name."""
    try:
        return labels.argsort()
    except TypeError:
        keys = [(type(label).__name__, label) for label in labels]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


def find(known: pd.Index, labels: pd.Index) -> np.ndarray:
    """Return each label's position in `known`, in any spelling, or -1. Missing only by type is an error."""
    positions = known.get_indexer(labels).astype(np.int64)
    missed = np.flatnonzero(positions < 0)
    if len(missed) and len(known) and (forms := respellings(known) | respellings(labels[missed])):
        by_form = {forms.get(label, label): i for i, label in enumerate(known.tolist())}
        positions[missed] = [by_form.get(forms.get(label, label), -1) for label in labels[missed].tolist()]
    unknown = labels[positions < 0].unique()
    if len(unknown) and len(known):
        _refuse_twins(unknown, known)
        _refuse_twins(known, unknown)
    return positions


def _refuse_twins(texts: pd.Index, numbers: pd.Index) -> None:
    if texts.dtype.kind in "iuf" or numbers.inferred_type == "string":
        return
    texts = pd.Index([label for label in texts if isinstance(label, str)], dtype=object)
    values = pd.to_numeric(texts, errors="coerce")
    twins = np.flatnonzero(values.isin(numbers))
    if twins.size:
        raise ValueError(
            f"The labels {show(texts[twins[0]])} (text) and {values[twins[0]]:.15g} (a number) differ only by type. "
            "Give all node labels one type, for example with .astype(str) or .astype(int)."
        )
