"""Turns a query into features, by the same steps that gave the stored items theirs."""

import os
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.errors import InputError
from unsupervised_core.features.codes.kernels import Codec
from unsupervised_core.features.embedding import embed, zero_vectors
from unsupervised_core.features.new_items import NewItems
from unsupervised_core.features.words import check_takes_words, embed_in_text_tower, is_joint
from unsupervised_core.modalities import modality_of
from unsupervised_core.store.arrays import read_arrays, read_vectors
from unsupervised_core.store.cache import CachedFiles
from unsupervised_core.store.files import Files
from unsupervised_core.store.id_lookup import likely_segments
from unsupervised_core.store.manifest import Features, Manifest
from unsupervised_core.store.rejects import describe_row
from unsupervised_core.types import Encoder, Floats

CHECKED_ITEMS = 8  # that an encoder object must give their stored vectors


@dataclass(frozen=True)
class Queries:
    vectors: Floats  # (q, d)
    provenance: pa.Table | None = None  # of several queries: each one's `row`, and any `source`
    item_ids: Sequence[str] | None = None  # of the stored items that are the queries
    are_unlike_items: bool = False  # such as words among images


def from_value(
    files: CachedFiles, manifest: Manifest, option: str, query: Any, custom: Encoder | None
) -> Queries:
    """One query or a list of them. `option` is the argument of `search` that gave it."""
    features, modality = manifest.features, modality_of(manifest.features.layout)
    is_batch = _is_batch(option, query)
    if not (values := list(query) if is_batch else [query]):
        raise InputError(f"The list of `{option}` is empty. Give at least one query.")
    rows = pa.table({"row": np.arange(len(values))}) if is_batch else None
    if option == "id":
        vectors = np.concatenate([_stored_vector(files, manifest, it) for it in values])
        return Queries(vectors, rows, values)
    if option == "text" and modality.is_visual:
        check_takes_words(features, "--text")
        if not all(it.strip() for it in values):
            raise InputError("The query cannot be searched for: the text is empty.")
        return Queries(embed_in_text_tower(features, values), rows, are_unlike_items=True)
    if option != modality.query_option:
        own = "" if modality.is_record else f"--{modality.query_option}, "
        raise InputError(
            f"This store holds {modality.plural}. Search it with {own}--id or --input."
        )
    vectors, failures = encode(files, features, list(map(modality.load_query, values)), custom)
    for row, reason in failures.items():
        raise InputError(f"The query{f' in row {row}' * is_batch} gets no vector: {reason}.")
    return Queries(vectors, rows)


def _is_batch(option: str, query: Any) -> bool:
    if option != "vector":
        return not isinstance(query, str | os.PathLike)
    is_list = isinstance(query, list | tuple) and len(query) > 0
    return getattr(query, "ndim", 1) == 2 or (is_list and isinstance(query[0], Sized))


def embed_words(
    files: Files, features: Features, texts: Sequence[str], custom: Encoder | None
) -> tuple[Floats, dict[int, str]]:
    """Like `encode`, for texts in any store that `check_takes_words` allows."""
    if is_joint(features):
        return embed_in_text_tower(features, texts), {}
    return encode(CachedFiles.of(files), features, texts, custom)


def check_encoder(files: Files, manifest: Manifest, custom: Encoder) -> None:
    """An object has no name to go by, so it must give a few stored items their stored vectors."""
    segment, features = manifest.segments[0], manifest.features
    content = files.read_table(segment.content).slice(0, CHECKED_ITEMS)
    if features.encoder.settings["family"] != "object":
        raise InputError(f"This store's encoder is {features.encoder.name}. Pass no other.")
    found = embed(files, features, modality_of(features.layout).load(content), custom)
    stored = read_vectors(files, segment.encoded, np.arange(len(content)))
    differs = np.linalg.norm(found.vectors - stored, axis=1) > 0.05 * np.linalg.norm(stored, axis=1)
    if np.delete(differs, list(found.failures)).any():
        raise InputError(
            "This encoder is not the one that made the store's vectors. Pass that one."
        )


def _stored_vector(files: CachedFiles, manifest: Manifest, id: str) -> Floats:
    likely, others = likely_segments(files, manifest.segments, pa.array([id]))
    for segment in (manifest.segments[number] for number in likely + others):
        at = pc.index(files.read_table(segment.content, ["id"])["id"], id).as_py()
        if at >= 0:
            return read_vectors(files, segment.features, np.array([at]))
    raise InputError(f'No item has the id "{id}". The table items lists the ids.')


def from_items(
    files: CachedFiles, features: Features, new: NewItems, custom: Encoder | None
) -> Queries:
    """A query for each row. One that gets no vector is an error."""
    vectors, provenance = [np.empty((0, features.dims), np.float32)], []
    for rows in new:
        failures = {at: it for at, it in enumerate(rows["reason"].to_pylist()) if it}
        if not failures:
            loaded = modality_of(features.layout).load(rows)
            encoded, failures = encode(files, features, loaded, custom)
            vectors.append(encoded)
        for at, reason in sorted(failures.items()):
            raise InputError(
                f"{describe_row(rows['source'][at].as_py(), rows['row'][at].as_py())} gets no "
                f"vector: {reason.rstrip('.')}. Mend it, or leave it out."
            )
        provenance.append(rows.select(["source", "row"]))
    return Queries(np.concatenate(vectors), pa.concat_tables(provenance) if provenance else None)


def encode(
    files: CachedFiles, features: Features, values: Iterable[Any], custom: Encoder | None
) -> tuple[Floats, dict[int, str]]:
    """The features of loaded items, and by its position the reason why one has none."""
    found = embed(files.source, features, values, custom)
    vectors, failures = found.vectors, {**zero_vectors(features, found.vectors), **found.failures}
    if features.reduction and len(vectors):
        vectors = Codec.from_arrays(read_arrays(files, features.reduction.arrays)).encode(vectors)
    return vectors, failures
