"""Calls leave their fit, each other and the process alone: in turn, in threads, and when they are interrupted."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import logs
import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from pyro.infer.autoguide import AutoNormal
from threadpoolctl import threadpool_info

import pyro_gsurv as gs

QUERIES = pd.DataFrame({"source": ["n0", "new"], "target": "n1", "time": 600.0})


def process_state():
    validation = pyro.distributions.is_validation_enabled(), torch.distributions.Distribution._validate_args
    blas = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    return (
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        validation,
        blas,
        list(pyro.get_param_store().keys()),
    )


def test_no_method_changes_a_fit(tmp_path):
    def contents():
        fit.save(tmp_path / "fit")
        parts = [vars(part) for formula in fit.posterior.formulas for term in formula.terms for part in term.parts()]
        return (
            [list(vars(owner)) for owner in (fit, fit.posterior)],
            [list(part) for part in parts],
            pickle.dumps(fit.draws),
        )

    fit = logs.fit(gs.MultiClock(dimensions=1), logs.network(), "prior", draws=3)
    before, scores = contents(), fit.score(QUERIES)
    fit.score(QUERIES.assign(source="other", time=100.0))
    fit.top_links(3)
    fit.log_likelihood()
    fit.simulate(seed=0, max_events=10**5)
    assert contents() == before
    pd.testing.assert_frame_equal(fit.score(QUERIES), scores, check_exact=True)


@pytest.mark.filterwarnings("ignore::pyro_gsurv.ConvergenceWarning")  # a few steps show a difference as well as many
def test_seeded_calls_in_threads_equal_serial_ones(monkeypatch):
    monkeypatch.setattr("pyro_gsurv.inference.chains.MAX_DRAWS", 8)
    network, shared = logs.network(), logs.fitted()

    def job(seed):
        options = [{"refine": False}, {"refine": True}, {"guide": AutoNormal}, {"method": "prior"}][seed]
        fit = logs.fit(logs.replies, network, **{"method": "svi"} | options, seed=seed, draws=8, max_steps=40)
        queries = QUERIES.replace({"new": f"new {seed}"})
        replicate = shared.simulate(seed=seed, max_events=10**5)[0].time
        return np.r_[
            fit.draws["sociality"].ravel(), *(one.score(queries)["intensity"] for one in (fit, shared)), replicate
        ]

    serial = list(map(job, range(4)))
    state, interval = process_state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            threaded = list(pool.map(job, range(4)))
    finally:
        sys.setswitchinterval(interval)
    for ours, theirs in zip(threaded, serial, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert process_state() == state
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads()


def test_an_interrupt_inside_the_node_plate_harms_nothing(tmp_path):
    def interrupted(data):
        data.nodes.__enter__()  # as when Ctrl-C comes before the plate can clean up
        raise KeyboardInterrupt

    fit, state = logs.fitted(), process_state()
    with pytest.raises(KeyboardInterrupt):
        logs.fit(interrupted, fit.network)
    assert process_state() == state
    fit.save(tmp_path / "fit")
    assert logs.fit(logs.replies, fit.network).converged
    assert "sociality" in pyro.poutine.trace(logs.replies).get_trace(gs.prepare(fit.network))


def test_a_fit_works_inside_the_users_own_plates_and_handlers():
    network = logs.network()
    with pyro.poutine.trace() as outer, pyro.plate("nodes", 3, dim=-1):
        inside = logs.fit(logs.replies, network)
    assert list(outer.trace.nodes) == ["nodes"]
    np.testing.assert_array_equal(inside.draws["rates"], logs.fit(logs.replies, network).draws["rates"])
