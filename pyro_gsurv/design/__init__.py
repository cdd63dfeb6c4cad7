"""What is learned once from training data, and the windows that it is applied to."""
