"""Made-up logs in the layouts of real exports give the right events, in Python and through the command.

Where a file needs options, the first refusal must name them all.
"""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import pyro_gsurv as gs
from pyro_gsurv.cli import command

FOLDER = Path(__file__).with_name("exports")
MAIL = "ann bob 09:00, bob ann 09:20, ann cyd 14:00, cyd bob 08:40"
NUMBERED = "3 1 10, 1 3 25, 3 2 47, 2 1 90"
# For each file: the options that it needs, its number of nodes, and its events as "source target time".
EXPORTS = {
    "mail_several_recipients.csv": (
        {},
        3,
        "ann bob 08:00, ann cyd 08:00, bob ann 08:20, cyd ann 13:00, cyd bob 13:00, ann bob 10:00, ann cyd 10:00",
    ),
    "list_recipients.parquet": ({}, 3, "a b 1, a c 1, b a 2"),
    "mail_display_names.csv": ({}, 2, "ann bob 08:00, bob ann 08:20, ann bob 13:00"),
    "mail_with_bodies.csv": ({}, 3, "ann bob 09:00, bob cyd 09:00, cyd ann 09:00"),
    "receiver_column_first.csv": ({}, 3, "ann bob 09:00, ann cyd 09:20, ann bob 14:00"),
    "classroom_two_days.txt": (
        dict(time=(1, 4), unit="m"),
        3,
        ", ".join(["1 2 00:00:30, 2 1 00:01:15, 1 2 00:07, 3 1 00:12:30"] * 2),
    ),
    "boris_aggregated.tsv": (
        dict(source="Subject", target="Modifiers", time=(1, 6), unit="s"),
        3,
        "red blue 09:00:07.5, blue red 09:00:19.04, red blue 09:00:30.2, green blue 09:00:44, "
        "red blue 09:00:08.5, blue red 09:00:20.04, red blue 09:00:31.2, green blue 09:00:45",
    ),
    "boris_tabular.tsv": (
        dict(source="Subject", target="Modifier 1"),
        3,
        "red blue 2.5, blue red 8.04, red green 19.2, green blue 33.0",
    ),
    "jodie_user_item.csv": (dict(bipartite=True), 6, "0 0 0.0, 1 1 30.0, 1 0 75.0, 2 1 140.0, 0 1 160.0, 2 2 210.0"),
    "r_na_receiver.csv": (dict(drop_missing=True), 3, "3 1 10, 3 2 47, 2 1 90"),
    "r_write_table.txt": ({}, 3, NUMBERED),
    "r_write_table_datetime.txt": ({}, 3, MAIL),
    "r_remify_actors.csv": ({}, 3, NUMBERED),
    "label_twins.csv": ({}, 2, "Zoé Ash Bob Birch 1, Bob Birch Zoé Ash 2, Bob Birch Zoé Ash 4"),
    "gephi_undirected.csv": (dict(directed=False), 4, "1 2 1901, 1 2 1902, 2 3 1902, 3 4 1904"),
    "serial_dates.csv": (dict(time_format="excel"), 3, "ann bob 09:00, bob ann 12:00, ann cyd 18:00"),
    "blank_recipient.tsv": (dict(drop_missing=True), 3, "RED BLUE 09:36, BLUE GREEN 09:40"),
    "cns_bluetooth.csv": (dict(where="user_b >= 0"), 3, "2 3 0, 1 2 300, 1 3 600"),
    "eventnet_typed_rows.csv": (dict(where="type == email"), 3, "1 2 100, 2 3 160, 3 1 400"),
    "events.json": ({}, 3, MAIL),
    "events.dta": ({}, 3, MAIL),
    "finder.zip": ({}, 3, MAIL),
    "stata_export.csv": ({}, 3, "ann bob 09:00, bob ann 09:20, ann cyd 14:00"),
    "bike_trips.csv": (
        dict(source="Start Station", target="End Station", time="Start Time"),
        3,
        "Elm & 1st Oak & 2nd 09:00, Pier Pier 18:00, Oak & 2nd Pier 10:00",
    ),
    "time_then_weight.edges": (
        dict(source=0, target=1, time=2),
        3,
        "3 1 1700000010, 1 3 1700000025, 3 2 1700000047, 2 1 1700000090",
    ),
    "sociopatterns_classes.dat": (
        dict(source=1, target=2),
        4,
        "11 12 1700000000, 11 13 1700000020, 12 13 1700000040, 12 14 1700000060",
    ),
}
REFUSED = {
    "no_recipient_column.csv": "which column is the target, if any",
    "gephi_timeset.csv": "which column is the time, if any",
    "clock_only.csv": "cannot be read as a time",
}


