"""`unsupervised prune`."""

import click


@click.command()
def prune() -> None:
    """Free old runs and the segments that only they use."""
    raise NotImplementedError
