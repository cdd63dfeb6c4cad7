"""MAP, SVI and NUTS, each built on the one before."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from pyro.ops.stats import effective_sample_size, split_gelman_rubin
from threadpoolctl import threadpool_limits

from pyro_gsurv.inference.chains import Chain, nuts_chain, refine
from pyro_gsurv.inference.estimators import Contrastive, Sampled
from pyro_gsurv.inference.metric import estimate_metric
from pyro_gsurv.inference.optimise import Optimum, ascend, find_mode
from pyro_gsurv.inference.program import Program, seeded
from pyro_gsurv.inference.target import Target
from pyro_gsurv.models.data import Data
from pyro_gsurv.resources import one_torch_thread, parallel, progress_bar, require_memory

EXACT_PAIRS = {True: 8_000_000, False: 150_000}
"""The most pairs of nodes whose base rates are summed exactly at every step, by whether that sum is compiled."""

CHEAP = 100_000
"""SVI is refined by HMC up to this cost of a gradient, counted in events times terms."""


@dataclass(frozen=True)
class Diagnostics:
    """How a fit went. `problems` is empty if it converged."""

    method: str
    steps: int = 0
    seconds: float = 0.0
    likelihood: str = "exact"
    chains: int = 1
    refined: bool = False
    diverged: tuple[bool, ...] = ()
    max_r_hat: float | None = None
    min_ess: float | None = None
    problems: tuple[str, ...] = ()

    def describe(self) -> list[tuple[str, str]]:
        """Rows for a printed table."""
        if self.method in ("prior", "given"):
            return [("method", "draws from the prior" if self.method == "prior" else "parameters set by hand")]
        method = f"{self.method.upper()}{', refined by HMC' * self.refined} ({self.steps} steps, {self.seconds:.1f} s)"
        rows = [("method", method), ("likelihood", self.likelihood)]
        rows.append(("converged", f"NO: {'; '.join(self.problems)}" if self.problems else "yes"))
        if self.min_ess is not None:
            r_hat = "" if self.max_r_hat is None else f", largest R-hat {self.max_r_hat:.3f}"
            rows.append(
                ("mixing", f"smallest effective sample {self.min_ess:.0f}{r_hat}, {sum(self.diverged)} divergences")
            )
        return rows


@dataclass(frozen=True)
class Settings:
    method: str
    seed: int
    draws: int
    max_steps: int
    estimator: Any
    refine: bool | None
    chains: int
    warmup: int
    device: str
    progress: bool


def _pairs(target: Target) -> float:
    context = target.data.context
    if context.risk.pairs is not None:
        return len(context.risk.pairs) / 2
    return len(context.ends(0)) * len(context.ends(1)) / (1 if context.risk.bipartite else 2)


def _estimator(target: Target, choice: Any) -> Sampled | Contrastive | None:
    if isinstance(choice, Sampled | Contrastive):
        return choice
    if choice not in ("auto", "exact"):
        raise ValueError(f"estimator must be 'auto', 'exact', gs.Sampled() or gs.Contrastive(), not {choice!r}.")
    limit = EXACT_PAIRS[target.base_is_compiled or target.device.type != "cpu"]
    if choice == "exact" or (_pairs(target) <= limit and len(target.table.batches) <= 5):
        return None
    return Sampled(256 if target.base_is_compiled else 32)


def _optimise(target: Target, estimator: Any, settings: Settings, rng: np.random.Generator, bar: Any) -> Optimum:
    """The mode for MAP, and otherwise the guide."""
    variational = target.jacobian = settings.method != "map"
    stream = itertools.repeat(None) if estimator is None else estimator.stream(target, rng)
    fixed = None if estimator is None else estimator.fixed(target, rng)
    if estimator is None or fixed is not None:
        at = find_mode(target, fixed, settings.max_steps, 10 if variational or estimator else 1, rng, bar)
    else:
        at = Optimum(target.start, estimate_metric(target, target.start, target.held, rng), False, 0)
        at = ascend(target, stream, at, False, settings.max_steps, rng, bar)
    if variational:
        bar.set_description("SVI", refresh=False)
        at = at._replace(metric=estimate_metric(target, at.x, target.point, rng, events=12_000))
    if variational or fixed is not None:
        at = ascend(target, stream, at, variational, settings.max_steps, rng, bar)
    return at


def _mixing(chains: list[Chain], watched: np.ndarray) -> dict[str, Any]:
    draws = torch.from_numpy(np.stack([chain.draws[:, watched] for chain in chains]))
    out: dict[str, Any] = {"diverged": tuple(np.concatenate([chain.diverged for chain in chains]).tolist())}
    if draws.shape[1] >= 4 and watched.any():
        out["min_ess"] = effective_sample_size(draws).nan_to_num().min().item()
        out["max_r_hat"] = split_gelman_rubin(draws).max().item() if len(chains) > 1 else None
    return out


def infer(program: Program, data: Data, settings: Settings) -> tuple[dict[str, np.ndarray], Diagnostics]:
    """Draws of every latent site, chain after chain along the first dimension."""
    began, rng, method = time.perf_counter(), np.random.default_rng(settings.seed), settings.method
    with seeded(settings.seed), one_torch_thread(), threadpool_limits(1), progress_bar("MAP", settings.progress) as bar:
        target = Target(program, data, settings.device)
        n_draws = 1 if method == "map" else settings.draws * (settings.chains if method == "nuts" else 1)
        require_memory(24 * n_draws * len(target.start), f"{n_draws:,} draws", "Ask for fewer draws= or dimensions=.")
        estimator = _estimator(target, settings.estimator)
        if estimator and (method == "nuts" or settings.refine):
            raise ValueError(
                "NUTS and refine=True need the exact likelihood. Use SVI, or pass estimator='exact' and wait."
            )
        with pyro.validation_enabled(False), np.errstate(over="ignore", invalid="ignore"):
            if not np.isfinite(
                target.gradient(target.start, next(estimator.stream(target, rng)) if estimator else None)[0]
            ):
                raise ValueError(_explain(target))
            at = _optimise(target, estimator, settings, rng, bar)
            problems = [] if at.converged else [f"it was still improving after {at.steps} steps; raise max_steps="]
            problems += _overrated(target, at.x) if isinstance(estimator, Contrastive) else []
            cost = len(target.table.events) * target.n_terms + _pairs(target) * (0.1 if target.base_is_compiled else 3)
            refined = method == "svi" and (
                cost <= CHEAP and not estimator if settings.refine is None else settings.refine
            )
            mixing, watched = {}, ~target.local & ~target.point
            if method == "nuts":
                run = partial(nuts_chain, program, data, settings.device, at, settings.warmup, settings.draws)
                seeds = rng.integers(2**62, size=settings.chains).tolist()
                chains = list(parallel(run, seeds, "NUTS chains", settings.progress, prefer="processes"))
                x, mixing = np.concatenate([chain.draws for chain in chains]), _mixing(chains, watched)
                problems = _chain_problems(mixing, len(x))
            elif refined:
                bar.set_description("HMC", refresh=False)
                chain = refine(target, at, settings.draws, rng, bar)
                x, mixing = chain.draws, _mixing([chain], watched & ~target.held)
                stuck = chain.acceptance < 0.3 or chain.diverged.mean() > 0.1
                problems += ["its HMC refinement often diverged or stood still; try method='nuts'"] if stuck else []
            else:
                x = at.x[None] if method == "map" else at.x + at.metric.push(rng.standard_normal((n_draws, len(at.x))))
        draws = {name: value.numpy().copy() for name, value in target.values(torch.from_numpy(x)).items()}
    if broken := [name for name, value in draws.items() if not np.isfinite(value).all()]:
        raise FloatingPointError(
            f"The fit broke down: {broken[0]!r} is not finite. Try tighter priors or another seed."
        )
    return draws, Diagnostics(
        method=method,
        steps=at.steps,
        seconds=time.perf_counter() - began,
        likelihood=f"estimated by {estimator}" if estimator else "exact",
        chains=settings.chains if method == "nuts" else 1,
        refined=bool(refined),
        problems=tuple(problems),
        **mixing,
    )


@torch.no_grad()
def _overrated(target: Target, x: np.ndarray) -> list[str]:
    """At a true optimum the terms together expect about as many events as there are. An estimator can miss that."""
    clocks, observed = target.run(torch.from_numpy(x))[1].clocks, len(target.table.events)
    expected = sum(term.integral(view).item() for term in clocks for view in target.table.batches)
    if expected <= 1.5 * observed + 10:
        return []
    return [f"its estimator missed hazard: it expects {expected:.3g} events, not {observed:,}; use estimator='auto'"]


def _chain_problems(mixing: dict[str, Any], draws: int) -> list[str]:
    problems = []
    if (mixing.get("max_r_hat") or 0) > 1.05:
        problems.append(f"its chains disagree (R-hat {mixing['max_r_hat']:.2f}); raise warmup= and draws=")
    if sum(mixing["diverged"]) > 0.01 * draws:
        problems.append(f"{sum(mixing['diverged'])} of {draws} transitions diverged; tighten the priors")
    return problems


@torch.no_grad()
def _explain(target: Target) -> str:
    """Name what makes the log posterior or its gradient infinite at the start."""
    run, intensity = target.run(torch.from_numpy(target.start))
    view = target.table.batches[0]
    parts = {f"the prior of {site['name']!r}": site["fn"].log_prob(site["value"]) for site in run.sites}
    parts |= {f"the rate of the term {term.name!r}": term.rate(view).sqrt() for term in intensity.terms}
    parts |= {f"the cumulative hazard of the term {term.name!r}": term.integral(view) for term in intensity.clocks}
    parts["the log intensity of some event"] = intensity.log_firings(view)
    cause = next((name for name, value in parts.items() if not value.isfinite().all()), "the gradient")
    return f"The fit cannot start: {cause} is negative or not finite at the priors' centres. Check its formula."
