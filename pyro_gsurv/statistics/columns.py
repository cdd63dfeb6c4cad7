"""Covariates as a design holds them: one number per dyad, or a group per node, looked up by label."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.data.risk import unbounded
from pyro_gsurv.data.times import show_time
from pyro_gsurv.kernels.codes import ANY, Code
from pyro_gsurv.statistics.statistic import Statistic, Sum

_CODES = {
    "product": Code.PRODUCT,
    "same": Code.SAME,
    "difference": Code.DIFFERENCE,
    "relation": Code.RELATION,
    "network": Code.NETWORK,
}


@dataclass(frozen=True, eq=False)
class Column(Statistic):
    """One number per dyad, from values looked up by label, so that it also serves nodes that appear later.

    `kind` says how `first`, read at the source, combines with `second`, read at the target; None stands for 1. A
    relation's `first` is indexed by source labels and holds its values, and its `second` lists the targets. A covariate
    of the whole network has only values, in `first`.

    Attributes
    ----------
    spread
        Scales the prior of its coefficient.
    effect
        Its name in a table of effects, where that differs.
    center
        What was subtracted from the user's numbers.
    first_since, second_since
        If it changes: for each row, the raw time from which it holds. That is `unbounded` if it always has.
    """

    name: str
    kind: str
    first: pd.Series | None
    second: pd.Series | None
    spread: float = 1.0
    effect: str = ""
    center: float = 0.0
    first_since: np.ndarray | None = None
    second_since: np.ndarray | None = None

    @property
    def role(self) -> int | None:
        """0 if it does not depend on the target, 1 if it describes the target alone."""
        return 0 if self.second is None else 1 if self.first is None else None

    @property
    def of_dyad(self) -> bool:
        return self.role is None

    @property
    def of_network(self) -> bool:
        return self.kind == "network"

    @property
    def is_relation(self) -> bool:
        return self.kind == "relation"

    @property
    def changes(self) -> bool:
        return self.first_since is not None or self.second_since is not None

    @property
    def label(self) -> str:
        return self.name

    def words(self, length: Callable[[float], str], directed: bool, of_node: bool) -> str:
        return self.effect or self.name

    def _identity(self) -> Hashable:
        return self.name

    def compiled(self, sums: Sequence[Sum], covariates: Sequence[Statistic]) -> dict[str, Any]:
        return {"code": _CODES[self.kind], "column": covariates.index(self), "is_covariate": True}

    def _sides(self) -> Iterator[tuple[int, pd.Series, np.ndarray | None]]:
        """Its tables of nodes."""
        for side, (values, since) in enumerate(((self.first, self.first_since), (self.second, self.second_since))):
            if values is not None and not (self.is_relation or self.of_network):
                yield side, values, since

    def attributes(self, risk: RiskSet) -> np.ndarray:
        """The earliest values at each node as a source and as a target, of shape (2, nodes)."""
        out = np.ones((2, len(risk)))
        for side, values, since in self._sides():
            needed = _on_side(risk, side)
            out[side, needed] = look_up(_earliest(values, since), risk.labels[needed], self.name)
        return out

    def listed(self, risk: RiskSet) -> Iterator[tuple[Any, Any, np.ndarray, np.ndarray]]:
        """All but the `attributes`: sources, targets, raw times and values. An end that plays no part is `ANY`."""
        if self.of_network and self.first is not None and self.first_since is not None:
            yield ANY, ANY, self.first_since, self.first.to_numpy()
        if self.is_relation:
            yield self._links(risk)
        for side, values, since in self._sides():
            if since is not None:
                nodes = risk.locate(values.index, side)
                is_later = (nodes >= 0) & (since > pd.Series(since).groupby(nodes).transform("min").to_numpy())
                ends = (ANY, nodes[is_later]) if side else (nodes[is_later], ANY)
                yield *ends, since[is_later], values.to_numpy()[is_later]

    def _links(self, risk: RiskSet) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        assert self.first is not None and self.second is not None
        u, v, value = risk.locate(self.first.index), risk.locate(self.second.index, 1), self.first.to_numpy()
        since = np.full(len(u), -np.inf) if self.first_since is None else self.first_since
        if not risk.directed:
            u, v, since, value = np.r_[u, v], np.r_[v, u], np.r_[since, since], np.r_[value, value]
        known = (u >= 0) & (v >= 0)
        if not known.any():
            raise ValueError(f"The relation {self.name!r} matches no pair of nodes. Check its labels and their type.")
        return u[known], v[known], since[known], value[known]

    def require_known(self, network: TemporalNetwork) -> None:
        """Raise if a node, or the network, has no value at some time when it is at risk."""
        risk = network.risk
        begins = np.full(len(risk), network.raw_start)
        begins = begins if risk.entry is None else np.maximum(risk.entry, begins)
        remedy = (
            "Add a row for it with an empty time, which holds from the start. If the times do not matter, drop them."
        )
        if self.of_network and self.first_since is not None and self.first_since.min() > network.raw_start:
            when = show_time(network.axis, self.first_since.min())
            raise ValueError(f"The covariate {self.name!r} has no value before {when}. {remedy}")
        for side, values, since in self._sides():
            if since is not None:
                needed = _on_side(risk, side)
                first = look_up(_earliest(pd.Series(since, values.index), since), risk.labels[needed], self.name)
                if (is_late := first > begins[needed]).any():
                    label, when = risk.labels[needed][is_late].tolist()[0], show_time(network.axis, first[is_late][0])
                    raise ValueError(f"The covariate {self.name!r} has no value for {label!r} before {when}. {remedy}")


def always(dtype: Any) -> Any:
    """The time of a row that holds from the start."""
    return unbounded(dtype, upper=False)


def _on_side(risk: RiskSet, side: int) -> np.ndarray:
    return risk.side == side if risk.bipartite else np.ones(len(risk), bool)


def _earliest(values: pd.Series, since: np.ndarray | None) -> pd.Series:
    if since is None:
        return values
    ordered = values.iloc[np.argsort(since, kind="stable")]
    return ordered[~ordered.index.duplicated()]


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
