"""Odd but honest logs fit, score and simulate with finite results."""

import itertools

import logs
import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs


def odd(name):
    rng, usual = np.random.default_rng(0), logs.conversations(starts=16)
    if name == "no repeats":
        pairs = rng.permutation(list(itertools.combinations(range(8), 2)))
        return pd.DataFrame({"source": pairs[:, 0], "target": pairs[:, 1], "time": rng.uniform(0, 9, len(pairs))})
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(usual["time"] // 25, unit="D")
    return {
        "one dyad": usual.assign(source="a", target="b"),
        "one hub": usual.assign(source="hub"),
        "30 events": usual.head(30),
        "two events": usual.drop_duplicates("time").head(2),
        "daily": usual.assign(time=days),
        "constant covariate": usual,
    }[name]


@pytest.mark.parametrize("model", [gs.EdgePoisson(), gs.MarkovPWC(), gs.MultiClock()], ids=logs.name)
@pytest.mark.parametrize(
    "name", ["no repeats", "one dyad", "one hub", "30 events", "two events", "daily", "constant covariate"]
)
def test_results_are_finite(name, model):
    network = gs.TemporalNetwork.from_frame(odd(name))
    people = pd.DataFrame({"node": network.nodes, "age": 40, "team": "all"})
    covariates = [gs.Sender(people, "age"), gs.Difference(people, "age"), gs.Same(people, "team")]
    fit = logs.fit(model, network, covariates=covariates if "covariate" in name else ())
    scores = fit.score(network.to_frame(), level=None)[["intensity", "probability"]].to_numpy()
    assert np.isfinite(np.log(scores)).all()
    assert np.isfinite(fit.log_likelihood()).all()
    assert np.isfinite(fit.summary()["mean"]).all()
    sizes = [len(replicate) for replicate in fit.simulate(20, seed=0, max_events=20 * len(network))]
    assert 0.3 < np.mean(sizes) / len(network) < 3


@pytest.mark.parametrize("name", ["one dyad", "daily"])
def test_intervals_are_finite(name):
    network = gs.TemporalNetwork.from_frame(odd(name))
    fit = logs.fit(gs.MultiClock(), network, "svi", refine=False, draws=10)
    assert np.isfinite(fit.score(network.to_frame()).filter(regex="_low|_high")).all(axis=None)


@pytest.mark.parametrize("grid", ["min", "h", "D", "whole days"])
def test_rounding_a_log_makes_no_broadcasts(grid):
    frame = gs.datasets.load("example").to_frame()
    rounded = frame["time"].dt.day_of_year if grid == "whole days" else frame["time"].dt.floor(grid)
    network = gs.TemporalNetwork.from_frame(frame.assign(time=rounded))
    fit, forced = (gs.from_parameters(gs.MultiClock(broadcasts=option), network) for option in (False, True))
    assert fit.context.broadcast_share > 0.01 and "too coarse" in repr(fit)
    assert "broadcast" not in fit.shares().index and "broadcast" in forced.shares().index


@pytest.mark.parametrize("grid", ["s", "min", "10min"])
def test_true_broadcasts_survive_a_fine_grid(grid):
    frame = gs.datasets.load("example").to_frame()
    frame = pd.concat([frame, frame.iloc[::3].assign(target="copied")])
    network = gs.TemporalNetwork.from_frame(frame.assign(time=frame["time"].dt.floor(grid)))
    assert "broadcast" in gs.from_parameters(gs.MultiClock(), network).shares().index


def test_a_window_with_one_timestamp_is_refused():
    with pytest.raises(ValueError, match="two or more timestamps"):
        gs.fit(gs.MultiClock(), logs.network().head(1))


def test_nanoseconds_that_floats_would_merge_keep_their_order():
    frame = logs.conversations(ties=False)
    frame["time"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((frame["time"] * 3 * 86_400e9).astype("int64"))
    last = frame.tail(3)
    answers = last.assign(source=last["target"], target=last["source"], time=last["time"] + pd.Timedelta(1, "ns"))
    network = gs.TemporalNetwork.from_frame(pd.concat([frame, answers]))
    fit = logs.fit(logs.replies, network)
    explained = fit.explain()
    assert explained["cause"].iloc[-1] == "reply"
    np.testing.assert_allclose(explained["intensity"], fit.score(network.to_frame())["intensity"], rtol=1e-9)
