"""The Prefect flow: one task a stage."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from prefect import Flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.job import Job
from unsupervised_core.pipeline import Run
from unsupervised_core.results import Results
from unsupervised_core.stages.context import Context, Draft, Stage
from unsupervised_core.stages.plan import describe
from unsupervised_core.store.history import message_of, scrubbed
from unsupervised_core.types import Progress
from unsupervised_flows.artifacts import ProgressArtifacts, publish_summary
from unsupervised_flows.server import embedded_server, is_configured
from unsupervised_flows.summary import inert

Result = TypeVar("Result")
SHOWN_INPUTS = 20
# Whatever defaults the user has given Prefect: a failed run has cleared its files away.
ONCE: dict[str, Any] = {"retries": 0, "persist_result": False}

# The command line's own run, which reports to its terminal or schedule. A flow's parameters go to
# the server, so it cannot be one of them.
terminal_run: ContextVar[Run | None] = ContextVar("terminal_run", default=None)


class _FlowWithServer(Flow[..., Results]):
    """A flow that starts a server of its own when it is called with none configured."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with nullcontext() if is_configured() else embedded_server():
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What the server shows of a job. It takes 512 kB, and a shell's glob can exceed that."""
        if isinstance(job := parameters.get("job"), Job):
            shown, more = job.recorded(), len(job.inputs) - SHOWN_INPUTS
            shown["inputs"][SHOWN_INPUTS:] = [f"and {more:,} more"] * (more > 0)
            return {"job": shown}
        return super().serialize_parameters(parameters)


def _flow(function: Callable[..., Results]) -> Flow[..., Results]:
    return _FlowWithServer(function, name=function.__name__, **ONCE)


@_flow
def organise(job: Job) -> Results:
    """Read, embed, cluster and index a job's input, and commit the tables to its store."""
    with _without_causes(), terminal_run.get() or Run(job) as run:
        for line in describe(_as_task("plan", lambda: run.plan)):
            get_run_logger().info("%s", inert(line))
        results = run.execute(partial(_stage_as_task, ProgressArtifacts(run.progress)))
    try:
        publish_summary(results)
    except Exception as error:  # The run is committed, and must not be reported as failed.
        get_run_logger().warning("The summary artifact was not saved: %s", message_of(error))
    return results


@contextmanager
def _without_causes() -> Iterator[None]:
    """Prefect logs an error with its causes. Ours names no secret, but a library's quotes URLs."""
    try:
        yield
    except UnsupervisedError as error:
        raise error from None
    except Exception as error:
        account = "".join(traceback.format_exception(error))
        if scrubbed(account) == account:
            raise
        raise RuntimeError(f"{message_of(error)}\n\n{scrubbed(account)}") from None


def _stage_as_task(progress: Progress, stage: Stage, context: Context, draft: Draft) -> Draft:
    return _as_task(stage.__name__, lambda: stage(replace(context, progress=progress), draft))


def _as_task(name: str, work: Callable[[], Result]) -> Result:
    # No arguments: Prefect would walk through every file and segment that they list.
    def run() -> Result:
        with _without_causes():
            return work()

    run.__qualname__ = name  # Prefect tells tasks apart by it
    as_task = task(name=name, task_run_name=name, cache_policy=NO_CACHE, **ONCE)
    return as_task(run)()
