"""The package's own optimisers and chain against Pyro's, on the same problems.

python benchmarks/inference.py [optimisers] [chains]     (both, if none is named)
"""

import sys
from unittest import mock

import calibration
import joblib
import pandas as pd
from logs import LOGS
from pyro.infer import HMC

import pyro_gsurv as gs
from pyro_gsurv.inference import chains


def optimisers():
    """Seconds to train the default guide from the same start, and the loss that it reaches."""
    rows = {}
    gs.fit(gs.MultiClock(), gs.datasets.load("example").head(300), "map", progress=False)  # loads the kernels
    for name, network in (("example", gs.datasets.load("example")), ("collegemsg", LOGS["collegemsg"]())):
        for model in (gs.MarkovPWC(), gs.MultiClock()):
            for optimiser, options in (("own", {"refine": False}), ("stock SVI", {"guide": gs.FisherNormal})):
                fit = gs.fit(model, network, progress=False, **options)
                row = {"seconds": fit.diagnostics.seconds, "steps": len(fit.losses), "loss": fit.losses[-20:].mean()}
                rows[name, fit.name, optimiser] = row | {"converged": fit.converged}
                print(name, fit.name, optimiser, row, flush=True)
    return pd.DataFrame(rows).T


class _Bounded(HMC):
    @property
    def num_steps(self):
        return min(super().num_steps, chains.MAX_LEAPS)


def _pyros_hmc(posterior, guide, draws, rng, bar):
    """Pyro's HMC and its adaptation, with the coordinates, start, warm-up and longest trajectory of `chains.refine`."""

    def kernel(potential):
        options = {"step_size": chains.FIRST_STEP, "trajectory_length": chains.TRAJECTORY}
        return _Bounded(potential_fn=potential, target_accept_prob=chains.ACCEPTANCE, **options)

    return chains.pyro_chain(kernel, posterior, guide, chains.warmup_for(guide), draws, int(rng.integers(2**62)))


def _calibrate(seed, stock):
    with mock.patch.object(chains, "refine", _pyros_hmc if stock else chains.refine):
        return calibration.one(seed, 30, {})


def compare_chains(networks=200):
    """Coverage of 90% intervals on networks of 30 nodes, as in calibration.py."""
    rows = {}
    for name, stock in (("own HMC", False), ("Pyro's HMC", True)):
        jobs = (joblib.delayed(_calibrate)(1000 + i, stock) for i in range(networks))
        table = pd.DataFrame(joblib.Parallel(-1)(jobs))
        coverage = 100 * table[["coefficients", "with history", "without"]]
        rows[name] = {"median seconds": table["seconds"].median(), "converged": table["converged"].sum()}
        rows[name] |= {key: f"{coverage[key].mean():.1f} ± {coverage[key].sem():.1f}" for key in coverage}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parts = {"optimisers": optimisers, "chains": compare_chains}
    for part in sys.argv[1:] or parts:
        print(f"{parts[part].__doc__}\n{parts[part]().to_string()}\n", flush=True)
