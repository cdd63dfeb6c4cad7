"""The built-in statistics of the history."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pyro_gsurv.kernels.codes import DEGREE, FOLLOW_UPS, IN, OUT, REPLIES, SITTINGS, Code
from pyro_gsurv.parts import as_constants
from pyro_gsurv.statistics.statistic import Statistic, Sum, as_types

INDICATOR = math.log(2)  # the scale at which a feature that is 0 or 1 stays so


class Kind(NamedTuple):
    """What a feature counts. A node clock's node is the source."""

    label: str
    code: Code
    way: int = OUT
    of_target: bool = False
    of_dyad: bool = False
    decays: bool = False
    is_degree: bool = False
    is_volume: bool = False
    is_indicator: bool = False
    is_heavy_tailed: bool = False
    of_marks: bool = False  # whether it says nothing without types or durations


def _degree(label: str, way: int, of_target: bool) -> Kind:
    return Kind(label, Code.DEGREE, way, of_target, of_dyad=of_target, decays=True, is_degree=True)


def _after(label: str, code: Code, way: int) -> Kind:
    return Kind(label, code, way, of_dyad=code == Code.PAIR_TYPE, decays=True, is_indicator=True, of_marks=True)


def _type_record(label: str, way: int) -> Kind:
    return Kind(label, Code.TYPE_RECORD, way, of_dyad=True, of_marks=True)


KINDS = {
    "source_out": _degree("sent by source", OUT, of_target=False),
    "source_in": _degree("received by source", IN, of_target=False),
    "source_degree": _degree("source's activity", DEGREE, of_target=False),
    "target_out": _degree("sent by target", OUT, of_target=True),
    "target_in": _degree("received by target", IN, of_target=True),
    "target_degree": _degree("target's activity", DEGREE, of_target=True),
    "sittings": Kind("source's sittings", Code.DEGREE, SITTINGS, decays=True),
    "volume": Kind("pair's events", Code.VOLUME, of_dyad=True, decays=True, is_volume=True),
    "reverse_volume": Kind("reverse events", Code.REVERSE_VOLUME, of_dyad=True, decays=True, is_volume=True),
    "common_neighbours": Kind("common neighbours", Code.COMMON_NEIGHBOURS, of_dyad=True, decays=True),
    "pace": Kind("pace of pair's last two events", Code.PACE, of_dyad=True, decays=True),
    "follow_up_record": Kind(
        "pair's record of following up", Code.RECORD, FOLLOW_UPS, of_dyad=True, is_heavy_tailed=True
    ),
    "reply_record": Kind("pair's record of replying", Code.RECORD, REPLIES, of_dyad=True, is_heavy_tailed=True),
    "self_loop": Kind("self-loop", Code.SELF_LOOP, of_dyad=True, is_indicator=True),
    "contacts": Kind("source's distinct contacts", Code.CONTACTS),
    "message_size": Kind("size of the last message", Code.MESSAGE_SIZE, is_heavy_tailed=True),
    "last_size": Kind("size of source's last message", Code.LAST_SIZE),
    "sent": Kind("source has just sent", Code.SENT, is_indicator=True),
    "silent": Kind("source has no event yet", Code.SILENT, is_indicator=True),
    "after_own": _after("after {types} in the same direction", Code.PAIR_TYPE, OUT),
    "after_reverse": _after("after {types} in the other direction", Code.PAIR_TYPE, IN),
    "after_pair": _after("after {types} in the pair", Code.PAIR_TYPE, DEGREE),
    "after_sending": _after("after source sent {types} elsewhere", Code.NODE_TYPE, OUT),
    "after_receiving": _after("after source received {types} elsewhere", Code.NODE_TYPE, IN),
    "after_node": _after("after {types} elsewhere", Code.NODE_TYPE, DEGREE),
    "type_record": _type_record("pair's earlier events of type {types}", OUT),
    "reverse_type_record": _type_record("earlier reverse events of type {types}", IN),
    "lengths": Kind("pair's record of lasting", Code.LENGTHS, of_dyad=True, of_marks=True),
    "last_length": Kind("length of pair's last event", Code.LAST_LENGTH, of_dyad=True, of_marks=True),
}


class Traffic(NamedTuple):
    """Makes a feature relative: its value is multiplied by `typical` over the network's decayed volume, to a `power`.

    After `until`, that volume is taken to be `final`, just as a trend stays at its last value.
    """

    typical: float = 1.0
    until: float = math.inf
    final: float = 1.0
    power: float = 1.0


