"""Where tasks are computed: on the user's cluster, on a local one, or on threads."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dask
import dask.threaded
from threadpoolctl import threadpool_limits

from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.errors import InputError
from unsupervised_core.job import Job

if TYPE_CHECKING:
    from distributed import Client

# Up to so many items and values in their vectors, threads finish before workers would have started.
_THREADED_ITEMS, _THREADED_VALUES = 50_000, 32 << 20


def is_small(items: int, dims: int) -> bool:
    return items <= _THREADED_ITEMS and items * dims <= _THREADED_VALUES


@dataclass(frozen=True)
class Workers:
    """The arguments by which the caller of a command chooses its workers."""

    count: int | None = None
    memory_limit: str | None = None
    scheduler: str | None = None
    client: "Client | None" = None


def users_client(job: Job, client: "Client | None") -> "Client | None":
    """The given client, or else the active one, unless the job chooses its own workers."""
    distributed = sys.modules.get("distributed")  # slow to import, and without it there is none
    if client is None:
        with suppress(ValueError):  # No client is active.
            if distributed and not job.chooses_workers:
                active = distributed.Client.current()
                return active if active.status == "running" and not active.asynchronous else None
        return None
    if not (distributed and isinstance(client, distributed.Client)):
        raise InputError(
            f"`client` cannot be of the type {type(client).__name__}. Give a distributed.Client, "
            "such as cluster.get_client(), or give an address as `scheduler`."
        )
    if client.status != "running" or client.asynchronous:
        state = "asynchronous" if client.status == "running" else client.status
        raise InputError(f"The Dask client is {state}. Give one that is connected and blocking.")
    return client


@contextmanager
def workers_for(workers: Workers, *, is_light: bool) -> Iterator[Any]:
    """Give the cluster's client, or None if the work `is_light` and nobody asks for workers."""
    size: dict[str, Any] = {"workers": workers.count, "memory_limit": workers.memory_limit}
    job = Job(inputs="-", out="-", scheduler=workers.scheduler, device="cpu", **size)
    given = users_client(job, workers.client) or job.scheduler
    if is_light and not (given or job.chooses_workers):
        with dask.config.set(scheduler=_on_threads), threadpool_limits(1):  # as on a worker
            yield None
        return
    from unsupervised_core.engine.cluster.connection import connect, start_local_cluster

    with ExitStack() as stack:
        yield stack.enter_context(connect(given or stack.enter_context(start_local_cluster(job))))


def _on_threads(graph: Any, keys: Any, **options: Any) -> Any:
    """Dask's own pool runs on after an error, and would write to a folder that is being removed."""
    with ThreadPoolExecutor(thread_count()) as pool:
        return dask.threaded.get(graph, keys, pool=pool, **options)


def check_workers_see(client: Any, files: Any, path: str, check: Callable[[], None]) -> None:
    """`check_store_is_shared`, unless the tasks run on threads, which need not import it."""
    if client:
        from unsupervised_core.engine.cluster.connection import check_store_is_shared

        check_store_is_shared(client, files, path, check)
