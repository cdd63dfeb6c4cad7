"""Parts of the user's own get everything that built-in ones get, and both pass the same conformance suite."""

import inspect
import math
from dataclasses import replace

import logs
import numpy as np
import own_parts as own
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import reference as ref
import torch
import worlds
from scipy import stats

import pyro_gsurv as gs
from pyro_gsurv.data.events import count_before, from_rows
from pyro_gsurv.design.marks import MarkDesign
from pyro_gsurv.history.history import History
from pyro_gsurv.history.requests import Request
from pyro_gsurv.results.descriptions import PARTS
from pyro_gsurv.statistics.features import KINDS

OWN = {
    "statistic": (own.with_statistic, own.Unanswered()),
    "hazard": (own.with_hazard, own.PowerLaw(logs.number(0.8))),
    "choice": (own.with_choice, own.Loyal(1.0)),
    "term": (own.with_term, own.Echo(0.6)),
}
STEPS = gs.PiecewiseConstant([1.0], [[-0.5], [-4.0]])
DIRECTED = [gs.Context(gs.RiskSet.of(4), 1000.0, timeline=gs.Timeline(tick=tick)) for tick in (0.0, 0.25)]
TRENDING = gs.Context(gs.RiskSet.of(4), 1000.0, timeline=gs.Timeline(trend_cuts=(10.0, 40.0)))
HABITUAL = gs.PartnerRule(["opened_long", "approached_short", "base"], [3.0, 1.0, 1.0])
MARKED = DIRECTED[0].replace(marks=MarkDesign(("a", "b"), lasts=True))
BUILT_IN = {  # by the name that each has in saved fits: the arguments of `gs.conformance`
    "piecewise constant": (gs.PiecewiseConstant([1.0], [[-1.0, 0.2], [-4.0, 0.1]]), {"features": ["source_out_short"]}),
    "fading": (gs.Fading([1.0, 4.0], [[-1.0, 0.2], [-2.0, 0.1]], 0.3), {"features": ["source_out_short"]}),
    "habit": (gs.Habit(-1.5, partners=HABITUAL, half_lives=[2.0], persistence=[0.5], openness=[0.0, 1, -1, 0.5]), {}),
    "exponential": (gs.Exponential([-2.0]), {}),
    "neural": (gs.NeuralHazard([1.0], [[0.3]], [[-1.0, -4.0], [0.5, 0.5]]), {"contexts": DIRECTED}),
    "weibull": (gs.Weibull([-2.0], 0.6), {"contexts": DIRECTED}),
    "log-logistic": (gs.LogLogistic([-2.0], 1.4), {"contexts": DIRECTED}),
    "log-normal": (gs.LogNormal([-2.0], 1.2), {"contexts": DIRECTED}),
    "gompertz": (gs.Gompertz([-0.5], -0.6), {"contexts": DIRECTED}),
    "partner rule": (gs.PartnerRule(worlds.POOLS, np.linspace(2, 0.5, len(worlds.POOLS))), {}),
    "latent rate": (gs.LatentRate(-0.5, [0.0, -1.0, 0.5, 0.2], [[0.0], [1.0], [2.0], [0.5]]), {}),
    "calendar": (gs.DyadClock(STEPS, calendar=gs.Calendar([0.5, -0.5, 0.0])), {"contexts": [TRENDING]}),
    "clock": (
        [gs.PairClock(STEPS, STEPS), gs.ReceiverClock(STEPS), gs.SenderClock(None, STEPS)],
        {"contexts": DIRECTED},
    ),
    "broadcast": (gs.Broadcast(STEPS, [1.0, 3.0], [2.0, 1.0]), {"contexts": DIRECTED}),
    "dyad rate": (gs.DyadRate("ab_ba + cycle(window=2)", [1.5, 0.3], -2.0), {"contexts": DIRECTED}),
    "actor rate": (gs.ActorRate("receiving_recency(window=1)", "sending_rank", [1.0, 2.0]), {"contexts": DIRECTED}),
    "type choice": (
        [gs.TypeChoice([[0.0, -1.0], [0.0, 1.0]], [gs.Feature("volume", 1.0)]), gs.DyadClock(STEPS, sees="a")],
        {"contexts": [MARKED]},
    ),
    "duration": ([gs.Duration(gs.Exponential([0.0, 0.5, -0.5])), gs.DyadClock(STEPS)], {"contexts": [MARKED]}),
}


