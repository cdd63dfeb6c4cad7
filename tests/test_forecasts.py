"""Intervals for counts, updates of a fit, and backtests."""

import functools

import logs
import numpy as np
import pandas as pd
import pytest
import saved_fits
from scipy import stats

import pyro_gsurv as gs

LEAN = gs.MultiClock(dimensions=0, features=(), clocks=("pair",))
TEAMS = pd.DataFrame({"node": [f"n{i}" for i in range(7)], "team": list("aabbcca")})


@pytest.mark.parametrize("directed", [True, False])
def test_counts_of_a_poisson_network_have_poisson_intervals(directed):
    fit = gs.from_parameters([gs.ConstantRate(0.5)], gs.Context(gs.RiskSet.of(4, directed), 10.0), progress=False)
    for by, rows, dyads in (("dyad", 12 if directed else 6, 1), ("source", 4, 3), ("total", 1, 12 if directed else 6)):
        table = fit.forecast(6.0, level=0.8, by=by, simulations=600)
        assert len(table) == rows
        np.testing.assert_allclose(table["expected"], 3 * dyads, atol=4 * np.sqrt(3 * dyads / 600))
        bounds = np.broadcast_to(stats.poisson.ppf([0.1, 0.9], 3 * dyads), (rows, 2))
        np.testing.assert_allclose(table[["count_low", "count_high"]], bounds, atol=1)
    with pytest.raises(ValueError, match="'dyad', 'source', 'type' or 'total'"):
        fit.forecast(1.0, by="node")


@functools.cache
def grown():
    frame = logs.conversations(starts=150)
    newcomer = frame.tail(4).assign(source="n6", time=lambda rows: rows["time"] + 0.01)
    return gs.TemporalNetwork.from_frame(pd.concat([frame, newcomer]))


def test_an_update_is_the_fresh_fit_in_fewer_steps():
    options = {"covariates": [gs.Same(TEAMS, "team")], "draws": 100}
    early = logs.fit(LEAN, grown().between(end=400.0), "svi", **options)
    updated, fresh = early.update(grown()), logs.fit(LEAN, grown(), "svi", **options)
    assert len(early.network) < len(updated.network) == len(grown()) and "n6" in updated.context.risk.labels
    assert updated.converged and updated.diagnostics.steps < fresh.diagnostics.steps
    assert updated.context.cuts == early.context.cuts
    assert updated.context.timeline.trend_cuts[-1] > early.context.timeline.trend_cuts[-1]
    one, other = updated.effects(), fresh.effects()
    np.testing.assert_array_less(abs(one["mean"] - other["mean"]), 0.7 * other["sd"])
    np.testing.assert_allclose(one["sd"], other["sd"], rtol=0.35)


def test_an_update_learns_the_design_anew_once_the_log_has_outgrown_it():
    updated = logs.fit(gs.EdgePoisson(dimensions=0), grown().between(end=100.0)).update(grown())
    assert updated.context.cuts == gs.prepare(grown()).cuts


def test_a_saved_fit_of_an_older_formula_updates_to_todays():
    old = gs.load(saved_fits.FOLDER / "format-1" / "all-clocks-undirected.gsurv", progress=False)
    assert not old.posterior.has_habits and old.update(old.network).posterior.has_habits


def test_an_update_needs_the_whole_log_and_a_fitted_model():
    early = grown().between(end=400.0)
    with pytest.raises(ValueError, match="needs the whole log"):
        logs.fit(logs.poisson, early).update(grown().between(start=400.0))
    with pytest.raises(ValueError, match="Only a fit by"):
        gs.from_parameters(logs.poisson, early).update(grown())


@pytest.mark.parametrize("directed", [True, False])
def test_a_backtest_scores_the_baselines_as_a_count_by_hand_does(directed):
    frame = logs.conversations(starts=100).query("time <= 500")
    network = gs.TemporalNetwork.from_frame(frame, directed=directed, start=0, end=500)
    result = gs.backtest(logs.poisson, network, 100.0, 2, method="map", simulations=100, progress=False)
    events = network.to_frame()

    def counts(low, high):
        return events.query("@low < time <= @high").value_counts(["source", "target"])

    rows = result.periods.set_index(["forecast", "start"])
    for start in (300, 400):
        observed, dyads = counts(start, start + 100), network.risk.n_dyads
        for name, expected in (
            ("Past mean", counts(0, start) * 100 / start),
            ("Last period", counts(start - 100, start)),
        ):
            squares = expected.sub(observed, fill_value=0) ** 2
            assert rows.loc[(name, start), "rmse"] == pytest.approx(np.sqrt(squares.sum() / dyads))
        own = rows.loc["poisson", start]
        assert own["total"] == pytest.approx(counts(0, start).sum() * 100 / start, rel=0.08)
        assert own["total_low"] < own["total"] < own["total_high"] and own["total_observed"] == observed.sum()
        flat = np.sqrt(
            ((observed - own["total"] / dyads) ** 2).sum() / dyads
            + (1 - len(observed) / dyads) * (own["total"] / dyads) ** 2
        )
        assert own["rmse"] == pytest.approx(flat, rel=0.08)
    assert list(result.table.index) == ["poisson", "Past mean", "Last period"] and "2 periods" in repr(result)
    assert result.table["coverage"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize(("every", "periods"), [(400.0, 2), (0.0, None), (10.0, 0)])
def test_periods_that_do_not_fit_are_refused(every, periods):
    with pytest.raises(ValueError, match="every|positive"):
        gs.backtest(logs.poisson, logs.network(), every, periods)
