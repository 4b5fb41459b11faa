"""Build Dask graphs out of plain function calls, and run them with progress reports."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.utils import funcname

from unsupervised_core.types import Progress, no_progress

_GROUP_SIZE = 16  # Reading a column or two of one file takes only a few milliseconds.


def call(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """Make a task. Unlike `dask.delayed`, it does not take dataclasses and lists apart."""
    key = f"{funcname(function)}-{uuid4().hex}"
    nodes = [TaskRef(it.key) if isinstance(it, Delayed) else DataNode(None, it) for it in arguments]
    needed: list[Any] = [it for it in arguments if isinstance(it, Delayed)]
    layer: Any = {key: Task(key, function, *nodes)}
    return Delayed(key, HighLevelGraph.from_collections(key, layer, needed))


def share(value: Any) -> Delayed:
    """Make a value one node of the graph, so that it is sent once however many tasks use it."""
    return value if isinstance(value, Delayed) else delayed(value, traverse=False)


def grouped_tasks(
    function: Callable[[Any], Any], items: Sequence[Any], combine: Callable[[Any], Any] = list
) -> list[Delayed]:
    """Tasks that each call a quick function on several items, and combine the results."""
    shared = share(function), share(combine)
    groups = (items[at : at + _GROUP_SIZE] for at in range(0, len(items), _GROUP_SIZE))
    return [call(_map, *shared, group) for group in groups]


def map_grouped(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The function's result for each item, from few tasks."""
    return [it for results in Executor().compute(grouped_tasks(function, items)) for it in results]


def _map(
    function: Callable[[Any], Any], combine: Callable[[Any], Any], items: Sequence[Any]
) -> Any:
    return combine([function(it) for it in items])


def tree_reduce(combine: Callable[..., Any], tasks: Sequence[Delayed], fan_in: int = 8) -> Delayed:
    """Call `combine(*results)` on `fan_in` neighbouring results at a time, until one is left.

    The tree's shape depends on the number of tasks alone, so floating-point sums come out the same
    on any number of workers. A single task is returned as it is.
    """
    while len(tasks) > 1:
        tasks = [call(combine, *tasks[at : at + fan_in]) for at in range(0, len(tasks), fan_in)]
    return tasks[0]


@dataclass(frozen=True)
class Executor:
    """Runs tasks on a cluster or in this process, and waits for them.

    If a `step` is named, each finished task is reported to `progress`. It counts as its entry in
    `sizes`, or else as one `unit`.
    """

    progress: Progress = no_progress
    scheduler: Any = None  # as `dask.compute` takes it, such as "sync"; None for the current one

    @property
    def _get(self) -> Any:
        """Given a scheduler's name, Dask would import `distributed`, which is slow."""
        return dask.get if self.scheduler == "sync" else self.scheduler

    def compute(
        self,
        tasks: Sequence[Any],
        step: str = "",
        sizes: Sequence[int] | None = None,
        unit: str = "rows",
    ) -> list[Any]:
        """Return the results of tasks, or of `persist`, to this process. They must be small."""
        if step:
            return self.persist(tasks, step, sizes, unit, gather=True)
        if not any(isinstance(task, Delayed) for task in tasks):
            return list(tasks)
        return list(dask.compute(*map(share, tasks), scheduler=self._get))

    def persist(
        self,
        tasks: Sequence[Delayed],
        step: str = "",
        sizes: Sequence[int] | None = None,
        unit: str = "rows",
        *,
        gather: bool = False,
    ) -> list[Any]:
        """Leave the results on the workers, and return a handle for each to pass to later tasks.

        A handle is a Delayed on a cluster. Otherwise, or with `gather`, it is the result itself.
        """
        if not tasks:  # A cluster's client refuses to persist nothing.
            return []
        waiting: Counter[Any] = Counter()
        for task, size in zip(tasks, sizes or [1] * len(tasks), strict=True):
            waiting[task.key] += size
        done, total = 0, waiting.total()
        progress = self.progress if step else no_progress

        def report(key: Any, *_: Any) -> None:
            nonlocal done
            if key in waiting:
                done += waiting.pop(key)
                progress(step, done, total, unit)

        progress(step, done, total, unit)
        client: Any = getattr(get_scheduler(scheduler=self._get), "__self__", None)
        if not hasattr(client, "persist"):
            callbacks = [(None, None, None, report, None)]  # the fourth is called after each task
            return list(dask.compute(*tasks, scheduler=self._get, callbacks=callbacks))

        from distributed import as_completed, futures_of

        results = client.persist(list(tasks))
        futures = {future.key: future for future in futures_of(results)}
        for future in as_completed(futures.values(), client.loop):
            if future.status != "finished":
                future.result()  # raises at once, while other tasks are still waiting
            report(future.key)
        return list(client.gather([futures[it.key] for it in results]) if gather else results)
