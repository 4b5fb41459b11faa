"""Makes a segment's signatures: what its modality computes once of each item, to find duplicates.

Cheap signatures come from the stored content, in one task. Those that need the loaded item, such
as an image's thumbnail, are made while it is embedded and kept in scratch. Only the items that
neither this run nor an earlier one has signed are loaded again.
"""

from collections.abc import Sequence
from math import ceil
from operator import getitem

import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core.engine.tasks import call
from unsupervised_core.modalities import Matcher, Unreadable
from unsupervised_core.sources.records import HASH, hash_of
from unsupervised_core.store.manifest import Segment
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile

_TASK_ITEMS = 256  # to load, which is about a second's work for images
_COLUMNS = ["hash", "signature"]


def segment_signatures(
    workspace: Workspace, matcher: Matcher, segment: Segment, known: Sequence[StoredFile], path: str
) -> Delayed:
    """The task that writes the file `path`, and gives the fields of its record `Signatures`.

    `known` are earlier signature files that may have some of the segment's items.
    """
    if matcher.signature_type is None:
        return call(_write_content_signatures, matcher, segment.content, path)
    rows = call(_with_known, matcher, segment.content, known, _scratch_path(workspace, segment))
    count = ceil(segment.content.rows / _TASK_ITEMS)
    pending = call(_unsigned, matcher, rows, count)
    parts = [
        call(_signatures_of_loaded, matcher, call(getitem, pending, it)) for it in range(count)
    ]
    return call(_write, matcher, path, rows, *parts)


def keep_signatures(
    workspace: Workspace,
    matcher: Matcher,
    segment: Segment,
    hashes: pa.ChunkedArray,
    signatures: Sequence[bytes | None],
) -> None:
    """Keep the signatures that were made while embedding, for `segment_signatures` to find."""
    table = pa.table([hashes, pa.array(signatures, matcher.signature_type)], _COLUMNS)
    workspace.files.write_table(_scratch_path(workspace, segment), table)


def _scratch_path(workspace: Workspace, segment: Segment) -> str:
    return workspace.scratch_path(
        f"signatures-{hash_of(segment.content.path.encode()).hex()}.parquet"
    )


def _write_content_signatures(
    matcher: Matcher, content: StoredFile, path: str
) -> tuple[StoredFile, int]:
    rows = matcher.files.read_table(content, ["hash", "content"])
    table = pa.table({"hash": rows["hash"], **matcher.content_signatures(rows)})
    return matcher.files.write_table(path, table), 0


def _with_known(
    matcher: Matcher, content: StoredFile, known: Sequence[StoredFile], scratch_path: str
) -> pa.Table:
    files = matcher.files
    rows = files.read_table(content, ["hash", "content"])
    tables = [pa.table([pa.array([], HASH), pa.array([], matcher.signature_type)], _COLUMNS)]
    for file in [files.describe(scratch_path), *known] if files.exists(scratch_path) else known:
        table = files.read_table(file).drop_null()
        tables.append(table.filter(pc.is_in(table["hash"], rows["hash"].combine_chunks())))
    return rows.append_column("signature", _look_up(rows, tables))


def _unsigned(matcher: Matcher, rows: pa.Table, parts: int) -> list[pa.Table]:
    """One row for each distinct content that has no signature yet, divided among the tasks."""
    rows = rows.filter(rows["signature"].is_null()).select(["hash", "content"])
    rows = rows.take(pc.index_in(rows["hash"].unique(), rows["hash"].combine_chunks()))
    return [rows.take(it) for it in matcher.modality.divide(rows, parts)]


def _signatures_of_loaded(matcher: Matcher, rows: pa.Table) -> pa.Table:
    values = matcher.modality.load(rows)
    found = [None if isinstance(it, Unreadable) else matcher.signature_of(it) for it in values]
    return pa.table([rows["hash"], pa.array(found, matcher.signature_type)], _COLUMNS)


def _write(
    matcher: Matcher, path: str, rows: pa.Table, *parts: pa.Table
) -> tuple[StoredFile, int, dict[str, int]]:
    found = _look_up(rows, [rows.select(_COLUMNS).drop_null(), *parts])
    file = matcher.files.write_table(path, pa.table([rows["hash"], found], _COLUMNS))
    return file, found.null_count, matcher.count_defects(file)


def _look_up(rows: pa.Table, known: Sequence[pa.Table]) -> pa.ChunkedArray:
    table = pa.concat_tables(known)
    return table["signature"].take(pc.index_in(rows["hash"], table["hash"].combine_chunks()))
