"""From format 1 to format 2. Plain data goes in and comes out, so nothing here follows the package as it changes.

Format 1 named its classes, and held a built-in model's options and raw draws. `format_1_models` evaluates those.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pyro_gsurv.storage.format_1_models import evaluate

MODELS = {"EdgePoisson": "edge poisson", "MarkovPWC": "markov pwc", "MultiClock": "multiclock"}
FAMILIES = {
    "Normal": "normal",
    "LogNormal": "log-normal",
    "HalfNormal": "half-normal",
    "Cauchy": "cauchy",
    "HalfCauchy": "half-cauchy",
    "Laplace": "laplace",
    "StudentT": "student t",
    "Gamma": "gamma",
    "Exponential": "exponential",
    "Uniform": "uniform",
}
COVARIATE_KINDS = {16: "product", 17: "same", 18: "difference", 19: "relation"}
WINDOW = ("risk", "start", "end", "past", "max_events")


def migrate(contents: dict[str, Any]) -> dict[str, Any]:
    saved = _plain(contents)
    context, model = saved["context"], saved["model"]
    window = {name: context.pop(name) for name in WINDOW}
    del context["visitors"]  # a fit had none
    design = context | {"training": (window["start"], window["end"]), "groups": ()}
    if model is None:
        evaluated = {"needs_code": saved["name"], "terms": None, "sites": (), "population": None}
    else:
        evaluated = {"needs_code": None, **evaluate(model, design, window["risk"], saved["draws"], saved["size"])}
    return {
        **evaluated,
        "name": saved["name"],
        "model": model,
        "fingerprint": {"of": "first likelihood", "numbers": saved["fingerprint"]},
        "context": {"design": design, "window": window},
        "draws": {
            "values": saved["draws"],
            "size": saved["size"],
            "n_nodes": len(window["risk"]["side"]),
            "seed": saved["seed"],
        },
        "derived": {},
        "network": saved["network"],
        "diagnostics": saved["diagnostics"] | {"rank_normalised": False},
        "losses": np.empty(0),
    }


def _plain(value: Any) -> Any:
    """Format 2's tree for one of format 1, whose other values are lists of a tag and its parts."""
    match value:
        case dict():
            return {name: _plain(part) for name, part in value.items()}
        case tuple():
            return tuple(map(_plain, value))
        case ["tensor", array]:
            return array
        case ["index", values, dtype]:
            return {"values": values, "dtype": dtype}
        case ["series", values, index]:
            return {"values": values, "index": _plain(index)}
        case ["function", name]:
            return {"function": name}
        case ["record", name, fields]:
            return _record(name, _plain(fields))
        case list():
            raise ValueError(f"it has the unknown tag {value[0]!r}")
    return value


def _record(name: str, fields: dict[str, Any]) -> Any:
    if name in MODELS:
        return {"name": MODELS[name], "priors": fields.pop("priors"), "options": fields}
    if name in FAMILIES:
        return {"family": FAMILIES[name], "parameters": fields}
    if name == "Yardstick":
        return fields["typical"], fields["until"], fields["final"]
    if name == "Feature":
        fields["relative_to"] = fields.pop("yardstick")
    if name == "Column":
        fields["kind"] = COVARIATE_KINDS[fields["kind"]]
    return fields
