"""The Prefect flow `organise`, which runs each stage of the pipeline as a Prefect task."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from prefect import get_run_logger
from prefect.futures import PrefectFuture
from prefect.states import State

from unsupervised_core.context import Context, Plan, RunState, Stage
from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.pipeline.plan import describe
from unsupervised_core.pipeline.redaction import redacted
from unsupervised_core.pipeline.results import Results
from unsupervised_core.pipeline.run import Run
from unsupervised_core.sources.columns.cells import listed
from unsupervised_core.store.history import without_url_secrets
from unsupervised_core.wording import counted
from unsupervised_flows.artifacts import ProgressArtifacts, publish_summary
from unsupervised_flows.base import ClientParameter, RedactingFlow, as_task, with_errors_redacted
from unsupervised_flows.deployments import check_outlasts_run
from unsupervised_flows.output import printable

# The run that the command line has prepared, which reports to its terminal or schedule. It cannot
# be a parameter of the flow, since those are sent to the server.
terminal_run: ContextVar[Run | None] = ContextVar("terminal_run", default=None)


class _JobFlow(RedactingFlow[..., Results]):
    def __call__(self, job: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(job, Mapping):  # Prefect would record it as it is, with its secrets.
            job = Job(**job)
        if not isinstance(job, Job | PrefectFuture | State):
            raise InputError(
                f"`job` of organise() cannot be of the type {type(job).__name__}. Give a uc.Job."
            )
        return super().__call__(job, *arguments, **options)


@_JobFlow.of
def organise(job: Job, client: ClientParameter = None) -> Results:
    """Read, embed, cluster and index a job's input, and commit the tables to its store.

    This is the Prefect flow that `unsupervised run` calls. Inside another flow it is a subflow.
    If no Prefect server is configured, it starts a private one for the run.

    Args:
        job: The inputs and settings.
        client: As in `uc.run`.

    Returns:
        The committed run.

    Raises:
        UnsupervisedError: The run failed. Unless the job has `share_items`, quoted cells and ids
            are removed from the message, since Prefect records it. The whole one goes to stderr.
    """
    prepared = terminal_run.get()
    results = with_errors_redacted(
        lambda: _execute(prepared or Run(job, client=client)),
        share_items=job.share_items,
        is_shown=bool(prepared),
    )
    try:
        publish_summary(results, share_items=job.share_items)
    except Exception as error:  # The run is committed, and must not be reported as failed.
        safe_error = redacted(error, share_items=job.share_items)
        get_run_logger().warning("The summary artifact was not saved: %s", safe_error)
    return results


def _execute(run: Run) -> Results:
    call = partial(as_task, share_items=run.job.share_items, warn=run.warn)
    progress = ProgressArtifacts(run.progress)

    def call_stage(stage: Stage, context: Context, state: RunState) -> RunState:
        return call(stage.__name__, partial(stage, replace(context, progress=progress), state))

    with run:
        check_outlasts_run(run.job.out)
        for line in _log_lines(call("plan", lambda: run.plan)):
            get_run_logger().info("%s", printable(line))
        return run.execute(call_stage)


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
