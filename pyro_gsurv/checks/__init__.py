"""Predictive checks: statistics of the observed network against those of simulated replicates."""

from .bursts import burstiness
from .measuring import Measurement, Measurer, measurer
from .result import Check
from .running import assemble, check, require_level
from .statistics import STATISTICS

__all__ = [
    "STATISTICS",
    "Check",
    "Measurement",
    "Measurer",
    "assemble",
    "burstiness",
    "check",
    "measurer",
    "require_level",
]
