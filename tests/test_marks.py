"""Types, durations, weights, absences and unwatched time against the reference, alone and together."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import reference as ref
import reference_current
import torch
import worlds
from scipy import stats

import pyro_gsurv as gs
from pyro_gsurv.inference.program import exclusive

EVERYTHING = "types durations away watched presence"
CASES = [
    *(f"directed {option}" for option in ("types", "produces", "durations", "away", "watched")),
    *(f"{kind} {EVERYTHING} calendar" for kind in worlds.KINDS),
    *(f"{kind} habit {EVERYTHING} calendar" for kind in worlds.KINDS),
    "directed habit broadcast loops types durations away",
    "directed produces durations loops watched",
    "directed durations loops replace away",
    "undirected loops smooth durations away watched",
    "undirected habit loops durations pairs away",
    "bipartite broadcast types durations",
]


def observed(case, **options):
    world = worlds.random_world(*worlds.case(case), seed=len(case), **options)
    return world, worlds.random_events(world, np.random.default_rng(len(case)), world.start, world.end, 14)


@pytest.mark.parametrize("grid", ["continuous", "grid"])
@pytest.mark.parametrize("case", CASES)
def test_log_prob_is_the_direct_sum(case, grid):
    world, events = observed(f"{case} {grid}")
    assert len(events) >= 5
    found = worlds.process(world).log_prob(worlds.value(events, world)).item()
    assert found == pytest.approx(ref.log_likelihood(world, events), rel=1e-8)


@pytest.mark.parametrize("case", ["undirected habit durations", "directed habit durations away grid"])
def test_a_node_that_is_busy_with_all_its_partners_cannot_act(case):
    world, events = observed(case, n=3)
    ends = np.array([world.busy_until(*event) for event in events]) - 1e-6
    assert any(not ref.Log(world).candidates(u, 0, time) for u in range(3) for time in ends)
    found = worlds.process(world).log_prob(worlds.value(events, world)).item()
    assert found == pytest.approx(ref.log_likelihood(world, events), rel=1e-8)


@pytest.mark.parametrize(
    "case",
    [
        f"directed senders {EVERYTHING}",
        "directed senders produces durations loops grid",
        f"directed habit broadcast loops grid {EVERYTHING}",
        f"undirected habit {EVERYTHING}",
        "bipartite habit pairs types durations away",
    ],
)
def test_scores_by_type_are_the_references(case):
    world, events = observed(case)
    rows, expected = [], []
    for time in (events[1][2], events[len(events) // 2][2], 18 * worlds.TICK, 25 * worlds.TICK):
        log = ref.Log(world, [event for event in events if event[2] < time - 1e-9])
        for u in world.side(0):
            rates = {v: log.intensity(u, v, time) for v in world.side(1)}
            for v, rate in rates.items():
                extra, chance = world.type_choice.extra, log.type_chances(*world.dyad(u, v), time)["b"] if rate else 0
                chance = np.expm1(-extra * chance) / np.expm1(-extra) if extra else chance
                rows.append((u, v, time, "b"))
                expected.append((rate * chance, rate * chance / (sum(rates.values()) or 1)))
    queries = pd.DataFrame(rows, columns=["source", "target", "time", "type"])
    scores = worlds.given(world).score(queries, history=worlds.network(world, events))
    assert 0.1 < np.mean(np.array(expected) > 0) < 0.9
    np.testing.assert_allclose(scores[["intensity", "probability"]], expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize(
    "case",
    [
        f"directed senders calendar {EVERYTHING}",
        "directed senders produces durations grid loops",
        f"undirected habit grid {EVERYTHING}",
        "bipartite habit broadcast types durations away",
    ],
)
def test_the_score_of_simulated_networks_has_mean_zero(case):
    """As in `test_simulation.py`. The past's events have ended, so that a draw holds all that its likelihood needs."""
    world = worlds.random_world(*worlds.case(case), level=-0.6)
    world = replace(world, marks={event: replace(mark, duration=0.0) for event, mark in world.marks.items()})
    world = replace(world, past=[event for event in world.past if event[2] < world.start - 1e-9])
    terms = worlds.terms(world)
    process, parameters = gs.NetworkProcess(terms, worlds.context(world)), worlds.parameters(terms)
    with exclusive():
        values = process.sample((100,))
    leaves = [tensor.requires_grad_() for tensor in parameters.values()]
    scores = [torch.autograd.grad(process.log_prob(value), leaves, materialize_grads=True) for value in values]
    tested = set()
    for name, score in zip(parameters, map(torch.stack, zip(*scores, strict=True)), strict=True):
        score = score.reshape(len(values), -1).numpy()
        informed = (score.std(0) > 0.7) | (((score > 0).mean(0) > 0.2) & ((score < 0).mean(0) > 0.2))
        if informed.any():
            tested.add(name)
            assert np.all(np.abs(score.mean(0)[informed] / stats.sem(score[:, informed], axis=0)) < 4.7), name
    assert {f"{len(terms) - 2}.coefficients", f"{len(terms) - 1}.hazard.0.coefficients"} <= tested


