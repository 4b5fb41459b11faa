"""`unsupervised demo`."""

import click

from unsupervised_flows.commands.run import run_in_terminal
from unsupervised_flows.options import prefect_option


@click.command()
@click.option("--out", default="demo-store", show_default=True, help="The store to write.")
@prefect_option
def demo(out: str, no_prefect: bool) -> None:
    """Organise 1,797 handwritten digits, with no download."""
    from unsupervised_flows.demo import digits_job

    job = digits_job(out)
    click.echo(f"Wrote scikit-learn's handwritten digits to {job.inputs[0]}.", err=True)
    run_in_terminal(job, no_prefect)
