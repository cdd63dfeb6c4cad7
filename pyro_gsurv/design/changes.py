"""Covariates on a window's nodes and in model time: when they change, and the table that kernels read."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyro_gsurv.data import RiskSet
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.kernels.codes import CHANGE
from pyro_gsurv.kernels.covariates import Covariates
from pyro_gsurv.statistics.columns import Column, always


def list_changes(columns: Sequence[Column], risk: RiskSet, line: Timeline) -> np.ndarray:
    """As an array of `CHANGE`, in time order. A relation's lasting values come at minus infinity."""
    parts = [np.empty(0, CHANGE)]
    for number, column in enumerate(columns):
        for source, target, raw, value in column.listed(risk):
            part = np.empty(len(raw), CHANGE)
            part["column"] = number
            part["source"], part["target"], part["value"] = source, target, value
            is_dated = raw != always(raw.dtype)
            time = line.encode(raw[is_dated])
            part["time"] = -np.inf
            part["time"][is_dated] = line.interval(time, time)[0]
            parts.append(part[np.argsort(raw, kind="stable")])  # within one tick, the latest counts
    changes = np.concatenate(parts, dtype=CHANGE)
    return changes[np.argsort(changes["time"], kind="stable")]


def covariate_table(columns: Sequence[Column], changes: np.ndarray, risk: RiskSet, line: Timeline) -> Covariates:
    shape = max(len(columns), 1), len(risk) + 1, len(risk) + 1
    keys = np.ravel_multi_index((changes["column"], changes["source"] + 1, changes["target"] + 1), shape)
    order = np.argsort(keys, kind="stable")
    return Covariates(
        directed=bool(risk.directed),
        attributes=np.array([column.attributes(risk) for column in columns]).reshape(-1, 2, len(risk)),
        changes=np.array([column.changes for column in columns], bool),
        keys=keys[order],
        since=np.nextafter(changes["time"][order] + line.slack, -np.inf),
        values=changes["value"][order],
    )
