"""`unsupervised name`."""

import click


@click.command()
def name() -> None:
    """Give a cluster a name that stays with its id."""
    raise NotImplementedError
