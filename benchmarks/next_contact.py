"""Link prediction by `NextContact`, with its default settings.

python benchmarks/next_contact.py [dyglib] [frozen] [ranking] [seeds] [coverage] [speed] [replicates]     (or all)
"""

import resource
import sys
import time

import joblib
import numpy as np
import pandas as pd
from links import RANKED_EVENTS
from logs import LOGS

import pyro_gsurv as gs
from pyro_gsurv.evaluation import baselines, protocols
from pyro_gsurv.evaluation.metrics import standard_error
from pyro_gsurv.evaluation.negatives import BATCH
from pyro_gsurv.evaluation.task import Task

LOGS["example"] = lambda: gs.datasets.load("example")
SEEDS = 3
NETWORKS, NODES, QUERIES = 6, 40, 300


def fitted(network, method="svi", seed=0):
    return gs.fit(gs.NextContact(), network, method, seed, progress=False)


def _each(function, jobs):
    return joblib.Parallel(-1)(joblib.delayed(function)(*job) for job in jobs)


def _dyglib(name, seed):
    network = LOGS[name]()
    train, _, test = gs.dyglib_split(network, seed)
    table = gs.evaluate(fitted(train, seed=seed), test, network, "dyglib", seed).table
    return 100 * table["ap"].unstack(0).loc[["NextContact", "Recency"], list(protocols.NEGATIVES)]


def dyglib():
    """AP in DyGLib's protocol, mean of 3 seeds. Random negatives use `probability`, and the others `share`."""
    jobs = [(name, seed) for name in ("wikipedia", "collegemsg", "enron") for seed in range(SEEDS)]
    tables = pd.concat(dict(zip(jobs, _each(_dyglib, jobs), strict=True)))
    return tables.groupby(level=[0, 2], sort=False).agg(["mean", "std"]).round(2)


class _Frozen:
    """A fit whose scores see no event of their own batch, nor any later one."""

    def __init__(self, fit, test):
        self.fit, self.name, self.network, self.model = fit, fit.name, fit.network, fit.model
        frame = test.to_frame()
        self.starts = pd.Index(frame["time"].repeat(frame["count"]).iloc[::BATCH])

    def score(self, queries, history, kind, level):
        parts = []
        for batch, rows in queries.groupby(self.starts.searchsorted(queries["time"], "right") - 1):
            known = history.between(end=self.starts[batch] - pd.Timedelta(seconds=1))
            parts.append(self.fit.score(rows, known, level, kind))
        return pd.concat(parts).loc[queries.index]


def _frozen(seed):
    network = LOGS["collegemsg"]()
    train, _, test = gs.dyglib_split(network, seed)
    table = gs.evaluate(_Frozen(fitted(train, seed=seed), test), test, network, "dyglib", seed).table
    return 100 * table["ap"].xs("NextContact", level=1)


def frozen():
    """The same on UCI, with the history frozen at each batch's start."""
    return pd.DataFrame(_each(_frozen, [(seed,) for seed in range(SEEDS)])).agg(["mean", "std"]).round(2)


def _ranking(name, seed=0):
    network = LOGS[name]()
    train, _, test = network.split(0.7, 0.15)
    fit, task, rng = fitted(train, seed=seed), Task.of(test, network), np.random.default_rng(0)
    size = RANKED_EVENTS.get(name, len(test))
    positions = np.sort(rng.choice(task.positions, size, replace=False)) if size < len(test) else task.positions
    events, history = task.events(positions, rng), task.history
    labels, times = history.risk.labels, history.axis.decode(history.time[events.moment])
    tops = []

    def rows():
        for block in fit.destination_scores(labels[events.source].infer_objects(), times, history):
            tops.extend(block.argmax(1))
            yield from block

    own, recency = (1 / protocols._ranks(task, events, one) for one in (rows(), baselines.recency_rows(task, events)))
    queries = pd.DataFrame({"source": labels[events.source], "target": labels[tops], "time": times}).infer_objects()
    chance = fit.score(queries, network, None, "probability")["probability"]
    row = {"events": len(own), "mrr": own.mean(), "recency": recency.mean(), "gain": (own - recency).mean()}
    row |= {"gain_se": standard_error(own - recency)}
    return row | {"top's chance": chance.mean(), "top is right": np.mean(events.target == tops)}


