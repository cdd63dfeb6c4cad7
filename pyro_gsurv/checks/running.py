"""Running a check: from networks, or from their measurements, to a `Check`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.checks import comparison
from pyro_gsurv.checks.busy import busy_extremeness
from pyro_gsurv.checks.measuring import Choices, Measurement, Measurer, measurer
from pyro_gsurv.checks.result import Check
from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.checking import with_inferred_loops

_EXTREMENESS = {
    "number": comparison.number_extremeness,
    "sample": comparison.sample_extremeness,
    "curve": comparison.curve_extremeness,
    "counts": comparison.curve_extremeness,
    "dyads": busy_extremeness,
}


def check(
    observed: TemporalNetwork,
    replicates: Iterable[TemporalNetwork | pd.DataFrame],
    statistics: Choices = "burstiness",
    level: float = 0.95,
) -> Check:
    """Compare an observed network with replicates from any simulator. `Check` explains the result.

    Parameters
    ----------
    replicates : networks, or frames of source, target and time, simulated over the observed window. They are read one
        at a time, so a generator saves memory. A frame's rows before the window are history. If the observed times
        lie on a grid, round the replicates' to it: a check cannot tell a finer clock from a worse model.
    statistics : a name, a function, a list of them, a dict of labels to them, or "all" for every name that applies.
        The names are burstiness, node_burstiness, corrected_burstiness, memory, gaps, events_over_time, events,
        dyads, degrees, reciprocity, busy_dyads, motifs, triangles, runs, types, type_pairs and durations. They count
        distinct events in the window. `gs.mixing(groups)` is one more.
        A function takes a network, and returns a number or a one-dimensional sample. NaN, None or an empty sample
        means undefined, and NaN within a sample is skipped.
    level : the share of replicates that the band holds. A statistic is rejected if p is at most 1 − `level`.
    """
    require_level(level)
    if isinstance(replicates, TemporalNetwork | pd.DataFrame):
        raise TypeError("replicates must be a list of networks or frames, one for each simulation, not a single one.")
    measure = measurer(statistics, observed)
    return assemble(measure, (measure(_as_network(replicate, observed)) for replicate in replicates), level)


def assemble(measure: Measurer, measurements: Iterable[Measurement], level: float = 0.95, given: str = "") -> Check:
    """Make a `Check` of the replicates that `measure` has measured. Warns if any of them is capped."""
    require_level(level)
    replicates = tuple(measurements)
    if not replicates:
        raise ValueError("A check needs replicates. Simulate 100 or so.")
    rows = {name: _row(name, measure, replicates, level) for name in measure.statistics}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("statistic")
    result = Check(table, level, measure, replicates, given)
    if result.n_capped:
        warnings.warn(result.cap_note, UserWarning, stacklevel=3)
    return result


def require_level(level: float) -> None:
    """Raise a ValueError unless `level` is a share."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95. Got {level!r}.")


def _row(name: str, measure: Measurer, replicates: Sequence[Measurement], level: float) -> dict[str, Any]:
    statistic, observed = measure.statistics[name], measure.observed
    usable = [replicate for replicate in replicates if name in replicate.values]
    values = [replicate.values[name] for replicate in usable]
    capped = sum(replicate.capped for replicate in replicates)
    low, median, high = comparison.band([replicate.summaries[name] for replicate in usable] or [np.nan], level)

    p = ks = ks_replicates = np.nan
    # A replicate that was stopped short of the observed count might have gone on to look just like the data.
    cut_short = any(replicate.capped and replicate.events <= observed.events for replicate in replicates)
    if name in observed.values and statistic.shape is not None and not cut_short:
        extremeness = _EXTREMENESS[statistic.shape]([observed.values[name], *values])
        p = comparison.tail_probability(extremeness, len(replicates))
    if statistic.shape == "sample" and values:
        ks_replicates = comparison.median_ks_between(values)
        if name in observed.values:
            ks = float(np.median([comparison.ks_distance(observed.values[name], value) for value in values]))

    alpha = 1 - level + 1e-12
    smallest_p = (2 if statistic.shape == "number" else 1) / (len(replicates) + 1)
    if name not in observed.values:
        verdict = "undefined"
    elif p <= alpha:
        verdict = "rejected"
    elif cut_short or smallest_p > alpha or capped > alpha * len(replicates):
        verdict = "inconclusive"
    else:
        verdict = "not rejected"
    return {
        "summary": "value" if statistic.shape == "number" else statistic.summary,
        "observed": observed.summaries.get(name, np.nan),
        "median": median,
        "low": low,
        "high": high,
        "p": p,
        "ks": ks,
        "ks_replicates": ks_replicates,
        "replicates": len(replicates),
        "capped": capped,
        "undefined": len(replicates) - capped - len(usable),
        "verdict": verdict,
    }


def _as_network(replicate: TemporalNetwork | pd.DataFrame, observed: TemporalNetwork) -> TemporalNetwork:
    """Read a frame in the observed network's terms. Unlike a log to fit, it may be empty or have one event."""
    if isinstance(replicate, TemporalNetwork):
        return replicate
    if not isinstance(replicate, pd.DataFrame):
        raise TypeError(f"A replicate must be a TemporalNetwork or a DataFrame, not {type(replicate).__name__}.")
    network = observed._unsorted(replicate)
    if len(network):
        network = network._sorted()
    network = replace(
        network,
        raw_start=observed.raw_start,
        raw_end=observed.raw_end,
        # Events at the very start are history if the observed network's are, as after a split.
        n_past=int(np.searchsorted(network.time, observed.raw_start, "right" if observed.starts_open else "left")),
        infer_loops=not observed.bipartite,
    )
    return with_inferred_loops(network)
