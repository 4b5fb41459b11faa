"""Turn the cells of a file of labels into the ids and labels that the person meant.

A label is text, as written, and so is whatever the store has already. The exceptions undo what
spreadsheets, pandas and R do to a cell, and each one that is applied becomes a note for the user.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.current import (
    count_values,
    find_items,
    rows_with,
    stored_labels,
)
from unsupervised_core.labels.importing import spelling
from unsupervised_core.labels.importing.reading import LabelFile
from unsupervised_core.labels.importing.recording import GIVEN, LABEL_STUDIO_ORIGIN, MERGE_ORIGIN
from unsupervised_core.labels.queues.keys import parse_keys
from unsupervised_core.labels.records import Labels
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.labels import SHEET_ERRORS, of_cells
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest

_EXAMPLES = 3


@dataclass(frozen=True)
class CleanedLabels:
    given: pa.Table  # with the columns of `recording.GIVEN`
    errors: pa.Table  # the same, for the cells in which a formula has failed
    missing: int  # cells such as NA
    merges: Mapping[str, str]  # the spelling that each look-alike is to have
    notes: tuple[str, ...]


def clean_labels(
    files: Files,
    manifest: Manifest,
    labels: Labels | None,
    file: LabelFile,
    *,
    decimal: str | None = None,
    classes: Collection[str] = (),
    na_label: bool | None = None,
    merge_spellings: bool = False,
) -> CleanedLabels:
    """`classes` are taken as written, like the `labels` that the store has."""
    known = Counter(dict.fromkeys(classes, 0) | stored_labels(files, labels))
    written, notes = _clean_cells(file, known, decimal, na_label)
    merges = spelling.usual_spellings(_count(written), known) if merge_spellings else {}
    merged, rows = _replaced(written, merges), file.given
    origin = f"{LABEL_STUDIO_ORIGIN}: {file.name}" if file.is_label_studio else file.name
    keys, checks = parse_keys(files, rows["key"])
    ids, origins = clean_ids(files, manifest, file, rows["id"]), pa.repeat(origin, len(rows))
    given = pa.table([keys, ids, checks, merged, written, origins, rows["line"]], schema=GIVEN)
    is_error, is_missing = pc.is_in(merged, pa.array(SHEET_ERRORS)), pc.equal(merged, "")
    taken = given.filter(pc.invert(pc.or_(is_error, is_missing.fill_null(False))))
    notes += _note("Spellings merged", merges)
    missing = len(merged.filter(is_missing))
    return CleanedLabels(taken, given.filter(is_error), missing, merges, tuple(notes))


def clean_ids(
    files: Files, manifest: Manifest, file: LabelFile, ids: pa.ChunkedArray
) -> pa.ChunkedArray:
    def existing(wanted: Collection[str]) -> set[str]:
        found = find_items(files, manifest, "id", pa.array(list(wanted), pa.string()))
        return set(found["id"].to_pylist())

    if file.columns.key or file.columns.id:
        escaped = spelling.escaped_cells(ids)
        known = existing({*escaped, *escaped.values()})
        return _replaced(ids, spelling.unescape(ids, known, may_be_ours=file.may_be_escaped))
    # The ids derive from content, which the file may repeat more often than the input does.
    repeats = set(ids.filter(pc.match_substring(ids, "-")).to_pylist())
    return _replaced(ids, {id: re.sub("-.*", "", id) for id in repeats - existing(repeats)})


def merged_spellings(files: Files, labels: Labels | None, merges: Mapping[str, str]) -> pa.Table:
    """Rows to record, which give the store's other labels their merged spellings."""
    if not (labels and merges):
        return GIVEN.empty_table()
    rows = rows_with(files, labels.live, ["label", "id", "key"], pa.array(list(merges)))
    columns = {"key": rows["key"], "id": rows["id"], "label": _replaced(rows["label"], merges)}
    columns["origin"] = pa.repeat(MERGE_ORIGIN, len(rows))
    return pa.table(dict.fromkeys(GIVEN.names, pa.nulls(len(rows))) | columns)


def _clean_cells(
    file: LabelFile, known: Counter[str], decimal: str | None, na_label: bool | None
) -> tuple[pa.ChunkedArray, list[str]]:
    """A missing value becomes the empty text, since a null would withdraw the item's label."""
    labels = file.given["label"]
    notes: list[str] = []

    def respell(changes: Mapping[str, str], reason: str | None = None) -> Counter[str]:
        nonlocal labels
        labels = _replaced(labels, changes)
        notes.extend(_note(reason, changes) if reason else ())
        return _count(labels)

    # In a queue a person has typed every label, apostrophes too, unless it is a copied suggestion.
    may_be_ours = file.may_be_escaped and not file.columns.key
    seen = respell(spelling.unescape(labels, known, may_be_ours=may_be_ours))
    trimmed = {label: label.strip() for label in seen if label != label.strip()}
    seen = respell(trimmed, "Spaces around a label are no part of it")
    parsed = _parse_as_table_cells(seen, known, file)
    if "NA" in parsed or ("NA" in seen and na_label is False):
        kept = [it for it in seen if it == "NA" or parsed.get(it, it)]
        parsed["NA"] = "NA" if spelling.is_na_a_label(kept, known, na_label) else None
    if missing := [cell for cell, label in parsed.items() if not label]:
        listed = cells.listed(missing)
        notes.append(f"Read {listed} as blank. If one is a class, name it with --class.")
    seen = respell(dict.fromkeys(missing, ""))
    seen = respell(spelling.decimal_points(seen, file.separator, decimal), "Decimal commas")
    integers = {cell: label for cell, label in parsed.items() if label}
    respell(integers | spelling.whole_numbers(seen, known), "Whole numbers")
    return labels, notes


def _parse_as_table_cells(
    seen: Counter[str], known: Counter[str], file: LabelFile
) -> dict[str, str | None]:
    """The new labels that the input's label column would read differently, such as NA and 3.0."""
    new = [it for it in seen if it not in known]
    parsed = zip(new, of_cells(pa.array(new, pa.string())).to_pylist(), strict=True)
    changes = {cell: label for cell, label in parsed if cell != label}
    if not (file.columns.key or file.is_label_studio):
        return changes
    # In a queue they were typed, unless a tool such as R has filled all blank rows with one.
    half, has_blanks = max(1, seen.total() / 2), file.counts["blank"] > 0
    return {it: None for it in changes if not (changes[it] or has_blanks) and seen[it] > half}


def _count(labels: pa.ChunkedArray) -> Counter[str]:
    counts = count_values(labels).items()
    return Counter({it: count for it, count in counts if it and it not in SHEET_ERRORS})


def _note(reason: str, changes: Mapping[str, str]) -> list[str]:
    pairs = [f"{cells.quoted(old)} as {cells.quoted(new)}" for old, new in changes.items()]
    more = f" and {len(pairs) - _EXAMPLES:,} more" if len(pairs) > _EXAMPLES else ""
    return [f"{reason}: read {', '.join(pairs[:_EXAMPLES])}{more}."] if pairs else []


def _replaced(column: pa.ChunkedArray, changes: Mapping[str, str]) -> pa.ChunkedArray:
    return spelling.map_distinct(column, lambda it: changes.get(it, it)) if changes else column
