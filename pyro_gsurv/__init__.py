"""Bayesian survival models for continuous-time networks."""
