"""Pyro's guides and samples go in, and the default guide comes out as one of Pyro's."""

import logs
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, autoguide
from scipy import signal, special, stats

import pyro_gsurv as gs
from pyro_gsurv.inference import chains
from pyro_gsurv.inference.diagnostics import import_arviz, smallest_bulk_ess
from pyro_gsurv.inference.log_posterior import LogPosterior
from pyro_gsurv.resources import progress_bar


@pytest.fixture(autouse=True)
def own_store():
    with torch.random.fork_rng(), pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="module")
def conjugate():
    """A log, the posterior of its one rate, and minus the log of its evidence."""
    network = logs.network()
    context = gs.prepare(network).context
    shape, rate = logs.SHAPE + len(network), logs.RATE + 30 * (context.end - context.start)
    evidence = (
        logs.SHAPE * np.log(logs.RATE) - special.gammaln(logs.SHAPE) + special.gammaln(shape) - shape * np.log(rate)
    )
    return network, stats.gamma(shape, scale=1 / rate), -evidence


def by_hand(data):
    loc = pyro.param("loc", logs.number(-3.0))
    scale = pyro.param("scale", logs.number(0.3), constraint=dist.constraints.positive)
    pyro.sample("rate", dist.LogNormal(loc, scale))


GUIDES = {
    "default": lambda: None,
    "FisherNormal": lambda: gs.FisherNormal,
    "AutoNormal": lambda: autoguide.AutoNormal,
    "AutoMultivariateNormal": lambda: autoguide.AutoMultivariateNormal,
    "AutoLaplaceApproximation": lambda: autoguide.AutoLaplaceApproximation,
    "instance": lambda: autoguide.AutoDiagonalNormal(logs.poisson),
    "function": lambda: by_hand,
}


@pytest.mark.parametrize("name", GUIDES)
def test_a_guide_finds_the_conjugate_posterior_and_its_loss_the_evidence(conjugate, name):
    network, exact, loss = conjugate
    state = torch.get_rng_state()
    fit = logs.fit(logs.poisson, network, "svi", guide=GUIDES[name](), refine=False, draws=400)
    assert abs(fit.draws["rate"].mean() - exact.mean()) < 0.35 * exact.std()
    assert fit.draws["rate"].std() == pytest.approx(exact.std(), rel=0.2)
    if name != "AutoLaplaceApproximation":  # whose loss is that of a point
        assert fit.losses[-20:].mean() == pytest.approx(loss, abs=0.6)
    assert not list(pyro.get_param_store().keys()) and torch.equal(torch.get_rng_state(), state)


def test_the_losses_of_map_fall_to_minus_the_log_posterior(conjugate):
    network, exact, loss = conjugate
    fit = logs.fit(logs.poisson, network)
    assert len(fit.losses) == fit.diagnostics.steps and (np.diff(fit.losses) <= 1e-9).all()
    assert fit.losses[-1] == pytest.approx(loss - exact.logpdf(fit.draws["rate"][0]))


def test_a_guide_that_is_a_point_gives_no_intervals(conjugate):
    fit = logs.fit(logs.poisson, conjugate[0], "svi", guide=autoguide.AutoDelta)
    assert fit.score(fit.network.to_frame()).filter(like="_low").isna().all(axis=None)


def test_a_guide_must_cover_every_site():
    with pytest.raises(ValueError, match="The guide does not sample 'rates'"):
        logs.fit(logs.replies, logs.network(), "svi", guide=by_hand)
    with pytest.raises(ValueError, match="goes with method='svi'"):
        logs.fit(logs.replies, logs.network(), "map", guide=autoguide.AutoNormal)


def test_an_autoguide_fits_a_built_in_model_with_broadcasts():
    with pytest.warns(gs.ConvergenceWarning):  # the 900 steps that it needs would take most of a minute
        model, guide = gs.MultiClock(dimensions=2), autoguide.AutoNormal
        fit = logs.fit(model, logs.network(), "svi", guide=guide, draws=20, max_steps=150)
    assert "with AutoNormal" in repr(fit) and fit.losses[-20:].mean() < fit.losses[:5].mean() - 10
    np.testing.assert_allclose(fit.shares()["share"], logs.fitted().shares()["share"], atol=0.08)


def test_the_default_guide_is_the_same_under_stock_svi():
    fit, data = logs.fitted(), gs.prepare(logs.network())
    guide, elbo = fit.guide, Trace_ELBO(num_particles=60)
    assert elbo.loss(fit.model, guide, data) == pytest.approx(fit.losses[-20:].mean(), abs=3)
    draws = Predictive(guide, num_samples=200)(data)

    def spreads(sites):
        """A level and its baseline count only by their sum."""
        hazards = np.asarray(sites["pair_level"])[..., None] + np.asarray(sites["pair_baseline"])
        return np.r_[hazards.std(0).ravel(), np.asarray(sites["sociality"]).std(0).ravel()]

    assert np.median(spreads(draws) / spreads(fit.draws)) == pytest.approx(1.0, abs=0.15)
    np.testing.assert_array_equal(draws["broadcast_pools"][0].reshape(1, -1), fit.draws["broadcast_pools"][0])


def test_stock_svi_trains_the_default_guide_to_the_default_fit():
    network, model = logs.network(), gs.MarkovPWC(dimensions=0)
    data, guide = gs.prepare(network), gs.FisherNormal(model)
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.99}), Trace_ELBO())
    losses = [svi.step(data) for _ in range(200)]
    ours = logs.fit(model, network, "svi", refine=False, draws=300)
    assert np.mean(losses[-50:]) == pytest.approx(ours.losses[-40:].mean(), abs=1.5)
    stock = gs.from_draws(model, network, Predictive(guide, num_samples=300)(data)).summary()
    summary = ours.summary()
    assert ((stock["mean"] - summary["mean"]).abs() < 0.6 * summary["sd"]).all()
    np.testing.assert_allclose(stock["sd"], summary["sd"], rtol=0.4)
    assert guide.median()["offset"].item() == pytest.approx(summary["mean"]["offset"], abs=0.1)


