"""MultiClock with default settings on eight logs: its replicates, forecasts, shares, effects and convergence.

python benchmarks/habits.py PART... [--logs NAME...]

The parts are replicates, plain, later, forecasts, planted, noise, labels, prior and update. The texts and Wikipedia
played no part in the model's design.
"""

import argparse
import functools
import time
import timeit
import warnings

import joblib
import numpy as np
import pandas as pd
from logs import LOGS

import pyro_gsurv as gs

EIGHT = ("collegemsg", "enron", "eu-core", "workplace", "conference", "texts", "wikipedia", "village")
PERIODS = {  # by log: a natural length to forecast, and how many
    "collegemsg": ("7D", 6),
    "enron": ("7D", 6),
    "eu-core": ("7D", 5),
    "workplace": ("1D", 4),
    "conference": ("3h", 3),
    "texts": ("1D", 6),
    "wikipedia": ("1D", 5),
    "village": ("1D", 5),
}
LABELS_PER_FIT, LABEL_FITS = 10, {"enron": 4, "workplace": 8, "conference": 5, "village": 3}
DAY = pd.Timedelta("1D")


def fitted(network, seed=0, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gs.ConvergenceWarning)  # tables have a column for it
        return gs.fit(gs.MultiClock(), network, seed=seed, progress=False, **options)


def like(network, frame, **options):
    kind = {"directed": network.directed, "bipartite": network.bipartite}
    return gs.TemporalNetwork.from_frame(frame[["source", "target", "time"]], **kind, **options)


def _realism(fit, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* hit the event cap")
        table = fit.check(["events", "dyads", "busy_dyads", "burstiness"], **options).table
    row = (table["median"] / table["observed"]).drop("burstiness").to_dict()
    return row | table.loc["burstiness", ["ks", "ks_replicates", "capped"]].to_dict() | {"converged": fit.converged}


def replicates(name):
    """100 replicates of the whole log: the median's counts over the log's. Then a fit with another seed: the share of
    effects and shares that differ by under half a standard deviation."""
    began = time.perf_counter()
    fit = fitted(LOGS[name]())
    row = {"seconds": time.perf_counter() - began} | _realism(fit)
    other = fitted(fit.network, seed=1)
    effects, shares = fit.effects(), fit.shares(level=0.6827)
    gaps = [
        *abs(effects["mean"] - other.effects()["mean"]) / effects["sd"],
        *abs(shares["share"] - other.shares()["share"]) / (shares["share_high"] - shares["share_low"]) * 2,
    ]
    return row | {"unprompted": shares["share"]["base"], "seeds agree": np.less(gaps, 0.5).mean(), "of": len(gaps)}


def plain(name):
    """As `replicates`, with times as plain seconds; and for the conference, cut to 47 hours."""
    network = LOGS[name]()
    frame = network.to_frame()
    fit = fitted(like(network, frame.assign(time=(frame["time"] - network.start).dt.total_seconds())))
    line = fit.context.timeline
    row = _realism(fit) | {"cycle (h)": line.day / line.per_unit / 3600}
    if name == "conference":
        cut = fitted(network.between(end=network.start + pd.Timedelta("47h")))
        row |= {f"47 h: {key}": value for key, value in _realism(cut).items()}
    return row


def later(name):
    """Fitted to the first 70%, replicates of the next 15%."""
    train, following, _ = LOGS[name]().split(0.7, 0.15)
    return _realism(fitted(train), network=following)


def forecasts(name, share=1.0):
    """Rolling forecasts of the log's last periods, or of those before `share` of its events."""
    network = LOGS[name]() if share == 1 else LOGS[name]().split(share)[0]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gs.ConvergenceWarning)
        table = gs.backtest(gs.MultiClock(), network, *PERIODS[name], progress=False).table
    relative = {f"rmse over {other}": table["rmse"].iloc[0] / table["rmse"][other] for other in table.index[1:]}
    own = table.loc["MultiClock", ["busiest", "total", "coverage"]].to_dict()
    return {"periods": PERIODS[name][1]} | relative | own | {"past mean's busiest": table["busiest"]["Past mean"]}


def noise(name):
    """The unprompted share, when every event's time is replaced by uniform noise."""
    network = LOGS[name]()
    times = network.start + (network.end - network.start) * np.random.default_rng(0).random(len(network))
    return fitted(like(network, network.to_frame().assign(time=times))).shares()["share"].to_dict()


