"""Run a stage's tasks on the workers, and count them off."""

from collections.abc import Sequence
from typing import Any

import dask
from dask.delayed import Delayed
from distributed import Client, as_completed

from unsupervised_core.types import Progress


def compute(
    tasks: Sequence[Delayed],
    sizes: Sequence[int],
    progress: Progress,
    step: str,
    unit: str = "rows",
) -> list[Any]:
    """Return each task's result, which is small. A finished task adds its size to the progress."""
    try:
        client = Client.current(allow_global=False)
    except ValueError:  # A small store's labels need no workers.
        return list(dask.compute(*tasks))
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
