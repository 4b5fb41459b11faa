"""`unsupervised label`, with a module for each subcommand."""

import click

from unsupervised_flows.commands.label.importing import import_labels
from unsupervised_flows.commands.label.picking import pick
from unsupervised_flows.commands.label.predicting import predict


@click.group(commands=[pick, import_labels, predict])
def label() -> None:
    """Choose what to label, import the labels, and predict the rest."""
