"""The built-in models on logs with types, durations, weights and unwatched time, from fitting to the command."""

import logs
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pyro_gsurv as gs
from pyro_gsurv.cli import command, inputs
from pyro_gsurv.evaluation.task import Links, Task

load = gs.TemporalNetwork.from_frame
MODELS = [
    gs.EdgePoisson(dimensions=0),
    gs.MarkovPWC(dimensions=0),
    gs.MultiClock(dimensions=0),
    gs.REM("log1p(inertia(count='weights'))"),
    gs.DyNAM("log1p(degree(half_life=5))", "log1p(reciprocity(type='call', half_life=5))"),
    gs.NextContact(),
]
DAYS = [(24 * day + 8, 24 * day + 18) for day in range(12)]
RATE, CALL_SHARE, MEAN_LENGTHS = 0.3, 0.3, {"call": 1.0, "text": 0.2}
MARKS = {"type": "type", "duration": "duration", "weight": "weight", "observed": DAYS}
STAYS = pd.DataFrame({"node": 0, "entry": [0, 200], "exit": [100, 300]})


def daytime(seed=0):
    """Each free dyad of six nodes starts events at one rate, by day. Node 0 is away from 100 to 200."""
    rng, rows = np.random.default_rng(seed), []
    for u, v, day in np.ndindex(6, 6, len(DAYS)):
        time, dusk = DAYS[day]
        while u != v and not (0 in (u, v) and 100 < time < 200) and (time := time + rng.exponential(1 / RATE)) < dusk:
            kind = "call" if rng.random() < CALL_SHARE else "text"
            length = rng.exponential(MEAN_LENGTHS[kind])
            rows.append((u, v, time, kind, min(length, dusk - time), 1.0 + (kind == "call")))
            time += length
    return pd.DataFrame(rows, columns=["source", "target", "time", "type", "duration", "weight"])


NETWORK = load(daytime(), presence=STAYS, **MARKS)


@pytest.fixture(scope="module", params=MODELS, ids=logs.name)
def fit(request):
    return logs.fit(request.param, NETWORK)


@pytest.fixture(scope="module")
def poisson():
    return logs.fit(MODELS[0], NETWORK)


def test_replicates_have_the_known_rates_and_nothing_where_nothing_can_be(fit):
    replicates = fit.simulate(6, seed=0)
    for one in replicates:  # reading refuses events at night, of absent nodes, and on dyads that are busy
        assert len(load(one.to_frame(), presence=STAYS, **MARKS)) == len(one)
    events = pd.concat(one.to_frame() for one in replicates)
    assert len(events) / 6 == pytest.approx(len(NETWORK), rel=0.08)
    assert (events["type"] == "call").mean() == pytest.approx(CALL_SHARE, abs=0.04)
    assert (events["weight"] == 1 + (events["type"] == "call")).all()
    mornings = events[events["time"] % 24 < 14]
    assert mornings.groupby("type")["duration"].mean().to_dict() == pytest.approx(MEAN_LENGTHS, rel=0.15)


def test_residuals_of_the_true_process_are_exponential(fit):
    assert stats.kstest(fit.residuals().values, "expon").pvalue > 0.01


def test_scores_are_the_known_rate_and_those_of_the_types_add_up(fit):
    events = NETWORK.to_frame().iloc[200::5]
    whole = fit.score(events.drop(columns="type"))
    assert whole["intensity"].mean() == pytest.approx(RATE, rel=0.15)
    calls, texts = (fit.score(events.assign(type=kind)) for kind in MEAN_LENGTHS)
    for column in ("intensity", "probability"):
        np.testing.assert_allclose(calls[column] + texts[column], whole[column], rtol=0.01)
    assert calls["type_probability"].mean() == pytest.approx(CALL_SHARE, abs=0.04)


def test_a_dyad_that_is_busy_scores_nothing(fit):
    events = NETWORK.to_frame()
    assert not fit.score(events.assign(time=events["time"] + events["duration"] / 2))["intensity"].any()


