"""The command `gsurv`: flags in, library calls, files out."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import pandas as pd

import pyro_gsurv as gs
from pyro_gsurv.checks import STATISTICS
from pyro_gsurv.cli import covariates, flags, inputs
from pyro_gsurv.cli.options import (
    ANALYSIS,
    CAP,
    COMMON,
    COUNT,
    FILE,
    FOLDER,
    FORMULA_MODELS,
    LEVEL,
    METHOD,
    MODELS,
    PLACE,
    READING,
    REPLICATES,
    SAVED,
    SEED,
    SHARE,
    TABLE,
    TIME,
    TOP,
    model_option,
    option,
    record,
    refuse_flags,
    together,
    typed_options,
)
from pyro_gsurv.cli.staging import handling, staged
from pyro_gsurv.report import files, study, tables, words


@dataclass
class Console:
    """Results go to standard output. Steps, warnings and errors go to standard error, in terms of flags."""

    command: str = "fit"
    quiet: bool = False
    warned: list[str] = field(default_factory=list)
    signal: int = signal.SIGINT

    @property
    def progress(self) -> bool:
        return not self.quiet and sys.stderr.isatty()

    def reword(self, message: str) -> str:
        known = {
            str(option.name): "" if name == self.command else f" (in gsurv {name})"
            for name in ("score", "fit", self.command)
            for option in gsurv.commands[name].params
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


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out flags that were not given, so that the defaults are the library's."""
    return {name: value for name, value in options.items() if value is not None and value != ()}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110})
@click.version_option(gs.__version__, prog_name="gsurv")
@click.pass_context
def gsurv(context: click.Context) -> None:
    """Bayesian models of who contacted whom, and when. Start with: gsurv demo

    The exit status is 0 for success, 1 for a failure, 2 for a wrong flag or a missing file, and 130 after Ctrl-C.
    """
    context.obj.command = context.invoked_subcommand


@gsurv.command()
@option("--out", type=PLACE, metavar="DIR", default="gsurv-demo", help="The folder for the results.")
@together(model_option(), METHOD, ANALYSIS, COMMON, click.pass_obj)
def demo(console: Console, out: Path, force: bool, model: str, method: str, **analysis: Any) -> None:
    """Run the whole job on a built-in, simulated log. It needs no network."""
    with staged(out, files.NAMES, force, keep=files.FIT) as folder:
        result = _fit(console, folder, MODELS[model](), gs.datasets.load("example"), method, analysis["seed"])
        found = _report(console, folder, result, "The example log (simulated)", analysis)
    _conclude(found, out)


