"""The `unsupervised` command. Each subcommand imports what it needs, so quick ones stay quick."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

import unsupervised_core as uc
from unsupervised_core.errors import InputError, UnsupervisedError
from unsupervised_core.job import Job
from unsupervised_flows.commands.label import label
from unsupervised_flows.commands.name import name
from unsupervised_flows.commands.prune import prune
from unsupervised_flows.commands.report import report
from unsupervised_flows.commands.schedule import schedule
from unsupervised_flows.commands.split import split
from unsupervised_flows.commands.status import status
from unsupervised_flows.options import given, job_options, json_option, reading_options, run_option

prefect_option = click.option("--no-prefect", is_flag=True, help="Run the stages without Prefect.")


@click.group(
    commands=[label, name, prune, report, schedule, split, status],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(uc.__version__)
def cli() -> None:
    """Turn a large unlabeled dataset into an organised one."""


@cli.command()
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@job_options
@prefect_option
def run(inputs: tuple[str, ...], no_prefect: bool, **flags: Any) -> None:
    """Organise files, folders or globs, or run a job.toml."""
    settings = given(flags)
    if any(location.lower().endswith(".toml") for location in inputs):
        if len(inputs) > 1:
            raise InputError("A job file names its own inputs. Give it alone.")
        job = Job.from_file(inputs[0], **settings)
    else:
        job = Job(**settings, **({"inputs": inputs} if inputs else {}))
    _run(job, no_prefect)


@cli.command()
@click.option("--out", default="demo-store", show_default=True, help="The store to write.")
@prefect_option
def demo(out: str, no_prefect: bool) -> None:
    """Organise 1,797 handwritten digits, with no download."""
    from unsupervised_flows.demo import digits_job

    job = digits_job(out)
    click.echo(f"Wrote scikit-learn's handwritten digits to {job.inputs[0]}.", err=True)
    _run(job, no_prefect)


@cli.command()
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


@cli.command()
@click.argument("store")
@click.argument("table")
@click.option("--to", required=True, metavar="FILE", help="A .parquet, .csv, .jsonl or .xlsx file.")
@run_option
@click.option("--with-input", is_flag=True, help="Add each item's own columns.")
def export(store: str, table: str, to: str, run_id: str | None, with_input: bool) -> None:
    """Write one of a store's tables as a single file."""
    from unsupervised_flows.summary import counted

    rows = uc.open(store, run_id).export(table, to, with_input=with_input)
    click.echo(f"Wrote {counted(rows, 'row')} to {to}.")


@cli.command()
@click.argument("store")
@click.option("--text", help="Find items like this text.")
@click.option("--image", metavar="FILE", help="Find items like this image.")
@click.option("--id", metavar="ID", help="Find other items like this stored one.")
@click.option("--input", metavar="FILE", help="Find items like each one in this file.")
@click.option("--top", type=int, default=10, show_default=True, help="Items for each query.")
@run_option
@json_option
@reading_options
def search(store: str, run_id: str | None, as_json: bool, **query: Any) -> None:
    """Find the stored items nearest to a query."""
    hits = uc.open(store, run_id).search(**given(query))
    if as_json:
        click.echo(json.dumps(hits.to_pylist(), indent=2))
    else:
        from unsupervised_flows.terminal import show_hits

        show_hits(hits)


def _run(job: Job, no_prefect: bool) -> None:
    import logging

    from unsupervised_core.pipeline import Run
    from unsupervised_flows.terminal import Bars, show_summary

    # The terminal gets our own account of a failure. Prefect's server still gets the full log.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Bars() as bars, Run(job, bars, bars.say) as it:
        if no_prefect:
            results = it.execute()
        else:
            it.start_workers()  # while Prefect loads
            from unsupervised_flows.launch import run_as_flow

            results = run_as_flow(it, bars.say)
    show_summary(results, job.out)


def main() -> None:
    try:
        cli()
    except (UnsupervisedError, OSError) as error:
        from unsupervised_flows.summary import inert

        click.echo(f"Error: {inert(str(error))}", err=True)
        sys.exit(getattr(error, "exit_status", 1))
