"""Reducing a network to the few numbers that a check keeps of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pyro_gsurv.checks.comparison import sketch
from pyro_gsurv.checks.events import Events, TimeScale
from pyro_gsurv.checks.statistics import STATISTICS, CheckStatistic
from pyro_gsurv.data import TemporalNetwork

Choice = str | CheckStatistic | Callable[[TemporalNetwork], Any]
Choices = Choice | Sequence[Choice] | Mapping[str, Choice]


@dataclass(frozen=True)
class Measurement:
    """One network's statistics, by name.

    Attributes
    ----------
    values : a number as an array of one, a sorted sample of at most 2,047 values or quantiles, or else as it is.
    summaries : one number for each value, computed before any thinning.
        A statistic that is undefined is in neither, and a capped network has no statistics.
    capped : whether the network is a simulation that stopped at its event cap.
    events : its number of distinct events.
    off_grid : whether the observed times lie on a grid that this network's do not.
    """

    values: dict[str, np.ndarray]
    summaries: dict[str, float]
    capped: bool
    events: int
    off_grid: bool = False


@dataclass(frozen=True)
class Measurer:
    """Measures replicates as the observed network was. It holds none of its events, so it is cheap to send."""

    statistics: dict[str, CheckStatistic]
    clock: TimeScale
    kind: str
    observed: Measurement
    categories: dict[str, list[str]]  # of the statistics that are counts

    def __call__(self, network: TemporalNetwork) -> Measurement:
        if network.risk.kind != self.kind:
            raise ValueError(
                f"The observed network is {self.kind}, but a replicate is {network.risk.kind}. "
                "Load both with the same directed= and bipartite=."
            )
        clock, times = self.clock, network.time[network.n_past :]
        clock.axis.matches(network.axis)
        # Rounding to the grid can carry an event just over the edge.
        if len(times) and max(clock.start - times[0], times[-1] - clock.end) > clock.tick:
            first, last, start, end = (clock.axis.decode(t)[0] for t in (times[0], times[-1], clock.start, clock.end))
            raise ValueError(
                f"A replicate has events from {first} to {last}, beyond the observed window of {start} to {end}, so "
                "the two cannot be compared. Load the observed log with the start= and end= that were simulated, "
                "or cut the replicate with between()."
            )
        if network.capped:
            return Measurement({}, {}, True, len(network))
        events = Events(network, clock)
        results = {name: _compute(name, statistic, events) for name, statistic in self.statistics.items()}
        off_grid = bool(clock.tick and (events.time != np.rint(events.time)).any())
        return replace(_keep(results, self.statistics, len(network)), off_grid=off_grid)


def measurer(statistics: Choices, observed: TemporalNetwork) -> Measurer:
    """Measure `observed`, and return a callable that measures a replicate. `statistics` is as in `check`."""
    if not isinstance(observed, TemporalNetwork):
        raise TypeError(
            f"The observed log must be a TemporalNetwork, not {type(observed).__name__}. "
            "Use TemporalNetwork.from_frame."
        )
    if observed.capped:
        raise ValueError("The observed network is a simulation that hit its event cap. Simulate it with a higher cap.")
    chosen, clock = _choose(statistics, observed), TimeScale.of(observed)
    events = Events(observed, clock)
    chosen |= {name: replace(one, compute=one.compute(events)) for name, one in chosen.items() if one.is_tailored}
    categories = {name: one.categories(events) for name, one in chosen.items() if one.categories}
    results = {name: _compute(name, statistic, events) for name, statistic in chosen.items()}
    for name, result in results.items():
        if chosen[name].shape is None and result is not None:
            chosen[name] = replace(chosen[name], shape="sample" if result.ndim else "number")
    return Measurer(chosen, clock, observed.risk.kind, _keep(results, chosen, len(observed)), categories)


def _choose(choices: Choices, observed: TemporalNetwork) -> dict[str, CheckStatistic]:
    named: list[tuple[str | None, Choice]] = []
    if isinstance(choices, Mapping):
        named = [(str(name), choice) for name, choice in choices.items()]
    else:
        for choice in choices if isinstance(choices, Sequence) and not isinstance(choices, str) else [choices]:
            if isinstance(choice, str) and choice == "all":
                named += [(None, name) for name, statistic in STATISTICS.items() if statistic.applies(observed)]
            else:
                named.append((None, choice))

    chosen: dict[str, CheckStatistic] = {}
    for given, choice in named:
        if callable(choice) or isinstance(choice, CheckStatistic):
            own = getattr(choice, "__name__", getattr(choice, "name", "statistic"))
            stem = name = given or own.replace("<lambda>", "statistic")
            number = 1
            while name in chosen or (given is None and (None, name) in named):
                number += 1
                name = f"{stem} ({number})"
            chosen[name] = CheckStatistic(partial(_of_network, choice), name) if callable(choice) else choice
        elif not isinstance(choice, str) or choice not in STATISTICS:
            raise ValueError(
                f"Unknown statistic {choice!r}. Choose from {', '.join(STATISTICS)}, "
                'or pass "all", gs.mixing(groups), a function of a network, or a list or dict of these.'
            )
        elif not STATISTICS[choice].applies(observed):
            raise ValueError(f"The statistic {choice!r} needs {STATISTICS[choice].needs}.")
        else:
            statistic = STATISTICS[choice]
            chosen[given or choice] = replace(statistic, label=statistic.label.format(unit=observed.axis.unit_name))
    if not chosen:
        raise ValueError('No statistic was chosen. Name one, such as "burstiness", or pass "all".')
    return chosen


def _of_network(function: Callable[[TemporalNetwork], Any], events: Events) -> Any:
    return function(events.network)


def _compute(name: str, statistic: CheckStatistic, events: Events) -> np.ndarray | None:
    """Return the statistic as a float array with no NaN, or None if it is undefined."""
    result = statistic.compute(events)
    rule = f"The statistic {name!r} must return a number or a one-dimensional sample of numbers"
    try:
        array = np.asarray(result, float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{rule}, not this {type(result).__name__}.") from error
    if array.ndim > 1:
        raise ValueError(f"{rule}, not an array of shape {array.shape}. Pick one column.")
    if np.isinf(array).any():
        raise ValueError(f"The statistic {name!r} returned an infinite value. Return NaN where it is undefined.")
    missing = np.isnan(array)
    if missing.all():
        return None
    if statistic.shape is not None and (statistic.shape == "number") != (array.ndim == 0):
        raise ValueError(f"{rule}, and the same of the two for every network.")
    return array[~missing] if array.ndim else array


def _keep(results: dict[str, np.ndarray | None], statistics: dict[str, CheckStatistic], events: int) -> Measurement:
    defined = {name: np.atleast_1d(result) for name, result in results.items() if result is not None}
    values = {
        name: sketch(value) if statistics[name].shape in ("sample", None) else value for name, value in defined.items()
    }
    summarise = {name: one.summarise or getattr(np, one.summary) for name, one in statistics.items()}
    summaries = {name: float(summarise[name](value)) for name, value in defined.items()}
    return Measurement(values, summaries, False, events)
