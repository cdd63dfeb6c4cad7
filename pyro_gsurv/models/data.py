"""The one argument of a model program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.models.learning import context_of
from pyro_gsurv.statistics.covariates import Covariate


@dataclass(frozen=True, eq=False)
class Data:
    """A context, and the events observed in it. Without events, a program simulates them."""

    context: Context
    events: torch.Tensor | None = None

    @property
    def cuts(self) -> tuple[float, ...]:
        """Cut points for piecewise hazards, in model time."""
        return self.context.cuts

    @property
    def nodes(self) -> Any:
        """The plate of nodes. What is sampled inside it is drawn from its prior for nodes that a fit has not seen."""
        # A plate records a site when it is made, and a trace refuses the same name twice.
        again = any(isinstance(handler, TraceMessenger) and "nodes" in handler.trace for handler in _PYRO_STACK)
        with pyro.poutine.block() if again else nullcontext():
            return pyro.plate("nodes", len(self.context.risk), dim=-1)

    def unobserved(self) -> Data:
        return Data(self.context)


def prepare(
    network: TemporalNetwork,
    covariates: Sequence[Covariate] = (),
    *,
    unit: Any = None,
    half_lives: Mapping[str, Any] | None = None,
    cuts: Sequence[Any] | None = None,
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
    """
    context, events = context_of(network, covariates, unit, half_lives, cuts)
    return Data(context, torch.from_numpy(events))
