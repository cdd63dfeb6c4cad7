"""Simulation against the paper's Algorithm 1, against exact probabilities, and against the likelihood."""

import runpy
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference as ref
import torch
import worlds
from scipy import stats

import pyro_gsurv as gs
from pyro_gsurv.inference.program import exclusive


def replicates(world, n):
    return [worlds.events_of(network) for network in worlds.given(world).simulate(n, seed=0)]


@pytest.mark.parametrize("case", ["directed senders replace", "undirected loops calendar", "bipartite presence"])
def test_thinning_agrees_with_algorithm_1(case):
    world = worlds.random_world(*worlds.case(case), n=4 if "bipartite" in case else 3)
    rng = np.random.default_rng(0)

    def statistics(events):
        counts, times = Counter(event[:2] for event in events), [world.start, *(event[2] for event in events)]
        repeats = sum(a[:2] == b[:2] for a, b in zip(events, events[1:], strict=False))
        return [len(events), times[-1], (np.diff(times) < 0.3).sum(), repeats, *(counts[dyad] for dyad in world.dyads)]

    literal = np.array([statistics(ref.algorithm_1(world, rng)) for _ in range(80)])
    ours = np.array([statistics(events) for events in replicates(world, 400)])
    error = np.sqrt(np.r_[ours, literal].var(0) * (1 / len(ours) + 1 / len(literal)))
    assert literal[:, 0].mean() > 3
    np.testing.assert_array_less(np.abs(ours.mean(0) - literal.mean(0)), 4 * error + 1e-12)


@pytest.mark.parametrize(
    "case", ["directed broadcast", "undirected loops", "bipartite broadcast pairs", "directed habit broadcast"]
)
def test_the_outcomes_of_a_tick_have_their_exact_probabilities(case):
    world = worlds.random_world(*worlds.case(case, "grid"), n=6 if "bipartite" in case else 3, level=-0.2)
    world, n = replace(world, end=7 * worlds.TICK), 1000
    counts, log = Counter(tuple(event[:2] for event in events) for events in replicates(world, n)), ref.Log(world)
    outcomes = [()]
    for dyad in world.dyads:
        outcomes += [(*outcome, dyad) for outcome in outcomes]
    expected = np.array([n * log.tick_probability(outcome, world.end) for outcome in outcomes])
    observed, common = np.array([counts[outcome] for outcome in outcomes]), expected > 5
    assert observed.sum() == n
    pooled = (np.append(x[common], x[~common].sum()) for x in (observed, expected))
    assert stats.chisquare(*pooled).pvalue > 1e-3


@pytest.mark.parametrize(
    "case",
    [
        "directed loops broadcast calendar",
        "directed grid broadcast presence pairs replace",
        "directed grid senders covariates custom",
        "undirected loops presence calendar replace",
        "undirected grid loops pairs calendar",
        "undirected grid smooth calendar presence",
        "bipartite broadcast presence pairs",
        "bipartite grid calendar",
        "directed habit loops broadcast calendar covariates",
        "undirected habit grid presence loops",
        "bipartite habit pairs custom",
    ],
)
def test_the_score_of_simulated_networks_has_mean_zero(case):
    """The gradient of the log-likelihood has mean zero only under the very process that the likelihood describes.

    So this tests the parameters' roles in the simulation: broadcast sizes, frailties, calendars, features and nodes.
    """
    world = worlds.random_world(*worlds.case(case), level=-0.8)
    terms = worlds.terms(world)
    process, parameters = gs.NetworkProcess(terms, worlds.context(world)), worlds.parameters(terms)
    with exclusive():
        values = process.sample((40 if "smooth" in case else 100,))
    leaves = [tensor.requires_grad_() for tensor in parameters.values()]
    scores = [torch.autograd.grad(process.log_prob(value), leaves, materialize_grads=True) for value in values]
    for name, score in zip(parameters, map(torch.stack, zip(*scores, strict=True)), strict=True):
        score = score.reshape(len(values), -1).numpy()
        # A parameter that few events inform has a skewed score, for which the normal approximation fails.
        informed = (score.std(0) > 0.05) & ((score > 0).mean(0) > 0.2) & ((score < 0).mean(0) > 0.2)
        informed |= score.std(0) > 0.7
        z = score.mean(0)[informed] / stats.sem(score[:, informed], axis=0) if informed.any() else 0
        assert np.all(np.abs(z) < 4.7), name


@pytest.mark.parametrize("case", ["directed loops", "directed presence pairs", "undirected loops", "bipartite"])
def test_each_pool_supplies_its_share_of_the_partners(case):
    """A pool's weight leaves the integral alone, so the events' scores for it are uncorrelated and have mean zero."""
    world = worlds.random_world(*worlds.case(case), n=60, level=-0.3)
    world = replace(world, base=replace(world.base, offset=-4.0), end=600.0)
    context = worlds.context(world, max_events=100_000)

    def process(**weights):
        pools = dict.fromkeys(worlds.POOLS, 1.0) | {"uniform": 0.1} | weights
        terms = [replace(term, pools=pools) for term in world.terms if term.on_nodes]
        return gs.NetworkProcess(worlds.terms(replace(world, terms=terms)), context)

    with exclusive():
        events = worlds.table(process(), process().sample()).whole
    assert len(events) > 10_000
    for pool in worlds.POOLS[:-1]:
        scores = (
            (worlds.intensity(process(**{pool: 1.001})).rate(events) / worlds.intensity(process()).rate(events))
            .log()
            .numpy()
        )
        assert abs(scores.sum()) < 4 * np.sqrt((scores**2).sum()), pool


