"""The hot spots of a gradient step, compiled with their derivatives.

Each has a plain torch twin in the term that calls it, which serves other hazards, distances and devices.
"""

from pyro_gsurv.terms.fused.latent import TINY_SQUARE, Distances, latent_sum
from pyro_gsurv.terms.fused.piecewise import Packed, PieceRates, piecewise_mass

__all__ = ["TINY_SQUARE", "Distances", "Packed", "PieceRates", "latent_sum", "piecewise_mass"]
