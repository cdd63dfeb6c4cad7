"""What a fit reports, against values that are known in closed form or from the reference."""

import math
from dataclasses import replace

import logs
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import reference as ref
import worlds
from scipy import stats
from scipy.spatial.distance import pdist

import pyro_gsurv as gs


def observed(case):
    world = worlds.random_world(*worlds.case(case))
    events = worlds.random_events(world, np.random.default_rng(0), world.start, world.end, 15)
    network = worlds.network(world, events)
    return world, events, replace(worlds.given(world), network=network)


@pytest.mark.parametrize(
    "case", ["directed broadcast", "directed broadcast grid calendar", "undirected smooth presence"]
)
def test_log_likelihood_adds_over_a_split(case):
    world, events, fit = observed(case)
    parts = [fit.log_likelihood(part)[0] for part in fit.network.split(0.4, 0.3)]
    assert fit.log_likelihood()[0] == pytest.approx(ref.log_likelihood(world, events), rel=1e-8)
    assert sum(parts) == pytest.approx(fit.log_likelihood()[0], rel=1e-8)


def test_a_history_that_skips_known_events_is_refused():
    train, _, test = logs.network().split(0.5, 0.25)
    with pytest.raises(ValueError, match="history"):
        gs.from_parameters(logs.replies, train).log_likelihood(test, history=train)


def test_log_likelihood_is_per_day_for_datetimes():
    network = logs.network(unit="h", tick=0)
    fit = gs.from_parameters([gs.ConstantRate(0.01)], gs.prepare(network, unit="6h").context)
    days = (network.end - network.start) / pd.Timedelta(days=1)
    assert fit.log_likelihood(network) == pytest.approx([len(network) * math.log(0.04) - 0.04 * 30 * days])


@pytest.mark.parametrize("case", ["directed broadcast calendar replace", "undirected loops smooth presence pairs"])
def test_residuals_are_the_references_rescaled_gaps(case):
    world, events, fit = observed(case)
    np.testing.assert_allclose(fit.residuals().values, ref.rescaled_gaps(world, events), rtol=1e-8)


def test_residuals_on_a_coarse_grid_accept_the_true_model_and_reject_another():
    world = replace(worlds.random_world(*worlds.case("directed broadcast grid")), end=1500 * worlds.TICK)
    true = worlds.given(world, max_events=20_000)
    (network,) = true.simulate(seed=0)
    assert network.tied.mean() > 0.5
    assert true.residuals(network).p > 1e-3
    assert worlds.given(replace(world, terms=world.terms[:2])).residuals(network).p < 1e-6


def test_explain_and_shares_divide_each_event_among_the_terms():
    world, events, fit = observed("directed loops")
    parts = np.array([ref.Log(world, [e for e in events if e[2] < t]).parts(u, v, t) for u, v, t in events])
    rate, explained, shares = parts.sum(1), fit.explain(), fit.shares()
    causes = parts / rate[:, None]
    np.testing.assert_allclose(explained[["source", "target", "time"]], events)
    np.testing.assert_allclose(explained[shares.index], causes, rtol=1e-8)
    np.testing.assert_allclose(explained["intensity"], rate, rtol=1e-8)
    mean_gap = (world.end - world.start) / len(events)
    np.testing.assert_allclose(explained["surprise"], -np.log2(1 - np.exp(-rate * mean_gap)), rtol=1e-8)
    assert explained["cause"].tolist() == shares.index[causes.argmax(1)].tolist()
    np.testing.assert_allclose(shares["share"], causes.mean(0), rtol=1e-8)


def test_in_continuous_time_a_message_to_several_is_a_broadcast():
    explained = observed("directed broadcast")[2].explain()
    several = explained.duplicated(["source", "time"], keep=False)
    assert several.any()
    assert (explained.loc[several, "broadcast"] == 1).all()
    assert explained.loc[~several, "broadcast"].between(0, 1, inclusive="neither").all()
    np.testing.assert_allclose(explained.loc[:, "base":].sum(axis=1), 1.0)


@pytest.fixture(scope="module")
def by_hand():
    """Model time is in hours, and rates are reported per day."""
    network = logs.network(unit="h", tick=0)
    people = pd.DataFrame({"node": network.nodes, "age": [20, 30, 40, 50, 60, 70]})
    context = gs.prepare(network, [gs.Sender(people, "age")], unit="1h").context
    steps = gs.PiecewiseConstant([2.0], [[math.log(0.5), 0.3, 0.01], [math.log(0.1), -0.2, 0.02]])
    terms = [
        gs.LatentRate(-8.0, covariates=["sender(age)"], effects=[0.05]),
        gs.DyadClock(steps, ["volume_long", "sender(age)"]),
        gs.PairClock(reply=gs.Weibull([-1.0, 0.4], 0.5), features=["volume_long"]),
    ]
    return gs.from_parameters(terms, context)


def test_hazard_curves_are_in_the_reporting_unit(by_hand):
    curves = by_hand.hazards().set_index("term")
    hours = curves["elapsed"] * 24
    np.testing.assert_allclose(curves["hazard"]["repeat"], np.where(hours["repeat"] <= 2 + 1e-12, 12.0, 2.4))
    weibull = stats.weibull_min(0.5, scale=math.e)
    np.testing.assert_allclose(curves["hazard"]["reply"], 24 * weibull.pdf(hours["reply"]) / weibull.sf(hours["reply"]))


def test_hazard_ratios_are_per_unit_of_a_feature(by_hand):
    ratios = by_hand.hazard_ratios().groupby(["term", "feature"])["ratio"].agg(lambda ratio: np.log(ratio).tolist())
    assert ratios["base", "sender(age)"] == pytest.approx([0.05])
    assert ratios["repeat", "volume_long"] == pytest.approx([0.3, -0.2])
    assert ratios["repeat", "sender(age)"] == pytest.approx([0.01, 0.02])
    np.testing.assert_allclose(ratios["reply", "volume_long"], 0.4 * 0.5)


