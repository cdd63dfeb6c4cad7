"""A window has the same past in every method, and nothing after its end changes it."""

import logs
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch

import pyro_gsurv as gs

KINDS = {"directed": {}, "undirected": {"directed": False}, "bipartite": {"bipartite": True}}


def growing_log():
    """Three periods of 500. Each brings new nodes, some of which sort before the old ones."""
    periods = [
        logs.conversations(0),
        logs.conversations(1, nodes=8).replace({"n6": "z", "n7": "b"}),
        logs.conversations(2, nodes=12).replace({"n6": "z", "n7": "a"}),
    ]
    return pd.concat([frame.query("time < 500").eval(f"time = time + {500 * i}") for i, frame in enumerate(periods)])


@pytest.fixture(scope="module", params=[*KINDS, "presence"])
def logs_and_fit(request):
    """A fit of the first period, the log to the end of the second, and the whole log."""
    frame, options = growing_log(), KINDS.get(request.param, {})
    networks = []
    for end in (1000, 1500):
        rows = frame[frame["time"] <= end]
        if request.param == "presence":
            entries = pd.DataFrame({"node": ["n0", "b", "a"], "entry": [0.0, 500.0, 1000.5], "exit": None})
            options = {"presence": entries[entries["entry"] <= end]}
        networks.append(gs.TemporalNetwork.from_frame(rows, start=0, end=end, tick=0, **options))
    model = gs.MultiClock(dimensions=1, clocks=("pair", "sender", "broadcast"))
    train = networks[0].between(end=500)
    with pytest.warns(gs.ConvergenceWarning):  # any draws that differ will do, and these are quick
        draws = {name: x.repeat(4, 0) for name, x in logs.fit(model, train, max_steps=15).draws.items()}
    draws["sociality"] += np.random.default_rng(0).normal(0, 0.1, draws["sociality"].shape)
    return gs.from_draws(model, train, draws, progress=False), *networks


def frames(networks):
    return pd.concat([network.to_frame() for network in networks])


METHODS = {
    "log_likelihood": lambda fit, window, log: fit.log_likelihood(window, log),
    "residuals": lambda fit, window, log: fit.residuals(window, log).values,
    "explain": lambda fit, window, log: fit.explain(window, log),
    "anomalies": lambda fit, window, log: fit.anomalies(window, log, n=3, max_events=10_000),
    "survival": lambda fit, window, log: fit.survival(5, network=window, history=log, n=3, max_events=10_000),
    "compare": lambda fit, window, log: gs.compare([fit], window, log),
    "check": lambda fit, window, log: (
        fit.check(["events", "dyads"], 20, network=window, history=log, level=0.9, max_events=10_000).table
    ),
    "simulate": lambda fit, window, log: frames(fit.simulate(2, 0, history=log, start=700, end=1000)),
    "score": lambda fit, window, log: fit.score(window.to_frame(), log),
    "top_links": lambda fit, window, log: fit.top_links(30, history=log, time=900.0),
    "evaluate": lambda fit, window, log: pd.concat(
        [gs.evaluate(fit, window, log, p).table for p in ("paper", "ranking")]
    ),
}


@pytest.mark.parametrize("method", METHODS)
def test_later_events_and_nodes_change_nothing(logs_and_fit, method):
    fit, short, whole = logs_and_fit
    assert len(fit.network.nodes) < len(short.nodes) < len(whole.nodes)
    results = (METHODS[method](fit, log.between(500.001, 1000), log) for log in (short, whole))
    pd.testing.assert_frame_equal(*map(pd.DataFrame, results), rtol=1e-9)


def test_a_score_depends_neither_on_the_other_queries_nor_on_later_nodes(logs_and_fit):
    fit, _, whole = logs_and_fit
    events = whole.to_frame().query("time > 500")
    unseen = events.tail(3).assign(source=["new", "newer", "n1"], target=["n1", "newest", "new"])
    queries = pd.concat([events.iloc[:40:4], unseen, events.tail(2)], ignore_index=True)
    together = fit.score(queries, whole)
    for row in queries.index:
        pd.testing.assert_frame_equal(fit.score(queries.loc[[row]], whole), together.loc[[row]], rtol=1e-9)


