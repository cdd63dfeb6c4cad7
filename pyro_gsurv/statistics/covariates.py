"""Covariates of nodes, of dyads and of the whole network, from data frames."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import RiskSet, TimeAxis
from pyro_gsurv.data.cells import find_missing
from pyro_gsurv.statistics.columns import Column, Grouping, always

MAX_COLUMNS = 200  # each is a coefficient in every piece of every hazard
TIME_NAMES = {"time", "timestamp", "datetime", "date", "since"}  # a column of such a name dates its table's rows
SPAN_NAMES = {"start", "begin", "onset", "end", "stop", "until", "terminus"}  # these may date a relation's


def time_column(table: pd.DataFrame, time: Any, used: Sequence[Any], of_pairs: bool = False) -> Any:
    """The name of the column that dates a table's rows, or None. Raises rather than ignore one."""
    others = [name for name in table.columns if name not in used and name != time]
    named = [name for name in others if str(name).strip().casefold() in TIME_NAMES]
    if time is None and len(named) == 1:
        return time_column(table, named[0], used, of_pairs)
    if time is not None and time not in table.columns:
        raise ValueError(f"The covariate table has no column {time!r}. Its columns are {list(table.columns)}.")
    if of_pairs:
        named += [
            name for name in others if str(name).strip().casefold() in SPAN_NAMES or table[name].dtype.kind == "M"
        ]
    if named and (time is None or of_pairs):
        raise ValueError(
            f"The covariate table's column {named[0]!r} seems to hold times, which would be ignored. Name the one from "
            "which each row holds with time=, and drop the others. To end a relation, add a row whose value is 0."
        )
    return time


def _raw_times(times: pd.Series | None, axis: TimeAxis) -> np.ndarray | None:
    if times is None:
        return None
    is_dated = ~find_missing(times)
    dated = axis.encode(times[is_dated].infer_objects())
    raw = np.full(len(times), always(dated.dtype), dated.dtype)
    raw[is_dated] = dated
    return raw


def _refuse_clashes(name: str, values: pd.Series, keys: list[Any], since: np.ndarray | None, what: Any) -> None:
    """`what` names the thing that a row, by position, describes."""
    clash = values.groupby(keys + [since] * (since is not None)).transform("nunique").to_numpy() > 1
    if clash.any():
        when = " at one time" * (since is not None)
        raise ValueError(f"The covariate {name!r} has several values for {what(clash.argmax())}{when}. Keep one.")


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
    """A column of a table with one row per node or, if it changes, per node and time.

    `node` names the column of labels. By default that is the first column, or the index if one has been set. `time`
    names the column from which each row holds, where an empty cell means from the start. By default that is a column
    called time, timestamp, datetime, date or since. `targets` is a second table for the targets of a bipartite network.
    Numbers keep their unit, so effects are per unit.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        column: Any,
        node: Any = None,
        targets: pd.DataFrame | None = None,
        *,
        time: Any = None,
    ) -> None:
        self.column = column
        self.name = f"{type(self).__name__.lower()}({column})"
        self.values, self.times = self._read(table, column, node, time)
        self.target_values, self.target_times = self.values, self.times
        if targets is not None:
            self.target_values, self.target_times = self._read(targets, column, node, time if time in targets else None)

    @staticmethod
    def _read(table: pd.DataFrame, column: Any, node: Any, time: Any) -> tuple[pd.Series, pd.Series | None]:
        time = time_column(table, time, [column, node])
        first = next(name for name in [*table.columns, column] if name != time)
        if node is None and table.index.name is None and first != column:
            node = first if pd.api.types.is_integer_dtype(table.index) else None
        if node is not None and node != table.index.name:
            table = table.set_index(pd.Index(_column(table, node)))
        if time is None and table.index.has_duplicates:
            raise ValueError(
                f"The table of covariate {column!r} has several rows for {table.index[table.index.duplicated()][0]!r}. "
                "Keep one row per node, and name the column of labels with node=. If it changes, name its time=."
            )
        return _column(table, column), None if time is None else table[time]

    def _levels(self, power: int = 1) -> list[Any]:
        levels = sorted({*self.values, *self.target_values}, key=str)
        if len(levels) ** power > MAX_COLUMNS:
            raise ValueError(
                f"{self.name} would need {len(levels) ** power} coefficients, and the limit is {MAX_COLUMNS}. "
                "Merge its rare categories."
            )
        return levels

    def _one_sided(self, values: pd.Series) -> dict[str, tuple[pd.Series, float]]:
        """By what follows the covariate's name: the numbers, and what was subtracted from them."""
        if pd.api.types.is_numeric_dtype(values):
            return {"": (values.astype(float) - values.mean(), float(values.mean()))}
        reference, *others = self._levels()
        return {f": {level} vs {reference}": ((values == level).astype(float), 0.0) for level in others}

    def columns(self, risk: RiskSet, axis: TimeAxis | None = None) -> list[Column]:
        """`axis` is that of the log's times, by default plain numbers."""
        first, second = (_raw_times(times, axis or TimeAxis()) for times in (self.times, self.target_times))
        self._refuse_clashes(risk, first, second)
        return [
            dataclasses.replace(
                column,
                first_since=None if column.first is None else first,
                second_since=None if column.second is None else second,
            )
            for column in self._columns(risk)
        ]

    def _refuse_clashes(self, risk: RiskSet, *times: np.ndarray | None) -> None:
        for values, since in zip((self.values, self.target_values), times, strict=True):
            if since is not None:
                labels = values.index.tolist()
                _refuse_clashes(
                    self.name,
                    values,
                    [pd.factorize(values.index)[0]],
                    since,
                    lambda row, labels=labels: repr(labels[row]),
                )

    def _columns(self, risk: RiskSet) -> list[Column]:
        """Without their times."""
        return []

    def groupings(self) -> list[Grouping]:
        return []


