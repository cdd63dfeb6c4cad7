"""Types, durations, watched time and presence, with default settings.

python marks.py [types planted shuffled durations epidemic nights presence chain]

`presence` takes the names of models and numbers of nodes too, and `epidemic` the names of logs.
"""

import itertools
import os
import sys
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from logs import LOGS

import pyro_gsurv as gs

REPLICATES = 100
MODELS = {
    "MultiClock": gs.MultiClock(),
    "MarkovPWC": gs.MarkovPWC(),
    "EdgePoisson": gs.EdgePoisson(),
    "REM": gs.REM("log1p(inertia) + log1p(reciprocity(half_life='short'))"),
    "DyNAM": gs.DyNAM("log1p(degree(half_life='short'))", "log1p(inertia) + log1p(reciprocity(half_life='short'))"),
    "NextContact": gs.NextContact(),
}


def fitted(network, model=MODELS["MultiClock"], **options):
    return gs.fit(model, network, progress=False, **options)


def copenhagen():
    """Calls and texts. A missed call is a call."""
    ends = {"caller": "source", "callee": "target", "sender": "source", "recipient": "target"}
    files = {"call": "copenhagen_calls.csv.gz", "text": "copenhagen_sms.csv.gz"}
    frames = [pd.read_csv(Path(os.environ["GSURV_DATA"]) / name).assign(kind=kind) for kind, name in files.items()]
    frame = pd.concat([one.rename(columns=ends) for one in frames], ignore_index=True)
    return gs.TemporalNetwork.from_frame(frame, time="timestamp", type="kind", unit="s")


def calls():
    """Those that were answered."""
    path = Path(os.environ["GSURV_DATA"]) / "copenhagen_calls.csv.gz"
    return gs.read_events(path, unit="s", duration="duration", where="duration >= 0", overlaps="merge")


def past_mix(network, rows, weight, is_pair):
    """The chance of each of the last rows' types, from its dyad's or pair's earlier events and so many of the log's."""
    frame = network.to_frame()
    ends = np.sort(frame[["source", "target"]], 1) if is_pair else frame[["source", "target"]].to_numpy()
    own = pd.get_dummies(frame["type"]).astype(float)
    earlier = (own.groupby(list(ends.T)).cumsum() - own).tail(rows)
    chances = (earlier + weight * own.head(-rows).mean()).div(earlier.sum(axis=1) + weight, axis=0)
    return (chances * own.tail(rows)).sum(axis=1).to_numpy()


def types():
    """The past mix is given the weight, and the dyads or pairs, that suit the test events best."""
    network = copenhagen()
    train, _, test = network.split(0.7, 0.15)
    events = test.to_frame()
    chances = fitted(train).score(events, network, None, "intensity")["type_probability"].to_numpy()
    mixes = [past_mix(network, len(events), weight, pair) for weight in (0.5, 1, 2, 4, 8) for pair in (False, True)]
    mix = max(mixes, key=lambda one: np.log(one).mean())
    gain = np.log(chances / mix)
    rows = {
        "log loss": -np.log(chances).mean(),
        "log loss of the past mix": -np.log(mix).mean(),
        "standard error of the gain": gain.std() / np.sqrt(len(gain)),
        "accuracy": (chances > 0.5).mean(),
        "accuracy of the past mix": (mix > 0.5).mean(),
    }
    counts = np.array([one.by_type.sum(0) for one in fitted(network).simulate(REPLICATES, seed=0)])
    ratios = np.median(counts, 0) / np.count_nonzero(network.by_type, 0)
    return pd.Series(
        rows | {f"replicates' {kind}s, over the log's": x for kind, x in zip(network.types, ratios, strict=True)}
    )


def follows(seed=0):
    """Three types at random among 20 nodes. Four in ten A are answered by a B, after a mean wait of 0.2."""
    rng, n = np.random.default_rng(seed), 2500
    source = rng.integers(20, size=n)
    frame = pd.DataFrame({"source": source, "target": (source + rng.integers(1, 5, n)) % 20})
    frame = frame.assign(time=rng.uniform(0, 1000, n), type=rng.choice(list("ABC"), n))
    prompts = frame[frame["type"] == "A"].sample(frac=0.4, random_state=seed)
    answers = prompts.assign(source=prompts["target"], target=prompts["source"], type="B")
    answers["time"] += rng.exponential(0.2, len(answers))
    return gs.TemporalNetwork.from_frame(pd.concat([frame, answers]), type="type", start=0, end=1000)


def answered(network):
    """For each type, the share of its events that are answered by a B within a time of 1."""
    frame = network.to_frame()
    answers = frame[frame["type"] == "B"].rename(columns={"source": "target", "target": "source", "type": "answer"})
    found = pd.merge_asof(
        frame,
        answers,
        on="time",
        by=["source", "target"],
        direction="forward",
        tolerance=1.0,
        allow_exact_matches=False,
    )
    return found["answer"].notna().groupby(found["type"]).mean()


