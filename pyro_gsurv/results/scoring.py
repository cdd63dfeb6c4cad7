"""Intensities and probabilities of queries, in blocks, from one pass over the history."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.events import count_before, has_types, make_events
from pyro_gsurv.data.intervals import runs
from pyro_gsurv.data.marks import type_numbers
from pyro_gsurv.design import windows
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.querying import BroadcastRules, Detail, Lookups
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.resources import parallel, progress_bar, require_memory
from pyro_gsurv.results.intervals import summarise
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.terms.term import Outflows

# A block ends at this many rows of its views, or of queries times draws. Either takes about 100 MB.
BLOCK_ROWS = 300_000
BLOCK_VALUES = 10_000_000
QUERY_BYTES = 120  # of a query, with its tables while blocks are planned
ROWS_PER_JOB = 2_000_000  # rows times draws; less is not worth handing to a worker


TYPE = "type_probability"
KINDS = {
    "intensity": ["intensity"],
    "probability": ["probability"],
    "both": ["intensity", "probability"],
    "share": ["share"],
    "all": ["intensity", "probability", "share"],
}


def _part_of(rate: np.ndarray, total: np.ndarray, context: Context, queries: np.ndarray, *ends: str) -> np.ndarray:
    """A dyad with one of these `ends` that is no candidate counts as one more, so that its part stays below 1."""
    is_outsider = np.any([~context.is_candidate(queries[end], queries["time"]) for end in ends], 0)
    return np.divide(rate, np.maximum(total + rate * is_outsider, rate), np.zeros_like(rate), where=rate > 0)


def _evaluate(
    names: Sequence[str], view: View, outflows: Outflows | None, owner: np.ndarray, intensity: Intensity
) -> np.ndarray:
    """Of shape (names, draws, queries). Besides the scores there is "outflow", the source's total intensity."""
    rate = intensity.rate(view).numpy()
    found = {"intensity": rate}
    if outflows is not None:
        found["outflow"] = intensity.outflow(outflows).numpy()[..., owner]
        found["probability"] = _part_of(rate, found["outflow"], view.context, view.queries, "target")
    if "share" in names:
        total = intensity.terms[0].total(view).numpy()
        found["share"] = _part_of(rate, total, view.context, view.queries, "source", "target")
    return np.stack([found[name] for name in names]).reshape(len(names), -1, len(view))


def _type_chance(intensity: Intensity, view: View) -> np.ndarray:
    """Of each query's one type."""
    chances = intensity.type_chances(view).numpy()
    return chances[has_types(view.queries["types"], chances.shape[1])]


def _broadcast_rules(intensities: list[Intensity]) -> BroadcastRules | None:
    """The distinct partner rules and sizes of all draws' broadcasts."""
    request = intensities[0].request
    rules = [rule for one in intensities for term in one.terms if (rule := term.broadcast_rule(request))]
    if not rules:
        return None
    weights, sizes = map(np.concatenate, zip(*rules, strict=True))
    return BroadcastRules(np.unique(weights, axis=0), np.unique(sizes))


