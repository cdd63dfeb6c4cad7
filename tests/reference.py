"""The model in plain Python, straight from its definitions. It is slow, and shares no code with the package.

An event is (source, target, time), nodes are 0 to n - 1, and an undirected dyad has source <= target. Its
world keeps its marks.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

EPSILON = 1e-9
NODE_CLOCKS = ("sending", "receiving", "opening", "broadcast", "broadcasting")


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def softplus(x):
    return math.log1p(math.exp(x))


@dataclass
class Pieces:
    """exp(x · coefficients[j]) in piece j, or with `hidden` a tanh layer whose output weights are the coefficients."""

    cuts: tuple
    coefficients: list
    hidden: list | None = None

    def rates(self, x):
        if self.hidden is None:
            return [math.exp(dot(x, row)) for row in self.coefficients]
        units = [1.0, *(math.tanh(dot(x, column)) for column in zip(*self.hidden, strict=True))]
        return [math.exp(dot(units, column)) for column in zip(*self.coefficients, strict=True)]

    def rate(self, elapsed, x):
        return self.rates(x)[sum(cut < elapsed for cut in self.cuts)]

    def integral(self, low, high, x):
        edges = itertools.pairwise([0.0, *self.cuts, math.inf])
        return sum(rate * max(min(b, high) - max(a, low), 0) for rate, (a, b) in zip(self.rates(x), edges, strict=True))

    def on_grid(self, tick):
        return replace(self, cuts=tuple(math.floor(cut / tick + EPSILON) * tick for cut in self.cuts))


@dataclass
class Fading(Pieces):
    """The odds of having fired grow by exp(x · coefficients[j]) per unit of time, over pieces of these `widths`."""

    futility: float = 0.0
    widths: tuple = ()

    def rates(self, x):
        steps = (math.exp(dot(x, row)) * width for row, width in zip(self.coefficients, self.widths, strict=True))
        bounded = [odds / (1 + self.futility * odds) for odds in itertools.accumulate(steps, initial=0.0)]
        survivals = itertools.pairwise(1 / (1 + odds) for odds in bounded)
        return [*(math.log(a / b) / width for (a, b), width in zip(survivals, self.widths, strict=True)), 0.0]

    def shifted(self, shift):
        return replace(self, coefficients=[[row[0] + shift, *row[1:]] for row in self.coefficients])


@dataclass
class Smooth:
    """A waiting time given by its density and its survival function."""

    family: str
    coefficients: list
    shape: float

    def density_and_survival(self, t, x):
        speed, k = math.exp(dot(x, self.coefficients)), self.shape
        if self.family == "weibull":
            survival = math.exp(-((speed * t) ** k))
            return k * speed * (speed * t) ** (k - 1) * survival, survival
        if self.family == "loglogistic":
            return k * speed * (speed * t) ** (k - 1) / (1 + (speed * t) ** k) ** 2, 1 / (1 + (speed * t) ** k)
        if self.family == "lognormal":
            z = math.log(speed * t) / k
            return math.exp(-z * z / 2) / (t * k * math.sqrt(2 * math.pi)), math.erfc(z / math.sqrt(2)) / 2
        if self.family == "gompertz":
            survival = math.exp(-speed * math.expm1(k * t) / k)
            return speed * math.exp(k * t) * survival, survival
        assert self.family == "lomax"
        return k * speed * (1 + speed * t) ** (-k - 1), (1 + speed * t) ** -k

    def rate(self, elapsed, x):
        density, survival = self.density_and_survival(elapsed, x)
        return density / survival

    def integral(self, low, high, x):
        before, after = (self.density_and_survival(t, x)[1] if t > EPSILON**2 else 1.0 for t in (low, high))
        return math.log(before / after)


@dataclass
class Calendar:
    """Log factors by piece of a trend, and by the weekday and hour of the datetime `local(time)`."""

    trend: list
    cuts: tuple
    weekly: list | None = None
    daily: list | None = None
    local: Callable | None = None

    def __call__(self, time):
        log = self.trend[sum(cut < time - EPSILON for cut in self.cuts)]
        if self.local:
            moment = self.local(time)
            log += self.weekly[moment.weekday()] + self.daily[moment.hour]
        return math.exp(log)


@dataclass
class Base:
    offset: float
    sociality: list
    position: list
    receptivity: list | None = None
    loop: float = 0.0
    effects: dict = field(default_factory=dict)
    calendar: Calendar | None = None
    distance: Callable = math.dist
    activation: Callable = softplus


@dataclass
class Term:
    """`clock` is dyad, follow-up, reply, or one of `NODE_CLOCKS`. With `role`, its node is the target."""

    clock: str
    hazard: Pieces | Smooth
    features: tuple = ()
    role: int = 0
    pools: dict = field(default_factory=lambda: {"uniform": 1.0})
    calendar: Calendar | None = None
    replaces: bool = False
    sizes: dict = field(default_factory=dict)
    frailty: list | None = None
    target_frailty: list | None = None
    expiry: float | None = None
    sees: set | None = None
    produces: str | None = None

    @property
    def on_nodes(self):
        return self.clock in NODE_CLOCKS


@dataclass
class Habit:
    """Takes the base rate's place."""

    pools: dict
    persistence: dict  # by half-life
    openness: list
    broadcasting: list | None
    role = 0
    on_nodes = True


