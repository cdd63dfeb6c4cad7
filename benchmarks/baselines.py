"""What the speed benchmark is measured against."""

import time

import numpy as np
import pandas as pd
import torch


def algorithm_one(fit, events):
    """Events per second of the paper's Algorithm 1 in NumPy, for a fitted MarkovPWC: every step visits every dyad."""
    context, intensity, rng = fit.context, fit.posterior.intensity(0), np.random.default_rng(0)
    n, (rate, term) = len(context.risk), intensity.terms
    base = rate.rates(context, *np.divmod(np.arange(n * n), n)).numpy() * (1 - np.eye(n).ravel())
    features, cuts = [context.features[name] for name in term.features], np.array(term.hazard.cuts)
    last, volume, degree = np.full((n, n), -np.inf), np.zeros((n, n)), np.zeros(n)
    live, rates = np.empty(0, int), np.empty((0, len(cuts) + 1))
    now, previous, done, life, began = 0.0, 0.0, 0, features[0].half_life, time.perf_counter()

    def pieces():
        return np.searchsorted(cuts, now - last.flat[live])

    while done < events:
        bound = base.sum() + np.where(np.arange(len(cuts) + 1) >= pieces()[:, None], rates, 0).max(1).sum()
        now += rng.exponential(1 / bound)
        current = base.copy()
        current[live] += rates[np.arange(len(live)), pieces()]
        if rng.random() * bound <= current.sum():
            dyad = rng.choice(n * n, p=current / current.sum())
            u, v = divmod(dyad, n)
            degree *= 0.5 ** ((now - previous) / life)
            degree[[u, v]] += 1
            volume[u, v] = volume[u, v] * 0.5 ** ((now - last[u, v]) / life) + 1
            last[u, v], previous, done = now, now, done + 1
            of_u, of_v = np.maximum(last[u], last[:, u]), np.maximum(last[v], last[:, v])
            common = 0.5 ** ((now - np.maximum(of_u, of_v)[np.isfinite(of_u + of_v)]) / life)
            raw = degree[u], degree[v], volume[u, v], common.sum()
            x = [(np.log1p(min(value, f.cap)) - f.center) / f.scale for value, f in zip(raw, features, strict=True)]
            row = term.hazard.log_rates(torch.tensor([[1.0, *x]], dtype=torch.float64)).exp().numpy()
            live, rates = np.r_[live[live != dyad], dyad], np.r_[rates[live != dyad], row]
    return events / (time.perf_counter() - began)


def tick_hawkes(dimensions=500, events=2000):
    """Events per second of tick's exponential Hawkes simulator."""
    from tick.hawkes import SimuHawkesExpKernels

    adjacency = np.full((dimensions, dimensions), 0.5 / dimensions)
    simulator = SimuHawkesExpKernels(adjacency, 1.0, np.ones(dimensions), max_jumps=events, seed=0, verbose=False)
    began = time.perf_counter()
    simulator.simulate()
    return simulator.n_total_jumps / (time.perf_counter() - began)


def remflow_fit(network):
    """Seconds for remflow to fit inertia, reciprocity and in-degree to this network."""
    import remflow

    events = pd.DataFrame(
        {"time": (network.time - network.time[0]) / 1e9 + 1, "sender": network.source, "receiver": network.target}
    )
    began = time.perf_counter()
    history = remflow.remify(events)
    remflow.remstimate(
        history, remflow.remstats(history, tie_effects="~ inertia() + reciprocity() + indegreeReceiver()")
    )
    return time.perf_counter() - began
