"""`unsupervised search`."""

import json
from typing import Any

import click

import unsupervised_core as uc
from unsupervised_flows.options import given, json_option, reading_options, run_option


@click.command()
@click.argument("store")
@click.option("--text", help="Find items like this text.")
@click.option("--image", metavar="FILE", help="Find items like this image.")
@click.option("--id", metavar="ID", help="Find other items like this stored one.")
@click.option("--input", metavar="FILE", help="Find items like each one in this file.")
@click.option("--top", type=int, default=10, show_default=True, help="Items for each query.")
@run_option
@json_option
@reading_options
def search(store: str, run_id: str | None, as_json: bool, **query: Any) -> None:
    """Find the stored items nearest to a query."""
    hits = uc.open(store, run_id).search(**given(query))
    if as_json:
        click.echo(json.dumps(hits.to_pylist(), indent=2))
    else:
        from unsupervised_flows.terminal import show_hits

        show_hits(hits)
