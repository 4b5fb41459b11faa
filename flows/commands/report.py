"""`unsupervised report`."""

import os
import sys
import webbrowser

import click

import unsupervised_core as uc
from unsupervised_flows.options import run_option


@click.command()
@click.argument("store")
@click.option(
    "--to", metavar="FILE.html", help="Write the page to this file instead of opening it."
)
@run_option
def report(store: str, to: str | None, run_id: str | None) -> None:
    """Open a run's report, or write it as one HTML file."""
    from unsupervised_flows.summary import inert

    results = uc.open(store, run_id)
    if results.manifest.page is None:
        click.echo("This run was made with --no-report, so its map is drawn now.", err=True)
    path = results.report(to)
    click.echo(inert(str(path) if to is None else f"Wrote the report to {to}."))
    if to is None and _has_display():
        webbrowser.open(path.as_uri())


def _has_display() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    if sys.platform in ("darwin", "win32"):
        return "SSH_CONNECTION" not in os.environ
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