@dataclass
class Mark:
    types: set = field(default_factory=set)
    duration: float = 0.0
    weight: float = 1.0


@dataclass
class TypeChoice:
    features: tuple
    coefficients: list  # a row for each type
    extra: float = 0.0


@dataclass
class Duration:
    features: tuple
    hazard: Pieces
    tick: float = 0.0


@dataclass
class World:
    """A process on the window (start, end]. If it is bipartite, the first half of its nodes are the sources."""

    n: int
    kind: str
    start: float
    end: float
    base: Base
    terms: list
    tick: float = 0.0
    loops: bool = False
    presence: dict = field(default_factory=dict)  # node: (entry, exit), both included
    forbidden: tuple = ()
    past: list = field(default_factory=list)
    features: dict = field(default_factory=dict)  # name: (kind, half-life, cap, center, scale)
    yardsticks: dict = field(default_factory=dict)  # for relative features, name: (typical, until, final)
    half_lives: dict = field(default_factory=dict)
    covariates: dict = field(default_factory=dict)  # name: function of source and target
    breaks: tuple = ()  # where a calendar factor may change
    habit: Habit | None = None
    pause: float = 1.0
    lapse: float = 1.0
    away: dict = field(default_factory=dict)  # node: times at which it left and returned, and was still present
    watched: tuple = ()  # stretches, with both ends
    types: tuple = ()
    marks: dict = field(default_factory=dict)  # by event
    counted: dict = field(default_factory=dict)  # for features of marks, name: (types, whether it sums weights)
    type_choice: TypeChoice | None = None
    duration: Duration | None = None

    def mark(self, u, v, time):
        return self.marks.get((*self.dyad(u, v), time), Mark())

    def busy_until(self, u, v, time):
        """The end of an event or, on a grid, the last timestamp before that."""
        length = self.mark(u, v, time).duration
        return time + (max(math.ceil(length / self.tick - EPSILON) - 1, 0) * self.tick if self.tick else length)

    @property
    def directed(self):
        return self.kind != "undirected"

    def dyad(self, u, v):
        return (u, v) if self.directed else (min(u, v), max(u, v))

    def side(self, role):
        half = self.n // 2
        return range(self.n) if self.kind != "bipartite" else range(half, self.n) if role else range(half)

    @cached_property
    def dyads(self):
        pairs = {self.dyad(u, v) for u in self.side(0) for v in self.side(1) if u != v or self.loops}
        return sorted(pairs - set(self.forbidden))

    def at_risk(self, u, v, time):
        spans = (self.presence[node] for node in (u, v) if node in self.presence)
        if any(a + EPSILON < time < b - EPSILON for node in (u, v) for a, b in self.away.get(node, ())):
            return False
        if self.watched and not any(a - EPSILON <= time <= b + EPSILON for a, b in self.watched):
            return False
        own = (t for a, b, t in self.marks if (a, b) == self.dyad(u, v))
        if self.duration and any(t < time - EPSILON and time < t + self.mark(u, v, t).duration - EPSILON for t in own):
            return False
        return self.dyad(u, v) in self.dyads and all(a - EPSILON <= time <= b + EPSILON for a, b in spans)

    def base_rate(self, u, v):
        base = self.base
        predictor = 2 * base.offset + base.sociality[u] + (base.receptivity or base.sociality)[v] + base.loop * (u == v)
        predictor += sum(effect * self.covariates[name](u, v) for name, effect in base.effects.items())
        return base.activation(predictor - base.distance(base.position[u], base.position[v]))


