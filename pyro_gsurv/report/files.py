"""A report as one page, or as a folder with its tables and plots."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from pyro_gsurv.report import page, tables, words
from pyro_gsurv.report.links import Ranker
from pyro_gsurv.report.parts import Options
from pyro_gsurv.report.study import PLOTS, TABLES, Study, analyse
from pyro_gsurv.result import Fit
from pyro_gsurv.storage.archive import replacing

FIT, LINK_FIT, REPORT, WORKBOOK = "fit.gsurv", "next-contact.gsurv", "report.html", "tables.xlsx"
NAMES = (
    *(FIT, LINK_FIT, REPORT, WORKBOOK),
    *(f"tables/{name}.parquet" for name in ("notes", *TABLES)),
    *(f"plots/{name}.png" for name in PLOTS),
)
"""Everything that a run may write, and so all that it may replace."""


def write(
    folder: Path,
    study: Study,
    title: str,
    warned: Sequence[str],
    options: str = "",
    reword: Callable[[str], str] = str,
) -> None:
    """Write all but the main fit. `reword` rewrites the reasons."""
    if study.links.fit is not None:
        study.links.fit.save(folder / LINK_FIT)
    for name, image in study.images.items():
        (folder / "plots" / f"{name}.png").write_bytes(image)
    missing = {name: reword(reason) for name, reason in study.missing.items()}
    notes = [("intervals", words.intervals(study)), *(("warning", text) for text in warned)]
    notes += [("prediction and ranking", words.held_out(tested))] if (tested := study.links.prediction) else []
    notes += [(f"{name}: not computed", reason) for name, reason in missing.items()]
    sheets = {"notes": pd.DataFrame(notes, columns=["subject", "note"])}
    sheets |= {name: study.tables[name] for name in TABLES if name in study.tables}
    for name, table in sheets.items():
        tables.write(folder / "tables" / f"{name}.parquet", name, table)
    tables.write_workbook(folder / WORKBOOK, sheets)
    (folder / REPORT).write_text(page.render(study, title, warned, missing, options), "utf-8", "replace")


def write_report(
    fit: Fit,
    path: str | os.PathLike[str],
    title: str = "Who contacts whom, and when",
    *,
    level: float = 0.9,
    seed: int = 0,
    replicates: int = 100,
    max_events: int | None = None,
    top: int = 20,
    held_out: bool = True,
) -> None:
    """Write the page that `gsurv fit` writes, to an ``.html`` file. Any file there is replaced once the page is whole.

    `top` is the length of each list. With ``held_out=False`` link prediction is not tested, which saves a fit.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"A report is of a fit, from gs.fit or gs.load, and not of a {type(fit).__name__}.")
    if Path(path).suffix.lower() != ".html":
        raise ValueError(f"The report's file must end in .html, which {path} does not.")
    with replacing(path) as file, Ranker(Options(level, seed, replicates, max_events, top, held_out)) as ranker:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            study = analyse(fit, ranker)
        warned = {str(one.message): one.message for one in caught}
        file.write(page.render(study, title, list(warned), study.missing).encode("utf-8", "replace"))
    for warning in warned.values():
        warnings.warn(warning, stacklevel=2)