def encode_times(
    context: Context, log: np.ndarray, history: TemporalNetwork, raw: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The model times of raw times, and how many of `log`, the history's first events, come strictly before each."""
    time = context.timeline.encode(raw)
    return time, count_before(log, time) if context.timeline.tick else np.searchsorted(history.time[: len(log)], raw)


class Scorer:
    """Scores queries among these nodes, up to the raw time `end`, against one history. It serves one call."""

    def __init__(
        self,
        posterior: Posterior,
        history: TemporalNetwork,
        end: float,
        sources: Any = (),
        targets: Any = (),
        draws: int | None = None,
    ) -> None:
        self.context, self.log = windows.scored(posterior.context, history, end, sources, targets)
        self.history = history
        self.intensities = posterior.intensities(self.context, posterior.evenly(draws))
        self.in_process = posterior.needs_process

    def encode(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return encode_times(self.context, self.log, self.history, raw)

    def table(
        self,
        source: np.ndarray,
        target: np.ndarray,
        raw: np.ndarray,
        kind: str,
        level: float | None,
        progress: bool,
        types: Any = None,
    ) -> pd.DataFrame:
        """The summaries of `Fit.score`, in the order of the queries. `types` are their numbers, if they have one."""
        time, seen = self.encode(raw)
        order = np.lexsort((source, time, seen))
        queries = make_events(source, target, time, 1 if types is None else 1 << types).take(order)
        seen, names, parts = seen[order], KINDS[kind], []
        lacks_share = "share" in names and not self.intensities[0].is_whole
        direct = [name for name in KINDS["all"][:2] if name in (*names, "intensity")] if lacks_share else names
        if types is not None:
            direct, names = [*direct, TYPE], [*names, TYPE]
        totals, done = self._totals(queries["time"], seen, progress) if lacks_share else None, 0
        with progress_bar("Scoring", progress, len(queries)) as bar:
            for block in self._blocks(queries, seen, direct):
                found, rows = dict(zip(direct, block, strict=True)), slice(done, done + block.shape[2])
                if totals is not None:
                    total = totals[0][:, totals[1][rows]]
                    found["share"] = _part_of(
                        found["intensity"], total, self.context, queries[rows], "source", "target"
                    )
                columns: dict[str, np.ndarray] = {}
                for name in names:
                    unit = self.context.timeline.per_unit if name == "intensity" else 1.0
                    of_type = 1.0 if types is None or name == TYPE else found[TYPE]
                    columns |= summarise(found[name] * of_type * unit, name, level)
                parts.append(pd.DataFrame(columns))
                bar.update(block.shape[2])
                done = rows.stop
        return pd.concat(parts).iloc[np.argsort(order)].reset_index(drop=True)

    def _totals(self, time: np.ndarray, seen: np.ndarray, progress: bool) -> tuple[np.ndarray, np.ndarray]:
        """The whole network's intensity from every source's, for each draw and distinct moment of sorted queries, and
        each query's moment."""
        context, is_new = self.context, (np.diff(time, prepend=np.nan) != 0) | (np.diff(seen, prepend=-1) != 0)
        time, seen, count = time[is_new], seen[is_new], context.n_candidates(0, time[is_new])
        require_memory(
            QUERY_BYTES * count.sum(), "This model's shares", "Ask about fewer times, or use gs.NextContact."
        )
        moment, position = runs(np.zeros_like(count), count)
        sources, done = context.candidates[0][position], 0
        totals = np.zeros((len(time), len(self.intensities)))
        with progress_bar("Summing", progress, len(moment)) as bar:
            for loops, outflows in self._blocks(
                make_events(sources, sources, time[moment]), seen[moment], ["intensity", "outflow"]
            ):
                # An undirected dyad is in both its ends' totals, unless it is a self-loop.
                own = outflows if context.risk.directed else (outflows + loops) / 2
                np.add.at(totals, moment[done : done + own.shape[1]], own.T)
                done += own.shape[1]
                bar.update(own.shape[1])
        return totals.T, is_new.cumsum() - 1

    def _partners(self, queries: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes over which each query's source's intensity is summed: ``nodes[first[q] : first[q] + count[q]]``."""
        risk = self.context.risk
        if self.intensities[0].visits_candidates:
            return self.context.candidates[1], np.zeros_like(seen), self.context.n_candidates(1, queries["time"])
        if self.intensities[0].is_whole:
            return seen[:0], np.zeros_like(seen), np.zeros_like(seen)
        is_asked = np.zeros(len(risk), bool)
        is_asked[queries["source"]] = True
        rows = np.flatnonzero(is_asked[self.log["source"][: seen[-1]]] | is_asked[self.log["target"][: seen[-1]]])
        u, v = self.log["source"][rows], self.log["target"][rows]
        pairs, position = np.unique(np.c_[risk.key(u, v), risk.key(v, u)], return_index=True)
        node, contact = risk.split_key(pairs)
        shape = len(risk), len(self.log) + 1
        met = np.ravel_multi_index((node, rows[position // 2]), shape)  # by node, then by their first event
        order = np.argsort(met)
        first, stop = (
            np.searchsorted(met[order], np.ravel_multi_index((queries["source"], n), shape)) for n in (0, seen)
        )
        return contact[order], first, stop - first

    def _watched(self, queries: np.ndarray, probability: bool) -> np.ndarray:
        """Marks the nodes whose spells the scores depend on."""
        watched = np.full(len(self.context.risk), probability and self.intensities[0].visits_candidates)
        watched[queries["source"]] = watched[queries["target"]] = True
        return watched

    def _blocks(self, queries: np.ndarray, seen: np.ndarray, names: Sequence[str]) -> Iterator[np.ndarray]:
        """For consecutive blocks of queries sorted by time, an array (names, draws, queries) in model time."""
        probability = "probability" in names or "outflow" in names
        if not len(queries):
            yield np.empty((len(names), len(self.intensities), 0))
            return
        history = History(self.context, self.intensities[0].request, watched=self._watched(queries, probability))
        is_new = np.ones(len(queries), bool)  # of a source, a time or a past that differ from the query before
        is_new[1:] = np.any([np.diff(key) != 0 for key in (queries["source"], queries["time"], seen)], 0)
        nodes, first, count = self._partners(queries, seen) if probability else np.zeros((3, len(seen)), np.int64)
        dense = self.intensities[0].visits_candidates
        rules = _broadcast_rules(self.intensities) if probability and not dense else None
        together = self.intensities[0].together(self.intensities)
        sizes = 1 + is_new * count + self._own_rows(queries["time"], is_new, count)
        cost = np.cumsum(sizes / BLOCK_ROWS + len(self.intensities) * (sizes if together else 1) / BLOCK_VALUES)
        for rows in np.split(np.arange(len(queries)), np.flatnonzero(np.diff(cost.astype(np.int64))) + 1):
            is_new[rows[0]] = True
            parts = [(queries.take(rows), seen[rows], Detail.SHARES)]
            if probability:
                heads = rows[is_new[rows]]
                owner, position = runs(first[heads], count[heads])
                partners = queries.take(heads[owner])
                partners["target"] = nodes[position]
                parts.append((queries.take(heads), seen[heads], Detail.REACH))
                parts.append((partners, seen[heads[owner]], Detail.SHARES if dense else Detail.NOTHING))
            view, *others = self._views(history, parts, rules)
            outflows = Outflows(others[0], others[1], torch.from_numpy(owner), rules) if probability else None
            evaluate = partial(
                _evaluate, [name for name in names if name != TYPE], view, outflows, np.cumsum(is_new[rows]) - 1
            )
            results = [evaluate(together or self.intensities[0])]  # alone, so that the others find the tables made
            if not together:
                group = max(1, ROWS_PER_JOB // int(sizes[rows].sum()))
                results += parallel(
                    evaluate, self.intensities[1:], "Scoring", False, group=group, in_process=self.in_process
                )
            block = np.concatenate(results, 1)
            yield np.r_[block, [[_type_chance(one, view) for one in self.intensities]]] if TYPE in names else block

    def _own_rows(self, time: np.ndarray, is_new: np.ndarray, partners: np.ndarray | int) -> np.ndarray:
        """What a term holds of its own for each query. If its partners choose too, they do so once at each time."""
        first = self.intensities[0]
        choosers = is_new + first.visits_candidates * partners * (np.diff(time, prepend=np.nan) != 0)
        return first.terms[0].rows_per_source * choosers

    def _views(
        self, history: History, parts: list[tuple[np.ndarray, np.ndarray, Detail]], rules: BroadcastRules | None = None
    ) -> list[View]:
        """Answer several lists of queries in one pass."""
        if len(parts) == 1:
            queries, seen, _ = parts[0]
            return [View(history, self.log, queries, seen, history.query(self.log, queries, seen))]
        queries, seen = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
        sizes, order = [len(part[0]) for part in parts], np.argsort(seen, kind="stable")
        detail = np.repeat(np.array([part[2] for part in parts], np.int8), sizes)
        found = history.query(self.log, queries.take(order), seen[order], detail=detail[order], rules=rules)
        views = []
        for (own, own_seen, wanted), rows in zip(
            parts, np.split(np.argsort(order), np.cumsum(sizes)[:-1]), strict=True
        ):
            shares, reach = (rows if wanted == need else rows[:0] for need in (Detail.SHARES, Detail.REACH))
            lookups = Lookups(found.spell[rows], found.shares[shares], found.reach[reach], found.statistics[rows])
            views.append(View(history, self.log, own, own_seen, lookups))
        return views

    def rows(
        self, sources: np.ndarray, raw: np.ndarray, targets: np.ndarray, draws: int, of_type: int | None = None
    ) -> Iterator[np.ndarray]:
        """Mean intensities in model time, from each source at its sorted time to all `targets`, of one type or all."""
        time, seen = self.encode(raw)
        cost = np.cumsum(2 * len(targets) + self._own_rows(time, np.ones(len(time), bool), len(targets)))
        picks = np.unique(np.linspace(0, len(self.intensities) - 1, draws).round().astype(int))
        history, picked = History(self.context, self.intensities[0].request), [self.intensities[i] for i in picks]
        together = picked[0].together(picked)
        for rows in (
            np.split(np.arange(len(time)), np.flatnonzero(np.diff(cost // BLOCK_ROWS)) + 1) if len(time) else ()
        ):
            u, t, before = (np.repeat(column[rows], len(targets)) for column in (sources, time, seen))
            queries = make_events(u, np.tile(targets, len(u) // len(targets)), t)
            (view,) = self._views(history, [(queries, before, Detail.SHARES)])
            rates = together.rate(view) if together else (one.rate(view) for one in picked)
            if of_type is not None:
                rates = (rate * one.type_chances(view)[:, of_type] for rate, one in zip(rates, picked, strict=True))
            total = sum(rates, view.zeros())
            yield total.numpy().reshape(-1, len(targets)) / len(picks)


def require_queries(queries: Any) -> None:
    if not isinstance(queries, pd.DataFrame):
        raise TypeError(f"queries must be a frame of source, target and time, not {type(queries).__name__}.")
    if missing := [name for name in ("source", "target", "time") if name not in queries]:
        raise ValueError(f"queries has no column {missing[0]!r}. Rename its columns to source, target and time.")


def score(
    posterior: Posterior,
    queries: pd.DataFrame,
    history: TemporalNetwork,
    kind: str,
    level: float | None,
    progress: bool,
) -> pd.DataFrame:
    if kind not in KINDS:
        raise ValueError(f"kind must be 'both', 'intensity', 'probability', 'share' or 'all', not {kind!r}.")
    raw = posterior.context.timeline.axis.encode(queries["time"])
    known, types, asked = posterior.context.design.marks.types, None, ["source", "target", "time"]
    if known and "type" in queries:
        types, asked = type_numbers(known, queries["type"]), [*asked, "type"]
    scorer = Scorer(
        posterior, history, raw.max() if len(raw) else history.raw_end, queries["source"], queries["target"]
    )
    risk = scorer.context.risk
    scores = scorer.table(
        risk.locate(queries["source"], 0), risk.locate(queries["target"], 1), raw, kind, level, progress, types
    )
    return pd.concat([queries[asked], scores.set_axis(queries.index)], axis=1)
