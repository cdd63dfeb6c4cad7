"""Where the embeddings start: a spectral layout of the log.

From random starts, embeddings settle in different local optima, and whatever competes with them then depends on the
seed.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pyro_gsurv.models.data import Data
from pyro_gsurv.models.priors import Axes

ITERATIONS = 60  # of the power method. Directions that it has not told apart by then are equally good.
FURTHEST = 3.0  # standard deviations: a small island would otherwise take a whole dimension's spread


def spectral_layout(data: Data, axes: Axes) -> np.ndarray:
    """The leading eigenvectors of the graph of contacts, standardised. Shape (nodes, dimensions)."""
    assert data.events is not None
    nodes, dimensions = len(data.context.risk), len(axes["dimension"])
    source, target = data.events[data.events[:, 2].isfinite(), :2].long().numpy().T
    counts = sparse.csr_array(((source != target) * 1.0, (source, target)), (nodes, nodes))
    graph = (counts + counts.T).log1p()
    degree = graph.sum(1)
    # Adding the mean degree keeps nodes with few contacts from dominating (Qin and Rohe 2013).
    weight = 1 / np.sqrt(degree + max(degree.mean(), 1.0))[:, None]
    vectors = np.random.default_rng(0).standard_normal((nodes, dimensions + 1))
    for _ in range(ITERATIONS):
        # Adding the vectors themselves puts negative eigenvalues last.
        vectors = np.linalg.qr(weight * (graph @ (weight * vectors)) + vectors / 2).Q
    layout = (weight * vectors)[:, 1:]  # the first only says who is busy
    layout = (layout - layout.mean(0)) / np.maximum(layout.std(0), 1e-12)
    return np.pad(layout.clip(-FURTHEST, FURTHEST), ((0, 0), (0, dimensions - layout.shape[1])))
