"""Make one new segment, on the workers: gather its rows, embed them in shares, write it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import sources
from unsupervised_core.context import Part
from unsupervised_core.duplicates.tasks import signatures
from unsupervised_core.errors import BadRunError
from unsupervised_core.features.embedding import directionless, embed
from unsupervised_core.sources.records import INPUT, UNSTORED
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Segment
from unsupervised_core.store.rejects import write_rejects
from unsupervised_core.store.staging import read_staged
from unsupervised_core.store.vectors import read_vectors, to_column, to_matrix
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Encoder, Floats, Integers, StoredFile

PLACE = ["key", "id", "source", "row", "cluster"]


@dataclass(frozen=True)
class Recipe:
    """What every segment of a run is made with."""

    space: Workspace
    features: Features
    custom: Encoder | None
    donors: tuple[StoredFile, ...]  # the last run's encoded vectors, by segment


@dataclass(frozen=True)
class Slice:
    """A range of the rows of a part that go on."""

    part: Part
    start: int
    stop: int


@dataclass(frozen=True)
class Gathered:
    rows: pa.Table
    folder: str  # named by the rows and the encoder, so that a later attempt finds it again
    finished: StoredFile | None  # vectors that such an attempt wrote
    pending: Integers  # the rows that have no vector anywhere

    def __sizeof__(self) -> int:  # Dask spills by size
        return int(self.rows.nbytes)


@dataclass(frozen=True)
class Share:
    rows: Integers
    vectors: Floats
    failures: Mapping[int, str] = field(default_factory=dict)  # by row of the segment
    remarks: Mapping[str, int] = field(default_factory=dict)
    signatures: Sequence[bytes | None] = ()  # of images, which are then decoded only once

    def __sizeof__(self) -> int:
        return self.vectors.nbytes + sum(len(it or b"") for it in self.signatures)


@dataclass(frozen=True)
class Written:
    segment: Segment | None  # None if every row was rejected
    places: StoredFile
    rejects: tuple[StoredFile, ...]
    embedded: int
    items_new: int
    items_edited: int
    items_removed: int
    remarks: Counter[str]
    lasting: bool  # whether the same rows are sure to be rejected again


def load_rows(files: Files, span: Slice) -> pa.Table:
    """Read a slice's rows, each with its content, key, id and place."""
    part = span.part
    fates = files.read_table(part.fates)
    new_keys = part.first_key - 1 + np.cumsum(fates["key"].is_null().to_numpy())
    fates = fates.drop_columns("key").append_column("key", pc.coalesce(fates["key"], new_keys))
    fates = fates.slice(span.start, span.stop - span.start)
    rows = files.read_table(part.content) if part.segment else read_staged(files, part.content)
    if part.segment and "content" not in rows.column_names:
        rows = rows.append_column("content", files.read_table(part.segment.encoded)["vector"])
    if len(fates) < len(rows):
        rows = rows.take(fates["position"])
    names = [name for name in rows.column_names if name not in fates.column_names]
    return pa.table({n: fates[n] for n in fates.column_names} | {n: rows[n] for n in names})


def gather(recipe: Recipe, spans: Sequence[Slice]) -> Gathered:
    files, features = recipe.space.files, recipe.features
    rows = sources.concat([load_rows(files, span) for span in spans])
    name = blake2b(features.encoded_fingerprint.encode(), digest_size=12)
    name.update(rows["key"].to_numpy().tobytes())
    name.update(_joined(rows["id"]))
    name.update(_joined(rows["digest"]))
    folder = recipe.space.reusable(f"segments/{name.hexdigest()}")

    pending = rows["donor_segment"].is_null().to_numpy()
    attempts = [name for name in files.names(folder) if name.startswith("vectors-")]
    finished = files.leftover(f"{folder}/{attempts[0]}") if attempts else None
    if finished:
        done = files.read_table(finished, ["key"])["key"].to_numpy()
        pending = pending & ~np.isin(rows["key"].to_numpy(), done)
    return Gathered(rows, folder, finished, np.flatnonzero(pending))


def _joined(column: pa.ChunkedArray) -> pa.Buffer:
    values = column.cast(pa.large_binary()).combine_chunks()
    whole = pa.LargeListArray.from_arrays([0, len(values)], values)
    return pc.binary_join(whole, pa.scalar(b"\0", pa.large_binary()))[0].as_buffer()


def make(recipe: Recipe, spans: Sequence[Slice], number: int) -> Written:
    """All three steps in one task, where there is too little embedding to share."""
    return write(recipe, gather(recipe, spans), number)


def embed_share(recipe: Recipe, gathered: Gathered, number: int, shares: int) -> Share:
    return _embed_rows(recipe, gathered, np.array_split(gathered.pending, shares)[number])


