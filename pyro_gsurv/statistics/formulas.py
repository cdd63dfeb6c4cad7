"""The syntax of formulas: terms by formulaic, and each factor by Python's own parser. Nothing in one is ever run."""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

MAX_LENGTH = 10_000  # characters, which is hundreds of terms
MAX_CROSSINGS, MAX_POWER = 10, 3  # of * and **, which multiply the terms before they can be counted


class Factor(NamedTuple):
    text: str  # as it was written
    tree: ast.expr


def parse(formula: Any) -> tuple[tuple[Factor, ...], ...]:
    """The terms in their written order, each as the factors that it multiplies. The intercept is not among them."""
    if not isinstance(formula, str):
        raise TypeError(f"A formula is text such as 'inertia + reciprocity', not a {type(formula).__name__}.")
    if len(formula) > MAX_LENGTH:
        raise ValueError(f"The formula has {len(formula):,} characters, and the limit is {MAX_LENGTH:,}.")
    return _parse(formula.strip().removeprefix("~").strip())


@lru_cache
def _parse(formula: str) -> tuple[tuple[Factor, ...], ...]:
    import formulaic  # it takes a tenth of a second
    from formulaic.parser.algos import tokenize

    try:
        _refuse_explosion(formula, list(tokenize(formula)))
        terms = formulaic.Formula(formula, _ordering="none") if formula else None
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula {formula!r} cannot be read: {str(error).splitlines()[0]}") from error
    if terms is None:
        return ()
    if not isinstance(terms, formulaic.SimpleFormula):
        raise ValueError(f"The formula {formula!r} must be one sum of terms, with no ~ or | in it.")
    if "1" not in map(str, terms):
        raise ValueError(f"The formula {formula!r} removes the intercept. A rate needs one, and a choice has none.")
    return tuple(tuple(_factor(formula, factor) for factor in term.factors) for term in terms if str(term) != "1")


def _refuse_explosion(formula: str, tokens: list[Any]) -> None:
    operators = [token.token for token in tokens if token.kind.name == "OPERATOR"]
    powers = [after.token for token, after in pairwise(tokens) if token.token in ("**", "^")]
    if sum(map(operators.count, ("*", "**", "^"))) > MAX_CROSSINGS or any(
        x.isdecimal() and int(x) > MAX_POWER for x in powers
    ):
        raise ValueError(
            f"The formula {formula!r} may have at most {MAX_CROSSINGS} of * and **, and powers up to {MAX_POWER}. "
            "Write interactions with a colon, and arithmetic inside I()."
        )


def _factor(formula: str, factor: Any) -> Factor:
    if factor.eval_method.name == "LOOKUP":
        return Factor(factor.expr, ast.Name(factor.expr))
    first, last = factor.token.source_loc
    text = factor.expr if formula[first] in "{`" else formula[first : last + 1]
    quoted = re.sub(r"`([^`]*)`", lambda match: repr(match[1]), factor.expr)
    return Factor(text, ast.parse(quoted, mode="eval").body)
