"""Makes one new segment on the workers: gather its rows, embed them in several tasks, write it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.context import Part
from unsupervised_core.encoders import Embeddings
from unsupervised_core.errors import BadRunError
from unsupervised_core.features.embedding import embed, zero_vectors
from unsupervised_core.features.signatures import keep_signatures
from unsupervised_core.ingest.parts import PROVENANCE, read_content, read_matches
from unsupervised_core.modalities import Matcher, Unreadable, modality_of
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.sources.records import INPUT, UNSTORED, concat
from unsupervised_core.store.arrays import read_vectors, to_column, to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Segment
from unsupervised_core.store.rejects import write_rejects
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Encoder, Floats, Integers, StoredFile

# A thread that feeds a GPU takes this many of a core's tasks at once, which fills its batches.
DEVICE_SPEEDUP = 16


@dataclass(frozen=True)
class EmbeddingSpec:
    """What every segment of a run is made with."""

    workspace: Workspace
    features: Features
    custom: Encoder | None  # the job's encoder object
    stored_vectors: tuple[StoredFile, ...]  # the last run's encoded vectors, by segment

    @property
    def matcher(self) -> Matcher:
        return modality_of(self.features.layout).matcher(self.workspace.files)


class PartSlice(NamedTuple):
    """A range of the matched rows of a part."""

    part: Part
    start: int
    stop: int


@dataclass(frozen=True)
class SegmentRows:
    """The rows of a segment that is being made."""

    table: pa.Table
    folder: str  # named by the rows and the encoder, so that a later attempt finds it again
    checkpoint: StoredFile | None  # the vectors that an earlier attempt wrote there
    pending: Integers  # the positions of the rows that have no vector anywhere

    def __sizeof__(self) -> int:  # Dask spills by size.
        return int(self.table.nbytes)


@dataclass(frozen=True)
class EmbeddedRows:
    """The result of one embedding task."""

    positions: Integers  # in the segment
    embeddings: Embeddings
    signatures: Sequence[bytes | None] = ()  # made now, so that an image is decoded only once
    has_transient_failure: bool = False

    def __sizeof__(self) -> int:
        return self.embeddings.vectors.nbytes + sum(len(it or b"") for it in self.signatures)


@dataclass(frozen=True)
class WrittenSegment:
    """What the client learns of a new segment."""

    segment: Segment | None  # None if every row was rejected
    provenance: StoredFile
    rejects: tuple[StoredFile, ...]
    counts: Counter[str]  # by field of `Counts`
    remarks: Counter[str]
    has_transient_failure: bool  # The same input may give other rejects next time.


def load_rows(files: Files, part: Part, start: int = 0, stop: int | None = None) -> pa.Table:
    """Read a part's matched rows, or a range of them, each with its content and provenance."""
    matches = read_matches(files, part)
    new_keys = part.first_key - 1 + np.cumsum(matches["key"].is_null().to_numpy())
    keys = pc.coalesce(matches["key"], new_keys)
    matches = matches.drop_columns("key").append_column("key", keys)[start:stop]
    rows = read_content(files, part)
    if part.segment and "content" not in rows.column_names:
        rows = rows.append_column("content", files.read_table(part.segment.encoded)["vector"])
    if part.segment or len(matches) < len(rows):
        rows = rows.take(matches["position"])
    names = [name for name in rows.column_names if name not in matches.column_names]
    return pa.table({n: matches[n] for n in matches.column_names} | {n: rows[n] for n in names})


def gather(spec: EmbeddingSpec, slices: Sequence[PartSlice]) -> SegmentRows:
    files = spec.workspace.files
    rows = concat([load_rows(files, *it) for it in slices])
    digest = blake2b(spec.features.encoded_fingerprint.encode(), digest_size=12)
    digest.update(rows["key"].to_numpy().tobytes())
    digest.update(_joined(rows["id"]))
    digest.update(_joined(rows["digest"]))
    folder = spec.workspace.content_addressed_path(f"segments/{digest.hexdigest()}")

    pending = rows["vector_segment"].is_null().to_numpy()
    attempts = [name for name in files.names(folder) if name.startswith("vectors-")]
    checkpoint = files.describe_if_intact(f"{folder}/{attempts[0]}") if attempts else None
    if checkpoint:
        done = files.read_table(checkpoint, ["key"])["key"].to_numpy()
        pending = pending & ~np.isin(rows["key"].to_numpy(), done)
    return SegmentRows(rows, folder, checkpoint, np.flatnonzero(pending))


def _joined(column: pa.ChunkedArray) -> pa.Buffer:
    values = column.cast(pa.large_binary()).combine_chunks()
    whole = pa.LargeListArray.from_arrays([0, len(values)], values)
    return pc.binary_join(whole, pa.scalar(b"\0", pa.large_binary()))[0].as_buffer()


def gather_and_write(
    spec: EmbeddingSpec, slices: Sequence[PartSlice], number: int
) -> WrittenSegment:
    """All three steps in one task, where there is little embedding, or a GPU does it."""
    return write(spec, gather(spec, slices), number)


def embed_part(spec: EmbeddingSpec, rows: SegmentRows, number: int, parts: int) -> EmbeddedRows:
    return _embed(spec, rows.table, np.array_split(rows.pending, parts)[number])


