"""The temporal network: a log of who contacted whom and when, with its window and its risk set."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import name_rows, pick, show
from pyro_gsurv.data.describing import describe
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.data.false_grids import refuse_false_grid
from pyro_gsurv.data.frames import TimeOptions, add_dyads, add_pairs, add_presence, read_counts
from pyro_gsurv.data.gaps import refuse_strays, warn_of_holes
from pyro_gsurv.data.grid import off_grid
from pyro_gsurv.data.labels import canonical_order
from pyro_gsurv.data.log import EventLog, run_starts
from pyro_gsurv.data.risk import RiskSet
from pyro_gsurv.data.rows import describe_columns, one_event_a_row
from pyro_gsurv.data.times import TimeAxis, show_length, show_time
from pyro_gsurv.display import html_table

_EVENT_FIELDS = ("source", "target", "time", "count")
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
        presence: pd.DataFrame | None = None,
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
        presence : a frame of node, entry, exit, and side if bipartite. A blank is unbounded.
        pairs : a frame of the only dyads at risk, as source and target.
        dayfirst : whether 01/02/2024 is in February. Needed only if no date in the column settles it.
        time_format : a strptime layout for the time column, "excel" for serial dates, or "number".
        ambiguous : "first" or "second", for wall-clock times in the hour that repeats when clocks go back.
        period : "day" keeps only the date of each time, with no zone. "month" counts months from January 1970.
        list_sep : what separates the targets in a cell of text, or "" if each cell is one node.
        drop_missing : whether to leave out rows with an empty cell. Printing says how many.
        """
        if not isinstance(df, pd.DataFrame):
            raise TypeError(f"Expected a pandas DataFrame, not {type(df).__name__}. For a file, use read_events.")
        if df.empty:
            raise ValueError("The log is empty. It needs rows with a source, a target and a time.")
        names = {"source": source, "target": target, "time": time} | ({} if count is None else {"count": count})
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

        if presence is not None:
            risk = add_presence(risk, presence, options, axis, raw.dtype)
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
            count=np.ones(len(raw), np.int64) if count is None else read_counts(columns["count"]),
            raw_start=(raw.min() if start is None else options.encode(start, axis)[0]).item(),
            raw_end=(raw.max() if end is None else options.encode(end, axis)[0]).item(),
            declared=np.arange(len(risk)) < n_declared,
            declared_tick=None if tick is None else options.tick(tick, axis),
            infer_loops=self_loops is None and pairs is None,
            provenance=describe_columns({role: [name] for role, name in names.items()})
            + provenance
            + (_MONTHS if period == "month" else ()),
        )
        whole = rows._checked(times.index)._sorted()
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
            refuse_strays(network, check_start=start is None, check_end=end is None)
        if tick is None:
            with doubts.noting():
                refuse_false_grid(times[raw <= network.raw_end], axis, network.tick)
        doubts.refuse()
        if start is None or end is None:
            warn_of_holes(network)
        return network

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
        """Return the modelled events in time order, as source, target, time and count. `past` adds the history."""
        rows = slice(0 if past else self.n_past, None)
        return pd.DataFrame(
            {
                "source": self.nodes[self.source[rows]].infer_objects(),
                "target": self.nodes[self.target[rows]].infer_objects(),
                "time": self.axis.decode(self.time[rows]),
                "count": self.count[rows],
            }
        )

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

        `more` is a network, or a frame of source, target, time and optionally count. Its events may not be earlier
        than this network's last; one equal to an event here adds to its count. A network's history is used only
        where it is later than this window, so that skipping a part of a split leaves no false hole.
        `end` ends the window there instead. A frame whose last rows are strays needs it.
        """
        if isinstance(more, TemporalNetwork):
            rows = None
        else:
            events = self._one_event_a_row(more)
            rows, more = events.index, self._unsorted(events)
        self.axis.matches(more.axis)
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
            raw_end=max(self.raw_end, more.raw_end),
            declared=declared,
            capped=self.capped or more.capped,
            n_after=more.n_after,
        )
        last = self.time[-1] if len(self.time) else self.raw_start
        # A timestamp is either history or modelled, so nothing may join one that is history.
        early = (added.time < max(last, self.raw_start)) | np.isin(added.time, self.time[: self.n_past][-1:])
        added._refuse(early, rows, "is not later than this network. To merge logs, concatenate their frames.")
        added._checked(rows)
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(added, name)]) for name in _EVENT_FIELDS
        }
        network = replace(added, **joined)._checked(None)._sorted()._select(slice(None))
        if end is not None:
            return replace(network, raw_end=max(network.raw_end, self.axis.encode(end)[0].item())).between(end=end)
        if rows is not None and len(rows):
            refuse_strays(network, check_start=False, check_end=True)
        return network

    def drop_simultaneous(self) -> "TemporalNetwork":
        """Drop every event, history included, that shares its timestamp or has a count above 1. The window stays."""
        keep = ~self.tied & (self.count == 1)
        return self._select(keep, n_past=int(keep[: self.n_past].sum()))

    def merge_runs(self) -> "TemporalNetwork":
        """Make each run of consecutive ticks on a dyad one event at its first tick, with the run's length as count.

        A run that starts in the history is history. The window and the grid stay.
        """
        if len(self.time) and not self.tick and self.time[0] != self.time[-1]:
            raise ValueError("The times lie on no grid, so there are no runs. Round them, and load the log with tick=.")
        order = np.lexsort((self.target, self.source))
        first = run_starts(self.source[order], self.target[order])
        first[1:] |= np.diff(self.time[order]) > 1.5 * self.tick
        length = np.zeros(len(order), np.int64)
        length[order[first]] = np.diff(np.flatnonzero(first), append=len(order))
        keep = length > 0
        return self._select(keep, count=length[keep], n_past=int(keep[: self.n_past].sum()), declared_tick=self.tick)

    def without_later_nodes(self) -> "TemporalNetwork":
        """Forget the declared nodes that enter only after the window's end."""
        if self.risk.entry is None:
            return self
        return self._with_nodes(np.flatnonzero(self.risk.entry <= self.raw_end))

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
        events = {name: getattr(self, name)[rows] for name in _EVENT_FIELDS}
        network = replace(self, **(events | changes))._with_inferred_loops()
        if self.declared is None:
            return network
        known = self.declared.copy()
        known[network.source] = known[network.target] = True
        return network if known.all() else network._with_nodes(np.flatnonzero(known))

    def _with_inferred_loops(self) -> "TemporalNetwork":
        loops = bool((self.source == self.target).any()) if self.infer_loops else self.risk.self_loops
        return self if loops == self.risk.self_loops else replace(self, risk=replace(self.risk, self_loops=loops))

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
        count = np.add.reduceat(self.count[order], first)
        return replace(network, source=source[first], target=target[first], time=time[first], count=count)

    def _one_event_a_row(self, df: pd.DataFrame) -> pd.DataFrame:
        """Give each target that a row lists a row of its own."""
        doubts = Doubts()
        columns, _ = one_event_a_row(_event_columns(df), doubts, bipartite=self.bipartite, declared=self.nodes)
        if doubts.messages:
            doubts.add("append takes no options: pass them to from_frame, and append the network that it returns.")
        doubts.refuse()
        return pd.DataFrame(columns)

    def _unsorted(self, df: pd.DataFrame) -> "TemporalNetwork":
        """Read a frame's rows as they come, in this network's terms."""
        columns = _event_columns(df)
        nobody = RiskSet.of(([], []) if self.bipartite else [], self.directed, self.bipartite)
        risk, source, target = add_dyads(nobody, columns["source"], columns["target"])
        time = self.axis.encode(columns["time"]) if len(df) else self.time[:0]
        return TemporalNetwork(
            risk=risk,
            axis=self.axis,
            source=source,
            target=target,
            time=time,
            count=read_counts(columns["count"]) if "count" in columns else np.ones(len(time), np.int64),
            raw_start=self.raw_end,
            raw_end=time.max().item() if len(df) else self.raw_end,
            declared=np.zeros(len(risk), bool),
        )

    def _checked(self, rows: pd.Index | None) -> "TemporalNetwork":
        """Refuse events, up to the window's end, that are outside the risk set or off the declared grid."""
        risk, kept = self._with_inferred_loops().risk, self.time <= self.raw_end
        steps = [
            (
                replace(risk, entry=None, exit=None, pairs=None),
                "self-loops are not at risk. Check self_loops= and pairs=",
            ),
            (replace(risk, entry=None, exit=None), "its dyad is not among the allowed pairs. Add it to pairs="),
            (risk, "one of its nodes has not entered yet, or has left. Correct presence="),
        ]
        for rule, reason in steps:
            outside = kept & ~rule.contains(self.source, self.target, self.time)
            self._refuse(outside, rows, f"is outside the risk set: {reason}, or remove the event.")
        if self.declared_tick and len(self.time):
            grid = f"{show_length(self.axis, self.declared_tick)} from {show_time(self.axis, self.time.min())}"
            off = kept & off_grid(self.time, self.declared_tick)
            self._refuse(off, rows, f"is off the grid of {grid}. Round the times, or check tick= and period=.")
        return self

    def _refuse(self, bad: np.ndarray, rows: pd.Index | None, problem: str) -> None:
        if bad.any():
            i = bad.argmax()
            dyad = f"from {show(self.nodes[self.source[i]])} to {show(self.nodes[self.target[i]])}"
            place = "" if rows is None else f" ({name_rows(rows[bad].unique())})"
            raise ValueError(f"The event {dyad} at {show_time(self.axis, self.time[i])}{place} {problem}")


def _event_columns(df: pd.DataFrame) -> dict[str, pd.Series]:
    remedy = "Rename the frame's columns to source, target and time."
    return {name: pick(df, name, remedy) for name in _EVENT_FIELDS if name != "count" or name in df}
