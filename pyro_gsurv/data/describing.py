"""What a network holds, in words."""

import numpy as np

from pyro_gsurv.data.gaps import find_holes
from pyro_gsurv.data.log import EventLog
from pyro_gsurv.data.times import show_length, show_time


def describe(network: EventLog) -> list[tuple[str, str]]:
    """Return the rows of a network's printed summary. Counts are of modelled events."""
    risk, axis, tick = network.risk, network.axis, network.tick
    source, target, count = (values[network.n_past :] for values in (network.source, network.target, network.count))
    tied = int(network.tied[network.n_past :].sum())
    silent = (np.bincount(np.concatenate([source, target]), minlength=len(risk)) == 0).sum()
    dyads = np.count_nonzero(np.diff(np.sort(source * len(risk) + target), prepend=-1))
    sides = f" ({(risk.side == 0).sum():,} sources, {(risk.side == 1).sum():,} targets)" if risk.bipartite else ""
    window = f"{show_time(axis, network.raw_start)} to {show_time(axis, network.raw_end)}"
    length = show_length(axis, float(network.raw_end) - float(network.raw_start))
    rows = [
        ("events", f"{len(network):,}"),
        ("nodes", f"{len(risk):,}{sides}" + (f", {silent:,} with no event in the window" if silent else "")),
        ("dyads", f"{dyads:,} with events, of {risk.n_dyads:,} at risk"),
        ("window", f"{window} ({length})" + (f", in {axis.tz}" if axis.tz else "")),
        ("grid", show_length(axis, tick) if tick else "none: time is continuous"),
        ("ties", f"{tied:,} events share their timestamp with another"),
        ("repeats", f"{(count > 1).sum():,} events have a count above 1; all counts sum to {count.sum():,}"),
        ("self-loops", f"{(source == target).sum():,}" if risk.self_loops else "none, and not at risk"),
        ("history", f"{network.n_past:,} earlier events, not modelled" if network.n_past else "none"),
    ]
    if network.n_after:
        rows.append(("left out", f"{network.n_after:,} events after the window's end"))
    if network.capped:
        rows.insert(0, ("CAPPED", "INCOMPLETE: the simulation hit its event cap, and later events are missing"))
    return [*rows, *network.provenance, *(("hole", hole) for hole in find_holes(network))]