@pytest.mark.parametrize(
    "case",
    ["directed senders produces", "undirected smooth durations watched", f"directed habit {EVERYTHING}"],
)
def test_simulated_events_rescale_to_a_poisson_process_by_the_reference(case):
    world, reached = worlds.random_world(*worlds.case(case), n=3, level=-0.3), []
    for network in worlds.given(world).simulate(40, seed=0):
        own, events = worlds.having(world, network), worlds.events_of(network)
        assert all(own.at_risk(*event) for event in events)
        total = ref.Log(own, events).firings(events[-1][2] if events else world.start, world.end)
        reached.append(np.r_[ref.rescaled_gaps(own, events), -total - 1e-300])
    steps = np.concatenate(reached)  # laid end to end, in which a negative step ends with no event
    gaps = np.diff(np.abs(steps).cumsum()[steps > 0], prepend=0)
    assert len(gaps) > 150
    assert stats.kstest(gaps, "expon").pvalue > 1e-3
    assert abs(gaps.mean() - 1) < 3.5 / np.sqrt(len(gaps))


@pytest.mark.parametrize("tick", [0.0, 0.25])
def test_a_wait_that_outlasts_its_own_firing_can_fire_again(tick):
    """A firing towards a recent partner is no opening, so it does not restart the wait after an opening."""
    context = gs.Context(gs.RiskSet.of(2), 20.0, past=[(0, 1, 0.0)], timeline=gs.Timeline(tick=tick), lapse=100.0)
    fit = gs.from_parameters(gs.SenderClock(after_opening=gs.Exponential([0.0])), context, progress=False)
    expected = 20 * (-np.expm1(-tick) / tick if tick else 1)
    assert np.mean(list(map(len, fit.simulate(100, seed=0)))) == pytest.approx(expected, abs=1.8)


def test_an_event_that_lasts_into_the_window_is_given_a_new_end():
    """The history says that it ends at 9. That is after the history's own end, and so must not be used."""
    rows = pd.DataFrame({"source": [0, 1], "target": [1, 0], "time": [0.0, 1.0], "duration": [9.0, 0.5]})
    history = gs.TemporalNetwork.from_frame(rows, duration="duration", end=3.0, tick=0)
    ending = gs.Duration(gs.PiecewiseConstant([2.0], np.log([[5.0], [0.5]])))
    context = gs.Context(history.risk, 3.0, lasts=True)
    fit = gs.from_parameters([gs.ConstantRate(1.0), ending], context, progress=False)
    replicates = [one.to_frame(past=True) for one in fit.simulate(200, seed=0, history=history, end=8.0)]
    ends = np.array([frame["duration"][0] for frame in replicates])
    assert stats.kstest(ends, stats.expon(3, 2).cdf).pvalue > 1e-3
    assert {frame["duration"][1] for frame in replicates} == {0.5}
    assert all(
        (frame.query("source == 0")["time"][1:] >= end).all() for frame, end in zip(replicates, ends, strict=True)
    )


