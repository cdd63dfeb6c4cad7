"""A formula's regressors as a frame."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.events import make_events
from pyro_gsurv.design import windows
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.regressors import DYAD, regressors_of
from pyro_gsurv.history.present import Present
from pyro_gsurv.models.data import prepare
from pyro_gsurv.results.scoring import encode_times, require_queries
from pyro_gsurv.statistics.covariates import Covariate


def statistics_at(
    network: TemporalNetwork,
    formula: str,
    rows: pd.DataFrame | None = None,
    *,
    covariates: Sequence[Covariate] = (),
    context: Context | None = None,
) -> pd.DataFrame:
    """The terms of a `gs.REM` formula, for each row of source, target and time, from the events strictly before it.

    `rows` defaults to the network's own events. `context`, such as ``fit.context``, supplies covariates and named
    half-lives, which otherwise come from `covariates` and this network.
    """
    if context is not None and covariates:
        raise ValueError("A context holds its own covariates. Give them to gs.prepare, not here.")
    windows.require_network(network)
    rows = network.to_frame() if rows is None else rows
    require_queries(rows)
    context = context or prepare(network, covariates).context
    raw = context.timeline.axis.encode(rows["time"])
    context, log = windows.scored(context, network, raw.max(initial=network.raw_start), rows["source"], rows["target"])
    time, seen = encode_times(context, log, network, raw)
    queries = make_events(context.risk.locate(rows["source"], 0), context.risk.locate(rows["target"], 1), time)
    regressors = regressors_of(formula, DYAD, context)
    x = Present(context, [regressors]).read(log, queries, np.asarray(seen))[0]
    columns = pd.DataFrame(x, rows.index, [one.label for one in regressors])
    return pd.concat([rows[["source", "target", "time"]], columns], axis=1)
