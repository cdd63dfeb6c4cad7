"""Learns a design from training data: the unit of time, cut points, half-lives, and the features' caps and scales."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.events import count_before, message_numbers
from pyro_gsurv.data.times import DAY
from pyro_gsurv.design import windows
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.history.history import History
from pyro_gsurv.history.requests import Clock, Request
from pyro_gsurv.kernels.advancing import MIN_TICKS
from pyro_gsurv.models.mark_learning import kinds_of_marks, learn_marks
from pyro_gsurv.models.rhythm import find_cycle
from pyro_gsurv.statistics.covariates import Covariate
from pyro_gsurv.statistics.features import INDICATOR, KINDS, Feature, Traffic, catalogue, relative_catalogue

CAP_QUANTILE = 0.9
DEGREE_CAP_QUANTILE = 0.75  # absolute degrees let the whole network excite itself
SHORT_CAP_QUANTILE = 0.995  # a long conversation or a large message is rare, and what follows one must be learned
CONSTANT = 1e-3  # a logged feature with a smaller range does not vary
RARE = 0.05  # one whose cap leaves it a smaller standard deviation is capped out of existence
MIN_SCALE = 0.1  # so that standardising does not blow a rare feature up
# Features are scaled on this many stretches of this many events, which fixes their quantiles well enough.
STRETCHES, STRETCH_EVENTS = 200, 100
GAP_SAMPLE = 4_000_000  # ends of events, from which the typical gap is taken

# Ties come from the grid unless they are this many times as common as a source's events in neighbouring ticks. Rounding
# logs without broadcasts to minutes, hours or days gave ratios of up to 1.5.
MIN_TIE_RATIO = 2
LONGEST_MESSAGE = DAY / 24  # a longer tick holds a whole sitting, however quiet its neighbours are

MIN_DAYS = 1.25  # for a daily cycle: some hours must come twice, or it is all trend
# A pause is this many typical gaps of a node, and a lapse of a pair. Much later than that, a habit would have brought
# the next event anyway, and a prompt could not be told from it. Neither is longer than this share of the window.
PAUSE_GAPS, LAPSE_GAPS, LONGEST_PROMPT = 0.1, 1.0, 0.05

TREND_PIECES = (3, 24)
EVENTS_PER_PIECE = 200  # which give its level to 7%
MAX_GROWTH = 1.5  # in events or in time, beyond which an update learns its design anew
MAX_PIECES = MAX_GROWTH * TREND_PIECES[1]
MAX_CUTS = 18
CUT_RATIO = 1.8  # between successive cuts, where there are enough events
# These three are just off round numbers, so that on tidy data no edge lands on an event or a gap, where rounding would
# decide its side, and the unit of time would matter.
PLAIN_BINS = 1000.3  # calendar bins in a window without cycles
NEARLY_HALF = 0.4871
NUDGE = 0.0137


def gaps_within(keys: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The positive gaps between successive times of the same key. `time` is sorted."""
    order = np.argsort(keys, kind="stable")
    gaps = np.diff(time[order])[np.diff(keys[order]) == 0]
    return gaps[gaps > 0]


