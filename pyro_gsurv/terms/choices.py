"""How a node that acts picks its partner."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from pyro_gsurv.data.events import make_events
from pyro_gsurv.design.context import Context
from pyro_gsurv.history.history import History
from pyro_gsurv.history.queries import Queries, read_queries, require_room
from pyro_gsurv.history.requests import Pools, Request
from pyro_gsurv.history.views import View
from pyro_gsurv.kernels.codes import Pool
from pyro_gsurv.parts import ModelPart, as_tensor
from pyro_gsurv.terms.proposals import Picker
from pyro_gsurv.terms.setting import Setting

STRANGERS = (Pool.ACTIVE, Pool.POPULAR, Pool.FRIENDS, Pool.UNIFORM, Pool.BASE)
"""The pools that reach beyond a node's own contacts."""


class _Decisions(NamedTuple):
    """The distinct nodes and times at which some rows of a view pick, each with all its candidates."""

    candidates: Queries
    is_candidate: torch.Tensor  # (decisions, nodes), true once for each row of `candidates`
    picked: Queries  # one per row
    decision: torch.Tensor
    is_outsider: torch.Tensor  # the picked partner is not among the candidates


class _Shares(NamedTuple):
    """Some of a rule's pools, with a row for each and a column for each query."""

    pools: torch.Tensor
    own: torch.Tensor  # of the query's partner
    total: torch.Tensor  # over all partners at risk

    def mixed(self, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        chosen = weights.index_select(0, self.pools)
        return self.own.T.mv(chosen), self.total.T.mv(chosen)


class Choice(ModelPart):
    """A distribution over a node's partners at risk. Subclass this, and write `log_weight` in torch.

    Such a choice is evaluated for every candidate at every event, so it suits small networks.

    Attributes
    ----------
    statistics
        What it reads of the history: instances of `gs.Statistic`, or names of features and covariates.
    """

    slot = "choice"
    statistics: Sequence[Any] = ()
    needs_habit: Any = False

    def log_weight(self, queries: Queries) -> torch.Tensor:
        """Each query's source picks its target with a chance proportional to the exponential of this.

        The source is the node that picks, also on a receiver clock.
        """
        raise NotImplementedError(f"{type(self).__name__} needs the method log_weight(queries).")

    def pools_in(self, context: Context) -> Pools:
        """The pools that the compiled history must keep for it. A choice written in Python has none."""
        return ()

    def pool_weights(self, context: Context, pools: Pools) -> np.ndarray:
        """Its weights, laid out over a longer list of pools."""
        return np.zeros(len(pools))

    def probability(self, view: View, role: int, rows: torch.Tensor, key: Hashable, setting: Setting) -> torch.Tensor:
        """The chance of the partner of each of these rows of the view, which `key` identifies."""
        decisions = view.memo(("choice", role, key, *self.statistics), lambda: self._decisions(view, role, rows))
        table = torch.full(decisions.is_candidate.shape, -torch.inf, dtype=torch.float64, device=view.device)
        totals = table.masked_scatter(decisions.is_candidate, self._log_weight(decisions.candidates)).logsumexp(1)
        own, total = self._log_weight(decisions.picked), totals[decisions.decision]
        return (own - torch.where(decisions.is_outsider, torch.logaddexp(own, total), total)).exp()

    def picker(self, context: Context, role: int, rng: np.random.Generator) -> Picker | None:
        """Draws partners during one simulation. None if the compiled loop does."""
        history = History.at_start(context, Request(statistics=tuple(self.statistics)))

        def pick(events: np.ndarray, node: int, time: float, size: int) -> np.ndarray:
            partners = partners_now(context, role, events, node, time)
            queries = make_events(node, partners, time)
            logs = self._log_weight(read_queries(history, events, queries, np.full(len(queries), len(events))))
            chances = logs.softmax(0).numpy()
            if not np.isfinite(chances).all():
                raise ValueError(f"{type(self).__name__}.log_weight is NaN or infinite. Check its formula.")
            return rng.choice(partners, size, p=chances)

        return pick

    def _log_weight(self, queries: Queries) -> torch.Tensor:
        logs = self.log_weight(queries)
        if logs.shape != (len(queries),):
            raise ValueError(
                f"{type(self).__name__}.log_weight must give one value per query, of shape ({len(queries)},), "
                f"not {tuple(logs.shape)}."
            )
        return logs.double()

    def _decisions(self, view: View, role: int, rows: torch.Tensor) -> _Decisions:
        context, statistics, chosen = view.context, tuple(self.statistics), rows.cpu().numpy()
        picker, partner = (view.target, view.source) if role else (view.source, view.target)
        picker, partner, time, seen = (column[chosen] for column in (picker, partner, view.time, view.seen))
        _, first, decision = np.unique(np.c_[seen, time, picker], axis=0, return_index=True, return_inverse=True)
        require_room(len(first) * len(context.risk), len(statistics), f"The choice {type(self).__name__}")
        is_candidate = may_pick(context, role, picker[first], time[first])
        owner, candidate = np.nonzero(is_candidate)
        owner = first[owner]
        return _Decisions(
            candidates=view.read(statistics, make_events(picker[owner], candidate, time[owner]), seen[owner]),
            is_candidate=view.tensor(is_candidate),
            picked=view.read(statistics, make_events(picker, partner, time), seen),
            decision=view.tensor(decision),
            is_outsider=view.tensor(~is_candidate[decision, partner]),
        )


def may_pick(context: Context, role: int, pickers: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each picker at its time, which nodes are candidates and at risk with it. Shape (pickers, nodes)."""
    n = len(context.risk)
    picker, partner, time = pickers.repeat(n), np.tile(np.arange(n), len(pickers)), times.repeat(n)
    at_risk = context.at_risk(partner, picker, time) if role else context.at_risk(picker, partner, time)
    return (at_risk & context.is_candidate(partner, time)).reshape(-1, n)


def partners_now(context: Context, role: int, events: np.ndarray, node: int, time: float) -> np.ndarray:
    """Those that a node may pick in a simulation, after these events of the window."""
    if context.design.marks.lasts:
        context = context.with_busy(
            np.concatenate([context.window.past, events]), np.nextafter(time - context.timeline.tick, -np.inf)
        )
    return np.flatnonzero(may_pick(context, role, np.array([node]), np.array([time]))[0])


class PartnerRule(Choice):
    """A choice from a mixture of pools, with positive `weights`.

    A pool is ``"uniform"``, ``"known"`` (all past contacts), ``"friends"`` (contacts of contacts), ``"base"`` (the base
    rate of the process's `Habit`), or one of ``sent``, ``received``, ``opened``, ``approached``, ``recent``,
    ``present``, ``active`` and ``popular`` with a half-life of the context, as in ``"sent_short"``. A pool counts in
    proportion to its weight and to how full it is, so an empty one drops out. The first five also come as counts, as in
    ``"opened_count_lasting"``, which have no limit to how full they get. The uniform or the base pool is required, so
    that there always is a partner. Beside the base pool, the habit's `openness` multiplies the weight of every pool
    that holds strangers.
    """

    dims = {"weights": 1}
    saved_as = "partner rule"

    def __init__(self, pools: Sequence[str] = ("uniform",), weights: Any = (1.0,)) -> None:
        self.pools = tuple(pools)
        self.weights = as_tensor(weights)
        if not {"uniform", "base"} & set(self.pools) or self.weights.shape[-1:] != (len(self.pools),):
            raise ValueError(
                f"A partner rule needs the pool 'uniform' or 'base', and one weight for each of {self.pools}."
            )

    @property
    def needs_habit(self) -> bool:
        return "base" in self.pools

    def pools_in(self, context: Context) -> Pools:
        known = context.design.pools
        try:
            return tuple(known[name] for name in self.pools)
        except KeyError as error:
            raise ValueError(f"There is no pool {error}. Choose from {', '.join(known)}.") from None

    def pool_weights(self, context: Context, pools: Pools) -> np.ndarray:
        own = self.weights.detach().cpu().numpy()
        if not (own.min() >= 0 and own[self.pools.index("base" if self.needs_habit else "uniform")] > 0):
            raise ValueError(f"A partner rule needs positive weights, not {own.tolist()}.")
        return np.bincount([pools.index(pool) for pool in self.pools_in(context)], own, len(pools))

    def probability(self, view: View, role: int, rows: torch.Tensor, key: Hashable, setting: Setting) -> torch.Tensor:
        def select() -> list[_Shares]:
            pools = self.pools_in(view.context)
            columns = np.array([view.history.request.pools.index(pool) for pool in pools])
            shares = view.lookups.shares[rows.cpu().numpy(), role].transpose(1, 2, 0)
            is_open = np.array([self.needs_habit and pool.kind in STRANGERS for pool in pools])
            kinds = (np.flatnonzero(~is_open), np.flatnonzero(is_open))[: 1 + self.needs_habit]
            return [_Shares(view.tensor(kind), *view.tensor(shares[:, columns[kind]])) for kind in kinds]

        weights = self.weights.to(view.device)
        (own, total), *opened = (kind.mixed(weights) for kind in view.memo(("shares", self.pools, role, key), select))
        for stranger, strangers in opened:
            base = weights[self.pools.index("base")] * setting.habit.base_shares(view, role).index_select(0, rows)
            openness = setting.habit.openness_at(view, role).index_select(0, rows)
            own, total = own.addcmul(openness, stranger + base), total.addcmul(openness, strangers)
        return own / total

    def picker(self, context: Context, role: int, rng: np.random.Generator) -> Picker | None:
        return None