def test_probabilities_sum_to_one_over_the_nodes_known_by_then(logs_and_fit):
    fit, _, whole = logs_and_fit
    rows = []
    for time in (520.0, 800.0, 1010.0, 1400.0):
        known = whole.between(end=time)
        targets = known.nodes[known.risk.side == known.bipartite]
        rows += [(source, target, time) for source in ("n1", "n2") for target in targets]
    scores = fit.score(pd.DataFrame(rows, columns=["source", "target", "time"]), whole)
    assert scores.groupby("time").size().nunique() > 2
    np.testing.assert_allclose(scores.groupby(["source", "time"])["probability"].sum(), 1.0, rtol=1e-9)


def test_a_check_has_the_nodes_of_its_window_alone():
    frame = growing_log()
    whole = gs.TemporalNetwork.from_frame(frame, tick=0)
    fit = gs.from_parameters(
        [gs.ConstantRate(0.02)], gs.prepare(whole.between(end=500), unit=1).context, progress=False
    )
    window = whole.between(end=500)
    expected = 0.02 * 30 * (window.end - window.start)
    median = fit.check("events", 40, network=window, history=whole).table["median"].item()
    assert abs(median - expected) < np.sqrt(expected)


def test_a_check_continues_the_training_log_as_the_likelihood_does():
    """A dyad that has had an event repeats for ever, and without a past hardly any has."""
    frame = growing_log()
    train = gs.TemporalNetwork.from_frame(frame.query("time < 500"), tick=0)
    later = gs.TemporalNetwork.from_frame(logs.conversations(3).eval("time = time + 500"), tick=0)
    unit = gs.prepare(train).context.timeline.unit
    terms = [gs.ConstantRate(1e-9), gs.DyadClock(gs.Exponential([np.log(0.01 * unit)]))]
    fit = gs.from_parameters(terms, train, progress=False)
    expected = 0.01 * len(train.to_frame().groupby(["source", "target"])) * (later.end - later.start)
    assert abs(fit.check("events", 40, network=later).table["median"].item() - expected) < np.sqrt(expected)


@pytest.fixture(scope="module")
def example():
    network = gs.datasets.load("example")
    train, test = network.split(0.7)
    return gs.from_parameters(logs.replies, train, progress=False), test.to_frame(), network


def test_a_history_without_the_training_events_is_refused_and_the_advice_works(example):
    fit, later, whole = example
    alone = gs.TemporalNetwork.from_frame(later)
    calls = (
        lambda history: fit.score(later, history),
        lambda history: fit.top_links(3, history=history),
        lambda history: fit.forecast("1h", history, simulations=10),
        lambda history: fit.log_likelihood(whole.split(0.9)[1], history),
    )
    for call in calls:
        with pytest.raises(ValueError, match=r"lacks events of the training log.*fit\.network\.append\(later\)"):
            call(alone)
        pd.testing.assert_frame_equal(pd.DataFrame(call(fit.network.append(alone))), pd.DataFrame(call(whole)))
    with pytest.warns(UserWarning, match="the history has 0 events"):
        assert len(fit.score(later, gs.TemporalNetwork.from_frame(later, start=whole.start))) == len(later)


def test_a_history_that_lacks_some_training_events_warns(example):
    fit, later, whole = example
    thinned = gs.TemporalNetwork.from_frame(whole.to_frame().iloc[::2])
    early = fit.network.head(100)
    for history in (thinned, early):
        with pytest.warns(UserWarning, match=f"and the fit saw {len(fit.network):,}"):
            fit.score(later.head(1), history)
    scores = (fit.score(early.to_frame(), history, kind="intensity") for history in (early, None))
    pd.testing.assert_frame_equal(*scores)


