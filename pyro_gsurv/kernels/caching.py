"""Keeps compiled kernels on disk.

Numba's own cache notices a change only in a kernel's own file, trusts what it reads, and raises at import if no folder
can be written. This one is keyed by all the kernels' sources, checks a digest, and is never needed.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def sources_version(folder: Path = Path(__file__).parent) -> str:
    """Changes with any kernel or helper in this folder, and with the compiler."""
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return _digest(sources + numba.__version__.encode()).hex()[:16]


_VERSION = sources_version()


@cache
def _own_version(folder: Path) -> str:
    """Kernels in a folder below this one use this one's helpers, and not the reverse."""
    return "" if folder == Path(__file__).parent else sources_version(folder)


class _Files:
    """One kernel's compiled forms, a file for each signature and processor. Numba calls `load` and `save`."""

    def __init__(self, folder: Path, kernel: str, version: str) -> None:
        self.folder = folder
        self.kernel = kernel
        self.version = version

    def _path(self, key: Any) -> Path:
        return self.folder / f"{self.kernel}.{_digest(repr(key).encode()).hex()[:16]}.{self.version}.kernel"

    def exist(self) -> bool:
        return any(self.folder.glob(f"{self.kernel}.*.{self.version}.kernel"))

    def load(self, key: Any) -> Any:
        """None if there is no sound file, and the kernel is then compiled again."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        digest, compiled = content[:32], content[32:]
        return pickle.loads(compiled) if _digest(compiled) == digest else None

    def save(self, key: Any, data: Any) -> None:
        compiled, path = serialize.dumps(data), self._path(key)
        partial = path.with_suffix(f".{secrets.token_hex(4)}")
        try:
            partial.write_bytes(_digest(compiled) + compiled)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
        for older in set(self.folder.glob("*.kernel")) - set(self.folder.glob(f"*.{self.version}.kernel")):
            older.unlink(missing_ok=True)


class _Cache(caching.FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        version = _VERSION + _own_version(Path(function.__code__.co_filename).parent)
        self._cache_file = _Files(Path(self.cache_path), self._impl.filename_base, version)

    def save_overload(self, signature: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next start its time
            super().save_overload(signature, data)


def is_missing(kernel: Any) -> bool:
    """Whether a kernel has yet to be compiled, and another process could do that for this one."""
    cache = getattr(kernel, "_cache", None)
    return isinstance(cache, _Cache) and not kernel.signatures and not cache._cache_file.exist()


def cached(kernel: Any) -> Any:
    """Use the first folder that numba can write: `NUMBA_CACHE_DIR`, the package's or the user's."""
    if numba.extending.is_jitted(kernel):  # it is not under NUMBA_DISABLE_JIT
        with suppress(RuntimeError):  # there is none
            vars(kernel)["_cache"] = _Cache(kernel.py_func)
    return kernel
