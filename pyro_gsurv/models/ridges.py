"""Which changes of the nodes' own effects do the same to the likelihood as a change of a shared parameter.

A covariate of nodes competes with their random effects: the events cannot tell the two apart, and only the prior does.
The guide follows these ridges. Each function gives, by site, a matrix of its elements by the parameter's. Where the
site is a shared one too, the parameter is *redundant*.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import dyad_covariates
from pyro_gsurv.models.multiclock_labels import prompt_cuts
from pyro_gsurv.models.priors import Axes

PARTNERS = 32  # over which a covariate of dyads is averaged. For one of nodes, any would give the same.


def _by_end(context: Context, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The covariates as nearly as a sum of a source's part and a target's. Each is a mean over time,
    of shape (nodes, covariates)."""
    sources, targets = context.candidates

    def means(nodes: np.ndarray, others: np.ndarray, role: int) -> np.ndarray:
        others = others[:: -(-len(others) // PARTNERS)]
        ends = nodes.repeat(len(others)), np.tile(others, len(nodes))
        out = np.zeros((len(context.risk), len(names)))
        for low, high in context.epochs(names):
            values = dyad_covariates(context.at((low + high) / 2), names, ends[role], ends[1 - role])
            out[nodes] += (
                values.reshape(len(nodes), -1, len(names)).mean(1) * (high - low) / (context.end - context.start)
            )
        return out

    sending, receiving = means(sources, targets, 0), means(targets, sources, 1)
    grand = sending[sources[:: -(-len(sources) // PARTNERS)]].mean(0)
    # What is common to all goes to the end that the covariate describes.
    of_target = np.isin(names, context.covariate_names(1))
    to_source = np.where(of_target, 0.0, 1.0) if context.risk.directed else 0.5
    sending[sources] -= grand * (1 - to_source)
    receiving[targets] -= grand * to_source
    return sending, receiving


def base_ridges(context: Context, axes: Axes) -> dict[str, Any]:
    names, risk = axes["covariate"], context.risk
    sending, receiving = _by_end(context, names)
    if not risk.directed:
        return {"sociality": sending * np.isin(names, context.covariate_names(0))}
    sending *= np.isin(names, context.covariate_names(0))  # the others drop out of a source's choice
    return {"sociality": sending + receiving} if risk.bipartite else {"sociality": sending, "receptivity": receiving}


def _per_hazard(shifts: np.ndarray, hazards: int) -> Any:
    """From (nodes, covariates) to (nodes × hazards, hazards × covariates)."""
    identity = np.eye(hazards)
    return sparse.hstack([sparse.kron(sparse.coo_array(shifts), identity[:, [hazard]]) for hazard in range(hazards)])


def level_ridges(clock: str, context: Context, axes: Axes) -> dict[str, Any]:
    """With a frailty at each end, each takes half."""
    ends = ["frailty", "target_frailty"] if clock == "pair" and context.risk.directed else ["frailty"]
    shifts = np.full((len(context.risk), 1), 1 / len(ends))
    return {f"{clock}_{end}": _per_hazard(shifts, len(axes[f"{clock}_hazard"])) for end in ends}


def level_in_baseline(clock: str, context: Context, axes: Axes) -> dict[str, Any]:
    pieces = np.ones((len(prompt_cuts(context)), 1))
    return {f"{clock}_baseline": np.kron(np.eye(len(axes[f"{clock}_hazard"])), pieces)}


def frailty_ridges(clock: str, context: Context, axes: Axes) -> dict[str, Any]:
    names, hazards = axes[f"{clock}_covariate"], len(axes[f"{clock}_hazard"])
    sending, receiving = _by_end(context, names)
    if clock != "pair":
        return {f"{clock}_frailty": _per_hazard(receiving if clock == "receiver" else sending, hazards)}
    if not context.risk.directed:  # the mean of both ends' frailties counts
        return {"pair_frailty": _per_hazard(2 * sending, hazards)}
    return {"pair_frailty": _per_hazard(sending, hazards), "pair_target_frailty": _per_hazard(receiving, hazards)}
