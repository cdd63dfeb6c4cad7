"""Compiled code for statistics of the network as it is now, and for the models that are built on them."""
