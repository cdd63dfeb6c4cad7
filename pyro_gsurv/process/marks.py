"""The marks' part of a process: how its terms and its models of types and durations combine."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from pyro_gsurv.data.events import has_types
from pyro_gsurv.history.views import View
from pyro_gsurv.terms.marks import Duration, TypeChoice
from pyro_gsurv.terms.setting import Setting
from pyro_gsurv.terms.term import Term


class Marks:
    """Where a program has no model of a mark that the events have, they are as in training, whatever came before."""

    def __init__(self, terms: Sequence[Term], given: Sequence[Term], setting: Setting) -> None:
        context, marks = setting.context, setting.context.design.marks
        self.terms = terms
        self.produced = [term.produced(context) if marks.has_types else 0 for term in terms]
        self.parts = {term.name: term for term in given}
        self.is_fixed = not given and not any(self.produced)
        if marks.has_types and TypeChoice.name not in self.parts:
            usual = TypeChoice.usual(context, has_extra_types=not any(self.produced))
            self.parts[TypeChoice.name] = usual.to(setting.device).within(setting)
        if marks.lasts and Duration.name not in self.parts:
            self.parts[Duration.name] = Duration.usual(context).to(setting.device).within(setting)
        # A cycle would keep each step's tensors alive.
        proxies = {name: weakref.proxy(part) for name, part in self.parts.items()}
        self.type_choice = setting.type_choice = proxies.get(TypeChoice.name)
        self.duration = setting.duration = proxies.get(Duration.name)

    def _chances_by_term(self, view: View) -> torch.Tensor:
        """Of shape (queries, terms, types)."""
        assert self.type_choice is not None
        drawn = self.type_choice.log_chances(view).exp()
        own = view.tensor(has_types(np.array(self.produced), drawn.shape[1]))
        return own + ~own.any(1, keepdim=True) * drawn[:, None]

    def _log_chances(self, view: View) -> torch.Tensor:
        assert self.type_choice is not None
        if not any(self.produced):
            return self.type_choice.log_chances(view)
        rates = torch.stack([term.intensity(view) for term in self.terms], 1)
        by_type = (rates[:, :, None] * self._chances_by_term(view)).sum(1)
        is_possible = by_type > 0  # the gradient of log(0) would spoil the others
        chances = by_type.where(is_possible, 1.0) / rates.sum(1, keepdim=True).where(is_possible, 1.0)
        return chances.log().where(is_possible, -torch.inf)

    def type_chances(self, view: View) -> torch.Tensor:
        if self.type_choice is None:
            return view.zeros()[:, None] + 1
        return self.type_choice.included(self._log_chances(view))

    def given_types(self, view: View, rates: torch.Tensor) -> torch.Tensor:
        """From the terms' rates at some events to their rates of those events' types."""
        if not any(self.produced):
            return rates
        chances = self._chances_by_term(view)
        return rates * (chances * view.tensor(has_types(view.queries["types"], chances.shape[2]))[:, None]).sum(2)

    def log_marks(self, view: View) -> torch.Tensor | None:
        """For each event the log probability of its types and its duration, if events have either."""
        if not self.parts:
            return None
        return view.memo("usual marks", partial(self._log_marks, view)) if self.is_fixed else self._log_marks(view)

    def _log_marks(self, view: View) -> torch.Tensor:
        logs = view.zeros() if self.duration is None else self.duration.log_durations(view)
        return logs if self.type_choice is None else logs + self.type_choice.log_sets(view, self._log_chances(view))
