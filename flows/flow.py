"""The Prefect flow `organise`, which runs each stage of the pipeline as a Prefect task.

Prefect stores parameters, logs and errors on its server, so all three are redacted here.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from prefect import Flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.states import State

from unsupervised_core.context import Context, Plan, RunState, Stage
from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.pipeline.plan import describe
from unsupervised_core.pipeline.redaction import WITHHELD, redacted
from unsupervised_core.pipeline.results import Results
from unsupervised_core.pipeline.run import Run
from unsupervised_core.pipeline.webhook import to_stderr
from unsupervised_core.sources.columns.cells import listed
from unsupervised_core.store.history import message_of, without_url_secrets
from unsupervised_core.types import Progress
from unsupervised_core.wording import counted
from unsupervised_flows.artifacts import ProgressArtifacts, publish_summary
from unsupervised_flows.output import printable
from unsupervised_flows.server import embedded_server, is_configured

Result = TypeVar("Result")
SHOWN_INPUTS = 20
# These override the user's Prefect defaults. A stage can be repeated, but transient faults are
# retried within it, and a second attempt at a bad input would only fail again.
NO_RETRY: dict[str, Any] = {"retries": 0, "persist_result": False}

# The run that the command line has prepared, which reports to its terminal or schedule. It cannot
# be a parameter of the flow, since those are sent to the server.
terminal_run: ContextVar[Run | None] = ContextVar("terminal_run", default=None)


class _FlowWithServer(Flow[..., Results]):
    """A flow that starts a server of its own when it is called with none configured."""

    def __call__(self, job: Any, **options: Any) -> Any:  # type: ignore[override]
        if isinstance(job, Mapping):  # Prefect would record it as it is, with its secrets.
            job = Job(**job)
        if not isinstance(job, Job | PrefectFuture | State):
            raise InputError(
                f"`job` of organise() cannot be of the type {type(job).__name__}. Give a uc.Job."
            )
        with nullcontext() if is_configured() else embedded_server():
            return super().__call__(job, **options)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Shorten the inputs: the server takes 512 kB, and a shell's glob can exceed that."""
        if isinstance(job := parameters.get("job"), Job):
            shown, more = job.recorded(), len(job.inputs) - SHOWN_INPUTS
            shown["inputs"][SHOWN_INPUTS:] = [f"and {more:,} more"] * (more > 0)
            return {"job": shown}
        return super().serialize_parameters(parameters)


def _flow(function: Callable[..., Results]) -> Flow[..., Results]:
    return _FlowWithServer(function, name=function.__name__, **NO_RETRY)


@_flow
def organise(job: Job) -> Results:
    """Read, embed, cluster and index a job's input, and commit the tables to its store.

    This is the Prefect flow that `unsupervised run` calls. Inside another flow it is a subflow.
    If no Prefect server is configured, it starts a private one for the run.

    Args:
        job: The inputs and settings.

    Returns:
        The committed run.

    Raises:
        UnsupervisedError: The run failed. Unless the job has `share_items`, quoted cells and ids
            are removed from the message, since Prefect records it. The whole one goes to stderr.
    """
    prepared = terminal_run.get()
    try:
        with prepared or Run(job) as run:
            for line in _log_lines(_as_task("plan", job, lambda: run.plan)):
                get_run_logger().info("%s", printable(line))
            results = run.execute(partial(_stage_as_task, ProgressArtifacts(run.progress)))
    except Exception as error:
        # Prefect records whatever leaves a flow, and so would a flow that has called this one.
        safe_error = redacted(error, job)
        if not prepared and WITHHELD in str(safe_error):
            to_stderr(printable(message_of(error)))
    else:
        _publish(results, job)
        return results
    raise safe_error  # Raised here, it has no context, which Prefect would pickle along with it.


def _publish(results: Results, job: Job) -> None:
    try:
        publish_summary(results, share_items=job.share_items)
    except Exception as error:  # The run is committed, and must not be reported as failed.
        get_run_logger().warning("The summary artifact was not saved: %s", redacted(error, job))


def _log_lines(plan: Plan) -> list[str]:
    """The notes on the input may quote its cells, so by default only the columns are named."""
    if plan.job.share_items:
        return list(map(without_url_secrets, describe(plan)))
    features, files = plan.features, counted(len(plan.dataset.partitions), "file")
    columns = listed([it.name for it in features.layout.columns])
    encoder = without_url_secrets(features.encoder.description)
    return [
        f"Input: {files}, with {columns}." if columns else f"Input: {files}.",
        f"Features: {encoder}; {features.metric} distance.",
        *([f"Building on run {plan.previous.run}."] if plan.previous else []),
    ]


def _stage_as_task(progress: Progress, stage: Stage, context: Context, state: RunState) -> RunState:
    work = partial(stage, replace(context, progress=progress), state)
    return _as_task(stage.__name__, context.plan.job, work)


def _as_task(name: str, job: Job, work: Callable[[], Result]) -> Result:
    """Prefect sees a failure redacted. The caller gets it whole, for the store and the terminal."""
    failures: list[Exception] = []

    # No arguments: Prefect would walk through every file and segment that they list.
    def run() -> Result:
        try:
            return work()
        except Exception as error:
            failures.append(error)
        raise redacted(failures[0], job)

    run.__qualname__ = name  # Prefect tells tasks apart by it
    try:
        return task(name=name, task_run_name=name, cache_policy=NO_CACHE, **NO_RETRY)(run)()
    except Exception:
        if not failures:
            raise
    raise failures[0]
