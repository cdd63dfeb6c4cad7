"""Four published tables of relational event models, from goldfish's vignette and relevent's tutorial (Butts 2022)."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest

import pyro_gsurv as gs

FOLDER = Path(os.environ.get("GSURV_DATA", "."))
FLAT = {"random": (), "priors": dict.fromkeys(("intercept", "effects"), dist.Normal(0.0, 1e4))}
pytestmark = pytest.mark.skipif(not (FOLDER / "rem_wtc_calls.csv.gz").exists(), reason="GSURV_DATA lacks these logs")

# By effect: the published coefficient and its standard error.
CALLED, CALLED_BACK = "inertia(count='partners')", "reciprocity(count='partners')"
JUST_CALLED, JUST_CALLED_BACK = "inertia(count='partners', window=300)", "reciprocity(count='partners', window=300)"
CALLS = {
    "intercept": (-19.763568, 0.136731),
    "sender(in_degree(count='partners'))": (0.086900, 0.071528),
    "out_degree(count='partners')": (-0.222330, 0.040445),
    "sender(in_degree(relation=friend))": (0.010742, 0.017245),
    CALLED: (6.203483, 0.189796),
    CALLED_BACK: (-0.313425, 0.154555),
    JUST_CALLED: (-1.589903, 0.179494),
    JUST_CALLED_BACK: (7.013842, 0.170730),
    "friend": (0.853373, 0.206297),
    "reciprocity(relation=friend)": (0.930856, 0.194742),
    "same(gradeType)": (0.470688, 0.132528),
    "same(floor)": (-0.670748, 0.123206),
}
CHOICES = {
    CALLED: (4.29828, 0.20193),
    CALLED_BACK: (-0.48574, 0.23205),
    JUST_CALLED: (1.39628, 0.36093),
    JUST_CALLED_BACK: (5.02256, 0.73879),
    "friend": (1.50593, 0.27206),
    "reciprocity(relation=friend)": (0.62314, 0.24975),
    "same(gradeType)": (0.44865, 0.19815),
    "same(floor)": (-0.20953, 0.18139),
}
CLASSROOM = {
    "intercept": (-4.983905, 0.084196),
    "sender(is_teacher)": (1.257296, 0.084966),
    "receiver(is_teacher)": (-0.745128, 0.136612),
    "receiving_rank": (2.430694, 0.155292),
    "sending_rank": (-0.984647, 0.144654),
    "ab_ba": (4.623687, 0.137503),
    "ab_by": (1.677815, 0.164940),
    "ab_ay": (2.870503, 0.103103),
}
RADIO = {
    "I(sender(is_icr) + receiver(is_icr))": (0.70734, 0.16400),
    "receiving_rank": (2.02903, 0.28500),
    "sending_rank": (0.87116, 0.23846),
    "ab_ba": (5.32576, 0.18236),
    "ab_by": (1.86023, 0.26322),
    "ab_ay": (1.64806, 0.31092),
    "I(receiver(degree) / max(2 * events, 1))": (3.13454, 0.56678),
}


def read(name):
    return pd.read_csv(FOLDER / f"rem_{name}.csv.gz")


def formula(table):
    return " + ".join(effect for effect in table if effect != "intercept")


def network(rows, columns, nodes, **window):
    frame = rows[columns].set_axis(["source", "target", "time"], axis=1)
    return gs.TemporalNetwork.from_frame(frame, nodes=nodes, tick=0, **window)


@functools.cache
def social_evolution():
    actors, friends = read("social_evolution_actors"), read("social_evolution_friendship")
    actors = actors.fillna({"gradeType": actors["gradeType"].mean()})
    log = network(read("social_evolution_calls"), ["sender", "receiver", "time"], actors["label"], end=1224374400)
    return log, [
        gs.Relation(friends, "friend", value="replace"),
        gs.Same(actors, "gradeType"),
        gs.Same(actors, "floor"),
    ]


def calls():
    return gs.REM(formula(CALLS), **FLAT), *social_evolution(), CALLS, -5639.0


def choices():
    """With the same rate for all, an ordinal fit adds the log of 1 over the number of actors to each call."""
    log, covariates = social_evolution()
    model = gs.DyNAM(choice=formula(CHOICES), ordinal=True, **FLAT)
    return model, log, covariates, CHOICES, -565.9 - len(log) * np.log(len(log.nodes))


def classroom():
    events, nodes = read("class_events").dropna().astype({"FromId": int, "ToId": int}), read("class_nodes")
    log = network(events, ["FromId", "ToId", "StartTime"], nodes["id"], start=0, end=50.92)
    covariates = [gs.Sender(nodes, "is_teacher"), gs.Receiver(nodes, "is_teacher")]
    return gs.REM(formula(CLASSROOM), **FLAT), log, covariates, CLASSROOM, -2803.662 / 2


def radio():
    nodes = read("wtc_nodes")
    log = network(read("wtc_calls"), ["source", "recipient", "number"], nodes["id"])
    covariates = [gs.Sender(nodes, "is_icr"), gs.Receiver(nodes, "is_icr")]
    return gs.REM(formula(RADIO), ordinal=True, **FLAT), log, covariates, RADIO, -2276.263 / 2


@pytest.mark.parametrize("study", [calls, choices, classroom, radio])
def test_a_published_table_is_reproduced(study):
    model, log, covariates, table, log_likelihood = study()
    coefficients, errors = np.transpose(list(table.values()))
    mode = gs.fit(model, log, "map", covariates=covariates, progress=False)
    assert mode.effects()["effect"].tolist() == list(table)
    assert mode.effects()["mean"].to_numpy() == pytest.approx(coefficients, abs=1e-3)
    assert mode.log_likelihood().item() == pytest.approx(log_likelihood, abs=0.1)
    posterior = gs.fit(model, log, covariates=covariates, progress=False)
    assert posterior.effects()["sd"].to_numpy() == pytest.approx(errors, rel=0.15)
