"""The point process as a Pyro distribution."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import TorchDistribution, constraints
from pyro.poutine.runtime import _PYRO_STACK

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.design.context import Context
from pyro_gsurv.process.intensity import Formula, Intensity
from pyro_gsurv.process.simulation import simulate
from pyro_gsurv.process.table import table_of
from pyro_gsurv.terms.term import Term


class CapWarning(UserWarning):
    """A simulation hit its event cap before the end of its window."""


class NetworkProcess(TorchDistribution):
    """The events of a network in a context's window, with an intensity that is the sum of `terms`.

    A value is a float64 tensor of rows (source index, target index, model time), in any order and of any length.
    If the events have marks, three more columns hold their types (a bit for each), durations and weights.
    `sample` pads with rows of inf to ``context.max_events + 1`` rows, so that draws can be stacked. The last row is NaN
    if the draw hit the cap, and `log_prob` then refuses it.
    """

    arg_constraints: dict[str, Any] = {}
    support = constraints.independent(constraints.real, 2)

    def __init__(self, terms: Iterable[Term | Sequence[Term]], context: Context) -> None:
        self.formula = Formula.of(terms, context)
        self.context = context
        shapes = [shape for term in self.formula.terms for shape in term.particle_shapes()]
        self._particle_shape = max(shapes, key=lambda shape: (shape.numel(), len(shape)), default=torch.Size())
        # A per-node parameter has lost the dimension of the nodes' plate, so take the layout from the enclosing plates.
        plates = {plate.dim: plate.size for plate in _PYRO_STACK if isinstance(plate, pyro.plate) and plate.dim}
        layout = torch.Size(plates.get(dim, 1) for dim in range(min(plates, default=0), 0))
        if self._particle_shape and layout.numel() == self._particle_shape.numel():
            self._particle_shape = layout
        super().__init__(
            self._particle_shape, torch.Size([context.max_events + 1, context.row_width]), validate_args=False
        )

    def expand(self, batch_shape: Any, _instance: Any = None) -> NetworkProcess:
        expanded = copy.copy(self)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    def _particles(self, shape: torch.Size, device: torch.device) -> list[Intensity]:
        """The intensity for each element of `shape`, flattened."""
        if not self._particle_shape:
            return [Intensity(self.formula, self.context, device)] * shape.numel()
        index = torch.arange(self._particle_shape.numel()).view(self._particle_shape).expand(shape)
        formulas = (Formula(tuple(term.particle(i) for term in self.formula.terms)) for i in index.ravel().tolist())
        return [Intensity(formula, self.context, device) for formula in formulas]

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        """The exact log density per unit of model time. On a grid it is the log probability less n log(tick)."""
        shape = torch.broadcast_shapes(self.batch_shape, value.shape[:-2])
        values = value.expand(*shape, *value.shape[-2:]).reshape(shape.numel(), *value.shape[-2:])
        parts = [
            one.log_likelihood(table_of(events, self.context, one.request))
            for one, events in zip(self._particles(shape, value.device), values, strict=True)
        ]
        return torch.stack(parts).view(shape)

    def sample(self, sample_shape: Any = ()) -> torch.Tensor:
        """Draw by thinning, seeded from torch's generator."""
        shape, rng = torch.Size(sample_shape) + self.batch_shape, np.random.default_rng(int(torch.randint(2**62, ())))
        out = torch.full((shape.numel(), *self.event_shape), math.inf, dtype=torch.float64)
        for rows, intensity in zip(out, self._particles(shape, out.device), strict=True):
            path = simulate(intensity, rng)
            rows[: len(path.events)] = torch.from_numpy(self.context.rows(path.events))
            if path.capped_at is not None:
                rows[-1] = math.nan
                warnings.warn(f"A draw hit the cap of {self.context.max_events:,} events.", CapWarning, stacklevel=2)
        return out.view(shape + self.event_shape)

    def network(self, value: torch.Tensor) -> TemporalNetwork:
        """One value as a network, with the log's labels and times."""
        rows = value.detach().cpu().numpy()
        events = rows[np.isfinite(rows[:, 2])]
        capped_at = events[:, 2].max(initial=self.context.start) if np.isnan(rows).any() else None
        return self.context.decode(events, capped_at)
