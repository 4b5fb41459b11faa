"""The stage `read`: read the input's new and changed partitions, into batches in scratch.

Each task reads a few partitions. Rows of forgotten items are dropped at once.
"""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core import sources
from unsupervised_core.context import Context, Part, RunState
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.ingest import checks, listing
from unsupervised_core.ingest.id_matching import derive_ids
from unsupervised_core.ingest.listing import RowCounts
from unsupervised_core.ingest.parts import STAGED, count_values
from unsupervised_core.ingest.records import Listing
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
    """What one task has read, or several."""

    batches: list[Part] = field(default_factory=list)
    rejects: list[StoredFile] = field(default_factory=list)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by source and kind
    # The partitions that may give other rows next time, even at the same version.
    unrepeatable: set[str] = field(default_factory=set)
    presence: ColumnPresence = field(default_factory=ColumnPresence)
    endings: dict[str, Sequence[UnterminatedRow]] = field(default_factory=dict)  # by source

    def add(self, other: "_ReadResult") -> None:
        self.batches += other.batches
        self.rejects += other.rejects
        self.counts.update(other.counts)
        self.unrepeatable |= other.unrepeatable
        self.presence.add(other.presence)
        self.endings |= other.endings

    @property
    def lacks_columns(self) -> bool:
        """Whether a partition lacks a feature column. Only all the others can tell if it may."""
        return any(it.absent for it in self.presence.files.values())


def read(context: Context, state: RunState) -> RunState:
    plan, workspace, files = context.plan, context.workspace, context.workspace.files
    stamps = listing.stamp_partitions(plan)
    skipped = listing.find_unchanged(context, stamps)
    result = _read(context, skipped)
    if skipped and result.lacks_columns:
        files.remove(workspace.run_path("rejects"))
        skipped, result = {}, _read(context, ())
    result.presence.check()

    counts = skipped | {
        name: RowCounts(*(result.counts[name, it] for it in RowCounts._fields))
        for name in {*stamps, *(name for name, _ in result.counts)} - skipped.keys()
    }
    is_repeatable = not result.unrepeatable
    names = () if result.lacks_columns else [it for it in stamps if it not in result.unrepeatable]
    partitions = listing.write_partitions(workspace, {stamps[it]: counts[it] for it in names})
    last = plan.previous
    stored = zip(last.segments, last.tables["items"], strict=True) if last else ()
    segments = [Part(file, it.content, it, at, file) for at, (it, file) in enumerate(stored)]
    forgotten = forgotten_rejects(sum(it.forgotten for it in counts.values()))
    path = workspace.run_path("rejects/forgotten.parquet")
    state = replace(
        state.with_sections(Listing(plan.dataset.snapshot if is_repeatable else None, partitions)),
        parts=(*segments, *result.batches),
        skipped={name: it.items for name, it in skipped.items()},
        rejects=(*listing.carry_rejects(context, skipped), *result.rejects),
        benign_rejects=write_rejects(files, path, forgotten),
        counts=replace(state.counts, rows_in=sum(map(sum, counts.values()))),
    )
    checks.check_not_truncated(context, state, result.endings)
    return state


def _read(context: Context, skipped: Container[str]) -> _ReadResult:
    plan, workspace = context.plan, context.workspace
    layout, last, total = plan.features.layout, plan.previous, _ReadResult()
    groups = sources.split(plan.dataset, layout, plan.job, skipped=skipped)
    segments = last.segments if last and last.features.layout == layout else ()
    stored = tuple(segment.content for segment in segments)
    blocklist = Blocklist.read(workspace.files, plan.forgotten)
    arguments = workspace, layout, plan.job, stored, blocklist
    shared = list(map(share, arguments))
    tasks = [call(_read_partitions, *shared, with_data(it), at) for at, it in enumerate(groups)]
    sizes = [sum(partition.size for partition in group) for group in groups]
    for at, group in enumerate(groups):
        if any(it.is_on_client for it in group):
            tasks[at] = share(_read_partitions(*arguments, group, at))
    for result in Executor(context.progress).compute(tasks, "Reading", sizes, unit="bytes"):
        total.add(result)
    return total


def with_data(partitions: Sequence[Partition]) -> Sequence[Partition] | Delayed:
    """Make the chunks of a Dask collection dependencies of the task that reads them."""
    if all(it.lazy is None for it in partitions):
        return partitions
    bare = [replace(it, lazy=None) for it in partitions]
    return call(_computed, bare, *(it.lazy for it in partitions))


def _computed(partitions: Sequence[Partition], *values: object) -> list[Partition]:
    return [replace(it, lazy=value) for it, value in zip(partitions, values, strict=True)]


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

    def counted(rows: pa.Table, kind: str) -> pa.Table:
        """Count rows by their source, and drop those of forgotten items."""
        is_forgotten = blocklist.matches(rows, layout)
        kept = rows.filter(~is_forgotten) if is_forgotten.any() else rows
        for name, some in (kind, kept), ("forgotten", rows.filter(is_forgotten)):
            result.counts.update({(it, name): n for it, n in count_values(some["source"]).items()})
        return kept

    look_up = partial(_stored_hashes, files, stored)
    for count, batch in enumerate(read_items(partitions, layout, job, look_up, observe)):
        name = f"read-{number:05d}-{count:05d}"
        if len(items := counted(batch.items, "items")):
            ids = derive_ids(items["hash"]) if layout.ids == "content" else items["id"]
            entries = items.select(["source", "row", "hash", "digest"]).append_column("id", ids)
            path = workspace.scratch_path(f"{STAGED}/{name}")
            part = Part(
                files.write_ipc(f"{path}-entries.arrow", entries),
                files.write_ipc(
                    f"{path}-content.arrow", items.drop_columns(["source", "row", "id"])
                ),
            )
            result.batches.append(replace(part, new_keys=len(items), to_embed=len(items)))
        path = workspace.run_path(f"rejects/{name}.parquet")
        result.rejects += write_rejects(files, path, counted(batch.rejects, "rejects"))
        if not batch.is_repeatable:
            result.unrepeatable.update(it.name for it in partitions)
    return result


def _stored_hashes(
    files: Files, contents: Sequence[StoredFile], addresses: Sequence[str]
) -> dict[str, bytes]:
    """The hashes of the stored images that were read from these addresses."""
    wanted = pc.field("content", "url").isin(addresses)
    tables = (files.read_table(file, ["content", "hash"]) for file in contents)
    rows = (row for table in tables for row in table.filter(wanted).to_pylist())
    return {row["content"]["url"]: row["hash"] for row in rows}
