"""`unsupervised split`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import unsupervised_core as uc
from unsupervised_flows.options import json_option, worker_options

if TYPE_CHECKING:
    from unsupervised_core.labels.split.command import Split

FEW_LABELS = 100  # Fewer leave a measured accuracy uncertain by over ten points either way.


@click.command()
@click.argument("store")
@click.option(
    "--ratios", metavar="A/B/C", help="Shares of train, validation and test.  [default: 80/10/10]"
)
@click.option("--reshuffle", is_flag=True, help="Split afresh, although items then change sides.")
@worker_options
@json_option
def split(store: str, ratios: str | None, reshuffle: bool, as_json: bool, **workers: Any) -> None:
    """Split the items into train, validation and test.

    The sides are even across clusters, and near duplicates share one. Later runs keep each item's
    split, and give their new items one.
    """
    from unsupervised_flows.terminal import Bars

    with Bars() as progress:
        done = uc.split(store, ratios, reshuffle=reshuffle, progress=progress, **workers)
    click.echo(json.dumps(asdict(done), indent=2) if as_json else "\n".join(_account(done)))


def _account(done: "Split") -> Iterator[str]:
    from unsupervised_core.labels.split.command import spell

    total, ratios = sum(done.items.values()), spell(done.ratios)
    if done.changed:
        yield f"Split {total:,} items {ratios}. Later runs keep the splits, and extend them."
    else:
        yield f"The {total:,} items are split {ratios} already. Nothing has changed."
    yield f"\n{'':<10} {'Items':>11} {'Share':>7} {'Labelled':>11}"
    for name, count in done.items.items():
        if count or name != "excluded":
            yield f"{name:<10} {count:>11,} {count / total:>7.1%} {done.labelled[name]:>11,}"
    if remarks := list(_remarks(done)):
        yield from ["", *remarks]


def _remarks(done: "Split") -> Iterator[str]:
    from unsupervised_flows.summary import inert

    if done.items["excluded"]:
        yield "An excluded item is a near duplicate of items on two sides."
    if done.leaks:
        yield (
            f"Items that have since become near duplicates of another side's: {done.leaks:,}. "
            "They are marked in the column leaks, and an export gives them no label."
        )
    if not done.near_duplicates:
        yield "The run had --neighbors 0, so only copies stay together, not near duplicates."
    if done.predicted_again:
        yield "Predictions now learn from the labels in train alone."
        yield from (inert(f"  {title}: {line}") for title, line in done.facts.items())
    shares = dict(zip(done.items, done.ratios, strict=False))
    held = [name for name in ("validation", "test") if shares[name]]
    if any(done.labelled[name] < min(FEW_LABELS, done.items[name]) for name in held):
        counts = " and ".join(f"{done.labelled[name]:,} in {name}" for name in held)
        yield (
            f"Only people's labels count outside train, and there are {counts}. It takes about "
            f"{FEW_LABELS}, drawn at random, to measure an accuracy within 10 points."
        )
