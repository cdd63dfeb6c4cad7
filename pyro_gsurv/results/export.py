"""A fit as ArviZ data."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.inference.diagnostics import Diagnostics, import_arviz
from pyro_gsurv.inference.program import Program, prior_draws
from pyro_gsurv.models.data import Data
from pyro_gsurv.process.distribution import CapWarning
from pyro_gsurv.process.simulation import Path
from pyro_gsurv.results.likelihood import Observed
from pyro_gsurv.results.parameters import labelled
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.replicates import paths

OF_EVENTS = ("posterior_predictive", "observed_data", "log_likelihood")
GROUPS = ("posterior", "prior", *OF_EVENTS)
BLOCKS = 500  # few enough for ArviZ's plots, and short enough that leaving one out changes little
PRIOR_DRAWS = 200


def _leading(posterior: Posterior, chains: int) -> dict[str, np.ndarray]:
    return {"chain": np.arange(chains), "draw": np.arange(posterior.size // chains)}


def _parameters(posterior: Posterior, chains: int) -> Any:
    import xarray as xr

    lead, arrays = _leading(posterior, chains), {}
    for name, draws, axes in labelled(posterior):
        arrays[name] = xr.DataArray(draws.reshape(chains, -1, *draws.shape[1:]), lead | axes, [*lead, *axes])
    return xr.Dataset(arrays)


def to_arviz(
    posterior: Posterior,
    program: Program | None,
    diagnostics: Diagnostics,
    network: TemporalNetwork,
    log: np.ndarray | None,
    groups: Sequence[str],
    progress: bool,
) -> Any:
    """`program` is the one whose prior the draws have, if that is known. `log` is as `paths` takes it."""
    import xarray as xr

    if not set(groups) <= set(GROUPS):
        raise ValueError(f"groups must be a list drawn from {GROUPS}, not {groups!r}.")
    lead, seed = _leading(posterior, diagnostics.chains), posterior.draws.seed
    shape = tuple(map(len, lead.values()))
    tree = {"posterior": _parameters(posterior, diagnostics.chains)}
    if diagnostics.diverged:
        tree["sample_stats"] = xr.Dataset({"diverging": (list(lead), np.reshape(diagnostics.diverged, shape))}, lead)
    if "prior" in groups and program is None:
        message = "The prior group is left out: it needs the program that was fitted. Give that to gs.load as model=."
        warnings.warn(message, stacklevel=3)
    elif "prior" in groups and program is not None:
        data = Data.of(posterior.context, posterior.context.events_of(network)[network.n_past :])
        tree["prior"] = _parameters(
            Posterior.of(program, data, prior_draws(program, data, PRIOR_DRAWS, seed), PRIOR_DRAWS), 1
        )
    if len(network) and set(groups) & set(OF_EVENTS):
        window = Observed.of(posterior, network, None)
        ends = window.block_ends(BLOCKS)
        block = {"block": np.arange(len(ends))}

        def counts(path: Path) -> np.ndarray:
            found = np.bincount(np.searchsorted(ends, path.events["time"]), minlength=len(ends)).astype(float)
            return found if path.capped_at is None else np.where(ends <= path.capped_at, found, np.nan)

        def per_draw(values: Any) -> xr.Dataset:
            return xr.Dataset({"events": ([*lead, "block"], np.reshape(values, (*shape, -1)))}, lead | block)

        if "observed_data" in groups:
            tree["observed_data"] = xr.Dataset(
                {"events": ("block", counts(Path(window.table.events, None, window.context)))}, block
            )
        if "log_likelihood" in groups:
            line = window.context.timeline
            tree["log_likelihood"] = per_draw(window.log_blocks(ends, line.tick or line.per_unit, progress))
        if "posterior_predictive" in groups:
            found = paths(posterior, window.context, posterior.evenly(), counts, seed, progress, log)
            simulated = np.array(list(found))
            if capped := np.isnan(simulated).any(1).sum():
                warnings.warn(
                    f"{capped} replicate(s) hit the event cap. Their later counts are NaN.", CapWarning, stacklevel=3
                )
            tree["posterior_predictive"] = per_draw(simulated)
    arviz, exported = import_arviz(), xr.DataTree.from_dict(tree)
    return arviz.from_datatree(exported) if hasattr(arviz, "from_datatree") else exported
