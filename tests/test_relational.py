"""`REM` and `DyNAM`: what their fits find, what they refuse, and their scores."""

import functools

import logs
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest

import pyro_gsurv as gs

NODES = 20
FORMULA = "log1p(inertia) + reciprocity(window=0.03, count='partners') + log1p(in_degree) + same(team)"
EFFECTS = [0.3, 1.5, 0.1, 0.6]
PEOPLE = pd.DataFrame({"node": range(NODES), "team": np.arange(NODES) % 3, "label": np.arange(NODES) // 2 % 2})
MODELS = {"REM": (gs.REM(FORMULA), 0.0), "DyNAM": (gs.DyNAM(choice=FORMULA), 4.0)}


@functools.cache
def planted(name):
    (model, intercept), risk, rng = MODELS[name], gs.RiskSet.of(NODES), np.random.default_rng(0)
    values = {site: rng.normal(0, 0.5, NODES) for site in ("sociality", "receptivity")}
    context = gs.Context(risk, 1.0, covariates=gs.Same(PEOPLE, "team").columns(risk))
    return gs.from_parameters(model, context, values | {"intercept": intercept, "effects": EFFECTS}).simulate(seed=0)[0]


@functools.cache
def fitted(name, method="svi", **options):
    return logs.fit(MODELS[name][0], planted(name), method, covariates=[gs.Same(PEOPLE, "team")], **options)


@pytest.mark.parametrize("name", MODELS)
def test_planted_effects_are_recovered(name):
    table = fitted(name).effects()
    assert table["effect"].tolist() == ["intercept", *FORMULA.split(" + ")]
    assert table["term"].tolist() == ["rate", *["rate" if name == "REM" else "choice"] * 4]
    assert (np.abs(table["mean"] - [MODELS[name][1], *EFFECTS]) < 3 * table["sd"]).all() and table["sd"].max() < 0.3
    assert fitted(name).diagnostics.widening < 1.5


@pytest.mark.parametrize("name", MODELS)
def test_a_sampled_fit_is_near_the_exact_one(name):
    sampled = fitted(name, "map", estimator=gs.Sampled(12))
    gaps = (sampled.effects()["mean"] - fitted(name, "map").effects()["mean"]) / fitted(name).effects()["sd"]
    assert 0 < gaps.abs().max() < 0.5 and sampled.diagnostics.likelihood == "estimated by Sampled(width=12)"


def popular_strangers():
    """Each day has a star, to whom most write. No pair meets twice, so a sample's neighbours hardly help."""
    rng, day = np.random.default_rng(0), np.arange(1500) // 150
    target = np.where(rng.random(1500) < 0.8, day, rng.integers(10, 400, 1500))
    frame = pd.DataFrame({"source": 400 + np.arange(1500), "target": target, "time": day * 5 + rng.random(1500)})
    return gs.TemporalNetwork.from_frame(frame, unit="D")


def test_a_sample_that_is_too_small_is_a_problem():
    with pytest.warns(gs.ConvergenceWarning, match="sample is too small"):
        model = gs.DyNAM(choice="log1p(in_degree(half_life='1D'))", random=())
        logs.fit(model, popular_strangers(), estimator=gs.Sampled(2))


def lasting_pairs(loops=False):
    """Pairs differ much in their rates, for no reason that a model is told."""
    rng = np.random.default_rng(1)
    u, v = np.divmod(np.repeat(np.arange(NODES**2), rng.poisson(rng.gamma(0.3, 30, NODES**2))), NODES)
    frame = pd.DataFrame({"source": u, "target": v, "time": rng.random(len(u))})
    own = frame.sample(2000, random_state=0).assign(target=lambda rows: rows["source"], time=rng.random(2000))
    return gs.TemporalNetwork.from_frame(pd.concat([frame[u != v], own[: 2000 * loops]]))


@pytest.mark.parametrize(
    "model", [gs.REM("same(label)"), gs.REM("same(label)", ordinal=True), gs.DyNAM(choice="same(label)")]
)
def test_a_label_of_pairs_is_as_uncertain_as_the_number_of_pairs_makes_it(model):
    """A gamma's coefficient of variation over the root of 190 dyads, on each side of the comparison."""
    effect = logs.fit(model, lasting_pairs(), "svi", covariates=[gs.Same(PEOPLE, "label")]).effects().iloc[-1]
    assert effect["sd"] == pytest.approx(np.sqrt(2 / 190 / 0.3), rel=0.35) and abs(effect["mean"]) < 2.5 * effect["sd"]


def test_self_loops_do_not_pass_for_homophily():
    options = {"covariates": [gs.Same(PEOPLE, "label")]}
    plain, with_loops = (logs.fit(gs.REM("same(label)"), lasting_pairs(loops), **options).effects() for loops in (0, 1))
    assert with_loops["effect"].tolist() == ["intercept", "same(label)", "self_loop"]
    assert with_loops["mean"][1] == pytest.approx(plain["mean"][1], abs=0.05)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gs.REM("reciprocity + inertia + I(2 * inertia)"), r"^'inertia' and 'I\(2 \* inertia\)' are collinear"),
        (
            gs.REM("I(inertia > 0) + I(inertia == 0)", random=()),
            r"^'intercept' and 'I\(inertia > 0\)' and .* collinear",
        ),
        (gs.REM("inertia + events", ordinal=True), "^'events' does not vary"),
        (gs.DyNAM(choice="inertia + I(inertia > 999)"), r"^'choice: I\(inertia > 999\)' does not vary"),
    ],
)
def test_collinear_effects_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        logs.fit(model, logs.network())


