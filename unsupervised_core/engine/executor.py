"""Run one step as a set of Dask tasks, and count them off."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed

from unsupervised_core.engine.tasks import share
from unsupervised_core.types import Progress, no_progress


@dataclass(frozen=True)
class Crew:
    scheduler: str | None = None  # None for Dask's current one
    progress: Progress = no_progress

    def run(self, tasks: Sequence[Delayed], step: str, unit: str = "shards") -> list[Any]:
        """Finish the tasks. A result is its value or, on a cluster, a Delayed for the value."""
        return self.finish(tasks, [1] * len(tasks), step, unit, gather=False)

    def leave(self, task: Delayed) -> Any:
        """Like `run`, for one task that is not worth reporting."""
        return Crew(self.scheduler).run([task], "")[0]

    def fetch(self, results: Sequence[Any]) -> list[Any]:
        """Bring results, or those of tasks, to this process."""
        if not any(isinstance(result, Delayed) for result in results):
            return list(results)
        return list(dask.compute(*map(share, results), scheduler=self.scheduler))

    def finish(
        self, tasks: Sequence[Delayed], sizes: Sequence[int], step: str, unit: str, *, gather: bool
    ) -> list[Any]:
        """A finished task adds its size to the progress."""
        if not tasks:  # A cluster's client refuses to persist nothing.
            return []
        waiting: Counter[Any] = Counter()
        for task, size in zip(tasks, sizes, strict=True):
            waiting[task.key] += size
        done, total = 0, waiting.total()

        def count(key: Any, *_: Any) -> None:
            nonlocal done
            if key in waiting:
                done += waiting.pop(key)
                self.progress(step, done, total, unit)

        self.progress(step, done, total, unit)
        client: Any = getattr(get_scheduler(scheduler=self.scheduler), "__self__", None)
        if not hasattr(client, "persist"):
            callbacks = [(None, None, None, count, None)]
            return list(dask.compute(*tasks, scheduler=self.scheduler, callbacks=callbacks))

        from distributed import as_completed, futures_of

        results = client.persist(list(tasks))
        futures = {future.key: future for future in futures_of(results)}
        for future in as_completed(futures.values(), client.loop):
            if future.status != "finished":
                future.result()  # raises at once, while other tasks are still waiting
            count(future.key)
        return list(client.gather([futures[it.key] for it in results]) if gather else results)


def compute(
    tasks: Sequence[Delayed],
    sizes: Sequence[int],
    progress: Progress,
    step: str,
    unit: str = "rows",
) -> list[Any]:
    """Return each task's result, which is small."""
    return Crew(progress=progress).finish(tasks, sizes, step, unit, gather=True)
