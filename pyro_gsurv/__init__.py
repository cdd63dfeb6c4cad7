"""Bayesian survival models for continuous-time networks."""

import gc
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyro_gsurv.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """Torch takes seconds to import, so that waits for the first use of a name. `gsurv --help` uses none."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        collects = gc.isenabled()
        gc.disable()  # importing makes many objects to search, and next to no garbage
        try:
            globals()[name] = getattr(import_module("pyro_gsurv.api"), name)
        finally:
            if collects:
                gc.enable()
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__version__ = version("pyro-gsurv")

# ruff: noqa: F405
__all__ = [
    "REM",
    "ActorRate",
    "Backtest",
    "Broadcast",
    "Calendar",
    "CapWarning",
    "Categories",
    "Check",
    "Choice",
    "ConformanceError",
    "ConstantRate",
    "Context",
    "Contrastive",
    "ConvergenceWarning",
    "Data",
    "Difference",
    "Duration",
    "DyNAM",
    "DyadClock",
    "DyadRate",
    "EdgePoisson",
    "Evaluation",
    "Event",
    "Exponential",
    "Fading",
    "Feature",
    "FisherNormal",
    "Fit",
    "Global",
    "Gompertz",
    "Group",
    "Habit",
    "Hazard",
    "LatentRate",
    "LogLogistic",
    "LogNormal",
    "MarkovPWC",
    "MultiClock",
    "NetworkProcess",
    "NeuralHazard",
    "NextContact",
    "PairClock",
    "PartnerRule",
    "Period",
    "PiecewiseConstant",
    "Queries",
    "Receiver",
    "ReceiverClock",
    "Relation",
    "RiskSet",
    "Same",
    "Sampled",
    "Sender",
    "SenderClock",
    "Statistic",
    "TemporalNetwork",
    "Term",
    "Timeline",
    "TypeChoice",
    "Weibull",
    "backtest",
    "burstiness",
    "check",
    "compare",
    "conformance",
    "datasets",
    "dyglib_split",
    "evaluate",
    "fit",
    "from_draws",
    "from_parameters",
    "load",
    "marks",
    "mixing",
    "prepare",
    "read_events",
    "spells",
    "statistics_at",
    "write_report",
]
