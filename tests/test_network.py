"""Time axes, grids, risk sets and networks."""

import dataclasses
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pyro_gsurv.data import RiskSet, TemporalNetwork, TimeAxis, find_tick
from pyro_gsurv.display import html_table

EVENTS = [("a", "b", 1), ("b", "c", 2), ("a", "c", 3), ("a", "b", 3), ("b", "a", 5), ("d", "d", 8), ("a", "d", 9)]


def frame(events):
    return pd.DataFrame(events, columns=["source", "target", "time"])


def network(events=EVENTS, **options):
    return TemporalNetwork.from_frame(frame(events), **options)


def at(times, **options):
    return TemporalNetwork.from_frame(pd.DataFrame({"source": "a", "target": "b", "time": times}), **options)


def rows(net, past=False):
    return list(net.to_frame(past=past).itertuples(index=False, name=None))


def presence(*nodes):
    return pd.DataFrame(nodes, columns=["node", "entry", "exit"])


@pytest.mark.parametrize("tz", [None, "UTC", "Europe/Paris", "UTC+05:30"])
@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_datetimes_come_back_as_they_went_in(tz, unit):
    times = pd.date_range("2024-03-30", periods=5, freq="13h", tz=tz).as_unit(unit)
    net = at(times)
    axis = TimeAxis(**json.loads(json.dumps(dataclasses.asdict(net.axis))))
    decoded = axis.decode(net.time)
    assert axis == net.axis and decoded.unit == unit
    assert list(map(str, decoded)) == list(map(str, times))
    assert axis.decode(net.time + 1)[0] - times[0] == pd.Timedelta(1, "ns")


def test_encode_keeps_the_kind_of_number_and_reads_text_in_the_zone():
    assert TimeAxis().encode([2**60 + 1]).tolist() == [2**60 + 1]
    assert TimeAxis().encode([1.0]).dtype == np.float64
    assert TimeAxis(True, "Europe/Paris").encode(["1970-01-01 01:00:01"]).tolist() == [10**9]


@pytest.mark.parametrize(
    ("axis", "values", "message"),
    [
        (TimeAxis(), ["2024-01-01"], "not a number"),
        (TimeAxis(), pd.to_datetime(["2024-01-01"]), "not a number"),
        (TimeAxis(), [1, None], "missing in row 1"),
        (TimeAxis(), [1, np.inf], "not a finite time"),
        (TimeAxis(True), [5], "not a datetime"),
        (TimeAxis(True), ["now"], "cannot be read"),
        (TimeAxis(True), ["2024-01-01T00:00Z"], "has a time zone"),
        (TimeAxis(True), np.array(["9999-01-01"], "datetime64[s]"), "between the years"),
        (TimeAxis(True, "UTC"), [pd.Timestamp("2024-01-01")], "has no time zone"),
        (TimeAxis(True, "Europe/Paris"), ["2024-10-27 02:30"], "occurs twice"),
        (TimeAxis(True, "Europe/Paris"), ["2024-03-31 02:30"], "does not exist"),
    ],
)
def test_encode_refuses(axis, values, message):
    with pytest.raises(ValueError, match=message):
        axis.encode(values)


def test_durations_and_mixing_axes():
    dates = TimeAxis(True)
    assert {dates.duration(x) for x in (7, "7", "7D", pd.Timedelta(days=7), np.timedelta64(7, "D"))} == {7 * 86_400e9}
    assert TimeAxis().duration(2.5) == 2.5
    with pytest.raises(ValueError, match="plain numbers"):
        TimeAxis().duration("7D")
    TimeAxis(True, "UTC").matches(TimeAxis(True, "Asia/Tokyo", "s"))
    for other in (TimeAxis(), TimeAxis(True, "UTC")):
        with pytest.raises(ValueError, match="Load both"):
            dates.matches(other)


@pytest.mark.parametrize(("n", "span"), [(12, 10**3), (30, 10**6), (1_000, 5 * 10**6), (30_000, 10**5)])
@pytest.mark.parametrize("tick", [1, 20])
@pytest.mark.parametrize("unit", [3_600, 86_400])
def test_the_grid_is_the_same_in_any_unit_and_from_any_origin(n, span, tick, unit):
    for seed in range(3):
        seconds = 1_700_000_007 + tick * np.random.default_rng(seed).integers(span, size=n)
        first = seconds.min()
        assert find_tick(seconds) == tick
        for times in (seconds / unit, (seconds - first) / unit, seconds / unit - first / unit):
            steps = (times - times.min()) / find_tick(times)
            np.testing.assert_allclose(steps, (seconds - first) / tick, rtol=0, atol=1e-3)