def planted():
    network = follows()
    rows = {"the log": answered(network)}
    typed = "sqrt(reciprocity(type='A', half_life=0.2)) + sqrt(reciprocity(type=['B', 'C'], half_life=0.2))"
    for name, model in {"MultiClock": MODELS["MultiClock"], "REM": gs.REM(typed)}.items():
        fit = fitted(network, model)
        effect = fit.effects().set_index("effect").loc["B after A in the other direction", ["mean", "low", "high"]]
        shares = pd.concat(map(answered, fit.simulate(20, seed=0)), axis=1).median(axis=1)
        rows[name] = pd.concat([shares, effect])
    return pd.DataFrame(rows).T


def shuffled():
    """The share of effects of one type on another, or on the rate, whose 90% interval excludes 0."""
    rows = {}
    for name, network, seeds in (("copenhagen", copenhagen(), 6), ("planted", follows(), 10)):
        tables = []
        for seed in range(100, 100 + seeds):  # the prior was chosen on lower ones
            frame = network.to_frame()
            frame["type"] = np.random.default_rng(seed).permutation(frame["type"])
            tables.append(fitted(gs.TemporalNetwork.from_frame(frame, type="type")).effects())
        effects = pd.concat(tables).query("effect.str.contains('after ')")
        rows[name] = {"effects": len(effects), "exclude 0": (effects["low"] * effects["high"] > 0).mean()}
    return pd.DataFrame(rows).T


LASTING = {
    "calls": calls,
    "workplace": lambda: LOGS["workplace"]().merge_runs(durations=True),
    "conference": lambda: LOGS["conference"]().merge_runs(durations=True),
    "village": lambda: LOGS["village"]().merge_runs(durations=True),
}


def durations():
    rows = {}
    for name, load in LASTING.items():
        fit = fitted(load())
        table = fit.check(["durations", "events", "dyads", "burstiness"], REPLICATES).table
        rows[name] = {
            "KS of durations": table.loc["durations", "ks"],
            **(table["median"] / table["observed"]).drop("burstiness").add_suffix(", over the log's"),
            "KS of burstiness": table.loc["burstiness", "ks"],
            "capped": table["capped"].max(),
            "seconds": fit.diagnostics.seconds,
        }
    return pd.DataFrame(rows).T


def reached(network, chance, rng, epidemics=200):
    """The mean number infected by the end, from one random person at the start, at this chance for each tick."""
    ticks = network.to_ticks()
    is_infected = np.eye(len(ticks.nodes), dtype=bool)[:, rng.integers(len(ticks.nodes), size=epidemics)]
    passes = rng.random((len(ticks), epidemics), np.float32) < chance
    for u, v, passed in zip(ticks.source.tolist(), ticks.target.tolist(), passes, strict=True):
        either = (is_infected[u] | is_infected[v]) & passed
        is_infected[u] |= either
        is_infected[v] |= either
    return is_infected.sum(0).mean()


def _epidemic(network):
    """At the chance that infects half of the log's people, found by bisection."""
    rng, (low, high) = np.random.default_rng(0), (1e-3, 0.9)
    for _ in range(9):
        chance = np.sqrt(low * high)
        low, high = (chance, high) if reached(network, chance, rng, 2000) < len(network.nodes) / 2 else (low, chance)
    row = {"chance": chance, "log": np.mean([reached(network, chance, rng, 2000) for _ in range(20)])}
    for seed in range(3):
        replicates = fitted(network, seed=seed).simulate(REPLICATES, seed=seed)
        ratios = np.array([reached(one, chance, rng) for one in replicates]) / row["log"]
        row |= {f"replicates over log, seed {seed}": ratios.mean()}
    return row | {"standard error of each": ratios.std() / np.sqrt(REPLICATES)}


def epidemic():
    names = [name for name in LASTING if name in sys.argv] or ("conference", "workplace", "village")
    return pd.DataFrame({name: _epidemic(LASTING[name]()) for name in names})


def nights():
    """A Poisson network of 12 nodes with 0.5 events a day on each dyad, of which 8:00 to 18:00 was watched."""
    rng, days = np.random.default_rng(0), pd.date_range("2024-03-01", periods=60)
    n = rng.poisson(0.5 * 132 * 60)
    source = rng.integers(12, size=n)
    frame = pd.DataFrame({"source": source, "target": (source + rng.integers(1, 12, n)) % 12})
    frame["time"] = days[0] + pd.to_timedelta(rng.uniform(0, 60, n), unit="D")
    watched = pd.DataFrame({"start": days + pd.Timedelta("8h"), "end": days + pd.Timedelta("18h")})
    network = gs.TemporalNetwork.from_frame(frame[frame["time"].dt.hour.between(8, 17)], observed=watched)
    times = rng.choice(days, n) + pd.to_timedelta(rng.uniform(8, 18, n), unit="h")
    queries, rows = frame.assign(time=times), {}
    for name, model in MODELS.items():
        fit = fitted(network, model)
        replicates = pd.concat(one.to_frame() for one in fit.simulate(5, seed=0))
        rows[name] = {
            "rate, over the true": fit.score(queries, kind="intensity", level=None)["intensity"].mean() / 0.5,
            "replicates' events, over the log's": len(replicates) / 5 / len(network),
            "at night": (~replicates["time"].dt.hour.between(8, 17)).sum(),
        }
    return pd.DataFrame(rows).T


