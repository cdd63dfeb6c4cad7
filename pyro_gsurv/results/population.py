"""Where unseen nodes get their terms' parameters from, without the program.

Nodes of one side and the same groups form a stratum. In most programs a stratum's nodes share the prior of each
per-node site, and the terms' per-node parameters are affine in the values of those priors' roots. Both are found by
running the program with a few made-up nodes added, and are kept only if the fitted nodes bear them out.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.inference.program import Program, Replay, Site, is_per_node, shape_of
from pyro_gsurv.inference.quantiles import FAMILIES, FAMILY_NAMES, node_keys, quantile, root_of, transformed, uniforms
from pyro_gsurv.models.data import Data
from pyro_gsurv.process.intensity import Formula
from pyro_gsurv.results.descriptions import ROUNDING, stack
from pyro_gsurv.results.sites import Draws

MAX_PROBES = 5000  # made-up nodes; with more, the population would be larger than most fits
CHECK_VALUE = 0.37  # of every root, for one more made-up node. Anything but 0 and 1 tells a curve from a line.


@dataclass(frozen=True, eq=False)
class Population:
    """Every array but `strata` begins with the dimensions (draws, strata).

    Attributes
    ----------
    strata
        One row each: the side, then the group in each of the design's groupings.
    roots
        By site: the "family" of its prior's root, and that family's "parameters".
    maps
        For each term, by parameter: its "shift", and its "slope" in each element of the roots, site after site.
    """

    strata: np.ndarray
    roots: Mapping[str, Mapping[str, Any]]
    maps: Sequence[Mapping[str, Mapping[str, np.ndarray]]]

    def extend(
        self, formulas: Sequence[Formula], picks: Sequence[int], draws: Draws, context: Context
    ) -> list[Formula] | None:
        """The picked draws' formulas, with a row for each of the context's unseen nodes. None if one has no stratum."""
        stratum = _strata_of(self.strata, context)[draws.n_nodes :]
        if (stratum < 0).any():
            return None
        keys = node_keys(context.risk.take(np.arange(draws.n_nodes, len(context.risk)))[0])
        values = [np.empty((len(picks), len(keys), 0))]
        for name, root in self.roots.items():
            parameters = {key: torch.from_numpy(x[picks][:, stratum]) for key, x in root["parameters"].items()}
            prior = FAMILIES[root["family"]](**parameters, validate_args=False)
            levels = uniforms(draws.seed, name, [picks, keys, *map(np.arange, prior.batch_shape[2:])])
            value = quantile(prior, levels if draws.size > 1 else np.full_like(levels, 0.5))
            assert value is not None
            values.append(value.numpy().reshape(len(picks), len(keys), -1))
        roots = np.concatenate(values, -1)
        extended = []
        for draw, own, formula in zip(picks, roots, formulas, strict=True):
            terms = []
            for term, maps in zip(formula.terms, self.maps, strict=True):
                rows = {
                    name: _apply(map_["shift"][draw], map_["slope"][draw], own, stratum) for name, map_ in maps.items()
                }
                terms.append(term.replace(**{name: torch.cat([getattr(term, name), x]) for name, x in rows.items()}))
            extended.append(formula._replace(terms=tuple(terms)))
        return extended


def _apply(shift: np.ndarray, slope: np.ndarray, roots: np.ndarray, stratum: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(shift[stratum] + np.einsum("nk,nk...->n...", roots, slope[stratum]))


def _strata_of(strata: np.ndarray, context: Context) -> np.ndarray:
    """Each node's row in `strata`, or -1."""
    columns = [context.risk.side, *(grouping.of(context.risk) for grouping in context.design.groups)]
    return pd.MultiIndex.from_arrays(list(strata.T)).get_indexer(pd.MultiIndex.from_arrays(columns))


def _all_strata(context: Context) -> np.ndarray:
    """Those of every node that the tables of groups list."""
    rows = []
    for side in range(1 + context.risk.bipartite):
        tables = [grouping.targets if side else grouping.sources for grouping in context.design.groups]
        combinations = pd.concat(tables, axis=1, join="inner").drop_duplicates().to_numpy() if tables else [()]
        rows += [(side, *combination) for combination in combinations]
    return np.array(rows, np.int64)


