"""Coverage of SVI's 90% intervals on networks simulated from the model's own prior.

python benchmarks/calibration.py --networks 200
python benchmarks/calibration.py --networks 20 --nodes 300
"""

import argparse
import time
import warnings

import joblib
import numpy as np
import pandas as pd

import pyro_gsurv as gs

QUERIES = 100


def fixed_context(nodes):
    """Set by hand, so that nothing depends on the simulated events. A typical network has about 40 events per node."""
    features = {
        "source_degree_medium": gs.Feature("source_degree", 20.0, cap=12.0, center=1.4, scale=0.5),
        "target_degree_medium": gs.Feature("target_degree", 20.0, cap=12.0, center=1.4, scale=0.5),
        "volume_medium": gs.Feature("volume", 100.0, cap=6.0, center=1.0, scale=0.4),
        "common_neighbours_medium": gs.Feature("common_neighbours", 100.0, cap=8.0, center=0.8, scale=0.6),
    }
    rate = 90 / (nodes - 1) / 1000
    return gs.Context(
        gs.RiskSet.of(nodes),
        1000.0,
        features=features,
        cuts=(0.1, 1.0, 10.0, 100.0),
        new_dyad_rate=rate,
        max_events=200 * nodes,
    )


def draw_network(context, rng, least):
    """Parameters from the prior, and a whole network of at least this many events from them.

    Selecting on the events alone leaves a correct posterior calibrated.
    """
    model = gs.MarkovPWC()
    empty = gs.from_parameters(model, context).network
    while True:
        prior = gs.fit(model, empty, "prior", int(rng.integers(2**31)), context=context, draws=2)
        truth = gs.from_parameters(model, context, {name: x[0] for name, x in prior.draws.items()}, progress=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gs.CapWarning)
            (network,) = truth.simulate(seed=int(rng.integers(2**31)))
        if not network.capped and len(network) >= least:
            return truth, network


def one(seed, nodes, options):
    warnings.simplefilter("ignore", gs.ConvergenceWarning)  # counted below
    model, context, rng = gs.MarkovPWC(), fixed_context(nodes), np.random.default_rng(seed)
    truth, network = draw_network(context, rng, least=nodes)
    began = time.perf_counter()
    fit = gs.fit(model, network, seed=seed, context=context, progress=False, **options)
    row = {"events": len(network), "seconds": time.perf_counter() - began, "converged": fit.converged}
    table = fit.summary().filter(like="coefficients", axis=0)
    true = truth.draws["coefficients"].ravel()
    row["coefficients"] = ((table["low"] <= true) & (true <= table["high"])).mean()
    dyads = pd.DataFrame([(u, v) for u in range(nodes) for v in range(nodes) if u != v], columns=["source", "target"])
    first = network.to_frame().groupby(["source", "target"])["time"].min().rename("first").reset_index()
    dyads = dyads.assign(time=rng.uniform(500, 1000, len(dyads))).merge(first, how="left")
    for name, rows in (
        ("with history", dyads["first"] < dyads["time"]),
        ("without", ~(dyads["first"] < dyads["time"])),
    ):
        if rows.any():
            queries = dyads[rows].sample(min(QUERIES, rows.sum()), random_state=rng)
            scores, true = (
                fit.score(queries, kind="intensity"),
                truth.score(queries, network, kind="intensity")["intensity"],
            )
            row[name] = ((scores["intensity_low"] <= true) & (true <= scores["intensity_high"])).mean()
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--networks", type=int, default=200)
    parser.add_argument("--nodes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--no-refine", action="store_true", help="the guide alone, without HMC")
    args = parser.parse_args()
    options = {"refine": False} if args.no_refine else {}
    jobs = (joblib.delayed(one)(args.seed + i, args.nodes, options) for i in range(args.networks))
    rows = pd.DataFrame(joblib.Parallel(args.jobs)(jobs))
    print(f"{len(rows)} networks of {args.nodes} nodes; median {rows['events'].median():.0f} events", end="")
    print(f" and {rows['seconds'].median():.1f} s a fit; {rows['converged'].sum()} converged")
    coverage = 100 * rows[["coefficients", "with history", "without"]]
    print(pd.DataFrame({"coverage %": coverage.mean(), "standard error": coverage.sem()}).round(1))


if __name__ == "__main__":
    main()
