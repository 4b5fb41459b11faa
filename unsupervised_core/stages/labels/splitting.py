"""Give every item a split, and keep it from run to run."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from dask.delayed import Delayed

from unsupervised_core.blocks.buckets import buckets_for
from unsupervised_core.blocks.crew import compute
from unsupervised_core.blocks.exchange import exchange
from unsupervised_core.blocks.findings.links import find_links
from unsupervised_core.blocks.findings.scene import Chunk, Scene
from unsupervised_core.blocks.labels.dealing import Dealer, deal_out
from unsupervised_core.blocks.labels.kinship import follow_kin
from unsupervised_core.blocks.tasks import call, share
from unsupervised_core.stages.labels.auditing import held_keys
from unsupervised_core.stages.labels.carrying import carry
from unsupervised_core.stages.labels.desk import Desk
from unsupervised_core.stages.labels.predicting import has_classes
from unsupervised_core.stages.labels.sides import SIDE, Pen, Sheet, read_entries, write_sides
from unsupervised_core.store.books import Book
from unsupervised_core.store.splits import EXAMPLES, NAMES, SetAside, Splits
from unsupervised_core.store.work import Work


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
    sheets = _sheets(desk, work, last, book)
    buckets = buckets_for(manifest.counts.items)
    entries = [call(read_entries, space.files, sheet) for sheet in sheets]
    entries = follow_kin(entries, _links(desk, last, buckets), buckets)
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


def _sheets(desk: Desk, work: Work, last: Splits, book: Book) -> list[Sheet]:
    views, items = dict(zip(last.book.pages, last.live, strict=True)), desk.manifest.tables["items"]
    return [
        Sheet(
            number=at,
            content=segment.content,
            items=items[at],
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


def _links(desk: Desk, last: Splits, buckets: int) -> list[Delayed]:
    manifest, findings = desk.manifest, desk.manifest.findings
    neighbors = [file for file in manifest.tables.get("neighbors", ()) if file.rows]
    compared = set(last.compared if last.threshold == findings.duplicate_distance else ())
    fresh = {at for at, it in enumerate(manifest.segments) if it.features.path not in compared}
    # An exact copy is near nothing that its original isn't near.
    if not (fresh and neighbors and findings.duplicates > findings.exact_duplicates):
        return []
    scene = Scene(
        desk.space.files,
        desk.space.scratch(f"links-{secrets.token_hex(4)}"),
        manifest.features.layout,
        manifest.features.metric,
        items=manifest.counts.items,
        segments=len(manifest.segments),
        buckets=buckets,
        threshold=findings.duplicate_distance,
    )
    signatures = [it.file for it in findings.signatures]
    chunks = [
        Chunk(at, segment, manifest.tables["items"][at], signatures[at] if signatures else None)
        for at, segment in enumerate(manifest.segments)
    ]

    def run(tasks: Sequence[Delayed]) -> list[Any]:
        return compute(tasks, [1] * len(tasks), desk.progress, "Comparing groups", "tasks")

    return find_links(scene, chunks, neighbors, fresh, run)


def _together(parts: Sequence[SetAside]) -> SetAside:
    ids = tuple(id for part in parts for id in part.ids)
    return SetAside(sum(part.count for part in parts), ids[:EXAMPLES])
