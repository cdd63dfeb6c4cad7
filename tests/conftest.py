from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "pyro_gsurv"


def pytest_configure(config):
    """Numba's disk cache misses a change to a helper in another file, so drop what is older than any kernel."""
    if hasattr(config, "workerinput"):
        return
    sources = [path for path in PACKAGE.rglob("*.py") if "kernels.compiling import" in path.read_text("utf-8")]
    newest = max(
        path.stat().st_mtime for path in [*sources, PACKAGE / "kernels/compiling.py", PACKAGE / "kernels/codes.py"]
    )
    for index in PACKAGE.rglob("*.nbi"):
        if index.stat().st_mtime < newest:
            index.unlink()
