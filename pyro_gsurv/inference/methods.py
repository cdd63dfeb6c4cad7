"""MAP, SVI and NUTS, each built on the one before."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from pyro_gsurv.history.partners import Sampling
from pyro_gsurv.inference import chains, log_linear, stock
from pyro_gsurv.inference.diagnostics import Diagnostics, chain_problems, smallest_bulk_ess, too_few_draws, worst_mixing
from pyro_gsurv.inference.estimators import Contrastive, Sampled
from pyro_gsurv.inference.guide import MAX_STEPS, FisherNormal, fisher_start, starting_mode
from pyro_gsurv.inference.log_posterior import Initial, LogPosterior
from pyro_gsurv.inference.metric import Metric, estimate_metric
from pyro_gsurv.inference.optimise import METRIC_EVENTS, RATES, START_LOOSENESS, Optimum, ascend, find_mode
from pyro_gsurv.inference.program import Program, Replay, exclusive, is_param, require_room_for_draws
from pyro_gsurv.inference.quantiles import centre
from pyro_gsurv.models.data import Data
from pyro_gsurv.models.marks import marks_alone
from pyro_gsurv.resources import one_thread, parallel, progress_bar


class DyadSum(NamedTuple):
    """What the base rates' sum over dyads costs."""

    exact_pairs: int  # the most that are summed exactly at every step: about 50 ms' worth
    width: int  # of the sample that takes over
    events_per_pair: float  # a pair's cost, against an event's in one term


COMPILED_SUM, TORCH_SUM = DyadSum(8_000_000, 256, 0.1), DyadSum(150_000, 32, 3.0)
HABIT_PAIRS = 1_000_000  # a habit visits a pair four times, and the steps of SVI are noisy anyway
EXACT_BATCHES = 5  # with more, a step on one batch gains more than it loses by noise
MAX_REFINED_COST = 100_000  # of a gradient, in events times terms. Refining then takes under a minute.
MIN_ACCEPTANCE, MAX_DIVERGED = 0.3, 0.1  # beyond these the refinement has not moved, or not truly
RESUMED_RATES = (0.2,)  # between a fresh fit's last two, as only new nodes and periods have far to go
MAX_EXPECTED = 1.5  # times the observed events. At an optimum the terms expect about as many as there are.

Estimator = Sampled | Contrastive


@dataclass(frozen=True)
class Settings:
    """The options of `gs.fit`."""

    method: str
    seed: int
    draws: int
    progress: bool
    max_steps: int = MAX_STEPS
    estimator: Any = "auto"
    refine: bool | None = None
    chains: int = 4
    warmup: int = 200
    device: str = "cpu"
    guide: Any = None
    initial: Initial | None = None
    initial_spread: Initial | None = None  # with it, the default guide goes on from there without seeking the mode


class Inferred(NamedTuple):
    draws: dict[str, np.ndarray]  # chain after chain along the first dimension
    diagnostics: Diagnostics
    losses: np.ndarray = np.empty(0)
    guide: Callable[[], FisherNormal] | None = None  # makes the default guide as it was trained


def infer(program: Program, data: Data, settings: Settings) -> tuple[Data, Inferred]:
    """Also returns the data, with what the program has learned from them first."""
    began = time.perf_counter()
    data = data.learned_by(program, settings.seed, settings.progress)
    if _has_marks_apart(program, data, settings):
        of_times = _infer(program, dataclasses.replace(data, with_marks=False), settings)
        own = dataclasses.replace(settings, estimator="exact", refine=bool(settings.refine), seed=settings.seed + 1)
        inferred = _joined(of_times, _infer(partial(marks_alone, program), data, own))  # type: ignore[arg-type]
    else:
        inferred = _infer(program, data, settings)
    diagnostics = dataclasses.replace(inferred.diagnostics, seconds=time.perf_counter() - began)
    return data, inferred._replace(diagnostics=diagnostics)


