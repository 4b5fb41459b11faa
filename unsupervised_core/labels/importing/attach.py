"""Record people's labels, and keep each with its item from run to run."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import dask
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.labels.context import Desk
from unsupervised_core.labels.importing.label_column import BEQUEATHED, columns_for, labels_in
from unsupervised_core.labels.importing.resolve import resolve
from unsupervised_core.labels.importing.writing import Entered, Entry, enter, live_view
from unsupervised_core.labels.keyed_table import carry
from unsupervised_core.labels.queues.known import counts_of, known_labels
from unsupervised_core.labels.queues.spelling import is_na_a_label, look_alikes
from unsupervised_core.sources.columns.cells import name_key
from unsupervised_core.store.books import Book
from unsupervised_core.store.files import Files
from unsupervised_core.store.labels import WORDS, Labels
from unsupervised_core.store.sql import query
from unsupervised_core.store.staging import read_staged
from unsupervised_core.store.work import Work
from unsupervised_core.types import StoredFile

_COMPARED_LABELS = 100  # of each segment, to tell whether NA is one of them
_ROWS = pa.schema({"line": pa.int64(), "id": pa.string(), "label": pa.string()})
_NOTABLE = pa.schema([*_ROWS, ("current", pa.string()), ("outcome", pa.string())])


@dataclass(frozen=True)
class Recorded:
    """The counts are of items. The tables hold rows: line, id, label."""

    new: int
    corrected: int
    withdrawn: int
    unchanged: int
    corrections: pa.Table  # Their label has replaced `current`.
    unknown: pa.Table  # These and the rest were not taken. They mean no item.
    conflicts: pa.Table  # They give one item different labels, so it gets none of them.
    outdated: pa.Table  # Their origin said so before, and the label has become `current` since.


def record(
    desk: Desk, work: Work, given: pa.Table, *, overwrite: bool = False
) -> tuple[Work, Recorded]:
    """Take labels in. `given` has the columns of `resolving.GIVEN`.

    A null label withdraws the item's. The same rows again leave the work as it is.
    """
    if not len(given):
        return work, _account([], [])
    labels = _carried(desk, work.labels)
    known, unknown = resolve(desk, given)
    entry = share(_entry(desk, overwrite=overwrite))
    pages = enumerate(zip(labels.book.pages, known, strict=True))
    results = compute(
        [call(enter, entry, at, page, rows) for at, (page, rows) in pages] + unknown,
        [segment.content.rows for segment in desk.manifest.segments] + [0] * len(unknown),
        desk.progress,
        "Recording labels",
    )
    entered = {at: it for at, it in enumerate(results[: len(known)]) if it}
    if any(it.page for it in entered.values()):
        work = replace(
            work, labels=replace(_with(labels, entered), overridden=0, has_look_alikes=False)
        )
    return work, _account(list(entered.values()), results[len(known) :])


def follow_labels(desk: Desk, work: Work) -> Work:
    """Fit the labels to a run's items, and take in the new cells of its label column."""
    column, last = desk.manifest.features.layout.label_column, work.labels
    if not (last or column):
        return work
    labels = replace(_carried(desk, last), column=column, overridden=0, has_look_alikes=False)
    if column:
        seen = set(last.book.segments if last and last.column == column else ())
        before = known_labels(desk.space.files, Work(labels))
        keep_na = _is_na_a_label(desk, column, seen, before)
        seen = set() if keep_na and "NA" not in before else seen  # Their NA were read as gaps.
        entered = _enter_column(desk, labels.book, column, seen, keep_na)
        labels = _with(labels, entered)
        known = known_labels(desk.space.files, Work(labels))
        labels = replace(
            labels,
            overridden=sum(it.overridden for it in entered.values()),
            has_look_alikes=bool(look_alikes(known, known)),
        )
    return replace(work, labels=labels) if labels.history else work


def _is_na_a_label(desk: Desk, column: str, seen: Set[str], known: Counter[str]) -> bool:
    fresh = [it.content for it in desk.manifest.segments if it.content.path not in seen]
    found = dask.compute(*(call(_commonest, desk.space.files, it, column) for it in fresh))
    return is_na_a_label(set().union(*found), known, desk.manifest.job.get("na_label"))


def _commonest(files: Files, content: StoredFile, column: str) -> set[str]:
    counts = counts_of(_filled_cells(files, content, column, (), True)["label"])
    return {*dict(counts.most_common(_COMPARED_LABELS)), *counts.keys() & {"NA"}}


