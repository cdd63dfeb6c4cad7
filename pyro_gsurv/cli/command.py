"""The command `gsurv`: its flags and its help, which need none of the library."""

from __future__ import annotations

import gc
import os
import signal
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import click

import pyro_gsurv as gs
from pyro_gsurv.cli.console import Console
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
    together,
)
from pyro_gsurv.cli.staging import handling
from pyro_gsurv.report.glossary import STATISTICS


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
def demo(console: Console, **options: Any) -> None:
    """Run the whole job on a built-in, simulated log. It needs no network."""
    _jobs().demo(console, **options)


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
def fit(console: Console, **options: Any) -> None:
    """Fit a model to a log, check it, score links and write a report.

    FILE has a row per event, with a source, a target and a time. It is text or JSON (compressed or not), Excel,
    Parquet or Stata.
    """
    _jobs().fit(console, **options)


@gsurv.command()
@together(SAVED, FOLDER, ANALYSIS, COMMON, click.pass_obj)
def report(console: Console, **options: Any) -> None:
    """Write the tables, plots and report of a saved fit."""
    _jobs().report(console, **options)


@gsurv.command()
@together(SAVED, click.argument("queries", type=FILE, required=False), TABLE, LEVEL, TOP)
@option("--node", metavar="LABEL", help="List the top links of this source.")
@option("--new", is_flag=True, help="List only pairs that have had no event.")
@option("--of-type", metavar="TYPE", help="List the top links of this type.")
@option("--at", type=TIME, metavar="TIME", help="When to rank the links; by default just after the log ends.")
@option("--share", is_flag=True, help="Add each query's share of the whole network's rate.")
@option("--history", type=FILE, help="The whole log, if it has grown since the fit. The options below read it.")
@together(READING, COMMON, click.pass_obj)
def score(console: Console, **options: Any) -> None:
    """Score links with a saved fit, or list its top links.

    QUERIES is a table with the columns source, target, time and perhaps type. Each row sees the log's events before its
    time, so rows long after the log's end need --history. --unit, --tz and the other time options also apply to it.
    """
    _jobs().score(console, **options)


@gsurv.command()
@SAVED
@option("--out", type=PLACE, metavar="FILE", required=True, help="The .xlsx or .parquet file for the events.")
@option("--replicates", type=click.IntRange(1, 10**6), metavar="N", default=1, help="Logs to simulate.")
@option("--start", type=TIME, metavar="TIME", help="Begin from nothing at this time.")
@option("--end", type=TIME, metavar="TIME", help="By default, the end of the fitted log.")
@option("--continue", "onward", is_flag=True, help="Continue the fitted log until --end.")
@option("--ticks", is_flag=True, help="Write an event that lasts as a row for each of its ticks.")
@together(SEED, CAP, COMMON, click.pass_obj)
def simulate(console: Console, **options: Any) -> None:
    """Simulate logs from a saved fit.

    By default they cover the fitted period. The table has the columns replicate, source, target, time and capped, and
    the log's type, duration and weight. A capped replicate hit the limit on events, and ends early.
    """
    _jobs().simulate(console, **options)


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
def check(console: Console, **options: Any) -> None:
    """Compare a saved fit's log with logs that it simulates.

    A rejected statistic is a result, so the exit status is still 0.
    """
    _jobs().check(console, **options)


@cache
def _jobs() -> Any:
    """The library's objects last as long as the process. Searching them for garbage would slow compilation."""
    gs.fit  # noqa: B018  (which imports the library)
    from pyro_gsurv.cli import jobs

    gc.freeze()
    return jobs


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    console = Console({name: [str(one.name) for one in command.params] for name, command in gsurv.commands.items()})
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
        text, status = console.explain(error)
        click.echo(text, err=True)
        return status
