"""Checks: their p-values, their treatment of capped and undefined replicates, and what they print and draw."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from joblib.externals.loky.backend.reduction import dumps
from scipy import stats

from pyro_gsurv.checks import assemble, check, comparison, measurer
from pyro_gsurv.data import TemporalNetwork


def simulate(seed, rows=300, nodes=5, clump=1):
    """Poisson events on [0, 1000], on a grid of 1. With `clump`, each comes as that many in quick succession."""
    rng = np.random.default_rng(seed)
    size = rng.poisson(rows / clump)
    source = rng.integers(nodes, size=size)
    target = (source + rng.integers(1, nodes, size=size)) % nodes
    time = rng.integers(0, 1002 - clump, size)[:, None] + np.arange(clump)
    return pd.DataFrame({"source": source.repeat(clump), "target": target.repeat(clump), "time": time.ravel()})


def network(seed, **options):
    return TemporalNetwork.from_frame(simulate(seed, **options), start=0, end=1000)


@pytest.fixture(scope="module")
def poisson():
    return [network(seed) for seed in range(40)]


@pytest.fixture(scope="module")
def runaway():
    return replace(network(99, rows=1500), capped=True)


def test_ks_distances_agree_with_scipy():
    rng = np.random.default_rng(0)
    for _ in range(30):
        first, second = (np.sort(rng.integers(0, 8, rng.integers(2, 30))) for _ in range(2))
        expected = stats.ks_2samp(first, second, method="asymp").statistic
        assert comparison.ks_distance(first, second) == pytest.approx(expected)


def test_extremeness_is_the_distance_to_the_pool_of_the_others():
    rng = np.random.default_rng(1)
    samples = [np.sort(rng.integers(0, 9, size)) for size in (1, 4, 20, 7, 7)]
    cdf = np.array([[np.mean(sample <= x) for x in range(9)] for sample in samples])
    expected = [np.abs(cdf[i] - np.delete(cdf, i, axis=0).mean(axis=0)).max() for i in range(len(samples))]
    np.testing.assert_allclose(comparison.sample_extremeness(samples), expected)


def test_thinning_a_long_sample_barely_moves_a_ks_distance():
    rng = np.random.default_rng(2)
    first, second = rng.normal(size=50_000), rng.normal(0.05, size=30_000).round(1)
    thinned = comparison.sketch(first), comparison.sketch(second)
    assert len(thinned[0]) == comparison.SKETCH_SIZE
    assert comparison.ks_distance(*thinned) == pytest.approx(stats.ks_2samp(first, second).statistic, abs=5e-4)


@pytest.mark.parametrize("rows", [300, 30], ids=["dense", "often undefined and tied"])
def test_p_is_valid_whichever_of_exchangeable_networks_is_the_observed_one(rows):
    networks = [network(seed, rows=rows) for seed in range(20)]
    measure = measurer("all", networks[0])
    measured = [measure(net) for net in networks]
    p = pd.DataFrame(
        assemble(replace(measure, observed=own), measured[:i] + measured[i + 1 :]).table["p"]
        for i, own in enumerate(measured)
    )
    for alpha in np.arange(1, 21) / 20:
        assert ((p <= alpha + 1e-12).mean() <= alpha + 1e-12).all()
    assert p["burstiness"].isna().any() == (rows == 30)
    assert p["gaps"].min() == 1 / 20


@pytest.mark.parametrize(
    ("rule", "draw"),
    [
        (comparison.number_extremeness, lambda rng: rng.normal(size=1)),
        (comparison.sample_extremeness, lambda rng: np.sort(rng.normal(size=rng.integers(5, 30)))),
        (comparison.curve_extremeness, lambda rng: rng.poisson(20, 10)),
    ],
)
def test_a_true_model_is_rejected_at_the_nominal_rate(rule, draw):
    rng, trials = np.random.default_rng(3), 800
    p = np.array([comparison.tail_probability(rule([draw(rng) for _ in range(10)]), 9) for _ in range(trials)])
    assert np.mean(p <= 0.2) == pytest.approx(0.2, abs=3 * np.sqrt(0.2 * 0.8 / trials))


def test_the_band_holds_a_further_replicate_at_its_level():
    values = np.random.default_rng(4).random((40, 20_000))
    low, _, high = comparison.band(values[1:], 0.9)
    assert np.mean((low <= values[0]) & (values[0] <= high)) == pytest.approx(0.9, abs=0.007)


def test_a_bursty_network_is_told_from_poisson_replicates(poisson):
    table = check(network(100, clump=4), poisson, ["burstiness", "runs", "triangles"]).table
    assert table["verdict"].tolist() == ["rejected", "rejected", "not rejected"]
    assert table["p"].tolist() == [1 / 41, 1 / 41, 1]
    row = table.loc["burstiness"]
    assert row["observed"] > row["high"] > row["median"] > row["low"]
    assert row["ks"] > 2 * row["ks_replicates"]


def test_p_sees_a_difference_in_shape_that_the_summary_hides(poisson):
    observed = network(100)

    def spread(net):
        half = np.random.default_rng(len(net)).normal(size=200) * (4 if net is observed else 1)
        return np.r_[half, -half]

    row = check(observed, poisson, spread).table.loc["spread"]
    assert row["low"] == row["observed"] == row["high"] == 0
    assert row["verdict"] == "rejected"


def test_frames_give_what_networks_give_and_may_be_empty(poisson):
    observed = network(100)
    frames = (simulate(seed).sample(frac=1, random_state=0) for seed in range(40))
    pd.testing.assert_frame_equal(check(observed, frames, "all").table, check(observed, poisson, "all").table)
    table = check(observed, [simulate(0)[:0], simulate(0)[:1]], "all").table
    assert table.loc["events", "median"] == 0.5
    assert table.loc["burstiness", "undefined"] == 2


def test_a_frame_s_rows_before_the_window_are_history():
    late = network(0).split(0.5)[1]
    assert check(late, [simulate(0)], "events").table.loc["events", "median"] == len(late)


def test_replicates_off_the_observed_grid_are_pointed_out(poisson):
    assert "those of 1 replicates do not" in repr(check(poisson[0], [poisson[1], simulate(2).eval("time = time / 3")]))
    assert "grid" not in repr(check(poisson[0], poisson[1:3]))


def test_a_model_that_rarely_defines_the_statistic_is_rejected(poisson):
    sparse = [network(seed, rows=12, nodes=9) for seed in range(39)]
    result = check(poisson[0], [*sparse, poisson[1]])
    assert result.table.loc["burstiness", ["undefined", "verdict"]].tolist() == [39, "rejected"]
    assert "undefined in 39 of 40" in repr(result)

    reverse = check(sparse[0], poisson)
    assert reverse.table.loc["burstiness", "verdict"] == "undefined"
    assert np.isnan(reverse.table.loc["burstiness", "p"])
    assert "defined in 40 of 40" in repr(reverse)


def test_undefined_replicates_do_not_hide_a_misfit(poisson):
    sparse = [network(seed, rows=12, nodes=9) for seed in range(10)]
    assert check(network(100, clump=4), poisson + sparse).table.loc["burstiness", "p"] == 1 / 51


def test_capped_replicates_are_counted_and_never_measured(poisson, runaway):
    observed, names = network(100), ["events", "burstiness"]
    whole = check(observed, poisson, names).table
    with pytest.warns(UserWarning, match="10 of 50 replicates hit the event cap"):
        result = check(observed, poisson + [runaway] * 10, names)
    assert whole["verdict"].tolist() == ["not rejected"] * 2
    assert result.table["verdict"].tolist() == ["inconclusive"] * 2
    assert result.table["capped"].tolist() == [10, 10]
    np.testing.assert_allclose(result.table["p"], whole["p"] * 41 / 51)
    pd.testing.assert_series_equal(result.table["high"], whole["high"])
    assert "(10 capped)" in repr(result) and "(10 capped)" in result._repr_html_()
    assert "10 of 50" in result.plot().get_suptitle()


def test_all_capped_is_a_result(poisson, runaway):
    with pytest.warns(UserWarning, match="no replicate could be measured"):
        result = check(poisson[0], [runaway] * 40, ["events", "burstiness", "gaps", "events_over_time"])
    assert set(result.table["verdict"]) == {"rejected"}
    assert result.table[["median", "low", "high", "ks"]].isna().all(axis=None)
    assert "(40 capped)" in repr(result)
    result.plot().savefig(io.BytesIO(), dpi=20)


def test_a_cap_below_the_observed_count_rejects_nothing(poisson):
    with pytest.warns(UserWarning, match="Raise the cap"):
        row = check(poisson[0], [replace(net.head(50), capped=True) for net in poisson]).table.iloc[0]
    assert np.isnan(row["p"]) and row["verdict"] == "inconclusive"


def test_too_few_replicates_pass_nothing(poisson):
    result = check(network(100, clump=4), poisson[:10])
    assert result.table.loc["burstiness", "verdict"] == "inconclusive"
    assert "at least 39" in repr(result)


def test_a_measurer_travels_to_a_worker_without_the_observed_events(poisson):
    measure = measurer([lambda net: len(net), "events", lambda net: -len(net)], network(0, rows=5000))
    sent = bytes(dumps(measure))
    assert len(sent) < 5000
    size = len(poisson[0])
    assert pickle.loads(sent)(poisson[0]).summaries == {"statistic": size, "events": size, "statistic (2)": -size}


def test_names_are_shown_as_written(poisson):
    name = r"<b>$\nonsense$"
    result = check(poisson[0], poisson[1:], {name: len, "B": "burstiness", "none": lambda net: None})
    assert name in repr(result)
    assert "<b>" not in result._repr_html_()
    figure = result.plot()
    assert len(figure.axes) == 3
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None, "a figure that pyplot knows is shown twice in a notebook"


def test_the_plot_draws_the_observed_counts_over_dates():
    observed, *replicates = (
        TemporalNetwork.from_frame(simulate(seed), unit="D", tz="Europe/Paris", start=0, end=1000) for seed in range(4)
    )
    figure = check(observed, replicates, "events_over_time").plot()
    counts, edges, _ = figure.axes[0].patches[-1].get_data()
    assert counts.sum() == len(observed)
    assert edges[-1] - edges[0] == pytest.approx(1000)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"statistics": "bursty"}, ValueError, "Choose from burstiness"),
        ({"statistics": []}, ValueError, "No statistic"),
        ({"statistics": lambda net: np.ones((2, 2))}, ValueError, "shape"),
        ({"statistics": lambda net: "many"}, TypeError, "number or a one-dimensional"),
        ({"statistics": lambda net: np.inf}, ValueError, "infinite"),
        ({"level": 95}, ValueError, "between 0 and 1"),
        ({"replicates": []}, ValueError, "needs replicates"),
        ({"replicates": simulate(1)}, TypeError, "list of networks"),
        ({"replicates": [simulate(1).eval("time = time * 2")]}, ValueError, "beyond the observed window"),
        ({"replicates": [TemporalNetwork.from_frame(simulate(1), directed=False)]}, ValueError, "is undirected"),
        (
            {"observed": TemporalNetwork.from_frame(simulate(1), directed=False), "statistics": "reciprocity"},
            ValueError,
            "needs a directed network",
        ),
    ],
)
def test_bad_input_is_refused(poisson, options, error, message):
    with pytest.raises(error, match=message):
        check(**{"observed": poisson[0], "replicates": poisson[1:3], **options})
