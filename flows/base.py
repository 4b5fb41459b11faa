"""What the flows share. Prefect stores parameters, logs and errors, so all three are redacted."""

import traceback
from collections.abc import Callable
from contextlib import nullcontext
from typing import Annotated, Any, ParamSpec, Self, TypeVar

from distributed import Client
from prefect import Flow, task
from prefect.cache_policies import NO_CACHE
from pydantic.json_schema import SkipJsonSchema

from unsupervised_core.job import Job
from unsupervised_core.pipeline.redaction import WITHHELD, redacted, to_stderr
from unsupervised_core.retries import is_transient
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.streams import OutageError
from unsupervised_core.store.history import message_of
from unsupervised_core.urls import without_secrets
from unsupervised_flows.deployments import deployment_options
from unsupervised_flows.output import printable
from unsupervised_flows.server import embedded_server, is_configured

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
# A caller in the same process can give one, but a deployment cannot.
ClientParameter = Annotated[Client | None, SkipJsonSchema()]

SHOWN_INPUTS = 20
# These override the user's Prefect defaults. The tasks retry what is worth it.
NO_RETRY: dict[str, Any] = {"retries": 0, "persist_result": False}


class RedactingFlow(Flow[Parameters, Result]):
    """A flow that sends the server no secret, and starts a server if none is configured."""

    @classmethod
    def of(cls, function: Callable[Parameters, Result]) -> Self:
        return cls(function, name=function.__name__, **NO_RETRY)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with nullcontext() if is_configured() else embedded_server():
            return super().__call__(*arguments, **options)

    def with_options(self, **options: Any) -> Any:
        copy = super().with_options(**options)
        copy.__class__ = type(self)  # Prefect makes a plain flow, which would redact nothing.
        return copy

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        shown = {name: _shown(name, it) for name, it in parameters.items() if name != "client"}
        return super().serialize_parameters(shown)

    def to_deployment(self, *arguments: Any, **options: Any) -> Any:
        return super().to_deployment(*arguments, **deployment_options(options))

    async def ato_deployment(self, *arguments: Any, **options: Any) -> Any:
        return await super().ato_deployment(*arguments, **deployment_options(options))


def _shown(name: str, value: Any) -> Any:
    if isinstance(value, Job):  # The server takes 512 kB, and a shell's glob can exceed that.
        shown, more = value.recorded(), len(value.inputs) - SHOWN_INPUTS
        shown["inputs"][SHOWN_INPUTS:] = [f"and {more:,} more"] * (more > 0)
        return shown
    if name in ("where", "classes"):  # They quote cells and labels.
        return "…" if value else None
    return without_secrets(value) if isinstance(value, str) else value


def with_errors_redacted(
    work: Callable[[], Result], *, share_items: bool = False, is_shown: bool = False
) -> Result:
    """For a flow's body. The whole error goes to stderr, unless it `is_shown` elsewhere."""
    try:
        return work()
    except Exception as error:
        # Prefect records whatever leaves a flow, and so would a flow that has called this one.
        safe_error = redacted(error, share_items=share_items)
        if not is_shown and WITHHELD in str(safe_error):
            to_stderr(printable(message_of(error)))
    raise safe_error  # Raised here, it has no context, which Prefect would pickle along with it.


def as_task(
    name: str,
    work: Callable[[], Result],
    *,
    share_items: bool = False,
    warn: Callable[[str], None] = to_stderr,
) -> Result:
    """Do the work as a Prefect task, which is retried after an outage of storage or the network.

    Prefect sees a failure redacted. The caller gets it whole, for the store and the terminal.
    """
    delays = list(SIZES.stage_retry_seconds)
    failures: list[Exception] = []

    # No arguments: Prefect would walk through every file and segment that they list.
    def run() -> Result:
        try:
            return work()
        except Exception as error:
            failures.append(error)
        raise redacted(failures[-1], share_items=share_items)

    def will_retry(*_: Any, **__: Any) -> bool:
        error = failures[-1]
        if not (isinstance(error, OutageError) or is_transient(error)):
            return False
        # The frames hold the attempt's Dask tasks, which would go on beside the next attempt's.
        traceback.clear_frames(error.__traceback__)
        again = f"Trying {name} again in {delays[len(failures) - 1]:g} seconds."
        warn(f"{printable(message_of(error))} {again}")
        return True

    run.__qualname__ = name  # Prefect tells tasks apart by it
    try:
        return task(
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=len(delays),
            retry_delay_seconds=delays,
            retry_condition_fn=will_retry,
        )(run)()
    except Exception:
        if not failures:
            raise
    raise failures[-1]
