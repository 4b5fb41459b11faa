"""Write a segment's part of the tables `items` and `duplicates`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.duplicates import kernels as leaders
from unsupervised_core.duplicates.tasks.exact import read_forms
from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene, places_in
from unsupervised_core.duplicates.tasks.neighbor_lists import read_notes
from unsupervised_core.store.vectors import read_vectors, to_matrix
from unsupervised_core.types import StoredFile

DUPLICATES = pa.schema(
    {
        "duplicate_group": pa.int64(),
        "id": pa.string(),
        "kept_id": pa.string(),
        "keep": pa.bool_(),
        "kind": pa.string(),
        "distance": pa.float32(),
        "key": pa.int64(),
    }
)


@dataclass(frozen=True)
class Written:
    items: StoredFile
    duplicates: StoredFile | None
    groups: int
    copies: int
    exact: int


def write(
    scene: Scene, chunk: Chunk, folder: str, notes: Any, told: Any, clumps: pa.Table | None
) -> Written:
    files, name = scene.files, f"{chunk.number:05d}.parquet"
    # A search for near duplicates starts from finished `items`, and needs little of them.
    items = files.read_table(chunk.assigned, None if scene.strict else ["id", "cluster", "key"])
    members = _members(scene, chunk, items, scene.open(told))
    places = places_in(members, "key", items["key"])
    mine = members.select(["duplicate_group", "keep"]).take(pa.array(places, mask=places < 0))
    columns = {
        "outlier_score": _scores(items, read_notes(scene, notes), clumps),
        "duplicate_group": mine["duplicate_group"],
        "keep": mine["keep"].fill_null(True),
    }
    for column, values in columns.items():
        items = items.add_column(items.column_names.index("key"), column, values)
    kinds = {it["values"]: it["counts"] for it in members["kind"].value_counts().tolist()}
    listed = len(members) or not chunk.number  # Readers need a file even if it has no rows.
    return Written(
        items=files.write_table(f"{folder}/items/{name}", items),
        duplicates=files.write_table(f"{folder}/duplicates/{name}", members) if listed else None,
        groups=kinds.get("kept", 0),
        copies=len(members) - kinds.get("kept", 0),
        exact=kinds.get("exact", 0),
    )


def _scores(items: pa.Table, notes: pa.Table | None, clumps: pa.Table | None) -> pa.Array:
    if notes is None:
        return pa.nulls(len(items), pa.float32())
    scores = notes["score"].to_numpy().copy()
    if clumps is not None:
        places = places_in(clumps, "key", items["key"])
        rows = np.flatnonzero(places >= 0)
        scores[rows] = np.maximum(scores[rows], clumps["score"].to_numpy()[places[rows]])
    return pa.array(scores)


def _members(scene: Scene, chunk: Chunk, items: pa.Table, verdicts: pa.Table | None) -> pa.Table:
    if verdicts is None:
        return DUPLICATES.empty_table()
    rows = read_forms(scene, chunk).append_column("id", items["id"])
    places = places_in(verdicts, "form", rows["form"])
    positions = np.flatnonzero(places >= 0)
    rows, verdicts = rows.take(positions), verdicts.take(places[positions])
    keep = pc.equal(rows["key"], verdicts["kept_key"])
    exact = pc.equal(rows["hash"], verdicts["kept_hash"])
    distances = verdicts["distance"].to_numpy()
    if "kept_vector" in verdicts.column_names:
        own = read_vectors(scene.files, chunk.segment.features, positions)
        differences = leaders.to_points(own, scene.metric)
        differences -= leaders.to_points(to_matrix(verdicts["kept_vector"]), scene.metric)
        distances = leaders.to_distance(np.linalg.norm(differences, axis=1), scene.metric)
    columns = {
        "duplicate_group": verdicts["kept_key"],
        "id": rows["id"],
        "kept_id": verdicts["kept_id"],
        "keep": keep,
        "kind": pc.if_else(keep, "kept", pc.if_else(exact, "exact", "near")),
        "distance": distances.astype(np.float32),
        "key": rows["key"],
    }
    return pa.table(columns, schema=DUPLICATES)
