"""The relational event models, whose effects the user names in formulas."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.present import Present
from pyro_gsurv.models import priors
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.marks import marks
from pyro_gsurv.models.priors import HOLD, Axes, Recipe
from pyro_gsurv.models.sampling import Model, Sampler
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.statistics.formulas import parse
from pyro_gsurv.terms.formula_rates import ActorRate, DyadRate, FormulaTerm
from pyro_gsurv.terms.present import seen_by

SCALE = 10.0  # of the log factor between the two ends of a regressor's range. Published ones reach 7.
RANGE_EVENTS = 20_000  # from which, with as many random dyads, the ranges are taken
EXACT_START = {"jitter": False}  # a step off 0 times a count in the thousands would overflow
INTERCEPT_WIDTH = "+ intercept"  # the key of the factor on its prior, which no term of a formula can have
RANDOM = {"sender": "sociality", "receiver": "receptivity"}


def _ranges(context: Context, axes: Axes) -> dict[str, np.ndarray]:
    """Each regressor's origin and range, as `FormulaModel.learn` has them, or else 0 and 1."""
    return {name: context.design.own.get(name, np.array([0.0, 1.0])) for name in axes["effect"]}


def _effects(context: Context, axes: Axes) -> Any:
    return dist.Normal(as_tensor(0.0), as_tensor([SCALE / width for _, width in _ranges(context, axes).values()]))


def _intercept(of_nodes: bool) -> Recipe:
    def mean(context: Context) -> float:
        return math.log(context.design.traffic / len(context.candidates[0]) if of_nodes else context.event_rate)

    def prior(context: Context, axes: Axes) -> Any:
        """Wide enough for effects whose regressors are never near 0."""
        return dist.Normal(as_tensor(mean(context)), as_tensor(SCALE * context.design.own.get(INTERCEPT_WIDTH, 1.0)))

    return Recipe(
        f"Normal(log(events per {'node' if of_nodes else 'dyad'} and unit), {SCALE:g}), wider for terms far from 0",
        prior,
        infer=EXACT_START,
        ranges=lambda context, axes: {"intercept": (0.0, 1.0)},
        start=lambda data, axes: np.array(mean(data.context)),
    )


