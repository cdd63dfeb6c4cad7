"""The class that every term extends. Its methods work for any term; the built-in ones replace them by faster ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch

from pyro_gsurv.data.events import count_before, make_events
from pyro_gsurv.data.intervals import Parts, runs
from pyro_gsurv.data.marks import type_numbers
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.dyads import BLOCK, Dyads
from pyro_gsurv.history.history import History
from pyro_gsurv.history.queries import Queries, read_queries, require_room
from pyro_gsurv.history.requests import Clock, Request
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.querying import BroadcastRules
from pyro_gsurv.parts import ModelPart, as_tensor
from pyro_gsurv.terms.proposals import Proposals, first_firings
from pyro_gsurv.terms.setting import Setting


class Outflows(NamedTuple):
    """Sources at times, whose intensities are to be summed over all candidates."""

    sources: View
    partners: View  # each source's contacts so far or, if some term `visits_candidates`, all its candidates
    owner: torch.Tensor  # for each row of `partners`, its row in `sources`
    rules: BroadcastRules | None  # whose reach `sources` holds

    def add_up(self, intensity: torch.Tensor) -> torch.Tensor:
        """From one value per partner to one per source."""
        return intensity.new_zeros(*intensity.shape[:-1], len(self.sources)).index_add(-1, self.owner, intensity)


class Curve(NamedTuple):
    elapsed: np.ndarray
    log_hazard: np.ndarray


class Ratios(NamedTuple):
    """The log factor on a term for one more unit of each statistic, in each piece of elapsed time."""

    statistics: Sequence[Any]
    edges: np.ndarray  # of the pieces; empty if elapsed time plays no part
    logs: np.ndarray  # (statistics, pieces)
    overall: np.ndarray  # (statistics,): the effect, in one number
    of_node: bool = False  # whether the statistics are read at one node
    fades: bool = False  # whether the last piece ends at its edge
    parts: Sequence[str] = ()  # for each statistic, what stands for the term's name in tables


class Embedding(NamedTuple):
    position: torch.Tensor  # (nodes, dimensions)
    is_rigid: bool  # whether only distances matter, so that draws may be shifted and rotated


class _Stretches(NamedTuple):
    """Every dyad at risk, in every gap between `edges` in which it is, in order of the gaps."""

    queries: Queries  # at the start of each stretch
    length: torch.Tensor
    gap: np.ndarray
    edges: np.ndarray


class Term(ModelPart):
    """One of the intensities that a process adds up. Subclass this, and write `rate` and `cumulative` in torch.

    Such a term is evaluated for every dyad after every event, so it suits small networks. It is never asked about a
    dyad that is not at risk.

    Attributes
    ----------
    name
        Its row in tables. By default the name of its class.
    statistics
        What it reads of the history: instances of `gs.Statistic`, or names of features and covariates.
    label
        What its events are, in words for a report.
    produces
        The type of its events. By default the process's `gs.TypeChoice` gives them one.
    """

    slot = "term"
    name: str
    label: Any = ""
    statistics: Sequence[Any] = ()
    produces: Any = None
    setting: Setting
    calendar: Any = None

    per_node: ClassVar[tuple[str, ...]] = ()
    """The parameters of a built-in term that have one row per node."""

    is_base = False
    """Whether it is unprompted."""
    is_mark = False
    """Whether it gives the events a type or a duration, instead of adding some."""
    is_habit = False
    """Whether other terms may draw on it, as `Setting.habit`."""
    has_broadcasts: Any = False
    """Whether some of its firings are for another term to send."""
    is_whole = False
    """Whether it is a whole process. Such a term has `total`, and an `outflow` that needs no partners."""
    ordinal: Any = False
    """Whether only the order of events counts. Its rates then add up to the design's traffic at all times."""
    precision = 1e-7
    """The relative error of its sums on a grid."""
    sends_messages = False
    """Whether one firing can be several events. Such a term has `log_messages`."""

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "name"):
            cls.name = cls.__name__

    def rate(self, queries: Queries) -> torch.Tensor:
        """The expected events per unit of model time of each query's dyad, at its time."""
        raise NotImplementedError(f"{type(self).__name__} needs the method rate(queries).")

    def cumulative(self, queries: Queries, ahead: torch.Tensor) -> torch.Tensor:
        """The integral of that rate from each query's time until a positive `ahead` later, if no event intervenes."""
        raise NotImplementedError(f"{type(self).__name__} needs the method cumulative(queries, ahead).")

    # What it needs

    def validate(self, context: Context) -> None:
        """Raise if it does not suit this context."""
        for statistic in self.all_statistics():
            context.design.statistic(statistic)

    def produced(self, context: Context) -> int:
        """The bit of the type that it `produces`, or 0 if that is left to be drawn."""
        if self.produces is None:
            return 0
        (number,) = type_numbers(context.design.marks.types, [self.produces])
        return 1 << int(number)

    def validate_beside(self, terms: Sequence[Term]) -> None:
        """Raise if it does not suit a process of these terms."""

    def request(self) -> Request:
        """What the history must keep for it. A term written in Python reads its statistics by a pass of its own."""
        return Request()

    def all_statistics(self) -> tuple[Any, ...]:
        return tuple(self.statistics)

    def replaces_base(self) -> Clock | None:
        """A clock whose open spells switch the base rates off."""
        return None

    def within(self, setting: Setting) -> Self:
        """A copy for one evaluation of a process. The methods below need one."""
        return self.replace(setting=setting)

    # The likelihood

    def intensity(self, view: View) -> torch.Tensor:
        """The expected events per unit of time at each query; on a grid, the mean over its tick."""
        tick = self.setting.context.timeline.tick
        rows, queries = view.memo(("queries", *self.statistics), partial(self._at_risk, view))
        if tick:
            rate = self._cumulative(queries, torch.full_like(queries.time, tick)) / tick
        else:
            rate = self._checked(self.rate(queries), queries, "rate")
        return view.zeros().index_add(0, rows, rate)

    def firing_rate(self, view: View) -> torch.Tensor:
        """As `intensity`, but a firing that is several events counts once, shared among its possible recipients."""
        return self.intensity(view)

    def habitual_share(self, view: View) -> torch.Tensor:
        """For a term that sends messages: the part of its firing rate that is the habit's."""
        return view.zeros()

    def log_messages(self, view: View, single: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        raise NotImplementedError

    def batch_integral(self, view: View) -> torch.Tensor:
        """A batch's share of the integral of the firing rate over the window. `dyad_integral` is the rest."""
        stretches = self._stretches(view)
        return self._cumulative(stretches.queries, stretches.length).sum()

    def dyad_integral(self, dyads: Dyads) -> torch.Tensor:
        """The part of the integral that needs no history, summed over these dyads with their weights."""
        return as_tensor(0.0)

    @property
    def sums_dyads_in_torch(self) -> bool:
        """Whether `dyad_integral` takes the slow route, which makes an estimate worth while on fewer nodes."""
        return False

    def needed_width(self, view: View) -> int | None:
        """For a term that `is_whole`: the width of a sample that makes this log's likelihood cheap, unless it is."""
        return None

    def excess_variance(self, view: View, moved: Sequence[Self]) -> np.ndarray:
        """For a log-linear term: how much more the pairs' scores vary than it expects, along the steps to these."""
        raise NotImplementedError

    def compensator(self, view: View, times: torch.Tensor) -> torch.Tensor:
        """The integral of the firing rate from the window's start to each of the sorted `times`."""
        queries, length, gap, edges = self._stretches(view)
        whole = np.bincount(gap, self._cumulative(queries, length).numpy(), len(edges))
        current = (np.searchsorted(edges, times.numpy(), "right") - 1).clip(0)
        total = np.r_[0.0, whole.cumsum()][current]
        first, stop = np.searchsorted(gap, current), np.searchsorted(gap, current, "right")
        sizes = (stop - first) * (times.numpy() > edges[current])
        for block in np.split(np.arange(len(times)), np.flatnonzero(np.diff(sizes.cumsum() // BLOCK)) + 1):
            position, rows = runs(first[block], sizes[block])
            owner = block[position]
            ahead = torch.minimum(times[owner] - queries.time[rows], length[rows])
            begun = (ahead > 0).numpy()
            partial_sums = self._cumulative(queries.take(rows[begun]), ahead[begun])
            total += np.bincount(owner[begun], partial_sums.numpy(), len(times))
        return torch.from_numpy(total)

    # A source's total, for probabilities

    @property
    def visits_candidates(self) -> bool:
        """Whether its total for a source needs its intensity at every candidate."""
        return True

    def broadcast_rule(self, request: Request) -> BroadcastRules | None:
        """The partner rule whose reach `outflow` needs."""
        return None

    def outflow(self, outflows: Outflows) -> torch.Tensor:
        """Each source's intensity summed over its candidates, where no term `visits_candidates`."""
        raise NotImplementedError

    def total(self, view: View) -> torch.Tensor:
        """For a term that `is_whole`: the intensity summed over all dyads of candidates, at each query's time."""
        raise NotImplementedError

    @property
    def rows_per_source(self) -> int:
        """How many rows of its own it may hold for each source and time that it is asked about."""
        return 0

    def together(self, draws: Sequence[Self]) -> Self | None:
        """One term for these draws of it, whose scores have a first dimension for them. None if there is none."""
        return None

    # Simulation

    def propose(self, proposals: Proposals, request: Request) -> None:
        """Join a simulation, whose history has this request."""
        context = self.setting.context
        history = History.at_start(context, Request(statistics=tuple(self.statistics), looks_ahead=True))
        dyads, epochs = _dyads_at_risk(context), np.array(context.epochs(self.statistics))
        u, v, low, high = (np.tile(column, len(epochs)) for column in dyads)
        first, last = epochs.repeat(len(dyads[0]), 0).T
        low, high = np.maximum(low, first), np.minimum(high, last)

        def next_events(events: np.ndarray, now: float) -> np.ndarray:
            available = context.with_busy(np.concatenate([context.window.past, events]), now).availability
            live, lows, highs = Parts.of(np.maximum(low, now), high).without(available.busy, context.risk.key(u, v))
            starts = make_events(u[live], v[live], lows)
            queries = read_queries(history, events, starts, np.full(len(starts), len(events)))

            def integral(rows: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
                return self._cumulative(queries.take(rows), ends - queries.time[rows])

            times = first_firings(integral, queries.time, torch.from_numpy(highs), self.name, proposals.rng)
            return make_events(u[live], v[live], times.numpy(), self.produced(context))

        proposals.others.append(next_events)

    # Interpretation. Other draws are given the first one's result, so that all use the same elapsed times.

    def curve(self, first: Curve | None = None) -> Curve | None:
        """Its hazard against elapsed time, at average features."""
        return None

    def ratios(self, first: Ratios | None = None) -> Ratios | None:
        return None

    def embedding(self) -> Embedding | None:
        return None

    def _at_risk(self, view: View) -> tuple[torch.Tensor, Queries]:
        """The view's rows that are at risk, and their queries; on a grid, at the start of the tick."""
        rows = np.flatnonzero(view.at_risk)
        seen = view.seen[rows]
        latest = np.r_[-np.inf, view.log["time"]][seen]
        time = np.maximum(view.time[rows] - self.setting.context.timeline.tick, latest)
        queries = make_events(*self.setting.context.risk.orient(view.source[rows], view.target[rows]), time)
        return view.tensor(rows), view.read(tuple(self.statistics), queries, seen, looks_ahead=True)

    def _stretches(self, view: View) -> _Stretches:
        def compute() -> _Stretches:
            context = view.context
            changes = view.log["time"] if len(self.statistics) else np.empty(0)
            edges = np.union1d(context.epochs(self.statistics), changes[changes > context.start])
            gaps = np.arange(len(edges) - 1)[view.offset :: view.stride]
            require_room(len(gaps) * context.risk.n_dyads, len(self.statistics), f"The term {self.name!r}")
            u, v, low, high = _dyads_at_risk(context)
            require_room(len(gaps) * len(u), 0, f"The term {self.name!r}")
            low, high = np.maximum(low, edges[gaps, None]), np.minimum(high, edges[gaps + 1, None])
            row, dyad = np.nonzero(low < high)
            seen = count_before(view.log, edges[gaps], inclusive=True)[row]
            starts = make_events(u[dyad], v[dyad], low[row, dyad])
            queries = view.read(tuple(self.statistics), starts, seen, looks_ahead=True)
            return _Stretches(queries, view.tensor((high - low)[row, dyad]), gaps[row], edges)

        return view.memo(("stretches", *self.statistics), compute)

    def _cumulative(self, queries: Queries, ahead: torch.Tensor) -> torch.Tensor:
        return self._checked(self.cumulative(queries, ahead), queries, "cumulative")

    def _checked(self, values: torch.Tensor, queries: Queries, method: str) -> torch.Tensor:
        if values.shape != (len(queries),):
            raise ValueError(
                f"{type(self).__name__}.{method} must give one value per query, of shape ({len(queries)},), "
                f"not {tuple(values.shape)}."
            )
        if (values < 0).any():
            raise ValueError(f"{type(self).__name__}.{method} is negative for some dyad. A term can only add events.")
        return values.double()


def as_terms(items: Iterable[Any]) -> list[Term]:
    """Terms, and lists of terms as the clocks give them, in one list."""
    flat = [term for item in items for term in (item if isinstance(item, list | tuple) else [item])]
    for term in flat:
        if not isinstance(term, Term):
            raise TypeError(f"A {type(term).__name__} is not a term. Put a hazard in a clock, such as gs.DyadClock.")
    return flat


def _dyads_at_risk(context: Context) -> tuple[np.ndarray, ...]:
    """A source, a target and an interval (low, high] for each part of the window in which a dyad is at risk."""
    require_room(context.risk.n_dyads, 0, "A term")
    blocks = [np.stack(context.risk.orient(u, v)) for u, v, _ in context.dyads.blocks_with_loops(context.risk)]
    u, v = np.concatenate([np.empty((2, 0), np.int64), *blocks], axis=1)
    available = context.availability
    row, low, high = available.dyad_parts(u, v, context.start, context.end).without(available.unwatched)
    return u[row], v[row], low, high
