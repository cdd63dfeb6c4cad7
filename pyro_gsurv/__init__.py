"""Bayesian survival models for continuous-time networks."""

from importlib.metadata import version

from pyro_gsurv import datasets, resources  # noqa: F401  (resources quiets tqdm before Pyro imports it)
from pyro_gsurv.checks import Check, burstiness, check
from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.evaluation import Evaluation, dyglib_split, evaluate
from pyro_gsurv.fitting import ConvergenceWarning, compare, fit, from_parameters, load
from pyro_gsurv.inference.estimators import Contrastive, Sampled
from pyro_gsurv.io.reading import read_events
from pyro_gsurv.models.data import Data, prepare
from pyro_gsurv.models.multiclock import MultiClock
from pyro_gsurv.models.paper import EdgePoisson, MarkovPWC
from pyro_gsurv.process.distribution import CapWarning, NetworkProcess
from pyro_gsurv.results.fit import Fit
from pyro_gsurv.results.spells import spells
from pyro_gsurv.statistics.covariates import Categories, Difference, Receiver, Relation, Same, Sender
from pyro_gsurv.statistics.features import Feature
from pyro_gsurv.terms.base import ConstantRate, LatentRate
from pyro_gsurv.terms.broadcast import Broadcast
from pyro_gsurv.terms.calendar import Calendar
from pyro_gsurv.terms.clocks import DyadClock, PairClock, PartnerRule, ReceiverClock, SenderClock
from pyro_gsurv.terms.hazards import (
    Exponential,
    Gompertz,
    Hazard,
    LogLogistic,
    LogNormal,
    NeuralHazard,
    PiecewiseConstant,
    Weibull,
)

__version__ = version("pyro-gsurv")

__all__ = [
    "Broadcast",
    "Calendar",
    "CapWarning",
    "Categories",
    "Check",
    "ConstantRate",
    "Context",
    "Contrastive",
    "ConvergenceWarning",
    "Data",
    "Difference",
    "DyadClock",
    "EdgePoisson",
    "Evaluation",
    "Exponential",
    "Feature",
    "Fit",
    "Gompertz",
    "Hazard",
    "LatentRate",
    "LogLogistic",
    "LogNormal",
    "MarkovPWC",
    "MultiClock",
    "NetworkProcess",
    "NeuralHazard",
    "PairClock",
    "PartnerRule",
    "PiecewiseConstant",
    "Receiver",
    "ReceiverClock",
    "Relation",
    "RiskSet",
    "Same",
    "Sampled",
    "Sender",
    "SenderClock",
    "TemporalNetwork",
    "Timeline",
    "Weibull",
    "burstiness",
    "check",
    "compare",
    "datasets",
    "dyglib_split",
    "evaluate",
    "fit",
    "from_parameters",
    "load",
    "prepare",
    "read_events",
    "spells",
]
