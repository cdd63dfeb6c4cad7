"""Current statistics and the rates on them, against their definitions and direct sums."""

import itertools

import numpy as np
import pandas as pd
import pytest
import reference_current as ref
import torch

import pyro_gsurv as gs
from pyro_gsurv.statistics.current import KINDS, RECENCIES

NETWORKS = {"directed": {"self_loops": True}, "undirected": {"directed": False}, "bipartite": {"bipartite": True}}
MEMORIES = [{}, {"half_life": 4}, {"window": 3}]


def small_log(kind, tick=1):
    """On whole times, so that there are ties, and events exactly a window ago."""
    rng = np.random.default_rng(0)
    u, v, t = rng.integers(5, size=40), rng.integers(5, size=40) + 5 * (kind == "bipartite"), rng.integers(1, 30, 40)
    frame = pd.DataFrame({"source": u, "target": v, "time": t})
    return gs.TemporalNetwork.from_frame(frame, tick=tick, start=0, end=32, **NETWORKS[kind])


def all_terms(kind):
    """By its text: every statistic that this kind of network has, with every option."""
    terms = {}
    for name, memory, count in itertools.product(KINDS, MEMORIES, ({}, {"count": "events"}, {"count": "partners"})):
        is_usable = kind in KINDS[name].networks and not (kind == "undirected" and "rank" in name)
        is_usable &= name != "self_loop" or (kind == "directed" and not memory)
        if is_usable and (KINDS[name].counts or not count) and (memory or KINDS[name].code not in RECENCIES):
            options = ", ".join(f"{key}={value!r}" for key, value in (memory | count).items())
            terms[f"{name}({options})"] = name, memory | count
    return terms


def everywhere(log, times):
    risk = log.risk
    u, v = np.divmod(np.arange(len(risk) ** 2), len(risk))
    keep = risk.allows(u, v) & (risk.directed | (u <= v))
    dyads = pd.DataFrame({"source": risk.labels[u[keep]], "target": risk.labels[v[keep]]})
    return pd.DataFrame({"time": times}).merge(dyads, how="cross")


@pytest.mark.parametrize(("kind", "tick"), [("directed", 1), ("directed", 0), ("undirected", 0), ("bipartite", 1)])
def test_statistics_are_as_defined(kind, tick):
    log, terms = small_log(kind, tick), all_terms(kind)
    rows = everywhere(log, np.arange(33)).sample(60, random_state=0)
    events, nodes = log.to_frame()[["source", "target", "time"]].to_numpy().tolist(), log.nodes.tolist()
    events = list(map(tuple, events))
    found = gs.statistics_at(log, " + ".join(terms), rows)
    for text, (name, options) in terms.items():
        expected = [ref.statistic(name, events, nodes, u, v, t, log.directed, **options) for t, u, v in rows.to_numpy()]
        assert found[text].tolist() == pytest.approx(expected, abs=1e-9), text
        assert any(expected), text


@pytest.mark.parametrize("kind", NETWORKS)
def test_every_statistic_is_summed_over_just_the_spans_in_which_it_holds(kind):
    """Each statistic alone, so that no other's marks cut its spans for it."""
    log = small_log(kind)
    context, rows = gs.prepare(log, unit=1).context, everywhere(log, np.arange(33))
    terms = [
        text for text, (_, options) in all_terms(kind).items() if "half_life" not in options or "count" not in options
    ]
    table, own = (gs.statistics_at(log, " + ".join(terms), one, context=context) for one in (rows, None))
    events = torch.from_numpy(context.encode(log))
    for text in terms:
        direct = np.log(np.expm1(np.exp(-3 + 0.04 * own[text]))).sum() - np.exp(-3 + 0.04 * table[text]).sum()
        found = gs.NetworkProcess([gs.DyadRate(text, [0.04], -3.0)], context).log_prob(events).item()
        assert found == pytest.approx(direct, abs=1e-5), text