def marked_context(tick, **kind):
    """Of four nodes, of which one leaves again and again. A third of the time is unwatched."""
    starts = np.arange(0.0, 1000, 6)
    away = np.zeros(len(starts[::2]), int), starts[::2] + 1, starts[::2] + 8.5
    risk = replace(gs.RiskSet.of(4, **kind), away=away, watched=np.c_[starts, starts + 4])
    context = gs.Context(risk, 1000.0, timeline=gs.Timeline(tick=tick), types=("a", "b"), lasts=True)
    return context.replace(marks=replace(context.design.marks, weights=np.array([[0.5, 1.0], [0.25, 2.0]])))


class Closing(gs.Term):
    statistics = (gs.Feature("volume", 2.0, cap=2.0, types="a"),)
    produces = "b"

    def rate(self, queries):
        return 0.1 + 0 * queries.time

    def cumulative(self, queries, ahead):
        return 0.1 * ahead


class Loyal(gs.Choice):
    statistics = (gs.Feature("volume", 5.0, weighted=True),)

    def log_weight(self, queries):
        return queries.statistics[:, 0]


TYPED = "min(inertia(type='a', half_life=1), 1) + log1p(inertia(count='weights', window=3))"
PROCESSES = {
    "rem": [gs.DyadRate(TYPED, [1.5, 0.3], -1.5)],
    "ordinal": [gs.DyadRate(TYPED, [1.5, 0.3], ordinal=True)],
    "dynam": [gs.ActorRate("min(degree(type='b', half_life=2), 2)", TYPED, [0.5, 1.5, 0.8], -0.7)],
    "own parts": [Closing(), gs.SenderClock(gs.Exponential([-0.5]), partners=Loyal())],
}


@pytest.mark.parametrize(("tick", "directed"), [(0.0, True), (0.25, False)])
@pytest.mark.parametrize("name", PROCESSES)
def test_every_kind_of_term_conforms(name, tick, directed):
    assert gs.conformance(PROCESSES[name], contexts=[marked_context(tick, directed=directed)])["passed"].all()


@pytest.mark.parametrize("directed", [True, False])
def test_a_formulas_statistics_see_their_types_and_sum_weights(directed):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"source": rng.integers(5, size=80), "target": rng.integers(5, size=80)})
    rows = rows.assign(time=np.sort(rng.random(80)) * 30, kind=rng.choice(list("abc"), 80), size=rng.random(80) * 3)
    network = gs.TemporalNetwork.from_frame(rows, type="kind", weight="size", directed=directed)
    events = list(network.select(types=["a", "b"]).to_frame().iloc[:, :3].itertuples(index=False, name=None))
    for name in ("inertia", "degree", "transitivity", "events"):
        for options in ({"half_life": 4}, {"window": 6}, {"window": 6, "count": "partners"}):
            text = ", ".join(f"{key}={value!r}" for key, value in options.items())
            found = gs.statistics_at(network, f"{name}(type=['a', 'b'], {text})", rows)
            expected = [
                reference_current.statistic(name, events, range(5), u, v, t, directed, **options)
                for u, v, t in rows[["source", "target", "time"]].itertuples(index=False)
            ]
            np.testing.assert_allclose(found.iloc[:, 3], expected, atol=1e-9)
    found = gs.statistics_at(network, "inertia(count='weights', window=6, type='a')", rows).iloc[:, 3]
    ends = rows[["source", "target"]].to_numpy() if directed else np.sort(rows[["source", "target"]], 1)
    ago = rows["time"].to_numpy()[:, None] - rows["time"].to_numpy()
    counts = (ends[:, None] == ends).all(2) & (ago > 0) & (ago <= 6) & (rows["kind"] == "a").to_numpy()
    np.testing.assert_allclose(found, counts @ rows["size"], rtol=1e-8)
    assert ((found == 0) == ~counts.any(1)).all()
