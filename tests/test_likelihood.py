"""The likelihood against a worked example and against a slow direct sum."""

import datetime
import itertools
import math
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import reference as ref
import torch
import worlds

import pyro_gsurv as gs
from pyro_gsurv.design import dyads
from pyro_gsurv.history import history
from pyro_gsurv.process import table

CASES = [
    *worlds.KINDS,
    *(f"{kind} {options}" for kind in worlds.KINDS for options in ("presence calendar", "pairs replace", "covariates")),
    *(
        f"{kind} loops {options}"
        for kind in worlds.KINDS[:2]
        for options in ("", "presence pairs", "covariates custom")
    ),
    *(f"{kind} smooth calendar presence" for kind in worlds.KINDS),
    "directed replace calendar presence loops",
    "directed broadcast",
    "directed broadcast loops presence pairs calendar covariates",
    "bipartite broadcast presence",
    *(f"{kind} habit {options}" for kind in worlds.KINDS for options in ("calendar", "presence covariates")),
    "directed habit broadcast loops calendar presence",
    "undirected habit loops custom pairs",
]


@pytest.fixture(scope="module")
def example():
    rows = [("a", "b", 1), ("b", "c", 2), ("a", "c", 3), ("a", "b", 3), ("b", "a", 5)]
    frame = pd.DataFrame(rows, columns=["source", "target", "time"])
    network = gs.TemporalNetwork.from_frame(frame, start=0, end=6, tick=0)
    return network, gs.Context(network.risk, 6.0, half_lives={"one": 1.0})


def test_features_of_the_worked_example(example):
    network, context = example
    names = ["source_degree_one", "target_degree_one", "volume_one", "common_neighbours_one"]
    spells = gs.spells(network, features=names, context=context).set_index(["source", "target", "opened"])
    assert spells.loc[("a", "b", 3), names].tolist() == pytest.approx([2.25, 1.75, 1.25, 1.0])
    assert spells["duration"].to_dict() == {
        **{("a", "b", 1): 2, ("b", "c", 2): 4, ("a", "b", 3): 3},
        **{("a", "c", 3): 3, ("b", "a", 5): 1},
    }
    assert spells["censored"].tolist() == [False, True, True, True, True]


def test_log_likelihood_of_the_worked_example(example):
    network, context = example
    terms = [gs.ConstantRate(0.1), gs.DyadClock(gs.PiecewiseConstant([1.0], np.log([[0.5], [0.2]])))]
    expected = 4 * math.log(0.1) + math.log(0.3) - 3.6 - 4.1
    assert gs.NetworkProcess(terms, context).log_prob(torch.tensor(context.encode(network))) == pytest.approx(expected)
    assert gs.from_parameters(terms, context).log_likelihood(network) == pytest.approx([expected])


def test_a_piece_is_closed_on_the_right():
    terms = [gs.ConstantRate(0.1), gs.DyadClock(gs.PiecewiseConstant([1.0], np.log([[0.5], [0.2]])))]
    process = gs.NetworkProcess(terms, gs.Context(gs.RiskSet.of(2), 2.0))
    expected = math.log(0.1 * 0.6) - 0.4 - 0.5
    assert process.log_prob(worlds.value([(0, 1, 1.0), (0, 1, 2.0)])) == pytest.approx(expected)


@pytest.mark.parametrize("grid", ["continuous", "grid"])
@pytest.mark.parametrize("case", CASES)
def test_log_prob_is_the_direct_sum(case, grid):
    seed = CASES.index(case)
    world, rng = worlds.random_world(*worlds.case(case, grid), seed=seed), np.random.default_rng(seed)
    logs = (worlds.random_events(world, rng, world.start, world.end, 12) for _ in range(10))
    events = next(events for events in logs if len(ref.by_time(events)) < len(events))  # the first with ties
    shuffled = worlds.value(events)[rng.permutation(len(events))]
    assert worlds.process(world).log_prob(shuffled).item() == pytest.approx(ref.log_likelihood(world, events), rel=1e-8)


@pytest.mark.parametrize("grid", ["continuous", "grid"])
def test_a_window_without_events_or_a_past(grid):
    world = replace(worlds.random_world(*worlds.case("directed broadcast calendar", grid)), past=[])
    assert worlds.process(world).log_prob(worlds.value([])).item() == pytest.approx(ref.log_likelihood(world, []))