def test_transforms_interactions_and_categories():
    log = small_log("directed")
    people = pd.DataFrame({"node": range(5), "age": [20.0, 30, 45, 50, 61], "my team": list("aabbc")})
    covariates = [gs.Sender(people, "age"), gs.Receiver(people, "my team")]
    plain = "inertia + receiver(in_degree) + sender(in_degree)"
    formula = f"{plain} + log1p(inertia):sender(age) + I(inertia > 0) + {{-sqrt(inertia) ** 3 / 2}} + min(inertia, 1.5)"
    table = gs.statistics_at(log, formula + " + inertia*receiver(`my team`)", covariates=covariates)
    inertia, age, team = table["inertia"], people["age"][table["source"]], people["my team"][table["target"]]
    expected = {
        "log1p(inertia):sender(age)": np.log1p(inertia) * age.to_numpy(),
        "I(inertia > 0)": inertia > 0,
        "-sqrt(inertia) ** 3 / 2": -(inertia**1.5) / 2,
        "min(inertia, 1.5)": inertia.clip(upper=1.5),
        **{f"receiver(`my team`): {level} vs a": team == level for level in "bc"},
        **{f"inertia:receiver(`my team`): {level} vs a": inertia * (team == level).to_numpy() for level in "bc"},
    }
    assert list(table)[6:] == list(expected)
    assert pytest.approx(np.array(list(expected.values()), float)) == table[list(expected)].to_numpy().T
    swapped = table.rename(columns={"source": "target", "target": "source"})
    assert gs.statistics_at(log, "in_degree", swapped)["in_degree"].tolist() == table["sender(in_degree)"].tolist()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: gs.REM("recipocity"), "unknown name 'recipocity'. Did you mean reciprocity"),
        (lambda: gs.REM("lg1p(inertia)"), "Did you mean log1p"),
        (lambda: gs.REM("inertia(halflife=3)"), "Did you mean half_life"),
        (lambda: gs.REM("same(team)"), r"covariates=\[gs.Same\(table, 'team'\)\]"),
        (lambda: gs.REM("inertia +"), "cannot be read"),
        (lambda: gs.REM("*".join("abcdefghijklmnopqrstuvwxyz")), "at most 10 of"),
        (lambda: gs.REM("y ~ inertia"), "one sum of terms"),
        (lambda: gs.REM("inertia - 1"), "removes the intercept"),
        (lambda: gs.REM("os.getcwd()"), "cannot be computed"),
        (lambda: gs.REM("log(inertia)"), "'log\\(inertia\\)' is not finite"),
        (lambda: gs.REM("inertia(window='5min')"), "plain numbers"),
        (lambda: gs.REM("inertia(window=0.5)"), "shorter than the log's tick"),
        (lambda: gs.REM("inertia(window=2, half_life=3)"), "only one of"),
        (lambda: gs.REM("I(inertia(half_life=3) > 1)"), "Use window="),
        (lambda: gs.REM("four_cycles"), "no meaning in a network that is directed"),
        (lambda: gs.DyNAM(rate="inertia"), "Put it in choice="),
        (lambda: gs.DyNAM(choice="sender(degree)"), "Put it in rate="),
        (lambda: gs.REM(random=("dyad",)), "random must hold"),
    ],
)
def test_a_faulty_formula_is_explained(model, message):
    with pytest.raises(ValueError, match=message):
        gs.fit(model(), small_log("directed"), "map")


NODES = {"sociality": [0.3, -0.2, 0.0, 0.4]}
ANY_NETWORK = "log1p(inertia(half_life=2)) + log1p(degree(window=3)) + recency(half_life='long')"
TERMS = {
    "dyads": gs.DyadRate(ANY_NETWORK, [0.8, -0.6, 0.5], -1.5, **NODES),
    "ordinal dyads": gs.DyadRate(ANY_NETWORK, [0.8, -0.6, 0.5], ordinal=True, **NODES),
    "actors": gs.ActorRate(
        "log1p(degree(half_life=1))", ANY_NETWORK, [0.4, 1.0, -1.0, 0.5], -1.0, receptivity=[0, 1, 0, -1], **NODES
    ),
    "ordinal actors": gs.ActorRate("degree(window=3)", "log1p(inertia)", [0.3, 0.5], ordinal=True, **NODES),
}


@pytest.mark.parametrize("name", TERMS)
def test_the_terms_conform(name):
    assert gs.conformance(TERMS[name])["passed"].all()


def test_the_directed_statistics_conform_with_nodes_that_come_and_go():
    risk = gs.RiskSet.of(4, self_loops=True)
    risk = type(risk)(
        **vars(risk) | {"entry": np.array([-np.inf, -np.inf, 2.1, 0]), "exit": np.array([5.3, *[np.inf] * 3])}
    )
    formula = "ab_ba + ab_ay(window=1) + receiving_rank + transitivity(window=2) + I((reciprocity(half_life=1) - 1)**2)"
    effects, contexts = [1.5, 0.5, 0.5, 0.2, -0.5], [gs.Context(risk, 1000.0)]
    for term in (gs.DyadRate(formula, effects, -1.0), gs.ActorRate("", formula, effects)):
        assert gs.conformance(term, contexts=contexts)["passed"].all()


@pytest.mark.parametrize("name", ["dyads", "ordinal actors"])
def test_gradients_and_curvature_match_finite_differences(name):
    context = gs.Context(gs.RiskSet.of(4), 12.0, half_lives={"long": 10.0})
    (log,) = gs.from_parameters([TERMS[name]], context).simulate(seed=0)
    events = torch.from_numpy(context.encode(log))

    def log_prob(effects, sociality):
        return gs.NetworkProcess([TERMS[name].replace(effects=effects, sociality=sociality)], context).log_prob(events)

    point = [x.clone().requires_grad_() for x in (TERMS[name].effects, TERMS[name].sociality)]
    assert torch.autograd.gradcheck(log_prob, point) and torch.autograd.gradgradcheck(log_prob, point)
