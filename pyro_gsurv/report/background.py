"""One call in a second process, which can be stopped at any moment."""

from __future__ import annotations

import gc
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Background(Generic[T]):
    """Starts at once. `prepare` runs before `work`, in that process alone. Both travel in a file with no name."""

    def __init__(self, work: Callable[[], T], prepare: Callable[[], None]) -> None:
        self.work = work
        self.answer = tempfile.TemporaryFile()  # noqa: SIM115  (`stop` closes it)
        with tempfile.TemporaryFile() as request:
            pickle.dump((work, prepare), request)
            request.seek(0)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=request,
                stdout=self.answer,
                stderr=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )

    def wait_until_prepared(self) -> None:
        """The process lets go of its standard error then."""
        assert self.process.stderr is not None
        self.process.stderr.read()

    def result(self) -> T:
        """If the process has failed the work is done here, where any error can be seen."""
        self.wait_until_prepared()
        if self.process.wait():
            return self.work()
        self.answer.seek(0)
        return pickle.load(self.answer)

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.answer.close()


def _serve() -> None:
    answer = os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)  # so that nothing that is printed gets into the answer
    gc.disable()  # while the request imports the library, as in the command
    work, prepare = pickle.load(sys.stdin.buffer)
    gc.freeze()
    gc.enable()
    prepare()
    os.dup2(nowhere, 2)
    with answer:
        pickle.dump(work(), answer)


if __name__ == "__main__":
    _serve()
