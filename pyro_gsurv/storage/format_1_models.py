"""The built-in models as they were in format 1, from raw draws to format 2's terms, sites and population.

This repeats part of `models/` on purpose: those may change, and this must not. Every array has the draws first.
"""

from __future__ import annotations

from typing import Any

import numpy as np

Tree = dict[str, Any]

PAIR_FEATURES = (
    *("volume_short", "volume_medium", "volume_long"),
    *("reverse_volume_short", "reverse_volume_medium", "reverse_volume_long"),
    *("source_out_short", "source_out_medium", "relative_source_out_long"),
    *("target_out_short", "target_degree_medium", "relative_target_out_long"),
    *("pace_medium", "message_size", "self_loop"),
)
ONE_WAY_PAIR_FEATURES = (
    *("volume_short", "volume_medium", "volume_long"),
    *("source_out_short", "source_out_medium", "relative_source_out_long"),
    *("target_in_short", "target_degree_medium", "relative_target_in_long"),
    *("pace_medium", "message_size", "self_loop"),
)
SENDING = ("source_out_short", "relative_source_out_medium", "relative_source_out_long", "relative_source_out_lasting")
RECEIVING = ("source_in_short", "relative_source_in_medium", "relative_source_in_long", "relative_source_in_lasting")
BOTH = (*SENDING, "relative_source_in_short", "relative_source_in_medium", "relative_source_in_long")
CONTACTS = ("recent_medium", "recent_long", "recent_lasting", "known")
ACTIVE = ("active_short", "active_medium", "active_long")
POPULAR = ("popular_short", "popular_medium", "popular_long", "popular_lasting")
SENT = ("sent_short", "sent_medium", "sent_long", "sent_lasting")
PARTNERS = (*CONTACTS, "present_short", *ACTIVE, *POPULAR)
AFTER_BOTH = ("after_sending", "after_receiving")
CLOCKS: dict[str, dict[str, tuple[Any, ...]]] = {  # by kind of network: each clock's hazards, features and pools
    "directed": {
        "pair": (("follow_up", "reply"), PAIR_FEATURES, ()),
        "sender": (AFTER_BOTH, (*BOTH, "message_size"), PARTNERS),
        "receiver": (AFTER_BOTH, (*BOTH, "message_size"), PARTNERS),
        "broadcast": (
            ("broadcast",),
            (*BOTH, "message_size", "sent", "silent"),
            (*SENT, "received_short", "received_medium", "received_long", "known", "friends"),
        ),
    },
    "bipartite": {
        "pair": (("follow_up",), ONE_WAY_PAIR_FEATURES, ()),
        "sender": (("after_sending",), (*SENDING, "message_size"), (*CONTACTS, *POPULAR)),
        "receiver": (("after_receiving",), (*RECEIVING, "message_size"), (*CONTACTS, "present_short", *ACTIVE)),
        "broadcast": (("broadcast",), (*SENDING, "message_size", "sent", "silent"), (*SENT, "known", "friends")),
    },
    "undirected": {
        "pair": (("follow_up",), ONE_WAY_PAIR_FEATURES, ()),
        "sender": (("after_sending",), (*SENDING, "message_size"), (*CONTACTS, "present_short", *POPULAR)),
    },
}
TERMS = {  # by clock and hazard: the term's name, trigger and role
    ("pair", "follow_up"): ("follow-up", "follow_up", 0),
    ("pair", "reply"): ("reply", "reply", 0),
    ("sender", "after_sending"): ("sender after sending", "sending", 0),
    ("sender", "after_receiving"): ("sender after receiving", "receiving", 0),
    ("receiver", "after_sending"): ("receiver after sending", "sending", 1),
    ("receiver", "after_receiving"): ("receiver after receiving", "receiving", 1),
}
LACKING = {"sender": "second", "receiver": "first", "broadcast": "second"}  # what a node's own covariate has not