def _has_marks_apart(program: Program, data: Data, settings: Settings) -> bool:
    """Whether the posterior is a product of the marks' and the rest's, which are each fitted in their own best way."""
    marks = data.context.design.marks
    if not ((marks.has_types or marks.lasts) and getattr(program, "fits_marks_apart", False)) or settings.guide:
        return False
    terms = Replay(program, data, centre).formula.terms
    return any(term.is_mark for term in terms) and all(term.produces is None for term in terms)


def _joined(of_times: Inferred, of_marks: Inferred) -> Inferred:
    """With the worse of their diagnostics. No one guide covers both."""
    one, other = of_times.diagnostics, of_marks.diagnostics
    worst: dict[str, Any] = {"steps": one.steps + other.steps}
    worst["problems"] = (*one.problems, *(f"in its types or durations, {problem}" for problem in other.problems))
    for name, pick in (("max_r_hat", max), ("min_ess", min)):
        worst[name] = pick((x for x in (getattr(one, name), getattr(other, name)) if x is not None), default=None)
    worst["diverged"] = tuple(map(any, itertools.zip_longest(one.diverged, other.diverged)))
    return Inferred(of_times.draws | of_marks.draws, dataclasses.replace(one, **worst), of_times.losses)


def _infer(program: Program, data: Data, settings: Settings) -> Inferred:
    rng, method = np.random.default_rng(settings.seed), settings.method
    laplace = program.laplace(data) if hasattr(program, "laplace") else None
    with one_thread(), np.errstate(over="ignore", invalid="ignore"), progress_bar("MAP", settings.progress) as bar:
        resumes, initial = settings.initial_spread is not None, None if laplace else settings.initial
        posterior = LogPosterior(program, data, settings.device, settings.seed, initial, with_held=resumes)
        size = 1 if method == "map" else settings.draws * (settings.chains if method == "nuts" else 1)
        require_room_for_draws(size, len(posterior.start))
        estimator = _estimator(posterior, settings)
        if not laplace:
            _require_finite_start(posterior, estimator, rng)
        report: dict[str, Any] = {"problems": []}
        guide, problems = None, []
        if settings.guide is not None:
            at = starting_mode(posterior, None, settings.max_steps, rng, bar)
            problems += log_linear.unidentified(posterior, at.x)
            bar.set_description("SVI", refresh=False)
            draws, losses, converged = stock.train(
                settings.guide, posterior, at.x, size, settings.max_steps, settings.seed, bar
            )
            at = at._replace(converged=converged, steps=at.steps + len(losses), losses=losses)
            report["guide"] = stock.guide_name(settings.guide)
        else:
            if laplace:
                at = _around_start(posterior, *laplace)
            elif method == "map":
                at = _map(posterior, estimator, settings.max_steps, rng, bar)
                problems += log_linear.unidentified(posterior, at.x)
            else:
                at = _default_guide(posterior, estimator, settings, problems, rng, bar)
            x, widening = at.x[None], None
            # Without random effects the user has asked for the textbook model, and with a chain for its own posterior.
            has_random_effects = posterior.is_log_linear and posterior.local.any()
            if has_random_effects and method == "svi" and not _refines(posterior, estimator, settings):
                at, widening = log_linear.widened(posterior, at)
            if method != "map":
                guide = partial(FisherNormal.at, program, at._replace(losses=()), ~posterior.learned)
                x, report = _draw(posterior, at, size, estimator, settings, rng, bar)
            draws = {name: value.numpy().copy() for name, value in posterior.values(torch.from_numpy(x)).items()}
            report |= {"is_laplace": bool(laplace), "widening": widening}
        if not at.converged:
            problems.insert(0, f"it was still improving after {at.steps} steps; raise max_steps=")
        if isinstance(estimator, Contrastive):
            problems += _overrated(posterior, at.x)
        problems += log_linear.too_rough(posterior, at.x, rng)
    if broken := [name for name, value in draws.items() if not np.isfinite(value).all()]:
        raise FloatingPointError(
            f"The fit broke down: {broken[0]!r} is not finite. Try tighter priors or another seed."
        )
    report["problems"] = (*problems, *report["problems"])
    sampled = Sampled(posterior.sampling.width) if posterior.sampling else estimator
    likelihood = f"estimated by {sampled}" if sampled else "exact"
    if laplace and method != "nuts" and not (settings.refine or settings.guide):
        likelihood = "estimated from a sample of each event's candidates"
    diagnostics = Diagnostics(method, at.steps, likelihood=likelihood, **report)
    return Inferred(draws, diagnostics, np.array(at.losses), guide)


