"""Reading types, durations, weights, watched time and stays; selecting; and converting to other libraries."""

import sys
import warnings

import networkx
import numpy as np
import pandas as pd
import pytest

import pyro_gsurv as gs

with warnings.catch_warnings():  # it calls parts of torch that are deprecated
    warnings.simplefilter("ignore", DeprecationWarning)
    from torch_geometric.loader import TemporalDataLoader

load = gs.TemporalNetwork.from_frame
ROWS = pd.DataFrame(
    {
        "source": list("abacbc"),
        "target": list("bacacc"),
        "time": [1.0, 2.5, 4.25, 11.0, 12.5, 13.75],
        "kind": ["groom", "bite", "groom", "play", "bite", "groom"],
        "length": [2.0, 0.5, 0.0, 1.25, 4.0, 0.25],
        "size": [1.0, 2.0, 0.0, 4.5, 5.0, 6.0],
    }
)
MARKS = {"type": "kind", "duration": "length", "weight": "size"}
DATED = ROWS.assign(time=pd.Timestamp("2024-03-01") + pd.to_timedelta(ROWS["time"], unit="h"))


def changed(column, value, row=4):
    frame = ROWS.astype({column: object})
    frame.loc[row, column] = value
    return frame


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.to_frame(), other.to_frame())
    assert one.nodes.tolist() == other.nodes.tolist() and one.risk.kind == other.risk.kind


def test_marks_come_back_as_they_were_given_in_any_order():
    expected = ROWS.rename(columns={name: role for role, name in MARKS.items()})
    network = load(ROWS.sample(frac=1, random_state=0), **MARKS)
    pd.testing.assert_frame_equal(network.to_frame().drop(columns="count"), expected, check_dtype=False)
    assert network.types == ("bite", "groom", "play")


def test_printing_names_the_columns_that_were_not_used():
    assert "unused: 'length', 'size'\n" in repr(load(ROWS, type="kind")) + "\n"


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (pd.to_timedelta(ROWS["length"], unit="h"), {}),
        (ROWS["length"] * 60, {"duration_unit": "m"}),
        ((ROWS["length"] * 3600).rename("Duration (s)"), {}),
        (pd.Series(["02:00:00", "30min", "0s", "01:15:00", "4h", "00:15:00"], name="length"), {}),
        ((DATED["time"] + pd.to_timedelta(ROWS["length"], unit="h")).rename("until"), {}),
    ],
)
def test_each_way_to_write_a_duration_gives_the_same_one(column, options, tmp_path):
    options = options | {"end_time" if column.name == "until" else "duration": column.name}
    frame = DATED.iloc[:, :3].join(column)
    frame.to_csv(tmp_path / "log.csv", index=False)
    for network in (load(frame, **options), gs.read_events(tmp_path / "log.csv", **options)):
        assert (network.to_frame()["duration"] / pd.Timedelta("1h")).tolist() == ROWS["length"].tolist()


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (ROWS, {"observed": [(0, 5), (10, 12), (13, 20)]}, r"row 4.*outside the watched time.*observed="),
        (ROWS, {"observed": [(0, 5), (10, 13)]}, r"row 5.*outside the watched time.*observed="),
        (ROWS, {"observed": [(2, 20)]}, r"row 0.*outside the watched time.*observed="),
        (ROWS, {"observed": [(0, 20), (30, 25)]}, r"row 1.*not after its stretch's start"),
        (ROWS, {"observed": (0, 20)}, "a list of such pairs"),
        (changed("length", -1), MARKS, r"row 4.*negative duration.*leave such rows out"),
        (changed("length", 3), {"end_time": "length"}, r"is before its event's start"),
        (changed("length", "long"), MARKS, r"row 4.*not a number"),
        (changed("kind", " "), MARKS, r"kind.*row 4.*drop_missing"),
        (changed("kind", None), MARKS, r"kind.*row 4.*drop_missing"),
        (changed("kind", "Bite"), MARKS, r"row 4.*spelt almost like the type 'bite'"),
        (changed("size", -2), MARKS, r"row 4.*negative weight"),
        (ROWS.sample(40, replace=True, ignore_index=True).assign(kind=range(40)), {"type": "kind"}, "row 32.*Merge"),
        (DATED, {"duration": "length"}, "duration_unit='s'"),
        (DATED.assign(length="1:30"), {"duration": "length"}, "hours or minutes"),
        (ROWS, {"duration": "length", "directed": False}, r"rows 0, 1.*overlaps='merge'"),
        (pd.concat([ROWS, ROWS.head(1).assign(kind="play")], ignore_index=True), MARKS, "rows 0, 6.*several types"),
    ],
)
def test_bad_input_names_the_row_and_the_remedy(frame, options, message):
    with pytest.raises(ValueError, match=f"(?s){message}"):
        load(frame, **options)


def test_merged_overlaps_cover_the_time_that_the_rows_covered():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"source": rng.integers(3, size=90), "target": 3, "time": rng.integers(200, size=90)})
    rows["length"] = rng.integers(1, 9, 90)
    merged = load(rows, duration="length", overlaps="merge").to_frame()

    def covered(frame, column):
        return [(u, t) for u, start, n in frame[["source", "time", column]].to_numpy() for t in range(start, start + n)]

    assert sorted(covered(merged, "duration")) == sorted(set(covered(rows, "length")))
    assert merged["count"].sum() == 90 > len(merged)


