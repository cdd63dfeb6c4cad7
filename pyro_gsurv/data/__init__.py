"""Event logs: their times and their risk sets."""

from pyro_gsurv.data.grid import find_tick
from pyro_gsurv.data.network import TemporalNetwork
from pyro_gsurv.data.risk import RiskSet
from pyro_gsurv.data.times import TimeAxis

__all__ = ["RiskSet", "TemporalNetwork", "TimeAxis", "find_tick"]