def _around_start(posterior: LogPosterior, root: np.ndarray, losses: np.ndarray, converged: bool) -> Optimum:
    """The Gaussian of a program that has found its own mode."""
    metric = Metric(np.linalg.norm(root, axis=1), np.arange(len(root)), root, sparse.csc_array(root.shape))
    return Optimum(posterior.start, metric, converged, len(losses), tuple(losses))


def _pairs(posterior: LogPosterior) -> float:
    context = posterior.data.context
    if context.risk.pairs is not None:
        return len(context.risk.pairs) / 2
    sources, targets = context.candidates
    return len(sources) * len(targets) / (1 if context.risk.bipartite else 2)


def _dyad_sum(posterior: LogPosterior) -> DyadSum:
    return TORCH_SUM if posterior.sums_dyads_in_torch else COMPILED_SUM


def _estimator(posterior: LogPosterior, settings: Settings) -> Estimator | None:
    choice = settings.estimator
    needs_exact = settings.method == "nuts" or settings.refine or settings.guide is not None
    if not isinstance(choice, Estimator):
        if choice not in ("auto", "exact"):
            raise ValueError(f"estimator must be 'auto', 'exact', gs.Sampled() or gs.Contrastive(), not {choice!r}.")
        width = None if choice == "exact" else _needed_width(posterior, settings.method == "svi" and not needs_exact)
        if width is None:
            return None
        choice = Sampled(width)
    if needs_exact:
        raise ValueError(
            "NUTS, refine=True and guide= need the exact likelihood. Use the default SVI, or pass "
            "estimator='exact' and wait."
        )
    if not posterior.first_term.is_whole:
        return choice
    if isinstance(choice, Contrastive):
        raise ValueError("This model cannot be fitted by gs.Contrastive(). Use gs.Sampled().")
    posterior.sampling = Sampling(choice.width, settings.seed)
    return None


def _needed_width(posterior: LogPosterior, is_noisy: bool) -> int | None:
    """Of the sample that takes over from the exact likelihood, or None if that is cheap."""
    if posterior.first_term.is_whole:
        return posterior.first_term.needed_width(posterior.table.whole)
    limit = (_dyad_sum(posterior) if posterior.device.type == "cpu" else COMPILED_SUM).exact_pairs
    if posterior.has_habits and is_noisy:
        limit = min(limit, HABIT_PAIRS)
    is_cheap = _pairs(posterior) <= limit and len(posterior.table.batches) <= EXACT_BATCHES
    return None if is_cheap else _dyad_sum(posterior).width


def _map(
    posterior: LogPosterior, estimator: Estimator | None, max_steps: int, rng: np.random.Generator, bar: Any
) -> Optimum:
    if estimator is None:
        return find_mode(posterior, None, posterior.held, False, 1, max_steps, rng, bar)
    fixed = estimator.fixed(posterior, rng)
    if fixed is None:
        at = Optimum(posterior.start, estimate_metric(posterior, posterior.start, posterior.held, False, rng))
    else:
        at = find_mode(posterior, fixed, posterior.held, False, START_LOOSENESS, max_steps, rng, bar)
    return ascend(posterior, estimator.stream(posterior, rng), at, False, False, max_steps, rng, bar)


