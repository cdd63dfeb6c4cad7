"""Time and peak memory of each stage, beside the baselines. Run it on an idle machine.

python benchmarks/speed.py [--large] [--plot FILE]

Each group runs in a process of its own, after a small job has loaded the compiled code. `--large` adds MathOverflow and
10 million simulated events.
"""

import argparse
import importlib.util
import os
import signal
import threading
import time
import warnings

import baselines
import joblib
import numpy as np
import scaling
from logs import LOGS

import pyro_gsurv as gs
from pyro_gsurv.inference.log_posterior import LogPosterior
from pyro_gsurv.resources import one_torch_thread

PATIENCE = 30
LARGE = ("mathoverflow", "ten-million")


def show(label, value, unit):
    print(
        f"{label:<62}{value:>12,.{0 if value >= 1000 else 3}f} {unit:<8} peak {scaling.peak_memory() / 1e9:.2f} GB",
        flush=True,
    )


def timed(label, work):
    began = time.perf_counter()
    result = work()
    show(label, time.perf_counter() - began, "s" if getattr(result, "converged", True) else "s (not converged)")
    return result


def warm_up():
    warnings.simplefilter("ignore", gs.ConvergenceWarning)  # shown beside the time instead
    fit = gs.fit(gs.MultiClock(), gs.datasets.load("example").head(300), "map", max_steps=20, progress=False)
    fit.score(fit.simulate(seed=0, max_events=10**5)[0].to_frame())


def collegemsg(model):
    warm_up()
    name, network = type(model).__name__, timed("CollegeMsg: reading", LOGS["collegemsg"])
    data = timed(f"{name}: scales from the data", lambda: gs.prepare(network))
    posterior = timed(f"{name}: history pass", lambda: LogPosterior(model, data))
    with one_torch_thread():
        posterior.gradient(posterior.start)
        timed(f"{name}: one gradient", lambda: posterior.gradient(posterior.start))
    timed(f"{name}: MAP", lambda: gs.fit(model, network, "map", progress=False))
    fit = timed(f"{name}: SVI", lambda: gs.fit(model, network, progress=False))
    timed(f"{name}: 100 replicates", lambda: fit.simulate(100, seed=0))
    with joblib.parallel_config(n_jobs=1):
        began = time.perf_counter()
        events = sum(map(len, fit.simulate(20, seed=0)))
        show(f"{name}: simulation on one core", events / (time.perf_counter() - began), "events/s")
    rng, frame = np.random.default_rng(0), network.to_frame()
    queries = frame.sample(100_000, replace=True, random_state=rng)
    queries.iloc[::2, 1] = rng.choice(network.nodes, 50_000)
    timed(f"{name}: 100,000 intensities with intervals", lambda: fit.score(queries, kind="intensity"))
    timed(f"{name}: the last 9,000 events, with probabilities", lambda: fit.score(frame.tail(9000)))
    if isinstance(model, gs.MarkovPWC):
        show("baseline: Algorithm 1 in NumPy, first 100 events", baselines.algorithm_one(fit, 100), "events/s")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    for label, work in (("fit", lambda: gs.fit(model, network, progress=False)), ("check", lambda: fit.check(n=1000))):
        threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
        began = time.perf_counter()
        try:
            work()
        except KeyboardInterrupt:
            show(f"{name}: Ctrl-C stops a {label} after", time.perf_counter() - began - 2, "s")


def estimators():
    """Each estimate's largest distance from the exact fit, over the hazard coefficients."""
    warm_up()
    network, model = LOGS["collegemsg"](), gs.MarkovPWC()
    exact = {method: gs.fit(model, network, method, draws=1000, progress=False) for method in ("map", "svi")}
    spread = exact["svi"].draws["coefficients"].std(0)
    for method, estimator in (("map", gs.Sampled()), ("svi", gs.Sampled()), ("map", gs.Contrastive())):
        options = {"estimator": estimator, "draws": 1000, "progress": False}
        fit = timed(
            f"MarkovPWC: {method.upper()} with {estimator}", lambda m=method, o=options: gs.fit(model, network, m, **o)
        )
        distance = np.abs(fit.draws["coefficients"].mean(0) - exact[method].draws["coefficients"].mean(0)) / spread
        show("  largest distance from the exact fit's coefficients", distance.max(), "sd")


def small():
    warm_up()
    network = LOGS["top-50"]()
    for model in (gs.MarkovPWC(), gs.MultiClock()):
        timed(
            f"Top 50: {type(model).__name__} by MAP", lambda model=model: gs.fit(model, network, "map", progress=False)
        )


def peers():
    if importlib.util.find_spec("tick"):
        show("baseline: tick, Hawkes in 500 dimensions", baselines.tick_hawkes(), "events/s")
    if importlib.util.find_spec("remflow"):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(PATIENCE)
        try:
            show("baseline: remflow, top 50", baselines.remflow_fit(LOGS["top-50"]()), "s")
        except KeyboardInterrupt:
            show("baseline: remflow, top 50: not done after", PATIENCE, "s")


def ten_million():
    warm_up()
    network = scaling.isolated(scaling.synthetic, *scaling.LARGEST[-1])
    label = f"{len(network):,} events on {len(network.nodes):,} nodes: MultiClock by SVI"
    timed(label, lambda: gs.fit(gs.MultiClock(), network, progress=False))


def mathoverflow():
    warm_up()
    network = timed("MathOverflow: reading", LOGS["mathoverflow"])
    timed("MathOverflow: MultiClock by SVI", lambda: gs.fit(gs.MultiClock(), network, progress=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--plot", help="where to save cost against events and nodes")
    parser.add_argument(
        "--only", nargs="+", help="some of: small markov multiclock estimators peers mathoverflow ten-million scaling"
    )
    args = parser.parse_args()
    groups = {
        "small": (small,),
        "markov": (collegemsg, gs.MarkovPWC()),
        "multiclock": (collegemsg, gs.MultiClock()),
        "estimators": (estimators,),
        "peers": (peers,),
        "mathoverflow": (mathoverflow,),
        "ten-million": (ten_million,),
    }
    for name in args.only or [name for name in (*groups, "scaling") if args.large or name not in LARGE]:
        if name == "scaling":
            scaling.run(args.large, args.plot)
        else:
            scaling.isolated(*groups[name])
