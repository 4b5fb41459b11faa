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

AUDIT = 200  # labels, which give an interval of about 15 points


@click.command()
@click.argument("store")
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
def predict(store: str, as_json: bool, **settings: Any) -> None:
    """Predict a label for every item. Later runs keep the predictions current."""
    from unsupervised_flows.terminal import ProgressBars

    with ProgressBars() as bars:
        made = uc.predict(store, progress=bars, **settings)
    if as_json:
        facts = {name: it for name, it in vars(made).items() if name != "previews"}
        facts["second_look"] = len(made.second_look)
        echo_json(facts)
        return
    place = shlex.quote(store)
    export = f"unsupervised export {place} predictions --to predictions.csv --with-input"
    echo(*_model(made), "", *_quality(made, place), *_second_look(made, place), "")
    echo(f"Export the predictions: {export}")


def _model(made: Predicted) -> list[str]:
    what = f"{made.classes:,} class{'es' * (made.classes != 1)}" if made.classes else "a quantity"
    voters = f" with {counted(made.neighbors, 'neighbour')}" * (made.model == "knn")
    items, labels = counted(made.items, "item"), counted(made.learned, "label")
    lines = [
        f"Predicted {what} for {items}, from {labels}.",
        f"Model: {made.model}{voters} ({made.reason}).",
    ]
    if made.train_only:
        lines.append("It learned from the split train alone, so validation and test stay unseen.")
    if made.untaught:
        remedy = ", or add --learn-audit" * bool(made.accuracy)
        lines.append(
            f"Classes with no label to learn from, which are never predicted: {made.untaught:,}. "
            f"Label more of their items{remedy}."
        )
    if made.gaps:
        lines.append(f"Gaps such as NA, whose items are predicted instead: {made.gaps:,}.")
    if made.classes == 1 and not made.untaught:
        lines.append("All labels are the same, so all predictions are. Label other kinds of items.")
    return lines


def _quality(made: Predicted, store: str) -> list[str]:
    from unsupervised_core.labels.summary import format_interval

    if made.accuracy:
        return _accuracy(made.accuracy, format_interval(made.accuracy))
    if error := made.error:
        return [
            f"Median error: {error.estimate:.3g} ({format_interval(error)}), among the items "
            "that had no label at the audit's draw."
        ]
    if made.labelled == made.items:
        return ["Every item has a label, which the predictions repeat."]
    budget = min(AUDIT, made.items - made.labelled)
    return [
        f"No accuracy is stated: {made.unmeasured}.",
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


def _second_look(made: Predicted, store: str) -> list[str]:
    if not (count := len(made.second_look)):
        return []
    show = "{}".format if made.task == "classes" else "{:.6g}".format
    lines = ["", f"Labels that disagree with their neighbours, for a second look: {count:,}"]
    first = made.second_look.slice(0, len(made.previews)).to_pylist()
    for it, preview in zip(first, made.previews, strict=True):
        lines.append(f"  {it['id']}: {show(it['label'])}, but {show(it['suggestion'])} around it")
        lines += [f"    {preview}"] * (preview != it["id"])
    export = f"unsupervised export {store} second_look --to second-look.csv --with-input"
    return [*lines, f"List them: {export}"]
