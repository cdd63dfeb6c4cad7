"""The estimates of the log-likelihood are unbiased, and fits that use them land near the exact one."""

import itertools

import logs
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
import worlds
from scipy import stats

import pyro_gsurv as gs
from pyro_gsurv.design import dyads
from pyro_gsurv.inference import log_posterior
from pyro_gsurv.inference.log_posterior import LogPosterior
from pyro_gsurv.process import table
from pyro_gsurv.resources import one_thread
from pyro_gsurv.terms import base


def estimates(case, estimator, passes, n=None):
    """The exact log-likelihood of random events, and its mean estimate in each pass over the slices or batches."""
    world, rng = worlds.random_world(*worlds.case(case), n=n), np.random.default_rng(0)
    value, terms = worlds.value(worlds.random_events(world, rng, world.start, world.end, 12)), worlds.terms(world)

    def program(data):
        pyro.sample("unused", dist.Normal(0.0, 1.0))
        pyro.sample("events", gs.NetworkProcess(terms, data.context), obs=data.events)

    data = gs.Data(worlds.context(world), value)
    process, stream = gs.NetworkProcess(terms, data.context), estimator.stream(LogPosterior(program, data), rng)
    steps = passes * getattr(estimator, "slices", len(worlds.table(process, value).batches))
    values = [sum(likelihood(worlds.intensity(process))).item() for likelihood in itertools.islice(stream, steps)]
    return process.log_prob(value).item(), np.reshape(values, (passes, -1)).mean(1)


@pytest.mark.parametrize(
    "case",
    [
        "directed loops broadcast",
        "directed grid broadcast presence pairs calendar",
        "undirected loops replace",
        "undirected grid smooth",
        "bipartite presence calendar",
    ],
)
def test_the_contrastive_estimate_is_unbiased(case):
    exact, passes = estimates(case, gs.Contrastive(dyads=100, slices=3), 20)
    assert 0 < stats.sem(passes) < 0.5
    assert abs(passes.mean() - exact) < 4.5 * stats.sem(passes)


@pytest.mark.parametrize(
    "case",
    ["directed loops", "directed pairs", "undirected presence", "undirected custom", "bipartite", "bipartite presence"],
)
def test_the_sampled_estimate_is_unbiased(case, monkeypatch):
    monkeypatch.setattr(table, "BATCH_EVENTS", 1000 if "loops" not in case else 30)
    exact, passes = estimates(case, gs.Sampled(width=2), 60, n=12)
    assert 1e-6 < stats.sem(passes) < 2
    assert abs(passes.mean() - exact) < 4 * stats.sem(passes)


@pytest.fixture(scope="module")
def exact():
    network = gs.TemporalNetwork.from_frame(logs.conversations(starts=80, nodes=12))
    return logs.fit(logs.replies, network, "svi", refine=False, draws=400)


@pytest.mark.parametrize("estimator", [gs.Sampled(width=3), gs.Contrastive(dyads=50, slices=2)], ids=logs.name)
def test_an_estimated_fit_lands_near_the_exact_one(exact, estimator):
    fit = logs.fit(logs.replies, exact.network, estimator=estimator)
    assert logs.name(estimator) in repr(fit)
    for name, draws in exact.draws.items():
        np.testing.assert_array_less(np.abs(fit.draws[name][0] - draws.mean(0)), draws.std(0))


def test_an_estimator_that_misses_the_early_hazard_is_not_called_converged():
    with pytest.warns(gs.ConvergenceWarning, match="its estimator missed hazard"):
        logs.fit(gs.MarkovPWC(dimensions=0), gs.datasets.load("example"), estimator=gs.Contrastive(1), max_steps=200)


def test_chains_refuse_an_estimated_likelihood(exact):
    with pytest.raises(ValueError, match="need the exact likelihood"):
        logs.fit(logs.replies, exact.network, "nuts", estimator=gs.Sampled())


@pytest.mark.parametrize("options", [{}, {"activation": torch.exp}], ids=["compiled", "torch"])
def test_a_gradient_in_batches_blocks_and_tiles_is_the_whole_gradient(options, monkeypatch):
    def gradient():
        posterior = LogPosterior(gs.MultiClock(dimensions=2, **options), gs.prepare(logs.network()))
        value, slope = posterior.gradient(np.linspace(-2, 0, len(posterior.start)))
        return len(posterior.table.batches), np.append(slope, value)

    whole = gradient()[1]
    monkeypatch.setattr(table, "BATCH_EVENTS", 30)
    monkeypatch.setattr(base, "BLOCK", 4)
    monkeypatch.setattr(base, "TILE", 4)
    monkeypatch.setattr(dyads, "TILE", 4)
    batches, parts = gradient()
    assert batches > 2 and np.isfinite(whole).all()
    np.testing.assert_allclose(parts, whole, rtol=1e-9, atol=1e-9)


def test_gradients_side_by_side_are_those_one_at_a_time(monkeypatch):
    monkeypatch.setattr(log_posterior, "MIN_SHARED_WORK", 0)
    posterior = LogPosterior(gs.MultiClock(dimensions=2), gs.prepare(logs.network()))
    points = [posterior.start + shift for shift in (-0.1, 0.1)]
    with one_thread():
        np.testing.assert_equal(posterior.gradients(points), [posterior.gradient(x) for x in points])
