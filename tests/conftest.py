"""Keeps two workers out of each other's way."""

import os

import torch

# These need no kernel, and then not the simulation's.
SECOND_WORKER_FIRST = ("reading", "reading_properties", "network", "clocks", "layers", "published", "likelihood")

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The second worker begins halfway. Let it find the kernels that the first has compiled meanwhile."""
    early = [item for name in SECOND_WORKER_FIRST for item in items if item.path.stem == f"test_{name}"]
    rest = [item for item in items if item.path.stem.removeprefix("test_") not in SECOND_WORKER_FIRST]
    half = len(items) // 2
    items[:] = rest[:half] + early + rest[half:]
