"""The table of effects, and the intervals of effects that compete with the nodes' own."""

import logs
import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs

PEOPLE = pd.DataFrame({"node": [f"n{i}" for i in range(6)], "age": [20.0, 55, 30, 41, 62, 28], "team": list("aabbcc")})


def test_an_effect_is_its_coefficient_with_its_reference_category():
    covariates = [gs.Sender(PEOPLE, "team"), gs.Categories(PEOPLE, "team")]
    model = gs.MultiClock(dimensions=0, features=["volume_short", "source_out_medium"], clocks=("pair", "sender"))
    fit = logs.fit(model, logs.network(), "prior", covariates=covariates, draws=30)
    table = fit.effects(level=0.8).set_index(["term", "effect"])
    assert list(table) == ["mean", "sd", "low", "high", "ratio"]
    draws = fit.draws["pair_covariates"][:, 1, 1]
    row = table.loc["reply", "sender(team): c vs a"]
    assert row[["mean", "sd", "ratio"]].tolist() == pytest.approx(
        [draws.mean(), draws.std(ddof=1), np.exp(draws.mean())]
    )
    assert np.mean((row["low"] <= draws) & (draws <= row["high"])) == pytest.approx(0.8, abs=0.04)
    assert ("base", "categories(team): b → c vs a → a") in table.index
    life = fit.context.timeline.describe(fit.context.half_lives["short"])
    assert table.loc[("follow-up", f"pair's events (half-life {life})"), "mean"] == pytest.approx(
        fit.draws["pair_effects"][:, 0, 0].mean()
    )
    assert [effect[:12] for effect in table.loc["sender after opening"].index] == [
        "sent by node",
        *["sender(team)"] * 2,
    ]


def test_an_undirected_network_has_no_senders_in_its_effects():
    fit = logs.fit(
        gs.MultiClock(), logs.network(directed=False), "prior", covariates=[gs.Sender(PEOPLE, "age")], draws=2
    )
    effects = fit.effects()["effect"]
    assert not effects.str.contains("sen[dt]|source|target").any()
    assert effects.str.match("node\\(age\\)").sum() == 3 and effects.str.match("quieter end").any()


def test_a_model_without_features_has_an_empty_table_and_a_point_has_no_intervals():
    assert gs.from_parameters(gs.MultiClock(features=()), logs.network()).effects().empty
    assert gs.from_parameters(gs.MarkovPWC(), logs.network()).effects()[["sd", "low", "high"]].isna().all(axis=None)


@pytest.mark.parametrize(("features", "error"), [("volume_short", TypeError), (["volume_shrot"], ValueError)])
def test_features_that_are_none_are_refused(features, error):
    with pytest.raises(error, match="volume_short"):
        logs.fit(gs.MultiClock(features=features), logs.network())


def test_a_label_of_nodes_is_judged_by_the_nodes_and_not_by_their_events():
    """With hundreds of events each, the nodes' log rates are known, and the effect is a difference of two means."""
    rng, nodes = np.random.default_rng(0), 24
    label = np.arange(nodes) % 2
    log_rates = np.log(150) + 0.8 * label + rng.normal(0, 0.5, nodes)
    source = np.repeat(np.arange(nodes), rng.poisson(np.exp(log_rates)))
    target = (source + rng.integers(1, nodes, len(source))) % nodes
    network = gs.TemporalNetwork.from_frame(
        pd.DataFrame({"source": source, "target": target, "time": rng.random(len(source))})
    )
    people = pd.DataFrame({"node": range(nodes), "label": np.array(["a", "b"])[label]})
    model = gs.MultiClock(dimensions=0, calendar=False, clocks=())
    (effect,) = logs.fit(model, network, "svi", covariates=[gs.Sender(people, "label")]).effects().itertuples()
    groups = [log_rates[label == one] for one in (0, 1)]
    error = np.sqrt(sum(group.var(ddof=1) / len(group) for group in groups))
    assert effect.mean == pytest.approx(groups[1].mean() - groups[0].mean(), abs=error / 2)
    assert effect.sd == pytest.approx(error, rel=0.3)
