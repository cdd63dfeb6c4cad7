"""Coverage of MultiClock's default 90% intervals, on networks simulated from its own prior, with three covariates.

python benchmarks/habits_calibration.py --networks 40
python benchmarks/habits_calibration.py --networks 8 --nodes 300
python benchmarks/habits_calibration.py --networks 2 --nodes 3000
"""

import argparse
import warnings

import joblib
import numpy as np
import pandas as pd

import pyro_gsurv as gs

QUERIES = 200
EVENTS_PER_NODE = 40  # in the log that the context is learned from. The prior's networks have about half as many.


def fixed_context(nodes, rng):
    """From a made-up log of short exchanges, so that nothing in it depends on the network that is fitted."""
    starts = nodes * EVENTS_PER_NODE // 2
    source = rng.integers(nodes, size=starts)
    target = (source + rng.geometric(0.1, starts) % (nodes - 1) + 1) % nodes
    exchange = np.repeat(np.arange(starts), rng.geometric(0.5, starts))
    waits = pd.Series(rng.lognormal(-2, 1.5, len(exchange))).groupby(exchange).cumsum()
    ends = np.where(rng.random(len(exchange)) < 0.5, *(np.array([source, target])[::way, exchange] for way in (1, -1)))
    frame = pd.DataFrame({"source": ends[0], "target": ends[1], "time": rng.uniform(0, 1000, starts)[exchange] + waits})
    network = gs.TemporalNetwork.from_frame(frame[frame["time"] < 1000], nodes=range(nodes), start=0, end=1000, tick=0)
    people = pd.DataFrame({"node": range(nodes)} | {name: rng.choice(["a", "b"], nodes) for name in "xyz"})
    return gs.prepare(network, [gs.Sender(people, "x"), gs.Receiver(people, "y"), gs.Same(people, "z")]).context


def draw_network(context, rng):
    """Parameters from the prior, and a whole network from them. Selecting on events keeps calibration."""
    model = gs.MultiClock()
    while True:
        prior = gs.fit(model, context.decode(), "prior", int(rng.integers(2**31)), context=context, draws=2)
        truth = gs.from_parameters(model, context, {name: x[0] for name, x in prior.draws.items()}, progress=False)
        (network,) = truth.simulate(seed=int(rng.integers(2**31)))
        if not network.capped and 10 <= len(network) / len(context.risk) <= 2 * EVENTS_PER_NODE:
            return truth, network


def one(seed, nodes):
    warnings.simplefilter("ignore")  # of caps, and of convergence, which is counted
    rng = np.random.default_rng(seed)
    context = fixed_context(nodes, rng)
    truth, network = draw_network(context, rng)
    fit = gs.fit(gs.MultiClock(), network, seed=seed, context=context, progress=False)
    effects = fit.effects()
    covered = truth.effects()["mean"].between(effects["low"], effects["high"])
    is_covariate = effects["effect"].isin(context.covariate_names())
    row = {"events": len(network), "converged": fit.converged}
    row |= {"features": covered[~is_covariate].mean(), "covariates": covered[is_covariate].mean()}
    known = network.to_frame().sample(QUERIES, replace=True, random_state=rng)
    known["time"] = rng.uniform(known["time"], 1000)
    at_random = known.assign(target=(known["source"] + rng.integers(1, nodes, QUERIES)) % nodes)
    for name, queries in (("dyads with history", known), ("random dyads", at_random)):
        scores, true = fit.score(queries, kind="intensity"), truth.score(queries, network, kind="intensity")
        row[name] = np.mean(true["intensity"].between(scores["intensity_low"], scores["intensity_high"]))
    rejected = [one.check(n=39, seed=seed, network=network).table["p"].item() <= 0.05 for one in (truth, fit)]
    return row | {"burstiness rejects the truth": rejected[0], "burstiness rejects the fit": rejected[1]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--networks", type=int, default=40)
    parser.add_argument("--nodes", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1000)
    args = parser.parse_args()
    rows = pd.DataFrame(
        joblib.Parallel(-1)(joblib.delayed(one)(args.seed + i, args.nodes) for i in range(args.networks))
    )
    print(f"{len(rows)} networks of {args.nodes} nodes; median {rows.pop('events').median():.0f} events")
    print(pd.DataFrame({"%": 100 * rows.mean(), "standard error": 100 * rows.sem()}).round(1))


if __name__ == "__main__":
    main()
