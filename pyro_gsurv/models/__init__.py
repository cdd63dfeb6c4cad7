"""Pyro programs of one argument, the data."""
