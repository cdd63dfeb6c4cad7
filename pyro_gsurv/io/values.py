"""From the text of a file's cells to labels, numbers and missing values."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import refuse, show
from pyro_gsurv.data.doubts import warn
from pyro_gsurv.data.labels import normal_form

# What R, databases, pandas, Stata and spreadsheets write for no value.
NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "None", ".")
INTEGER = r"0|-?[1-9][0-9]{0,18}"  # written as it would be written back, so that 007 is none
_MOST_CODES = 5  # a recorder has a few codes for nobody. More negative labels are identifiers.


def mark_missing(column: pd.Series, missing: Sequence[Any] | None, is_label: bool) -> pd.Series:
    """Blank the cells that stand for no value: those in `missing`, or by default words like NA among numbers."""
    if missing is None and column.dtype.kind not in "OU":
        return column
    words = column.astype(str).isin(NO_VALUE if missing is None else [str(word) for word in missing])
    if not words.any():
        return column
    if missing is None and is_label:
        others = column[~words].astype(str)
        if not others.str.fullmatch(rf"(?:{INTEGER})(?:\.0)?|").all():
            return column
    return column.astype(object).where(~words, None)


def refuse_codes_for_nobody(sources: pd.Series, targets: pd.Series) -> None:
    """Refuse targets like -1 or NULL that never act, which are more often no node than one."""
    labels = pd.Series(targets.unique()).astype(str)
    codes = labels[labels.isin(NO_VALUE) | labels.str.fullmatch(r"-\d+")].tolist()
    if not 0 < len(codes) <= _MOST_CODES:
        return
    actors = pd.Series(sources.unique()).astype(str)
    if not (actors.isin(codes) | actors.str.fullmatch(r"-\d+")).any():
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
        broken = text.str.contains(r"[^,;|\s]\s*\n") & ~text.str.contains("@", regex=False)
        refuse(text.str[:40], broken, "runs over several lines. Close its opening quote.")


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
    twins = floats[floats.str.removesuffix(".0").isin(labels)]
    for end in ends if len(twins) else []:
        refuse(end, end.isin(twins), "also occurs without its '.0'. Write each node's label in one way.")


def _warn_of_near_twins(labels: pd.Series) -> None:
    """Warn of labels like "Ann" and "ann.". They may be typing slips, but identifiers differ in no more."""
    groups: dict[str, list[str]] = {}
    for form in dict.fromkeys(map(normal_form, labels.tolist())):
        groups.setdefault(unicodedata.normalize("NFKC", form).casefold().rstrip("."), []).append(form)
    if twins := [group for group in groups.values() if len(group) > 1]:
        warn(
            f"Labels such as {show(twins[0][0])} and {show(twins[0][1])} ({sum(map(len, twins)):,} in all) differ "
            "only in letter case, width or a last period. They are different nodes. If they are one, write it one way."
        )


def plain_numbers(text: pd.Series, decimal: str | None, european: bool) -> pd.Series:
    """Rewrite numbers with a decimal point and no grouping. Other text is left for the date parser."""
    if text.str.fullmatch(r"-?\d+").all():
        return text
    refuse(
        text,
        text.str.fullmatch(r"\d[.,]\d{1,5}E\+(?:09|1\d)"),
        "was rounded to six digits by a spreadsheet. Format the column as whole numbers, and save it again.",
    )
    readings = {}
    for mark in decimal or ".,":
        group = "[ '\u2019\u00a0\u202f" + (",]" if mark == "." else ".]")
        fits = text.str.fullmatch(rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?")
        readings[mark] = fits, text.str.replace(group, "", regex=True).str.replace(mark, ".")
    best = max(readings, key=lambda mark: readings[mark][0].sum())
    fits, plain = readings[best]
    if fits.mean() < 0.5:
        return text
    refuse(text, ~fits, f"cannot be read as a time: the others are numbers with decimal={best!r}. Correct it.")
    # 1.234 is a fraction unless the file has semicolons, which suggest a locale that groups digits with points.
    if len(readings) == 2 and readings[","][0].all() and best == "." and (european or text.str.contains(",").any()):
        refuse(
            text,
            plain != readings[","][1],
            "could have a decimal or a thousands mark. Pass decimal='.' or decimal=','.",
        )
    return plain
