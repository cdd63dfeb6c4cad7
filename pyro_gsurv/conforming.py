"""Tests a statistic, hazard, choice or term against itself, in small processes of each kind.

Fitting, scoring and simulation each use a part in their own way. They agree only if its methods do: the likelihood must
be the direct sum of the intensities that scoring gives, and simulated events must rescale to a Poisson process.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch

from pyro_gsurv.data import RiskSet
from pyro_gsurv.data.events import count_before, make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.history.history import History
from pyro_gsurv.history.queries import Queries
from pyro_gsurv.history.views import View
from pyro_gsurv.process.intensity import Formula, Intensity
from pyro_gsurv.process.simulation import simulate
from pyro_gsurv.resources import one_torch_thread
from pyro_gsurv.results.residuals import rescaled_gaps
from pyro_gsurv.statistics.features import catalogue
from pyro_gsurv.terms.base import ConstantRate
from pyro_gsurv.terms.choices import Choice, PartnerRule
from pyro_gsurv.terms.hazards import Exponential, NeuralHazard
from pyro_gsurv.terms.named_clocks import DyadClock, SenderClock
from pyro_gsurv.terms.term import as_terms

NODES = 4
HALF_LIVES = {"short": 1.0, "long": 10.0}
BASE_RATE = 0.02  # starts dyads off, and leaves most events to the part
TICK = 0.25  # of the processes on a grid, against rates of about 1
END = 1000.0  # long enough for any of them to reach its events
EVENTS = 300  # with which time rescaling sees a rate that is a quarter off
SUMMED_EVENTS = 40
POINTS = 200  # between two events, for the midpoint rule
TOLERANCE = 5e-3  # of that rule's integral, where the intensity may jump or have a pole at an event
EXACT = 1e-7  # of sums that differ only by rounding
LEVEL = 1e-4  # at which a correct part fails each random test


class ConformanceError(AssertionError):
    """A part's methods do not agree with each other. `table` has every result."""

    table: pd.DataFrame


def conformance(
    part: Any, features: Sequence[Any] = (), *, contexts: Sequence[Context] | None = None, seed: int = 0
) -> pd.DataFrame:
    """Test a part, or a list of terms. Returns a row per process and test, or raises `ConformanceError`.

    A statistic, hazard or choice is put on clocks, and a term beside a base rate, unless it is a whole process.

    Parameters
    ----------
    features
        For a hazard: the statistics that its `x` holds.
    contexts
        By default four nodes, directed, undirected and bipartite, and directed on a grid of 0.25. These have every
        built-in feature, at the half-lives `short` and `long` of 1 and 10. Rates should be about 0.01 to 10.
    """
    rows = []
    for context in _small_contexts() if contexts is None else contexts:
        process = context.risk.kind + ", on a grid" * bool(context.timeline.tick)
        formula = Formula.of(_terms_with(part, tuple(features), context), context)
        with one_torch_thread():
            rows += [(process, *result) for result in _tests(formula, context, np.random.default_rng(seed))]
    table = pd.DataFrame(rows, columns=["process", "test", "measure", "value", "passed"])
    if not table["passed"].all():
        error = ConformanceError(
            f"The part's methods disagree with each other:\n{table[~table['passed']].to_string(index=False)}"
        )
        error.table = table
        raise error
    return table


class _Leaning(Choice):
    """Favours partners with a high statistic, whatever its scale."""

    def __init__(self, statistic: Any) -> None:
        self.statistics = (statistic,)

    def log_weight(self, queries: Queries) -> torch.Tensor:
        return 2 * queries.statistics[:, 0].tanh()


