"""Saving and loading a fit."""

import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import logs
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import saved_fits
import torch
import worlds

import pyro_gsurv as gs
from pyro_gsurv.models.multiclock_labels import BY_KIND
from pyro_gsurv.storage import archive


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
    covariates = [gs.Sender(people, "age"), gs.Same(people, "team"), gs.Relation(frame.iloc[:3, :2], "knows")]
    model = gs.MultiClock(dimensions=1, priors={"offset": dist.StudentT(4.0, -2.0, 0.1)})
    fit = logs.fit(model, network, "prior", draws=2, covariates=covariates)
    fit.save(tmp_path / "fit")
    loaded = gs.load(tmp_path / "fit")
    assert_same(outputs(loaded), outputs(fit))
    assert (repr(loaded), repr(loaded.model), repr(loaded.network)) == (repr(fit), repr(model), repr(network))


def test_terms_set_by_hand_are_restored(tmp_path):
    terms = [gs.ConstantRate(0.1), gs.DyadClock(gs.Exponential([-1.0]))]
    fit = gs.from_parameters(terms, gs.Context(gs.RiskSet.of(3), 10.0))
    fit.save(tmp_path / "fit")
    replicates = (one.simulate(seed=0)[0].to_frame() for one in (fit, gs.load(tmp_path / "fit")))
    pd.testing.assert_frame_equal(*replicates)
    with pytest.raises(ValueError, match="Pass the same model"):
        gs.load(tmp_path / "fit", [gs.ConstantRate(0.2), terms[1]])


def test_a_users_program_of_built_in_parts_opens_without_its_code(tmp_path):
    fit = logs.fit(logs.replies, logs.network(), "prior", draws=3)
    fit.save(tmp_path / "fit")
    loaded = gs.load(tmp_path / "fit")
    loaded.save(tmp_path / "again")
    for same in (loaded, gs.load(tmp_path / "again"), gs.load(tmp_path / "again", logs.replies)):
        assert_same(outputs(same), outputs(fit))
    assert (loaded.name, loaded.model) == ("replies", None)
    with pytest.warns(UserWarning, match="prior group is left out"):
        assert not hasattr(loaded.to_arviz(["prior"]), "prior")


def test_every_built_in_part_is_restored(tmp_path):
    world = worlds.random_world(*worlds.case("directed broadcast calendar covariates replace"), level=-3.0)
    smooth = [kind([-3.0], 0.8) for kind in (gs.Weibull, gs.LogNormal, gs.LogLogistic)]
    hazards = [*smooth, gs.Gompertz([-3.0], -0.1), gs.NeuralHazard([1.0], [[0.3]], [[-3.0, -4.0], [0.5, 0.5]])]
    terms = [*worlds.terms(world), *map(gs.DyadClock, hazards)]
    terms.append(gs.DyadClock(gs.Exponential([-3.0, 0.1]), [gs.Feature("volume", 2.0, relative_to=(2.0, 5.0, 1.0))]))
    fit = gs.from_parameters(terms, worlds.context(world))
    fit.save(tmp_path / "fit")
    (network,) = fit.simulate(seed=0)
    assert gs.load(tmp_path / "fit").log_likelihood(network) == fit.log_likelihood(network)


def test_a_model_that_is_given_again_must_be_the_same(tmp_path):
    def doubled(data):
        rate = pyro.sample("rate", dist.Gamma(logs.number(logs.SHAPE), logs.number(logs.RATE)))
        pyro.sample("events", gs.NetworkProcess([gs.ConstantRate(2 * rate)], data.context), obs=data.events)

    logs.fit(logs.poisson, logs.network(), "prior", draws=2).save(tmp_path / "fit")
    for model, message in ((doubled, "Pass the same model"), (logs.replies, "sociality")):
        with pytest.raises(ValueError, match=message):
            gs.load(tmp_path / "fit", model)


def test_a_function_of_ones_own_must_be_given_again_and_be_the_same(tmp_path):
    logs.fit(gs.EdgePoisson(activation=torch.exp), logs.network(), "prior", draws=2).save(tmp_path / "fit")
    for model, message in (
        (None, r"code of your own \(exp\)"),
        (gs.EdgePoisson(activation=torch.sigmoid), "same model"),
    ):
        with pytest.raises(ValueError, match=message):
            gs.load(tmp_path / "fit", model)


def test_a_changed_built_in_model_leaves_a_saved_fit_as_it_was(monkeypatch):
    path = saved_fits.FOLDER / "format-4" / "all-clocks-directed.gsurv"
    before = gs.load(path)
    assert "pair_effects" in before.to_arviz(["prior"]).prior
    for dimension in ("pair_statistic", "sender_statistic"):
        monkeypatch.setitem(BY_KIND["directed"], dimension, BY_KIND["directed"][dimension][::-1])
    after = gs.load(path)
    assert_same(outputs(after), outputs(before))
    with pytest.warns(UserWarning, match="prior group is left out"):
        after.to_arviz(["prior"])


@pytest.mark.parametrize("version", [1, 2])
def test_damage_to_any_stored_array_is_detected(version, tmp_path):
    path = saved_fits.FOLDER / f"format-{version}" / "poisson-directed.gsurv"
    whole, members = path.read_bytes(), zipfile.ZipFile(path).infolist()
    assert len(members) > 10
    for member in members:
        first = whole.index(b"\x93NUMPY", member.header_offset)
        for place in (whole.index(b"'shape': (", first) + 10, first + member.file_size - 1):
            (tmp_path / "fit").write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            with pytest.raises(ValueError, match="truncated or damaged"):
                gs.load(tmp_path / "fit")


def test_an_array_that_was_changed_and_zipped_again_is_detected(saved):
    with np.load(saved) as file:
        arrays = dict(file)
    for name, array in arrays.items():
        if array.size:
            changed = array.copy()
            changed.reshape(-1).view(np.uint8)[-1 if name != "digest" else 0] ^= 1
            with saved.open("wb") as file:
                np.savez(file, **arrays | {name: changed})
            with pytest.raises(ValueError, match="truncated or damaged"):
                gs.load(saved)


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_saving_over_a_private_file_keeps_it_private(saved):
    saved.chmod(0o600)
    gs.load(saved).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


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
        patch.setattr(archive, "VERSION", archive.VERSION + 1)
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