def arrows(world, events):
    """The events, and if they are undirected their mirror images too."""
    return events if world.directed else events + [(v, u, t) for u, v, t in events if u != v]


def neighbours(events):
    """For each node, the time of its latest event with each other node."""
    latest = defaultdict(dict)
    for u, v, time in events:
        if u != v:
            latest[u][v] = latest[v][u] = time
    return latest


def gap(events, u, v, time):
    """Since the pair's last event before this time."""
    return time - max((t for a, b, t in events if {a, b} == {u, v} and t < time), default=-math.inf)


def message_size(world, events, source, time):
    return sum(a == source and t == time for a, _, t in events) if world.directed else 1


def opening(world, events, u, v, time):
    """How much of an opening this event is."""
    return min(gap(events, u, v, time) / world.pause, 1) / message_size(world, events, u, time)


def record(world, events, kind, u, v):
    """In percent of the network's, the odds that u→v came quickly after its prompt. Five events stand for the prior."""
    both = arrows(world, events)

    def quick(a, b, time):
        since = gap(events, a, b, time)
        is_reply = world.directed and a != b and any((c, d) == (b, a) and time - t == since for c, d, t in events)
        return max(1 - since / world.pause, 0) * (is_reply == (kind == "reply"))

    usual = (sum(quick(*event) for event in both) + 1) / (len(both) + 2)
    latest = max((t for a, b, t in events if {a, b} == {u, v}), default=None)
    prompt = (u, v) if kind == "follow_up" else (v, u) if u != v else None
    chances = sum((a, b) == prompt and t != latest for a, b, t in both)
    hits = sum(quick(*event) for event in both if event[:2] == (u, v))
    return 100 * (hits / usual + 5) / (max(chances - hits, 0) / (1 - usual) + 5)


def statistic(world, events, kind, half_life, u, v, now):
    """A raw feature of the dyad u→v, or of the node u if v is None, from the events up to and including `now`."""
    events = [event for event in events if event[2] <= now]
    both = arrows(world, events)

    def decay(time):
        return 0.5 ** ((now - time) / half_life)

    def size(source, time):
        return message_size(world, events, source, time)

    def rested(time):
        return min((time - max((t for a, _, t in both if a == u and t < time), default=-math.inf)) / world.pause, 1)

    if kind == "sittings":
        return sum(opening(world, events, a, b, t) * rested(t) * decay(t) for a, b, t in both if a == u)
    if kind.endswith("_record"):
        return record(world, events, kind.removesuffix("_record"), u, v)
    if kind.startswith(("source", "target")):
        end, way = kind.split("_")
        ends = slice(*{"out": (0, 1), "in": (1, 2), "degree": (0, 2)}[way if world.directed else "degree"])
        degrees = [sum(decay(event[2]) for event in events if node in event[ends]) for node in (u, v)]
        return (degrees if world.directed else sorted(degrees, reverse=True))[end == "target"]
    if kind == "volume":
        return sum(decay(t) for a, b, t in both if (a, b) == (u, v))
    if kind == "reverse_volume":
        return sum(decay(t) for a, b, t in both if (a, b) == (v, u) and u != v)
    if kind == "pace":
        times = sorted({t for a, b, t in events if {a, b} == {u, v}})
        return half_life / (times[-1] - times[-2]) if len(times) > 1 else 0.0
    near = neighbours(events)
    if kind == "common_neighbours" and world.kind == "bipartite":
        paths = [(a, b) for a in near[u] for b in near[v] if a != v and b != u and b in near[a]]
        return sum(decay(max(near[u][a], near[v][b])) for a, b in paths)
    if kind == "common_neighbours":
        return sum(decay(max(near[u][w], near[v][w])) for w in near[u] if w in near[v])
    if kind == "contacts":
        return len(near[u]) if world.directed else max(len(near[u]), len(near[v]))
    if kind == "message_size":
        senders = [a for a, b, t in events if t == now and (u in (a, b) if v is None else {a, b} == {u, v})]
        return max((size(source, now) for source in senders), default=0)
    if kind == "last_size":
        return next((size(u, t) for t in sorted((t for a, _, t in both if a == u), reverse=True)), 0)
    return {
        "self_loop": u == v,
        "sent": any(a == u and t == now for a, _, t in both),
        "silent": not any(u in event[:2] for event in events),
    }[kind]


