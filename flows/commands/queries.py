"""The commands that compare new items with stored ones: `search` and `assign`."""

from typing import Any

import click

import unsupervised_core as uc
from unsupervised_core.wording import counted
from unsupervised_flows.options import (
    TABLE_FILE,
    given,
    json_option,
    reading_options,
    run_option,
    setting_options,
    worker_options,
)
from unsupervised_flows.output import echo, echo_json


@click.command()
@click.argument("store")
@click.option("--text", help="Find the items nearest to this text; with siglip, the images.")
@click.option("--image", metavar="FILE", help="Find the items nearest to this image.")
@click.option("--id", metavar="ID", help="Find the other items nearest to this stored item.")
@click.option("--input", metavar="FILE", help="Search for each item of this file or folder.")
@click.option("--top", type=int, default=10, show_default=True, help="The hits for each query.")
@run_option
@json_option
@reading_options
def search(store: str, run_id: str | None, as_json: bool, **query: Any) -> None:
    """Find the stored items nearest to a query.

    A hit has an `id`, `distance`, `cluster` and `preview`. With --input, to which --encoding and
    the flags after it apply, it also has `query_source` and `query_row`.
    """
    hits = uc.open(store, run_id).search(**given(query))
    if as_json:
        echo_json(hits.to_pylist())
    else:
        from unsupervised_flows.terminal import show_hits

        show_hits(hits)


@click.command()
@click.argument("store")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--to", required=True, metavar="FILE", help=f"{TABLE_FILE}.")
@run_option
@json_option
@setting_options("id_column", "text_column", "image_column", "vector_column", "query")
@reading_options
@worker_options
def assign(
    store: str, inputs: tuple[str, ...], to: str, run_id: str | None, as_json: bool, **options: Any
) -> None:
    """Give new items a cluster, a label and any stored duplicate.

    The store stays as it is. INPUT is anything that `run` reads, by default with the store's
    columns. The file has a row for each of its rows, with the columns of `Results.assign`.
    """
    from unsupervised_flows.terminal import ProgressBars

    with ProgressBars() as progress:
        done = uc.open(store, run_id).assign_to(to, inputs, progress=progress, **given(options))
    if as_json:
        echo_json(done)
        return
    echo(
        f"Wrote {counted(done.rows, 'row')} to {to}: {done.novel:,} novel, "
        f"{done.near_duplicates:,} with a near duplicate in the store, of which "
        f"{done.duplicates:,} with a copy."
    )
    if done.rejected:
        echo(f"{done.rejected:,} got no cluster; the column rejected says why.", err=True)
