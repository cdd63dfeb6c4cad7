import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pyro_gsurv as gs
from pyro_gsurv.cli import command, inputs
from pyro_gsurv.report import files, study

LABELS = ["=1+1", "007", "1E5", "<b>x</b>", "$\\frac$", "NA"]
QUICK = ["--model", "edgepoisson", "--method", "map", "--dimensions", 0, "--replicates", 5, "--no-held-out"]


@pytest.fixture
def gsurv(capsys):
    def run(*arguments):
        return command.main(list(map(str, arguments))), *capsys.readouterr()

    return run


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(study, "draw", lambda study: None)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    rng = np.random.default_rng(0)
    source = rng.integers(6, size=150)
    times = pd.Timestamp("2024-03-04") + pd.to_timedelta(np.cumsum(rng.integers(1, 900, 150)), "s")
    rows = {"from": np.take(LABELS, source), "to": np.take(LABELS, (source + rng.integers(1, 3, 150)) % 6), "t": times}
    path = tmp_path_factory.mktemp("log") / "<i>mail.csv"
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def out(log):
    flags = ["--model", "MarkovPWC", "--no-refine", "--draws", "20", "--replicates", "40", "--tz", "Europe/Paris"]
    assert command.main(["fit", str(log), "--out", str(log.parent / "out"), "--dimensions", "2", *flags]) == 0
    return log.parent / "out"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_fit_writes_every_file_with_the_librarys_numbers(out):
    assert set(contents(out)) == set(files.NAMES) - {"tables/strengths.parquet"}
    fit = gs.load(out / "fit.gsurv", progress=False)
    assert (fit.name, fit.posterior.size, len(fit.network), fit.network.axis.tz) == (
        "MarkovPWC",
        20,
        150,
        "Europe/Paris",
    )
    links = gs.load(out / "next-contact.gsurv", progress=False)
    assert (links.name, len(links.network)) == ("NextContact", 150)
    expected = links.top_links()
    stored = pd.read_parquet(out / "tables/top_links.parquet")
    pd.testing.assert_frame_equal(stored, expected, check_dtype=False)
    sheet = pd.read_excel(out / "tables.xlsx", "top_links", dtype={"source": str}, keep_default_na=False)
    assert sheet["source"].tolist() == expected["source"].tolist()
    np.testing.assert_allclose(sheet["intensity_low"], stored["intensity_low"], rtol=1e-12)
    assert pd.read_parquet(out / "tables/checks.parquet")["p"].tolist() == fit.check("all", 40).table["p"].tolist()


def test_prediction_comes_from_a_fit_that_did_not_see_the_test(out):
    fit = gs.load(out / "fit.gsurv", progress=False)
    train, test = fit.network.split(0.7)
    expected = gs.evaluate(gs.fit(gs.NextContact(), train, "map", progress=False), test, fit.network).table
    assert expected.loc["NextContact", "score"] == "probability"
    np.testing.assert_allclose(pd.read_parquet(out / "tables/prediction.parquet")["auc"], expected["auc"])
    assert "saw only the first 105 events" in (out / "report.html").read_text("utf-8")


def test_labels_stay_text(out):
    page = (out / "report.html").read_text("utf-8")
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "&lt;i&gt;mail.csv" in page
    assert not any(text in page for text in ("<b>", "<i>", "<script", "http:", "https:", str(out.parent)))
    assert page.count("<img") == page.count('src="data:image/png;base64,') == len(study.PLOTS)
    cells = openpyxl.load_workbook(out / "tables.xlsx")["embeddings"]["A"][1:]
    assert {(cell.value, cell.data_type) for cell in cells} == {(label, "s") for label in LABELS}


def test_the_help_imports_no_large_library():
    code = "import sys; from pyro_gsurv.cli.command import main; main(['check', '--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "--statistic" in words and "click" in words and not {"torch", "numpy", "pandas"} & set(words)


