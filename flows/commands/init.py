"""`unsupervised init`."""

from pathlib import Path
from typing import Any

import click

from unsupervised_flows.options import given, job_options


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--to", default="job.toml", show_default=True, help="The job file to write.")
@job_options
def init(inputs: tuple[str, ...], to: str, **flags: Any) -> None:
    """Write a commented job file for these inputs."""
    from unsupervised_flows.jobfile import write_job
    from unsupervised_flows.summary import inert

    layout = write_job({"inputs": inputs, **given(flags)}, Path(to))
    for note in layout.notes:
        click.echo(inert(note), err=True)
    click.echo(f"Wrote {to}. Run it with: unsupervised run {to}")
