"""The commands that read or maintain a committed store."""

from dataclasses import asdict
from functools import partial
from typing import Any

import click

import unsupervised_core as uc
from unsupervised_core.wording import counted
from unsupervised_flows.options import (
    given,
    json_option,
    reading_options,
    run_option,
    setting_options,
    worker_options,
)
from unsupervised_flows.output import echo, echo_json, open_in_browser

_FORMATS = "A .parquet, .csv, .jsonl or .xlsx file"
_where_option = click.option(
    "--where", metavar="SQL", help="Only rows that meet this condition, such as 'cluster = 3'."
)


@click.command()
@click.argument("store")
@click.option(
    "--history",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    metavar="N",
    help="The number of runs and failed attempts to list.",
)
@run_option
@json_option
def status(store: str, history: int, run_id: str | None, as_json: bool) -> None:
    """Check and describe a store's latest run, and list earlier ones.

    --json prints the keys of `Results.status`, and adds `history` and `age_seconds`, the age of
    the last good run.
    """
    from unsupervised_core.store import history as past

    results = uc.open(store, run_id)
    facts = results.status()  # This verifies the checksums, so call it for the terminal too.
    age = past.last_good_age(results.files)
    assert age is not None
    if as_json:
        seconds = round(age.total_seconds())
        echo_json(facts | {"age_seconds": seconds, "history": results.history(history)})
    else:
        from unsupervised_flows.terminal import show_history, show_summary

        show_summary(results, store)
        show_history(past.history(results.files, history), age)


@click.command()
@click.argument("store")
@click.option("--to", metavar="FILE.html", help="Write the page here instead of opening it.")
@run_option
def report(store: str, to: str | None, run_id: str | None) -> None:
    """Open a run's report, or write it as one HTML file.

    The page includes the names, labels, predictions and splits that came since the run.
    """
    from unsupervised_core.report.records import Page

    results = uc.open(store, run_id)
    if results.manifest.optional_section(Page) is None:
        echo("This run was made with --no-report, so its map is drawn now.", err=True)
    path = results.report(to)
    echo(str(path) if to is None else f"Wrote the report to {to}.")
    if to is None:
        open_in_browser(path.as_uri())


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
@click.option("--to", required=True, metavar="FILE", help=f"{_FORMATS}.")
@run_option
@json_option
@setting_options("id_column", "text_column", "image_column", "vector_column", "query")
@reading_options
@worker_options
def assign(
    store: str, inputs: tuple[str, ...], to: str, run_id: str | None, as_json: bool, **options: Any
) -> None:
    """Give new items a cluster, a label and any stored duplicate, and leave the store as it is.

    INPUT is anything that `run` reads, by default with the store's columns. The file has a row for
    each of its rows, with the columns of `Results.assign`.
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


@click.command()
@click.argument("store")
@click.argument("table")
@click.option("--to", required=True, metavar="FILE", help=f"{_FORMATS}, or a layout's new folder.")
@run_option
@click.option("--with-input", is_flag=True, help="Add each item's own columns, label and split.")
@_where_option
@click.option(
    "--min-confidence", type=float, metavar="P", help="Leave out less confident predictions."
)
@click.option("--keep-duplicates", is_flag=True, help="Keep copies in a table to train from.")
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
@click.option("--to", required=True, metavar="FILE", help=f"{_FORMATS}.")
@click.option(
    "--by",
    default="cluster",
    show_default=True,
    metavar="cluster|theme|label|COLUMN",
    help="The groups to draw evenly from. An SQL expression will do too, and null makes one group.",
)
@_where_option
@click.option("--seed", type=int, default=0, show_default=True, help="Another draws other items.")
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


@click.command(context_settings={"ignore_unknown_options": True})  # A name may begin with a dash.
@click.argument("store")
@click.argument("cluster", type=int)
@click.argument("new_name", metavar="NAME")
def name(store: str, cluster: int, new_name: str) -> None:
    """Give a cluster a name that stays with its id. "" restores the automatic name."""
    from unsupervised_core.clustering.names.rename import set_name
    from unsupervised_core.store.files import Files

    files = Files.at(store)
    for file in set_name(files, cluster, new_name).tables["clusters"]:
        for row in files.read_table(file, ["cluster", "name"]).to_pylist():
            if row["cluster"] == cluster:
                echo(f'Cluster {cluster} is now "{row["name"]}".')


@click.command()
@click.argument("store")
@click.option("--keep", type=int, required=True, metavar="N", help="Keep the newest N runs.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@json_option
def prune(store: str, keep: int, dry_run: bool, as_json: bool) -> None:
    """Remove old runs, unused segments and the leftovers of killed runs.

    It is safe beside a running job, and never removes labels, splits or names.
    """
    from unsupervised_core.store import prune as pruning
    from unsupervised_core.store.files import Files

    pruned = pruning.prune(Files.at(store), keep, dry_run=dry_run)
    if as_json:
        echo_json(asdict(pruned) | {"dry_run": dry_run})
    else:
        echo(*pruned.describe(dry_run=dry_run).splitlines())


@click.command()
@click.argument("store")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@json_option
def forget(store: str, ids: tuple[str, ...], as_json: bool) -> None:
    """Erase items for good, from every run and from labels and splits.

    Later runs reject their rows. Put -- before an id that starts with a dash.
    """
    erased = uc.forget(store, ids)
    if as_json:
        echo_json(erased)
    else:
        echo(*erased.describe().splitlines())


@click.command("leave-out")
@click.argument("store")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--restore", is_flag=True, help="Take the mark away instead.")
def leave_out(store: str, ids: tuple[str, ...], restore: bool) -> None:
    """Keep items out of every table to train from. They stay in the store."""
    marked = uc.leave_out(store, ids, restore=restore)
    echo(f"Tables to train from now leave out {counted(marked, 'marked item')}.")
