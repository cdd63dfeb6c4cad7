"""The file of a saved fit: a zip of one JSON document and NumPy arrays. Reading it runs no code.

It holds a tree of dicts, tuples, arrays, numbers and strings. Each array is stored once, under the digest of its
contents, and the document has a digest too.
"""

from __future__ import annotations

import hashlib
import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pyro_gsurv.resources import require_memory

FORMAT, VERSION = "pyro_gsurv fit", 6
FIRST_WITH_DIGESTS = 2  # format 1 has only the zip's checksums


def _digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for a tree: plain, or [tag, parts...]."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[name := _digest(value)] = value
        return ["array", name]
    if isinstance(value, list | tuple):
        return ["tuple", *(_pack(part, arrays) for part in value)]
    if isinstance(value, Mapping):
        return ["dict", {key: _pack(part, arrays) for key, part in value.items()}]
    raise TypeError(f"A {type(value).__name__} cannot be saved. If it is a label, use strings or numbers as labels.")


def _unpack(value: Any, array: Callable[[str], np.ndarray]) -> Any:
    """The inverse of `_pack`. Any other tag, as format 1 has them, stays a list for its migration."""
    if not isinstance(value, list):
        return value
    tag, *parts = value
    if tag == "array":
        return array(*parts)
    if tag == "dict":
        return {key: _unpack(part, array) for key, part in parts[0].items()}
    unpacked = [_unpack(part, array) for part in parts]
    return tuple(unpacked) if tag == "tuple" else [tag, *unpacked]


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write beside `path` and then rename, so that a failure leaves any old file whole. Its permissions are kept."""
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save {path.name} in. Make it first.")
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], contents: Mapping[str, Any]) -> None:
    arrays = dict[str, Any]()
    document = {"format": FORMAT, "version": VERSION, "contents": _pack(contents, arrays)}
    arrays["document"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    arrays["digest"] = np.array(_digest(arrays["document"]))
    with replacing(path) as file:
        np.savez(file, **arrays)


@contextmanager
def blaming_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the errors that a file's bad contents can cause into one that says so."""
    errors = (zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, ValueError, TypeError, AttributeError)
    try:
        yield
    except (*errors, RuntimeError) as error:
        raise ValueError(
            f"{path} is not a saved fit, or is truncated or damaged ({error}). Save or copy it again."
        ) from error


def read(path: str | os.PathLike[str]) -> tuple[int, Any]:
    """The file's format version, and its contents in that format."""
    with open(path, "rb") as file, blaming_damage(path):
        members = zipfile.ZipFile(file).infolist()
        if any(one.compress_type == zipfile.ZIP_STORED and one.file_size != one.compress_size for one in members):
            raise ValueError("a size is wrong")
        require_memory(sum(one.file_size for one in members), f"Opening {path}", "Open it on a larger machine.")
        # NumPy stops reading where an array's header says, and the checksum is compared only at a member's end.
        if zipfile.ZipFile(file).testzip():
            raise ValueError("a checksum is wrong")
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            document = json.loads(arrays["document"].tobytes())
            if document["format"] != FORMAT or document["version"] < 1:
                raise ValueError("it has another format")
            version = document["version"]

            @cache
            def array(name: str) -> np.ndarray:
                value = arrays[name]
                digest = arrays["digest"].item() if name == "document" and version >= FIRST_WITH_DIGESTS else name
                if version >= FIRST_WITH_DIGESTS and _digest(value) != digest:
                    raise ValueError("an array has changed")
                return value

            if version <= VERSION:
                array("document")
                return version, _unpack(document["contents"], array)
    raise ValueError(f"{path} has format version {version}, newer than this release's {VERSION}. Upgrade pyro_gsurv.")
