"""TEMPORARY: use engine.tasks.Executor."""

from typing import Any

from unsupervised_core.engine.tasks import Executor
from unsupervised_core.types import Progress, no_progress


class Crew(Executor):  # TEMPORARY
    def __init__(self, scheduler: Any = None, progress: Progress = no_progress) -> None:
        super().__init__(progress, scheduler)

    def run(self, tasks: Any, step: str, unit: str = "shards") -> list[Any]:
        return self.persist(tasks, step, unit=unit)

    def leave(self, task: Any) -> Any:
        return self.persist([task])[0]

    def fetch(self, results: Any) -> list[Any]:
        return self.compute(results)

    def finish(self, tasks: Any, sizes: Any, step: str, unit: str, *, gather: bool) -> list[Any]:
        return self._run(tasks, step, sizes, unit, gather=gather)


def compute(tasks: Any, sizes: Any, progress: Progress, step: str, unit: str = "rows") -> list[Any]:
    return Executor(progress).compute(tasks, step, sizes, unit)
