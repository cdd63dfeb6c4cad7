"""The numbers and records by which kernels know current statistics and formulas. They are never saved."""

from __future__ import annotations

from enum import IntEnum, auto

import numpy as np

OUT, IN, EITHER, FIRST = range(4)
"""Which way events run, seen from a node or a dyad's source. `FIRST` stands for a node's first event."""

SOURCE, TARGET, BOTH_ENDS = range(3)
"""The node that a statistic of nodes is read at. The values at both ends are added."""

A, B, OTHERS = range(3)
"""The roles in a participation shift after the event a→b."""

ELAPSED = -1
"""In place of a layer: a recency is the time since its event."""


class Reads(IntEnum):
    """The statistics. `statistics/current.py` says what each is."""

    DYAD = auto()
    RECENCY = auto()
    RANK = auto()
    TWO_PATHS = auto()  # `way` leads from the source to the third node, and `second_way` on to the target
    FOUR_CYCLES = auto()
    SHIFT = auto()  # `way` and `second_way` are the roles of the source and the target
    DEGREE = auto()
    NODE_RECENCY = auto()
    EVENTS = auto()
    SELF_LOOP = auto()
    COVARIATE = auto()  # `way` is its `Code`, and `second_way` its position


class Op(IntEnum):
    """The steps of a stack machine."""

    READ = auto()
    CONSTANT = auto()
    STORE = auto()
    LOG = auto()
    LOG1P = auto()
    SQRT = auto()
    EXP = auto()
    ABS = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    MIN = auto()
    MAX = auto()
    LESS = auto()
    AT_MOST = auto()
    EQUAL = auto()


LAYER = np.dtype(
    [
        ("decay", np.float64),
        ("window", np.float64),  # an event counts for this long, inclusive
        ("relation", np.int64),  # the covariate that it follows, or -1 for the events
        ("types", np.int64),  # the set of those that it sees
        ("counts_partners", np.bool_),
        ("counts_weights", np.bool_),
    ],
    align=True,
)
"""A weighted graph. With `counts_partners` only a dyad's latest event counts, or 1 for any value of a relation."""

READING = np.dtype(
    [("code", np.int64), ("layer", np.int64), ("way", np.int64), ("second_way", np.int64), ("end", np.int64)],
    align=True,
)
STEP = np.dtype(
    [("op", np.int64), ("operands", np.int64), ("index", np.int64), ("constant", np.float64)],
    align=True,
)