def evaluate(model: Tree, design: Tree, risk: Tree, draws: Tree, size: int) -> Tree:
    kind = "bipartite" if risk["bipartite"] else "directed" if risk["directed"] else "undirected"
    options = model["options"]
    clocks = [clock for clock in CLOCKS[kind] if f"{clock}_baseline" in draws]
    term_names = ["base", *clocks, *["repeat"] * ("coefficients" in draws)]
    calendars = _calendars(draws, term_names) if options["calendar"] else dict.fromkeys(term_names)
    covariates, pieces = _covariates(design), _piece_names(design)
    position = draws["embedding"] * draws["embedding_scale"][:, None] if "embedding" in draws else None
    terms = [
        {
            "part": "latent rate",
            **{name: draws.get(name) for name in ("sociality", "receptivity", "loop")},
            **{name: options[name] for name in ("distance", "activation")},
            "position": position,
            "covariates": covariates,
            "effects": draws.get("base_effects"),
            "calendar": calendars["base"],
        }
    ]
    dimensions = {"dimension": tuple(range(1, options["dimensions"] + 1))}
    axes: dict[str, Tree] = {
        "trend_scale": {"term": term_names},
        "trend": {"term": term_names, "step": tuple(range(1, len(design["timeline"]["trend_cuts"]) + 1))},
        "weekly": {"term": term_names, "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")},
        "daily": {"term": term_names, "harmonic": [f"{wave} {k}" for k in range(1, 5) for wave in ("cos", "sin")]},
        "embedding_scale": dimensions,
        "embedding": {"node": None, **dimensions},
        "sociality": {"node": None},
        "receptivity": {"node": None},
        "base_effects": {"covariate": covariates},
    }
    if "coefficients" in draws:
        features = (*(name for name in options["features"] if name in design["features"]), *covariates)
        axes["coefficients"] = {"piece": pieces, "feature": ("intercept", *features)}
        terms.append(
            {
                "part": "clock",
                "name": "repeat",
                "trigger": "dyad",
                "hazard": {"part": "piecewise constant", "cuts": design["cuts"], "coefficients": draws["coefficients"]},
                "features": features,
                "calendar": calendars["repeat"],
                "replaces": options["replace"],
            }
        )
    for clock in clocks:
        hazards, wanted, pools = CLOCKS[kind][clock]
        features = (*(name for name in wanted if name in design["features"]), *_covariates(design, LACKING.get(clock)))
        by_hazard, by_feature = {f"{clock}_hazard": hazards}, {f"{clock}_feature": features}
        axes[f"{clock}_baseline"] = by_hazard | {"piece": pieces}
        axes[f"{clock}_effects"] = by_hazard | by_feature
        axes[f"{clock}_change"] = by_hazard | {"shape": ("early against late", "ends against middle")} | by_feature
        axes[f"{clock}_pools"] = by_hazard | {f"{clock}_pool": pools}
        coefficients = _coefficients(draws, clock)
        for i, hazard in enumerate(hazards):
            term = {
                "hazard": {"part": "piecewise constant", "cuts": design["cuts"], "coefficients": coefficients[:, i]},
                "features": features,
                "calendar": calendars[clock],
            }
            if pools:
                weights = np.column_stack([draws[f"{clock}_pools"][:, i], np.ones(size)])
                term["partners"] = {"part": "partner rule", "pools": (*pools, "uniform"), "weights": weights}
            if clock == "broadcast":
                sizes = (0.01, *(2 * 3**k for k in range(draws["broadcast_sizes"].shape[1] - 1)))
                axes["broadcast_sizes"] = {"size": sizes}
                term |= {"part": "broadcast", "sizes": sizes, "weights": draws["broadcast_sizes"]}
            else:
                term |= {"part": "clock", **dict(zip(("name", "trigger", "role"), TERMS[clock, hazard], strict=True))}
            terms.append(term)
    return {
        "terms": tuple(terms),
        "sites": tuple(
            {"name": name, "axes": axes.get(name, {}), "is_embedding": name == "embedding"} for name in draws
        ),
        "population": _population(model["priors"], draws, size, 1 + risk["bipartite"], len(terms)),
    }


