"""`unsupervised label import`."""

from __future__ import annotations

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

_SHOWN = 10  # rows of each problem, and groups of look-alikes
_ADVICE = {
    "unknown": "Mend the ids, and import the file again.",
    "conflict": "Keep one label for each item, and import the file again.",
    "outdated": "This file or an earlier version said so before. --overwrite undoes what followed.",
    "predicted": 'Where a person has typed the label, set label_source to "given".',
    "unreadable": "Mend what was meant as a label, and import the file again.",
}


@click.command("import")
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
