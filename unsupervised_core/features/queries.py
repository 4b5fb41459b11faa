"""Turn a query into features, in the very way that the stored items got theirs."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import sources
from unsupervised_core.errors import InputError
from unsupervised_core.features.codes.kernels.codec import Codec
from unsupervised_core.features.embedding import directionless, embed
from unsupervised_core.job import Job
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features, Manifest
from unsupervised_core.store.rejects import place
from unsupervised_core.store.vectors import read_vectors
from unsupervised_core.types import Encoder, Floats

HOLDS = {"text": "texts", "image": "images", "table": "table rows", "vector": "vectors"}
WITNESSES = 8


@dataclass(frozen=True)
class Queries:
    vectors: Floats  # (q, d)
    places: pa.Table | None = None  # where in a file each query stands
    itself: str | None = None  # the id of the item that is the query


def from_value(
    files: Files, manifest: Manifest, kind: str, query: Any, custom: Encoder | None
) -> Queries:
    features = manifest.features
    if kind == "id":
        return Queries(_stored_vector(files, manifest, query), itself=query)
    if kind != features.layout.kind:
        held = features.layout.kind
        own = f"--{held}, " if held in ("text", "image") else ""
        raise InputError(f"This store holds {HOLDS[held]}. Search it with {own}--id or --input.")
    if kind == "image":
        query = sources.open_image(os.fspath(query))
    elif kind == "text" and not query.strip():
        raise InputError("The text to search for is empty.")
    elif kind == "vector":
        try:
            query = np.asarray(query, np.float64)
        except (TypeError, ValueError):
            query = np.empty(0)
        if query.shape != (features.layout.dims,) or not np.isfinite(query).all():
            raise InputError(f"A query must be a list of {features.layout.dims} finite numbers.")
        query = query - (features.layout.origin or 0)
    vectors, failures = _encode(files, features, [query], custom)
    if failures:
        raise InputError(f"The query gets no vector: {failures[0]}.")
    return Queries(vectors)


def check_encoder(files: Files, manifest: Manifest, custom: Encoder) -> None:
    """An object has no name to go by, so it must give a few stored items their stored vectors."""
    segment, features = manifest.segments[0], manifest.features
    content = files.read_table(segment.content).slice(0, WITNESSES)
    if features.encoder.settings["family"] != "object":
        raise InputError(f"This store's encoder is {features.encoder.name}. Pass no other.")
    found = embed(files, features, sources.load(content, features.layout), custom)
    stored = read_vectors(files, segment.encoded)[:WITNESSES]
    differs = np.linalg.norm(found.vectors - stored, axis=1) > 0.05 * np.linalg.norm(stored, axis=1)
    if np.delete(differs, list(found.failures)).any():
        raise InputError(
            "This encoder is not the one that made the store's vectors. Pass that one."
        )


def _stored_vector(files: Files, manifest: Manifest, id: str) -> Floats:
    for segment in manifest.segments:
        at = pc.index(files.read_table(segment.features, ["id"])["id"], id).as_py()
        if at >= 0:
            return read_vectors(files, segment.features)[at : at + 1]
    raise InputError(f'No item has the id "{id}". The table items lists the ids.')


def from_file(
    files: Files, manifest: Manifest, location: str, custom: Encoder | None, **reading: Any
) -> Queries:
    features = manifest.features
    job = Job(inputs=[location], out=files.root, **reading)
    inputs = sources.list_inputs(job)
    # Queries need the store's feature columns, but no ids.
    layout = features.layout
    if layout.ids == "column" or layout.kind == "vector":
        layout = replace(layout, ids="content", id_column=None)
    vectors, places = [], []
    for piece in sources.split(inputs, layout, job):
        for batch in sources.read(piece, layout, job):
            where = batch.items.select(["source", "row"])
            _refuse(batch.rejects)
            encoded, failures = _encode(files, features, sources.load(batch.items, layout), custom)
            for at, reason in failures.items():
                _refuse(where.slice(at, 1).append_column("reason", [[reason]]))
            vectors.append(encoded)
            places.append(where)
    if not places:
        raise InputError(f"{location} has no rows to search for.")
    return Queries(np.concatenate(vectors), pa.concat_tables(places))


def _refuse(rejects: pa.Table) -> None:
    for it in rejects.slice(0, 1).to_pylist():
        raise InputError(
            f"{place(it['source'], it['row'])} cannot be a query: {it['reason'].rstrip('.')}. "
            "Mend it, or take it out of --input."
        )


def _encode(
    files: Files, features: Features, values: Iterable[Any], custom: Encoder | None
) -> tuple[Floats, dict[int, str]]:
    found = embed(files, features, values, custom)
    vectors, failures = found.vectors, {**directionless(features, found.vectors), **found.failures}
    if features.reduction:
        vectors = Codec.from_arrays(read_arrays(files, features.reduction.arrays)).encode(vectors)
    return vectors, failures