def test_demo_fits_the_example_into_its_default_folder(gsurv, no_plots, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, said, _ = gsurv("demo", "--model", "EdgePoisson", "--method", "map", "--replicates", 20, "--no-held-out")
    assert status == 0 and "The log is burstier than the model" in said
    assert len(gs.load("gsurv-demo/fit.gsurv").network) == len(gs.datasets.load("example"))


def test_old_results_are_refused_before_any_work(gsurv, log, out, monkeypatch):
    monkeypatch.setattr(inputs, "read_log", lambda *args, **options: pytest.fail("The log was read."))
    before = contents(out)
    status, _, error = gsurv("fit", log, "--out", out)
    assert status == 1 and "--force" in error and error.count("\n") == 1
    assert contents(out) == before


def test_force_replaces_results_and_nothing_else(gsurv, no_plots, log, tmp_path):
    (tmp_path / "plots").mkdir()
    for name in ("report.html", "plots/hazards.png", "plots/mine.png", "notes.txt"):
        (tmp_path / name).write_text("old")
    assert gsurv("fit", log, "--out", tmp_path, "--force", *QUICK)[0] == 0
    after = contents(tmp_path)
    assert {name for name in after if after[name] == b"old"} == {"plots/mine.png", "notes.txt"}
    assert not list(tmp_path.glob("unfinished*"))


def test_broadcasts_reaches_the_model(gsurv, log, tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr(gs, "fit", lambda model, *args, **options: models.append(model) or 1 / 0)
    gsurv("fit", log, "--out", tmp_path, "--broadcasts")
    assert [model.broadcasts for model in models] == [True]
    assert "is for MultiClock" in gsurv("fit", log, "--out", tmp_path, "--broadcasts", *QUICK)[2]


def test_a_formula_takes_its_covariates_from_files(gsurv, no_plots, log, tmp_path):
    people = pd.DataFrame({"Who": LABELS, "team": list("aabbab"), "age": [20.5, 31, 42, 53, 24, 35]})
    pairs = pd.DataFrame({"source": ["007", "NA"], "target": ["1E5", "007"], "time": ["2024-03-04 06:00", None]})
    days = pd.DataFrame({"time": [None, "2024-03-04 09:00"], "rain": [0, 2.5]})
    flags = ["--formula", "log1p(inertia) + same(team) + boss", "--rate", "sender(age) + rain", "--method", "map"]
    for name, table in {"people": people, "boss": pairs, "days": days}.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        flags += ["--covariates", tmp_path / f"{name}.csv"]
    status, said, _ = gsurv("fit", log, "--out", tmp_path / "out", "--replicates", 5, *flags)
    covariates = [
        gs.Same(people, "team"),
        gs.Relation(pairs, "boss"),
        gs.Sender(people, "age"),
        gs.Global(days, "rain"),
    ]
    expected = gs.fit(gs.DyNAM(flags[3], flags[1]), gs.read_events(log), "map", covariates=covariates).effects()
    assert (
        status == 0
        and "same(team)" in said
        and "log1p(inertia)</td>" in (tmp_path / "out/report.html").read_text("utf-8")
    )
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out/tables/effects.parquet"), expected, check_dtype=False)
    assert set(gs.load(tmp_path / "out/next-contact.gsurv").context.covariate_names()) == {
        one.name for one in covariates
    }
    for wrong, words in (
        (flags[-2:], "needs a --formula"),
        (["--formula", "inertia", *flags[-2:]], "uses nothing of days.csv, which gives rain"),
        (["--formula", "same(floor)"], "No file of --covariates has the column for same(floor)"),
        (["--formula", "inertia", "--model", "MultiClock"], "can only list covariates"),
        (["--ordinal"], "is for REM and DyNAM"),
    ):
        assert words in gsurv("fit", log, "--out", tmp_path / "other", *wrong)[2]


def test_force_keeps_a_files_permissions(gsurv, out, tmp_path):
    path = tmp_path / "links.parquet"
    path.touch(0o600)
    mode = path.stat().st_mode
    assert gsurv("score", out / "fit.gsurv", "--out", path, "--force")[0] == 0
    assert path.stat().st_mode == mode and len(pd.read_parquet(path))


def test_force_does_not_replace_the_log(gsurv, tmp_path):
    (tmp_path / "tables.xlsx").write_text("the log")
    status, _, error = gsurv("fit", tmp_path / "tables.xlsx", "--out", tmp_path, "--force")
    assert status == 1 and "is an input" in error


@pytest.mark.parametrize(
    ("trouble", "expected", "words"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), 130, "Interrupted."),
        (lambda: signal.raise_signal(signal.SIGTERM), 143, "Interrupted."),
        (lambda: 1 / 0, 1, "Error: unexpected ZeroDivisionError"),
    ],
)
def test_a_failure_keeps_the_old_results_and_the_new_fit(gsurv, log, tmp_path, monkeypatch, trouble, expected, words):
    for name in ("fit.gsurv", "report.html"):
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(study, "analyse", lambda *args, **options: trouble())
    with command.handling([signal.SIGINT], signal.default_int_handler):  # a shell's background job ignores it
        status, _, error = gsurv("fit", log, "--out", tmp_path, "--force", "--quiet", *QUICK)
    (kept,) = tmp_path.glob("unfinished*")
    (line,) = error.strip().splitlines()
    assert status == expected and line.startswith(words) and str(kept) in line
    assert contents(tmp_path) == {"fit.gsurv": b"old", "report.html": b"old", kept.name: kept.read_bytes()}
    assert gs.load(kept).name == "EdgePoisson"


