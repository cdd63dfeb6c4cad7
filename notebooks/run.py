"""Run the notebooks, and stop at the first that fails: python notebooks/run.py [--write] [NOTEBOOK ...]"""

import argparse
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from traitlets.config import Config

HERE = Path(__file__).resolve().parent


def faults(notebook: nbformat.NotebookNode) -> list[str]:
    """What must not be stored with a notebook: warnings, progress bars and local paths."""
    folders = [str(HERE.parent), sys.prefix, str(Path.home()), os.environ.get("GSURV_DATA", "")]
    local = re.compile("|".join(re.escape(folder + os.sep) for folder in folders if len(folder) > 1))
    found = []
    for number, cell in enumerate(notebook.cells, 1):
        for output in cell.get("outputs", []):
            texts = [output.get("text", ""), *(x for kind, x in output.get("data", {}).items() if "text/" in kind)]
            if output.get("name") == "stderr":
                found.append(f"cell {number} wrote to standard error: {output.text.strip()}")
            elif any(map(local.search, texts)):
                found.append(f"cell {number} shows a local path")
    return found


def run(path: Path, write: bool) -> list[str]:
    """Run one notebook, and return what is wrong with it. With `write`, a sound one is stored with its outputs."""
    notebook, began = nbformat.read(path, as_version=4), time.perf_counter()
    if (needs := notebook.metadata.get("third_party_data")) and not os.environ.get("GSURV_DATA"):
        print(f"{path.name}: skipped. It needs the data sets {', '.join(needs)}, and GSURV_DATA is not set.")
        return []
    try:
        with tempfile.TemporaryDirectory() as folder:
            sockets = {"transport": "ipc", "ip": f"{folder}/kernel"} if os.name == "posix" else {}
            client = NotebookClient(notebook, config=Config(KernelManager=sockets), timeout=600, record_timing=False)
            client.execute(cwd=HERE)
    except CellExecutionError as error:
        return [str(error)]
    if found := faults(notebook):
        return found
    if write:
        nbformat.write(notebook, path)
    print(f"{path.name}: ran in {time.perf_counter() - began:.0f} s", flush=True)
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default all of them")
    parser.add_argument("--write", action="store_true", help="store the outputs in the notebooks")
    arguments = parser.parse_args()
    if folder := os.environ.get("GSURV_DATA"):  # the kernels start in another folder
        os.environ["GSURV_DATA"] = str(Path(folder).expanduser().resolve())
    os.environ["PYTHONWARNINGS"] = "ignore:IProgress not found"  # Pyro's import, in a kernel without widgets
    for path in arguments.notebooks or sorted(HERE.glob("*.ipynb")):
        if found := run(path, arguments.write):
            sys.exit("\n".join([f"{path.name}: FAILED", *found]))


if __name__ == "__main__":
    main()
