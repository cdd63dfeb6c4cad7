"""Link prediction: the metrics, negatives and baselines against direct computations, and a published figure."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from sklearn.metrics import average_precision_score, roc_auc_score

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.evaluation import baselines, dyglib_split, evaluate, metrics, negatives
from pyro_gsurv.evaluation.task import Links, Task

KINDS = {"directed": {}, "undirected": {"directed": False}, "bipartite": {"bipartite": True}}
PROTOCOLS = ["paper", "dyglib", "ranking"]


def log(seed=0, nodes=12, rows=400):
    """Rows with ties, repeats and self-loops."""
    rng = np.random.default_rng(seed)
    weight = 1 / np.arange(1, nodes + 1)
    source, target = rng.choice(nodes, (2, rows), p=weight / weight.sum())
    return pd.DataFrame({"source": source, "target": target, "time": rng.integers(0, rows // 3, rows)})


def restricted():
    """A network whose nodes come and go, with few allowed pairs."""
    frame = log(nodes=30).query("source != target")
    times = pd.concat([frame.set_index(end).time for end in ("source", "target")]).groupby(level=0)
    presence = pd.DataFrame({"entry": times.min(), "exit": times.max()}).rename_axis("node").reset_index()
    return TemporalNetwork.from_frame(frame, presence=presence, pairs=frame[["source", "target"]].drop_duplicates())


@pytest.fixture(params=[*KINDS, "restricted"])
def net(request):
    return restricted() if request.param == "restricted" else TemporalNetwork.from_frame(log(), **KINDS[request.param])


@dataclass
class ByLabels:
    """Stands in for a fit. Its intensity is a function of the two labels, and its probability is the reverse."""

    network: TemporalNetwork
    rule: object = lambda source, target: 1.0 + (source + 2 * target) % 5
    name: str = "Model"
    asked: list = field(default_factory=list)

    def score(self, queries, history, kind, level):
        self.asked.append(queries)
        scores = pd.DataFrame({"intensity": self.rule(queries.source, queries.target)})
        return scores.assign(probability=1 / scores.intensity) if kind == "both" else scores

    def destination_scores(self, sources, times, history):
        assert times.is_monotonic_increasing
        for block in np.array_split(np.asarray(sources), 3):
            yield self.rule(block[:, None], history.risk.labels.to_numpy()[None, :])


def order(values):
    distinct = sorted(set(values))
    return [distinct.index(value) for value in values]


def test_auc_and_ap_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    for levels in (1, 2, 5, 1000):
        positive, negative = rng.integers(levels, size=40) * 1.5, rng.integers(levels, size=25) * 1.0
        truth, scores = np.arange(65) < 40, np.r_[positive, negative]
        assert metrics.auc(positive, negative) == pytest.approx(roc_auc_score(truth, scores))
        assert metrics.average_precision(positive, negative) == pytest.approx(average_precision_score(truth, scores))


def test_the_standard_error_allows_for_dependence():
    series = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(200, 6000)))
    # The mean of this autoregression has a standard error of 1 / (0.2 √n), three times the naive one.
    assert np.mean([metrics.standard_error(row) for row in series]) == pytest.approx(5 / np.sqrt(6000), rel=0.05)


def test_baselines_agree_with_a_scan_of_strictly_earlier_events(net):
    task, rng, size = Task.of(net, net), np.random.default_rng(0), 250
    moment = np.searchsorted(net.time, np.sort(rng.choice(net.time, size)))
    queries = Links(*rng.integers(len(net.risk), size=(2, size)), moment)
    learnt = rng.integers(len(net.time), size=size)
    events = list(zip(net.source, net.target, net.time, net.count, strict=True))
    attachment, recency, banks = [], [], []
    for u, v, now, stop in zip(queries.source, queries.target, net.time[moment], learnt, strict=True):
        past = [({a, b}, now - t) for a, b, t, _ in events if t < now]
        degrees = [len(set().union(*(ends for ends, _ in past if node in ends)) - {node}) for node in (u, v)]
        attachment.append(degrees[0] * degrees[1])
        of_pair = min((wait for ends, wait in past if ends == {u, v}), default=np.inf)
        recency.append((-of_pair, -min((wait for ends, wait in past if v in ends), default=np.inf)))
        rows = [(a, b, t) for a, b, t, count in events[:stop] if t < now for _ in range(count)]
        own = [t for a, b, t in rows if (a, b) == (u, v) or (not net.directed and (b, a) == (u, v))]
        banks.append([bool(own), bool(own) and max(own) >= np.quantile([t for _, _, t in rows], 0.85) - 1e-9])
    assert baselines.preferential_attachment(task, queries).tolist() == attachment
    assert order(baselines.recency(task, queries)) == order(recency)
    np.testing.assert_array_equal(np.column_stack(list(baselines.edgebank(task, queries, learnt).values())), banks)


def test_ranks_agree_with_scipy_among_the_destinations_at_risk(net):
    train, test = net.split(0.7)
    fit, task = ByLabels(train), Task.of(test, net)
    events, labels = task.events(task.positions, np.random.default_rng(0)), net.risk.labels.to_numpy()
    ranks = {"Model": [], "Recency": [], "Preferential attachment": []}
    for u, v, moment in zip(events.source, events.target, events.moment, strict=True):
        nodes = np.flatnonzero(net.risk.contains(u, np.arange(len(labels)), net.time[moment]))
        queries = Links(np.full(len(nodes), u), nodes, np.full(len(nodes), moment))
        scores = [
            fit.rule(labels[u], labels[nodes]),
            baselines.recency(task, queries),
            baselines.preferential_attachment(task, queries),
        ]
        for own, score in zip(ranks.values(), scores, strict=True):
            own.append(stats.rankdata(-score)[nodes == v].item())
    table = evaluate(fit, test, net, "ranking").table
    for name, rank in ranks.items():
        expected = [np.mean(1 / np.array(rank)), np.mean(np.array(rank) <= 10), np.median(rank)]
        assert table.loc[name, ["mrr", "hits_at_10", "median_rank"]].tolist() == pytest.approx(expected)


def test_the_paper_s_negatives_are_uniform_over_the_other_destinations_at_risk(net):
    task, rng = Task.of(net, net), np.random.default_rng(0)
    for position in range(0, len(net), 40):
        positives = task.events(np.array([position]), rng)[np.zeros(600, int)]
        u, v = positives.source[0], positives.target[0]
        allowed = set(np.flatnonzero(net.risk.contains(u, np.arange(len(net.risk)), net.time[position]))) - {u, v}
        drawn = Counter(negatives.other_destinations(task, positives, rng).target)
        assert set(drawn) == (allowed or {-1})
        assert len(drawn) == 1 or stats.chisquare(list(drawn.values())).pvalue > 1e-4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("inductive", [False, True])
def test_historical_and_inductive_negatives_follow_their_definitions(kind, inductive):
    net = TemporalNetwork.from_frame(log(nodes=80, rows=4000), **KINDS[kind])
    test, rng = net.split(0.5)[1], np.random.default_rng(0)
    task = Task.of(test, net)
    positives = task.events(np.repeat(task.positions, task.count), rng)
    drawn, filled = negatives.earlier_dyads(task, positives, rng, test.n_past if inductive else 0)
    dyads, shortfall = task.dyad(net.source, net.target), 0
    for start in range(0, len(positives), 200):
        times = net.time[positives.moment[start : start + 200]]
        active = set(dyads[(net.time >= times[0]) & (net.time <= times[-1])])
        pool = set(dyads[net.time <= times[0]]) - active - set(dyads[: test.n_past] if inductive else [])
        batch = task.dyad(drawn.source, drawn.target)[start : start + 200]
        assert len(batch) == len(times) and not set(batch) & active
        assert len(set(batch) & pool) == min(len(pool), len(times))
        shortfall += max(0, len(times) - len(pool))
    assert filled == shortfall and (filled > 0) == inductive


@pytest.mark.parametrize("datetimes", [False, True])
def test_a_fit_that_knows_the_truth_is_perfect_by_the_score_that_is_named(datetimes):
    source = np.random.default_rng(0).integers(500, size=3000)
    frame = pd.DataFrame({"source": source, "target": (source + 1) % 500, "time": np.arange(3000)})
    net = TemporalNetwork.from_frame(frame, unit="s" if datetimes else None)
    train, validation, _ = dyglib_split(net)
    fit = ByLabels(train, lambda source, target: 1.0 + (target == (source + 1) % 500))
    assert evaluate(fit, validation, net, score="intensity").table.loc["Model"].tolist() == ["intensity", 1, 1]
    assert evaluate(fit, validation, net).table.loc["Model"].tolist()[:2] == ["probability", 0]
    assert set(fit.asked[0].time) == set(validation.to_frame().time)
    assert evaluate(fit, validation, net, "ranking").table.loc["Model", "mrr"] == 1
    table = evaluate(fit, validation, net, "dyglib").table.xs("Model", level="method")
    assert table["score"].to_dict() == {"random": "probability", "historical": "intensity", "inductive": "intensity"}
    assert table.loc["random", "auc"] < 0.02
    assert table.loc["historical", "auc"] == 0.5


def test_label_order_does_not_choose_the_source_of_an_undirected_event():
    frame = log(nodes=40, rows=6000).query("source != target")
    figures = []
    for sign in (1, -1):
        net = TemporalNetwork.from_frame(frame * [sign, sign, 1], directed=False)
        figures.append(evaluate([], net.split(0.5)[1], net).table.loc["Preferential attachment", "auc"])
    assert figures[0] == pytest.approx(figures[1], abs=0.03)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_seed_alone_decides_the_figures(protocol):
    def table(frame, seed, with_fit=False):
        net = TemporalNetwork.from_frame(frame)
        train, test = net.split(0.7)
        return evaluate(ByLabels(train) if with_fit else [], test, net, protocol, seed).table.query("method != 'Model'")

    frame = log(nodes=40)
    moved = frame.sample(frac=1, random_state=0).eval("time = time / 7 + 1000")
    pd.testing.assert_frame_equal(table(frame, 1), table(moved, 1, with_fit=True))
    assert not table(frame, 1).equals(table(frame, 2))


def test_options_narrow_the_work():
    net = TemporalNetwork.from_frame(log(nodes=40))
    test = net.split(0.7)[1]
    assert evaluate([], test, net, "ranking", max_events=20).n_events == 20
    one = evaluate([], test, net, "dyglib", negatives="inductive").table
    pd.testing.assert_frame_equal(one, evaluate([], test, net, "dyglib").table.loc[["inductive"]])


def test_events_with_no_other_destination_are_reported():
    frame = pd.DataFrame({"source": list("aabaab"), "target": list("bcabca"), "time": range(6)})
    net = TemporalNetwork.from_frame(frame, pairs=frame[:3])
    result = evaluate([], net.split(0.5)[1], net)
    assert result.n_events == 2 and "no other destination at risk: 1" in repr(result)


@pytest.mark.parametrize("declared", [False, True])
def test_dyglib_split_cuts_at_row_quantiles_and_hides_a_tenth_of_the_nodes(declared):
    frame = log(nodes=30, rows=3000)
    frame = pd.concat([frame, frame[frame.time < 100], pd.DataFrame({"source": [77], "target": 0, "time": 990})])
    net = TemporalNetwork.from_frame(frame, nodes=range(30) if declared else None)
    train, validation, test = dyglib_split(net, seed=1)
    first, second = np.quantile(frame.time, [0.7, 0.85])
    hidden = set(range(30)) - set(train.nodes)
    assert len(hidden) == 3 and 77 not in train.nodes and train.end <= first
    kept = ~frame.source.isin(hidden) & ~frame.target.isin(hidden)
    masks = [(frame.time <= first) & kept, (frame.time > first) & (frame.time <= second), frame.time > second]
    for part, mask in zip((train, validation, test), masks, strict=True):
        rows = part.to_frame().set_index(["source", "target", "time"])["count"]
        assert rows.to_dict() == frame[mask].value_counts().to_dict()
    assert len(test.time) == len(net.time)


def test_leaks_and_incomplete_histories_are_refused():
    frame = log()
    net = TemporalNetwork.from_frame(frame)
    train, validation, test = net.split(0.5, 0.25)
    alone = TemporalNetwork.from_frame(test.to_frame())
    cases = [
        (net, test, net, "overlaps"),
        (train, net.between(train.end), net, "overlaps"),
        (test, validation, net, "precedes"),
        (train, test, validation, "lacks some of the test events"),
        (train, test, TemporalNetwork.from_frame(frame[frame.time > 20]), "lacks some of the earlier events"),
        (train, test, TemporalNetwork.from_frame(frame.query("source != 3 and target != 3")), "nodes, such as 3"),
        (train, alone, None, "lacks the past"),
        (train, test, TemporalNetwork.from_frame(frame, directed=False), "history is undirected"),
    ]
    for fitted_to, part, history, message in cases:
        with pytest.raises(ValueError, match=message):
            evaluate(ByLabels(fitted_to), part, history)
    pd.testing.assert_frame_equal(evaluate([], alone, net).table, evaluate([], test).table)


def test_bad_options_and_scores_are_refused():
    train, test = TemporalNetwork.from_frame(log()).split(0.7)
    broken = ByLabels(train, lambda source, target: np.nan * source * target)
    cases = [
        ([], {"protocol": "tgb"}, "paper, dyglib, ranking"),
        ([], {"max_events": 5}, "applies only"),
        ([], {"protocol": "ranking", "max_events": 0}, "1 or more"),
        ([], {"protocol": "dyglib", "negatives": "hard"}, "random, historical, inductive"),
        ({"Recency": ByLabels(train)}, {}, "name of a baseline"),
        *((broken, {"protocol": protocol}, "NaN") for protocol in PROTOCOLS),
    ]
    for fit, options, message in cases:
        with pytest.raises(ValueError, match=message):
            evaluate(fit, test, **options)
    with pytest.raises(TypeError, match="Fit the model first"):
        evaluate(object(), test)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_names_are_shown_as_written(protocol):
    train, test = TemporalNetwork.from_frame(log(nodes=40)).split(0.7)
    name = r"_<b>$\nonsense$"
    result = evaluate([ByLabels(train, name=name)] * 2, test, protocol=protocol)
    assert f"{name} (2)" in repr(result)
    assert "<b>" not in result._repr_html_()
    figure = result.plot()
    assert [len(panel.get_legend().get_texts()) for panel in figure.axes] == [5] * len(result.curves)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_edgebank_reproduces_its_published_figures_on_uci():
    path = Path(os.environ.get("GSURV_DATA", ""), "CollegeMsg.txt.gz")
    if not path.exists():
        pytest.skip("needs CollegeMsg.txt.gz in the folder that GSURV_DATA names")
    net = TemporalNetwork.from_frame(pd.read_csv(path, sep=" ", names=["source", "target", "time"]))
    train, _, test = dyglib_split(net)
    # The published figures come from one draw of negatives, whose standard deviation is about 0.0015.
    table = evaluate([], test, net, "dyglib", negatives="random").table
    assert table.loc[("random", "EdgeBank"), ["ap", "auc"]].tolist() == pytest.approx([0.762, 0.773], abs=0.005)

    # DyGLib's own bank never sees the hidden nodes' training rows, which costs it a little.
    history = train.append(net.between(train.end + 1))
    table = evaluate([], history.between(test.start + 1), history, "dyglib", negatives="random").table
    assert table.loc[("random", "EdgeBank"), ["ap", "auc"]].tolist() == pytest.approx([0.762, 0.773], abs=0.003)
