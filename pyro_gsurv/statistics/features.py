"""What a clock is, and what it can know about the history."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum


class Kind(IntEnum):
    """The statistics of a dyad (source, target). A node clock's node is the source."""

    SOURCE_OUT = 0
    SOURCE_IN = 1
    SOURCE_DEGREE = 2
    TARGET_OUT = 3
    TARGET_IN = 4
    TARGET_DEGREE = 5
    VOLUME = 6
    REVERSE_VOLUME = 7
    COMMON_NEIGHBOURS = 8
    PACE = 9  # the half-life over the gap between the pair's last two timestamps, or 0
    SELF_LOOP = 10  # this and the rest have no half-life
    CONTACTS = 11  # distinct partners of the source so far
    MESSAGE_SIZE = 12  # recipients of the largest message that opened the spell
    LAST_SIZE = 13  # recipients of the source's latest message
    SENT = 14  # whether the source has just sent
    SILENT = 15  # whether the source has had no event
    PRODUCT = 16  # this and the rest are covariates
    SAME = 17
    DIFFERENCE = 18
    RELATION = 19


DECAYED = tuple(kind.name.lower() for kind in Kind if kind < Kind.SELF_LOOP)
RELATIVE = DECAYED[: Kind.COMMON_NEIGHBOURS]
UNDECAYED = tuple(kind.name.lower() for kind in Kind if Kind.SELF_LOOP <= kind < Kind.PRODUCT)


@dataclass(frozen=True)
class Yardstick:
    """Makes a feature relative: its value is multiplied by `typical` over the whole network's decayed volume.

    After `until`, that volume is taken to be `final`, just as a trend stays at its last value.
    """

    typical: float = 1.0
    until: float = math.inf
    final: float = 1.0


@dataclass(frozen=True)
class Feature:
    """A statistic of the history as hazards see it: ``(log1p(min(value, cap)) - center) / scale``.

    `half_life` is in model time. The cap keeps a hazard from feeding itself without bound.
    """

    kind: str
    half_life: float = math.inf
    cap: float = math.inf
    center: float = 0.0
    scale: float = 1.0
    yardstick: Yardstick | None = None

    def __post_init__(self) -> None:
        if self.kind not in DECAYED + UNDECAYED:
            raise ValueError(f"There is no feature {self.kind!r}. Choose from {', '.join(DECAYED + UNDECAYED)}.")
        if not (self.half_life > 0 and self.scale > 0):
            raise ValueError(f"The half-life and scale of feature {self.kind!r} must be positive.")

    @property
    def code(self) -> Kind:
        return Kind[self.kind.upper()]

    @property
    def of_dyad(self) -> bool:
        """Whether it needs a target, so that a node clock cannot use it."""
        return Kind.TARGET_OUT <= self.code <= Kind.SELF_LOOP


def catalogue(half_lives: Mapping[str, float]) -> dict[str, Feature]:
    """Every feature at every half-life, unscaled, named like ``volume_short``."""
    features = {f"{kind}_{name}": Feature(kind, life) for kind in DECAYED for name, life in half_lives.items()}
    return features | {kind: Feature(kind) for kind in UNDECAYED}


class Trigger(IntEnum):
    """The events that open a clock's spells. Any event on the same dyad, pair or node closes them."""

    DYAD = 0  # u→v opens a spell that waits for u→v; v→u does not close it
    FOLLOW_UP = 1  # u→v alone opens a spell that waits for u→v
    REPLY = 2  # v→u opens a spell that waits for u→v
    SENDING = 3
    RECEIVING = 4  # without sending at the same timestamp
    ACTIVITY = 5  # any event of a node; its first spell has always been open


@dataclass(frozen=True)
class Clock:
    """A trigger, with the names of the features and covariates that its spells freeze."""

    trigger: Trigger
    features: tuple[str, ...] = ()

    @property
    def on_nodes(self) -> bool:
        return self.trigger >= Trigger.SENDING


class Pool(IntEnum):
    """The parts of a partner rule, for a node u that picks a partner v.

    A pool's *share* of v is the weight below, over 1 + the sum of such weights for all nodes (u included).
    """

    SENT = 0  # decayed volume u→v
    RECEIVED = 1  # decayed volume v→u
    RECENT = 2  # the decayed weight of the latest event between u and v
    PRESENT = 3  # the decayed weight of v's latest sending, if v is among u's recent contacts
    ACTIVE = 4  # v's decayed out-degree, except for u itself
    POPULAR = 5  # v's decayed in-degree, likewise
    FRIENDS = 6  # paths from u to v through recent contacts
    UNIFORM = 7  # 1 over the number of candidates, with no further division
