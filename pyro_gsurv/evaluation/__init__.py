"""Link prediction on held-out events, beside baselines."""

from .protocols import evaluate
from .result import Evaluation
from .splitting import dyglib_split

__all__ = ["Evaluation", "dyglib_split", "evaluate"]
