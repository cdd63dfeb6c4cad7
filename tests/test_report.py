import html
import os
import re
import signal
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

import pyro_gsurv as gs
from pyro_gsurv.checks import STATISTICS
from pyro_gsurv.cli import flags
from pyro_gsurv.cli.staging import staged
from pyro_gsurv.kernels import piecewise, thinning
from pyro_gsurv.models.multiclock_labels import prompt_cuts
from pyro_gsurv.report import files, findings, glossary, links, overview, page, study, tables, words
from pyro_gsurv.report.background import Background
from pyro_gsurv.report.parts import Options
from pyro_gsurv.results import plots

RNG = np.random.default_rng(1)
A, B, TIMES = RNG.integers(4, size=30), RNG.integers(1, 4, size=30), np.cumsum(RNG.exponential(size=30))
ODD_LOGS = {
    "one dyad": ({"source": "a", "target": "b", "time": TIMES}, {}, {"prediction", "ranking"}),
    "bipartite": ({"source": A, "target": B.astype(str), "time": TIMES}, {"bipartite": True}, set()),
    "undirected": ({"source": A, "target": (A + B) % 4, "time": TIMES}, {"directed": False}, {"new_links"}),
    "no repeats": ({"source": range(30), "target": range(1, 31), "time": TIMES}, {}, {"burstiness"}),
    "two events": ({"source": [1, 2], "target": [2, 3], "time": [1, 2]}, {}, {"burstiness", "prediction", "ranking"}),
}


def analysed(name):
    rows, options, _ = ODD_LOGS[name]
    network = gs.TemporalNetwork.from_frame(pd.DataFrame(rows), **options)
    fit = gs.fit(gs.MultiClock(dimensions=2), network, "map", progress=False)
    with mock.patch.object(study, "draw"):
        return study.analyse(fit, links.Ranker(Options(replicates=20)))


def text_of(found):
    markup = page.render(found, "log", [], found.missing).partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


@pytest.fixture(scope="module")
def small():
    return analysed("undirected")


@pytest.mark.parametrize("name", ODD_LOGS)
def test_an_odd_log_gets_every_part_or_the_reason(name, small):
    found = small if name == "undirected" else analysed(name)
    text = text_of(found)
    assert set(found.tables) | set(found.missing) == set(study.TABLES)
    assert ODD_LOGS[name][2] <= set(found.missing) <= ODD_LOGS[name][2] | {"new_links", "hazard_ratios"}
    for part, reason in found.missing.items():
        assert ("Burstiness cannot be measured" if part == "burstiness" else f"Not computed. {reason}") in text
    assert not re.search(r"\b(nan|inf|None)\b", text)
    assert "has no intervals" in text and "90% interval" not in text
    sentences = Counter(one for one in text.split(". ") if len(one) > 60 and "Not computed" not in one)
    assert [one for one, count in sentences.items() if count > 1 and one + "." not in found.missing.values()] == []
    assert text.index(findings.burstiness(found)) < text.index("The model is MultiClock")
    for plot in ("activity", "network"):
        found.plots[plot]().draw_without_rendering()


@pytest.mark.parametrize(
    ("row", "said", "unsaid"),
    [
        (("rejected", 0.5), "The log is burstier than the model", "does not reject"),
        (("rejected", -0.5), "The model is burstier than the log", "does not reject"),
        (("rejected", 0.05), "does not reproduce", "burstier"),
        (("not rejected", 0.5), "does not reject", "burstier"),
        (("inconclusive", 0.5), "inconclusive", "reject"),
    ],
)
def test_the_words_follow_the_verdict(small, row, said, unsaid):
    table = small.check.table.assign(verdict="not rejected", low=-0.1, median=0.0, high=0.1)
    table.loc["burstiness", ["verdict", "observed"]] = row
    found = replace(small, check=replace(small.check, table=table))
    assert said in findings.burstiness(found) and unsaid not in findings.burstiness(found)
    assert ("rejected on 1 of" if row[0] == "rejected" else "rejected on none") in words.checks(found)
    assert findings.burstiness(found) in text_of(found)


@pytest.mark.parametrize(("auc", "said"), [(0.9, "above"), (0.8001, "level with"), (0.7, "below")])
def test_the_model_is_set_against_the_best_baseline(small, auc, said):
    tested = small.links.prediction
    pairs = replace(tested.pairs, table=tested.pairs.table.assign(auc=[auc, 0.6, 0.8, 0.5]))
    text = words.prediction(replace(small, links=replace(small.links, prediction=replace(tested, pairs=pairs))))
    assert f"AUC is {auc:.3f}, {said} the best baseline's 0.800 (preferential attachment)" in text


