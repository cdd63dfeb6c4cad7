"""Every public call, timed on one log with one model, in whichever version of the package is on the path.

`beside_release.py` runs this in a process of its own. The calls follow each other on one fit, as a user's would.
"""

import io
import json
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from logs import LOGS

import pyro_gsurv as gs

FORMULA = "log1p(inertia) + log1p(reciprocity) + log1p(transitivity)"
MODELS = {
    "MultiClock": lambda: gs.MultiClock(),
    "MarkovPWC": lambda: gs.MarkovPWC(),
    "EdgePoisson": lambda: gs.EdgePoisson(),
    "REM": lambda: gs.REM(FORMULA),
    "DyNAM": lambda: gs.DyNAM("", FORMULA),
    "NextContact": lambda: gs.NextContact(),
}
NOT_WORK = {"context", "draws", "guide", "converged", "describe", "progress", "name", "model"}  # members of a fit


class Impatient(KeyboardInterrupt):
    """Stops a call as Ctrl-C would."""


def of_a_log(network, train, test, folder):
    """The calls that need no fit."""
    frame, path = network.to_frame()[["source", "target", "time"]], folder / "log.csv"
    frame.to_csv(path, index=False)
    kind = {"directed": network.directed, "bipartite": network.bipartite}
    return {
        "read_events": lambda: gs.read_events(path, **kind),
        "from_frame": lambda: gs.TemporalNetwork.from_frame(frame, **kind),
        "to_frame": network.to_frame,
        "split": lambda: network.split(0.85),
        "append": lambda: train.append(test),
        "merge_runs": network.merge_runs,
        "prepare": lambda: gs.prepare(network),
        "burstiness": lambda: gs.burstiness(network),
        "spells": lambda: gs.spells(network, "dyad", ["volume_long"]),
        "statistics_at": lambda: gs.statistics_at(network, "inertia + transitivity"),
        "dyglib_split": lambda: gs.dyglib_split(network),
    }


def of_a_fit(fit, network, test, folder):
    """By the method's name, and after a comma what is asked of it. The queries grow with the log."""
    rng, events = np.random.default_rng(0), test.to_frame()
    many = network.to_frame().assign(target=lambda frame: rng.permutation(frame["target"].to_numpy()))
    horizon, last = (test.end - test.start) / 10, events.tail(100)
    soon = network.between(start=test.start, end=test.start + horizon)

    def drawn(name):
        return lambda: getattr(fit, name)().savefig(io.BytesIO(), format="png")

    tables = [
        "summary",
        "effects",
        "hazards",
        "hazard_ratios",
        "shares",
        "embeddings",
        "strengths",
        "activities",
        "calendar",
    ]
    return {
        "score, held-out events": lambda: fit.score(events, network),
        "score, an intensity per event": lambda: fit.score(many, network, kind="intensity"),
        "score, 10 rows": lambda: fit.score(events.tail(10), network),
        "destination_scores": lambda: list(fit.destination_scores(last["source"], last["time"], network)),
        "top_links": lambda: fit.top_links(10, history=network),
        "log_likelihood": lambda: fit.log_likelihood(test, network),
        "compare": lambda: gs.compare({"one": fit}, test, history=network),
        "evaluate": lambda: gs.evaluate(fit, test, network, score="intensity"),
        "residuals": lambda: fit.residuals(test, network),
        "explain": lambda: fit.explain(test, network),
        "simulate, 10": lambda: fit.simulate(10, 0),
        "check, 20": lambda: fit.check("all", 20),
        "forecast, 100": lambda: fit.forecast(horizon, simulations=100),
        "anomalies, 50": lambda: fit.anomalies(soon, n=50),
        "survival, 10": lambda: fit.survival(horizon, n=10),
        **{name: lambda name=name: getattr(fit, name)() for name in tables},
        "effects_table": lambda: fit.effects_table("latex"),
        **{name: drawn(name) for name in vars(gs.Fit) if name.startswith("plot_")},
        "to_arviz": lambda: fit.to_arviz(["posterior"]),
        "save": lambda: fit.save(folder / "fit.gsurv"),
        "load": lambda: gs.load(folder / "fit.gsurv"),
        "update": lambda: fit.update(network),
    }


def _wait_until_idle():
    """Threads finish the job that they are on, which would slow the next call."""
    busy = 1.0
    while busy > 0.1:
        began = time.process_time()
        time.sleep(0.5)
        busy = time.process_time() - began


def timed(work, patience):
    """The seconds and the result. They are infinite past the `patience`, and NaN if the call is refused or absent."""

    def stop(*_):
        raise Impatient

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(patience)
    began = time.perf_counter()
    try:
        result = work()
        return time.perf_counter() - began, result
    except Impatient:
        _wait_until_idle()
        return np.inf, None
    except (AttributeError, TypeError, ValueError, MemoryError, RuntimeError) as error:
        print(f"  {type(error).__name__}: {str(error)[:100]}", file=sys.stderr)
        return np.nan, None
    finally:
        signal.alarm(0)


def measure(network, model, patience, folder):
    """Seconds by call. Without a model, those of the log's own calls."""
    train, test = network.split(0.85)
    if model not in MODELS:
        return {name: timed(call, patience)[0] for name, call in of_a_log(network, train, test, folder).items()}
    if not hasattr(gs, model):
        return {}
    seconds = {"fit, MAP": timed(lambda: gs.fit(MODELS[model](), train, "map", progress=False), 5 * patience)[0]}
    seconds["fit"], fit = timed(lambda: gs.fit(MODELS[model](), train, progress=False), 10 * patience)
    if fit is None:
        return seconds
    calls = of_a_fit(fit, network, test, folder)
    methods = {name for name in vars(gs.Fit) if not name.startswith("_")}
    if untimed := methods - NOT_WORK - {name.split(",")[0] for name in calls}:
        print(f"  Not timed: {', '.join(untimed)}", file=sys.stderr)
    return seconds | {name: timed(call, patience)[0] for name, call in calls.items()}


def warm_up(model):
    """Loads the compiled code and the libraries."""
    import arviz  # noqa: F401
    import scipy.stats  # noqa: F401

    small = gs.datasets.load("example").head(200)
    program = MODELS[model]() if model in MODELS and hasattr(gs, model) else gs.MultiClock()
    fit = gs.fit(program, small, "map", max_steps=5, progress=False)
    fit.score(small.to_frame())
    fit.check(n=1, max_events=300).plot().savefig(io.BytesIO(), format="png")


def simulation_rate(network):
    """MultiClock's events per second on one core, in as many replicates as a check takes."""
    fit = gs.fit(gs.MultiClock(), network, progress=False)
    with joblib.parallel_config(n_jobs=1):
        began = time.perf_counter()
        events = sum(map(len, fit.simulate(100, 0)))
        return {"events per second": events / (time.perf_counter() - began)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    log, model, patience = sys.argv[1:]
    warm_up(model)
    network = LOGS[log]() if log in LOGS else gs.TemporalNetwork.from_frame(pd.read_parquet(log))
    with tempfile.TemporaryDirectory() as folder:
        found = simulation_rate(network) if model == "rate" else measure(network, model, int(patience), Path(folder))
    print(json.dumps(found))
