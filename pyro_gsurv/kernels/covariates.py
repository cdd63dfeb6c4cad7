"""Reads covariates, at any time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyro_gsurv.kernels.codes import ANY, Code
from pyro_gsurv.kernels.compiling import helper, kernel
from pyro_gsurv.kernels.references import by_reference


@by_reference
class Covariates(NamedTuple):
    """Nodes' lasting values, and a list of all others: those of relations, and those that change."""

    directed: bool
    attributes: np.ndarray  # (covariates, 2, nodes): as a source, and as a target
    changes: np.ndarray  # (covariates,): whether the list overrides its attributes
    keys: np.ndarray  # of `list_key`, sorted
    since: np.ndarray  # a value holds at all later times. They ascend within a key.
    values: np.ndarray


@helper
def list_key(nodes: int, column: int, u: int, v: int) -> int:
    """Either node may be `ANY`."""
    return (column * (nodes + 1) + u + 1) * (nodes + 1) + v + 1


@helper
def _listed(table: Covariates, column: int, u: int, v: int, time: float, otherwise: float) -> float:
    key, low, high = list_key(table.attributes.shape[2], column, u, v), 0, len(table.keys)
    while low < high:
        middle = (low + high) >> 1
        if table.keys[middle] < key or (table.keys[middle] == key and table.since[middle] < time):
            low = middle + 1
        else:
            high = middle
    return table.values[low - 1] if low and table.keys[low - 1] == key else otherwise


@helper
def _as_source(table: Covariates, column: int, u: int, time: float) -> float:
    value = table.attributes[column, 0, u]
    return _listed(table, column, u, ANY, time, value) if table.changes[column] else value


@helper
def _as_target(table: Covariates, column: int, v: int, time: float) -> float:
    value = table.attributes[column, 1, v]
    return _listed(table, column, ANY, v, time, value) if table.changes[column] else value


@helper
def covariate(table: Covariates, code: int, column: int, u: int, v: int, time: float) -> float:
    """A covariate of the dyad u→v, or of the node u if v is -1."""
    if code == Code.NETWORK:
        return _listed(table, column, ANY, ANY, time, 0.0)
    if code == Code.RELATION:
        return _listed(table, column, u, v, time, 0.0)
    first, second = _as_source(table, column, u, time), _as_target(table, column, u if v < 0 else v, time)
    if code == Code.SAME:
        return 1.0 if first == second else 0.0
    if code == Code.DIFFERENCE:
        return abs(first - second)
    if v < 0 or table.directed:
        return first * second
    return first * second + _as_source(table, column, v, time) * _as_target(table, column, u, time)


@kernel
def read_covariates(
    table: Covariates, rows: np.ndarray, u: np.ndarray, v: np.ndarray, time: float, out: np.ndarray
) -> None:
    """`rows` is an array of `STATISTIC`."""
    for i in range(len(u)):
        for c in range(len(rows)):
            out[i, c] = covariate(table, rows[c].code, rows[c].column, u[i], v[i], time)
