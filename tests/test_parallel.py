"""A seed gives the same result on any number of workers, of any kind."""

import threading

import joblib
import logs
import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs
from pyro_gsurv.resources import has_second_worker, parallel


def results():
    fit = logs.fitted()
    replicates = pd.concat([network.to_frame() for network in fit.simulate(24, seed=3, max_events=50_000)])
    model = gs.EdgePoisson(dimensions=0)
    with pytest.warns(gs.ConvergenceWarning):
        chains = logs.fit(model, logs.network(), "nuts", chains=2, warmup=0, draws=4).draws["sociality"]
    every = (logs.network().end - logs.network().start) / 10
    backtest = gs.backtest(model, logs.network(), every, 2, method="map", simulations=24, progress=False).periods
    return replicates, fit.check(n=24, seed=3, max_events=50_000).table, fit.log_likelihood(), backtest, chains


@pytest.fixture(scope="module")
def serial():
    with joblib.parallel_config(backend="sequential"):
        return results()


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(a), pd.DataFrame(b), check_exact=True)
    assert not np.array_equal(ours[-1][:4], ours[-1][4:]), "chains should differ"


def test_threads(serial):
    with joblib.parallel_config(backend="threading", n_jobs=3):
        assert_same(results(), serial)


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two cores")
def test_by_default_jobs_run_side_by_side():
    meeting = threading.Barrier(2, timeout=10)  # breaks unless both jobs are under way at once
    assert sorted(parallel(lambda job: meeting.wait(), [0, 1], "", False)) == [0, 1]


@pytest.mark.parametrize("options", [{"n_jobs": 1}, {"backend": "sequential"}])
def test_whoever_asks_for_one_job_gets_no_second_worker(options):
    assert has_second_worker() == (joblib.cpu_count() > 1)
    with joblib.parallel_config(**options):
        assert not has_second_worker()


def test_a_dask_cluster(serial):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(
            **options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False}
        ) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_same(results(), serial)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
