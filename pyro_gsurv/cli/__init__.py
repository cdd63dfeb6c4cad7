"""The command `gsurv`."""
