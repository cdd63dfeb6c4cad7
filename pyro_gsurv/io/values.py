"""From the text of a file's cells to labels and missing values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import refuse, show
from pyro_gsurv.data.doubts import warn
from pyro_gsurv.data.labels import respellings

# What R, databases, pandas, Stata and spreadsheets write for no value.
NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "None", ".")
INTEGER = r"0|-?[1-9][0-9]{0,18}"  # written as it would be written back, so that 007 is none
_NEGATIVE = r"-\d+(?:\.0)?"
_MOST_CODES = 5  # a recorder has a few codes for nobody. More negative labels are identifiers.


def mark_missing(column: pd.Series, missing: Sequence[str] | None, is_label: bool) -> pd.Series:
    """Blank the cells that stand for no value: those in `missing`, and words like NA among numbers or times.

    If `missing` names nothing, all cells stay.
    """
    if (missing is None and column.dtype.kind not in "OU") or (missing is not None and not any(missing)):
        return column
    text = column.astype(str)
    blank = text.isin([form for word in missing or () for form in (word, f"{word}.0")])
    words = text.isin(NO_VALUE)
    if words.any() and (not is_label or text[~words & ~blank].str.fullmatch(rf"(?:{INTEGER})(?:\.0)?|").all()):
        blank |= words
    return column.astype(object).where(~blank, None) if blank.any() else column


def refuse_codes_for_nobody(sources: pd.Series, targets: pd.Series) -> None:
    """Refuse targets like -1 or NULL that never act, which are more often no node than one."""
    labels = pd.Series(targets.unique()).astype(str)
    codes = labels[labels.isin(NO_VALUE) | labels.str.fullmatch(_NEGATIVE)].tolist()
    if not 0 < len(codes) <= _MOST_CODES:
        return
    actors = pd.Series(sources.unique()).astype(str)
    if not (actors.isin(codes) | actors.str.fullmatch(_NEGATIVE)).any():
        refuse(
            targets,
            targets.astype(str).isin(codes),
            f"may stand for nobody. Pass missing={tuple(codes)} and drop_missing=True to leave out such rows, "
            "or select rows with where=. If it is a node, pass missing=''.",
        )


def refuse_line_breaks(column: pd.Series) -> None:
    """Refuse cells that a stray quote ran together. A list may be folded over lines."""
    text = column.astype(str)
    if text.str.contains("\n", regex=False).any():
        remedy = "Close its opening quote, or pass list_sep='\\n' if each line is a target."
        broken = text.str.contains(r"[^,;|\s]\s*\n") & ~text.str.contains("@", regex=False)
        refuse(text.str[:40], broken, f"runs over several lines. {remedy}")


def type_labels(ends: list[pd.Series]) -> list[pd.Series]:
    """Return columns that hold one kind of node as integers if all are written as such, and otherwise as text."""
    codes, labels = zip(*(pd.factorize(end) for end in ends), strict=True)
    texts = [pd.Series(group).astype(str) for group in labels]
    # An export that met an empty cell writes a whole column of integers as floats.
    whole = [text.str.removesuffix(".0") if text.str.endswith(".0").all() else text for text in texts]
    if all(map(_are_integers, whole)):
        texts = [text.astype(np.int64) for text in whole]
    else:
        _refuse_float_twins(ends, pd.concat(texts))
        _warn_of_near_twins(pd.concat(texts))
    return [
        text.iloc[rows].set_axis(end.index).rename(end.name) for text, rows, end in zip(texts, codes, ends, strict=True)
    ]


def _are_integers(labels: pd.Series) -> bool:
    if not labels.str.fullmatch(INTEGER).all():
        return False
    return all(abs(int(label)) < 2**63 for label in labels[labels.str.len() >= 19])


def _refuse_float_twins(ends: list[pd.Series], labels: pd.Series) -> None:
    """Refuse "12.0" beside "12". They would be two nodes."""
    floats = labels[labels.str.fullmatch(r"[0-9]+\.0")]
    if floats.empty:
        return
    twins = floats[floats.str.removesuffix(".0").isin(labels)]
    for end in ends:
        refuse(end, end.isin(twins), "also occurs without its '.0'. Write each node's label in one way.")


def _warn_of_near_twins(labels: pd.Series) -> None:
    """Warn of labels like "Ann" and "ann.". They may be typing slips, but identifiers differ in no more."""
    forms = respellings(pd.Index(labels))
    labels = (labels.map(lambda label: forms.get(label, label)) if forms else labels).drop_duplicates()
    loose = labels.str.normalize("NFKC").str.lower().str.rstrip(".")
    twins = loose.duplicated(keep=False).to_numpy()
    if twins.any():
        first, second, *_ = labels[(loose == loose[twins].iloc[0]).to_numpy()]
        warn(
            f"Labels such as {show(first)} and {show(second)} ({twins.sum():,} in all) differ "
            "only in letter case, width or a last period. They are different nodes. If they are one, write it one way."
        )
