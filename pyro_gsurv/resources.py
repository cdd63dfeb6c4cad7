"""Memory, progress and parallel work, for everything that can take long."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import joblib
import psutil
import torch

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # the text bar serves a notebook without widgets
    from tqdm.auto import tqdm

T = TypeVar("T")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse at once what would not fit."""
    available = psutil.virtual_memory().available
    if size > available:
        raise MemoryError(
            f"{what} would take about {size / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB are free. {remedy}"
        )


def progress_bar(label: str, show: bool, total: int | None = None, delay: float = 1.0) -> Any:
    """A bar that appears once the work has taken `delay` seconds, and is cleared at its end."""
    return tqdm(desc=label, total=total, disable=not show, delay=delay, leave=False, mininterval=0.5)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Keeps torch's threads from spinning against ours, and its sums the same on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _run_group(function: Callable[..., T], jobs: Sequence[Any]) -> list[T]:
    with one_torch_thread():
        return [function(job) for job in jobs]


def parallel(
    function: Callable[[Any], T], jobs: Sequence[Any], label: str, show: bool, prefer: str = "threads", group: int = 1
) -> Iterator[T]:
    """Map through joblib, in order. ``joblib.parallel_config`` picks the backend and the number of workers.

    Without it, all cores are used. `group` jobs travel together, which saves sending `function` for each.
    """
    backend, n_jobs = joblib.parallel.get_active_backend()  # asked for threads, it would answer with one job
    groups = [jobs[first : first + group] for first in range(0, len(jobs), group)]
    workers = 1 if len(groups) == 1 else n_jobs or -1
    run = joblib.Parallel(
        workers, prefer=prefer, return_as="generator" if backend.supports_return_generator else "list"
    )
    with one_torch_thread(), progress_bar(label, show, len(jobs)) as bar:
        for results in run(joblib.delayed(_run_group)(function, part) for part in groups):
            bar.update(len(results))
            yield from results
