"""The commands that show a store in the browser: `explore` and `report`."""

from contextlib import suppress

import click

import unsupervised_core as uc
from unsupervised_flows.options import run_option
from unsupervised_flows.output import echo, open_in_browser


@click.command()
@click.argument("store")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port on 127.0.0.1. By default it is any free one.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    help="A label to offer beside the known ones. The option may be repeated.",
)
def explore(store: str, port: int, no_browser: bool, classes: tuple[str, ...]) -> None:
    """Browse, curate and label the whole store in a browser.

    It prints an address with a secret token. Whoever has that, and can reach this machine's
    loopback, can read and change the store until you press Ctrl-C.
    """
    from unsupervised_core.explore.server import Explorer
    from unsupervised_core.report.records import Page

    explorer = Explorer(store, port, classes)
    echo(explorer.address)
    if explorer.store.newest().manifest.optional_section(Page) is None:
        echo("This run was made with --no-report, so its map is drawn as the page opens.", err=True)
    echo("Press Ctrl-C to stop. Everything that the page shows as saved is in the store.", err=True)
    if not no_browser:
        open_in_browser(explorer.address)
    with suppress(KeyboardInterrupt):
        explorer.serve()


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
