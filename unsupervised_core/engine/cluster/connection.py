"""Reach the workers of a job: those of its scheduler, or a local cluster of its own."""

import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes, key_split, parse_bytes
from distributed import Client, KilledWorker, Security
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from distributed.system import MEMORY_LIMIT

from unsupervised_core.engine.cluster.child_process import ChildProcess
from unsupervised_core.engine.cluster.watchdog import Watchdog
from unsupervised_core.errors import InputError, UnsupervisedError, WorkerError
from unsupervised_core.job import Job
from unsupervised_core.sizes import SIZES

if TYPE_CHECKING:
    from unsupervised_core.engine.shuffle import FileStore

# A worker holds the libraries, a model and a few chunks.
MIN_MEMORY = 768 << 20
AMPLE_MEMORY = 1536 << 20  # By default there are no more workers than can have this much.
WAIT_SECONDS = 120  # for a given scheduler's first worker
LOCAL_NO_WORKER_SECONDS = 60  # A local cluster replaces a worker within seconds.
_LOG = logging.getLogger(__name__)
# The libraries read these once, when they load.
WORKER_ENV = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    # With Dask's own setting, each freed array goes back to the system, and the next faults in.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class LocalCluster(ChildProcess):
    """A Dask cluster in a child process. Its properties wait until it has started."""

    def __init__(self, workers: int, memory_limit: int, locked: bool) -> None:
        self._spill = tempfile.mkdtemp(prefix="unsupervised-")
        arguments = str(workers), str(memory_limit), self._spill, *["open"] * (not locked)
        module = f"{__package__}.local_process"
        super().__init__("The local Dask cluster", module, *arguments, env=WORKER_ENV)

    @property
    def address(self) -> str:
        return str(json.loads(self.announced)[0])

    @property
    def security(self) -> Security | None:
        if not (credentials := json.loads(self.announced)[1:]):
            return None
        certificate, key = credentials
        return Security(
            require_encryption=True,
            tls_ca_file=certificate,
            tls_client_cert=certificate,
            tls_client_key=key,
        )

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        shutil.rmtree(self._spill, ignore_errors=True)  # if the child was killed


def start_local_cluster(job: Job, *, locked: bool = True) -> LocalCluster:
    """Start a cluster in the background. Only this process has the TLS key of a `locked` one."""
    try:
        limit = parse_bytes(job.memory_limit) if job.memory_limit else None
    except ValueError:
        raise InputError(
            f"--memory-limit cannot be {job.memory_limit!r}. Give a size such as 4GiB."
        ) from None
    affordable = MEMORY_LIMIT // max(limit or 0, AMPLE_MEMORY)
    workers = job.workers or max(1, min(CPU_COUNT, affordable))
    each = MEMORY_LIMIT // workers if limit is None else limit
    if each < MIN_MEMORY:
        raise InputError(
            f"A worker needs {format_bytes(MIN_MEMORY)}, and would have {format_bytes(each)}. "
            + ("Lower --workers." if limit is None else "Raise --memory-limit.")
        )
    return LocalCluster(workers, each, locked)


@contextmanager
def connect(
    cluster: LocalCluster | str,
    warn: Callable[[str], None] = _LOG.warning,
    task_hours: float = Job.model_fields["max_stalled_hours"].default,
) -> Iterator[Client]:
    """Make the cluster the one that Dask computes on, watch it, and explain its failures."""
    given = isinstance(cluster, str)
    address, keys = (
        (cluster, None) if isinstance(cluster, str) else (cluster.address, cluster.security)
    )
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
    watchdog = Watchdog(client, warn, no_worker_seconds, task_hours)
    # By name, since a nanny in this process must pickle the configuration to restart its worker.
    with client, client.as_current(), dask.config.set(scheduler="distributed"), watchdog:
        stream = client.scheduler_comm
        try:
            _check_workers(client, address)
            yield client
        except Exception as error:
            if watchdog.error:
                raise watchdog.error from None
            if isinstance(error, KilledWorker):
                raise WorkerError(_why_workers_died(client, error)) from None
            if isinstance(error, UnsupervisedError):
                raise
            # Without its scheduler, a client raises errors of many types.
            if isinstance(error, CommClosedError | FutureCancelledError) or stream.closed():
                raise lost from None
            raise


def check_store_is_shared(
    client: Client, files: "FileStore", lease: str, check_lease: Callable[[], None]
) -> None:
    """Fail unless every worker sees the run's lease file. `check_lease` raises if it is gone."""
    if not all(_run_on_workers(client, files.exists, lease).values()):
        check_lease()
        raise WorkerError(
            f"A worker cannot see the store {files.root}. Put the input and the "
            "store where all workers reach them: a shared folder, or S3."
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


def _check_workers(client: Client, address: str) -> None:
    def installed() -> str | None:  # Pickled by value, so it runs where the package is missing.
        from importlib import metadata

        return next((it.version for it in metadata.distributions(name="unsupervised")), None)

    try:
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
    except TimeoutError:
        raise WorkerError(
            f"The scheduler at {address} has had no worker for {WAIT_SECONDS} seconds. "
            f"Start one with: dask worker {address} --nworkers CORES --nthreads 1"
        ) from None
    own = version("unsupervised")
    versions = {f"worker {at}": it for at, it in _run_on_workers(client, installed).items()}
    for who, found in (versions | {"scheduler": client.run_on_scheduler(installed)}).items():
        if found != own:
            has = f"has unsupervised {found}" if found else "lacks the package unsupervised"
            raise WorkerError(f"The {who} {has}. Install version {own} on it.")
