"""The one place that decides a window, its past and its nodes. Nothing from after a window's end gets into it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.data.doubts import warn
from pyro_gsurv.data.events import make_events
from pyro_gsurv.data.labels import join
from pyro_gsurv.data.times import show_length, show_time
from pyro_gsurv.design.context import Context

CAP_FACTOR = 5  # a replicate with this many times the observed events has run away
# A silence is incredible once it is this share of the training window and lacks this many events: more than a weekend
# of a short log, or than a quiet spell of a sparse one.
LONG_SILENCE, MISSED_EVENTS = 0.05, 150
MAX_CAP = 2**28  # spells are numbered in 32 bits, and an event opens several


def require_network(network: Any) -> None:
    if not isinstance(network, TemporalNetwork):
        raise TypeError(f"Expected a TemporalNetwork, not {type(network).__name__}. See TemporalNetwork.from_frame.")


def require_whole_history(training: TemporalNetwork, history: TemporalNetwork, asked: float = -math.inf) -> None:
    """Rates follow from the history alone, so one that lacks the training events gives rates that are far too low.

    `asked` is the latest raw time that is asked about.
    """
    require_network(history)
    training.axis.matches(history.axis)
    if history is training or not len(training) or history.risk.kind != training.risk.kind:
        return
    begins = min([history.raw_start, *history.time[:1].tolist()])
    if begins > training.time[training.n_past]:
        raise ValueError(
            f"The history begins at {show_time(history.axis, begins)}, and so lacks events of the training log, which "
            f"begins at {training.start}. Pass the whole log as history=, such as fit.network.append(later). If "
            "nothing did happen before it, load it with an earlier start=."
        )
    position = history.risk.positions(training.risk)
    if (position < 0).any():
        refuse_case_twins(training.nodes[position < 0], history.nodes[training.risk.positions(history.risk) < 0])
    until = min(training.raw_end, max(history.raw_end, asked))
    given, fitted = (np.searchsorted(log.time, until, "right") for log in (history, training))
    if given > fitted:  # a fit may leave nodes out, as DyGLib's protocol does
        active = position[np.union1d(training.source, training.target)]
        given = np.count_nonzero(np.isin(history.source[:given], active) & np.isin(history.target[:given], active))
    if given != fitted:  # no error, as a replicate or an edited log can be meant
        warn(
            f"Up to {show_time(training.axis, until)} the history has {given:,} events, and the fit saw {fitted:,}. "
            "Rates follow from the history alone, so it should be the whole log, read with the same options."
        )


def refuse_case_twins(known: pd.Index, unseen: pd.Index) -> None:
    """An unseen label that differs from a known one only in letter case is a misspelling, and no newcomer."""
    texts = [label for label in unseen if isinstance(label, str)]
    spellings = {label.casefold(): label for label in known if isinstance(label, str)} if texts else {}
    for label in texts:
        if label.casefold() in spellings:
            raise ValueError(
                f"The label {label!r} differs only in letter case from the known node {spellings[label.casefold()]!r}. "
                "Spell it the same way. If it is another node, load the history with both in nodes=."
            )


def require_recent(training: TemporalNetwork, raw: np.ndarray) -> None:
    """Without a history nothing is taken to have happened since the training log, which soon becomes incredible."""
    span, silence = float(training.raw_end) - float(training.raw_start), float(raw.max(initial=training.raw_end))
    silence -= float(training.raw_end)
    if silence > LONG_SILENCE * span and silence * len(training) > MISSED_EVENTS * span:
        raise ValueError(
            f"A query is {show_length(training.axis, silence)} after the training log ends. In such a time that log "
            f"has about {silence * len(training) / span:,.0f} events, and without them scores are far too low. So pass "
            "the whole log as history=. If nothing did happen since, pass the training log as history=."
        )


def resolve(
    fitted: Context, start: float, end: float, history: TemporalNetwork | None, seen: int, *more: RiskSet
) -> Context:
    """The fitted design, for the raw timestamps from `start` to `end` that follow the first `seen` events of `history`.

    The nodes are the fitted ones, then those of the `more` risk sets, then those that the history had shown by then.
    """
    line, risk = fitted.timeline, fitted.risk
    for other in more:
        risk = risk.extend(other)
    if history is not None:
        line.axis.matches(history.axis)
        risk = risk.extend(_known_nodes(fitted, history, seen, end)[0])
    past = make_events() if history is None else fitted.replace(risk=risk).events_of(history, seen)
    low, high = map(float, line.interval(line.encode(start), line.encode(end)))
    low = max([low, *past["time"][-1:].tolist()])
    return fitted.replace(risk=risk, start=low, end=max(high, low), past=past)


def _known_nodes(fitted: Context, network: TemporalNetwork, seen: int, end: float) -> tuple[RiskSet, np.ndarray]:
    """The nodes that are fitted, declared to enter by `end`, or in the first `seen` events, and since when.

    They come in the order in which they became known. The times are in model time.
    """
    risk, line = network.risk, fitted.timeline
    if risk.kind != fitted.risk.kind:
        fitted.risk.extend(risk)  # raises, and names both kinds
    since = np.full(len(risk), np.inf)
    new = np.ones(0, bool) if risk is fitted.risk else fitted.risk.positions(risk) < 0
    if not new.any():
        return risk, -since
    times = line.encode(network.time[:seen])
    for nodes in (network.source[:seen], network.target[:seen]):
        np.minimum.at(since, nodes, times)
    declared = np.ones(len(risk), bool) if network.declared is None else network.declared.copy()
    if risk.entry is not None:
        declared &= risk.entry <= end
    since[declared] = Context(risk, 0.0, timeline=line).availability.presence[declared, 0]
    since[~new] = -np.inf
    order = np.argsort(since, kind="stable")[: np.count_nonzero(since < np.inf)]
    return risk.take(order)[0], since[order]


def observed(
    fitted: Context, network: TemporalNetwork, history: TemporalNetwork | None = None
) -> tuple[Context, np.ndarray]:
    """The context of a network's window, and its events there. The past is the network's own, or else `history`'s."""
    require_network(network)
    fitted.timeline.axis.matches(network.axis)
    if history is None or history is network:
        history, seen = network, network.n_past
    else:
        require_network(history)
        fitted.timeline.axis.matches(history.axis)
        latest = network.time[network.n_past - 1] if network.n_past else -np.inf
        if latest > history.raw_end:
            raise ValueError(
                "The history ends before events that this network carries as its past. "
                "Pass the whole log as history=, or leave it out."
            )
        seen = int(np.searchsorted(history.time, network.raw_start, "right" if latest == network.raw_start else "left"))
    own = _known_nodes(fitted, network, len(network.time), network.raw_end)[0]
    context = resolve(fitted, network.raw_start, network.raw_end, history, seen, own)
    events = context.events_of(network)[network.n_past :]
    if len(events) and not context.timeline.tick and events["time"][-1] > context.end:
        context = context.replace(end=events["time"][-1])  # nanoseconds that were nudged apart
    return context, events


