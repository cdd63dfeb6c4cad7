"""Simulate the example data set from known parameters: python data/make_example.py

Forty people in four teams write to each other for eight weeks. Teams sit apart in a two-dimensional space, messages
draw follow-ups and replies, people write in sittings, and little happens at night or at weekends.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import pyro_gsurv as gs
from pyro_gsurv.data import TimeAxis

MINUTE, HOUR = 1 / 1440, 1 / 24  # model time is in days
TEAMS = {"design": (-1.2, 0.9), "sales": (1.3, 0.8), "support": (0.9, -1.0), "research": (-1.0, -0.9)}
CUTS = (5 * MINUTE, HOUR, 8 * HOUR, 3.0)


def truth() -> gs.Fit:
    rng = np.random.default_rng(2024)
    nodes = [f"{team}-{number:02d}" for team in TEAMS for number in range(1, 11)]
    origin = pd.Timestamp("2024-01-08", tz="UTC").value
    second = MINUTE / 60
    clock = gs.Timeline(TimeAxis(True, "UTC", "s"), origin, 86_400e9, second, -second, HOUR, daily=True, weekly=True)
    features = {"volume": gs.Feature("volume", half_life=7.0, cap=10.0, center=0.7)}
    context = gs.Context(gs.RiskSet.of(nodes), 56.0, timeline=clock, features=features, half_lives={"week": 7.0})
    office = gs.Calendar(weekly=[0, 0, 0, 0, -0.2, -1.5, -1.5], daily=1.2 * np.cos((np.arange(24) - 13) * np.pi / 12))

    def hazard(per_day, *effects):
        return gs.PiecewiseConstant(CUTS, [[np.log(rate), *effects] for rate in per_day])

    position = np.repeat(list(TEAMS.values()), 10, axis=0) + rng.normal(0, 0.3, (40, 2))
    terms = [
        gs.LatentRate(-1.9, rng.normal(0, 0.4, 40), position, calendar=office),
        gs.PairClock(
            hazard([8, 1.2, 0.15, 0.03, 0.004], 0.4),
            hazard([16, 3, 0.35, 0.05, 0.004], 0.2),
            ["volume"],
            calendar=office,
        ),
        gs.SenderClock(
            hazard([8, 1, 0.1, 0.03, 0.01]), partners=gs.PartnerRule(["sent_week", "uniform"], [8, 1]), calendar=office
        ),
    ]
    return gs.from_parameters(terms, context, progress=False)


def example() -> pd.DataFrame:
    return truth().simulate(seed=1)[0].to_frame()[["source", "target", "time"]]


if __name__ == "__main__":
    path = Path(__file__).parents[1] / "pyro_gsurv" / "example.csv.gz"
    example().to_csv(path, index=False, date_format="%Y-%m-%dT%H:%M:%SZ", compression={"method": "gzip", "mtime": 0})
    print(gs.datasets.load("example"))
