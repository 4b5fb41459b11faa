"""`unsupervised label pick`."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import unsupervised_core as uc
from unsupervised_core.wording import counted
from unsupervised_flows.options import worker_options
from unsupervised_flows.output import echo

if TYPE_CHECKING:
    from unsupervised_core.labels.queues.writing import Picked


@click.command()
@click.argument("store")
@click.option(
    "--budget",
    type=int,
    required=True,
    metavar="N",
    help="How many items to pick: at most 25,000, unless it is an audit.",
)
@click.option(
    "--to",
    required=True,
    metavar="FILE",
    help="The queue to write: a .csv or .xlsx file, or a .json file for Label Studio.",
)
@click.option(
    "--audit",
    is_flag=True,
    help="Draw unlabelled items at random instead, to measure the predictions.",
)
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    help="A label to offer in the drop-down or in Label Studio, beside the known ones. "
    "The option may be repeated.",
)
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace --to even if it is no queue, or holds labels that were not imported.",
)
@worker_options
def pick(store: str, budget: int, to: str, audit: bool, **options: Any) -> None:
    """Write a queue of the items most worth labelling, best first."""
    from unsupervised_flows.terminal import ProgressBars

    with ProgressBars() as bars:
        picked = uc.pick(store, budget, to, audit=audit, progress=bars, **options)
    echo(*_picked_lines(picked, store, budget, to, audit))


def _picked_lines(picked: Picked, store: str, budget: int, to: str, audit: bool) -> Iterator[str]:
    reasons = "has a label" if audit else "has a label, belongs to an audit or is a duplicate"
    if not picked.ids:
        yield f"Nothing is left to pick: every item {reasons}. No queue was written."
        return
    items = counted(len(picked.ids), "item")
    yield f"Wrote {items} to {to}, {'drawn at random' if audit else 'best first'}."
    if len(picked.ids) < budget:
        yield f"That is all that is left: every other item {reasons}."
    yield from picked.notes
    command = f"unsupervised label import {shlex.quote(store)}"
    if picked.config:
        yield f"Label them from the top, export the project, then: {command} EXPORT"
    else:
        yield f'Fill in the column "label" from the top, then: {command} {shlex.quote(to)}'
