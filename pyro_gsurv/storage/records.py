"""Networks, contexts and built-in models as plain trees, and back.

A record is saved field by field. Renaming a field, or changing what it means, needs a new format version and a
migration. A new field with a default needs neither.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_gsurv.data import RiskSet, TemporalNetwork, TimeAxis
from pyro_gsurv.design.context import Context, Window
from pyro_gsurv.design.design import Design
from pyro_gsurv.design.marks import MarkDesign
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.inference.quantiles import FAMILIES, FAMILY_NAMES
from pyro_gsurv.models.multiclock import MultiClock
from pyro_gsurv.models.next_contact import NextContact
from pyro_gsurv.models.paper import EdgePoisson, MarkovPWC
from pyro_gsurv.models.relational import REM, DyNAM
from pyro_gsurv.results.descriptions import code_in, describe, rebuild
from pyro_gsurv.statistics.columns import Column, Grouping
from pyro_gsurv.statistics.features import Feature

MODELS: dict[str, Any] = {
    "edge poisson": EdgePoisson,
    "markov pwc": MarkovPWC,
    "multiclock": MultiClock,
    "rem": REM,
    "dynam": DyNAM,
    "next contact": NextContact,
}


def to_tree(value: Any) -> Any:
    if isinstance(value, pd.Index):
        return {"values": value.to_numpy() if value.dtype.kind in "biuf" else value.tolist(), "dtype": str(value.dtype)}
    if isinstance(value, pd.Series):
        return {"values": value.to_numpy(), "index": to_tree(value.index)}
    if dataclasses.is_dataclass(value):
        return {item.name: to_tree(getattr(value, item.name)) for item in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {name: to_tree(item) for name, item in value.items()}
    return tuple(map(to_tree, value)) if isinstance(value, tuple | list) else value


def _record(kind: type, **readers: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Reads a record of this class. `readers` read the fields that are not plain."""

    def read(tree: Mapping[str, Any]) -> Any:
        return kind(**{name: readers[name](x) if name in readers and x is not None else x for name, x in tree.items()})

    return read


def _each(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda tree: (
        {name: read(x) for name, x in tree.items()} if isinstance(tree, dict) else tuple(map(read, tree))
    )


def _index(tree: Mapping[str, Any]) -> pd.Index:
    return pd.Index(tree["values"], dtype=object if tree["dtype"] == "object" else None, tupleize_cols=False)


def _series(tree: Mapping[str, Any]) -> pd.Series:
    return pd.Series(tree["values"], _index(tree["index"]))


_risk = _record(RiskSet, labels=_index)
_design = _record(
    Design,
    timeline=_record(Timeline, axis=_record(TimeAxis)),
    features=_each(_record(Feature)),
    marks=_record(MarkDesign),
    covariates=_each(_record(Column, first=_series, second=_series)),
    groups=_each(_record(Grouping, sources=_series, targets=_series)),
)
read_network = _record(TemporalNetwork, risk=_risk, axis=_record(TimeAxis))


def context_tree(context: Context) -> dict[str, Any]:
    return {
        "design": to_tree(context.design),
        "window": to_tree(context.window) | {"past": context.past},
    }


def read_context(tree: Mapping[str, Any]) -> Context:
    return Context.of(_design(tree["design"]), _record(Window, risk=_risk)(tree["window"]))


def model_tree(model: Any) -> dict[str, Any] | None:
    """A built-in model's name and options, unless only code could restore them. They serve to fit it again."""
    name = next((name for name, kind in MODELS.items() if type(model) is kind), None)
    if name is None or any(type(prior) not in FAMILY_NAMES for prior in model.priors.values()):
        return None
    options = {
        item.name: describe(getattr(model, item.name)) for item in dataclasses.fields(model) if item.name != "priors"
    }
    priors = {
        site: {
            "family": FAMILY_NAMES[type(prior)],
            "parameters": {key: describe(getattr(prior, key)) for key in prior.arg_constraints},
        }
        for site, prior in model.priors.items()
    }
    return None if any(code_in(options)) else {"name": name, "options": options, "priors": priors}


def read_model(tree: Mapping[str, Any] | None) -> Any:
    """Today's model of that name with those options, or None if there is none."""
    if tree is None or tree["name"] not in MODELS:
        return None

    def prior(family: str, parameters: Mapping[str, np.ndarray]) -> Any:
        return FAMILIES[family](**{key: torch.from_numpy(value) for key, value in parameters.items()})

    priors = {site: prior(**fields) for site, fields in tree["priors"].items()}
    try:
        return MODELS[tree["name"]](priors=priors, **{name: rebuild(x, 0) for name, x in tree["options"].items()})
    except (TypeError, ValueError):  # it no longer has one of these options or sites
        return None