def _embed(spec: EmbeddingSpec, table: pa.Table, positions: Integers) -> EmbeddedRows:
    features = spec.features
    if not len(positions):
        return EmbeddedRows(positions, Embeddings(np.empty((0, features.encoded_dims), np.float32)))
    table = table[positions[0] : positions[-1] + 1]
    if len(table) > len(positions):
        table = table.take(positions - positions[0])
    if features.encoder.name == "none":
        return EmbeddedRows(positions, Embeddings(to_matrix(table["content"])))
    matcher = spec.matcher
    signatures: list[bytes | None] = []
    unreadable: list[Unreadable] = []

    def observed(value: Any) -> Any:
        if is_unreadable := isinstance(value, Unreadable):
            unreadable.append(value)
        if matcher.signature_type is not None:
            signatures.append(None if is_unreadable else matcher.signature_of(value))
        return value

    values = map(observed, matcher.modality.load(table))
    found = embed(spec.workspace.files, features, values, spec.custom)
    return EmbeddedRows(positions, found, signatures, any(it.is_transient for it in unreadable))


def write(
    spec: EmbeddingSpec, rows: SegmentRows, number: int, *parts: EmbeddedRows
) -> WrittenSegment:
    """Join stored and new vectors, embed any row that still has none, and write the files."""
    workspace, table = spec.workspace, rows.table
    vectors = _stored_vectors(spec, rows)
    # After the loss of a worker, some parts may stem from an earlier split of the pending rows.
    covered = np.concatenate([rows.pending[:0], *(part.positions for part in parts)])
    left = rows.pending[~np.isin(rows.pending, covered)]
    pieces = [left[it] for it in spans(len(left), DEVICE_SPEEDUP * spec.features.encoder.task_rows)]
    parts = (*parts, *parallel_map(partial(_embed, spec, table), pieces))
    failures: dict[int, str] = {}
    for part in parts:
        vectors[part.positions] = part.embeddings.vectors
        failures |= {int(part.positions[at]): why for at, why in part.embeddings.failures.items()}
    failures = zero_vectors(spec.features, vectors) | failures

    failed = np.array(sorted(failures), np.int64)
    reasons = pa.array([failures[row] for row in failed], pa.string())
    rejected = table.take(failed).append_column("reason", reasons)
    for it in rejected.filter(~pc.field("is_read")).slice(0, 1).to_pylist():
        raise BadRunError(
            f'--append keeps the item "{it["id"]}", but it gets no vector now: {it["reason"]}. '
            "Restore it, or keep the last run's --features and --metric.",
            private=[it["reason"]],
        )
    if len(failed):
        good = np.delete(np.arange(len(table)), failed)
        table, vectors = table.take(good), vectors[good]
    segment = _write_files(spec, rows.folder, table, vectors) if len(table) else None
    if segment and (signatures := [it for part in parts for it in part.signatures]):
        hashes = rows.table["hash"].take(np.concatenate([part.positions for part in parts]))
        keep_signatures(workspace, spec.matcher, segment, hashes, signatures)
    files, name = workspace.files, f"{number:05d}.parquet"
    return WrittenSegment(
        segment,
        files.write_table(
            workspace.scratch_path(f"provenance-{name}"), table.select([*PROVENANCE, "edited"])
        ),
        write_rejects(files, workspace.run_path(f"rejects/features-{name}"), rejected),
        Counter(
            rows_embedded=int((~np.isin(rows.pending, failed)).sum()),
            items_new=table["cluster"].null_count,
            items_edited=table["edited"].combine_chunks().true_count,
            items_removed=len(rejected) - rejected["cluster"].null_count,
        ),
        remarks=sum((Counter(part.embeddings.counts) for part in parts), Counter()),
        has_transient_failure=any(part.has_transient_failure for part in parts),
    )


def _stored_vectors(spec: EmbeddingSpec, rows: SegmentRows) -> Floats:
    """The vectors that an earlier attempt or the last run has, and zeros for the other rows."""
    files, table = spec.workspace.files, rows.table
    vectors = np.zeros((len(table), spec.features.encoded_dims), np.float32)
    if rows.checkpoint:
        done = files.read_table(rows.checkpoint)
        is_done = np.isin(table["key"].to_numpy(), done["key"].to_numpy())
        vectors[is_done] = to_matrix(done["vector"])
    segments = table["vector_segment"].fill_null(-1).to_numpy()
    positions = table["vector_position"].fill_null(-1).to_numpy()
    for segment in np.unique(segments[segments >= 0]):
        is_there = segments == segment
        vectors[is_there] = read_vectors(files, spec.stored_vectors[segment], positions[is_there])
    return vectors


def _write_files(spec: EmbeddingSpec, folder: str, rows: pa.Table, vectors: Floats) -> Segment:
    files, keys = spec.workspace.files, rows["key"].to_numpy()
    # Another attempt may reject other rows, so the files are named by the keys that remain.
    suffix = blake2b(keys.tobytes(), digest_size=4).hexdigest()

    def write_once(name: str, table: pa.Table) -> StoredFile:
        path = f"{folder}/{name}-{suffix}.parquet"
        return files.describe_if_intact(path) or files.write_table(path, table)

    is_given = spec.features.encoder.name == "none"  # Then the vectors are the content.
    kept = ["key", "id", "hash", "digest", *([] if is_given else ["content"])]
    kept += [name for name in rows.column_names if name.startswith((INPUT, UNSTORED))]
    content = write_once("content", rows.select(kept))
    table = rows.select(["key", "id"]).append_column("vector", to_column(vectors))
    encoded = write_once("vectors", table)
    return Segment(content, encoded, encoded, (int(keys.min()), int(keys.max())))
