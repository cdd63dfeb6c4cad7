"""The saved fits in `saved/`, and the numbers that they gave when they were saved.

`python tests/saved_fits.py VERSION` writes them. Never run it again for a released format version.
"""

import sys
import warnings
from pathlib import Path

import logs
import numpy as np
import pandas as pd
import pyro.distributions as dist

import pyro_gsurv as gs

FOLDER = Path(__file__).with_name("saved")
KINDS = {"directed": {}, "undirected": {"directed": False}, "bipartite": {"bipartite": True}}
MODELS = {"poisson": gs.EdgePoisson, "markov": gs.MarkovPWC, "multiclock": gs.MultiClock}
GUIDE = {"method": "svi", "refine": False, "draws": 4}
ALL_CLOCKS = ("pair", "sender", "receiver", "broadcast")
PEOPLE = pd.DataFrame(
    {"node": [f"n{i}" for i in range(7)], "age": [20.0, 55, 30, 41, 62, 28, 35], "team": list("aabbcca")}
)
UNSEEN = "n6"  # in the table of covariates, and not in the log


def network(kind, grid=False, loops=False):
    """Three weeks of conversations with messages to two people, as datetimes."""
    frame = logs.conversations()
    if loops:
        frame = pd.concat([frame, frame.iloc[::15].assign(target=lambda rows: rows["source"])])
    if grid:
        frame["time"] = frame["time"].round()
    return gs.TemporalNetwork.from_frame(frame, unit="h", tz="Europe/Paris", tick=None if grid else 0, **KINDS[kind])


def cases(version):
    """Those of a format version, by name: the model, the network, and the options of the fit."""
    covariates = [
        gs.Sender(PEOPLE, "age"),
        gs.Same(PEOPLE, "team"),
        gs.Relation(logs.conversations().iloc[:3, :2], "knows"),
    ]
    found = {}
    for kind in KINDS:
        for name, model in MODELS.items():
            found[f"{name}-{kind}"] = model(dimensions=2), network(kind), GUIDE | {"covariates": covariates}
        loops = kind != "bipartite"
        receivers = [gs.Receiver(PEOPLE, "team")] if kind != "undirected" else []
        model = gs.MultiClock(dimensions=1, clocks=ALL_CLOCKS)
        found[f"all-clocks-{kind}"] = model, network(kind, True, loops), {"method": "map", "covariates": receivers}
    directed = network("directed")
    replacing = gs.MarkovPWC(dimensions=0, features=("volume_long", "pace_short"), replace=True, calendar=True)
    found["replacing"] = replacing, directed, {"method": "map"}
    heavy_tails = {"sociality": dist.StudentT(4.0, 0.0, 1.0), "embedding": dist.Laplace(0.0, 1.0)}
    found["own-priors"] = gs.EdgePoisson(dimensions=1, priors=heavy_tails), directed, GUIDE
    found["refined"] = gs.EdgePoisson(dimensions=1), directed, {"method": "svi", "draws": 20}
    found["nuts"] = gs.EdgePoisson(dimensions=0), directed, {"method": "nuts", "chains": 2, "warmup": 20, "draws": 10}
    found["own-program"] = logs.replies, directed, GUIDE
    if version < 5:
        return found
    if version > 5:
        return marked_cases(covariates)
    # Format 5 has these parts just as format 4 does, so only one of its fits of them is kept.
    return {"all-clocks-directed": found["all-clocks-directed"]} | current_cases(covariates)


def current_cases(covariates):
    moves = pd.concat([PEOPLE, PEOPLE.head(2).assign(team="c", time="1970-01-10")])
    changing = [gs.Same(moves, "team"), gs.Period("late", "1970-01-12"), covariates[0]]
    formula = "log1p(inertia(half_life='2D')) + log1p(degree(window='1D')) + same(team)"
    found = {}
    for kind in KINDS:
        options = GUIDE | {"covariates": changing}
        found[f"rem-{kind}"] = gs.REM(f"{formula} + late"), network(kind), options
        found[f"dynam-{kind}"] = gs.DyNAM("sender(age) + late", formula), network(kind, True), options
        found[f"next-contact-{kind}"] = gs.NextContact(), network(kind), options
    found["changing"] = gs.MultiClock(dimensions=1), network("directed"), {"method": "map", "covariates": changing}
    return found


def marked_cases(covariates):
    """With types, durations, weights, unwatched time and an absence."""
    frame, rng = logs.conversations(), np.random.default_rng(0)
    frame = frame[~frame["time"].between(200, 250)]
    frame = frame.assign(type=rng.choice(["call", "text"], len(frame)), weight=rng.integers(1, 5, len(frame)))
    frame["length"] = rng.exponential(0.001, len(frame))
    stays = pd.DataFrame({"node": "n0", "entry": [None, 260], "exit": [190, None]})
    frame = frame[~(frame["time"].between(190, 260) & (frame[["source", "target"]] == "n0").any(axis=1))]
    marks = {"type": "type", "duration": "length", "weight": "weight", "presence": stays, "unit": "h", "tick": 0}
    networks = {
        kind: gs.TemporalNetwork.from_frame(frame, observed=[(0, 200), (250, 520)], **marks, **options)
        for kind, options in KINDS.items()
        if kind != "bipartite"
    }
    formula = "log1p(inertia(type='call')) + log1p(degree(count='weights', window='1D'))"
    models = {"multiclock": gs.MultiClock(dimensions=1), "rem": gs.REM(formula), "next-contact": gs.NextContact()}
    options = {"method": "map", "covariates": covariates[1:2]}
    found = {f"marked-{name}": (model, networks["directed"], options) for name, model in models.items()}
    runs = network("undirected", grid=True).merge_runs(durations=True)
    return found | {
        "marked-markov": (gs.MarkovPWC(dimensions=1), networks["undirected"], GUIDE),
        "runs": (gs.MultiClock(dimensions=1), runs, options),
    }


def results(fit):
    """What must never change, as arrays by name."""
    log = fit.network
    queries = log.to_frame().iloc[::4]
    queries = pd.concat([queries, queries.assign(time=queries["time"] + (log.end - log.start))])
    if fit.diagnostics.method == "map":  # with several draws, an unseen node's parameters are random
        queries = pd.concat([queries, queries.tail(1).assign(source=UNSEEN), queries.tail(1).assign(target=UNSEEN)])
    summary = fit.summary(nodes=True)
    found = {
        "scores": fit.score(queries).iloc[:, 3:].select_dtypes(float),
        "log_likelihood": fit.log_likelihood(),
        "late_log_likelihood": fit.log_likelihood(log.split(0.6)[1]),
        "summary": summary,
        "summary_rows": summary.index.tolist(),
        "summary_columns": summary.columns.tolist(),
        "shares": fit.shares(),
        "terms": fit.shares().index.tolist(),
        "hazard_ratios": fit.hazard_ratios()["ratio"].astype(float),
        "residuals": fit.residuals().values,
        "sites": list(fit.draws),
    }
    return {name: np.asarray(value) for name, value in found.items()} | {f"draws {k}": x for k, x in fit.draws.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", gs.ConvergenceWarning)
    folder = FOLDER / f"format-{sys.argv[1]}"
    folder.mkdir(parents=True)
    for name, (model, log, options) in cases(int(sys.argv[1])).items():
        fit = gs.fit(model, log, progress=False, **options)
        fit.save(folder / f"{name}.gsurv")
        np.savez_compressed(folder / f"{name}.npz", **results(fit))
