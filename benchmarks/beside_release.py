"""Fitting, scoring and simulation, beside the release. Run it on an idle machine, in a clone.

python benchmarks/beside_release.py [--release 10b7102] [--rounds 3] [--only example collegemsg enron]

The two versions take turns, each in a process of its own with its kernels compiled. A figure is the median over rounds,
and each round has another seed. The calls follow each other on one fit, as a user's would.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]


def measure(name, seed):
    """Seconds by model and call, for whichever version of the package is on the path."""
    from logs import LOGS

    import pyro_gsurv as gs

    warnings.simplefilter("ignore")
    small = gs.fit(gs.MultiClock(), gs.datasets.load("example").head(300), "map", max_steps=20, progress=False)
    small.score(small.simulate(seed=0, max_events=10**5)[0].to_frame())
    network = gs.datasets.load(name) if name == "example" else LOGS[name]()
    train, test = network.split(0.85)
    rng = np.random.default_rng(seed)
    many = network.to_frame().sample(100_000, replace=True, random_state=rng)
    many["target"] = rng.permutation(many["target"].to_numpy())
    few = test.to_frame().tail(10)
    seconds = {}

    def timed(label, work, *arguments, **options):
        began = time.perf_counter()
        result = work(*arguments, **options)
        seconds[f"{type(model).__name__}: {label}"] = time.perf_counter() - began
        return result

    for model in (gs.MarkovPWC(), gs.MultiClock()):
        point = timed("MAP", gs.fit, model, train, "map", seed, progress=False)
        fit = timed("default fit", gs.fit, model, train, seed=seed, progress=False)
        timed("the last 15% of events, with probabilities", fit.score, test.to_frame(), network)
        timed("100,000 intensities", fit.score, many, network, kind="intensity")
        timed("top links", fit.top_links, 10, history=network)
        timed("held-out log-likelihood", fit.log_likelihood, test, network)
        timed("20 replicates", fit.simulate, 20, seed)
        for label, one in (("10 scores again", fit), ("10 scores again, by MAP", point)):
            one.score(few, network)
            timed(label, one.score, few.assign(time=network.end), network)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--release", default="10b7102")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=["example", "collegemsg", "enron"])
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure[0], int(args.measure[1]))))
        return
    with tempfile.TemporaryDirectory() as release:
        files = subprocess.run(["git", "archive", args.release], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", release], input=files, check=True)
        for name in args.only:
            rows = []
            for seed in range(args.rounds):
                for version, path in (("release", release), ("now", ROOT)):
                    command = [sys.executable, __file__, "--measure", name, str(seed)]
                    done = subprocess.run(
                        command, env=os.environ | {"PYTHONPATH": str(path)}, check=True, stdout=subprocess.PIPE
                    )
                    rows += [(version, call, seconds) for call, seconds in json.loads(done.stdout).items()]
            times = pd.DataFrame(rows, columns=["version", name, "seconds"])
            table = times.pivot_table("seconds", name, "version", "median", sort=False)
            print(table.assign(ratio=table["now"] / table["release"]).round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
