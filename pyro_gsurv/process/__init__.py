"""The point process: its likelihood, and simulation by thinning."""
