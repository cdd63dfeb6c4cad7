"""A program's draws and the terms that they give, for any window and nodes. It never changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pyro_gsurv.design.context import Context
from pyro_gsurv.inference.program import Program, Replay, Site, ignores_window
from pyro_gsurv.models.data import Data
from pyro_gsurv.process.intensity import Formula, Intensity
from pyro_gsurv.results.descriptions import code_in, describe, same
from pyro_gsurv.results.population import Population, find_population
from pyro_gsurv.results.sites import Draws, LabelledSite


@dataclass(frozen=True, eq=False)
class Posterior:
    """`of` makes one from a program and its draws.

    Attributes
    ----------
    program
        None in a fit that was opened without its code. Its `formulas` and `population` then serve every window.
    context
        Of the training window.
    derived
        The draws of each `pyro.deterministic`.
    formulas
        Each draw's terms on the fitted nodes.
    """

    program: Program | None
    context: Context
    sites: tuple[LabelledSite, ...]
    draws: Draws
    derived: Mapping[str, np.ndarray]
    formulas: tuple[Formula, ...]
    population: Population | None

    @classmethod
    def of(cls, program: Program, data: Data, values: Mapping[str, np.ndarray], size: int, seed: int = 0) -> Posterior:
        """Evaluate a program at these draws, in the training window."""
        context = Context.of(data.context.design, data.context.window)
        draws = Draws(values, size, len(context.risk), seed)
        first = draws.replay(program, data, 0, strict=True)
        last = draws.replay(program, data, size - 1, strict=True) if size > 1 else first
        # One pass gives the population and the formulas too, if the made-up nodes leave the fitted ones' alone.
        found = None if any(code_in(describe(first.formula.terms))) else find_population(program, context, draws, first)
        if found and not (_agree(found[0][0], first.formula) and _agree(found[0][-1], last.formula)):
            found = None
        formulas, population = found or ([], None)
        derived: dict[str, list[np.ndarray]] = {site["name"]: [] for site in first.derived}
        for draw in range(size) if derived or not found else ():
            run = draws.replay(program, data, draw, strict=True)
            formulas += [] if found else [run.formula]
            for site in run.derived:
                derived[site["name"]].append(site["value"].detach().numpy())
        sites = [
            LabelledSite.of(site, context, is_embedding=_only_makes_positions(site, program, first))
            for site in first.latent
        ]
        sites += [LabelledSite.of(site, context, is_derived=True) for site in first.derived]
        stacked = {name: np.stack(value) for name, value in derived.items()}
        return cls(program, context, tuple(sites), draws, stacked, tuple(formulas), population)

    @property
    def size(self) -> int:
        return self.draws.size

    @property
    def needs_process(self) -> bool:
        """Whether the terms refer to modules of this process, so that they cannot go to another."""
        return bool(self.formulas[0].weights)

    @property
    def has_habits(self) -> bool:
        return any(term.is_habit for term in self.formulas[0].terms)

    def evenly(self, at_most: int | None = None) -> list[int]:
        """All the draws, or so many evenly spaced ones."""
        return np.unique(
            np.linspace(0, self.size - 1, min(at_most or self.size, self.size)).round().astype(int)
        ).tolist()

    def intensities(self, context: Context | None = None, picks: Sequence[int] | None = None) -> list[Intensity]:
        """The intensities of these draws, by default all, in a context whose nodes begin with the fitted ones."""
        context = self.context if context is None else context
        picks = self.evenly() if picks is None else picks
        formulas = self._formulas(context, sorted({0, self.size - 1, *picks}))
        return [Intensity(formulas[draw], context) for draw in picks]

    def intensity(self, draw: int = 0) -> Intensity:
        return Intensity(self.formulas[draw], self.context)

    def _formulas(self, context: Context, picks: list[int]) -> dict[int, Formula]:
        """The program's terms in this context. It is replayed for every draw, unless the first and the last show that
        it gives what is known already."""
        known: list[Formula] | None = [self.formulas[draw] for draw in picks]
        if known and len(context.risk) > self.draws.n_nodes:
            known = self.population.extend(known, picks, self.draws, context) if self.population else None
        if self.program is not None and context is not self.context and not (known and ignores_window(self.program)):
            data = Data(context)
            ends = {draw: self.draws.replay(self.program, data, draw).formula for draw in (picks[0], picks[-1])}
            if not (known and _agree(known[0], ends[picks[0]]) and _agree(known[-1], ends[picks[-1]])):
                known = [ends.get(draw) or self.draws.replay(self.program, data, draw).formula for draw in picks]
        if known is None:
            unseen = context.risk.labels[self.draws.n_nodes :].tolist()
            raise ValueError(
                f"This fit has not seen the node {unseen[0]!r}, and only its program can say what to expect of it. "
                "Pass the same model as model=."
            )
        return dict(zip(picks, known, strict=True))

    def is_given_by(self, program: Program, context: Context) -> bool:
        """Whether a program gives these terms at these draws, in this context of the fitted nodes."""
        try:
            runs = {draw: self.draws.replay(program, Data(context), draw, strict=True) for draw in {0, self.size - 1}}
        except Exception:  # whatever a program raises here, it gives no terms
            return False
        return all(_agree(run.formula, self.formulas[draw]) for draw, run in runs.items())


def _agree(one: Formula, other: Formula) -> bool:
    return same(describe(one.terms), describe(other.terms))


@torch.no_grad()
def _only_makes_positions(site: Site, program: Program, run: Replay) -> bool:
    """Whether a site has the shape of the embeddings, and changing it changes them and nothing else."""
    embedding = Intensity(run.formula, run.data.context).embedding()
    if embedding is None or site["value"].shape != embedding.position.shape:
        return False
    values = {one["name"]: one["value"] for one in run.latent}
    values[site["name"]] = site["value"] * 0.9 + 0.05  # still within a positive or a unit support
    moved = Replay(program, run.data, lambda one: values[one["name"]])
    changed = [
        before
        for before, after in zip(_tensors(run.formula), _tensors(moved.formula), strict=True)
        if not torch.equal(before, after)
    ]
    return len(changed) == 1 and changed[0] is embedding.position


def _tensors(formula: Formula) -> list[torch.Tensor]:
    parts = (part for term in formula.terms for part in term.parts())
    return [value for part in parts for value in vars(part).values() if isinstance(value, torch.Tensor)]