def mark_statistic(world, events, name, u, v, now):
    """Likewise for a feature of marks, from these events."""
    (kind, half_life, *_), (types, weighted), both = world.features[name], world.counted[name], arrows(world, events)

    def amount(a, b, t, since):
        mark = world.mark(a, b, t)
        counts = types is None or bool(mark.types & set(types))
        return counts * (mark.weight if weighted else 1) * 0.5 ** (max(now - since, 0) / half_life)

    def latest(among, wanted, since=lambda a, b, t: t):
        last = max((t for _, _, t in among), default=None)
        return max((amount(a, b, t, since(a, b, t)) for a, b, t in among if t == last and wanted(a, b)), default=0.0)

    def elsewhere(node, wanted):
        own = [event for event in both if node in event[:2]]
        here = max((t for a, b, t in own if {a, b} == {u, v}), default=-math.inf)
        return latest([event for event in own if event[2] > here], wanted)

    pair = [event for event in both if set(event[:2]) == {u, v}]
    lengths = [world.mark(*event).duration for event in pair if event[:2] == (u, v)]
    last = max((t for _, _, t in pair), default=None)
    sent = [sum(amount(a, b, t, t) for a, b, t in both if a == node) for node in (u, v)]
    return {
        "volume": lambda: sum(amount(a, b, t, t) for a, b, t in both if (a, b) == (u, v)),
        "source_out": lambda: sent[0] if world.directed else max(sent),
        "after_own": lambda: latest(pair, lambda a, b: (a, b) == (u, v), world.busy_until),
        "after_reverse": lambda: latest(pair, lambda a, b: (b, a) == (u, v) and u != v, world.busy_until),
        "after_pair": lambda: latest(pair, lambda a, b: True, world.busy_until),
        "after_receiving": lambda: elsewhere(u, lambda a, b: b == u),
        "after_node": lambda: max(elsewhere(node, lambda a, b: True) for node in ((u,) if world.directed else (u, v))),
        "reverse_type_record": lambda: sum(
            len(world.mark(*one).types & set(types)) for one in both if one[:2] == (v, u)
        ),
        "lengths": lambda: (sum(2 * length / (length + 1) for length in lengths) + 5) / (len(lengths) + 5),
        "last_length": lambda: max(
            (min(world.mark(*event).duration, now - last or math.inf) for event in pair if event[2] == last), default=0
        ),
    }[kind]()


