"""Files as people save them give the right events, or a message that settles the doubt."""

import os
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

from pyro_gsurv.io.reading import read_events

CLEAN = "source,target,time\nZoë,007,2024-01-05 09:15\n007,NA,2024-01-13 14:30\nNA,Zoë,2024-02-02 23:59\n"
TIMES = pd.to_datetime(["2024-01-05 09:15", "2024-01-13 14:30", "2024-02-02 23:59"])
EXPECTED = list(zip(["Zoë", "007", "NA"], ["007", "NA", "Zoë"], TIMES, strict=True))
BODY = CLEAN.partition("\n")[2]


def events(net):
    return list(net.to_frame().drop(columns="count").itertuples(index=False, name=None))


def with_times(*times, sep=";"):
    return "".join(sep.join(row) + "\n" for row in [("source", "target", "time"), *(("a", "b", t) for t in times)])


def published(name):
    folder = os.environ.get("GSURV_DATA")
    if not folder or not (path := Path(folder) / name).exists():
        pytest.skip(f"{name} belongs to its publisher: set GSURV_DATA to a folder that holds it")
    return path


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_events(path, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        BODY,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n\n,,\n"),
        BODY.replace(",", "  "),
        "Mail from Ann to Bob, 2024\nExported 2024-03-01,,\n\n" + CLEAN,
        "Our mail\n" + BODY,
        '# a "comment, with, many, commas, in it\n' + CLEAN.replace("\nNA", "\n% another\nNA"),
        "# " + CLEAN,
        "Sender ID,RECIPIENT,Time (local)\n" + BODY,
        "Von,An,Zeit\n" + BODY,
        CLEAN.replace("\nNA", "\nsource,target,time\nNA"),
        "from,to,date,time\n" + BODY.replace(" ", ","),
        "from,to,sent,text\n" + BODY.replace("\n", ',"Hi,\n# 1, 2, 3"\n'),
    ],
)
def test_layouts(read, text):
    assert events(read(text)) == EXPECTED


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.zip", "csv.bz2", "csv.xz", "parquet", "xlsx"])
def test_formats(tmp_path, suffix):
    frame = pd.DataFrame(EXPECTED, columns=["From", "To", "Sent"]).assign(weight=[5, 1, 2])
    path = tmp_path / f"log.{suffix}"
    {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(suffix, frame.to_csv)(path)
    assert events(read_events(path)) == EXPECTED
    assert read_events(path, count="Weight").count.tolist() == [5, 1, 2]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="damaged|cannot be read"):
        read_events(path)


def test_a_workbook_with_a_title(tmp_path):
    path = tmp_path / "log.xlsx"
    pd.DataFrame([["Our log"] + [None] * 2, ["from", "to", "time"], *EXPECTED]).to_excel(
        path, header=False, index=False
    )
    assert events(read_events(path)) == EXPECTED


def test_a_workbook_with_several_tables_needs_sheet(tmp_path):
    frame, path = pd.DataFrame(EXPECTED, columns=["source", "target", "time"]), tmp_path / "log.xlsx"
    with pd.ExcelWriter(path) as writer:
        frame[:2].to_excel(writer, sheet_name="January")
        frame.to_excel(writer, sheet_name="All")
    with pytest.raises(ValueError, match="sheet="):
        read_events(path)
    assert events(read_events(path, sheet="All")) == EXPECTED


@pytest.mark.parametrize(
    "layout",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y, %H:%M:%S",
        "%Y/%m/%d %H:%M",
        "%Y%m%dT%H%M%S",
        "%B %d, %Y %I:%M %p",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%a %b %d %H:%M:%S %Y",
    ],
)
def test_date_layouts(read, layout):
    assert read(with_times(*TIMES.strftime(layout))).to_frame().time.tolist() == list(TIMES)


@pytest.mark.parametrize(
    "times",
    [
        ("2024-10-27T02:30:00+02:00", "2024-10-27T02:30:00+01:00"),
        ("2024-10-27T00:30Z", "2024-10-26 20:30-0500"),
        ("Sun, 27 Oct 2024 02:30:00 +0200 (CEST)", "Sun, 27 Oct 2024 01:30:00 GMT"),
        ("27/10/2024 02:30 GMT+2", "27/10/2024 07:00 UTC+05:30"),
    ],
)
def test_offsets_across_the_end_of_summer_time(read, times):
    net = read(with_times(*times), tz="Europe/Paris")
    assert (str(net.start), str(net.end)) == ("2024-10-27 02:30:00+02:00", "2024-10-27 02:30:00+01:00")


