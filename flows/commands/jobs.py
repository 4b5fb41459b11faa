"""The commands that take a job: `run`, `init`, `schedule` and `demo`."""

import signal
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from unsupervised_core.engine.cluster.local_process import LocalCluster
from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_flows.options import (
    JobCommand,
    given,
    job_options,
    prefect_option,
    setting_options,
)
from unsupervised_flows.output import echo

DIGITS_MAX_INK = 16  # scikit-learn's digits have pixels from 0 to 16


@click.command(cls=JobCommand)
@click.argument("inputs", nargs=-1, metavar="INPUT...")
@job_options
@prefect_option
def run(inputs: tuple[str, ...], no_prefect: bool, **flags: Any) -> None:
    """Organise a dataset, and commit its tables to a store.

    INPUT is one or more files, folders, globs or URLs, or a single job file such as job.toml. A
    job file's keys are these flags with underscores, and a flag overrides the file. A run into an
    existing store builds on its latest run.
    """
    settings = given(flags)
    if any(location.lower().endswith(".toml") for location in inputs):
        if len(inputs) > 1:
            raise InputError("A job file names its own inputs. Give it alone.")
        job = Job.from_file(inputs[0], **settings)
    else:
        job = Job(**settings, **({"inputs": inputs} if inputs else {}))
    _run_in_terminal(job, no_prefect)


@click.command(cls=JobCommand)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--to", default="job.toml", show_default=True, help="The job file to write.")
@job_options
def init(inputs: tuple[str, ...], to: str, **flags: Any) -> None:
    """Write a commented job file, with the columns found in the input.

    It takes the flags of `run`. The default of --out is the folder `store` beside the file.
    """
    from unsupervised_flows.job_file import write_job_file

    echo(*write_job_file({"inputs": inputs, **given(flags)}, Path(to)), err=True)
    echo(f"Wrote {to}. Run it with: unsupervised run {to}")


@click.command()
@click.argument("job_file", metavar="JOB.toml")
@setting_options("cron", "timezone", "scheduler")
@click.option(
    "--name",
    help="The deployment's name. The default is derived from the file's path and the host name, "
    "so give one where the host name changes, as in a container.",
)
def schedule(job_file: str, name: str | None, **flags: Any) -> None:
    """Run a job file on its cron, as a Prefect deployment, until stopped.

    A cron has the minute, hour, day, month, weekday and optionally the second, or is a word such
    as @daily. A time that the clocks skip or repeat runs once. Each run reads the job file again,
    and a flag overrides it. The command uses the configured Prefect server or starts a local one,
    and polls it every 10 seconds, or as PREFECT_RUNNER_POLL_FREQUENCY says.
    """
    signal.signal(signal.SIGINT, signal.getsignal(signal.SIGTERM))  # A background job ignores it.
    with suppress(KeyboardInterrupt):
        from unsupervised_flows.scheduling.job import ScheduledJob
        from unsupervised_flows.scheduling.service import serve

        serve(ScheduledJob.of(job_file, name, given(flags)), echo)
    echo("Stopped. A run that falls due before the next start is made up then.")


@click.command()
@click.option("--out", default="demo-store", show_default=True, help="The store to write.")
@prefect_option
def demo(out: str, no_prefect: bool) -> None:
    """Organise scikit-learn's 1,797 handwritten digits, with no download.

    Each image is written into a folder named after its digit, but the job sees only the pixels.
    """
    from PIL import Image
    from platformdirs import user_cache_path
    from sklearn.datasets import load_digits

    folder, digits = user_cache_path("unsupervised") / "digits", load_digits()
    for number, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = folder / f"digit-{digit}" / f"{number:04d}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 - ink * 255 / DIGITS_MAX_INK).round().astype("uint8")).save(path)
    echo(f"Wrote scikit-learn's handwritten digits to {folder}.", err=True)
    _run_in_terminal(Job(inputs=folder, out=out, clusters=10, features="pixels"), no_prefect)


def _run_in_terminal(job: Job, no_prefect: bool) -> None:
    # The workers start while this process imports its own libraries.
    with nullcontext() if job.scheduler else LocalCluster(job) as cluster:
        from unsupervised_core.pipeline.run import Run
        from unsupervised_flows.terminal import ProgressBars, show_summary

        with ProgressBars() as bars, Run(job, bars, bars.say, cluster) as job_run:
            if no_prefect:
                results = job_run.execute()
            else:
                from unsupervised_flows.launch import run_as_flow

                results = run_as_flow(job_run, bars.say)
    show_summary(results, job.out)
