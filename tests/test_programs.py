"""What a user's program may hold: groups, derived sites, parameters without priors, modules, and any prior."""

import logs
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer.autoguide import AutoNormal
from scipy import stats

import pyro_gsurv as gs

TEAMS = pd.DataFrame({"node": [f"n{i}" for i in range(15)], "team": list("aaaaaabbbbbbabc")})
UNSEEN = pd.DataFrame({"source": ["n12", "n13", "n14"], "target": "n0", "time": 1.0})  # of the teams a, b and c


def observe(data, *terms):
    pyro.sample("events", gs.NetworkProcess(terms, data.context), obs=data.events)


def normal(mean, sd):
    return dist.Normal(logs.number(mean), sd)


def by_team(data):
    with data.groups("team"):
        team = pyro.sample("team", normal(-2.5, 1.0))
    with data.nodes:
        sociality = pyro.sample("sociality", dist.Normal(team[data.group_of("team")], 0.1))
    pyro.deterministic("gap", team[0] - team[1])
    observe(data, gs.LatentRate(sociality=sociality))


def test_an_effect_by_group_is_labelled_and_serves_unseen_nodes(tmp_path):
    risk = gs.RiskSet.of(TEAMS["node"][:12])
    truth = [gs.LatentRate(sociality=np.repeat([-2.0, -3.0], 6))]
    (network,) = gs.from_parameters(truth, gs.Context(risk, 600.0)).simulate(seed=0)
    context = gs.prepare(network, [gs.Group(TEAMS, "team")], unit=1).context
    fit = logs.fit(by_team, network, "svi", context=context, refine=False, draws=400)
    summary = fit.summary()
    assert summary.index.tolist() == ["team[a]", "team[b]", "team[c]", "gap"]
    assert summary["mean"].tolist() == pytest.approx([-2.0, -3.0, -2.5, 1.0], abs=0.2)
    np.testing.assert_allclose(fit.to_arviz(["posterior"]).posterior["gap"][0], -np.diff(fit.draws["team"])[:, 0])
    scores = fit.score(UNSEEN, kind="intensity")
    logs_of = np.log(scores[["intensity_low", "intensity_high"]])
    assert logs_of.mean(axis=1).tolist() == pytest.approx([-4.0, -5.0, -4.5], abs=0.3)
    assert np.diff(logs_of).ravel().tolist() == pytest.approx([0.45, 0.45, 3.3], rel=0.35)
    fit.save(tmp_path / "fit")
    loaded = gs.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.score(UNSEEN, kind="intensity"), scores, check_exact=True)
    pd.testing.assert_frame_equal(loaded.summary(), summary)
    with pytest.raises(ValueError, match=r"'team' lacks 1 node\(s\), such as \['stranger'\]"):
        loaded.score(UNSEEN.assign(source="stranger"))


@pytest.mark.parametrize("fitted_teams", [1, 2])
def test_a_program_that_reads_the_labels_is_asked_about_unseen_nodes(fitted_teams, tmp_path):
    def by_label(data):
        means = [-1.0 if label.startswith("x") else -3.0 for label in data.context.risk.labels]
        with data.nodes:
            sociality = pyro.sample("sociality", normal(means, 0.1))
        observe(data, gs.LatentRate(sociality=sociality))

    nodes = ["n0", "n1", "x0"][: 1 + fitted_teams]
    fit = gs.from_parameters(by_label, gs.Context(gs.RiskSet.of(nodes), 1.0))
    queries = UNSEEN.assign(source=["x1", "n7", "x2"])
    assert fit.score(queries)["intensity"].tolist() == pytest.approx(np.log1p(np.exp([-4.0, -6.0, -4.0])))
    fit.save(tmp_path / "fit")
    if fitted_teams == 2:
        with pytest.raises(ValueError, match="only its program can say"):
            gs.load(tmp_path / "fit").score(queries)
    pd.testing.assert_frame_equal(gs.load(tmp_path / "fit", by_label).score(queries), fit.score(queries))


@pytest.mark.parametrize(
    ("prior", "exact", "is_saved"),
    [
        (lambda: normal(0.5, 2.0), stats.norm(0.5, 2), True),
        (lambda: dist.StudentT(logs.number(3.0), 1.0, 0.5), stats.t(3, 1, 0.5), True),
        (lambda: dist.Gamma(logs.number(2.0), 4.0), stats.gamma(2, scale=0.25), True),
        (lambda: dist.Gumbel(logs.number(0.0), 1.0), stats.gumbel_r(), False),
        (lambda: dist.Beta(logs.number(2.0), logs.number(3.0)), stats.beta(2, 3), False),
    ],
    ids=["normal", "student", "gamma", "gumbel", "beta"],
)
def test_an_unseen_node_is_drawn_from_any_prior(prior, exact, is_saved):
    def program(data):
        with data.nodes:
            sociality = pyro.sample("sociality", prior())
        observe(data, gs.LatentRate(sociality=sociality))

    context = gs.Context(gs.RiskSet.of(["a", "b"]), 1.0)
    fit = logs.fit(program, context.decode(), "prior", context=context, draws=60)
    assert (fit.posterior.population is not None) == is_saved
    found = []
    for unseen in (["c", "d", "e", "f", "g"], ["g"]):
        wider = fit.context.replace(risk=fit.context.risk.with_nodes(unseen))
        found.append(np.stack([one.terms[0].sociality[2:] for one in fit.posterior.intensities(wider)]))
    assert stats.kstest(found[0].ravel(), exact.cdf).pvalue > 1e-3
    assert np.abs(stats.spearmanr(found[0]).statistic - np.eye(5)).max() < 0.5
    np.testing.assert_array_equal(found[0][:, -1], found[1][:, 0])