def test_one_odd_time_refines_the_grid():
    seconds = 1_700_000_000 + 60 * np.arange(20_000) ** 2 // 600 * 60
    seconds[15_001] += 20
    assert find_tick(seconds / 3_600) == pytest.approx(20 / 3_600)


@pytest.mark.parametrize("n", [3, 5, 30, 5_000])
@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_continuous_times_have_no_grid(n, origin):
    for seed in range(5):
        times = origin + 1e3 * np.random.default_rng(seed).random(n)
        assert find_tick(times) == find_tick(times - origin) == 0


def test_grids_at_the_limits():
    assert find_tick(np.array([0, 1, 2**37])) == find_tick(np.array([4, 4])) == find_tick(np.array([])) == 0
    assert find_tick(np.array([0.1, 0.1 + 0.2, 0.3, 0.6])) == pytest.approx(0.1)
    assert find_tick(np.array([-9, 3, 9]) * 10**18) == 6e18


@pytest.mark.parametrize("kind", ["directed", "undirected", "bipartite"])
@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("restricted", [False, True])
def test_dyads_at_risk_agree_with_enumeration(kind, loops, restricted):
    rng = np.random.default_rng(0)
    bipartite = kind == "bipartite"
    risk = RiskSet.of((4, 5) if bipartite else 9, kind != "undirected", bipartite, loops and not bipartite)
    entry = rng.integers(8, size=9)
    allowed = [(u, v) for u, v in itertools.product(range(9), repeat=2) if not restricted or (u + v) % 3]
    exit = entry + rng.integers(4, size=9)
    risk = dataclasses.replace(risk, entry=entry, exit=exit, pairs=np.array(allowed) if restricted else None)
    ever = set()
    for u, v, t in itertools.product(range(9), range(9), range(12)):
        present = all(entry[node] <= t <= exit[node] for node in (u, v))
        expected = present and (u, v) in allowed and (u < 4 <= v if bipartite else loops or u != v)
        assert risk.contains(u, v, t) == expected
        if expected:
            ever.add((u, v) if risk.directed else frozenset((u, v)))
    assert risk.n_dyads == len(ever)


def test_locate_tells_strangers_from_labels_of_the_wrong_type():
    risk = RiskSet.of(([12, 3], ["x", "12"]), bipartite=True)
    assert risk.locate([3, 4, 12.0]).tolist() == [1, -1, 0]
    assert risk.locate(["12", "y"], side=1).tolist() == [3, -1]
    assert not risk.contains(-1, 2, 0)
    for labels, side in [(["12"], 0), ([12], 1)]:
        with pytest.raises(ValueError, match="differ only by type"):
            risk.locate(labels, side)


def test_extend_keeps_the_order_and_merges_what_is_known():
    own = network([("b", "c", 1), ("c", "b", 2)], presence=presence(("b", 0, None)), pairs=[("b", "c"), ("c", "b")])
    other = network([("a", "b", 3), ("a", "b", 4)], presence=presence(("b", 1, 7.5)), pairs=[("a", "b")])
    risk = own.risk.extend(other.risk)
    assert list(risk.labels) == ["b", "c", "a"]
    assert risk.entry[0] == 0 and risk.exit.tolist() == [7.5, np.inf, np.inf]
    assert risk.pairs.tolist() == [[0, 1], [1, 0], [2, 0]]
    assert risk.extend(other.risk) is risk and risk.with_nodes(["a"]) is risk
    assert list(risk.with_nodes(["z", "a", "z"]).labels) == ["b", "c", "a", "z"]
    with pytest.raises(ValueError, match="undirected"):
        risk.extend(RiskSet.of(2, directed=False))