def _covariates(design: Tree, lacking: str | None = None) -> tuple[str, ...]:
    return tuple(column["name"] for column in design["covariates"] if lacking is None or column[lacking] is None)


def _piece_names(design: Tree) -> list[str]:
    line = design["timeline"]

    def words(cut: float) -> str:
        if not line["axis"]["is_datetime"]:
            rounded = float(format(cut / (1.0 / line["unit"]), ".3g"))
            return f"{rounded:,.12g}"
        days = cut / (86_400e9 / line["unit"])
        units = [("d", 1), ("h", 24), ("min", 1440)]
        name, per_day = next((unit for unit in units if days * unit[1] >= 1), ("s", 86400))
        return f"{days * per_day:.3g} {name}"

    return [f"{j}: {end}" for j, end in enumerate([*(f"to {words(cut)}" for cut in design["cuts"]), "later"], 1)]


def _coefficients(draws: Tree, clock: str) -> np.ndarray:
    """Of shape (draws, hazards, pieces, 1 + features)."""
    baseline = draws[f"{clock}_baseline"][..., None]
    if f"{clock}_effects" not in draws:
        return baseline
    angle = (np.arange(baseline.shape[2]) + 0.5) * (np.pi / baseline.shape[2])
    change = np.cos(np.column_stack([angle, 2 * angle])) @ draws[f"{clock}_change"]
    return np.concatenate([baseline, draws[f"{clock}_effects"][:, :, None] + change], -1)


def _calendars(draws: Tree, terms: list[str]) -> dict[str, Any]:
    angles = np.arange(1, 5)[:, None] * (np.arange(24) + 0.5) * (2 * np.pi / 24)
    logs = {}
    if "weekly" in draws:
        logs["weekly"] = draws["weekly"].copy()
    if "daily" in draws:
        logs["daily"] = draws["daily"] @ np.stack([np.cos(angles), np.sin(angles)], 1).reshape(8, 24)
    for cycle in logs.values():
        cycle[:, 1:] += cycle[:, :1]
    if "trend" in draws:
        logs["trend"] = np.pad(draws["trend"].cumsum(-1), [(0, 0), (0, 0), (1, 0)])
    centred = {name: log - log.mean(-1, keepdims=True) for name, log in logs.items()}
    return {
        term: {"part": "calendar"} | {name: log[:, i] for name, log in centred.items()} for i, term in enumerate(terms)
    }


def _population(priors: Tree, draws: Tree, size: int, sides: int, n_terms: int) -> Tree:
    """Each per-node parameter is its site's own prior, times its scale, and but for the position plus the offset."""
    shapes = {site: draws[site].shape[2:] for site in ("embedding", "sociality", "receptivity") if site in draws}
    width = sum(int(np.prod(shape)) for shape in shapes.values())
    roots, maps, first = {}, {}, 0
    for site, shape in shapes.items():
        prior = priors.get(site, {"family": "normal", "parameters": {"loc": 0.0, "scale": 1.0}})
        parameters = {name: np.full((size, sides, *shape), value, float) for name, value in prior["parameters"].items()}
        roots[site] = {"family": prior["family"], "parameters": parameters}
        scale = draws[f"{site}_scale"].reshape(size, 1, 1, -1)
        slope = np.zeros((size, sides, width, scale.shape[-1]))
        slope[:, :, first : first + scale.shape[-1]] = scale * np.eye(scale.shape[-1])
        first += scale.shape[-1]
        if site == "embedding":
            maps["position"] = {"shift": np.zeros((size, sides, *shape)), "slope": slope}
        else:
            maps[site] = {"shift": draws["offset"][:, None].repeat(sides, 1), "slope": slope[..., 0]}
    return {"strata": np.arange(sides)[:, None], "roots": roots, "maps": (maps, *[{}] * (n_terms - 1))}
