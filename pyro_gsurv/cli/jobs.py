"""What each command does: library calls, and files out."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import pandas as pd

import pyro_gsurv as gs
from pyro_gsurv.cli import covariates, inputs
from pyro_gsurv.cli.console import Console
from pyro_gsurv.cli.options import MODELS, record, refuse_flags, typed_options
from pyro_gsurv.cli.staging import staged
from pyro_gsurv.report import files, findings, study, tables, words
from pyro_gsurv.report.links import Ranker
from pyro_gsurv.report.parts import Options


def demo(console: Console, out: Path, force: bool, model: str, method: str, **analysis: Any) -> None:
    with staged(out, files.NAMES, force, keep=files.FIT) as folder:
        network, title = gs.datasets.load("example"), "The example log (simulated)"
        found = _whole_job(console, folder, getattr(gs, model)(), network, method, title, Options(**analysis))
    _conclude(found, out)


def fit(console: Console, file: Path, out: Path, force: bool, model: str, method: str, **options: Any) -> None:

    def take(*names: str) -> dict[str, Any]:
        return _given({name: options.pop(name) for name in names})

    analysis = Options(**take("seed", "level", "top", "replicates", "max_events", "held_out"))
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
        found = _whole_job(console, folder, program, network, method, file.name, analysis, given, **inference)
    _conclude(found, out)


def report(console: Console, saved: Path, out: Path, force: bool, **analysis: Any) -> None:
    with staged(out, files.NAMES, force) as folder, Ranker(Options(**analysis)) as ranker:
        result = console.load(saved)
        result.save(folder / files.FIT)
        found = _report(console, folder, result, saved.name, ranker)
    _conclude(found, out)


def score(
    console: Console, saved: Path, queries: Path | None, out: Path | None, force: bool, level: float, **options: Any
) -> None:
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


def simulate(
    console: Console, saved: Path, out: Path, force: bool, replicates: int, onward: bool, ticks: bool, **how: Any
) -> None:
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


def check(
    console: Console, saved: Path, out: Path | None, plot: Path | None, force: bool, replicates: int, **how: Any
) -> None:
    with ExitStack() as stack:
        table = _file(stack, out, tables.SUFFIXES, force, [saved])
        image = _file(stack, plot, (".png", ".pdf", ".svg"), force, [saved])
        found = console.load(saved).check(list(how.pop("statistic")), replicates, **how)
        if table:
            tables.write(table, "checks", found.table.reset_index())
        if image:
            found.plot().savefig(image, dpi=200)
    click.echo("\n".join(map(console.reword, repr(found).splitlines())))


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out flags that were not given, so that the defaults are the library's."""
    return {name: value for name, value in options.items() if value is not None and value != ()}


def _program(model: str, formula: str | None, rate: str | None, options: dict[str, Any]) -> Any:
    if model != "MultiClock":
        refuse_flags(["broadcasts"], "is for MultiClock")
    if model != "DyNAM":
        refuse_flags(["rate"], "is for DyNAM")
    if formula is None and rate is None:
        refuse_flags(["covariates"], "needs a --formula that names them, such as 'same(team)'")
    if model in MODELS:
        refuse_flags(["ordinal", "random"], "is for REM and DyNAM")
        return getattr(gs, model)(**options)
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


def _whole_job(
    console: Console,
    folder: Path,
    model: Any,
    network: gs.TemporalNetwork,
    method: str,
    title: str,
    options: Options,
    covariates: Sequence[Any] = (),
    **inference: Any,
) -> study.Study:
    console.step(network)
    console.step(f"Fitting {type(model).__name__} by {method.upper()}")
    with Ranker(options) as ranker:
        if not covariates:  # which NextContact takes as the main fit has learned them
            ranker.start(network, (), has_intervals=method != "map")
        result = gs.fit(
            model, network, method, options.seed, covariates=covariates, progress=console.progress, **inference
        )
        result.save(folder / files.FIT)
        return _report(console, folder, result, title, ranker)


def _report(console: Console, folder: Path, result: gs.Fit, title: str, ranker: Ranker) -> study.Study:
    found = study.analyse(result, ranker, console.step)
    for name, reason in found.missing.items():
        console.step(f"Not computed: {name}. {console.reword(reason)}")
    console.step("Writing the tables and the report")
    files.write(folder, found, title, console.warned, record(), console.reword)
    return found


def _conclude(found: study.Study, out: Path) -> None:
    if words.has_formula(found):
        click.echo(found.tables["effects"].to_string(index=False, na_rep="-"))
    click.echo("\n".join([*findings.of(found).values(), *words.reliability(found)]))
    click.echo(f"Open {out / files.REPORT}")
