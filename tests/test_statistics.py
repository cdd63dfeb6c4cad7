"""Each named statistic against a slow, direct computation."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest

from pyro_gsurv.checks import STATISTICS, burstiness, measurer, statistics
from pyro_gsurv.data import TemporalNetwork

KINDS = {"directed": {}, "undirected": {"directed": False}, "bipartite": {"bipartite": True}}
START, END = 30, 230
TAILORED = {"busy_dyads", "motifs"}  # in test_structure_checks.py


def log(seed=0, nodes=14, rows=900):
    """Rows on a grid of 1, with ties, repeats, self-loops and nodes of very different activity."""
    rng = np.random.default_rng(seed)
    weight = 0.65 ** np.arange(nodes)
    source, target = rng.choice(nodes, (2, rows), p=weight / weight.sum())
    return pd.DataFrame({"source": source, "target": target, "time": rng.integers(0, END + 1, rows)})


def sequence(times):
    return TemporalNetwork.from_frame(
        pd.DataFrame({"source": "a", "target": "b", "time": times}), start=min(times), end=max(times)
    )


def directly(frame, kind):
    events = set()
    for u, v, t in frame[frame.time >= START].itertuples(index=False):
        events.add((u, -1 - v, t) if kind == "bipartite" else (u, v, t) if kind == "directed" else (*sorted((u, v)), t))
    of_dyad, of_node, contacts = defaultdict(set), defaultdict(set), defaultdict(set)
    for u, v, t in events:
        for times in (of_dyad[u, v], of_node[u], of_node[v]):
            times.add(t)
        if u != v:
            contacts[u].add(v)
            contacts[v].add(u)

    def gaps(groups, least):
        return [np.diff(sorted(times)) for times in groups.values() if len(times) >= least]

    def plain(g):
        return (g.std() - g.mean()) / (g.std() + g.mean())

    def corrected(g):
        r, up, down = g.std() / g.mean(), np.sqrt(len(g) + 1), np.sqrt(len(g) - 1)
        return (up * r - down) / ((up - 2) * r + down)

    def run_from(t, times):
        return next(k for k in itertools.count() if t + k not in times)

    periods = Counter(min(39, (t - START) * 40 // (END - START)) for _, _, t in events)
    return {
        "burstiness": sorted(map(plain, gaps(of_dyad, 5))),
        "node_burstiness": sorted(map(plain, gaps(of_node, 5))),
        "corrected_burstiness": sorted(map(corrected, gaps(of_dyad, 5))),
        "memory": sorted(np.corrcoef(g[:-1], g[1:])[0, 1] for g in gaps(of_dyad, 5)),
        "gaps": sorted(np.concatenate(gaps(of_dyad, 2))),
        "events_over_time": [periods[period] for period in range(40)],
        "events": [len(events)],
        "dyads": [len(of_dyad)],
        "degrees": sorted(map(len, contacts.values())),
        "reciprocity": [np.mean([(v, u) in of_dyad for u, v in of_dyad if u != v])],
        "triangles": [
            sum(b in contacts[a] and {a, b} <= contacts[c] for a, b, c in itertools.combinations(contacts, 3))
        ],
        "runs": sorted(run_from(t, times) for times in of_dyad.values() for t in times if t - 1 not in times),
    }


@pytest.mark.parametrize("kind", KINDS)
def test_every_statistic_agrees_with_a_direct_computation(kind):
    net = TemporalNetwork.from_frame(log(), start=START, end=END, **KINDS[kind])
    values, expected = measurer("all", net).observed.values, directly(log(), kind)
    absent = {"directed": set(), "undirected": {"reciprocity"}, "bipartite": {"reciprocity", "triangles"}}[kind]
    assert set(values) == set(STATISTICS) - absent - {"types", "type_pairs", "durations"}
    for name in values.keys() - TAILORED:
        np.testing.assert_allclose(values[name], expected[name], atol=1e-9, err_msg=name)


@pytest.mark.parametrize(("scale", "origin"), [(1 / 3600, 0.0), (0.1, 1.7e9), (20, -(10**12))])
def test_unit_origin_labels_and_row_order_change_nothing(scale, origin):
    frame = log(1)
    expected = measurer("all", TemporalNetwork.from_frame(frame, start=START, end=END)).observed.values
    moved = frame.sample(frac=1, random_state=0).assign(
        source=lambda rows: -rows.source, target=lambda rows: -rows.target, time=lambda rows: rows.time * scale + origin
    )
    net = TemporalNetwork.from_frame(moved, start=START * scale + origin, end=END * scale + origin)
    for name, value in measurer("all", net).observed.values.items():
        if name == "gaps":
            np.testing.assert_allclose(value / scale, expected[name], rtol=1e-6)
        elif name == "busy_dyads":  # the rest has the dyads' codes
            assert value[0] == expected[name][0]
        else:
            np.testing.assert_array_equal(value, expected[name], err_msg=name)


def test_gaps_between_datetimes_are_in_days():
    net = sequence(pd.to_datetime(["2024-01-01 00:00", "2024-01-01 12:00", "2024-01-03 12:00"]))
    np.testing.assert_allclose(measurer("gaps", net).observed.values["gaps"], [0.5, 2])


def test_triangles_add_up_over_blocks(monkeypatch):
    monkeypatch.setattr(statistics, "_PATHS_PER_BLOCK", 7)
    frame = pd.DataFrame(itertools.combinations(range(9), 2), columns=["source", "target"]).assign(time=range(36))
    assert measurer("triangles", TemporalNetwork.from_frame(frame)).observed.summaries["triangles"] == 84


def test_runs_of_a_replicate_are_counted_on_the_observed_grid():
    measure = measurer("runs", sequence([10, 30, 50, 110, 210]))
    assert measure.observed.values["runs"].tolist() == [1, 1, 3]
    assert measure(sequence([10, 50, 90, 130])).values["runs"].tolist() == [1, 1, 1, 1]
    assert measure(sequence([11.5, 29.2, 30.1, 95.7])).values["runs"].tolist() == [1, 2]


@pytest.mark.parametrize("n", [3, 5, 40])
def test_burstiness_reaches_its_landmarks(n):
    periodic, one_burst = sequence(np.arange(n) * 0.1), sequence([*range(n - 1), 10**12])
    assert burstiness(periodic, min_events=3).burstiness.item() == -1
    assert burstiness(periodic, min_events=3, corrected=True).burstiness.item() == -1
    largest_ratio = np.sqrt(n - 2)
    assert burstiness(one_burst, min_events=3).burstiness.item() == pytest.approx(
        (largest_ratio - 1) / (largest_ratio + 1), abs=1e-8
    )
    assert burstiness(one_burst, min_events=3, corrected=True).burstiness.item() == pytest.approx(1)


def test_the_correction_is_zero_at_a_poisson_process_s_mean_squared_variation():
    dyads, events = 4000, 6
    times = np.random.default_rng(0).exponential(size=(dyads, events)).cumsum(axis=1)
    frame = pd.DataFrame({"source": np.repeat(np.arange(dyads), events), "target": -1, "time": times.ravel()})
    net = TemporalNetwork.from_frame(frame, start=0, end=times.max())
    plain, corrected = burstiness(net).burstiness, burstiness(net, corrected=True).burstiness
    squared = ((1 + plain) / (1 - plain)) ** 2
    at_zero = np.interp(0, np.sort(corrected), np.sort(squared))
    assert at_zero == pytest.approx(squared.mean(), abs=4 * squared.sem())


def test_burstiness_names_its_dyads_and_nodes():
    frame = pd.DataFrame({"source": ["x"] * 3 + ["y"] * 2, "target": "x", "time": [0, 1, 4, 2, 3]})
    net = TemporalNetwork.from_frame(frame, bipartite=True)
    assert burstiness(net, min_events=3).round(6).values.tolist() == [["x", "x", 3, -0.333333]]
    assert burstiness(net, per="node").values.tolist() == [["x", "target", 5, -1]]
    assert burstiness(net).empty


def test_memory_leaves_out_sequences_with_no_variation():
    assert "memory" not in measurer("memory", sequence([0, 1, 2, 3, 9])).observed.values
    assert measurer("memory", sequence([0, 1, 4, 5, 8])).observed.summaries["memory"] == -1


@pytest.mark.parametrize(("options", "message"), [({"per": "edge"}, '"dyad" or "node"'), ({"min_events": 2}, "3 or")])
def test_burstiness_refuses_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        burstiness(sequence([0, 1, 2]), **options)
