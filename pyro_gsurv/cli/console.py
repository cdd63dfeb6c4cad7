"""What the command prints."""

from __future__ import annotations

import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

import pyro_gsurv as gs
from pyro_gsurv.cli import flags


@dataclass
class Console:
    """Results go to standard output. Steps, warnings and errors go to standard error, in terms of flags."""

    options: Mapping[str, Sequence[str]]  # of each command
    command: str = "fit"
    quiet: bool = False
    warned: list[str] = field(default_factory=list)
    signal: int = signal.SIGINT

    @property
    def progress(self) -> bool:
        return not self.quiet and sys.stderr.isatty()

    def reword(self, message: str) -> str:
        known = {
            option: "" if name == self.command else f" (in gsurv {name})"
            for name in ("score", "fit", self.command)
            for option in self.options[name]
        }
        return flags.reword(message, known)

    def step(self, text: object) -> None:
        if not self.quiet:
            click.echo(text, err=True)

    def warn(self, message: object, *details: Any) -> None:
        text = self.reword(str(message))
        if text.startswith("Glyph"):  # matplotlib warns once for every letter
            text = "The plots' font lacks some letters of the node labels, and shows boxes. The tables have them."
        if text not in self.warned:
            self.warned.append(text)
            click.echo(f"Warning: {text}", err=True)

    def stop(self, number: int, frame: Any) -> None:
        self.signal = number
        raise KeyboardInterrupt

    def load(self, path: Path) -> gs.Fit:
        result = gs.load(path, progress=self.progress)
        if not result.converged:
            self.warn(f"The fit has not converged: {'; and '.join(result.diagnostics.problems)}.")
        return result

    def explain(self, error: BaseException) -> tuple[str, int]:
        """One line about an error, and the exit status."""
        # Click turns Ctrl-C into Abort, and numba can turn it into SystemError.
        chain = [error]
        while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
            chain.append(earlier)
        if any(isinstance(one, KeyboardInterrupt) for one in chain):
            text, status = "Interrupted.", 128 + self.signal
        elif isinstance(error, click.ClickException):
            text, status = f"Error: {' '.join(error.format_message().split())}", error.exit_code
        elif isinstance(error, OSError) and error.strerror:
            text, status = f"Error: {error.strerror}{f': {error.filename}' * bool(error.filename)}.", 1
        elif isinstance(error, ValueError | MemoryError | OSError):
            text, status = f"Error: {self.reword(str(error) or type(error).__name__)}", 1
        else:
            what = self.reword(f"{type(error).__name__}: {error}").rstrip(".")
            text, status = f"Error: unexpected {what}. Set GSURV_DEBUG=1 for the traceback.", 1
        return " ".join([text, *(note for one in chain for note in getattr(one, "__notes__", []))]), status