def _timeline(network: TemporalNetwork, unit: float | None, tick: float) -> Timeline:
    origin = network.time[network.n_past].item()
    span = float(network.raw_end - network.raw_start)
    if unit is None:
        # The mean gap between events: base rates are then well below 1, where softplus is close to exp.
        unit = span / len(network) if not tick else tick * (round(span / tick) + 1) / len(network)
    per_tick = len(network) / (round(span / tick) + 1) if tick else 0.0
    # The same grid in another unit must give the very same numbers, so avoid a division that rounds differently.
    line = Timeline(network.axis, origin, unit, per_tick if math.isclose(per_tick * unit, tick) else tick / unit)
    time = line.encode(network.time[network.n_past :])
    width, anchor, day = max(time[-1], span / unit / 2) / PLAIN_BINS, 0.0, 0.0
    if network.axis.is_datetime:
        day = DAY / unit
        local = network.axis.decode(np.array([origin]))[0]
        midnight = -((local.minute * 60 + local.second) * 1e9 + local.microsecond * 1e3) / unit
    elif cycle := find_cycle(np.unique(time), line.tick):
        day, midnight = float(cycle[0]), float(cycle[1] - cycle[0])
    daily = day > 0 and span / unit >= MIN_DAYS * day and tick / unit <= day / 4
    weekly = day > 0 and span / unit >= 7 * day and tick / unit <= 2 * day
    if daily or weekly:
        width, anchor = day / 24, midnight
        line = dataclasses.replace(line, day=0.0 if network.axis.is_datetime else day)
    if line.tick:
        width, anchor = max(1, round(width / line.tick)) * line.tick, (round(anchor / line.tick) - 1) * line.tick
    # Halfway between pieces of equal length and pieces of equal count, so that neither rushes nor lulls go unresolved.
    level = (np.linspace(0, 1, len(time)) + time / (time[-1] or 1.0)) / 2
    pieces = int(np.clip(len(time) // EVENTS_PER_PIECE, *TREND_PIECES))
    cuts = np.interp(np.arange(1, pieces) / pieces, level, time)
    cuts = anchor + np.unique(np.floor((cuts - anchor) / width + NEARLY_HALF)) * width
    cuts = cuts[(cuts > 0) & (cuts < time[-1] - line.slack)]
    return dataclasses.replace(
        line, bin_start=anchor, bin_width=width, trend_cuts=tuple(cuts.tolist()), daily=daily, weekly=weekly
    )


def _cuts(gaps: np.ndarray, span: float, tick: float, n_events: int) -> tuple[float, ...]:
    """Geometric from the short gaps to a third of the window."""
    low = max(float(np.quantile(gaps, 0.05)) * (1 + NUDGE), tick)
    high = max(span / (3 + NUDGE), low)
    informed = max(2, int(1.5 * math.log2(n_events)) - 5)  # 4 for a hundred events, and 14 for ten thousand
    count = min(math.ceil(math.log(high / low) / math.log(CUT_RATIO)) + 1, MAX_CUTS, informed)
    cuts = np.geomspace(low, high, count)
    return tuple(np.unique(np.rint(cuts / tick) * tick if tick else cuts).tolist())


def _traffic(context: Context, half_life: float, time: np.ndarray) -> Traffic:
    """The whole network's decayed volume: typically, and in the trend's last piece."""
    latest = max(context.timeline.trend_cuts, default=context.start)
    scaled = (time - time[0]) * (math.log(2) / half_life)
    volume = np.exp(np.logaddexp.accumulate(scaled) - scaled) * (1 if context.risk.directed else 2)
    return Traffic(np.median(volume[time > context.start]), context.end, np.median(volume[time > latest]))


def _cap_quantile(feature: Feature, context: Context) -> float:
    kind = KINDS[feature.kind]
    if kind.is_heavy_tailed or (kind.is_volume and feature.half_life == context.half_lives["short"]):
        return SHORT_CAP_QUANTILE
    return DEGREE_CAP_QUANTILE if kind.is_degree and feature.relative_to is None else CAP_QUANTILE


def _scaled(context: Context, features: Mapping[str, Feature], log: np.ndarray) -> dict[str, Feature]:
    """Cap and standardise features by their values after training events, in both directions. Drop constant ones."""
    unscaled = tuple(features.values())
    history = History(context, Request((Clock("follow_up", unscaled), Clock("reply", unscaled))))
    firsts = np.linspace(len(context.window.past), len(log), STRETCHES, endpoint=False).astype(int)
    lasts = np.minimum(firsts + STRETCH_EVENTS, len(log)) - 1
    starts, stops = count_before(log, log["time"][firsts]), count_before(log, log["time"][lasts], inclusive=True)
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        history.advance(log, start, restart=False)
        history.advance(log, stop)
    scaled = {}
    for (name, feature), x in zip(features.items(), history.state.spell_x[: history.n_spells, 1:].T, strict=True):
        if KINDS[feature.kind].is_indicator:
            if feature.kind != "self_loop" or context.risk.self_loops:
                scaled[name] = dataclasses.replace(feature, scale=INDICATOR)
        elif np.ptp(x) > CONSTANT:
            cap = np.quantile(x, _cap_quantile(feature, context))
            if np.minimum(x, cap).std() < RARE:
                cap = np.quantile(x[x > x.min() + CONSTANT], 0.5)
            x = np.minimum(x, cap)
            scale = max(x.std(), MIN_SCALE)
            scaled[name] = dataclasses.replace(feature, cap=math.expm1(cap), center=x.mean(), scale=scale)
    return scaled


def _node_gaps(events: np.ndarray) -> np.ndarray:
    """The gaps between a node's events or, if no node has two, between the network's."""
    first = events[: GAP_SAMPLE // 2]
    gaps = gaps_within(np.column_stack([first["source"], first["target"]]).ravel(), np.repeat(first["time"], 2))
    return gaps if len(gaps) else np.diff(np.unique(events["time"]))


def _half_lives(time: np.ndarray, gaps: np.ndarray, span: float, tick: float) -> dict[str, float]:
    # Twice the interquartile range is the window's length if events are spread evenly, and less if most come in a rush.
    busy = max(2 * float(np.subtract(*np.quantile(time, [0.75, 0.25]))), span / 20)
    long = busy / 10
    short = min(max(float(np.median(gaps)), tick), long / 4)
    return {"short": short, "medium": math.sqrt(short * long), "long": long, "lasting": 0.6 * span}


def _typical_gap(keys: np.ndarray, span: float) -> float:
    """The mean gap of the key, a node or a pair, that has the median event."""
    counts = np.unique(keys, return_counts=True)[1]
    return span / float(np.quantile(counts, 0.5, weights=counts, method="inverted_cdf"))


def _pause_and_lapse(events: np.ndarray, context: Context) -> dict[str, float]:
    risk, span = context.risk, float(context.availability.watched_length(context.start, context.end))
    nodes = events["source"] if risk.bipartite else np.r_[events["source"], events["target"]]
    pairs = risk.key(*np.sort([events["source"], events["target"]], 0))
    lengths = {"pause": PAUSE_GAPS * _typical_gap(nodes, span), "lapse": LAPSE_GAPS * _typical_gap(pairs, span)}
    shortest, longest = MIN_TICKS * context.timeline.tick, LONGEST_PROMPT * span
    return {name: max(min(length, longest), shortest) * (1 + NUDGE) for name, length in lengths.items()}


def _ties_by_chance(events: np.ndarray, context: Context, tied_share: float) -> bool:
    """Whether a source's events in one tick are hardly more common than its events to others in the next tick."""
    line = context.timeline
    if not (line.tick and tied_share):
        return False
    if line.axis.is_datetime and round(line.tick * line.unit) > LONGEST_MESSAGE:
        return True
    ticks = np.rint(events["time"] / line.tick)
    order = np.argsort(events["source"], kind="stable")
    events, ticks = events.take(order), ticks[order]
    message = message_numbers(events)
    size = np.bincount(message)
    first = np.cumsum(size) - size
    is_neighbour = (np.diff(events["source"][first]) == 0) & (np.diff(ticks[first]) == 1)
    only_repeats = (size[1:] == 1) & (size[:-1] == 1) & (np.diff(events["target"][first]) == 0)
    is_neighbour &= ~only_repeats
    has_neighbour = np.r_[is_neighbour, False] | np.r_[False, is_neighbour]
    return bool(tied_share < MIN_TIE_RATIO * has_neighbour[message].mean())


def require_whole(network: TemporalNetwork) -> None:
    windows.require_network(network)
    if network.capped:
        raise ValueError(
            "This replicate hit its event cap, so it is not whole. Simulate again with a larger max_events."
        )


def extend(fitted: Context, network: TemporalNetwork) -> tuple[Context, np.ndarray] | None:
    """As `learn`, for a log that has grown, but with the fitted design and more pieces of its trend.

    None if the log has outgrown that design.
    """
    line, design = fitted.timeline, fitted.design
    if len(network) > MAX_GROWTH * design.learned_from or not math.isclose(network.tick, line.tick * line.unit):
        return None
    kinds = kinds_of_marks(network, line)
    if any(getattr(kinds, name) != getattr(design.marks, name) for name in ("types", "lasts", "rest")):
        return None
    context, events = windows.observed(fitted, network)
    has_new_loops = network.risk.self_loops and not fitted.risk.self_loops
    cuts, typical = line.trend_cuts, design.span / (len(line.trend_cuts) + 1)
    latest = max(cuts, default=fitted.start)
    pieces = round((context.end - latest) / typical)
    if has_new_loops or context.end - context.start > MAX_GROWTH * design.span or len(cuts) + pieces > MAX_PIECES:
        return None
    added = line.bins(np.linspace(latest, context.end, max(pieces, 1) + 1)[1:-1]) * line.bin_width + line.bin_start
    line = dataclasses.replace(line, trend_cuts=(*cuts, *np.unique(added[added > latest]).tolist()))
    return context.for_training().replace(timeline=line, max_events=windows.CAP_FACTOR * len(events)), events


def learn(
    network: TemporalNetwork,
    covariates: Sequence[Covariate] = (),
    unit: Any = None,
    half_lives: Mapping[str, Any] | None = None,
    cuts: Sequence[Any] | None = None,
) -> tuple[Context, np.ndarray]:
    """A context for this network, and its modelled events in that context. Lengths are in the user's terms."""
    require_whole(network)
    if len(network) < 2 or network.time[network.n_past] == network.time[-1]:
        raise ValueError(f"The window has {len(network)} event(s) and needs two or more timestamps. Widen it.")
    duration, risk = network.axis.duration, network.risk
    line = _timeline(network, None if unit is None else duration(unit), network.tick)
    columns = [column for covariate in covariates for column in covariate.columns(risk, network.axis)]
    for column in columns:
        column.require_known(network)
    groups = [grouping for covariate in covariates for grouping in covariate.groupings()]
    for names in ([column.name for column in columns], [grouping.name for grouping in groups]):
        if len(set(names)) < len(names):
            raise ValueError(f"Two covariates have the same name: {names}. Rename one.")
    bare = Context(risk, 0.0, timeline=line, covariates=columns, groups=groups)
    context, events = windows.observed(bare.replace(marks=kinds_of_marks(network, line)), network)
    log = np.concatenate([context.window.past, events])
    span, gaps = context.end - context.start, _node_gaps(events)
    watched = float(context.availability.watched_length(context.start, context.end))
    lives = _half_lives(events["time"], gaps, span, line.tick)
    lives |= {name: duration(life) / line.unit for name, life in (half_lives or {}).items()}
    sizes = np.bincount(message_numbers(events)) if risk.directed else np.ones(1)
    tied_share = float(sizes[sizes > 1].sum() / len(events))
    context = context.for_training().replace(
        half_lives=lives,
        cuts=_cuts(gaps, span, line.tick, len(events))
        if cuts is None
        else tuple(duration(c) / line.unit for c in cuts),
        max_events=windows.CAP_FACTOR * len(events),
        marks=learn_marks(context, events, network),
        traffic=len(events) / watched,
        learned_from=len(events),
        event_rate=len(events) / watched / risk.n_dyads,
        new_dyad_rate=len(pd.unique(risk.key(events["source"], events["target"]))) / watched / risk.n_dyads,
        largest_message=int(sizes.max()),
        broadcast_share=tied_share,
        ties_by_chance=_ties_by_chance(events, context, tied_share),
        **_pause_and_lapse(events, context),
    )
    if cuts is not None and len(cuts):  # prompts use all the user's own
        context = context.replace(lapse=context.cuts[-1] * (1 + NUDGE))
    traffic = {name: _traffic(context, life, log["time"]) for name, life in lives.items()}
    features = _scaled(context, catalogue(lives) | relative_catalogue(lives, traffic), log)
    return context.replace(features=features), events
