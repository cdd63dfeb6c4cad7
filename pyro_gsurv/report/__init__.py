"""What the command reads and writes: analyses of a fit, as tables, plots and one HTML page."""