def test_row_order_does_not_matter_and_repeats_are_counted():
    events = [*EVENTS, ("b", "a", 3), ("a", "b", 3)]
    net, backwards = network(events, directed=False), network(events[::-1], directed=False)
    assert rows(net) == rows(backwards) == rows(pickle.loads(pickle.dumps(net)))
    assert list(backwards.nodes) == list("abcd")
    assert rows(net)[2:5] == [("a", "b", 3, 3), ("a", "c", 3, 1), ("a", "b", 5, 1)]
    assert rows(TemporalNetwork.from_frame(net.to_frame(), count="count")) == rows(net)


@pytest.mark.parametrize("dtype", ["int32", "Int64", "category", "object", "string"])
def test_labels_of_any_dtype(dtype):
    df = frame([(2, 1, 1), (1, 3, 2)]).astype({"source": dtype, "target": dtype})
    net = TemporalNetwork.from_frame(df)
    assert net.to_frame().source.tolist() == df.source.tolist()
    assert net.risk.locate(df.target).tolist() == [0, 2]


def test_the_sides_of_a_bipartite_network_are_different_nodes():
    net = network([(1, 1, 1), (2, 1, 2)], bipartite=True, nodes=([], [7]))
    assert (list(net.nodes), net.risk.side.tolist(), net.risk.n_dyads) == ([1, 2, 1, 7], [0, 0, 1, 1], 4)
    assert not net.risk.self_loops
    mixed = network([(1, "x", 1), (2, "1", 2)], bipartite=True).to_frame()
    assert mixed.source.dtype == np.int64 and mixed.target.tolist() == ["x", "1"]


def test_a_window_keeps_its_past_and_reports_what_came_after():
    net = network(start=2.5, end=6)
    assert (len(net), net.n_past, net.start, net.end, list(net.nodes)) == (3, 2, 2.5, 6, list("abc"))
    assert len(net.to_frame(past=True)) == 5 and not net.risk.self_loops
    assert "2 events after the window's end" in repr(net) and "2 earlier events" in repr(net)


def test_numbers_become_datetimes():
    net = at([0, 20, 7_200], unit="s", origin="2024-03-31 01:00", tz="Europe/Paris", start=20, tick=20)
    assert (str(net.start), str(net.end), net.tick) == ("2024-03-31 01:00:20+01:00", "2024-03-31 04:00:00+02:00", 20e9)
    assert at([1_700_000_000.123, 1_700_000_000.124, 1_700_000_009.5], unit="s").tick == 1e6


def test_a_slice_knows_nothing_of_its_future():
    part = network(nodes=["z"]).head(3)
    assert (len(part), part.end, list(part.nodes), part.risk.self_loops) == (4, 3, list("abcz"), False)
    assert network(self_loops=True).head(3).risk.self_loops
    assert network().between(9, 9).risk.self_loops


def test_between_is_inclusive_and_never_widens():
    part = network().between(3, 5)
    assert ([row[2] for row in rows(part)], part.n_past) == ([3, 3, 5], 2)
    assert rows(part.between(0, 100)) == rows(part) and part.between(0, 100).end == 5
    with pytest.raises(ValueError, match="No part of the window"):
        part.between(6, 7)


def test_the_parts_of_a_split_tile_the_window_and_join_again():
    net = network(start=0, end=12)
    first, second, third = net.split(0.4, 0.3)
    assert [(part.start, part.end, len(part)) for part in (first, second, third)] == [(0, 3, 4), (3, 5, 1), (5, 12, 2)]
    assert rows(second.between(3, 5)) == rows(second) and rows(third, past=True) == rows(net)
    for whole in (first.append(second).append(third), first.append(third)):
        assert (rows(whole), whole.end, whole.risk.n_dyads) == (rows(net), 12, 16)
    assert len(net.split(0.5, 0.5)) == 2
    for shares, message in [((0.7, 0.6), "at most 1"), ((0.99,), "part empty")]:
        with pytest.raises(ValueError, match=message):
            net.split(*shares)


def test_appending_a_frame_is_like_loading_all_rows_at_once():
    more = [("a", "d", 9), ("A", "b", 11), ("d", "A", 10)]
    net, whole = network(directed=False).append(frame(more)), network(EVENTS + more, directed=False)
    assert (rows(net), list(net.nodes), net.end) == (rows(whole), list(whole.nodes), 11)
    assert rows(net.append(frame([]))) == rows(net)
    with pytest.raises(ValueError, match=r"at 4 \(row 0\) is not later"):
        net.append(frame([("a", "b", 4)]))
    with pytest.raises(ValueError, match="outside the risk set"):
        network(presence=presence(("a", 0, 9))).append(frame([("a", "b", 10)]))


