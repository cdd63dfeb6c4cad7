"""A fitted model, and everything that can be asked of it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyro_gsurv import checks, storage
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.display import html_table
from pyro_gsurv.inference.methods import Diagnostics
from pyro_gsurv.inference.program import Program
from pyro_gsurv.models.learning import CAP_FACTOR
from pyro_gsurv.process.distribution import CapWarning
from pyro_gsurv.resources import require_memory
from pyro_gsurv.results import (
    export,
    forecast,
    interpretation,
    links,
    parameters,
    plots,
    replicates,
    residuals,
    scoring,
)
from pyro_gsurv.results.likelihood import Observed
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.terms.part import as_tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Draws of a model's parameters. `gs.fit`, `gs.from_parameters` and `gs.load` make one.

    Rates are per day for datetimes, and otherwise per unit of the time column. Intervals are central, at `level`, and a
    fit with one draw (MAP, or parameters set by hand) has none: their ends are NaN. Nodes that the fit has not seen
    take their parameters from the population prior. Where a method takes `history`, the default is the training
    network.
    """

    posterior: Posterior
    network: TemporalNetwork
    diagnostics: Diagnostics
    progress: bool = True

    @property
    def model(self) -> Program:
        return self.posterior.program

    @property
    def name(self) -> str:
        return getattr(self.model, "__name__", type(self.model).__name__)

    @property
    def context(self) -> Context:
        return self.posterior.context

    @property
    def draws(self) -> Mapping[str, np.ndarray]:
        """The raw draws of each site, in model time. Embeddings are not aligned here."""
        return self.posterior.draws

    @property
    def converged(self) -> bool:
        return not self.diagnostics.problems

    def describe(self) -> list[tuple[str, str]]:
        """The rows that printing shows."""
        line, report = self.context.timeline, self.diagnostics
        rows = [
            ("data", f"{len(self.network):,} events among {len(self.context.risk):,} nodes ({self.context.risk.kind})"),
            ("terms", ", ".join(self.posterior.intensity(0).names)),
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
            ("event cap", f"{self.context.max_events:,} per replicate"),
        ]
        return [row for row in rows if row[1]]

    def __repr__(self) -> str:
        return "\n".join([f"Fit of {self.name}", *(f"  {name:<12}{text}" for name, text in self.describe())])

    def _repr_html_(self) -> str:
        return html_table(self.describe(), caption=f"Fit of {self.name}")

    def _history(self, history: TemporalNetwork | None) -> TemporalNetwork:
        return self.network if history is None else history

    def _observed(self, network: TemporalNetwork | None, history: TemporalNetwork | None) -> Observed:
        network = self._history(network)
        return Observed.of(
            self.posterior,
            network,
            network if history is None and getattr(network, "n_past", 0) > 0 else self._history(history),
        )

    def summary(self, level: float = 0.9, *, nodes: bool = False) -> pd.DataFrame:
        """Each parameter's mean, standard deviation and interval, in model time; for chains, `ess` and `r_hat`.

        With `nodes`, the per-node parameters too, with embeddings aligned as ``position``.
        """
        return parameters.summary(
            self.posterior, self.diagnostics.chains, bool(self.diagnostics.diverged), nodes, level
        )

    def to_arviz(self, groups: Sequence[str] = export.GROUPS) -> Any:
        """ArviZ data: `InferenceData` under ArviZ 0.23, a `DataTree` under 1.x.

        The observed unit, which ``az.loo`` leaves out, is a ``block``: one of up to 500 stretches of the window with
        about equal numbers of timestamps. The predictive group simulates once per draw; name fewer `groups` to save
        that time.
        """
        network = self.network if len(self.network) else None
        return export.to_arviz(self.posterior, self.diagnostics, network, groups, self.progress)

    def score(
        self,
        queries: pd.DataFrame,
        history: TemporalNetwork | None = None,
        level: float | None = 0.9,
        kind: str = "both",
    ) -> pd.DataFrame:
        """Score rows of source, target and time. Each sees the events of `history` strictly before its time.

        ``intensity`` is the dyad's rate of events. ``probability`` is that over the source's rate to all the nodes of
        `history`: if it acts now, is it towards this target? Both are posterior means, with ``_low`` and ``_high``, and
        are 0 for a dyad that is not at risk. ``kind="intensity"`` is much cheaper, and ``level=None`` skips the
        intervals.
        """
        return scoring.score(self.posterior, queries, self._history(history), kind, level, self.progress)

    def destination_scores(
        self, sources: Any, times: Any, history: TemporalNetwork | None = None
    ) -> Iterator[np.ndarray]:
        """Blocks of intensities (mean of 20 draws): a row per source and sorted time, a column per history's node."""
        return links.destination_scores(self.posterior, sources, times, self._history(history))

    def top_links(
        self,
        n: int = 20,
        *,
        node: Any = None,
        new: bool = False,
        history: TemporalNetwork | None = None,
        time: Any = None,
        level: float = 0.9,
    ) -> pd.DataFrame:
        """The `n` dyads with the highest intensity at `time`, by default just after the history ends.

        `node` keeps one source, and `new` only dyads that have had no event. For the chance within a period see
        `forecast`.
        """
        return links.top_links(self.posterior, node, n, self._history(history), time, new, level, self.progress)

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
        return residuals.residuals(self._observed(network, history), seed, self.progress)

    def simulate(
        self,
        n: int = 1,
        seed: int | None = None,
        *,
        history: TemporalNetwork | None = None,
        start: Any = None,
        end: Any = None,
        max_events: int | None = None,
    ) -> list[TemporalNetwork]:
        """`n` networks, one draw each, on the log's grid.

        By default they cover the training window. With `history` and `end` they continue that history, and with `start`
        and `end` alone they begin from nothing. `max_events` defaults to 5 times the training count, and more for a
        longer window. A replicate that would pass it ends early, has ``capped`` set, and raises a `CapWarning`.
        """
        first, last = (
            None if time is None else self.context.timeline.axis.encode([time])[0].item() for time in (start, end)
        )
        posterior, context = replicates.window_of(self.posterior, history, first, last, max_events)
        typical = len(context.past) + min(
            context.max_events,
            len(self.network) * (context.end - context.start) / (self.context.end - self.context.start),
        )
        require_memory(
            32 * n * typical,
            f"{n:,} replicates",
            "Simulate fewer at a time, or use check(), which keeps only statistics.",
        )
        networks = list(replicates.replicates(posterior, context, n, lambda network: network, seed, self.progress))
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
    ) -> checks.Check:
        """Compare the training network, or another window, with `n` replicates. For the `statistics` see `gs.check`."""
        checks.require_level(level)
        observed = self._history(network)
        measure = checks.measurer(statistics, observed)
        posterior, context, _ = self.posterior.window(observed, observed if history is None else history)
        context = context.replace(max_events=max_events or max(context.max_events, CAP_FACTOR * len(observed)))
        return checks.assemble(
            measure, replicates.replicates(posterior, context, n, measure, seed, self.progress), level
        )

    def forecast(
        self,
        horizon: Any,
        history: TemporalNetwork | None = None,
        level: float = 0.9,
        *,
        simulations: int = 1000,
        seed: int = 0,
        max_events: int | None = None,
    ) -> pd.DataFrame:
        """Each dyad's ``expected`` events, and ``chance`` of any, within `horizon` of the history's end.

        `horizon` is a number in the reporting unit, or for datetimes a Timedelta or text such as ``"7D"``. The
        intervals are for the expectation and the chance, not for the count, and include the simulations' own error.
        Above 50,000 dyads, those with no past event and none in any simulation are left out.
        """
        return forecast.forecast(
            self.posterior, horizon, self._history(history), level, simulations, seed, max_events, self.progress
        )

    def hazards(self, level: float = 0.9) -> pd.DataFrame:
        """Each clock term's hazard against elapsed time, at average features and calendar, and zero covariates."""
        return interpretation.hazard_curves(self.posterior, level)

    def hazard_ratios(self, level: float = 0.9) -> pd.DataFrame:
        """The median factor on a term, in each piece, for one more unit of a feature with the others at their average.

        The unit is a covariate's own, 1 for an indicator, and otherwise a standard deviation of the capped, logged
        feature.
        """
        return interpretation.hazard_ratios(self.posterior, level)

    def shares(self, level: float = 0.9) -> pd.DataFrame:
        """The share of the training events that each term accounts for."""
        return interpretation.shares(self._observed(None, None), level, self.progress)

    def explain(self, network: TemporalNetwork | None = None, history: TemporalNetwork | None = None) -> pd.DataFrame:
        """Each event's intensity, surprise, likeliest ``cause``, and the probability that each term produced it.

        ``surprise`` is -log2 of the chance that the dyad, at that intensity, has an event within the training log's
        mean gap between events.
        """
        mean_gap = (self.context.end - self.context.start) / max(len(self.network), 1)
        return interpretation.explain(self._observed(network, history), mean_gap)

    def embeddings(self) -> pd.DataFrame:
        """Each node's mean position over aligned draws, on principal axes, and ``sd``, its typical distance."""
        return interpretation.embeddings(self.posterior)

    def plot_hazards(self, level: float = 0.9) -> Figure:
        """Plot `hazards`."""
        return plots.hazards(self.hazards(level), self.context.timeline.axis.unit_name, level)

    def plot_hazard_ratios(self, level: float = 0.9) -> Figure:
        """Plot `hazard_ratios` in an early, a middle and a late piece."""
        return plots.ratios(self.hazard_ratios(level), level)

    def plot_embeddings(self, groups: Mapping[Any, Any] | pd.Series | None = None, labels: int = 10) -> Figure:
        """Map `embeddings`, sized by activity, coloured by `groups` (node to group), with the busiest named."""
        ends = self.context.encode(self.network)[:, :2].astype(np.int64)
        activity = np.bincount(ends.ravel(), minlength=len(self.context.risk))
        return plots.embedding_map(self.embeddings(), activity, None if groups is None else pd.Series(groups), labels)

    def _fingerprint(self) -> np.ndarray:
        """Some numbers that the first draw gives, by which `gs.load` knows the program."""
        window = self._observed(self.network.head(min(300, len(self.network))), self.network)
        context, intensity = window.context, window.posterior.intensity(0, window.context)
        one = as_tensor([1.0])
        numbers = [
            self.posterior.run(0).log_prior(),
            intensity.log_batch(window.table.whole),
            intensity.base.rates(context, context.ends(0)[:1], context.ends(1)[-1:]).log(),
            sum(term.hazard.log_hazard(one, one.expand(1, 1 + len(term.clock.features))) for term in intensity.clocks),
        ]
        return np.array([float(number) for number in numbers])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the draws, the context and the training events, replacing `path` only once the new file is whole."""
        contents = {
            "name": self.name,
            "model": self.model if storage.can_save(self.model) else None,
            "fingerprint": self._fingerprint(),
            **{name: getattr(self.posterior, name) for name in ("context", "draws", "size", "seed")},
            "network": self.network,
            "diagnostics": self.diagnostics,
        }
        storage.write(path, contents)
