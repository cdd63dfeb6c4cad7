"""`NextContact`: its sums against direct ones, what it learns, and the score `share` of every model."""

import functools

import logs
import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs

PRESENCE = pd.DataFrame({"node": ["late", "gone"], "entry": [250.0, None], "exit": [None, 300.0]})
NETWORKS = {
    "directed": {},
    "undirected": {"directed": False, "self_loops": True},
    "bipartite": {"bipartite": True},
    "coming and going": {"presence": PRESENCE},
    "some pairs": {"pairs": logs.conversations(nodes=40, starts=90)[["source", "target"]].drop_duplicates()},
}


@functools.cache
def network(kind):
    return gs.TemporalNetwork.from_frame(logs.conversations(nodes=40, starts=90), **NETWORKS[kind])


@functools.cache
def fitted(kind):
    return logs.fit(gs.NextContact(), network(kind), "svi", draws=5)


def assert_scores_add_up(fit, times):
    """Draw by draw, `probability` and `share` are intensities over their sums."""
    risk = fit.network.risk
    u, v = np.divmod(np.arange(len(risk) ** 2), len(risk))
    dyads = pd.DataFrame({"source": risk.labels[u], "target": risk.labels[v], "once": risk.directed | (u <= v)})
    queries = dyads[risk.allows(u, v)].merge(pd.DataFrame({"time": times}), how="cross")
    scores = fit.score(queries, kind="all", level=None)
    by_source = scores.groupby(["source", "time"])[["probability", "intensity"]].transform("sum")
    assert by_source["probability"][by_source["intensity"] > 0].to_numpy() == pytest.approx(1, abs=1e-4)
    assert (scores["share"] * queries["once"]).groupby(scores["time"]).sum().to_numpy() == pytest.approx(1, abs=1e-4)
    few = fit.score(queries.iloc[::97], kind="share", level=None)
    assert few["share"].to_numpy() == pytest.approx(scores["share"].iloc[::97].to_numpy(), rel=1e-4)
    if fit.posterior.size == 1:
        totals = (scores["intensity"] * queries["once"]).groupby(scores["time"]).transform("sum")
        assert scores["share"].to_numpy() == pytest.approx((scores["intensity"] / totals).to_numpy(), rel=1e-4)


@pytest.mark.parametrize("kind", NETWORKS)
def test_probabilities_and_shares_are_exact(kind):
    assert_scores_add_up(fitted(kind), [5.0, 200.0, 280.0, 480.0])


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize(
    "model", [*logs.MODELS[1:], gs.REM("log1p(degree) + recency"), gs.DyNAM("degree", "recency")], ids=logs.name
)
def test_every_model_has_shares(model, directed):
    assert_scores_add_up(logs.fit(model, logs.network(directed=directed, self_loops=False)), [5.0, 200.0, 480.0])


def test_the_draws_together_score_as_each_alone():
    fit, queries = fitted("directed"), network("directed").to_frame().tail(30)
    alone = [
        gs.from_parameters(fit.model, fit.context, {name: x[draw] for name, x in fit.draws.items()}).score(
            queries, fit.network, kind="all"
        )
        for draw in range(5)
    ]
    for name in ("intensity", "probability", "share"):
        values = np.array([table[name] for table in alone])
        found = fit.score(queries, kind="all")[[name, f"{name}_low", f"{name}_high"]].to_numpy().T
        assert found == pytest.approx(np.array([values.mean(0), values.min(0), values.max(0)]), rel=1e-4)


@pytest.mark.parametrize(("directed", "tick"), [(True, 0), (False, 1)])
def test_it_conforms(directed, tick):
    frame = logs.conversations(nodes=4).assign(time=lambda rows: rows["time"].round() if tick else rows["time"])
    log = gs.TemporalNetwork.from_frame(frame, directed=directed, tick=tick, unit="h")
    fit = logs.fit(gs.NextContact(), log, covariates=[gs.Period("late", "1970-01-03")])
    contexts = [fit.context.replace(end=20 * fit.context.end)]
    assert gs.conformance(list(fit.posterior.formulas[0].terms), contexts=contexts)["passed"].all()


