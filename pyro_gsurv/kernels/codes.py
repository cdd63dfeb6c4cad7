"""The numbers by which kernels know the built-in parts. They are compared for equality alone, and never saved."""

from __future__ import annotations

from enum import IntEnum, auto

import numpy as np

WAYS = OUT, IN, DEGREE, LATEST, OPENED, APPROACHED, SITTINGS = range(7)
"""A node's decayed sums: of events sent, received, either, of each pair's latest event, of openings sent and
received, and of sittings. The first three also index its latest times."""
BEFORE_OUT, BUSY, LONGEST = range(3, 6)
"""More of a node's times: when it sent before its latest, until when some dyad of its is busy, and the longest that one
has been."""
ALL_TYPES = -1  # as a set, with a bit for each

ANY = -1
"""In place of a source or a target: every one."""

FOLLOW_UPS, REPLIES, EVENTS, LENGTHS, LAST_LENGTH, BY_TYPE = range(6)
"""A dyad's record: its quick follow-ups, its quick replies, all its events, how long those lasted, and how long the
last did. Its number of events of each type follows, from `BY_TYPE` on."""


class Code(IntEnum):
    """The statistics. `statistics/` says what each is."""

    IN_PYTHON = auto()
    DEGREE = auto()
    VOLUME = auto()
    REVERSE_VOLUME = auto()
    COMMON_NEIGHBOURS = auto()
    PACE = auto()
    RECORD = auto()
    SELF_LOOP = auto()
    CONTACTS = auto()
    MESSAGE_SIZE = auto()
    LAST_SIZE = auto()
    SENT = auto()
    SILENT = auto()
    PAIR_TYPE = auto()
    NODE_TYPE = auto()
    LENGTHS = auto()
    LAST_LENGTH = auto()
    TYPE_RECORD = auto()
    PRODUCT = auto()
    SAME = auto()
    DIFFERENCE = auto()
    RELATION = auto()
    NETWORK = auto()


class Trigger(IntEnum):
    """The events that open a clock's spells. Any event on the same dyad, pair or node closes them."""

    DYAD = auto()  # u→v opens a spell that waits for u→v; v→u does not close it
    FOLLOW_UP = auto()  # u→v alone opens a spell that waits for u→v
    REPLY = auto()  # v→u opens a spell that waits for u→v
    SENDING = auto()
    RECEIVING = auto()  # without sending at the same timestamp
    OPENING = auto()  # a node's event to a new or lapsed partner. Only the next such event closes it.
    BROADCASTING = auto()  # a node's message to several. Likewise.
    ACTIVITY = auto()  # any event of a node; its first spell has always been open


class Pool(IntEnum):
    """The parts of a partner rule, for a node u that picks a partner v.

    A pool's *share* of v is the weight below, over 1 + the sum of such weights for all nodes (u included).
    In a pool that is *counted*, it is the weight itself.
    """

    SENT = auto()  # decayed volume u→v
    RECEIVED = auto()  # decayed volume v→u
    OPENED = auto()  # decayed openings u→v
    APPROACHED = auto()  # decayed openings v→u
    RECENT = auto()  # the decayed weight of the latest event between u and v
    PRESENT = auto()  # the decayed weight of v's latest sending, if v is among u's recent contacts
    ACTIVE = auto()  # v's decayed out-degree, except for u itself
    POPULAR = auto()  # v's decayed in-degree, likewise
    FRIENDS = auto()  # paths from u to v through recent contacts
    UNIFORM = auto()  # 1 over the number of candidates, with no further division
    BASE = auto()  # the habit term's base rate u→v over its sum, which the history does not know


CLOCK = np.dtype(
    [
        ("trigger", np.int64),
        ("features", np.int64),
        ("expiry", np.int64),  # the half-life by which its spells expire, or -1
        ("sees", np.int64),  # a set of types
        ("on_nodes", np.bool_),
    ],
    align=True,
)
CHANGE = np.dtype(
    [
        ("time", np.float64),  # the value holds after it
        ("column", np.int64),  # the covariate's position
        ("source", np.int64),  # either may be ANY
        ("target", np.int64),
        ("value", np.float64),
    ],
    align=True,
)
STATISTIC = np.dtype(
    [
        ("code", np.int64),
        ("column", np.int64),  # the position of its half-life or its covariate
        ("way", np.int64),
        ("types", np.int64),
        ("cap", np.float64),
        ("center", np.float64),
        ("scale", np.float64),
        ("typical", np.float64),  # this and the next three are a relative feature's `Traffic`, and otherwise 0
        ("until", np.float64),
        ("final", np.float64),
        ("power", np.float64),
        ("of_target", np.bool_),
        ("is_covariate", np.bool_),
    ],
    align=True,
)
