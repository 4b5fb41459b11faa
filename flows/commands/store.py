"""The commands that maintain a store: `status`, `prune` and `forget`."""

from dataclasses import asdict

import click

import unsupervised_core as uc
from unsupervised_flows.options import (
    json_option,
    run_option,
)
from unsupervised_flows.output import echo, echo_json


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
