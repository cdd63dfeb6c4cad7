import html
import re
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

import pyro_gsurv as gs
from pyro_gsurv.cli import flags
from pyro_gsurv.cli.staging import staged
from pyro_gsurv.models.multiclock_labels import prompt_cuts
from pyro_gsurv.report import page, study, tables, words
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
    return study.analyse(gs.fit(gs.MultiClock(dimensions=2), network, "map", progress=False), replicates=20)


def text_of(found):
    markup = page.render(found, "log", {}, [], found.missing).partition("<body>")[2]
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
    assert "has no intervals" in text and "90%" not in text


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
    assert said in words.burstiness(found) and unsaid not in words.burstiness(found)
    assert ("rejected on 1 of" if row[0] == "rejected" else "rejected on none") in words.checks(found)
    assert words.burstiness(found) in text_of(found)


@pytest.mark.parametrize(("auc", "said"), [(0.9, "above"), (0.8001, "level with"), (0.7, "below")])
def test_the_model_is_set_against_the_best_baseline(small, auc, said):
    pairs = replace(small.prediction.pairs, table=small.prediction.pairs.table.assign(auc=[auc, 0.6, 0.8, 0.5]))
    text = words.prediction(replace(small, prediction=replace(small.prediction, pairs=pairs)))
    assert f"AUC is {auc:.3f}, {said} the best baseline's 0.800 (preferential attachment)" in text


def test_rough_intervals_are_owned_up_to(small):
    fit = gs.fit(gs.EdgePoisson(dimensions=0), small.fit.network, refine=False, draws=4, progress=False)
    assert "80% credible" in (text := words.intervals(replace(small, fit=fit, level=0.8))) and "too narrow" in text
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
