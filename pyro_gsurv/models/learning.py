"""Takes a context from training data: the unit of time, cut points, half-lives, and the features' caps and scales."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.history.replay import History, Request
from pyro_gsurv.history.views import message_numbers
from pyro_gsurv.statistics.covariates import Covariate
from pyro_gsurv.statistics.features import RELATIVE, Clock, Feature, Trigger, Yardstick, catalogue

CAP_QUANTILE = 0.9
DEGREE_CAP_QUANTILE = 0.75  # absolute degrees let the whole network excite itself
SHORT_CAP_QUANTILE = 0.995  # a long conversation is rare, and what follows one must be learned
CAP_FACTOR = 5
TREND_PIECES = 24
SAMPLED_EVENTS = 20_000
DAY = 86_400e9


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
    daily = network.axis.is_datetime and span >= 2 * DAY and tick <= DAY / 4
    weekly = network.axis.is_datetime and span >= 7 * DAY and tick <= 2 * DAY
    time = line.encode(network.time[network.n_past :])
    width, anchor = max(time[-1], span / unit / 2) / 1000.3, 0.0
    if daily or weekly:
        local = network.axis.decode(np.array([origin]))[0]
        width, anchor = DAY / 24 / unit, -((local.minute * 60 + local.second) * 1e9 + local.microsecond * 1e3) / unit
    if line.tick:
        width, anchor = max(1, round(width / line.tick)) * line.tick, (round(anchor / line.tick) - 1) * line.tick
    # Halfway between pieces of equal length and pieces of equal count, so that neither rushes nor lulls go unresolved.
    level = (np.linspace(0, 1, len(time)) + time / (time[-1] or 1.0)) / 2
    pieces = int(np.clip(len(time) // 200, 3, TREND_PIECES))
    cuts = np.interp(np.arange(1, pieces) / pieces, level, time)
    cuts = anchor + np.unique(np.floor((cuts - anchor) / width + 0.4871)) * width
    cuts = cuts[(cuts > 0) & (cuts < time[-1] - line.slack)]
    return dataclasses.replace(
        line, bin_start=anchor, bin_width=width, trend_cuts=tuple(cuts.tolist()), daily=daily, weekly=weekly
    )


def _cuts(gaps: np.ndarray, span: float, tick: float, n_events: int) -> tuple[float, ...]:
    """Geometric from the short gaps to a third of the window. Odd factors keep a cut from landing on a gap."""
    low = max(float(np.quantile(gaps, 0.05)) * 1.0137, tick)
    high = max(span / 3.0137, low)
    count = min(math.ceil(math.log(high / low) / math.log(1.8)) + 1, 18, max(2, int(1.5 * math.log2(n_events)) - 5))
    cuts = np.geomspace(low, high, count)
    return tuple(np.unique(np.rint(cuts / tick) * tick if tick else cuts).tolist())


def _relative(context: Context, time: np.ndarray) -> dict[str, Feature]:
    """Degrees and volumes as shares of the network's traffic, named like ``relative_source_out_long``."""
    features: dict[str, Feature] = {}
    latest = max(context.timeline.trend_cuts, default=context.start)
    for name, life in context.half_lives.items():
        scaled = (time - time[0]) * (math.log(2) / life)
        volume = np.exp(np.logaddexp.accumulate(scaled) - scaled) * (1 if context.risk.directed else 2)
        yardstick = Yardstick(np.median(volume[time > context.start]), context.end, np.median(volume[time > latest]))
        features |= {f"relative_{kind}_{name}": Feature(kind, life, yardstick=yardstick) for kind in RELATIVE}
    return features


def _cap_quantile(name: str) -> float:
    if name.endswith("volume_short"):
        return SHORT_CAP_QUANTILE
    return DEGREE_CAP_QUANTILE if name.startswith(("source", "target")) else CAP_QUANTILE


