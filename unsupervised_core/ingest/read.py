"""The stage `read`: read the input once, into batches in the run's scratch folder.

Each task reads a few partitions. Rows of forgotten items are dropped at once, and an image whose
hash the last run recorded is not fetched again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow.compute as pc

from unsupervised_core import sources
from unsupervised_core.context import Context, RunState, StagedBatch
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.ingest import checks
from unsupervised_core.ingest.records import Listing, read_hashes, write_hashes
from unsupervised_core.job import Job
from unsupervised_core.modalities.items import read_items
from unsupervised_core.sources.columns.presence import ColumnPresence
from unsupervised_core.sources.protocol import Partition, RowBatch, UnterminatedRow
from unsupervised_core.store.blocklist import Blocklist
from unsupervised_core.store.files import Files
from unsupervised_core.store.rejects import forgotten_rejects, write_rejects
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Layout, StoredFile


@dataclass
class _ReadResult:
    """What one task has read."""

    batches: list[StagedBatch] = field(default_factory=list)
    rejects: list[StoredFile] = field(default_factory=list)
    forgotten: int = 0  # rows of items that were erased, of which nothing is written
    repeatable: bool = True  # whether the same versions of the partitions would give the same rows
    hashes: dict[bytes, bytes] = field(default_factory=dict)  # of image files, by their versions
    presence: ColumnPresence = field(default_factory=ColumnPresence)
    endings: dict[str, Sequence[UnterminatedRow]] = field(default_factory=dict)  # by source


def read(context: Context, state: RunState) -> RunState:
    plan, workspace, files = context.plan, context.workspace, context.workspace.files
    job, layout, last = plan.job, state.features.layout, plan.previous
    known_hashes = read_hashes(files, last.section(Listing)) if last else {}
    groups = sources.split(plan.dataset, layout, job, known_hashes)
    segments = last.segments if last and last.features.layout == layout else ()
    stored = tuple(segment.content for segment in segments)
    blocklist = Blocklist.read(files, plan.forgotten)
    shared = [share(it) for it in (workspace, layout, job, stored, blocklist)]
    results: list[_ReadResult] = Executor(context.progress).compute(
        [call(_read_partitions, *shared, group, number) for number, group in enumerate(groups)],
        "Reading",
        [sum(partition.size for partition in group) for group in groups],
        unit="bytes",
    )

    presence, endings, hashes = ColumnPresence(), {}, {}
    for result in results:
        presence.add(result.presence)
        endings.update(result.endings)
        hashes.update(result.hashes)
    batches = tuple(batch for it in results for batch in it.batches)
    presence.check()
    checks.check_not_truncated(context, endings, batches)

    rejects = tuple(file for it in results for file in it.rejects)
    forgotten = forgotten_rejects(sum(it.forgotten for it in results))
    rows_in = sum(batch.entries.rows for batch in batches) + sum(file.rows for file in rejects)
    listing = Listing(
        digest=plan.dataset.snapshot if all(it.repeatable for it in results) else None,
        images=write_hashes(files, workspace.run_path("images.parquet"), hashes),
    )
    forgotten_path = workspace.run_path("rejects/forgotten.parquet")
    return replace(
        state.with_sections(listing),
        batches=batches,
        rejects=rejects,
        benign_rejects=write_rejects(files, forgotten_path, forgotten),
        counts=replace(state.counts, rows_in=rows_in + len(forgotten)),
    )


def _read_partitions(
    workspace: Workspace,
    layout: Layout,
    job: Job,
    stored: Sequence[StoredFile],
    blocklist: Blocklist,
    partitions: Sequence[Partition],
    number: int,
) -> _ReadResult:
    files, result = workspace.files, _ReadResult()

    def observe(rows: RowBatch, partition: Partition) -> None:
        result.presence.record(rows, partition, layout)
        if rows.endings:
            result.endings[partition.name] = rows.endings

    look_up = partial(_stored_hashes, files, stored)
    for count, batch in enumerate(read_items(partitions, layout, job, look_up, observe)):
        name = f"read-{number:05d}-{count:05d}"
        items, rejects = (blocklist.without(it, layout) for it in (batch.items, batch.rejects))
        result.forgotten += len(batch.items) + len(batch.rejects) - len(items) - len(rejects)
        if len(items):
            entries = items.select(["source", "row", "id", "hash", "digest"])
            content = items.drop_columns(["source", "row", "id"])
            result.batches.append(
                StagedBatch(
                    files.write_ipc(workspace.scratch_path(f"{name}-entries.arrow"), entries),
                    files.write_ipc(workspace.scratch_path(f"{name}-content.arrow"), content),
                )
            )
        path = workspace.run_path(f"rejects/{name}.parquet")
        result.rejects += write_rejects(files, path, rejects)
        result.repeatable &= batch.is_repeatable
        result.hashes |= sources.hashes_by_version(partitions, items)
    return result


def _stored_hashes(
    files: Files, contents: Sequence[StoredFile], addresses: Sequence[str]
) -> dict[str, bytes]:
    """The hashes of the stored images that were read from these addresses."""
    wanted = pc.field("content", "url").isin(addresses)
    tables = (files.read_table(file, ["content", "hash"]) for file in contents)
    rows = (row for table in tables for row in table.filter(wanted).to_pylist())
    return {row["content"]["url"]: row["hash"] for row in rows}
