"""Covariates that change: their values, and that every kind of term integrates and simulates them."""

import logs
import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs

PEOPLE = pd.DataFrame({"node": [0, 1, 2, 3, 0, 2], "time": [*[None] * 4, 3.1, 7.0], "rank": [0.0, 1, 1, 0, 1, 2]})
FRIENDS = pd.DataFrame({"time": [None, 2.0, 5.6], "a": [0, 1, 0], "b": [2, 3, 2], "close": [1.0, 1, 0]})
COVARIATES = [
    gs.Sender(PEOPLE, "rank"),
    gs.Same(PEOPLE, "rank"),
    gs.Relation(FRIENDS, "friend", value="close"),
    gs.Period("spell", 4.0, 40.0),
]
NAMES, EFFECTS = [one.name for one in COVARIATES], [0.5, -0.7, 0.9, 1.2]


def contexts():
    for directed, tick in ((True, 0.25), (False, 0.0)):
        risk = gs.RiskSet.of(4, directed)
        columns = [column for one in COVARIATES for column in one.columns(risk)]
        yield gs.Context(risk, 1000.0, timeline=gs.Timeline(tick=tick), covariates=columns)


@pytest.mark.parametrize("tick", [0, 1])
def test_a_value_holds_from_its_time_on(tick):
    log = gs.TemporalNetwork.from_frame(pd.DataFrame({"source": [0, 2], "target": [1, 3], "time": [1, 50]}), tick=tick)
    rows = pd.DataFrame({"source": 0, "target": 2, "time": [1, 3, 4, 5, 6, 7, 39, 40]})
    table = gs.statistics_at(log, " + ".join([*NAMES, "out_degree(relation=friend)"]), rows, covariates=COVARIATES)
    assert (
        pytest.approx(
            np.array(
                [
                    [0, 0, 1, 1, 1, 1, 1, 1],
                    [0, 0, 1, 1, 1, 0, 0, 0],
                    [1, 1, 1, 1, 0, 0, 0, 0],
                    [0, 0, 1, 1, 1, 1, 1, 0],
                    [1, 1, 1, 1, 0, 0, 0, 0],
                ]
            )
        )
        == table.iloc[:, 3:].to_numpy().T
    )


class Leaning(gs.Term):
    statistics = NAMES

    def rate(self, queries):
        return 0.1 * (queries.statistics @ queries.time.new_tensor(EFFECTS)).exp()

    def cumulative(self, queries, ahead):
        return self.rate(queries) * ahead


PARTS = {
    "base": [gs.LatentRate(-1.0, covariates=NAMES, effects=EFFECTS)],
    "replaced base": [
        gs.LatentRate(-1.0, covariates=NAMES, effects=EFFECTS),
        gs.DyadClock(gs.Exponential([-2.0, *EFFECTS]), NAMES, replace=True),
    ],
    "habit": [gs.Habit(-1.0, covariates=NAMES, effects=EFFECTS)],
    "own term": [Leaning()],
    "dyad rate": [gs.DyadRate(" + ".join([*NAMES, "transitivity(relation=friend)"]), [*EFFECTS, 0.3], -2.0)],
    "actor rate": [gs.ActorRate("sender(rank) + spell", "same(rank) + friend", [0.5, 1.2, -0.7, 0.9], -1.0)],
}


@pytest.mark.parametrize("name", PARTS)
def test_terms_conform(name):
    assert gs.conformance(PARTS[name], contexts=list(contexts()))["passed"].all()


@pytest.mark.parametrize(
    "model",
    [gs.EdgePoisson(dimensions=0), gs.MultiClock(dimensions=0, calendar=False), gs.REM("after"), gs.DyNAM("after")],
    ids=logs.name,
)
def test_a_period_in_which_the_rate_triples_is_found(model):
    rng = np.random.default_rng(0)
    time, source = np.r_[rng.uniform(0, 500, 300), rng.uniform(500, 1000, 900)], rng.integers(10, size=1200)
    frame = pd.DataFrame({"source": source, "target": (source + rng.integers(1, 10, 1200)) % 10, "time": time})
    fit = logs.fit(model, gs.TemporalNetwork.from_frame(frame), covariates=[gs.Period("after", 500)])
    assert fit.effects().set_index("effect")["mean"].loc[["after"]].iloc[0] == pytest.approx(np.log(3), abs=0.2)
    times = fit.simulate(seed=0)[0].to_frame()["time"]
    assert (times > 500).sum() / (times < 500).sum() == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize(
    ("covariate", "message"),
    [
        (lambda: gs.Sender(PEOPLE.fillna(2.0), "rank"), "has no value for 0 before 2"),
        (lambda: gs.Sender(PEOPLE.assign(time=None), "rank"), "several values for 0 at one time"),
        (lambda: gs.Sender(PEOPLE.rename(columns={"time": "when"}), "rank"), "If it changes, name its time="),
        (lambda: gs.Group(PEOPLE, "rank"), "cannot change"),
        (lambda: gs.Relation(FRIENDS, "friend"), "another column may say how it changes"),
        (lambda: gs.Relation(FRIENDS.assign(end=9), "friend", value="close"), "'end' seems to hold times"),
        (lambda: gs.Relation(pd.DataFrame({"a": [0], "b": [1], "met": pd.Timestamp(0)}), "f"), "'met' seems to hold"),
        (lambda: gs.Global(FRIENDS.dropna(), "close"), "no value before 2"),
        (lambda: gs.Period("spell", 5, 4), "must end after it starts"),
        (lambda: gs.Period("spell", "2001-08-14"), "is not a number"),
        (lambda: gs.Global(pd.DataFrame({"time": np.arange(300) / 7, "x": range(300)}), "x"), "Round those times"),
    ],
)
def test_a_fault_in_a_tables_times_is_named(covariate, message):
    frame = pd.DataFrame({"source": [0, 2, 1], "target": [1, 3, 0], "time": [1.0, 20.3, 50.0]})
    with pytest.raises(ValueError, match=message):
        logs.fit(gs.EdgePoisson(), gs.TemporalNetwork.from_frame(frame, tick=0), covariates=[covariate()])
