"""Values of a program's sites that come from outside: set by hand, sampled by stock Pyro, or from an earlier fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.inference.program import Program, Replay, Site, is_param, is_per_node, shape_of
from pyro_gsurv.inference.quantiles import centre
from pyro_gsurv.models.data import NODES, Data, groups_plate
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.sites import LabelledSite


def _require_support(site: Site, value: torch.Tensor) -> None:
    if not (value.isfinite().all() and site["fn"].support.check(value).all()):
        raise ValueError(f"The value of {site['name']!r} is outside its prior's support, {site['fn'].support}.")


def _refuse_unknown(names: set[str], run: Replay) -> None:
    if unknown := names - {site["name"] for site in run.latent}:
        raise ValueError(f"The model has no site {min(unknown)!r}. It has {[site['name'] for site in run.latent]}.")


@torch.no_grad()
def one_draw(program: Program, data: Data, parameters: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """These values, broadcast to their sites' shapes. A site left out takes its prior's median."""

    def choose(site: Site) -> torch.Tensor:
        if site["name"] not in parameters:
            return centre(site)
        value, shape = as_tensor(parameters[site["name"]]), shape_of(site["fn"])
        if value.dim() > len(shape) or any(
            a not in (1, b) for a, b in zip(value.shape[::-1], shape[::-1], strict=False)
        ):
            raise ValueError(
                f"The site {site['name']!r} has shape {tuple(shape)}, but its value has {tuple(value.shape)}."
            )
        _require_support(site, value.expand(shape))
        return value.expand(shape)

    run = Replay(program, data, choose, validate=True)
    _refuse_unknown(set(parameters), run)
    return {site["name"]: site["value"].detach().numpy()[None].copy() for site in run.latent}


@torch.no_grad()
def arrange_draws(program: Program, data: Data, draws: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], int, int]:
    """Each site's draws along one first dimension, the number of chains, and the number of draws in each."""
    run, store = Replay(program, data, centre), pyro.get_param_store()
    # Pyro also returns the events, the plates, what is observed or derived, and a guide's own sites.
    others = {"events", NODES, *(groups_plate(grouping.name) for grouping in data.context.design.groups)}
    others |= set(run.sites) - {site["name"] for site in run.latent}
    _refuse_unknown({name for name in draws if name not in others and not name.startswith("_")}, run)
    values, layouts = {}, {}
    for site in run.latent:
        name, shape = site["name"], site["value"].shape
        if name not in draws and not (is_param(site) and name in store):
            raise ValueError(f"There are no draws of the site {name!r}. There are draws of {list(draws)}.")
        value = as_tensor(draws[name] if name in draws else store[name]).detach().cpu()
        leading = value.shape[: value.dim() - len(shape)]
        if value.shape[len(leading) :] != shape or not (leading or is_param(site)):
            raise ValueError(
                f"The site {name!r} has shape {tuple(shape)}, but its draws have {tuple(value.shape)}. They need a "
                "first dimension of draws, and the network, covariates and context that Pyro was given."
            )
        _require_support(site, value)
        values[name] = value.reshape(-1, *shape).numpy()
        if leading:
            layouts[name] = tuple(size for size in leading if size > 1)  # `Predictive` adds dimensions of length 1
    layout = next(iter(layouts.values()), ())
    if len(set(layouts.values())) > 1 or len(layout) > 2:
        raise ValueError(f"Every site needs the same draws, or the same chains and draws. They have {layouts}.")
    chains, per_chain = (1, 1, *layout)[-2:]
    size = chains * per_chain
    return {name: np.broadcast_to(x, (size, *x.shape[1:])).copy() for name, x in values.items()}, chains, per_chain


def shared(program: Program, data: Data, values: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """The draws of the sites that are not per node. Embeddings differ between chains by a rotation."""
    with torch.no_grad():
        sites = Replay(program, data, centre).latent
    size = len(next(iter(values.values())))
    return [np.empty((size, 0)), *(values[site["name"]] for site in sites if not is_per_node(site))]


def earlier_value(
    earlier: Posterior, context: Context, summary: Callable[..., np.ndarray], site: Site
) -> torch.Tensor | None:
    """A `summary`, such as the mean, of an earlier fit's draws, laid out as the site is now, or else NaN."""
    name, shape = site["name"], shape_of(site["fn"])
    before = next((one for one in earlier.sites if one.name == name and not one.is_derived), None)
    if before is None or len(before.axes) != len(shape):
        return None
    now = LabelledSite.of(site | {"value": torch.empty(shape)}, context)
    value = summary(earlier.draws.values[name], 0)
    axes = zip(before.coordinates(earlier.context.risk).values(), now.coordinates(context.risk).values(), strict=True)
    for axis, (dimension, (old, new)) in enumerate(zip(now.axes, axes, strict=True)):
        position = pd.Index(old).drop_duplicates().get_indexer(new)
        if len(old) == len(new) and now.axes[dimension] is not None and set(old) != set(new):
            position = np.arange(len(new))  # such as pieces, whose names change with the cuts
        missing = np.full_like(value.take([0], axis), np.nan)
        value = np.concatenate([value, missing], axis).take(position, axis)
    return as_tensor(value)
