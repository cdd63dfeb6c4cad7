"""The flags that several commands share, and what the user typed of them."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

MODELS = ("MultiClock", "MarkovPWC", "EdgePoisson")
FORMULA_MODELS = ("REM", "DyNAM")
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PLACE = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)


def number_or_text(text: Any) -> Any:
    """Read text as an integer or a finite float if it spells one."""
    if isinstance(text, str):
        for kind in (int, float):
            try:
                if math.isfinite(float(text)):
                    return kind(text)
            except ValueError:
                continue
    return text


def _column(text: str | int) -> str | int:
    return int(text) if isinstance(text, str) and text.removeprefix("-").isdecimal() else text


def _presence(text: Any) -> Any:
    return text if text == "first_last" else FILE.convert(text, None, None)


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _quiet(context: click.Context, option: click.Parameter, value: bool) -> None:
    context.obj.quiet = value


def model_option(*more: str) -> Callable[[Any], Any]:
    return option(
        "--model",
        type=click.Choice([*MODELS, *more], case_sensitive=False),
        metavar="NAME",
        default="MultiClock",
        help=f"{', '.join(['MultiClock', *more])}, or the paper's MarkovPWC or EdgePoisson.",
    )


option = click.option
TIME = number_or_text
READING = together(
    option("--source", type=_column, metavar="COLUMN", help="A name, or a position from 0. Found if it is clear."),
    option("--target", type=_column, metavar="COLUMN", multiple=True, help="As --source. Repeat it for To and Cc."),
    option(
        "--time", type=_column, metavar="COLUMN", multiple=True, help="Twice for a date, and a clock or --unit since."
    ),
    option("--count", type=_column, metavar="COLUMN", help="How many rows each row stands for."),
    option("--type", type=_column, metavar="COLUMN", help="Each event's type, of up to 32."),
    option("--duration", type=_column, metavar="COLUMN", help="How long each event lasts."),
    option("--end-time", type=_column, metavar="COLUMN", multiple=True, help="Or when it ends, written as --time is."),
    option("--duration-unit", metavar="UNIT", help="Of numeric durations; by default their column's, or --unit."),
    option("--overlaps", type=click.Choice(["refuse", "merge"]), help="What to do if a pair's events overlap."),
    option("--weight", type=_column, metavar="COLUMN", help="A number for each event, which a formula can sum."),
    option("--unit", help="Read numeric times as datetimes in this unit: s, ms, D, ..."),
    option("--origin", type=TIME, metavar="TIME", help="What --unit counts from; by default 1970."),
    option("--tz", metavar="ZONE", help="The time zone, such as Europe/Paris."),
    option("--dayfirst/--monthfirst", default=None, help="How to read 01/02/2024."),
    option("--time-format", metavar="LAYOUT", help="A strptime layout such as %Y%m%d, or excel, or number."),
    option("--period", type=click.Choice(["day", "month"]), help="Keep only the date or the month of each time."),
    option("--ambiguous", type=click.Choice(["first", "second"]), help="For the hour when clocks go back."),
    option("--start", type=TIME, metavar="TIME", help="Earlier events are history, and are not modelled."),
    option("--end", type=TIME, metavar="TIME", help="Later events are left out."),
    option("--tick", type=TIME, metavar="LENGTH", help="The time grid, such as 20s, or 0 for none."),
    option("--self-loops/--no-self-loops", default=None, help="Whether a node can contact itself."),
    option("--observed", type=FILE, help="A table of start and end: the stretches that were watched."),
    option("--presence", type=_presence, metavar="FILE", help="A table of node, entry and exit, or first_last."),
    option("--pairs", type=FILE, help="A table of source and target: the only pairs at risk."),
    option("--drop-simultaneous", is_flag=True, help="Drop events that share a timestamp, as the paper does."),
    option("--merge-runs", is_flag=True, help="Make each run of consecutive ticks one event."),
    option("--run-durations", is_flag=True, help="Likewise, and let each last as long as its run."),
    option("--drop-self-loops", is_flag=True, help="Drop a node's events with itself."),
    option("--where", metavar="CONDITION", multiple=True, help="Read only rows such as 'type == email'."),
    option("--drop-missing", is_flag=True, default=None, help="Leave out rows with an empty cell, and count them."),
    option("--missing", metavar="TEXT", multiple=True, help="A cell that stands for no value, such as -1."),
    option("--list-sep", metavar="TEXT", help="What separates several targets in a cell, or '' for nothing."),
    option("--extra-cells", type=click.Choice(["first", "last"]), help="Where rows differ in length from the header."),
    option("--sep", metavar="CHARACTER", help="What separates cells."),
    option("--header/--no-header", default=None, help="Whether the first row holds names."),
    option("--skiprows", type=click.IntRange(min=0), metavar="N", help="Lines to ignore at the top."),
    option("--comment", metavar="CHARACTERS", help="What starts a comment line; by default # and %."),
    option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    option("--encoding", help="Of a text file; by default utf-8."),
    option("--sheet", type=_column, metavar="SHEET", help="Of a workbook: a name, or a position from 0."),
)
COMMON = together(
    option("--force", is_flag=True, help="Replace earlier results. Other files are never touched."),
    option("--quiet", is_flag=True, expose_value=False, callback=_quiet, help="Hide steps and progress bars."),
)
SEED = option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", default=0, help="Fixes every random draw.")
LEVEL = option("--level", type=SHARE, metavar="SHARE", default=0.9, help="Of the intervals.")
TOP = option("--top", type=COUNT, metavar="N", default=20, help="How many links, bonds and pairs to list.")
CAP = option("--max-events", type=COUNT, metavar="N", help="A replicate's cap; by default 5 times the log's events.")
REPLICATES = option("--replicates", type=click.IntRange(1, 10**6), metavar="N", default=100, help="Logs to simulate.")
METHOD = option(
    "--method", type=click.Choice(["svi", "map", "nuts"]), default="svi", help="map is fast, with no intervals."
)
ANALYSIS = together(
    *(SEED, LEVEL, TOP, REPLICATES, CAP),
    option("--held-out/--no-held-out", default=True, help="Test link prediction, with one more fit."),
)
FOLDER = option("--out", type=PLACE, metavar="DIR", required=True, help="The folder for the results.")
TABLE = option("--out", type=PLACE, metavar="FILE", help="Write the table to this .xlsx or .parquet file.")
SAVED = click.argument("saved", metavar="FIT", type=FILE)


def typed_options() -> dict[str, click.Option]:
    """The options of this run that the user typed."""
    context = click.get_current_context()
    options = {str(one.name): one for one in context.command.params if isinstance(one, click.Option)}
    typed = click.core.ParameterSource.COMMANDLINE
    return {name: one for name, one in options.items() if context.get_parameter_source(name) == typed}


def refuse_flags(names: Sequence[str], reason: str) -> None:
    for name, typed in typed_options().items():
        if name in names:
            raise click.UsageError(f"{'/'.join(typed.opts + typed.secondary_opts)} {reason}.")


def record() -> str:
    """The typed options that can change a result. Files go by name, as a report travels."""
    values, parts = click.get_current_context().params, []
    for name, typed in typed_options().items():
        if name in ("out", "force", "quiet", "seed"):
            continue
        if typed.is_flag:
            parts.append((typed.opts if values[name] else typed.secondary_opts)[0])
        for value in [] if typed.is_flag else values[name] if typed.multiple else [values[name]]:
            parts += [typed.opts[0], value.name if isinstance(value, Path) else str(value)]
    return shlex.join(parts)
