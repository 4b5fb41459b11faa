"""`unsupervised split`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import unsupervised_core as uc
from unsupervised_flows.options import json_option, worker_options
from unsupervised_flows.output import echo, echo_json

if TYPE_CHECKING:
    from unsupervised_core.labels.split.command import Split

FEW_LABELS = 100  # Fewer leave a measured accuracy uncertain by over ten points either way.


@click.command()
@click.argument("store")
@click.option(
    "--ratios",
    metavar="A/B/C",
    help="The shares of train, validation and test.  [default: 80/10/10]",
)
@click.option(
    "--reshuffle", is_flag=True, help="Split afresh, although items then change their split."
)
@worker_options
@json_option
def split(store: str, ratios: str | None, reshuffle: bool, as_json: bool, **workers: Any) -> None:
    """Split the items into train, validation and test.

    The splits are stratified by cluster, and near duplicates share one. Later runs keep each item's
    split, and give their new items one.
    """
    from unsupervised_flows.terminal import ProgressBars

    with ProgressBars() as progress:
        done = uc.split(store, ratios, reshuffle=reshuffle, progress=progress, **workers)
    if as_json:
        echo_json(done)
    else:
        echo(*_summary(done))


def _summary(done: "Split") -> Iterator[str]:
    from unsupervised_core.labels.split.command import format_ratios

    total, ratios = sum(done.items.values()), format_ratios(done.ratios)
    if done.changed:
        yield f"Split {total:,} items {ratios}. Later runs keep the splits, and extend them."
    else:
        yield f"The {total:,} items are split {ratios} already. Nothing has changed."
    yield ""
    yield f"{'':<10} {'Items':>11} {'Share':>7} {'Labelled':>11}"
    for name, count in done.items.items():
        if count or name != "excluded":
            yield f"{name:<10} {count:>11,} {count / total:>7.1%} {done.labelled[name]:>11,}"
    if remarks := list(_remarks(done)):
        yield from ["", *remarks]


def _remarks(done: "Split") -> Iterator[str]:
    if done.items["excluded"]:
        yield "An excluded item is a near duplicate of items in two splits."
    if done.leaks:
        yield (
            f"Items that have since become near duplicates of another split's: {done.leaks:,}. "
            "They are marked in the column leaks, and an export gives them no label."
        )
    if not done.near_duplicates:
        yield "The run had --neighbors 0, so only copies stay together, not near duplicates."
    if done.predicted_again:
        yield "Predictions now learn from the labels in train alone."
        yield from (f"  {title}: {line}" for title, line in done.facts.items())
    shares = dict(zip(done.items, done.ratios, strict=False))
    held = [name for name in ("validation", "test") if shares[name]]
    if any(done.labelled[name] < min(FEW_LABELS, done.items[name]) for name in held):
        counts = " and ".join(f"{done.labelled[name]:,} in {name}" for name in held)
        yield (
            f"Only people's labels count outside train, and there are {counts}. It takes about "
            f"{FEW_LABELS}, drawn at random, to measure an accuracy within 10 points."
        )
