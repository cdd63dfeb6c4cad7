"""The three ways in which a term takes part in a simulation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from pyro_gsurv.history.requests import Clock
from pyro_gsurv.history.views import Spells, View
from pyro_gsurv.kernels.picking import BasePool
from pyro_gsurv.terms.calendar import Exposure

# The search for a firing time starts this far below the log of the longest wait, and stops at this width.
LOG_RANGE, LOG_TOLERANCE = 50, 1e-4
POINTS_PER_ROUND = 256  # torch takes about as long for this many as for one

Picker = Callable[[np.ndarray, int, float, int], np.ndarray]
"""From the window's events so far, a node, a time and a number: that many partners, drawn independently."""


class Arrivals(NamedTuple):
    """All of a term's events up to the time `until` that are not in an earlier batch, in time order.

    Those of a whole process have their marks. The others' types are 0, unless their term produces one.
    """

    events: np.ndarray
    until: float


class ClockProposals(NamedTuple):
    """A clock term, as the compiled loop takes it. What the kernels cannot compute comes as a function."""

    clock: Clock
    role: int
    exposure: Exposure
    frailty: np.ndarray  # of each node as a source and then as a target, or empty
    edges: np.ndarray  # of a log-linear piecewise hazard; both are empty if the term has another
    coefficients: np.ndarray
    firings: Callable[[Spells], torch.Tensor] | None  # each spell's next firing, or inf
    pool_weights: np.ndarray
    picker: Picker | None
    widths: np.ndarray = np.zeros(0)  # of a hazard that fades, with its futility
    futility: float = 0.0
    produces: int = 0  # a type's bit
    is_open: bool = False  # whether its rule takes the habit's openness
    sizes: np.ndarray = np.zeros(0)  # of a broadcast, with their chances
    size_chances: np.ndarray = np.zeros(0)


class HabitProposals(NamedTuple):
    """What the compiled loop needs of a habit term, besides its row `clock` among the clock terms."""

    clock: int
    decays: np.ndarray
    openness: np.ndarray
    broadcasting: np.ndarray
    base: BasePool
    base_picker: Picker


class Unprompted(NamedTuple):
    """A log's events, and how much of each is a habit's: in firings, or as a share of the event."""

    view: View
    weights: torch.Tensor


@dataclass
class Proposals:
    """What the terms hand to a simulation.

    Attributes
    ----------
    given
        For a replicate that is given a log's habits.
    arrivals
        Events that ignore the history, drawn ahead.
    clocks
        Hazards that fire once per spell.
    others
        Functions of the window's events so far and of the present time. Each gives every dyad's next event, if nothing
        else were to happen. They are asked again after every timestamp.
    """

    rng: np.random.Generator
    given: Unprompted | None = None
    habit: HabitProposals | None = None
    arrivals: list[Iterator[Arrivals]] = field(default_factory=list)
    clocks: list[ClockProposals] = field(default_factory=list)
    others: list[Callable[[np.ndarray, float], np.ndarray]] = field(default_factory=list)


def first_firings(
    integral: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    low: torch.Tensor,
    high: torch.Tensor,
    name: str,
    rng: np.random.Generator,
) -> torch.Tensor:
    """Draw the first firing in (low, high] of independent hazards, or inf, by inverting their integrals.

    ``integral(rows, ends)`` integrates these rows from their `low` to `ends`. No bound on the hazards is needed.
    """
    goal = torch.from_numpy(rng.standard_exponential(len(low)))
    times = torch.full_like(low, torch.inf)

    def checked(rows: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        values = integral(rows, ends)
        if values.isnan().any():
            raise ValueError(f"The cumulative hazard of {name!r} is NaN. Check its parameters and its formula.")
        return values

    fires = (checked(torch.arange(len(low)), high) >= goal).nonzero()[:, 0]
    if not len(fires):
        return times
    low, high, goal, rows = low[fires], high[fires], goal[fires], torch.arange(len(fires))
    earliest = low.nextafter(high)
    points = max(4, POINTS_PER_ROUND // len(fires))
    steps = torch.linspace(0, 1, points, dtype=torch.float64)
    longest = (high - low).log()
    shortest = longest - LOG_RANGE
    while True:  # narrow a bracket on the log of the wait, then interpolate
        grid = torch.lerp(shortest[:, None], longest[:, None], steps)
        ends = torch.maximum(low[:, None] + grid.exp(), earliest[:, None])
        reached = checked(fires.repeat_interleave(points), ends.ravel()).view(-1, points)
        above = (reached < goal[:, None]).sum(1).clamp(1, points - 1)
        shortest, longest = grid[rows, above - 1], grid[rows, above]
        if (longest - shortest).max() < LOG_TOLERANCE:
            share = (goal - reached[rows, above - 1]) / (reached[rows, above] - reached[rows, above - 1])
            wait = torch.lerp(shortest, longest, share.nan_to_num().clamp(0, 1)).exp()
            times[fires] = (low + wait).clamp(earliest, high)
            return times
