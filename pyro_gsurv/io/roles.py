"""Which columns of a table are the source, the target and the time. Where that is not clear, the user is asked."""

from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import show
from pyro_gsurv.data.column_names import unit_in
from pyro_gsurv.data.doubts import Doubts
from pyro_gsurv.io import content, names
from pyro_gsurv.io.tables import Table

ENDS = ("source", "target")


def assign_roles(table: Table, given: dict[str, Any], bipartite: bool, doubts: Doubts) -> dict[str, list[int]]:
    """Return the positions of each role's columns, and ask for the roles that are not clear.

    A time may have several columns, such as a date and a time of day, and so may a target.
    """
    search = _Search(table)
    search.take_given(given)
    search.take_named_ends()
    search.take_time()
    search.take_remaining_ends(bipartite)
    if search.problems:
        problems = " ".join(dict.fromkeys(search.problems.values()))
        *others, last = (f"{role}=" for role in given if role in search.problems)
        options = f"{', '.join(others)} and {last}" if others else last
        doubts.add(f"{problems} Pass {options} a column's name or position. {table.list_columns()}")
    return search.roles


class _Search:
    """A table's columns, which are given their roles one by one. A role ends up in `roles` or in `problems`."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.names = table.names
        self.samples = [content.sample(table.rows.iloc[:, i]) for i in range(len(table.names))]
        self.roles: dict[str, list[int]] = {}
        self.problems: dict[str, str] = {}
        # R and pandas write row numbers under no name.
        self.row_numbers = {0} if self.names[0] == "" and any(self.names) and self._counts_rows(0) else set()

    def _is_open(self, role: str) -> bool:
        return role not in self.roles and role not in self.problems

    def _free(self) -> list[int]:
        taken = {i for positions in self.roles.values() for i in positions}
        taken |= self.row_numbers
        return [i for i, name in enumerate(self.names) if i not in taken and (len(self.samples[i]) or name)]

    def _unweighted(self) -> list[int]:
        return [i for i in self._free() if not names.names_amount(self.names[i])]

    def _usual(self, role: str) -> list[int]:
        return [i for i in self._free() if names.key(self.names[i]) in names.USUAL[role]]

    def take_given(self, given: dict[str, Any]) -> None:
        for role, choice in given.items():
            if choice is not None:
                several = role in ("time", "end_time", "target") and isinstance(choice, list | tuple)
                try:
                    self.roles[role] = [self.table.position(one) for one in (choice if several else [choice])]
                except ValueError as error:
                    self.problems[role] = str(error)
        taken = [i for positions in self.roles.values() for i in positions]
        if len(set(taken)) < len(taken):
            raise ValueError(f"One column is given two roles in {given}. Name a different column for each.")

    def take_named_ends(self) -> None:
        ends = [end for end in ENDS if self._is_open(end)]
        pair = dict(zip(ENDS, names.find_pair(self.names) or (), strict=False))
        usual = {end: self._usual(end) for end in ends}
        paired = {end: [pair[end]] if pair.get(end) in self._free() else [] for end in ends}
        wider = {end: [i for i in self._free() if names.names_end(self.names[i], end)] for end in ends}
        # Both ends come from one kind of name, or "sender_id" could go with "receiver_name" beside "sender_name".
        # The wider names count only in pairs: the "author" beside a "commenter" is the target.
        matches = next((kind for kind in (usual, paired, wider) if all(kind.values())), usual)
        for end, columns in matches.items():
            if len(columns) > 1:
                self.problems[end] = f"Several columns could be the {end}."
            elif columns:
                self.roles[end] = columns

    def take_time(self) -> None:
        if not self._is_open("time"):
            return
        dates = [i for i in self._unweighted() if content.are_dates(self.samples[i])]
        matches = self._usual("time")
        if len(matches) == 2:
            matches = [i for i in matches if not content.are_clocks(self.samples[i])] or matches
        matches = matches or dates or self._times_among_numbers()
        if problem := self._split_time(matches, dates):
            self.problems["time"] = problem
        elif len(matches) == 1:
            self._take_time_with_clock(matches[0])
        elif matches:
            self.problems["time"] = "Several columns could be the time."
        else:
            self.problems["time"] = "It is not clear which column is the time, if any."

    def _times_among_numbers(self) -> list[int]:
        numbers = {i: values for i in self._free() if (values := content.numbers(self.samples[i])) is not None}
        # A time stands before or after both nodes, and is far larger than any other number there. So is many a
        # weight, so it must also be a plausible Unix time, or run in order.
        free = self._unweighted()
        for i in {*free[:1], *free[-1:]} & set(numbers):
            values, steps = numbers[i], np.diff(numbers[i])
            largest = all(np.abs(values).max() / 10 > np.abs(other).max() for j, other in numbers.items() if j != i)
            varied = len(np.unique(values)) >= min(20, max(3, len(values) / 2))
            in_order = varied and max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9 and not self._counts_rows(i)
            if largest and (content.are_unix_times(self.samples[i]) or in_order):
                return [i]
        return []

    def _counts_rows(self, i: int) -> bool:
        return i == 0 and any(content.counts_rows(self.table.column(i), first) for first in (0, 1))

    def _split_time(self, matches: list[int], dates: list[int]) -> str | None:
        """Say so if a candidate seems to be half of the time: a session's date, or the time since it began."""
        numeric = [i for i in self._free() if names.names_elapsed_time(self.names[i])]
        numeric = [i for i in numeric if content.numbers(self.samples[i]) is not None]
        for date, elapsed in [(date, elapsed) for date in dates[:2] for elapsed in numeric[:2]]:
            if {date, elapsed} & set(matches) and self._need_each_other(date, elapsed, date in matches):
                unit = unit_in(self.names[elapsed])
                with_unit = f"unit={unit!r}" if unit else "unit= the unit of the second"
                return (
                    f"The time may be {show(self.table.title(date))} plus {show(self.table.title(elapsed))} "
                    f"(to add the two: time=({date}, {elapsed}) and {with_unit})."
                )
        return None

    def _need_each_other(self, date: int, elapsed: int, date_chosen: bool) -> bool:
        """Say whether the dates alone would tie events, or the numbers alone would lay sessions over each other."""
        sessions = content.as_numbers(self.table.column(elapsed)).groupby(
            self.table.column(date).astype(str).to_numpy()
        )
        spans = sessions.agg(["min", "max"]).sort_values("min")
        if date_chosen:
            return bool((spans["max"] > spans["min"]).mean() > 0.5)
        return bool((spans["min"] < spans["max"].cummax().shift()).sum() > (len(spans) - 1) / 2)

    def _take_time_with_clock(self, time: int) -> None:
        """Add the time of day, if it has a column of its own. The date alone would make ties out of a whole day."""
        others = [i for i in self._unweighted() if i != time]
        clocks = [i for i in others if content.are_clocks(self.samples[i])]
        dates = [i for i in others if content.are_dates(self.samples[i])]
        if content.are_clocks(self.samples[time]) and dates:
            date, clocks = dates[0], [time]
        elif clocks and not content.have_clocks(self.samples[time]):
            date = time
        else:
            self.roles["time"] = [time]
            return
        clock = clocks[0]
        last = not self.names[clock] and clock == date + 1 == len(self.names) - 1
        if date == time and len(clocks) == 1 and (last or clock in self._usual("time")):
            self.roles["time"] = [date, clock]
        else:
            advice = f"to join the two: time=({date}, {clock})"
            self.problems["time"] = f"The time of day may have a column of its own ({advice})."

    def take_remaining_ends(self, bipartite: bool) -> None:
        """Take the columns that are left as the ends that are left, in order, unless anything speaks against it."""
        ends = [end for end in ENDS if self._is_open(end)]
        if not ends:
            return
        free = self._unweighted()
        chosen, spare = dict(zip(ends, free, strict=False)), free[len(ends) :]
        if not self.problems and len(chosen) == len(ends) and self._are_ends(chosen, spare, bipartite):
            self.roles |= {end: [i] for end, i in chosen.items()}
        elif not ("time" in self.problems and len(free) == len(ends) + 1 and not any(self.names)):
            problem = f"It is not clear which column is the {' and which the '.join(ends)}, if any."
            self.problems |= dict.fromkeys(ends, problem)

    def _are_ends(self, chosen: dict[str, int], spare: list[int], bipartite: bool) -> bool:
        both = {end: self.roles[end][0] for end in ENDS if end in self.roles} | chosen
        samples = [self.samples[i] for i in chosen.values()]
        if any(self.samples[i].nunique() > 1 for i in spare) or (
            spare and 0 in chosen.values() and self._counts_rows(0)
        ):
            return False
        if any(content.are_dates(cells) or content.are_clocks(cells) for cells in samples):
            return False
        # Long identifiers look like Unix times too, but then both ends have them.
        unix = {end: content.are_unix_times(self.samples[i]) for end, i in both.items()}
        if any(unix[end] for end in chosen) and not all(unix.values()):
            return False
        opposite = dict(zip(ENDS, reversed(ENDS), strict=True))
        if any(names.mentions_end(self.names[i], opposite[end]) for end, i in chosen.items()):
            return False
        # A name that says nothing may be that of a subject or a place, unless the two columns share nodes.
        return bipartite or not any(self.names) or self._share_labels(*both.values())

    def _share_labels(self, first: int, second: int) -> bool:
        one, other = (pd.Series(self.table.column(i).astype(str).unique()) for i in (first, second))
        return bool(one[one != ""].isin(other).any())
