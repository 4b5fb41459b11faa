"""A child process that serves its parent, and cannot outlive it.

The child prints one line when it is ready, and ends when its standard input closes. The system
closes that however the parent ends, SIGKILL included. Since the child is a fresh interpreter, the
user's script needs no `if __name__ == "__main__"` guard.
"""

import gc
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NoReturn, Self

import psutil

from unsupervised_core.engine.cluster import GC_THRESHOLD
from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.sizes import SIZES


class ChildProcess:
    """The parent's side: runs `python -m module arguments...` until closed."""

    def __init__(self, title: str, module: str, *arguments: str, env: Mapping[str, str]) -> None:
        self.title = title
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed in __exit__)
        path = [str(Path(entry).absolute()) for entry in sys.path]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # With the parent's path, a worker can import a user's own encoder.
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path), **env},
            start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops the child
        )

    @cached_property
    def announced(self) -> str:
        """Wait until the child is ready, and return the line that it printed."""
        assert self.process.stdout
        if line := self.process.stdout.readline().decode().strip():
            return line
        killed = self.process.wait() < 0
        raise UnsupervisedError(
            f"{self.title} did not start: {'it was killed' if killed else self.last_log_line()}."
        )

    def has_ended(self, within: float = 0) -> bool:
        """Wait up to `within` seconds for the child to end, and return whether it has."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(within)
        return self.process.returncode is not None

    def last_log_line(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip().rpartition("\n")[2]

    def _descendants(self) -> list[psutil.Process]:
        """The live processes in the child's session, orphans included, and the child's children."""
        leader, found = self.process.pid, []
        if self.process.returncode is not None and psutil.pid_exists(leader):
            return []  # The id belongs to another process by now.
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if pid == leader or (os.name == "posix" and os.getsid(pid) == leader):
                    found.append(psutil.Process(pid))
        with suppress(psutil.Error):
            found += psutil.Process(leader).children(recursive=True)
        return list(filter(_is_alive, found))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        assert self.process.stdin
        if self._log.closed:  # It has been stopped before.
            return
        running = self._descendants()
        self.process.stdin.close()
        self.has_ended(within=SIZES.process_stop_seconds)
        # The child's own helpers end a moment later. As zombies, they are the system's to reap.
        deadline = time.monotonic() + 1
        while running := [*filter(_is_alive, running)] or self._descendants():
            if time.monotonic() > deadline + SIZES.process_stop_seconds:
                break  # It is stuck in a system call.
            for process in running if time.monotonic() > deadline else ():
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.005)
        with self.process, self._log:  # closes the pipes and reaps the child
            pass


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class ParentPipe:
    """The child's side. Make it first: from then on, what libraries print goes to the log."""

    def __init__(self) -> None:
        gc.set_threshold(GC_THRESHOLD)
        self._pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        os.register_at_fork(after_in_child=self._pipe.close)  # or it would outlast this process

    def announce(self, line: str) -> None:
        with suppress(BrokenPipeError):
            self._pipe.write(f"{line}\n".encode())

    def wait(self) -> None:
        """Return once the parent is done or dead."""
        while os.read(sys.stdin.fileno(), 1):
            pass

    def leave(self, error: Exception | None = None) -> NoReturn:
        """End at once. The parent is waiting, and unloading large libraries takes a second."""
        if error:
            print(repr(error), file=sys.stderr, flush=True)
        os._exit(1 if error else 0)
