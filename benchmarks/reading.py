"""Time and memory of the reader: on large clean logs, and on files that are no table.

    python benchmarks/reading.py logs        # needs GSURV_DATA
    python benchmarks/reading.py refusals    # each must be refused within 2 s and 1 GB

Each file is read in a process of its own. Memory is that process's peak, imports included.
"""

import gzip
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd

import pyro_gsurv as gs

LOGS = ["CollegeMsg.txt.gz", "sx-mathoverflow.txt.gz", "collegemsg_datetimes.csv.gz"]
REPEATS = 7
SIZE = 200_000_000  # bytes of text in each file that is no table
MAX_SECONDS, MAX_BYTES = 2, 10**9
# Each is a start, and a piece that is repeated after it.
TEXTS = {
    "one-word.txt.gz": (b"", b"a"),
    "zeros.csv.gz": (b"", b"\0"),
    "blank-lines.csv.gz": (b"", b"\n"),
    "commas.csv.gz": (b"", b","),
    "quotes.csv.gz": (b"", b'"'),
    "digits.csv.gz": (b"", b"1"),
    "one-column.csv.gz": (b"", b"12345\n"),
    "comments.txt.gz": (b"", b"# a note on 3 things\n"),
    "prose.txt.gz": (b"", b"It was late, and dark, in 1851.\nCall me later\nSome years ago never mind how long\n"),
    "page.html.gz": (b"<html>\n", b'<tr><td class="a b">12</td> <td>x, y</td></tr>\n'),
    "matrix.csv.gz": (b"", b"0," * 5_000 + b"1\n"),
    "json-as-text.txt.gz": (b"[", b'{"source": 1, "target": 2, "time": 3}, '),
    "open-quote.csv.gz": (b'from,to,time\na,"', b"b,1\na,"),
    "numbers.json.gz": (b"[", b"1,"),
    "nested.json.gz": (b"", b'{"a":'),
    "one-object.json.gz": (b'{"links": [', b'{"source": 1, "target": 2}, '),
}


def measure(path, repeats):
    """The least CPU time of a reading, the peak memory, and the number of events or the refusal."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        try:
            outcome = len(gs.read_events(path))
        except ValueError as error:
            outcome = str(error)
        seconds.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return min(seconds), peak, outcome


def report(path, repeats=1):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, peak, outcome = pool.submit(measure, path, repeats).result()
    print(f"{path.name:<30}{seconds:6.2f} s{peak / 1e6:7.0f} MB  {str(outcome)[:70]}", flush=True)
    return isinstance(outcome, str) and seconds <= MAX_SECONDS and peak <= MAX_BYTES


def write_non_tables(folder):
    for name, (start, piece) in TEXTS.items():
        with gzip.open(folder / name, "wb", compresslevel=1) as file:
            file.write(start)
            file.writelines([piece * (SIZE // 200 // len(piece))] * 200)
    for suffix in ("csv", "xlsx", "parquet", "dta", "zip"):
        (folder / f"noise.{suffix}").write_bytes(np.random.default_rng(0).bytes(SIZE // 10))
    (folder / "new-keys.jsonl").write_text("\n".join(json.dumps({f"key{i}": i}) for i in range(100_000)))
    (folder / "sparse.csv").write_text("1," * 900 + "\n" + "1,2,3\n" * 1_000_000)
    pd.DataFrame(np.zeros((10, 2_000))).rename(columns=str).to_parquet(folder / "wide.parquet")
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(folder / "far-corner.xlsx")


if __name__ == "__main__":
    if sys.argv[1:] == ["logs"]:
        for name in LOGS:
            report(Path(os.environ["GSURV_DATA"]) / name, REPEATS)
    elif sys.argv[1:] == ["refusals"]:
        with tempfile.TemporaryDirectory() as folder:
            write_non_tables(Path(folder))
            sys.exit(not all([report(path) for path in sorted(Path(folder).iterdir())]))
    else:
        sys.exit(__doc__)
