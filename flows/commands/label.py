"""`unsupervised label pick`, `label import` and `label predict`."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import unsupervised_core as uc
from unsupervised_core.wording import counted
from unsupervised_flows.options import given, json_option, reading_options, worker_options
from unsupervised_flows.output import echo, echo_json

if TYPE_CHECKING:
    import pyarrow as pa

    from unsupervised_core.labels.importing.command import Imported
    from unsupervised_core.labels.predict.command import Predicted
    from unsupervised_core.labels.queues.writing import Picked
    from unsupervised_core.labels.records import Accuracy

_SHOWN = 10  # rows of each problem, and groups of look-alikes
_ADVICE = {
    "unknown": "Mend the ids, and import the file again.",
    "conflict": "Keep one label for each item, and import the file again.",
    "outdated": "This file or an earlier version said so before. --overwrite undoes what followed.",
    "predicted": 'Where a person has typed the label, set label_source to "given".',
    "unreadable": "Mend what was meant as a label, and import the file again.",
}
_AUDIT_SIZE = 200  # labels, which give an interval of about 15 points


@click.group()
def label() -> None:
    """Choose what to label, take the labels back, and predict the rest."""


@label.command()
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


@label.command("import")
@click.argument("store")
@click.argument("file")
@click.option(
    "--id-column",
    metavar="NAME",
    help="The column of item ids. By default it is key, the store's id column, or id.",
)
@click.option(
    "--label-column",
    metavar="NAME",
    help="The column of labels. By default it is label, or the store's label column.",
)
@click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    help="A label to take as written, though it looks like a missing value or a number, "
    "such as NA or 1.0. The option may be repeated.",
)
@click.option(
    "--na-label/--no-na-label",
    default=None,
    help="Whether NA is a label or a missing value, where the other labels leave it open.",
)
@click.option(
    "--merge-spellings",
    is_flag=True,
    help="Give labels that differ only in case or spacing their commonest spelling, "
    "in the store too.",
)
@click.option(
    "--overwrite", is_flag=True, help="Let a file that was imported before undo later corrections."
)
@click.option("--withdraw", is_flag=True, help="Take the labels of the file's items away instead.")
@json_option
@reading_options
@worker_options
def import_labels(store: str, file: str, as_json: bool, **flags: Any) -> None:
    """Import a filled queue, a Label Studio export, or any table of ids and labels.

    Rows that cannot be taken are listed, and the others count. The exit status is 2 only if the
    file has labels and every one is left out, none of them as outdated.
    """
    from unsupervised_flows.terminal import ProgressBars

    with ProgressBars() as bars:
        imported = uc.import_labels(store, file, progress=bars, **given(flags))
    if as_json:
        tables = {name: getattr(imported, name).to_pylist() for name in ("corrections", "left_out")}
        echo_json(vars(imported) | tables)
    else:
        echo(*_imported_lines(imported), *_problems(imported.left_out), *_look_alikes(imported))
    if imported.is_unusable:
        raise uc.InputError(f"No row of {file} could be taken. Mend the rows that are listed.")


def _imported_lines(imported: Imported) -> Iterator[str]:
    yield from imported.notes
    names = ("new", "corrected", "withdrawn", "unchanged")
    parts = [f"{count:,} {name}" for name in names if (count := getattr(imported, name))]
    yield f"Labels: {', '.join(parts) or 'none taken'}. The store has {imported.labels:,}."
    for it in imported.corrections.slice(0, _SHOWN).to_pylist():
        yield f"  {_quoted(it['id'])}: {_quoted(it['was'])} is now {_quoted(it['label'])}"
    if len(imported.corrections) > _SHOWN:
        yield f"  and {len(imported.corrections) - _SHOWN:,} more, which --json lists"
    if imported.blank:
        is_filled = parts or len(imported.left_out) or imported.rejected
        hint = "" if is_filled else " Was the file saved after labelling?"
        yield f"Passed over {counted(imported.blank, 'blank or skipped row')}.{hint}"
    if imported.rejected:
        yield f"Passed over {counted(imported.rejected, 'annotation')} that a reviewer rejected."
    if imported.predicted:
        yield f"Passed over {counted(imported.predicted, 'row')} with a predicted label."


def _problems(left_out: pa.Table) -> Iterator[str]:
    import pyarrow.compute as pc

    is_cut = False
    for problem, advice in _ADVICE.items():
        if not len(rows := left_out.filter(pc.field("problem") == problem)):
            continue
        yield from ("", f"Left out {counted(len(rows), 'row')} ({problem}). {advice}")
        for it in rows.slice(0, _SHOWN).to_pylist():
            cells = [f"{name} {_quoted(it[name])}" for name in ("id", "label") if it[name]]
            yield ", ".join([f"  row {it['row']}", *cells]) + f": {it['detail']}"
        if len(rows) > _SHOWN:
            is_cut = True
            yield f"  and {len(rows) - _SHOWN:,} more"
    if is_cut:
        yield f"The whole list is in {_saved(left_out)}."


def _look_alikes(imported: Imported) -> Iterator[str]:
    if not (groups := imported.look_alikes):
        return
    yield ""
    yield (
        "These labels differ only in case, spacing or zeros, and count as different ones. "
        "If they mean the same, import the file again with --merge-spellings."
    )
    for group in groups[:_SHOWN]:
        yield "  " + ", ".join(f"{_quoted(label)} ({items:,})" for label, items in group.items())
    if len(groups) > _SHOWN:
        yield f"  and {len(groups) - _SHOWN:,} more, which --json lists"


def _quoted(text: str) -> str:
    """Long enough for a path, whose end tells it from the next."""
    return f'"{text}"' if len(text) <= 120 else f'"{text[:60]}…{text[-60:]}"'


def _saved(left_out: pa.Table) -> Path:
    """Write the rows where they can neither replace a file of the user's nor become input."""
    from unsupervised_core.store.output_files import replacing, write_csv

    target = Path(tempfile.mkdtemp(prefix="unsupervised-"), "left-out.csv")
    with replacing(target) as partial:
        write_csv(left_out.to_reader(), partial)
    return target


@label.command()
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
