"""Node labels: their canonical order, and finding one among others."""

from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import as_column, refuse_missing, show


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
    """Return each label's position in `known`, or -1. A label that misses only by its type is an error."""
    positions = known.get_indexer(labels).astype(np.int64)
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
