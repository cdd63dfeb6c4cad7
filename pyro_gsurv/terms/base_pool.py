"""Drawing a partner in proportion to a base rate: the tables for the compiled way, and the way in Python."""

from __future__ import annotations

import numpy as np

from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import covariate_rows, dyad_covariates
from pyro_gsurv.kernels.autograd import array_of
from pyro_gsurv.kernels.codes import STATISTIC
from pyro_gsurv.kernels.picking import BasePool
from pyro_gsurv.terms.base import LatentRate
from pyro_gsurv.terms.choices import partners_now
from pyro_gsurv.terms.proposals import Picker

_NONE = np.zeros(0)
NO_BASE_POOL = BasePool(_NONE, _NONE, np.zeros((0, 0)), np.zeros(0, STATISTIC), _NONE, _NONE, _NONE, _NONE)


def base_pool(term: LatentRate, context: Context) -> BasePool:
    if not term.has_usual_formula or len(context.epochs(term.covariates)) > 1:
        return NO_BASE_POOL
    nodes, (sending, receiving) = np.arange(len(context.risk)), map(array_of, term.ends(context))
    effects = np.zeros(0) if term.effects is None else array_of(term.effects)
    ceiling = np.full(len(nodes), -np.inf if len(effects) else 0.0)
    for u, v, _ in context.dyads.blocks() if len(effects) else ():
        added = dyad_covariates(context, term.covariates, u, v) @ effects
        for end in (u,) if context.risk.directed else (u, v):
            np.maximum.at(ceiling, end, added)
    return BasePool(
        sending,
        receiving,
        np.zeros((len(nodes), 0)) if term.position is None else array_of(term.position),
        covariate_rows(context, term.covariates),
        effects,
        np.nan_to_num(ceiling, neginf=0.0),
        np.exp(receiving[context.candidates[1]]).cumsum(),
        term.rates(context, nodes, nodes).numpy() if context.risk.self_loops else np.zeros(len(nodes)),
    )


def base_picker(term: LatentRate, context: Context, rng: np.random.Generator) -> Picker:
    def pick(events: np.ndarray, node: int, time: float, size: int) -> np.ndarray:
        partners = partners_now(context, 0, events, node, time)
        rates = term.rates(context.at(time), *context.risk.orient(np.full_like(partners, node), partners)).numpy()
        if not 0 < rates.sum() < np.inf:
            raise ValueError("A node's base rates are all 0, or not finite. Check their parameters and activation.")
        return rng.choice(partners, size, p=rates / rates.sum())

    return pick
