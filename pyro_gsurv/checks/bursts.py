"""Burstiness and memory of sequences of events."""

from __future__ import annotations

import numpy as np
import pandas as pd

from pyro_gsurv.checks.events import Events, Sequences, TimeScale
from pyro_gsurv.data import TemporalNetwork

MIN_EVENTS = 5
# Coarse clocks give many sequences the same value. Rounding keeps those ties, which a KS distance is sensitive to.
_DECIMALS = 10


def burstiness(
    net: TemporalNetwork, per: str = "dyad", min_events: int = MIN_EVENTS, corrected: bool = False
) -> pd.DataFrame:
    """Measure how unevenly the events of each dyad or node are spaced.

    Burstiness is B = (r − 1) / (r + 1), where r is the standard deviation of the gaps, with their number as the
    divisor, over their mean. It is −1 for periodic events, and near 1 for very bursty ones. For a Poisson process it
    approaches 0 in long sequences, but is negative in short ones. Only distinct times in the window count.

    Parameters
    ----------
    per : "dyad", or "node" for the times at which a node is at either end of an event.
    min_events : leave out sequences with fewer distinct times than this, which is at least 3.
    corrected : use Kim and Jo's (2016) form, whose landmarks −1, 0 and 1 hold for any number n of gaps:
        (√(n+1) r − √(n−1)) / ((√(n+1) − 2) r + √(n−1)).

    Returns
    -------
    A frame with `source` and `target`, or `node` (and `side`, if bipartite); then `events` and `burstiness`.
    """
    if not isinstance(net, TemporalNetwork):
        raise TypeError(f"Expected a TemporalNetwork, not {type(net).__name__}. Use TemporalNetwork.from_frame.")
    if per not in ("dyad", "node"):
        raise ValueError(f'per must be "dyad" or "node", not {per!r}.')
    if not min_events >= 3:
        raise ValueError(f"min_events must be 3 or more, as a spread needs two gaps. Got {min_events!r}.")
    events, labels = Events(net, TimeScale.of(net)), net.risk.labels
    sequences = events.by_dyad if per == "dyad" else events.by_node
    enough = sequences.events >= min_events
    keys = sequences.keys[enough]
    ends = {"source": keys // len(labels), "target": keys % len(labels)} if per == "dyad" else {"node": keys}
    frame = pd.DataFrame({name: labels[nodes].infer_objects() for name, nodes in ends.items()})
    if per == "node" and net.bipartite:
        frame["side"] = np.where(net.risk.side[keys] == 1, "target", "source")
    return frame.assign(events=sequences.events[enough], burstiness=burstiness_of(sequences, min_events, corrected))


def burstiness_of(sequences: Sequences, min_events: int = MIN_EVENTS, corrected: bool = False) -> np.ndarray:
    """Return the burstiness of each sequence that has at least `min_events` events."""
    enough = sequences.events >= min_events
    deviations = _relative_deviations(sequences.gaps, sequences.owner)
    n = sequences.events[enough] - 1
    r = np.sqrt(np.bincount(sequences.owner, deviations**2, len(enough))[enough] / n)
    if corrected:
        return np.round((np.sqrt(n + 1) * r - np.sqrt(n - 1)) / ((np.sqrt(n + 1) - 2) * r + np.sqrt(n - 1)), _DECIMALS)
    return np.round((r - 1) / (r + 1), _DECIMALS)


def memory_of(sequences: Sequences) -> np.ndarray:
    """Return Goh and Barabási's (2008) memory coefficient: the correlation between each gap and the next.

    There is one value per sequence of 5 events or more, except where the earlier or the later gaps are all equal.
    """
    owner = sequences.owner[1:]
    paired = (owner == sequences.owner[:-1]) & (sequences.events[owner] >= MIN_EVENTS)
    owner = owner[paired]
    before, after = (_relative_deviations(gaps[paired], owner) for gaps in (sequences.gaps[:-1], sequences.gaps[1:]))
    both, first, second = (np.bincount(owner, a * b) for a, b in ((before, after), (before, before), (after, after)))
    varies = np.minimum(first, second) > 1e-20
    return np.round(both[varies] / np.sqrt(first[varies] * second[varies]), _DECIMALS)


def _relative_deviations(gaps: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Return how far each gap is from its owner's mean gap, as a share of that mean."""
    return gaps / (np.bincount(owner, gaps)[owner] / np.bincount(owner)[owner]) - 1
