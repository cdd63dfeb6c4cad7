"""The checks of who is busy, of motifs and of mixing."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs
from pyro_gsurv.checks import motifs
from pyro_gsurv.checks.events import Events, TimeScale

NODES = 14
GROUPS = pd.Series(["x"] * 7 + ["$y$"] * 7)


def network(weights, rng, n=400, **options):
    source, target = np.divmod(rng.choice(NODES**2, n, p=weights.ravel() / weights.sum()), NODES)
    frame = pd.DataFrame({"source": source, "target": target, "time": rng.random(n)})
    return gs.TemporalNetwork.from_frame(frame.astype({"source": int}), start=0, end=1, **options)


def bonds(rng):
    return rng.gamma(0.5, size=(NODES, NODES)) * (1 - np.eye(NODES))


@pytest.mark.parametrize("statistic", ["busy_dyads", "motifs", gs.mixing(GROUPS)], ids=["busy", "motifs", "mixing"])
def test_a_true_model_is_rejected_no_more_than_the_level(statistic):
    rng = np.random.default_rng(0)
    weights = bonds(rng)
    logs = [network(weights, rng) for _ in range(20)]
    p = [gs.check(one, [*logs[:i], *logs[i + 1 :]], statistic).table["p"].item() for i, one in enumerate(logs)]
    assert 0.4 < np.mean(p) < 0.65 and np.mean(np.array(p) <= 0.1) <= 0.15


def test_busy_dyads_rejects_replicates_that_have_other_bonds():
    rng = np.random.default_rng(0)
    observed, other = network(bonds(rng), rng), bonds(rng)
    replicates = [network(other, rng) for _ in range(39)]
    row = gs.check(observed, replicates, "busy_dyads").table.iloc[0]
    counts = [one.to_frame().groupby(["source", "target"]).size() for one in (observed, *replicates)]
    busiest = counts[0].sort_values(ascending=False, kind="stable").index[:50]
    kept = [count.reindex(busiest).sum() for count in counts]
    assert (row["observed"], row["median"], row["verdict"]) == (kept[0], np.median(kept[1:]), "rejected")


def test_mixing_counts_pairs_of_groups_and_rejects_a_model_that_ignores_them():
    rng, everyone = np.random.default_rng(0), 1 - np.eye(NODES)
    observed = network(everyone * (1 + 3 * np.equal.outer(GROUPS.to_numpy(), GROUPS.to_numpy())), rng)
    check = gs.check(observed, [network(everyone, rng) for _ in range(39)], [gs.mixing(GROUPS), "motifs", "busy_dyads"])
    frame = observed.to_frame()
    pairs = Counter(f"{GROUPS[u]} → {GROUPS[v]}" for u, v in zip(frame["source"], frame["target"], strict=True))
    assert dict(zip(check.measure.categories["mixing"], check.measure.observed.values["mixing"], strict=True)) == pairs
    assert check.table.loc["mixing", "observed"] == (pairs["x → x"] + pairs["$y$ → $y$"]) / len(frame)
    assert check.table.loc["mixing", "verdict"] == "rejected"
    assert r"\$y\$ → x" in [label.get_text() for label in check.plot().axes[0].get_yticklabels()]
    with pytest.raises(ValueError, match="lack the node 13"):
        gs.check(observed, [observed], gs.mixing(GROUPS[:13]))


def spelled(*events):
    letters = dict(zip(dict.fromkeys(itertools.chain(*events)), "abcd", strict=False))
    return " ".join(letters[u] + letters[v] for u, v in events)


@pytest.mark.parametrize("directed", [True, False])
def test_motifs_are_counted_as_by_brute_force(directed):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.integers([6, 6, 3000], size=(2500, 3)), columns=["source", "target", "time"])
    log = gs.TemporalNetwork.from_frame(frame, directed=directed)
    rows = [
        row for row in zip(log.source.tolist(), log.target.tolist(), log.time.tolist(), strict=True) if row[0] != row[1]
    ]
    expected = Counter()
    for u, v, time in rows:
        near = [row for row in rows if {u, v} & set(row[:2])]
        before, after = ([row for row in near if row[2] == time + step] for step in (-1, 1))
        if len(before) == len(after) == 1:
            events = before[0][:2], (u, v), after[0][:2]
            turned = [events] if directed else itertools.product(*((one, one[::-1]) for one in events))
            expected[min(spelled(*one) for one in turned)] += 1
    events = Events(log, TimeScale.of(log))
    found = dict(zip(motifs.motif_names(events), motifs.count_motifs(1, events), strict=True))
    assert {name: count for name, count in found.items() if count} == expected
    assert len(expected) > (30 if directed else 5)