def spell(net):
    """The events as text, with datetimes as their shortest time of day and addresses without their domain."""

    def clock(time):
        return re.sub(r"(:00)?\.0+$|0+$", "", time.strftime("%H:%M:%S.%f")) if net.axis.is_datetime else time

    rows = net.to_frame().itertuples()
    return ", ".join(f"{row.source} {row.target} {clock(row.time)}" for row in rows).replace("@x.test", "")


def as_flags(options):
    flags = []
    for name, value in options.items():
        flag = "--undirected" if name == "directed" else f"--{name.replace('_', '-')}"
        for item in value if isinstance(value, tuple) else [value]:
            flags += [flag] if isinstance(item, bool) else [flag, str(item)]
    return flags


@pytest.fixture
def gsurv_reads(tmp_path, monkeypatch, capsys):
    """Run `gsurv fit` up to the fit. Return the network that it would fit, or its error line."""

    def run(path, flags=()):
        networks = []

        def stop(model, network, *arguments, **options):
            networks.append(network)
            raise KeyboardInterrupt

        monkeypatch.setattr(gs, "fit", stop)
        status = command.main(["fit", str(path), "--out", str(tmp_path / "out"), "--quiet", *flags])
        error = capsys.readouterr().err
        assert status == (130 if networks else 1), error
        return networks[0] if networks else error

    return run


def test_every_export_has_a_case():
    assert {path.name for path in FOLDER.iterdir()} == {*EXPORTS, *REFUSED, "one_line_4000_events.json.gz"}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_give_their_events(name, gsurv_reads):
    options, n_nodes, events = EXPORTS[name]
    flags = as_flags(options)
    if options:
        with pytest.raises(ValueError) as refusal:
            gs.read_events(FOLDER / name)
        assert [option for option in options if f"{option}=" not in str(refusal.value)] == []
        error = gsurv_reads(FOLDER / name)
        assert [flag for flag in flags if flag.startswith("--") and flag not in error] == []
    for net in (gs.read_events(FOLDER / name, **options), gsurv_reads(FOLDER / name, flags)):
        assert (spell(net), len(net.nodes)) == (events, n_nodes)


@pytest.mark.parametrize("name", REFUSED)
def test_exports_without_events_are_refused(name, gsurv_reads):
    with pytest.raises(ValueError, match=REFUSED[name]):
        gs.read_events(FOLDER / name)
    assert REFUSED[name] in gsurv_reads(FOLDER / name)


def test_json_on_one_long_line(gsurv_reads):
    path = FOLDER / "one_line_4000_events.json.gz"
    assert [(len(net), len(net.nodes)) for net in (gs.read_events(path), gsurv_reads(path))] == [(4_000, 7)] * 2


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("classroom_two_days.txt", "2024-03-14 00:00:30"),
        ("boris_aggregated.tsv", "2024-03-04 09:00:07.5"),
        ("serial_dates.csv", "2024-03-04 09:00"),
        ("stata_export.csv", "2024-03-04 09:00"),
    ],
)
@pytest.mark.parametrize("tz", [None, "Europe/Paris"])
def test_dates_are_wall_clock_times(name, start, tz):
    assert gs.read_events(FOLDER / name, tz=tz, **EXPORTS[name][0]).start == pd.Timestamp(start, tz=tz)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("cns_bluetooth.csv", "--missing -1 --missing -2 and --drop-missing"),
        ("eventnet_typed_rows.csv", "--where 'type != add.actor'"),
        ("classroom_two_days.txt", "--time 1 --time 4 and --unit m"),
    ],
)
def test_the_commands_advice_can_be_pasted(name, advice, gsurv_reads):
    assert advice in gsurv_reads(FOLDER / name)
    assert spell(gsurv_reads(FOLDER / name, shlex.split(advice.replace(" and ", " ")))) == EXPORTS[name][2]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("mail_several_recipients.csv", "columns    source = 'From', target = 'To', time = 'Date'; unused: 'Subject'"),
        ("mail_several_recipients.csv", "lists      several targets in 3 of 4 rows"),
        ("classroom_two_days.txt", "time = 'class_date' + 'minute_est'"),
        ("time_then_weight.edges", "columns    source = 0, target = 1, time = 2; unused: 3"),
        ("blank_recipient.tsv", "dropped    2 of 4 rows, for an empty cell"),
        ("cns_bluetooth.csv", "selected   3 of 6 rows, where user_b >= 0"),
    ],
)
def test_printing_says_what_was_read(name, line):
    assert line in repr(gs.read_events(FOLDER / name, **EXPORTS[name][0]))


def test_a_saved_fit_keeps_what_was_read(tmp_path):
    net = gs.read_events(FOLDER / "r_na_receiver.csv", drop_missing=True)
    gs.fit(gs.EdgePoisson(dimensions=0), net, "map", progress=False).save(tmp_path / "fit.gsurv")
    assert repr(gs.load(tmp_path / "fit.gsurv").network) == repr(net)