@gsurv.command()
@together(click.argument("file", type=FILE), FOLDER, model_option(*FORMULA_MODELS), METHOD)
@option(
    "--formula", metavar="TERMS", help="Such as 'inertia + same(team)'. It fits a REM, unless --model says otherwise."
)
@option("--rate", metavar="TERMS", help="When a node acts. It fits a DyNAM, whose choice is --formula.")
@option(
    "--covariates", type=FILE, multiple=True, help="A table for the formula: by node, by source and target, or by time."
)
@option("--ordinal", is_flag=True, default=None, help="For REM and DyNAM: only the order of events counts.")
@option("--random/--no-random", default=None, help="For REM and DyNAM: whether nodes have random effects.")
@option("--directed/--undirected", default=None, help="Whether A to B differs from B to A.")
@option("--bipartite/--no-bipartite", default=None, help="Whether sources and targets are different kinds of node.")
@READING
@option("--dimensions", type=click.IntRange(0, 256), metavar="N", help="Of the nodes' positions, or 0 for none.")
@option("--broadcasts", is_flag=True, default=None, help="MultiClock's: keep them, however coarse the time grid.")
@option("--draws", type=click.IntRange(min=2), metavar="N", help="Posterior draws to keep; for nuts, per chain.")
@option("--refine/--no-refine", default=None, help="Improve svi by a short HMC run; by default, if that is cheap.")
@option("--chains", type=COUNT, metavar="N", help="For nuts.")
@option("--warmup", type=click.IntRange(min=0), metavar="N", help="For nuts.")
@option("--max-steps", type=COUNT, metavar="N", help="For each optimiser.")
@option("--estimator", type=click.Choice(["auto", "exact"]), help="auto estimates a large network's likelihood.")
@option("--device", help="Where torch computes, such as cuda.")
@together(ANALYSIS, COMMON, click.pass_obj)
def fit(console: Console, file: Path, out: Path, force: bool, model: str, method: str, **options: Any) -> None:
    """Fit a model to a log, check it, score links and write a report.

    FILE has a row per event, with a source, a target and a time. It is text or JSON (compressed or not), Excel,
    Parquet or Stata.
    """

    def take(*names: str) -> dict[str, Any]:
        return _given({name: options.pop(name) for name in names})

    analysis = take("seed", "level", "top", "replicates", "max_events", "held_out")
    inference = take("draws", "refine", "chains", "warmup", "max_steps", "estimator", "device")
    formula, rate, sides = options.pop("formula"), options.pop("rate"), options.pop("covariates")
    if "model" not in typed_options() and (formula or rate) is not None:
        model = "REM" if rate is None else "DyNAM"
    program = _program(model, formula, rate, take("dimensions", "broadcasts", "ordinal", "random"))
    sources = [file, *sides, *(value for value in options.values() if isinstance(value, Path))]
    with staged(out, files.NAMES, force, sources, files.FIT) as folder:
        options = _given(options)
        network = inputs.read_log(file, **options)
        formulas = [text for text in (formula, rate) if text]
        given = covariates.read_covariates(sides, formulas, network, options, only=model in MODELS)
        result = _fit(console, folder, program, network, method, analysis["seed"], covariates=given, **inference)
        found = _report(console, folder, result, file.name, analysis)
    _conclude(found, out)


@gsurv.command()
@together(SAVED, FOLDER, ANALYSIS, COMMON, click.pass_obj)
def report(console: Console, saved: Path, out: Path, force: bool, **analysis: Any) -> None:
    """Write the tables, plots and report of a saved fit."""
    with staged(out, files.NAMES, force) as folder:
        result = console.load(saved)
        result.save(folder / files.FIT)
        found = _report(console, folder, result, saved.name, analysis)
    _conclude(found, out)


@gsurv.command()
@together(SAVED, click.argument("queries", type=FILE, required=False), TABLE, LEVEL, TOP)
@option("--node", metavar="LABEL", help="List the top links of this source.")
@option("--new", is_flag=True, help="List only pairs that have had no event.")
@option("--of-type", metavar="TYPE", help="List the top links of this type.")
@option("--at", type=TIME, metavar="TIME", help="When to rank the links; by default just after the log ends.")
@option("--share", is_flag=True, help="Add each query's share of the whole network's rate.")
@option("--history", type=FILE, help="The whole log, if it has grown since the fit. The options below read it.")
@together(READING, COMMON, click.pass_obj)
def score(
    console: Console, saved: Path, queries: Path | None, out: Path | None, force: bool, level: float, **options: Any
) -> None:
    """Score links with a saved fit, or list its top links.

    QUERIES is a table with the columns source, target, time and perhaps type. Each row sees the log's events before its
    time, so rows long after the log's end need --history. --unit, --tz and the other time options also apply to it.
    """
    top, node, new, at, history = (options.pop(name) for name in ("top", "node", "new", "at", "history"))
    of_type = options.pop("of_type")
    kind = "all" if options.pop("share") else "both"
    if queries:
        refuse_flags(["top", "node", "new", "at", "of_type"], "is for top links, so it cannot go with QUERIES")
    else:
        refuse_flags(["share"], "needs QUERIES")
    if not history:
        usable = inputs.TIME_OPTIONS if queries else ()
        refuse_flags([name for name in options if name not in usable], "is for reading --history")
    with ExitStack() as stack:
        place = _file(stack, out, tables.SUFFIXES, force, [saved, queries, history])
        result, options = console.load(saved), _given(options)
        given = inputs.read_history(history, result, **options) if history else None
        log = result.network if given is None else given
        if queries:
            table = result.score(inputs.read_queries(queries, result, log, **options), given, level, kind)
        else:
            node = None if node is None else inputs.as_log_labels(pd.Series([node]), log.risk, 0).tolist()[0]
            table = result.top_links(top, node=node, new=new, history=given, time=at, level=level, type=of_type)
        if result.posterior.size == 1:
            console.warn("This fit is one best guess, so the scores have no intervals.")
        if place:
            tables.write(place, "scores", table)
    click.echo(f"Wrote {len(table):,} scores to {out}" if out else table.to_string(index=False, na_rep="-"))
    console.step(f"Intensities are events per {log.axis.unit_name}.")


