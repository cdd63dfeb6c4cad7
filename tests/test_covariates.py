"""Covariate tables and risk sets: their effects are found, and their faults are named."""

import logs
import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs

PEOPLE = pd.DataFrame({"node": [f"n{i}" for i in range(6)], "age": [20.0, 55, 30, 41, 62, 28], "team": list("aabbcc")})
KINDS = [gs.Sender, gs.Receiver, gs.Same, gs.Difference, gs.Categories]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PEOPLE.drop(index=3), r"\(age\).* lacks 1 node\(s\), such as \['n3'\]"),
        (PEOPLE.replace({41.0: np.nan}), r"'age' .* empty or infinite cell at \['n3'\]"),
        (PEOPLE.assign(node=range(6)), r"\(age\).* matches no node"),
        (pd.concat([PEOPLE, PEOPLE.tail(1)]), "'age' has several rows for 'n5'"),
        (PEOPLE.drop(columns="age"), "no column 'age'"),
    ],
    ids=["lacks a node", "empty cell", "no match", "repeated node", "no column"],
)
def test_a_faulty_table_is_named(kind, table, message):
    with pytest.raises(ValueError, match=message):
        gs.prepare(logs.network(), [kind(table, "age")])


def test_a_relation_that_matches_no_pair_is_named():
    with pytest.raises(ValueError, match="'boss' matches no pair"):
        gs.prepare(logs.network(), [gs.Relation(pd.DataFrame({"from": [1], "to": [2]}), "boss")])


def test_a_later_node_takes_its_covariates_from_the_table_or_is_named():
    people = pd.concat([PEOPLE, pd.DataFrame({"node": ["later"], "age": [33.0], "team": ["a"]})])
    context = gs.prepare(logs.network(), [gs.Same(people, "team")], unit=1).context
    fit = gs.from_parameters([gs.LatentRate(-1.0, covariates=["same(team)"], effects=[1.5])], context)
    queries = pd.DataFrame({"source": "later", "target": ["n0", "n2"], "time": 1.0})
    assert fit.score(queries)["intensity"].tolist() == pytest.approx(np.log1p(np.exp([-0.5, -2.0])))
    with pytest.raises(ValueError, match=r"lacks 1 node\(s\), such as \['stranger'\]"):
        fit.score(queries.assign(source="stranger"))


def test_a_fit_finds_an_effect_in_any_unit_of_the_covariate():
    template = gs.prepare(logs.network(), [gs.Difference(PEOPLE, "age")]).context.replace(end=1000.0, max_events=9000)
    truth = gs.from_parameters([gs.LatentRate(-1.6, covariates=["difference(age)"], effects=[-0.05])], template)
    (network,) = truth.simulate(seed=0)
    ratios = []
    for per_year in (1, 365):
        covariates = [gs.Difference(PEOPLE.assign(age=PEOPLE["age"] * per_year), "age")]
        fit = logs.fit(gs.EdgePoisson(dimensions=0), network, "svi", refine=False, covariates=covariates)
        ratios.append(fit.draws["base_effects"] * per_year)
    assert abs(ratios[0].mean() + 0.05) < 4 * ratios[0].std() < 0.03
    assert abs(ratios[0].mean() - ratios[1].mean()) < 0.3 * ratios[0].std()


def test_a_later_event_outside_the_fits_risk_set_is_named():
    fit = gs.from_parameters([gs.ConstantRate(0.1)], logs.network())
    later = pd.DataFrame({"source": ["n0", "n1"], "target": ["n1", "n1"], "time": [900.5, 901.25]})
    with pytest.raises(ValueError, match=r"from 'n1' to 'n1' at 901\.2\d* is outside the model's risk set"):
        fit.log_likelihood(gs.TemporalNetwork.from_frame(later))


def test_a_node_is_idle_in_a_gap_between_its_partners():
    frame = pd.DataFrame({"source": "a", "target": ["b", "c"], "time": [1.0, 8.0]})
    presence = pd.DataFrame({"node": ["b", "c"], "entry": [None, 6.0], "exit": [3.0, None]})
    network = gs.TemporalNetwork.from_frame(frame, presence=presence, tick=0)
    fit = gs.from_parameters([gs.Habit(0.0, [0.0, -50.0, -50.0])], gs.Context(network.risk, 8.0))
    assert fit.log_likelihood(network) == pytest.approx([-(3 - 1) - (8 - 6)])