def test_rough_intervals_are_owned_up_to(small):
    fit = gs.fit(gs.EdgePoisson(dimensions=0), small.fit.network, refine=False, draws=4, progress=False)
    assert (
        "80% credible" in (text := words.intervals(replace(small, fit=fit, options=Options(level=0.8))))
        and "too narrow" in text
    )
    fit = replace(fit, diagnostics=replace(fit.diagnostics, refined=True, diverged=(True, False)))
    text = words.intervals(replace(small, fit=fit))
    assert "diverged on 1 of 2" in text and "too narrow" not in text


@pytest.mark.parametrize(("sd", "noisy"), [(1.1, True), (0.9, False), (np.nan, False)])
def test_a_map_of_noise_says_so(small, sd, noisy):
    table = pd.DataFrame({"node": ["a", "b"], "z1": [-1.0, 1.0], "sd": sd})
    assert ("may be noise" in text_of(replace(small, tables=small.tables | {"embeddings": table}))) == noisy
    assert ("uncertain" in plots.embedding_map(table, np.ones(2), None, 2).axes[0].get_title()) == noisy


def test_effects_are_the_largest_whose_intervals_exclude_one(small):
    ratios = {"pair's events (long)": (1.5, 1.2, 2), "same(team)": (0.4, 0.3, 0.6), "sent": (9, 0.9, 20)}
    rows = [
        ("reply", label.upper(), label, piece, wait, *(values if piece == 1 else (50, 40, 60)))
        for label, values in ratios.items()
        for piece, wait in enumerate(("up to 5 s", "5 s to 1 h", "over 1 h"))
    ]
    table = pd.DataFrame(
        rows, columns=["term", "feature", "label", "piece", "wait", "ratio", "ratio_low", "ratio_high"]
    )
    effects = page._effects(replace(small, ratios=table))
    assert [(row["feature"], row["wait"], row["ratio"]) for row in effects["largest"]] == [
        ("same(team)", "5 s to 1 h", 0.4),
        ("pair's events (long)", "5 s to 1 h", 1.5),
    ]
    assert (effects["excluding"], effects["total"]) == (2, 3)
    figure = plots.ratios(table, 0.9)
    assert [text.get_text() for text in figure.legends[0].texts] == ["up to 5 s", "5 s to 1 h", "over 1 h"]
    assert figure.axes[0].lines[1].get_xdata().tolist() == [1.5, 0.4, 9]


def test_pieces_and_features_are_put_into_words(small):
    spans = small.ratios["wait"].unique()
    cuts = [small.fit.context.timeline.describe(cut) for cut in prompt_cuts(small.fit.context)]
    assert (spans[0], len(spans)) == (f"up to {cuts[0]}", len(cuts)) and spans[-1].endswith(f"to {cuts[-1]}")
    assert gs.Timeline().piece_spans([1, 2]) == ["up to 1", "1 to 2", "over 2"]
    assert small.ratios.query("feature == 'volume_medium'")["label"].iloc[0] in set(small.fit.effects()["effect"])


def test_the_findings_are_the_librarys_numbers(small):
    fit, found = small.fit, findings.of(small)
    assert list(found) == ["burstiness", "effects", "bonds", "links", "forecast"]
    assert f"burstiness is {small.check.table.loc['burstiness', 'observed']:.2f}," in found["burstiness"]
    assert f"Habit accounts for {words.percent(fit.shares().loc['base', 'share'])} of" in found["effects"]
    bond = fit.strengths().to_dict("records")[0]
    assert f"between “{bond['source']}” and “{bond['target']}”, with {bond['strength']:#.3g} " in found["bonds"]
    frame = fit.network.to_frame()
    assert f"than the {frame.value_counts(['source', 'target']).max()} between" in found["bonds"]
    length = float(small.period.split()[0])
    total = fit.forecast(length, by="total", simulations=40).to_dict("records")[0]
    assert f"expects {total['expected']:#.3g} events, and from {total['count_low']} to " in found["forecast"]
    assert found["forecast"].endswith(f"had {(frame['time'] > TIMES[-1] - length).sum()}.")


