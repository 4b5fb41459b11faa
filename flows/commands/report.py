"""`unsupervised report`."""

import click


@click.command()
def report() -> None:
    """Write or open a run's report."""
    raise NotImplementedError