def ranking():
    """Mean reciprocal rank on a seeded sample of the last 15% of events, and the top candidate's calibration."""
    names = [*reversed(RANKED_EVENTS), "example"]
    return pd.DataFrame(_each(_ranking, [(name,) for name in names]), names).round(4)


def seeds():
    """The same for more seeds of the fit, on the two logs where that matters."""
    jobs = [(name, seed) for name, count in (("collegemsg", 3), ("example", 5)) for seed in range(count)]
    return pd.DataFrame(_each(_ranking, jobs), pd.MultiIndex.from_tuples(jobs)).round(4)


def _coverage(events, spread, seed):
    rng = np.random.default_rng(seed)
    choice = "log1p(inertia) + log1p(reciprocity(half_life=20)) + log1p(transitivity) + log1p(in_degree(half_life=200))"
    values = {"intercept": -np.log(NODES) - 0.3, "effects": [0.3, 0.8, 1.5, 0.3, 0.2]}
    values |= {site: rng.normal(0, spread, NODES) for site in ("sociality", "receptivity")}
    model = gs.DyNAM("log1p(in_degree(half_life=20))", choice)
    truth = gs.from_parameters(model, gs.Context(gs.RiskSet.of(NODES), 1.1 * events), values, progress=False)
    (network,) = truth.simulate(seed=seed)
    train, test = network.split(0.9)
    happened = test.to_frame().sample(QUERIES, replace=True, random_state=seed).reset_index(drop=True)
    others = happened.assign(target=(happened["source"] + rng.integers(1, NODES, QUERIES)) % NODES)
    queries = pd.concat([happened, others], ignore_index=True)
    true, found = truth.score(queries, network)["probability"], fitted(train, seed=seed).score(queries, network)
    low, high = found["probability_low"], found["probability_high"]
    columns = {
        "covered": (low <= true) & (true <= high),
        "high over low": high / low,
        "spread": spread,
        "events": events,
    }
    return pd.DataFrame(columns).assign(dyads=np.repeat(["that happened", "at random"], QUERIES))


def coverage():
    """On networks from a DyNAM, with random effects of some spread: 90% intervals for the true probability."""
    jobs = [
        (events, spread, seed) for events in (1000, 4000, 16000) for spread in (0.0, 0.4) for seed in range(NETWORKS)
    ]
    table = pd.concat(_each(_coverage, jobs)).groupby(["spread", "events", "dyads"])
    return table.agg({"covered": "mean", "high over low": "median"}).unstack().round(3)


def speed():
    """Seconds, once compiled, and the peak memory so far."""
    fitted(LOGS["example"]()).score(LOGS["example"]().to_frame())
    rows = {}
    for name in ("example", "collegemsg", "mathoverflow"):
        network, began = LOGS[name](), time.perf_counter()
        fit, middle = fitted(network), time.perf_counter()
        fit.score(network.to_frame().tail(9000))
        rows[name] = {"fit": middle - began, "the last 9,000 events' scores": time.perf_counter() - middle}
        rows[name]["peak GB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return pd.DataFrame(rows).T.round(2)


def _replicate(name):
    network = LOGS[name]()
    fit, began = fitted(network), time.perf_counter()
    (replicate,) = fit.simulate(seed=0)
    busiest = [one.to_frame().value_counts(["source", "target"]).max() for one in (network, replicate)]
    row = {"events": len(replicate) / len(network), "capped": replicate.capped}
    row |= {"busiest dyad": busiest[1], "the log's": busiest[0]}
    return row | {"events per second": round(len(replicate) / (time.perf_counter() - began))}


def replicates():
    """One replicate of a fit to the whole log."""
    names = ["top-50", "workplace"]
    return pd.DataFrame(_each(_replicate, [(name,) for name in names]), names).round(2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, dyglib, frozen, ranking, seeds, coverage, replicates)}
    for name in sys.argv[1:] or parts:
        print(f"{parts[name].__doc__}\n{parts[name]().to_string()}\n", flush=True)
