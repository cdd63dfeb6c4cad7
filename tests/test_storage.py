"""Saving and loading a fit."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import logs
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest

import pyro_gsurv as gs
from pyro_gsurv import storage


def outputs(fit):
    """Scores, with one of a node that is new if that is possible, and seeded replicates."""
    queries = fit.network.to_frame()
    if not fit.context.covariates:
        queries = pd.concat([queries, queries.tail(1).assign(source="stranger")])
    replicates = pd.concat([network.to_frame() for network in fit.simulate(3, seed=1, max_events=50_000)])
    return fit.score(queries), replicates, fit.summary(nodes=True)


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        pd.testing.assert_frame_equal(a, b, check_exact=True)


@pytest.fixture
def saved(tmp_path):
    logs.fit(gs.EdgePoisson(), logs.network(), "prior", draws=2).save(tmp_path / "fit.gsurv")
    return tmp_path / "fit.gsurv"


def test_a_new_process_gives_identical_results(tmp_path):
    fits = logs.fitted(), logs.fit(logs.replies, logs.network(), "prior", draws=3)
    for name, fit in zip("ab", fits, strict=True):
        fit.save(tmp_path / name)
    script = (
        "import pickle, logs, pyro_gsurv as gs; from test_storage import outputs\n"
        "results = outputs(gs.load('a')), outputs(gs.load('b', logs.replies))\n"
        "with open('out', 'wb') as file: pickle.dump(results, file)"
    )
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, check=True)
    for fit, theirs in zip(fits, pickle.loads((tmp_path / "out").read_bytes()), strict=True):
        assert_same(outputs(fit), theirs)


@pytest.mark.parametrize("kind", ["directed", "undirected", "bipartite"])
def test_everything_about_the_log_and_the_model_is_restored(tmp_path, kind):
    labels = {f"n{i}": i for i in range(6)} if kind == "undirected" else {"n0": "007"}
    frame = logs.conversations().map(lambda cell: labels.get(cell, cell))
    frame = frame.assign(time=(frame["time"] * 60).astype(int) + 28_500_000)
    nodes, sides = sorted({*frame["source"]}), {"side": "source"} if kind == "bipartite" else {}
    network = gs.TemporalNetwork.from_frame(
        frame,
        **{"directed": kind != "undirected", "bipartite": kind == "bipartite", "unit": "m", "tz": "Europe/Paris"},
        start=frame["time"][10],
        presence=pd.DataFrame({"node": nodes[:1], "entry": [28_400_000], "exit": [None]} | sides),
        pairs=frame[["source", "target"]],
    )
    people = pd.DataFrame({"node": nodes, "age": np.arange(6.0), "team": list("aabbcc")})
    covariates = [gs.Sender(people, "age"), gs.Same(people, "team"), gs.Relation(frame.head(3), "knows")]
    model = gs.MultiClock(dimensions=1, priors={"offset": dist.StudentT(4.0, -2.0, 0.1)})
    fit = logs.fit(model, network, "prior", draws=2, covariates=covariates)
    fit.save(tmp_path / "fit")
    loaded = gs.load(tmp_path / "fit")
    assert_same(outputs(loaded), outputs(fit))
    assert (repr(loaded), repr(loaded.model), repr(loaded.network)) == (repr(fit), repr(model), repr(network))


def test_terms_set_by_hand_are_restored_when_given_again(tmp_path):
    terms = [gs.ConstantRate(0.1), gs.DyadClock(gs.Exponential([-1.0]))]
    fit = gs.from_parameters(terms, gs.Context(gs.RiskSet.of(3), 10.0))
    fit.save(tmp_path / "fit")
    replicates = (one.simulate(seed=0)[0].to_frame() for one in (fit, gs.load(tmp_path / "fit", terms)))
    pd.testing.assert_frame_equal(*replicates)
    with pytest.raises(ValueError, match="Pass the same model"):
        gs.load(tmp_path / "fit", [gs.ConstantRate(0.2), terms[1]])


def test_a_users_program_must_be_given_again_and_be_the_same(tmp_path):
    def doubled(data):
        rate = pyro.sample("rate", dist.Gamma(logs.number(logs.SHAPE), logs.number(logs.RATE)))
        pyro.sample("events", gs.NetworkProcess([gs.ConstantRate(2 * rate)], data.context), obs=data.events)

    logs.fit(logs.poisson, logs.network(), "prior", draws=2).save(tmp_path / "fit")
    for model, message in ((None, "code of your own"), (doubled, "Pass the same model"), (logs.replies, "sociality")):
        with pytest.raises(ValueError, match=message):
            gs.load(tmp_path / "fit", model)


def test_truncated_and_foreign_files_are_refused(saved, tmp_path):
    whole, middle = saved.read_bytes(), saved.stat().st_size // 2
    np.savez(tmp_path / "arrays.npz", x=np.arange(3))
    foreign = b"source,target,time\n", (tmp_path / "arrays.npz").read_bytes()
    for content in (b"", whole[:middle], whole[:-10], whole[:middle] + b"\xff" * 400 + whole[middle + 400 :], *foreign):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved fit, or is truncated or damaged"):
            gs.load(saved)


def test_loading_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "objects.npz", document=np.array([Touch()]))
    (tmp_path / "pickled").write_bytes(pickle.dumps(Touch()))
    for name in ("objects.npz", "pickled"):
        with pytest.raises(ValueError, match="not a saved fit"):
            gs.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_newer_file_asks_for_an_upgrade(saved, monkeypatch):
    fit = gs.load(saved)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "VERSION", storage.VERSION + 1)
        fit.save(saved)
    with pytest.raises(ValueError, match="newer than this release"):
        gs.load(saved)


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        logs.fit(logs.poisson, logs.network(), "prior", draws=2).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
