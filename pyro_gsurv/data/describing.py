"""What a network holds, in words."""

from collections.abc import Iterator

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
    rows += [*_marks(network), *_times_at_risk(network)]
    if network.n_after:
        rows.append(("left out", f"{network.n_after:,} events after the window's end"))
    if network.capped:
        rows.insert(0, ("CAPPED", "INCOMPLETE: the simulation hit its event cap, and later events are missing"))
    return [*rows, *network.provenance, *(("hole", hole) for hole in find_holes(network))]


def _marks(network: EventLog) -> Iterator[tuple[str, str]]:
    own, axis = slice(network.n_past, None), network.axis
    if network.by_type is not None:
        counts = np.count_nonzero(network.by_type[own], 0)
        yield "types", ", ".join(f"{name} {count:,}" for name, count in zip(network.types, counts, strict=True))
    if network.duration is not None and len(network):
        median, longest = (show_length(axis, x) for x in np.quantile(network.duration[own], [0.5, 1]))
        unfinished = np.count_nonzero((network.time + network.duration)[own] >= network.raw_end)
        yield "durations", f"median {median}, longest {longest}; {unfinished:,} censored by the window's end"
    if network.weight is not None and len(network):
        yield "weights", f"median {np.median(network.weight[own]):,.6g}, sum {network.weight[own].sum():,.6g}"


def _times_at_risk(network: EventLog) -> Iterator[tuple[str, str]]:
    risk = network.risk
    if risk.watched is not None:
        lengths = np.diff(risk.watched.clip(network.raw_start, network.raw_end))
        share = lengths.sum() / ((network.raw_end - network.raw_start) or 1)
        watched = f"{show_length(network.axis, lengths.sum())} in {np.count_nonzero(lengths):,} stretch(es)"
        yield "watched", f"{watched}, {share:.0%} of the window"
    if network.infer_presence:
        yield "presence", "from each node's first event to its last"
    elif risk.entry is not None or risk.exit is not None or risk.away is not None:
        yield "presence", f"as given, with {len(risk.away[0]) if risk.away else 0:,} return(s) after an absence"
