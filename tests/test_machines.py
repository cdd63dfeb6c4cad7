"""Other people's machines: folders that cannot be written, old or damaged caches, and containers."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
import pytest

from pyro_gsurv import resources
from pyro_gsurv.kernels import caching
from pyro_gsurv.kernels.compiling import helper
from pyro_gsurv.kernels.references import by_reference

KERNEL = """
from pyro_gsurv.kernels.compiling import kernel

@kernel
def double(x):
    return 2 * x
"""


@pytest.fixture
def new_kernel(tmp_path):
    """Each call is as a new start of a program with one kernel. It says whether that came from the cache."""
    (tmp_path / "module.py").write_text(KERNEL)

    def start():
        double = runpy.run_path(str(tmp_path / "module.py"), run_name="__main__")["double"]
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    return start


def test_a_damaged_cache_is_rebuilt(new_kernel, tmp_path):
    assert [new_kernel(), new_kernel()] == [False, True]
    (path,) = tmp_path.rglob("*.kernel")
    whole = path.read_bytes()
    for damaged in (b"", whole[:100], whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]):
        path.write_bytes(damaged)
        assert [new_kernel(), new_kernel()] == [False, True]


@by_reference
class Pair(NamedTuple):
    first: float
    second: np.ndarray


@helper
def product(pair):
    return pair.first * pair.second[1]


def test_a_helper_serves_kernels_and_python(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    pair = Pair(2.0, np.array([3.0, 5.0]))
    assert numba.njit(lambda pair: product(pair) + pair.second[0])(pair) == 13.0
    assert product(pair) == 10.0
    whole = Pair(2.0, np.array([3, 5]))
    assert product(whole) == 10.0 and numba.typeof(whole).mangling_args != numba.typeof(pair).mangling_args


def test_a_change_to_any_kernel_source_retires_the_cache(new_kernel, tmp_path, monkeypatch):
    sources = shutil.copytree(Path(caching.__file__).parent, tmp_path / "kernels", ignore=lambda *_: ["__pycache__"])
    assert caching.sources_version(sources) == caching.sources_version()
    assert [new_kernel(), new_kernel()] == [False, True]
    with (sources / "state.py").open("a") as helper:
        helper.write("RECENT = 8\n")
    monkeypatch.setattr(caching, "_VERSION", caching.sources_version(sources))
    assert [new_kernel(), new_kernel()] == [False, True]
    assert len(list(tmp_path.rglob("*.kernel"))) == 1


def test_the_package_runs_where_no_cache_folder_can_be_made(tmp_path):
    """Files stand where the folders would be, since permissions do not stop an administrator."""
    package = Path(resources.__file__).parent
    shutil.copytree(package, tmp_path / package.name, ignore=lambda *_: ["__pycache__"])
    for blocker in (tmp_path / package.name / "kernels" / "__pycache__", tmp_path / "home"):
        blocker.touch()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_", "MPL"))}
    script = (
        "import pyro_gsurv as gs, numpy as np\n"
        "from pyro_gsurv.kernels.picking import decayed_sums\n"
        "from pyro_gsurv.inference.diagnostics import mixing\n"
        "decayed_sums(np.zeros(3), np.zeros(3), np.ones(3), 1.0, sums := np.empty(3))\n"
        "print(gs.__file__, int(sums[-1]), *mixing(np.arange(8.0).reshape(2, 4, 1)))"
    )
    homes = dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), str(tmp_path / "home"))
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=kept | homes, capture_output=True, text=True
    )
    assert done.stdout.split() == [str(tmp_path / package.name / "__init__.py"), "3", "ess", "r_hat"], done.stderr
    assert not list(tmp_path.rglob("*.kernel"))


@pytest.mark.parametrize(
    ("line", "top", "files", "cache"),
    [
        ("0::/job/step", "", ("memory.max", "memory.current"), "inactive_file"),
        ("4:memory:/job/step", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes"), "total_inactive_file"),
    ],
    ids=["version 2", "version 1"],
)
def test_the_memory_guard_respects_a_control_groups_limit(tmp_path, line, top, files, cache):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"1:cpu:/\n{line}\n")
    assert resources.available_memory(tmp_path) > 1e6
    for group, limit in (("job", "5000"), ("job/step", "max")):
        folder = tmp_path / "sys/fs/cgroup" / top / group
        folder.mkdir(parents=True)
        for name, text in zip((*files, "memory.stat"), (limit, "3000", f"anon 1\n{cache} 400"), strict=True):
            (folder / name).write_text(f"{text}\n")
    assert resources.available_memory(tmp_path) == 5000 - 3000 + 400
