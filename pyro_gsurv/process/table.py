"""The one pass over a log that the likelihood needs."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch

from pyro_gsurv.design.context import Context, sort_events
from pyro_gsurv.history.replay import Answers, History, Request
from pyro_gsurv.history.views import View, message_numbers
from pyro_gsurv.resources import require_memory

BATCH_EVENTS = 200_000


def clean_events(value: torch.Tensor, context: Context) -> np.ndarray:
    """Check a value of the process, and return it sorted and without padding."""
    events = value.detach().cpu().double().numpy()
    if events.ndim != 2 or events.shape[1] != 3:
        raise ValueError(f"Events must have shape (n, 3), with rows of source, target and time, not {events.shape}.")
    if np.isnan(events).any():
        raise ValueError("These events hold NaN, the mark of a simulation that hit its cap. Raise max_events.")
    events = events[np.isfinite(events[:, 2])]
    nodes, line = events[:, :2], context.timeline
    if ((nodes < 0) | (nodes >= len(context.risk)) | (nodes != np.floor(nodes))).any():
        raise ValueError(f"Sources and targets must be node indices from 0 to {len(context.risk) - 1}.")
    if not context.risk.directed:
        nodes.sort(axis=1)
    u, v, time = nodes[:, 0].astype(np.int64), nodes[:, 1].astype(np.int64), events[:, 2]

    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            source, target, when = events[bad.argmax()]
            labels, when = (
                context.risk.labels[[int(source), int(target)]].tolist(),
                line.axis.decode(line.decode(when))[0],
            )
            raise ValueError(f"The event from {labels[0]!r} to {labels[1]!r} at {when} {problem}")

    if line.tick:
        whole = np.rint(time / line.tick) * line.tick
        refuse(
            np.abs(time - whole) > line.slack,
            f"is off the training data's grid of {line.describe(line.tick)}. Load with a finer tick=, or tick=0.",
        )
        events[:, 2] = whole
    refuse((time - line.slack <= context.start) | (time - line.slack > context.end), "is outside the window.")
    refuse(
        ~context.at_risk(u, v, time),
        "is outside the model's risk set. If it is a self-loop, load the log with self_loops=True and fit again.",
    )
    events = sort_events(events)
    refuse(np.append(False, (events[1:] == events[:-1]).all(1)), "occurs twice. Equal rows are one event.")
    return events


class Table:
    """The spells of a log, and what the history knew before each of its events."""

    def __init__(self, context: Context, request: Request, value: torch.Tensor) -> None:
        n, width = len(context.past) + len(value), max((len(clock.features) for clock in request.clocks), default=0)
        per_event = 250 + len(request.clocks) * (24 * width + 130) + 48 * request.roles * len(request.pools)
        require_memory(
            n * per_event, f"The spells of {n:,} events", "Use a shorter window, or fewer clocks and features."
        )
        self.value, self.device = value.detach().clone(), value.device
        self.events = clean_events(value, context)
        self.history = History(context, request)
        log = np.concatenate([context.past, self.events])
        self.answers = self.history.look(
            log, self.events, np.searchsorted(log[:, 2].copy(), self.events[:, 2]), len(log)
        )

    @classmethod
    def of(cls, context: Context, request: Request, value: torch.Tensor) -> Table:
        """Reuses the context's latest table if the value is equal: Pyro often passes a copy."""
        table = context.cache.get("table")
        if (
            table is None
            or table.history.request != request
            or table.device != value.device
            or not torch.equal(table.value, value)
        ):
            table = context.cache["table"] = cls(context, request, value)
        return table

    def sample(self, stride: int, offset: int = 0) -> View:
        """Every `stride`-th message and spell."""
        rows: slice | np.ndarray = slice(None)
        if stride > 1:
            rows = np.flatnonzero(self._messages % stride == offset)
        return View(
            self.history, self.events[rows], Answers(*(a[rows] for a in self.answers)), self.device, offset, stride
        )

    @cached_property
    def _messages(self) -> np.ndarray:
        return message_numbers(self.events[:, 0], self.events[:, 2]).astype(np.int32)

    @cached_property
    def whole(self) -> View:
        return self.sample(1)

    @cached_property
    def batches(self) -> list[View]:
        """Views that share out the messages and spells evenly over time, so that each is a fair sample."""
        size = BATCH_EVENTS * max(1, len(self.history.context.risk) // 20_000)  # each batch's gradient spans all nodes
        n = -(-len(self.events) // size) | 1  # odd, so as not to fall in step with alternating clocks
        return [self.whole] if n == 1 else [self.sample(n, offset) for offset in range(n)]
