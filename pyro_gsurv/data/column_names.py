"""The words in a column's name, and the unit of time that they state."""

import re
from typing import Any

LONGEST_NAME = 200  # characters
CLOCK_UNITS = {"ms": "ms", "millisecond": "ms", "s": "s", "sec": "s", "second": "s", "min": "m", "minute": "m"}
CLOCK_UNITS |= {"hour": "h"}
_UNITS = CLOCK_UNITS | {"day": "D", "week": "W"}


def words(name: Any) -> list[str]:
    """Split a name like "toUserIds" or "to_user_ids" into its words, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)[:LONGEST_NAME])
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def unit_in(name: Any) -> str | None:
    """Return the unit of time that a name states, as unit= takes it."""
    forms = (form for word in words(name) for form in (word, word.removesuffix("s")))
    return next((_UNITS[form] for form in forms if form in _UNITS), None)
