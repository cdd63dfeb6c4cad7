"""The history of a network as a model sees it: features, spells, and the context that defines them."""
