"""The one pass over a log that the likelihood needs."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch

from pyro_gsurv.data.events import FIELDS, PLAIN_FIELDS, count_before, from_rows, message_numbers, sort_events
from pyro_gsurv.data.log import run_starts
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.dyads import TargetSample
from pyro_gsurv.history.history import History
from pyro_gsurv.history.requests import Request
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.querying import Lookups
from pyro_gsurv.resources import Memo, require_memory

BATCH_EVENTS = 200_000  # a batch's gradient then takes a few hundred megabytes
ROUGH_WIDTH = 1024  # of a sample of targets that gives a source's total base rate to a few percent
BATCH_NODES = 20_000  # it also spans all nodes, so with more than these a batch grows in proportion
# Measured bytes per event: in all, then for each clock, each feature of a clock, and each pool at each end.
BYTES, CLOCK_BYTES, FEATURE_BYTES, POOL_BYTES = 250, 130, 24, 48


def events_in(value: torch.Tensor, context: Context) -> np.ndarray:
    """A value of the process, without its padding, as an array of `EVENT`."""
    rows = value.detach().cpu().double().numpy()
    fields = FIELDS[: context.row_width]
    if rows.ndim != 2 or rows.shape[1] != len(fields):
        raise ValueError(
            f"Events must have shape (n, {len(fields)}), with rows of {', '.join(fields)}, not {rows.shape}."
        )
    if np.isnan(rows).any():
        raise ValueError("These events hold NaN, the mark of a simulation that hit its cap. Raise max_events.")
    rows = rows[np.isfinite(rows[:, 2])]
    nodes = rows[:, :2]
    if ((nodes < 0) | (nodes >= len(context.risk)) | (nodes != np.floor(nodes))).any():
        raise ValueError(f"Sources and targets must be node indices from 0 to {len(context.risk) - 1}.")
    return from_rows(rows)


def _checked(events: np.ndarray, context: Context) -> np.ndarray:
    """The events, sorted, if the process can have them."""
    line, events = context.timeline, events.copy()
    events["source"], events["target"] = context.risk.orient(events["source"], events["target"])

    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            event = events[bad.argmax()]
            source, target = context.risk.labels[[event["source"], event["target"]]].tolist()
            when = line.axis.decode(line.decode(event["time"]))[0]
            raise ValueError(f"The event from {source!r} to {target!r} at {when} {problem}")

    if line.tick:
        whole = np.rint(events["time"] / line.tick) * line.tick
        refuse(
            np.abs(events["time"] - whole) > line.slack,
            f"is off the training data's grid of {line.describe(line.tick)}. Load with a finer tick=, or tick=0.",
        )
        events["time"] = whole
    refuse(~line.within(events["time"], context.start, context.end), "is outside the window.")
    refuse(
        ~context.at_risk(events["source"], events["target"], events["time"]),
        "is outside the model's risk set. If it is a self-loop, load the log with self_loops=True and fit again.",
    )
    events = sort_events(events)
    refuse(~run_starts(*(events[field] for field in FIELDS[:PLAIN_FIELDS])), "occurs twice. Equal rows are one event.")
    if marks := context.design.marks:
        refuse((events["types"] < 1) | (events["types"] >> max(len(marks.types), 1) > 0), "has no valid set of types.")
        refuse(~(np.minimum(events["duration"], events["weight"]) >= 0), "has a negative duration or weight.")
        busy = context.with_busy(np.concatenate([context.window.past, events]))
        refuse(~busy.at_risk(events["source"], events["target"], events["time"]), "starts while its dyad is busy.")
    return events


class Table:
    """The spells of a log, and what the history knew before each of its events."""

    def __init__(self, context: Context, request: Request, events: np.ndarray, device: torch.device) -> None:
        past = context.window.past
        n, width = len(past) + len(events), max((len(clock.features) for clock in request.clocks), default=0)
        per_event = BYTES + len(request.clocks) * (CLOCK_BYTES + FEATURE_BYTES * width)
        per_event += POOL_BYTES * request.roles * len(request.pools)
        require_memory(
            n * per_event, f"The spells of {n:,} events", "Use a shorter window, or fewer clocks and features."
        )
        self.device = device
        self.log = np.concatenate([past, _checked(events, context)])
        self.events = self.log[len(past) :]
        self.seen = count_before(self.log, self.events["time"])
        self.history = History(context, request)
        self.lookups = self.history.query(self.log, self.events, self.seen, len(self.log))

    def view(self, rows: slice | np.ndarray, offset: int = 0, stride: int = 1) -> View:
        lookups = Lookups(*(array[rows] for array in self.lookups))
        return View(self.history, self.log, self.events[rows], self.seen[rows], lookups, self.device, offset, stride)

    def sample(self, stride: int, offset: int = 0) -> View:
        """Every `stride`-th message and spell."""
        return (
            self.whole if stride == 1 else self.view(np.flatnonzero(self._messages % stride == offset), offset, stride)
        )

    @cached_property
    def activity(self) -> np.ndarray:
        """Each node's events, at either end."""
        ends = np.r_[self.events["source"], self.events["target"]]
        return np.bincount(ends, minlength=len(self.history.context.risk))

    def target_sample(self, width: int, rng: np.random.Generator) -> TargetSample | None:
        return TargetSample.of(self.history.context.risk, width, self.activity, rng)

    @cached_property
    def rough_sample(self) -> TargetSample | None:
        """For sums over many events, in which the errors of the sources' totals cancel."""
        return self.target_sample(ROUGH_WIDTH, np.random.default_rng(0))

    @cached_property
    def _messages(self) -> np.ndarray:
        return message_numbers(self.events).astype(np.int32)

    @cached_property
    def whole(self) -> View:
        return self.view(slice(None))

    @cached_property
    def batches(self) -> list[View]:
        """Views that share out the messages and spells evenly over time, so that each is a fair sample."""
        size = BATCH_EVENTS * max(1, len(self.history.context.risk) // BATCH_NODES)
        n = -(-len(self.events) // size) | 1  # odd, so as not to fall in step with alternating clocks
        return [self.sample(n, offset) for offset in range(n)]


class Observation:
    """The events of a `Data`, with their tables. Pyro asks for their likelihood at every step, often of a copy."""

    def __init__(self, value: torch.Tensor) -> None:
        self.value = value.detach().clone()
        self.tables = Memo()

    def matches(self, value: torch.Tensor) -> bool:
        return value.device == self.value.device and torch.equal(value, self.value)


def table_of(value: torch.Tensor, context: Context, request: Request) -> Table:
    """The table of a value of the process."""

    def compute() -> Table:
        unobserved = Context.of(context.design, context.window)  # so that no cycle keeps the table alive
        return Table(unobserved, request, events_in(value, context), value.device)

    observation = context.observation
    return observation.tables(request, compute) if observation and observation.matches(value) else compute()
