"""Turn the cells of a file of labels into what the store records."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.queues import spelling
from unsupervised_core.labels.queues.keys import read_keys
from unsupervised_core.labels.queues.known import counts_of, known_ids, labelled_as
from unsupervised_core.labels.queues.origins import MERGING
from unsupervised_core.labels.queues.reading import Reading
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.labels import SHEET_ERRORS, of_cells
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.work import Work

_EXAMPLES = 3


@dataclass(frozen=True)
class Answers:
    given: pa.Table  # line, id, label, written, key, check, origin
    errors: pa.Table  # the same, of the cells in which a formula has failed
    gaps: int  # cells such as NA
    merges: Mapping[str, str]  # the spelling that each look-alike is to have
    notes: tuple[str, ...]  # each way in which a label was not taken as written


def understand(
    files: Files,
    manifest: Manifest,
    reading: Reading,
    known: Counter[str],
    *,
    decimal: str | None = None,
    classes: Collection[str] = (),
    na_label: bool | None = None,
    merge_spellings: bool = False,
) -> Answers:
    """`classes` are taken as written, like the `known` labels."""
    rows, known = reading.answers, Counter(dict.fromkeys(classes, 0) | known)
    written, notes = _labels(reading, known, decimal, na_label)
    merges = spelling.usual_spellings(_counts(written), known) if merge_spellings else {}
    labels, keys = _replaced(written, merges), read_keys(files, rows["key"])
    columns = {"line": rows["line"], "id": ids_of(files, manifest, reading), "label": labels}
    given = pa.table(columns | {"written": written, "key": keys["key"], "check": keys["check"]})
    given = given.append_column("origin", pa.repeat(reading.origin, len(given)))
    failed = pc.is_in(labels, pa.array(SHEET_ERRORS))
    is_gap = pc.equal(labels, "").fill_null(False)
    taken = given.filter(pc.invert(pc.or_(failed, is_gap)))
    notes += _told("Spellings merged", merges)
    return Answers(taken, given.filter(failed), len(labels.filter(is_gap)), merges, tuple(notes))


def merged(files: Files, work: Work, merges: Mapping[str, str]) -> pa.Table:
    """What `Answers.given` would be, to respell the labels that the store has from elsewhere."""
    parts = labelled_as(files, work, merges)
    if not any(parts):
        return pa.table({})
    rows = pa.concat_tables(parts)
    labels, nothing = _replaced(rows["label"], merges), pa.nulls(len(rows))
    columns = {"key": rows["key"], "id": rows["id"], "label": labels}
    columns["origin"] = pa.repeat(MERGING, len(rows))
    return pa.table(columns | dict.fromkeys(("line", "written", "check"), nothing))


def _labels(
    reading: Reading, known: Counter[str], decimal: str | None, na_label: bool | None
) -> tuple[pa.ChunkedArray, list[str]]:
    """A gap becomes the empty text, since a null would withdraw the item's label."""
    labels = reading.answers["label"]
    notes: list[str] = []

    def respell(changes: Mapping[str, str], why: str | None) -> Counter[str]:
        nonlocal labels
        labels = _replaced(labels, changes)
        notes.extend(_told(why, changes) if why else ())
        return _counts(labels)

    # A queue's labels are all typed, unless they are copied from the suggestions.
    may_be_ours = reading.has_guards and not reading.columns.key
    seen = respell(spelling.unguarded(labels, known, may_be_ours=may_be_ours), None)
    trimmed = {label: label.strip() for label in seen if label != label.strip()}
    seen = respell(trimmed, "Spaces around a label are no part of it")
    read = _as_cells(seen, known, reading)
    if "NA" in read or ("NA" in seen and na_label is False):
        kept = [it for it in seen if it == "NA" or read.get(it, it)]
        read["NA"] = "NA" if spelling.is_na_a_label(kept, known, na_label) else None
    if gaps := [cell for cell, label in read.items() if not label]:
        notes.append(
            f"Read {cells.listed(gaps)} as blank. If one is a class, name it with --class."
        )
    seen = respell(dict.fromkeys(gaps, ""), None)
    seen = respell(spelling.decimal_points(seen, reading.separator, decimal), "Decimal commas")
    whole = {cell: label for cell, label in read.items() if label}
    respell(whole | spelling.whole_numbers(seen, known), "Whole numbers")
    return labels, notes


def _counts(labels: pa.ChunkedArray) -> Counter[str]:
    counts = counts_of(labels).items()
    return Counter({it: count for it, count in counts if it and it not in SHEET_ERRORS})


def _told(why: str, changes: Mapping[str, str]) -> list[str]:
    pairs = [f"{cells.quoted(old)} as {cells.quoted(new)}" for old, new in changes.items()]
    more = f" and {len(pairs) - _EXAMPLES:,} more" if len(pairs) > _EXAMPLES else ""
    return [f"{why}: read {', '.join(pairs[:_EXAMPLES])}{more}."] if pairs else []


def _as_cells(seen: Counter[str], known: Counter[str], reading: Reading) -> dict[str, str | None]:
    """What the input's label column would make of the cells that nobody has meant as they stand."""
    new = [it for it in seen if it not in known]
    read = zip(new, of_cells(pa.array(new, pa.string())).to_pylist(), strict=True)
    changes = {cell: label for cell, label in read if cell != label}
    if not reading.is_queue:
        return changes
    # In a queue they are typed, unless a tool such as R has filled all its blank rows with them.
    most = max(1, seen.total() / 2)
    return {it: None for it in changes if not (changes[it] or reading.blank) and seen[it] > most}


def ids_of(files: Files, manifest: Manifest, reading: Reading) -> pa.ChunkedArray:
    ids = reading.answers["id"]
    if reading.columns.key or reading.columns.id:
        doubtful = spelling.guarded(ids)
        known = known_ids(files, manifest, {*doubtful, *doubtful.values()})
        return _replaced(ids, spelling.unguarded(ids, known, may_be_ours=reading.has_guards))
    # The file may repeat a content more often than the input does.
    repeats = set(ids.filter(pc.match_substring(ids, "-")).to_pylist())
    surplus = repeats - known_ids(files, manifest, repeats)
    return _replaced(ids, {id: re.sub("-.*", "", id) for id in surplus})


def _replaced(column: pa.ChunkedArray, changes: Mapping[str, str]) -> pa.ChunkedArray:
    if not changes:
        return column
    places = pc.index_in(column, pa.array(list(changes)))
    return pc.coalesce(pa.array(list(changes.values())).take(places), column)
