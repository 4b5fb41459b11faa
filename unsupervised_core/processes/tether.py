"""A child process that serves its parent, and cannot outlive it.

The child prints one line when it is ready, and ends when its standard input closes. The system
closes that however the parent ends, SIGKILL included. Since the child is a fresh interpreter, the
user's script needs no `if __name__ == "__main__"` guard.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import NoReturn, Self

import psutil

from unsupervised_core.errors import UnsupervisedError

STOP_SECONDS = 10  # then it is killed


class Tethered:
    """The parent's side: runs `python -m module arguments...` until closed."""

    def __init__(self, title: str, module: str, *arguments: str, env: Mapping[str, str]) -> None:
        self.title = title
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed in __exit__)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # With the parent's path, a worker can import a user's own encoder.
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **env},
            start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops the child
        )

    @cached_property
    def address(self) -> str:
        """Wait until the child is ready."""
        assert self._process.stdout
        if line := self._process.stdout.readline().decode().strip():
            return line
        self._log.seek(0)
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise UnsupervisedError(f"{self.title} did not start: {last or 'it was killed'}")

    def release(self) -> None:
        """Tell the child to stop, without waiting."""
        assert self._process.stdin
        if not self._process.stdin.closed:
            with suppress(psutil.Error):
                child = psutil.Process(self._process.pid)
                self._family = [child, *child.children(recursive=True)]
            self._process.stdin.close()

    def __enter__(self) -> Self:
        self._family: list[psutil.Process] = []
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        for process in psutil.wait_procs(self._family, timeout=0.2)[1]:
            with suppress(psutil.Error):
                process.kill()
        with self._process, self._log:  # closes the pipes and reaps the child
            pass


class Parent:
    """The child's side. Make it first: from then on, what libraries print goes to the log."""

    def __init__(self) -> None:
        self._pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def serve(self, address: str) -> None:
        """Announce the address, and return once the parent is done or dead."""
        with suppress(BrokenPipeError):
            self._pipe.write(f"{address}\n".encode())
        sys.stdin.buffer.read()

    def leave(self) -> NoReturn:
        """End at once. The parent is waiting, and unloading large libraries takes a second."""
        os._exit(0)
