"""What statistics, hazards, choices, calendars and terms have in common."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, ClassVar, Self

import torch


def as_tensor(value: Any) -> torch.Tensor:
    """A float64 tensor. Tensors inside lists keep their gradients."""
    if isinstance(value, list | tuple) and any(isinstance(item, torch.Tensor | list | tuple) for item in value):
        return torch.stack([as_tensor(item) for item in value])
    return torch.as_tensor(value, dtype=torch.float64)


def as_constants(values: Iterable[Any], what: str) -> tuple[float, ...]:
    """Plain numbers, for what the likelihood has no gradient in."""
    values = list(values)
    if any(isinstance(value, torch.Tensor) and value.requires_grad for value in values):
        raise ValueError(
            f"{what} cannot be fitted, because the likelihood has no gradient in them. Give fixed numbers, and choose "
            "among them with gs.compare."
        )
    return tuple(map(float, values))


class ModelPart:
    """A piece of a process, which holds its parameters as tensors.

    Attributes
    ----------
    dims
        Each parameter's own number of dimensions. Further leading ones index vectorised particles.
    slot
        The place in a process that it can fill.
    saved_as
        A built-in part's name in saved fits. It never changes, and neither do the names of its arguments.
    overridable
        The methods of a built-in part that a subclass may override, in groups that must be overridden together. The
        rest have compiled twins, which would ignore an override.
    """

    dims: ClassVar[Mapping[str, int]] = {}
    slot: ClassVar[str]
    saved_as: ClassVar[str]
    overridable: ClassVar[tuple[tuple[str, ...], ...]] = ()

    def arguments(self) -> dict[str, Any]:
        """What the constructor needs to make this part again."""
        return {name: getattr(self, name) for name in _argument_names(type(self))}  # type: ignore[arg-type]

    def overrides(self, name: str) -> bool:
        """Whether this is of a subclass that replaces this method of a built-in part."""
        return name in _overridden(type(self))  # type: ignore[arg-type]

    def refuse_partial_overrides(self) -> None:
        """Refuse a subclass, here or in an inner part, whose override would be used in one place and not another."""
        for part in self.parts():
            if changed := _overridden(type(part)):  # type: ignore[arg-type]
                honoured = {name for group in part.overridable if changed.issuperset(group) for name in group}
                if ignored := changed - honoured - {"label"}:
                    allowed = "; or ".join(" and ".join(group) for group in part.overridable) or "nothing"
                    raise TypeError(
                        f"{type(part).__name__} overrides {min(ignored)}, which would be used in some places and "
                        f"ignored in others. It may override {allowed}. For anything else, subclass gs.Term, "
                        "gs.Hazard, gs.Choice or gs.Statistic."
                    )

    def parts(self) -> Iterator[ModelPart]:
        """This part, and those that it holds as attributes."""
        yield self
        for value in vars(self).values():
            if isinstance(value, ModelPart):
                yield from value.parts()

    def replace(self, **attributes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def map(self, change: Callable[[ModelPart, str, torch.Tensor], torch.Tensor]) -> Self:
        """This part with ``change(owner, name, tensor)`` in place of each tensor, in inner parts too."""
        changed: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, ModelPart):
                changed[name] = value.map(change)
            elif isinstance(value, torch.Tensor):
                changed[name] = change(self, name, value)
        return self.replace(**changed)

    def particle_shapes(self) -> Iterator[torch.Size]:
        for part in self.parts():
            for name, dims in part.dims.items():
                value = getattr(part, name)
                if value is not None and value.dim() > dims:
                    yield value.shape[: value.dim() - dims]

    def particle(self, index: int) -> Self:
        """This part with one particle's parameters."""

        def pick(owner: ModelPart, name: str, value: torch.Tensor) -> torch.Tensor:
            leading = value.dim() - owner.dims.get(name, value.dim())
            if leading <= 0:
                return value
            particles = value.flatten(0, leading - 1)
            return particles[index % len(particles)]

        return self.map(pick)

    def to(self, device: torch.device) -> Self:
        """This part with its tensors on another device. Gradients flow back."""
        return self.map(lambda owner, name, value: value.to(device))


@lru_cache
def _argument_names(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)


@lru_cache
def _overridden(kind: type) -> frozenset[str]:
    """The methods and properties of its nearest built-in ancestor that a class replaces."""
    built_in = next((ancestor for ancestor in kind.__mro__ if "saved_as" in vars(ancestor)), kind)
    members = {name: inspect.getattr_static(built_in, name) for name in dir(built_in) if not name.startswith("__")}
    return frozenset(
        name
        for name, member in members.items()
        if (inspect.isroutine(member) or isinstance(member, property))
        and inspect.getattr_static(kind, name) is not member
    )