@pytest.mark.parametrize("name", OWN)
def test_a_part_of_ones_own_conforms(name):
    part = OWN[name][1]
    assert len(inspect.getsourcelines(type(part))[0]) + len(inspect.getsourcelines(OWN[name][0])[0]) < 40
    table = gs.conformance(part)
    assert table["process"].nunique() == 4 and {"direct sum", "time rescaling"} <= set(table["test"])


@pytest.mark.parametrize("name", sorted(set(PARTS) - {"feature", "contact rate"}))
def test_every_built_in_part_conforms(name):
    """Features are below, and `NextContact`'s term, which needs learned networks, is with that model's tests."""
    part, options = BUILT_IN[name]
    assert gs.conformance(part, **options)["passed"].all()


@pytest.mark.parametrize("kind", KINDS)
def test_every_built_in_statistic_conforms(kind):
    feature = gs.Feature(kind, 2.0, types="a" if KINDS[kind].of_marks and "length" not in kind else None)
    assert gs.conformance(feature, contexts=[MARKED if KINDS[kind].of_marks else DIRECTED[0]])["passed"].all()


def test_a_choice_of_ones_own_conforms_on_receiver_clocks_and_broadcasts():
    terms = [
        gs.ReceiverClock(STEPS, partners=own.Loyal(1.0)),
        gs.Broadcast(STEPS, [2.0], [1.0], partners=own.Loyal(-1.0)),
    ]
    assert gs.conformance(terms, contexts=DIRECTED)["passed"].all()


class Doubled(own.PowerLaw):
    def cumulative(self, elapsed, x):
        return 1.1 * super().cumulative(elapsed, x)


class Steady(own.Echo):
    def cumulative(self, queries, ahead):
        return self.rate(queries) * ahead.clamp(max=1.0)


class Forgetful(own.Unanswered):
    def value(self, state, source, target, time):
        state[source, target] -= 0.01 * state[source, target]
        return super().value(state, source, target, time)


class Fickle(gs.Choice):
    """It gives a few rows, as a simulation has them, other weights than it gives many."""

    def log_weight(self, queries):
        return queries.target * (1.0 if len(queries) > 4 else -1.0)


@pytest.mark.parametrize(
    ("part", "test"),
    [
        (Doubled(logs.number(0.8)), "direct sum"),
        (Steady(0.6), "direct sum"),
        (Forgetful(), "statistics"),
        (Fickle(), "choice of dyad"),
    ],
    ids=["hazard", "term", "statistic", "choice"],
)
def test_the_suite_finds_a_faulty_part(part, test):
    with pytest.raises(gs.ConformanceError, match=test):
        gs.conformance(part, contexts=DIRECTED[:1])


@pytest.mark.parametrize("name", OWN)
def test_a_part_of_ones_own_fits_scores_simulates_saves_and_loads(name, tmp_path):
    program, context = OWN[name][0], gs.Context(gs.RiskSet.of(list("abcd")), 250.0)
    (network,) = gs.from_parameters(program, context, {"effect": 0.7}, progress=False).simulate(seed=0)
    fit = logs.fit(program, network, "svi", context=context, refine=False, draws=30)
    assert abs(fit.draws["effect"].mean() - 0.7) < 3.5 * fit.draws["effect"].std() < 1.5

    queries = pd.DataFrame({"source": "a", "target": ["b", "c", "d", "unseen"], "time": network.time[50] + 0.01})
    scores = fit.score(queries)
    assert scores["probability"][:3].sum() == pytest.approx(1.0) and (scores["intensity_low"] > 0).all()
    assert fit.shares()["share"].sum() == pytest.approx(1.0) and fit.residuals().p > 1e-3
    fit.save(tmp_path / "fit")
    with pytest.raises(ValueError, match=f"code of your own .{type(OWN[name][1]).__name__}"):
        gs.load(tmp_path / "fit")
    loaded = gs.load(tmp_path / "fit", program, progress=False)
    pd.testing.assert_frame_equal(loaded.score(queries), scores, check_exact=True)
    pd.testing.assert_frame_equal(*(one.simulate(seed=1)[0].to_frame() for one in (fit, loaded)))


