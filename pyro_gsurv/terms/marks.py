"""The models of an event's type and of its duration, given its dyad, its time and the history before it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pyro_gsurv.data.events import has_types
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History
from pyro_gsurv.history.queries import read_queries
from pyro_gsurv.history.requests import Request
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.autograd import array_of
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.statistics.columns import Column
from pyro_gsurv.statistics.features import Feature
from pyro_gsurv.statistics.statistic import Effect
from pyro_gsurv.terms.hazards import Hazard, PiecewiseConstant
from pyro_gsurv.terms.term import Ratios, Term

FEWEST_EXTRA_TYPES = 1e-12  # stands for none, at which the formulas are 0 over 0


class Mark(Term):
    """It is listed among a process's terms, but adds no events."""

    is_mark = True
    features: tuple[Any, ...]

    def all_statistics(self) -> tuple[Any, ...]:
        return self.features

    def validate(self, context: Context) -> None:
        for statistic in map(context.design.statistic, self.features):
            if not isinstance(statistic, Feature | Column):
                raise TypeError(
                    f"{type(self).__name__} takes built-in features and covariates, not {statistic.label!r}."
                )

    def _x(self, view: View) -> torch.Tensor:
        """A column of ones, then the features. Successive views of a log go on from the one before."""

        def compute() -> torch.Tensor:
            kept: list[History] = view.history.memo(("marks", self.features), list)
            is_ready = kept and kept[0].position <= view.seen.min(initial=len(view.log))
            history = kept.pop() if is_ready else History(view.history.context, Request(statistics=self.features))
            x = read_queries(history, view.log, view.queries, view.seen).statistics
            kept[:] = [history]
            return torch.nn.functional.pad(x, (1, 0), value=1.0).to(view.device)

        return view.memo(("marks", self.features), compute)

    def _words(self, statistic: Any) -> str:
        context = self.setting.context
        return context.design.statistic(statistic).words(context.timeline.describe, context.risk.directed, False)


class TypeChoice(Mark):
    """The softmax of ``x @ coefficients`` gives an event its type, unless its term `produces` one.

    `coefficients` is (1 + features, types). An event of several types has made a Poisson number of such draws, with the
    mean `extra_types`, given that it made one at least.
    """

    dims = {"coefficients": 2, "extra_types": 0}
    saved_as = "type choice"
    name = "type"

    def __init__(self, coefficients: Any, features: Sequence[Any] = (), extra_types: Any = 0.0) -> None:
        self.coefficients, self.extra_types = as_tensor(coefficients), as_tensor(extra_types)
        self.features = tuple(features)

    @classmethod
    def usual(cls, context: Context, has_extra_types: bool) -> TypeChoice:
        """Each type as often as in training."""
        marks = context.design.marks
        return cls(np.log([marks.shares]), extra_types=marks.extra_types * has_extra_types)

    def validate(self, context: Context) -> None:
        super().validate(context)
        marks = context.design.marks
        if not marks.has_types:
            raise ValueError("A gs.TypeChoice needs a log with two or more types. Load it with type=.")
        if self.coefficients.shape[-2:] != (shape := (1 + len(self.features), len(marks.types))):
            raise ValueError(
                f"A gs.TypeChoice needs coefficients of shape {shape}: a row for the intercept and for each feature, "
                f"and a column for each of {marks.types}."
            )
        if (self.extra_types < 0).any():
            raise ValueError("extra_types must not be negative.")

    def validate_beside(self, terms: Sequence[Term]) -> None:
        if self.extra_types.any() and any(term.produces is not None for term in terms):
            raise ValueError("Beside a term that produces a type, an event has only one. Leave out extra_types.")

    def log_chances(self, view: View) -> torch.Tensor:
        """Of one draw, with shape (queries, types)."""
        return (self._x(view) @ self.coefficients).log_softmax(1)

    def log_sets(self, view: View, log_chances: torch.Tensor) -> torch.Tensor:
        """The log probability of each event's set of types, from the chances of one draw."""
        n_types = log_chances.shape[1]
        rows, types = view.memo(
            "types", lambda: view.tensor(np.stack(has_types(view.queries["types"], n_types).nonzero()))
        )
        logs = log_chances[rows, types]
        if not self.extra_types:
            return view.zeros().index_add(0, rows, logs).where(rows.bincount(minlength=len(view)) == 1, -torch.inf)
        draws = (self.extra_types * logs.exp()).clamp(min=FEWEST_EXTRA_TYPES)
        logs = logs + self.extra_types.log() + (draws.expm1() / draws).log()
        return view.zeros().index_add(0, rows, logs) - self.extra_types.expm1().log()

    def included(self, log_chances: torch.Tensor) -> torch.Tensor:
        """The probability that an event has each type, among others or alone."""
        mean = self.extra_types.clamp(min=FEWEST_EXTRA_TYPES)
        return torch.expm1(-mean * log_chances.exp()) / torch.expm1(-mean)

    def ratios(self, first: Ratios | None = None) -> Ratios | None:
        """The log factor on a type's odds against all others, where the types are as common as in training.

        Features that differ only in their half-life count together, which is their effect at once. An effect that the
        program leaves at 0 has no row.
        """
        design, slopes = self.setting.context.design, dict[Any, np.ndarray]()
        for feature, row in zip(self.features, array_of(self.coefficients)[1:], strict=True):
            is_indicator = isinstance(feature, Feature) and feature.is_indicator
            key = dataclasses.replace(feature, half_life=math.inf) if is_indicator else feature
            slopes[key] = slopes.get(key, 0.0) + row
        if not slopes:
            return None
        table, shares = np.array(list(slopes.values())), np.array(design.marks.shares)
        weights = shares * np.exp(table)
        logs = table - np.log(weights @ (1 - np.eye(len(shares))) / (1 - shares))
        rows = {
            f"{kind}{' ' if getattr(key, 'is_indicator', False) else ': '}{self._words(key)}": (log, slope)
            for key, own_logs, own_slopes in zip(slopes, logs, table, strict=True)
            for kind, log, slope in zip(design.marks.types, own_logs, own_slopes, strict=True)
        }
        effects = first.statistics if first else [Effect(label) for label, (_, slope) in rows.items() if slope]
        overall = np.array([rows[effect.label][0] for effect in effects])
        return Ratios(effects, np.empty(0), overall[:, None], overall)


