"""Run a stage's tasks on the workers, and count them off."""

from collections.abc import Callable, Sequence
from typing import Any

from dask.delayed import Delayed, delayed
from distributed import Client, as_completed

from unsupervised_core.types import Progress

FAN_IN = 8


def compute(
    tasks: Sequence[Delayed],
    sizes: Sequence[int],
    progress: Progress,
    step: str,
    unit: str = "rows",
) -> list[Any]:
    """Return each task's result, which is small. A finished task adds its size to the progress."""
    client = Client.current()
    futures = client.compute(list(tasks))
    size_of = {future.key: size for future, size in zip(futures, sizes, strict=True)}
    done, total = 0, sum(sizes)
    progress(step, done, total, unit)
    for future in as_completed(futures):
        if future.status != "finished":
            future.result()  # raises at once, while other tasks are still waiting
        done += size_of[future.key]
        progress(step, done, total, unit)
    return list(client.gather(futures))


def call(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """Make a task. Records go as they are: Dask would otherwise take each one apart."""
    return delayed(function)(
        *(a if isinstance(a, Delayed) else delayed(a, traverse=False) for a in arguments)
    )


def fold(merge: Callable[..., Any], tasks: Sequence[Delayed]) -> Delayed:
    """Merge results a few at a time, in a tree that their number alone shapes."""
    while len(tasks) > 1:
        tasks = [call(merge, *tasks[at : at + FAN_IN]) for at in range(0, len(tasks), FAN_IN)]
    return tasks[0]
