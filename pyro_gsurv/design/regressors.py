"""What a formula means in a design: its regressors, each as a program in postfix order."""

from __future__ import annotations

import ast
import difflib
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

from pyro_gsurv.design.context import Context
from pyro_gsurv.kernels.current.codes import SOURCE, TARGET, Op, Reads
from pyro_gsurv.statistics.columns import Column
from pyro_gsurv.statistics.covariates import MAX_COLUMNS
from pyro_gsurv.statistics.current import KINDS, RECENCIES, Current, Layer
from pyro_gsurv.statistics.formulas import Factor, parse

DYAD, NODE, CHOICE = "dyad", "node", "choice"
"""What a formula is about: a dyad's rate, a node's rate, or a node's choice among its partners."""

TRANSFORMS = {"log": Op.LOG, "log1p": Op.LOG1P, "sqrt": Op.SQRT, "exp": Op.EXP, "abs": Op.ABS}
PAIRWISE = {"min": Op.MIN, "max": Op.MAX}
ARITHMETIC: dict[type, Op] = {
    ast.Add: Op.ADD,
    ast.Sub: Op.SUBTRACT,
    ast.Mult: Op.MULTIPLY,
    ast.Div: Op.DIVIDE,
    ast.Pow: Op.POWER,
}
COMPARISONS: dict[type, tuple[Op, bool]] = {  # and whether the operands are swapped
    ast.Lt: (Op.LESS, False),
    ast.Gt: (Op.LESS, True),
    ast.LtE: (Op.AT_MOST, False),
    ast.GtE: (Op.AT_MOST, True),
    ast.Eq: (Op.EQUAL, False),
}
COVARIATES = ("sender", "receiver", "same", "difference", "categories")
ENDS = {"sender": SOURCE, "receiver": TARGET}
OPTIONS = ("half_life", "window", "count", "relation", "type")
RECENCY_HALF_LIFE = "medium"  # of the design, for a recency that is given no length
INCLUSIVE = 1 + 1e-9  # an event exactly a window ago counts, however its time was rounded

Program = tuple[Current | Column | float | Op, ...]


class Regressor(NamedTuple):
    label: str
    program: Program

    @property
    def statistics(self) -> list[Current]:
        return [item for item in self.program if isinstance(item, Current)]

    @property
    def ends(self) -> set[int]:
        """The ends of a dyad that it depends on."""
        found = {end for statistic in self.statistics for end in statistic.ends}
        for column in [item for item in self.program if not isinstance(item, Current | Op | float)]:
            if not column.of_network:
                found |= {SOURCE, TARGET} if column.role is None else {column.role}
        return found


Regressors = tuple[Regressor, ...]


def half_lives(regressors: Regressors) -> list[float]:
    return sorted({one.half_life for regressor in regressors for one in regressor.statistics} - {math.inf})


def regressors_of(formula: str, about: str, context: Context, is_integrated: bool = False) -> Regressors:
    """One for each term, or for each of its categories. A formula that `is_integrated` over time must be smooth."""
    key = formula, about, context.risk.kind, is_integrated
    return context.design.memo(key, lambda: _Binder(about, context, is_integrated).regressors(formula))


