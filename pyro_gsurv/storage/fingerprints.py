"""Some numbers that a program gives at the first draw, by which a saved fit knows it again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.data.events import count_before, from_rows, make_events
from pyro_gsurv.design import windows
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History
from pyro_gsurv.history.views import View
from pyro_gsurv.inference.program import Program, Replay
from pyro_gsurv.models.data import Data
from pyro_gsurv.parts import as_tensor
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.results.posterior import Posterior
from pyro_gsurv.results.sites import Draws

EVENTS = 300  # enough to open a spell of every clock, and quick even for parts written in Python
FEW_NODES = 4  # on each side of a made-up log, so that its dyads repeat and answer each other
TOLERANCE = 1e-7  # between machines and versions of the libraries


def fingerprint(program: Program, posterior: Posterior, network: TemporalNetwork) -> dict[str, Any]:
    """The log prior, and each term's intensity at the first training events, or at made-up ones if there are few."""
    context = posterior.context
    events = context.events_of(network, EVENTS)
    if len(events) < 2:
        rng = np.random.default_rng(0)
        source, target = (rng.choice(nodes[:FEW_NODES], EVENTS) for nodes in context.candidates)
        times = np.linspace(context.start, context.end, EVENTS + 1)[1:]
        events = make_events(*context.risk.orient(source, target), times)[context.risk.allows(source, target)]
    run = posterior.draws.replay(program, Data(context), 0, strict=True)
    return {"of": "intensities", "events": context.rows(events), "numbers": _intensities(run, events)}


def _intensities(run: Replay, events: np.ndarray) -> np.ndarray:
    intensity = Intensity(run.formula, run.data.context)
    history, seen = History(intensity.context, intensity.request), count_before(events, events["time"])
    view = View(history, events, events, seen, history.query(events, events, seen))
    with intensity.weights_in_place():
        return torch.cat([run.log_prior()[None], *(term.intensity(view).log() for term in intensity.terms)]).numpy()


def _first_likelihood(run: Replay, network: TemporalNetwork) -> np.ndarray:
    """Format 1's numbers. Its processes had one base rate, and then clocks."""
    context, events = windows.observed(run.data.context, network.head(min(EVENTS, len(network))), network)
    intensity, one = Intensity(run.formula, context), as_tensor([1.0])
    terms: Any = intensity.terms
    numbers = [
        run.log_prior(),
        intensity.log_batch(intensity.table(events).whole),
        terms[0].rates(context, context.candidates[0][:1], context.candidates[1][-1:]).log(),
        sum(term.hazard.log_hazard(one, one.expand(1, 1 + len(term.features))) for term in terms[1:]),
    ]
    return np.array([float(number) for number in numbers])


@torch.no_grad()
def matches(
    program: Program, context: Context, draws: Draws, network: TemporalNetwork, saved: Mapping[str, Any]
) -> bool:
    """Whether a program gives the saved numbers. It raises if the draws do not fit its sites."""
    run = draws.replay(program, Data(context), 0, strict=True)
    if saved["of"] == "intensities":
        numbers = _intensities(run, from_rows(saved["events"]))
    else:
        numbers = _first_likelihood(run, network)
    return numbers.shape == saved["numbers"].shape and np.allclose(
        numbers, saved["numbers"], rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True
    )
