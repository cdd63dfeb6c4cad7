"""Covariates of nodes and dyads, from data frames."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import RiskSet
from pyro_gsurv.kernels.codes import Code
from pyro_gsurv.statistics.statistic import Statistic

MAX_COLUMNS = 200  # each is a coefficient in every piece of every hazard
_CODES = {"product": Code.PRODUCT, "same": Code.SAME, "difference": Code.DIFFERENCE, "relation": Code.RELATION}


@dataclass(frozen=True, eq=False)
class Column(Statistic):
    """One number per dyad, from values looked up by label, so that it also serves nodes that appear later.

    `kind` says how `first`, read at the source, combines with `second`, read at the target; None stands for 1. A
    relation's `first` is indexed by source labels and holds its values, and its `second` lists the targets. `spread`
    scales the prior of its coefficient, and `effect` is its name in a table of effects, where that differs.
    """

    name: str
    kind: str
    first: pd.Series | None
    second: pd.Series | None
    spread: float = 1.0
    effect: str = ""

    @property
    def role(self) -> int | None:
        """0 if it describes the source alone, 1 if the target alone."""
        return 0 if self.second is None else 1 if self.first is None else None

    @property
    def of_dyad(self) -> bool:
        return self.role is None

    @property
    def label(self) -> str:
        return self.name

    def words(self, length: Callable[[float], str], directed: bool, of_node: bool) -> str:
        return self.effect or self.name

    def _identity(self) -> Hashable:
        return self.name

    def compiled(self, half_lives: Sequence[float], covariates: Sequence[Statistic]) -> dict[str, Any]:
        return {"code": _CODES[self.kind], "column": covariates.index(self), "is_covariate": True}

    def attributes(self, risk: RiskSet) -> np.ndarray:
        """The values at each node as a source and as a target, of shape (2, nodes)."""
        out = np.ones((2, len(risk)))
        for side, values in enumerate((self.first, self.second)):
            if values is None or self.kind == "relation":
                continue
            needed = risk.side == side if risk.bipartite else np.ones(len(risk), bool)
            out[side, needed] = look_up(values, risk.labels[needed], self.name)
        return out

    def links(self, risk: RiskSet) -> tuple[np.ndarray, np.ndarray]:
        """A relation's keys and values among these nodes."""
        if self.kind != "relation" or self.first is None or self.second is None:
            return np.empty(0, np.int64), np.empty(0)
        u, v, value = risk.locate(self.first.index), risk.locate(self.second.index, 1), self.first.to_numpy()
        if not risk.directed:
            u, v, value = np.r_[u, v], np.r_[v, u], np.r_[value, value]
        known = (u >= 0) & (v >= 0)
        if not known.any():
            raise ValueError(f"The relation {self.name!r} matches no pair of nodes. Check its labels and their type.")
        keys, rows = np.unique(risk.key(u[known], v[known]), return_index=True)
        return keys, value[known][rows]


def look_up(values: pd.Series, labels: pd.Index, name: str) -> np.ndarray:
    """A table's values for these nodes, all of which it must have."""
    rows = values.index.get_indexer(labels)
    if (rows < 0).all():
        raise ValueError(
            f"The table of covariate {name!r} matches no node: it has labels such as "
            f"{values.index[:3].tolist()}, and the network has {labels[:3].tolist()}. "
            "Name the column of labels with node=, and give both the same type."
        )
    if (rows < 0).any():
        missing = labels[rows < 0]
        raise ValueError(
            f"The table of covariate {name!r} lacks {len(missing)} node(s), such as "
            f"{missing[:5].tolist()}. Add a row for each."
        )
    return values.to_numpy()[rows]


@dataclass(frozen=True, eq=False)
class Grouping:
    """The position among `levels` of each node's group, by label: in `sources`, or if it is a bipartite target in
    `targets`."""

    name: str
    levels: tuple[str, ...]
    sources: pd.Series
    targets: pd.Series

    def of(self, risk: RiskSet) -> np.ndarray:
        groups = np.empty(len(risk), np.int64)
        for side in np.unique(risk.side):
            table = self.targets if side else self.sources
            groups[risk.side == side] = look_up(table, risk.labels[risk.side == side], self.name)
        return groups


def _column(table: pd.DataFrame, name: Any) -> pd.Series:
    if name not in table.columns:
        raise ValueError(f"The covariate table has no column {name!r}. Its columns are {list(table.columns)}.")
    values = table[name]
    empty = values.isna() | values.map(lambda x: (isinstance(x, str) and not x.strip()) or x in (np.inf, -np.inf))
    if empty.any():
        raise ValueError(
            f"Column {name!r} of the covariate table has an empty or infinite cell at "
            f"{values.index[empty][:5].tolist()}. Fill it in, for example with a category of its own."
        )
    return values


def _spread(values: pd.Series) -> float:
    return float(values.std(ddof=0) if values.nunique() > 2 else values.max() - values.min()) or 1.0