def _default_guide(
    posterior: LogPosterior,
    estimator: Estimator | None,
    settings: Settings,
    problems: list[str],
    rng: np.random.Generator,
    bar: Any,
) -> Optimum:
    """What is wrong with the mode is added to `problems`."""
    max_steps = settings.max_steps
    stream: Any = itertools.repeat(None) if estimator is None else estimator.stream(posterior, rng)
    train = partial(ascend, posterior, stream, variational=True, jacobian=True, max_steps=max_steps, rng=rng, bar=bar)
    if settings.initial_spread is not None and not posterior.is_log_linear:
        bar.set_description("SVI", refresh=False)
        spread = posterior.lay_out(settings.initial_spread)
        metric = estimate_metric(posterior, posterior.start, posterior.point, True, rng, METRIC_EVENTS, spread)
        return train(Optimum(posterior.start, metric), rates=RESUMED_RATES)
    likelihood = None if estimator is None else estimator.fixed(posterior, rng) or stream
    mode = starting_mode(posterior, likelihood, max_steps, rng, bar)
    bar.set_description("SVI", refresh=False)
    problems += log_linear.unidentified(posterior, mode.x)
    if not posterior.ridges and not (posterior.is_log_linear and posterior.local.any()):
        return train(fisher_start(posterior, mode, rng))
    # How far a ridge reaches depends on the scales of the nodes' effects, which are known only after a first stage.
    rough = train(fisher_start(posterior, mode, rng, METRIC_EVENTS), rates=RATES[:1])
    guide = train(fisher_start(posterior, rough, rng, local_scale=rough.metric.scale), rates=RATES[1:])
    return guide._replace(losses=(*rough.losses, *guide.losses))


def _refines(posterior: LogPosterior, estimator: Estimator | None, settings: Settings) -> bool:
    """Whether SVI's draws come from a chain. By default they do if that is cheap and the program does not object."""
    if settings.refine is not None:
        return settings.refine
    cost = len(posterior.table.events) * posterior.n_terms + _pairs(posterior) * _dyad_sum(posterior).events_per_pair
    return cost <= MAX_REFINED_COST and not estimator and getattr(posterior.program, "refine", True)