def test_drop_simultaneous_drops_ties_and_repeats():
    net = network([*EVENTS, ("d", "d", 8)], start=4).drop_simultaneous()
    assert ([row[2] for row in rows(net, past=True)], net.n_past, net.risk.self_loops) == ([1, 2, 5, 9], 2, False)


@pytest.mark.parametrize("scale", [20, 1 / 3])
def test_merge_runs(scale):
    events = [("a", "b", t * scale) for t in (0, 1, 2, 4)] + [("a", "c", t * scale) for t in (2, 3)]
    net = network(events).merge_runs()
    assert rows(net) == [("a", "b", 0, 3), ("a", "c", 2 * scale, 2), ("a", "b", 4 * scale, 1)]
    assert net.tick == pytest.approx(scale)
    with pytest.raises(ValueError, match="no grid"):
        network(events, tick=0).merge_runs()


@pytest.mark.parametrize("n", [0, 1])
def test_tiny_capped_replicates_print_and_slice(n):
    ones = np.ones(n, np.int64)
    fields = dict(source=0 * ones, target=ones, time=5 * ones, count=ones, raw_start=0, raw_end=9)
    net = TemporalNetwork(risk=RiskSet.of(3), axis=TimeAxis(True, "UTC"), capped=True, **fields)
    for part in (net, net.head(3), net.between(net.start, net.end), net.drop_simultaneous(), net.merge_runs()):
        assert (len(part.to_frame()), len(part.nodes)) == (n, 3)
        assert "CAPPED" in repr(part) and "CAPPED" in part._repr_html_()


def test_html_tables_keep_text_as_text():
    html = html_table([["<script>", "$x$"]], header=["<b>", "&"], caption="<i>")
    assert not any(mark in html for mark in ("<script>", "<b>", "<i>", "$")) and "&lt;script&gt;" in html


@pytest.mark.parametrize(
    ("events", "options", "message"),
    [
        ([], {}, "log is empty"),
        (EVENTS[:1], {}, "only one event"),
        (EVENTS[2:4], {}, "all on one timestamp"),
        (EVENTS, dict(time="sent"), "no column 'sent' among 'source', 'target', 'time'.*time="),
        (EVENTS, dict(target="source"), "two roles"),
        (EVENTS, dict(start=20), "No event lies in the window"),
        (EVENTS, dict(tz="UTC"), "need unit="),
        (EVENTS, dict(unit="s", tz="Mars"), "Unknown time zone"),
        (EVENTS, dict(tick=2), r"at 2 \(rows 1, 5\) is off the grid"),
        (EVENTS, dict(self_loops=False), r"from 'd' to 'd' at 8 \(row 5\) is outside the risk set"),
        (EVENTS, dict(presence=presence(("c", 3, None))), "from 'b' to 'c' at 2 .* presence="),
        (EVENTS, dict(presence=presence(("c", 3, 1))), "exits before it enters"),
        (EVENTS[:2], dict(pairs=[("a", "b"), ("c", "b")]), "from 'b' to 'c' at 2 .* allowed pairs"),
        ([*EVENTS, ("a", "b", "soon")], {}, "'soon' in column 'time', row 7"),
        ([*EVENTS, (None, "b", 3)], {}, "missing in column 'source', row 7"),
        ([(1, "2", 1), (2, "1", 2)], {}, "differ only by type"),
        ([(1, 2, 1.7e12), (2, 1, 1.8e12)], dict(unit="s"), "Check unit="),
    ],
)
def test_bad_logs_are_refused(events, options, message):
    with pytest.raises(ValueError, match=message):
        network(events, **options)


def test_a_hole_is_reported_once():
    times = [*range(-9, 1), *range(10**9, 10**9 + 50)]
    with pytest.warns(UserWarning, match="no events between 0 and 1000000000.*start=") as caught:
        net = at(times)
    assert [warning.filename for warning in caught] == [__file__]
    assert "hole" in repr(net) and "hole" in repr(at(times, start=0, end=times[-1]))
    assert "hole" not in repr(at(times, start=10**9))