def _enter_column(
    desk: Desk, book: Book, column: str, seen: Set[str], keep_na: bool
) -> dict[int, Entered]:
    """An unchanged cell repeats the column's last word, so it undoes no correction."""
    files, entry = desk.space.files, share(_entry(desk))
    contents = enumerate(segment.content for segment in desk.manifest.segments)
    folder = desk.space.scratch(BEQUEATHED)
    bequests = tuple(f"{folder}/{name}" for name in files.names(folder))
    fresh = {at: it for at, it in contents if bequests or it.path not in seen}
    cells = {
        at: call(_filled_cells, files, it, column, bequests, keep_na) for at, it in fresh.items()
    }
    results = compute(
        [call(enter, entry, at, book.pages[at], it) for at, it in cells.items()],
        [content.rows for content in fresh.values()],
        desk.progress,
        "Reading the label column",
    )
    return {at: it for at, it in zip(fresh, results, strict=True) if it}


def _filled_cells(
    files: Files, content: StoredFile, column: str, bequests: Sequence[str], keep_na: bool
) -> pa.Table:
    with files.parquet(content) as parquet:
        names = [it for it in parquet.schema_arrow.names if name_key(it) in columns_for(column)]
    rows = files.read_table(content, ["key", "id", "hash", *names])
    labels = labels_in(rows, column, keep_na=keep_na)
    for path in bequests:
        left = read_staged(files, StoredFile(path, 0, 0))
        labels = pc.coalesce(labels, left["label"].take(pc.index_in(rows["id"], left["id"])))
    return query(
        "select *, $origin as origin, 0 as line from rows where label is not null",
        {"origin": f"column {name_key(column)}"},
        rows=rows.drop_columns(names).append_column("label", labels),
    )


def _carried(desk: Desk, labels: Labels | None) -> Labels:
    """The labels, for this run's items."""
    last = labels or Labels((), (), desk.items)
    book = carry(desk, last.book, WORDS, "labels")
    if book == last.book:
        return replace(last, items=desk.items)
    files, folder = desk.space.files, desk.space.derived("labels")
    views = dict(zip(last.book.pages, last.live, strict=True))
    fresh = {page: at for at, page in enumerate(book.pages) if page not in views}
    results = compute(
        [call(_write_view, files, it, f"{folder}/{at:05d}.parquet") for it, at in fresh.items()]
        + [call(_count, files, file) for file in book.away],
        [file.rows for file in (*fresh, *book.away)],
        desk.progress,
        "Listing the labels",
    )
    views |= dict(zip(fresh, results, strict=False))
    live = tuple(views[page] for page in book.pages)
    return replace(last, live=live, items=desk.items, gone=sum(results[len(fresh) :]), book=book)


def _write_view(files: Files, page: StoredFile, path: str) -> StoredFile:
    return files.write_table(path, live_view(files.read_table(page)))


def _count(files: Files, away: StoredFile) -> int:
    return len(live_view(files.read_table(away)))


def _entry(desk: Desk, *, overwrite: bool = False) -> Entry:
    space = desk.space
    folders = space.derived("labels"), space.lasting("labels")
    return Entry(space.files, *folders, datetime.now(UTC), overwrite)


def _with(labels: Labels, entered: Mapping[int, Entered]) -> Labels:
    pages, live = list(labels.book.pages), list(labels.live)
    for at, it in entered.items():
        pages[at], live[at] = it.page or pages[at], it.live or live[at]
    return replace(
        labels,
        history=(*labels.history, *(it.history for it in entered.values() if it.history)),
        live=tuple(live),
        book=replace(labels.book, pages=tuple(pages)),
    )


def _account(entered: Sequence[Entered], unknown: Sequence[pa.Table]) -> Recorded:
    tally: Counter[str] = sum((it.tally for it in entered), Counter())
    notable = _by_line([it.notable for it in entered], _NOTABLE)
    return Recorded(
        new=tally["new"],
        corrected=tally["corrected"],
        withdrawn=tally["withdrawn"],
        unchanged=tally["unchanged"],
        unknown=_by_line(unknown, _ROWS),
        corrections=notable.filter(pc.field("outcome") == "corrected").drop_columns("outcome"),
        conflicts=notable.filter(pc.field("outcome") == "conflict").select(_ROWS.names),
        outdated=notable.filter(pc.field("outcome") == "outdated").drop_columns("outcome"),
    )


def _by_line(tables: Sequence[pa.Table], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *tables]).sort_by("line")