class _Binder:
    def __init__(self, about: str, context: Context, is_integrated: bool) -> None:
        self.about = about
        self.design = context.design
        self.network = context.risk.kind
        self.is_integrated = is_integrated
        self.text = ""  # of the factor in hand

    def regressors(self, formula: str) -> Regressors:
        found: list[Regressor] = []
        for term in parse(formula):
            factors = [self._levels(factor) for factor in term]
            if len(found) + math.prod(map(len, factors)) > MAX_COLUMNS:
                raise ValueError(f"The formula has over {MAX_COLUMNS} effects. Drop terms, or merge rare categories.")
            for levels in itertools.product(*factors):
                labels, programs = zip(*levels, strict=True)
                found.append(Regressor(":".join(labels), sum(programs, ()) + (Op.MULTIPLY,) * (len(levels) - 1)))
                self._require_suitable(found[-1])
        return tuple(found)

    def _refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"The formula's term {self.text!r} {problem}")

    def _require_suitable(self, regressor: Regressor) -> None:
        self.text = regressor.label
        if self.about == NODE and TARGET in regressor.ends:
            self._refuse("depends on the receiver, so it cannot be in a node's rate. Put it in choice=.")
        if self.about == CHOICE and TARGET not in regressor.ends and self.network != "undirected":
            self._refuse("is the same for every receiver, so it cannot be in a choice. Put it in rate=.")

    def _levels(self, factor: Factor) -> list[Regressor]:
        self.text = factor.text
        name = covariate_name(factor.tree)
        levels = [one for one in self.design.covariates if one.name.startswith(f"{name}: ")] if name else []
        if not levels:
            return [Regressor(factor.text, self._program(factor.tree, None))]
        names = (one.effect if one.effect.startswith(one.name) else one.name for one in levels)
        return [
            Regressor(factor.text + text.removeprefix(name or ""), (one,))
            for text, one in zip(names, levels, strict=True)
        ]

    def _program(self, tree: ast.expr, end: int | None) -> Program:
        """`end` is set inside ``sender()`` or ``receiver()``."""
        if (covariate := self._covariate(tree)) is not None:
            return covariate
        match tree:
            case ast.Constant(int() | float() as number):
                return (float(number),)
            case ast.UnaryOp(ast.USub(), operand):
                return 0.0, *self._program(operand, end), Op.SUBTRACT
            case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC:
                return *self._program(left, end), *self._program(right, end), ARITHMETIC[type(operator)]
            case ast.Compare(left, [operator], [right]) if type(operator) in COMPARISONS:
                return self._comparison(self._program(left, end), self._program(right, end), type(operator))
            case ast.Name(name) | ast.Call(ast.Name(name)) if name in KINDS:
                return (self._statistic(name, tree, end),)
            case ast.Call(ast.Name("I"), [operand], []):
                return self._program(operand, end)
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), [operand], []) if name in TRANSFORMS:
                return *self._program(operand, end), TRANSFORMS[name]
            case ast.Call(ast.Name(name), [first, second], []) if name in PAIRWISE:
                return *self._program(first, end), *self._program(second, end), PAIRWISE[name]
            case ast.Call(ast.Name(name), [operand], []) if name in ENDS and has_statistic(operand):
                return self._program(operand, ENDS[name])
        self._refuse_unknown(tree)

    def _comparison(self, left: Program, right: Program, operator: type) -> Program:
        if self.is_integrated and half_lives((Regressor("", left + right),)):
            self._refuse("would jump at times that no event marks, as its statistic decays. Use window= in it.")
        op, is_swapped = COMPARISONS[operator]
        return (*right, *left, op) if is_swapped else (*left, *right, op)

    def _covariate(self, tree: ast.expr) -> Program | None:
        """In the user's own numbers."""
        name = covariate_name(tree)
        levels = [one for one in self.design.covariates if one.name == name or one.name.startswith(f"{name}: ")]
        if not levels:
            return None
        if name in KINDS:
            self._refuse("names both a statistic and a covariate. Rename the covariate.")
        if len(levels) > 1:
            self._refuse(f"computes with {name}, which has several categories. Use it alone, or in an interaction.")
        (column,) = levels
        has_two_ends = self.network == "undirected" and self.about != NODE and not column.of_network
        return (column, column.center * (1 + has_two_ends), Op.ADD) if column.center else (column,)

    def _statistic(self, name: str, tree: ast.expr, end: int | None) -> Current:
        kind = KINDS[name]
        if self.network not in kind.networks:
            usable = ", ".join(other for other in KINDS if self.network in KINDS[other].networks)
            self._refuse(f"has no meaning in a network that is {self.network}. Choose from {usable}.")
        if self.network == "undirected" and self.about == DYAD and (end is not None or kind.code == Reads.RANK):
            self._refuse("takes one end of a dyad as its sender, and an undirected one has none. Use gs.DyNAM.")
        if end is not None and kind.end is None:
            self._refuse(f"reads {name} at one node, but that does not describe a node.")
        usual = {NODE: SOURCE, CHOICE: TARGET, DYAD: kind.end or SOURCE}[self.about]
        return Current(name, self._layer(name, self._options(tree)), usual if end is None else end)

    def _options(self, tree: ast.expr) -> dict[str, Any]:
        if not isinstance(tree, ast.Call):
            return {}
        if tree.args:
            self._refuse("has an option without a name. Write it like half_life='7D' or window='1h'.")
        options = {}
        for keyword in tree.keywords:
            if keyword.arg not in OPTIONS:
                self._refuse(f"has the unknown option {keyword.arg}. {_suggest(str(keyword.arg), OPTIONS)}")
            if keyword.arg == "type" and isinstance(keyword.value, ast.List | ast.Tuple):
                options["type"] = [self._value("type", item) for item in keyword.value.elts]
            else:
                options[keyword.arg] = self._value(keyword.arg, keyword.value)
        return options

    def _value(self, option: str, tree: ast.expr) -> Any:
        if not isinstance(tree, ast.Constant | ast.Name):
            self._refuse(f"needs a positive number or text for {option}.")
        return tree.id if isinstance(tree, ast.Name) else tree.value

    def _layer(self, name: str, options: dict[str, Any]) -> Layer:
        kind, line = KINDS[name], self.design.timeline
        if kind.code == Reads.SELF_LOOP and options:
            self._refuse("takes no options.")
        if len(options.keys() - {"count", "type"}) > 1:
            self._refuse("can have only one of half_life, window and relation.")
        if kind.counts is None and (unusable := options.keys() & {"count", "relation"}):
            self._refuse(f"depends on the order of events alone, and takes no {min(unusable)}.")
        if kind.counts is None and "type" in options:
            self._refuse(
                "takes no type. For a type's latest event, use inertia(type=..., count='partners', half_life=...)."
            )
        count = options.get("count", kind.counts or "partners")
        if count not in ("events", "partners", "weights"):
            self._refuse(f"must count 'events', 'partners' or 'weights', not {count!r}.")
        if "relation" in options and ("type" in options or count == "weights"):
            self._refuse("follows a relation, which has values, but no types or weights.")
        try:
            types = self.design.marks.type_set(options.get("type"))
            if count == "weights":
                self.design.marks.require_weights()
        except ValueError as error:
            self._refuse(f"cannot be used. {error}")
        relations = [one.name for one in self.design.covariates if one.is_relation]
        if "relation" in options and options["relation"] not in relations:
            self._refuse(f"needs a gs.Relation of that name among covariates=. There are {relations}.")
        if kind.code in RECENCIES and not options:
            options = {"half_life": RECENCY_HALF_LIFE}
        half_life, window = (self._length(options[key]) if key in options else math.inf for key in OPTIONS[:2])
        if line.tick and window < math.inf:
            window = math.floor((window + line.slack) / line.tick) * line.tick
            if not window:
                self._refuse(f"has a window shorter than the log's tick of {line.describe(line.tick)}.")
        window *= 1 if line.tick else INCLUSIVE
        return Layer(half_life, window, count == "partners", options.get("relation"), types, count == "weights")

    def _length(self, value: Any) -> float:
        """In model time, from a duration or the name of one of the design's half-lives."""
        line = self.design.timeline
        try:
            length = self.design.half_lives.get(value) or line.axis.duration(value) / line.unit
        except ValueError as error:
            self._refuse(f"has a length that cannot be used. {error}")
        if length <= 0:
            self._refuse("needs a positive length.")
        return length

    def _refuse_unknown(self, tree: ast.expr) -> NoReturn:
        covariates = list(dict.fromkeys(one.name.partition(": ")[0] for one in self.design.covariates))
        function = tree.func.id if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) else None
        name = covariate_name(tree) or function
        if name is None or name in (*TRANSFORMS, *PAIRWISE, "I"):
            functions = ", ".join([*TRANSFORMS, *PAIRWISE])
            self._refuse(f"cannot be computed. It may use numbers, + - * / **, comparisons, and {functions}.")
        known = [*KINDS, *covariates, *([*TRANSFORMS, *PAIRWISE] if function else [])]
        if function in COVARIATES:
            given = f"Pass covariates=[gs.{str(function).title()}(table, {name[len(str(function)) + 1 : -1]!r})]."
            self._refuse(f"is no covariate of this fit. {given} {_suggest(name, covariates)}".strip())
        self._refuse(f"has the unknown name {name!r}. {_suggest(name, known)}")


def covariate_name(tree: ast.AST) -> str | None:
    """What a covariate would be called if this named one."""
    match tree:
        case ast.Name(name) | ast.Constant(str() as name):
            return name
        case ast.Call(ast.Name(kind), [ast.Name(column) | ast.Constant(column)], []) if kind in COVARIATES:
            return f"{kind}({column!s})"
    return None


def has_statistic(tree: ast.expr) -> bool:
    return any(isinstance(node, ast.Name) and node.id in KINDS for node in ast.walk(tree))


def _suggest(name: str, known: Iterable[str]) -> str:
    known = list(known)
    near = difflib.get_close_matches(name.casefold(), known, 4)
    near += [other for other in known if other not in near and (name in other or other in name)]
    if near:
        return f"Did you mean {' or '.join(near)}?"
    return f"Choose from {', '.join(known)}." if known else ""
