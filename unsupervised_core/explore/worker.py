"""A child process that runs the long commands, one at a time.

In the server's own process they would hold up its answers and keep their memory. They also set
Dask's scheduler for the whole process, which a label that is saved meanwhile would undo.

The child predicts, picks and draws on one thread. A local cluster would take the person's other
cores and a gigabyte or more. Only a merge or a split, which is a run, starts one for a large store.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from unsupervised_core.errors import UnsupervisedError

Result = TypeVar("Result")

_CLEANUP_SECONDS = 10  # that an interrupted command gets once the server is gone
_is_busy = threading.Lock()  # in the child


class Worker:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._pid, self._lock, self._is_closed = 0, threading.Lock(), False

    def run(self, command: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        with self._lock:
            try:
                if not ((pool := self._pool) or self._is_closed):
                    context = multiprocessing.get_context("spawn")
                    pool = self._pool = ProcessPoolExecutor(1, context, _follow_parent)
                    self._pid = pool.submit(os.getpid).result()
                if self._is_closed or not pool:
                    raise UnsupervisedError("The app is stopping.")
                return pool.submit(_interruptibly, command, arguments, options).result()
            except (BrokenExecutor, KeyboardInterrupt):
                self._pool, self._pid = None, 0
                raise UnsupervisedError(
                    "The command was stopped, perhaps for want of memory. Try it again."
                ) from None

    def close(self) -> None:
        """Interrupt any command, so that it cleans up, and end the process."""
        self._is_closed, pool, pid, self._pid = True, self._pool, self._pid, 0
        with suppress(ProcessLookupError):
            if pid:
                os.kill(pid, signal.SIGINT)
        if pool:
            pool.shutdown()


def _follow_parent() -> None:
    def follow() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGINT)
        _is_busy.acquire(timeout=_CLEANUP_SECONDS)
        os._exit(1)

    os.nice(10)  # The server's answers come first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()


def _interruptibly(command: Callable[..., Result], arguments: Any, options: Any) -> Result:
    import dask

    def interrupt(*_: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A second one must not stop the cleanup.
        raise KeyboardInterrupt

    with _is_busy, dask.config.set(scheduler="threads", num_workers=1):
        signal.signal(signal.SIGINT, interrupt)
        try:
            return command(*arguments, **options)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
