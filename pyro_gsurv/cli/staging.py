"""Putting results in place all at once, or not at all."""

from __future__ import annotations

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any


@contextmanager
def handling(signals: Sequence[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Handle these signals for a while. Only the main thread receives any."""
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in signals} if main else {}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def staged(
    folder: Path, names: Sequence[str], force: bool, inputs: Sequence[Path | None] = (), keep: str | None = None
) -> Iterator[Path]:
    """Yield an empty folder to write some of `names` in. On success they replace all of `names` in `folder`.

    No other file is touched. Names that exist are refused on entry unless `force` is set, and `inputs` always are.
    After a failure the old files are as they were. If `keep` had been written it survives under a new name, which a
    note on the exception gives.
    """
    _refuse(folder, names, force, inputs)
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        work = folder / Path(tempfile.mkdtemp(prefix="unfinished-", dir=folder)).name
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from error
    new, old = work / "new", work / "old"
    try:
        for name in names:
            for root in (new, old):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
        yield new
        _refuse(folder, names, force, inputs)  # another run may have finished meanwhile
        # The swap takes a moment, and a Ctrl-C that comes this late has nothing left to stop.
        with handling([signal.SIGINT, signal.SIGTERM], lambda number, frame: None):
            _swap(folder, new, old, names)
            shutil.rmtree(work, ignore_errors=True)
    except BaseException as error:
        if keep and (new / keep).exists():
            error.add_note(f"The finished fit is kept as {(new / keep).rename(work.with_suffix(Path(keep).suffix))}.")
        if any(os.path.lexists(old / name) for name in names):
            error.add_note(f"Some earlier results could not be put back. They are in {old}.")
        else:
            shutil.rmtree(work, ignore_errors=True)
        for path in made:
            with suppress(OSError):  # it is not empty
                path.rmdir()
        raise


def _refuse(folder: Path, names: Sequence[str], force: bool, inputs: Sequence[Path | None]) -> None:
    paths = [folder / name for name in names]
    for path in paths:
        if path.is_dir():
            raise ValueError(f"{path} is a folder, where a file would be written. Choose another place.")
        if blocker := next((up for up in path.parents if os.path.lexists(up) and not up.is_dir()), None):
            raise ValueError(f"{blocker} is a file, where a folder is needed. Choose another place.")
        if path.exists() and any(source and path.samefile(source) for source in inputs):
            raise ValueError(f"{path} is an input, and would be overwritten. Choose another place.")
    if not force and (taken := next((path for path in paths if os.path.lexists(path)), None)):
        raise ValueError(f"{taken} already exists. Choose another place, or pass --force to replace the results.")


def _swap(folder: Path, new: Path, old: Path, names: Sequence[str]) -> None:
    """Move all the old files out before any new one comes in, so that two runs' files never stand together."""
    moves = [(folder / name, old / name) for name in names if os.path.lexists(folder / name)]
    moves += [(new / name, folder / name) for name in names if (new / name).exists()]
    for name in names:
        if (folder / name).exists() and (new / name).exists():
            shutil.copymode(folder / name, new / name)  # what was private stays so
    done = []
    try:
        for source, target in moves:
            target.parent.mkdir(exist_ok=True)
            source.replace(target)
            done.append((source, target))
    except OSError:
        for source, target in reversed(done):
            target.replace(source)
        raise
