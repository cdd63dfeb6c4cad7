"""Pyro's own inference runs on the built-in programs."""

import logs
import numpy as np
import pyro
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_median

import pyro_gsurv as gs
from pyro_gsurv.inference.program import prior_draws

pytestmark = pytest.mark.parametrize("model", logs.MODELS, ids=logs.name)


@pytest.fixture
def data():
    with torch.random.fork_rng(), pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield gs.prepare(logs.network())


@pytest.mark.parametrize("particles", [1, 2])
def test_svi_lowers_the_loss(model, data, particles):
    guide = AutoNormal(poutine.block(model, hide=["events"]), init_loc_fn=init_to_median, init_scale=0.01)
    elbo = Trace_ELBO(num_particles=particles, vectorize_particles=particles > 1, max_plate_nesting=1)
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), elbo)
    losses = [svi.step(data) for _ in range(12)]
    assert np.mean(losses[-3:]) < losses[0] - 1


def test_each_vectorised_particle_has_its_own_likelihood(model, data):
    with pyro.plate("particles", 3, dim=-2):
        trace = poutine.trace(model).get_trace(data)
    events = trace.nodes["events"]
    assert events["fn"].batch_shape == (3, 1)
    shapes = {name: draws.shape[1:] for name, draws in prior_draws(model, data, 1, 0).items()}
    for i, together in enumerate(events["fn"].log_prob(events["value"]).ravel()):
        values = {name: trace.nodes[name]["value"][i].reshape(shape) for name, shape in shapes.items()}
        alone = poutine.trace(poutine.condition(model, values)).get_trace(data).nodes["events"]
        assert together.item() == pytest.approx(alone["fn"].log_prob(data.events).item(), rel=1e-10)


@pytest.mark.filterwarnings("ignore::pyro_gsurv.CapWarning")  # Predictive first tries the prior
def test_nuts_moves_and_predictive_simulates_from_its_draws(model, data):
    kernel = NUTS(model, step_size=0.01, adapt_step_size=False, max_tree_depth=2, init_strategy=init_to_median)
    mcmc = MCMC(kernel, num_samples=4, warmup_steps=0, disable_progbar=True)
    mcmc.run(data)
    draws = mcmc.get_samples()
    assert draws["offset"].std() > 0
    events = Predictive(model, draws)(data.unobserved())["events"].reshape(4, -1, 3)
    times = events[..., 2][events[..., 2].isfinite()]
    assert data.context.start < times.min() < times.max() <= data.context.end
    assert not torch.equal(events[0], events[1])


@pytest.mark.filterwarnings("ignore::pyro_gsurv.CapWarning")
@pytest.mark.parametrize("parallel", [False, True])
def test_predictive_simulates_from_the_prior(model, data, parallel):
    events = Predictive(model, num_samples=20, parallel=parallel)(data.unobserved())["events"].reshape(20, -1, 3)
    counts = events[..., 2].isfinite().sum(1)
    assert events.isnan().any(-1).any(-1).sum() <= 10, "most prior draws should reach the window's end"
    assert len(counts.unique()) > 5
