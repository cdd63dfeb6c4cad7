"""Fits against known posteriors, and what a fit must not depend on."""

import random

import joblib
import logs
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import pyro_gsurv as gs


@pytest.fixture(scope="module")
def conjugate():
    """Few events, so that the posterior of their rate is skewed, and that posterior."""
    frame = pd.DataFrame({"source": list("abcab"), "target": list("bcaca"), "time": [0.3, 1.1, 1.7, 2.9, 3.4]})
    network = gs.TemporalNetwork.from_frame(frame, start=0, end=4, tick=0)
    return network, gs.Context(network.risk, 4.0), stats.gamma(logs.SHAPE + 5, scale=1 / (logs.RATE + 6 * 4))


def test_map_is_the_mode_and_has_no_interval(conjugate):
    network, context, _ = conjugate
    summary = logs.fit(logs.poisson, network, context=context).summary().loc["rate"]
    assert summary["mean"] == pytest.approx((logs.SHAPE + 5 - 1) / (logs.RATE + 24), rel=2e-3)
    assert summary[["sd", "low", "high"]].isna().all()


@pytest.mark.parametrize(
    ("method", "options", "effective"),
    [
        ("svi", {"refine": False, "draws": 2000}, 300),
        ("svi", {"refine": True, "draws": 150}, 75),
        ("nuts", {"chains": 2, "warmup": 50, "draws": 200}, 120),
        ("prior", {"draws": 400}, 400),
    ],
    ids=["guide", "refined", "nuts", "prior"],
)
def test_draws_follow_the_conjugate_posterior(conjugate, method, options, effective):
    network, context, exact = conjugate
    exact = stats.gamma(logs.SHAPE, scale=1 / logs.RATE) if method == "prior" else exact
    with joblib.parallel_config(n_jobs=1):
        fit = logs.fit(logs.poisson, network, method, context=context, **options)
    draws, summary = fit.draws["rate"], fit.summary().loc["rate"]
    assert abs(draws.mean() - exact.mean()) < 3.5 * exact.std() / np.sqrt(effective)
    assert abs(draws.std() / exact.std() - 1) < 3.5 / np.sqrt(effective)
    assert exact.cdf(summary[["low", "high"]]) == pytest.approx([0.05, 0.95], abs=0.8 / np.sqrt(effective))
    assert ("r_hat" in summary) == (method == "nuts")


def test_the_guide_keeps_the_correlation_of_coefficients():
    """Only the sum of two parameters is identified, so their posterior is a narrow ridge."""
    network = logs.network()

    def ridge(data):
        a, b = (pyro.sample(name, dist.Normal(logs.number(-2.0), 1.0)) for name in "ab")
        pyro.sample("events", gs.NetworkProcess([gs.ConstantRate((a + b).exp())], data.context), obs=data.events)

    a, b = logs.fit(ridge, network, "svi", refine=False, draws=2000).draws.values()
    assert (a + b).std() == pytest.approx(len(network) ** -0.5, rel=0.15)
    assert (a - b).std() == pytest.approx(np.sqrt(2), rel=0.15)


def test_the_papers_model_recovers_its_coefficients():
    model, template = gs.MarkovPWC(dimensions=0, features=("volume_long",)), logs.network()
    context = gs.prepare(template, cuts=[2.0, 20.0]).context.replace(end=1500.0, max_events=20_000)
    truth = np.array([[-0.5, 0.4], [-3.0, -0.3], [-5.0, 0.0]])
    known = gs.from_parameters(model, context, {"coefficients": truth, "sociality": np.linspace(-2.8, -2.0, 6)})
    fit = logs.fit(model, known.simulate(seed=0)[0], "svi", context=context, refine=False)
    for name in ("coefficients", "sociality"):
        draws = fit.draws[name]
        assert (draws.std(0) < 0.8).all()
        np.testing.assert_array_less(np.abs(draws.mean(0) - known.draws[name][0]), 4 * draws.std(0))


