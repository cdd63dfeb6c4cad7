"""The draws with labelled dimensions, and with embeddings aligned so that they can be summarised."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import RiskSet
from pyro_gsurv.results.posterior import Posterior, summarise
from pyro_gsurv.terms.base import euclidean

if TYPE_CHECKING:
    import xarray as xr


def node_names(risk: RiskSet) -> list[Any]:
    """One distinct integer or string per node."""
    labels = risk.labels.tolist()
    if risk.bipartite:
        return [f"{('source', 'target')[side]} {label}" for side, label in zip(risk.side, labels, strict=True)]
    return labels if risk.labels.dtype.kind in "iu" else list(map(str, labels))


def align(positions: np.ndarray) -> np.ndarray:
    """Shift, rotate and reflect each draw of (nodes, dimensions) towards their mean, laid on its principal axes."""
    positions = positions - positions.mean(1, keepdims=True)
    mean = positions[0]
    for _ in range(3):
        left, _, right = np.linalg.svd(positions.transpose(0, 2, 1) @ mean)
        positions = positions @ (left @ right)
        mean = positions.mean(0)
    axes = np.linalg.eigh(mean.T @ mean)[1][:, ::-1]
    return positions @ (axes * np.where(((mean @ axes) ** 3).sum(0) < 0, -1, 1))


def positions(posterior: Posterior) -> np.ndarray | None:
    """Every draw's embeddings, aligned unless a distance of the user's own may depend on their frame."""
    base = posterior.intensity(0).base
    if base.position is None:
        return None
    draws = np.stack([np.asarray(one.base.position) for one in posterior.intensities()])
    return align(draws) if base.distance is euclidean else draws


def labelled(posterior: Posterior, chains: int, nodes: bool = True) -> xr.Dataset:
    """Every site as (chain, draw, ...). The aligned ``position`` stands in for the site that it was made from."""
    import xarray as xr

    position, arrays = posterior.intensity(0).base.position, {}
    node = {"node": node_names(posterior.context.risk)}
    for site in posterior.run(0).latent:
        name, shape = site["name"], tuple(site["value"].shape)
        local = any(frame.name == "nodes" for frame in site["cond_indep_stack"])
        axes = (node if local else {}) | site["infer"].get("axes", {})
        if (local and not nodes) or (position is not None and shape == position.shape and (local or not axes)):
            continue
        axes |= {f"{name}_dim_{i}": list(range(shape[i])) for i in range(len(axes), len(shape))}
        arrays[name] = posterior.draws[name], axes
    if nodes and (aligned := positions(posterior)) is not None:
        arrays["position"] = aligned, node | {"axis": list(range(1, aligned.shape[2] + 1))}
    lead = {"chain": np.arange(chains), "draw": np.arange(posterior.size // chains)}
    return xr.Dataset(
        {
            name: xr.DataArray(draws.reshape(chains, -1, *draws.shape[1:]), lead | axes, [*lead, *axes])
            for name, (draws, axes) in arrays.items()
        }
    )


def summary(posterior: Posterior, chains: int, is_markov: bool, nodes: bool, level: float) -> pd.DataFrame:
    import torch
    from pyro.ops.stats import effective_sample_size, split_gelman_rubin

    tables = [pd.DataFrame(columns=["mean", "sd", "low", "high"], dtype=float)]
    for name, array in labelled(posterior, chains, nodes).items():
        labels = pd.MultiIndex.from_product([array[dim].values.tolist() for dim in array.dims[2:]] or [[""]])
        index = [f"{name}[{', '.join(map(str, label))}]" if array.ndim > 2 else name for label in labels]
        draws = array.values.reshape(posterior.size, -1)
        varies = np.ptp(draws, axis=0) > 0  # a point estimate has no spread to report
        mean, low, high = summarise(draws, "", level).values()
        spread = {"sd": draws.std(0, ddof=min(1, len(draws) - 1)), "low": low, "high": high}
        if is_markov and posterior.size // chains >= 4:
            chained = torch.from_numpy(draws.reshape(chains, -1, draws.shape[1]))
            spread["ess"] = effective_sample_size(chained).numpy()
            spread |= {"r_hat": split_gelman_rubin(chained).numpy()} if chains > 1 else {}
        tables.append(pd.DataFrame({"mean": mean} | {k: np.where(varies, x, np.nan) for k, x in spread.items()}, index))
    return pd.concat(tables[1:] or tables).rename_axis("parameter")
