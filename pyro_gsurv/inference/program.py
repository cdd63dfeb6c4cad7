"""Runs a model program at given parameters, and reads off its sites and its process."""

from __future__ import annotations

import threading
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _DIM_ALLOCATOR, _PYRO_STACK
from pyro.poutine.util import site_is_subsample

from pyro_gsurv.models.data import NODES, Data
from pyro_gsurv.process.distribution import NetworkProcess
from pyro_gsurv.process.intensity import Formula
from pyro_gsurv.process.weights import Substituted
from pyro_gsurv.resources import require_memory

Program = Callable[[Data], Any]
Site = dict[str, Any]
"""Pyro's message of a sample site. A `pyro.param` looks like one, with a flat prior and an `initial` value."""

BYTES_PER_VALUE = 32  # of a draw: the unconstrained value, the site's, the term's and a copy
BYTES_PER_DRAW = 5000  # the least that its terms take as Python objects

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def exclusive(seed: int = 0, validate: bool = False) -> Iterator[None]:
    """Pyro and torch's generator to ourselves for a while: no handler or plate is active, and the generator is seeded.

    They belong to the process, so threads take turns. All is put back however the block ends, even by Ctrl-C. Pyro's
    validation is off, since it is slow, unless `validate` leaves it as the user has it.
    """
    generator, plates = torch.default_generator, _DIM_ALLOCATOR._stack
    with _ONE_AT_A_TIME, nullcontext() if validate else pyro.validation_enabled(False):
        handlers, taken, state = _PYRO_STACK[:], plates[:], generator.get_state()
        try:
            _PYRO_STACK.clear()
            plates.clear()
            generator.manual_seed(seed)
            yield
        finally:
            _PYRO_STACK[:] = handlers
            plates[:] = taken
            generator.set_state(state)


def ignores_window(program: Program) -> bool:
    """Whether a program's own class promises the same terms in every window. A subclass does not inherit that."""
    return bool(vars(type(program)).get("ignores_window"))


def shape_of(prior: Any) -> torch.Size:
    return prior.batch_shape + prior.event_shape


def is_param(site: Site) -> bool:
    return "initial" in site


def is_per_node(site: Site) -> bool:
    return any(frame.name == NODES for frame in site["cond_indep_stack"])


def sample_prior(site: Site) -> torch.Tensor:
    return site["initial"] if is_param(site) else site["fn"].sample().double()


class Replay(Messenger):
    """One run of a program, in which `choose` gives the value of each parameter. Nothing is simulated.

    Attributes
    ----------
    latent
        The sites that `choose` gave a value: those sampled, and each `pyro.param`.
    derived
        Each `pyro.deterministic`.
    formula
        The terms of the process at the site "events".
    """

    formula: Formula

    def __init__(
        self,
        program: Program,
        data: Data,
        choose: Callable[[Site], torch.Tensor],
        seed: int = 0,
        validate: bool = False,
    ) -> None:
        super().__init__()
        self.data = data
        self.choose = choose
        self.sites: dict[str, Site] = {}
        self.latent: list[Site] = []
        self.derived: list[Site] = []
        self.weights: list[tuple[torch.nn.Parameter, torch.Tensor]] = []
        with exclusive(seed, validate), ExitStack() as self._modes, self:
            program(data)
        if not hasattr(self, "formula"):
            raise ValueError(
                'The program must end with pyro.sample("events", gs.NetworkProcess(...), obs=data.events).'
            )

    def _pyro_param(self, msg: Any) -> None:
        name = msg["args"][0]
        initial = msg["args"][1] if len(msg["args"]) > 1 else None
        constraint = msg["kwargs"].get("constraint", dist.constraints.real)
        if name not in self.sites:
            if initial is None:  # a `PyroParam`, which has put itself in the store
                store = pyro.get_param_store()
                if name not in store:
                    raise ValueError(f"The program's pyro.param({name!r}) needs an initial value.")
                initial, constraint = store[name], store._constraints[name]
            start = torch.as_tensor(initial() if callable(initial) else initial).detach()
            site: Site = {
                "name": name,
                "fn": dist.ImproperUniform(constraint, (), start.shape),
                "initial": start.double().clone(),
                "of_module": isinstance(initial, torch.nn.Parameter),
                "infer": {},
                "cond_indep_stack": (),
            }
            self._record(site, latent=True)
        value = self.sites[name]["value"]
        if isinstance(initial, torch.nn.Parameter):
            # A module goes on using its own parameters, whatever `pyro.param` returns.
            if not self.weights:
                self._modes.enter_context(Substituted(self.weights))
            self.weights.append((initial, value.to(initial.dtype)))
            value = initial
        msg["value"], msg["done"] = value, True

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] == "events" and isinstance(msg["fn"], NetworkProcess):
            self._take_process(msg)
        elif not site_is_subsample(msg):
            self._record(msg, latent=not msg["is_observed"])
            if msg["infer"].get("_deterministic"):
                self.derived.append(msg)

    def _record(self, site: Site, latent: bool) -> None:
        if site["name"] in self.sites:
            raise ValueError(f"The program samples {site['name']!r} twice. Give each site its own name.")
        if latent:
            site["value"] = self.choose(site)
            self.latent.append(site)
        self.sites[site["name"]] = site

    def _take_process(self, msg: Any) -> None:
        if msg["scale"] != 1.0 or msg["mask"] is not None or msg["fn"].batch_shape:
            raise ValueError(
                'The site "events" must not be scaled, masked or batched. Check that it is outside every plate, '
                "and that no parameter has more dimensions than its term takes."
            )
        if msg["fn"].context is not self.data.context:
            raise ValueError(
                "The program's NetworkProcess must be given data.context. Pass another as context= to gs.fit."
            )
        self.formula = msg["fn"].formula._replace(weights=tuple(self.weights))
        msg["value"] = torch.empty(0, self.data.context.row_width) if self.data.events is None else self.data.events
        msg["done"] = True

    def log_prior(self, without: Container[str] = ()) -> torch.Tensor:
        """The log density of every site but the events and the named ones."""
        total = torch.zeros((), dtype=torch.float64)
        with exclusive():
            for name, site in self.sites.items():
                if name not in without and not is_param(site):
                    density = site["fn"].log_prob(site["value"])
                    total = total + dist.util.scale_and_mask(density, site["scale"], site["mask"]).sum()
        return total


def require_room_for_draws(draws: int, values: int) -> None:
    size = draws * (BYTES_PER_DRAW + BYTES_PER_VALUE * values)
    require_memory(size, f"{draws:,} draws", "Ask for fewer draws= or dimensions=.")


@torch.no_grad()
def prior_draws(program: Program, data: Data, size: int, seed: int) -> dict[str, np.ndarray]:
    """Draws of every latent site from the prior, along the first dimension. A `pyro.param` keeps its initial value."""
    require_room_for_draws(
        size, sum(site["value"].numel() for site in Replay(program, data, sample_prior, validate=True).latent)
    )
    draws: dict[str, list[np.ndarray]] = {}
    for own in np.random.SeedSequence(seed).generate_state(size).tolist():
        for site in Replay(program, data, sample_prior, own).latent:
            kept = draws.setdefault(site["name"], [])
            kept.append(kept[0] if kept and is_param(site) else site["value"].numpy())
    return {name: np.stack(values) for name, values in draws.items()}
