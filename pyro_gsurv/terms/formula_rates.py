"""Log-linear rates on the statistics that a formula names: of dyads, or of nodes that then choose a partner."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.design.regressors import CHOICE, DYAD, NODE, Regressors, half_lives, regressors_of
from pyro_gsurv.history.partners import Partners
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.autograd import array_of
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.statistics.statistic import Effect
from pyro_gsurv.terms.formula_dependence import Choices, excess_variance
from pyro_gsurv.terms.formula_rows import Parameters, Rates, Rows, Sums, candidates, log_rates, make_rows, rows_at
from pyro_gsurv.terms.formula_simulation import LogLinear, simulate_ordinal, simulate_timed
from pyro_gsurv.terms.mark_simulation import Marker
from pyro_gsurv.terms.present import ActorTerm, Decisions, Moments, PresentTerm
from pyro_gsurv.terms.proposals import Arrivals
from pyro_gsurv.terms.term import Outflows, Ratios

EXACT_ROWS = 12_000_000  # a gradient over so many takes about a tenth of a second, and they take a gigabyte
MIN_WIDTH = 32
DECAY_ROWS = 3  # for each span, if statistics decay
FINENESS = 8  # of the steps that stand for a decaying rate in a compensator: the first are a 32nd of a half-life


class FormulaTerm(PresentTerm):
    """What the two terms share: a rate, of dyads or of nodes."""

    dims = {"intercept": 0, "effects": 1, "sociality": 1, "receptivity": 1}
    per_node: ClassVar[tuple[str, ...]] = ("sociality", "receptivity")
    precision = 1e-4  # where statistics decay, sums over ticks are by quadrature
    of_nodes: ClassVar[bool]

    def _hold(self, effects: Any, intercept: Any, sociality: Any, receptivity: Any, ordinal: bool, name: str) -> None:
        self.effects, self.intercept = as_tensor([] if effects is None else effects), as_tensor(intercept)
        self.sociality, self.receptivity = (None if x is None else as_tensor(x) for x in (sociality, receptivity))
        self.ordinal = bool(ordinal)
        self.name = name

    def formulas(self, context: Context) -> dict[str, Regressors]:
        """By their names in tables. The first is the rate."""
        raise NotImplementedError

    def _parameters(self) -> list[Parameters]:
        """For each formula."""
        raise NotImplementedError

    def _of_nodes(self, values: torch.Tensor | None) -> torch.Tensor:
        zeros = self.intercept.new_zeros(len(self.setting.context.risk) + 1)
        return zeros if values is None else torch.cat([values, zeros[:1]])

    def validate(self, context: Context) -> None:
        labels = [one.label for regressors in self.formulas(context).values() for one in regressors]
        if self.effects.shape[-1:] != (len(labels),):
            raise ValueError(f"{type(self).__name__} needs one effect for each of {labels}.")
        for name in self.per_node:
            if (value := getattr(self, name)) is not None and value.shape[-1:] != (len(context.risk),):
                raise ValueError(f"{name} has shape {tuple(value.shape)}, but there are {len(context.risk)} nodes.")

    @property
    def rows_per_source(self) -> int:
        return len(self.setting.context.risk)

    def _rates_in(self, view: View) -> Rates:
        return Rates(view, self.formulas(view.context)["rate"], self.of_nodes, self.setting.sampling)

    def _kept(self, owner: Any, what: str, compute: Callable[[], Any]) -> Any:
        """In the memo of a view or a history."""
        return owner.memo((what, self.setting.sampling, *self.formulas(self.setting.context).values()), compute)

    def _log_totals(self, view: View) -> torch.Tensor:
        """Of the whole network's rate at each of the view's moments, as if it were timed."""

        def compute() -> torch.Tensor:
            return self._at_moments(view).log_totals(*self._parameters()[0])

        return self.setting.shared(("totals", view), compute)

    def _paced(self, view: View, logs: torch.Tensor, moment: np.ndarray) -> torch.Tensor:
        """Rates, from what their logs at these moments would be if they were timed."""
        if not self.ordinal:
            return logs.exp()
        totals = self._log_totals(view).index_select(0, view.tensor(moment))
        return (logs - torch.maximum(totals, logs)).exp() * view.context.design.traffic

    def total(self, view: View) -> torch.Tensor:
        if self.ordinal:
            return view.zeros() + view.context.design.traffic
        return self._log_totals(view).exp()[view.tensor(Moments.of(view).position)]

    def batch_integral(self, view: View) -> torch.Tensor:
        if self.ordinal or view.offset:  # the first batch has all of it
            return view.zeros().sum()
        return self._over_window(view).log_totals(*self._parameters()[0]).exp().sum()

    def _over_window(self, view: View) -> Sums:
        return self._kept(view.history, "over window", self._rates_in(view).over_window)

    def _at_moments(self, view: View) -> Sums:
        return self._kept(view, "at moments", self._rates_in(view).at_moments)

    def _choices(self, view: View) -> Choices:
        """The events of a whole log, as the formula that reads dyads sees them."""
        raise NotImplementedError

    def excess_variance(self, view: View, moved: Sequence[Self]) -> np.ndarray:
        here = self._parameters()[-1]
        steps = [
            tuple(after - before for after, before in zip(one._parameters()[-1], here, strict=True)) for one in moved
        ]
        return excess_variance(self._choices(view), here, steps)

    def compensator(self, view: View, times: torch.Tensor) -> torch.Tensor:
        total, exposure = torch.zeros_like(times), self.setting.exposure(None)
        if self.ordinal:
            return total
        for spans, x in self._kept(view, "steps", lambda: list(self._rates_in(view).steps(FINENESS))):
            rates = log_rates(make_rows(x, spans.source, spans.target), *self._parameters()[0]).exp()
            weight, low, high = (torch.tensor(column) for column in (spans.weight, spans.low, spans.high))
            total += exposure.accumulate(rates * weight, low, high, times)
        return total

    def _simulate(self, marker: Marker) -> Iterator[Arrivals]:
        context = self.setting.context
        parts = zip(self.formulas(context).values(), self._parameters(), strict=True)
        formulas = [LogLinear(regressors, *map(array_of, parameters)) for regressors, parameters in parts]
        return (simulate_ordinal if self.ordinal else simulate_timed)(context, formulas, marker)

    def ratios(self, first: Ratios | None = None) -> Ratios:
        context = self.setting.context
        rows = [(part, one.label) for part, regressors in self.formulas(context).items() for one in regressors]
        logs = self.effects.numpy()
        if not self.ordinal:  # per reporting unit
            rows.insert(0, ("rate", "intercept"))
            logs = np.r_[self.intercept + math.log(context.timeline.per_unit), logs]
        parts = [part for part, _ in rows]
        return Ratios([Effect(label) for _, label in rows], np.empty(0), logs[:, None], logs, parts=parts)


def _width(rows: int, marks: int) -> int | None:
    return None if rows <= EXACT_ROWS else max(EXACT_ROWS // (2 * marks), MIN_WIDTH)


class DyadRate(FormulaTerm):
    """``exp(intercept + effects · formula_uv + sociality[u] + receptivity[v])`` per model time: the term of `gs.REM`.

    In an undirected network `sociality` serves at both ends. With `ordinal`, only the order of events counts.
    """

    saved_as = "dyad rate"
    label = "Contact at the rate that the formula gives the pair"
    of_nodes = False

    def __init__(
        self,
        formula: str,
        effects: Any = None,
        intercept: Any = 0.0,
        *,
        sociality: Any = None,
        receptivity: Any = None,
        ordinal: bool = False,
        name: str = "rate",
    ) -> None:
        self.formula = formula
        self._hold(effects, intercept, sociality, receptivity, ordinal, name)

    def formulas(self, context: Context) -> dict[str, Regressors]:
        return {"rate": regressors_of(self.formula, DYAD, context, not self.ordinal)}

    def validate(self, context: Context) -> None:
        super().validate(context)
        if self.receptivity is not None and not context.risk.directed:
            raise ValueError("An undirected network has no receivers. Leave out receptivity.")

    def _parameters(self) -> list[Parameters]:
        receiving = self.receptivity if self.setting.context.risk.directed else self.sociality
        return [(self.effects, self.intercept + self._of_nodes(self.sociality), self._of_nodes(receiving))]

    def _own(self, view: View) -> Rows:
        (times, position), regressors = Moments.of(view), self.formulas(view.context)["rate"]
        return self._kept(view, "own", lambda: rows_at(view, regressors, view.source, view.target, times[position]))

    def intensity(self, view: View) -> torch.Tensor:
        rates = self._paced(view, log_rates(self._own(view), *self._parameters()[0]), Moments.of(view).position)
        return rates.where(view.tensor(view.at_risk), 0.0)

    def _choices(self, view: View) -> Choices:
        point = Moments.of(view).position if self.ordinal else None
        sums = self._at_moments(view) if self.ordinal else self._over_window(view)
        return Choices(self._own(view), np.ones(len(view)), point, sums, not view.context.risk.directed)

    def outflow(self, outflows: Outflows) -> torch.Tensor:
        view, regressors = outflows.sources, self.formulas(self.setting.context)["rate"]
        times, position = Moments.of(view)
        sums = self._kept(view, "candidates", lambda: candidates(view, regressors, view.source, times[position], None))
        return self._paced(view, sums.log_totals(*self._parameters()[0]), position)

    def needed_width(self, view: View) -> int | None:
        rates = self._rates_in(view)
        spans = rates.dyad_spans(view.context.start, view.context.end)
        each = DECAY_ROWS if half_lives(rates.regressors) else 1
        return _width(each * spans.size, each * spans.n_node_marks)


class ActorRate(FormulaTerm, ActorTerm):
    """A node acts at ``exp(intercept + effects · rate_u + sociality[u])`` per model time, and picks a partner by the
    softmax of ``effects · choice_uv + receptivity[v]``: the term of `gs.DyNAM`.

    `effects` has those of the formula `rate`, and then those of `choice`. With `ordinal`, only the order counts.
    """

    saved_as = "actor rate"
    label = "A node acts at the rate of one formula, and picks a partner by the other"
    of_nodes = True

    def __init__(
        self,
        rate: str,
        choice: str,
        effects: Any = None,
        intercept: Any = 0.0,
        *,
        sociality: Any = None,
        receptivity: Any = None,
        ordinal: bool = False,
        name: str = "contact",
    ) -> None:
        self.rate_formula = rate
        self.choice_formula = choice
        self._hold(effects, intercept, sociality, receptivity, ordinal, name)

    def arguments(self) -> dict[str, Any]:
        """A term's `rate` is a method."""
        return {name: getattr(self, name) for name in (*self.dims, "ordinal", "name")} | {
            "rate": self.rate_formula,
            "choice": self.choice_formula,
        }

    def formulas(self, context: Context) -> dict[str, Regressors]:
        return {
            "rate": regressors_of(self.rate_formula, NODE, context, not self.ordinal),
            "choice": regressors_of(self.choice_formula, CHOICE, context),
        }

    def _parameters(self) -> list[Parameters]:
        of_rate, of_choice = self.effects.split(list(map(len, self.formulas(self.setting.context).values())))
        return [
            (of_rate, self.intercept + self._of_nodes(self.sociality), self._of_nodes(None)),
            (of_choice, self._of_nodes(None), self._of_nodes(self.receptivity)),
        ]

    def _rates(self, view: View) -> torch.Tensor:
        (node, moment, time, *_), regressors = Decisions.of(view), self.formulas(view.context)["rate"]
        rows = self._kept(view, "actors", lambda: rows_at(view, regressors, node, np.full_like(node, -1), time))
        return self._paced(view, log_rates(rows, *self._parameters()[0]), moment)

    def _picked_and_candidates(self, view: View) -> tuple[Rows, Sums]:
        (node, _, time, picked_by, picked), regressors = Decisions.of(view), self.formulas(view.context)["choice"]
        return (
            self._kept(view, "picked", lambda: rows_at(view, regressors, node[picked_by], picked, time[picked_by])),
            self._kept(view, "candidates", lambda: candidates(view, regressors, node, time, self.setting.sampling)),
        )

    def _log_weights(self, view: View) -> tuple[torch.Tensor, torch.Tensor]:
        (rows, sums), parameters = self._picked_and_candidates(view), self._parameters()[1]
        return log_rates(rows, *parameters), sums.log_totals(*parameters)

    def _choices(self, view: View) -> Choices:
        (rows, sums), ends = self._picked_and_candidates(view), self._by_end(view)
        return Choices(rows, (ends / ends.sum(0)).ravel().numpy(), Decisions.of(view).picked_by, sums)

    def needed_width(self, view: View) -> int | None:
        node = Decisions.of(view).node
        return _width(int(Partners(view.context, 0, view.log, None).sizes(node).sum()), len(node))
