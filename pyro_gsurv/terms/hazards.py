"""Survival models for the time since a spell opened.

Everywhere, `elapsed` has shape (n,) and is in model time, and `x` has shape (n, 1 + features): a column of ones, then
the spell's frozen features. So ``x @ coefficients`` is a linear predictor with an intercept.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F

from pyro_gsurv.kernels.thinning import ON_TICK
from pyro_gsurv.parts import ModelPart, as_constants, as_tensor

NEVER = -1000.0  # a log hazard whose exponential is 0


class Hazard(ModelPart):
    """Subclass this and write the two methods in torch. Fitting, scoring and simulation need nothing else."""

    slot = "hazard"
    overridable: ClassVar[tuple[tuple[str, ...], ...]] = (("log_hazard", "cumulative"), ("log_rates",))
    fades = False  # whether it ends at its last cut

    def log_hazard(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        """The log of the hazard at each positive `elapsed`."""
        raise NotImplementedError

    def cumulative(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        """The integral of the hazard from 0 to each positive `elapsed`: minus the log of the survival function."""
        raise NotImplementedError

    @property
    def n_inputs(self) -> int | None:
        """How many columns of `x` it takes, if that is known."""
        return None

    def as_piecewise(self) -> Piecewise | None:
        """Itself, if its pieces tell the whole truth. A calendar can then be integrated exactly."""
        return None

    def as_log_linear(self) -> PiecewiseConstant | None:
        """Itself, if it is of the one form that the kernels know."""
        return None


class Piecewise(Hazard):
    """A hazard that is constant between `cuts`. Pieces are closed on the right. On a grid, cuts move down to a tick."""

    def __init__(self, cuts: Any) -> None:
        self.cuts = as_constants(cuts, "Cut points")
        if not all(low < high for low, high in zip((0.0, *self.cuts), (*self.cuts, math.inf), strict=True)):
            raise ValueError(f"Cut points must be positive, finite and increasing, not {self.cuts}.")

    def log_rates(self, x: torch.Tensor) -> torch.Tensor:
        """The log hazard in every piece, of shape (n, len(cuts) + 1)."""
        raise NotImplementedError

    def rates(self, x: torch.Tensor, frailty: torch.Tensor) -> torch.Tensor:
        """The hazard in every piece, for spells that each have a frailty."""
        return (self.log_rates(x) + frailty[:, None]).exp()

    def as_piecewise(self) -> Piecewise | None:
        return None if self.overrides("log_hazard") else self

    def edges(self, tick: float = 0.0) -> torch.Tensor:
        cuts = [math.floor(cut / tick + ON_TICK) * tick for cut in self.cuts] if tick else self.cuts
        return as_tensor([0.0, *cuts, math.inf])

    def log_hazard(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        piece = torch.searchsorted(self.edges()[1:].to(x.device), elapsed.contiguous())
        return self.log_rates(x).gather(1, piece[:, None])[:, 0]

    def cumulative(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return (self.log_rates(x).exp() * torch.minimum(elapsed[:, None], self.edges().to(x.device)).diff()).sum(1)


class PiecewiseConstant(Piecewise):
    """The paper's hazard, ``exp(x @ coefficients[j])`` in piece j. `coefficients` is (pieces, 1 + features)."""

    dims = {"coefficients": 2}
    saved_as = "piecewise constant"
    widths: Any = np.zeros(0)  # these two as `kernels.piecewise` takes them
    futility = as_tensor(0.0)

    def __init__(self, cuts: Any, coefficients: Any) -> None:
        super().__init__(cuts)
        self.coefficients = as_tensor(coefficients)
        if self.coefficients.shape[-2:-1] != (len(self.cuts) + 1,):
            raise ValueError(
                f"{len(self.cuts)} cuts need coefficients of shape ({len(self.cuts) + 1}, 1 + features), "
                f"not {tuple(self.coefficients.shape)}."
            )

    def log_rates(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.coefficients.T

    @property
    def n_inputs(self) -> int | None:
        return self.coefficients.shape[-1] if self.as_log_linear() else None

    @property
    def live_pieces(self) -> int:
        """Those in which it can fire."""
        return len(self.cuts) + (0 if self.fades else 1)

    @property
    def parameters(self) -> tuple[torch.Tensor, torch.Tensor]:
        """As the kernels take them."""
        return self.coefficients, self.futility[None]

    def with_parameters(self, coefficients: torch.Tensor, futility: torch.Tensor) -> PiecewiseConstant:
        return self.replace(coefficients=coefficients, futility=futility[0])

    def as_log_linear(self) -> PiecewiseConstant | None:
        return None if self.overrides("log_hazard") or self.overrides("log_rates") else self


class Fading(PiecewiseConstant):
    """A prompt that may never be answered. `coefficients` is (cuts, 1 + features), and it ends at the last cut.

    The *odds* that it has fired grow at the rate ``exp(x @ coefficients[j])`` in piece j, and the hazard is constant in
    each piece. While they are small this is `PiecewiseConstant`. But features and frailties multiply the odds, so a
    chain of prompts gets longer in proportion. If they multiplied the hazard, it would get longer exponentially.

    `futility` bounds them too: odds of o count as ``o / (1 + futility * o)``, which is below ``1 / futility``.
    """

    dims = {"coefficients": 2, "futility": 0}
    saved_as = "fading"
    overridable = ()
    fades = True

    def __init__(self, cuts: Any, coefficients: Any, futility: Any = 0.0) -> None:
        coefficients, self.futility = as_tensor(coefficients), as_tensor(futility)
        if (self.futility < 0).any():
            raise ValueError("A fading hazard's futility must not be negative.")
        if not len(cuts) or coefficients.shape[-2:-1] != (len(cuts),):
            raise ValueError(
                f"A fading hazard needs one or more cuts, and a row of coefficients for each, not {len(cuts)} cuts "
                f"and the shape {tuple(coefficients.shape)}."
            )
        never = torch.zeros_like(coefficients[..., :1, :])
        never[..., 0] = NEVER
        super().__init__(cuts, torch.cat([coefficients, never], -2))

    def arguments(self) -> dict[str, Any]:
        return {"cuts": self.cuts, "coefficients": self.coefficients[..., :-1, :], "futility": self.futility}

    @property
    def widths(self) -> np.ndarray:
        return np.append(np.diff([0.0, *self.cuts]), 1.0)

    def rates(self, x: torch.Tensor, frailty: torch.Tensor) -> torch.Tensor:
        widths = torch.from_numpy(self.widths).to(x.device)
        added = (x @ self.coefficients.T + frailty[:, None]).exp() * widths
        odds = F.pad(added.cumsum(1)[:, :-1], (1, 0))
        return (added / (1 + (1 + self.futility) * odds) / (1 + self.futility * (odds + added))).log1p() / widths

    def log_rates(self, x: torch.Tensor) -> torch.Tensor:
        return self.rates(x, x.new_zeros(len(x))).log()


class Exponential(PiecewiseConstant):
    """The constant hazard ``exp(x @ coefficients)``."""

    saved_as = "exponential"

    def __init__(self, coefficients: Any) -> None:
        super().__init__((), as_tensor(coefficients).unsqueeze(-2))

    def arguments(self) -> dict[str, Any]:
        return {"coefficients": self.coefficients.squeeze(-2)}


class NeuralHazard(Piecewise):
    """One tanh layer gives the log rates of the pieces.

    `hidden` is (1 + features, units), and `output` is (1 + units, pieces) with the intercepts in its first row.
    """

    dims = {"hidden": 2, "output": 2}
    saved_as = "neural"

    def __init__(self, cuts: Any, hidden: Any, output: Any) -> None:
        super().__init__(cuts)
        self.hidden, self.output = as_tensor(hidden), as_tensor(output)

    def log_rates(self, x: torch.Tensor) -> torch.Tensor:
        return self.output[0] + torch.tanh(x @ self.hidden) @ self.output[1:]


class _Smooth(Hazard):
    """A hazard with the linear predictor ``x @ coefficients``."""

    coefficients: torch.Tensor

    @property
    def n_inputs(self) -> int | None:
        return None if self.overrides("log_hazard") else self.coefficients.shape[-1]


class _Shaped(_Smooth):
    """A waiting time with one shape parameter, whose scale is ``exp(-x @ coefficients)``: higher is sooner."""

    dims = {"coefficients": 1, "shape": 0}

    def __init__(self, coefficients: Any, shape: Any) -> None:
        self.coefficients, self.shape = as_tensor(coefficients), as_tensor(shape)

    def _log_time(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return elapsed.log() + x @ self.coefficients


class Weibull(_Shaped):
    """Survival ``exp(-(t / scale) ** shape)`` with ``scale = exp(-x @ coefficients)``. Bursty for a shape below 1."""

    saved_as = "weibull"

    def log_hazard(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return self.shape * self._log_time(elapsed, x) + (self.shape / elapsed).log()

    def cumulative(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return (self.shape * self._log_time(elapsed, x)).exp()


class LogLogistic(_Shaped):
    """Survival ``1 / (1 + (t / scale) ** shape)`` with ``scale = exp(-x @ coefficients)``."""

    saved_as = "log-logistic"

    def log_hazard(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return F.logsigmoid(self.shape * self._log_time(elapsed, x)) + (self.shape / elapsed).log()

    def cumulative(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return -F.logsigmoid(-self.shape * self._log_time(elapsed, x))


class LogNormal(_Shaped):
    """The log of the waiting time is normal, with mean ``-x @ coefficients`` and standard deviation `shape`."""

    saved_as = "log-normal"

    def log_hazard(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        z = self._log_time(elapsed, x) / self.shape
        return -z * z / 2 - (math.sqrt(2 * math.pi) * self.shape * elapsed).log() - torch.special.log_ndtr(-z)

    def cumulative(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return -torch.special.log_ndtr(-self._log_time(elapsed, x) / self.shape)


class Gompertz(_Smooth):
    """The hazard ``exp(x @ coefficients + growth * t)``. With negative growth, some spells never end."""

    dims = {"coefficients": 1, "growth": 0}
    saved_as = "gompertz"

    def __init__(self, coefficients: Any, growth: Any) -> None:
        self.coefficients, self.growth = as_tensor(coefficients), as_tensor(growth)

    def log_hazard(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return x @ self.coefficients + self.growth * elapsed

    def cumulative(self, elapsed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        power = (self.growth * elapsed).clamp(max=600.0)  # its exponential is still finite
        small = power.abs() < 1e-6  # where two terms of the series are exact to rounding
        safe = torch.where(small, 1.0, power)  # keeps the gradient finite at zero growth
        return (x @ self.coefficients).exp() * elapsed * torch.where(small, 1 + power / 2, safe.expm1() / safe)
