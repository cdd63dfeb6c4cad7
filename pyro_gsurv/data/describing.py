"""What a network holds, in words."""

from typing import TYPE_CHECKING

import numpy as np

from pyro_gsurv.data.times import TimeAxis

if TYPE_CHECKING:
    from pyro_gsurv.data.network import TemporalNetwork

_LENGTHS = {"day": 86_400e9, "hour": 3_600e9, "minute": 60e9, "second": 1e9, "millisecond": 1e6, "microsecond": 1e3}


def show_time(axis: TimeAxis, raw: float) -> str:
    """Write a raw time in full, so that it can be passed back as start= or end=."""
    return str(axis.decode(raw)[0])


def show_length(axis: TimeAxis, raw: float) -> str:
    """Write a raw length in the largest unit that it fills."""
    name = axis.unit_name
    if axis.is_datetime:
        name, size = next((item for item in _LENGTHS.items() if raw >= item[1]), ("nanosecond", 1))
        raw = raw / size
    number = f"{raw:,.0f}" if raw >= 1e4 else f"{raw:.4g}"
    return f"{number} {name}{'s' * (number != '1')}"


def find_holes(network: "TemporalNetwork") -> list[str]:
    """Describe each gap between modelled events that takes up a quarter of the window and is no ordinary pause."""
    axis, time = network.axis, network.time[network.n_past :]
    gaps = np.diff(time.astype(np.float64))
    n_gaps, span = np.count_nonzero(gaps), gaps.sum()
    window = float(network.raw_end) - float(network.raw_start)
    holes = []
    for i in np.flatnonzero(gaps >= window / 4) if n_gaps >= 20 else []:
        rest = span - gaps[gaps >= window / 4].sum()
        # A short log has long gaps by chance, so the rest of the log must lead one to expect 100 events in it.
        by_chance = gaps[i] * n_gaps < 100 * rest
        # Plain numbers are most often seconds. A wrong guess can only spare the user this one remark.
        hours = gaps[i] / (3_600e9 if axis.is_datetime else 3_600)
        night_or_weekend = 4 <= hours <= 5 * 24 and gaps[i] < 20 * rest
        if not (by_chance or night_or_weekend):
            holes.append(
                f"no events between {show_time(axis, time[i])} and {show_time(axis, time[i + 1])} "
                f"({show_length(axis, gaps[i])}, {gaps[i] / window:.0%} of the window), "
                f"with {i + 1:,} before and {len(time) - i - 1:,} after"
            )
    return holes


def describe(network: "TemporalNetwork") -> list[tuple[str, str]]:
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
    return rows + [("hole", hole) for hole in find_holes(network)]
