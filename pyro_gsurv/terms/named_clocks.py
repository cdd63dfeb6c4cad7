"""The clocks that programs are written with. Each gives a list of terms, one per hazard."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from pyro_gsurv.terms.calendar import Calendar
from pyro_gsurv.terms.choices import Choice, PartnerRule
from pyro_gsurv.terms.clocks import ClockTerm
from pyro_gsurv.terms.hazards import Hazard


def DyadClock(
    hazard: Hazard,
    features: Sequence[Any] = (),
    *,
    calendar: Calendar | None = None,
    frailty: Any = None,
    replace: bool = False,
    name: str = "repeat",
    sees: Any = None,
    produces: Any = None,
) -> list[ClockTerm]:
    """The paper's term: u→v restarts the wait for another u→v.

    `features` are statistics, or names of the context's features and covariates. `frailty` is added to the log hazard:
    one value per node, read at the source (the mean of both ends if undirected). The hazard adds to the base rates, or
    with `replace` takes their place once the dyad has had an event.

    On every clock, `sees` lists the types of the events that restart it, and `produces` is the type of its own.
    """
    return [
        ClockTerm(name, "dyad", hazard, features, calendar, frailty, replaces=replace, sees=sees, produces=produces)
    ]


def PairClock(
    follow_up: Hazard | None = None,
    reply: Hazard | None = None,
    features: Sequence[Any] = (),
    *,
    calendar: Calendar | None = None,
    frailty: Any = None,
    target_frailty: Any = None,
    expiry: float | None = None,
    sees: Any = None,
    produces: Any = None,
) -> list[ClockTerm]:
    """An event either way restarts two competing waits: for a follow-up in the same direction, and for a reply.

    Features and frailties describe the dyad that the hazard would produce, and `target_frailty` is read at its target.
    After events both ways at once, both directions are replies. With `expiry`, a half-life in model time, a wait also
    ends after 0.3 of the mean gap between the pair's conversations, as counted at that half-life.
    """
    hazards = {"follow-up": ("follow_up", follow_up), "reply": ("reply", reply)}
    options = {"target_frailty": target_frailty, "expiry": expiry, "sees": sees, "produces": produces}
    return [
        ClockTerm(name, trigger, hazard, features, calendar, frailty, **options)
        for name, (trigger, hazard) in hazards.items()
        if hazard is not None
    ]


def _node_clock(
    role: int,
    after_sending: Hazard | None = None,
    after_receiving: Hazard | None = None,
    features: Sequence[Any] = (),
    *,
    after_opening: Hazard | None = None,
    partners: Choice | Sequence[Choice] | None = None,
    calendar: Calendar | None = None,
    frailty: Any = None,
    sees: Any = None,
    produces: Any = None,
) -> list[ClockTerm]:
    """Any event of a node restarts the wait until it sends (`SenderClock`) or receives (`ReceiverClock`).

    The other end comes from `partners`: one choice, or one for each hazard, by default uniform. Features and frailty
    describe the clock's node. Sending and receiving at once counts as sending, and so does every undirected event.

    `after_opening` has a wait of its own, which restarts only when the node contacts a partner after a pause. So its
    firings form a single chain, which answers cannot feed.
    """
    hazards = {"sending": after_sending, "receiving": after_receiving, "opening": after_opening}
    given = {trigger: hazard for trigger, hazard in hazards.items() if hazard is not None}
    rules = partners if isinstance(partners, Sequence) else [partners or PartnerRule()] * len(given)
    if len(rules) != len(given):
        raise ValueError(
            f"There are {len(given)} hazards but {len(rules)} partner rules. Give one rule, or one for each."
        )
    terms = []
    for (trigger, hazard), rule in zip(given.items(), rules, strict=True):
        name = f"{('sender', 'receiver')[role]} after {trigger}"
        terms.append(
            ClockTerm(name, trigger, hazard, features, calendar, frailty, rule, role, sees=sees, produces=produces)
        )
    return terms


SenderClock, ReceiverClock = partial(_node_clock, 0), partial(_node_clock, 1)
SenderClock.__doc__ = ReceiverClock.__doc__ = _node_clock.__doc__