@dataclass(frozen=True)
class Feature(Statistic):
    """A built-in statistic as hazards see it: ``(log1p(min(value, cap)) - center) / scale``.

    `half_life` is in model time. The cap keeps a hazard from feeding itself without bound. A volume or a degree
    can count only some `types`, and with `weighted` it sums the events' weights. The kinds that describe types need
    `types`.
    """

    kind: str
    half_life: float = math.inf
    cap: float = math.inf
    center: float = 0.0
    scale: float = 1.0
    relative_to: Traffic | None = None
    types: Any = None
    weighted: bool = False

    saved_as = "feature"

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"There is no feature {self.kind!r}. Choose from {', '.join(KINDS)}.")
        names = ("half_life", "cap", "center", "scale")
        numbers = as_constants((getattr(self, name) for name in names), "A feature's half-life, cap and scale")
        vars(self).update(zip(names, numbers, strict=True))
        if self.relative_to is not None:
            vars(self).update(relative_to=Traffic(*map(float, self.relative_to)))
        vars(self).update(types=as_types(self.types))
        counts = KINDS[self.kind].is_volume or KINDS[self.kind].is_degree
        if not counts and (self.weighted or (self.types is not None) != self._needs_types):
            raise ValueError(
                f"The feature {self.kind!r} cannot have these types= and weighted=. Volumes and degrees take both, the "
                "kinds after_... and ...type_record need types, and the rest take neither."
            )
        if not (self.half_life > 0 and self.scale > 0):
            raise ValueError(f"The half-life and scale of feature {self.kind!r} must be positive.")

    @property
    def of_dyad(self) -> bool:
        return KINDS[self.kind].of_dyad

    @property
    def is_indicator(self) -> bool:
        return KINDS[self.kind].is_indicator

    @property
    def _needs_types(self) -> bool:
        return KINDS[self.kind].of_marks and KINDS[self.kind].code not in (Code.LENGTHS, Code.LAST_LENGTH)

    def _with_marks(self, label: str) -> str:
        types = " or ".join(map(str, self.types or ()))
        if self._needs_types:
            return label.format(types=types)
        return label + f" of type {types}" * bool(types) + ", by weight" * self.weighted

    @property
    def _is_fading(self) -> bool:
        return KINDS[self.kind].decays and not (self._needs_types and self.half_life == math.inf)

    @property
    def label(self) -> str:
        return self.label_among({})

    def label_among(self, half_lives: Mapping[str, float]) -> str:
        """In words, with its half-life in brackets: by name, if it is one of these."""
        label = self._with_marks(KINDS[self.kind].label)
        if not self._is_fading:
            return label
        names = (name for name, life in half_lives.items() if life == self.half_life)
        life = next(names, f"half-life {self.half_life:.3g}")
        return f"{label} ({life})" if self.relative_to is None else f"{label} ({life}, relative)"

    def words(self, length: Callable[[float], str], directed: bool, of_node: bool) -> str:
        kind = KINDS[self.kind]
        label = kind.label
        if kind.is_degree and not directed:  # sending and receiving are the same, and the busier end is the source
            label = "node's events" if of_node else "quieter end's events" if kind.of_target else "busier end's events"
        elif of_node:
            label = label.replace("source", "node").removesuffix(" elsewhere")
        label = self._with_marks(label)
        notes = [f"half-life {length(self.half_life)}"] * self._is_fading + ["relative"] * (
            self.relative_to is not None
        )
        return f"{label} ({', '.join(notes)})" if notes else label

    def unscaled(self) -> Feature:
        """The feature whose value is ``log1p`` of the raw count."""
        return dataclasses.replace(self, cap=math.inf, center=0.0, scale=1.0)

    def sums(self) -> tuple[Sum, ...]:
        own = Sum(self.half_life) if self._needs_types else Sum(self.half_life, self.types, self.weighted)
        return (own,) if KINDS[self.kind].decays else ()

    def compiled(self, sums: Sequence[Sum], covariates: Sequence[Statistic]) -> dict[str, Any]:
        kind = KINDS[self.kind]
        return {
            "code": kind.code,
            "column": sums.index(self.sums()[0]) if kind.decays else 0,
            "types": self.types,
            "way": kind.way,
            "of_target": kind.of_target,
            "cap": self.cap,
            "center": self.center,
            "scale": self.scale,
            **({} if self.relative_to is None else self.relative_to._asdict()),
        }


# Centred and scaled by about their mean and spread. Both are against the median duration, so these suit any log.
RECORD_OF_LENGTHS = Feature("lengths", center=math.log(2), scale=0.1)
LAST_LENGTH = Feature("last_length", center=1.0, scale=0.5)


def catalogue(half_lives: Mapping[str, float]) -> dict[str, Feature]:
    """Every feature that needs no marks, at every half-life, unscaled, named like ``volume_short``."""
    kinds = [kind for kind in KINDS if not KINDS[kind].of_marks]
    decayed = [kind for kind in kinds if KINDS[kind].decays]
    features = {f"{kind}_{name}": Feature(kind, life) for kind in decayed for name, life in half_lives.items()}
    return features | {kind: Feature(kind) for kind in kinds if kind not in decayed}


def relative_catalogue(half_lives: Mapping[str, float], traffic: Mapping[str, Traffic]) -> dict[str, Feature]:
    """Degrees and volumes against the `traffic` at each half-life, named like ``relative_source_out_long``."""
    counts = [kind for kind in KINDS if KINDS[kind].is_degree or KINDS[kind].is_volume]
    return {
        f"relative_{kind}_{name}": Feature(kind, life, relative_to=traffic[name])
        for name, life in half_lives.items()
        for kind in counts
    }
