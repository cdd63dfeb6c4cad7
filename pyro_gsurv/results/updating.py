"""Fits a log that has grown, from where an earlier fit was."""

from __future__ import annotations

from functools import partial

import numpy as np

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.times import show_time
from pyro_gsurv.design import windows
from pyro_gsurv.inference.diagnostics import Diagnostics
from pyro_gsurv.inference.methods import Settings
from pyro_gsurv.models import learning
from pyro_gsurv.models.data import Data, prepare
from pyro_gsurv.results.given import earlier_value
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.statistics.covariates import Learned


def require_grown(training: TemporalNetwork, grown: TemporalNetwork) -> None:
    learning.require_whole(grown)
    training.axis.matches(grown.axis)
    if grown.raw_start != training.raw_start or grown.raw_end < training.raw_end:
        start, end = (show_time(training.axis, time) for time in (training.raw_start, training.raw_end))
        raise ValueError(
            f"An update needs the whole log: it must begin at {start}, as the fitted one does, and end no earlier than "
            f"{end}. Pass fit.network.append(later), or fit anew with init=."
        )
    windows.require_whole_history(training, grown)


def plan(
    posterior: Posterior,
    diagnostics: Diagnostics,
    grown: TemporalNetwork,
    is_same_model: bool,
    seed: int,
    progress: bool,
) -> tuple[Data, Settings]:
    """The data and the settings of the fit that goes on. It starts afresh if the design or the model has changed."""
    if diagnostics.method not in ("map", "svi", "nuts") or diagnostics.guide:
        raise ValueError("Only a fit by MAP, NUTS or the default SVI can be updated. Use gs.fit(..., init=fit).")
    design = posterior.context.design
    extended = learning.extend(posterior.context, grown) if is_same_model else None
    data = Data.of(*extended) if extended else prepare(grown, [Learned(design.covariates, design.groups)])
    mean, spread = (partial(earlier_value, posterior, data.context, summary) for summary in (np.mean, np.std))
    return data, Settings(
        diagnostics.method,
        seed,
        posterior.size // diagnostics.chains,
        progress,
        refine=None if diagnostics.refined else False,
        chains=diagnostics.chains,
        initial=mean if extended else None,
        initial_spread=spread if extended and posterior.size > 1 else None,
    )
