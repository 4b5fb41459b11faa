"""Write a segment's files of the tables `items` and `duplicates`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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


_FINDINGS = ["outlier_score", "duplicate_group", "keep"]  # the columns that `items` gets here


@dataclass(frozen=True)
class InspectedSegment:
    items: StoredFile
    duplicates: StoredFile | None
    # The rows of `duplicates` by their `kind`; after a partial search, the change in those counts.
    kinds: Counter[str] = field(default_factory=Counter)

    @classmethod
    def unchanged(cls, segment: SearchInput) -> Self:
        assert segment.stored
        return cls(segment.items, segment.stored.duplicates)


def write_tables(
    search: DuplicateSearch,
    segment: SearchInput,
    scored: ShuffledRows,
    assigned: ShuffledRows,
    folder: str,
    micro_clusters: pa.Table | None,
) -> InspectedSegment:
    """For near duplicates, `items` gets only the columns that splits need."""
    files, name, is_strict = search.files, f"{segment.number:05d}.parquet", search.matcher.strict
    items = files.read_table(segment.items, None if is_strict else ["id", "cluster", "key"])
    items = items.select([it for it in items.column_names if it not in (*_FINDINGS, "defects")])
    keys = items["key"].combine_chunks()
    members = _members(search, segment, items["id"], search.receive(assigned))
    kinds = Counter(members["kind"].to_pylist())
    if search.scope:
        tables = (files.read_table(it.duplicates) for it in segment.earlier if it.duplicates)
        old = pa.concat_tables([DUPLICATES.empty_table(), *tables])
        old = old.filter(pc.is_in(old["key"], keys))
        is_replaced = np.isin(old["duplicate_group"], search.scope.groups)
        # Runs may share a file only if they agree on all its groups, since `forget` edits it once.
        if segment.has_old_items and not (len(members) or is_replaced.any()):
            return InspectedSegment.unchanged(segment)
        kinds.subtract(old["kind"].filter(is_replaced).to_pylist())
        members = pa.concat_tables([old.filter(~is_replaced), members])
        members = members.take(np.argsort(pc.index_in(members["key"], keys)))
    at = pc.index_in(keys, members["key"].combine_chunks())
    columns = [
        _scores(search, segment, keys, search.receive(scored), micro_clusters),
        members["duplicate_group"].take(at),
        members["keep"].take(at).fill_null(True),
    ]
    for column, values in zip(_FINDINGS, columns, strict=True):
        items = items.add_column(items.column_names.index("key"), column, values)
    if is_strict and segment.signatures and (defects := search.matcher.defects(segment.signatures)):
        items = items.add_column(items.column_names.index("key"), "defects", defects)
    return InspectedSegment(
        files.write_table(f"{folder}/items/{name}", items),
        files.write_table(f"{folder}/duplicates/{name}", members) if len(members) else None,
        kinds,
    )


def _scores(
    search: DuplicateSearch,
    segment: SearchInput,
    keys: pa.Array,
    scored: pa.Table | None,
    rescored: pa.Table | None,
) -> pa.Array:
    scores = np.full(len(keys), np.nan, np.float32)
    if search.scope:
        scores[:] = search.read_earlier(segment, "outlier_score")["outlier_score"]
    if scored is not None:
        scores[scored["position"].to_numpy()] = scored["score"]
    if rescored is not None:
        at = find_rows(rescored, "key", keys)
        scores[at >= 0] = np.maximum(scores[at >= 0], rescored["score"].to_numpy()[at[at >= 0]])
    return pa.array(scores, mask=np.isnan(scores))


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
