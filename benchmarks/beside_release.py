"""Commands and calls beside the release, and how the calls grow. Run it on an idle machine, in a clone.

python beside_release.py processes [--rounds 3]    whole processes: the commands, and a fit of the example
python beside_release.py simulation [--rounds 3]   MultiClock's events per second
python beside_release.py calls [--logs example collegemsg texts] [--models none MultiClock ...]
python beside_release.py growth [--models ...]     the calls, with ten times the events and nodes

The two versions take turns, each in a process of its own, and a figure is the median over rounds. The model `none`
stands for the calls that need no fit. A call that outlasts `--patience` shows as inf, and one that is refused as NaN.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import pandas as pd
from calls import MODELS
from scaling import synthetic

HERE = Path(__file__).resolve().parent
RELEASE = "10b7102"
SIZES = {"small": (1_000, 10_000), "large": (10_000, 100_000)}  # nodes and events
EXAMPLE_FIT = "import pyro_gsurv as gs; gs.fit(gs.MultiClock(), gs.datasets.load('example'), progress=False)"


def python(version, *arguments, folder=None, **variables):
    environment = os.environ | {"PYTHONPATH": str(version)} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, cwd=folder, check=True, stdout=subprocess.PIPE).stdout


def _processes(version):
    """Seconds of each job. The first finds nothing compiled, and the others find what it left."""
    module = tomllib.loads((version / "pyproject.toml").read_text())["project"]["scripts"]["gsurv"].split(":")[0]
    gsurv = "-c", f"import sys; from {module} import main; sys.exit(main())"
    log, saved = Path(os.environ["GSURV_DATA"]).resolve() / "CollegeMsg.txt.gz", "cold/fit.gsurv"
    jobs = {
        "gsurv demo, with nothing compiled": (*gsurv, "demo", "--quiet", "--out", "cold"),
        "gsurv --help": (*gsurv, "--help"),
        "a default fit of the example": ("-c", EXAMPLE_FIT),
        "gsurv fit, on CollegeMsg": (*gsurv, "fit", log, "--quiet", "--out", "large"),
        "gsurv report": (*gsurv, "report", saved, "--quiet", "--out", "again"),
        "gsurv score": (*gsurv, "score", saved, "--quiet"),
        "gsurv simulate": (*gsurv, "simulate", saved, "--quiet", "--out", "events.parquet"),
        "gsurv check": (*gsurv, "check", saved, "--quiet"),
    }
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs.items():
            began = time.perf_counter()
            python(version, *job, folder=folder, NUMBA_CACHE_DIR=folder)
            seconds[name] = time.perf_counter() - began
    return seconds


def _calls(version, log, model, patience):
    return json.loads(python(version, HERE / "calls.py", log, model, patience))


def show(title, rounds, cases, measure):
    """The median of ``measure(case)`` for the two `cases`, and the second's over the first's."""
    runs = pd.concat(
        {(name, i): pd.Series(measure(case), dtype=float) for i in range(rounds) for name, case in cases.items()}
    )
    table = runs.groupby(level=[2, 0], sort=False).median().unstack(sort=False).reindex(columns=list(cases))
    table["ratio"] = table.iloc[:, 1] / table.iloc[:, 0]
    print(f"\n{title}\n{table.dropna(how='all').round(2).to_string()}", flush=True)
    if rounds > 1:
        print(runs.unstack([0, 1], sort=False).round(2).to_string(), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["processes", "simulation", "calls", "growth"])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--logs", nargs="+", default=["example", "collegemsg", "texts"])
    parser.add_argument("--models", nargs="+", default=["none", *MODELS])
    parser.add_argument("--patience", type=int, default=30, help="seconds for a call; a fit gets ten times as long")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = subprocess.run(["git", "archive", RELEASE], cwd=HERE.parent, check=True, capture_output=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
        versions = {"release": folder, "now": HERE.parent}
        if args.part == "processes":
            show("Seconds", args.rounds, versions, _processes)
        elif args.part == "simulation":
            for log in args.logs:
                show(log, args.rounds, versions, lambda one, log=log: _calls(one, log, "rate", 0))
        elif args.part == "calls":
            for job in ((log, model, args.patience) for log in args.logs for model in args.models):
                show(job[:2], args.rounds, versions, lambda one, job=job: _calls(one, *job))
        else:
            logs = {size: folder / f"{size}.parquet" for size in SIZES}
            for size, path in logs.items():
                synthetic(*SIZES[size]).to_frame().to_parquet(path)
            for model in args.models:
                show(model, args.rounds, logs, lambda log, model=model: _calls(HERE.parent, log, model, args.patience))


if __name__ == "__main__":
    main()
