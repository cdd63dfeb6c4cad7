"""The models, methods, checks and baselines, each in a line. The command's help needs it, so it imports nothing."""

MODELS = {
    "MultiClock": "Nodes act out of habit, each at its own pace and with its own partners. On top of that, an event "
    "can prompt others for a while.",
    "MarkovPWC": "Each pair has a base rate of contact, and its rate also depends on how long ago its own last "
    "event was.",
    "EdgePoisson": "Each pair has a rate of contact of its own, which earlier events do not change.",
    "REM": "Each pair's rate of contact is multiplied by a factor for each term of a formula.",
    "DyNAM": "One formula says when a node acts, and another whom it then picks.",
    "NextContact": "Small neural networks say when a node acts and whom it then picks, from what has happened so far.",
}
METHODS = {
    "map": "MAP, which looks for the single most probable value of every parameter",
    "svi": "variational inference (SVI), which approximates the range of parameter values that fit the data",
    "nuts": "Markov chain Monte Carlo (NUTS), which samples the parameter values that fit the data",
    "draws": "a sampler of the user's own choosing",
}
STATISTICS = {
    "burstiness": "How unevenly a pair's events are spaced",
    "node_burstiness": "How unevenly a node's events are spaced",
    "corrected_burstiness": "A pair's burstiness, corrected for having few events",
    "memory": "Whether a pair's long gaps follow long gaps",
    "gaps": "The time between a pair's events",
    "events_over_time": "Events in each of 40 equal periods",
    "events": "The number of events",
    "dyads": "The number of pairs with an event",
    "degrees": "How many others a node has contact with",
    "reciprocity": "The share of pairs whose target has also contacted the source",
    "busy_dyads": "Events on the 50 pairs that are busiest in the log",
    "motifs": "Patterns of three events in quick succession, such as a message, its answer and another",
    "triangles": "Sets of three nodes that have all had contact",
    "runs": "How many ticks of the clock in a row a pair has events",
    "types": "The events of each type",
    "type_pairs": "How often each type follows each, between the same two nodes",
    "durations": "How long events last",
}
BASELINES = {
    "Recency": "Picks whoever the source had contact with most recently",
    "Preferential attachment": "Picks whoever has had the most distinct contacts",
    "Random": "Guesses",
}