def test_a_model_without_habits_calls_nothing_prompted(small):
    fit = gs.fit(gs.MarkovPWC(dimensions=0), small.fit.network, "map", progress=False)
    text = findings.causes(replace(small, fit=fit, tables={"shares": fit.shares().reset_index()}))
    assert words.percent(1 - fit.shares().loc["base", "share"]) in text and "prompt" not in text


def test_a_formulas_finding_names_only_effects_clear_of_zero(small):
    fit = gs.fit(gs.REM("inertia", random=()), small.fit.network, "map", progress=False)
    rows = [("intercept", 9, 1), ("weak", 3, 2), ("sure", -1, 0.1), ("fair", 2, 1)]
    table = pd.DataFrame(rows, columns=["effect", "mean", "sd"]).assign(term="rate")
    table = table.eval("low = mean - 1.6 * sd\nhigh = mean + 1.6 * sd\nratio = exp(mean)")
    text = findings.causes(replace(small, fit=fit, tables={"effects": table}))
    assert text.startswith("Of 3 effects, 2 can")
    assert text.endswith("are 0.368 (0.313 to 0.432) for sure and 7.39 (1.49 to 36.6) for fair.")


@pytest.mark.parametrize(
    ("days", "step", "period"),
    [(56, "37min", "7 days"), (10, "7min", "day"), (2, "1min", "hour"), (30, "2D", "2 days")],
)
def test_the_forecast_is_of_a_usual_period_on_the_grid(days, step, period):
    times = pd.Timestamp("2024-03-04") + pd.timedelta_range(0, f"{days}D", freq=step)
    frame = pd.DataFrame({"source": "a", "target": "b", "time": times})
    network = gs.TemporalNetwork.from_frame(frame, tick="2D" if step == "2D" else "1min")
    assert study.next_period(gs.fit(gs.EdgePoisson(dimensions=0), network, "map", progress=False))[1] == period


def test_the_plot_of_activity_counts_calendar_days():
    frame = gs.datasets.load("example").to_frame()
    frame["time"] = frame["time"].dt.tz_convert("Asia/Tokyo")
    (bars,) = overview.activity(gs.TemporalNetwork.from_frame(frame)).axes[0].patches
    assert bars.get_data().values.tolist() == frame.resample("D", on="time").size().tolist()


def test_the_layout_of_a_ring_is_a_circle():
    points = overview.layout(np.roll(np.eye(8), 1, 1))
    radii = np.hypot(*(points - points.mean(0)).T)
    assert np.ptp(radii) < 0.01 and np.hypot(*(points - np.roll(points, 1, 0)).T) == pytest.approx(1, abs=0.15)


def test_every_check_is_in_the_glossary():
    assert set(glossary.STATISTICS) == set(STATISTICS)


def test_python_writes_the_page_and_keeps_the_old_one_after_a_failure(small, tmp_path, monkeypatch):
    monkeypatch.setattr(study, "draw", lambda study: None)
    path = tmp_path / "report.html"
    with pytest.warns(UserWarning, match="5 of 5 replicates hit"):
        gs.write_report(small.fit, path, "<b>mail", replicates=5, max_events=2, held_out=False)
    page = path.read_text("utf-8")
    assert "&lt;b&gt;mail" in page and "5 of 5 replicates hit" in page and "passed the cap of 2 events" in page
    assert "tables.xlsx" not in page and 'unit="s"' in page
    monkeypatch.setattr(files, "analyse", lambda *arguments: 1 / 0)
    pytest.raises(ZeroDivisionError, gs.write_report, small.fit, path)
    pytest.raises(ValueError, gs.write_report, small.fit, tmp_path / "fit.gsurv").match("end in .html")
    pytest.raises(ValueError, gs.write_report, small.fit, path, top=0).match("top must be")
    assert [one.read_text("utf-8") for one in tmp_path.iterdir()] == [page]


def test_a_second_process_gives_the_same_links(small, monkeypatch):
    for name, value in (("MIN_APART", 0), ("available_memory", lambda: 1e12), ("has_second_worker", lambda: True)):
        monkeypatch.setattr(links, name, value)
    with links.Ranker(small.options) as ranker:
        ranker.start(small.fit.network, (), has_intervals=False)
        found = ranker.result()
    assert ranker._background.process.returncode == 0 and found.missing == small.links.missing
    for name, table in small.links.tables.items():
        pd.testing.assert_frame_equal(found.tables[name], table, check_exact=True)
    assert found.fit.top_links()["source"].equals(small.tables["top_links"]["source"])


