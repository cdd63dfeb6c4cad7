"""The class that every statistic extends."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import joblib

from pyro_gsurv.data import RiskSet
from pyro_gsurv.data.cells import as_column
from pyro_gsurv.data.events import Event
from pyro_gsurv.parts import ModelPart


class Sum(NamedTuple):
    """One of the decayed sums that the compiled history keeps: of events or their weights, of some types or all."""

    half_life: float = math.inf
    types: tuple[Any, ...] | None = None
    of_weights: bool = False


class Statistic(ModelPart):
    """A number that the history gives a dyad, or a node, at any time. Subclass this and write `update` and `value`.

    Clocks freeze statistics when a spell opens. Choices and terms read them as they are now. A statistic has no
    parameter to fit, and keeps what it remembers in `state`, never in itself.

    Attributes
    ----------
    of_dyad
        Set it to False if the value depends on the source alone. Node clocks can then use it.
    label
        Its name in tables and plots. By default the name of its class.
    """

    slot = "statistic"
    of_dyad: Any = True
    label: Any

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "label"):
            cls.label = cls.__name__

    def label_among(self, half_lives: Mapping[str, float]) -> str:
        """`label`, where half-lives go by these names."""
        return self.label

    def words(self, length: Callable[[float], str], directed: bool, of_node: bool) -> str:
        """`label` for a table of effects. `length` puts model time in words, and `of_node` is true on a node clock."""
        return self.label

    def start(self, risk: RiskSet) -> Any:
        """The state before any event. Nodes are indices into ``risk.labels``."""
        return {}

    def update(self, state: Any, event: Event) -> None:
        """Change `state` in place for the next event. An undirected event comes twice, once each way."""
        raise NotImplementedError(f"{type(self).__name__} needs the method update(state, event).")

    def value(self, state: Any, source: int, target: int, time: float) -> float:
        """The statistic at a model time no earlier than the latest event. It must leave `state` as it is."""
        raise NotImplementedError(f"{type(self).__name__} needs the method value(state, source, target, time).")

    def sums(self) -> tuple[Sum, ...]:
        """Those that the compiled history must keep for it."""
        return ()

    def compiled(self, sums: Sequence[Sum], covariates: Sequence[Statistic]) -> dict[str, Any] | None:
        """The fields of its row of `kernels.codes.STATISTIC`, or None if it is computed in Python."""
        return None

    def _identity(self) -> Hashable:
        """A program makes its statistics anew in every run, and equal ones share their tables."""
        return type(self), *((name, _hashable(value)) for name, value in vars(self).items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Statistic) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


class Effect(Statistic):
    """A row of a table of effects that is no one statistic's."""

    def __init__(self, label: str) -> None:
        self.label = label


def as_types(types: Any) -> tuple[Any, ...] | None:
    """From one type or several. None stands for all."""
    return None if types is None else tuple(as_column(types).tolist())


def as_statistic(value: Any) -> Statistic:
    if not isinstance(value, Statistic):
        raise TypeError(f"Expected the name of a feature or an instance of gs.Statistic, not {value!r}.")
    value.refuse_partial_overrides()
    return value


def _hashable(value: Any) -> Hashable:
    if getattr(value, "requires_grad", False):
        raise ValueError("A statistic cannot hold a parameter to fit. Put it in the hazard, choice or term.")
    return value if isinstance(value, str | int | float | None) or callable(value) else joblib.hash(value)
