"""How many rows `fit.anomalies` flags at 1%, and where it ranks 60 events injected on one dyad in an hour.

python anomalies.py [quiet real]

`MultiClock` is fitted to all but the end of a log, and asked about that end.
"""

import sys
import time

import numpy as np
import pandas as pd
from logs import LOGS

import pyro_gsurv as gs

QUIET_LOGS = 20
REAL = {"enron": "7D", "collegemsg": "7D", "texts": "2D"}  # each log's window, after 85% of its events


def with_burst(train, later, rng):
    """On the dyad of a random event of the window, from that event on."""
    frame = later.to_frame()[["source", "target", "time"]]
    event = frame[frame["time"] < later.end - pd.Timedelta("1h")].sample(random_state=rng)
    burst = event.loc[event.index.repeat(60)]
    burst["time"] += pd.to_timedelta(np.arange(1, 61), unit="min")
    grown = train.append(pd.concat([frame, burst]), end=later.end)
    return grown.between(start=later.start), tuple(event.iloc[0, :2])


def measure(train, later, seed):
    fit, row = gs.fit(gs.MultiClock(), train, progress=False), {"events": len(later)}
    for by in ("dyad", "node", "message"):
        began = time.perf_counter()
        table = fit.anomalies(later, by=by)
        row |= {f"{by}s": len(table), f"{by}s flagged": (table["p"] <= 0.01).sum()}
        row |= {"seconds": time.perf_counter() - began}
    grown, dyad = with_burst(train, later, np.random.default_rng(seed))
    table = fit.anomalies(grown)
    rank = table.set_index(["source", "target"]).index.get_loc(dyad)
    return row | {"burst's rank": rank + 1, "burst's p": table["p"].iloc[rank]}


def shares(table):
    flagged = {f"{by}s flagged": table[f"{by}s flagged"] / table[f"{by}s"] for by in ("dyad", "node", "message")}
    return table.assign(**flagged)


def quiet():
    """Logs simulated from a fit of the example, with habits of their own. Each is then fitted anew."""
    simulated = gs.fit(gs.MultiClock(), gs.datasets.load("example"), progress=False).simulate(
        QUIET_LOGS, 0, habits="new"
    )
    table = pd.DataFrame(measure(*log.split(0.8), seed) for seed, log in enumerate(simulated))
    return pd.concat([shares(table.mean().to_frame("pooled").T), shares(table).max().to_frame("worst").T])


def real():
    rows = {}
    for name, length in REAL.items():
        train, rest = LOGS[name]().split(0.85)
        rows[name] = measure(train.without_later_nodes(), rest.between(end=rest.start + pd.Timedelta(length)), 0)
    return shares(pd.DataFrame(rows).T)


if __name__ == "__main__":
    for part in [part for part in (quiet, real) if part.__name__ in sys.argv[1:]] or (quiet, real):
        print(f"\n{part.__name__}\n{part().astype(float).round(4).to_string()}", flush=True)
