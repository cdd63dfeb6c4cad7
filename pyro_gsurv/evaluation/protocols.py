"""The three ways of measuring link prediction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.evaluation import baselines, fits
from pyro_gsurv.evaluation.fits import Fits, Predictor
from pyro_gsurv.evaluation.metrics import auc, average_precision, mid_rank, roc_curve, standard_error
from pyro_gsurv.evaluation.negatives import BATCH, earlier_dyads, other_destinations, random_destinations
from pyro_gsurv.evaluation.result import Curve, Evaluation
from pyro_gsurv.evaluation.task import Links, Task

PROTOCOLS = ("paper", "dyglib", "ranking")
SCORES = ("intensity", "probability", "share")
NEGATIVES = ("random", "historical", "inductive")
BASELINES = ("Recency", "Preferential attachment", "EdgeBank", "EdgeBank (window)", "Random")


def evaluate(
    fit: Fits,
    test: TemporalNetwork,
    history: TemporalNetwork | None = None,
    protocol: str = "paper",
    seed: int = 0,
    *,
    negatives: str | Sequence[str] | None = None,
    max_events: int | None = None,
    score: str | None = None,
) -> Evaluation:
    """Measure how well fits predict held-out events, beside baselines that need no fitting.

    Every score sees the events of `history` strictly before its time, earlier test events included. All methods meet
    the same negatives. In an undirected network a coin decides which end of an event is its source.

    Parameters
    ----------
    fit : a fit, a list of fits, a dict of names to fits, or ``[]`` for the baselines alone.
    test : the events to predict, all later than every fit's training window. A validation part will do.
    history : the whole log, by default `test` with the past that it carries. Its nodes by the test's end are the
        candidates.
    protocol :
        ``"paper"``: each distinct event u→v meets one u→w, with w uniform over the destinations at risk other than
        u and v. AUC and AP of `probability`, over all events at once.

        ``"dyglib"``: DyGLib's protocol, for the parts that `dyglib_split` returns. A repeated event weighs its count.
        Rows go in batches of 200, and AUC and AP are averaged over batches. *Random* negatives keep the source, and
        are scored by `probability`. *Historical* ones are dyads seen before the batch and idle during it; *inductive*
        ones must also be new since `test` began. Both change the source, and are scored by `share` or `intensity`.

        ``"ranking"``: the rank of each distinct event's destination among all those at risk. Ties take the mid-rank.
        Other destinations that the source contacted at the same time compete like any other.
    seed : fixes the negatives, the coins and the subsample.
    negatives : for ``"dyglib"``, some of "random", "historical" and "inductive"; by default all three.
    max_events : for ``"ranking"``, rank a random subsample of at most this many events.
    score : in place of `probability` in the paper's protocol, or for DyGLib's negatives that change the source. The
        paper itself used "intensity". Those negatives take "share" for a `NextContact`, and otherwise "intensity".
    """
    if protocol not in PROTOCOLS:
        raise ValueError(f"Unknown protocol {protocol!r}. Choose one of {', '.join(PROTOCOLS)}.")
    for option, value, owner in (("negatives", negatives, "dyglib"), ("max_events", max_events, "ranking")):
        if value is not None and protocol != owner:
            raise ValueError(f'{option}= applies only to protocol="{owner}". Leave it out, or change the protocol.')
    if score not in (None, *SCORES) or (score and protocol == "ranking"):
        raise ValueError(f"score= must be one of {', '.join(SCORES)}, and does not apply to ranking. Got {score!r}.")
    models = fits.named(fit)
    task = Task.of(test, test if history is None else history)
    for name, model in models.items():
        if name in BASELINES:
            raise ValueError(f"{name!r} is the name of a baseline. Pass a dict that gives the fit another name.")
        fits.require_held_out(name, model, test, task)
    if protocol == "dyglib":
        return _dyglib(models, task, seed, NEGATIVES if negatives is None else negatives, score)
    if protocol == "paper":
        return _paper(models, task, seed, score or "probability")
    return _ranking(models, task, seed, max_events)


def _paper(models: dict[str, Predictor], task: Task, seed: int, column: str) -> Evaluation:
    rng = np.random.default_rng(seed)
    positives = task.events(task.positions, rng)
    negatives = other_destinations(task, positives, rng)
    usable = negatives.target >= 0
    size = int(usable.sum())
    if not size:
        raise ValueError("No test event has another destination at risk, so there is nothing to tell it from.")
    queries = positives[usable].then(negatives[usable])
    scores = {name: fits.score(name, model, task, queries, column) for name, model in models.items()}
    scores["Recency"] = baselines.recency(task, queries)
    scores["Preferential attachment"] = baselines.preferential_attachment(task, queries)
    scores["Random"] = rng.random(len(queries))
    table, curves = _classify(scores, dict.fromkeys(models, column), batch=size)
    notes = ["Each event is set against one other destination, drawn at random."]
    if size < len(positives):
        notes.append(f"Left out, for having no other destination at risk: {len(positives) - size:,} events.")
    title = f"Link prediction in the paper's protocol, on {size:,} events"
    return Evaluation("paper", table, {"random": curves}, size, title, tuple(notes))


def _dyglib(
    models: dict[str, Predictor], task: Task, seed: int, kinds: str | Sequence[str], score: str | None
) -> Evaluation:
    kinds = [kinds] if isinstance(kinds, str) else list(kinds)
    if not kinds or not set(kinds) <= set(NEGATIVES):
        raise ValueError(f"negatives= must be some of {', '.join(NEGATIVES)}, not {kinds}.")
    # A stream each, so that one kind's negatives do not depend on which other kinds were asked for.
    coins, *streams = np.random.default_rng(seed).spawn(1 + len(NEGATIVES))
    rows = np.repeat(task.positions, task.count)
    positives = task.events(rows, coins)
    batch_start = rows[np.arange(len(rows)) // BATCH * BATCH]
    tables, curves = {}, {}
    notes = [
        f"AUC and AP are means over batches of {BATCH} rows, with one negative per row.",
        "EdgeBank learns after each batch. It remembers every dyad, or with a window those of the last 15% of rows.",
        "Published EdgeBank figures take the best of four memories, which lack the hidden nodes' training rows.",
    ]
    for kind, rng in zip(NEGATIVES, streams, strict=True):
        if kind not in kinds:
            continue
        if kind == "random":
            negatives, filled = random_destinations(task, positives, rng), 0
            columns = dict.fromkeys(models, "probability")
        else:
            since = positives.moment[0] if kind == "inductive" else 0
            negatives, filled = earlier_dyads(task, positives, rng, since)
            columns = {name: score or fits.score_across_sources(model) for name, model in models.items()}
        if filled:
            notes.append(f"Random dyads fill in for {filled:,} of the {kind} negatives.")
        if outside := np.count_nonzero(~task.at_risk(negatives)):
            notes.append(f"Not at risk, and so scored 0 by a fit: {outside:,} of the {kind} negatives.")
        queries = positives.then(negatives)
        scores = {name: fits.score(name, model, task, queries, columns[name]) for name, model in models.items()}
        scores["Recency"] = baselines.recency(task, queries)
        scores |= baselines.edgebank(task, queries, np.tile(batch_start, 2))
        tables[kind], curves[kind] = _classify(scores, columns, BATCH)
    title = f"Link prediction in DyGLib's protocol, on {len(rows):,} rows"
    return Evaluation("dyglib", pd.concat(tables, names=["negatives"]), curves, len(rows), title, tuple(notes))


def _classify(
    scores: dict[str, np.ndarray], columns: dict[str, str], batch: int
) -> tuple[pd.DataFrame, dict[str, Curve]]:
    """Tabulate each method, whose scores are those of the positives and then of as many negatives."""
    rows, curves = {}, {}
    for name, values in scores.items():
        positive, negative = np.split(values, 2)
        batches = [(positive[i : i + batch], negative[i : i + batch]) for i in range(0, len(positive), batch)]
        rows[name] = {
            "score": columns.get(name, "baseline"),
            "auc": np.mean([auc(*halves) for halves in batches]),
            "ap": np.mean([average_precision(*halves) for halves in batches]),
        }
        curves[name] = roc_curve(positive, negative)
    return _table(rows), curves


def _ranking(models: dict[str, Predictor], task: Task, seed: int, max_events: int | None) -> Evaluation:
    if max_events is not None and not (isinstance(max_events, int | np.integer) and max_events >= 1):
        raise ValueError(f"max_events must be a whole number, 1 or more, or None for all. Got {max_events!r}.")
    rng = np.random.default_rng(seed)
    positions = task.positions
    notes = [
        "mrr is the mean reciprocal rank among all destinations at risk; ties take the mid-rank.",
        "mrr_se is its standard error, from stretches of consecutive events, since events are not independent.",
    ]
    if max_events is not None and max_events < len(positions):
        notes.append(f"The events are a random sample of the {len(positions):,} in the test window.")
        positions = np.sort(rng.choice(positions, max_events, replace=False))
    events = task.events(positions, rng)
    ranks = {
        name: _ranks(task, events, fits.destination_rows(name, model, task, events)) for name, model in models.items()
    }
    ranks["Recency"] = _ranks(task, events, baselines.recency_rows(task, events))
    ranks["Preferential attachment"] = _ranks(task, events, baselines.preferential_attachment_rows(task, events))
    candidates = [np.count_nonzero(task.destinations(*at)) for at in zip(events.source, events.moment, strict=True)]
    ranks["Random"] = rng.integers(1, candidates, endpoint=True)

    rows, curves = {}, {}
    for name, rank in ranks.items():
        rows[name] = {
            "score": "intensity" if name in models else "baseline",
            "mrr": np.mean(1 / rank),
            "mrr_se": standard_error(1 / rank),
            "hits_at_10": np.mean(rank <= 10),
            "median_rank": np.median(rank),
        }
        steps = np.union1d(rank, [1, max(candidates)])
        curves[name] = steps, np.searchsorted(np.sort(rank), steps, side="right") / len(rank)
    title = f"Ranking of destinations, on {len(events):,} events"
    return Evaluation("ranking", _table(rows), {"all": curves}, len(events), title, tuple(notes))


def _ranks(task: Task, events: Links, rows: Iterator[np.ndarray]) -> np.ndarray:
    """Rank each event's destination within its row of scores for every node."""
    ranks = np.empty(len(events))
    for index, row in zip(range(len(events)), rows, strict=True):
        candidates = task.destinations(events.source[index], events.moment[index])
        ranks[index] = mid_rank(row, row[events.target[index]], candidates)
    return ranks


def _table(rows: dict[str, dict[str, object]]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
