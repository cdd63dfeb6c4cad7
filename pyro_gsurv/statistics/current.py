"""The statistics of the network as it is now, which formulas name."""

from __future__ import annotations

import math
from typing import NamedTuple

from pyro_gsurv.kernels.codes import ALL_TYPES
from pyro_gsurv.kernels.current.codes import BOTH_ENDS, EITHER, FIRST, IN, OTHERS, OUT, SOURCE, TARGET, A, B, Reads

ALL = ("directed", "undirected", "bipartite")
ORIENTED, ONE_MODE, DIRECTED = ("directed", "bipartite"), ("directed", "undirected"), ("directed",)


class Kind(NamedTuple):
    """What a statistic reads, and in which kinds of network it exists."""

    code: Reads
    way: int = OUT
    second_way: int = OUT
    networks: tuple[str, ...] = ALL
    counts: str | None = None  # its default, if it counts at all
    end: int | None = None  # for a statistic of nodes: where a dyad reads it by default


KINDS = {
    "inertia": Kind(Reads.DYAD, OUT, counts="events"),
    "reciprocity": Kind(Reads.DYAD, IN, networks=DIRECTED, counts="events"),
    "out_degree": Kind(Reads.DEGREE, OUT, networks=ORIENTED, counts="events", end=SOURCE),
    "in_degree": Kind(Reads.DEGREE, IN, networks=ORIENTED, counts="events", end=TARGET),
    "degree": Kind(Reads.DEGREE, EITHER, counts="events", end=BOTH_ENDS),
    "transitivity": Kind(Reads.TWO_PATHS, OUT, OUT, ONE_MODE, "partners"),
    "cycle": Kind(Reads.TWO_PATHS, IN, IN, DIRECTED, "partners"),
    "shared_targets": Kind(Reads.TWO_PATHS, OUT, IN, DIRECTED, "partners"),
    "shared_sources": Kind(Reads.TWO_PATHS, IN, OUT, DIRECTED, "partners"),
    "four_cycles": Kind(Reads.FOUR_CYCLES, networks=("bipartite",), counts="partners"),
    "events": Kind(Reads.EVENTS, counts="events"),
    "self_loop": Kind(Reads.SELF_LOOP, networks=ONE_MODE),
    "recency": Kind(Reads.RECENCY, OUT),
    "reverse_recency": Kind(Reads.RECENCY, IN, networks=DIRECTED),
    "sending_recency": Kind(Reads.NODE_RECENCY, OUT, networks=ORIENTED, end=SOURCE),
    "receiving_recency": Kind(Reads.NODE_RECENCY, IN, networks=ORIENTED, end=TARGET),
    "node_recency": Kind(Reads.NODE_RECENCY, EITHER, end=BOTH_ENDS),
    "newness": Kind(Reads.NODE_RECENCY, FIRST, end=BOTH_ENDS),
    "sending_rank": Kind(Reads.RANK, OUT),
    "receiving_rank": Kind(Reads.RANK, IN, networks=DIRECTED),
    "ab_ab": Kind(Reads.SHIFT, A, B, ORIENTED),
    "ab_ay": Kind(Reads.SHIFT, A, OTHERS, ORIENTED),
    "ab_ba": Kind(Reads.SHIFT, B, A, DIRECTED),
    "ab_by": Kind(Reads.SHIFT, B, OTHERS, DIRECTED),
    "ab_xa": Kind(Reads.SHIFT, OTHERS, A, DIRECTED),
    "ab_xb": Kind(Reads.SHIFT, OTHERS, B, ORIENTED),
    "ab_xy": Kind(Reads.SHIFT, OTHERS, OTHERS, ORIENTED),
}
RECENCIES = (Reads.RECENCY, Reads.NODE_RECENCY)


class Layer(NamedTuple):
    """How much each earlier event weighs, or which relation stands in for the events. Lengths are in model time."""

    half_life: float = math.inf
    window: float = math.inf
    counts_partners: bool = False
    relation: str | None = None
    types: int = ALL_TYPES
    counts_weights: bool = False


class Current(NamedTuple):
    """One of the `KINDS` on a layer. A recency without a layer is the time since its event."""

    name: str
    layer: Layer | None
    end: int = SOURCE

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def half_life(self) -> float:
        return math.inf if self.layer is None else self.layer.half_life

    @property
    def ends(self) -> set[int]:
        """The ends of a dyad that it depends on."""
        if self.kind.code == Reads.EVENTS:
            return set()
        return {SOURCE, TARGET} if self.kind.end is None or self.end == BOTH_ENDS else {self.end}
