"""Every hazard on every clock: the direct sum, time rescaling, and recovery of known parameters."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import reference as ref
import torch
import worlds
from scipy import stats

import pyro_gsurv as gs

CUT = (0.7,)
HAZARDS = {  # true parameters, and the hazard that they make
    "piecewise": ([0.0, 0.5, -1.2], lambda a, b, c: ref.Pieces(CUT, [[a, b], [c, b]])),
    "exponential": ([-0.6, 0.5], lambda a, b: ref.Pieces((), [[a, b]])),
    "weibull": ([-0.5, 0.5, 0.7], lambda a, b, c: ref.Smooth("weibull", [a, b], c)),
    "lognormal": ([-0.2, 0.5, 1.2], lambda a, b, c: ref.Smooth("lognormal", [a, b], c)),
    "loglogistic": ([-0.2, 0.5, 1.4], lambda a, b, c: ref.Smooth("loglogistic", [a, b], c)),
    "gompertz": ([0.0, 0.5, -0.6], lambda a, b, c: ref.Smooth("gompertz", [a, b], c)),
    "neural": ([0.0, 0.7, -1.2], lambda a, b, c: ref.Pieces(CUT, [[a, c], [b, b]], hidden=[[0.2], [1.0]])),
    "own": ([0.3, 0.5], lambda a, b: ref.Smooth("lomax", [a, b], 0.9)),
}
CLOCKS = {
    "dyad": ([("dyad", 0)], "volume"),
    "pair": ([("follow-up", 0), ("reply", 0)], "volume"),
    "sender": ([("sending", 0), ("receiving", 0)], "source_out"),
    "receiver": ([("sending", 1), ("receiving", 1)], "source_in"),
}


def world_of(hazard, clock, parameters):
    triggers, feature = CLOCKS[clock]
    pools = {"uniform": 1.0, "sent_short": 2.0}
    terms = [ref.Term(trigger, HAZARDS[hazard][1](*parameters), (feature,), role, pools) for trigger, role in triggers]
    base = ref.Base(-1.4, [0.2, 0.0, -0.2], [[0.0], [0.5], [0.2]])
    features = {feature: (feature, 1.5, 2.5, 0.9, 0.4)}
    return ref.World(3, "directed", 0.0, 1000.0, base, terms, features=features, half_lives=worlds.HALF_LIVES)


def stacked(rows):
    return (
        torch.stack([stacked(row) for row in rows])
        if isinstance(rows, list)
        else torch.as_tensor(rows, dtype=torch.float64)
    )


def differentiable_terms(hazard, clock, parameters):
    world = world_of(hazard, clock, parameters)
    for term in world.terms:
        term.hazard.coefficients = stacked(term.hazard.coefficients)
    return worlds.terms(world)


@pytest.fixture(scope="module", params=[(h, c) for h in HAZARDS for c in CLOCKS], ids="-".join)
def simulated(request):
    """The names of a hazard and a clock, their process, and its first 300 events."""
    world = world_of(*request.param, HAZARDS[request.param[0]][0])
    with pytest.warns(gs.CapWarning):
        (network,) = worlds.given(world).simulate(seed=0, max_events=300)
    events = worlds.events_of(network)
    return request.param, replace(world, end=events[-1][2]), events


@pytest.mark.parametrize("tick", [0.0, worlds.TICK])
def test_log_prob_is_the_direct_sum(simulated, tick):
    world = replace(simulated[1], tick=tick, start=6 * worlds.TICK, end=28 * worlds.TICK)
    rng = np.random.default_rng(0)
    world.past = worlds.random_events(world, rng, 0.0, world.start, 4)
    events = worlds.random_events(world, rng, world.start, world.end, 10)
    log_prob = worlds.process(world).log_prob(worlds.value(events))
    assert log_prob.item() == pytest.approx(ref.log_likelihood(world, events), rel=1e-8)


def test_rescaled_gaps_are_exponential(simulated):
    _, world, events = simulated
    gaps = ref.rescaled_gaps(world, events)
    assert stats.kstest(gaps, "expon").pvalue > 1e-4
    assert abs(np.mean(gaps) - 1) < 4 / np.sqrt(len(gaps))
    early = replace(world, end=events[39][2])
    residuals = worlds.given(early).residuals(worlds.network(early, events[:40]))
    np.testing.assert_allclose(residuals.values, gaps[:40], rtol=1e-6, atol=1e-10)


def test_a_fit_recovers_the_parameters(simulated):
    names, world, events = simulated
    truth, context = stacked(HAZARDS[names[0]][0]), worlds.context(world)
    positive = names[0] in ("weibull", "lognormal", "loglogistic")

    def program(data):
        wide = dist.Normal(torch.zeros(len(truth) - positive, dtype=torch.float64), 3.0).to_event(1)
        parameters = [*pyro.sample("free", wide)]
        if positive:
            parameters.append(pyro.sample("shape", dist.LogNormal(torch.zeros((), dtype=torch.float64), 1.0)))
        pyro.sample(
            "events", gs.NetworkProcess(differentiable_terms(*names, parameters), data.context), obs=data.events
        )

    def slope(parameters):
        leaf = parameters.clone().requires_grad_()
        log_prob = gs.NetworkProcess(differentiable_terms(*names, leaf), context).log_prob(worlds.value(events))
        return torch.autograd.grad(log_prob, leaf)[0]

    fit = gs.fit(program, worlds.network(world, events), "map", context=context, progress=False)
    estimate = torch.tensor(np.concatenate([draws.ravel() for draws in fit.draws.values()]))
    here = slope(estimate)
    information = torch.stack(
        [(here - slope(estimate + step)) / 1e-5 for step in 1e-5 * torch.eye(len(truth)).double()]
    )
    error = information.inverse().diagonal().sqrt()
    assert (error < 0.3).all(), "the events should pin the parameters down"
    assert ((estimate - truth).abs() < 4 * error).all()
    assert (information.inverse() @ here).abs().lt(0.3 * error).all(), "a wide prior should leave the maximum in place"


@pytest.mark.parametrize("shape", [0.4, 1.0, 2.5])
@pytest.mark.parametrize(
    ("hazard", "scipy"),
    [
        (lambda x, shape: gs.Exponential(x), lambda speed, shape: stats.expon(scale=1 / speed)),
        (gs.Weibull, lambda speed, shape: stats.weibull_min(shape, scale=1 / speed)),
        (gs.LogNormal, lambda speed, shape: stats.lognorm(shape, scale=1 / speed)),
        (gs.LogLogistic, lambda speed, shape: stats.fisk(shape, scale=1 / speed)),
        (gs.Gompertz, lambda speed, shape: stats.gompertz(speed / shape, scale=1 / shape)),
    ],
    ids=["exponential", "weibull", "lognormal", "loglogistic", "gompertz"],
)
def test_survival_functions_agree_with_scipy(hazard, scipy, shape):
    elapsed = np.geomspace(1e-3, 2.0, 25)
    x = np.column_stack([np.ones(25), np.linspace(-1, 1, 25)])
    ours, theirs = hazard([-0.3, 0.5], shape), scipy(np.exp(x @ [-0.3, 0.5]), shape)
    arguments = torch.tensor(elapsed), torch.tensor(x)
    np.testing.assert_allclose(-ours.cumulative(*arguments), theirs.logsf(elapsed), rtol=1e-8, atol=1e-14)
    np.testing.assert_allclose(ours.log_hazard(*arguments), theirs.logpdf(elapsed) - theirs.logsf(elapsed), rtol=1e-7)


def test_gompertz_without_growth_is_exponential_with_the_right_gradient():
    growth, elapsed = torch.zeros((), dtype=torch.float64, requires_grad=True), torch.tensor([3.0], dtype=torch.float64)
    cumulative = gs.Gompertz([0.0], growth).cumulative(elapsed, torch.ones(1, 1, dtype=torch.float64))
    assert cumulative.item() == pytest.approx(3.0)
    assert torch.autograd.grad(cumulative, growth)[0].item() == pytest.approx(4.5)