def test_a_fit_goes_on_from_an_earlier_one_whose_nodes_it_matches_by_label():
    frame = logs.conversations(starts=150, nodes=8)
    model, network = gs.MultiClock(dimensions=0), gs.TemporalNetwork.from_frame(frame)
    cold = logs.fit(model, network)
    warm = logs.fit(model, network, init=cold)
    assert warm.diagnostics.steps < 0.7 * cold.diagnostics.steps
    assert warm.losses[0] == pytest.approx(cold.losses[-1], abs=0.1)
    grown = network.append(pd.DataFrame({"source": ["a"], "target": ["n0"], "time": [network.end + 1]}))
    assert grown.nodes[0] == "a"
    updated, afresh = logs.fit(model, grown, init=cold), logs.fit(model, grown)
    assert updated.losses[0] - updated.losses[-1] < 0.1 * (afresh.losses[0] - afresh.losses[-1])
    assert updated.losses[-1] == pytest.approx(afresh.losses[-1], abs=0.2)


def test_the_samples_of_stock_nuts_make_a_fit(conjugate):
    network, exact, _ = conjugate
    mcmc = MCMC(NUTS(logs.poisson, init_strategy=autoguide.init_to_median), 100, 50, disable_progbar=True)
    mcmc.run(gs.prepare(network))
    rates = mcmc.get_samples()["rate"]
    fit = gs.from_draws(logs.poisson, network, mcmc.get_samples())
    score = fit.score(network.to_frame().head(1))["intensity"].item()
    assert score == pytest.approx(rates.mean().item() / fit.context.timeline.unit)
    assert abs(rates.mean() - exact.mean()) < 0.6 * exact.std()


@pytest.mark.parametrize("memory", [0.0, 0.8])
def test_a_refining_chain_counts_its_effective_draws_as_arviz_does(memory):
    chain = np.exp(signal.lfilter([1], [1, -memory], np.random.default_rng(0).standard_normal(1200)))
    assert smallest_bulk_ess(chain[:, None]) == pytest.approx(float(import_arviz().ess(chain)), rel=0.15)
    assert smallest_bulk_ess(np.column_stack([chain, chain * 0])) == 0


def test_trading_scales_against_embeddings_keeps_the_prior_and_the_likelihood():
    posterior = LogPosterior(gs.EdgePoisson(dimensions=2), gs.prepare(logs.network()))
    (scales, factors), rng = posterior.products[0], np.random.default_rng(0)
    mean, spread = posterior.gaussians.mean.numpy(), np.maximum(posterior.gaussians.precision.numpy(), 1) ** -0.5
    before = mean + spread * rng.standard_normal((1500, len(mean)))
    after = before.copy()
    for _ in range(5):
        after = np.array([chains._trade(posterior, x, rng)[0] for x in after])
    assert (after[:, scales] != before[:, scales]).mean() > 0.95
    assert stats.kstest((after - mean)[:, scales].ravel(), "norm").pvalue > 0.01
    assert stats.kstest((after[:, factors] ** 2).sum(1).ravel(), "chi2", [len(factors)]).pvalue > 0.01
    moved, change = chains._trade(posterior, posterior.start, rng)
    assert change and posterior.gradient(moved)[0] - posterior.gradient(posterior.start)[0] == pytest.approx(change)


def test_a_chain_that_goes_on_leaves_out_its_earlier_half_if_it_can():
    posterior = LogPosterior(gs.EdgePoisson(dimensions=0), gs.prepare(logs.network()))
    guide, seen = gs.fit(gs.EdgePoisson(dimensions=0), logs.network(), refine=False, progress=False).guide, []

    def is_enough(part):
        seen.append(part.draws)
        return len(seen) == 3

    with progress_bar("", False) as bar:
        kept = chains.refine(posterior, guide.start[0], 10, np.random.default_rng(0), bar, is_enough).draws
    assert list(map(len, seen)) == [10, 10, 30] and np.array_equal(kept, seen[2])


def test_chains_are_judged_by_arviz_and_must_agree():
    network, rates = logs.network(), np.random.default_rng(0).gamma(50, 1e-3, (4, 100))
    summary = gs.from_draws(logs.poisson, network, {"rate": rates}).summary().loc["rate"]
    expected = float(import_arviz().ess(rates)), float(import_arviz().rhat(rates))
    assert (summary["ess"], summary["r_hat"]) == pytest.approx(expected)
    with pytest.warns(gs.ConvergenceWarning, match="chains disagree"):
        assert not gs.from_draws(logs.poisson, network, {"rate": rates * [[1], [1], [1], [2]]}).converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rates": None}, "no draws of the site 'rates'"),
        ({"rate": np.ones(5)}, "has no site 'rate'"),
        ({"sociality": np.zeros((5, 7))}, r"has shape \(6,\), but its draws have \(5, 7\)"),
        ({"sociality": np.zeros(6)}, "need a first dimension of draws"),
        ({"sociality": np.zeros((4, 6))}, "Every site needs the same draws"),
        ({"sociality": np.full((5, 6), np.nan)}, "outside its prior's support"),
    ],
)
def test_draws_that_do_not_fit_the_model_are_refused(change, message):
    draws = {"sociality": np.zeros((5, 6)), "rates": np.zeros((5, 2, 1))} | change
    with pytest.raises(ValueError, match=message):
        gs.from_draws(logs.replies, logs.network(), {name: x for name, x in draws.items() if x is not None})