@pytest.mark.parametrize("tick", [0, 900])
@pytest.mark.parametrize(
    ("zone", "first"),
    [
        ("Europe/Paris", "2024-03-29 22:15"),
        ("America/New_York", "2024-11-01 17:45"),
        ("Asia/Kathmandu", "2024-06-01 03:30"),
    ],
)
def test_cycles_follow_local_time_through_daylight_saving(zone, first, tick):
    rng, origin = np.random.default_rng(0), pd.Timestamp(first, tz=zone)
    seconds = rng.choice(np.arange(1, 280), 30, replace=False) * 900 + (0 if tick else rng.integers(1, 900, 30))
    seconds, source = np.r_[0, np.sort(seconds)], rng.integers(3, size=31)
    target = (source + rng.integers(1, 3, 31)) % 3
    frame = pd.DataFrame({"source": source, "target": target, "time": origin + pd.to_timedelta(seconds, unit="s")})
    network = gs.TemporalNetwork.from_frame(frame, tick=pd.Timedelta(seconds=tick))
    context = gs.prepare(network, unit="1h").context

    def local(hours):
        return datetime.datetime.fromtimestamp(origin.timestamp() + round(hours * 3600, 3), ZoneInfo(zone))

    def calendar():
        cuts = context.timeline.trend_cuts
        return ref.Calendar(rng.normal(size=len(cuts) + 1), cuts, rng.normal(size=7), rng.normal(size=24), local)

    base = ref.Base(-1.0, [0.0] * 3, [[0.0]] * 3, calendar=calendar())
    terms = [
        ref.Term("reply", ref.Pieces((1.0, 6.0), [[-1.0], [-2.0], [-3.0]]), calendar=calendar()),
        ref.Term("sending", ref.Smooth("weibull", [-2.0], 0.7), calendar=calendar()),
    ]
    hours = seconds / 3600
    world = ref.World(3, "directed", -tick / 3600, hours[-1], base, terms, tick / 3600, breaks=np.arange(290) / 4)
    expected = ref.log_likelihood(world, list(zip(source, target, hours, strict=True))) + len(frame) * math.log(24)
    fit = gs.from_parameters(worlds.terms(world), context)
    assert fit.log_likelihood(network) == pytest.approx([expected], rel=1e-8)


@pytest.mark.parametrize("case", ["directed broadcast", "undirected loops smooth", "directed habit broadcast"])
def test_the_outcomes_of_a_tick_have_probabilities_that_sum_to_one(case):
    world = worlds.random_world(*worlds.case(case, "grid"), n=3, level=0.0)
    world = replace(world, end=7 * worlds.TICK)
    process, total = worlds.process(world), 0.0
    for size in range(len(world.dyads) + 1):
        for outcome in itertools.combinations(world.dyads, size):
            total += process.log_prob(worlds.value([(*dyad, world.end) for dyad in outcome])).exp() * world.tick**size
    assert total.item() == pytest.approx(1.0, abs=1e-10)


@pytest.mark.parametrize("case", ["directed broadcast grid replace calendar", "undirected loops smooth presence"])
def test_batches_chunks_and_blocks_add_up_to_the_whole(case, monkeypatch):
    world = worlds.random_world(*worlds.case(case))
    value = worlds.value(worlds.random_events(world, np.random.default_rng(0), world.start, world.end, 15))
    whole = worlds.process(world).log_prob(value).item()
    monkeypatch.setattr(table, "BATCH_EVENTS", 5)
    monkeypatch.setattr(history, "CHUNK", 3)
    monkeypatch.setattr(dyads, "BLOCK", 4)
    process = worlds.process(world)
    assert len(worlds.table(process, value).batches) > 2
    assert process.log_prob(value).item() == pytest.approx(whole, rel=1e-12)


def test_log_prob_of_another_value_is_that_values():
    world, rng = worlds.random_world("directed"), np.random.default_rng(0)
    events = worlds.random_events(world, rng, world.start, world.end, 6)
    process, value = worlds.process(world), worlds.value(events)
    first = process.log_prob(value).item()
    moved = [*events[:-1], (*events[-1][:2], world.end)]
    value[-1, 2] = world.end  # the same tensor, changed in place
    second = ref.log_likelihood(world, moved)
    assert process.log_prob(value).item() == pytest.approx(second, rel=1e-8)
    padded = torch.nn.functional.pad(torch.stack([worlds.value(events), value]), (0, 0, 0, 2), value=math.inf)
    assert process.log_prob(padded).tolist() == pytest.approx([first, second], rel=1e-8)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((0, 0, 3.0), "outside the model's risk set"),
        ((0, 1, 2.4), "outside the model's risk set"),
        ((0, 3, 3.0), "outside the model's risk set"),
        ((0, 2, 1.8), "outside the window"),
        ((0, 2, 8.7), "outside the window"),
        ((0, 2, 3.1), "off the training data's grid"),
        ((0, 2, 6.0), "occurs twice"),
        ((0, 5, 3.0), "node indices from 0 to 4"),
        ((0, 2, math.nan), "hit its cap"),
    ],
)
def test_impossible_values_are_refused(row, message):
    process = worlds.process(worlds.random_world(*worlds.case("directed grid presence pairs")))
    with pytest.raises(ValueError, match=message):
        process.log_prob(worlds.value([(0, 2, 6.0), row]))