def simulated(fitted: Context, history: TemporalNetwork | None, start: Any, end: Any) -> Context:
    """The context of a simulation: of the training window, or from `start` or the history's end. Times are raw."""
    line = fitted.timeline
    if history is not None:
        require_network(history)
        if end is None:
            raise ValueError("To continue a history, say until when with end=.")
    if start is not None:
        seen = 0 if history is None else int(np.searchsorted(history.time, start))
        context = resolve(fitted, start, line.decode(fitted.end).item() if end is None else end, history, seen)
    elif history is not None:
        context = resolve(fitted, history.raw_end, end, history, len(history.time))
        # The history's last instant was observed, even if nothing happened in it.
        context = context.replace(start=float(np.clip(line.close(history.raw_end), context.start, context.end)))
    else:
        context = fitted.replace(end=fitted.end if end is None else max(fitted.start, line.close(end)))
    if context.end <= context.start:
        raise ValueError(
            "There is no time to simulate in. Give an end= after the start, or after the end of the history."
        )
    _require_somebody(context)
    longer = max(1.0, (context.end - context.start) / fitted.design.span)
    return context.replace(max_events=math.ceil(fitted.max_events * longer))


def _require_somebody(context: Context) -> None:
    """Otherwise a simulation would be empty, or have events at times that nobody would have watched."""
    line, risk, available = context.timeline, context.risk, context.availability
    if risk.watched is not None and context.end > available.last_watched + line.slack:
        raise ValueError(
            f"The last watched stretch ends at {show_time(line.axis, risk.watched[-1, 1])}, so it is unknown when "
            "later events would be seen. List the stretches to come in observed= too, and the log's own end as end=."
        )
    acting = available.acting(0)
    if not ((acting.low < context.end) & (acting.high > context.start)).any():
        raise ValueError(
            "No two nodes are present in that time, so nothing can happen. With presence='first_last' all have left by "
            "the log's end. Give presence= a table, in which those who stay have a blank exit."
        )


def capped(context: Context, max_events: int | None) -> Context:
    """The context with the user's cap on a simulation's events, if there is one."""
    cap = context.max_events if max_events is None else max_events
    if not isinstance(cap, int | np.integer) or not 0 < cap < MAX_CAP:
        raise ValueError(f"The cap must be a whole number from 1 to {MAX_CAP:,}, not {cap!r}. Set max_events=.")
    return context.replace(max_events=int(cap))


def scored(
    fitted: Context, history: TemporalNetwork, end: float, sources: Any, targets: Any
) -> tuple[Context, np.ndarray]:
    """The context of queries on these nodes up to the raw time `end`, and the history's events until then.

    A node of the history is a candidate for a partner once it is known. Other nodes can be scored, but never are.
    """
    require_network(history)
    fitted.timeline.axis.matches(history.axis)
    seen = int(np.searchsorted(history.time, end))
    known, since = _known_nodes(fitted, history, seen, end)
    # The history's own word on who is at risk also holds for nodes that are asked about before they are known.
    asked = np.r_[history.risk.locate(sources, 0), history.risk.locate(targets, 1)]
    later = history.risk.take(np.union1d(history.risk.positions(known), asked[asked >= 0]))[0]
    context = resolve(fitted, min(history.raw_start, end), end, history, min(history.n_past, seen), known, later)
    risk = context.risk.with_nodes(sources, 0).with_nodes(targets, 1)
    refuse_case_twins(join(fitted.risk.labels, history.nodes), risk.labels[len(context.risk) :])
    joined = np.full(len(risk), np.inf)
    joined[risk.positions(known)] = since
    context = context.replace(risk=risk, joined=joined)
    return context, context.events_of(history, seen)
