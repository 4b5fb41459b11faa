"""Read the input once, into batches in the run's scratch folder. Known images are not fetched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import sources
from unsupervised_core.context import Context, Draft, StagedBatch
from unsupervised_core.engine.executor import compute
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.ingest import checks as guard
from unsupervised_core.ingest.memory import check_memory, least_rows
from unsupervised_core.job import Job
from unsupervised_core.sources.columns.presence import Presence
from unsupervised_core.sources.records import Ending, Rows
from unsupervised_core.store.files import Files
from unsupervised_core.store.forgotten import Blocklist, as_rejects
from unsupervised_core.store.listing import Listing, read_hashes, write_hashes
from unsupervised_core.store.rejects import write_rejects
from unsupervised_core.store.staging import write_staged
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Layout, StoredFile


@dataclass(frozen=True)
class Staged:
    batches: tuple[StagedBatch, ...]
    rejects: tuple[StoredFile, ...]
    forgotten: int  # rows of items that were erased, of which nothing is staged
    lasting: bool  # as in a Batch
    hashes: Mapping[bytes, bytes]  # of image files, by their stamps
    presence: Presence
    endings: Mapping[str, Sequence[Ending]]  # by source


@dataclass(frozen=True)
class Earlier:
    """The content of the last run's items."""

    files: Files
    contents: tuple[StoredFile, ...]

    def recall(self, addresses: Sequence[str]) -> dict[str, bytes]:
        """The hashes of the images that were read from these addresses."""
        wanted = pc.field("content", "url").isin(addresses)
        tables = (self.files.read_table(file, ["content", "hash"]) for file in self.contents)
        rows = (row for table in tables for row in table.filter(wanted).to_pylist())
        return {row["content"]["url"]: row["hash"] for row in rows}


def read(context: Context, draft: Draft) -> Draft:
    plan, space = context.plan, context.space
    check_memory(plan, least_rows(plan))
    job, layout = plan.job, draft.features.layout
    known = read_hashes(space.files, plan.previous.listing) if plan.previous else {}
    inputs = [replace(it, hash=known[it.stamp]) if it.stamp in known else it for it in plan.inputs]
    pieces = sources.split(inputs, layout, job)
    last = plan.previous
    segments = last.segments if last and last.features.layout == layout else ()
    contents = tuple(segment.content for segment in segments)
    earlier = Earlier(space.files, contents)
    blocklist = Blocklist.read(space.files, plan.work.forgotten)
    shared = [share(record) for record in (space, layout, job, earlier, blocklist)]
    staged: list[Staged] = compute(
        [call(stage_piece, *shared, piece, number) for number, piece in enumerate(pieces)],
        [piece.size for piece in pieces],
        context.progress,
        "Reading",
        unit="bytes",
    )
    batches = tuple(file for piece in staged for file in piece.batches)
    presence = Presence()
    for piece in staged:
        presence.add(piece.presence)
    presence.check()
    guard.check_ends(context, {k: v for it in staged for k, v in it.endings.items()}, batches)
    rejects = tuple(file for piece in staged for file in piece.rejects)
    rows_in = sum(batch.entries.rows for batch in batches) + sum(file.rows for file in rejects)
    forgotten = as_rejects(sum(piece.forgotten for piece in staged))
    hashes = {stamp: it for piece in staged for stamp, it in piece.hashes.items()}
    return replace(
        draft,
        listing=Listing(
            digest=plan.digest if all(piece.lasting for piece in staged) else None,
            images=write_hashes(space.files, space.own("images.parquet"), hashes),
        ),
        batches=batches,
        rejects=rejects,
        repeats=write_rejects(space.files, space.own("rejects/forgotten.parquet"), forgotten),
        counts=replace(draft.counts, rows_in=rows_in + len(forgotten)),
    )


def stage_piece(
    space: Workspace,
    layout: Layout,
    job: Job,
    earlier: Earlier,
    blocklist: Blocklist,
    piece: sources.Piece,
    number: int,
) -> Staged:
    batches: list[StagedBatch] = []
    rejects: list[StoredFile] = []
    forgotten, lasting, hashes = 0, True, dict[bytes, bytes]()
    images = [part.file for part in piece.parts if part.file.format == "image"]
    stamps = {file.source: file.stamp for file in images if file.stamp}
    presence, endings = Presence(), dict[str, Sequence[Ending]]()

    def observe(rows: Rows, file: sources.InputFile) -> None:
        presence.see(rows, file, layout)
        if rows.endings:
            endings[file.source] = rows.endings

    for count, batch in enumerate(sources.read(piece, layout, job, earlier.recall, observe)):
        name = f"read-{number:05d}-{count:05d}"
        items, faulty = (blocklist.without(it, layout) for it in (batch.items, batch.rejects))
        forgotten += len(batch.items) + len(batch.rejects) - len(items) - len(faulty)
        batch = replace(batch, items=items, rejects=faulty)
        if len(batch.items):
            batches.append(_stage(space, name, batch.items))
        rejects += write_rejects(space.files, space.own(f"rejects/{name}.parquet"), batch.rejects)
        lasting &= batch.lasting
        if stamps:
            rows = batch.items.select(["source", "hash"]).to_pylist()
            hashes |= {stamps[it["source"]]: it["hash"] for it in rows if it["source"] in stamps}
    return Staged(tuple(batches), tuple(rejects), forgotten, lasting, hashes, presence, endings)


def _stage(space: Workspace, name: str, items: pa.Table) -> StagedBatch:
    entries = items.select(["source", "row", "id", "hash", "digest"])
    content = items.drop_columns(["source", "row", "id"])
    return StagedBatch(
        write_staged(space.files, space.scratch(f"{name}-entries.arrow"), entries),
        write_staged(space.files, space.scratch(f"{name}-content.arrow"), content),
    )