def test_it_learns_a_dynams_probabilities_and_covers_them():
    model = gs.DyNAM(choice="log1p(inertia) + log1p(reciprocity(half_life=10))", random=())
    truth = gs.from_parameters(model, gs.Context(gs.RiskSet.of(25), 2500.0), {"intercept": -3.2, "effects": [0.7, 2.5]})
    (log,) = truth.simulate(seed=0)
    train, test = log.split(0.8)
    true = truth.score(test.to_frame(), log)["probability"]
    found = logs.fit(gs.NextContact(), train, "svi").score(test.to_frame(), log)
    assert np.corrcoef(np.log(true), np.log(found["probability"]))[0, 1] > 0.95
    assert true.between(found["probability_low"], found["probability_high"]).mean() > 0.8


def test_it_finds_nothing_in_noise():
    rng = np.random.default_rng(0)
    source = rng.integers(20, size=2000)
    frame = pd.DataFrame(
        {"source": source, "target": (source + rng.integers(1, 20, 2000)) % 20, "time": rng.random(2000)}
    )
    train, test = gs.TemporalNetwork.from_frame(frame).split(0.8)
    scores = logs.fit(gs.NextContact(), train).score(test.to_frame(), train.append(test))
    assert np.log(19 * scores["probability"]).mean() == pytest.approx(0, abs=0.05)
    assert np.log(scores["intensity"] * 380 / 2000).mean() == pytest.approx(0, abs=0.1)


def test_a_score_sees_only_earlier_events_and_the_top_links_see_the_last():
    fit, log = fitted("directed"), network("directed")
    queries = log.to_frame().iloc[100:110]
    frame, cut = log.to_frame(), queries["time"].max()
    changed = pd.concat([frame[frame["time"] < cut], frame[frame["time"] >= cut][1::2]])
    with pytest.warns(UserWarning, match="the fit saw"):
        other = fit.score(queries, gs.TemporalNetwork.from_frame(changed, nodes=log.nodes), kind="all")
    pd.testing.assert_frame_equal(other, fit.score(queries, kind="all"), rtol=1e-4)
    assert set(fit.top_links(1).iloc[0, :2]) == set(log.to_frame().iloc[-1, :2])


def test_a_change_of_covariates_is_no_event():
    """One that changes nothing leaves every score as it was."""
    log = network("directed")
    people = pd.DataFrame({"node": log.nodes, "age": np.arange(len(log.nodes)) % 3})
    tables = people, pd.concat([people, people.assign(time=log.end + 20)])
    queries = log.to_frame().tail(5).assign(time=log.end + 20.01)
    fits = (logs.fit(gs.NextContact(), log, covariates=[gs.Receiver(table, "age")]) for table in tables)
    pd.testing.assert_frame_equal(*(fit.score(queries, log, kind="all") for fit in fits), rtol=1e-3)


def test_a_busy_pair_in_a_simulation_is_held_back():
    """Far beyond any count in training, a pair's rate falls as its count rises."""
    fit, log = fitted("directed"), network("directed")
    rates = []
    for size in (200, 2000):
        burst = pd.DataFrame({"source": "n0", "target": "n1", "time": log.end + np.linspace(0.1, 1, size)})
        rates.append(fit.score(burst.tail(1), log.append(burst))["intensity"].item())
    assert rates[1] < rates[0] / 10


def test_seeds_repeat_and_a_program_without_its_networks_says_so():
    again = logs.fit(gs.NextContact(), network("directed"), "svi", draws=5)
    assert all(np.array_equal(again.draws[name], x) for name, x in fitted("directed").draws.items())
    with pytest.raises(ValueError, match=r"gs.prepare\(network, model="):
        gs.NextContact()(gs.prepare(network("directed")))
