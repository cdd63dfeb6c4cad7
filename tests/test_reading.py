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
        ("from,to,t\n1,2.0,1\n2,1.0,2\n", "also occurs without"),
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
        ("execs.email.linesnum", 125_409, 184, "between 315522000 and 910948020"),
        ("ml_enron.csv.gz", 125_235, 184, None),
        ("workplace_InVS_tij.dat.zip", 9_827, 92, None),
        ("email-Eu-core-temporal.txt.gz", 332_334, 986, "between 45405138 and 68890003"),
        ("sx-mathoverflow.txt.gz", 506_550, 24_818, None),
        ("frwikinews-user-edits.txt.gz", 193_618, 1_408 + 25_039, None),
    ],
)
def test_published_logs_load_without_options(name, rows, nodes, hole):
    folder = os.environ.get("GSURV_DATA")
    if not folder or not (path := Path(folder) / name).exists():
        pytest.skip(f"{name} belongs to its publisher: set GSURV_DATA to a folder that holds it")
    with pytest.warns(UserWarning, match=hole) if hole else nullcontext():
        net = read_events(path, bipartite="wikinews" in name)
    assert (net.count.sum(), len(net.nodes)) == (rows, nodes)
