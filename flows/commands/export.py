"""`unsupervised export`."""

import click

import unsupervised_core as uc
from unsupervised_flows.options import run_option


@click.command()
@click.argument("store")
@click.argument("table")
@click.option("--to", required=True, metavar="FILE", help="A .parquet, .csv, .jsonl or .xlsx file.")
@run_option
@click.option("--with-input", is_flag=True, help="Add each item's own columns, label and split.")
def export(store: str, table: str, to: str, run_id: str | None, with_input: bool) -> None:
    """Write one of a store's tables as a single file."""
    from unsupervised_core.report.wording import counted
    from unsupervised_flows.summary import inert

    def say(note: str) -> None:
        click.echo(inert(note), err=True)

    rows = uc.open(store, run_id).export(table, to, with_input=with_input, say=say)
    click.echo(inert(f"Wrote {counted(rows, 'row')} to {to}."))
