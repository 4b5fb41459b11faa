"""The commands that edit clusters: `name`, `cluster merge`, `cluster split` and `cluster undo`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import unsupervised_core as uc
from unsupervised_core.wording import counted
from unsupervised_flows.options import json_option, worker_options
from unsupervised_flows.output import echo, echo_json

if TYPE_CHECKING:
    from unsupervised_core.pipeline.reshape import Reshaped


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


@click.group()
def cluster() -> None:
    """Merge and split clusters. Later runs keep what you make, even with --refit."""


@cluster.command()
@click.argument("store")
@click.argument("ids", metavar="ID ID...", nargs=-1, type=int, required=True)
@worker_options
@json_option
def merge(store: str, ids: tuple[int, ...], **options: Any) -> None:
    """Make one cluster of several. The first id lasts."""
    _reshape(uc.merge_clusters, store, ids, **options)


@cluster.command()
@click.argument("store")
@click.argument("id", type=int)
@click.option(
    "--into", type=int, default=2, show_default=True, metavar="N", help="The number of parts."
)
@worker_options
@json_option
def split(store: str, id: int, into: int, **options: Any) -> None:
    """Divide a cluster by k-means. The largest part keeps its id."""
    _reshape(uc.split_cluster, store, id, into, **options)


@cluster.command()
@click.argument("store")
@worker_options
@json_option
def undo(store: str, **options: Any) -> None:
    """Undo the last merge or split. Repeat it to go further back."""
    _reshape(uc.undo_reshape, store, **options)


def _reshape(
    command: Callable[..., "Reshaped"], *arguments: Any, as_json: bool, **workers: Any
) -> None:
    from unsupervised_flows.terminal import ProgressBars

    with ProgressBars() as progress:
        done = command(*arguments, progress=progress, **workers)
    if as_json:
        echo_json(done)
        return
    verb = "Merged" if done.edit == "merge" else "Split"
    ids = f"cluster{'s' * (len(done.before) > 1)} {', '.join(map(str, done.before))}"
    echo(
        f"Undid the {done.edit}. The items of {ids} are now in:"
        if done.undone
        else f"{verb} {ids} into:"
    )
    for it in done.clusters:
        echo(f'  {it["cluster"]}  "{it["name"]}", {counted(it["size"], "item")}')
    if not done.undone:
        echo("Later runs keep this. `unsupervised cluster undo` takes it back.")
