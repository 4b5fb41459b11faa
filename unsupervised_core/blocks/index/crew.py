"""Run one step of the index as a set of Dask tasks, and leave the results where they were made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed

from unsupervised_core.blocks.tasks import share
from unsupervised_core.types import Progress, no_progress


@dataclass(frozen=True)
class Crew:
    scheduler: str | None = None  # None for Dask's current one
    progress: Progress = no_progress

    def run(self, tasks: Sequence[Delayed], step: str, unit: str = "shards") -> list[Any]:
        """Finish the tasks. A result is its value or, on a cluster, a Delayed for the value."""
        self.progress(step, 0, len(tasks), unit)
        client = getattr(get_scheduler(scheduler=self.scheduler), "__self__", None)
        if hasattr(client, "persist"):
            return self._run_on_cluster(client, tasks, step, unit)
        waiting = {task.key for task in tasks}

        def count(key: Any, *_: Any) -> None:
            if key in waiting:
                waiting.remove(key)
                self.progress(step, len(tasks) - len(waiting), len(tasks), unit)

        callbacks = [(None, None, None, count, None)]
        return list(dask.compute(*tasks, scheduler=self.scheduler, callbacks=callbacks))

    def leave(self, task: Delayed) -> Any:
        """Like `run`, for one task that is not worth reporting."""
        return Crew(self.scheduler).run([task], "")[0]

    def fetch(self, results: Sequence[Any]) -> list[Any]:
        """Bring results, or those of tasks, to this process."""
        if not any(isinstance(result, Delayed) for result in results):
            return list(results)
        return list(dask.compute(*map(share, results), scheduler=self.scheduler))

    def _run_on_cluster(
        self, client: Any, tasks: Sequence[Delayed], step: str, unit: str
    ) -> list[Delayed]:
        from distributed import as_completed, futures_of

        results = client.persist(list(tasks))
        for done, future in enumerate(as_completed(futures_of(results), client.loop), 1):
            if future.status != "finished":
                future.result()
            self.progress(step, done, len(tasks), unit)
        return list(results)
