"""`unsupervised schedule`."""

import click


@click.command()
def schedule() -> None:
    """Run a job file on its cron, as a Prefect deployment."""
    raise NotImplementedError
