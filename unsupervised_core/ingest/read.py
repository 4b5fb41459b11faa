"""The stage `read`: read the input once, into batches in the run's scratch folder.

One task reads each partition. Rows of forgotten items are dropped at once, and an image whose hash
the last run recorded is not fetched again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import sources
from unsupervised_core.context import Context, RunState, StagedBatch
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.ingest import checks
from unsupervised_core.ingest.memory import check_memory, least_rows
from unsupervised_core.ingest.records import Listing, read_hashes, write_hashes
from unsupervised_core.job import Job
from unsupervised_core.sources.columns.presence import Presence
from unsupervised_core.sources.records import Ending, Rows
from unsupervised_core.store.blocklist import Blocklist
from unsupervised_core.store.files import Files
from unsupervised_core.store.rejects import forgotten_rejects, write_rejects
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Layout, StoredFile


@dataclass(frozen=True)
class _ReadResult:
    batches: tuple[StagedBatch, ...]
    rejects: tuple[StoredFile, ...]
    forgotten: int  # rows of items that were erased, of which nothing is staged
    lasting: bool  # as in a Batch
    hashes: Mapping[bytes, bytes]  # of image files, by their stamps
    presence: Presence
    endings: Mapping[str, Sequence[Ending]]  # by source


@dataclass(frozen=True)
class _StoredContents:
    """The content of the last run's items."""

    files: Files
    contents: tuple[StoredFile, ...]

    def recall(self, addresses: Sequence[str]) -> dict[str, bytes]:
        """The hashes of the images that were read from these addresses."""
        wanted = pc.field("content", "url").isin(addresses)
        tables = (self.files.read_table(file, ["content", "hash"]) for file in self.contents)
        rows = (row for table in tables for row in table.filter(wanted).to_pylist())
        return {row["content"]["url"]: row["hash"] for row in rows}


def read(context: Context, state: RunState) -> RunState:
    plan, workspace = context.plan, context.workspace
    check_memory(plan, least_rows(plan))
    job, layout = plan.job, state.features.layout
    known = read_hashes(workspace.files, plan.previous.section(Listing)) if plan.previous else {}
    inputs = [replace(it, hash=known[it.stamp]) if it.stamp in known else it for it in plan.inputs]
    pieces = sources.split(inputs, layout, job)
    last = plan.previous
    segments = last.segments if last and last.features.layout == layout else ()
    contents = tuple(segment.content for segment in segments)
    stored = _StoredContents(workspace.files, contents)
    blocklist = Blocklist.read(workspace.files, plan.forgotten)
    shared = [share(record) for record in (workspace, layout, job, stored, blocklist)]
    staged: list[_ReadResult] = Executor(context.progress).compute(
        [call(_read_partition, *shared, piece, number) for number, piece in enumerate(pieces)],
        "Reading",
        [piece.size for piece in pieces],
        unit="bytes",
    )
    batches = tuple(file for piece in staged for file in piece.batches)
    presence = Presence()
    for piece in staged:
        presence.add(piece.presence)
    presence.check()
    checks.check_not_truncated(
        context, {k: v for it in staged for k, v in it.endings.items()}, batches
    )
    rejects = tuple(file for piece in staged for file in piece.rejects)
    rows_in = sum(batch.entries.rows for batch in batches) + sum(file.rows for file in rejects)
    forgotten = forgotten_rejects(sum(piece.forgotten for piece in staged))
    hashes = {stamp: it for piece in staged for stamp, it in piece.hashes.items()}
    listing = Listing(
        digest=plan.digest if all(piece.lasting for piece in staged) else None,
        images=write_hashes(workspace.files, workspace.run_path("images.parquet"), hashes),
    )
    return replace(
        state.with_sections(listing),
        batches=batches,
        rejects=rejects,
        benign_rejects=write_rejects(
            workspace.files, workspace.run_path("rejects/forgotten.parquet"), forgotten
        ),
        counts=replace(state.counts, rows_in=rows_in + len(forgotten)),
    )


def _read_partition(
    workspace: Workspace,
    layout: Layout,
    job: Job,
    stored: _StoredContents,
    blocklist: Blocklist,
    piece: sources.Piece,
    number: int,
) -> _ReadResult:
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

    for count, batch in enumerate(sources.read(piece, layout, job, stored.recall, observe)):
        name = f"read-{number:05d}-{count:05d}"
        items, faulty = (blocklist.without(it, layout) for it in (batch.items, batch.rejects))
        forgotten += len(batch.items) + len(batch.rejects) - len(items) - len(faulty)
        batch = replace(batch, items=items, rejects=faulty)
        if len(batch.items):
            batches.append(_write_batch(workspace, name, batch.items))
        rejects += write_rejects(
            workspace.files, workspace.run_path(f"rejects/{name}.parquet"), batch.rejects
        )
        lasting &= batch.lasting
        if stamps:
            rows = batch.items.select(["source", "hash"]).to_pylist()
            hashes |= {stamps[it["source"]]: it["hash"] for it in rows if it["source"] in stamps}
    return _ReadResult(
        tuple(batches), tuple(rejects), forgotten, lasting, hashes, presence, endings
    )


def _write_batch(workspace: Workspace, name: str, items: pa.Table) -> StagedBatch:
    entries = items.select(["source", "row", "id", "hash", "digest"])
    content = items.drop_columns(["source", "row", "id"])
    return StagedBatch(
        workspace.files.write_ipc(workspace.scratch_path(f"{name}-entries.arrow"), entries),
        workspace.files.write_ipc(workspace.scratch_path(f"{name}-content.arrow"), content),
    )
