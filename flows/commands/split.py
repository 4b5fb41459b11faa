import click


@click.command()
def split() -> None:
    raise NotImplementedError
