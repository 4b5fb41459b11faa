"""Take the command line's run through the Prefect flow."""

from collections.abc import Callable
from contextlib import ExitStack

from unsupervised_core.pipeline import Run
from unsupervised_core.results import Results
from unsupervised_flows.server import check_server, embedded_server, is_configured


def run_as_flow(run: Run, say: Callable[[str], None]) -> Results:
    with ExitStack() as stack:
        if is_configured():
            # The job is checked within the flow, so that a bad night shows there.
            check_server("pass --no-prefect")
        else:
            _ = run.plan  # A mistake should not have to wait for a server.
            say("Starting an embedded Prefect server.")
            stack.enter_context(embedded_server())
        from unsupervised_flows.flow import organise, terminal_run

        stack.callback(terminal_run.reset, terminal_run.set(run))
        return organise(run.job)