def test_warnings_are_printed_and_reported(gsurv, no_plots, tmp_path):
    times = [*range(10), *range(10**6, 10**6 + 51)]
    pd.DataFrame({"source": [1, 2] * 30 + [1], "target": 3, "time": times}).to_csv(tmp_path / "a.csv", index=False)
    status, _, error = gsurv("fit", tmp_path / "a.csv", "--out", tmp_path, "--max-steps", 1, "--max-events", 5, *QUICK)
    assert status == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    notes = " ".join(pd.read_parquet(tmp_path / "tables/notes.parquet")["note"])
    for words in ("pass --start the time", "has not converged", "raise --max-steps", "5 of 5 replicates hit the"):
        assert words in error and words in page and words in notes
    assert "Do not publish" in page and "--max-steps 1 " in page
    assert set(pd.read_parquet(tmp_path / "tables/checks.parquet")["capped"]) == {5}
    assert "has not converged" in gsurv("score", tmp_path / "fit.gsurv")[2]
    assert gsurv("score", tmp_path / "fit.gsurv", "--node", 2, "--top", 1)[1].split("\n")[1].split()[0] == "2"


@pytest.mark.parametrize(
    ("text", "flags", "expected", "words"),
    [
        ("from,to,t\na,b,01/02/2024\nb,a,03/02/2024", [], 1, "Pass --dayfirst or --monthfirst."),
        ("from,to,t\na,b,20240101\nb,a,20240102", [], 1, "--time-format '%Y%m%d'"),
        ("from,to,t\na,b,1\nb,a,2", ["--source", "start=3"], 1, "no column 'start=3'. Pass --source a column"),
        ("from,to,t\na,b,1\nb,a,2", ["--start", "5", "--end", "6"], 1, "Change --start or --end."),
        ("", [], 1, "The log is empty"),
        ("", ["--level", "90"], 2, "--level"),
        ("", ["--sorce", "a"], 2, "--source"),
    ],
)
def test_errors_take_one_line_and_leave_nothing(gsurv, tmp_path, text, flags, expected, words):
    (tmp_path / "a.csv").write_text(text)
    status, said, error = gsurv("fit", tmp_path / "a.csv", "--out", tmp_path / "new/out", *flags)
    assert (status, said, error.count("\n")) == (expected, "", 1) and words in error
    assert not (tmp_path / "new").exists()


def test_the_risk_set_comes_from_files(tmp_path):
    (tmp_path / "log").write_text("from,to,t\n1,2,10\n2,1,20")
    (tmp_path / "presence").write_text("Node,entry,exit\n2,5,\n3,,15")
    (tmp_path / "pairs").write_text("source,target\n1,2\n2,1\n3,1")
    risk = inputs.read_log(tmp_path / "log", presence=tmp_path / "presence", pairs=tmp_path / "pairs").risk
    assert (risk.labels.tolist(), risk.n_dyads, risk.entry[1], risk.exit[2]) == ([1, 2, 3], 3, 5, 15)


def test_tables_beside_the_log_keep_labels_and_rows(tmp_path):
    path = tmp_path / "nodes"
    path.write_text("Node\n#dev\nAsh, Ann\n007\n")
    assert inputs.read_columns(path, ["node"], ["entry"])["node"].tolist() == ["#dev", "Ash, Ann", "007"]
    with pytest.raises(ValueError, match="called 'source' and one column called 'target'"):
        inputs.read_columns(path, ["source", "target"])
    path.write_text("source,target\nAsh, Ann,bob\nAsh, Ann,cyd")
    with pytest.raises(ValueError, match="(?s)found 3 in lines 2, 3.*as a plain table"):
        inputs.read_columns(path, ["source", "target"])