class Learned(Covariate):
    """The columns and groupings that covariates gave an earlier fit."""

    def __init__(self, columns: Sequence[Column], groupings: Sequence[Grouping]) -> None:
        self._learned = list(columns)
        self._groupings = list(groupings)

    def columns(self, risk: RiskSet, axis: TimeAxis | None = None) -> list[Column]:
        return self._learned

    def groupings(self) -> list[Grouping]:
        return self._groupings


class Group(Covariate):
    """Each node's group, such as its team, for your own program's hierarchical effects. See `Data.groups`."""

    def groupings(self) -> list[Grouping]:
        if self.times is not None or self.target_times is not None:
            raise ValueError(f"The table of {self.name} has a time column, but a node's group cannot change. Drop it.")
        levels = pd.Index(sorted({*self.values, *self.target_values}, key=str))
        tables = (pd.Series(levels.get_indexer(table), table.index) for table in (self.values, self.target_values))
        return [Grouping(str(self.column), tuple(map(str, levels)), *tables)]


class Sender(Covariate):
    """The source's value (the sum of both ends' if undirected). Categories are compared with the first."""

    def _columns(self, risk: RiskSet) -> list[Column]:
        effect = self.name if risk.directed else f"node({self.column})"
        columns = self._one_sided(self.values).items()
        return [
            Column(self.name + level, "product", x, None, _spread(x), effect + level, center)
            for level, (x, center) in columns
        ]


class Receiver(Covariate):
    """The target's value. Categories are compared with the first."""

    def _columns(self, risk: RiskSet) -> list[Column]:
        if not risk.directed:
            raise ValueError(f"An undirected network has no receivers. Use gs.Sender in place of {self.name}.")
        columns = self._one_sided(self.target_values).items()
        return [
            Column(self.name + level, "product", None, x, _spread(x), center=center) for level, (x, center) in columns
        ]


class Same(Covariate):
    """1 if both ends have the same value."""

    def _columns(self, risk: RiskSet) -> list[Column]:
        codes, n = pd.factorize(pd.concat([self.values, self.target_values]))[0].astype(float), len(self.values)
        first, second = pd.Series(codes[:n], self.values.index), pd.Series(codes[n:], self.target_values.index)
        return [Column(self.name, "same", first, second)]


