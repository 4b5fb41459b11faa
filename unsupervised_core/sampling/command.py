"""`Results.sample`: draw the items on the workers, and write them with their input's columns."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.cluster.on_demand import Workers, check_workers_see, workers_for
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.errors import InputError
from unsupervised_core.export.command import check_sheet_size, write_rows
from unsupervised_core.export.expression import Expression, identifier
from unsupervised_core.export.items import ItemColumns, content_column, label_columns
from unsupervised_core.ingest.input_columns import InputColumns
from unsupervised_core.labels.records import Work
from unsupervised_core.modalities.base import ExportColumn
from unsupervised_core.sampling.tasks import SampleSpec, draw
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.output_files import WRITERS, checked_target, replacing
from unsupervised_core.types import Progress
from unsupervised_core.wording import counted


@dataclass(frozen=True)
class SampleRequest:
    """The arguments of `Results.sample`."""

    size: int
    by: str
    where: str | None
    seed: int
    workers: Workers
    progress: Progress


def sample(
    files: Files, manifest: Manifest, work: Work, request: SampleRequest, to: str
) -> tuple[int, list[str]]:
    """Write a sample, and return the number of rows and any notes for the user."""
    if request.size < 1:
        raise InputError(f"--size cannot be {request.size}. Give the number of items to draw.")
    target = checked_target(files, manifest, to, WRITERS)
    check_sheet_size(target, min(request.size, manifest.counts.items))
    content = content_column(files, manifest, target)
    own = ["id", "cluster", "theme", *label_columns(work)]
    taken = [*own, *([content.field.name] if content else [])]
    items = ItemColumns(files, manifest, work, taken)
    spec = _spec(manifest, items, request)
    with workers_for(request.workers, is_light=True) as client:
        check_workers_see(client, files, manifest.tables["items"][0].path, lambda: None)
        picks = draw(files, manifest, spec, Executor(request.progress))

    inputs = InputColumns(files, manifest)
    fields = [*map(items.schema.field, own), *([content.field] if content else [])]
    schema = pa.schema(fields + inputs.exported_fields(taken), content and content.metadata)
    with content or nullcontext(), replacing(target) as partial:
        tables = _read_picks(manifest, picks, items, own, inputs, content)
        batches = (it for rows in tables for it in pa.table(rows, schema=schema).to_batches())
        count = write_rows(schema, batches, partial)
    return count, _notes(request, picks, count) + (content.notes() if content else [])


def _spec(manifest: Manifest, items: ItemColumns, request: SampleRequest) -> SampleSpec:
    columns = {name.lower(): name for name in items.schema.names}
    column = columns.get(request.by.lower())
    if request.by == "label" and not column:
        raise InputError("--by label needs labels, which `unsupervised label import` records.")
    if column == "theme" and not sum(it.rows for it in manifest.tables.get("themes", ())):
        raise InputError("--by theme needs themes, and the run has none. Run again with --themes.")
    sql = identifier(column) if column else request.by
    by = Expression.bind("--by", sql, "text", items.schema, items.formats)
    where = None if request.where is None else items.condition(request.where)
    return SampleSpec(items, by, where, column == "label", request.size, request.seed)


def _read_picks(
    manifest: Manifest,
    picks: pa.Table,
    items: ItemColumns,
    own: list[str],
    inputs: InputColumns,
    content: ExportColumn | None,
) -> Iterator[list[pa.ChunkedArray]]:
    """The columns of some of the sample's rows at a time."""
    numbers, starts, sizes = np.unique(picks["segment"], return_index=True, return_counts=True)
    for number, start, size in zip(numbers.tolist(), starts, sizes, strict=True):
        segment, positions = manifest.segments[number], picks["position"][start:][:size].to_numpy()
        rows = pa.table(items.read(number, own)).take(positions)
        for column in inputs.read(segment, positions=positions).columns[1:]:
            rows = rows.append_column("input", column)
        is_picked = pa.array(np.isin(np.arange(segment.content.rows), positions))
        for part in content.added_to(rows, len(own), segment, is_picked) if content else [rows]:
            yield (part.filter(part[len(own)].is_valid()) if content else part).columns


def _notes(request: SampleRequest, picks: pa.Table, written: int) -> list[str]:
    counts = np.unique(picks["stratum"], return_counts=True)[1].tolist() or [0]
    each = " to ".join(f"{it:,}" for it in sorted({min(counts), max(counts)}))
    matching = "" if request.where is None else " that match --where"
    lost = len(picks) - written
    notes = {
        f"Drew {each} from each of {counted(len(counts), 'group')} by {request.by}.": counts[1:],
        f"Not counting copies, the store has only {counted(len(picks), 'item')}{matching} to draw "
        "from.": len(picks) < request.size,
        f"Left out: {lost:,} whose image is gone or has changed.": lost,
    }
    return [note for note, applies in notes.items() if applies]
