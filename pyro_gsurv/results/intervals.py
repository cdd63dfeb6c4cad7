"""Means and intervals over draws."""

from __future__ import annotations

import numpy as np

from pyro_gsurv.checks import require_level


def summarise(draws: np.ndarray, name: str, level: float | None) -> dict[str, np.ndarray]:
    """The mean over the first dimension, and a central interval. One draw has no interval, so its ends are NaN."""
    out = {name: draws.mean(0)}
    if level is not None:
        require_level(level)
        ordered = np.moveaxis(draws, 0, -1).copy()
        ordered.sort()
        for end, share in (("low", (1 - level) / 2), ("high", (1 + level) / 2)):
            # At these positions an interval covers a further independent draw with just the stated probability.
            below, rest = divmod(min(max(share * (len(draws) + 1) - 1, 0), len(draws) - 1), 1)
            value = (1 - rest) * ordered[..., int(below)] + rest * ordered[..., min(int(below) + 1, len(draws) - 1)]
            out[f"{name}_{end}"] = value if len(draws) > 1 else value * np.nan
    return out