def test_more_events_in_the_history_warn_unless_they_are_of_nodes_left_out(example):
    _, later, whole = example
    without_nodes, thinned = gs.dyglib_split(whole, 0)[0], gs.TemporalNetwork.from_frame(whole.to_frame().iloc[::2])
    assert len(gs.from_parameters(logs.replies, without_nodes, progress=False).score(later, whole)) == len(later)
    with pytest.warns(UserWarning, match=f"and the fit saw {len(thinned):,}"):
        gs.from_parameters(logs.replies, thinned, progress=False).score(later, whole)


def test_queries_long_after_the_training_log_need_a_history(example):
    fit, later, _ = example
    for call in (lambda: fit.score(later), lambda: fit.top_links(time=later["time"].max())):
        with pytest.raises(ValueError, match="after the training log ends.*pass the whole log as history="):
            call()
    pd.testing.assert_frame_equal(fit.score(later.head(20)), fit.score(later, fit.network).head(20))


def test_labels_in_another_letter_case_are_no_newcomers(example):
    fit, later, whole = example
    shouted = whole.to_frame().map(lambda cell: cell.upper() if isinstance(cell, str) else cell)
    for queries, history in ((shouted.tail(3), whole), (shouted.tail(3), gs.TemporalNetwork.from_frame(shouted))):
        with pytest.raises(ValueError, match="differs only in letter case from the known node"):
            fit.score(queries, history)
    both = gs.TemporalNetwork.from_frame(whole.to_frame(), nodes=[*whole.nodes, "SALES-01"])
    assert fit.score(later.head(1).assign(source="SALES-01"), both)["intensity"].item() > 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: fit.forecast(604800), ValueError, "over 100 times the training window.*counts days"),
        (lambda fit: fit.forecast("1D", simulations=10**9), ValueError, "simulations must be at most"),
        (lambda fit: gs.fit(logs.poisson, fit.network, "prior", draws=10**9), MemoryError, "Ask for fewer draws="),
    ],
)
def test_absurd_sizes_are_refused(example, call, error, message):
    with pytest.raises(error, match=message):
        call(example[0])


def by_period(data):
    """A level for each 100 units of model time up to the window's end, and the last one applies."""
    periods = int(data.context.end // 100) + 1
    levels = pyro.sample("levels", dist.Normal(torch.full((periods,), -3.0).double(), 0.5).to_event(1))
    pyro.sample("events", gs.NetworkProcess([gs.ConstantRate(levels[-1].exp())], data.context), obs=data.events)


def test_the_program_sees_the_window_that_it_is_asked_about(tmp_path):
    context = gs.Context(gs.RiskSet.of(2), 150.0)
    fit = gs.from_parameters(by_period, context, {"levels": [-1.0, -2.0]}, progress=False)
    for start, end, level in ((0.0, 50.0, -1.0), (110.0, 160.0, -2.0), (300.0, 350.0, -3.0)):
        empty = context.replace(start=start, end=end).decode()
        assert fit.log_likelihood(empty, empty) == pytest.approx([-100 * np.exp(level)])
    fit.save(tmp_path / "fit")
    with pytest.raises(ValueError, match="terms that depend on the window"):
        gs.load(tmp_path / "fit")


def test_a_window_beyond_the_fitted_sites_draws_them_from_the_prior():
    context = gs.Context(gs.RiskSet.of(2), 150.0)
    fit = logs.fit(by_period, context.decode(), "prior", context=context, draws=300)
    later = context.replace(start=300.0, end=350.0).decode()
    levels = np.log(-fit.log_likelihood(later, later) / 100)
    assert (levels.mean(), levels.std()) == pytest.approx((-3.0, 0.5), abs=0.1)
    assert abs(np.corrcoef(levels, fit.draws["levels"][:, -1])[0, 1]) < 0.2


def test_a_process_on_another_context_is_refused():
    def program(data):
        pyro.sample("events", gs.NetworkProcess([gs.ConstantRate(0.1)], data.context.replace(end=1e3)), obs=data.events)

    with pytest.raises(ValueError, match="must be given data.context"):
        gs.from_parameters(program, logs.network())
