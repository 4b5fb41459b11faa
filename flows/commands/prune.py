"""`unsupervised prune`."""

import json
from dataclasses import asdict

import click

from unsupervised_flows.options import json_option


@click.command()
@click.argument("store")
@click.option("--keep", type=int, required=True, metavar="N", help="The newest runs to keep.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@json_option
def prune(store: str, keep: int, dry_run: bool, as_json: bool) -> None:
    """Free old runs, unused segments and what killed runs left."""
    from unsupervised_core.store import prune as pruning
    from unsupervised_core.store.files import Files

    pruned = pruning.prune(Files.at(store), keep, dry_run=dry_run)
    if as_json:
        click.echo(json.dumps(asdict(pruned) | {"dry_run": dry_run}, indent=2))
    else:
        click.echo(pruned.describe(dry_run=dry_run))
