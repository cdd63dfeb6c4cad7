"""Parts as plain data in stable strings: for saving them, and for telling whether two are the same.

A description is a tree of dicts, tuples, numbers, strings and arrays. A built-in part is ``{"part": name, ...}`` with
its arguments. Whatever only code could restore is ``{"code": name}``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from pyro_gsurv.statistics.features import Feature
from pyro_gsurv.terms import hazards
from pyro_gsurv.terms.base import LatentRate, euclidean, softplus
from pyro_gsurv.terms.broadcast import Broadcast
from pyro_gsurv.terms.calendar import Calendar
from pyro_gsurv.terms.choices import PartnerRule
from pyro_gsurv.terms.clocks import ClockTerm
from pyro_gsurv.terms.contact_rate import ContactRate
from pyro_gsurv.terms.formula_rates import ActorRate, DyadRate
from pyro_gsurv.terms.habit import Habit
from pyro_gsurv.terms.marks import Duration, TypeChoice

_BUILT_IN: tuple[Any, ...] = (
    *(LatentRate, Habit, ClockTerm, Broadcast, Calendar, PartnerRule, Feature),
    *(DyadRate, ActorRate, ContactRate, TypeChoice, Duration),
    *(hazards.PiecewiseConstant, hazards.Fading, hazards.Exponential, hazards.NeuralHazard),
    *(hazards.Weibull, hazards.LogLogistic, hazards.LogNormal, hazards.Gompertz),
)
PARTS = {kind.saved_as: kind for kind in _BUILT_IN}
FUNCTIONS: dict[str, Callable[..., Any]] = {"euclidean": euclidean, "softplus": softplus}
ROUNDING = 1e-9  # what two ways of computing the same parameter may differ by


def describe(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        return value.detach().numpy()
    if isinstance(value, list | tuple):
        return tuple(map(describe, value))
    if type(value) in _BUILT_IN:
        return {"part": value.saved_as} | {name: describe(argument) for name, argument in value.arguments().items()}
    for name, function in FUNCTIONS.items():
        if value is function:
            return {"function": name}
    return {"code": getattr(value, "__name__", type(value).__name__)}


def rebuild(description: Any, draw: int) -> Any:
    """One draw's parts, from the `stack` of all draws' descriptions."""
    if isinstance(description, np.ndarray):
        return torch.from_numpy(description[draw, ...])
    if isinstance(description, tuple):
        return tuple(rebuild(item, draw) for item in description)
    if not isinstance(description, dict):
        return description
    if "function" in description:
        return FUNCTIONS[description["function"]]
    arguments = {name: rebuild(value, draw) for name, value in description.items()}
    return PARTS[arguments.pop("part")](**arguments)


def stack(descriptions: Sequence[Any]) -> Any:
    """One description for all draws, in which every array has them along its first dimension."""
    first = descriptions[0]
    if len({_outline(one) for one in descriptions}) == 1:
        if isinstance(first, dict):
            return {name: stack([one[name] for one in descriptions]) for name in first}
        if isinstance(first, tuple):
            return tuple(map(stack, zip(*descriptions, strict=True)))
        if not isinstance(first, np.ndarray) and len(set(descriptions)) == 1:
            return first
        if isinstance(first, np.ndarray | float):
            return np.stack(descriptions)
    return {"code": "terms that differ between draws"}


def _outline(description: Any) -> Any:
    if isinstance(description, np.ndarray):
        return description.shape
    if isinstance(description, dict):
        return description.get("part"), *description
    return len(description) if isinstance(description, tuple) else type(description)


def code_in(description: Any) -> Iterator[str]:
    """The names of what only code could restore."""
    if isinstance(description, dict) and "code" in description:
        yield description["code"]
    elif isinstance(description, dict | tuple):
        for item in description.values() if isinstance(description, Mapping) else description:
            yield from code_in(item)


def same(one: Any, other: Any) -> bool:
    """Whether two descriptions agree up to rounding. Code is never known to."""
    if _outline(one) != _outline(other):
        return False
    if isinstance(one, dict):
        return "code" not in one and all(same(one[name], other[name]) for name in one)
    if isinstance(one, tuple):
        return all(map(same, one, other))
    if isinstance(one, np.ndarray | float):
        return np.allclose(one, other, rtol=ROUNDING, atol=ROUNDING)
    return one == other
