"""Writes the saved fit of the current format version, with its scores. Never run it again for a released version."""

from pathlib import Path

import pandas as pd

import pyro_gsurv as gs
from pyro_gsurv.storage import VERSION

if __name__ == "__main__":
    frame = gs.datasets.load("example").head(150).to_frame()
    copies = frame.iloc[::6].assign(target="sales-01").query("source != target")  # broadcasts
    network = gs.TemporalNetwork.from_frame(pd.concat([frame, copies]))
    people = pd.DataFrame({"node": network.nodes, "team": network.nodes.str.split("-").str[0]})
    model, covariates = gs.MultiClock(dimensions=2), [gs.Same(people, "team")]
    fit = gs.fit(model, network, covariates=covariates, draws=4, refine=False, progress=False)
    stem = Path(__file__).with_name(f"format-{VERSION}")
    fit.save(stem.with_suffix(".gsurv"))
    fit.score(frame.iloc[::10]).to_csv(stem.with_suffix(".csv"), index=False)
