"""The formula models, `REM` and `DyNAM`.

python benchmarks/formulas.py [speed] [coverage] [labels] [sampling]     (all, if none is named)
"""

import resource
import sys
import time
import warnings

import joblib
import numpy as np
import pandas as pd
from logs import LOGS, top_nodes

import pyro_gsurv as gs

CLASSIC = "inertia + reciprocity + transitivity"
LOGGED = "log1p(inertia) + log1p(reciprocity) + log1p(transitivity)"
NETWORKS, NODES, EVENTS = 60, 25, 1500
LABEL_FITS, LABELS_PER_FIT = 5, 4  # of each kind
SEEDS = 5


def fitted(model, network, *arguments, **options):
    return gs.fit(model, network, *arguments, progress=False, **options)


def _each(function, jobs):
    return joblib.Parallel(-1)(joblib.delayed(function)(*job) for job in jobs)


def speed():
    """Seconds for a fit by MAP, once compiled, and the peak memory so far. On the 50 nodes it is the median of 5."""
    rows = {}
    fitted(gs.REM(CLASSIC), gs.datasets.load("example"), "map")
    models = {
        "REM": gs.REM(CLASSIC),
        "REM without random effects": gs.REM(CLASSIC, random=()),
        "REM, logged": gs.REM(LOGGED),
        "DyNAM, logged": gs.DyNAM(choice=LOGGED),
    }
    for name, repeats in (("top-50", 5), ("collegemsg", 1)):
        network = LOGS[name]()
        for label, model in models.items():
            seconds = []
            for _ in range(repeats):
                began = time.perf_counter()
                fit = fitted(model, network, "map")
                seconds.append(time.perf_counter() - began)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            row = {"seconds": np.median(seconds), "peak GB": peak, "likelihood": fit.diagnostics.likelihood}
            rows[name, label] = row | {"converged": fit.converged}
    return pd.DataFrame(rows).T


def _planted(kind, seed):
    rng = np.random.default_rng(seed)
    people = pd.DataFrame({"node": range(NODES), "team": rng.integers(3, size=NODES), "age": rng.normal(size=NODES)})
    covariates = [gs.Same(people, "team"), gs.Sender(people, "age"), gs.Receiver(people, "age")]
    dyadic = (
        "log1p(inertia) + recency(half_life=0.02) + reciprocity(window=0.05, count='partners') + log1p(transitivity)"
    )
    dyadic += " + same(team) + receiver(age)"
    effects = rng.normal([0.2, 0.3, 1.0, 1.0, 0.1, 0.5, -0.3], 0.1)
    model = gs.REM(f"sender(age) + {dyadic}") if kind == "REM" else gs.DyNAM("sender(age)", dyadic)
    intercept = np.log(EVENTS / NODES / (4 * NODES if kind == "REM" else 1))
    values = {"intercept": intercept, "effects": effects} | {
        site: rng.normal(0, 0.4, NODES) for site in ("sociality", "receptivity")
    }
    risk = gs.RiskSet.of(NODES)
    context = gs.Context(risk, 1.0, covariates=[x for one in covariates for x in one.columns(risk)])
    (network,) = gs.from_parameters(model, context, values, progress=False).simulate(seed=seed)
    table = fitted(model, network, seed=seed, covariates=covariates).effects()
    truth = np.r_[intercept, effects]
    return table.assign(model=kind, events=len(network), covered=(table["low"] < truth) & (truth < table["high"]))


def coverage():
    """How often 90% intervals cover planted effects, on networks whose nodes have random effects."""
    table = pd.concat(_each(_planted, [(kind, seed) for kind in ("REM", "DyNAM") for seed in range(NETWORKS)]))
    covered = table.pivot_table("covered", "effect", "model", sort=False, margins=True).astype(float).round(3)
    return pd.concat([covered, table.groupby("model")["events"].median().to_frame("median events").T])


def _shuffled(kind, seed):
    network, rng = LOGS["enron"](), np.random.default_rng(seed)
    people, terms, covariates = pd.DataFrame({"node": network.nodes}), {}, []
    for covariate in (gs.Sender, gs.Receiver, gs.Same):
        terms[covariate] = ""
        for number in range(LABELS_PER_FIT):
            people[name := f"{covariate.__name__.lower()}{number}"] = rng.choice(["a", "b"], len(people))
            covariates.append(covariate(people, name))
            terms[covariate] += f" + {covariates[-1].name}"
    dyadic = LOGGED + terms[gs.Receiver] + terms[gs.Same]
    model = gs.REM(dyadic + terms[gs.Sender]) if kind == "REM" else gs.DyNAM("1" + terms[gs.Sender], dyadic)
    table = fitted(model, network, seed=seed, covariates=covariates).effects()
    table = table[table["effect"].str.match("sender|receiver|same")]
    return table.assign(model=kind, kind=table["effect"].str.partition("(")[0], z=table["mean"] / table["sd"])


def labels():
    """On Enron, beside inertia, reciprocity and transitivity: how often a shuffled label's 90% interval excludes 0."""
    table = pd.concat(_each(_shuffled, [(kind, seed) for seed in range(LABEL_FITS) for kind in ("REM", "DyNAM")]))
    table["excludes"] = (table["low"] > 0) | (table["high"] < 0)
    measures = {"labels": ("z", "size"), "excludes": ("excludes", "mean"), "sd of z": ("z", "std")}
    both = pd.concat([table, table.assign(kind="all")])
    return both.groupby(["model", "kind"]).agg(**measures).round(3)


def _sampled(model, nodes, width):
    network = top_nodes(LOGS["collegemsg"](), nodes)
    exact = fitted(model, network, estimator="exact").effects()
    mode = fitted(model, network, "map", estimator="exact").effects()["mean"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gs.ConvergenceWarning)
        fits = [fitted(model, network, "map", seed, estimator=gs.Sampled(width)) for seed in range(SEEDS)]
    gaps = [((fit.effects()["mean"] - mode).abs() / exact["sd"]).max() for fit in fits]
    row = {"model": type(model).__name__, "nodes": nodes, "width": width, "random": bool(model.random)}
    return row | {"largest gap": max(gaps), "warned": sum(not fit.converged for fit in fits)}


def sampling():
    """On CollegeMsg's busiest nodes: the gap between sampled and exact modes, in standard deviations, over 5 seeds."""
    popular = f"{LOGGED} + log1p(in_degree(count='partners'))"
    jobs = [
        (gs.DyNAM(choice=popular, random=()), 400, 128),
        (gs.REM(LOGGED), 1000, 256),
        (gs.DyNAM(choice=popular), 150, 32),
        (gs.REM(popular), 150, 32),
    ]
    return pd.DataFrame(_each(_sampled, jobs)).round(2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, coverage, labels, sampling)}
    for name in sys.argv[1:] or parts:
        print(f"{parts[name].__doc__}\n{parts[name]().to_string()}\n", flush=True)
