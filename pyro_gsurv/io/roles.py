"""Which columns of a table are the source, the target and the time. Where that is not clear, the user is asked."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data.cells import show

_NAMES = {
    "source": {"source", "src", "from", "sender", "caller"},
    "target": {"target", "tgt", "dst", "dest", "destination", "to", "receiver", "recipient", "callee"},
    "time": {"time", "t", "ts", "timestamp", "datetime", "date", "sent", "sentat", "createdat", "unixtime", "unixts"},
}
# These say which end is which only in pairs: i is the source beside j, and the target beside u.
_PAIRED_NAMES = [("u", "v"), ("i", "j"), ("u", "i"), ("user", "item"), ("node1", "node2")]
_AMOUNT = re.compile(r"weight|count$|amount|value|rating|duration|size|score|^w$|^n$")
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AaPp][Mm])?\s*(?:Z|UTC|[+-][\d:]+)?"
_DATE = r"(?i)\d{4}[./-]\d\d?[./-]\d|\b\d\d?[./-]\w{1,3}[./-]\d\d|\d.? [a-z]{3,9},? \d{4}|[a-z]{3}\.? \d.* \d{4}"


def _key(name: Any) -> str:
    """Reduce a column name to what identifies it: "From_Node ID" and "from" are the same."""
    key = re.sub(r"[\W_]+", "", re.sub(r"\(.*\)|\[.*\]", "", str(name)).casefold())
    return re.sub(r"(?<=.)(node)?(id)?$", "", key, count=1)


def names_roles(cells: list[str], given: list[Any]) -> bool:
    """Say whether a row names at least two of the roles, as a header does."""
    known = set().union(*_NAMES.values(), *_PAIRED_NAMES, [_key(name) for name in given if isinstance(name, str)])
    cells = [cell for cell in cells if cell]
    named = {_key(cell) for cell in cells} & known
    # Single letters are common labels too, and prose has "from" and "to" in it.
    words = len(cells) >= 3 and not any(cell[0].isdigit() and _key(cell) not in known for cell in cells)
    return words and len(named) >= 2 and (len(named) >= 3 or len(cells) <= 4 or any(map(_is_role_word, named)))


def _is_role_word(key: str) -> bool:
    return len(key) > 2 and key not in ("from", "time", "date", "sent")


class Columns:
    """A table's columns, which are given their roles one by one."""

    def __init__(self, names: list[Any], rows: pd.DataFrame) -> None:
        self.names, self.rows = names, rows
        self.keys = [_key(name) for name in names]
        self.sample = [rows.iloc[:: max(1, len(rows) // 2_000), i].astype(str) for i in range(len(names))]
        self.sample = [cells[cells != ""] for cells in self.sample]
        self.roles: dict[str, list[int]] = {}

    def assign(self, given: dict[str, Any]) -> dict[str, list[int]]:
        """Return each role's columns by position. Only a time may have several, such as a date and a time of day."""
        for role, choice in given.items():
            if choice is not None:
                several = role == "time" and isinstance(choice, list | tuple)
                self.roles[role] = [self._position(role, one) for one in (choice if several else [choice])]
        taken = [i for positions in self.roles.values() for i in positions]
        if len(set(taken)) < len(taken):
            raise ValueError(f"One column is given two roles in {given}. Name a different column for each.")
        self._assign_by_name()
        if "time" not in self.roles:
            self.roles["time"] = self._with_clock(self._time_by_content())
        self._assign_nodes()
        return self.roles

    def _position(self, role: str, choice: Any) -> int:
        if isinstance(choice, int | np.integer):
            matches = [int(choice) % len(self.names)] if -len(self.names) <= choice < len(self.names) else []
        else:
            wanted = str(choice).strip().casefold()
            matches = [i for i, name in enumerate(self.names) if name == choice] or [
                i for i, name in enumerate(self.names) if str(name).casefold() == wanted
            ]
        if len(matches) != 1:
            raise self._ask(f"There is {'more than one' if matches else 'no'} column {show(choice)}", role)
        return matches[0]

    def _free(self) -> list[int]:
        taken = {i for positions in self.roles.values() for i in positions}
        return [i for i in range(len(self.names)) if i not in taken and (len(self.sample[i]) or self.names[i])]

    def _assign_by_name(self) -> None:
        paired = next((pair for pair in _PAIRED_NAMES if set(pair) <= set(self.keys)), ())
        fallback = dict(zip(("source", "target"), paired, strict=False))
        for role, names in _NAMES.items():
            if role in self.roles:
                continue
            matches = [i for i in self._free() if self.keys[i] in names]
            matches = matches or [i for i in self._free() if self.keys[i] == fallback.get(role)]
            if role == "time" and len(matches) == 2:
                matches = [i for i in matches if not self._mostly(i, _CLOCK, whole=True)] or matches
            if len(matches) > 1:
                raise self._ask(f"Several columns could be the {role}", role)
            if matches:
                self.roles[role] = self._with_clock(matches[0]) if role == "time" else matches

    def _mostly(self, i: int, pattern: str, whole: bool = False) -> bool:
        text = self.sample[i].str
        return bool(len(self.sample[i]) and (text.fullmatch if whole else text.contains)(pattern).mean() > 0.5)

    def _with_clock(self, date: int) -> list[int]:
        """Add the time of day, if it has a column of its own. The date alone would make ties out of a whole day."""
        clocks = [i for i in self._free() if i != date and self._mostly(i, _CLOCK, whole=True)]
        clocks = [i for i in clocks if not _AMOUNT.search(self.keys[i])]
        if not clocks or self._mostly(date, r"\d:\d\d(?<!00:00)(?<!00:00:00)"):
            return [date]
        clock = clocks[0]
        last = not self.names[clock] and clock == date + 1 == len(self.names) - 1
        if len(clocks) == 1 and (last or self.keys[clock] in _NAMES["time"]):
            return [date, clock]
        raise self._ask(
            f"The time of day may have a column of its own (to join the two: time=({date}, {clock}))", "time"
        )

    def _numbers(self, i: int) -> np.ndarray | None:
        numbers = pd.to_numeric(self.sample[i].str.replace(",", "."), errors="coerce").dropna().to_numpy(np.float64)
        return numbers if len(numbers) > len(self.sample[i]) / 2 else None

    def _is_epoch(self, i: int) -> bool:
        """Say whether a column could be Unix time between 1973 and 2096, in seconds or a finer unit."""
        numbers = self._numbers(i)
        if numbers is None:
            return False
        return any(((numbers > 1e8 * scale) & (numbers < 4e9 * scale)).mean() > 0.9 for scale in (1, 1e3, 1e6, 1e9))

    def _time_by_content(self) -> int:
        free = [i for i in self._free() if not _AMOUNT.search(self.keys[i])]
        dates = [i for i in free if self._mostly(i, _DATE)]
        if len(dates) == 1:
            return dates[0]
        numbers = {i: values for i in self._free() if (values := self._numbers(i)) is not None}
        # A time stands before or after both nodes, and is far larger than any other number there. So is many a
        # weight, so it must also be a plausible Unix time, or run in order.
        for i in [] if dates else {*free[:1], *free[-1:]} & set(numbers):
            values, steps = numbers[i], np.diff(numbers[i])
            largest = all(np.abs(values).max() > 10 * np.abs(other).max() for j, other in numbers.items() if j != i)
            varied = len(np.unique(values)) >= min(20, max(3, len(values) / 2))
            in_order = varied and max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9 and not self._counts_rows(i)
            if largest and (self._is_epoch(i) or in_order):
                return i
        raise self._ask("It is not clear which column is the time, if any", "time")

    def _counts_rows(self, i: int) -> bool:
        head = self.rows.iloc[:100, i].astype(str).tolist()
        return i == 0 and head in ([str(n + first) for n in range(len(head))] for first in (0, 1))

    def _assign_nodes(self) -> None:
        missing = [role for role in ("source", "target") if role not in self.roles]
        free = [i for i in self._free() if not _AMOUNT.search(self.keys[i])]
        chosen, spare = free[: len(missing)], free[len(missing) :]
        ends = [*chosen, *self.roles.get("source", []), *self.roles.get("target", [])]
        if missing and (
            len(chosen) < len(missing)
            or any(self.sample[i].nunique() > 1 or self._counts_rows(0) for i in spare)
            or any(self._mostly(i, _DATE) or self._mostly(i, _CLOCK, whole=True) for i in chosen)
            # Long identifiers look like Unix times too, but then both ends have them.
            or (any(map(self._is_epoch, chosen)) and not all(map(self._is_epoch, ends)))
        ):
            raise self._ask(f"It is not clear which column is the {' and which the '.join(missing)}", *missing)
        self.roles |= {role: [i] for role, i in zip(missing, chosen, strict=True)}

    def _ask(self, problem: str, *roles: str) -> ValueError:
        columns = "; ".join(
            f"{i}: {f'{show(name)}, ' if name != '' else ''}like {show(str(self.rows.iloc[0, i])[:30])}"
            for i, name in enumerate(self.names[:20])
        )
        options = " and ".join(f"{role}=" for role in roles)
        return ValueError(f"{problem}. Pass {options} a column's name or position. The columns are {columns}.")