def seconds(call):
    """The least of the times that fit in 3 s. With several workers, joblib would round short ones up to 10 ms."""
    times = []
    while sum(times) < 3:
        began = time.perf_counter()
        with joblib.parallel_config(n_jobs=1):
            result = call()
        times.append(time.perf_counter() - began)
    return min(times), result


def stays(frame, margin="7D"):
    """Each node enters a week before its first event, and leaves a week after its last, unless the log has ended."""
    times = frame.melt("time", ["source", "target"], value_name="node").groupby("node")["time"]
    table = pd.DataFrame({"entry": times.min() - pd.Timedelta(margin), "exit": times.max() + pd.Timedelta(margin)})
    return table.reset_index()


# The other DyNAM's rate runs away on CollegeMsg, and a simulation's time would say nothing about presence.
TIMED = MODELS | {"DyNAM": gs.DyNAM("", "log1p(inertia) + log1p(reciprocity(half_life='short'))")}


def _busiest(nodes):
    """CollegeMsg among so many of its busiest nodes, and its tables of presence."""
    whole = LOGS["collegemsg"]().to_frame()
    busiest = pd.concat([whole["source"], whole["target"]]).value_counts().index
    frame = whole[whole[["source", "target"]].isin(busiest[:nodes]).all(axis=1)]
    late = stays(frame).sort_values("entry").tail(1).assign(exit=None)
    return frame, {"none": None, "one joins late": late, "all come and go": stays(frame)}


def _compile(model):
    """Or the first call that is timed, which is one without presence, would do that."""
    frame, tables = _busiest(10)
    for table in tables.values():
        fit = fitted(gs.TemporalNetwork.from_frame(frame, presence=table), model, method="map")
        fit.score(fit.simulate(seed=0)[0].to_frame())


def chain():
    """Processor seconds of MarkovPWC's fit of 150 nodes, by seed. Its chain runs until it has mixed, so they vary."""
    _compile(MODELS["MarkovPWC"])
    (frame, tables), times = _busiest(150), {}
    for seed, (kind, table) in itertools.product(range(4), tables.items()):
        began = time.process_time()
        fit = fitted(gs.TemporalNetwork.from_frame(frame, presence=table), MODELS["MarkovPWC"], seed=seed)
        times[seed, kind] = time.process_time() - began
        print(seed, kind, times[seed, kind], fit.converged, file=sys.stderr, flush=True)
    return pd.Series(times).unstack()


def presence():
    """Seconds without presence, and how many times as long with it, on CollegeMsg's 150 busiest nodes and on all."""
    rows = {}
    for nodes in [int(size) for size in sys.argv if size.isdecimal()] or (150, 1899):
        frame, tables = _busiest(nodes)
        for name in [name for name in MODELS if name in sys.argv] or ("MultiClock", "MarkovPWC"):
            times = {}
            _compile(TIMED[name])
            for kind, table in tables.items():
                network = gs.TemporalNetwork.from_frame(frame, presence=table)
                times[kind] = _calls(network, TIMED[name], frame.sample(2000, random_state=0))
            for call, plain in times.pop("none").items():
                rows[nodes, name, call] = {"seconds": plain} | {kind: own[call] / plain for kind, own in times.items()}
                print(nodes, name, call, rows[nodes, name, call], file=sys.stderr, flush=True)
    return pd.DataFrame(rows).T


def _calls(network, model, queries):
    took, fit = seconds(lambda: fitted(network, model))
    middle = network.to_frame()["time"].median()
    is_slow = isinstance(model, gs.REM | gs.DyNAM | gs.NextContact)  # to simulate, so these continue the log for a day
    day = {"history": network.between(end=middle), "end": middle + pd.Timedelta("1D"), "max_events": 3000}
    calls = {
        "score": lambda: fit.score(queries),
        "top_links": fit.top_links,
        "simulate": lambda: fit.simulate(4, seed=0, **(day if is_slow else {})),
        "log_likelihood": fit.log_likelihood,
    }
    return {"fit": took} | {name: seconds(call)[0] for name, call in calls.items()}


if __name__ == "__main__":
    warnings.simplefilter("always", gs.ConvergenceWarning)
    parts = (types, planted, shuffled, durations, epidemic, nights, presence, chain)
    for part in [part for part in parts if part.__name__ in sys.argv[1:]] or parts:
        print(f"\n{part.__name__}\n{part().astype(float).round(3).to_string()}", flush=True)
