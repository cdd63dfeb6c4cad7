"""How like the data the replicates are, with default settings.

python benchmarks/realism.py [paper] [logs] [picture] [level] [grid] [nuts] [held_out]     (all, if none is named)
"""

import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import torch
from calibration import draw_network, fixed_context
from logs import LOGS, top_nodes
from pyro.ops.stats import split_gelman_rubin

import pyro_gsurv as gs

PICTURE = Path(__file__).parents[1] / "docs" / "burstiness.png"  # the README shows it
FOUR = ("collegemsg", "enron", "eu-core", "workplace")


def _row(check):
    table = check.table
    row = {"whole": table["replicates"].iloc[0] - table["capped"].iloc[0]}
    row |= {name: table.loc[name, "median"] / table.loc[name, "observed"] for name in ("events", "dyads")}
    bursts = table.loc["burstiness"]
    row |= {"observed B": bursts["observed"], "replicates' B": bursts["median"], "KS": bursts["ks"]}
    return row | {"KS of replicates": bursts["ks_replicates"], "p": bursts["p"]}


def paper():
    """The paper's models on its data sets. Events and dyads are the median replicate's over the observed."""
    rows = {}
    for name in ("paper-enron", "paper-collegemsg"):
        for model in (gs.EdgePoisson(), gs.MarkovPWC()):
            fit = gs.fit(model, LOGS[name](), progress=False)
            rows[name, fit.name] = _row(fit.check(["events", "dyads", "burstiness"]))
    return pd.DataFrame(rows).T.round(3)


def logs():
    """100 replicates of four whole logs. `inside` counts the statistics whose observed value is in the 95% band."""
    rows = {}
    for name in FOUR:
        network = LOGS[name]()
        for model in (gs.MultiClock(), gs.EdgePoisson()):
            fit = gs.fit(model, network, progress=False)
            check = fit.check("all")
            inside = check.table["observed"].between(check.table["low"], check.table["high"])
            rows[name, fit.name] = _row(check) | {"inside": inside.sum(), "of": len(inside)}
            print(name, fit.name, {key: round(float(x), 3) for key, x in rows[name, fit.name].items()}, flush=True)
    return pd.DataFrame(rows).T.round(3)


def picture():
    """Draws the README's picture."""
    check = gs.fit(gs.MultiClock(), LOGS["workplace"](), progress=False).check("burstiness")
    check.plot().savefig(PICTURE, dpi=110)
    return check.table


def _p_values(seed):
    context = fixed_context(30)
    truth, network = draw_network(context, np.random.default_rng(seed), least=500)
    fit = gs.fit(gs.MarkovPWC(), network, seed=seed, context=context, refine=False, progress=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [one.check(n=39, seed=seed + 1, network=network).table["p"].item() for one in (truth, fit)]


def level(networks=200):
    """How often the burstiness check rejects a true model at 5%, on networks from MarkovPWC's prior."""
    p = pd.DataFrame(joblib.Parallel(-1)(map(joblib.delayed(_p_values), range(networks))))
    rejected = (p <= 0.05).set_axis(["true parameters", "fitted (guide alone)"], axis=1)
    return pd.DataFrame({"rejected": rejected.sum(), "of": len(rejected)})


def grid():
    """The example, rounded up to a grid as coarse as its median gap within a dyad."""
    frame = gs.datasets.load("example").to_frame()
    tick = frame.groupby(["source", "target"])["time"].diff().median().round("min")
    network = gs.TemporalNetwork.from_frame(frame.assign(time=frame["time"].dt.ceil(tick)).drop(columns="count"))
    rows = {}
    for model in (gs.MultiClock(), gs.MarkovPWC()):
        fit = gs.fit(model, network, progress=False)
        rows[f"{fit.name}, tick {tick}"] = _row(fit.check(["events", "dyads", "burstiness"]))
    return pd.DataFrame(rows).T.round(3)


def nuts():
    """SVI's standard deviations over NUTS's, on CollegeMsg among its 30 most active nodes (MarkovPWC)."""
    network, spreads = top_nodes(LOGS["collegemsg"](), 30), {}
    rng = np.random.default_rng(0)
    queries = network.to_frame().sample(200, random_state=rng)
    queries = pd.concat([queries, queries.assign(target=rng.choice(network.nodes, 200))]).query("source != target")
    for label, options in (("nuts", {"method": "nuts"}), ("svi", {}), ("guide alone", {"refine": False})):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gs.ConvergenceWarning)  # printed below
            fit = gs.fit(gs.MarkovPWC(), network, progress=False, **options)
        if label == "nuts":
            r_hat = fit.summary()["r_hat"]
            r_hat["log-likelihood"] = split_gelman_rubin(torch.from_numpy(fit.log_likelihood()).view(4, -1)).item()
            print("largest R-hat:", r_hat.groupby(lambda name: name.split("[")[0]).max().round(3).to_dict())
        print(label, len(network), "events;", fit.diagnostics.describe(), flush=True)
        # The central 68.27% interval of a log score spans two standard deviations.
        scores = fit.score(queries, level=0.6827, kind="intensity")
        spreads[label] = {
            "coefficients": fit.draws["coefficients"].std(0).ravel(),
            "log scores": np.log(scores["intensity_high"] / scores["intensity_low"]).to_numpy() / 2,
        }
    reference = spreads.pop("nuts")
    ratios = {label: {key: np.median(x / reference[key]) for key, x in own.items()} for label, own in spreads.items()}
    return pd.DataFrame(ratios).round(3)


def _calibration_error(chance, happened):
    """Over 10 bins of equal width."""
    bins = (happened - chance).groupby(np.minimum(chance * 10 // 1, 9))
    return bins.sum().abs().sum() / len(chance)


def held_out():
    """Time rescaling on MEG's split of Enron, and forecasts of the 4 weeks after it."""
    frame = LOGS["enron"]().to_frame().query("source != target").drop(columns="count")
    network, cut = gs.TemporalNetwork.from_frame(frame), pd.Timestamp("2001-12-01", tz="UTC")
    fit = gs.fit(gs.MultiClock(), network.between(end=cut), progress=False)
    row = {"KS, training": fit.residuals().ks, "KS, test": fit.residuals(network.between(start=cut), network).ks}
    weeks = []
    for start in pd.date_range(cut, periods=4, freq="7D"):
        past, week = network.between(end=start), network.between(start, start + pd.Timedelta("7D"))
        table = fit.forecast("7D", past, simulations=400).set_index(["source", "target"])
        known, active = (pd.MultiIndex.from_frame(x.to_frame()[["source", "target"]]) for x in (past, week))
        weeks.append(table.assign(known=table.index.isin(known), happened=table.index.isin(active) * 1.0))
    table = pd.concat(weeks).reset_index()
    for name, rows in (("known dyads", table[table["known"]]), ("all dyads", table)):
        row[f"calibration error, {name}"] = _calibration_error(rows["chance"], rows["happened"])
    return pd.Series(row | {"expected active": table["chance"].sum(), "active": table["happened"].sum()}).round(4)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (paper, logs, picture, level, grid, nuts, held_out)}
    for name in sys.argv[1:] or parts:
        print(f"{parts[name].__doc__}\n{parts[name]().to_string()}\n", flush=True)