@gsurv.command()
@SAVED
@option("--out", type=PLACE, metavar="FILE", required=True, help="The .xlsx or .parquet file for the events.")
@option("--replicates", type=click.IntRange(1, 10**6), metavar="N", default=1, help="Logs to simulate.")
@option("--start", type=TIME, metavar="TIME", help="Begin from nothing at this time.")
@option("--end", type=TIME, metavar="TIME", help="By default, the end of the fitted log.")
@option("--continue", "onward", is_flag=True, help="Continue the fitted log until --end.")
@option("--ticks", is_flag=True, help="Write an event that lasts as a row for each of its ticks.")
@together(SEED, CAP, COMMON, click.pass_obj)
def simulate(
    console: Console, saved: Path, out: Path, force: bool, replicates: int, onward: bool, ticks: bool, **how: Any
) -> None:
    """Simulate logs from a saved fit.

    By default they cover the fitted period. The table has the columns replicate, source, target, time and capped, and
    the log's type, duration and weight. A capped replicate hit the limit on events, and ends early.
    """
    if onward:
        refuse_flags(["start"], "begins from nothing, so it cannot go with --continue")
    with ExitStack() as stack:
        place, result = _file(stack, out, tables.SUFFIXES, force, [saved]), console.load(saved)
        networks = result.simulate(replicates, history=result.network if onward else None, **how)
        networks = [one.to_ticks() for one in networks] if ticks else networks
        frames = [one.to_frame().assign(replicate=i, capped=one.capped) for i, one in enumerate(networks, 1)]
        if empty := sum(frame.empty for frame in frames):
            console.warn(f"{empty:,} of {replicates:,} replicates have no event, and so no row. Count them in means.")
        table = pd.concat([frame for frame in frames if len(frame)] or frames[:1])
        if result.network.axis.is_datetime and "duration" in table:  # which a spreadsheet would show as days
            table = table.assign(duration=table["duration"].dt.total_seconds()).rename(columns={"duration": "seconds"})
        columns = ["replicate", *table.columns.drop(["replicate", "count"])]
        tables.write(place or out, "events", table[columns])
    click.echo(f"Wrote {len(table):,} events of {replicates:,} replicate{'s' * (replicates > 1)} to {out}")


@gsurv.command()
@SAVED
@option(
    "--statistic",
    type=click.Choice(["all", *STATISTICS]),
    metavar="NAME",
    multiple=True,
    default=["all"],
    help=f"One of {', '.join(STATISTICS)}. May be repeated.",
)
@TABLE
@option("--plot", type=PLACE, metavar="FILE", help="Write the plot to this .png, .pdf or .svg file.")
@option("--level", type=SHARE, metavar="SHARE", default=0.95, help="Of the bands. p up to 1 - level is rejected.")
@together(REPLICATES, SEED, CAP, COMMON, click.pass_obj)
def check(
    console: Console, saved: Path, out: Path | None, plot: Path | None, force: bool, replicates: int, **how: Any
) -> None:
    """Compare a saved fit's log with logs that it simulates.

    A rejected statistic is a result, so the exit status is still 0.
    """
    with ExitStack() as stack:
        table = _file(stack, out, tables.SUFFIXES, force, [saved])
        image = _file(stack, plot, (".png", ".pdf", ".svg"), force, [saved])
        found = console.load(saved).check(list(how.pop("statistic")), replicates, **how)
        if table:
            tables.write(table, "checks", found.table.reset_index())
        if image:
            found.plot().savefig(image, dpi=200)
    click.echo("\n".join(map(console.reword, repr(found).splitlines())))