class Covariate:
    """A column of a table with one row per node.

    `node` names the column of labels. By default that is the first column, or the index if one has been set. `targets`
    is a second table for the targets of a bipartite network. Numbers keep their unit, so effects are per unit.
    """

    def __init__(self, table: pd.DataFrame, column: Any, node: Any = None, targets: pd.DataFrame | None = None) -> None:
        self.column = column
        self.name = f"{type(self).__name__.lower()}({column})"
        self.values = self._read(table, column, node)
        self.target_values = self.values if targets is None else self._read(targets, column, node)

    @staticmethod
    def _read(table: pd.DataFrame, column: Any, node: Any) -> pd.Series:
        if node is None and table.index.name is None and table.columns[0] != column:
            node = table.columns[0] if pd.api.types.is_integer_dtype(table.index) else None
        if node is not None and node != table.index.name:
            table = table.set_index(pd.Index(_column(table, node)))
        if table.index.has_duplicates:
            raise ValueError(
                f"The table of covariate {column!r} has several rows for {table.index[table.index.duplicated()][0]!r}. "
                "Keep one row per node, and name the column of labels with node=."
            )
        return _column(table, column)

    def _levels(self, power: int = 1) -> list[Any]:
        levels = sorted({*self.values, *self.target_values}, key=str)
        if len(levels) ** power > MAX_COLUMNS:
            raise ValueError(
                f"{self.name} would need {len(levels) ** power} coefficients, and the limit is {MAX_COLUMNS}. "
                "Merge its rare categories."
            )
        return levels

    def _one_sided(self, values: pd.Series) -> dict[str, pd.Series]:
        """By what follows the covariate's name."""
        if pd.api.types.is_numeric_dtype(values):
            return {"": values.astype(float) - values.mean()}
        reference, *others = self._levels()
        return {f": {level} vs {reference}": (values == level).astype(float) for level in others}

    def columns(self, risk: RiskSet) -> list[Column]:
        return []

    def groupings(self) -> list[Grouping]:
        return []


class Learned(Covariate):
    """The columns and groupings that covariates gave an earlier fit."""

    def __init__(self, columns: Sequence[Column], groupings: Sequence[Grouping]) -> None:
        self._columns = list(columns)
        self._groupings = list(groupings)

    def columns(self, risk: RiskSet) -> list[Column]:
        return self._columns

    def groupings(self) -> list[Grouping]:
        return self._groupings


class Group(Covariate):
    """Each node's group, such as its team, for your own program's hierarchical effects. See `Data.groups`."""

    def groupings(self) -> list[Grouping]:
        levels = pd.Index(sorted({*self.values, *self.target_values}, key=str))
        tables = (pd.Series(levels.get_indexer(table), table.index) for table in (self.values, self.target_values))
        return [Grouping(str(self.column), tuple(map(str, levels)), *tables)]


class Sender(Covariate):
    """The source's value (the sum of both ends' if undirected). Categories are compared with the first."""

    def columns(self, risk: RiskSet) -> list[Column]:
        effect = self.name if risk.directed else f"node({self.column})"
        columns = self._one_sided(self.values).items()
        return [Column(self.name + level, "product", x, None, _spread(x), effect + level) for level, x in columns]


class Receiver(Covariate):
    """The target's value. Categories are compared with the first."""

    def columns(self, risk: RiskSet) -> list[Column]:
        if not risk.directed:
            raise ValueError(f"An undirected network has no receivers. Use gs.Sender in place of {self.name}.")
        columns = self._one_sided(self.target_values).items()
        return [Column(self.name + level, "product", None, x, _spread(x)) for level, x in columns]


class Same(Covariate):
    """1 if both ends have the same value."""

    def columns(self, risk: RiskSet) -> list[Column]:
        codes, n = pd.factorize(pd.concat([self.values, self.target_values]))[0].astype(float), len(self.values)
        first, second = pd.Series(codes[:n], self.values.index), pd.Series(codes[n:], self.target_values.index)
        return [Column(self.name, "same", first, second)]


class Difference(Covariate):
    """The absolute difference between the two ends' numbers."""

    def columns(self, risk: RiskSet) -> list[Column]:
        if not all(map(pd.api.types.is_numeric_dtype, (self.values, self.target_values))):
            raise ValueError(f"{self.name} needs numbers. For categories use gs.Same or gs.Categories.")
        first, second = self.values.astype(float), self.target_values.astype(float)
        return [Column(self.name, "difference", first, second, _spread(first))]


class Categories(Covariate):
    """An effect for each pair of categories, compared with the first category paired with itself."""

    def columns(self, risk: RiskSet) -> list[Column]:
        levels = self._levels(power=2)
        pairs = (
            itertools.product(levels, levels) if risk.directed else itertools.combinations_with_replacement(levels, 2)
        )
        link = "→" if risk.directed else "–"
        return [
            Column(
                f"{self.name}: {a} {link} {b}",
                "product",
                (self.values == a).astype(float),
                (self.target_values == b) * (0.5 if a == b and not risk.directed else 1.0),  # both orders are summed
                effect=f"{self.name}: {a} {link} {b} vs {levels[0]} {link} {levels[0]}",
            )
            for a, b in list(pairs)[1:]
        ]


class Relation(Covariate):
    """A sparse relation such as "reports to": 1 (or the `value` column) for the listed pairs, and 0 for the rest.

    `source` and `target` name the columns of labels, by default the first two.
    """

    def __init__(
        self, table: pd.DataFrame, name: str, source: Any = None, target: Any = None, value: Any = None
    ) -> None:
        self.name = name
        u = _column(table, table.columns[0] if source is None else source)
        v = _column(table, table.columns[1] if target is None else target)
        x = np.ones(len(table)) if value is None else _column(table, value).to_numpy(float)
        self.values, self.target_values = pd.Series(x, pd.Index(u)), pd.Series(x, pd.Index(v))

    def columns(self, risk: RiskSet) -> list[Column]:
        u, v = pd.factorize(self.values.index.append(self.target_values.index))[0].reshape(2, -1)
        ends = [u, v] if risk.directed else [np.minimum(u, v), np.maximum(u, v)]
        clash = self.values.groupby(ends).transform("nunique").to_numpy() > 1
        if clash.any():
            pair = self.values.index[clash][0], self.target_values.index[clash][0]
            raise ValueError(f"The relation {self.name!r} has several values for the pair {pair}. Keep one.")
        size = float(np.sqrt((self.values**2).mean())) or 1.0
        return [Column(self.name, "relation", self.values, self.target_values, size)]
