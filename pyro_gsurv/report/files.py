"""The files of a results folder."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from pyro_gsurv.report import page, tables, words
from pyro_gsurv.report.study import PLOTS, TABLES, Study, draw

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
    """Write all but the main fit. `warned` may still grow while the plots are drawn; `reword` rewrites the reasons."""
    if study.links is not None:
        study.links.save(folder / LINK_FIT)
    images = draw(study)
    for name, image in images.items():
        (folder / "plots" / f"{name}.png").write_bytes(image)
    missing = {name: reword(reason) for name, reason in study.missing.items()}
    notes = [("intervals", words.intervals(study)), *(("warning", text) for text in warned)]
    notes += [("prediction and ranking", words.held_out(study.prediction))] if study.prediction else []
    notes += [(f"{name}: not computed", reason) for name, reason in missing.items()]
    sheets = {"notes": pd.DataFrame(notes, columns=["subject", "note"])}
    sheets |= {name: study.tables[name] for name in TABLES if name in study.tables}
    for name, table in sheets.items():
        tables.write(folder / "tables" / f"{name}.parquet", name, table)
    tables.write_workbook(folder / WORKBOOK, sheets)
    (folder / REPORT).write_text(page.render(study, title, images, warned, missing, options), "utf-8", "replace")
