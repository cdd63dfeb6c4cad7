"""What a report's analyses are given, and what they leave. One that fails leaves its reason, and the others go on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyro_gsurv.checks import require_level
from pyro_gsurv.results.replicates import CapError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Options:
    level: float = 0.9
    seed: int = 0
    replicates: int = 100
    max_events: int | None = None
    top: int = 20
    held_out: bool = True

    def __post_init__(self) -> None:
        require_level(self.level)
        for name, count in (("replicates", self.replicates), ("top", self.top)):
            if not isinstance(count, int | np.integer) or count < 1:
                raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}.")


@dataclass(kw_only=True)
class Parts:
    """`missing` holds, by the name of a table, why it is not there."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    plots: dict[str, Callable[[], Figure]] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def attempt(self, *names: str) -> Iterator[None]:
        """Record a refusal by the library as the reason for these parts. Any other error is a fault, and passes."""
        try:
            yield
        except (ValueError, MemoryError, CapError) as error:
            self.missing |= dict.fromkeys(names, str(error) or f"It stopped with a {type(error).__name__}.")

    def add(self, name: str, compute: Callable[[], pd.DataFrame], if_empty: str = "") -> None:
        with self.attempt(name):
            table = compute()
            if table.empty:
                raise ValueError(if_empty)
            self.tables[name] = table

    def include(self, other: Parts) -> None:
        self.tables |= other.tables
        self.plots |= other.plots
        self.missing |= other.missing
