"""What the compiled sums share: their link to autograd, and arithmetic that vectorises."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable

from pyro_gsurv.kernels.compiling import inlined, side_by_side


def array_of(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class Sum(torch.autograd.Function):
    """A sum over jobs, where ``work(job, *inputs, *gradients)`` returns a part and adds in its gradients."""

    @staticmethod
    def forward(ctx: Any, work: Callable[..., float], jobs: Sequence[Any], *inputs: torch.Tensor) -> torch.Tensor:
        arrays = [array_of(tensor) for tensor in inputs]

        def run(job: Any) -> list[Any]:
            gradients = [np.zeros_like(array) for array in arrays]
            return [work(job, *arrays, *gradients), *gradients]

        total, *ctx.gradients = (sum(parts[1:], parts[0]) for parts in zip(*side_by_side(run, jobs), strict=True))
        return torch.from_numpy(np.array(total, float))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[Any, ...]:
        return None, None, *(torch.from_numpy(gradient * outer.item()) for gradient in ctx.gradients)


# The library's exp and log1p would keep loops from being vectorised. Both series are good to 1e-10.
@inlined
def exp(x: float) -> float:
    y = min(max(x, -64.0), 64.0) * (1 / 256)
    tail = 1 / 120 + y * (1 / 720 + y * (1 / 5040 + y * (1 / 40320 + y * (1 / 362880))))
    y = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * tail))))
    for _ in range(8):
        y *= y
    return y


@inlined
def small_log1p(x: float) -> float:
    s = x / (2 + x)
    q = s * s
    return 2 * s * (1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q / 11)))))