def test_a_term_of_ones_own_has_the_closed_form_of_a_hawkes_process():
    rng = np.random.default_rng(0)
    events = [
        (u, (u + rng.integers(1, 3)) % 3, t)
        for u, t in zip(rng.integers(3, size=30), np.sort(rng.uniform(0, 9, 30)), strict=True)
    ]
    expected = -0.1 * 6 * 10 - sum(0.6 * -math.expm1(t - 10) for _, _, t in events)
    for u, v, time in events:
        expected += math.log(0.1 + sum(0.6 * math.exp(t - time) for a, b, t in events if (b, a) == (u, v) and t < time))
    process = gs.NetworkProcess([gs.ConstantRate(0.1), own.Echo(0.6)], gs.Context(gs.RiskSet.of(3), 10.0))
    assert process.log_prob(worlds.value(events)).item() == pytest.approx(expected, rel=1e-10)


class Volume(gs.Statistic):
    def update(self, state, event):
        state.setdefault(event[:2], []).append(event.time)

    def value(self, state, source, target, time):
        return math.log1p(sum(0.5 ** ((time - t) / 2) for t in state.get((source, target), ())))


class Flat(gs.Term):
    def rate(self, queries):
        return torch.full_like(queries.time, 0.2)

    def cumulative(self, queries, ahead):
        return 0.2 * ahead


class Uniform(gs.Choice):
    def log_weight(self, queries):
        return torch.zeros(len(queries))


@pytest.mark.parametrize(
    "case", ["directed loops", "directed grid presence pairs", "undirected loops presence", "bipartite grid presence"]
)
def test_parts_in_python_equal_their_compiled_twins(case):
    world = worlds.random_world(*worlds.case(case))
    network = worlds.network(world, worlds.random_events(world, np.random.default_rng(0), world.start, world.end, 12))
    hazard, results = gs.PiecewiseConstant([0.7], [[-1.0, 0.5], [-2.0, 0.3]]), []
    for base, statistic, choice in (
        (Flat(), Volume(), Uniform()),
        (gs.ConstantRate(0.2), gs.Feature("volume", 2.0), None),
    ):
        terms = [base, gs.DyadClock(hazard, [statistic]), gs.SenderClock(STEPS, partners=choice)]
        fit = gs.from_parameters(terms, worlds.context(world), progress=False)
        scores = fit.score(network.to_frame(), network, level=None).iloc[:, 3:]
        results.append(np.r_[fit.log_likelihood(network), fit.residuals(network).values, scores.to_numpy().ravel()])
    np.testing.assert_allclose(*results, rtol=1e-8)


@pytest.mark.parametrize("kind", worlds.KINDS)
def test_built_in_statistics_are_right_between_events(kind):
    world, rng = worlds.random_world(kind), np.random.default_rng(0)
    events = worlds.random_events(world, rng, 0.0, world.end, 12)
    names = [name for name in worlds.DYAD_FEATURES if name != "message_size"]  # the reference has it only at events
    rows = [(*dyad, time) for time in np.sort(rng.uniform(1, 12, 4)) for dyad in world.dyads]
    log, queries = from_rows(events), from_rows(rows)
    history = History(worlds.context(world), Request(statistics=tuple(names)))
    found = history.query(log, queries, count_before(log, queries["time"])).statistics
    reference = ref.Log(replace(world, past=[]), events)
    np.testing.assert_allclose(found, [[reference.feature(name, *row) for name in names] for row in rows], rtol=1e-9)


