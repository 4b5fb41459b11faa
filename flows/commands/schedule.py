"""`unsupervised schedule`."""

import signal
from contextlib import suppress
from typing import Any

import click

from unsupervised_flows.options import given


@click.command()
@click.argument("job_file", metavar="JOB.toml")
@click.option("--cron", help='When to run; "0 2 * * *" is every night at 02:00.')
@click.option("--timezone", metavar="ZONE", help="The cron's time zone; by default this machine's.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler for the runs to use.")
@click.option("--name", help="The deployment's name; by default made from the file's place.")
def schedule(job_file: str, name: str | None, **flags: Any) -> None:
    """Run a job file on its cron, as a Prefect deployment.

    It uses the configured Prefect server, or starts a local one. A flag overrides the file.
    """
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGTERM))  # A background job ignores it.
    with suppress(KeyboardInterrupt):
        from unsupervised_flows.scheduling.order import Order
        from unsupervised_flows.scheduling.service import serve
        from unsupervised_flows.summary import inert

        serve(Order.of(job_file, name, given(flags)), lambda line: click.echo(inert(line)))
    click.echo("Stopped. A run that falls due before the next start is made up then.")
