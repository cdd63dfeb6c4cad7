"""The one argument of a model program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import torch
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.events import from_rows
from pyro_gsurv.design.context import Context
from pyro_gsurv.models.learning import learn
from pyro_gsurv.process.table import Observation
from pyro_gsurv.resources import Memo, one_thread, progress_bar
from pyro_gsurv.statistics.covariates import Covariate

NODES = "nodes"


@dataclass(frozen=True, eq=False)
class Data:
    """A context, and the events observed in it. Without events, a program simulates them.

    `with_marks` is false while a built-in model's other parameters are fitted, apart from those of its marks.
    """

    context: Context
    events: torch.Tensor | None = None
    with_marks: bool = True

    def __post_init__(self) -> None:
        observation = None if self.events is None else Observation(self.events)
        object.__setattr__(self, "context", Context.of(self.context.design, self.context.window, observation))

    def __reduce__(self) -> tuple[Any, ...]:
        return Data, (self.context, self.events, self.with_marks)

    @classmethod
    def of(cls, context: Context, events: np.ndarray) -> Data:
        """From an array of `EVENT`."""
        return cls(context, torch.from_numpy(context.rows(events)))

    @cached_property
    def memo(self) -> Memo:
        """For what a program would otherwise build again in every run, such as its priors."""
        return Memo()

    @property
    def cuts(self) -> tuple[float, ...]:
        """Cut points for piecewise hazards, in model time."""
        return self.context.cuts

    @property
    def nodes(self) -> Any:
        """The plate of nodes. What is sampled inside it is drawn from its prior for nodes that a fit has not seen."""
        return _plate(NODES, len(self.context.risk))

    def groups(self, name: str) -> Any:
        """The plate of the groups that ``gs.Group(table, name)`` lists, also those with no node in the log yet."""
        return _plate(groups_plate(name), len(self.context.design.grouping(name).levels))

    def group_of(self, name: str) -> torch.Tensor:
        """Each node's position in the plate `groups(name)`, of shape (nodes,)."""
        grouping = self.context.design.grouping(name)
        return self.memo(grouping, lambda: torch.from_numpy(grouping.of(self.context.risk)))

    def learned_by(self, model: Any, seed: int, progress: bool = False) -> Data:
        """With what a model that has the method `learn` takes from these events, as the design's `own`."""
        if self.events is None or not hasattr(model, "learn"):
            return self
        with one_thread(), progress_bar("Learning", progress) as bar:
            own = model.learn(self.context, from_rows(self.events.numpy()), np.random.default_rng(seed), bar)
        return Data(self.context.replace(own=own), self.events)

    def unobserved(self) -> Data:
        return Data(self.context)


def groups_plate(name: str) -> str:
    """The name of a plate of groups. It leaves the column's own name free for a site."""
    return f"groups({name})"


def _plate(name: str, size: int) -> Any:
    # A plate records a site when it is made, and a trace refuses the same name twice.
    again = any(isinstance(handler, TraceMessenger) and name in handler.trace for handler in _PYRO_STACK)
    with pyro.poutine.block() if again else nullcontext():
        return pyro.plate(name, size, dim=-1)


def prepare(
    network: TemporalNetwork,
    covariates: Sequence[Covariate] = (),
    *,
    unit: Any = None,
    half_lives: Mapping[str, Any] | None = None,
    cuts: Sequence[Any] | None = None,
    model: Any = None,
    seed: int = 0,
) -> Data:
    """The data that `gs.fit` gives a program: this network's events, in a context scaled to them.

    The options override what would come from the data. They are durations: numbers in the unit of the time column, or
    for datetimes days, Timedeltas or text such as ``"6h"``.

    Parameters
    ----------
    unit
        The unit of model time. By default it is the mean gap between events.
    half_lives
        By name. ``short``, ``medium``, ``long`` and ``lasting`` always exist, and each name gives features such as
        ``volume_short``.
    cuts
        The cut points of piecewise hazards.
    model, seed
        A model that first learns something of its own, as `NextContact` does its networks. `gs.fit` sees to that.
    """
    return Data.of(*learn(network, covariates, unit, half_lives, cuts)).learned_by(model, seed)
