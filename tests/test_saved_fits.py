"""Fits saved in each released format open whole, and give the numbers that they gave then."""

import logs
import numpy as np
import pandas as pd
import pytest
import saved_fits

import pyro_gsurv as gs
from pyro_gsurv.storage import archive

FILES = sorted(saved_fits.FOLDER.glob("*/*.gsurv"))


def load(path):
    needs_code = path.parent.name == "format-1" and path.stem == "own-program"
    return gs.load(path, logs.replies if needs_code else None, progress=False)


def assert_unchanged(fit, path):
    found = saved_fits.results(fit)
    tolerance = 1e-4 if fit.name == "NextContact" else 1e-7  # its networks compute in single precision
    with np.load(path.with_suffix(".npz")) as expected:
        assert set(found) == set(expected)
        for name, value in expected.items():
            if value.dtype.kind == "f":
                np.testing.assert_allclose(found[name], value, rtol=tolerance, atol=tolerance / 1e3, err_msg=name)
            else:
                np.testing.assert_array_equal(found[name], value, err_msg=name)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name} {path.stem}")
def test_draws_summary_scores_and_likelihoods_are_unchanged(path):
    fit = load(path)
    assert_unchanged(fit, path)
    (replicate,) = fit.simulate(seed=0, max_events=100_000)
    assert len(replicate) > 20


@pytest.mark.parametrize("name", ["all-clocks-bipartite", "own-priors", "nuts"])
def test_a_migrated_fit_can_be_saved_again(name, tmp_path):
    path = saved_fits.FOLDER / "format-1" / f"{name}.gsurv"
    load(path).save(tmp_path / "fit")
    assert_unchanged(gs.load(tmp_path / "fit", progress=False), path)


def test_every_format_version_has_its_fits():
    versions = range(1, archive.VERSION + 1)
    assert {(path.parent.name, path.stem) for path in FILES} == {
        (f"format-{version}", name) for version in versions for name in saved_fits.cases(version)
    }


@pytest.mark.parametrize("name", ["markov-directed", "own-priors"])
def test_a_migrated_population_is_the_one_that_the_program_has(name):
    """Its draws for an unseen node are compared with those of the model, while the model is as it was in format 1."""
    path = saved_fits.FOLDER / "format-1" / f"{name}.gsurv"
    frozen = load(path)
    queries = frozen.network.to_frame().tail(2).assign(source=saved_fits.UNSEEN)
    pd.testing.assert_frame_equal(frozen.score(queries), gs.load(path, frozen.model).score(queries), rtol=1e-9)


def test_a_fit_of_the_example_with_broadcasts_scores_as_it_did():
    fit = gs.load(saved_fits.FOLDER / "format-1.gsurv", progress=False)
    expected = pd.read_csv(saved_fits.FOLDER / "format-1.csv")
    columns = expected.columns[3:]
    np.testing.assert_allclose(fit.score(expected)[columns], expected[columns], rtol=1e-7)
    assert "broadcast" in fit.shares().index and "same(team)" in set(fit.hazard_ratios()["feature"])
