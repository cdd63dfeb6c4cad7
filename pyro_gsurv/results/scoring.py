"""Intensities and probabilities of queries, in blocks, from a history that is replayed once."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.history.replay import Answers, Audiences, Detail, History
from pyro_gsurv.history.views import View
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.resources import parallel, progress_bar
from pyro_gsurv.results.posterior import Posterior, summarise

BLOCK_ROWS = 300_000
BLOCK_VALUES = 10_000_000


class _Outflow(NamedTuple):
    """What it takes to sum a source's intensities over all candidates, for several sources and times."""

    totals: View  # one row per source and time
    partners: View  # its contacts, or if `dense` all the candidates
    owner: torch.Tensor  # for each row of `partners`, its row in `totals`
    dense: bool
    audiences: Audiences | None

    def of(self, intensity: Intensity) -> torch.Tensor:
        view, context, total = self.totals, intensity.context, self.totals.zeros()
        if self.dense:
            return total.index_add(0, self.owner, intensity.rate(self.partners))
        sources, position = view.memo("sources", lambda: np.unique(view.source, return_inverse=True))
        total += intensity.base.in_season(intensity.base.outflows(context, sources)[position], view)
        for term in intensity.clocks:
            if not term.clock.on_nodes:
                total.index_add_(0, self.owner, term.rate(self.partners))
                continue
            spells, hazard = term.hazards(view, 0, of_node=True)
            if (broadcast := intensity.broadcast) is term and broadcast and self.audiences:
                weights = broadcast.partners.spread(context, view.history.request.pools)
                audience = (self.audiences.weights == weights).all(1).argmax()
                reach = torch.from_numpy(view.answers.reach[spells.rows.numpy(), audience])
                hazard = hazard * (reach @ (broadcast.size_chances / -torch.expm1(-broadcast.sizes)))
            total.index_add_(0, spells.rows, hazard)
        return total


def _evaluate(view: View, outflow: _Outflow | None, key: np.ndarray, intensity: Intensity) -> np.ndarray:
    rate = intensity.rate(view)
    if outflow is None:
        return rate.numpy()[None]
    # A target that is not a candidate counts as one more, so that its probability stays below 1.
    total = outflow.of(intensity)[key] + rate * view.memo(
        "visitor", lambda: view.tensor(np.isin(view.target, view.context.visitors))
    )
    return torch.stack([rate, torch.where(rate > 0, rate / total, 0.0).clamp(max=1.0)]).numpy()


