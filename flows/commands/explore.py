"""The commands that show a store in the browser: `explore` and `report`."""

import ctypes
import os
from contextlib import suppress

import click

import unsupervised_core as uc
from unsupervised_flows.options import run_option
from unsupervised_flows.output import echo, open_in_browser

_M_ARENA_MAX = -8  # from glibc's malloc.h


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
    _share_one_heap()
    from unsupervised_core.explore.server import Explorer

    explorer = Explorer(store, port, classes)
    echo(explorer.address)
    echo("Press Ctrl-C to stop. Everything that the page shows as saved is in the store.", err=True)
    if not no_browser:
        open_in_browser(explorer.address)
    with suppress(KeyboardInterrupt):
        explorer.serve()


def _share_one_heap() -> None:
    """Arrow and glibc otherwise keep freed memory for each thread. Arrow must not be loaded yet."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("MALLOC_ARENA_MAX", "1")  # for the child process
    with suppress(AttributeError, OSError, TypeError):  # Other C libraries lack the function.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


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
