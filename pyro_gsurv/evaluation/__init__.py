"""Link prediction on held-out events, beside baselines."""

from pyro_gsurv.evaluation.protocols import evaluate
from pyro_gsurv.evaluation.result import Evaluation
from pyro_gsurv.evaluation.splitting import dyglib_split

__all__ = ["Evaluation", "dyglib_split", "evaluate"]
