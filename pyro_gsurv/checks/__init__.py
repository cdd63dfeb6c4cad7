"""Predictive checks: statistics of the observed network against those of simulated replicates."""

from pyro_gsurv.checks.bursts import burstiness
from pyro_gsurv.checks.groups import mixing
from pyro_gsurv.checks.measuring import Measurement, Measurer, measurer
from pyro_gsurv.checks.result import Check
from pyro_gsurv.checks.running import assemble, check, require_level
from pyro_gsurv.checks.statistics import STATISTICS

__all__ = [
    "STATISTICS",
    "Check",
    "Measurement",
    "Measurer",
    "assemble",
    "burstiness",
    "check",
    "measurer",
    "mixing",
    "require_level",
]
