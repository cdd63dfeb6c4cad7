"""Hands the models of the marks to the compiled loops, and draws marks for the loops that are written in Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyro_gsurv.data.events import count_before
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History
from pyro_gsurv.history.requests import Request
from pyro_gsurv.kernels import marking
from pyro_gsurv.kernels.autograd import array_of
from pyro_gsurv.terms.setting import Setting


def mark_request(setting: Setting) -> Request:
    """What the history of a simulation must keep."""
    parts = [part for part in (setting.type_choice, setting.duration) if part is not None]
    return Request(statistics=tuple(dict.fromkeys(one for part in parts for one in part.features)))


def marking_of(setting: Setting, history: History) -> marking.Marking:
    """For a history that has the `mark_request`."""
    marks, choice, duration = setting.context.design.marks, setting.type_choice, setting.duration

    def features(part: Any) -> np.ndarray:
        return history.schema.current[[history.request.statistics.index(one) for one in part.features] if part else []]

    types = array_of(choice.coefficients) if choice else np.zeros((1, 1))
    lengths = array_of(duration.hazard.coefficients) if duration else np.zeros((1, 1))
    if not (np.isfinite(types).all() and np.isfinite(lengths).all()):
        raise ValueError("A parameter of the types or durations is not finite, so they cannot be simulated.")
    return marking.Marking(
        type_features=features(choice),
        type_coefficients=np.array(types, order="C"),
        extra_types=choice.extra_types.item() if choice else 0.0,
        length_features=features(duration),
        length_coefficients=np.array(lengths, order="C"),
        edges=duration.edges() if duration else np.zeros(0),
        grid=(float(marks.length_tick), float(marks.least_length), float(marks.instant)),
        weights=np.zeros((0, 0)) if marks.weights is None else np.array(marks.weights),
        levels=np.zeros(types.shape[1]),
        x=np.zeros(lengths.shape[1]),
    )


def unfinished(context: Context) -> np.ndarray:
    """The positions of the past's events that may go on into the window. How long they do is the window's to say."""
    past = context.window.past
    if not context.design.marks.lasts:
        return np.empty(0, np.int64)
    is_censored = context.censored(past, context.start)[1]
    return np.flatnonzero(is_censored & (context.availability.watched_until(past["time"]) > context.start))


def settled(context: Context) -> int:
    """How many of the past's events come before the timestamp of the first that is `unfinished`."""
    past = context.window.past
    return int(count_before(past, past["time"][unfinished(context)].min(initial=np.inf)))


def finished_past(setting: Setting, history: History, rng: np.random.Generator) -> np.ndarray:
    """The past, with durations drawn anew for its `unfinished` events. The history holds those that are `settled`."""
    context, past = setting.context, setting.context.window.past.copy()
    rows, later, own = unfinished(context), past[settled(context) :], marking_of(setting, history)
    columns = [history.request.statistics.index(one) for one in setting.duration.features]
    found = history.copy().query(later, past[rows], count_before(later, past["time"][rows]))
    waited = context.design.marks.waited(context.start - past["time"][rows], True)
    for row, x, survived in zip(rows, found.statistics[:, columns], waited.tolist(), strict=True):
        own.x[len(own.x) - len(x) :] = x
        event = past[row]
        event["duration"] = marking.draw_length(history.schema, own, event["types"], event["time"], survived, rng)
    return past


class Marker:
    """For a term that simulates itself, and so needs its events' marks before the next."""

    def __init__(self, setting: Setting, rng: np.random.Generator) -> None:
        context = setting.context
        self.has_marks = bool(context.design.marks)
        self.history = (History.at_start if self.has_marks else History)(context, mark_request(setting))
        self.marking = marking_of(setting, self.history)
        self.rng = rng

    def mark(self, events: np.ndarray) -> None:
        """Those of the next timestamp, in place."""
        if self.has_marks:
            events["types"] = 0
            marking.mark(self.history.schema, self.history.state, self.marking, events, self.rng)
            self.history.position = 0
            self.history.advance(events)
