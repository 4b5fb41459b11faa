"""Write a segment's files of the tables `items` and `duplicates`."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.duplicates.tasks.candidates import read_summaries
from unsupervised_core.duplicates.tasks.exact import read_hashes
from unsupervised_core.duplicates.tasks.search import DuplicateSearch, SearchInput
from unsupervised_core.engine.shuffle import ShuffledRows
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.numerics.distances import from_euclidean
from unsupervised_core.types import StoredFile

DUPLICATES = pa.schema(
    {
        "duplicate_group": pa.int64(),  # the key of the item to keep
        "id": pa.string(),
        "kept_id": pa.string(),
        "keep": pa.bool_(),
        "kind": pa.string(),  # kept; exact if the content is the kept item's; else near
        "distance": pa.float32(),
        "key": pa.int64(),
    }
)


@dataclass(frozen=True)
class InspectedSegment:
    items: StoredFile
    duplicates: StoredFile | None
    kinds: Counter[str]  # the rows of `duplicates`, by their `kind`


def write_tables(
    search: DuplicateSearch,
    segment: SearchInput,
    summarised: ShuffledRows,
    assigned: ShuffledRows,
    folder: str,
    with_scores: bool,
    micro_clusters: pa.Table | None,
) -> InspectedSegment:
    """Without scores, as for near duplicates, `items` gets only the columns that splits need."""
    files, name = search.files, f"{segment.number:05d}.parquet"
    items = files.read_table(segment.items, None if with_scores else ["id", "cluster", "key"])
    members = _members(search, segment, items["id"], search.receive(assigned))
    at = pc.index_in(items["key"], members["key"].combine_chunks())
    columns = {
        "duplicate_group": members["duplicate_group"].take(at),
        "keep": members["keep"].take(at).fill_null(True),
    }
    if with_scores:
        scores = _scores(items, read_summaries(search, summarised), micro_clusters)
        columns = {"outlier_score": scores, **columns}
    for column, values in columns.items():
        items = items.add_column(items.column_names.index("key"), column, values)
    is_listed = len(members) or not segment.number  # Readers need one file, even without rows.
    return InspectedSegment(
        files.write_table(f"{folder}/items/{name}", items),
        files.write_table(f"{folder}/duplicates/{name}", members) if is_listed else None,
        Counter({it["values"]: it["counts"] for it in members["kind"].value_counts().tolist()}),
    )


def _scores(items: pa.Table, summaries: pa.Table | None, rescored: pa.Table | None) -> pa.Array:
    if summaries is None:
        return pa.nulls(len(items), pa.float32())
    scores = summaries["score"].to_numpy().copy()
    if rescored is not None:
        at = find_rows(rescored, "key", items["key"])
        scores[at >= 0] = np.maximum(scores[at >= 0], rescored["score"].to_numpy()[at[at >= 0]])
    return pa.array(scores)


def _members(
    search: DuplicateSearch, segment: SearchInput, ids: pa.Array, assignments: pa.Table | None
) -> pa.Table:
    if assignments is None:
        return DUPLICATES.empty_table()
    rows = read_hashes(search, segment).append_column("id", ids)
    at = find_rows(assignments, "exact_hash", rows["exact_hash"])
    positions = np.flatnonzero(at >= 0)
    rows, assignments = rows.take(positions), assignments.take(at[positions])
    keep = pc.equal(rows["key"], assignments["kept_key"])
    is_exact = pc.equal(rows["hash"], assignments["kept_hash"])
    distances = assignments["distance"].to_numpy()
    if "kept_vector" in assignments.column_names:
        own = search.files.read_rows(segment.features, positions, ["vector"])["vector"]
        differences = search.points(own) - search.points(assignments["kept_vector"])
        distances = from_euclidean(np.linalg.norm(differences, axis=1), search.metric)
    columns = {
        "duplicate_group": assignments["kept_key"],
        "id": rows["id"],
        "kept_id": assignments["kept_id"],
        "keep": keep,
        "kind": pc.if_else(keep, "kept", pc.if_else(is_exact, "exact", "near")),
        "distance": distances.astype(np.float32),
        "key": rows["key"],
    }
    return pa.table(columns, schema=DUPLICATES)
