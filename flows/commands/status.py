"""`unsupervised status`."""

import json

import click

import unsupervised_core as uc
from unsupervised_flows.options import json_option, run_option


@click.command()
@click.argument("store")
@click.option(
    "--history",
    "limit",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    metavar="N",
    help="The runs and failed attempts to list.",
)
@run_option
@json_option
def status(store: str, limit: int, run_id: str | None, as_json: bool) -> None:
    """Describe a store's latest run, and list those before it."""
    from unsupervised_core.store.history import history, last_good_age

    results = uc.open(store, run_id)
    facts = results.status()  # which checks the files
    age = last_good_age(results.files)
    assert age is not None
    if as_json:
        past = {"age_seconds": round(age.total_seconds()), "history": results.history(limit)}
        click.echo(json.dumps(facts | past, indent=2))
    else:
        from unsupervised_flows.terminal import show_history, show_summary

        show_summary(results, store)
        show_history(history(results.files, limit), age)