def test_embeddings_are_aligned_before_they_are_averaged():
    shape = np.random.default_rng(0).normal(size=(6, 2)) * [2.0, 0.5]

    def turning(data):
        angle, flip, shift = pyro.sample("pose", dist.Normal(logs.number([0.0] * 3), 3.0).to_event(1)).numpy()
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [1, np.sign(flip)]
        base = gs.LatentRate(position=shape @ turn + shift)
        pyro.sample("events", gs.NetworkProcess([base], data.context), obs=data.events)

    table = logs.fit(turning, logs.network(), "prior", draws=20).embeddings()
    np.testing.assert_allclose(pdist(table[["z1", "z2"]]), pdist(shape))
    np.testing.assert_allclose(table["sd"], 0, atol=1e-9)
    assert table["z1"].var() > table["z2"].var()


@pytest.mark.parametrize("tick", [0, 5])
def test_a_poisson_forecast_has_its_closed_form(tick):
    frame = logs.conversations()
    network = gs.TemporalNetwork.from_frame(frame.assign(time=frame["time"] // 5 * 5) if tick else frame, tick=tick)
    sociality = np.linspace(-2.2, -1.0, 6)
    fit = gs.from_parameters([gs.LatentRate(sociality=sociality)], gs.prepare(network, unit=1).context, progress=False)
    table = fit.forecast(20, network, simulations=500)
    rate = np.log1p(np.exp(sum(sociality[network.nodes.get_indexer(table[end])] for end in ("source", "target"))))
    expected, chance = 20 / tick * -np.expm1(-rate * tick) if tick else 20 * rate, -np.expm1(-20 * rate)
    assert len(table) == 30
    np.testing.assert_array_less(np.abs(table["expected"] - expected), 4 * np.sqrt(expected / 500))
    np.testing.assert_array_less(np.abs(table["chance"] - chance), 4 * np.sqrt(chance * (1 - chance) / 500))
    assert abs((table["expected"] - expected).sum()) < 4 * np.sqrt(expected.sum() / 500)


def test_a_forecasts_interval_is_that_of_the_uncertain_rate():
    """The interval rests on 40 draws of a gamma rate, whose ends that many draws give to about a third."""
    network = logs.network()
    fit = logs.fit(logs.poisson, network, "prior", context=gs.prepare(network, unit=1).context, draws=40)
    table, rates = fit.forecast(2.0, simulations=400, level=0.8).mean(numeric_only=True), fit.draws["rate"]
    assert table["expected"] == pytest.approx(2 * rates.mean(), rel=0.03)
    assert table["chance"] == pytest.approx(-np.expm1(-2 * rates).mean(), abs=0.015)
    ends = stats.gamma(logs.SHAPE, scale=2 / logs.RATE).ppf([0.1, 0.9])
    assert table[["expected_low", "expected_high"]].tolist() == pytest.approx(ends, rel=0.35)


def compared(frame):
    train, test = gs.TemporalNetwork.from_frame(frame).split(0.5)
    hazard = gs.PiecewiseConstant([1.0], [[-3.0], [-5.0]])
    models = {
        "flat": [gs.ConstantRate(0.03)],
        "replies": [gs.ConstantRate(0.02), gs.PairClock(reply=gs.Weibull([-2.0], 0.5))],
        "broadcasts": [gs.ConstantRate(0.02), gs.Broadcast(hazard, [1, 3], [1, 1])],
    }
    fits = {name: gs.from_parameters(terms, train, progress=False) for name, terms in models.items()}
    return fits, test, gs.compare(fits, test)


@pytest.mark.parametrize("grid", ["continuous", "grid"])
def test_compare_is_the_same_in_any_unit_with_and_without_broadcasts(grid):
    hours = logs.conversations()
    seconds = hours["time"] * 3600 if grid == "continuous" else (hours["time"] * 6).round().astype(int) * 600
    tables = [compared(hours.assign(time=time))[2] for time in (seconds / 3600, seconds + 1_700_000_000)]
    assert tables[0]["difference"].is_monotonic_decreasing and tables[0]["difference"].iloc[0] == 0
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


def test_compare_gives_the_probability_of_the_events_on_the_grid():
    frame = logs.conversations()
    fits, test, table = compared(frame.assign(time=(frame["time"] * 2).round().astype(int) * 30))
    chance = -math.expm1(-0.03 * 30 / fits["flat"].context.timeline.unit)
    trials = 30 * (test.end - test.start) // 30
    assert table.loc["flat", "log_likelihood"] == pytest.approx(
        len(test) * math.log(chance) + (trials - len(test)) * math.log1p(-chance)
    )
    for name, fit in fits.items():
        assert table.loc[name, "log_likelihood"] == pytest.approx(
            fit.log_likelihood(test)[0] + len(test) * math.log(30)
        )
    with pytest.raises(ValueError, match="was trained on part of this window"):
        gs.compare(fits, fits["flat"].network)


def test_the_burstiness_check_rejects_a_poisson_fit_of_conversations():
    network = gs.TemporalNetwork.from_frame(logs.conversations(starts=200, nodes=4, span=10_000.0))
    fit = logs.fit(logs.poisson, network)
    replicates = fit.simulate(39, seed=0)
    pd.testing.assert_frame_equal(fit.check(n=39, seed=0).table, gs.check(network, replicates).table)
    assert (fit.check(n=39, seed=0).table["p"] <= 0.05).all()
