"""The commands that write tables, or decide their rows: `export`, `sample` and `leave-out`."""

from functools import partial
from typing import Any

import click

import unsupervised_core as uc
from unsupervised_core.wording import counted
from unsupervised_flows.options import (
    TABLE_FILE,
    run_option,
    where_option,
    worker_options,
)
from unsupervised_flows.output import echo


@click.command()
@click.argument("store")
@click.argument("table")
@click.option(
    "--to", required=True, metavar="FILE", help=f"{TABLE_FILE}, or a layout's new folder."
)
@run_option
@click.option("--with-input", is_flag=True, help="Add each item's own columns, label and split.")
@where_option
@click.option(
    "--min-confidence", type=float, metavar="P", help="Leave out less confident predictions."
)
@click.option("--keep-duplicates", is_flag=True, help="Keep copies in a training table.")
@click.option(
    "--layout",
    type=click.Choice(["table", "imagefolder"]),
    default="table",
    help="imagefolder copies the images to train from into split/label/ below --to.",
)
def export(store: str, table: str, to: str, run_id: str | None, **options: Any) -> None:
    """Write one of a store's tables, such as items or clusters, as a single file."""
    rows = uc.open(store, run_id).export(table, to, say=partial(echo, err=True), **options)
    echo(f"Wrote {counted(rows, 'row' if options['layout'] == 'table' else 'image')} to {to}.")


@click.command()
@click.argument("store")
@click.option("--size", type=int, required=True, metavar="N", help="The number of items to draw.")
@click.option("--to", required=True, metavar="FILE", help=f"{TABLE_FILE}.")
@click.option(
    "--by",
    default="cluster",
    show_default=True,
    metavar="cluster|theme|label|COLUMN",
    help="The groups to draw evenly from. An SQL expression will do too, and null makes one group.",
)
@where_option
@click.option("--seed", type=int, default=0, show_default=True, help="The seed of the draw.")
@run_option
@worker_options
def sample(store: str, size: int, to: str, run_id: str | None, **options: Any) -> None:
    """Draw items evenly over groups, diverse within each and free of copies.

    The file has each item's id, cluster, theme and input columns. It shows what the data holds, so
    rare and odd items are commoner in it than in the store.
    """
    from unsupervised_flows.terminal import ProgressBars

    notes: list[str] = []
    with ProgressBars() as progress:
        rows = uc.open(store, run_id).sample(
            size, to, progress=progress, say=notes.append, **options
        )
    for note in notes:
        echo(note, err=True)
    echo(f"Wrote {counted(rows, 'row')} to {to}.")


@click.command("leave-out")
@click.argument("store")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--restore", is_flag=True, help="Take the mark away instead.")
def leave_out(store: str, ids: tuple[str, ...], restore: bool) -> None:
    """Keep items out of every training table. They stay in the store."""
    marked = uc.leave_out(store, ids, restore=restore)
    echo(f"Training tables now leave out {counted(marked, 'marked item')}.")
