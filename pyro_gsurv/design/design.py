"""What is learned once from the training data, and then holds in every window."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from pyro_gsurv.design.marks import MarkDesign
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.kernels.codes import Pool
from pyro_gsurv.resources import Memo
from pyro_gsurv.statistics.columns import Column, Grouping
from pyro_gsurv.statistics.features import Feature, Traffic, catalogue, relative_catalogue
from pyro_gsurv.statistics.statistic import Statistic, as_statistic

DECAYED_POOLS = {
    "sent": Pool.SENT,
    "received": Pool.RECEIVED,
    "opened": Pool.OPENED,
    "approached": Pool.APPROACHED,
    "recent": Pool.RECENT,
    "present": Pool.PRESENT,
    "active": Pool.ACTIVE,
    "popular": Pool.POPULAR,
}
COUNTED_POOLS = ("sent", "received", "opened", "approached", "recent")
LASTING_POOLS = {"known": Pool.RECENT, "friends": Pool.FRIENDS, "uniform": Pool.UNIFORM, "base": Pool.BASE}


class PoolKey(NamedTuple):
    kind: Pool
    half_life: float = math.inf
    is_counted: bool = False  # whether its weights count as they are, or as shares


@dataclass(frozen=True, eq=False)
class Design:
    """Units, scales and tables. Times and lengths are in model time, which `timeline` defines.

    Attributes
    ----------
    training
        The start and end of the window that the parameters were fitted in.
    features, half_lives
        By name. Clocks name the features that they freeze, and partner rules the half-lives of their pools.
    cuts
        Suggested cut points for piecewise hazards.
    event_rate, new_dyad_rate
        Events, and first events of a dyad, per dyad at risk and unit of model time. Default priors are centred on them.
    largest_message, broadcast_share
        The most recipients that one source had at one timestamp, and the share of events in messages with several.
    ties_by_chance
        Whether the grid is too coarse to tell such a message from several that were sent one after another.
    pause
        A pair's event after such a gap is an *opening*, and a *sitting* if its source has paused too. After half the
        gap it is half of one.
    lapse
        Prompts have faded by then, so a pair's next event is as if between strangers.
    traffic
        Events per unit of watched model time, in the whole network.
    learned_from
        The number of events that all this was learned from.
    marks
        What it knows of the events' types, durations and weights.
    own
        What a model learned for itself, such as the ranges of its regressors. See `gs.prepare`.
    """

    training: tuple[float, float]
    timeline: Timeline
    features: Mapping[str, Feature]
    half_lives: Mapping[str, float]
    covariates: tuple[Column, ...]
    groups: tuple[Grouping, ...]
    cuts: tuple[float, ...]
    event_rate: float
    new_dyad_rate: float
    largest_message: int
    broadcast_share: float
    ties_by_chance: bool = False
    pause: float = 1.0
    lapse: float = 1.0
    traffic: float = 1.0
    learned_from: int = 0
    marks: MarkDesign = MarkDesign()
    own: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("features", "half_lives", "own"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    def __reduce__(self) -> tuple[Any, ...]:
        values = (getattr(self, item.name) for item in dataclasses.fields(self))
        return Design, tuple(dict(value) if isinstance(value, Mapping) else value for value in values)

    @cached_property
    def memo(self) -> Memo:
        """For what follows from the design alone, such as a formula's regressors."""
        return Memo()

    @property
    def span(self) -> float:
        """The length of the training window."""
        return self.training[1] - self.training[0]

    def periods(self, bins: np.ndarray) -> np.ndarray:
        """The period of each calendar bin: the trend's pieces, and after training more of their mean length."""
        line = self.timeline
        pieces = len(line.trend_cuts) + 1
        later = (bins - line.bins(np.array(self.training[1]))) * line.bin_width
        future = pieces - 1 + np.ceil(later * pieces / max(self.span, line.bin_width)).astype(np.int64)
        return np.where(later > 0, future, line.pieces(bins))

    def statistic(self, wanted: str | Statistic) -> Statistic:
        """The feature or covariate of this name. A statistic stands for itself."""
        if isinstance(wanted, str):
            if wanted not in self._statistics:
                raise ValueError(
                    f"The context has no feature or covariate {wanted!r}. It has {list(self._statistics)}."
                )
            return self._statistics[wanted]
        return as_statistic(wanted)

    @cached_property
    def _statistics(self) -> Mapping[str, Statistic]:
        named = {**self.features, **{column.name: column for column in self.covariates}}
        return {name: as_statistic(statistic) for name, statistic in named.items()}

    def name_of(self, statistic: str | Statistic) -> str:
        """A statistic's name in tables."""
        return statistic if isinstance(statistic, str) else statistic.label_among(self.half_lives)

    def grouping(self, name: str) -> Grouping:
        for grouping in self.groups:
            if grouping.name == name:
                return grouping
        raise ValueError(f"There are no groups {name!r}. Fit with covariates=[gs.Group(table, {name!r})].")

    def covariate_names(self, role: int | None = None) -> list[str]:
        """All the covariates, or those of the source (0) or the target (1) alone."""
        return [column.name for column in self.covariates if role is None or column.role == role]

    def usable(self, features: Sequence[Any], role: int | None = None) -> list[Any]:
        """The `varying` features, followed by `covariate_names(role)`."""
        return self.varying(features) + self.covariate_names(role)

    def varying(self, features: Sequence[Any]) -> list[Any]:
        """These features, less any that did not vary in training."""
        names = [feature for feature in features if isinstance(feature, str)]
        constant = {name for name in names if name not in self.features}
        if constant:
            traffic = dict.fromkeys(self.half_lives, Traffic())
            known = {*self.features, *catalogue(self.half_lives), *relative_catalogue(self.half_lives, traffic)}
            if unknown := constant - known:
                raise ValueError(f"There is no feature {min(unknown)!r}. Choose from {sorted(known)}.")
        return [feature for feature in features if feature not in constant]

    @cached_property
    def pools(self) -> Mapping[str, PoolKey]:
        """The partner pools by name."""
        pools = {name: PoolKey(kind) for name, kind in LASTING_POOLS.items()}
        for length, life in self.half_lives.items():
            pools |= {f"{name}_{length}": PoolKey(kind, life) for name, kind in DECAYED_POOLS.items()}
            pools |= {f"{name}_count_{length}": PoolKey(DECAYED_POOLS[name], life, True) for name in COUNTED_POOLS}
        return pools
