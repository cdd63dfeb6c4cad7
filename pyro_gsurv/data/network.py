"""The temporal network: a log of who contacted whom and when, with its window and its risk set."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import conversions, lasting
from pyro_gsurv.data.cells import pick, show
from pyro_gsurv.data.checking import refuse_events, refuse_outside, with_inferred_loops, without_overlaps
from pyro_gsurv.data.describing import describe
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.data.events import MAX_TYPES
from pyro_gsurv.data.false_grids import refuse_false_grid
from pyro_gsurv.data.frames import TimeOptions, add_dyads, add_pairs
from pyro_gsurv.data.gaps import refuse_strays, warn_of_holes
from pyro_gsurv.data.labels import canonical_order
from pyro_gsurv.data.log import EventLog, run_starts
from pyro_gsurv.data.marks import read_marks, type_numbers
from pyro_gsurv.data.presence import FIRST_LAST, add_presence, add_watched, first_to_last
from pyro_gsurv.data.risk import RiskSet
from pyro_gsurv.data.rows import describe_columns, one_event_a_row
from pyro_gsurv.data.times import TimeAxis, show_time
from pyro_gsurv.display import html_table

_EVENT_FIELDS = ("source", "target", "time", "count", "by_type", "duration", "weight")
_MONTHS = (("times", "are months, counted from January 1970 as 0"),)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TemporalNetwork(EventLog):
    """Events on the dyads of a risk set, observed over a window. Every method returns a new network.

    Make one with `from_frame` or `read_events`: the constructor neither checks nor sorts. `EventLog` lists the fields.
    """

    @classmethod
    def from_frame(
        cls,
        df: pd.DataFrame,
        source: Any = "source",
        target: Any = "target",
        time: Any = "time",
        directed: bool = True,
        bipartite: bool = False,
        nodes: Any = None,
        start: Any = None,
        end: Any = None,
        count: Any = None,
        unit: str | None = None,
        origin: Any = None,
        tz: Any = None,
        *,
        self_loops: bool | None = None,
        tick: Any = None,
        type: Any = None,
        duration: Any = None,
        end_time: Any = None,
        duration_unit: str | None = None,
        overlaps: str = "refuse",
        weight: Any = None,
        observed: Any = None,
        presence: pd.DataFrame | str | None = None,
        pairs: pd.DataFrame | None = None,
        dayfirst: bool | None = None,
        time_format: str | None = None,
        ambiguous: str | None = None,
        period: str | None = None,
        list_sep: str | None = None,
        drop_missing: bool = False,
    ) -> "TemporalNetwork":
        """Make a network from a frame with one row per event, in any order.

        Rows equal in source, target and time become one event with a count. A row with a list of targets is an event to
        each. Labels that print alike are one node, and so are the spellings of a mail address.

        Parameters
        ----------
        source, target, time : column names. Times are numbers, datetimes, or text that spells either.
        directed : if False, u→v and v→u are the same dyad.
        bipartite : if True, sources and targets are different nodes even where their labels are equal.
        nodes : labels of nodes that are at risk even without events; (sources, targets) if bipartite.
        start, end : the window, closed at both ends; by default the first and the last event.
            Earlier events are history. Later ones are left out, and printing says how many.
        count : a column that says how many rows each row stands for.
        unit, origin : read numbers as so many `unit` ("s", "ms", "D", ...) since `origin`, by default the Unix epoch.
        tz : the zone to express datetimes in. Naive datetimes, and a naive `origin`, are wall-clock times there.
        self_loops : whether u→u is at risk; by default, if the log has one.
        tick : the spacing of the time grid, or 0 for continuous time; by default found from the times.
            A number is in the time column's unit, or in days if the column holds datetimes.
        type : a column of up to 32 types. Rows that differ only in type become one event that has several.
        duration, end_time : a column of lengths, or of the times at which events end. An event that reaches the end of
            the window, or of its watched stretch, is right-censored there.
        duration_unit : of numeric lengths beside datetimes; by default the one in the column's name, or else `unit`.
        overlaps : "merge" makes one event of those that overlap on a dyad.
        weight : a column of numbers from 0 up, which statistics can sum. Equal rows' weights add up.
        observed : the stretches that were watched, as a frame of start and end or a list of pairs. Both ends are
            included. By default the window then runs from the first start to the last end.
        presence : a frame of node, entry, exit, and side if bipartite, with a row for each stay. A blank is unbounded.
            With "first_last", a node is present from its first event to its last.
        pairs : a frame of the only dyads at risk, as source and target.
        dayfirst : whether 01/02/2024 is in February. Needed only if no date in the column settles it.
        time_format : a strptime layout for the time column, "excel" for serial dates, or "number".
        ambiguous : "first" or "second", for wall-clock times in the hour that repeats when clocks go back.
        period : "day" keeps only the date of each time, with no zone. "month" counts months from January 1970.
        list_sep : what separates the targets in a cell of text, or "" if each cell is one node.
        drop_missing : whether to leave out rows with an empty cell. Printing says how many.
        """
        if not isinstance(df, pd.DataFrame):
            raise TypeError(f"Expected a pandas DataFrame, not {df.__class__.__name__}. For a file, use read_events.")
        if overlaps not in ("refuse", "merge"):
            raise ValueError(f"overlaps= must be 'refuse' or 'merge', not {overlaps!r}.")
        if df.empty:
            raise ValueError("The log is empty. It needs rows with a source, a target and a time.")
        names = {"source": source, "target": target, "time": time}
        optional = {"count": count, "type": type, "duration": duration, "end_time": end_time, "weight": weight}
        names |= {role: name for role, name in optional.items() if name is not None}
        columns = {role: pick(df, name, f"Name the right one with {role}=.") for role, name in names.items()}
        if len(set(names.values())) < len(names):
            raise ValueError(f"One column is given two roles in {names}. Name a different column for each.")

        risk = RiskSet.of(
            (([], []) if bipartite else []) if nodes is None else nodes, directed, bipartite, bool(self_loops)
        )
        options = TimeOptions(unit, origin, tz, dayfirst, time_format, ambiguous, period)
        doubts = Doubts()
        columns, provenance = one_event_a_row(
            columns, doubts, list_sep=list_sep, drop_missing=drop_missing, bipartite=bipartite, declared=risk.labels
        )
        if len(columns["time"]):
            with doubts.noting():
                times = options.convert(columns["time"])
        doubts.refuse()
        axis = TimeAxis.of(times)
        raw = axis.encode(times)

        infer_presence = isinstance(presence, str) and presence == FIRST_LAST
        if presence is not None and not infer_presence:
            risk = add_presence(risk, presence, options, axis, raw.dtype)
        if observed is not None:
            risk = add_watched(risk, observed, options, axis)
        bounds = raw if risk.watched is None else np.r_[raw, risk.watched.ravel()]
        marks, duration_unit = read_marks(columns, raw, options, axis, duration_unit)
        if pairs is not None:
            risk = add_pairs(risk, pairs, (source, target))
            if self_loops not in (None, risk.self_loops):
                raise ValueError("pairs= already says which self-loops are at risk. Leave out self_loops=.")
        n_declared = len(risk)
        risk, sources, targets = add_dyads(risk, columns["source"], columns["target"])

        rows = cls(
            risk=risk,
            axis=axis,
            source=sources,
            target=targets,
            time=raw,
            **marks,
            raw_start=(bounds.min() if start is None else options.encode(start, axis)[0]).item(),
            raw_end=(bounds.max() if end is None else options.encode(end, axis)[0]).item(),
            declared=np.arange(len(risk)) < n_declared,
            declared_tick=None if tick is None else options.tick(tick, axis),
            infer_loops=self_loops is None and pairs is None,
            infer_presence=infer_presence,
            provenance=describe_columns(
                {role: [name] for role, name in names.items()}, [name for name in df if name not in names.values()]
            )
            + provenance
            + (_MONTHS if period == "month" else ())
            + ((("lengths", f"were read in the unit {duration_unit!r}"),) if duration_unit else ()),
        )
        refuse_outside(rows, times.index)
        whole = without_overlaps(rows, times.index, overlaps == "merge")._sorted()
        first, stop = whole._index(whole.raw_start, "left"), whole._index(whole.raw_end, "right")
        if first >= stop:
            raise ValueError(
                f"No event lies in the window from {show_time(axis, whole.raw_start)} to "
                f"{show_time(axis, whole.raw_end)}: column {show(time)} runs from {show_time(axis, raw.min())} to "
                f"{show_time(axis, raw.max())}. Change start= or end=."
            )
        if whole.time[first] == whole.time[stop - 1]:
            what = "is only one event" if stop - first == 1 else f"are {stop - first:,} events, all on one timestamp"
            raise ValueError(
                f"There {what} ({show_time(axis, whole.time[first])} in column {show(time)}), and rates need events "
                "at two or more times. Add events, or check time=, start= and end=."
            )
        network = whole._select(slice(stop), n_past=first, n_after=len(whole.time) - stop)
        with doubts.noting():
            refuse_strays(network, start is None and observed is None, end is None and observed is None)
        if tick is None:
            with doubts.noting():
                refuse_false_grid(times[raw <= network.raw_end], axis, network.tick)
        doubts.refuse()
        if start is None or end is None:
            warn_of_holes(network)
        return network

    @classmethod
    def from_networkx(cls, graph: Any, time: Any = "time", **options: Any) -> "TemporalNetwork":
        """Make a network from a graph with an edge for each event, whose attribute `time` is its time.

        The attributes count, type, duration and weight are read if the edges have them, and the nodes' ``bipartite`` if
        it is 0 or 1 for all. `options` are those of `from_frame`, which sees the attributes as columns.
        """
        frame, settled = conversions.from_networkx(graph)
        return cls.from_frame(frame, time=time, **(settled | options))

    @classmethod
    def from_temporal_data(cls, data: Any, labels: Any = None, types: Any = None, **options: Any) -> "TemporalNetwork":
        """Make a network from PyTorch Geometric's `TemporalData`. `labels` and `types` name its numbers.

        `options` are those of `from_frame`, such as ``unit="s"``, which sees attributes of one dimension as columns.
        """
        frame, settled = conversions.from_temporal_data(data, labels, types)
        return cls.from_frame(frame, **(settled | options))

    @property
    def nodes(self) -> pd.Index:
        """The node labels. In a bipartite network, ``risk.side`` tells sources from targets."""
        return self.risk.labels

    @property
    def directed(self) -> bool:
        """Whether u→v differs from v→u."""
        return self.risk.directed

    @property
    def bipartite(self) -> bool:
        """Whether sources and targets are different kinds of node."""
        return self.risk.bipartite

    @property
    def start(self) -> Any:
        """The start of the window, as a number or a Timestamp."""
        return self.axis.decode(self.raw_start).tolist()[0]

    @property
    def end(self) -> Any:
        """The end of the window, as a number or a Timestamp."""
        return self.axis.decode(self.raw_end).tolist()[0]

    def __repr__(self) -> str:
        return "\n".join([self._title(), *(f"  {name:<11}{text}" for name, text in describe(self))])

    def _repr_html_(self) -> str:
        return html_table(describe(self), caption=self._title())

    def _title(self) -> str:
        return f"TemporalNetwork ({self.risk.kind})"

    def to_frame(self, past: bool = False) -> pd.DataFrame:
        """Return the modelled events in time order, as source, target, time and count. `past` adds the history.

        Type, duration and weight follow, if the log has them. An event of several types has a row for each.
        """
        event, kind, count = self._rows(past)
        columns = {
            "source": self.nodes[self.source[event]].infer_objects(),
            "target": self.nodes[self.target[event]].infer_objects(),
            "time": self.axis.decode(self.time[event]),
            "count": count,
        }
        if kind is not None:
            columns["type"] = pd.Index(self.types, tupleize_cols=False)[kind]
        if self.duration is not None:
            columns["duration"] = (
                self.duration[event].astype("m8[ns]") if self.axis.is_datetime else self.duration[event]
            )
        if self.weight is not None:
            columns["weight"] = self.weight[event]
        return pd.DataFrame(columns)

    def to_networkx(self, aggregate: bool = False) -> Any:
        """Return a multigraph with an edge for each row of `to_frame`, whose other columns are its attributes.

        With `aggregate` there is one edge for each dyad, with its number of ``events`` and its columns' sums. The nodes
        of a bipartite network are ``("source", label)`` and ``("target", label)``.
        """
        return conversions.to_networkx(self, self.to_frame(), aggregate)

    def to_temporal_data(self) -> Any:
        """Return the rows of `to_frame` as PyTorch Geometric's `TemporalData`.

        ``src`` and ``dst`` are positions in `nodes`, and ``event_type`` in `types`. Datetimes become seconds since 1970
        in UTC, and their durations seconds. ``msg`` holds the types, one-hot, then the duration and the weight.
        """
        return conversions.to_temporal_data(self, *self._rows(past=False))

    def select(self, where: Any = None, *, types: Any = None, nodes: Any = None) -> "TemporalNetwork":
        """Keep some events. The window and the grid stay.

        Parameters
        ----------
        where : a function from the frame of all events, history included, to a column that is true for those to keep.
            Or such a column for the rows of `to_frame`, which leaves the history whole.
        types : one type or several. The others are forgotten.
        nodes : labels, or (sources, targets) if bipartite. Only events among these are kept, and all stay at risk.
        """
        event, kind, count = self._rows(past=True)
        network, keep = self, np.ones(len(event), bool)
        if where is not None:
            rows = event >= (0 if callable(where) else self.n_past)
            chosen = np.asarray(where(self.to_frame(past=True)) if callable(where) else where)
            if chosen.dtype != bool or chosen.shape != (rows.sum(),):
                raise ValueError(f"where must give True or False for each of the {rows.sum():,} rows of the frame.")
            keep[rows] = chosen
        wanted = np.arange(len(self.types)) if types is None else np.unique(type_numbers(self.types, types))
        if nodes is not None:
            listed = RiskSet.of(nodes, self.directed, self.bipartite)
            position = self.risk.positions(listed)
            if (position < 0).any():
                raise ValueError(f"{show(listed.labels[position.argmin()])} is not a node of this network.")
            network = replace(self._with_nodes(np.sort(position)), declared=None)
        counts = np.zeros((len(self.time), len(self.types) or 1), np.int64)
        counts[event[keep], 0 if kind is None else kind[keep]] = count[keep]
        if kind is not None:
            counts = counts[:, wanted]
            network = replace(network, by_type=counts, types=tuple(self.types[k] for k in wanted))
        network = replace(network, count=counts.sum(1), declared_tick=self.tick)
        kept = (network.count > 0) & (network.source >= 0) & (network.target >= 0)
        return network._select(kept, n_past=int(kept[: self.n_past].sum()))

    def drop_self_loops(self) -> "TemporalNetwork":
        """Drop every event of a node with itself, history included. Self-loops are then not at risk."""
        pairs = self.risk.pairs
        risk = replace(self.risk, self_loops=False, pairs=None if pairs is None else pairs[pairs[:, 0] != pairs[:, 1]])
        keep = self.source != self.target
        return self._select(keep, risk=risk, n_past=int(keep[: self.n_past].sum()), declared_tick=self.tick)

    def head(self, n: int) -> "TemporalNetwork":
        """Keep the first `n` modelled events, and any more that share the last one's timestamp.

        The window ends at that timestamp, unless no event is cut off.
        """
        if not isinstance(n, int | np.integer) or n < 0:
            raise ValueError(f"head needs a whole number of events, 0 or more, not {n!r}.")
        stop = self._stop_after(n)
        if stop == len(self.time):
            return self
        return self._part(self.n_past, stop, self.raw_start, self.time[stop - 1].item() if n else self.raw_start)

    def between(self, start: Any = None, end: Any = None) -> "TemporalNetwork":
        """Narrow the window to [start, end], both ends included. Earlier events become history.

        The window never widens, since nothing was observed outside it. A date without a time means its midnight.
        """
        low = self.raw_start if start is None else max(self.raw_start, self.axis.encode(start)[0].item())
        high = self.raw_end if end is None else min(self.raw_end, self.axis.encode(end)[0].item())
        if low > high:
            raise ValueError(
                f"No part of the window, {self.start} to {self.end}, lies between {start} and {end}. "
                "Give a start and a later end that overlap it."
            )
        return self._part(max(self.n_past, self._index(low, "left")), self._index(high, "right"), low, high)

    def split(self, *fractions: float) -> tuple["TemporalNetwork", ...]:
        """Cut the network in time into parts with these shares of its events, and one more with the rest, if any.

        Events that share a timestamp stay together, in the earlier part. Each part ends at its last event, where the
        next begins, and carries all earlier events as history. The last part ends where the window does.
        """
        shares = np.cumsum(fractions)
        if not fractions or not all(fraction > 0 for fraction in fractions) or shares[-1] > 1 + 1e-9:
            raise ValueError(f"split needs positive shares that sum to at most 1, like (0.7, 0.15), not {fractions}.")
        cuts = [self._stop_after(round(share * len(self))) for share in shares if share < 1 - 1e-9]
        edges = [self.n_past, *cuts, len(self.time)]
        if (np.diff(edges) == 0).any():
            raise ValueError(
                f"Splitting {len(self):,} events at {fractions} leaves a part empty, as a timestamp is never divided. "
                "Choose other shares, or cut by time with between()."
            )
        times = [self.raw_start, *(self.time[cut - 1].item() for cut in cuts), self.raw_end]
        return tuple(self._part(edges[i], edges[i + 1], times[i], times[i + 1]) for i in range(len(cuts) + 1))

    def append(self, more: "TemporalNetwork | pd.DataFrame", end: Any = None) -> "TemporalNetwork":
        """Add later events, and extend the window to cover them.

        `more` is a network, or a frame of the columns of `to_frame`, of which count is optional. Its events may not be
        earlier than this network's last; one equal to an event here adds to its count. A network's history is used only
        where it is later than this window, so that skipping a part of a split leaves no false hole.
        `end` ends the window there instead. A frame whose last rows are strays needs it.
        """
        if isinstance(more, TemporalNetwork):
            rows = None
        else:
            events = self._one_event_a_row(more)
            rows, more = events.index, self._unsorted(events)
        self.axis.matches(more.axis)
        if more.marks != self.marks:
            raise ValueError(
                f"These events have {' and '.join(self.marks) or 'no type, duration or weight'}, and the new ones have "
                f"{' and '.join(more.marks) or 'none'}. Load both with the same columns."
            )
        if rows is None and (self.risk.watched is None) != (more.risk.watched is None):
            return self._with_watched().append(more._with_watched(), end)
        if set(map(str, more.types)) - set(map(str, self.types)):
            return self._with_types(more.types).append(more if rows is None else events, end)
        risk = self.risk.extend(more.risk)
        position = risk.positions(more.risk)
        new = slice(min(more.n_past, more._index(self.raw_end, "right")), None)
        declared = np.zeros(len(risk), bool)
        declared[: len(self.risk)] = True if self.declared is None else self.declared
        declared[position] |= True if more.declared is None else more.declared
        added = replace(
            self,
            risk=risk,
            source=position[more.source[new]],
            target=position[more.target[new]],
            time=more.time[new],
            count=more.count[new],
            by_type=more.counts_under(self.types)[new] if self.types else None,
            duration=None if more.duration is None else more.duration[new],
            weight=None if more.weight is None else more.weight[new],
            are_runs=self.are_runs and more.are_runs,
            raw_end=max(self.raw_end, more.raw_end),
            declared=declared,
            capped=self.capped or more.capped,
            n_after=more.n_after,
        )
        last = self.time[-1] if len(self.time) else self.raw_start
        # A timestamp is either history or modelled, so nothing may join one that is history.
        early = (added.time < max(last, self.raw_start)) | np.isin(added.time, self.time[: self.n_past][-1:])
        refuse_events(added, early, rows, "is not later than this network. To merge logs, concatenate their frames.")
        refuse_outside(added, rows)
        without_overlaps(added, rows)
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(added, name)]) for name in self._event_fields()
        }
        network = replace(added, **joined)
        refuse_outside(network, None)
        network = without_overlaps(network, None)._sorted()._select(slice(None))
        if end is not None:
            return replace(network, raw_end=max(network.raw_end, self.axis.encode(end)[0].item())).between(end=end)
        if rows is not None and len(rows) and risk.watched is None:
            refuse_strays(network, check_start=False, check_end=True)
        return network

    def drop_simultaneous(self) -> "TemporalNetwork":
        """Drop every event, history included, that shares its timestamp or has a count above 1. The window stays."""
        keep = ~self.tied & (self.count == 1)
        return self._select(keep, n_past=int(keep[: self.n_past].sum()))

    def merge_runs(self, durations: bool = False) -> "TemporalNetwork":
        """Make each run of consecutive ticks on a dyad one event at its first tick, with the run's length as count.

        With `durations` it lasts for those ticks. A change of type ends a run. A run that starts in the history is
        history. The window and the grid stay.
        """
        keep, fields = lasting.merged_runs(self, durations)
        return self._select(keep, **fields)

    def to_ticks(self) -> "TemporalNetwork":
        """Make each event that lasts a run of events, one at each of its ticks: the inverse of `merge_runs`."""
        rows, fields = lasting.ticks(self)
        network = self._select(rows, **fields)._sorted()
        return replace(network, n_past=network._index(self.raw_start, "right" if self.starts_open else "left"))

    def without_later_nodes(self) -> "TemporalNetwork":
        """Forget the declared nodes that enter only after the window's end."""
        if self.risk.entry is None:
            return self
        return self._with_nodes(np.flatnonzero(self.risk.entry <= self.raw_end))

    def _event_fields(self) -> list[str]:
        return [name for name in _EVENT_FIELDS if getattr(self, name) is not None]

    def _rows(self, past: bool) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """For each row of `to_frame`: its event, the number of its type, and its count."""
        first = 0 if past else self.n_past
        if self.by_type is None:
            return np.arange(first, len(self.time)), None, self.count[first:]
        event, kind = np.nonzero(self.by_type[first:])
        return first + event, kind, self.by_type[first + event, kind]

    def _with_types(self, more: tuple[Any, ...]) -> "TemporalNetwork":
        labels = pd.Index(list({str(label): label for label in (*more, *self.types)}.values()), tupleize_cols=False)
        if len(labels) > MAX_TYPES:
            raise ValueError(f"Together the logs have {len(labels)} types, and the limit is {MAX_TYPES}. Merge some.")
        types = tuple(labels[canonical_order(labels)].tolist())
        return replace(self, types=types, by_type=self.counts_under(types))

    def _with_watched(self) -> "TemporalNetwork":
        """A log without stretches was watched throughout."""
        whole = np.array([[min([self.raw_start, *self.time[:1]]), self.raw_end]])
        return self if self.risk.watched is not None else replace(self, risk=replace(self.risk, watched=whole))

    def _index(self, raw: float, side: Any) -> int:
        return int(np.searchsorted(self.time, raw, side))

    def _stop_after(self, n: int) -> int:
        """Return the index just past the timestamp of the n-th modelled event."""
        n = min(n, len(self))
        return self._index(self.time[self.n_past + n - 1], "right") if n else self.n_past

    def _part(self, first: int, stop: int, start: float, end: float) -> "TemporalNetwork":
        n_after = self.n_after if end == self.raw_end else 0
        return self._select(slice(stop), n_past=first, raw_start=start, raw_end=end, n_after=n_after)

    def _select(self, rows: slice | np.ndarray, **changes: Any) -> "TemporalNetwork":
        """Keep some events, and forget the nodes and self-loops that only the others reveal."""
        events = {name: getattr(self, name)[rows] for name in self._event_fields()}
        network = with_inferred_loops(replace(self, **(events | changes)))
        if self.infer_presence:
            network = replace(network, risk=first_to_last(network))
        if self.declared is None:
            return network
        known = self.declared.copy()
        known[network.source] = known[network.target] = True
        return network if known.all() else network._with_nodes(np.flatnonzero(known))

    def _with_nodes(self, nodes: np.ndarray) -> "TemporalNetwork":
        risk, renumbered = self.risk.take(nodes)
        declared = None if self.declared is None else self.declared[nodes]
        return replace(
            self, risk=risk, declared=declared, source=renumbered[self.source], target=renumbered[self.target]
        )

    def _sorted(self) -> "TemporalNetwork":
        """Put nodes and events in canonical order, and merge equal events."""
        sides = [np.flatnonzero(self.risk.side == side) for side in (0, 1)]
        network = self._with_nodes(np.concatenate([side[canonical_order(self.nodes[side])] for side in sides]))
        source, target = network.source, network.target
        if not self.directed:
            source, target = np.minimum(source, target), np.maximum(source, target)
        order = np.lexsort((source * len(self.risk) + target, self.time))
        source, target, time = source[order], target[order], self.time[order]
        first = np.flatnonzero(run_starts(time, source, target))
        merged: dict[str, Any] = {"source": source[first], "target": target[first], "time": time[first]}
        for name in [name for name in self._event_fields() if name not in merged]:
            merged[name] = (np.maximum if name == "duration" else np.add).reduceat(getattr(self, name)[order], first)
        return replace(network, **merged)

    def _one_event_a_row(self, df: pd.DataFrame) -> pd.DataFrame:
        """Give each target that a row lists a row of its own."""
        doubts = Doubts()
        columns, _ = one_event_a_row(self._event_columns(df), doubts, bipartite=self.bipartite, declared=self.nodes)
        if doubts.messages:
            doubts.add("append takes no options: pass them to from_frame, and append the network that it returns.")
        doubts.refuse()
        return pd.DataFrame(columns)

    def _unsorted(self, df: pd.DataFrame) -> "TemporalNetwork":
        """Read a frame's rows as they come, in this network's terms."""
        columns = self._event_columns(df)
        nobody = RiskSet.of(([], []) if self.bipartite else [], self.directed, self.bipartite)
        risk, source, target = add_dyads(nobody, columns["source"], columns["target"])
        time = self.axis.encode(columns["time"]) if len(df) else self.time[:0]
        return TemporalNetwork(
            risk=risk,
            axis=self.axis,
            source=source,
            target=target,
            time=time,
            **read_marks(columns, time, TimeOptions(), self.axis, None)[0],
            raw_start=self.raw_end,
            raw_end=time.max().item() if len(df) else self.raw_end,
            declared=np.zeros(len(risk), bool),
        )

    def _event_columns(self, df: pd.DataFrame) -> dict[str, pd.Series]:
        names = ["source", "target", "time", *(name for name in ("count", *self.marks) if name in df)]
        return {name: pick(df, name, "Rename the frame's columns to source, target and time.") for name in names}
