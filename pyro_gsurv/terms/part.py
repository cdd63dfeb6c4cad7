"""What terms, hazards and rules have in common: they hold parameters, perhaps for several particles at once."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch


def as_tensor(value: Any) -> torch.Tensor:
    return torch.as_tensor(value, dtype=torch.float64)


class Part:
    """`dims` gives each parameter's own number of dimensions. Further leading ones index vectorised particles."""

    dims: ClassVar[Mapping[str, int]] = {}

    def particle_shapes(self) -> list[torch.Size]:
        shapes = [shape for part in vars(self).values() if isinstance(part, Part) for shape in part.particle_shapes()]
        for name, dims in self.dims.items():
            if (value := getattr(self, name)) is not None and value.dim() > dims:
                shapes.append(value.shape[: value.dim() - dims])
        return shapes

    def particle(self, index: int) -> Self:
        """This part with one particle's parameters."""
        one = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Part):
                setattr(one, name, value.particle(index))
            elif value is not None and value.dim() > self.dims[name] if name in self.dims else False:
                flat = value.reshape(-1, *value.shape[value.dim() - self.dims[name] :])
                setattr(one, name, flat[index % len(flat)])
        return one

    def to(self, device: torch.device) -> Self:
        """This part with its tensors on another device. Gradients flow back."""
        moved = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Part | torch.Tensor):
                setattr(moved, name, value.to(device))
        return moved
