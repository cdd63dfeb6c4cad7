"""Current statistics by their definitions, from a list of (source, target, time). No code is the package's."""

import math

SHIFTS = ("ab_ab", "ab_ay", "ab_ba", "ab_by", "ab_xa", "ab_xb", "ab_xy")


def statistic(name, events, nodes, u, v, t, directed=True, half_life=math.inf, window=math.inf, count=None):
    past = [event for event in events if event[2] < t]
    distinct = list(past)
    past += [] if directed else [(b, a, s) for a, b, s in past if a != b]
    count = count or ("events" if name in ("inertia", "reciprocity", "events") or "degree" in name else "partners")

    def fade(s):
        return 0.5 ** ((t - s) / half_life) * (t - s <= window)

    def times(a=None, b=None):
        return [s for x, y, s in past if a in (None, x) and b in (None, y)]

    def latest(found):
        return fade(max(found)) if found else 0.0

    def w(a, b):
        return sum(map(fade, times(a, b))) if count == "events" else latest(times(a, b))

    def rank(of):
        if not of(v):
            return 0.0
        return latest(of(v)) / (1 + sum(max(of(k), default=-math.inf) > max(of(v)) for k in nodes))

    def degree(a):
        return sum(w(a, k) + directed * w(k, a) for k in nodes)

    if name in SHIFTS:
        last = max(times(), default=None)
        roles = [{a: "a", b: "b"} if a != b else {a: "ab"} for a, b, s in past if s == last]
        is_shift = any(name[3] in role.get(u, "x") and name[4] in role.get(v, "y") for role in roles)
        return fade(last) if is_shift else 0.0
    thirds = [k for k in nodes if k not in (u, v)]
    return {
        "inertia": lambda: w(u, v),
        "reciprocity": lambda: w(v, u),
        "out_degree": lambda: sum(w(u, k) for k in nodes),
        "in_degree": lambda: sum(w(k, v) for k in nodes),
        "degree": lambda: degree(u) + degree(v),
        "transitivity": lambda: sum(min(w(u, k), w(k, v)) for k in thirds),
        "cycle": lambda: sum(min(w(v, k), w(k, u)) for k in thirds),
        "shared_targets": lambda: sum(min(w(u, k), w(v, k)) for k in thirds),
        "shared_sources": lambda: sum(min(w(k, u), w(k, v)) for k in thirds),
        "four_cycles": lambda: sum(min(w(u, a), w(b, a), w(b, v)) for a in thirds for b in thirds),
        "events": lambda: sum(w(a, b) for a, b in {event[:2] for event in distinct}),
        "self_loop": lambda: float(u == v),
        "recency": lambda: latest(times(u, v)),
        "reverse_recency": lambda: latest(times(v, u)),
        "sending_recency": lambda: latest(times(a=u)),
        "receiving_recency": lambda: latest(times(b=v)),
        "node_recency": lambda: sum(latest(times(a=k) + times(b=k)) for k in (u, v)),
        "newness": lambda: sum(latest(sorted(times(a=k) + times(b=k))[:1]) for k in (u, v)),
        "sending_rank": lambda: rank(lambda k: times(u, k)),
        "receiving_rank": lambda: rank(lambda k: times(k, u)),
    }[name]()
