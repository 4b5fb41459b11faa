"""Where the tasks of a command other than `run` are computed: on threads, or on workers."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import dask.threaded
from threadpoolctl import threadpool_limits

from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.job import Job

# Up to so many items and values in their vectors, threads finish before workers would have started.
_THREADED_ITEMS, _THREADED_VALUES = 50_000, 32 << 20


def is_small(items: int, dims: int) -> bool:
    return items <= _THREADED_ITEMS and items * dims <= _THREADED_VALUES


@contextmanager
def workers_for(
    store: str,
    workers: int | None,
    memory_limit: str | None,
    scheduler: str | None,
    *,
    is_light: bool,
) -> Iterator[Any]:
    """Give the cluster's client, or None if the work `is_light` and nobody asks for workers."""
    options: dict[str, Any] = {"workers": workers, "memory_limit": memory_limit}
    job = Job(inputs=store, out=store, scheduler=scheduler, **options)
    if is_light and (workers, memory_limit, scheduler) == (None, None, None):
        with dask.config.set(scheduler=_on_threads), threadpool_limits(1):  # as on a worker
            yield None
        return
    from unsupervised_core.engine.cluster.connection import connect, start_local_cluster

    with ExitStack() as stack:
        cluster = job.scheduler or stack.enter_context(start_local_cluster(job))
        yield stack.enter_context(connect(cluster))


def _on_threads(graph: Any, keys: Any, **options: Any) -> Any:
    """Dask's own pool runs on after an error, and would write to a folder that is being removed."""
    with ThreadPoolExecutor(thread_count()) as pool:
        return dask.threaded.get(graph, keys, pool=pool, **options)


def check_workers_see(client: Any, files: Any, path: str, check: Callable[[], None]) -> None:
    """`check_store_is_shared`, unless the tasks run on threads, which need not import it."""
    if client:
        from unsupervised_core.engine.cluster.connection import check_store_is_shared

        check_store_is_shared(client, files, path, check)
