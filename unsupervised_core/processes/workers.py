"""Reach the workers of a job: those of its scheduler, or a local cluster of its own."""

import json
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes
from distributed import Client, KilledWorker, Security
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from distributed.system import MEMORY_LIMIT

from unsupervised_core.errors import InputError, UnsupervisedError, WorkerError
from unsupervised_core.job import Job
from unsupervised_core.processes.tether import Tethered
from unsupervised_core.store.workspace import Workspace

# A worker holds the libraries, a model and a few chunks. Dask pauses it at 80% of its limit.
LEAST_MEMORY = 768 << 20
AMPLE_MEMORY = 1536 << 20
WAIT_SECONDS = 120  # for a given scheduler's first worker
DESERTED_SECONDS = 600  # for a new one when all are gone, which may take a new machine
LOOK_SECONDS = 10.0
# The libraries read these once, when they load.
WORKER_ENV = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    # With Dask's own setting, each freed array goes back to the system, and the next faults in.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class LocalCluster(Tethered):
    """Only this process has the key to a locked one. Its properties wait until it has started."""

    def __init__(self, workers: int, memory_limit: int, locked: bool) -> None:
        self._spill = tempfile.mkdtemp(prefix="unsupervised-")
        arguments = str(workers), str(memory_limit), self._spill, *["open"] * (not locked)
        module = f"{__package__}.local_cluster"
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
    """Start it in the background."""
    try:
        limit = parse_bytes(job.memory_limit) if job.memory_limit else None
    except ValueError:
        raise InputError(
            f"--memory-limit cannot be {job.memory_limit!r}. Give a size such as 4GiB."
        ) from None
    workers = job.workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // max(limit or 0, AMPLE_MEMORY)))
    each = MEMORY_LIMIT // workers if limit is None else limit
    if each < LEAST_MEMORY:
        raise InputError(
            f"A worker needs {format_bytes(LEAST_MEMORY)}, and would have {format_bytes(each)}. "
            + ("Lower --workers." if limit is None else "Raise --memory-limit.")
        )
    return LocalCluster(workers, each, locked)


@contextmanager
def connect(cluster: LocalCluster | str) -> Iterator[Client]:
    """Make the cluster the one that Dask computes on, and explain its failures."""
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
    with client, client.as_current(), dask.config.set(scheduler=client), _watch(client) as deserted:
        stream = client.scheduler_comm
        try:
            _check_workers(client, address)
            yield client
        except KilledWorker as error:
            raise WorkerError(
                f"Workers kept dying in the task {error.task}, most likely for lack of memory. "
                "Give each more with --memory-limit, or use fewer --workers."
            ) from None
        except UnsupervisedError:
            raise
        except Exception as error:
            if deserted.is_set():
                raise WorkerError(
                    f"The scheduler at {address} has lost all its workers, and got no new one "
                    f"within {DESERTED_SECONDS // 60} minutes. Start some, and run again."
                ) from None
            # Without its scheduler, a client raises errors of many types.
            if isinstance(error, CommClosedError | FutureCancelledError) or stream.closed():
                raise lost from None
            raise


def check_reach(client: Client, space: Workspace) -> None:
    if not all(_ask_each(client, space.files.exists, space.sign).values()):
        space.check_alive()
        raise WorkerError(
            f"A worker cannot see the store {space.files.root}. Put the input and the "
            "store where all workers reach them: a shared folder, or S3."
        )


@contextmanager
def _watch(client: Client) -> Iterator[threading.Event]:
    """Close a client whose workers are gone for good. Its tasks would wait for ever."""
    done, deserted = threading.Event(), threading.Event()

    def watch() -> None:
        seen = time.monotonic()
        with suppress(Exception):  # The scheduler is gone, which the run finds out for itself.
            while not done.wait(LOOK_SECONDS):
                if client.nthreads():
                    seen = time.monotonic()
                elif time.monotonic() - seen > DESERTED_SECONDS:
                    deserted.set()
                    client.close()

    threading.Thread(target=watch, name="workers", daemon=True).start()
    try:
        yield deserted
    finally:
        done.set()


def _ask_each(client: Client, question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Each worker's answer. One that dies meanwhile has none, and is no reason to fail."""
    answers = client.run(question, *arguments, on_error="return")
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise answer
    return {worker: it for worker, it in answers.items() if not isinstance(it, OSError)}


def _check_workers(client: Client, address: str) -> None:
    def installed() -> str | None:  # Defined here, it travels whole to a worker that lacks us.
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
    versions = {f"worker {worker}": found for worker, found in _ask_each(client, installed).items()}
    for who, found in (versions | {"scheduler": client.run_on_scheduler(installed)}).items():
        if found != own:
            has = f"has unsupervised {found}" if found else "lacks the package unsupervised"
            raise WorkerError(f"The {who} {has}. Install version {own} on it.")
