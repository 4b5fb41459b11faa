import click


@click.command()
def pick() -> None:
    raise NotImplementedError