@pytest.mark.parametrize(
    "case",
    [
        "directed loops calendar broadcast",
        "undirected calendar replace grid",
        "bipartite grid broadcast smooth",
        "directed habit broadcast calendar loops",
        "undirected habit grid presence",
    ],
)
def test_gradients_agree_with_finite_differences(case):
    world, rng = worlds.random_world(*worlds.case(case)), np.random.default_rng(0)
    value = worlds.value(worlds.random_events(world, rng, world.start, world.end, 15))
    terms = worlds.terms(world)
    process, parameters = gs.NetworkProcess(terms, worlds.context(world)), worlds.parameters(terms)
    leaves = [tensor.requires_grad_() for tensor in parameters.values()]
    gradients = torch.autograd.grad(process.log_prob(value), leaves)
    with torch.no_grad():
        for (name, tensor), gradient in zip(parameters.items(), gradients, strict=True):
            step, ends = 1e-5 * torch.tensor(rng.standard_normal(tensor.shape)), []
            for multiple in (1, -2, 1):
                tensor += multiple * step
                ends.append(process.log_prob(value).item())
            assert (gradient * step).sum().item() == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-5, abs=1e-11), name


@pytest.mark.parametrize("offset", [-8.0, 0.0, 6.0])
@pytest.mark.parametrize("kind", worlds.KINDS)
def test_the_compiled_base_sum_agrees_with_torch(kind, offset):
    """Enough nodes for the sum to be shared among threads, at rates from tiny to far beyond softplus's bend."""
    rng, n = np.random.default_rng(0), 700 if kind == "bipartite" else 460
    risk = gs.RiskSet.of((350, 350) if kind == "bipartite" else n, kind != "undirected", kind == "bipartite")
    leaves = [torch.tensor(rng.normal(0, 2, shape), requires_grad=True) for shape in ((n,), (n, 3))]
    results = []
    for options in ({}, {"distance": lambda a, b: (a - b).norm(dim=-1)}):
        process = gs.NetworkProcess([gs.LatentRate(offset, *leaves, **options)], gs.Context(risk, 1.0))
        log_prob = process.log_prob(worlds.value([(0, n - 1, 0.5)]))
        results.append([log_prob, *torch.autograd.grad(log_prob, leaves)])
    torch.testing.assert_close(*results, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("kind", worlds.KINDS)
@pytest.mark.parametrize("clock", ["pair", "node"])
def test_exported_spells_hold_what_the_reference_freezes(kind, clock):
    world = worlds.random_world(kind)
    events = worlds.random_events(world, np.random.default_rng(0), world.start, world.end, 8)
    names = worlds.DYAD_FEATURES if clock == "pair" else worlds.NODE_FEATURES
    spells = gs.spells(worlds.network(world, events), clock, names, context=worlds.context(world), scaled=True)
    assert len(spells) > 8
    for row in spells.itertuples():
        log = ref.Log(replace(world, past=[]), [event for event in world.past + events if event[2] <= row.opened])
        key = (row.source, row.target) if clock == "pair" else (row.node,)
        opened, x = log.spell(ref.Term(row.kind.replace("_", "-"), None, names), *key)
        assert [row.opened, *(getattr(row, name) for name in names)] == pytest.approx([opened, *x[1:]])


def test_compiled_hazards_agree_with_torch_on_a_long_log():
    """Enough spells for their sum to be shared among threads."""

    class InTorch(gs.PiecewiseConstant):
        def log_rates(self, x):
            return x @ self.coefficients.T

    world = replace(worlds.random_world(*worlds.case("directed calendar broadcast"), level=-0.8), end=2500.0)
    context, results = worlds.context(world, max_events=200_000), []
    (network,) = worlds.given(world, max_events=200_000).simulate(seed=0)
    assert len(network) > 9000
    for compiled in (True, False):
        terms = worlds.terms(world)
        for term in () if compiled else terms[1:]:
            term.hazard = InTorch(term.hazard.cuts, term.hazard.coefficients)
        leaves = [tensor.requires_grad_() for tensor in worlds.parameters(terms).values()]
        log_prob = gs.NetworkProcess(terms, context).log_prob(worlds.value(worlds.events_of(network)))
        results.append([log_prob, *torch.autograd.grad(log_prob, leaves)])
    torch.testing.assert_close(*results, rtol=1e-8, atol=1e-7)
