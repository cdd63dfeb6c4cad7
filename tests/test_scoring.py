"""Link scores against the reference, and what they may and may not see."""

from dataclasses import replace

import logs
import numpy as np
import pandas as pd
import pytest
import reference as ref
import worlds

import pyro_gsurv as gs
from pyro_gsurv.history import history as compiled_history
from pyro_gsurv.results import scoring

CASES = [
    *worlds.KINDS,
    "directed senders loops calendar covariates",
    "directed senders broadcast",
    "directed senders broadcast loops grid calendar",
    "directed senders smooth custom grid",
    "directed senders replace",
    "directed broadcast presence pairs grid",
    "undirected loops grid presence covariates",
    "bipartite senders broadcast calendar",
    "bipartite senders custom",
    "bipartite pairs presence smooth",
    "directed habit loops calendar",
    "directed habit broadcast grid covariates",
    "undirected habit grid presence calendar",
    "bipartite habit broadcast pairs",
]


def frame(rows):
    return pd.DataFrame(rows, columns=["source", "target", "time"])


def observed(case, **options):
    world = worlds.random_world(*worlds.case(case), **options)
    events = worlds.random_events(world, np.random.default_rng(0), world.start, world.end, 10)
    return world, events, worlds.network(world, events)


def before(world, events, time):
    return ref.Log(world, [event for event in events if event[2] < time])