def _scaled(context: Context, features: Mapping[str, Feature], events: np.ndarray) -> dict[str, Feature]:
    """Cap and standardise features by their values after training events, in both directions. Drop constant ones."""
    names = tuple(features)
    clocks = (Clock(Trigger.FOLLOW_UP, names), Clock(Trigger.REPLY, names))
    history = History(context.replace(features=features), Request(clocks))
    time = events[:, 2]
    for first in np.linspace(len(context.past), len(events), 200, endpoint=False).astype(int):
        last = min(first + max(SAMPLED_EVENTS // 200, 1), len(events)) - 1
        history.advance(events, int(np.searchsorted(time, time[first])), restart=False)
        history.advance(events, int(np.searchsorted(time, time[last], side="right")))
    scaled = {}
    for (name, feature), x in zip(features.items(), history.state.spell_x[: history.n_spells, 1:].T, strict=True):
        if feature.kind in ("sent", "silent") or (feature.kind == "self_loop" and context.risk.self_loops):
            scaled[name] = dataclasses.replace(feature, scale=math.log(2))  # 0 or 1
        elif feature.kind != "self_loop" and np.ptp(x) > 1e-3:
            cap = np.quantile(x, _cap_quantile(name))
            if np.minimum(x, cap).std() < 0.05:  # a rare feature would be capped out of existence
                cap = np.quantile(x[x > x.min() + 1e-3], 0.5)
            x = np.minimum(x, cap)
            scaled[name] = dataclasses.replace(feature, cap=math.expm1(cap), center=x.mean(), scale=max(x.std(), 0.1))
    return scaled


def context_of(
    network: TemporalNetwork,
    covariates: Sequence[Covariate] = (),
    unit: Any = None,
    half_lives: Mapping[str, Any] | None = None,
    cuts: Sequence[Any] | None = None,
) -> tuple[Context, np.ndarray]:
    """A context for this network, and its modelled events in that context. Lengths are in the user's terms."""
    if not isinstance(network, TemporalNetwork):
        raise TypeError(f"Expected a TemporalNetwork, not {type(network).__name__}. See TemporalNetwork.from_frame.")
    if network.capped:
        raise ValueError(
            "This replicate hit its event cap, so it is not whole. Simulate again with a larger max_events."
        )
    if len(network) < 2 or network.time[network.n_past] == network.time[-1]:
        raise ValueError(f"The window has {len(network)} event(s) and needs two or more timestamps. Widen it.")
    duration, risk = network.axis.duration, network.risk
    line = _timeline(network, None if unit is None else duration(unit), network.tick)
    columns = tuple(column for covariate in covariates for column in covariate.columns(risk))
    if pd.Index([column.name for column in columns]).has_duplicates:
        raise ValueError(f"Two covariates have the same name: {[column.name for column in columns]}. Rename one.")
    context, own = Context(risk, 0.0, timeline=line, covariates=columns).observing(network)
    events, span = np.concatenate([context.past, own]), context.end - context.start
    u, v, time = own[:, 0].astype(np.int64), own[:, 1].astype(np.int64), own[:, 2]
    gaps = gaps_within(np.column_stack([u, v]).ravel()[:4_000_000], np.repeat(time, 2)[:4_000_000])
    gaps = gaps if len(gaps) else np.diff(np.unique(time))
    # Twice the interquartile range is the window's length if events are spread evenly, and less if most come in a rush.
    busy = max(2 * float(np.subtract(*np.quantile(time, [0.75, 0.25]))), span / 20)
    short, long = min(max(float(np.median(gaps)), line.tick), busy / 40), busy / 10
    lives = {"short": short, "medium": math.sqrt(short * long), "long": long, "lasting": 0.6 * span}
    sizes = np.bincount(message_numbers(u, time)) if risk.directed else np.ones(1)
    context = context.replace(
        half_lives=lives | {name: duration(life) / line.unit for name, life in (half_lives or {}).items()},
        cuts=_cuts(gaps, span, line.tick, len(own)) if cuts is None else tuple(duration(c) / line.unit for c in cuts),
        max_events=CAP_FACTOR * len(own),
        event_rate=len(own) / span / risk.n_dyads,
        new_dyad_rate=len(pd.unique(u * len(risk) + v)) / span / risk.n_dyads,
        largest_message=int(sizes.max()),
        broadcast_share=float(sizes[sizes > 1].sum() / len(own)),
    )
    return context.replace(
        features=_scaled(context, catalogue(context.half_lives) | _relative(context, events[:, 2]), events)
    ), own