@pytest.mark.parametrize("method", ["map", "svi"])
def test_a_fit_that_stops_early_says_so(method):
    with pytest.warns(gs.ConvergenceWarning, match="raise max_steps="):
        fit = logs.fit(gs.MarkovPWC(), logs.network(), method, max_steps=2, refine=False)
    assert not fit.converged
    assert "NO" in repr(fit)


@pytest.mark.parametrize("grid", ["continuous", "grid"])
@pytest.mark.parametrize("model", logs.MODELS[1:], ids=logs.name)
def test_the_unit_and_origin_of_time_and_the_order_of_rows_do_not_matter(model, grid):
    """Rounding can move an optimiser's path, so scores may differ by 2%, and their log-likelihood by 0.1."""
    hours = logs.conversations()
    seconds = hours["time"] * 3600 if grid == "continuous" else (hours["time"] * 6).round().astype(int) * 600
    hours["time"] = seconds / 3600
    frames = hours, hours.assign(time=seconds + 1_700_000_000).sample(frac=1, random_state=0)
    first, second = (logs.fit(model, gs.TemporalNetwork.from_frame(frame)) for frame in frames)
    assert bool(first.context.timeline.tick) == bool(second.context.timeline.tick) == (grid == "grid")
    np.testing.assert_allclose(first.context.cuts, second.context.cuts, rtol=1e-6)
    ours, theirs = first.score(frames[0]), second.score(frames[1]).sort_index()
    np.testing.assert_allclose(ours["intensity"], theirs["intensity"] * 3600, rtol=0.02)
    np.testing.assert_allclose(ours["probability"], theirs["probability"], rtol=0.02)
    assert first.residuals().ks == pytest.approx(second.residuals().ks, abs=0.005)


def global_state():
    return (
        *(
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
        ),
        *(torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled(), np.geterr()),
        *(list(pyro.get_param_store().keys()), pyro.distributions.is_validation_enabled()),
    )


def test_fits_leave_each_other_and_the_process_alone_and_a_seed_repeats():
    def fit(network, seed):
        return logs.fit(logs.replies, network, "svi", seed=seed, refine=False, draws=5)

    state, network = global_state(), logs.network()
    queries = pd.DataFrame({"source": ["n0", "new"], "target": "n1", "time": 600.0})
    first = fit(network, 0)
    scores, replicate = first.score(queries), first.simulate(seed=0)[0].to_frame()
    other = fit(network, 1)
    other.score(queries.replace({"new": "newer"}))
    assert global_state() == state
    for same in (first, fit(network, 0)):
        pd.testing.assert_frame_equal(same.score(queries), scores, check_exact=True)
        pd.testing.assert_frame_equal(same.simulate(seed=0)[0].to_frame(), replicate, check_exact=True)
    assert not np.array_equal(first.draws["rates"], other.draws["rates"])


def test_later_events_do_not_leak_into_the_context():
    frame = logs.conversations()
    sliced = gs.TemporalNetwork.from_frame(frame).head(60)
    alone = gs.TemporalNetwork.from_frame(frame[frame["time"] <= sliced.end])
    first, second = gs.prepare(sliced).context, gs.prepare(alone).context
    for name in ("timeline", "features", "half_lives", "cuts", "event_rate", "end"):
        assert getattr(first, name) == getattr(second, name)


def test_a_prior_can_be_replaced():
    model = gs.EdgePoisson(dimensions=0, priors={"offset": dist.Normal(-5.0, 0.001)})
    assert logs.fit(model, logs.network()).draws["offset"] == pytest.approx([-5.0], abs=0.01)
    with pytest.raises(ValueError, match="has no prior 'ofset'. It has offset"):
        gs.EdgePoisson(priors={"ofset": dist.Normal(0.0, 1.0)})


def test_work_that_cannot_fit_in_memory_is_refused():
    with pytest.raises(MemoryError, match=r"GB .* Ask for fewer draws="):
        logs.fit(logs.replies, logs.network(), "svi", draws=10**13)
    with pytest.raises(MemoryError, match=r"GB .* Simulate fewer"):
        gs.from_parameters(logs.replies, logs.network()).simulate(10**13)
