"""The run that takes a job through its stages.

The stages take seconds to import, so that waits until the local cluster is starting.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from unsupervised_core.errors import InputError, StoreError, WorkerError
from unsupervised_core.job import Job
from unsupervised_core.processes.workers import connect, start_local_cluster
from unsupervised_core.results import Results
from unsupervised_core.stages.context import Context, Draft, Plan, Stage
from unsupervised_core.stages.plan import describe, make_plan
from unsupervised_core.store.commits import check_unmoved
from unsupervised_core.store.files import Files
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Progress, no_progress


def run(job: Job, progress: Progress = no_progress) -> Results:
    """Run a job's stages without Prefect, and return what it committed."""
    with Run(job, progress) as it:
        return it.execute()


def _directly(stage: Stage, context: Context, draft: Draft) -> Draft:
    return stage(context, draft)


class Run:
    """One execution of a job. Leaving its `with` block stops whatever it started."""

    def __init__(
        self, job: Job, progress: Progress = no_progress, say: Callable[[str], None] | None = None
    ) -> None:
        self.job = job
        self.progress = progress
        self._say = say
        self._started = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._started.close()

    @cached_property
    def plan(self) -> Plan:
        """Check the job, while a local cluster starts."""
        job = self.job
        self._local = (
            None if job.scheduler else self._started.enter_context(start_local_cluster(job))
        )
        plan = make_plan(job)
        if self._say:
            for line in describe(plan):
                self._say(line)
        return plan

    def execute(self, through: Callable[[Stage, Context, Draft], Draft] = _directly) -> Results:
        """Run every stage. `through` makes each call, so that an orchestrator can watch it."""
        plan = self.plan
        space = Workspace.begin(Files.at(self.job.out))
        context, draft = Context(plan, space, self.progress), Draft(plan.features)
        from unsupervised_core.stages.sequence import STAGES, stages_of

        usable, stages = True, stages_of(plan)
        try:
            with self._workers(space) if stages is STAGES else nullcontext():
                for stage in stages:
                    began = time.perf_counter()
                    draft = through(stage, context, draft)
                    took = round(time.perf_counter() - began, 3)
                    draft = replace(draft, seconds={**draft.seconds, stage.__name__: took})
        except InputError:
            usable = False
            raise
        except StoreError:
            # The winner of two runs clears the other's scratch files, so say what really happened.
            check_unmoved(space.files, plan.previous.run if plan.previous else None)
            raise
        finally:
            self._started.close()  # first, so that no task is still writing
            with suppress(StoreError, OSError):  # Leftovers are harmless, and not the news.
                space.end(keep_segments=usable)
        return Results(space.files, run=space.run)

    @contextmanager
    def _workers(self, space: Workspace) -> Iterator[None]:
        with connect(self._local.address if self._local else str(self.job.scheduler)) as client:
            if not all(client.run(space.files.exists, space.sign).values()):
                raise WorkerError(
                    f"A worker cannot see the store {space.files.root}. Put the input and the "
                    "store where all workers reach them: a shared folder, or S3."
                )
            yield
