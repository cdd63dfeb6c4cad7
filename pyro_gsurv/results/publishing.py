"""Effects as a table for a paper. Users' labels stay text."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pandas as pd

_LATEX = {symbol: f"\\{symbol}" for symbol in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # either would belong to the end of the row before
    "*": "{*}",
}
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|$~&@^!#]")


def of_terms(table: pd.DataFrame, terms: str | Sequence[str] | None) -> pd.DataFrame:
    """The rows of these terms, in the order given."""
    if terms is None:
        return table
    wanted, known = [terms] if isinstance(terms, str) else list(dict.fromkeys(terms)), table["term"].unique().tolist()
    if not wanted or not set(wanted) <= set(known):
        raise ValueError(f"terms must be some of {known}, not {terms!r}.")
    return pd.concat([table[table["term"] == term] for term in wanted], ignore_index=True)


def _latex(head: list[str], rows: list[list[str]]) -> list[str]:
    def line(texts: list[str], numbers: list[str]) -> str:
        cells = [text.translate(str.maketrans(_LATEX)) for text in texts] + [f"${number}$" for number in numbers]
        return " & ".join(cells) + r" \\"

    body = [line(row[:2], row[2:]) for row in rows]
    opening = rf"\begin{{tabular}}{{ll{'r' * (len(head) - 2)}}}"
    return [opening, r"\hline", line(head, []), r"\hline", *body, r"\hline", r"\end{tabular}"]


def _markdown(head: list[str], rows: list[list[str]]) -> list[str]:
    body = [[*(_MARKDOWN.sub(r"\\\g<0>", text) for text in row[:2]), *row[2:]] for row in rows]
    return [f"| {' | '.join(cells)} |" for cells in (head, ["---"] * 2 + ["---:"] * (len(head) - 2), *body)]


FORMATS = {"latex": _latex, "markdown": _markdown}


def _number(value: float, spread: float) -> str:
    """To two decimals, or more until the spread has two digits. So a small effect per unit is not printed as 0."""
    decimals = max(2, 1 - int(f"{spread:e}".split("e")[1]))
    return f"{value:z.{decimals}f}"


def effects_table(effects: pd.DataFrame, format: str, level: float) -> str:
    if format not in FORMATS:
        raise ValueError(f"format must be 'latex' or 'markdown', not {format!r}.")
    if effects.empty:
        raise ValueError("This model has no features or covariates, and so no effect to list.")
    has_intervals, rows = effects["sd"].notna().all(), []
    for row in effects.to_dict("records"):
        spread = row["sd"] if has_intervals else row["mean"]
        mean, sd, low, high, ratio = (_number(row[name], spread) for name in ("mean", "sd", "low", "high", "ratio"))
        texts = [" ".join(str(row[name]).split()) for name in ("term", "effect")]
        rows.append([*texts, mean, *([sd, f"[{low}, {high}]"] if has_intervals else []), ratio])
    numbers = ["Mean", "SD", f"{100 * level:g}% interval"] if has_intervals else ["Estimate"]
    return "\n".join(FORMATS[format](["Term", "Effect", *numbers, "Ratio"], rows)) + "\n"
