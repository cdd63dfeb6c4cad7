"""The public logs that the benchmarks use, from the folder that GSURV_DATA names."""

import os
import warnings
from pathlib import Path

import pandas as pd

import pyro_gsurv as gs

CONTACTS = {"directed": False, "unit": "s"}
EDITS = {"bipartite": True, "unit": "s"}


def _read(name, **options):
    if "GSURV_DATA" not in os.environ:
        raise SystemExit("Set GSURV_DATA to the folder of the data sets; data/README.md lists them.")
    return gs.read_events(Path(os.environ["GSURV_DATA"]) / name, **options)


def _enron():
    """Without the 174 rows dated 1979."""
    return _read("ml_enron.csv.gz", source="u", target="i", time="ts", unit="s", origin="1998-11-13 09:07", tz="UTC")


def _eu_core():
    """Up to day 526, after which nothing is recorded for 272 days. The true date of time 0 is unknown."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The log has")
        whole = _read("email-Eu-core-temporal.txt.gz", unit="s")
    return whole.between(end=pd.Timestamp(0) + pd.Timedelta(days=526))


def top_nodes(network, n=50):
    """The events among the n nodes with the most events."""
    frame = network.to_frame()
    top = pd.concat([frame["source"], frame["target"]]).value_counts().index[:n]
    return gs.TemporalNetwork.from_frame(frame[frame["source"].isin(top) & frame["target"].isin(top)])


LOGS = {
    "example": lambda: gs.datasets.load("example"),
    "collegemsg": lambda: gs.datasets.load("collegemsg"),
    "enron": _enron,
    "eu-core": _eu_core,
    "workplace": lambda: gs.datasets.load("workplace"),
    "conference": lambda: _read("ht2009_contact_list.dat.gz", **CONTACTS, origin="2009-06-29 08:00"),
    "village": lambda: _read("tnet_malawi_pilot.csv.gz", source="id1", target="id2", time="contact_time", **CONTACTS),
    "texts": lambda: _read("copenhagen_sms.csv.gz", unit="s"),
    "wikipedia": lambda: _read("jodie_wikipedia.csv.gz", source="start", target="end", time="days", **EDITS),
    "wikinews": lambda: _read("frwikinews-user-edits.txt.gz", bipartite=True, unit="s", tz="Europe/Paris"),
    "mathoverflow": lambda: _read("sx-mathoverflow.txt.gz", unit="s", tz="UTC"),
    "paper-collegemsg": lambda: gs.datasets.load("collegemsg").drop_simultaneous().head(20_000),
    "paper-enron": lambda: gs.datasets.load("enron").drop_simultaneous(),
    "top-50": lambda: top_nodes(gs.datasets.load("collegemsg")),
}
