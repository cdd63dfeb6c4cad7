"""What the compiled sums share: their link to autograd, and arithmetic that vectorises."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pyro_gsurv.kernels.compiling import inlined, side_by_side


def array_of(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


Gradients = Callable[[np.ndarray], Sequence[np.ndarray]]
"""Maps the gradient in a function's output to the gradients in its inputs."""


class Compiled(torch.autograd.Function):
    """``compiled(*arrays)`` gives a function's value and `Gradients`, and ``twin(*tensors)`` is the same in torch.

    Compiled gradients have no derivatives of their own, so the twin serves whenever those may be asked for.
    """

    @staticmethod
    def forward(
        ctx: Any,
        compiled: Callable[..., tuple[Any, Gradients]],
        twin: Callable[..., torch.Tensor],
        *inputs: torch.Tensor,
    ) -> torch.Tensor:
        value, ctx.gradients = compiled(*map(array_of, inputs))
        ctx.twin = twin
        ctx.save_for_backward(*inputs)
        return torch.from_numpy(np.array(value, float))

    @staticmethod
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        if not torch.is_grad_enabled():  # it is enabled under create_graph=True
            return None, None, *map(torch.from_numpy, ctx.gradients(outer.numpy()))
        # Aliases keep an input that was computed from another from being counted twice.
        aliases = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in ctx.saved_tensors]
        value = ctx.twin(*aliases)
        if not value.requires_grad:  # an empty sum
            return (None,) * (2 + len(aliases))
        return None, None, *torch.autograd.grad(value, aliases, outer, create_graph=True, allow_unused=True)


def sum_over(jobs: Sequence[Any], work: Callable[..., float], arrays: Sequence[np.ndarray]) -> tuple[float, Gradients]:
    """A sum over jobs, where ``work(job, *arrays, *gradients)`` returns a part and adds in its gradients."""

    def run(job: Any) -> list[Any]:
        gradients = [np.zeros_like(array) for array in arrays]
        return [work(job, *arrays, *gradients), *gradients]

    total, *gradients = (sum(parts[1:], parts[0]) for parts in zip(*side_by_side(run, jobs), strict=True))
    return total, lambda outer: [gradient * outer for gradient in gradients]


# The library's exp and log1p would keep loops from being vectorised. The series are good to 1e-10.
@inlined
def exp(x: float) -> float:
    y = min(max(x, -64.0), 64.0) * (1 / 256)
    tail = 1 / 120 + y * (1 / 720 + y * (1 / 5040 + y * (1 / 40320 + y * (1 / 362880))))
    y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * tail))))
    for _ in range(8):
        y *= y
    return y


SERIES_LIMIT, LOG1P_LIMIT = 0.25, 1.4  # up to here `small_log1p` and `log1p` are good to 1e-10


@inlined
def small_log1p(x: float) -> float:
    s = x / (2 + x)
    q = s * s
    return 2 * s * (1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q / 11)))))


@inlined
def log1p(x: float) -> float:
    s = x / (2 + x)
    q = s * s
    tail = 1 / 13 + q * (1 / 15 + q * (1 / 17 + q * (1 / 19 + q * (1 / 21 + q / 23))))
    return 2 * s * (1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q * tail))))))
