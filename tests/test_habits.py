"""MultiClock's habits and prompts: what it finds where the truth is known, and what its replicates are given."""

import functools
import math
from dataclasses import replace

import logs
import numpy as np
import pandas as pd
import pytest
import reference as ref
import torch
import worlds
from scipy import stats

import pyro_gsurv as gs
from pyro_gsurv.design.dyads import TargetSample
from pyro_gsurv.models.layout import spectral_layout
from pyro_gsurv.models.rhythm import find_cycle
from pyro_gsurv.process.given import Given

NODES, SPAN = 16, 200.0
LEAN = gs.MultiClock(dimensions=0, calendar=False, features=())


def friends(replies=0.0, seed=0, rates=None):
    """Each node writes to the next two at random times. A message is answered at once with the chance `replies`."""
    rng, rows = np.random.default_rng(seed), []
    for source, rate in enumerate(np.full(NODES, 0.25) if rates is None else rates):
        for time in rng.uniform(0, SPAN, rng.poisson(rate * SPAN)):
            ends, prompted = (source, (source + rng.integers(1, 3)) % NODES), False
            while not prompted or rng.random() < replies:
                rows.append((*ends, time, prompted))
                ends, time, prompted = ends[::-1], time + rng.exponential(0.02), True
    frame = pd.DataFrame(rows, columns=["source", "target", "time", "prompted"])
    return gs.TemporalNetwork.from_frame(frame.drop(columns="prompted")), frame["prompted"].mean()


@functools.cache
def fitted():
    return logs.fit(LEAN, friends()[0], "svi", draws=40)


def on_friends(network):
    frame = network.to_frame()
    return ((frame["target"] - frame["source"]) % NODES).isin([1, 2]).mean()


def test_a_habit_is_not_taken_for_a_prompt():
    assert fitted().shares()["share"]["base"] > 0.93


def test_only_the_prior_tells_a_prompts_level_from_its_baseline():
    """Given their sums, the level has the precision 1 / 0.6² + pieces."""
    draws = logs.fit(LEAN, friends(0.5)[0], "svi", draws=150).draws
    level, baseline = draws["pair_level"][:, 1], draws["pair_baseline"][:, 1]
    assert level.std() == pytest.approx((0.6**-2 + baseline.shape[1]) ** -0.5, rel=0.3)
    assert (level + baseline[:, 0]).std() < level.std() / 2


@pytest.mark.parametrize("replies", [0.2, 0.5])
def test_a_planted_share_is_recovered(replies):
    network, prompted = friends(replies)
    shares = logs.fit(LEAN, network).shares()["share"]
    assert shares["reply"] == pytest.approx(prompted, abs=0.03)
    assert shares["base"] == pytest.approx(1 - prompted, abs=0.05)


def test_clockwork_is_a_habit_and_is_forecast_at_its_rate():
    frame = friends(0.3)[0].to_frame()
    bot = pd.DataFrame({"source": NODES, "target": 0, "time": np.arange(0.1, SPAN, 0.25)})
    fit = logs.fit(LEAN, gs.TemporalNetwork.from_frame(pd.concat([frame, bot]), end=SPAN + 1, tick=0))
    assert fit.explain().query("source == @NODES")["base"].mean() > 0.9
    forecast = fit.forecast(20.0, simulations=40).set_index(["source", "target"])["expected"]
    assert forecast[NODES, 0] == pytest.approx(20 / 0.25, rel=0.15)


def test_a_counted_pool_is_an_urn():
    """With the base rate as one ball, shared by the two candidates."""
    rule = gs.PartnerRule(["sent_count_long", "base"], [1.0, 1.0])
    context = gs.Context(gs.RiskSet.of(3), 10.0, half_lives={"long": 1e12})
    history = context.decode(np.array([(0, 1, time) for time in (1.0, 2.0, 3.0, 4.0)]))
    fit = gs.from_parameters([gs.Habit(partners=rule)], context, progress=False)
    scores = fit.score(pd.DataFrame({"source": 0, "target": [1, 2], "time": 5.0}), history)
    assert scores["probability"].tolist() == pytest.approx([4.5 / 5, 0.5 / 5])


