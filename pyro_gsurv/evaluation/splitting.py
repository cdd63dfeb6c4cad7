"""The split that DyGLib's published figures use."""

from __future__ import annotations

import numpy as np

from pyro_gsurv.data import TemporalNetwork


def dyglib_split(net: TemporalNetwork, seed: int = 0) -> tuple[TemporalNetwork, TemporalNetwork, TemporalNetwork]:
    """Split a log into training, validation and test parts as DyGLib does.

    The cuts are the 0.70 and 0.85 quantiles of the rows' times, in which an event weighs its count. Rows at a cut go
    to the earlier part. Then 10% of all nodes, drawn with `seed` from those active after the first cut, are removed
    from the training part with their events, so that a fit meets them as new nodes. The later parts keep them, and
    carry the whole log before them as history. Evaluate either with ``history=net``.
    """
    time, rows = net.time[net.n_past :], np.cumsum(net.count[net.n_past :])
    if not len(time):
        raise ValueError("The network has no event in its window, so there is nothing to split.")
    at_cut = np.searchsorted(rows, [(int(rows[-1]) - 1) * percent // 100 for percent in (70, 85)], side="right")
    first, second = np.searchsorted(time, time[at_cut], side="right")
    if not first < second < len(time):
        raise ValueError(
            "So many rows share a timestamp that the validation or the test part would be empty. "
            "Choose the cuts yourself, with split() or between()."
        )
    train, validation, test = net.split(first / len(time), (second - first) / len(time))

    later = np.union1d(net.source[net.n_past + first :], net.target[net.n_past + first :])
    size = min(len(later), len(np.union1d(net.source, net.target)) // 10)
    hidden = np.isin(net.risk.positions(train.risk), np.random.default_rng(seed).choice(later, size, replace=False))
    keep = ~(hidden[train.source] | hidden[train.target])
    # A hidden node that was declared would otherwise stay behind, and be learnt as a silent one.
    train = train._with_nodes(np.flatnonzero(~hidden))._select(keep, n_past=int(keep[: train.n_past].sum()))
    if not len(train):
        raise ValueError("Every training event involves one of the hidden nodes. Try another seed, or use split().")
    return train, validation, test
