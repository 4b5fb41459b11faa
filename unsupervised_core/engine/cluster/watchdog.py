"""Keep a run from waiting for ever on workers that are paused, stuck or gone.

Dask pauses a worker at 80% of its memory limit, and never resumes it if that memory is not Dask's
to spill. Nor does it notice a task that blocks. So a thread of the client polls the scheduler,
restarts the workers that hold the run up, and closes the client where that does not help.

A worker is restarted if it stays paused after returning its freed memory to the system, or if it is
silent, or its task uses no CPU time, for Dask's `worker-ttl`. The run fails if the same worker or
task needs a second restart soon after, if a worker cannot or may not be restarted, or if there is
no worker for its tasks.
"""

import ctypes
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import psutil
from dask.utils import format_bytes, format_time, key_split
from distributed import Client, Nanny, Scheduler, Status, Worker
from distributed.utils import LoopRunner

from unsupervised_core.errors import WorkerError
from unsupervised_core.sizes import SIZES

ANSWER_SECONDS = 5.0  # that a busy worker gets to answer in one poll
# The same worker or task may need a restart once in this time. A slow leak stays below that.
RESTART_SECONDS = 1200.0
# Above this share of its limit, a worker returns freed memory to the system. Dask spills from 0.7.
RELEASE_SHARE = 0.65


@dataclass(frozen=True)
class WorkerStatus:
    """What the scheduler knows of one worker."""

    address: str
    name: str  # outlasts a restart, which the address does not
    has_nanny: bool
    memory: int
    memory_limit: int
    silent_seconds: float
    blocks_run: bool  # It is paused and idle, and the run's tasks wait for it.
    executing: Mapping[Any, float]  # the run's own tasks, and the seconds that each has taken


class Watchdog:
    """Watches a client's workers in a `with` block. If it closes the client, `error` says why."""

    def __init__(
        self,
        client: Client,
        warn: Callable[[str], None],
        no_worker_seconds: float,
        task_hours: float,
        *,
        may_restart: bool,
    ) -> None:
        self.error: WorkerError | None = None
        self._client, self._warn, self._may_restart = client, warn, may_restart
        # Closing the client would stop its event loop, and strand a call that is on its way there.
        self._loop_runner = LoopRunner(client.loop)
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._no_worker_seconds, self._task_hours = no_worker_seconds, task_hours
        self._stuck_seconds = SIZES.worker_stuck_seconds
        self._done = threading.Event()
        # When each condition was first seen, in this poll and in the last.
        self._since: dict[Hashable, float] = {}
        self._earlier: dict[Hashable, float] = {}
        self._restarted: dict[Hashable, float] = {}

    def __enter__(self) -> Self:
        self._loop_runner.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self.error:
            self._thread.join()  # which is closing the client
        self._loop_runner.stop()

    def _watch(self) -> None:
        while not self._done.wait(SIZES.watchdog_poll_seconds):
            try:
                self._poll()
            except WorkerError as error:
                self.error = error
                return self._wake_the_run()
            except Exception:  # A lost connection, which the run finds out for itself.
                continue
        return None

    def _wake_the_run(self) -> None:
        """Closing the client cancels its futures, but not those that are submitted meanwhile."""
        with suppress(Exception):
            self._client.close()
        with suppress(RuntimeError):  # The run has ended, and the loop with it.
            for future in list(self._client.futures.values()):
                self._loop_runner.loop.add_callback(future.cancel)

    def _poll(self) -> None:
        self._earlier, self._since = self._since, {}
        workers, lacks_gpu = self._ask_scheduler()
        if workers and lacks_gpu and self._seconds_since("no GPU") > self._no_worker_seconds:
            raise WorkerError(
                "The cluster has lost all its GPU workers, and got no new one within "
                f"{format_time(self._no_worker_seconds)}. Start one, or give --device cpu."
            )
        if not workers and self._seconds_since("no worker") > self._no_worker_seconds:
            address = self._client.scheduler.address
            raise WorkerError(
                f"The scheduler at {address} has lost all its workers or never had any, and got no "
                f"worker within {format_time(self._no_worker_seconds)}. Check its cluster, or "
                f"start some with: dask worker {address} --nworkers CORES --nthreads 1"
            )
        answering = [it for it in workers if it.silent_seconds < ANSWER_SECONDS]
        full = [
            it
            for it in answering
            if it.blocks_run or 0 < RELEASE_SHARE * it.memory_limit < it.memory
        ]
        self._ask_workers(release_memory, full)
        slow = [
            it
            for it in answering
            if max(it.executing.values(), default=0) > SIZES.watchdog_poll_seconds
        ]
        clocks = self._ask_workers(_cpu_seconds_of_tasks, slow)
        for worker in workers:
            self._check(worker, clocks.get(worker.address, {}))

    def _check(self, worker: WorkerStatus, clocks: Mapping[Any, float]) -> None:
        limit = format_time(self._stuck_seconds)
        longer = "If it may take so long, raise Dask's setting distributed.scheduler.worker-ttl."
        # On a user's cluster, a worker may be spilling the user's own data, which takes longer.
        patience = SIZES.worker_paused_seconds if self._may_restart else self._stuck_seconds
        if worker.blocks_run and self._seconds_since(worker.address) > patience:
            cause = (
                f"is paused, because its memory stays at {format_bytes(worker.memory)} of its "
                f"limit of {format_bytes(worker.memory_limit)}"
            )
            return self._restart(worker, worker.name, cause, "Give the workers more memory.")
        # Dask itself removes a silent worker that is not restarted, and the run goes on.
        if self._may_restart and worker.has_nanny and worker.silent_seconds > self._stuck_seconds:
            cause = f"is stuck: it has not answered for {limit}"
            return self._restart(worker, next(iter(worker.executing), worker.name), cause, longer)
        for key, seconds in worker.executing.items():
            if seconds > 3600 * self._task_hours:
                raise WorkerError(
                    f"The task {key_split(key)} is stuck: the worker {worker.address} has been at "
                    f"it for {format_time(seconds)}. If it needs longer, raise max_stalled_hours."
                )
            if key in clocks and self._seconds_since((key, clocks[key])) > self._stuck_seconds:
                cause = f"is stuck: its task {key_split(key)} has used no CPU time for {limit}"
                remedy = f"Check the storage or service that it waits for. {longer}"
                return self._restart(worker, key, cause, remedy)
        return None

    def _seconds_since(self, condition: Hashable) -> float:
        """Note that a condition holds, and return for how long it has held in every poll."""
        now = time.monotonic()
        self._since[condition] = self._earlier.get(condition, now)
        return now - self._since[condition]

    def _restart(self, worker: WorkerStatus, culprit: Hashable, cause: str, remedy: str) -> None:
        problem, now = f"The worker {worker.address} {cause}", time.monotonic()
        if not self._may_restart:
            raise WorkerError(f"{problem}. A run restarts no worker of your client. {remedy}")
        if not worker.has_nanny:
            raise WorkerError(f"{problem}, and it has no nanny to restart it. {remedy}")
        if culprit in self._restarted and now - self._restarted[culprit] < RESTART_SECONDS:
            raise WorkerError(f"{problem}. A restart did not help. {remedy}")
        self._restarted[culprit] = now
        self._warn(f"{problem}. Restarting it.")
        # Dask's own restart waits for the worker's task to end, and for the new worker to start.
        self._ask_workers(_kill_worker, [worker], nanny=True)

    def _ask_scheduler(self) -> tuple[list[WorkerStatus], bool]:
        client, timeout = self._client, self._stuck_seconds
        try:
            ttl, workers, lacks_gpu = client.sync(
                client.run_on_scheduler, _statuses, client.id, callback_timeout=timeout
            )
        except TimeoutError:
            raise WorkerError(
                f"The Dask scheduler at {client.scheduler.address} is stuck: it has not answered "
                f"for {format_time(timeout)}. Restart it, and run again."
            ) from None
        self._stuck_seconds = ttl or SIZES.worker_stuck_seconds
        return list(workers), lacks_gpu

    def _ask_workers(
        self, function: Callable[..., Any], workers: list[WorkerStatus], nanny: bool = False
    ) -> Any:
        """The results by address. A timeout is no error: heartbeats and CPU clocks show a hang."""
        client, addresses = self._client, [it.address for it in workers]
        options = {"workers": addresses, "on_error": "ignore", "callback_timeout": ANSWER_SECONDS}
        with suppress(TimeoutError):
            return client.sync(client.run, function, nanny=nanny, **options) if workers else {}
        return {}