def assert_scores(world, events, network):
    rng, rows, expected = np.random.default_rng(0), [], []
    for time in (events[0][2], events[len(events) // 2][2], 25 * worlds.TICK, 40 * worlds.TICK):
        log = before(world, events, time)
        for u in world.side(0):
            rates = [log.intensity(u, v, time) for v in world.side(1)]
            rows += [(u, v, time) for v in world.side(1)]
            expected += [(rate, rate / (sum(rates) or 1)) for rate in rates]
    order = rng.permutation(len(rows))
    queries = frame(rows).iloc[order]
    scores = worlds.given(world).score(queries, history=network)
    pd.testing.assert_frame_equal(scores[list(queries)], queries)
    np.testing.assert_allclose(scores[["intensity", "probability"]], np.array(expected)[order], rtol=1e-8)
    assert scores.filter(regex="_low|_high").isna().all(axis=None)


@pytest.mark.parametrize("case", CASES)
def test_scores_agree_with_the_reference(case):
    assert_scores(*observed(case))


@pytest.mark.parametrize("case", ["directed loops", "undirected loops", "bipartite"])
def test_scores_agree_with_the_reference_without_node_clocks(case):
    world, events, network = observed(case)
    assert_scores(replace(world, terms=[term for term in world.terms if not term.on_nodes]), events, network)


@pytest.mark.parametrize("case", ["directed senders broadcast", "undirected"])
def test_a_history_may_hold_self_loops_that_the_model_does_not(case):
    world, events, network = observed(f"{case} loops")
    assert_scores(replace(world, loops=False), events, network)


@pytest.mark.parametrize("case", ["directed senders broadcast", "undirected"])
def test_small_blocks_give_the_same_scores(case, monkeypatch):
    monkeypatch.setattr(scoring, "BLOCK_ROWS", 17)
    monkeypatch.setattr(compiled_history, "CHUNK", 3)
    assert_scores(*observed(case))


@pytest.fixture(scope="module", params=["directed", "undirected", "bipartite", "receiver"])
def growing(request):
    """Prior draws on a log's first half, and the whole log, in which new nodes appear that sort before the old ones."""
    later = logs.conversations(1, nodes=8).replace({"n6": "a", "n7": "b"})
    events = pd.concat([logs.conversations().query("time < 500"), later.assign(time=later["time"] + 500)])
    options = {"directed": request.param != "undirected", "bipartite": request.param == "bipartite"}
    network = gs.TemporalNetwork.from_frame(events, **options)
    clocks = ("pair", "sender", "broadcast", *["receiver"] * (request.param == "receiver"))
    return logs.fit(gs.MultiClock(dimensions=2, clocks=clocks), network.between(end=500), "prior", draws=3), network


def all_dyads(network, time):
    sources, targets = (network.nodes[network.risk.side == side * network.bipartite] for side in (0, 1))
    return frame([(u, v, time) for u in sources for v in targets])


@pytest.mark.parametrize("history", ["shorter", "training", "longer"])
def test_probabilities_sum_to_one_over_the_nodes_of_the_history(growing, history):
    fit, network = growing
    history = {"shorter": network.head(4), "training": fit.network, "longer": network}[history]
    queries = all_dyads(history, history.end + 0.5)
    stranger = frame([("stranger", queries["target"][0], history.end + 0.5)])
    scores = fit.score(pd.concat([queries, stranger]), history=history)
    np.testing.assert_allclose(scores[:-1].groupby("source")["probability"].sum(), 1.0, rtol=1e-9)


def test_events_at_or_after_a_query_cannot_change_its_score(growing):
    fit, network = growing
    events, time = network.to_frame(), network.to_frame()["time"].iloc[-30]
    nodes = tuple(network.nodes[network.risk.side == side] for side in (0, 1)) if network.bipartite else network.nodes
    options = {"directed": network.directed, "bipartite": network.bipartite, "nodes": nodes}
    queries = all_dyads(network, time)
    whole, earlier, inclusive = (
        fit.score(asked, history=gs.TemporalNetwork.from_frame(rows, **options))
        for asked, rows in [
            (pd.concat([queries, events.tail(5)]), events),
            (queries, events[events["time"] < time]),
            (queries.assign(time=time + 1e-9), events),
        ]
    )
    pd.testing.assert_frame_equal(whole[:-5], earlier, rtol=1e-12)
    assert not np.allclose(inclusive["intensity"], earlier["intensity"], rtol=1e-3)


def test_an_unseen_node_is_scored_from_the_prior_with_a_wide_interval():
    fit = logs.fit(logs.replies, logs.network(), "svi", refine=False, draws=400)
    scores = fit.score(frame([("n0", "n1", 900.0), ("new", "newer", 900.0)]), kind="intensity")
    known, unseen = np.log(scores["intensity_high"] / scores["intensity_low"])
    assert unseen == pytest.approx(2 * 1.645 * 0.7 * np.sqrt(2), abs=0.6)
    assert known < unseen / 2


def test_intervals_are_quantiles_of_the_draws():
    fit = logs.fit(logs.poisson, logs.network(), "prior", draws=99)
    rates = np.sort(fit.draws["rate"]) / fit.context.timeline.unit
    scores = fit.score(frame([("n0", "n1", 10.0)]), level=0.8).iloc[0]
    assert scores.filter(like="intensity").tolist() == pytest.approx([rates.mean(), rates[9], rates[89]])
    assert scores.filter(like="probability").tolist() == pytest.approx([1 / 5] * 3)


@pytest.mark.parametrize("case", ["directed broadcast", "undirected grid", "bipartite pairs presence"])
def test_top_links_are_the_best_of_all_dyads(case):
    world, events, network = observed(case, n=6)
    fit, log, time = worlds.given(world), ref.Log(world, events), world.end + (world.tick or 1e-12)
    rates = {dyad: log.intensity(*dyad, time) for dyad in world.dyads if world.at_risk(*dyad, time)}
    ranked, seen = sorted(rates, key=rates.get, reverse=True), {event[:2] for event in log.events}
    for options, expected in [
        ({}, ranked),
        ({"new": True}, [dyad for dyad in ranked if dyad not in seen]),
        ({"node": 2}, [dyad for dyad in ranked if 2 in dyad[: 2 - world.directed]]),
    ]:
        top = fit.top_links(4, history=network, **options)
        assert [world.dyad(u, v) for u, v in zip(top["source"], top["target"], strict=True)] == expected[:4]
        assert top["intensity"].tolist() == pytest.approx([rates[dyad] for dyad in expected[:4]])
        assert top["new"].tolist() == [dyad not in seen for dyad in expected[:4]]


def test_destination_scores_agree_with_the_reference():
    world, events, network = observed("directed broadcast")
    sources, _, times = zip(*events, strict=True)
    scores = np.concatenate(list(worlds.given(world).destination_scores(list(sources), list(times), network)))
    expected = [[before(world, events, time).intensity(u, v, time) for v in range(world.n)] for u, _, time in events]
    np.testing.assert_allclose(scores, expected, rtol=1e-8)


@pytest.mark.parametrize("kind", worlds.KINDS)
def test_probabilities_sum_to_one_where_nodes_have_more_contacts_than_paths_follow(kind):
    rng = np.random.default_rng(0)
    events = frame(rng.integers(24, size=(900, 3))).assign(time=rng.integers(300, size=900))
    network = gs.TemporalNetwork.from_frame(events, directed=kind != "undirected", bipartite=kind == "bipartite")
    scores = logs.fit(gs.MultiClock(), network, "prior", draws=2).score(all_dyads(network, 290))
    np.testing.assert_allclose(scores.groupby("source")["probability"].sum(), 1.0, rtol=1e-9)
