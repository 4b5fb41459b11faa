"""Take the command line's run through the Prefect flow."""

from collections.abc import Callable
from contextlib import ExitStack

from prefect.settings import get_current_settings

from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.pipeline import Run
from unsupervised_core.results import Results
from unsupervised_flows.server import embedded_server, is_configured


def run_as_flow(run: Run, say: Callable[[str], None]) -> Results:
    with ExitStack() as stack:
        if is_configured():
            _check_server()  # The job is checked within the flow, so that a bad night shows there.
        else:
            _ = run.plan  # A mistake should not have to wait for a server.
            say("Starting an embedded Prefect server.")
            stack.enter_context(embedded_server())
        from unsupervised_flows.flow import organise, terminal_run

        stack.callback(terminal_run.reset, terminal_run.set(run))
        return organise(run.job)


def _check_server() -> None:
    from prefect.client.orchestration import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)  # Unlike the health check, this needs the password.
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UnsupervisedError(
            f"The Prefect server at {get_current_settings().api.url} cannot be used: {cause}. "
            "Check PREFECT_API_URL and its credentials, or pass --no-prefect."
        ) from None
