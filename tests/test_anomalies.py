"""Anomalies: the scan against a direct search, its tail probabilities on quiet logs, and what it must find."""

import math

import logs
import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs
from pyro_gsurv.results import anomalies

KINDS = ["dyad", "node", "message"]
TRAIN = gs.TemporalNetwork.from_frame(logs.conversations(starts=150, nodes=12), start=0, end=500)


@pytest.fixture(scope="module")
def fit():
    return logs.fit(gs.MultiClock(dimensions=0, calendar=False), TRAIN)


def continued(fit, n=1):
    return fit.simulate(n, 7, history=TRAIN, end=700)


def with_rows(later, **columns):
    frame = pd.concat([later.to_frame().drop(columns="count"), pd.DataFrame(columns)])
    return TRAIN.append(frame, end=700).between(start=500)


@pytest.mark.parametrize("tick", [0, 1])
def test_the_scan_is_a_direct_search(tick):
    rng, size, lengths = np.random.default_rng(0), 300, np.array([1.0, 5.0, 40.0])
    time = rng.integers(40, size=size) * 1.0 if tick else rng.uniform(0, 40, size)
    rows = anomalies.Rows.of(rng.integers(5, size=size), rng.geometric(0.3, size), time, np.zeros(size))

    def deviance(row, length):
        inside = (rows.time > rows.time[row] - length) & (rows.time <= rows.time[row])
        same = rows.key == rows.key[row]
        count, expected = (inside & same & (rows.log == rows.log[row])).sum(), same.sum() / 5 * inside.mean()
        return count * math.log(count / expected) - count + expected if count > expected else 0.0

    direct = np.array([[deviance(row, length) for row in range(size)] for length in lengths])
    direct /= np.maximum(np.quantile(direct[:, rows.log > 0], 0.99, axis=1, keepdims=True), 1)
    np.testing.assert_allclose(anomalies.scan(rows, 5, lengths, 1e-9 * tick).score, direct.max(0), atol=1e-12)


@pytest.mark.parametrize("by", KINDS)
def test_tail_probabilities_are_uniform_on_quiet_logs(fit, by):
    """The same replicates serve each quiet log, to save their time."""
    context = fit._replicated(continued(fit)[0], TRAIN, None)[0]
    simulated = [context.events_of(one)[one.n_past :] for one in continued(fit, 90)]
    tables = [anomalies.anomalies(by, context, events, simulated[30:]) for events in simulated[:30]]
    p = pd.concat(tables)["p"]
    assert (p <= 0.01).mean() <= 0.02 and (p <= 0.3).mean() == pytest.approx(0.3, abs=0.06)
    assert np.mean([table["p_any"].min() <= 0.1 for table in tables]) <= 0.25


def test_a_burst_ranks_first_though_its_own_events_prompt_it(fit):
    later = with_rows(continued(fit)[0], source="n0", target="n1", time=np.linspace(600, 601, 60))
    dyads, nodes, messages = (fit.anomalies(later, by=by, n=40) for by in KINDS)
    first = dyads.iloc[0]
    assert (first["source"], first["target"], first["end"], first["p_any"]) == ("n0", "n1", pytest.approx(601), 1 / 41)
    assert 60 <= first["burst"] <= first["events"] and first["start"] > 595 and first["p"] < 0.001
    assert dyads["events"].sum() == messages["recipients"].sum() == nodes["events"].sum() / 2 == len(later)
    assert set(nodes.head(2)[["node", "role"]].itertuples(index=False)) == {("n0", "source"), ("n1", "target")}
    assert (messages.head(40)["source"] == "n0").all() and messages.head(40)["time"].between(600, 601.1).all()


def test_a_message_to_everyone_ranks_first(fit):
    later = with_rows(continued(fit)[0], source="n0", target=TRAIN.nodes.drop("n0"), time=600.0)
    assert fit.anomalies(later, by="message", n=40).iloc[0, :3].tolist() == ["n0", pytest.approx(600), 11]


def test_the_expected_counts_are_a_poisson_fits():
    frame = logs.conversations(starts=150)
    train, later = gs.TemporalNetwork.from_frame(frame, directed=False).split(0.7)
    poisson = logs.fit(logs.poisson, train)
    per_dyad = poisson.score(frame.head(1))["intensity"].item() * (later.end - later.start)
    nodes = poisson.anomalies(later, by="node")
    assert "role" not in nodes and nodes["expected"].to_numpy() == pytest.approx(5 * per_dyad, rel=0.05)
    assert poisson.anomalies(train.append(frame.head(0), end=900).between(start=800), n=5).empty
    with pytest.raises(ValueError, match="no messages"):
        poisson.anomalies(later, by="message")
    with pytest.raises(RuntimeError, match="max_events"):
        poisson.anomalies(later, max_events=5)
    with pytest.raises(ValueError, match="ordinal"):
        logs.fit(gs.REM("", ordinal=True), TRAIN).anomalies(TRAIN)