@pytest.mark.parametrize("bases", [0, 1, 3])
def test_any_number_of_base_rates_add_up(bases, monkeypatch):
    monkeypatch.setattr("pyro_gsurv.terms.arrivals.BATCH", 7)  # so that their batches interleave
    rates, total = [0.1, 0.25, 0.4][:bases], sum([0.1, 0.25, 0.4][:bases]) + 0.2
    context = gs.Context(gs.RiskSet.of(2), 300.0)
    fit = gs.from_parameters([*map(gs.ConstantRate, rates), Flat()], context, progress=False)
    (network,) = fit.simulate(seed=0)
    assert stats.kstest(np.diff(network.time) * 2 * total, "expon").pvalue > 1e-3
    assert abs(len(network) - 600 * total) < 4 * math.sqrt(600 * total)
    assert fit.log_likelihood(network) == pytest.approx([len(network) * math.log(total) - 600 * total])
    assert fit.explain(network).iloc[0, 6:].tolist() == pytest.approx([rate / total for rate in (*rates, 0.2)])


class TwiceTheRate(gs.LatentRate):
    def rates(self, context, source, target):
        return 2 * super().rates(context, source, target)


class TwiceTheHazard(gs.Exponential):
    def log_hazard(self, elapsed, x):
        return super().log_hazard(elapsed, x) + math.log(2)

    def cumulative(self, elapsed, x):
        return 2 * super().cumulative(elapsed, x)


class TwiceEachPiece(gs.PiecewiseConstant):
    def log_rates(self, x):
        return super().log_rates(x) + math.log(2)


class TwiceAllDay(gs.Calendar):
    def factors(self, context, device="cpu"):
        return 2 * super().factors(context, device)


OFFSET = math.log(math.expm1(0.05)) / 2
OVERRIDES = {
    "rates": ([TwiceTheRate(OFFSET)], [gs.ConstantRate(0.1)]),
    "factors": ([gs.ConstantRate(0.05, TwiceAllDay())], [gs.ConstantRate(0.1)]),
    "hazard": (gs.DyadClock(TwiceTheHazard([-1.0])), gs.DyadClock(gs.Exponential([math.log(2) - 1]))),
    "pieces": (gs.DyadClock(TwiceEachPiece([], [[-1.0]])), gs.DyadClock(gs.Exponential([math.log(2) - 1]))),
}


@pytest.mark.parametrize("name", OVERRIDES)
def test_an_override_is_used_everywhere(name):
    context = gs.Context(gs.RiskSet.of(3), 100.0)
    ours, plain = (
        gs.from_parameters([gs.ConstantRate(0.1), *terms], context, progress=False) for terms in OVERRIDES[name]
    )
    (network,) = ours.simulate(seed=0)
    assert plain.residuals(network).p > 1e-3
    assert ours.log_likelihood(network) == pytest.approx(plain.log_likelihood(network))
    np.testing.assert_allclose(ours.residuals(network).values, plain.residuals(network).values)
    pd.testing.assert_frame_equal(*(fit.score(network.to_frame(), network) for fit in (ours, plain)))
    assert set(ours.hazards()["hazard"].astype(float).round(9)) == set(plain.hazards()["hazard"].astype(float).round(9))