def test_compiling_ahead_compiles_what_a_fit_and_its_replicates_use(small, monkeypatch):
    kernels = piecewise._piece_rates, piecewise._piece_gradient, piecewise._piecewise_integral, thinning.proceed
    used = [list(kernel.signatures) for kernel in kernels]
    monkeypatch.setattr(links.caching, "is_missing", lambda kernel: True)
    links._compile_ahead()
    assert all(used) and [kernel.signatures for kernel in kernels] == used


def test_a_second_process_is_stopped_at_once_and_its_errors_are_raised_here():
    asleep, failing = Background(partial(time.sleep, 600), int), Background(partial(divmod, 1, 0), int)
    asleep.stop()
    assert asleep.process.returncode not in (None, 0)
    pytest.raises(ZeroDivisionError, failing.result)
    failing.stop()
    talking = Background(os.getpid, partial(print, "noise"))
    assert talking.result() == talking.process.pid
    talking.stop()


def test_shares_are_not_rounded_to_certainty():
    assert list(map(words.percent, [0, 1e-5, 0.5, 0.99999, 1])) == ["0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]
    assert list(map(words.number, [0, 1.001, 99.99, 12345.6, np.nan])) == ["0", "1.00", "100", "12,346", "–"]


def test_files_keep_labels_and_times_exactly(tmp_path):
    labels = ["=1+1", "+1", "@a", "007", "1E5", "#N/A", "TRUE", "a\x07b", "_x0041_", "é日"]
    table = pd.DataFrame({"source": labels, "target": 2**60 + 1, "time": 10**18 + 1, "rate": 0.1, "low": np.nan})
    for name in ("a.xlsx", "a.parquet"):
        tables.write(tmp_path / name, "scores", table)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), table)
    rows = list(openpyxl.load_workbook(tmp_path / "a.xlsx")["scores"].rows)[1:]
    assert [(unescape(row[0].value), row[0].data_type) for row in rows] == [(label, "s") for label in labels]
    assert [cell.value for cell in rows[0][1:]] == [str(2**60 + 1), str(10**18 + 1), 0.1, None]
    tables.write(tmp_path / "b.parquet", "nodes", pd.DataFrame({"node": [7, "007"]}))
    assert pd.read_parquet(tmp_path / "b.parquet")["node"].tolist() == ["7", "007"]


def test_a_table_too_long_for_a_sheet_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Write a .parquet file"):
        tables.write(tmp_path / "a.xlsx", "events", pd.DataFrame({"time": np.zeros(2**20)}))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Join them: time=(2, 3).", "Join them: --time 2 --time 3."),
        ("Pass header=True, or header=False.", "Pass --header, or --no-header."),
        ("The log's value 'a time=3' isn't; try time='x'.", "The log's value 'a time=3' isn't; try --time x."),
        ("Pass node= or\nother=.", "Pass --node (in gsurv score) or other=."),
    ],
)
def test_options_become_flags(message, expected):
    assert flags.reword(message, {"time": "", "header": "", "node": " (in gsurv score)"}) == expected


def test_each_reworded_phrase_is_still_in_some_message():
    paths = set(Path(gs.__file__).parent.rglob("*.py")) - {Path(flags.__file__)}
    source = "".join(path.read_text("utf-8") for path in paths)
    assert [phrase for phrase in flags._PHRASES if phrase.strip() not in source] == []


@pytest.mark.parametrize("trouble", ["error", "signal"])
def test_trouble_while_moving_files_never_mixes_two_runs(tmp_path, monkeypatch, trouble):
    move = Path.replace

    def troubled(source, target):
        if source.parts[-2:] == ("new", "b"):
            if trouble == "error":
                raise PermissionError
            signal.raise_signal(signal.SIGINT)
        return move(source, target)

    def run():
        with staged(tmp_path, ["a", "b"], force=True) as folder:
            for name in "ab":
                (folder / name).write_text("new")

    for name in "ab":
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(Path, "replace", troubled)
    pytest.raises(PermissionError, run) if trouble == "error" else run()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old" if trouble == "error" else "new"] * 2


def test_a_result_that_appears_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(ValueError, match="already exists"), staged(tmp_path, ["a"], force=False) as folder:
        (folder / "a").write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"
