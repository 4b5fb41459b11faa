"""Search a run's index, and describe the items found."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.features.queries import Queries
from unsupervised_core.modalities import modality_of
from unsupervised_core.neighbors import search as vector_search
from unsupervised_core.neighbors.records import StoredIndex
from unsupervised_core.neighbors.tables import ItemVectors
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.types import Integers


def search(files: Files, manifest: Manifest, queries: Queries, top: int) -> pa.Table:
    """The `top` items nearest to each query, which leave out an item that is itself the query."""
    wanted = top + (queries.item_id is not None)
    stored, index = ItemVectors(files, manifest.segments), manifest.section(StoredIndex)
    hits = vector_search.search(stored, index, queries.vectors, wanted)
    items = describe(files, manifest, np.unique(hits.keys))
    found = items.take(pc.index_in(hits.keys.ravel(), items["key"]))
    found = found.add_column(1, "distance", [hits.distances.ravel()]).drop_columns("key")
    if queries.item_id is not None:
        return found.filter(pc.field("id") != queries.item_id).slice(0, top)
    if queries.provenance is not None:
        asked = queries.provenance.take(np.repeat(np.arange(len(hits.keys)), hits.keys.shape[1]))
        found = found.append_column("query_source", asked["source"])
        found = found.append_column("query_row", asked["row"])
    return found


def describe(files: Files, manifest: Manifest, keys: Integers) -> pa.Table:
    """The id, cluster, key and preview of one or more items."""
    parts, modality = [], modality_of(manifest.features.layout)
    for segment, items in zip(manifest.segments, manifest.tables["items"], strict=True):
        if not ((keys >= segment.keys[0]) & (keys <= segment.keys[1])).any():
            continue
        rows = files.read_table(items, ["id", "cluster", "key"])
        at = np.flatnonzero(np.isin(rows["key"].to_numpy(), keys))
        if len(at):
            shown = modality.previews(files.read_table(segment.content).take(at))
            parts.append(rows.take(at).append_column("preview", pa.array(shown)))
    return pa.concat_tables(parts)
