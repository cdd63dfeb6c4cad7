"""Lets a user's torch modules compute with a fit's weights, while the modules themselves stay as they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

Weights = Sequence[tuple[torch.nn.Parameter, torch.Tensor]]
"""Parameters of modules, each with the value that stands in for it."""


class Substituted(TorchFunctionMode):
    """In this thread, every torch operation on one of the parameters takes its value instead."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights = weights

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        values = {id(parameter): value for parameter, value in self.weights}
        args, kwargs = tree_map(lambda argument: values.get(id(argument), argument), (args, kwargs or {}))
        return func(*args, **kwargs)