@pytest.mark.parametrize(
    ("built_in", "method", "term"),
    [
        (gs.Exponential, "log_hazard", lambda kind: gs.DyadClock(kind([0.0]))),
        (gs.Weibull, "cumulative", lambda kind: gs.DyadClock(kind([0.0], 1.0))),
        (gs.PiecewiseConstant, "edges", lambda kind: gs.DyadClock(kind([], [[0.0]]))),
        (gs.LatentRate, "rate", lambda kind: kind()),
        (gs.LatentRate, "intensity", lambda kind: kind()),
        (gs.PartnerRule, "log_weight", lambda kind: gs.SenderClock(STEPS, partners=kind())),
        (gs.Broadcast, "log_messages", lambda kind: kind(STEPS, [1.0], [1.0])),
        (gs.Feature, "value", lambda kind: gs.DyadClock(gs.Exponential([0.0, 0.0]), [kind("volume")])),
    ],
)
def test_an_override_that_would_be_ignored_somewhere_is_refused(built_in, method, term):
    kind = type("Mine", (built_in,), {method: lambda self, *arguments: None})
    with pytest.raises(TypeError, match=f"Mine overrides {method}, which would be used in some places"):
        gs.from_parameters([term(kind)], DIRECTED[0])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda x: gs.DyadClock(gs.PiecewiseConstant([x], [[0.0], [-1.0]])), "Cut points cannot be fitted"),
        (lambda x: gs.Broadcast(STEPS, [x], [1.0]), "sizes cannot be fitted"),
        (
            lambda x: gs.DyadClock(gs.Exponential([0.0, 1.0]), [gs.Feature("volume", x)]),
            "half-life, cap and scale cannot",
        ),
        (
            lambda x: gs.DyadClock(gs.Exponential([0.0, 1.0]), [own.Unanswered().replace(x=x)]),
            "cannot hold a parameter",
        ),
    ],
    ids=["cuts", "sizes", "half-life", "statistic"],
)
def test_a_parameter_that_would_get_no_gradient_is_refused(term, message):
    def program(data):
        own.observe(data, term(pyro.sample("x", dist.LogNormal(0.0, 1.0))))

    with pytest.raises(ValueError, match=message):
        logs.fit(program, logs.network())


@pytest.mark.parametrize(
    ("rate", "message"),
    [(lambda queries: -queries.time, "is negative"), (lambda queries: torch.ones(1), "one value per")],
)
def test_a_term_with_impossible_rates_is_named(rate, message):
    fit = gs.from_parameters([Flat().replace(rate=rate)], logs.network())
    with pytest.raises(ValueError, match=f"Flat.rate.* {message}"):
        fit.log_likelihood()


def test_the_papers_model_takes_a_statistic_and_shows_its_label():
    fit = logs.fit(gs.MarkovPWC(dimensions=0, features=("volume_long", own.Unanswered())), logs.network())
    assert set(fit.hazard_ratios()["feature"]) == {"volume_long", "unanswered"}
    assert fit.summary().index.str.contains("unanswered").sum() == len(fit.context.cuts) + 1


@pytest.mark.parametrize(
    "case",
    ["directed loops calendar broadcast", "undirected replace grid", "bipartite presence", "directed habit calendar"],
)
def test_second_derivatives_agree_with_finite_differences(case):
    world, rng = worlds.random_world(*worlds.case(case)), np.random.default_rng(0)
    value = worlds.value(worlds.random_events(world, rng, world.start, world.end, 15))
    terms = worlds.terms(world)
    process = gs.NetworkProcess(terms, worlds.context(world))
    leaves = [tensor.requires_grad_() for tensor in worlds.parameters(terms).values()]
    steps = [1e-6 * torch.tensor(rng.standard_normal(leaf.shape)) for leaf in leaves]
    slopes = torch.autograd.grad(process.log_prob(value), leaves, create_graph=True)
    curvature = torch.autograd.grad(
        sum((slope * step).sum() for slope, step in zip(slopes, steps, strict=True)), leaves
    )
    ends = []
    for multiple in (1, -2):
        for leaf, step in zip(leaves, steps, strict=True):
            leaf.data += multiple * step
        ends.append(torch.autograd.grad(process.log_prob(value), leaves))
    for exact, ahead, behind in zip(curvature, *ends, strict=True):
        torch.testing.assert_close(exact, (ahead - behind) / 2, rtol=1e-4, atol=1e-11)
