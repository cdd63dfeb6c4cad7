"""How a fit went."""

from __future__ import annotations

import importlib
import os
import tempfile
import warnings
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import scipy
from scipy import special

MIN_DRAWS = 4  # per chain, below which ArviZ has no estimate
MAX_R_HAT = 1.05
MIN_ESS = 100  # with which an interval's ends are known to a fifth of a standard deviation
MAX_DIVERGED = 0.01  # the share of NUTS's transitions


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged."""


@dataclass(frozen=True)
class Diagnostics:
    """`problems` is empty if the fit converged. `guide` names the user's own, if there was one."""

    method: str
    steps: int = 0
    seconds: float = 0.0
    likelihood: str = "exact"
    chains: int = 1
    refined: bool = False
    diverged: tuple[bool, ...] = ()
    max_r_hat: float | None = None
    min_ess: float | None = None
    problems: tuple[str, ...] = ()
    guide: str | None = None
    is_laplace: bool = False
    widening: float | None = None  # the most by which a formula's interval was widened
    rank_normalised: bool = True  # false in fits of format 1, whose tables keep Pyro's estimates of mixing

    @property
    def is_markov(self) -> bool:
        """Whether the draws are known to come from Markov chains."""
        return bool(self.diverged) or self.chains > 1

    @property
    def is_estimate(self) -> bool:
        """Whether the draws were fitted to the events."""
        return self.method not in ("prior", "given")

    def describe(self) -> list[tuple[str, str]]:
        """Rows for a printed table."""
        unfitted = {"prior": "draws from the prior", "given": "parameters set by hand", "draws": "draws given by hand"}
        if self.method in unfitted:
            rows = [("method", unfitted[self.method])]
        else:
            how = f" with {self.guide}" if self.guide else ", refined by HMC" if self.refined else ""
            method = "a Laplace approximation" if self.is_laplace and self.method == "svi" else self.method.upper()
            rows = [("method", f"{method}{how} ({self.steps} steps, {self.seconds:.1f} s)")]
            rows.append(("likelihood", self.likelihood))
        if self.problems or self.method not in unfitted:
            rows.append(("converged", f"NO: {'; '.join(self.problems)}" if self.problems else "yes"))
        if self.widening is not None:
            rows.append(("intervals", f"up to {self.widening:.1f} times as wide, for dependence within pairs"))
        if self.min_ess is not None:
            r_hat = "" if self.max_r_hat is None else f", largest R-hat {self.max_r_hat:.3f}"
            divergences = f", {sum(self.diverged)} divergences" if self.diverged else ""
            rows.append(("mixing", f"smallest effective sample {self.min_ess:.0f}{r_hat}{divergences}"))
        return rows


def import_arviz() -> Any:
    """It takes seconds, so only what needs it pays."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")  # 0.23's daily notice of 1.x
        try:
            return importlib.import_module("arviz")
        except OSError:  # 0.23 notes the day of that notice in the user's cache folder, and fails if it cannot
            with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CACHE_HOME=folder):
                return importlib.import_module("arviz")


def mixing(draws: np.ndarray, rank_normalised: bool = True) -> dict[str, np.ndarray]:
    """Each quantity's ``ess`` and, with several chains, its ``r_hat``. `draws` is (chains, draws, quantities).

    They are ArviZ's bulk effective sample size and rank-normalised R-hat, and NaN where a quantity never moves.
    """
    if draws.shape[1] < MIN_DRAWS:
        return {}
    moves = np.ptp(draws, axis=(0, 1)) > 0
    found = {name: np.full(len(moves), np.nan) for name in ("ess", "r_hat")[: 1 + (len(draws) > 1)]}
    for name, values in found.items() if moves.any() else ():
        with np.errstate(invalid="ignore", divide="ignore"):
            values[moves] = (_by_arviz if rank_normalised else _by_pyro)(name, draws[..., moves])
    return found


def _by_arviz(name: str, draws: np.ndarray) -> np.ndarray:
    import xarray

    arviz, dataset = import_arviz(), xarray.Dataset({"x": (("chain", "draw", "quantity"), draws)})
    return {"ess": arviz.ess, "r_hat": arviz.rhat}[name](dataset)["x"].values


def _by_pyro(name: str, draws: np.ndarray) -> np.ndarray:
    import torch
    from pyro.ops.stats import effective_sample_size, split_gelman_rubin

    estimate = {"ess": effective_sample_size, "r_hat": split_gelman_rubin}[name]
    # One at a time, because the first needs memory quadratic in the draws.
    return np.array([estimate(one).item() for one in torch.from_numpy(draws).unbind(-1)])


def smallest_bulk_ess(draws: np.ndarray) -> float | None:
    """Of one chain, of shape (draws, quantities), by Pyro's estimate on its halves' normalised ranks.

    That is ArviZ's method. Importing ArviZ alone takes 1.4 s, and this takes 0.2 s in a default fit of the example.
    """
    half = len(draws) // 2
    if len(draws) < MIN_DRAWS:
        return None
    scores = special.ndtri((scipy.stats.rankdata(draws[-2 * half :], axis=0) - 0.375) / (2 * half + 0.25))
    return float(np.nan_to_num(_by_pyro("ess", scores.reshape(2, half, -1)), posinf=0.0).min())


def worst_mixing(draws: np.ndarray) -> dict[str, Any]:
    """The fields `min_ess` and `max_r_hat`. A quantity that never moved has an effective sample of 0."""
    found = mixing(draws) if draws.shape[2] else {}
    return {
        "min_ess": float(np.nan_to_num(found["ess"]).min()) if "ess" in found else None,
        "max_r_hat": float(np.nan_to_num(found["r_hat"], nan=np.inf, posinf=np.inf).max())
        if "r_hat" in found
        else None,
    }


def too_few_draws(min_ess: float | None) -> list[str]:
    """The problem of a chain that has fewer effective draws than a result needs, or too few to tell."""
    if min_ess is not None and min_ess >= MIN_ESS:
        return []
    return [f"it has {int(min_ess or 0)} effective draws of some parameter, and needs {MIN_ESS}; raise draws="]


def chain_problems(max_r_hat: float | None, min_ess: float | None, diverged: tuple[bool, ...]) -> list[str]:
    problems = too_few_draws(min_ess)
    if max_r_hat is not None and max_r_hat > MAX_R_HAT:
        problems.append(f"its chains disagree (R-hat {max_r_hat:.2f}); raise warmup= and draws=")
    if sum(diverged) > MAX_DIVERGED * len(diverged):
        problems.append(f"{sum(diverged)} of {len(diverged)} transitions diverged; tighten the priors")
    return problems
