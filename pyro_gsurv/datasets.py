"""Named event logs: one simulated and built in, three real ones from their publishers."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pyro_gsurv.data import TemporalNetwork
from pyro_gsurv.io.reading import read_events

__all__ = ["load"]


@dataclass(frozen=True)
class _Source:
    """Where a log is published, the digest of its events, and the options of `read_events` that read it."""

    url: str
    digest: str
    options: dict[str, Any]

    @property
    def filename(self) -> str:
        return self.url.rpartition("/")[2]


_SOURCES = {
    "collegemsg": _Source(
        "https://snap.stanford.edu/data/CollegeMsg.txt.gz",
        "a5a9cc61bfae2f7313d97340be9a7a9e3786f067f182712f49d34747862bb7e0",
        dict(source=0, target=1, time=2, unit="s", tz="America/Los_Angeles"),
    ),
    "enron": _Source(
        "https://www.cis.jhu.edu/~parky/Enron/execs.email.linesnum",
        "251b077e4fa0f2399610f8a87423edf5ced35f4f9a4bc09b2cefb8be40a58e94",
        # The file's clock shifts by hours during 2001, so no zone gives Houston's time; UTC keeps the nights quiet.
        # The start is the first event after the rows that are wrongly dated 1979.
        dict(source=1, target=2, time=0, unit="s", tz="UTC", start=910_948_020),
    ),
    "workplace": _Source(
        "https://sociopatterns.org/assets/data/workplace_InVS_tij.dat.zip",
        "43268f135762cd8767a5cdac8bbc39eade25506358deffe87d77fa11d2027865",
        dict(source=1, target=2, time=0, directed=False, unit="s", origin="2013-06-24", tz="Europe/Paris"),
    ),
}


def load(name: str) -> TemporalNetwork:
    """Return a named log, with datetimes as its times.

    - "example": simulated by this package with known parameters, and built in.
    - "collegemsg": messages between students at UC Irvine (Panzarasa, Opsahl and Carley 2009).
    - "enron": email between Enron employees (Priebe, Conroy, Marchette and Park 2005). The 174 rows that are wrongly
      dated 1979 are history, before the window.
    - "workplace": undirected face-to-face contacts in an office, on a 20-second grid (Génois et al. 2015).

    A real log is read from the folder that the environment variable GSURV_DATA names, if it is there. Otherwise it is
    downloaded once, into GSURV_CACHE or the user's cache folder. Its events are verified on every load.
    """
    if name == "example":
        return read_events(Path(__file__).with_name("example.csv.gz"), tz="UTC")
    if name not in _SOURCES:
        raise ValueError(f"There is no data set {name!r}. Choose from {', '.join(map(repr, ['example', *_SOURCES]))}.")
    source = _SOURCES[name]
    folder = os.environ.get("GSURV_DATA")
    if folder and (path := Path(folder).expanduser() / source.filename).exists():
        return _read_verified(path, source, f"Replace it with {source.url}, or read it with read_events.")
    path = _download(source)
    try:
        return _read_verified(path, source, "It has been removed: try again, or put a good copy in GSURV_DATA.")
    except ValueError:
        path.unlink()  # or every later load would find the same bad file
        raise


def _download(source: _Source) -> Path:
    import pooch  # slow to import, and most runs never download

    cache = pooch.create(
        path=pooch.os_cache("pyro_gsurv"),
        env="GSURV_CACHE",
        base_url=source.url.removesuffix(source.filename),
        registry={source.filename: None},
    )
    try:
        return Path(cache.fetch(source.filename))
    except OSError as error:
        raise OSError(
            f"Could not download {source.url} ({error}). "
            f"Put {source.filename} in a folder, and set the environment variable GSURV_DATA to that folder."
        ) from error


def _read_verified(path: Path, source: _Source, remedy: str) -> TemporalNetwork:
    try:
        network = read_events(path, **source.options)
        if _digest(network) == source.digest:
            return network
        raise ValueError("the digest of its events differs")
    except ValueError as error:
        raise ValueError(f"{path} does not hold the published events. {remedy}") from error


def _digest(network: TemporalNetwork) -> str:
    """Hash the sorted events rather than the file, which may be compressed anew or have its rows in another order."""
    labels = network.nodes.to_numpy(np.int64)
    events = np.column_stack([labels[network.source], labels[network.target], network.time, network.count])
    return hashlib.sha256(events.astype("<i8").tobytes()).hexdigest()
