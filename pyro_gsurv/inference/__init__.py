"""From a Pyro program and data to draws of its parameters."""