@pytest.mark.parametrize(
    ("layout", "options"),
    [("2023-11-14 22:13:20.00000000{}", {}), ("170000000000000000{}", {}), ("1700000000.00000000{}", dict(unit="s"))],
)
def test_nanoseconds_keep_their_order(read, layout, options):
    net = read(with_times(*map(layout.format, (3, 1, 2))), **options)
    assert (net.time - 1_700_000_000 * 10**9).tolist() == [1, 2, 3]


@pytest.mark.parametrize("times", [("0,5", "1234,25"), ("0,5", "1.234,25"), (".5", "1,234.25"), ("5e-1", "1 234.25")])
def test_decimal_marks(read, times):
    assert read(with_times(*times)).time.tolist() == [0.5, 1234.25]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 2 1700000009\n2 3 1700000000\n", (2, 3, 1700000000)),
        ("1700000000 2 3\n1700000009 1 2\n", (2, 3, 1700000000)),
        ("% asym positive\n% 2 3 3\n2 3 1 1700000000\n1 2 1 1700000009\n", (2, 3, 1700000000)),
        ("# dst src time\n3 2 1\n1 2 5\n", (2, 3, 1)),
        (",u,i,ts,label,idx\n0,2,3,0.0,0,1\n1,1,2,9.0,0,2\n", (2, 3, 0.0)),
        ("# source and target of each mail\n2 3 1 1700000000\n1 2 1 1700000009\n", (2, 3, 1700000000)),
        ("Target and source of each mail\n2 3 1700000000\n1 2 1700000009\n", (2, 3, 1700000000)),
        ("t i j\n1 2 3\n2 1 2\n", (2, 3, 1)),
        ("u v 1\nv i 2\ni u 4\n", ("u", "v", 1)),
        ("from,to,t\n1,2.0,1\n2,1.0,2\n", (1, 2, 1)),
        ("from,to,t\n2,03,1\n1,2,2\n", ("2", "03", 1)),
        ("from,to,t\n2,9223372036854775807,1\n1,2,2\n", (2, 2**63 - 1, 1)),
        ("from,to,t\n2,9223372036854775808,1\n1,2,2\n", ("2", str(2**63), 1)),
    ],
)
def test_columns_and_label_types(read, text, expected):
    assert events(read(text))[0] == expected


@pytest.mark.parametrize(
    ("text", "message", "options", "start"),
    [
        (with_times("01/02/2024", "03/02/2024"), "line.*dayfirst=", dict(dayfirst=True), "2024-02-01 00:00:00"),
        (with_times("24/01/15", "24/01/16"), "year first", dict(time_format="%y/%m/%d"), "2024-01-15 00:00:00"),
        (with_times("20240131", "20240201"), "time_format=", dict(time_format="%Y%m%d"), "2024-01-31 00:00:00"),
        (with_times("1.234", "2.500"), "decimal=", dict(decimal=","), "1234"),
        (with_times("1,234", "2,500"), "decimal=", dict(decimal=","), "1.234"),
        ("1 2 3\n2 3 1\n3 1 2\n", "which column is the time.*time=", dict(time=2), "1"),
        ("1 2 900\n2 3 100\n3 1 500\n1 3 70\n", "which column is the time", dict(time=2), "70"),
        ("1 2 7 1700000000\n2 3 5 1700000001\n", "source= and target=", dict(source=0, target=1), "1700000000"),
        ("from,to,date,timestamp\na,b,1,5\nb,a,2,6\n", "Several columns", dict(time="timestamp"), "5"),
        ("from,to,t\n#dev,b,1\na,b,2\nb,a,3\n", "Line 2.*comment=", dict(comment=""), "1"),
        ("0,1,2\na,b,1\nb,a,2\na,b,4\n", "header=True", dict(header=True), "1"),
        (CLEAN.encode("cp1252"), "encoding=", dict(encoding="cp1252"), "2024-01-05 09:15:00"),
        (CLEAN.encode("utf-16"), "encoding=", dict(encoding="utf-16"), "2024-01-05 09:15:00"),
    ],
)
def test_a_doubt_is_settled_by_the_option_that_the_message_names(read, text, message, options, start):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert str(read(text, **options).start) == start


