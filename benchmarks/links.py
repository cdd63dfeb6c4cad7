"""Link prediction and held-out log-likelihood.

python benchmarks/links.py [paper] [dyglib] [ranking] [likelihood] [ablation]     (all, if none is named)

The first two fit by the default SVI and the rest by MAP. The ablation uses validation data, and the rest test data.
"""

import functools
import sys

import pandas as pd
from logs import LOGS

import pyro_gsurv as gs

RANKED_EVENTS = {"collegemsg": 9000, "enron": 6000, "eu-core": 5000, "wikinews": 1000, "mathoverflow": 1000}


@functools.cache
def fitted(model, name, ties):
    """A MAP fit to the first 70% of a log, the last 15%, and the log."""
    network = LOGS[name]() if ties else LOGS[name]().drop_simultaneous()
    train, _, test = network.split(0.7, 0.15)
    return gs.fit(model(), train, "map", progress=False), test, network


def paper():
    """AUC in the paper's protocol, on its two data sets."""
    columns = {}
    for name in ("paper-enron", "paper-collegemsg"):
        network = LOGS[name]()
        train, _, test = network.split(0.7, 0.15)
        fits = [gs.fit(model, train, progress=False) for model in (gs.EdgePoisson(), gs.MarkovPWC())]
        columns[name] = gs.evaluate(fits, test, network, score="intensity").table["auc"]
    return pd.DataFrame(columns).round(4)


def dyglib():
    """AP in DyGLib's protocol, mean of 3 seeds. Random negatives use `probability`, and the others `intensity`."""
    runs = {}
    for name in ("collegemsg", "enron"):
        network = LOGS[name]()
        for seed in range(3):
            train, _, test = gs.dyglib_split(network, seed)
            fit = gs.fit(gs.MultiClock(), train, seed=seed, progress=False)
            runs[name, seed] = 100 * gs.evaluate(fit, test, network, "dyglib", seed).table["ap"]
    return pd.DataFrame(runs).T.groupby(level=0).agg(["mean", "std"]).T.unstack().round(2)


def ranking():
    """Mean reciprocal rank among all destinations, on a seeded sample of the test events."""
    rows = {}
    for name, events in RANKED_EVENTS.items():
        table = gs.evaluate(*fitted(gs.MultiClock, name, True), "ranking", max_events=events).table
        rows[name] = table.loc[["MultiClock", "Recency"], ["mrr", "mrr_se"]].stack()
    return pd.DataFrame(rows).T.astype(float).round(4)


def likelihood():
    """Held-out log-likelihood of MultiClock less MarkovPWC's, per event."""
    rows = {}
    for name in ("collegemsg", "enron", "eu-core", "wikinews", "workplace"):
        for form, ties in (("as is", True), ("no ties", False)):
            fit, test, network = fitted(gs.MultiClock, name, ties)
            table = gs.compare([fit, fitted(gs.MarkovPWC, name, ties)[0]], test, network)
            gain = table.loc["MultiClock", "per_event"] - table.loc["MarkovPWC", "per_event"]
            rows[name, form] = {"gain": gain, "se": table["difference_se"].max() / len(test)}
    return pd.DataFrame(rows).T.round(3)


def ablation():
    """On validation data: log-likelihood per event less the default's, and AP with each kind of negatives."""
    clocks = gs.MultiClock().clocks
    models = {"default": gs.MultiClock()}
    models |= {f"no {gone}": gs.MultiClock(clocks=tuple(c for c in clocks if c != gone)) for gone in clocks}
    models["with receiver"] = gs.MultiClock(clocks=(*clocks, "receiver"))
    models |= {"no calendar": gs.MultiClock(calendar=False), "no embeddings": gs.MultiClock(dimensions=0)}
    tables = {}
    for name in ("collegemsg", "enron"):
        train, validation, _ = LOGS[name]().split(0.7, 0.15)
        history = train.append(validation)
        fits = {label: gs.fit(model, train, "map", progress=False) for label, model in models.items()}
        logs = gs.compare(fits, validation, history)["per_event"]
        table = 100 * gs.evaluate(fits, validation, history, "dyglib").table["ap"].unstack(0).loc[list(models)]
        tables[name] = table.round(2).assign(likelihood=(logs - logs["default"]).round(3))
    return pd.concat(tables)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paper, dyglib, ranking, likelihood, ablation)}
    for name in sys.argv[1:] or parts:
        print(f"{parts[name].__doc__}\n{parts[name]().to_string()}\n", flush=True)