def test_a_saved_fit_is_whole(fit, tmp_path):
    fit.save(tmp_path / "fit")
    saved = gs.load(tmp_path / "fit", progress=False)
    pd.testing.assert_frame_equal(saved.effects(), fit.effects())
    pd.testing.assert_frame_equal(*(one.simulate(seed=1)[0].to_frame() for one in (saved, fit)))
    assert saved.log_likelihood() == pytest.approx(fit.log_likelihood())


@pytest.mark.parametrize("model", [*MODELS[:3], gs.REM("log1p(inertia)"), MODELS[-1]], ids=logs.name)
def test_a_log_with_one_type_gives_the_untyped_fit(model):
    frame = logs.conversations().assign(type="mail")
    typed, untyped = (logs.fit(model, load(frame, **options)) for options in ({"type": "type"}, {}))
    pd.testing.assert_frame_equal(typed.summary(), untyped.summary())
    np.testing.assert_array_equal(typed.log_likelihood(), untyped.log_likelihood())
    assert typed.simulate(seed=0)[0].time.tolist() == untyped.simulate(seed=0)[0].time.tolist()


def answers(frame):
    """The share of each type's events whose dyad's next event the other way, within a time of 1, is a B."""
    back = frame.rename(columns={"source": "target", "target": "source", "type": "answer"})
    options = {"on": "time", "by": ["source", "target"], "direction": "forward", "tolerance": 1.0}
    found = pd.merge_asof(frame, back, **options)
    return (found["answer"] == "B").groupby(found["type"]).mean()


def test_a_planted_b_after_a_is_found_and_reproduced_and_shuffled_types_show_little():
    rng, n = np.random.default_rng(0), 900
    source = rng.integers(8, size=n)
    frame = pd.DataFrame({"source": source, "target": (source + rng.integers(1, 4, n)) % 8})
    frame = frame.assign(time=rng.uniform(0, 1000, n), type=rng.choice(list("ABC"), n))
    prompts = frame[frame["type"] == "A"].iloc[::2]
    replies = prompts.assign(source=prompts["target"], target=prompts["source"], type="B")
    replies["time"] += rng.exponential(0.2, len(replies))
    frame = pd.concat([frame, replies]).sort_values("time")

    def fitted(model, rows):
        fit = logs.fit(model, load(rows, type="type"), "svi", refine=False, draws=200)
        return fit, fit.effects().set_index("effect").filter(like=" after ", axis=0)

    fit, effects = fitted(MODELS[2], frame)
    assert effects.query("term == 'type'")["low"].idxmax() == "B after A in the other direction"
    assert effects.loc["B after A in the other direction", "low"] > 1
    shares = pd.concat([answers(one.to_frame()) for one in fit.simulate(10, seed=0)], axis=1).mean(axis=1)
    assert shares.to_dict() == pytest.approx(answers(frame).to_dict(), abs=0.07)
    _, effects = fitted(MODELS[0], frame.assign(type=rng.permutation(frame["type"])))
    assert len(effects) == 36 and (effects["low"] * effects["high"] > 0).mean() <= 0.15