def _terms_with(part: Any, features: tuple[Any, ...], context: Context) -> list[Any]:
    """A process in which this part matters."""
    if isinstance(part, list | tuple):
        return _with_base(list(part))

    def on_clocks(hazard: Any, features: tuple[Any, ...], choice: Any) -> list[Any]:
        of_node = not any(context.design.statistic(one).of_dyad for one in features)
        sender = SenderClock(hazard, features=features) if of_node else []
        return [DyadClock(hazard, features), sender, SenderClock(Exponential([-1.0]), partners=choice)]

    bounded = NeuralHazard([1.0], [[0.0], [1.0]], [[-1.0, -4.0], [0.5, 0.5]])
    processes = {
        "statistic": lambda: on_clocks(bounded, (part,), _Leaning(part)),
        "hazard": lambda: on_clocks(part, features, PartnerRule()),
        "choice": lambda: [SenderClock(Exponential([0.0]), partners=part)],
        "term": lambda: [part],
    }
    if getattr(part, "slot", None) not in processes:
        raise TypeError(f"Expected a statistic, a hazard, a choice, a term or a list of terms, not {part!r}.")
    return _with_base(processes[part.slot]())


def _with_base(terms: list[Any]) -> list[Any]:
    return terms if any(term.is_whole for term in as_terms(terms)) else [ConstantRate(BASE_RATE), *terms]