def release_memory() -> None:
    """Return freed memory to the system. Arrow and glibc keep hundreds of megabytes for reuse."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    with suppress(AttributeError, OSError, TypeError):  # Other C libraries lack the function.
        ctypes.CDLL(None).malloc_trim(0)


def _kill_worker(dask_worker: Nanny) -> None:
    """Runs on the nanny, which then starts another."""
    if dask_worker.pid:
        psutil.Process(dask_worker.pid).kill()


def _cpu_seconds_of_tasks(dask_worker: Worker) -> dict[Any, float]:
    """The clock of each task's thread. It stands still only while the task is blocked."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return {}
    with dask_worker.active_threads_lock:
        threads = dask_worker.active_threads.items()
        return {key: time.clock_gettime(time.pthread_getcpuclockid(it)) for it, key in threads}


def _statuses(
    client: str, dask_scheduler: Scheduler
) -> tuple[float | None, list[WorkerStatus], bool]:
    """Also return whether tasks of the run wait for a resource that no worker has."""

    def is_own(task: Any) -> bool:
        """Other people's tasks on a shared cluster are no reason to restart a worker."""
        while task.waiters and not task.who_wants:
            task = next(iter(task.waiters))
        return any(it.client_key == client for it in task.who_wants or ())

    statuses = [
        WorkerStatus(
            address=worker.address,
            name=str(worker.name if worker.name != worker.address else worker.nanny),
            has_nanny=bool(worker.nanny),
            memory=worker.memory.process,
            memory_limit=worker.memory_limit or 0,
            silent_seconds=time.time() - worker.last_seen,
            blocks_run=worker.status == Status.paused
            and not worker.executing
            and (not dask_scheduler.running or any(map(is_own, worker.processing))),
            executing={it.key: seconds for it, seconds in worker.executing.items() if is_own(it)},
        )
        for worker in dask_scheduler.workers.values()
    ]
    lacks_gpu = any(it.resource_restrictions and is_own(it) for it in dask_scheduler.unrunnable)
    return dask_scheduler.worker_ttl, statuses, lacks_gpu