class Duration(Mark):
    """How long an event lasts: a survival model on the time since it started, with its features as they were then.

    `hazard` is a `PiecewiseConstant` or an `Exponential`, of the event's ending. Its `x` holds the ones, then an
    indicator for each type if there are several, and then the features. An event that reaches the end of the window, or
    of its watched stretch, is right-censored there.
    """

    saved_as = "duration"
    name = "duration"

    def __init__(self, hazard: Hazard, features: Sequence[Any] = ()) -> None:
        linear = hazard.as_log_linear() if isinstance(hazard, Hazard) else None
        if linear is None or linear.fades:
            raise TypeError(
                f"A gs.Duration needs a gs.PiecewiseConstant or gs.Exponential, not {type(hazard).__name__}."
            )
        self.hazard = linear
        self.features = tuple(features)

    @classmethod
    def usual(cls, context: Context) -> Duration:
        """As long as in training, whatever the event."""
        marks = context.design.marks
        coefficients = np.pad(np.array(marks.length_logs)[:, None], ((0, 0), (0, len(marks.modelled_types))))
        return cls(PiecewiseConstant(marks.length_cuts, coefficients))

    def validate(self, context: Context) -> None:
        super().validate(context)
        marks = context.design.marks
        if not marks.lasts:
            raise ValueError("A gs.Duration needs a log with durations. Load it with duration= or end_time=.")
        if self.hazard.n_inputs != (width := 1 + len(marks.modelled_types) + len(self.features)):
            raise ValueError(
                f"A gs.Duration needs {width} coefficients in each piece: an intercept, one for each of the types "
                f"{marks.modelled_types}, and one for each of its features."
            )

    def edges(self) -> np.ndarray:
        """Of the pieces. Cuts move down to the durations' grid, if they have one."""
        return self.hazard.edges(self.setting.context.design.marks.length_tick).numpy()

    def _tables(self, view: View) -> tuple[torch.Tensor, ...]:
        """Each event's `x`, and its time in each piece before it may have ended, and while it did. For the ends that
        are known exactly, the event and the piece."""
        context, edges = view.context, self.edges()
        marks, x = context.design.marks, self._x(view)
        types = view.tensor(has_types(view.queries["types"], len(marks.modelled_types)))
        duration, is_censored = context.censored(view.queries)
        waited = marks.waited(duration, is_censored)
        step = ~is_censored * (marks.length_tick or marks.instant * (waited == 0))
        before, after = (np.diff(np.minimum(end[:, None], edges)) for end in (waited, waited + step))
        rounded, exact = np.flatnonzero(step), np.flatnonzero(~is_censored & (step == 0))
        arrays = before, rounded, (after - before)[rounded], exact, np.searchsorted(edges[1:], waited[exact])
        return torch.cat([x[:, :1], types, x[:, 1:]], 1), *map(view.tensor, arrays)

    def log_durations(self, view: View) -> torch.Tensor:
        """For each event a log probability or, if its duration is on no grid, a log density per reporting unit."""
        tables = view.memo(("durations", self.features, self.hazard.cuts), lambda: self._tables(view))
        x, before, rounded, during, exact, piece = tables
        logs = self.hazard.log_rates(x)
        rates = logs.exp()
        ended = torch.log(-torch.expm1(-(rates.index_select(0, rounded) * during).sum(1)))
        density = logs[exact, piece] + math.log(view.context.timeline.per_unit)
        return (-(rates * before).sum(1)).index_add(0, rounded, ended).index_add(0, exact, density)

    def _means(self, x: np.ndarray) -> np.ndarray:
        marks, widths = self.setting.context.design.marks, np.diff(self.edges())
        rates, tick = np.exp(x @ array_of(self.hazard.coefficients).T), marks.length_tick
        survival = np.exp(-np.pad((rates * widths).cumsum(1), ((0, 0), (1, 0))))
        with np.errstate(over="ignore"):
            return marks.least_length + (
                -np.diff(survival) * (tick / np.expm1(rates * tick) if tick else 1 / rates)
            ).sum(1)

    def ratios(self, first: Ratios | None = None) -> Ratios | None:
        """The log factor on the mean duration: of each type against all, and for one more unit of each feature."""
        marks = self.setting.context.design.marks
        kinds, shares = marks.modelled_types, np.array(marks.shares if marks.has_types else [1.0])
        if not (kinds or self.features):
            return None
        usual = np.column_stack(
            [shares * 0 + 1, np.eye(len(shares), len(kinds)), np.zeros((len(shares), len(self.features)))]
        )
        means = self._means(usual)
        raised = [shares @ self._means(usual + step) for step in np.eye(usual.shape[1])[1 + len(kinds) :]]
        logs = np.log(np.r_[means[: len(kinds)], raised].clip(np.finfo(float).tiny) / (shares @ means))
        effects = [*(Effect(f"{kind}, against all types") for kind in kinds), *self.features]
        return Ratios(effects, np.empty(0), logs[:, None], logs)