def test_the_repeated_hour_needs_ambiguous(read):
    text = with_times("2024-10-27 02:30", "2024-10-27 04:00")
    with pytest.raises(ValueError, match="line 2 occurs twice.*ambiguous="):
        read(text, tz="Europe/Paris")
    assert str(read(text, tz="Europe/Paris", ambiguous="first").start) == "2024-10-27 02:30:00+02:00"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "log is empty"),
        ("source,target,time\n", "log is empty"),
        ("a,b\nb,c\n", "three cells"),
        ("source,target,weight\na,b,1\nb,c,2\na,c,3\n", "which column is the time"),
        ("source,created,time\n1,1700000000,1\n2,1700000005,2\n", "which column is the target"),
        ('# note\nfrom,to,t,text\na,b,1,"x\ny"\n\na,,2,z\nb,,3,z\n', "missing in column 'to', lines 6, 7"),
        ("from,to,t\na,b,1\nRay, Bob,a,2\n", "found 4 in line 3"),
        ('from,to,t\n"a,b,1\nc",b,2\na,b,3\n', "line 2 runs over several lines"),
        ("a,b,soon\nb,c,2\nc,a,3\nb,a,4\n", "Line 1"),
        ("from,to,t\n1,2.0,1\n2,1,2\n", "also occurs without"),
        (with_times("2024-01-01", "2024-02-30"), "'2024-02-30' in column 'time', line 3"),
        (with_times("13/01/2024", "01/14/2024"), "line 3 is not a date with the day first"),
        (with_times("2024-13-01", "2024-02-03"), "line 2 cannot be read"),
        (with_times("09:15", "10:30"), "cannot be read"),
        (with_times("March 3", "March 4"), "cannot be read"),
        (with_times("2024-01-01 10:00 EST", "2024-01-02 10:00 EST"), "time zone"),
        (with_times("2024-01-01 10:00Z", "2024-01-02 10:00"), "line 3 has no UTC offset"),
        (with_times("1.70001E+09", "1.70002E+09"), "rounded"),
        (with_times("1700000000.000000001", "1700000000.000000002"), "too many digits"),
    ],
)
def test_bad_files_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("name", "rows", "nodes", "hole"),
    [
        ("CollegeMsg.txt.gz", 59_835, 1_899, None),
        ("collegemsg_datetimes.csv.gz", 59_835, 1_899, None),
        ("out.opsahl-ucsocial.gz", 59_835, 1_899, None),
        ("ml_enron.csv.gz", 125_235, 184, None),
        ("workplace_InVS_tij.dat.zip", 9_827, 92, None),
        ("email-Eu-core-temporal.txt.gz", 332_334, 986, "between 45405138 and 68890003"),
        ("sx-mathoverflow.txt.gz", 506_550, 24_818, None),
        ("frwikinews-user-edits.txt.gz", 193_618, 1_408 + 25_039, None),
    ],
)
def test_published_logs_load_without_options(name, rows, nodes, hole):
    path = published(name)
    with pytest.warns(UserWarning, match=hole) if hole else nullcontext():
        net = read_events(path, bipartite="wikinews" in name)
    assert (net.count.sum(), len(net.nodes)) == (rows, nodes)


def test_the_raw_enron_file_is_refused_with_the_start_that_leaves_out_1979():
    path = published("execs.email.linesnum")
    with pytest.raises(ValueError, match="53 events lie .* before the rest .* start=910948020 "):
        read_events(path)
    net = read_events(path, start=910948020)
    assert (net.count.sum(), net.count[: net.n_past].sum(), len(net.nodes)) == (125_409, 174, 184)


def pairs(net):
    return [f"{source}>{target}".replace("@x.test", "") for source, target, _ in events(net)]


def with_targets(cell, sender="ann@x.test"):
    quoted = cell.replace('"', '""')
    return f'from,to,t\n{sender},"{quoted}",1\n{sender.replace("ann", "bob")},{sender},2\n'


@pytest.mark.parametrize(
    "cell",
    [
        "bob@x.test; cyd@x.test;",
        "bob@x.test,\n\tcyd@x.test",
        '"Birch, Bob" <Bob@X.test>; Cyd\n Cole <cyd@x.test>',
        "bob@x.test (Bob), cyd@x.test, bob@x.test",
        "'bob@x.test' <bob@x.test>; <cyd@x.test>",
        "team: bob@x.test, cyd@x.test;",
        "['bob@x.test', 'cyd@x.test']",
    ],
)
def test_lists_of_addresses(read, cell):
    net = read(with_targets(cell))
    assert pairs(net) == ["ann>bob", "ann>cyd", "bob>ann"] and net.count.sum() == 3