@pytest.mark.parametrize("kind", worlds.KINDS)
@pytest.mark.parametrize("end", [0.8, 40.0], ids=["sparse", "dense"])
def test_base_events_fall_on_dyads_in_proportion_to_their_rates(kind, end):
    """A sparse window thins a bound that factorises, and a dense one draws from the table of dyads."""
    world = worlds.random_world(kind, 0.0, *["loops"] * (kind != "bipartite"))
    world, n = replace(world, terms=[], past=[], start=0.0, end=end), round(400 / end)
    counts = Counter(event[:2] for events in replicates(world, n) for event in events)
    expected = np.array([n * end * world.base_rate(*dyad) for dyad in world.dyads])
    chi_square = ((np.array([counts[dyad] for dyad in world.dyads]) - expected) ** 2 / expected).sum()
    assert set(counts) == set(world.dyads)
    assert stats.chi2.sf(chi_square, len(expected)) > 1e-3


def test_a_long_run_keeps_its_distribution_as_its_arrays_grow():
    world = replace(worlds.random_world(*worlds.case("directed broadcast loops"), level=-0.8), end=2500.0)
    fit = worlds.given(world, max_events=100_000)
    (network,) = fit.simulate(seed=0)
    assert len(network) > 10_000
    assert fit.residuals(network).p > 1e-3


def test_a_capped_replicate_is_marked_and_is_the_start_of_the_whole_one():
    fit = worlds.given(worlds.random_world("directed", level=-0.5))
    (whole,) = fit.simulate(seed=0)
    with pytest.warns(gs.CapWarning, match="1 of 1 replicates hit the cap of 10"):
        (capped,) = fit.simulate(seed=0, max_events=10)
    assert capped.capped and not whole.capped
    assert worlds.events_of(capped) == worlds.events_of(whole)[:10]
    assert capped.end == worlds.events_of(capped)[-1][2]
    assert not fit.simulate(seed=0, max_events=len(whole))[0].capped
    with pytest.raises(ValueError, match="not whole"):
        gs.fit(gs.EdgePoisson(), capped)


def test_a_capped_sample_is_marked_and_has_no_likelihood():
    process = worlds.process(worlds.random_world("directed", level=-0.5), max_events=5)
    with exclusive(), pytest.warns(gs.CapWarning):
        value = process.sample()
    assert process.network(value).capped
    with pytest.raises(ValueError, match="hit its cap"):
        process.log_prob(value)


@pytest.mark.parametrize("tick", [0.0, 1.0])
def test_a_process_that_explodes_stops_at_the_cap(tick):
    hazard = gs.Exponential([0.0, 20.0])
    context = gs.Context(gs.RiskSet.of(3), 1000.0, timeline=gs.Timeline(tick=tick), max_events=200)
    context = context.replace(features={"out": gs.Feature("source_out")})
    fit = gs.from_parameters([gs.ConstantRate(0.1), gs.SenderClock(hazard, hazard, ["out"])], context)
    with pytest.warns(gs.CapWarning):
        assert fit.simulate(seed=0)[0].capped


@pytest.mark.parametrize(
    "times",
    [
        lambda ticks: 1_700_000_007 + 20 * ticks,
        lambda ticks: 0.35 + ticks / 10,
        lambda ticks: pd.Timestamp("2024-03-30 12:03", tz="Europe/Paris") + pd.to_timedelta(15 * ticks, unit="min"),
    ],
    ids=["integers", "floats", "datetimes"],
)
def test_replicates_lie_on_the_grid_of_the_log(times):
    rng = np.random.default_rng(0)
    ticks = np.r_[0, 299, rng.integers(300, size=150)]
    frame = pd.DataFrame({"source": rng.choice(["a", "b"], 152), "target": rng.choice(["c", "d"], 152)})
    network = gs.TemporalNetwork.from_frame(frame.assign(time=times(ticks)))
    fit = gs.from_parameters([gs.ConstantRate(0.1), gs.SenderClock(gs.Exponential([-1.0]))], network)
    reached = set()
    for replicate in fit.simulate(20, seed=0):
        steps = (replicate.time - network.raw_start) / network.tick
        np.testing.assert_allclose(steps, np.rint(steps), atol=1e-9)
        assert replicate.to_frame()["time"].dtype == network.to_frame()["time"].dtype
        assert not replicate.to_frame().duplicated().any()
        reached |= set(np.rint(steps))
    assert reached == set(range(300))


@pytest.mark.parametrize("grid", ["continuous", "grid"])
def test_a_continuation_follows_from_the_history_that_it_is_given(grid):
    world = worlds.random_world(*worlds.case("directed", grid))
    early, end = replace(world, end=15 * worlds.TICK), world.end
    events = worlds.random_events(early, np.random.default_rng(0), early.start, early.end - worlds.TICK, 5)
    continued = worlds.given(early).simulate(5, seed=0, history=worlds.network(early, events), end=end)
    direct = replicates(replace(world, past=world.past + events, start=early.end), 5)
    for network, expected in zip(continued, direct, strict=True):
        assert network.n_past == len(world.past + events)
        np.testing.assert_allclose(worlds.events_of(network), expected)


def test_the_shipped_example_comes_from_its_stated_parameters():
    truth = runpy.run_path(str(Path(__file__).parents[1] / "data" / "make_example.py"))["truth"]()
    example = gs.datasets.load("example")
    residuals = truth.residuals(example)
    assert residuals.p > 1e-3
    assert abs(residuals.values.mean() - 1) < 4 / np.sqrt(len(residuals.values))
    others = [truth.log_likelihood(network)[0] / len(network) for network in truth.simulate(12, seed=0)]
    assert abs(truth.log_likelihood(example)[0] / len(example) - np.mean(others)) < 5 * np.std(others)