class _Probe:
    """A program's data with made-up nodes added. In each stratum, their roots are 0, each unit vector, and a check."""

    def __init__(self, context: Context, first: Replay) -> None:
        self.n_nodes = len(context.risk)
        self.strata = _all_strata(context)
        self.shapes = {site["name"]: site["value"].shape[1:] for site in first.latent if is_per_node(site)}
        sizes = [shape.numel() for shape in self.shapes.values()]
        width = sum(sizes)
        self.per_stratum = width + 2
        if len(self.strata) * self.per_stratum > MAX_PROBES:
            raise ValueError("There are too many strata.")
        block = torch.cat([torch.zeros(1, width), torch.eye(width), torch.full((1, width), CHECK_VALUE)]).double()
        columns = block.repeat(len(self.strata), 1).split(sizes, 1) if sizes else ()
        self.values = {
            name: x.reshape(-1, *shape) for (name, shape), x in zip(self.shapes.items(), columns, strict=True)
        }

        made_up = np.repeat(self.strata, self.per_stratum, 0)
        labels = pd.Index([f"unseen node {number:06d}" for number in range(len(made_up))], dtype=object)
        risk = context.risk
        for side in np.unique(made_up[:, 0]):
            risk = risk.with_nodes(labels[made_up[:, 0] == side], side)
        groups = []
        for grouping, codes in zip(context.design.groups, made_up[:, 1:].T, strict=True):
            sources, targets = (pd.concat([x, pd.Series(codes, labels)]) for x in (grouping.sources, grouping.targets))
            groups.append(dataclasses.replace(grouping, sources=sources, targets=targets))
        self.data = Data(context.replace(risk=risk, groups=tuple(groups)))

    def run(self, program: Program, draws: Draws, draw: int) -> Replay:
        def choose(site: Site) -> torch.Tensor:
            value = torch.from_numpy(draws.values[site["name"]][draw, ...])
            if site["name"] in self.shapes:
                added = transformed(torch.cat([value, self.values[site["name"]]]), root_of(site["fn"])[1])
                value = torch.cat([value, added[self.n_nodes :]])
            if value.shape != shape_of(site["fn"]):
                raise ValueError("A site grows with the nodes, but not along its first dimension in their plate.")
            return value

        return Replay(program, self.data, choose)

    def roots(self, run: Replay) -> dict[str, Any]:
        """With the parameters of every node."""
        found = {}
        for name, shape in self.shapes.items():
            root = root_of(run.sites[name]["fn"])[0]
            full = (len(self.data.context.risk), *shape)
            parameters = {key: getattr(root, key).double().expand(full).numpy() for key in root.arg_constraints}
            found[name] = {"family": FAMILY_NAMES[type(root)], "parameters": parameters}
        return found

    def read(self, run: Replay) -> tuple[Formula, dict[str, Any], tuple[Any, ...]]:
        """The formula on the fitted nodes, and this draw of a population's roots and maps."""
        roots, first = self.roots(run), slice(self.n_nodes, None, self.per_stratum)
        for root in roots.values():
            root["parameters"] = {key: x[first].copy() for key, x in root["parameters"].items()}
        terms, maps = [], []
        for term in run.formula.terms:
            parameters = {name: getattr(term, name) for name in term.per_node if getattr(term, name) is not None}
            terms.append(term.replace(**{name: x[: self.n_nodes] for name, x in parameters.items()}))
            blocks = {
                name: x[self.n_nodes :].unflatten(0, (-1, self.per_stratum)).numpy() for name, x in parameters.items()
            }
            maps.append({name: {"shift": x[:, 0].copy(), "slope": x[:, 1:-1] - x[:, :1]} for name, x in blocks.items()})
        return run.formula._replace(terms=tuple(terms)), roots, tuple(maps)

    def is_borne_out(self, run: Replay) -> bool:
        """Whether every node, fitted or made up, has its stratum's priors and maps."""
        _, roots, maps = self.read(run)
        stratum = _strata_of(self.strata, self.data.context)
        pairs, values = [], [np.empty((len(stratum), 0))]
        for name, everyone in self.roots(run).items():
            pairs += [(x, roots[name]["parameters"][key][stratum]) for key, x in everyone["parameters"].items()]
            inverse = [transform.inv for transform in reversed(root_of(run.sites[name]["fn"])[1])]
            values.append(transformed(run.sites[name]["value"], inverse).reshape(len(stratum), -1).numpy())
        for term, own in zip(run.formula.terms, maps, strict=True):
            for name, map_ in own.items():
                pairs.append((getattr(term, name), _apply(map_["shift"], map_["slope"], np.hstack(values), stratum)))
        return all(itertools.starmap(lambda a, b: np.allclose(a, b, rtol=ROUNDING, atol=ROUNDING), pairs))


@torch.no_grad()
def find_population(
    program: Program, context: Context, draws: Draws, first: Replay
) -> tuple[list[Formula], Population] | None:
    """Every draw's formula, and the population, if the program has one. `first` is its run at the first draw."""
    try:
        probe = _Probe(context, first)
        if not all(probe.is_borne_out(probe.run(program, draws, draw)) for draw in {0, draws.size - 1}):
            return None
        formulas, roots, maps = zip(*(probe.read(probe.run(program, draws, i)) for i in range(draws.size)), strict=True)
    except Exception:  # the program need not run on nodes that it has never heard of, and may refuse in any way
        return None
    return list(formulas), Population(probe.strata, stack(roots), stack(maps))