def friends(rng, nodes=60, days=56, replies=0.0):
    """People who write to 3 fixed friends at random times. Each message is answered within minutes with this chance."""
    rows = []
    for source in range(nodes):
        targets = rng.choice(np.delete(np.arange(nodes), source), 3, replace=False)
        for day in rng.uniform(0, days, rng.poisson(days * rng.lognormal(0, 0.5))):
            ends, prompted = (source, rng.choice(targets)), False
            while not prompted or rng.random() < replies:
                rows.append((*ends, day, prompted))
                ends, day, prompted = ends[::-1], day + rng.exponential(0.01), True
    frame = pd.DataFrame(rows, columns=["source", "target", "time", "prompted"])
    return frame.assign(time=pd.Timestamp("2024-01-01") + frame["time"] * DAY)


def planted(_):
    """Planted shares, an hourly bot, and one mail to 2,000 people."""
    rng, row = np.random.default_rng(0), {}
    for chance in (0.0, 0.2, 0.5):
        frame = friends(rng, replies=chance)
        share = fitted(gs.TemporalNetwork.from_frame(frame[["source", "target", "time"]])).shares()["share"]["base"]
        row[f"unprompted: {1 - frame['prompted'].mean():.3f} planted"] = share
    example = gs.datasets.load("example")
    frame = example.to_frame()
    hours = pd.date_range(example.start.ceil("h"), example.end, freq="h")
    bot = pd.DataFrame({"source": "bot", "target": example.nodes[0], "time": hours})
    week = fitted(like(example, pd.concat([frame, bot]))).forecast("7D").set_index(["source", "target"])
    row["a bot's week, of 168"] = week["expected"]["bot", example.nodes[0]]
    everyone = [f"reader {number}" for number in range(2000)]
    mail = pd.DataFrame({"source": example.nodes[0], "target": everyone, "time": example.end.floor("s") - 30 * DAY})
    logs = (like(example, rows) for rows in (frame, pd.concat([frame, mail])))
    without, mailed = (fitted(log).forecast("7D", by="total")["expected"].item() for log in logs)
    return row | {"a week's total, a month after the mail, over that without": mailed / without}


def labels(name):
    """How often a shuffled label's 90% interval excludes zero."""
    network, tables = LOGS[name](), []
    for seed in range(LABEL_FITS[name]):
        rng = np.random.default_rng(seed)
        columns = {f"label{i}": rng.choice(["a", "b"], len(network.nodes)) for i in range(LABELS_PER_FIT)}
        people = pd.DataFrame({"node": network.nodes} | columns)
        kinds = (gs.Sender, gs.Receiver if network.directed else gs.Sender)
        effects = fitted(network, seed, covariates=[kinds[i % 2](people, x) for i, x in enumerate(columns)]).effects()
        tables.append(effects[effects["effect"].str.contains("label")])
    table = pd.concat(tables)
    excludes, is_base = (table["low"] > 0) | (table["high"] < 0), table["term"] == "base"
    spread = ((table["mean"] / table["sd"]) ** 2).groupby(table["term"], sort=False).mean() ** 0.5
    return {"labels": is_base.sum(), "base": excludes[is_base].mean(), "prompts": excludes[~is_base].mean()} | {
        f"rms z, {term}": x for term, x in spread.items()
    }


def prior(name):
    """Of 100 prior predictive replicates, those that end under the cap."""
    row = _realism(fitted(LOGS[name](), method="prior", draws=100))
    return {"whole": 100 - row["capped"], "events": row["events"]}


def update(name):
    """The time that an update takes after the log's last week, over a fresh fit's. Run it with --jobs 1."""
    network = LOGS[name]()
    earlier = fitted(network.between(end=network.end - 7 * DAY).without_later_nodes())
    seconds = [timeit.timeit(functools.partial(one, network), number=1) for one in (earlier.update, fitted)]
    return {"update (s)": seconds[0], "fresh (s)": seconds[1], "ratio": seconds[0] / seconds[1]}


PARTS = {part.__name__: part for part in (replicates, plain, later, forecasts, planted, noise, labels, prior, update)}
SUITS = {"planted": ("example",), "labels": tuple(LABEL_FITS), "update": ("collegemsg", "enron")}


def _run(part, name):
    row = part(name)
    print(name, {key: round(float(value), 3) for key, value in row.items()}, flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--logs", nargs="+", choices=LOGS)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--share", type=float, default=1.0, help="for forecasts: leave out the log's later events")
    args = parser.parse_args()
    for name in args.parts:
        part = functools.partial(forecasts, share=args.share) if name == "forecasts" else PARTS[name]
        logs = SUITS["planted"] if name == "planted" else args.logs or SUITS.get(name, EIGHT)
        print(PARTS[name].__doc__, flush=True)
        rows = joblib.Parallel(args.jobs, batch_size=1)(joblib.delayed(_run)(part, log) for log in logs)
        print(pd.DataFrame(rows, logs).astype(float).round(3).to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