def test_a_site_shaped_like_the_positions_stays_in_the_summary():
    def program(data):
        with data.nodes:
            place, traits = (pyro.sample(name, normal([0.0, 0.0], 1.0).to_event(1)) for name in ("place", "traits"))
            pyro.deterministic("activity", traits[:, 0].exp())
        observe(data, gs.LatentRate(-2.0, traits[:, 0], place, receptivity=traits[:, 1]))

    fit = logs.fit(program, logs.network(), "prior", draws=4)
    rows = fit.summary(nodes=True).index
    assert {"traits[n0, 1]", "activity[n5]", "position[n0, 2]"} <= set(rows) and not rows.str.contains("place").any()
    assert set(fit.to_arviz(["posterior"]).posterior.data_vars) == {"traits", "activity", "position"}
    assert fit.summary().empty


@pytest.mark.parametrize("options", [{"refine": False}, {"refine": True, "draws": 20}, {"guide": AutoNormal}], ids=str)
def test_a_point_site_keeps_its_map_value(options):
    def program(data):
        pyro.sample("uninformed", dist.LogNormal(logs.number(0.0), 1.5), infer={"point": True})
        logs.poisson(data)

    fit = logs.fit(program, logs.network(), "svi", **options)
    np.testing.assert_allclose(fit.draws["uninformed"], np.exp(-(1.5**2)), rtol=0.02)
    assert fit.draws["rate"].std() > 0 and np.isnan(fit.summary()["sd"]["uninformed"])


def exposure(fit):
    return fit.context.risk.n_dyads * fit.context.design.span


@pytest.mark.parametrize("method", ["map", "svi"])
def test_a_param_is_the_maximum_of_the_likelihood(method):
    def program(data):
        observe(data, gs.ConstantRate(pyro.param("rate", torch.tensor(1.0), constraint=dist.constraints.positive)))

    fit = logs.fit(program, logs.network(), method)
    assert fit.draws["rate"] == pytest.approx([len(fit.network) / exposure(fit)], rel=0.01)
    assert fit.score(UNSEEN).filter(like="_low").isna().all(axis=None)
    assert "rate" not in pyro.get_param_store()


@pytest.mark.parametrize("options", [{"refine": False}, {"guide": AutoNormal}], ids=str)
def test_a_param_in_a_prior_is_learned_by_svi_and_does_not_collapse(options):
    def program(data):
        scale = pyro.param("scale", logs.number(2.0), constraint=dist.constraints.positive)
        with data.nodes:
            observed = pyro.sample("sociality", dist.Normal(logs.number(-3.0), scale))
        observe(data, gs.LatentRate(sociality=observed))

    truth, context = np.linspace(-3.5, -2.5, 12), gs.Context(gs.RiskSet.of(12), 3000.0)
    (network,) = gs.from_parameters([gs.LatentRate(sociality=truth)], context).simulate(seed=0)
    fit = logs.fit(program, network, "svi", context=context, **options)
    np.testing.assert_allclose(fit.draws["scale"], truth.std(), rtol=0.25)


class Neural(gs.Hazard):
    """A constant hazard, from a module that is called only when the hazard is."""

    def __init__(self, module):
        self.module = module

    def log_hazard(self, elapsed, x):
        return self.module(x.float())[:, 0].double()

    def cumulative(self, elapsed, x):
        return self.log_hazard(elapsed, x).exp() * elapsed


@pytest.mark.parametrize("options", [{"method": "map"}, {"method": "svi", "guide": AutoNormal, "draws": 4}], ids=str)
def test_a_module_is_fitted_and_stays_as_it_was(options, tmp_path):
    module = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(module.weight, -1.0)

    def program(data):
        pyro.module("net", module)
        pyro.sample("unused", normal(0.0, 1.0))
        observe(data, gs.ConstantRate(1e-9), gs.DyadClock(Neural(module)))

    fits = []
    for gap in (4.0, 0.5):
        frame = pd.DataFrame({"source": "a", "target": "b", "time": gap * np.arange(41)})
        network = gs.TemporalNetwork.from_frame(frame, tick=0)
        fits.append(logs.fit(program, network, context=gs.prepare(network, unit=1).context, **options))
    assert module.weight.item() == -1.0 and module.weight.grad is None
    fits[1].save(tmp_path / "fit")
    for fit, rate in zip([*fits, gs.load(tmp_path / "fit", program)], (0.25, 2.0, 2.0), strict=True):
        assert np.exp(fit.draws["net$$$weight"]).mean() == pytest.approx(rate, rel=0.02)
        assert fit.score(frame.tail(1))["intensity"].item() == pytest.approx(rate, rel=0.02)
        assert fit.hazards()["hazard"].mean() == pytest.approx(rate, rel=0.02)
        (future,) = fit.simulate(seed=0, history=fit.network, end=fit.network.end + 100 / rate)
        assert abs(len(future) - 100) < 35