@pytest.mark.parametrize(
    ("cell", "sender", "list_sep"),
    [
        ("bob; cyd", "ann", ";"),
        ("bob,\n cyd", "ann", ","),
        ("bob@x.test\ncyd@x.test", "ann@x.test", " "),
        ("bob|cyd", "ann", "|"),
        ("Birch, Bob <bob@x.test>; Cole, Cyd <cyd@x.test>", "ann@x.test", ";"),
        ("bob@x.test cyd@x.test", "ann@x.test", " "),
    ],
)
def test_other_lists_need_their_separator(read, cell, sender, list_sep):
    text = with_targets(cell, sender)
    with pytest.raises(ValueError, match="line 2 .*list_sep="):
        read(text)
    assert pairs(read(text, list_sep=list_sep)) == ["ann>bob", "ann>cyd", "bob>ann"]
    assert len(read(text, list_sep="")) == 2


def test_copies_are_read_if_asked_and_otherwise_warned_of(read):
    text = 'From,To,Cc,Time\nann@x.test,bob@x.test,"cyd@x.test, bob@x.test",1\nbob@x.test,ann@x.test,,2\n'
    with pytest.warns(UserWarning, match=r"in 'Cc' are not read. Pass target=\('To', 'Cc'\)"):
        assert pairs(read(text)) == ["ann>bob", "bob>ann"]
    assert pairs(read(text, target="To")) == ["ann>bob", "bob>ann"]
    net = read(text + "cyd@x.test,,ann@x.test,3\n", target=("To", "Cc"))
    assert pairs(net) == ["ann>bob", "ann>cyd", "bob>ann", "cyd>ann"] and net.count.max() == 1
    assert events(read("from,to,cc,t\n1,2,3,1\n2,1,,2\n", target=(1, 2))) == [(1, 2, 1), (1, 3, 1), (2, 1, 2)]


@pytest.mark.parametrize("header", ["end_station,start_station", "received_by,sent_by", "mentioned,user"])
def test_names_that_suggest_the_other_order_are_asked_about(read, header):
    with pytest.raises(ValueError, match="Pass source= and target="):
        read(f"{header},time\nbob,ann,1\nann,bob,2\n")


def test_a_target_on_each_line(read):
    with pytest.raises(ValueError, match=r"list_sep='\\n'"):
        read(with_targets("bob\ncyd", "ann"))
    assert pairs(read(with_targets("bob\ncyd", "ann"), list_sep=r"\n")) == ["ann>bob", "ann>cyd", "bob>ann"]


def test_listed_integers_are_integers_and_names_are_no_lists(read):
    assert read("from,to,t\n1,2;3,1\n2,1,2\n", list_sep=";").nodes.tolist() == [1, 2, 3]
    assert pairs(read('from,to,t\n"Ash, Ann","Birch, Bob",1\nCyd,"Ash, Ann",2\n'))[0] == "Ash, Ann>Birch, Bob"


@pytest.mark.parametrize(
    "header",
    [
        "to_address,from_address",
        "RecipientEmail,SenderEmail",
        "Email To,Email From",
        "recipients,author",
        "toUserId,fromUserId",
        "destination,origin",
        "payee,payer",
        "alter,ego",
        "Empfänger,Absender",
        "actor2,actor1",
    ],
)
def test_the_target_may_come_first(read, header):
    assert pairs(read(f"{header},time\nbob,ann,1\nann,cyd,2\n")) == ["ann>bob", "cyd>ann"]


