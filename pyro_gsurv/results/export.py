"""A fit as ArviZ data."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.inference.methods import Diagnostics
from pyro_gsurv.inference.program import prior_draws
from pyro_gsurv.models.data import Data
from pyro_gsurv.process.distribution import CapWarning
from pyro_gsurv.process.simulation import Path
from pyro_gsurv.results.likelihood import Observed
from pyro_gsurv.results.parameters import labelled
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.replicates import paths

GROUPS = ("posterior", "prior", "posterior_predictive", "observed_data", "log_likelihood")
BLOCKS = 500


def to_arviz(
    posterior: Posterior,
    diagnostics: Diagnostics,
    network: TemporalNetwork | None,
    groups: Sequence[str],
    progress: bool,
) -> Any:
    import xarray as xr

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")  # 0.23's daily notice of 1.x
        import arviz as az

    if not set(groups) <= set(GROUPS):
        raise ValueError(f"groups must be a list drawn from {GROUPS}, not {groups!r}.")
    tree = {"posterior": labelled(posterior, diagnostics.chains)}
    lead = {
        dim: np.arange(size)
        for dim, size in (("chain", diagnostics.chains), ("draw", posterior.size // diagnostics.chains))
    }
    shape = tuple(map(len, lead.values()))
    if diagnostics.diverged:
        tree["sample_stats"] = xr.Dataset({"diverging": (list(lead), np.reshape(diagnostics.diverged, shape))}, lead)
    if "prior" in groups:
        draws = prior_draws(posterior.program, Data(posterior.context), 200, posterior.seed)
        tree["prior"] = labelled(Posterior(posterior.program, posterior.context, draws, 200), 1)
    if network is not None and set(groups) & set(GROUPS[2:]):
        window = Observed.of(posterior, network, network)
        ends = window.block_ends(BLOCKS)
        block = {"block": np.arange(len(ends))}

        def counts(path: Path) -> np.ndarray:
            found = np.bincount(np.searchsorted(ends, path.events[:, 2]), minlength=len(ends)).astype(float)
            return found if path.capped_at is None else np.where(ends <= path.capped_at, found, np.nan)

        def per_draw(values: Any) -> xr.Dataset:
            return xr.Dataset({"events": ([*lead, "block"], np.reshape(values, (*shape, -1)))}, lead | block)

        if "observed_data" in groups:
            tree["observed_data"] = xr.Dataset({"events": ("block", counts(Path(window.table.events, None)))}, block)
        if "log_likelihood" in groups:
            line = window.context.timeline
            tree["log_likelihood"] = per_draw(window.log_blocks(ends, line.tick or line.per_unit, progress))
        if "posterior_predictive" in groups:
            simulated = np.array(
                list(paths(window.posterior.intensities(window.context), counts, posterior.seed, progress))
            )
            if capped := np.isnan(simulated).any(1).sum():
                warnings.warn(
                    f"{capped} replicate(s) hit the event cap. Their later counts are NaN.", CapWarning, stacklevel=3
                )
            tree["posterior_predictive"] = per_draw(simulated)
    data = xr.DataTree.from_dict(tree)
    return az.from_datatree(data) if hasattr(az, "from_datatree") else data
