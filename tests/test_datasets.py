"""Named data sets: downloads from a local server of made-up events, and the real logs where they are present."""

import gzip
import hashlib
import os
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from pyro_gsurv import datasets

EVENTS = [(1, 2, 10), (2, 3, 20), (3, 1, 40)]


def packed(events):
    return gzip.compress("".join(f"{u} {v} {t}\n" for u, v, t in events).encode(), mtime=0)


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """Serve ``publisher.body`` on the loopback interface as the only known data set, "toy"."""
    state = SimpleNamespace(body=packed(EVENTS), status=200, requests=0, cache=tmp_path / "cache")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.body)

        def log_message(self, *args):
            pass

    digest = hashlib.sha256(b"".join(struct.pack("<4q", *event, 1) for event in EVENTS)).hexdigest()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/toy.txt.gz"
        monkeypatch.setattr(datasets, "_SOURCES", {"toy": datasets._Source(url, digest, dict(time=2))})
        monkeypatch.setenv("GSURV_CACHE", str(state.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("GSURV_DATA", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        server.shutdown()


def test_a_download_is_cached_and_verified_by_events_not_bytes(publisher):
    publisher.body = packed(EVENTS[::-1])
    assert datasets.load("toy").time.tolist() == datasets.load("toy").time.tolist() == [10, 20, 40]
    assert publisher.requests == 1


@pytest.mark.parametrize("body", [packed([*EVENTS, EVENTS[0]]), packed(EVENTS)[:-9], b"<html>Moved</html>"])
def test_a_bad_download_is_refused_and_not_kept(publisher, body):
    publisher.body = body
    with pytest.raises(ValueError, match="does not hold the published events"):
        datasets.load("toy")
    publisher.body = packed(EVENTS)
    assert len(datasets.load("toy")) == 3


def test_a_failed_download_names_the_way_round(publisher):
    publisher.status = 404
    with pytest.raises(OSError, match="toy.txt.gz.*GSURV_DATA"):
        datasets.load("toy")


def test_a_local_copy_comes_first_and_is_never_removed(publisher, tmp_path, monkeypatch):
    monkeypatch.setenv("GSURV_DATA", str(tmp_path))
    copy = tmp_path / "toy.txt.gz"
    copy.write_bytes(packed(EVENTS))
    assert len(datasets.load("toy")) == 3
    copy.write_bytes(packed(EVENTS[:2]))
    with pytest.raises(ValueError, match="does not hold the published events"):
        datasets.load("toy")
    assert copy.exists() and publisher.requests == 0


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="'example', 'collegemsg', 'enron', 'workplace'"):
        datasets.load("uci")


def load_local(name):
    folder, filename = os.environ.get("GSURV_DATA"), datasets._SOURCES[name].filename
    if not folder or not (Path(folder) / filename).exists():
        pytest.skip(f"{filename} belongs to its publisher: set GSURV_DATA to a folder that holds it")
    return datasets.load(name)


def test_collegemsg():
    net = load_local("collegemsg")
    assert (net.count.sum(), len(net.nodes), len(net.drop_simultaneous().head(20_000))) == (59_835, 1_899, 20_000)
    assert net.to_frame().time.dt.hour.value_counts().idxmin() in (4, 5, 6)


def test_enron_keeps_its_misdated_rows_as_history():
    net = load_local("enron")
    assert (net.start.year, net.count[: net.n_past].sum(), net.count.sum()) == (1998, 174, 125_409)
    paper = net.drop_simultaneous()
    assert (len(paper), paper.n_past, (paper.source == paper.target).sum()) == (4_529, 0, 492)


def test_workplace_contacts_fall_in_office_hours():
    net = load_local("workplace")
    times = net.to_frame().time.dt
    assert (len(net), net.directed, net.tick, str(net.start.date())) == (9_827, False, 20e9, "2013-06-24")
    assert times.hour.between(8, 18).all() and times.day_of_week.max() == 4
    assert net.merge_runs().count.sum() == 9_827