def test_the_starting_layout_tells_groups_apart_and_has_room_for_any_network():
    pairs = [(u, v) for u in range(12) for v in range(12) if u != v and (u // 6 == v // 6 or (u, v) == (0, 6))]
    frame = pd.DataFrame(pairs, columns=["source", "target"]).assign(time=np.arange(len(pairs)))
    data = gs.prepare(gs.TemporalNetwork.from_frame(frame))
    layout = spectral_layout(data, {"dimension": list(range(20))})
    assert layout.shape == (12, 20) and np.isfinite(layout).all()
    np.testing.assert_allclose(layout[:, 0] * np.sign(layout[0, 0]), np.repeat([1, -1], 6), atol=0.3)


def test_replicates_keep_the_logs_bonds_unless_they_are_to_make_up_their_own():
    kept, new = (fitted().simulate(5, seed=0, habits=habits) for habits in ("fitted", "new"))
    assert min(map(on_friends, kept)) > 0.9 > 0.5 > np.mean(list(map(on_friends, new)))
    assert np.mean(list(map(len, kept))) == pytest.approx(len(fitted().network), rel=0.08)
    with pytest.raises(ValueError, match="'fitted' or 'new'"):
        fitted().simulate(habits="old")


def test_a_check_says_what_its_replicates_were_given():
    fit = fitted()
    assert "own activities and strengths" in repr(fit.check("events", 3))
    assert "no event of the log" in repr(fit.check("events", 3, habits="new"))
    late = fit.network.split(0.5)[1]
    assert f"the {late.n_past} events before" in repr(fit.check("events", 3, network=late))


def test_replicates_of_parameters_that_were_not_fitted_know_nothing_of_the_log():
    replicates = gs.from_parameters(LEAN, fitted().network, progress=False).simulate(5, seed=0)
    assert np.mean(list(map(on_friends, replicates))) < 0.4


def test_a_score_learns_from_earlier_events_only():
    fit, network = fitted(), fitted().network
    frame = network.to_frame()
    queries = frame[frame["time"] < SPAN / 2].tail(5)
    whole = fit.score(queries)
    for row in range(len(queries)):
        history = network.between(end=queries["time"].iloc[row])
        pd.testing.assert_frame_equal(fit.score(queries.iloc[[row]], history), whole.iloc[[row]], rtol=1e-10)


def test_strengths_cover_the_true_rates_and_stand_out_from_the_base_rate():
    table = fitted().strengths()
    assert len(table) == 2 * NODES
    assert np.mean((table["strength_low"] <= 0.125) & (table["strength_high"] >= 0.125)) >= 0.75
    assert table["strength"].mean() == pytest.approx(0.125, rel=0.12)
    assert (table["base"] < table["strength_low"]).all()


def test_activities_show_a_node_that_stops_and_shrink_what_is_noise():
    frame = friends(rates=np.full(NODES, 0.6))[0].to_frame()
    frame = frame[(frame["source"] > 2) | (frame["time"] < SPAN / 2)]
    table = logs.fit(LEAN, gs.TemporalNetwork.from_frame(frame)).activities()
    stopped = table[table["node"] <= 2]
    after, before = (stopped.query(when)["activity"].mean() for when in ("start > @SPAN / 2", "end < @SPAN / 2"))
    assert after < 0.2 and before > 2 * after
    steady = fitted().activities()
    length = steady["end"] - steady["start"]
    assert steady.groupby("node")["activity"].std().mean() < 0.5 * math.sqrt(0.25 / length.mean())


@pytest.mark.parametrize("method", ["strengths", "activities"])
def test_a_model_without_habits_says_so(method):
    with pytest.raises(ValueError, match="no habits"):
        getattr(gs.from_parameters(gs.EdgePoisson(), logs.network()), method)()


def office_hours(days, seed=0):
    """Seconds of events between 9 and 17 o'clock."""
    rng = np.random.default_rng(seed)
    return np.sort(rng.integers(days, size=900) * 86_400 + rng.uniform(9, 17, 900) * 3600)


@pytest.mark.parametrize("unit", [1.0, 1e-3, 7.3])
def test_a_daily_cycle_is_found_in_any_unit(unit):
    length, quietest = find_cycle(office_hours(20) / unit, 0.0)
    assert length * unit == pytest.approx(86_400, rel=0.003)
    assert (quietest * unit / 3600 + 12) % 24 - 12 == pytest.approx(1, abs=1)


def test_no_cycle_is_found_in_noise_bursts_or_growth():
    rng = np.random.default_rng(0)
    for _ in range(10):
        bursts = (rng.uniform(0, 100, 100)[:, None] + rng.exponential(0.1, (100, 10))).ravel()
        for times in (rng.random(1000), bursts, rng.random(1000) ** 0.3):
            assert find_cycle(np.sort(times), 0.0) is None


@pytest.mark.parametrize(("days", "options"), [(10, {}), (2, {"unit": "s"})])
def test_nights_stay_quiet_without_a_unit_and_in_under_two_days(days, options):
    rng = np.random.default_rng(0)
    source = rng.integers(5, size=900)
    frame = pd.DataFrame(
        {"source": source, "target": (source + rng.integers(1, 5, 900)) % 5, "time": office_hours(days)}
    )
    fit = logs.fit(gs.MultiClock(dimensions=0, clocks=()), gs.TemporalNetwork.from_frame(frame, **options))
    (replicate,) = fit.simulate(seed=0, habits="new")
    hours = replicate.time / (3.6e12 if options else 3600) % 24
    assert np.mean((hours > 8) & (hours < 18)) > 0.93
    factors = fit.calendar().query("part == 'hour'")["factor"]
    assert factors.mean() == pytest.approx(1) and factors.max() > 2.5
    assert len(fit.plot_calendar().axes) == (3 if days > 7 else 2)


def test_the_trend_drifts_after_training_and_keeps_its_mean():
    context = gs.Context(gs.RiskSet.of(3), 10.0, max_events=10**4)
    fit = gs.from_parameters([gs.Habit(math.log(10), drift=0.4)], context, progress=False)
    inside, after = ([len(one) for one in fit.simulate(300, 0, start=t, end=t + 10.0)] for t in (0.0, 10.0))
    assert np.std(inside) == pytest.approx(math.sqrt(300), rel=0.15)
    assert np.std(np.log(after)) == pytest.approx(0.4, rel=0.15)
    assert np.mean(after) == pytest.approx(300, abs=3 * stats.sem(after))


def test_a_fading_prompt_has_bounded_odds_and_ends():
    x, late = torch.ones(1, 1, dtype=torch.float64), torch.tensor([50.0], dtype=torch.float64)
    for odds, futility in ((0.5, 0.0), (1e9, 0.1)):
        hazard = gs.Fading([1.0, 3.0], np.log([[odds / 2], [odds / 4]]), futility)
        assert hazard.cumulative(late, x).expm1().item() == pytest.approx(min(odds, 10), rel=1e-6)
        assert hazard.log_hazard(late, x).exp().item() == 0


def test_prior_predictive_replicates_end_under_the_cap():
    prior = logs.fit(gs.MultiClock(), gs.datasets.load("example").head(600), "prior", draws=30)
    assert not any(replicate.capped for replicate in prior.simulate(30, seed=0, max_events=6000))


@pytest.mark.parametrize("case", ["directed habit loops", "undirected habit"])
def test_a_replicate_is_given_the_same_weights_that_the_history_keeps(case):
    """At the log's end, the given events of a lasting pool add up to that pool's own counts."""
    world = replace(worlds.random_world(*worlds.case(case)), past=[])
    world = replace(world, habit=replace(world.habit, persistence={4.0: 0.2}))
    events = worlds.random_events(world, np.random.default_rng(0), world.start, world.end, 25)
    intensity = worlds.intensity(worlds.process(world))
    contacts = Given.of(intensity, intensity.context.events_of(worlds.network(world, events))).contacts
    for name in ("opened_long", "recent_long"):
        row = contacts.row[intensity.request.pools.index(intensity.context.design.pools[name])]
        for node, last in enumerate(contacts.first[1:] - 1):
            share = sum(ref.Log(world, events).pool(name, node, 0, contacts.time[last]).values())
            assert contacts.before[row, last] == pytest.approx(share / (1 - share))
    assert contacts.row[intensity.request.pools.index(intensity.context.design.pools["sent_short"])] == -1


def test_an_estimate_of_the_sources_totals_is_unbiased():
    world = worlds.random_world(*worlds.case("bipartite habit"), n=40)
    process, rng = worlds.process(world), np.random.default_rng(0)
    view = worlds.table(process, worlds.value([(u, 20 + u, 3.0 + u / 9) for u in range(6)])).whole

    def totals(sample):
        intensity = worlds.intensity(process).estimated(sample)
        return intensity.terms[0]._totals(view, 0).numpy()

    estimates = np.array([totals(TargetSample.of(process.context.risk, 4, np.arange(40), rng)) for _ in range(200)])
    np.testing.assert_array_less(np.abs(estimates.mean(0) - totals(None)), 4 * stats.sem(estimates))
    assert estimates.std(0).min() > 0


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ([gs.ConstantRate(0.1), gs.SenderClock(gs.Exponential([0.0]), partners=gs.PartnerRule(["base"]))], "'base'"),
        ([gs.Habit(), gs.Habit()], "at most one"),
        ([gs.Habit(), gs.PairClock(gs.Exponential([0.0]), expiry=0.0)], "positive, finite half-life"),
        ([gs.Habit(broadcasting=[0.0, 0.0])], "needs a gs.Broadcast"),
        ([gs.Habit(), gs.Broadcast(gs.Exponential([0.0]), [2.0], [1.0], trigger="broadcasting")], "trigger"),
    ],
)
def test_terms_that_do_not_go_together_are_refused(terms, message):
    with pytest.raises(ValueError, match=message):
        gs.NetworkProcess(terms, gs.Context(gs.RiskSet.of(2), 1.0))
