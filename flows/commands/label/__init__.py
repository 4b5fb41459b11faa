"""`unsupervised label`."""

import click

from unsupervised_flows.commands.label.importing import import_labels
from unsupervised_flows.commands.label.pick import pick
from unsupervised_flows.commands.label.predict import predict


@click.group(commands=[pick, import_labels, predict])
def label() -> None:
    """Choose what to label, take the labels back, and predict the rest."""
