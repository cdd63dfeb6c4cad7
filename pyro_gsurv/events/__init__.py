"""Event logs: their times, their risk sets, and reading them from files."""

from .grid import find_tick
from .network import TemporalNetwork
from .reading import read_events
from .risk import RiskSet
from .times import TimeAxis

__all__ = ["RiskSet", "TemporalNetwork", "TimeAxis", "find_tick", "read_events"]