def _small_contexts() -> list[Context]:
    def context(risk: RiskSet, tick: float = 0.0) -> Context:
        features = catalogue(HALF_LIVES)
        return Context(risk, END, timeline=Timeline(tick=tick), features=features, half_lives=HALF_LIVES)

    return [
        context(RiskSet.of(NODES)),
        context(RiskSet.of(NODES, directed=False)),
        context(RiskSet.of((NODES // 2, NODES // 2), bipartite=True)),
        context(RiskSet.of(NODES), TICK),
    ]


@torch.no_grad()
def _tests(formula: Formula, context: Context, rng: np.random.Generator) -> Iterator[tuple[str, str, float, bool]]:
    events, capped_at, _ = simulate(Intensity(formula, context.replace(max_events=EVENTS)), rng)
    if len(np.unique(events["time"])) < SUMMED_EVENTS // 2:
        raise ValueError(
            f"The process has only {len(events)} events, or all at once. Give it milder rates, or other contexts=."
        )
    whole = Intensity(formula, context.replace(end=capped_at or context.end))
    first = events[events["time"] <= np.unique(events["time"])[:SUMMED_EVENTS][-1]]
    early = Intensity(formula, context.replace(end=first["time"][-1]))

    error = _direct_sum_error(early, first)
    yield (
        "direct sum",
        "relative error",
        error,
        error < (formula.terms[0].precision if context.timeline.tick else TOLERANCE),
    )
    if not whole.is_ordinal:
        p = _rescaling_p(whole, events, rng)
        yield "time rescaling", "p", p, p > LEVEL
    p = _dyads_p(whole, events)
    yield "choice of dyad", "p", p, p > LEVEL
    if statistics := tuple(one for term in formula.terms for one in term.all_statistics()):
        error = _reading_error(early, first, statistics)
        yield "statistics", "change by reading", error, error < EXACT


def _dyads(context: Context) -> tuple[np.ndarray, np.ndarray]:
    sources, targets = context.candidates
    u, v = context.risk.split_key(np.unique(context.risk.dyad_key(sources[:, None], targets)))
    return u[context.risk.allows(u, v)], v[context.risk.allows(u, v)]


def _view(intensity: Intensity, events: np.ndarray, queries: np.ndarray) -> View:
    """As scoring has it: each of the sorted queries sees the events before its time."""
    log = np.concatenate([intensity.context.window.past, events])
    history, seen = History(intensity.context, intensity.request), count_before(log, queries["time"])
    return View(history, log, queries, seen, history.query(log, queries, seen))


def _everywhere(intensity: Intensity, events: np.ndarray, times: np.ndarray) -> View:
    """Every dyad at each of the sorted times."""
    u, v = _dyads(intensity.context)
    return _view(intensity, events, make_events(np.tile(u, len(times)), np.tile(v, len(times)), times.repeat(len(u))))


def _direct_sum_error(intensity: Intensity, events: np.ndarray) -> float:
    """The log-likelihood against the events' log intensities, less the intensity summed over small steps of time."""
    context, tick = intensity.context, intensity.context.timeline.tick
    if intensity.is_ordinal:
        totals = intensity.rate(_everywhere(intensity, events, events["time"])).view(len(events), -1).sum(1)
        view = _view(intensity, events, events)
        direct = (intensity.log_firings(view) + (context.design.traffic / totals).log()).sum().item()
        return abs(intensity.log_likelihood(intensity.table(events)).item() - direct) / len(events)
    if tick:
        times = np.arange(round(context.start / tick) + 1, round(context.end / tick) + 1) * tick
        widths = np.full(len(times), tick)
    else:  # the midpoint rule in the fourth root of the time since an event, which crowds the points just after it
        edges = np.unique(np.r_[context.start, events["time"]])
        roots, gaps = (np.arange(POINTS) + 0.5) / POINTS, np.diff(edges)[:, None]
        times = np.maximum(edges[:-1, None] + gaps * roots**4, np.nextafter(edges[:-1, None], np.inf)).ravel()
        widths = (gaps * 4 * roots**3 / POINTS).ravel()
    rates = intensity.firing_rate(_everywhere(intensity, events, times)).numpy().reshape(len(times), -1)
    integral = widths @ rates.sum(1)
    direct = intensity.log_firings(_view(intensity, events, events)).sum().item() - integral
    return abs(intensity.log_likelihood(intensity.table(events)).item() - direct) / integral


def _rescaling_p(intensity: Intensity, events: np.ndarray, rng: np.random.Generator) -> float:
    """Whether the integrated intensity between simulated timestamps is exponential, by its shape and by its mean."""
    tick, table = intensity.context.timeline.tick, intensity.table(events)
    gaps = rescaled_gaps(lambda times: intensity.compensator(table, times), np.unique(events["time"]), tick, rng)
    total = scipy.stats.gamma(len(gaps))
    return float(min(scipy.stats.kstest(gaps, "expon").pvalue, 2 * min(total.cdf(gaps.sum()), total.sf(gaps.sum()))))


def _dyads_p(intensity: Intensity, events: np.ndarray) -> float:
    """Whether simulated events fall on the dyads that the intensities favour, no more and no less often.

    An event's log intensity, less its mean over the dyads weighted by their expected events, has mean zero.
    """
    context, tick = intensity.context, intensity.context.timeline.tick
    times, timestamp = np.unique(events["time"], return_inverse=True)
    rates = intensity.rate(_everywhere(intensity, events, times)).numpy().reshape(len(times), -1)
    expected = -np.expm1(-rates * tick) if tick and not intensity.is_ordinal else rates
    logs = np.log(np.where(rates > 0, rates, 1.0))
    logs -= np.average(logs, 1, expected)[:, None]
    dyad = np.searchsorted(context.risk.key(*_dyads(context)), context.risk.key(events["source"], events["target"]))
    scores = np.bincount(timestamp, logs[timestamp, dyad])
    # Rare dyads skew the scores, so their variance is taken to be no less than the intensities say.
    variance = max((scores**2).sum(), np.average(logs**2, 1, expected).sum(), EXACT)
    return float(2 * scipy.stats.norm.sf(abs(scores.sum()) / np.sqrt(variance)))


def _reading_error(intensity: Intensity, events: np.ndarray, statistics: tuple[Any, ...]) -> float:
    """How much the statistics at the last event differ if they were also read at all the earlier ones."""
    view = _everywhere(intensity, events, np.unique(events["time"]))
    last = view.time == view.time[-1]
    often = view.read(statistics, view.queries, view.seen).statistics[last]
    once = view.read(statistics, view.queries[last], view.seen[last]).statistics
    return (often - once).abs().max().item()
