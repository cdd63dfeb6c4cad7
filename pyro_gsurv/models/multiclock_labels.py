"""Which hazards, pieces, features and partner pools `MultiClock` has, for each kind of network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pyro_gsurv.design.context import Context
from pyro_gsurv.models.priors import Axes
from pyro_gsurv.statistics.features import INDICATOR, LAST_LENGTH, RECORD_OF_LENGTHS, Feature
from pyro_gsurv.terms.broadcast import MAX_SIZE

MIN_BROADCAST_SHARE = 0.01  # fewer events in messages with several recipients are ties by chance

# A prompt's features are fast, but for the pair's record and whether it is new. Slow rates belong to the habits.
VOLUMES = ("volume_short", "volume_medium", "volume_lasting")
OF_PAIR = ("follow_up_record", *VOLUMES, "source_out_short", "pace_medium", "message_size", "self_loop")
OF_ANSWERING_PAIR = (*OF_PAIR, "reply_record", "reverse_volume_short", "reverse_volume_medium", "target_out_short")
SENDING = ("source_out_short", "source_out_medium", "message_size")
RECEIVING = ("source_in_short", "source_in_medium")

STRENGTHS = ("opened_long", "opened_lasting", "sent_long", "sent_lasting", "recent_long", "recent_lasting")
# Shares suit bonds that come and go. Counts suit those that stay, as they outweigh the rest once there are many. In a
# prompt's rule they only make a second, worse optimum.
COUNTS = ("opened_count_lasting", "sent_count_lasting")
HABITS = (*COUNTS, "opened_long", "opened_lasting", "sent_long", "recent_long", "recent_lasting")
APPROACHED = ("approached_count_lasting", "approached_long")
LATELY = ("recent_medium",)  # for prompts only: going back to a partner of just now is no habit
ACTIVE = ("active_short", "active_medium")
POPULAR = ("popular_short", "popular_medium", "popular_long")
SENT = ("sent_short", "sent_medium", "sent_long", "sent_lasting")
RECEIVED = ("received_short", "received_medium", "received_long")

# In the last two kinds nothing flows back, or it is counted already, and a node has one kind of degree. A bipartite
# network leaves out the pools of the picker's own side. In an undirected one the active nodes are the popular ones.
BY_KIND: dict[str, dict[str, tuple[str, ...]]] = {
    "directed": {
        "base_pool": (*HABITS, *APPROACHED, "friends", *ACTIVE, *POPULAR[1:]),
        "pair_hazard": ("follow_up", "reply"),
        "pair_statistic": OF_ANSWERING_PAIR,
        "sender_hazard": ("after_opening",),
        "sender_statistic": (*SENDING, *RECEIVING),
        "sender_pool": (*STRENGTHS, *LATELY, "present_short", *ACTIVE, *POPULAR),
        "receiver_hazard": ("after_sending", "after_receiving"),
        "receiver_statistic": (*SENDING, *RECEIVING),
        "receiver_pool": (*STRENGTHS, *LATELY, "present_short", *ACTIVE, *POPULAR),
        "broadcast_hazard": ("broadcast",),
        "broadcast_statistic": (*SENDING, *RECEIVING),
        "broadcast_pool": (*SENT, *RECEIVED, "known", "friends"),
    },
    "bipartite": {
        "base_pool": (*HABITS, *POPULAR),
        "pair_hazard": ("follow_up",),
        "pair_statistic": (*OF_PAIR, "target_in_short"),
        "sender_hazard": ("after_opening",),
        "sender_statistic": SENDING,
        "sender_pool": (*STRENGTHS, *LATELY, *POPULAR),
        "receiver_hazard": ("after_receiving",),
        "receiver_statistic": (*RECEIVING, "message_size"),
        "receiver_pool": ("recent_long", "recent_lasting", *LATELY, "present_short", *ACTIVE),
        "broadcast_hazard": ("broadcast",),
        "broadcast_statistic": SENDING,
        "broadcast_pool": (*SENT, "known", "friends"),
    },
    "undirected": {
        "base_pool": (*HABITS, "friends", *POPULAR),
        "pair_hazard": ("follow_up",),
        "pair_statistic": (*OF_PAIR, "target_out_short"),
        "sender_hazard": ("after_opening",),
        "sender_statistic": SENDING,
        "sender_pool": (*STRENGTHS, *LATELY, "present_short", "friends", *POPULAR),
    },
}
# Whose covariates each clock takes: the dyad's, the source's or the target's.
COVARIATE_ROLES = {"pair": None, "sender": 0, "receiver": 1, "broadcast": 0}
# The feature that gives the type of the event that opened a spell.
PROMPTING_TYPE = {
    "pair": "after_pair",
    "sender": "after_sending",
    "receiver": "after_node",
    "broadcast": "after_sending",
}


def prompt_cuts(context: Context) -> tuple[float, ...]:
    """The design's cuts up to a lapse, and at least one. A prompt ends at the last."""
    cuts = context.cuts or (context.design.lapse,)
    return cuts[: max(1, sum(cut <= context.design.lapse for cut in cuts))]


def habit_half_lives(context: Context) -> tuple[float, ...]:
    """Of a node's activity: from a pause to `long`."""
    long = context.half_lives["long"]
    shortest = min(context.design.pause, long / 4)
    return shortest, math.sqrt(shortest * long), long


def labels(context: Context, wanted: Sequence[str], broadcasts: bool, features: Sequence[Any] | None) -> Axes:
    """The labels of the sites' dimensions. "term" lists the base, and those of the `wanted` clocks that apply."""
    design, risk = context.design, context.risk
    if missing := {"short", "medium", "long", "lasting"} - set(context.half_lives):
        raise ValueError(f"MultiClock needs a context with the half-life {min(missing)!r}, as gs.prepare makes one.")
    shows_broadcasts = context.broadcast_share >= MIN_BROADCAST_SHARE and not design.ties_by_chance
    applies = {
        "pair": True,
        "sender": True,
        "receiver": risk.directed,
        "broadcast": risk.directed and (broadcasts or shows_broadcasts),
    }
    clocks = [clock for clock, possible in applies.items() if possible and clock in wanted]
    types = list(design.marks.modelled_types)
    found: Axes = {dimension: list(names) for dimension, names in BY_KIND[risk.kind].items()}
    found["pair_statistic"] += [RECORD_OF_LENGTHS, LAST_LENGTH] * design.marks.lasts
    for clock in clocks:
        chosen = design.varying(found[f"{clock}_statistic"] if features is None else features)
        statistics = [one for one in chosen if clock == "pair" or not design.statistic(one).of_dyad]
        found[f"{clock}_statistic"] = statistics
        found[f"{clock}_feature"] = [design.name_of(one) for one in statistics]
        found[f"{clock}_covariate"] = context.covariate_names(COVARIATE_ROLES[clock])
        found[f"{clock}_after"] = [Feature(PROMPTING_TYPE[clock], scale=INDICATOR, types=[kind]) for kind in types]
    triplings = round(math.log(min(context.largest_message, MAX_SIZE / 2), 3))
    return found | {
        "term": ["base", *clocks],
        "habit": ["base"],
        "earlier_type": types,
        "piece": context.timeline.piece_names(prompt_cuts(context))[:-1],
        "half_life": [context.timeline.describe(life) for life in habit_half_lives(context)],
        "shape": ["early against late", "ends against middle"],
        "size": [2 * 3**k for k in range(1 + triplings)] if "broadcast" in clocks else [],
        "two ends": ["yes"] * risk.directed,
        "two roles": ["yes"] * (risk.directed and not risk.bipartite),
    }
