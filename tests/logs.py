"""Small logs and small programs that several test files fit."""

import functools

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch

import pyro_gsurv as gs

MODELS = [gs.EdgePoisson(dimensions=2), gs.MarkovPWC(dimensions=2), gs.MultiClock(dimensions=2)]
SHAPE, RATE = 3.0, 2.0


def name(model):
    return type(model).__name__


def number(value):
    return torch.tensor(value, dtype=torch.float64)


def conversations(seed=0, starts=50, nodes=6, span=500.0, ties=True):
    """A frame of short exchanges. With `ties`, some open with a message to two people."""
    rng, rows = np.random.default_rng(seed), []
    for time in rng.uniform(0, span, starts):
        u, v, w = (f"n{node}" for node in rng.choice(nodes, 3, replace=False))
        rows += [(u, w, time)] * (ties and rng.random() < 0.2)
        for _ in range(rng.geometric(0.4)):
            rows.append((u, v, time))
            (u, v), time = (v, u) if rng.random() < 0.6 else (u, v), time + rng.exponential(2.0)
    return pd.DataFrame(rows, columns=["source", "target", "time"]).sort_values("time", ignore_index=True)


def network(seed=0, **options):
    return gs.TemporalNetwork.from_frame(conversations(seed), **options)


def fit(model, network, method="map", **options):
    return gs.fit(model, network, method, progress=False, **options)


def poisson(data):
    """One rate for all dyads, whose gamma prior is conjugate in continuous time."""
    rate = pyro.sample("rate", dist.Gamma(number(SHAPE), number(RATE)))
    pyro.sample("events", gs.NetworkProcess([gs.ConstantRate(rate)], data.context), obs=data.events)


def replies(data):
    """Nodes differ in activity, and messages draw replies."""
    with data.nodes:
        sociality = pyro.sample("sociality", dist.Normal(number(-2.0), 0.7))
    rates = pyro.sample("rates", dist.Normal(number([[-1.0], [-4.0]]), 1.5).to_event(2))
    terms = [gs.LatentRate(sociality=sociality), gs.PairClock(reply=gs.PiecewiseConstant([1.5], rates))]
    pyro.sample("events", gs.NetworkProcess(terms, data.context), obs=data.events)


@functools.cache
def fitted():
    """An SVI fit of the default model to `network()`, for tests that only read it."""
    return fit(gs.MultiClock(dimensions=2), network(), "svi", refine=False, draws=24)
