import click


@click.command("import")
def import_labels() -> None:
    raise NotImplementedError
