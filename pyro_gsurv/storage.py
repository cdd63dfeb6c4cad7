"""The file of a saved fit: a zip of one JSON document and NumPy arrays. Reading it runs no code."""

from __future__ import annotations

import dataclasses
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch

from pyro_gsurv.data import RiskSet, TemporalNetwork, TimeAxis
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.inference.methods import Diagnostics
from pyro_gsurv.models.multiclock import MultiClock
from pyro_gsurv.models.paper import EdgePoisson, MarkovPWC
from pyro_gsurv.resources import require_memory
from pyro_gsurv.statistics.covariates import Column
from pyro_gsurv.statistics.features import Feature, Yardstick
from pyro_gsurv.terms.base import euclidean, softplus

FORMAT, VERSION = "pyro_gsurv fit", 1

_RECORDS = (
    RiskSet,
    TemporalNetwork,
    TimeAxis,
    Context,
    Column,
    Feature,
    Yardstick,
    Timeline,
    Diagnostics,
    EdgePoisson,
    MarkovPWC,
    MultiClock,
)
_PRIORS = (
    dist.Normal,
    dist.LogNormal,
    dist.HalfNormal,
    dist.Cauchy,
    dist.HalfCauchy,
    dist.Laplace,
    dist.StudentT,
    dist.Gamma,
    dist.Exponential,
    dist.Uniform,
)
_CLASSES: dict[str, Any] = {kind.__name__: kind for kind in (*_RECORDS, *_PRIORS)}
_FUNCTIONS = {function.__name__: function for function in (euclidean, softplus)}


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for a value: plain, or [tag, parts...]. Raises TypeError for what only code could restore."""

    def pack(part: Any) -> Any:
        return _pack(part, arrays)

    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufM":
        arrays[name := f"array{len(arrays)}"] = value
        return ["array", name]
    if isinstance(value, torch.Tensor):
        return ["tensor", pack(value.detach().numpy())]
    if isinstance(value, pd.Index):
        return ["index", pack(value.to_numpy() if value.dtype.kind in "biuf" else value.tolist()), str(value.dtype)]
    if isinstance(value, pd.Series):
        return ["series", pack(value.to_numpy()), pack(value.index)]
    if isinstance(value, list | tuple):
        return ["tuple", *map(pack, value)]
    if isinstance(value, Mapping):
        return ["dict", {key: pack(part) for key, part in value.items()}]
    if type(value) in _RECORDS:
        return [
            "record",
            type(value).__name__,
            pack({f.name: getattr(value, f.name) for f in dataclasses.fields(value)}),
        ]
    if type(value) in _PRIORS:
        return ["record", type(value).__name__, pack({name: getattr(value, name) for name in value.arg_constraints})]
    if any(value is function for function in _FUNCTIONS.values()):
        return ["function", value.__name__]
    raise TypeError(
        f"A {type(value).__name__} cannot be saved. If it is a node label, use strings or numbers as labels."
    )


def _unpack(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(value, list):
        return value
    tag, *parts = value
    if tag == "dict":
        return {key: _unpack(part, arrays) for key, part in parts[0].items()}
    readers: dict[str, Any] = {
        "array": arrays.__getitem__,
        "tensor": torch.from_numpy,
        "index": lambda values, dtype: pd.Index(
            values, dtype=object if dtype == "object" else None, tupleize_cols=False
        ),
        "series": pd.Series,
        "tuple": lambda *items: items,
        "record": lambda name, fields: _CLASSES[name](**fields),
        "function": _FUNCTIONS.__getitem__,
    }
    return readers[tag](*(_unpack(part, arrays) for part in parts))


def can_save(value: Any) -> bool:
    try:
        _pack(value, {})
    except TypeError:
        return False
    return True


def write(path: str | os.PathLike[str], contents: Mapping[str, Any]) -> None:
    """Write beside `path` and then rename, so that a failure leaves any old file whole."""
    path, arrays = Path(path), dict[str, Any]()
    document = {"format": FORMAT, "version": VERSION, "contents": _pack(contents, arrays)}
    arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save {path.name} in. Make it first.")
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                sizes = [item.file_size for item in zipfile.ZipFile(file).infolist()]
                require_memory(sum(sizes), f"Opening {path}", "Open it on a larger machine.")
                document = json.loads(arrays["document"].tobytes())
                if document["format"] != FORMAT:
                    raise ValueError("it has another format")
                if document["version"] <= VERSION:
                    return _unpack(document["contents"], arrays)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            LookupError,
            ValueError,
            TypeError,
            AttributeError,
            RuntimeError,
        ) as error:
            raise ValueError(
                f"{path} is not a saved fit, or is truncated or damaged ({error}). Save or copy it again."
            ) from error
    raise ValueError(
        f"{path} has format version {document['version']}, newer than this release's {VERSION}. Upgrade pyro_gsurv."
    )
