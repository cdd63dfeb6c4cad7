"""Small random processes in the reference's terms, and the same processes built from the package's parts."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import reference as ref
import torch

import pyro_gsurv as gs
from pyro_gsurv.design.marks import MarkDesign
from pyro_gsurv.parts import ModelPart
from pyro_gsurv.process.intensity import Intensity
from pyro_gsurv.process.table import table_of
from pyro_gsurv.statistics.features import Traffic

KINDS = ("directed", "undirected", "bipartite")
TICK = 0.3  # not a binary fraction, so that times on the grid are rounded
TREND_CUTS = (9 * TICK, 18 * TICK)
HALF_LIVES = {"short": 0.7, "long": 4.0}
POOLS = (
    "sent_short",
    "received_long",
    "active_short",
    "popular_long",
    "recent_short",
    "known",
    "present_long",
    "friends",
    "uniform",
)
HABIT_POOLS = (
    *("opened_long", "approached_short", "sent_short", "recent_long", "popular_long", "friends", "base"),
    *("opened_count_long", "received_count_short"),
)
RECORDS = ("follow_up_record", "reply_record")
NODE_FEATURES = ("source_out", "source_in", "source_degree", "contacts", "message_size", "sent", "silent", "last_size")
DYAD_FEATURES = (
    *NODE_FEATURES[:5],
    *("target_out", "target_in", "target_degree", "volume", "reverse_volume", "common_neighbours", "self_loop", "pace"),
)
AGES, TEAMS = [0.3, -0.4, 1.1, 0.0, 0.8, -0.9], ["a", "b", "a", "b", "b", "a"]
BOSSES = {(0, 3): 1.0, (1, 4): -0.5, (2, 3): 2.0}


class Lomax(gs.Hazard):
    """A user's own hazard."""

    def __init__(self, coefficients, shape):
        self.coefficients, self.shape = (torch.as_tensor(x, dtype=torch.float64) for x in (coefficients, shape))

    def log_hazard(self, elapsed, x):
        return self.shape.log() - (elapsed + (-x @ self.coefficients).exp()).log()

    def cumulative(self, elapsed, x):
        return self.shape * (elapsed * (x @ self.coefficients).exp()).log1p()


FAMILIES = {
    "weibull": gs.Weibull,
    "lognormal": gs.LogNormal,
    "loglogistic": gs.LogLogistic,
    "gompertz": gs.Gompertz,
    "lomax": Lomax,
}


def manhattan(a, b):
    return sum(abs(x - y) for x, y in zip(a, b, strict=True))


IN_TORCH = {manhattan: lambda a, b: (a - b).abs().sum(-1), math.exp: torch.exp}


def covariate_values(kind):
    """Each covariate's value for a dyad, by the name that the package gives it."""
    age = [value - sum(AGES) / len(AGES) for value in AGES]
    values = {
        "same(team)": lambda u, v: TEAMS[u] == TEAMS[v],
        "difference(age)": lambda u, v: abs(AGES[u] - AGES[v]),
    }
    if kind == "undirected":
        return values | {
            "sender(age)": lambda u, v: age[u] + age[v],
            "categories(team): a – b": lambda u, v: TEAMS[u] != TEAMS[v],
            "categories(team): b – b": lambda u, v: TEAMS[u] == TEAMS[v] == "b",
            "boss": lambda u, v: BOSSES.get((min(u, v), max(u, v)), 0.0),
        }
    return values | {
        "sender(age)": lambda u, v: age[u],
        "receiver(team): b vs a": lambda u, v: TEAMS[v] == "b",
        "categories(team): b → a": lambda u, v: (TEAMS[u], TEAMS[v]) == ("b", "a"),
        "boss": lambda u, v: BOSSES.get((u, v), 0.0),
    }


def covariates(kind):
    people = pd.DataFrame({"node": range(len(AGES)), "age": AGES, "team": TEAMS})
    bosses = pd.DataFrame([(*pair, value) for pair, value in BOSSES.items()], columns=["from", "to", "value"])
    return [
        *(gs.Same(people, "team"), gs.Difference(people, "age"), gs.Sender(people, "age")),
        *(gs.Categories(people, "team"), gs.Relation(bosses, "boss", value="value")),
        *([] if kind == "undirected" else [gs.Receiver(people, "team")]),
    ]


