"""`unsupervised forget`."""

import json
from dataclasses import asdict

import click

import unsupervised_core as uc
from unsupervised_flows.options import json_option


@click.command()
@click.argument("store")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@json_option
def forget(store: str, ids: tuple[str, ...], as_json: bool) -> None:
    """Erase items for good, from every run and from people's work.

    Later runs reject their rows. Put -- before an id that starts with a dash.
    """
    from unsupervised_flows.summary import inert

    erased = uc.forget(store, ids)
    if as_json:
        click.echo(json.dumps(asdict(erased), indent=2))
    else:
        click.echo("\n".join(map(inert, erased.describe().splitlines())))
