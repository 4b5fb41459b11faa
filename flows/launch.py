"""Execute the command line's run as the Prefect flow, whatever happens to the server."""

from collections.abc import Callable
from contextlib import ExitStack

from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.pipeline.results import Results
from unsupervised_core.pipeline.run import Run
from unsupervised_flows import server

RETRIES = 3  # over 14 seconds, in which a server can restart


def run_as_flow(run: Run, say: Callable[[str], None]) -> Results:
    with ExitStack() as stack:
        if server.is_configured():
            # The job is checked within the flow, so that Prefect shows a bad input as a failure.
            server.check_server("pass --no-prefect")
            stack.enter_context(server.limited_retries(RETRIES))
        else:
            _ = run.plan  # Report a mistake in the job before waiting for a server.
            say("Starting an embedded Prefect server.")
            stack.enter_context(server.embedded_server())
        from unsupervised_flows.flow import organise, terminal_run

        stack.callback(terminal_run.reset, terminal_run.set(run))
        try:
            return organise(run.job)
        except Exception as error:
            if run.error:  # The flow's own error is redacted, and the terminal shows it whole.
                raise run.error from run.error.__cause__
            if not any(cls.__module__.startswith("httpx") for cls in type(error).__mro__):
                raise  # Only an error of httpx, in whichever version Prefect uses, is an outage.
            outage = f"The Prefect server stopped answering: {server.first_line(error)}"
    # What counts is how the run ended, whether or not the server has heard of it.
    if run.results:
        say(f"{outage}. Its record of this run is incomplete.")
        return run.results
    raise UnsupervisedError(f"{outage}. Nothing was committed; run again.")
