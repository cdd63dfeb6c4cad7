"""The export to ArviZ. These tests pass under both 0.23 and 1.x."""

import warnings

import logs
import matplotlib
import numpy as np
import pytest

import pyro_gsurv as gs

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az


@pytest.fixture(scope="module")
def fits():
    network = logs.network()
    return {
        model.__name__: logs.fit(model, network, "svi", refine=False, draws=100)
        for model in (logs.poisson, logs.replies)
    }


@pytest.fixture(scope="module")
def exports(fits):
    return {name: fit.to_arviz(["log_likelihood"]) for name, fit in fits.items()}


def test_the_groups_are_labelled_and_agree_with_the_fit():
    fit = logs.fitted()
    data = fit.to_arviz()
    assert data.posterior["sociality"].dims == ("chain", "draw", "node")
    assert data.posterior["node"].values.tolist() == fit.network.nodes.tolist()
    np.testing.assert_array_equal(data.posterior["sociality"][0], fit.draws["sociality"])
    assert set(data.prior.data_vars) == set(data.posterior.data_vars)
    assert data.prior["sociality"].std("draw").mean() > data.posterior["sociality"].std("draw").mean()
    assert data.observed_data["events"].sum() == len(fit.network)
    assert 0.5 < data.posterior_predictive["events"].sum("block").median() / len(fit.network) < 2
    np.testing.assert_allclose(data.log_likelihood["events"].sum("block")[0], fit.log_likelihood())


def test_summary_agrees_with_ours(fits, exports):
    theirs = az.summary(exports["replies"], kind="stats", round_to=8)
    ours = fits["replies"].summary(nodes=True)
    np.testing.assert_allclose(theirs.loc[ours.index, "mean"].astype(float), ours["mean"], rtol=1e-6)


def test_plot_forest_names_the_nodes(exports):
    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    az.plot_forest(exports["replies"], var_names=["sociality"], backend="matplotlib")
    labels = [text.get_text() for text in plt.gcf().findobj(matplotlib.text.Text)]
    plt.close("all")
    assert any("n5" in label for label in labels)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto", "ignore:The inplace keyword")
def test_loo_counts_one_parameter_and_compare_prefers_the_better_model(fits, exports):
    loo = az.loo(exports["poisson"])
    elpd, size = (loo.elpd_loo, loo.p_loo) if hasattr(loo, "elpd_loo") else (loo.elpd, loo.p)
    assert 0.3 < size < 4
    assert elpd == pytest.approx(fits["poisson"].log_likelihood().mean(), abs=3)
    assert az.compare(exports).index.tolist() == ["replies", "poisson"]


def test_the_nodes_of_a_bipartite_network_stay_distinct():
    fit = logs.fit(gs.EdgePoisson(dimensions=2), logs.network(bipartite=True), "prior", draws=4)
    assert len(set(fit.to_arviz(["posterior"]).posterior["node"].values)) == 12