def test_an_event_may_start_as_another_ends_whatever_the_rounding():
    rows = pd.DataFrame({"source": "a", "target": "b", "time": [0.1, 0.3, 0.77], "length": [0.2, 0.1, 0.1]})
    assert 0.1 + 0.2 > 0.3 and len(load(rows, duration="length")) == 3


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("unit", [None, "s"])
def test_runs_become_durations_and_go_back_to_ticks(typed, unit):
    ticks = [0, 20, 40, 100, 120, 20, 60]
    rows = pd.DataFrame({"source": list("aaaaabb"), "target": "c", "time": ticks, "kind": list("xxyxxxx")})
    network = load(rows, unit=unit, tick="20s" if unit else 20, type="kind" if typed else None)
    merged = network.merge_runs(durations=True)
    lengths = merged.to_frame()["duration"] / (pd.Timedelta("1s") if unit else 1)
    assert lengths.tolist() == ([40, 20, 20, 20, 40] if typed else [60, 20, 20, 40])
    assert_same(merged.to_ticks(), network)


def test_rows_that_differ_only_in_type_are_one_event():
    network = load(pd.concat([ROWS, ROWS.head(1).assign(kind="play")]), type="kind")
    assert len(network) == 6 and network.to_frame()["type"].head(2).tolist() == ["groom", "play"]
    assert network.select(types="play").to_frame()["time"].tolist() == [1.0, 11.0]


def test_selecting_keeps_the_window_and_equals_loading_the_chosen_rows():
    network, window = load(ROWS, **MARKS), {"start": 1.0, "end": 13.75}
    cases = [
        (network.select(lambda events: events["weight"] > 1.5), ROWS["size"] > 1.5),
        (network.select(network.to_frame()["weight"] > 1.5), ROWS["size"] > 1.5),
        (network.select(types=["bite", "play"]), ROWS["kind"] != "groom"),
        (network.select(nodes=["a", "b"]), ROWS.index < 2),
        (network.drop_self_loops(), ROWS.index < 5),
    ]
    for selected, rows in cases:
        expected = load(ROWS[rows], **MARKS, **window)
        assert_same(selected, expected)
        assert (selected.start, selected.end, selected.risk.self_loops) == (1.0, 13.75, expected.risk.self_loops)
    for options, message in (({"types": "nap"}, "Choose from"), ({"nodes": ["z"]}, "'z' is not a node")):
        with pytest.raises(ValueError, match=message):
            network.select(**options)
    with pytest.raises(ValueError, match="True or False for each of the 6 rows"):
        network.select([0, 1])


def test_appending_gives_the_whole_log_though_a_type_is_new():
    whole, first = load(ROWS, **MARKS), load(ROWS.head(3), **MARKS)
    assert_same(first.append(load(ROWS.tail(3), **MARKS)), whole)
    assert_same(first.append(whole.to_frame().tail(3)), whole)
    with pytest.raises(ValueError, match="the same columns"):
        first.append(load(ROWS.tail(3)))
    with pytest.raises(ValueError, match="overlaps another"):
        whole.append(whole.to_frame().iloc[[4]].assign(time=15.0))


def test_the_time_between_two_watched_logs_is_unwatched():
    network = load(ROWS.head(3), observed=[(0, 5)]).append(load(ROWS.tail(3), observed=[(10, 15)]))
    assert network.risk.watched.tolist() == [[0, 5], [10, 15]] and (network.start, network.end) == (0, 15)


def test_a_node_enters_and_leaves_many_times():
    stays = pd.DataFrame({"node": "a", "entry": [10, None], "exit": [12, 5]})
    risk, times = load(ROWS, presence=stays).risk, np.array([0.0, 5.0, 7.0, 10.0, 12.0, 13.0])
    assert risk.contains(np.zeros(6, int), np.ones(6, int), times).tolist() == [True, True, False, True, True, False]
    with pytest.raises(ValueError, match="row 3.*has left"):
        load(ROWS, presence=stays.assign(entry=[11.5, None]))
    with pytest.raises(ValueError, match="stays that overlap"):
        load(ROWS, presence=stays.assign(entry=[4, None]))


def test_first_to_last_presence_knows_nothing_of_later_events():
    network = load(ROWS, presence="first_last")
    assert (network.risk.entry.tolist(), network.risk.exit.tolist()) == ([1, 1, 4.25], [11, 12.5, 13.75])
    assert network.head(3).risk.exit.tolist() == [4.25, 2.5, 4.25]


@pytest.mark.parametrize("kind", [{}, {"directed": False, "overlaps": "merge"}, {"bipartite": True}])
def test_a_graph_holds_the_whole_log(kind):
    network = load(DATED.assign(kind=list("xxyyzz")), **MARKS, duration_unit="h", **kind)
    graph = network.to_networkx()
    assert graph.is_multigraph() and graph.number_of_edges() == len(network)
    assert_same(gs.TemporalNetwork.from_networkx(graph), network)


def test_an_aggregate_graph_sums_its_dyads_events():
    graph = load(ROWS, weight="size", directed=False, nodes=["quiet"]).to_networkx(aggregate=True)
    assert graph["c"]["a"] == {"events": 2, "count": 2, "weight": 4.5} and list(networkx.isolates(graph)) == ["quiet"]


def test_temporal_data_holds_the_log_and_suits_its_loader():
    network = load(ROWS, **MARKS)
    data = network.to_temporal_data()
    assert data.msg[3].tolist() == [0, 0, 1, 1.25, 4.5] and data.src.tolist() == [0, 1, 0, 2, 1, 2]
    assert [batch.num_events for batch in TemporalDataLoader(data, batch_size=4)] == [4, 2]
    assert_same(gs.TemporalNetwork.from_temporal_data(data, network.nodes, network.types), network)
    dated = load(DATED, duration="length", duration_unit="h")
    assert_same(gs.TemporalNetwork.from_temporal_data(dated.to_temporal_data(), dated.nodes, unit="s"), dated)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(ImportError, match="pip install networkx"):
        load(ROWS).to_networkx()
