"""Telling the user what is unclear about their log: in one refusal, or in a warning."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_stack


class Doubts:
    """The problems found so far. Reading goes on past each, so that one refusal can ask for everything."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: str) -> None:
        """Note a problem, with its remedy."""
        if message not in self.messages:
            self.messages.append(message)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Note the ValueError that ends a block, instead of raising it."""
        try:
            yield
        except ValueError as error:
            for message in error.messages if isinstance(error, Refusal) else [str(error)]:
                self.add(message)

    def refuse(self) -> None:
        """Raise a ValueError with every problem, if there is any."""
        if self.messages:
            raise Refusal(*self.messages)


class Refusal(ValueError):
    """One or more problems with the input, each with its remedy."""

    @property
    def messages(self) -> tuple[str, ...]:
        return self.args

    def __str__(self) -> str:
        if len(self.messages) == 1:
            return self.messages[0]
        numbered = [f"({i}) {message}" for i, message in enumerate(self.messages, 1)]
        return "\n".join([f"{len(numbered)} things need settling.", *numbered])


def warn(message: str) -> None:
    """Issue a UserWarning at the line that called the package."""
    package = str(Path(__file__).parents[1])
    inside = [frame.f_code.co_filename.startswith(package) for frame, _ in walk_stack(sys._getframe())]
    warnings.warn(message, UserWarning, stacklevel=[*inside, False].index(False) + 1)
