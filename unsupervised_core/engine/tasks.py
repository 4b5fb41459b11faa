"""Build graphs of plain function calls."""

from collections.abc import Callable, Sequence
from typing import Any

from dask.delayed import Delayed, delayed

FAN_IN = 8  # results that one task merges


def call(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """Make a task. Dask would otherwise take each record among the arguments apart."""
    return delayed(function)(*map(share, arguments))


def share(value: Any) -> Delayed:
    """A value as one node of a graph, however many tasks use it."""
    return value if isinstance(value, Delayed) else delayed(value, traverse=False)


def merged(merge: Callable[..., Any], tasks: Sequence[Delayed], fan_in: int = FAN_IN) -> Delayed:
    """Merge results a few at a time, in a tree that their number alone shapes."""
    while len(tasks) > 1:
        tasks = [call(merge, *tasks[at : at + fan_in]) for at in range(0, len(tasks), fan_in)]
    return tasks[0]
