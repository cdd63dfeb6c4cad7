"""A sum of terms at one value of the parameters: its intensity and its exact likelihood."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.replay import Request
from pyro_gsurv.history.views import View
from pyro_gsurv.process.table import Table
from pyro_gsurv.terms.base import LatentRate
from pyro_gsurv.terms.broadcast import SATURATED, Broadcast, log_expm1
from pyro_gsurv.terms.clocks import ClockTerm
from pyro_gsurv.terms.dyads import Dyads

Term = LatentRate | ClockTerm


class Intensity:
    """Checks the terms against the context, and adds them up. Everything here is in model time."""

    def __init__(self, terms: Iterable[Term | Sequence[Term]], context: Context) -> None:
        flat = [term for item in terms for term in (item if isinstance(item, list | tuple) else [item])]
        for term in flat:
            if not isinstance(term, LatentRate | ClockTerm):
                raise TypeError(
                    f"A {type(term).__name__} is not a term. Put a hazard in a clock, such as gs.DyadClock."
                )
            term.validate(context)
        bases = [term for term in flat if isinstance(term, LatentRate)]
        broadcasts = [term for term in flat if isinstance(term, Broadcast)]
        if len(bases) != 1 or len(broadcasts) > 1:
            raise ValueError(
                "A process needs exactly one base rate, to start dyads off, and has at most one broadcast."
            )
        self.context, self.base, self.broadcast = context, bases[0], next(iter(broadcasts), None)
        self.clocks = [term for term in flat if isinstance(term, ClockTerm)]
        for term in self.clocks:
            if term.replaces:
                self.base = copy.copy(self.base)
                self.base.replaced_by = term.clock

    @property
    def terms(self) -> list[Term]:
        return [self.base, *self.clocks]

    @property
    def names(self) -> list[str]:
        """The terms' names, numbered where they repeat."""
        names = [term.name for term in self.terms]
        return [f"{name} {names[: i + 1].count(name)}" if name in names[:i] else name for i, name in enumerate(names)]

    @property
    def request(self) -> Request:
        rules = [term for term in self.clocks if term.partners is not None]
        pools = (
            pool for term in self.clocks if term.partners is not None for pool in term.partners.pools(self.context)
        )
        return Request(
            tuple(dict.fromkeys(term.clock for term in self.clocks)),
            tuple(dict.fromkeys(pools)),
            max((1 + max(term.roles(self.context)) for term in rules), default=0),
        )

    def table(self, value: torch.Tensor) -> Table:
        return Table.of(self.context, self.request, value)

    def rate(self, view: View, broadcasts: bool = True) -> torch.Tensor:
        """The expected events per unit of time of each query's dyad."""
        rates = (term.rate(view) for term in self.clocks if broadcasts or term is not self.broadcast)
        return sum(rates, self.base.rate(view))

    def firing_rate(self, view: View) -> torch.Tensor:
        """As `rate`, but with each broadcast counted once, shared among its possible recipients."""
        rate = self.rate(view, broadcasts=False)
        return rate if self.broadcast is None else rate + self.broadcast.rate(view, firings=True)

    def log_firings(self, view: View) -> torch.Tensor:
        """The events' part of the log-likelihood: one entry per event, or per message if there are broadcasts.

        On a grid a dyad has an event in a tick with chance ``1 - exp(-rate * tick)``. Dividing that by the tick
        gives a density that tends to the continuous one.
        """
        rate, tick = self.rate(view, broadcasts=False), self.context.timeline.tick
        rate = rate.clamp(max=SATURATED / tick) if tick else rate
        if self.broadcast is not None:
            return torch.logaddexp(*self.broadcast.log_messages(view, rate))
        return log_expm1(rate * tick) - np.log(tick) if tick else rate.log()

    def firing_rows(self, view: View) -> np.ndarray:
        """For each event, its entry in `log_firings`."""
        return np.arange(len(view)) if self.broadcast is None else view.messages

    def log_batch(self, view: View) -> torch.Tensor:
        """A batch's part of the log-likelihood: everything but `base_integral`."""
        total = self.log_firings(view).sum() - self.base.mass(self.base.replaced_segments(view), self.context)
        return total - sum(term.integral(view) for term in self.clocks)

    def base_integral(self, dyads: Dyads | None = None) -> torch.Tensor:
        """The base rate's integral over the window and all dyads, or its estimate from a sample of them."""
        return self.base.mass(self.base.segments(self.context, dyads), self.context)

    def log_likelihood(self, table: Table) -> torch.Tensor:
        return sum((self.log_batch(view) for view in table.batches), -self.base_integral())

    def compensator(self, table: Table, times: np.ndarray) -> np.ndarray:
        """The integral of the rate of firings from the window's start to each of the sorted `times`."""
        return np.sum([term.compensator(table.whole, torch.tensor(times)).numpy() for term in self.terms], 0)

    def log_blocks(self, table: Table, ends: np.ndarray) -> np.ndarray:
        """The log-likelihood of each stretch of time, given all before it. The last of `ends` is the window's."""
        view = table.whole
        first = np.flatnonzero(np.diff(self.firing_rows(view), prepend=-1))
        events = np.bincount(np.searchsorted(ends, view.time[first]), self.log_firings(view).numpy(), len(ends))
        return events - np.diff(self.compensator(table, ends), prepend=0.0)

    def causes(self, view: View) -> np.ndarray:
        """For each event the probability that each term produced it, of shape (events, terms)."""
        rates = torch.stack([view.zeros() if term is self.broadcast else term.rate(view) for term in self.terms], 1)
        causes = rates / rates.sum(1, keepdim=True)
        if self.broadcast is not None:
            alone, with_broadcast = self.broadcast.log_messages(view, rates.sum(1))
            share = torch.sigmoid(with_broadcast - alone)[view.messages]
            causes *= 1 - share[:, None]
            causes[:, self.terms.index(self.broadcast)] = share
        return causes.numpy()
