"""A program's sites with labelled dimensions, and their draws carried over to other nodes and windows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_gsurv.data import RiskSet
from pyro_gsurv.design.context import Context
from pyro_gsurv.inference.program import Program, Replay, Site, is_per_node, shape_of
from pyro_gsurv.inference.quantiles import centre, keyed_draw, node_keys
from pyro_gsurv.models.data import NODES, Data, groups_plate

NODE_AXIS = "node"


@dataclass(frozen=True)
class LabelledSite:
    """`axes` has the labels along each dimension. Those of `NODE_AXIS` are left to the context."""

    name: str
    axes: Mapping[str, Any]
    is_derived: bool = False  # a `pyro.deterministic`
    is_embedding: bool = False  # it only makes the positions, and means nothing until those are aligned

    @classmethod
    def of(cls, site: Site, context: Context, **flags: bool) -> LabelledSite:
        name, shape = site["name"], tuple(site["value"].shape)
        known: dict[str, Any] = {NODES: (NODE_AXIS, None, len(context.risk))}
        known |= {
            groups_plate(one.name): (f"{one.name}_group", one.levels, len(one.levels)) for one in context.design.groups
        }
        in_plates = {}
        for frame in site["cond_indep_stack"]:
            # A deterministic site has no batch dimensions, so its plate can only be matched by size.
            axis = max(len(shape) - site["fn"].event_dim + (frame.dim or 0), 0)
            if frame.name in known and shape[axis : axis + 1] == known[frame.name][2:]:
                in_plates[axis] = known[frame.name][:2]
        given = iter(site["infer"].get("axes", {}).items())
        axes = {}
        for axis, size in enumerate(shape):
            dimension, labels = in_plates.get(axis) or next(given, (f"{name}_dim_{axis}", range(size)))
            if labels is not None and len(labels) != size:
                raise ValueError(f"The site {name!r} has {size} values along {dimension!r}, but {len(labels)} labels.")
            axes[dimension] = None if labels is None else tuple(pd.Index(labels, tupleize_cols=False).tolist())
        return cls(name, axes, **flags)

    @property
    def is_per_node(self) -> bool:
        return NODE_AXIS in self.axes

    def coordinates(self, risk: RiskSet) -> dict[str, list[Any]]:
        return {axis: node_names(risk) if labels is None else list(labels) for axis, labels in self.axes.items()}


def node_names(risk: RiskSet) -> list[Any]:
    """One distinct integer or string per node."""
    labels = risk.labels.tolist()
    if risk.bipartite:
        return [f"{('source', 'target')[side]} {label}" for side, label in zip(risk.side, labels, strict=True)]
    return labels if risk.labels.dtype.kind in "iu" else list(map(str, labels))


@dataclass(frozen=True, eq=False)
class Draws:
    """`values` maps each latent site to an array whose first dimension has length `size`."""

    values: Mapping[str, np.ndarray]
    size: int
    n_nodes: int
    seed: int = 0

    @torch.no_grad()
    def replay(self, program: Program, data: Data, draw: int, strict: bool = False) -> Replay:
        """Run a program at one draw.

        Unseen nodes, and whatever else the window adds to a site, come from the prior: from its centre if there is only
        one draw. With `strict` they are an error.
        """
        risk = data.context.risk

        def choose(site: Site) -> torch.Tensor:
            name, shape = site["name"], shape_of(site["fn"])
            if name not in self.values and strict:
                raise ValueError(f"There is no value for the site {name!r}. There are values for {list(self.values)}.")
            known = self.values[name][draw, ...] if name in self.values else None
            if known is not None and known.shape == shape:
                return torch.from_numpy(known)
            if known is not None and (strict or known.ndim != len(shape)):
                raise ValueError(f"The site {name!r} has shape {tuple(shape)}, but its value has {known.shape}.")
            if self.size == 1:
                value = centre(site).clone()
            else:
                keys = data.memo("node keys", lambda: node_keys(risk))
                axes = self._node_axes(site, known, len(risk))
                value = keyed_draw(site, self.seed, draw, dict.fromkeys(axes, keys)).clone()
            if known is not None:
                shared = tuple(slice(min(sizes)) for sizes in zip(known.shape, shape, strict=True))
                value[shared] = torch.from_numpy(known[shared])
            return value

        return Replay(program, data, choose)

    def _node_axes(self, site: Site, known: np.ndarray | None, n_nodes: int) -> list[int]:
        """The axes of a site that run over the nodes: its plate's, or else those that grew just as the nodes did."""
        if is_per_node(site):
            return [len(site["fn"].batch_shape) - 1]
        if known is None or n_nodes == self.n_nodes:
            return []
        sizes = zip(known.shape, shape_of(site["fn"]), strict=True)
        return [axis for axis, growth in enumerate(sizes) if growth == (self.n_nodes, n_nodes)]
