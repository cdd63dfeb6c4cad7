"""The covariates that formulas name, from the command's files."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pyro_gsurv.cli import inputs
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.cells import find_missing
from pyro_gsurv.data.frames import TimeOptions
from pyro_gsurv.design.regressors import covariate_name, has_statistic
from pyro_gsurv.io.values import NO_VALUE
from pyro_gsurv.statistics import covariates as kinds
from pyro_gsurv.statistics.covariates import Covariate
from pyro_gsurv.statistics.formulas import parse

OF_NODES: dict[str, Any] = {
    kind.__name__.lower(): kind
    for kind in (kinds.Sender, kinds.Receiver, kinds.Same, kinds.Difference, kinds.Categories)
}
KEYS = ("node", "side", "source", "target")  # headers that say whom a row describes, in any letter case


def _values(cells: pd.Series) -> pd.Series:
    """Numbers, if that is what the cells that hold anything are. So a stray NA is refused, and makes no categories."""
    is_blank = find_missing(cells) | cells.astype(str).isin(NO_VALUE).to_numpy()
    numbers = pd.to_numeric(cells.where(~is_blank), errors="coerce")
    return numbers if numbers.notna().sum() == (~is_blank).sum() > 0 else cells


def _read(path: Path, network: TemporalNetwork, options: dict[str, Any]) -> tuple[pd.DataFrame, list[str]]:
    """The table with the log's labels and times, and its columns of values."""
    table = inputs.read_side_table(path)
    table = table.rename(columns=lambda name: name.casefold() if name.casefold() in KEYS else name)
    time = kinds.time_column(table, None, ())
    if not table.columns.isin(KEYS).any() and table.columns[0] != time:
        table = table.rename(columns={table.columns[0]: "node"})
    if time is not None:
        dated = table[time][~find_missing(table[time])]
        times = TimeOptions.among(inputs.as_log_options(network, options)).convert(dated) if len(dated) else dated
        table[time] = times.astype(object).reindex(table.index)
    if "node" in table:
        table["node"] = inputs.node_labels(table, network.risk, path)
    elif {"source", "target"} <= set(table):
        table = inputs.dyad_labels(table, network.risk)
    elif table.columns.isin(KEYS).any():
        raise ValueError(f"{path.name} needs a column called 'node', or two called 'source' and 'target'.")
    names = [name for name in table if name not in (*KEYS, time)]
    return table.assign(**{name: _values(table[name]) for name in names}), names


def _offered(path: Path, network: TemporalNetwork, options: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    """By its name in a formula: each covariate that a file can give, as its class and then its arguments."""
    table, names = _read(path, network, options)
    if "node" in table:
        sources, targets = table, None
        if network.bipartite:
            sources, targets = table[table["side"] != "target"], table[table["side"] == "target"]
        return {
            f"{word}({name})": (kind, sources, name, "node", targets)
            for word, kind in OF_NODES.items()
            for name in names
        }
    if "source" not in table:
        return {name: (kinds.Global, table, name) for name in names}
    by_value = {name: (kinds.Relation, table, name, "source", "target", name) for name in names}
    stem = path.name.partition(".")[0]
    return {stem: (kinds.Relation, table, stem, "source", "target")} | by_value


def read_covariates(
    paths: Sequence[Path], formulas: Sequence[str], network: TemporalNetwork, options: dict[str, Any], only: bool
) -> list[Covariate]:
    """Those that the formulas name. With `only`, every term must be one. `options` read the log."""
    nodes = (node for formula in formulas for term in parse(formula) for one in term for node in ast.walk(one.tree))
    named = list(dict.fromkeys(filter(None, map(covariate_name, nodes))))
    found: dict[str, Covariate] = {}
    for path in paths:
        offered = _offered(path, network, options)
        if not (used := [name for name in named if name in offered]):
            raise ValueError(f"The formula uses nothing of {path.name}, which gives {', '.join(offered)}.")
        if twice := [name for name in used if name in found]:
            raise ValueError(f"Two files give the covariate {twice[0]}. Rename one column.")
        found |= {name: offered[name][0](*offered[name][1:]) for name in used}
    for term in (term for formula in formulas for term in parse(formula)):
        for factor in term:
            name = covariate_name(factor.tree)
            if (
                name not in found
                and name is not None
                and name.partition("(")[0] in OF_NODES
                and not has_statistic(factor.tree)
            ):
                raise ValueError(f"No file of --covariates has the column for {factor.text}.")
            if only and (len(term) > 1 or name not in found):
                raise ValueError(
                    f"This model's formula can only list covariates, unlike {factor.text!r}. Use --model REM."
                )
    return list(found.values())
