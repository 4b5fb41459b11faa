"""Reach the workers of a job: those of its scheduler, or a local cluster of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes
from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from distributed.system import MEMORY_LIMIT

from unsupervised_core.errors import InputError, WorkerError
from unsupervised_core.job import Job
from unsupervised_core.processes.tether import Tethered

# A worker holds the libraries, a model and a few chunks. Dask pauses it at 80% of its limit.
LEAST_MEMORY = 768 << 20
AMPLE_MEMORY = 1536 << 20
WAIT_SECONDS = 120  # for a given scheduler's first worker
# The libraries read these once, when they load.
WORKER_ENV = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    # With Dask's own setting, each freed array goes back to the system, and the next faults in.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


def start_local_cluster(job: Job) -> Tethered:
    """Start it in the background; `address` waits for it."""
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
    module = f"{__package__}.local_cluster"
    return Tethered("The local Dask cluster", module, str(workers), str(each), env=WORKER_ENV)


@contextmanager
def connect(address: str) -> Iterator[Client]:
    """Make the cluster the one that Dask computes on, and explain its failures."""
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise WorkerError(
            f"No Dask scheduler answers at {address}: {error}. Check --scheduler."
        ) from None
    with client, client.as_current(), dask.config.set(scheduler=client):
        try:
            _check_workers(client, address)
            yield client
        except KilledWorker as error:
            raise WorkerError(
                f"Workers kept dying in the task {error.task}, most likely for lack of memory. "
                "Give each more with --memory-limit, or use fewer --workers."
            ) from None
        except (CommClosedError, FutureCancelledError):
            raise WorkerError(
                f"The connection to the Dask scheduler at {address} was lost. Run again: "
                "finished segments are reused."
            ) from None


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
    versions = {f"worker {worker}": found for worker, found in client.run(installed).items()}
    for who, found in (versions | {"scheduler": client.run_on_scheduler(installed)}).items():
        if found != own:
            has = f"has unsupervised {found}" if found else "lacks the package unsupervised"
            raise WorkerError(f"The {who} {has}. Install version {own} on it.")
