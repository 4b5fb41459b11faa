"""Reach the workers of a job: those of a user's client or scheduler, or a local cluster.

A run always has a client of its own, even where the user gives one. Closing that client releases
all of the run's tasks and results, and leaves the user's client as it was.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import dask
from dask.utils import key_split
from distributed import Client, KilledWorker, Security
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from unsupervised_core.engine.cluster.local_process import LocalCluster, cluster_size
from unsupervised_core.engine.cluster.watchdog import Watchdog
from unsupervised_core.errors import UnsupervisedError, WorkerError
from unsupervised_core.job import Job
from unsupervised_core.sizes import SIZES

if TYPE_CHECKING:
    from unsupervised_core.engine.shuffle import FileStore

LOCAL_NO_WORKER_SECONDS = 60  # A local cluster replaces a worker within seconds.
# Graphs carry centroids, samples and batches of queries, whose size is bounded but can exceed the
# 10 MB at which Dask advises loading data otherwise.
_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1GB"}
_LOG = logging.getLogger(__name__)


def start_local_cluster(job: Job, *, locked: bool = True) -> LocalCluster:
    """Start a cluster in the background. Only this process has the TLS key of a `locked` one."""
    cluster_size(job.workers, job.memory_limit)  # to raise its errors in this process
    return LocalCluster(job, locked=locked)


@contextmanager
def connect(
    cluster: LocalCluster | Client | str,
    warn: Callable[[str], None] = _LOG.warning,
    task_hours: float = Job.model_fields["max_stalled_hours"].default,
) -> Iterator[Client]:
    """Make the cluster the one that Dask computes on, watch it, and explain its failures."""
    given, (address, keys) = not isinstance(cluster, LocalCluster), _address_and_keys(cluster)
    lost = WorkerError(
        f"The connection to the Dask scheduler at {address} was lost. Run again: "
        "finished segments are reused."
    )
    try:
        client = Client(address, security=keys, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        if not given:
            raise lost from None
        raise WorkerError(
            f"No Dask scheduler answers at {address}: {error}. Check --scheduler."
        ) from None
    no_worker_seconds = SIZES.no_worker_seconds if given else LOCAL_NO_WORKER_SECONDS
    # The workers of a user's client may hold data that cannot be computed again.
    may_restart = not isinstance(cluster, Client)
    watchdog = Watchdog(client, warn, no_worker_seconds, task_hours, may_restart=may_restart)
    with dask.config.set(_SETTINGS), _quiet_cancellation(), client, client.as_current(), watchdog:
        stream = client.scheduler_comm
        try:
            if given:
                # An adaptive cluster grows only for a task, and keeps a worker that has a result.
                _held = client.submit(bool, pure=False)
                if not client.nthreads():
                    warn(f"Waiting up to {no_worker_seconds / 60:.3g} minutes for a Dask worker.")
            client.wait_for_workers(1)  # or until the watchdog gives up
            _check_versions(client)
            yield client
        except Exception as error:
            if watchdog.error:
                raise watchdog.error from None
            if isinstance(error, KilledWorker):
                raise WorkerError(_why_workers_died(client, error)) from None
            if isinstance(error, UnsupervisedError):
                raise
            if isinstance(error, FutureCancelledError) and error.reason == "lost dependencies":
                raise WorkerError(
                    f"The scheduler at {address} lacks the data of a persisted Dask input. Give "
                    "the client that holds it as `client`, or an input that is not persisted."
                ) from None
            # Without its scheduler, a client raises errors of many types.
            if isinstance(error, CommClosedError | FutureCancelledError) or stream.closed():
                raise lost from None
            raise


@contextmanager
def _quiet_cancellation() -> Iterator[None]:
    """Closing a client cancels its attempt to reconnect, which Dask logs with a traceback."""

    def is_logged(record: logging.LogRecord) -> bool:
        return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)

    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_logged)
    try:
        yield
    finally:
        logger.removeFilter(is_logged)


def _address_and_keys(cluster: LocalCluster | Client | str) -> tuple[str, Security | None]:
    if isinstance(cluster, str):
        return cluster, None
    address = cluster.scheduler.address if isinstance(cluster, Client) else cluster.address
    return address, cluster.security


def check_store_is_shared(
    client: Client, files: "FileStore", lease: str, check_lease: Callable[[], None]
) -> None:
    """Fail unless every worker sees the run's lease file. `check_lease` raises if it is gone."""
    if not all(_run_on_workers(client, files.exists, lease).values()):
        check_lease()
        raise WorkerError(
            f"A worker cannot see the store {files.root}. Put the input and the "
            "store where all workers reach them, in a shared folder or on S3, or ask for local "
            "ones with --workers."
        )


def _why_workers_died(client: Client, error: KilledWorker) -> str:
    stopped = {event["worker"] for _, event in client.get_events("worker-restart-memory")}
    died = f"Workers kept dying in the task {key_split(error.task)}"
    if error.last_worker.address in stopped:
        return (
            f"{died}, because it took them past their memory limit. Give each more with "
            "--memory-limit, or use fewer --workers."
        )
    return (
        f"{died}, within their memory limit. They were evicted or killed from outside, as the "
        "system does when the machine's memory runs out, or a library crashed. See their logs, "
        "and run again: finished segments are reused."
    )


def _run_on_workers(
    client: Client, function: Callable[..., Any], *arguments: Any
) -> dict[str, Any]:
    """Each worker's result. One that dies meanwhile has none, and is no reason to fail."""
    answers = client.run(function, *arguments, on_error="return")
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise answer
    return {worker: it for worker, it in answers.items() if not isinstance(it, OSError)}


def _check_versions(client: Client) -> None:
    def installed() -> str | None:  # Pickled by value, so it runs where the package is missing.
        from importlib import metadata

        return next((it.version for it in metadata.distributions(name="unsupervised")), None)

    own = version("unsupervised")
    versions = {f"worker {at}": it for at, it in _run_on_workers(client, installed).items()}
    for who, found in (versions | {"scheduler": client.run_on_scheduler(installed)}).items():
        if found != own:
            has = f"has unsupervised {found}" if found else "lacks the package unsupervised"
            raise WorkerError(f"The {who} {has}. Install version {own} on it.")
