"""A fitted model, and everything that can be asked of it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyro_gsurv import checks, storage
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design import windows
from pyro_gsurv.design.context import Context
from pyro_gsurv.display import html_table
from pyro_gsurv.inference.diagnostics import ConvergenceWarning, Diagnostics
from pyro_gsurv.inference.guide import FisherNormal
from pyro_gsurv.inference.methods import Inferred, infer
from pyro_gsurv.inference.program import Program
from pyro_gsurv.models.data import Data
from pyro_gsurv.process.distribution import CapWarning
from pyro_gsurv.resources import require_memory
from pyro_gsurv.results import (
    anomalies,
    export,
    forecast,
    habit_plots,
    habits,
    interpretation,
    links,
    parameters,
    plots,
    publishing,
    replicates,
    residuals,
    scoring,
    survival,
    updating,
)
from pyro_gsurv.results.likelihood import Observed
from pyro_gsurv.results.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EVENT_BYTES = 32  # in a network: its source, target, time and count


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Draws of a model's parameters. `gs.fit`, `gs.from_draws`, `gs.from_parameters` and `gs.load` make one.

    Rates are per day for datetimes, and otherwise per unit of the time column. Intervals are central, at `level`, and a
    fit with one draw (MAP, or parameters set by hand) has none: their ends are NaN. Nodes that the fit has not seen
    take their parameters from the population prior. Where a method takes `history`, the default is the training
    network. No method changes a fit.

    Attributes
    ----------
    model
        The program. None in a fit of your own program that was opened without it.
    losses
        One per step: for MAP minus the log posterior, and otherwise minus the guide's ELBO, both in model time.
    """

    name: str
    model: Program | None
    posterior: Posterior
    network: TemporalNetwork
    diagnostics: Diagnostics
    losses: np.ndarray
    _fingerprint: Mapping[str, Any] | None = None  # of the program that a loaded fit was saved with
    _make_guide: Callable[[], FisherNormal] | None = None
    progress: bool = True

    @classmethod
    def _of(
        cls,
        program: Program,
        data: Data,
        network: TemporalNetwork,
        inferred: Inferred,
        size: int,
        seed: int,
        progress: bool,
    ) -> Fit:
        if problems := inferred.diagnostics.problems:
            warnings.warn(f"The fit has not converged: {'; and '.join(problems)}.", ConvergenceWarning, stacklevel=3)
        values = inferred.draws
        is_point = values and not any(np.ptp(draws, axis=0).any() for draws in values.values())
        if is_point and not inferred.diagnostics.is_markov:
            values, size = {name: draws[:1] for name, draws in values.items()}, 1  # it has no intervals
        return cls(
            name=getattr(program, "__name__", type(program).__name__),
            model=program,
            posterior=Posterior.of(program, data, values, size, seed),
            network=network,
            diagnostics=inferred.diagnostics,
            losses=inferred.losses,
            _make_guide=inferred.guide,
            progress=progress,
        )

    @property
    def context(self) -> Context:
        return self.posterior.context

    @property
    def draws(self) -> Mapping[str, np.ndarray]:
        """The raw draws of each site, in model time. Embeddings are not aligned here."""
        return dict(self.posterior.draws.values)

    @property
    def guide(self) -> FisherNormal:
        """A new copy of the default guide as it was trained, for stock `pyro.infer.SVI` and `Predictive`."""
        if self._make_guide is None:
            raise ValueError(
                "Only a fit by SVI or NUTS with the default guide has one, unless it fitted types or durations "
                "apart. It is not saved."
            )
        return self._make_guide()

    @property
    def converged(self) -> bool:
        return not self.diagnostics.problems

    def describe(self) -> list[tuple[str, str]]:
        """The rows that printing shows."""
        line, report = self.context.timeline, self.diagnostics
        rows = [
            ("data", f"{len(self.network):,} events among {len(self.context.risk):,} nodes ({self.context.risk.kind})"),
            ("terms", ", ".join(self.posterior.intensity().all_names)),
            ("draws", f"{self.posterior.size:,}" + f" in {report.chains} chains" * (report.chains > 1)),
            *report.describe(),
            (
                "model time",
                f"1 is {line.describe(1.0)}" + f"; the grid is {line.describe(line.tick)}" * bool(line.tick),
            ),
            (
                "half-lives",
                ", ".join(f"{name} {line.describe(life)}" for name, life in self.context.half_lives.items()),
            ),
            ("daily cycle", f"found, {line.day / line.per_unit:,.6g} long" * bool(line.day)),
            ("ties", "the grid is too coarse to tell which are broadcasts" * self.context.design.ties_by_chance),
            ("event cap", f"{self.context.max_events:,} per replicate"),
        ]
        return [row for row in rows if row[1]]

    def __repr__(self) -> str:
        return "\n".join([f"Fit of {self.name}", *(f"  {name:<12}{text}" for name, text in self.describe())])

    def _repr_html_(self) -> str:
        return html_table(self.describe(), caption=f"Fit of {self.name}")

    def _history(self, history: TemporalNetwork | None) -> TemporalNetwork:
        if history is None:
            return self.network
        windows.require_whole_history(self.network, history)
        return history

    def _history_at(self, times: Any, history: TemporalNetwork | None) -> TemporalNetwork:
        """The history of queries at these times."""
        raw = self.context.timeline.axis.encode(times)
        if history is None:
            windows.require_recent(self.network, raw)
            return self.network
        windows.require_whole_history(self.network, history, raw.max() if len(raw) else -np.inf)
        return history

    def _with_past(
        self, network: TemporalNetwork | None, history: TemporalNetwork | None
    ) -> tuple[TemporalNetwork, TemporalNetwork]:
        """A window, and the log with its past: `history`, or itself if it carries one, or the training log."""
        network = self.network if network is None else network
        windows.require_network(network)
        if history is network or (history is None and network.n_past):
            return network, network
        return network, self._history(history)

    def _observed(
        self, network: TemporalNetwork | None, history: TemporalNetwork | None, draws: int | None = None
    ) -> Observed:
        return Observed.of(self.posterior, *self._with_past(network, history), draws)

    def _given_log(self, context: Context, habits: str) -> np.ndarray | None:
        """The training events, if replicates in this context are to be given their habits."""
        if habits not in ("fitted", "new"):
            raise ValueError(f"habits must be 'fitted' or 'new', not {habits!r}.")
        fitted = self.context
        same_window = (context.start, context.end, len(context.risk)) == (fitted.start, fitted.end, len(fitted.risk))
        if habits == "new" or not (same_window and self.diagnostics.is_estimate and self.posterior.has_habits):
            return None
        return fitted.events_of(self.network)[self.network.n_past :]

    def _replicated(
        self, network: TemporalNetwork, past: TemporalNetwork, max_events: int | None
    ) -> tuple[Context, np.ndarray]:
        """The context in which a window's replicates are simulated, and its own events there."""
        cap = max(self.context.max_events, windows.CAP_FACTOR * len(network)) if max_events is None else max_events
        context, events = windows.observed(self.context, network, past)
        return windows.capped(context, cap), events

    def update(self, network: TemporalNetwork, seed: int = 0) -> Fit:
        """A new fit of the same model, covariates and method to this log, which is the training log and more.

        It goes on from this fit, with its units, cuts and scales. Once the log has grown by half since those were
        learned, it learns them again and starts afresh.
        """
        if self.model is None:
            raise ValueError("This fit was opened without its program. Pass that to gs.load as model=.")
        updating.require_grown(self.network, network)
        is_same_model = storage.is_fitted_model(self._saved)
        data, settings = updating.plan(self.posterior, self.diagnostics, network, is_same_model, seed, self.progress)
        data, inferred = infer(self.model, data, settings)
        return Fit._of(self.model, data, network, inferred, self.posterior.size, seed, self.progress)

    def summary(self, level: float = 0.9, *, nodes: bool = False) -> pd.DataFrame:
        """Each parameter's mean, standard deviation and interval, in model time; for chains, `ess` and `r_hat`.

        With `nodes`, the per-node parameters too, with embeddings aligned as ``position``.
        """
        return parameters.summary(self.posterior, self.diagnostics, nodes, level)

    def to_arviz(self, groups: Sequence[str] = export.GROUPS) -> Any:
        """ArviZ data: `InferenceData` before ArviZ 1.0, and then a `DataTree`.

        The observed unit, which ``az.loo`` leaves out, is a ``block``: one of up to 500 stretches of the window with
        about equal numbers of timestamps. The predictive group simulates once per draw; name fewer `groups` to save
        that time.
        """
        program = self.model if storage.is_fitted_model(self._saved) else None
        log = self._given_log(self.context, "fitted")
        return export.to_arviz(self.posterior, program, self.diagnostics, self.network, log, groups, self.progress)

    def score(
        self,
        queries: pd.DataFrame,
        history: TemporalNetwork | None = None,
        level: float | None = 0.9,
        kind: str = "both",
    ) -> pd.DataFrame:
        """Score rows of source, target and time. Each sees the events of `history` strictly before its time.

        ``intensity`` is the dyad's rate of events. ``probability`` is that over the source's rate to the nodes of
        `history` that are fitted, declared or seen by then: if it acts now, is it towards this target? Both are
        posterior means, with ``_low`` and ``_high``, and are 0 for a dyad that is not at risk. ``kind="intensity"`` is
        much cheaper, and ``level=None`` skips the intervals. ``kind="all"`` adds ``share``, the intensity over the
        whole network's: if anyone acts now, is it this dyad?

        If the log has types, a column ``type`` makes each score that of events of this type. It adds
        ``type_probability``: if the dyad has an event now, is it of this type?
        """
        scoring.require_queries(queries)
        return scoring.score(
            self.posterior, queries, self._history_at(queries["time"], history), kind, level, self.progress
        )

    def destination_scores(
        self, sources: Any, times: Any, history: TemporalNetwork | None = None
    ) -> Iterator[np.ndarray]:
        """Blocks of intensities (mean of 20 draws): a row per source and sorted time, a column per history's node."""
        return links.destination_scores(self.posterior, sources, times, self._history_at(times, history))

    def top_links(
        self,
        n: int = 20,
        *,
        node: Any = None,
        new: bool = False,
        history: TemporalNetwork | None = None,
        time: Any = None,
        level: float = 0.9,
        type: Any = None,
    ) -> pd.DataFrame:
        """The `n` dyads with the highest intensity at `time`, by default just after the history ends.

        `node` keeps one source, `new` only dyads that have had no event, and `type` one type. For the chance within a
        period see `forecast`.
        """
        history = self._history_at([] if time is None else [time], history)
        return links.top_links(self.posterior, node, n, history, time, new, level, type, self.progress)

    def log_likelihood(
        self, network: TemporalNetwork | None = None, history: TemporalNetwork | None = None
    ) -> np.ndarray:
        """The exact log density of the events in `network`'s window, for each draw, per reporting unit of time.

        The past comes from `history`, or else from the past that `network` carries, or else from the training network.
        To rank models use `gs.compare`.
        """
        return self._observed(network, history).log_likelihood(self.progress)

    def residuals(
        self, network: TemporalNetwork | None = None, history: TemporalNetwork | None = None, seed: int = 0
    ) -> residuals.Residuals:
        """Time-rescaling residuals of the training window, or of another. On a grid they are randomised by `seed`."""
        return residuals.residuals(self._observed(network, history, residuals.DRAWS), seed, self.progress)

    def simulate(
        self,
        n: int = 1,
        seed: int | None = None,
        *,
        history: TemporalNetwork | None = None,
        start: Any = None,
        end: Any = None,
        max_events: int | None = None,
        habits: str = "fitted",
    ) -> list[TemporalNetwork]:
        """`n` networks, one draw each, on the log's grid.

        By default they cover the training window. With `history` and `end` they continue that history, and with `start`
        and `end` alone they begin from nothing. `max_events` defaults to 5 times the training count, and more for a
        longer window. A replicate that would pass it ends early, has ``capped`` set, and raises a `CapWarning`.

        Replicates of the training window are given the log's own activities and strengths, if the model has habits.
        With ``habits="new"`` they make up their own, as other windows do beyond what their history says.
        """
        first, last = (
            None if time is None else self.context.timeline.axis.encode([time])[0].item() for time in (start, end)
        )
        history = None if history is None else self._history(history)
        context = windows.capped(windows.simulated(self.context, history, first, last), max_events)
        expected = len(self.network) * (context.end - context.start) / self.context.design.span
        typical = len(context.window.past) + min(context.max_events, expected)
        require_memory(
            EVENT_BYTES * n * typical,
            f"{n:,} replicates",
            "Simulate fewer at a time, or use check(), which keeps only statistics.",
        )
        log = self._given_log(context, habits if start is None and history is None else "new")
        networks = list(replicates.replicates(self.posterior, context, n, lambda one: one, seed, self.progress, log))
        if capped := sum(network.capped for network in networks):
            message = f"{capped} of {n} replicates hit the cap of {context.max_events:,} events and end early."
            warnings.warn(f"{message} Raise max_events=.", CapWarning, stacklevel=2)
        return networks

    def check(
        self,
        statistics: Any = "burstiness",
        n: int = 100,
        seed: int = 0,
        *,
        network: TemporalNetwork | None = None,
        history: TemporalNetwork | None = None,
        level: float = 0.95,
        max_events: int | None = None,
        habits: str = "fitted",
    ) -> checks.Check:
        """Compare the training network, or another window, with `n` replicates. For the `statistics` see `gs.check`.

        The replicates continue the same past that `log_likelihood` would use. `habits` is as in `simulate`.
        """
        checks.require_level(level)
        observed, past = self._with_past(network, history)
        measure = checks.measurer(statistics, observed)
        context, _ = self._replicated(observed, past, max_events)
        log = self._given_log(context, habits)
        measured = replicates.replicates(self.posterior, context, n, measure, seed, self.progress, log)
        return checks.assemble(measure, measured, level, replicates.given_words(context, log is not None))

    def anomalies(
        self,
        network: TemporalNetwork,
        history: TemporalNetwork | None = None,
        *,
        by: str = "dyad",
        n: int = 200,
        seed: int = 0,
        max_events: int | None = None,
    ) -> pd.DataFrame:
        """Each ``"dyad"``, ``"node"`` or ``"message"`` of a later window, the most surprising first.

        ``score`` measures how far its events exceed those of `n` replicates, in the stretch where they do most: a
        ``burst`` of events from ``start`` to ``end``. ``p`` is the share of the replicates' rows that score as high,
        and ``p_any`` the share of replicates that have such a row. Silence has no row.
        """
        windows.require_network(network)
        context, events = self._replicated(*self._with_past(network, history), max_events)
        anomalies.require_kind(by, context)
        size = n * max(len(events), context.design.traffic * (context.end - context.start))
        require_memory(anomalies.EVENT_BYTES * size, "These anomalies", "Ask about a shorter window, or lower n=.")
        log = self._given_log(context, "fitted")
        simulated = replicates.whole_logs(self.posterior, context, n, lambda one: one, seed, self.progress, log)
        return anomalies.anomalies(by, context, events, list(simulated))

    def survival(
        self,
        within: Any,
        of: str | None = None,
        *,
        source: dict[Any, Any] | pd.Series | None = None,
        target: dict[Any, Any] | pd.Series | None = None,
        network: TemporalNetwork | None = None,
        history: TemporalNetwork | None = None,
        level: float = 0.9,
        n: int = 100,
        seed: int = 0,
        max_events: int | None = None,
    ) -> pd.DataFrame:
        """The chance that an event has a ``"reply"``, or a ``"repeat"`` on its own dyad, `within` one or more lengths.

        The default is a reply, if the network can have any. `source` and `target` map nodes to groups, and give a row
        for each group at that end of the first event. ``observed`` is the window's own Kaplan-Meier estimate.
        ``chance`` is its mean over `n` replicates, and a share `level` of them lie in the interval.
        """
        checks.require_level(level)
        context, events = self._replicated(*self._with_past(network, history), max_events)
        waits = survival.Waits.of(context, of, within, {"source": source, "target": target})
        log = self._given_log(context, "fitted")
        simulated = replicates.whole_logs(self.posterior, context, n, waits, seed, self.progress, log)
        return survival.survival(waits, events, simulated, level)

    def forecast(
        self,
        horizon: Any,
        history: TemporalNetwork | None = None,
        level: float = 0.9,
        *,
        by: str = "dyad",
        type: Any = None,
        simulations: int = 1000,
        seed: int = 0,
        max_events: int | None = None,
    ) -> pd.DataFrame:
        """The ``expected`` events, and the ``chance`` of any, within `horizon` of the history's end.

        `horizon` is a number in the reporting unit, or for datetimes a Timedelta or text such as ``"7D"``. There is a
        row for each ``"dyad"``, each ``"source"`` (if undirected, each node), each ``"type"`` or the ``"total"``, as
        `by` says. With `type`, one or several, only those events count.
        ``count_low`` and ``count_high`` bound the number of events itself, also in a fit with one draw. The other
        intervals are for the expectation and the chance, and include the simulations' own error.
        Above 50,000 dyads, those with no past event and none in any simulation are left out.
        """
        history = self._history(history)
        return forecast.forecast(
            self.posterior, horizon, history, level, [by], simulations, seed, max_events, self.progress, type
        )[0]

    def hazards(self, level: float = 0.9) -> pd.DataFrame:
        """Each clock term's hazard against elapsed time, at average features and calendar, and zero covariates."""
        return interpretation.hazard_curves(self.posterior, level)

    def hazard_ratios(self, level: float = 0.9) -> pd.DataFrame:
        """The median factor on a term, in each piece, for one more unit of a feature with the others at their average.

        The unit is a covariate's own, 1 for an indicator, and otherwise a standard deviation of the capped, logged
        feature.
        """
        return interpretation.hazard_ratios(self.posterior, level)[interpretation.RATIO_COLUMNS]

    def effects(self, level: float = 0.9) -> pd.DataFrame:
        """One row per term and ``effect``, for a paper: ``mean``, ``sd``, ``low`` and ``high`` on the log scale.

        ``ratio`` is the exponential of the mean. It is per unit, as in `hazard_ratios`, and for a clock the average
        over its pieces. For a prompt that fades, it multiplies the odds that the prompt is followed. In the term
        "type" it multiplies a type's odds against all others, and in the term "duration" the mean duration.
        """
        return interpretation.effects(self.posterior, level)

    def effects_table(self, format: str, terms: str | Sequence[str] | None = None, level: float = 0.9) -> str:
        """The `effects` of all or some `terms`, as the text of a ``"latex"`` or a ``"markdown"`` table."""
        return publishing.effects_table(publishing.of_terms(self.effects(level), terms), format, level)

    def strengths(self, level: float = 0.9) -> pd.DataFrame:
        """Each dyad with an event, strongest first: its rate of unprompted events over the training window.

        ``base`` is the rate that it would have if its nodes picked their partners by the base rate alone. Strengths
        are shrunk towards that, as far as the dyads' spread around it warrants.
        """
        return habits.strengths(self._observed(None, None, habits.DRAWS), level, self.progress)

    def activities(self, level: float = 0.9) -> pd.DataFrame:
        """Each node's rate of unprompted acts, in each period of the training window. A broadcast is one act.

        Activities are shrunk towards the node's own mean times the calendar, as far as their spread warrants.
        """
        return habits.activities(self._observed(None, None, habits.DRAWS), level, self.progress)

    def calendar(self, level: float = 0.9) -> pd.DataFrame:
        """Each term's factors by period, weekday and hour, each against its own mean."""
        return habits.calendar(self.posterior, level)

    def shares(self, level: float = 0.9) -> pd.DataFrame:
        """The share of the training events that each term accounts for. In `MultiClock`, "base" is unprompted."""
        return interpretation.shares(self._observed(None, None, interpretation.SHARE_DRAWS), level, self.progress)

    def explain(self, network: TemporalNetwork | None = None, history: TemporalNetwork | None = None) -> pd.DataFrame:
        """Each event's intensity, surprise, likeliest ``cause``, and the probability that each term produced it.

        ``surprise`` is -log2 of the chance that the dyad, at that intensity, has an event within the training log's
        mean gap between events. A burst raises its own intensity, so look for one with `anomalies`.
        """
        mean_gap = self.context.design.span / max(len(self.network), 1)
        return interpretation.explain(self._observed(network, history, interpretation.CAUSE_DRAWS), mean_gap)

    def embeddings(self) -> pd.DataFrame:
        """Each node's mean position over aligned draws, on principal axes, and ``sd``, its typical distance."""
        return interpretation.embeddings(self.posterior)

    def plot_hazards(self, level: float = 0.9) -> Figure:
        """Plot `hazards`."""
        return plots.hazards(self.hazards(level), self.context.timeline.axis.unit_name, level)

    def plot_effects(self, terms: str | Sequence[str] | None = None, level: float = 0.9) -> Figure:
        """Plot the `effects` of all or some `terms`, as ratios."""
        return plots.effects(publishing.of_terms(self.effects(level), terms), level)

    def plot_hazard_ratios(self, level: float = 0.9, terms: str | Sequence[str] | None = None) -> Figure:
        """Plot the `hazard_ratios` of all or some `terms`, in an early, a middle and a late piece."""
        return plots.ratios(publishing.of_terms(interpretation.hazard_ratios(self.posterior, level), terms), level)

    def plot_strengths(self, n: int = 20, level: float = 0.9) -> Figure:
        """Plot the first `n` of `strengths`."""
        unit = self.context.timeline.axis.unit_name
        return habit_plots.strengths(self.strengths(level), n, self.context.risk.directed, unit, level)

    def plot_activities(self, n: int = 20) -> Figure:
        """Plot `activities` for the `n` most active nodes."""
        return habit_plots.activities(self.activities(), n, self.context.timeline.axis.unit_name)

    def plot_calendar(self, level: float = 0.9) -> Figure:
        """Plot the first term's `calendar`."""
        return habit_plots.calendar(self.calendar(level), level)

    def plot_embeddings(self, groups: Mapping[Any, Any] | pd.Series | None = None, labels: int = 10) -> Figure:
        """Map `embeddings`, sized by activity, coloured by `groups` (node to group), with the busiest named."""
        events = self.context.events_of(self.network)
        activity = np.bincount(np.r_[events["source"], events["target"]], minlength=len(self.context.risk))
        return plots.embedding_map(self.embeddings(), activity, None if groups is None else pd.Series(groups), labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws, their terms and the training events, replacing `path` only once the new file is whole."""
        storage.save(path, self._saved)

    @property
    def _saved(self) -> storage.Saved:
        fields = self.name, self.model, self.posterior, self.network, self.diagnostics, self.losses, self._fingerprint
        return storage.Saved(*fields)