def test_a_covariates_effect_on_censored_durations_is_recovered():
    frame, people = daytime(1), pd.DataFrame({"node": range(6), "team": list("aaabbb")})
    is_same = (frame["source"] < 3) == (frame["target"] < 3)
    frame["duration"] = np.random.default_rng(0).exponential(np.where(is_same, 3.0, 1.0))
    frame = frame.sort_values("time").groupby(["source", "target", frame["time"] // 24]).head(1)
    frame = frame.assign(time=frame["time"] // 24 * 24 + 14 + frame["time"] % 24 / 10)
    frame["duration"] = np.minimum(frame["duration"], 18 - frame["time"] % 24)  # a third of the long ones are cut
    network = load(frame, duration="duration", observed=DAYS)
    effects = logs.fit(MODELS[0], network, covariates=[gs.Same(people, "team")]).effects()
    (found,) = effects.query("term == 'duration' and effect.str.contains('team')")["mean"]
    assert found == pytest.approx(np.log(3), abs=0.25)


@pytest.mark.parametrize("is_planted", [True, False])
def test_long_events_that_are_followed_up_more_often_are_found(is_planted):
    rng, n = np.random.default_rng(0), 1200
    source, is_long = rng.integers(10, size=n), rng.random(n) < 0.5
    frame = pd.DataFrame({"source": source, "target": (source + rng.integers(1, 5, n)) % 10})
    frame = frame.assign(time=rng.uniform(0, 3000, n), duration=rng.uniform(0.5, 1, n) * np.where(is_long, 0.1, 0.01))
    again = frame[rng.random(n) < (np.where(is_long, 0.6, 0.1) if is_planted else 0.35)]
    waits = again["duration"] + rng.exponential(0.3, len(again))
    again = again.assign(time=again["time"] + waits, duration=rng.permutation(frame["duration"])[: len(again)])
    network = gs.TemporalNetwork.from_frame(pd.concat([frame, again]), duration="duration", overlaps="merge")
    effects = logs.fit(
        gs.MultiClock(dimensions=0, calendar=False, clocks=("pair",)), network, "svi", draws=50
    ).effects()
    found = effects.set_index(["term", "effect"]).loc["follow-up", "length of pair's last event"]
    assert found["low"] > 0.5 if is_planted else found["low"] < 0 < found["high"]


@pytest.mark.parametrize("step", [1, 0.1, None], ids=["runs", "runs in tenths", "continuous"])
def test_a_busy_dyad_is_no_negative_and_no_candidate(step):
    """Those at risk are the ones to which a Poisson fit gives a rate."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame([(u, v, t) for t, u, v in np.ndindex(60, 4, 4) if u < v], columns=["source", "target", "time"])
    frame = frame.sample(frac=0.6, random_state=0)
    if step:
        network = load(frame.assign(time=frame["time"] * step), directed=False, tick=step).merge_runs(durations=True)
    else:
        frame = frame.assign(time=frame["time"] + rng.random(len(frame)), duration=rng.random(len(frame)))
        network = gs.TemporalNetwork.from_frame(frame, duration="duration", overlaps="merge")
    task, fit = Task.of(network, network), logs.fit(MODELS[0], network)
    events = task.events(task.positions, rng)
    rows = np.array([task.destinations(*at) for at in zip(events.source, events.moment, strict=True)])
    queries = Links(events.source.repeat(4), np.tile(range(4), len(events)), events.moment.repeat(4))
    asked = pd.DataFrame({"source": queries.source, "target": queries.target, "time": network.time[queries.moment]})
    has_rate = fit.score(asked, kind="intensity", level=None)["intensity"].to_numpy() > 0
    assert 0.3 < has_rate.mean() < 0.72 and rows[np.arange(len(events)), events.target].all()
    np.testing.assert_array_equal(rows.ravel(), has_rate)
    np.testing.assert_array_equal(task.at_risk(queries), has_rate)


def test_presence_from_first_to_last_predicts_nothing():
    network = gs.TemporalNetwork.from_frame(daytime()[["source", "target", "time"]], presence="first_last")
    train, test = network.split(0.7)
    fit = logs.fit(MODELS[0], train)
    for call in (lambda: gs.evaluate(fit, test, network), fit.top_links, lambda: fit.forecast(10)):
        with pytest.raises(ValueError, match="first_last"):
            call()


def test_top_links_of_a_type_are_its_highest_scores(poisson):
    dyads = pd.DataFrame([(u, v) for u, v in np.ndindex(6, 6) if u != v], columns=["source", "target"])
    scores = poisson.score(dyads.assign(time=280.0, type="call"))["intensity"]
    links = poisson.top_links(5, time=280.0, type="call")
    np.testing.assert_allclose(links["intensity"], scores.nlargest(5))
    with pytest.raises(ValueError, match="'fax'.* is not a type"):
        poisson.top_links(type="fax")


def test_a_forecast_counts_each_type_in_the_watched_time_alone():
    train = NETWORK.between(end=216)
    fit = logs.fit(MODELS[0], train)
    by_type = fit.forecast(66, by="type", seed=0).set_index("type")["expected"]
    happened = NETWORK.between(start=216).to_frame()["type"].value_counts()
    assert by_type.to_dict() == pytest.approx(happened.to_dict(), rel=0.25)
    assert fit.forecast(66, by="total", type="call", seed=0)["expected"].item() == pytest.approx(by_type["call"])
    with pytest.raises(ValueError, match="observed="):
        fit.forecast(100)
    assert len(fit.update(NETWORK).network) == len(NETWORK)


def test_checks_pass_the_true_marks_and_notice_wrong_ones(poisson):
    table = poisson.check(["types", "type_pairs", "durations"], 40).table
    assert table.loc["durations", "ks"] < 0.05
    wrong = load(daytime().eval("duration = duration / 3"), presence=STAYS, **MARKS)
    assert poisson.check(["durations"], 10, network=wrong).table.loc["durations", "ks"] > 0.2


def test_fits_of_different_marks_are_not_compared():
    networks = {"marked": NETWORK, "plain": load(daytime(), presence=STAYS, observed=DAYS)}
    fits = {name: logs.fit(MODELS[0], network.between(end=210)) for name, network in networks.items()}
    with pytest.raises(ValueError, match="different types or durations"):
        gs.compare(fits, NETWORK.between(start=211))


def test_the_command_reads_scores_and_simulates_marks(tmp_path):
    def gsurv(*arguments):
        assert command.main([*map(str, arguments), "--quiet"]) == 0

    paths = {name: tmp_path / f"{name}.csv" for name in ("log", "days", "stays")}
    paths |= {name: tmp_path / f"{name}.parquet" for name in ("scores", "replicates")}
    for name, table in (("log", daytime()), ("days", pd.DataFrame(DAYS, columns=["start", "end"])), ("stays", STAYS)):
        table.to_csv(paths[name], index=False)
    flags = ["--type", "type", "--duration", "duration", "--weight", "weight", "--observed", paths["days"]]
    quick = ["--model", "edgepoisson", "--method", "map", "--dimensions", 0, "--replicates", 5, "--no-held-out"]
    gsurv("fit", paths["log"], "--out", tmp_path / "out", "--presence", paths["stays"], *flags, *quick)
    fit = gs.load(tmp_path / "out" / "fit.gsurv", progress=False)
    pd.testing.assert_frame_equal(fit.network.to_frame(), NETWORK.to_frame())
    before, _, after = (tmp_path / "out" / "report.html").read_text("utf-8").partition("marks-table")
    assert "call, against all types" in after and "against all types" not in before  # it is no hazard ratio
    gsurv("score", tmp_path / "out" / "fit.gsurv", paths["log"], "--out", paths["scores"])
    np.testing.assert_allclose(pd.read_parquet(paths["scores"])["intensity"], fit.score(daytime())["intensity"], 1e-5)
    gsurv("simulate", tmp_path / "out" / "fit.gsurv", "--out", paths["replicates"])
    assert gs.read_events(paths["replicates"], presence=STAYS, **MARKS).types == ("call", "text")


def test_the_command_merges_runs_and_simulates_ticks(tmp_path):
    frame = logs.conversations(ties=False).round()
    pd.concat([frame, frame.iloc[::2].eval("time = time + 1")]).to_csv(tmp_path / "log.csv", index=False)
    fit = logs.fit(MODELS[0], gs.read_events(tmp_path / "log.csv").merge_runs(durations=True))
    with pytest.warns(UserWarning, match="Preprocessing left"):
        read = inputs.read_log(tmp_path / "log.csv", run_durations=True)
    pd.testing.assert_frame_equal(read.to_frame(), fit.network.to_frame())
    fit.save(tmp_path / "fit.gsurv")
    out = tmp_path / "ticks.parquet"
    assert command.main(["simulate", str(tmp_path / "fit.gsurv"), "--ticks", "--seed", "0", "--out", str(out)]) == 0
    ticks = pd.read_parquet(out).query("replicate == replicate.min()")
    assert ticks["time"].tolist() == fit.simulate(seed=0)[0].to_ticks().time.tolist()
