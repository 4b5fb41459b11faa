"""Give every item a split, and keep it from run to run."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from dask.delayed import Delayed

from unsupervised_core.duplicates.stage import run_search, scene_of
from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene
from unsupervised_core.duplicates.tasks.links import find_links
from unsupervised_core.duplicates.tasks.search import Search
from unsupervised_core.engine.buckets import buckets_for
from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.labels.context import Desk
from unsupervised_core.labels.keyed_table import carry
from unsupervised_core.labels.pick.audit import held_keys
from unsupervised_core.labels.predict.step import has_classes
from unsupervised_core.labels.split.tables import SIDE, Pen, Sheet, read_entries, write_sides
from unsupervised_core.labels.split.tasks.group_constraints import follow_kin
from unsupervised_core.labels.split.tasks.stratification import Dealer, deal_out
from unsupervised_core.modalities.table.copies import ids_count
from unsupervised_core.store.books import Book
from unsupervised_core.store.splits import EXAMPLES, NAMES, SetAside, Splits
from unsupervised_core.store.work import Work
from unsupervised_core.types import StoredFile


def split(desk: Desk, work: Work, ratios: tuple[float, float, float]) -> Work:
    """Split all items afresh. Only the history remains of any earlier split."""
    history = work.splits.history if work.splits else ()
    return follow_splits(desk, replace(work, splits=Splits(history, (), "", ratios)))


def follow_splits(desk: Desk, work: Work) -> Work:
    """Give the run's new items their splits."""
    last, space, manifest = work.splits, desk.space, desk.manifest
    if last is None or last.items == desk.items:
        return work
    book = carry(desk, last.book, SIDE, "splits")
    scene, chunks, fresh = _scene(desk, last)
    chunks, has_near = _near_duplicates(desk, scene, chunks)
    sheets = _sheets(desk, work, last, book, chunks)
    buckets = buckets_for(manifest.counts.items)
    entries = [call(read_entries, space.files, sheet) for sheet in sheets]
    # An exact copy is near nothing that its original isn't near.
    links = _links(desk, replace(scene, buckets=buckets), chunks, fresh) if has_near else []
    entries = follow_kin(entries, links, buckets)
    changes = exchange(
        deal_out(entries, _dealer(desk, work, last, buckets)), len(sheets), by="segment"
    )
    folders = space.derived("splits"), space.lasting("splits")
    pen = share(Pen(space.files, *folders, manifest.run, datetime.now(UTC)))
    written = compute(
        [call(write_sides, pen, sheet, it) for sheet, it in zip(sheets, changes, strict=True)],
        [sheet.items.rows for sheet in sheets],
        desk.progress,
        "Splitting",
    )
    splits = Splits(
        history=(*last.history, *(it.history for it in written if it.history)),
        live=tuple(it.live for it in written),
        items=desk.items,
        ratios=last.ratios,
        counts={name: sum(int(it.counts[at]) for it in written) for at, name in enumerate(NAMES)},
        leaks=sum(it.leaks for it in written),
        run=manifest.run,
        newly_excluded=_together([it.excluded for it in written]),
        newly_leaking=_together([it.leaking for it in written]),
        book=replace(book, pages=tuple(it.page for it in written)),
        compared=tuple(segment.features.path for segment in manifest.segments),
        threshold=manifest.findings.duplicate_distance,
    )
    return replace(work, splits=splits)


def _sheets(
    desk: Desk, work: Work, last: Splits, book: Book, chunks: Sequence[Chunk]
) -> list[Sheet]:
    views = dict(zip(last.book.pages, last.live, strict=True))
    return [
        Sheet(
            number=at,
            content=segment.content,
            items=chunks[at].assigned,
            page=book.pages[at],
            labels=work.labels.live[at] if work.labels else None,
            live=views.get(book.pages[at]),
        )
        for at, segment in enumerate(desk.manifest.segments)
    ]


def _dealer(desk: Desk, work: Work, last: Splits, buckets: int) -> Dealer:
    clusters = desk.space.files.read_table(desk.manifest.tables["clusters"][0], ["cluster", "size"])
    parts = zip(
        clusters["cluster"].to_pylist(), map(buckets_for, clusters["size"].to_pylist()), strict=True
    )
    spread = {cluster: count for cluster, count in parts if count > 1}
    audited, by_class = held_keys(desk.space.files, work), has_classes(desk, work)
    return Dealer(last.ratios, desk.manifest.job["seed"], buckets, spread, audited, by_class)


def _scene(desk: Desk, last: Splits) -> tuple[Scene, list[Chunk], set[int]]:
    """The search for near duplicates, and the segments that the last split has not searched."""
    manifest, findings = desk.manifest, desk.manifest.findings
    name, threshold = f"links-{secrets.token_hex(4)}", findings.duplicate_distance
    # Rows with equal features share a split, whatever their other cells.
    columns = replace(findings.columns, compared=())
    scene = scene_of(desk.space, name, manifest.features, manifest.segments, columns)
    scene = replace(scene, strict=False, threshold=threshold, last_threshold=threshold)
    compared = set(last.compared if last.threshold == threshold else ())
    fresh = {at for at, it in enumerate(manifest.segments) if it.features.path not in compared}
    chunks = [
        Chunk(
            at,
            segment,
            items,
            findings.signatures[at].file if findings.signatures else None,
            earlier=() if at in fresh else ((segment.content, items),),
        )
        for at, (segment, items) in enumerate(
            zip(manifest.segments, manifest.tables["items"], strict=True)
        )
    ]
    return scene, chunks, fresh


def _near_duplicates(desk: Desk, scene: Scene, chunks: list[Chunk]) -> tuple[list[Chunk], bool]:
    """Chunks whose `duplicate_group` holds near duplicates, and whether any is no exact copy.

    The run's own groups hold only copies, and two items can leak without being copies.
    """
    findings, layout = desk.manifest.findings, scene.layout
    by_vector = layout.kind == "vector" and not (findings.columns.compared or ids_count(layout))
    if by_vector or not findings.rules:  # Then the run has used the same test.
        return chunks, findings.duplicates > findings.exact_duplicates
    search = Search(chunks, _neighbors(desk), None, partial(_fixed, scene.threshold), scene.folder)
    written = run_search(scene, search, desk.progress, "Finding near duplicates")[1]
    chunks = [replace(chunk, assigned=it.items) for chunk, it in zip(chunks, written, strict=True)]
    return chunks, any(it.copies > it.exact for it in written)


def _fixed(threshold: float, spacing: float) -> float:
    return threshold


def _neighbors(desk: Desk) -> list[StoredFile]:
    files = desk.manifest.tables.get("neighbors", ())
    return [file for file in files if file.rows and desk.manifest.counts.items > 1]


def _links(desk: Desk, scene: Scene, chunks: Sequence[Chunk], fresh: set[int]) -> list[Delayed]:
    if not (fresh and (neighbors := _neighbors(desk))):
        return []

    def run(tasks: Sequence[Delayed]) -> list[Any]:
        return compute(tasks, [1] * len(tasks), desk.progress, "Comparing groups", "tasks")

    return find_links(scene, chunks, neighbors, fresh, run)


def _together(parts: Sequence[SetAside]) -> SetAside:
    ids = tuple(id for part in parts for id in part.ids)
    return SetAside(sum(part.count for part in parts), ids[:EXAMPLES])