def test_score_keeps_rows_in_order_and_sees_the_history(gsurv, log, out, tmp_path):
    queries = pd.DataFrame({"source": ["1E5", "007", "1E5"], "target": ["NA", "7", "NA"], "time": "2024-03-06 12:00"})
    queries.to_csv(tmp_path / "queries.csv", index=False)
    (tmp_path / "grown.csv").write_text(log.read_text() + "1E5,NA,2024-03-06 11:59:00\n")
    fit, arguments = gs.load(out / "fit.gsurv"), ["score", out / "fit.gsurv", tmp_path / "queries.csv", "--out"]
    status, _, error = gsurv(*arguments, tmp_path / "a.parquet", "--history", tmp_path / "grown.csv")
    assert status == 0 and "such as '7', are not in the log" in error
    expected = fit.score(queries, gs.read_events(tmp_path / "grown.csv", tz="Europe/Paris"))
    found = pd.read_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(found.drop(columns="time"), expected.drop(columns="time"), check_dtype=False)
    assert found["intensity"][0] != fit.score(queries[:1], fit.network)["intensity"][0]
    assert "pass the whole log as --history" in gsurv(*arguments[:-1])[2]
    assert "the fit saw" not in error
    (tmp_path / "part.csv").write_text("\n".join(log.read_text().split("\n")[:100]))
    assert "has 99 events, and the fit saw 150" in gsurv(*arguments[:-1], "--history", tmp_path / "part.csv")[2]
    for wrong, words in (
        (["a.csv"], "must end in .xlsx or .parquet"),
        (["b.xlsx", "--new"], "cannot go with QUERIES"),
        (["b.xlsx", "--end", 3], "is for reading --history"),
    ):
        status, _, error = gsurv(*arguments, tmp_path / wrong[0], *wrong[1:])
        assert status == 2 and words in error


def test_simulate_repeats_the_library_and_marks_capped_replicates(gsurv, out, tmp_path):
    fit, path = gs.load(out / "fit.gsurv"), tmp_path / "events.parquet"
    arguments = ["simulate", out / "fit.gsurv", "--out", path, "--replicates", 2, "--seed", 3]
    assert gsurv(*arguments, "--continue", "--end", "2024-03-06")[0] == 0
    second = pd.read_parquet(path).query("replicate == 2")
    expected = fit.simulate(2, 3, history=fit.network, end="2024-03-06")[1].to_frame()
    assert second["time"].tolist() == expected["time"].tolist() and len(second) and not second["capped"].any()
    assert gsurv(*arguments)[0] == 1
    status, _, error = gsurv(*arguments, "--force", "--max-events", 10)
    assert status == 0 and "Raise --max-events" in error and pd.read_parquet(path)["capped"].all()


def test_check_writes_its_table_and_plot(gsurv, out, tmp_path):
    places = ["--out", tmp_path / "a.xlsx", "--plot", tmp_path / "a.pdf"]
    status, said, _ = gsurv("check", out / "fit.gsurv", "--statistic", "dyads", "--replicates", 10, *places)
    assert status == 0 and repr(gs.load(out / "fit.gsurv").check("dyads", 10)) in said
    assert pd.read_excel(tmp_path / "a.xlsx")["observed"].tolist() == [12]
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_report_needs_only_a_saved_fit(gsurv, no_plots, log, out, tmp_path):
    assert gsurv("report", out / "fit.gsurv", "--out", tmp_path, "--replicates", 5, "--no-held-out")[0] == 0
    assert contents(tmp_path)["tables/shares.parquet"] == contents(out)["tables/shares.parquet"]
    status, _, error = gsurv("report", log, "--out", tmp_path / "other")
    assert status == 1 and "is not a saved fit" in error


@pytest.mark.parametrize("name", command.gsurv.commands)
def test_every_command_has_help_and_is_documented(gsurv, name):
    status, said, _ = gsurv(name, "--help")
    assert status == 0 and said.startswith(f"Usage: gsurv {name}")
    assert f"gsurv {name}" in (Path(__file__).parents[1] / "docs/command.md").read_text("utf-8")
