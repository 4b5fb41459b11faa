"""`unsupervised run`."""

from typing import Any

import click

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_flows.options import given, job_options, prefect_option


@click.command()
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
    run_in_terminal(job, no_prefect)


def run_in_terminal(job: Job, no_prefect: bool) -> None:
    from unsupervised_core.pipeline.run import Run
    from unsupervised_flows.terminal import Bars, show_summary

    with Bars() as bars, Run(job, bars, bars.say) as it:
        if no_prefect:
            results = it.execute()
        else:
            it.start_workers()  # while Prefect loads
            from unsupervised_flows.launch import run_as_flow

            results = run_as_flow(it, bars.say)
    show_summary(results, job.out)