class Scorer:
    """Scores queries in time order against one history. The posterior keeps the state for the next scorer."""

    def __init__(self, fitted: Posterior, history: TemporalNetwork, strangers: tuple[Any, Any] | None = None) -> None:
        posterior = fitted.including(history)
        risk = posterior.context.risk
        if strangers is not None:
            risk = risk.with_nodes(strangers[0], 0).with_nodes(strangers[1], 1)
        visitors = np.setdiff1d(np.arange(len(risk)), posterior.context.indices(history.risk))
        self.posterior = posterior.on(risk, tuple(visitors.tolist()))
        self.fitted, self.history, self.context = fitted, history, self.posterior.context
        self.log = self.context.encode(history)
        self.times = self.log[:, 2].copy()

    def encode(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model times of raw times, and how many events come strictly before each."""
        time = self.context.timeline.encode(raw)
        seen = (
            np.searchsorted(self.times, time) if self.context.timeline.tick else np.searchsorted(self.history.time, raw)
        )
        return time, seen

    def _state(self, seen: int) -> History:
        state = History(self.context, self.posterior.intensity(0).request)
        earlier, log = self.fitted.cache.pop("state", (None, None))
        if earlier is not None and earlier.position <= seen:
            renumbered = self.context.risk.positions(earlier.context.risk)
            before = self.log[: earlier.position]
            in_order = (np.diff(renumbered[renumbered >= 0]) > 0).all()
            ends_timestamp = not 0 < len(before) < len(self.log) or self.times[len(before)] > before[-1, 2]
            if (
                in_order
                and ends_timestamp
                and np.array_equal(before, np.c_[renumbered[log[:, :2].astype(np.int64)], log[:, 2]])
            ):
                state.resume(earlier, renumbered)
        return state

    def _contacts(self, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Sorted keys (node * (events + 1) + row of first meeting), and the other node of each."""
        u, v = self.log[:stop, :2].astype(np.int64).T
        keys, first = np.unique(
            np.c_[u * len(self.context.risk) + v, v * len(self.context.risk) + u], return_index=True
        )
        node, other = np.divmod(keys, len(self.context.risk))
        keys = node * (len(self.log) + 1) + first // 2
        order = np.argsort(keys)
        return keys[order], other[order]

    def blocks(
        self, queries: np.ndarray, seen: np.ndarray, intensities: list[Intensity], probability: bool = False
    ) -> Iterator[np.ndarray]:
        """For consecutive blocks of queries sorted by time, an array (1 or 2 scores, draws, queries) in model time."""
        state, context, first = self._state(seen[0]), self.context, intensities[0]
        source, width = queries[:, 0].astype(np.int64), np.zeros(len(queries), np.int64)
        new = (
            (np.diff(queries[:, 2], prepend=np.nan) != 0)
            | (np.diff(source, prepend=-1) != 0)
            | (np.diff(seen, prepend=-1) != 0)
        )
        dense = context.restricted or first.base.replaced_by is not None or state.request.roles > 1
        audiences = None
        if probability and dense:
            begin, others = np.zeros_like(width), context.ends(1)
            width += len(others)
        elif probability:
            keys, others = self._contacts(seen[-1])
            begin = np.searchsorted(keys, source * (len(self.log) + 1))
            width = np.searchsorted(keys, source * (len(self.log) + 1) + seen) - begin
            if first.broadcast is not None:
                weights = [
                    one.broadcast.partners.spread(context, state.request.pools) for one in intensities if one.broadcast
                ]
                audiences = Audiences(np.unique(weights, axis=0), first.broadcast.sizes.numpy())
        cost = np.cumsum((1 + width * new) / BLOCK_ROWS + len(intensities) / BLOCK_VALUES)
        for rows in np.split(np.arange(len(queries)), np.flatnonzero(np.diff(cost.astype(np.int64))) + 1):
            new[rows[0]] = True
            heads = rows[new[rows]] if probability else rows[:0]
            owner = np.repeat(np.arange(len(heads)), width[heads])
            partners = queries[heads[owner]]
            if probability:
                partners[:, 1] = others[
                    np.arange(len(owner)) + (begin[heads] - np.cumsum(width[heads]) + width[heads])[owner]
                ]
            parts = [
                (queries[rows], seen[rows], Detail.SHARES),
                (queries[heads], seen[heads], Detail.REACH),
                (partners, seen[heads[owner]], Detail.SHARES if dense else Detail.NOTHING),
            ]
            view, totals, contacts = self._look(state, parts, audiences)
            outflow = _Outflow(totals, contacts, torch.from_numpy(owner), dense, audiences) if probability else None
            evaluate = partial(_evaluate, view, outflow, np.cumsum(new[rows]) - 1)
            results = [evaluate(first)]  # alone, so that the other draws find the views' tables made
            results += parallel(
                evaluate, intensities[1:], "Scoring", False, group=max(1, 2_000_000 // (len(rows) + len(owner)))
            )
            yield np.stack(results, 1)
        self.fitted.cache["state"] = state, self.log[: state.position]

    def _look(
        self, state: History, parts: list[tuple[np.ndarray, np.ndarray, Detail]], audiences: Audiences | None
    ) -> list[View]:
        """Answer several lists of queries in one pass."""
        queries, seen = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
        sizes, order = [len(part[0]) for part in parts], np.argsort(seen, kind="stable")
        detail = np.repeat(np.array([part[2] for part in parts], np.int8), sizes)
        answers = state.look(self.log, queries[order], seen[order], detail=detail[order], audiences=audiences)
        if sizes[0] == len(queries):
            return [View(state, queries, answers)] * len(parts)
        views = []
        for (own, _, wanted), rows in zip(parts, np.split(np.argsort(order), np.cumsum(sizes)[:-1]), strict=True):
            shares, reach = (rows if wanted == need else rows[:0] for need in (Detail.SHARES, Detail.REACH))
            views.append(View(state, own, Answers(answers.spell[rows], answers.shares[shares], answers.reach[reach])))
        return views

    def rows(self, sources: np.ndarray, raw: np.ndarray, targets: np.ndarray, draws: int) -> Iterator[np.ndarray]:
        """Mean intensities, in model time, from each source at its time to all of `targets`, in blocks of rows."""
        (time, seen), step = self.encode(raw), max(1, BLOCK_ROWS // 2 // len(targets))
        intensities, state = self.posterior.intensities(at_most=draws), None
        for first in range(0, len(sources), step):
            part, state = slice(first, first + step), state or self._state(seen[0])
            u, t, before = (np.repeat(column[part], len(targets)) for column in (sources, time, seen))
            queries = np.column_stack([u, np.tile(targets, len(u) // len(targets)), t])
            view = View(state, queries, state.look(self.log, queries, before))
            total = sum((one.rate(view) for one in intensities), view.zeros())
            yield total.numpy().reshape(-1, len(targets)) / len(intensities)
        if state is not None:
            self.fitted.cache["state"] = state, self.log[: state.position]


def score(
    fitted: Posterior, queries: pd.DataFrame, history: TemporalNetwork, kind: str, level: float | None, progress: bool
) -> pd.DataFrame:
    if kind not in ("both", "intensity", "probability"):
        raise ValueError(f"kind must be 'both', 'intensity' or 'probability', not {kind!r}.")
    if not isinstance(queries, pd.DataFrame):
        raise TypeError(f"queries must be a frame of source, target and time, not {type(queries).__name__}.")
    if missing := [name for name in ("source", "target", "time") if name not in queries]:
        raise ValueError(f"queries has no column {missing[0]!r}. Rename its columns to source, target and time.")
    raw = fitted.context.timeline.axis.encode(queries["time"])
    scorer = Scorer(fitted, history, (queries["source"], queries["target"]))
    risk, (time, seen) = scorer.context.risk, scorer.encode(raw)
    u, v = risk.locate(queries["source"], 0), risk.locate(queries["target"], 1)
    order, names = np.lexsort((u, time, seen)), ["intensity", "probability"][: 1 + (kind != "intensity")]
    blocks = [np.empty((len(names), fitted.size, 0))]
    if len(queries):
        rows = np.column_stack([u, v, time])[order]
        blocks = scorer.blocks(rows, seen[order], scorer.posterior.intensities(), kind != "intensity")  # type: ignore[assignment]
    parts = []
    with progress_bar("Scoring", progress, len(queries)) as bar:
        for block in blocks:
            block[0] *= scorer.context.timeline.per_unit
            summaries = (
                summarise(draws, name, level)
                for name, draws in zip(names, block, strict=True)
                if kind in (name, "both")
            )
            parts.append(pd.DataFrame({name: column for summary in summaries for name, column in summary.items()}))
            bar.update(block.shape[2])
    scores = pd.concat(parts).iloc[np.argsort(order)].set_axis(queries.index)
    return pd.concat([queries[["source", "target", "time"]], scores], axis=1)
