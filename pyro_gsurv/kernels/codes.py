"""The numbers by which kernels know the built-in parts. They are compared for equality alone, and never saved."""

from __future__ import annotations

from enum import IntEnum, auto

import numpy as np

OUT, IN, DEGREE, LATEST = range(4)
"""A node's decayed sums: of events sent, received, either, and of each pair's latest event. Also its latest times."""


class Code(IntEnum):
    """The statistics. `statistics/` says what each is."""

    IN_PYTHON = auto()
    DEGREE = auto()
    VOLUME = auto()
    REVERSE_VOLUME = auto()
    COMMON_NEIGHBOURS = auto()
    PACE = auto()
    SELF_LOOP = auto()
    CONTACTS = auto()
    MESSAGE_SIZE = auto()
    LAST_SIZE = auto()
    SENT = auto()
    SILENT = auto()
    PRODUCT = auto()
    SAME = auto()
    DIFFERENCE = auto()
    RELATION = auto()


class Trigger(IntEnum):
    """The events that open a clock's spells. Any event on the same dyad, pair or node closes them."""

    DYAD = auto()  # u→v opens a spell that waits for u→v; v→u does not close it
    FOLLOW_UP = auto()  # u→v alone opens a spell that waits for u→v
    REPLY = auto()  # v→u opens a spell that waits for u→v
    SENDING = auto()
    RECEIVING = auto()  # without sending at the same timestamp
    ACTIVITY = auto()  # any event of a node; its first spell has always been open


class Pool(IntEnum):
    """The parts of a partner rule, for a node u that picks a partner v.

    A pool's *share* of v is the weight below, over 1 + the sum of such weights for all nodes (u included).
    """

    SENT = auto()  # decayed volume u→v
    RECEIVED = auto()  # decayed volume v→u
    RECENT = auto()  # the decayed weight of the latest event between u and v
    PRESENT = auto()  # the decayed weight of v's latest sending, if v is among u's recent contacts
    ACTIVE = auto()  # v's decayed out-degree, except for u itself
    POPULAR = auto()  # v's decayed in-degree, likewise
    FRIENDS = auto()  # paths from u to v through recent contacts
    UNIFORM = auto()  # 1 over the number of candidates, with no further division


CLOCK = np.dtype([("trigger", np.int64), ("features", np.int64), ("on_nodes", np.bool_)], align=True)
STATISTIC = np.dtype(
    [
        ("code", np.int64),
        ("column", np.int64),  # the position of its half-life or its covariate
        ("way", np.int64),
        ("cap", np.float64),
        ("center", np.float64),
        ("scale", np.float64),
        ("typical", np.float64),  # this and the next two are a relative feature's `Traffic`, and otherwise 0
        ("until", np.float64),
        ("final", np.float64),
        ("of_target", np.bool_),
        ("is_covariate", np.bool_),
    ],
    align=True,
)
