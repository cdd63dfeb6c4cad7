"""The chance that an event is replied to, or repeated, within some time: in a log, and in its replicates."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pyro_gsurv.data.times import show_length
from pyro_gsurv.design.context import Context

ENDS = ("source", "target")
MAX_GROUPS = 400  # of source and target together. Each has an estimate of its own in every replicate.


@dataclass(frozen=True)
class Waits:
    """Measures the waits that a window's events begin."""

    context: Context
    is_reply: bool
    within: np.ndarray  # in model time
    groups: dict[str, pd.Categorical]  # for an end, each node's

    @classmethod
    def of(cls, context: Context, kind: str | None, within: Any, groups: dict[str, Any]) -> Waits:
        risk, line = context.risk, context.timeline
        has_replies = risk.directed and not risk.bipartite
        if kind not in (None, "reply", "repeat"):
            raise ValueError(f"of must be 'reply' or 'repeat', not {kind!r}.")
        if kind == "reply" and not has_replies:
            raise ValueError(f"A network that is {risk.kind} has no replies. Pass of='repeat'.")
        lengths = np.array(
            [line.axis.duration(one) for one in (within if pd.api.types.is_list_like(within) else [within])]
        )
        window = (context.end - context.start) * line.unit
        if not (len(lengths) and lengths.min() > 0 and lengths.max() < window):
            raise ValueError(
                f"within must be positive, and shorter than the window of {show_length(line.axis, window)}."
            )
        by_end = {end: _groups(end, table, risk.labels) for end, table in groups.items() if table is not None}
        waits = cls(context, has_replies and kind != "repeat", lengths / line.unit, by_end)
        if waits.n_groups > MAX_GROUPS:
            raise ValueError(f"There are {waits.n_groups:,} groups, and at most {MAX_GROUPS} can be. Merge some.")
        return waits

    @property
    def n_groups(self) -> int:
        return int(np.prod([len(groups.categories) for groups in self.groups.values()]))

    def _waits(self, events: np.ndarray) -> pd.DataFrame:
        """Each with its two ends, its length, and whether the window's end cut it off."""
        risk = self.context.risk
        ends = pd.DataFrame({name: events[name] for name in (*ENDS, "time")})
        later = ends.set_axis([*(ENDS[::-1] if self.is_reply else ENDS), "time"], axis=1).assign(next=ends["time"])
        waits = pd.merge_asof(ends, later, on="time", by=list(ENDS), direction="forward", allow_exact_matches=False)
        waits["length"] = waits["next"].fillna(self.context.end) - waits["time"]
        waits["is_censored"] = waits["next"].isna()
        between_two = waits[waits["source"] != waits["target"]]
        if self.is_reply:
            return between_two
        if risk.directed or not self.groups:
            return waits
        return pd.concat([waits, between_two.rename(columns={"source": "target", "target": "source"})])

    def __call__(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's number of waits, and Kaplan and Meier's estimate of those that end within each length."""
        waits, line = self._waits(events), self.context.timeline
        if line.tick:  # so that rounding errors do not put ties in order
            waits["length"] = np.rint(waits["length"] / line.tick) * line.tick
        group = np.zeros(len(waits), np.int64)
        for end, groups in self.groups.items():
            group = group * len(groups.categories) + groups.codes[waits[end]]
        chances = np.full((self.n_groups, len(self.within)), np.nan)
        for number, own in waits.groupby(group):
            sample = scipy.stats.CensoredData.right_censored(own["length"], own["is_censored"])
            ended = scipy.stats.ecdf(sample).cdf.evaluate(self.within + line.slack)
            is_known = (self.within - line.slack <= own["length"].max()) | (ended == 1)
            chances[number] = np.where(is_known, ended, np.nan)
        return np.bincount(group, minlength=self.n_groups), chances


def _groups(end: str, table: Any, nodes: pd.Index) -> pd.Categorical:
    if not isinstance(table, dict | pd.Series):
        raise TypeError(f"{end} must be a dict or a Series from nodes to their groups, not {type(table).__name__}.")
    table = pd.Series(table)
    if table.index.has_duplicates:
        raise ValueError(f"{end}= lists the node {table.index[table.index.duplicated()][0]!r} more than once.")
    groups = table.astype(object).reindex(nodes)
    if groups.isna().all():
        raise ValueError(f"{end}= has none of the log's nodes, such as {nodes[0]!r}. Index it by node.")
    return pd.Categorical(groups.where(groups.notna(), "unknown"))


def survival(
    waits: Waits, events: np.ndarray, replicates: Iterable[tuple[np.ndarray, np.ndarray]], level: float
) -> pd.DataFrame:
    counts, observed = waits(events)
    simulated = pd.DataFrame([chances.ravel() for _, chances in replicates])
    labels = {end: groups.categories for end, groups in waits.groups.items()}
    labels["within"] = pd.Index(waits.within / waits.context.timeline.per_unit)
    columns = {
        "events": counts.repeat(len(waits.within)),
        "observed": observed.ravel(),
        "chance": simulated.mean().to_numpy(),
        "chance_low": simulated.quantile((1 - level) / 2).to_numpy(),
        "chance_high": simulated.quantile((1 + level) / 2).to_numpy(),
    }
    table = pd.DataFrame(columns, pd.MultiIndex.from_product(list(labels.values()), names=list(labels)))
    return table[table["events"] > 0].reset_index()