class Log:
    """A world after some events. Every method looks ahead from the last of them."""

    def __init__(self, world, events=()):
        self.world, self.events, self.frozen, self.choices = world, [], {}, {}
        self.add([*world.past, *events])

    def add(self, events):
        self.events += sorted(events, key=lambda event: event[2])
        self.choices = {}

    def seen(self, types):
        return [event for event in self.events if types is None or self.world.mark(*event).types & types]

    def opened(self, clock, u, v, sees=None):
        """The start of the event that opened the spell."""
        world, opened, latest, seen = self.world, -math.inf, [], self.seen(sees)
        if clock in ("opening", "broadcasting"):
            own = [(b, t) for a, b, t in arrows(world, seen) if a == u]
            if clock == "opening":
                return max((t for b, t in own if gap(self.events, u, b, t) > world.lapse), default=None)
            return max((t for _, t in own if message_size(world, self.events, u, t) > 1), default=None)
        for a, b, time in reversed(seen):
            if time < opened:
                break
            if u in (a, b) if v is None else (a, b) == (u, v) or (clock != "dyad" and (b, a) == (u, v)):
                opened = time
                latest.append((a, b))
        if v is None:
            state = "sending" if not world.directed or any(a == u for a, _ in latest) else "receiving"
        else:
            state = "reply" if u != v and (v, u) in latest else "follow-up"
        return opened if clock == "broadcast" or (latest and clock in ("dyad", state)) else None

    def spell(self, term, u, v=None):
        """When the term's spell on the dyad u→v (or the node u) opened, and its features. None if none is open."""
        opened = self.opened(term.clock, u, v, term.sees)
        if opened is None:
            return None
        key = term.features, u, v, opened
        if key not in self.frozen:
            self.frozen[key] = [1.0, *(self.feature(name, u, v, opened) for name in term.features)]
        if v is not None and self.world.duration:  # the wait begins when each direction's latest event has ended
            ways = {(u, v)} if term.clock == "dyad" else {(u, v), (v, u)}
            latest = {(a, b): (a, b, t) for a, b, t in self.events if (a, b) in ways and t <= opened}.values()
            opened = max(opened, *(self.world.busy_until(*one) for one in latest if one in self.seen(term.sees)))
        return opened, self.frozen[key]

    def feature(self, name, u, v, now):
        if name in self.world.covariates:
            return self.world.covariates[name](u, u if v is None else v)
        kind, half_life, cap, center, scale = self.world.features[name]
        if name in self.world.counted:
            value = mark_statistic(self.world, [one for one in self.events if one[2] <= now], name, u, v, now)
        else:
            value = statistic(self.world, self.events, kind, half_life, u, v, now)
        if name in self.world.yardsticks:
            typical, until, final = self.world.yardsticks[name]
            traffic = sum(0.5 ** ((now - t) / half_life) for _, _, t in arrows(self.world, self.events) if t <= now)
            value *= typical / (max(traffic, 1.0) if now <= until else final)
        return (math.log1p(min(value, cap)) - center) / scale

    def pool(self, name, u, role, time):
        """Each node's share of one pool, when u picks."""
        world, counts = self.world, defaultdict(float)
        is_counted, name = "_count_" in name, name.replace("_count_", "_")
        if name == "uniform":
            return defaultdict(float, dict.fromkeys(world.side(1 - role), 1 / len(world.side(1 - role))))
        if name == "base":
            rates = {v: world.base_rate(*world.dyad(u, v)) for v in self.candidates(u, role, time)}
            return defaultdict(float, {v: rate / sum(rates.values()) for v, rate in rates.items()})
        if name.startswith(("opened", "approached")):
            for a, b, t in arrows(world, self.events):
                own, other = (a, b) if name.startswith("opened") else (b, a)
                decay = 0.5 ** ((time - t) / world.half_lives[name.partition("_")[2]])
                counts[other] += (own == u) * opening(world, self.events, a, b, t) * decay
        elif name == "friends":
            near, paths = neighbours(self.events), [[u]]
            for _ in range(3 if world.kind == "bipartite" else 2):
                paths = [[*path, node] for path in paths for node in near[path[-1]] if node not in path]
            for path in paths:
                counts[path[-1]] += 1
        elif name.startswith(("known", "recent")):
            life = world.half_lives.get(name.partition("_")[2], math.inf)
            for a, b, t in self.events:
                if u in (a, b):
                    counts[a + b - u] = 0.5 ** ((time - t) / life)
        elif name.startswith("present"):
            contacts = neighbours(self.events)[u]
            for a, _, t in sorted(arrows(world, self.events), key=lambda event: event[2]):
                if a in contacts:
                    counts[a] = 0.5 ** ((time - t) / world.half_lives[name.partition("_")[2]])
        else:
            kind, life = name.split("_")
            for a, b, t in arrows(world, self.events):
                node, counted = {"sent": (b, a == u), "received": (a, b == u), "active": (a, 1), "popular": (b, 1)}[
                    kind
                ]
                counts[node] += counted * 0.5 ** ((time - t) / world.half_lives[life])
        total = 1 if is_counted else 1 + sum(counts.values())
        if name.startswith(("active", "popular")):
            counts[u] = 0.0
        return defaultdict(float, {node: count / total for node, count in counts.items()})

    def candidates(self, u, role, time):
        return [v for v in range(self.world.n) if self.world.at_risk(*((v, u) if role else (u, v)), time)]

    def partners(self, term, u, time):
        """The chance that u picks each partner at risk."""
        key = id(term), u, time
        if key not in self.choices:
            pools = [self.pool(name, u, term.role, time) for name in term.pools]
            nodes = self.candidates(u, term.role, time)
            openness = math.exp(self.world.habit.openness[u]) if "base" in term.pools else 1.0
            strangers = ("active", "popular", "friends", "uniform", "base")
            mixture = [weight * openness ** name.startswith(strangers) for name, weight in term.pools.items()]
            weights = {v: dot(mixture, [pool[v] for pool in pools]) for v in nodes}
            self.choices[key] = {v: weight / sum(weights.values()) for v, weight in weights.items()}
        return self.choices[key]

    def activity(self, u, time, over, of_broadcasts):
        """A node's habitual rate of single events or of broadcasts, as `hazard` gives a spell's."""
        world, habit, base = self.world, self.world.habit, self.world.base
        if habit is None:
            return 0.0
        own = (name for name in base.effects if name.startswith("sender"))
        effects = sum(base.effects[name] * world.covariates[name](u, u) / (1 if world.directed else 2) for name in own)
        total = math.exp(base.offset + base.sociality[u] + effects) * (over[1] - over[0] if over else 1)
        latest = self.opened("broadcast", u, None)
        for life, persistence in habit.persistence.items() if latest > -math.inf else ():
            decay = math.log(2) / life
            traffic = sum(0.5 ** ((latest - t) / life) for _, _, t in arrows(world, self.events) if t <= latest)
            damping = math.sqrt(max((1 if world.directed else 2) / decay, 1) / traffic)
            weight = persistence * damping * statistic(world, self.events, "sittings", life, u, None, latest)
            left = [math.exp(-decay * (t - latest)) for t in over or [time]]
            total += weight * (left[0] - left[1] if over else decay * left[0])
        total *= base.calendar(time) if base.calendar else 1.0
        chance = 1 / (1 + math.exp(-habit.broadcasting[u])) if habit.broadcasting else 0.0
        return total * (chance if of_broadcasts else 1 - chance)

    def hazard(self, term, key, time, over=None):
        """A spell's hazard at `time`, or its integral `over` an interval on which the calendar is as at `time`."""
        if term is self.world.habit:
            return self.activity(*key, time, over, False)
        return self.prompted(term, key, time, over) + (self.activity(*key, time, over, True) if term.sizes else 0.0)

    def prompted(self, term, key, time, over):
        if (spell := self.spell(term, *key)) is None or time <= spell[0] + EPSILON * bool(self.world.tick):
            return 0.0
        (opened, x), hazard, stepwise = spell, term.hazard, isinstance(term.hazard, Pieces)
        if stepwise and self.world.tick:
            hazard = hazard.on_grid(self.world.tick)
        factor = term.calendar(time if stepwise else opened) if term.calendar else 1.0
        nodes = key[:1] if self.world.directed else key
        shift = sum(term.frailty[node] for node in nodes) / len(nodes) if term.frailty else 0.0
        shift += term.target_frailty[key[1]] if term.target_frailty else 0.0
        hazard, factor = (
            (hazard.shifted(shift), factor) if isinstance(hazard, Fading) else (hazard, factor * math.exp(shift))
        )
        lifetime = self.lifetime(term, key, self.opened(term.clock, *(*key, None)[:2], term.sees))
        if over is None:
            return factor * hazard.rate(time - opened, x) * (time - opened <= lifetime)
        if opened == -math.inf:
            return factor * hazard.rates(x)[-1] * (over[1] - over[0])
        if over[0] - opened >= lifetime - EPSILON:
            return 0.0
        return factor * hazard.integral(max(over[0] - opened, 0.0), min(over[1] - opened, lifetime), x)

    def lifetime(self, term, key, opened):
        """Of a spell that expires: 0.3 of the mean gap between openings, and on a grid two or more whole ticks."""
        if term.expiry is None:
            return math.inf
        own = [event for event in self.events if set(event[:2]) == set(key)]
        openings = sum(
            opening(self.world, self.events, a, b, t) * 0.5 ** ((opened - t) / term.expiry) for a, b, t in own
        )
        length, tick = 0.3 * term.expiry / math.log(2) / openings, self.world.tick
        return max(length // tick, 2) * tick if tick else length

    def base(self, u, v, time):
        world = self.world
        if world.habit or any(term.replaces and self.spell(term, u, v) for term in world.terms):
            return 0.0
        return world.base_rate(u, v) * (world.base.calendar(time) if world.base.calendar else 1.0)

    def rate(self, term, key, time):
        """A spell's hazard at `time`. On a grid, its mean over the tick that ends there."""
        tick = self.world.tick
        return self.hazard(term, key, time, (time - tick, time)) / tick if tick else self.hazard(term, key, time)

    def parts(self, u, v, time):
        """The dyad's expected events per unit of time, from the base and then from each term."""
        u, v = self.world.dyad(u, v)
        if not self.world.at_risk(u, v, time):
            return [0.0] * (1 + len(self.world.terms))
        parts, habit = [self.base(u, v, time)], self.world.habit
        for node, partner in ({(u, v)} if self.world.directed else {(u, v), (v, u)}) if habit else ():
            parts[0] += self.rate(habit, (node,), time) * self.partners(habit, node, time)[partner]
        for term in self.world.terms:
            ends = {(v, u) if term.role else (u, v)} if self.world.directed else {(u, v), (v, u)}
            total = 0.0 if term.on_nodes else self.rate(term, (u, v), time)
            for node, partner in ends if term.on_nodes else ():
                if rate := self.rate(term, (node,), time):
                    chance = self.partners(term, node, time)[partner]
                    if term.sizes:
                        reach = [math.expm1(-size * chance) / math.expm1(-size) for size in term.sizes]
                        chance = dot(term.sizes.values(), reach) / sum(term.sizes.values())
                    total += rate * chance
            parts.append(total)
        return parts

    def intensity(self, u, v, time):
        return sum(self.parts(u, v, time))

    def single(self, u, v, time):
        """The intensity of events that are not part of a broadcast."""
        base, *parts = self.parts(u, v, time)
        return base + sum(part for part, term in zip(parts, self.world.terms, strict=True) if not term.sizes)

    def audience(self, term, u, recipients, time):
        """The chance that a broadcast of u reaches exactly these recipients."""
        partners, total = self.partners(term, u, time), 0.0
        for size, weight in term.sizes.items():
            missed = {v: math.exp(-size * chance) for v, chance in partners.items()}
            chance = math.prod(1 - miss if v in recipients else miss for v, miss in missed.items())
            total += weight * chance / (1 - math.exp(-size))
        return total / sum(term.sizes.values())

    def firings(self, low, high):
        """The expected number of firings in (low, high], if no event intervenes."""
        world, total = self.world, 0.0
        if world.tick:
            edges = [k * world.tick for k in range(round(low / world.tick), round(high / world.tick) + 1)]
        else:
            changes = itertools.chain(world.breaks, *world.presence.values(), *world.watched)
            changes = [*changes, *(time for stays in world.away.values() for stay in stays for time in stay)]
            changes += [world.busy_until(*event) for event in self.events]
            edges = sorted({low, high, *(time for time in changes if low < time < high)})
        for a, b in itertools.pairwise(edges):
            time = b if world.tick else (a + b) / 2
            dyads = [dyad for dyad in world.dyads if world.at_risk(*dyad, time)]
            total += sum(self.base(*dyad, time) for dyad in dyads) * (b - a)
            for term in [*world.terms, *filter(None, [world.habit])]:
                nodes = {(u,) for dyad in dyads for u in ([dyad[term.role]] if world.directed else dyad)}
                total += sum(self.hazard(term, key, time, (a, b)) for key in (nodes if term.on_nodes else dyads))
        return total

    def type_chances(self, u, v, time):
        """Of one draw for an event at this time."""
        world, choice = self.world, self.world.type_choice
        x = [1.0, *(self.feature(name, u, v, time) for name in choice.features)]
        odds = [math.exp(dot(x, row)) for row in choice.coefficients]
        drawn, parts = [one / sum(odds) for one in odds], self.parts(u, v, time)
        by_term = [
            drawn,
            *([k == term.produces for k in world.types] if term.produces else drawn for term in world.terms),
        ]
        return {k: dot(parts, own) / sum(parts) for k, own in zip(world.types, zip(*by_term, strict=True), strict=True)}

    def survival(self, u, v, time, length):
        """That an event's waiting time for its end exceeds a length, and the hazard there."""
        world, model = self.world, self.world.duration
        x = [1.0, *(k in world.mark(u, v, time).types for k in world.types)]
        x += [self.feature(name, u, v, time) for name in model.features]
        return math.exp(-model.hazard.integral(0.0, length, x)), model.hazard.rate(length, x)

    def mark_probability(self, u, v, time):
        world, probability, mark = self.world, 1.0, self.world.mark(u, v, time)
        if world.types:
            chances, extra = self.type_chances(u, v, time), world.type_choice.extra
            if extra:  # each type comes up in a Poisson number of draws, or does not
                absent = {k: math.exp(-extra * chance) for k, chance in chances.items()}
                probability = math.prod(1 - p if k in mark.types else p for k, p in absent.items()) / -math.expm1(
                    -extra
                )
            else:
                (probability,) = (chances[k] for k in mark.types)
        if not world.duration:
            return probability
        tick, seen = (
            world.duration.tick,
            min([world.end, *(b for _, b in world.watched[:-1] if b > time - EPSILON)]) - time,
        )
        if mark.duration > seen - EPSILON:
            return probability * self.survival(u, v, time, math.ceil(seen / tick - EPSILON) * tick if tick else seen)[0]
        survival, hazard = self.survival(u, v, time, mark.duration)
        return probability * (
            survival - self.survival(u, v, time, mark.duration + tick)[0] if tick else survival * hazard
        )

    @property
    def broadcast(self):
        return next((term for term in self.world.terms if term.sizes), None)

    def tick_probability(self, dyads, time):
        """The chance that exactly these dyads have an event in the tick that ends at `time`."""
        world, term, probability = self.world, self.broadcast, 1.0
        for u in range(world.n):
            targets = [b for a, b in dyads if a == u]
            chance = {v: -math.expm1(-self.single(u, v, time) * world.tick) for a, v in world.dyads if a == u}
            fires = (
                -math.expm1(-self.rate(term, (u,), time) * world.tick) if term and self.candidates(u, 0, time) else 0
            )
            total = 0.0
            for size in range(len(targets) + 1 if fires else 1):
                for reached in itertools.combinations(targets, size):
                    rest = math.prod(p if v in targets else 1 - p for v, p in chance.items() if v not in reached)
                    total += rest * (fires * self.audience(term, u, reached, time) if reached else 1 - fires)
            probability *= total
        return probability

    def instant_density(self, dyads, time):
        """In continuous time, the density of these events at one instant."""
        if (term := self.broadcast) is None:
            return math.prod(self.intensity(u, v, time) for u, v in dyads)
        density = 1.0
        for u in {u for u, _ in dyads}:
            targets = [b for a, b in dyads if a == u]
            alone = self.single(u, targets[0], time) if len(targets) == 1 else 0.0
            density *= alone + self.rate(term, (u,), time) * self.audience(term, u, targets, time)
        return density


def by_time(events):
    """Each timestamp in order, with the dyads that have an event then."""
    groups = defaultdict(list)
    for u, v, time in events:
        groups[time].append((u, v))
    return sorted(groups.items())


def log_likelihood(world, events):
    """The log density per unit of time. On a grid, the log probability less log(tick) for each event."""
    log, total, now = Log(world), 0.0, world.start
    for time, dyads in by_time(events):
        total -= log.firings(now, time - world.tick)
        if world.tick:
            total += math.log(log.tick_probability(dyads, time) / world.tick ** len(dyads))
        else:
            total += math.log(log.instant_density(dyads, time))
        total += sum(math.log(log.mark_probability(u, v, time)) for u, v in dyads)
        log.add([(u, v, time) for u, v in dyads])
        now = time
    return total - log.firings(now, world.end)


def rescaled_gaps(world, events):
    """The integrated rate of firings between successive timestamps."""
    log, gaps, now = Log(world), [], world.start
    for time, dyads in by_time(events):
        gaps.append(log.firings(now, time))
        log.add([(u, v, time) for u, v in dyads])
        now = time
    return gaps


def algorithm_1(world, rng, max_events=10_000):
    """The paper's thinning, line by line, for piecewise constant hazards in continuous time."""

    def peak(calendar):
        return math.exp(max(calendar.trend)) if calendar else 1.0

    def bound():
        total = sum(world.base_rate(*dyad) for dyad in world.dyads) * peak(world.base.calendar)
        for term in world.terms:
            spells = [log.spell(term, *key) for key in (zip(range(world.n)) if term.on_nodes else world.dyads)]
            highest = peak(term.calendar) * math.exp(max(term.frailty or [0.0]))
            total += sum(max(term.hazard.rates(x)) for _, x in filter(None, spells)) * highest
        return total

    log, s, sample = Log(world), world.start, []
    highest = bound()
    while s < world.end and len(sample) < max_events:
        s += rng.exponential(1 / highest)
        intensities = [log.intensity(u, v, s) for u, v in world.dyads]
        assert sum(intensities) <= highest * (1 + EPSILON)
        if s < world.end and rng.random() <= sum(intensities) / highest:
            u, v = world.dyads[rng.choice(len(intensities), p=[rate / sum(intensities) for rate in intensities])]
            sample.append((u, v, s))
            log.add(sample[-1:])
            highest = bound()
    return sample