def _embed_rows(recipe: Recipe, gathered: Gathered, mine: Integers) -> Share:
    features = recipe.features
    if not len(mine):
        return Share(mine, np.empty((0, features.encoded_dims), np.float32))
    rows = gathered.rows.slice(mine[0], mine[-1] - mine[0] + 1)
    if len(rows) > len(mine):
        rows = rows.take(mine - mine[0])
    if features.encoder.name == "none":
        return Share(mine, to_matrix(rows["content"]))
    values = sources.load(rows, features.layout)
    signed: list[bytes | None] = []
    if features.layout.kind == "image":
        values = signatures.signing(values, signed)
    found = embed(recipe.space.files, features, values, recipe.custom)
    failures = {int(mine[at]): reason for at, reason in found.failures.items()}
    return Share(mine, found.vectors, failures, found.counts, signed)


def write(recipe: Recipe, gathered: Gathered, number: int, *shares: Share) -> Written:
    space, features, rows = recipe.space, recipe.features, gathered.rows
    vectors = _stored_vectors(recipe, gathered)
    failures: dict[int, str] = {}
    # After the loss of a worker, some shares may stem from an earlier split of the pending rows.
    shared = np.concatenate([gathered.pending[:0], *(share.rows for share in shares)])
    missed = gathered.pending[~np.isin(gathered.pending, shared)]
    shares = (*shares, _embed_rows(recipe, gathered, missed))
    for share in shares:
        vectors[share.rows] = share.vectors
        failures |= share.failures
    failures = directionless(features, vectors) | failures

    failed = np.array(sorted(failures), np.int64)
    reasons = pa.array([failures[row] for row in failed], pa.string())
    rejected = rows.take(failed).append_column("reason", reasons)
    for it in rejected.filter(pc.field("fate") == "absent").slice(0, 1).to_pylist():
        raise BadRunError(
            f'--append keeps the item "{it["id"]}", but it gets no vector now: {it["reason"]}. '
            "Restore it, or keep the last run's --features and --metric.",
            private=[it["reason"]],
        )
    if len(failed):
        good = np.delete(np.arange(len(rows)), failed)
        rows, vectors = rows.take(good), vectors[good]
    segment = _write_files(recipe, gathered.folder, rows, vectors) if len(rows) else None
    if segment and (signed := [it for share in shares for it in share.signatures]):
        hashes = gathered.rows["hash"].take(np.concatenate([share.rows for share in shares]))
        signatures.note(space, segment, hashes, signed)
    return Written(
        segment=segment,
        places=space.files.write_table(
            space.scratch(f"places-{number:05d}.parquet"), rows.select(PLACE)
        ),
        rejects=write_rejects(
            space.files, space.own(f"rejects/features-{number:05d}.parquet"), rejected
        ),
        embedded=int((~np.isin(gathered.pending, failed)).sum()),
        items_new=rows["cluster"].null_count,
        items_edited=rows["edited"].combine_chunks().true_count,
        items_removed=len(rejected) - rejected["cluster"].null_count,
        remarks=sum((Counter(share.remarks) for share in shares), Counter()),
        lasting=not any(reason.startswith(sources.UNFETCHED) for reason in failures.values()),
    )


def _stored_vectors(recipe: Recipe, gathered: Gathered) -> Floats:
    files, rows = recipe.space.files, gathered.rows
    vectors = np.zeros((len(rows), recipe.features.encoded_dims), np.float32)
    if gathered.finished:
        done = files.read_table(gathered.finished)
        vectors[np.isin(rows["key"].to_numpy(), done["key"].to_numpy())] = to_matrix(done["vector"])
    donors = rows["donor_segment"].fill_null(-1).to_numpy()
    positions = rows["donor_position"].fill_null(-1).to_numpy()
    for donor in np.unique(donors[donors >= 0]):
        mine = donors == donor
        vectors[mine] = read_vectors(files, recipe.donors[donor], positions[mine])
    return vectors


def _write_files(recipe: Recipe, folder: str, rows: pa.Table, vectors: Floats) -> Segment:
    files, keys = recipe.space.files, rows["key"].to_numpy()
    survivors = blake2b(keys.tobytes(), digest_size=4).hexdigest()

    def once(name: str, table: pa.Table) -> StoredFile:
        path = f"{folder}/{name}-{survivors}.parquet"
        return files.leftover(path) or files.write_table(path, table)

    given = recipe.features.encoder.name == "none"  # Then the vectors are the content.
    kept = ["key", "id", "hash", "digest", *([] if given else ["content"])]
    kept += [name for name in rows.column_names if name.startswith((INPUT, UNSTORED))]
    content = once("content", rows.select(kept))
    encoded = once(
        "vectors", rows.select(["key", "id"]).append_column("vector", to_column(vectors))
    )
    return Segment(content, encoded, encoded, (int(keys.min()), int(keys.max())))