class Difference(Covariate):
    """The absolute difference between the two ends' numbers."""

    def _columns(self, risk: RiskSet) -> list[Column]:
        if not all(map(pd.api.types.is_numeric_dtype, (self.values, self.target_values))):
            raise ValueError(f"{self.name} needs numbers. For categories use gs.Same or gs.Categories.")
        first, second = self.values.astype(float), self.target_values.astype(float)
        return [Column(self.name, "difference", first, second, _spread(first))]


class Categories(Covariate):
    """An effect for each pair of categories, compared with the first category paired with itself."""

    def _columns(self, risk: RiskSet) -> list[Column]:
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

    `source` and `target` name the columns of labels, by default the first two. With a `time` column, as in `Covariate`,
    a pair's value is 0 until its first row, and each row replaces the one before.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        name: str,
        source: Any = None,
        target: Any = None,
        value: Any = None,
        *,
        time: Any = None,
    ) -> None:
        self.name = name
        time = time_column(table, time, [source, target, value], of_pairs=True)
        ends = [column for column in table.columns if column != time]
        u = _column(table, ends[0] if source is None else source)
        v = _column(table, ends[1] if target is None else target)
        x = np.ones(len(table)) if value is None else _column(table, value).to_numpy(float)
        self.values, self.target_values = pd.Series(x, pd.Index(u)), pd.Series(x, pd.Index(v))
        self.times, self.target_times = None if time is None else table[time], None
        if time is not None and value is None and len(ends) > 2 and table.duplicated([u.name, v.name]).any():
            raise ValueError(
                f"The relation {name!r} lists a pair at several times, so another column may say how it changes. Name "
                "that with value=, or drop the other columns."
            )

    def _refuse_clashes(self, risk: RiskSet, *times: np.ndarray | None) -> None:
        u, v = pd.factorize(self.values.index.append(self.target_values.index))[0].reshape(2, -1)
        ends = [u, v] if risk.directed else [np.minimum(u, v), np.maximum(u, v)]
        pairs = list(zip(self.values.index.tolist(), self.target_values.index.tolist(), strict=True))
        _refuse_clashes(self.name, self.values, ends, times[0], lambda row: f"the pair {pairs[row]}")

    def _columns(self, risk: RiskSet) -> list[Column]:
        size = float(np.sqrt((self.values**2).mean())) or 1.0
        return [Column(self.name, "relation", self.values, self.target_values, size)]


class Global(Covariate):
    """A value of the whole network that changes, such as the weather. Each row of the table holds from its `time`."""

    def __init__(self, table: pd.DataFrame, column: Any, *, time: Any = None) -> None:
        time = time_column(table, time, [column])
        if time is None:
            raise ValueError(f"The table of covariate {column!r} needs a column of times. Name it with time=.")
        self.name = str(column)
        self.values = self.target_values = _column(table, column).set_axis(["the network"] * len(table))
        self.times, self.target_times = table[time], None

    def _columns(self, risk: RiskSet) -> list[Column]:
        columns = self._one_sided(self.values).items()
        return [
            Column(self.name + level, "network", x, None, _spread(x), center=center) for level, (x, center) in columns
        ]


class Period(Global):
    """1 from `start` on and before `end`, and 0 otherwise. Either may be left out."""

    def __init__(self, name: str, start: Any = None, end: Any = None) -> None:
        if start is None and end is None:
            raise ValueError(f"The period {name!r} needs a start= or an end=.")
        rows = [(None, float(start is None)), *[(start, 1.0)] * (start is not None), *[(end, 0.0)] * (end is not None)]
        super().__init__(pd.DataFrame(rows, columns=["time", "value"], dtype=object), "value")
        self.name = name

    def _refuse_clashes(self, risk: RiskSet, *times: np.ndarray | None) -> None:
        assert times[0] is not None
        if (times[0][1:] <= times[0][:-1]).any():
            raise ValueError(f"The period {self.name!r} must end after it starts.")

    def _columns(self, risk: RiskSet) -> list[Column]:
        return [Column(self.name, "network", self.values.astype(float), None)]
