"""Which hazards, features and partner pools `MultiClock` has, for each kind of network."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pyro_gsurv.design.context import Context
from pyro_gsurv.models.priors import Axes
from pyro_gsurv.terms.broadcast import MAX_SIZE

MIN_BROADCAST_SHARE = 0.01  # fewer events in messages with several recipients are ties by chance
SINGLE_RECIPIENT = 0.01
"""A broadcast size that reaches one partner. Without it, the single events that this clock explains best would count as
small broadcasts, and replicates would have too many of those."""

# A node's slow features are relative to the network's traffic. Absolute ones take growth for feedback, and run away.
VOLUMES = ("volume_short", "volume_medium", "volume_long")
REVERSE_VOLUMES = ("reverse_volume_short", "reverse_volume_medium", "reverse_volume_long")
OF_SOURCE = ("source_out_short", "source_out_medium", "relative_source_out_long")
OF_ANSWERING_TARGET = ("target_out_short", "target_degree_medium", "relative_target_out_long")
OF_TARGET = ("target_in_short", "target_degree_medium", "relative_target_in_long")
OF_LAST_EVENT = ("pace_medium", "message_size", "self_loop")
SENDING = ("source_out_short", "relative_source_out_medium", "relative_source_out_long", "relative_source_out_lasting")
RECEIVING = ("source_in_short", "relative_source_in_medium", "relative_source_in_long", "relative_source_in_lasting")
ALSO_RECEIVING = ("relative_source_in_short", "relative_source_in_medium", "relative_source_in_long")

CONTACTS = ("recent_medium", "recent_long", "recent_lasting", "known")
ACTIVE = ("active_short", "active_medium", "active_long")
POPULAR = ("popular_short", "popular_medium", "popular_long", "popular_lasting")
SENT = ("sent_short", "sent_medium", "sent_long", "sent_lasting")
RECEIVED = ("received_short", "received_medium", "received_long")

# In the last two kinds nothing flows back, or it is counted already, and a node has one kind of degree. A bipartite
# network leaves out the pools of the picker's own side. In an undirected one the active nodes are the popular ones.
_NODE_FEATURES = (*SENDING, *ALSO_RECEIVING, "message_size")
_PARTNERS = (*CONTACTS, "present_short", *ACTIVE, *POPULAR)
_ONE_WAY = {
    "pair_hazard": ("follow_up",),
    "pair_feature": (*VOLUMES, *OF_SOURCE, *OF_TARGET, *OF_LAST_EVENT),
    "sender_hazard": ("after_sending",),
    "sender_feature": (*SENDING, "message_size"),
}
BY_KIND: dict[str, dict[str, tuple[str, ...]]] = {
    "directed": {
        "pair_hazard": ("follow_up", "reply"),
        "pair_feature": (*VOLUMES, *REVERSE_VOLUMES, *OF_SOURCE, *OF_ANSWERING_TARGET, *OF_LAST_EVENT),
        "sender_hazard": ("after_sending", "after_receiving"),
        "sender_feature": _NODE_FEATURES,
        "sender_pool": _PARTNERS,
        "receiver_hazard": ("after_sending", "after_receiving"),
        "receiver_feature": _NODE_FEATURES,
        "receiver_pool": _PARTNERS,
        "broadcast_hazard": ("broadcast",),
        "broadcast_feature": (*_NODE_FEATURES, "sent", "silent"),
        "broadcast_pool": (*SENT, *RECEIVED, "known", "friends"),
    },
    "bipartite": {
        **_ONE_WAY,
        "sender_pool": (*CONTACTS, *POPULAR),
        "receiver_hazard": ("after_receiving",),
        "receiver_feature": (*RECEIVING, "message_size"),
        "receiver_pool": (*CONTACTS, "present_short", *ACTIVE),
        "broadcast_hazard": ("broadcast",),
        "broadcast_feature": (*SENDING, "message_size", "sent", "silent"),
        "broadcast_pool": (*SENT, "known", "friends"),
    },
    "undirected": {**_ONE_WAY, "sender_pool": (*CONTACTS, "present_short", *POPULAR)},
}
# Whose covariates each clock's features end with: the dyad's, the source's or the target's.
COVARIATE_ROLES = {"pair_feature": None, "sender_feature": 0, "receiver_feature": 1, "broadcast_feature": 0}


def labels(context: Context, wanted: Sequence[str], broadcasts: bool) -> Axes:
    """The labels of the sites' dimensions. "term" lists the base, and those of the `wanted` clocks that apply."""
    shows_broadcasts = context.broadcast_share >= MIN_BROADCAST_SHARE and not context.design.ties_by_chance
    applies = {
        "pair": True,
        "sender": True,
        "receiver": context.risk.directed,
        "broadcast": context.risk.directed and (broadcasts or shows_broadcasts),
    }
    found: Axes = {
        dimension: context.usable(names, COVARIATE_ROLES[dimension]) if dimension in COVARIATE_ROLES else list(names)
        for dimension, names in BY_KIND[context.risk.kind].items()
    }
    triplings = round(math.log(min(context.largest_message, MAX_SIZE / 2), 3))
    return found | {
        "term": ["base", *(clock for clock, possible in applies.items() if possible and clock in wanted)],
        "shape": ["early against late", "ends against middle"],
        "size": [SINGLE_RECIPIENT, *(2 * 3**k for k in range(1 + triplings))],
    }
