"""How kernels are compiled, and how they run side by side."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import joblib
import numba

from pyro_gsurv.kernels.caching import cached
from pyro_gsurv.kernels.linking import HelperCompiler, KernelCompiler

T = TypeVar("T")

# Kernels allocate nothing. That lets them drop numba's reference counting, which would cost more than their own work.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Every function says whether it reorders, or it would do as the first caller that happens to compile it.
_REORDERING = {"reassoc", "contract", "arcp", "nsz"}


def _compiled(function: Any, **options: Any) -> Any:
    """Numba would compile it again for each constant, and each width of integer, that another kernel calls it with."""
    compiled: Any = numba.njit(function, **_OPTIONS, **options)
    if hasattr(compiled, "get_call_template"):  # it has none under NUMBA_DISABLE_JIT
        resolve = compiled.get_call_template
        compiled.get_call_template = lambda arguments, keywords: resolve(tuple(map(_widened, arguments)), keywords)
    return compiled


def _widened(kind: Any) -> Any:
    kind = numba.types.unliteral(kind)
    return numba.int64 if kind == numba.int32 else kind


def _for_kernels(function: Any, **options: Any) -> Any:
    """It has no machine code, so a call from Python finds none, and is handed to a kernel of the same source."""
    compiled = _compiled(function, no_cpython_wrapper=True, pipeline_class=HelperCompiler, **options)
    twin = cache(lambda: kernel(function))
    vars(compiled).update(_insert=lambda *arguments: None, _compile_for_args=lambda *arguments: twin())
    return compiled


def kernel(function: Any) -> Any:
    """For Python to call."""
    return cached(_compiled(function, pipeline_class=KernelCompiler, fastmath=False))


def helper(function: Any) -> Any:
    """For kernels to call, and compiled as part of them. A call from Python compiles it again."""
    return _for_kernels(function, fastmath=False)


def vectorised(function: Any) -> Any:
    """A kernel that may reorder its arithmetic."""
    return cached(_compiled(function, pipeline_class=KernelCompiler, fastmath=_REORDERING))


def inlined(function: Any) -> Any:
    """A helper that may reorder its arithmetic, and becomes part of its caller's loop so that this is vectorised."""
    return _for_kernels(function, fastmath=_REORDERING, forceinline=True)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    # joblib's workers announce their share of the cores in this variable. Threads do not survive a fork.
    return ThreadPoolExecutor(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or joblib.cpu_count()))


def side_by_side(function: Callable[[Any], T], jobs: Iterable[Any]) -> list[T]:
    """Map over threads. The jobs, not the number of threads, decide the result."""
    jobs = list(jobs)
    if len(jobs) == 1 or threading.current_thread() is not threading.main_thread():  # a worker has one core
        return list(map(function, jobs))
    return list(_pool(os.getpid()).map(function, jobs))