def random_events(world, rng, low, high, timestamps):
    """Events in (low, high] with ties, messages to several partners and replies at one instant. Node 5 stays silent."""
    if world.tick:
        ticks = np.arange(round(low / world.tick), round(high / world.tick)) + 1
        times = rng.choice(ticks, min(timestamps, len(ticks)), replace=False) * world.tick
    else:
        times = rng.uniform(low, high, timestamps)
    events = set()
    for time in sorted(times.tolist()) if world.duration else times.tolist():
        dyads = [dyad for dyad in world.dyads if world.at_risk(*dyad, time) and 5 not in dyad]
        if not dyads:
            continue
        u, v = dyads[rng.integers(len(dyads))]
        for a, b in dyads:
            chance = 1 if (a, b) == (u, v) else 0.3 if a == u or (a, b) == (v, u) else 0.04
            if rng.random() < chance:
                events.add((a, b, time))
                if world.counted:
                    world.marks[a, b, time] = random_mark(world, rng, time)
    return sorted(events, key=lambda event: (event[2], event))


def random_mark(world, rng, time):
    mark = ref.Mark(weight=rng.integers(0, 9) / 4)
    if world.types:
        mark.types = set(rng.choice(world.types, 1 + bool(world.type_choice.extra and rng.random() < 0.3)).tolist())
    if world.duration:
        length, tick = rng.exponential(1.2), world.duration.tick
        ends = [b - time for _, b in world.watched[:-1] if b > time - 1e-9]
        mark.duration = max(min([length // tick * tick if tick else length, *ends]), 0.0)
    return mark


def with_marks(world, rng, options):
    """The options are types, produces (and sees), durations, away and watched. Events with marks have weights too."""
    if "away" in options:
        away = {
            0: [(9 * TICK, 12 * TICK), (17 * TICK, 22 * TICK)],
            2: [(10 * TICK, 19 * TICK)],
            4: [(3 * TICK, 18 * TICK)],
        }
        world = replace(world, away={node: stays for node, stays in away.items() if node < world.n})
    if "watched" in options:
        world = replace(world, watched=((0.0, 8 * TICK), (11 * TICK, 16 * TICK), (21 * TICK, 1000 * TICK)))
    has_types, lasts = "types" in options or "produces" in options, "durations" in options
    if not (has_types or lasts):
        return world
    counted = {"volume": (None, True), "source_out": (["a"], False)} if has_types else {"volume": (None, True)}
    if has_types:
        counted |= {"after_own": (["a"], False), "after_pair": (["b", "c"], False), "after_node": (["b"], False)}
        counted |= (
            {"after_reverse": (["c"], False), "after_receiving": (["a"], False)} if world.kind == "directed" else {}
        )
    counted |= {"reverse_type_record": (["a", "c"], False)} if has_types else {}
    counted |= dict.fromkeys(["lengths", "last_length"], (None, False)) if lasts else {}
    names = tuple(f"marked {kind}" for kind in counted)
    features = {name: (kind, 1.5, math.inf, 0.0, 0.7) for name, kind in zip(names, counted, strict=True)}
    types, terms = ("a", "b", "c") * has_types, world.terms
    world = replace(
        world, types=types, features=world.features | features, counted=dict(zip(names, counted.values(), strict=True))
    )
    if "produces" in options:
        choices = itertools.cycle([({"a"}, "b"), (None, "c"), ({"b", "c"}, None)])
        terms = [
            replace(term, sees=sees, produces=produces) for term, (sees, produces) in zip(terms, choices, strict=False)
        ]
    elif not terms[0].on_nodes:
        terms = [replace(terms[0], features=(*names[:2], *terms[0].features[2:])), *terms[1:]]
    if has_types:
        rows = rng.normal(0, 0.7, (3, 1 + len(names))).tolist()
        world = replace(world, type_choice=ref.TypeChoice(names, rows, 0.4 * ("produces" not in options)))
    if lasts:
        rows = rng.normal(0, 0.2, (3, 1 + len(types) + len(names))).tolist()
        world = replace(world, duration=ref.Duration(names, ref.Pieces((0.5, 1.25), rows), 0.25 * bool(world.tick)))
    return replace(world, terms=terms)


def random_world(kind, tick=0.0, *options, seed=0, n=None, level=-1.5):
    """A process with every clock, feature and pool that its kind allows, whose window starts mid-history.

    The options are loops, presence, pairs, covariates, calendar, replace, broadcast, custom (distance and activation),
    smooth (hazards), senders (no receiver clock) and habit (with prompts that fade, in place of the rest), and
    those of `with_marks`.
    """
    rng, n = np.random.default_rng(seed), n or (6 if kind == "bipartite" or "covariates" in options else 5)
    values = covariate_values(kind) if "covariates" in options else {}
    smooth = itertools.cycle(["weibull", "lognormal", "loglogistic", "lomax"])

    def normal(scale, *shape):
        return rng.normal(0, scale, shape).tolist()

    def calendar():
        return ref.Calendar(normal(0.4, 3), TREND_CUTS) if "calendar" in options else None

    def frailty():
        return normal(0.4, n) if rng.random() < 0.7 else None

    def term(clock, role=0, **more):
        names = (*DYAD_FEATURES, *values)
        if clock in ref.NODE_CLOCKS:
            own = ("receiver(team): b vs a",) if role else ("sender(age)",)
            names = (*NODE_FEATURES, *(own if values and kind != "undirected" else ()))
            more["pools"] = dict(zip(POOLS, rng.lognormal(0.5, 0.7, len(POOLS)).tolist(), strict=True))
        rows = [[level - 0.7 * piece, *normal(0.12, len(names))] for piece in range(3)]
        hazard = ref.Pieces((0.7, 2.0), rows)
        if "smooth" in options and clock != "broadcast":
            hazard = ref.Smooth(next(smooth), rows[1], rng.uniform(0.6, 1.3))
        return ref.Term(clock, hazard, names, role, calendar=calendar(), frailty=frailty(), **more)

    base = ref.Base(-0.7, normal(0.4, n), normal(0.6, n, 2), normal(0.4, n) if kind == "directed" else None, 0.6)
    base = replace(base, effects=dict(zip(values, normal(0.3, len(values)), strict=True)), calendar=calendar())
    if "custom" in options:
        base = replace(base, distance=manhattan, activation=math.exp)
    terms = [term("dyad", replaces="replace" in options), term("follow-up"), term("sending")]
    if kind == "directed":
        terms += [term("reply"), term("receiving")]
    if kind != "undirected" and "senders" not in options:
        terms += [term("receiving", 1), term("sending", 1)]
    if "broadcast" in options:
        terms.append(term("broadcast", sizes={1.0: 2.0, 3.0: 1.0}))
    habit = None
    if "habit" in options:

        def pools():
            return dict(zip(HABIT_POOLS, rng.lognormal(0, 0.7, len(HABIT_POOLS)).tolist(), strict=True))

        def prompt(clock, **more):
            one = term(clock, **more)
            names = one.features if one.on_nodes else (*RECORDS[: 1 + (kind == "directed")], "volume", *values)
            rows = [[level + 0.7 - piece, *normal(0.12, len(names))] for piece in range(2)]
            hazard = ref.Fading((0.7, 2.0), rows, None, rng.uniform(0.1, 0.6), (0.7, 1.3))
            targets = frailty() if kind != "undirected" and not one.on_nodes else None
            expiry = None if one.on_nodes else 5.5  # a pair's first prompt then runs its course, and most others do not
            return replace(one, hazard=hazard, features=names, target_frailty=targets, expiry=expiry)

        terms = [prompt("follow-up"), replace(prompt("opening"), pools=pools())]
        terms += [prompt("reply")] * (kind == "directed")
        if "broadcast" in options:
            terms.append(prompt("broadcasting", sizes={1.0: 2.0, 3.0: 1.0}))
        broadcasting = normal(1.0, n) if "broadcast" in options else None
        habit = ref.Habit(pools(), {0.9: 0.2, 5.0: 0.3}, normal(0.5, n), broadcasting)
    features = {
        name: (name, 1.0 + 0.3 * i, 2.5 + i % 3, 0.5, 0.8)
        for i, name in enumerate(sorted({*NODE_FEATURES, *DYAD_FEATURES}))
    }
    features |= {name: (name, math.inf, 400.0, 4.6, 0.5) for name in RECORDS}
    world = ref.World(
        *(n, kind, 6 * TICK, 28 * TICK, base, terms, tick, "loops" in options),
        presence={1: (11 * TICK, math.inf), n - 2: (2 * TICK, 20 * TICK)} if "presence" in options else {},
        forbidden=((0, n - 2), (1, n - 1)) if "pairs" in options else (),
        features=features,
        yardsticks=dict.fromkeys(("source_in", "target_out", "reverse_volume"), (3.0, 20.5 * TICK, 2.0)),
        half_lives=HALF_LIVES,
        covariates=values,
        breaks=TREND_CUTS,
        habit=habit,
        pause=0.8,
        lapse=2.05,
    )
    world = with_marks(world, rng, options)
    return replace(world, past=random_events(world, rng, 0.0, world.start, 5))


def risk_set(world):
    bipartite = world.kind == "bipartite"
    nodes = (list(world.side(0)), list(world.side(1))) if bipartite else world.n
    risk = gs.RiskSet.of(nodes, world.directed, bipartite, world.loops)
    if world.presence:
        entry, exit = np.transpose([world.presence.get(node, (-np.inf, np.inf)) for node in range(world.n)])
        risk = replace(risk, entry=entry, exit=exit)
    if world.away:
        node, left, returned = np.transpose([(node, *stay) for node, stays in world.away.items() for stay in stays])
        risk = replace(risk, away=(node.astype(int), left, returned))
    if world.watched:
        risk = replace(risk, watched=np.array(world.watched))
    if world.forbidden:
        pairs = [arrow[:2] for arrow in ref.arrows(world, [(u, v, 0) for u, v in world.dyads])]
        risk = replace(risk, pairs=np.array(sorted(pairs)))
    return risk


def context(world, **changes):
    risk, yardsticks = risk_set(world), {name: Traffic(*fields) for name, fields in world.yardsticks.items()}
    columns = [column for one in covariates(world.kind) for column in one.columns(risk)] if world.covariates else []
    marks = MarkDesign(
        world.types, lasts=bool(world.duration), length_tick=world.duration.tick if world.duration else 0
    )
    changes.setdefault("marks", replace(marks, weights=np.tile([0.5, 2.0], (3, 1))) if world.counted else marks)
    return gs.Context(
        risk,
        world.end,
        world.start,
        gs.Timeline(tick=world.tick, bin_width=3 * TICK, trend_cuts=TREND_CUTS),
        value(world.past, world).numpy(),
        {
            name: gs.Feature(*fields, yardsticks.get(name), *world.counted.get(name, ()))
            for name, fields in world.features.items()
        },
        world.half_lives,
        tuple(columns),
        max_events=2000,
        pause=world.pause,
        lapse=world.lapse,
    ).replace(**changes)


def hazard(spec):
    if isinstance(spec, ref.Smooth):
        return FAMILIES[spec.family](spec.coefficients, spec.shape)
    if isinstance(spec, ref.Fading):
        return gs.Fading(spec.cuts, spec.coefficients, spec.futility)
    if spec.hidden is not None:
        return gs.NeuralHazard(spec.cuts, spec.hidden, spec.coefficients)
    return gs.PiecewiseConstant(spec.cuts, spec.coefficients) if spec.cuts else gs.Exponential(spec.coefficients[0])


def terms(world):
    """The package's terms, in the order of `Log.parts`."""

    def calendar(spec):
        return spec and gs.Calendar(spec.trend, spec.weekly, spec.daily)

    base = world.base
    custom = {name: IN_TORCH[f] for name in ("distance", "activation") if (f := getattr(base, name)) in IN_TORCH}
    if habit := world.habit:
        custom |= {
            "partners": gs.PartnerRule(list(habit.pools), list(habit.pools.values())),
            "half_lives": list(habit.persistence),
            "persistence": list(habit.persistence.values()),
            "openness": habit.openness,
            "broadcasting": habit.broadcasting,
        }
    built = [
        (gs.Habit if habit else gs.LatentRate)(
            *(base.offset, base.sociality, base.position),
            receptivity=base.receptivity,
            loop=base.loop,
            covariates=list(base.effects),
            effects=list(base.effects.values()) or None,
            calendar=calendar(base.calendar),
            **custom,
        )
    ]
    for term in world.terms:
        own = hazard(term.hazard)
        options = {"features": term.features, "calendar": calendar(term.calendar), "frailty": term.frailty}
        options |= {"sees": term.sees and sorted(term.sees), "produces": term.produces} if not term.sizes else {}
        if term.on_nodes:
            options["partners"] = gs.PartnerRule(list(term.pools), list(term.pools.values()))
        if term.sizes:
            options["trigger"] = "activity" if term.clock == "broadcast" else term.clock
            built.append(gs.Broadcast(own, list(term.sizes), list(term.sizes.values()), **options))
        elif term.on_nodes:
            built += (gs.ReceiverClock if term.role else gs.SenderClock)(**{f"after_{term.clock}": own}, **options)
        elif term.clock == "dyad":
            built += gs.DyadClock(own, replace=term.replaces, **options)
        else:
            options |= {"target_frailty": term.target_frailty, "expiry": term.expiry}
            built += gs.PairClock(**{term.clock.replace("-", "_"): own}, **options)
    if choice := world.type_choice:
        built.append(gs.TypeChoice(np.transpose(choice.coefficients), choice.features, choice.extra))
    if world.duration:
        built.append(gs.Duration(hazard(world.duration.hazard), world.duration.features))
    return built


def process(world, **changes):
    return gs.NetworkProcess(terms(world), context(world, **changes))


def intensity(process):
    return Intensity(process.formula, process.context)


def table(process, value):
    return table_of(value, process.context, intensity(process).request)


def given(world, **changes):
    """A fit whose one draw is this world's parameters."""
    return gs.from_parameters(terms(world), context(world, **changes), progress=False)


def parameters(parts):
    """The parameter tensors of these terms, by a name that says where each is."""
    found = {}
    for i, part in enumerate(parts):
        for name, value in vars(part).items():
            if isinstance(value, ModelPart):
                found |= {f"{i}.{name}.{inner}": tensor for inner, tensor in parameters([value]).items()}
            elif isinstance(value, torch.Tensor) and value.numel():
                found[f"{i}.{name}"] = value
    return found


def value(events, world=None):
    if world and world.counted:
        marks = [world.mark(*event) for event in events]
        bits = [sum(1 << world.types.index(kind) for kind in mark.types) or 1 for mark in marks]
        rows = [(*event, own, mark.duration, mark.weight) for event, own, mark in zip(events, bits, marks, strict=True)]
        return torch.tensor(rows, dtype=torch.float64).reshape(-1, 6)
    return torch.tensor(events, dtype=torch.float64).reshape(-1, 3)


def network(world, events):
    return context(world).decode(value(events, world).numpy())


def events_of(network):
    return list(
        zip(
            *(column[network.n_past :].tolist() for column in (network.source, network.target, network.time)),
            strict=True,
        )
    )


def having(world, network):
    """The world with the marks of a simulated network's events, past included."""
    events = zip(network.source.tolist(), network.target.tolist(), network.time.tolist(), strict=True)
    marks = {event: ref.Mark() for event in events}
    for row, mark in enumerate(marks.values() if world.counted else ()):
        mark.types = {kind for k, kind in enumerate(world.types) if network.by_type[row, k]}
        mark.duration, mark.weight = network.duration[row] if world.duration else 0.0, network.weight[row]
    return replace(world, marks=marks)


def case(*words):
    """A world's kind, grid and options, from words such as "directed", "grid" and "loops"."""
    kind, *options = " ".join(words).split()
    return kind, TICK if "grid" in options else 0.0, *options
