"""Time and peak memory of a MarkovPWC fit by MAP on simulated networks of growing size. `speed.py` runs it."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import psutil

import pyro_gsurv as gs
from pyro_gsurv import style

SIZES = [(1_000, 10_000), (1_000, 100_000), (10_000, 100_000), (10_000, 1_000_000)]
LARGEST = [(100_000, 1_000_000), (100_000, 10_000_000)]


def synthetic(nodes, events):
    """About a third of the events come from the base rate, and the rest are repeats."""
    rng, cuts = np.random.default_rng(0), (0.01, 0.1, 1.0, 10.0, 100.0)
    features = {"volume": gs.Feature("volume", 10.0, cap=5.0, center=0.7)}
    context = gs.Context(gs.RiskSet.of(nodes), 1000.0, features=features, max_events=2 * events)
    sociality, position = rng.normal(0, 0.8, nodes), rng.normal(0, 1, (nodes, 2))
    offset = np.log(0.36 * events / 1000 / np.exp(sociality).sum() ** 2 / 0.243) / 2
    hazard = gs.PiecewiseConstant(cuts, np.c_[np.log([15, 2.5, 0.25, 0.02, 0.002, 0.0001]), np.full(6, 0.3)])
    terms = [gs.LatentRate(offset, sociality, position), gs.DyadClock(hazard, ["volume"])]
    return gs.from_parameters(terms, context, progress=False).simulate(seed=0)[0].head(events)


def measure(network):
    gs.fit(gs.MarkovPWC(), gs.datasets.load("example"), "map", progress=False)  # loads the compiled code
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    fit = gs.fit(gs.MarkovPWC(), network, "map", progress=False)
    seconds, peak = time.perf_counter() - began, peak_memory()
    return {
        "nodes": len(network.nodes),
        "events": len(network),
        "seconds": seconds,
        "peak GB": peak / 1e9,
        "added GB": (peak - before) / 1e9,
        "steps": fit.diagnostics.steps,
        "converged": fit.converged,
        "likelihood": fit.diagnostics.likelihood.split()[0],
    }


def peak_memory():
    """Of this process, in bytes, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def isolated(function, *arguments):
    """Run in a new process, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def plot(table, path):
    figure, panels = style.panels(4, columns=2)
    for panel, (y, x, by) in zip(
        panels,
        [(y, *axes) for y in ("seconds", "peak GB") for axes in (("events", "nodes"), ("nodes", "events"))],
        strict=True,
    ):
        for colour, (size, rows) in zip(style.COLOURS, table.groupby(by), strict=False):
            panel.loglog(rows[x], rows[y], "o-", color=colour, label=f"{size:,} {by}")
        panel.set(xlabel=x, ylabel=y)
        panel.legend(frameon=False, fontsize="x-small")
    figure.savefig(path, dpi=100)


def run(largest, path):
    rows = []
    for size in SIZES + LARGEST * largest:
        rows.append(isolated(measure, isolated(synthetic, *size)))
        print(rows[-1], flush=True)
    table = pd.DataFrame(rows)
    print(table.round(2).to_string(index=False))
    if path:
        plot(table, path)
