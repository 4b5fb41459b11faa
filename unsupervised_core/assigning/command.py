"""`Results.assign` and `Results.assign_to`: choose where to assign, and write the rows."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from unsupervised_core.assigning.assigner import Assigner
from unsupervised_core.errors import InputError
from unsupervised_core.features.new_items import NewItems
from unsupervised_core.store.output_files import WRITERS, checked_target, replacing
from unsupervised_core.types import Encoder, Progress

STEP = "Assigning"


@dataclass(frozen=True)
class AssignRequest:
    new: NewItems
    encoder: Encoder | None
    workers: tuple[Any, ...]  # the fields of `Workers`, whose module imports Dask
    progress: Progress


@dataclass(frozen=True)
class Assigned:
    """The account of a file that `Results.assign_to` has written."""

    rows: int
    """All rows of the input, each of which is a row of the file."""
    rejected: int
    """Those that got no cluster."""
    novel: int
    duplicates: int
    """Copies of a stored item."""
    near_duplicates: int
    """Near duplicates of a stored item, which include the copies."""


def assign(assigner: Assigner, request: AssignRequest) -> Generator[pa.Table, None, None]:
    """The results, chunk by chunk. An input of a single chunk stays in this process."""
    new, done = request.new, 0
    is_lazy = any(it.lazy is not None for group in new.groups for it in group)
    if not (is_lazy or any(it is not None for it in request.workers)):
        chunks = (
            it for group in new.groups for it in new.reader.chunks(group, assigner.chunk_rows)
        )
        if len(first := list(islice(chunks, 2))) < 2:
            assigner.index.load()
            yield from (assigner.assign(it, request.encoder) for it in first)
            return

    from unsupervised_core.assigning.tasks import assign_in_rounds
    from unsupervised_core.engine.cluster.on_demand import Workers, check_workers_see, workers_for

    request.progress(STEP, done, None)
    with workers_for(Workers(*request.workers), is_light=False) as client:
        files, manifest = assigner.index.files.source, assigner.index.manifest
        check_workers_see(client, files, manifest.tables["items"][0].path, lambda: None)
        for rows in assign_in_rounds(client, assigner, new, request.encoder):
            request.progress(STEP, done := done + len(rows), None)
            yield rows


def assign_to(assigner: Assigner, request: AssignRequest, to: str) -> Assigned:
    from unsupervised_core.export.command import write_rows

    target = checked_target(assigner.index.files, assigner.index.manifest, to, WRITERS)
    inputs = {it.url for group in request.new.groups for it in group}
    if target.exists() and any(Path(it).resolve() == target for it in inputs):
        raise InputError(f"{to} is part of the input, and would be lost. Choose another --to.")
    counts = Counter[str]()

    def counted(tables: Iterator[pa.Table]) -> Iterator[pa.RecordBatch]:
        for rows in tables:
            counts.update({it: len(rows) - rows[it].null_count for it in rows.column_names})
            counts["is_novel"] += rows["novel"].combine_chunks().true_count
            yield from rows.to_batches()

    with replacing(target) as partial, closing(assign(assigner, request)) as tables:
        rows = write_rows(assigner.schema, counted(tables), partial)
    names = "rejected", "is_novel", "duplicate_of", "near_duplicate_of"
    return Assigned(rows, *(counts[it] for it in names))
