"""What a design knows of the events' *marks*: their types, durations and weights."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.events import has_types, make_events
from pyro_gsurv.data.marks import type_numbers
from pyro_gsurv.kernels.codes import ALL_TYPES
from pyro_gsurv.kernels.risk import ON_GRID


@dataclass(frozen=True, eq=False)
class MarkDesign:
    """Lengths are in model time.

    Attributes
    ----------
    types, shares
        The types, and about how common each was in training. By default all are equally so.
    extra_types
        About how many more types than one an event had, times 2.
    lasts
        Whether events have durations.
    rest
        How long after an event's end its dyad stays busy: a tick for merged runs, which would otherwise be one run.
    least_length, length_tick, instant
        A duration is the first of these plus a waiting time. That is rounded down to a whole `length_tick` or, if there
        is no such grid, to 0 if it is below `instant`.
    length_cuts, length_logs
        Suggested pieces for the hazard of that waiting time, and its log in each, over all training events.
    typical_length
        The median positive duration.
    weights
        For each type, a sample of its events' weights, from which simulations draw. None if events have none.
    weight_step
        Weights are rounded to this power of two. Their sums are then exact, and an emptied window holds exactly 0.
    """

    types: tuple[Any, ...] = ()
    shares: tuple[float, ...] = ()
    extra_types: float = 0.0
    lasts: bool = False
    rest: float = 0.0
    least_length: float = 0.0
    length_tick: float = 0.0
    instant: float = 0.0
    length_cuts: tuple[float, ...] = ()
    length_logs: tuple[float, ...] = (0.0,)
    typical_length: float = 1.0
    weights: np.ndarray | None = None
    weight_step: float = 2.0**-30

    def __post_init__(self) -> None:
        if self.types and not self.shares:
            object.__setattr__(self, "shares", (1 / len(self.types),) * len(self.types))

    def __bool__(self) -> bool:
        """Whether events have more to them than their dyad and time."""
        return self.has_types or self.lasts or self.weights is not None

    @property
    def has_types(self) -> bool:
        """A single type is as good as none."""
        return len(self.types) > 1

    @property
    def modelled_types(self) -> tuple[Any, ...]:
        return self.types if self.has_types else ()

    def type_set(self, types: Any) -> int:
        """As bits, from one type or several. None stands for all."""
        if types is None:
            return ALL_TYPES
        numbers = np.unique(type_numbers(self.types, types))
        if not len(numbers):
            raise ValueError("A list of types must not be empty. For all types, leave it out.")
        return ALL_TYPES if len(numbers) == len(self.types) else int((1 << numbers).sum())

    def require_weights(self) -> None:
        if self.weights is None:
            raise ValueError("The log has no weights to sum. Load it with weight=.")

    def waited(self, duration: np.ndarray, is_censored: Any) -> np.ndarray:
        """The least waiting time that gives each duration or, if it is censored, one as long or longer."""
        wait = np.maximum(duration - self.least_length, 0.0)
        if self.length_tick:
            ticks = wait / self.length_tick
            return np.where(is_censored, np.ceil(ticks - ON_GRID), np.floor(ticks + ON_GRID)) * self.length_tick
        is_instant = (wait > 0) & (wait < self.instant * (1 - ON_GRID))
        return np.where(is_instant, self.instant * np.asarray(is_censored), wait)

    def marked(self, events: np.ndarray, network: TemporalNetwork, unit: float) -> np.ndarray:
        """A network's first events, with those of its marks that the design has."""
        needed = {"type": self.has_types, "duration": self.lasts, "weight": self.weights is not None}
        for name in needed:
            if needed[name] and name not in network.marks and len(events):
                raise ValueError(f"The fitted events have a {name}, and these have none. Load them with {name}= too.")
        marks: dict[str, Any] = {}
        if self.has_types and len(events):
            marks["types"] = network.type_sets(self.types, len(events))
        if self.lasts and network.duration is not None:
            marks["duration"] = network.duration[: len(events)] / unit
        if self.weights is not None and network.weight is not None:
            marks["weight"] = np.rint(network.weight[: len(events)] / self.weight_step) * self.weight_step
        return make_events(events["source"], events["target"], events["time"], **marks) if marks else events

    def network_fields(self, events: np.ndarray, unit: float, are_whole: bool, is_datetime: bool) -> dict[str, Any]:
        """The inverse of `marked`, for raw times that `are_whole` numbers or not."""
        fields: dict[str, Any] = {"count": np.ones(len(events), np.int64)}
        if self.types:
            by_type = has_types(events["types"], len(self.types)).astype(np.int64)
            fields |= {"types": self.types, "by_type": by_type, "count": by_type.sum(1)}
        if self.lasts:
            raw, tick = events["duration"] * unit, self.length_tick * unit
            is_whole = is_datetime or (are_whole and tick > 0 and math.isclose(tick, round(tick)))
            fields["duration"] = np.rint(raw).astype(np.int64) if is_whole else raw
            fields["are_runs"] = self.least_length > 0
        if self.weights is not None:
            fields["weight"] = events["weight"].copy()
        return fields
