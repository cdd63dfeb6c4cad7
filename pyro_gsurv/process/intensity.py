"""A sum of terms at one value of the parameters: its intensity and its exact likelihood."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.design.dyads import Dyads, TargetSample
from pyro_gsurv.history.partners import Sampling
from pyro_gsurv.history.requests import Request
from pyro_gsurv.history.views import View
from pyro_gsurv.process.marks import Marks
from pyro_gsurv.process.table import Table
from pyro_gsurv.process.weights import Substituted, Weights
from pyro_gsurv.terms.broadcast import SATURATED, log_expm1
from pyro_gsurv.terms.mark_simulation import mark_request
from pyro_gsurv.terms.proposals import Unprompted
from pyro_gsurv.terms.setting import Setting
from pyro_gsurv.terms.term import Embedding, Outflows, Term, as_terms

Method = TypeVar("Method", bound=Callable[..., Any])
CPU = torch.device("cpu")


class Formula(NamedTuple):
    """What a program gives at one value of its parameters. It never changes, and knows no window."""

    terms: tuple[Term, ...]
    weights: Weights = ()

    @classmethod
    def of(cls, terms: Iterable[Term | Sequence[Term]], context: Context) -> Formula:
        """Check the terms against a context, and put the base rates first and the marks last."""
        flat = as_terms(terms)
        rates, marks = ([term for term in flat if term.is_mark == is_mark] for is_mark in (False, True))
        for term in flat:
            term.refuse_partial_overrides()
            term.validate(context)
            term.validate_beside(rates)
            term.produced(context)
        if not rates or sum(term.sends_messages for term in rates) > 1:
            raise ValueError("A process needs at least one term, and has at most one broadcast.")
        if len({term.name for term in marks}) < len(marks):
            raise ValueError("A process has at most one gs.TypeChoice, and one gs.Duration.")
        return cls((*sorted(rates, key=lambda term: not term.is_base), *marks))


def _with_weights(method: Method) -> Method:
    @wraps(method)
    def call(self: Intensity, *arguments: Any) -> Any:
        with self.weights_in_place(), self.setting.sharing():
            return method(self, *arguments)

    return call  # type: ignore[return-value]


class Intensity:
    """A formula in a context, for one evaluation. Everything here is in model time."""

    def __init__(
        self,
        formula: Formula,
        context: Context,
        device: torch.device = CPU,
        sample: TargetSample | None = None,
        sampling: Sampling | None = None,
    ) -> None:
        self.formula = formula
        self.context = context
        self.device = device
        terms = formula.terms if device == CPU else [term.to(device) for term in formula.terms]
        replacing = next(filter(None, (term.replaces_base() for term in terms)), None)
        self.setting = Setting(context, device, replacing, sample, sampling)
        self.terms = [term.within(self.setting) for term in terms if not term.is_mark]
        self.marks = [term.within(self.setting) for term in terms if term.is_mark]
        self.marking = Marks(self.terms, self.marks, self.setting)
        self.broadcast = next((term for term in self.terms if term.sends_messages), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Intensity, (self.formula, self.context, self.device, self.setting.sample, self.setting.sampling)

    def estimated(self, sample: TargetSample | None) -> Intensity:
        """This intensity, with each source's total base rate estimated from a sample."""
        return self if sample is None else Intensity(self.formula, self.context, self.device, sample)

    def together(self, draws: Sequence[Intensity]) -> Intensity | None:
        """One intensity whose scores have a first dimension for these draws, if its term can do that."""
        term = self.terms[0].together([one.terms[0] for one in draws]) if self.is_whole else None
        return None if term is None else Intensity(self.formula._replace(terms=(term,)), self.context, self.device)

    @property
    def is_whole(self) -> bool:
        return self.terms[0].is_whole

    @property
    def is_ordinal(self) -> bool:
        return bool(self.terms[0].ordinal)

    def weights_in_place(self) -> Any:
        """The terms must be evaluated inside this, since they may call a user's module."""
        return Substituted(self.formula.weights) if self.formula.weights else nullcontext()

    @property
    def names(self) -> list[str]:
        """The terms' names, numbered where they repeat."""
        names = [term.name for term in self.terms]
        return [f"{name} {names[: i + 1].count(name)}" if name in names[:i] else name for i, name in enumerate(names)]

    @property
    def all_names(self) -> list[str]:
        """With those of the marks."""
        return [*self.names, *(mark.name for mark in self.marks)]

    @cached_property
    def request(self) -> Request:
        return Request.union(term.request() for term in self.terms)

    @cached_property
    def simulation_request(self) -> Request:
        return Request.union([self.request, mark_request(self.setting)])

    def embedding(self) -> Embedding | None:
        """That of the first term that has one."""
        return next(filter(None, (term.embedding() for term in self.terms)), None)

    def table(self, events: np.ndarray) -> Table:
        return Table(self.context, self.request, events, self.device)

    @_with_weights
    def rate(self, view: View) -> torch.Tensor:
        """The expected events per unit of time of each query's dyad."""
        return _add(term.intensity(view) for term in self.terms)

    @_with_weights
    def firing_rate(self, view: View) -> torch.Tensor:
        """As `rate`, but with each broadcast counted once, shared among its possible recipients."""
        return _add(term.firing_rate(view) for term in self.terms)

    @property
    def visits_candidates(self) -> bool:
        return any(term.visits_candidates for term in self.terms)

    @_with_weights
    def outflow(self, outflows: Outflows) -> torch.Tensor:
        """Each source's `rate` summed over its candidates."""
        if self.visits_candidates:
            return outflows.add_up(self.rate(outflows.partners))
        return _add(term.outflow(outflows) for term in self.terms)

    @_with_weights
    def type_chances(self, view: View) -> torch.Tensor:
        """The probability that an event at each query has each type."""
        return self.marking.type_chances(view)

    @_with_weights
    def log_firings(self, view: View) -> torch.Tensor:
        """The events' part of the log-likelihood: one entry per event, or per message if there are broadcasts."""
        logs, of_marks = self._log_starts(view), self.marking.log_marks(view)
        return logs if of_marks is None else logs.index_add(0, view.tensor(self.firing_rows(view)), of_marks)

    def _log_starts(self, view: View) -> torch.Tensor:
        """As `log_firings`, without the marks.

        On a grid a dyad has an event in a tick with chance ``1 - exp(-rate * tick)``. Dividing that by the tick
        gives a density that tends to the continuous one. An ordinal event's entry is its share of all rates.
        """
        tick = self.context.timeline.tick
        rate = _add([term.intensity(view) for term in self.terms if not term.sends_messages] or [view.zeros()])
        if self.is_ordinal:
            return (rate / self.context.design.traffic).log()
        if tick:
            rate = rate.clamp(max=SATURATED / tick)
        if self.broadcast is not None:
            # Not `logaddexp`, whose second derivative is NaN where one of the two is impossible.
            return torch.stack(self.broadcast.log_messages(view, rate)).logsumexp(0)
        return log_expm1(rate * tick) - np.log(tick) if tick else rate.log()

    def firing_rows(self, view: View) -> np.ndarray:
        """For each event, its entry in `log_firings`."""
        return np.arange(len(view)) if self.broadcast is None else view.messages

    @_with_weights
    def log_batch(self, view: View) -> torch.Tensor:
        """A batch's part of the log-likelihood: everything but `dyad_integral`."""
        return self.log_firings(view).sum() - _add(term.batch_integral(view) for term in self.terms)

    @_with_weights
    def dyad_integral(self, dyads: Dyads | None = None) -> torch.Tensor:
        """The base rates' integral over the window and all dyads, or its estimate from a sample of them."""
        dyads = self.context.dyads if dyads is None else dyads
        return _add([term.dyad_integral(dyads) for term in self.terms if term.is_base] or [torch.zeros(()).double()])

    def log_likelihood(self, table: Table) -> torch.Tensor:
        return sum((self.log_batch(view) for view in table.batches), -self.dyad_integral())

    @_with_weights
    def compensator(self, table: Table, times: np.ndarray) -> np.ndarray:
        """The integral of the rate of firings from the window's start to each of the sorted `times`."""
        return _add(term.compensator(table.whole, torch.tensor(times)) for term in self.terms).numpy()

    def log_blocks(self, table: Table, ends: np.ndarray) -> np.ndarray:
        """The log-likelihood of each stretch of time, given all before it. The last of `ends` is the window's."""
        view = table.whole
        first = np.flatnonzero(np.diff(self.firing_rows(view), prepend=-1))
        events = np.bincount(np.searchsorted(ends, view.time[first]), self.log_firings(view).numpy(), len(ends))
        return events - np.diff(self.compensator(table, ends), prepend=0.0)

    @_with_weights
    def _causes(self, view: View) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The single events' rates by term, and for each event the chance that its message has a broadcast, and has
        none."""
        rates = torch.stack([view.zeros() if term.sends_messages else term.intensity(view) for term in self.terms], 1)
        if self.broadcast is None:
            return self.marking.given_types(view, rates), view.zeros(), view.zeros() + 1
        alone, with_broadcast = self.broadcast.log_messages(view, rates.sum(1))
        share = torch.sigmoid(with_broadcast - alone)[view.messages]
        return rates, share, 1 - share

    @_with_weights
    def causes(self, view: View) -> np.ndarray:
        """For each event the probability that each term produced it, of shape (events, terms).

        A habit's broadcasts count as the habit's.
        """
        rates, broadcast, single = self._causes(view)
        causes = torch.where(single[:, None] > 0, rates / rates.sum(1, keepdim=True) * single[:, None], 0.0)
        if self.broadcast is not None:
            habitual = broadcast * self.broadcast.habitual_share(view)
            causes[:, self.terms.index(self.broadcast)] = broadcast - habitual
            causes[:, self._habit_column] += habitual
        return causes.numpy()

    @property
    def _habit_column(self) -> int:
        return next((column for column, term in enumerate(self.terms) if term.is_habit), 0)

    def habitual(self, view: View) -> Unprompted:
        """As `unprompted`, but counting events and not firings."""
        return Unprompted(view, torch.from_numpy(self.causes(view)[:, self._habit_column]))

    @_with_weights
    def unprompted(self, view: View) -> Unprompted:
        """The habit's firings behind a view of sorted events. On a grid, one event may stand for several."""
        rates, broadcast, single = self._causes(view)
        tick, total = self.context.timeline.tick, rates.sum(1)
        firings = single * rates[:, self._habit_column] / (-torch.expm1(-total * tick) / tick if tick else total)
        if self.broadcast is not None:
            sizes = view.tensor(np.bincount(view.messages)[view.messages])
            firings = firings + broadcast * self.broadcast.habitual_share(view) / sizes
        return Unprompted(view, firings)


def _add(parts: Iterable[torch.Tensor]) -> torch.Tensor:
    first, *others = parts
    return sum(others, first)
