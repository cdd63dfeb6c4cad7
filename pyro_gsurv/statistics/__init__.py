"""What a term can know of the history and of the nodes."""
