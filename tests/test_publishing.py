"""What goes into a paper: the chance of a reply, tables and plots of effects, and the residuals' verdict."""

import logs
import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs
from pyro_gsurv.results.publishing import effects_table

load = gs.TemporalNetwork.from_frame
ROWS = [("a", "b", 0), ("b", "a", 1), ("a", "b", 4), ("c", "a", 5), ("a", "c", 5), ("c", "c", 6), ("b", "c", 8)]
SMALL = pd.DataFrame(ROWS, columns=["source", "target", "time"])
EFFECTS = pd.DataFrame(
    [
        ("[rate]", "x_1 | <b>50%</b> & $5\n\\input{a}", 0.5, 0.25, 0.1, 0.9, 1.6487),
        ("reply", "salary", -0.00042, 0.00011, -0.0006, -0.00024, 0.99958),
    ],
    columns=["term", "effect", "mean", "sd", "low", "high", "ratio"],
)


@pytest.mark.parametrize("scale", [1, 0.1])
def test_the_observed_chance_is_kaplan_and_meiers(scale):
    """Replies come after 1 and 3. Other waits are cut off at 6, 5, 5 and 2, and a self-loop has none."""
    fit = logs.fit(logs.poisson, load(SMALL.assign(time=SMALL["time"] * scale), end=10 * scale, tick=scale))
    within = np.array([0.5, 1, 3, 6, 7]) * scale
    table = fit.survival(within, n=5)
    np.testing.assert_allclose(table["observed"], [0, 1 / 6, 1 - 5 / 6 * 3 / 4, 1 - 5 / 6 * 3 / 4, np.nan])
    np.testing.assert_allclose(table[["within", "events"]].T, [within, [6] * 5])
    repeats = fit.survival(4 * scale, "repeat", source={"a": "staff"}, n=5).set_index("source")
    assert repeats["events"].to_dict() == {"staff": 3, "unknown": 4}
    assert repeats["observed"].to_dict() == pytest.approx({"staff": 1 / 3, "unknown": 0})


def test_the_chance_of_a_reply_is_the_closed_form_for_each_group():
    """In a Poisson network, the replier's own rate decides it."""
    rng, rates = np.random.default_rng(0), {0: 0.1, 1: 0.1, 2: 0.5, 3: 0.5}
    rows = [(u, v, t) for u, v in np.ndindex(4, 4) if u != v for t in rng.uniform(0, 1500, int(1500 * rates[u]))]
    people = pd.DataFrame({"node": range(4), "team": ["slow", "slow", "quick", "quick"]})
    network = load(pd.DataFrame(rows, columns=["source", "target", "time"]))
    fit = logs.fit(gs.REM("sender(team)", random=()), network, covariates=[gs.Sender(people, "team")])
    table = fit.survival(2, target=people.set_index("node")["team"], n=20).set_index("target")
    assert table["chance"].to_dict() == pytest.approx({"slow": 1 - np.exp(-0.2), "quick": 1 - np.exp(-1)}, abs=0.015)
    assert (table["chance_high"] - table["chance_low"]).between(0.01, 0.08).all()
    assert table["observed"].to_numpy() == pytest.approx(table["chance"], abs=0.04)


def test_an_undirected_event_counts_at_both_its_ends():
    fit = logs.fit(logs.poisson, load(SMALL, directed=False, end=10))
    assert fit.survival(3, n=5)["events"].item() == 6
    assert fit.survival(3, source={"a": 1, "b": 2}, n=5)["events"].tolist() == [4, 4, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"of": "reply"}, "has no replies"),
        ({"of": "answer"}, "'reply' or 'repeat'"),
        ({"within": 50}, "shorter than the window"),
        ({"source": {"z": 1}}, "none of the log's nodes"),
        ({"target": pd.Series([1, 2], ["a", "a"])}, "more than once"),
    ],
)
def test_a_question_without_an_answer_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        logs.fit(logs.poisson, load(SMALL, directed=False, end=10)).survival(**{"within": 1} | options)


def test_tables_keep_labels_as_text_and_small_effects_visible():
    assert effects_table(EFFECTS, "markdown", 0.9).splitlines()[2:] == [
        r"| \[rate\] | x\_1 \| \<b\>50%\</b\> \& \$5 \\input{a} | 0.50 | 0.25 | [0.10, 0.90] | 1.65 |",
        "| reply | salary | -0.00042 | 0.00011 | [-0.00060, -0.00024] | 0.99958 |",
    ]
    assert effects_table(EFFECTS.assign(sd=np.nan), "latex", 0.9).splitlines()[2:5] == [
        r"Term & Effect & Estimate & Ratio \\",
        r"\hline",
        r"{[}rate] & x\_1 \textbar{} \textless{}b\textgreater{}50\%\textless{}/b\textgreater{} \& \$5 "
        r"\textbackslash{}input\{a\} & $0.50$ & $1.65$ \\",
    ]


def test_tables_and_plots_select_terms_and_use_the_effects_names():
    fit = logs.fitted()
    replies = fit.effects().query("term == 'reply'")
    rows = [line.split(" | ") for line in fit.effects_table("markdown", "reply").splitlines()[2:]]
    assert [row[1] for row in rows] == replies["effect"].tolist()
    np.testing.assert_allclose([float(row[2]) for row in rows], replies["mean"], atol=0.005)
    for figure in (fit.plot_hazard_ratios(terms="reply"), fit.plot_effects(["reply"])):
        (panel,) = figure.axes
        assert [" ".join(label.get_text().split()) for label in panel.get_yticklabels()] == replies["effect"].tolist()
    np.testing.assert_allclose(panel.lines[0].get_xdata(), replies["ratio"])
    with pytest.raises(ValueError, match="terms must be some of .*'reply'"):
        fit.plot_effects("replies")


def test_residuals_reject_a_poisson_fit_of_conversations_and_not_of_its_own_replicate():
    poisson = logs.fit(logs.poisson, load(logs.conversations(starts=100, span=5000, ties=False)))
    assert poisson.residuals().verdict == "rejected" and "is rejected" in repr(poisson.residuals())
    (replicate,) = poisson.simulate(seed=0)
    assert poisson.residuals(replicate, replicate).verdict == "not rejected"
