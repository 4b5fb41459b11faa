"""Work on a store's current run, with workers, beside whatever else writes to it."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import dask
import dask.threaded
from distributed import Client
from threadpoolctl import threadpool_limits

from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.cluster.connection import check_reach, connect, start_local_cluster
from unsupervised_core.errors import ConflictError, StoreError
from unsupervised_core.forgetting.command import finish
from unsupervised_core.job import Job
from unsupervised_core.labels.context import Desk
from unsupervised_core.store.commits import check_unmoved, commit_work, current, read_manifest
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.work import Work
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Progress, no_progress

Outcome = TypeVar("Outcome")

# Up to here, threads finish before worker processes would have started.
THREADED_ITEMS = 50_000
THREADED_NUMBERS = 32 << 20
# Then runs commit faster than the step ends, and it would be repeated for ever.
MOST_RUNS = 5


@dataclass(frozen=True)
class Workers:
    """Where the tasks run. The fields mean what a job's do."""

    workers: int | None = None
    memory_limit: str | None = None
    scheduler: str | None = None


def sit(
    store: str | os.PathLike[str],
    step: Callable[[Desk, Work], tuple[Work, Outcome]],
    workers: Workers,
    progress: Progress = no_progress,
) -> Outcome:
    """Take a step, and commit the work if it has changed.

    If a run or another person commits first, the step is taken again on top of theirs.
    """
    files = Files.at(store)
    runs = {run := current(files).run}
    with _tasks_on(workers, files, read_manifest(files, run)) as client:
        while len(runs) <= MOST_RUNS:
            with suppress(ConflictError):
                return _attempt(files, step, client, progress)
            runs.add(current(files).run)
    raise ConflictError(
        f"{MOST_RUNS} runs committed to {files.root} while this command was working, so it saved "
        "nothing. Pause the schedule, and give the command again."
    )


def _attempt(
    files: Files,
    step: Callable[[Desk, Work], tuple[Work, Outcome]],
    client: Client | None,
    progress: Progress,
) -> Outcome:
    finish(files)  # a `forget` that was killed, or that stopped the last attempt
    seen, space = current(files), Workspace.begin(files)
    committed: bool | None = False
    try:
        with space.heartbeat():
            if client:
                check_reach(client, space)
            work, outcome = step(Desk(space, read_manifest(files, seen.run), progress), seen.work)
            if work != seen.work:
                space.seal(seen.run)
                committed = None  # A write may arrive although it fails.
                commit_work(files, seen, work)
                committed = True
        return outcome
    except ConflictError:
        committed = False
        raise
    except Exception:
        if committed is not None:  # A newer run and its prune may have cleared files away.
            check_unmoved(files, seen.run)
            space.check_alive()
        raise
    finally:
        if committed is not None:
            with suppress(StoreError, OSError):  # Leftovers are harmless, and not the news.
                space.end_work(committed=committed)


@contextmanager
def _tasks_on(workers: Workers, files: Files, manifest: Manifest) -> Iterator[Client | None]:
    job = Job(inputs=files.root, out=files.root, **vars(workers))
    items = manifest.counts.items
    is_small = items <= THREADED_ITEMS and items * manifest.features.dims <= THREADED_NUMBERS
    with ExitStack() as stack:
        if is_small and workers == Workers():
            stack.enter_context(dask.config.set(scheduler=_on_threads))
            stack.enter_context(threadpool_limits(1))  # as on a worker
            yield None
        else:
            cluster = job.scheduler or stack.enter_context(start_local_cluster(job))
            yield stack.enter_context(connect(cluster))


def _on_threads(graph: Any, keys: Any, **options: Any) -> Any:
    """Dask's own pool runs on after an error, and would write to a folder that is cleared away."""
    with ThreadPoolExecutor(thread_count()) as pool:
        return dask.threaded.get(graph, keys, pool=pool, **options)