@pytest.mark.parametrize("unit", [None, "s"])
@pytest.mark.parametrize("days", [(0, 1), (0, 3), (0, 1, 4)])
def test_nights_and_weekends_are_not_holes(days, unit):
    times = [day * 86_400 + second for day in days for second in range(9 * 3_600, 17 * 3_600, 60)]
    assert "hole" not in repr(at(times, unit=unit))


def test_spellings_of_a_label_are_one_node():
    net = network([("Zoé Ash", "Bob ", 1), ("Bob", "Zoe\u0301\u00a0Ash", 2), ("Cyd <Cyd@x.test>", "\u200bBob", 3)])
    assert list(net.nodes) == ["Bob", "Cyd@x.test", "Zoé Ash"]
    assert net.risk.locate(["Bob ", "cyd@x.test", "bob"]).tolist() == [0, 1, -1]
    assert len(net.append(frame([("CYD@x.test", " Bob", 4)])).nodes) == 3
    assert list(network([("a ", "b", 1), ("b", "a ", 2)]).nodes) == ["a ", "b"]


@pytest.mark.parametrize("dtype", [object, pd.ArrowDtype(pa.list_(pa.int64()))])
def test_a_frame_may_list_targets(dtype):
    df = frame([(1, [2, 3], 1), (2, [1], 2), (3, [], 3)]).astype({"target": dtype})
    net = TemporalNetwork.from_frame(df, drop_missing=True)
    assert rows(net) == [(1, 2, 1, 1), (1, 3, 1, 1), (2, 1, 2, 1)] and "1 of 3 rows" in repr(net)
    assert rows(net.append(frame([(3, [1, 2], 5)])))[3:] == [(3, 1, 5, 1), (3, 2, 5, 1)]
    with pytest.raises(ValueError, match="lists several sources"):
        TemporalNetwork.from_frame(df, source="target", target="source", drop_missing=True)


def test_a_frames_problems_are_named_at_once():
    events = [("a", "b;c", "01/02/2024"), ("b", " ", "02/02/2024"), ("c", "a", "03/02/2024")]
    with pytest.raises(ValueError, match="(?s)drop_missing=True.*list_sep=';'.*dayfirst="):
        network(events)
    assert len(network(events, drop_missing=True, list_sep=";", dayfirst=True)) == 3
    assert network([(1, 2, 1), (1, None, 2), (2, 1, 3)], drop_missing=True).nodes.dtype == np.int64


@pytest.mark.parametrize("dtype", [pa.timestamp("us"), pa.timestamp("s", "UTC"), pa.date32(), pa.date64()])
@pytest.mark.parametrize("tz", [None, "Europe/Paris"])
def test_arrow_times_are_like_numpys(dtype, tz):
    times = pd.Series(pd.to_datetime(["2024-01-31", "2024-02-02"])).dt.tz_localize(getattr(dtype, "tz", None))
    arrow = pd.Series(pa.array(times).cast(dtype), dtype=pd.ArrowDtype(dtype))
    assert rows(at(arrow, tz=tz)) == rows(at(times, tz=tz))


@pytest.mark.parametrize(("tz", "offset"), [("+0530", "+05:30"), ("UTC-0330", "-03:30"), ("+5", "+05:00")])
def test_zones_given_as_offsets(tz, offset):
    assert str(at(["2024-01-01 09:00", "2024-01-02"], tz=tz).start) == f"2024-01-01 09:00:00{offset}"
    assert at([0, 1], unit="s", tz=tz).start == pd.Timestamp(0, tz="UTC")


@pytest.mark.parametrize("tz", ["+05:75", "+05:30:15", "GMT+2", "", 5])
def test_other_offsets_are_refused(tz):
    with pytest.raises(ValueError, match="Unknown time zone"):
        at([0, 1], unit="s", tz=tz)


@pytest.mark.parametrize("kind", [int, float, str])
def test_integers_that_could_be_dates_need_time_format(kind):
    times = [kind(20240131), kind(20240201)]
    with pytest.raises(ValueError, match="time_format='%Y%m%d', or time_format='number'"):
        at(times)
    assert at(times, time_format="%Y%m%d").end == pd.Timestamp("2024-02-01")
    assert at(times, time_format="number").end == 20240201
