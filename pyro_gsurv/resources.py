"""Memory, progress and parallel work, for everything that can take long."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import joblib
import psutil
import torch
from threadpoolctl import threadpool_limits

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # the text bar serves a notebook without widgets
    from tqdm.auto import tqdm

T = TypeVar("T")


class Memo:
    """Values that follow from their owner alone, each computed once."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._values:
            self._values[key] = compute()
        return self._values[key]


# Where Linux's control groups keep a memory limit, by their line in /proc/self/cgroup: the folder, the files of the
# limit and the use, and the entry in memory.stat for file cache that would be given up. Version 2 names no controller.
_CONTROL_GROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
SMALL = 1e7  # bytes that are not worth asking about


def _left_in_control_groups(root: Path) -> Iterator[int]:
    """The memory left under each limit of this process's control groups and their ancestors, as in a container."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in _CONTROL_GROUPS:
            continue
        top, limit, used, cache = _CONTROL_GROUPS[controller]
        for level in (Path(group), *Path(group).parents):
            folder = root / top / level.relative_to("/")
            with suppress(OSError, ValueError):  # a container hides its ancestors, and no limit reads "max"
                left = int((folder / limit).read_text()) - int((folder / used).read_text())
                entries = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield left + int(entries.get(cache, 0))


def available_memory(root: Path = Path("/")) -> int:
    return min([psutil.virtual_memory().available, *_left_in_control_groups(root)])


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse at once what would not fit."""
    if size > SMALL and size > (available := available_memory()):
        raise MemoryError(
            f"{what} would take about {size / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB are free. {remedy}"
        )


def progress_bar(label: str, show: bool, total: int | None = None, delay: float = 1.0) -> Any:
    """A bar that appears once the work has taken `delay` seconds, and is cleared at its end."""
    return tqdm(desc=label, total=total, disable=not show, delay=delay, leave=False, mininterval=0.5)


class _SharedSetting:
    """A setting of the whole process that threads may need at once. The first to come saves it for them all."""

    def __init__(self, save: Callable[[], Any]) -> None:
        self.save = save
        self.saved: Any = None
        self.users: list[int] = []
        self.lock = threading.Lock()

    @contextmanager
    def held(self, release: Callable[[Any, list[int]], None]) -> Iterator[None]:
        """On leaving, `release` is given what was saved, and the threads that still hold the setting."""
        thread = threading.get_ident()
        with self.lock:
            if not self.users:
                self.saved = self.save()
            self.users.append(thread)
        try:
            yield
        finally:
            with self.lock:
                self.users.remove(thread)
                release(self.saved, self.users)


_TORCH_THREADS = _SharedSetting(torch.get_num_threads)
_BLAS_THREADS = _SharedSetting(lambda: threadpool_limits(1, "blas"))


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Keeps torch's threads from spinning against ours, and its sums the same on any number of cores."""

    def release(threads: int, users: list[int]) -> None:
        if threading.get_ident() not in users:  # each thread has a count of its own
            torch.set_num_threads(threads)

    with _TORCH_THREADS.held(release):
        torch.get_num_threads()  # a thread's first use of torch resets its count, so let that happen now
        torch.set_num_threads(1)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """As `one_torch_thread`, for NumPy's and SciPy's linear algebra too."""

    def release(limits: Any, users: list[int]) -> None:
        if not users:
            limits.restore_original_limits()

    with one_torch_thread(), _BLAS_THREADS.held(release):
        yield


def has_second_worker() -> bool:
    """Whether the machine, and ``joblib.parallel_config``, allow two jobs at once."""
    return joblib.cpu_count() > 1 and joblib.effective_n_jobs(joblib.parallel.get_active_backend()[1] or -1) > 1


def _run_group(function: Callable[..., T], jobs: Sequence[Any]) -> list[T]:
    with one_torch_thread():
        return [function(job) for job in jobs]


def parallel(
    function: Callable[[Any], T],
    jobs: Sequence[Any],
    label: str,
    show: bool,
    prefer: str = "threads",
    group: int = 1,
    in_process: bool = False,
) -> Iterator[T]:
    """Map through joblib, in order. ``joblib.parallel_config`` picks the backend and the number of workers.

    Without it, all cores are used. `group` jobs travel together, which saves sending `function` for each. With
    `in_process`, the workers are threads whatever the configuration.
    """
    backend, n_jobs = joblib.parallel.get_active_backend()  # asked for threads, it would answer with one job
    groups = [jobs[first : first + group] for first in range(0, len(jobs), group)]
    run = joblib.Parallel(
        1 if len(groups) <= 1 else n_jobs or -1,
        backend="threading" if in_process else None,
        prefer=prefer,
        return_as="generator" if backend.supports_return_generator else "list",
    )
    with one_torch_thread(), progress_bar(label, show, len(jobs)) as bar:
        for results in run(joblib.delayed(_run_group)(function, part) for part in groups):
            bar.update(len(results))
            yield from results
