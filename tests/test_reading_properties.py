"""Whatever a file holds, the reader gives its events or a ValueError."""

import csv
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyro_gsurv.io.reading import read_events

EXPORTS = sorted(path for path in Path(__file__).with_name("exports").iterdir() if "4000" not in path.name)
LABELS = ["ann", "Bob Birch", "Zoé", "007", "O'Neil", 'the "boss"', "李"]
NOTES = st.text(st.sampled_from(list('ab ,;|\t"\n#%1:')), max_size=30)
EVENTS = st.lists(st.tuples(st.sampled_from(LABELS), st.sampled_from(LABELS), NOTES), min_size=3, max_size=12)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(events=EVENTS, order=st.permutations(range(4)), sep=st.sampled_from(",;\t|"), quote_all=st.booleans())
def test_a_written_table_is_read_back(tmp_path_factory, events, order, sep, quote_all):
    rows = [(source, target, 10 * i, note) for i, (source, target, note) in enumerate(events)]
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=sep, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
        writer.writerows([row[i] for i in order] for row in [("sender", "recipient", "time", "note"), *rows])
    found = read_events(path).to_frame()
    assert list(zip(found["source"], found["target"], found["time"], strict=True)) == [row[:3] for row in rows]


def damaged(content, rng):
    """The content with a few stretches removed, repeated or overwritten."""
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        stop = start + rng.geometric(0.2)
        marks = bytes(rng.choice(list(b',;\t "\n#-:.09@<[{\xff'), rng.integers(1, 4)).tolist())
        content = content[:start] + [b"", content[start:stop] * 3, marks][rng.integers(3)] + content[stop:]
    return content


@pytest.mark.parametrize("export", EXPORTS, ids=lambda path: path.name)
def test_a_damaged_file_is_read_or_refused(export, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / export.name
    for _ in range(4):
        path.write_bytes(damaged(export.read_bytes(), rng))
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                net = read_events(path)
        except ValueError as error:
            assert str(error).endswith(".") and len(str(error)) < 3_000
        else:
            assert len(net) >= 2 and "columns" in repr(net)