def _program(model: str, formula: str | None, rate: str | None, options: dict[str, Any]) -> Any:
    if model != "MultiClock":
        refuse_flags(["broadcasts"], "is for MultiClock")
    if model != "DyNAM":
        refuse_flags(["rate"], "is for DyNAM")
    if formula is None and rate is None:
        refuse_flags(["covariates"], "needs a --formula that names them, such as 'same(team)'")
    if model in MODELS:
        refuse_flags(["ordinal", "random"], "is for REM and DyNAM")
        return MODELS[model](**options)
    refuse_flags(["dimensions"], "is for the models with a latent space")
    if formula is None and rate is None:
        raise click.UsageError(f"{model} needs a --formula, such as 'log1p(inertia) + log1p(reciprocity)'.")
    options |= {} if options.pop("random", True) else {"random": ()}
    return gs.REM(formula or "", **options) if model == "REM" else gs.DyNAM(rate or "", formula or "", **options)


def _file(
    stack: ExitStack, path: Path | None, suffixes: Sequence[str], force: bool, sources: Sequence[Path | None]
) -> Path | None:
    """Where to write what becomes `path` once the command has succeeded."""
    if path is None:
        return None
    if path.suffix.lower() not in suffixes:
        why = " A spreadsheet would change labels such as 007 in a CSV file." * (path.suffix.lower() == ".csv")
        raise click.UsageError(f"{path} must end in {' or '.join(suffixes)}.{why}")
    return stack.enter_context(staged(path.parent, [path.name], force, sources)) / path.name


def _fit(
    console: Console, folder: Path, model: Any, network: gs.TemporalNetwork, method: str, seed: int, **inference: Any
) -> gs.Fit:
    console.step(network)
    console.step(f"Fitting {type(model).__name__} by {method.upper()}")
    result = gs.fit(model, network, method, seed, progress=console.progress, **inference)
    result.save(folder / files.FIT)
    return result


def _report(console: Console, folder: Path, result: gs.Fit, title: str, analysis: dict[str, Any]) -> study.Study:
    found = study.analyse(result, announce=console.step, **analysis)
    for name, reason in found.missing.items():
        console.step(f"Not computed: {name}. {console.reword(reason)}")
    console.step("Writing the tables, plots and report")
    files.write(folder, found, title, console.warned, record(), console.reword)
    return found


def _conclude(found: study.Study, out: Path) -> None:
    if words.has_formula(found):
        click.echo(found.tables["effects"].to_string(index=False, na_rep="-"))
    for sentence in (words.convergence, words.burstiness, words.checks, words.prediction):
        click.echo(sentence(found))
    click.echo(f"Open {out / files.REPORT}")


def _explain(error: BaseException, console: Console) -> tuple[str, int]:
    """One line about an error, and the exit status."""
    # Click turns Ctrl-C into Abort, and numba can turn it into SystemError.
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    if any(isinstance(one, KeyboardInterrupt) for one in chain):
        text, status = "Interrupted.", 128 + console.signal
    elif isinstance(error, click.ClickException):
        text, status = f"Error: {' '.join(error.format_message().split())}", error.exit_code
    elif isinstance(error, OSError) and error.strerror:
        text, status = f"Error: {error.strerror}{f': {error.filename}' * bool(error.filename)}.", 1
    elif isinstance(error, ValueError | MemoryError | OSError):
        text, status = f"Error: {console.reword(str(error) or type(error).__name__)}", 1
    else:
        what = console.reword(f"{type(error).__name__}: {error}").rstrip(".")
        text, status = f"Error: unexpected {what}. Set GSURV_DEBUG=1 for the traceback.", 1
    return " ".join([text, *(note for one in chain for note in getattr(one, "__notes__", []))]), status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    console = Console()
    try:
        with warnings.catch_warnings(), handling([signal.SIGTERM], console.stop):
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = console.warn  # type: ignore[assignment]
            return gsurv.main(arguments, "gsurv", standalone_mode=False, obj=console) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("GSURV_DEBUG"):
            raise
        text, status = _explain(error, console)
        click.echo(text, err=True)
        return status