_RECIPES = {
    "effects": Recipe(
        f"Normal(0, {SCALE:g} / the regressor's range in training)",
        _effects,
        ("effect",),
        EXACT_START,
        ranges=_ranges,
        start=lambda data, axes: np.zeros(len(axes["effect"])),
    ),
    "sociality_scale": priors.log_normal(0.7, 0.7, "how much nodes differ as senders").over(infer=HOLD),
    "sociality": priors.normal(1, "times its scale"),
    "receptivity_scale": priors.log_normal(0.7, 0.7, "how much nodes differ as receivers").over(infer=HOLD),
    "receptivity": priors.normal(1, "times its scale"),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulaModel(Model):
    """
    Parameters
    ----------
    random
        The nodes' random effects: some of "sender" and "receiver". In an undirected `REM` a node has one, for both.
    ordinal
        Whether only the order of events counts. There is then no intercept.
    priors
        Replacements by site name, such as "effects" and "intercept", which is per unit of model time.
    """

    random: tuple[str, ...] = tuple(RANDOM)
    ordinal: bool = False

    is_log_linear = True
    refine = False

    def __post_init__(self) -> None:
        super().__post_init__()
        random = (self.random,) if isinstance(self.random, str) else tuple(self.random or ())
        if not set(random) <= set(RANDOM):
            raise ValueError(f"random must hold some of 'sender' and 'receiver', not {self.random!r}.")
        object.__setattr__(self, "random", random)

    def _bare_term(self, context: Context) -> FormulaTerm:
        """With no parameters."""
        raise NotImplementedError

    def _with_loops(self, formula: str, context: Context) -> str:
        """Self-loops have a rate of their own, which would otherwise pass for an effect of every `same` term."""
        has_term = any(factor.text == "self_loop" for term in parse(formula) for factor in term)
        if has_term or not (self.random and context.risk.self_loops):
            return formula
        return f"{formula} + self_loop" if parse(formula) else "self_loop"

    def _unused(self) -> set[str]:
        absent = [site for end, site in RANDOM.items() if end not in self.random]
        return {*absent, *(f"{site}_scale" for site in absent), *["intercept"] * self.ordinal}

    def labels(self, context: Context) -> Axes:
        formulas = self._bare_term(context).formulas(context)
        prefixes = {part: f"{part}: " * (len(formulas) > 1) for part in formulas}
        return {"effect": [prefixes[part] + one.label for part, regressors in formulas.items() for one in regressors]}

    def _node_effects(self, data: Data, sample: Sampler, site: str, is_used: bool) -> torch.Tensor | None:
        if not is_used:
            return None
        scale = sample(f"{site}_scale")
        with data.nodes:
            return sample(site, 0.0, scale)

    def learn(self, context: Context, events: np.ndarray, rng: np.random.Generator, bar: Any) -> dict[str, Any]:
        """Each regressor's range, among the events and as many random dyads, and its *origin*: the value in that range
        nearest to 0, which an intercept must make up for. No seed changes them."""
        term, log = self._bare_term(context), np.concatenate([context.window.past, events])
        events, rng = events[:: -(-len(events) // RANGE_EVENTS)], np.random.default_rng(0)
        sources, targets = (rng.choice(nodes, len(events)) for nodes in context.candidates)
        others = make_events(sources, targets, events["time"])
        queries = np.concatenate([events, others[context.at_risk(others["source"], others["target"], others["time"])]])
        origins: list[float] = []
        widths: list[float] = []
        for part, regressors in term.formulas(context).items():
            own = queries.copy()
            own["target"] = -1 if part == "rate" and term.of_nodes else own["target"]
            x, _ = Present(context, [regressors]).read(log, own, seen_by(context, log, own["time"]))
            origins += np.clip(0.0, x.min(0), x.max(0)).tolist() if part == "rate" else [0.0] * len(regressors)
            widths += [width or 1.0 for width in np.ptp(x, axis=0)]
        ranges = dict(zip(self.labels(context)["effect"], np.column_stack([origins, widths]), strict=True))
        return ranges | {INTERCEPT_WIDTH: np.array(math.hypot(1, *np.divide(origins, widths)))}


@dataclass(frozen=True, eq=False, repr=False)
class REM(FormulaModel):
    """The relational event model (Butts 2008): each dyad's log rate is linear in the terms of a formula, such as
    ``"log1p(inertia) + log1p(reciprocity) + transitivity + same(team)"``. For the options see `FormulaModel`."""

    formula: str = ""

    ignores_window = True
    recipes = {"intercept": _intercept(of_nodes=False), **_RECIPES}

    def __post_init__(self) -> None:
        super().__post_init__()
        parse(self.formula)

    def __call__(self, data: Data) -> torch.Tensor:
        """λ_uv = exp(intercept + effects · formula_uv + sociality_u + receptivity_v)."""
        sample, directed = Sampler(self, data), data.context.risk.directed
        intercept = 0.0 if self.ordinal else sample("intercept")
        effects = sample("effects")
        sociality = self._node_effects(
            data, sample, "sociality", "sender" in self.random or bool(self.random and not directed)
        )
        receptivity = self._node_effects(data, sample, "receptivity", "receiver" in self.random and directed)
        term = DyadRate(
            self._with_loops(self.formula, data.context),
            effects,
            intercept,
            sociality=sociality,
            receptivity=receptivity,
            ordinal=self.ordinal,
        )
        return pyro.sample("events", NetworkProcess([term, marks(data, self)], data.context), obs=data.events)

    def _bare_term(self, context: Context) -> FormulaTerm:
        return DyadRate(self._with_loops(self.formula, context), ordinal=self.ordinal)


@dataclass(frozen=True, eq=False, repr=False)
class DyNAM(FormulaModel):
    """The dynamic network actor model (Stadtfeld and Block 2017): the formula `rate` says when a node acts, and the
    formula `choice` whom it picks. For the options see `FormulaModel`."""

    rate: str = ""
    choice: str = ""

    ignores_window = True
    recipes = {"intercept": _intercept(of_nodes=True), **_RECIPES}

    def __post_init__(self) -> None:
        super().__post_init__()
        parse(self.rate)
        parse(self.choice)

    def __call__(self, data: Data) -> torch.Tensor:
        """λ_uv = exp(intercept + effects · rate_u + sociality_u) · softmax_v(effects · choice_uv + receptivity_v)."""
        sample = Sampler(self, data)
        intercept = 0.0 if self.ordinal else sample("intercept")
        effects = sample("effects")
        sociality = self._node_effects(data, sample, "sociality", "sender" in self.random)
        receptivity = self._node_effects(data, sample, "receptivity", "receiver" in self.random)
        term = ActorRate(
            self.rate,
            self._with_loops(self.choice, data.context),
            effects,
            intercept,
            sociality=sociality,
            receptivity=receptivity,
            ordinal=self.ordinal,
        )
        return pyro.sample("events", NetworkProcess([term, marks(data, self)], data.context), obs=data.events)

    def _bare_term(self, context: Context) -> FormulaTerm:
        return ActorRate(self.rate, self._with_loops(self.choice, context), ordinal=self.ordinal)
