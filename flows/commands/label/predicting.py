"""`unsupervised label predict`."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

import click

import unsupervised_core as uc
from unsupervised_core.wording import counted
from unsupervised_flows.options import json_option, worker_options
from unsupervised_flows.output import echo, echo_json

if TYPE_CHECKING:
    from unsupervised_core.labels.predict.command import Predicted
    from unsupervised_core.labels.records import Accuracy

_AUDIT_SIZE = 200  # labels, which give an interval of about 15 points


@click.command()
@click.argument("store")
@click.argument("more_classes", nargs=-1, metavar="[--class NAME...]")
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    help="Predict these classes from their names, with or without labels. It needs texts, or "
    "--features siglip. The store remembers them, until --class '' drops them.",
)
@click.option(
    "--model",
    type=click.Choice(["auto", "spread", "knn", "softmax", "linear"]),
    default="auto",
    show_default=True,
    help="Label propagation on the neighbour graph, nearest neighbours, softmax regression for "
    "classes, or linear regression for quantities. auto chooses one, and says why.",
)
@click.option(
    "--task",
    type=click.Choice(["auto", "classes", "quantities"]),
    default="auto",
    help="What the labels are, where they leave it open. The store remembers the answer.",
)
@click.option(
    "--neighbors",
    type=int,
    metavar="N",
    help="For knn: how many labelled items vote, up to 100. By default it is whichever of 1, 3, 5 "
    "and 10 best predicts each label from the others.",
)
@click.option(
    "--weights",
    type=click.Choice(["distance", "uniform"]),
    default="distance",
    show_default=True,
    help="For knn: whether nearer items count more.",
)
@click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    help="The decimal mark of labels such as 1,250. The store remembers it.",
)
@click.option(
    "--learn-audit", is_flag=True, help="Learn from the audit's labels too, and state no accuracy."
)
@json_option
@worker_options
def predict(
    store: str,
    classes: tuple[str, ...],
    more_classes: tuple[str, ...],
    as_json: bool,
    **settings: Any,
) -> None:
    """Predict a label for every item. Later runs keep the predictions current."""
    from unsupervised_flows.terminal import ProgressBars

    if more_classes and not classes:
        raise click.UsageError(
            f"Got an extra argument ({more_classes[0]}). Put --class before names."
        )
    with ProgressBars() as bars:
        done = uc.predict(store, classes=classes + more_classes or None, progress=bars, **settings)
    if as_json:
        facts = {name: it for name, it in vars(done).items() if name != "previews"}
        facts["second_look"] = len(done.second_look)
        echo_json(facts)
        return
    place = shlex.quote(store)
    export = f"unsupervised export {place} predictions --to predictions.csv --with-input"
    echo(*_model_lines(done), "", *_quality(done, place), *_second_look(done, place), "")
    echo(f"Export the predictions: {export}")


def _model_lines(done: Predicted) -> list[str]:
    from unsupervised_core.labels.summary import format_sources

    what = f"{done.classes:,} class{'es' * (done.classes != 1)}" if done.classes else "a quantity"
    voters = f" with {counted(done.neighbors, 'neighbour')}" * (done.model == "knn")
    items, sources = counted(done.items, "item"), format_sources(done.named, done.learned)
    lines = [
        f"Predicted {what} for {items}, from {sources}.",
        f"Model: {done.model}{voters} ({done.reason}).",
    ]
    if done.named and not done.learned:
        lines.append("These are guesses. `unsupervised label pick` queues the most doubtful items.")
    if done.train_only and done.learned:
        lines.append("It learned from the split train alone, so validation and test stay unseen.")
    if done.untaught:
        remedy = ", or add --learn-audit" * bool(done.accuracy)
        lines.append(
            f"Classes with no label to learn from, which are never predicted: {done.untaught:,}. "
            f"Label more of their items{remedy}."
        )
    if done.gaps:
        lines.append(f"Gaps such as NA, whose items are predicted instead: {done.gaps:,}.")
    if done.classes == 1 and not done.untaught:
        lines.append("All labels are the same, so all predictions are. Label other kinds of items.")
    return lines


def _quality(done: Predicted, store: str) -> list[str]:
    from unsupervised_core.labels.summary import format_interval

    if done.accuracy:
        return _accuracy(done.accuracy, format_interval(done.accuracy))
    if error := done.error:
        return [
            f"Median error: {error.estimate:.3g} ({format_interval(error)}), among the items "
            "that had no label at the audit's draw."
        ]
    if done.labelled == done.items:
        return ["Every item has a label, which the predictions repeat."]
    budget = min(_AUDIT_SIZE, done.items - done.labelled)
    return [
        f"No accuracy is stated: {done.unmeasured}.",
        "To measure it, label a random sample, import it, and predict again:",
        f"  unsupervised label pick {store} --audit --budget {budget} --to audit.csv",
    ]


def _accuracy(it: Accuracy, interval: str) -> list[str]:
    lines = [
        f"Accuracy over all items: {it.estimate:.3f} ({interval}), with given labels "
        "counted as right.",
        f"The model predicts {it.right:,} of the audit's {it.audited:,} labels, and has not "
        "learned from any.",
    ]
    if it.skipped:
        lines.append(f"Items skipped in the audit widen the interval: {it.skipped:,}.")
    if it.unseen:
        lines.append(f"Items that came after the audit widen the interval: {it.unseen:,}.")
    return lines


def _second_look(done: Predicted, store: str) -> list[str]:
    if not (count := len(done.second_look)):
        return []
    show = "{}".format if done.task == "classes" else "{:.6g}".format
    lines = ["", f"Labels that disagree with their neighbours, for a second look: {count:,}"]
    first = done.second_look.slice(0, len(done.previews)).to_pylist()
    for it, preview in zip(first, done.previews, strict=True):
        lines.append(f"  {it['id']}: {show(it['label'])}, but {show(it['suggestion'])} around it")
        lines += [f"    {preview}"] * (preview != it["id"])
    export = f"unsupervised export {store} second_look --to second-look.csv --with-input"
    return [*lines, f"List them: {export}"]
