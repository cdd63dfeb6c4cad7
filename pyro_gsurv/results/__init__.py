"""What can be asked of a model's draws: scores, replicates, likelihoods, forecasts and interpretation."""