def _draw(
    posterior: LogPosterior,
    guide: Optimum,
    size: int,
    estimator: Estimator | None,
    settings: Settings,
    rng: np.random.Generator,
    bar: Any,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Unconstrained draws, from the guide or from chains that start at it, and those chains' diagnostics."""
    moving = guide.metric.scale > 0
    shared = moving & ~posterior.local
    watched = next((marks for marks in (shared & ~posterior.nuisance, shared) if marks.any()), moving)
    if moving.any() and settings.method == "nuts":
        arguments = posterior.program, posterior.data, settings.device, guide, settings.warmup, settings.draws
        seeds = rng.integers(2**62, size=settings.chains).tolist()
        found = list(
            parallel(partial(chains.nuts_chain, *arguments), seeds, "NUTS chains", settings.progress, "processes")
        )
        report: dict[str, Any] = _mixing(found, shared) | {"chains": settings.chains}
        report["min_ess"] = _mixing(found, watched)["min_ess"]
        report["problems"] = chain_problems(report["max_r_hat"], report["min_ess"], report["diverged"])
        return np.concatenate([chain.draws for chain in found]), report
    if moving.any() and _refines(posterior, estimator, settings):

        def is_enough(so_far: chains.Chain) -> bool:
            return _is_stuck(so_far) or not too_few_draws(smallest_bulk_ess(so_far.draws[:, watched]))

        bar.set_description("HMC", refresh=False)
        chain = chains.refine(posterior, guide, size, rng, bar, is_enough)
        kept = np.linspace(0, len(chain.draws) - 1, size).round().astype(int)
        ess = smallest_bulk_ess(chain.draws[:, watched])
        problems = ["its HMC refinement often diverged or stood still; try method='nuts'"] * _is_stuck(chain)
        report = {"min_ess": ess, "diverged": tuple(chain.diverged[kept].tolist()), "refined": True}
        return chain.draws[kept], report | {"problems": problems or too_few_draws(ess)}
    noise = _centred_noise(size, len(guide.x), rng)
    if posterior.is_log_linear:
        noise[:, guide.metric.block] = log_linear.whitened(noise[:, guide.metric.block])
    draws = guide.x + guide.metric.push(noise)
    _redraw_redundant(posterior, draws, rng)
    return draws, {"problems": []}


def _redraw_redundant(posterior: LogPosterior, draws: np.ndarray, rng: np.random.Generator) -> None:
    """Along a direction that leaves the likelihood as it is, draw from the prior, where that is Gaussian.

    A guide cannot follow both that and the same parameter's ridge, and so has almost no spread there.
    """
    mean, precision = posterior.gaussians.mean.numpy(), posterior.gaussians.precision.numpy()
    for column in posterior.redundant.values():
        moved, direction = column.indices, column.data
        if precision[moved].all():
            pull = direction * precision[moved]
            along = (draws[:, moved] - mean[moved]) @ pull / (direction @ pull)
            fresh = _centred_noise(len(draws), 1, rng)[:, 0] / np.sqrt(direction @ pull)
            draws[:, moved] += np.outer(fresh - along, direction)


def _centred_noise(draws: int, coordinates: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal draws whose mean is exactly 0, so that the mean of a parameter has no Monte Carlo error."""
    noise = rng.standard_normal((draws, coordinates))
    noise -= noise.mean(0)
    noise *= np.sqrt(draws / (draws - 1))
    return noise


def _is_stuck(chain: chains.Chain) -> bool:
    return bool(chain.acceptance < MIN_ACCEPTANCE or chain.diverged.mean() > MAX_DIVERGED)


def _mixing(found: list[chains.Chain], watched: np.ndarray) -> dict[str, Any]:
    diverged = tuple(np.concatenate([chain.diverged for chain in found]).tolist())
    return worst_mixing(np.stack([chain.draws[:, watched] for chain in found])) | {"diverged": diverged}


@torch.no_grad()
def _overrated(posterior: LogPosterior, x: np.ndarray) -> list[str]:
    """An estimator that hardly ever samples a dyad just after its event lets the early hazard grow without bound."""
    intensity, observed = posterior.run(torch.from_numpy(x))[1], len(posterior.table.events)
    with intensity.weights_in_place():
        clocks = [term for term in intensity.terms if not term.is_base]
        expected = sum(term.batch_integral(view).item() for term in clocks for view in posterior.table.batches)
    if expected <= MAX_EXPECTED * observed + 10:  # a few more, for tiny logs
        return []
    return [f"its estimator missed hazard: it expects {expected:.3g} events, not {observed:,}; use estimator='auto'"]


def _require_finite_start(posterior: LogPosterior, estimator: Estimator | None, rng: np.random.Generator) -> None:
    """Name what makes the log posterior or its gradient infinite at the start."""
    likelihood = next(estimator.stream(posterior, rng)) if estimator else None
    if np.isfinite(posterior.gradient(posterior.start, likelihood)[0]):
        return
    view = posterior.table.batches[0]
    with torch.no_grad(), exclusive():
        run, intensity = posterior.run(torch.from_numpy(posterior.start))
        sites = [site for site in run.sites.values() if not is_param(site)]
        parts = {f"the prior of {site['name']!r}": site["fn"].log_prob(site["value"]) for site in sites}
        with intensity.weights_in_place():
            for term in intensity.terms:
                parts[f"the rate of the term {term.name!r}"] = term.intensity(view).sqrt()
                parts[f"the cumulative hazard of the term {term.name!r}"] = term.batch_integral(view)
        parts["the log intensity of some event"] = intensity.log_firings(view)
    cause = next((name for name, value in parts.items() if not value.isfinite().all()), "the gradient")
    raise ValueError(
        f"The fit cannot start: {cause} is negative or not finite at the priors' centres. Check its formula."
    )