@pytest.mark.parametrize("priors", [{}, {"effects": dist.Normal(0.0, 1000.0)}])
def test_separated_effects_are_named(priors):
    frame = logs.conversations().query("not (source == 'n0' and target == 'n1')")
    never = gs.Relation(pd.DataFrame({"a": ["n0"], "b": ["n1"]}), "never")
    with pytest.warns(gs.ConvergenceWarning, match="separated by 'never', so"):
        logs.fit(
            gs.REM("log1p(inertia) + never", priors=priors), gs.TemporalNetwork.from_frame(frame), covariates=[never]
        )


def test_no_effect_depends_on_the_unit_of_time_or_of_a_covariate():
    tables = []
    for unit, scale in ((1.0, 1.0), (3600.0, 1e-4)):
        frame = logs.conversations().assign(time=lambda rows, unit=unit: unit * rows["time"] + 7)
        people = pd.DataFrame(
            {"node": [f"n{i}" for i in range(6)], "year": scale * np.array([1990, 1985, 2001, 1977, 1999, 1980])}
        )
        model = gs.REM(f"log1p(reciprocity(half_life={3 * unit})) + inertia(window={5 * unit}) + sender(year)")
        fit = logs.fit(model, gs.TemporalNetwork.from_frame(frame), covariates=[gs.Sender(people, "year")])
        tables.append(fit.effects()["mean"] * [1, 1, 1, scale] + [np.log(unit), 0, 0, 0])
    assert tables[0].to_numpy() == pytest.approx(tables[1].to_numpy(), rel=0.01)


def test_an_ordinal_fit_ignores_the_times_and_says_nothing_of_them():
    model, frame = gs.REM("ab_ba + log1p(inertia)", ordinal=True), logs.conversations()
    ranked = frame.assign(time=frame["time"].rank(method="dense"))
    one, other = (logs.fit(model, gs.TemporalNetwork.from_frame(rows)) for rows in (frame, ranked))
    assert one.log_likelihood() == pytest.approx(other.log_likelihood(), abs=1e-3)
    assert len(one.simulate(seed=0)[0]) == len(frame)
    train, test = one.network.split(0.7)
    mixed = [logs.fit(model, train), logs.fit(gs.REM("ab_ba"), train)]
    for call in (one.residuals, lambda: one.forecast(10), lambda: gs.compare(mixed, test)):
        with pytest.raises(ValueError, match="An ordinal fit"):
            call()


def test_a_fit_is_saved_updated_and_scores_unseen_nodes(tmp_path):
    log = logs.network()
    fit = logs.fit(gs.DyNAM("log1p(out_degree)", "recency(half_life=5)"), log.split(0.8)[0], "svi", draws=20)
    fit.save(tmp_path / "fit")
    loaded = gs.load(tmp_path / "fit", progress=False)
    queries = pd.concat([log.to_frame().tail(3), log.to_frame().tail(1).assign(target="new")])
    pd.testing.assert_frame_equal(loaded.score(queries, log, kind="all"), fit.score(queries, log, kind="all"))
    updated, fresh = loaded.update(log).effects(), logs.fit(fit.model, log, "svi").effects()
    assert (np.abs(updated["mean"] - fresh["mean"]) < 0.5 * fresh["sd"]).all()
