"""Saved fits. A file holds evaluated terms and no code, so it outlives the formula that made it."""

from pyro_gsurv.storage.fits import Saved, is_fitted_model, load, save

__all__ = ["Saved", "is_fitted_model", "load", "save"]