@pytest.mark.parametrize(
    "text",
    [
        'sender\treceiver\ttime\n"1"\tann\tbob\t1\n"2"\tbob\tcyd\t2\n',
        'who whom time\n"1" ann bob 1\n"2" bob cyd 2\n',
        "from to time\n1 ann bob 2024-03-04 09:00\n2 bob cyd 2024-03-04 10:00\n",
        "from,to,time,note,flag\nann,bob,1\nbob,cyd,2,late,x\n",
    ],
)
def test_row_names_and_short_rows(read, text):
    assert pairs(read(text)) == ["ann>bob", "bob>cyd"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("from\tto\tt\n7\tann\tbob\t1\n3\tbob\tcyd\t2\n", dict(extra_cells="first")),
        ("from,to,t,subject\nann,bob,1,hi\nbob,cyd,2,one, two, three\n", dict(extra_cells="last")),
        ("from,to,t\n" + "ann,bob,1\n" * 300 + "bob,cyd,2,a,b,c,d\n", dict(extra_cells="last")),
        ("user,item,ts,features\nann,bob,1,0,0,0\nbob,cyd,2,0,0,0\n", dict(extra_cells="last", bipartite=True)),
        ("% sym unweighted\nann bob 1700000000\nbob cyd 1700000009\n", dict(directed=False)),
        (
            "ann bob 1700000000\nbob cyd 1700000009 x\nbob cyd 1700000009 x\n",
            dict(extra_cells="last", source=0, target=1, time=2),
        ),
        ("commenter,author,t\nann,bob,1\nbob,cyd,2\n", dict(source=0, target=1)),
        ("got_to,came_by,t\nbob,ann,1\ncyd,bob,2\n", dict(source=1, target=0)),
        ("from,to,t\nann,bob,1\nbob,cyd,2\nann,NULL,3\n", dict(missing="NULL", drop_missing=True)),
        ("from,to,t\nann,bob,1\nbob,cyd,2\nann,undisclosed-recipients:;,3\nann,bob,NA\n", dict(drop_missing=True)),
        (
            "from,to,date\nann,bob,01/02/2024\nbob,cyd;,03/02/2024\nann,,03/02/2024\n",
            dict(list_sep=";", drop_missing=True, dayfirst=True),
        ),
    ],
)
def test_one_refusal_names_every_option(read, text, options):
    with pytest.raises(ValueError) as refusal:
        read(text)
    assert [name for name in options if f"{name}=" not in str(refusal.value)] == []
    assert pairs(read(text, **options)) == ["ann>bob", "bob>cyd"]


def test_a_time_that_restarts_each_day_is_not_taken_alone(read):
    rows = "".join(f"a,b,2024-03-0{day},{minute}\n" for day in (4, 5) for minute in (1, 7))
    with pytest.raises(ValueError, match=r"time=\(2, 3\) and unit="):
        read("from,to,session,time\n" + rows)
    with pytest.raises(ValueError, match="pass their unit="):
        read("from,to,session,time\n" + rows, time=(2, 3))


@pytest.mark.parametrize(
    ("where", "times"),
    [
        ("kind == 007", [1, 3]),
        ("Kind != '007'", [2, 4]),
        (["signal size > -80", "2 <= 3"], [1, 3]),
        ("signal size < 0", [1, 2, 3]),
    ],
)
def test_where_selects_rows(read, where, times):
    text = "from,to,t,kind,signal size\na,b,1,007,-70\na,b,2,7,-90\na,b,3,007,-7.5\na,b,4,x,\n"
    assert read(text, where=where).time.tolist() == times


@pytest.mark.parametrize(
    ("where", "message"),
    [("to", "no condition"), ("kind == a", "no column 'kind'"), ("to == x", "holds 'b'"), ("to > 1", "not a number")],
)
def test_where_refuses(read, where, message):
    with pytest.raises(ValueError, match=message):
        read(with_times("1", "2").replace("target", "to"), where=where)


def test_labels_that_differ_only_in_case_stay_apart_with_a_warning(read):
    with pytest.warns(UserWarning, match="'Ann' and 'ann'"):
        assert len(read("from,to,t\nAnn,bob,1\nbob,ann,2\n").nodes) == 3


@pytest.mark.parametrize("name", ["log.json", "log.jsonl.gz", "log.ndjson.zip", "log.parquet"])
def test_long_ids_survive_an_empty_cell(tmp_path, name):
    big, path = 2**60 + 1, tmp_path / name
    frame = pd.DataFrame({"from": [1, 2, 3], "to": pd.Series([big, None, 1], dtype=object), "t": [1, 2, 3]})
    frame.to_parquet(path) if "parquet" in name else frame.to_json(path, orient="records", lines=True)
    assert events(read_events(path, drop_missing=True)) == [(1, big, 1), (3, 1, 3)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("wide.csv", "1," * 1_000 + "1\n", "over 1,000 cells"),
        ("json.txt", '{"source": 1, "target": 2, "time": 3}, ' * 4_000, "suffix .json"),
        ("sparse.csv", "1," * 900 + "\n" + "1,2,3\n" * 20_000, "not one table"),
        ("prose.txt", "It was a dark night\n" * 60_000, "does not start with a table"),
        ("graph.json", '{"nodes": [], "links": []}', "list of events"),
        ("records.jsonl", '{"from": {"id": 1}, "to": [{"id": 2}], "t": 1}\n' * 2, "is nested"),
        ("comments.txt", "# a note on 3 things\n" * 60_000, "does not start with a table"),
        ("deep.json", '{"a":' * 50_000, "cannot be read as JSON"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_no_table_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_events(tmp_path / name)
