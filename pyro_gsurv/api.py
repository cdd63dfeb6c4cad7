"""Where the package's public names come from."""

# ruff: noqa: F401

from pyro_gsurv import datasets, resources  # resources quiets tqdm before Pyro imports it
from pyro_gsurv.backtesting import Backtest, backtest
from pyro_gsurv.checks import Check, burstiness, check, mixing
from pyro_gsurv.conforming import ConformanceError, conformance
from pyro_gsurv.data import RiskSet, TemporalNetwork
from pyro_gsurv.data.events import Event
from pyro_gsurv.design.context import Context
from pyro_gsurv.design.timeline import Timeline
from pyro_gsurv.evaluation import Evaluation, dyglib_split, evaluate
from pyro_gsurv.fitting import compare, fit, from_draws, from_parameters, load
from pyro_gsurv.history.queries import Queries
from pyro_gsurv.inference.diagnostics import ConvergenceWarning
from pyro_gsurv.inference.estimators import Contrastive, Sampled
from pyro_gsurv.inference.guide import FisherNormal
from pyro_gsurv.io.reading import read_events
from pyro_gsurv.models.data import Data, prepare
from pyro_gsurv.models.marks import marks
from pyro_gsurv.models.multiclock import MultiClock
from pyro_gsurv.models.next_contact import NextContact
from pyro_gsurv.models.paper import EdgePoisson, MarkovPWC
from pyro_gsurv.models.relational import REM, DyNAM
from pyro_gsurv.process.distribution import CapWarning, NetworkProcess
from pyro_gsurv.report.files import write_report
from pyro_gsurv.result import Fit
from pyro_gsurv.results.current import statistics_at
from pyro_gsurv.results.spells import spells
from pyro_gsurv.statistics.covariates import (
    Categories,
    Difference,
    Global,
    Group,
    Period,
    Receiver,
    Relation,
    Same,
    Sender,
)
from pyro_gsurv.statistics.features import Feature
from pyro_gsurv.statistics.statistic import Statistic
from pyro_gsurv.terms.base import ConstantRate, LatentRate
from pyro_gsurv.terms.broadcast import Broadcast
from pyro_gsurv.terms.calendar import Calendar
from pyro_gsurv.terms.choices import Choice, PartnerRule
from pyro_gsurv.terms.formula_rates import ActorRate, DyadRate
from pyro_gsurv.terms.habit import Habit
from pyro_gsurv.terms.hazards import (
    Exponential,
    Fading,
    Gompertz,
    Hazard,
    LogLogistic,
    LogNormal,
    NeuralHazard,
    PiecewiseConstant,
    Weibull,
)
from pyro_gsurv.terms.marks import Duration, TypeChoice
from pyro_gsurv.terms.named_clocks import DyadClock, PairClock, ReceiverClock, SenderClock
from pyro_gsurv.terms.term import Term
