"""Everything that `assign` says of a chunk of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.assigning.duplicates import find_duplicates
from unsupervised_core.assigning.predictions import predict
from unsupervised_core.clustering.kernels.propagation import list_length
from unsupervised_core.clustering.model import ClusterModel
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.duplicates.records import Findings
from unsupervised_core.features.queries import encode
from unsupervised_core.ingest.id_matching import derive_ids
from unsupervised_core.labels.records import Work
from unsupervised_core.modalities import Unreadable, modality_of
from unsupervised_core.neighbors.item_search import ItemIndex
from unsupervised_core.neighbors.search import ITEM_EFFORT
from unsupervised_core.sizes import SIZES
from unsupervised_core.types import Encoder, Floats

_MAX_NEIGHBORS = 10  # of a row. More cost time, and hardly change a vote.
_CHUNK_SECONDS = 8  # of embedding. The rows of a chunk share what their search reads.


@dataclass(frozen=True)
class Assigner:
    index: ItemIndex
    work: Work

    @cached_property
    def schema(self) -> pa.Schema:
        columns = {"id": pa.string(), "source": pa.string(), "row": pa.int64()}
        columns |= {"cluster": pa.int64(), "theme": pa.int64(), "distance": pa.float32()}
        columns |= {"novel": pa.bool_(), "duplicate_of": pa.string()}
        columns |= {"near_duplicate_of": pa.string()}
        if (predictions := self.work.predictions) and predictions.files:
            label = pa.string() if predictions.task == "classes" else pa.float64()
            columns |= {"label": label, "confidence": pa.float32()}
        return pa.schema(columns | {"rejected": pa.string()})

    @property
    def chunk_rows(self) -> int:
        task_rows = self.index.manifest.features.encoder.task_rows
        return min(_CHUNK_SECONDS * task_rows, SIZES.assign_rows)

    def assign(self, rows: pa.Table, custom: Encoder | None) -> pa.Table:
        """A row of `schema` for each row that an `ItemReader` has given."""
        reasons = rows["reason"].to_pylist()
        at = np.flatnonzero(rows["reason"].is_null())
        items, vectors, failures = self._encode(rows.take(at), custom)
        for position, reason in failures.items():
            reasons[at[position]] = reason
        good = np.delete(np.arange(len(at)), list(failures))
        found = self._place(items.take(good), vectors[good]) if len(good) else {}

        is_rejected = np.array([it is not None for it in reasons], np.bool_)
        positions = pa.array(np.cumsum(~is_rejected) - 1, mask=is_rejected)
        columns = {name: pc.take(it, positions) for name, it in found.items()}
        columns["id"] = pc.coalesce(rows["id"], columns.get("id", rows["id"]))
        columns |= {"source": rows["source"], "row": rows["row"], "rejected": reasons}
        nulls = pa.nulls(len(rows))
        return pa.table([columns.get(it, nulls) for it in self.schema.names], schema=self.schema)

    def _encode(
        self, items: pa.Table, custom: Encoder | None
    ) -> tuple[pa.Table, Floats, dict[int, str]]:
        """The items gain their signatures. An image is decoded once for both."""
        files, features = self.index.files, self.index.manifest.features
        matcher, signatures = modality_of(features.layout).matcher(files), []

        def loaded() -> Iterator[Any]:
            for value in matcher.modality.load(items):
                if matcher.signature_type is not None:
                    is_readable = not isinstance(value, Unreadable)
                    signatures.append(matcher.signature_of(value) if is_readable else None)
                yield value

        vectors, failures = encode(files, features, loaded(), custom)
        if matcher.signature_type is not None:
            items = items.append_column("signature", pa.array(signatures, matcher.signature_type))
        elif matcher.signature_step:
            for name, column in matcher.content_signatures(items).items():
                items = items.append_column(name, column)
        return items, vectors, failures

    def _place(self, items: pa.Table, vectors: Floats) -> dict[str, Any]:
        index, manifest = self.index, self.index.manifest
        count = min(manifest.job["neighbors"] or _MAX_NEIGHBORS, _MAX_NEIGHBORS)
        hits, voters = index.nearest(vectors, count, ITEM_EFFORT), None
        if self._is_voted:
            keys = hits.keys[:, : list_length(manifest.counts.items)]
            clusters = index.take(manifest.tables["items"], keys.ravel(), ["cluster"])
            voters = clusters["cluster"].to_numpy().reshape(keys.shape)
        placed, is_novel = self._model.place(vectors, voters)
        columns = {
            "id": derive_ids(items["hash"]),
            "cluster": self._model.ids[placed.labels],
            "distance": placed.distances,
            "novel": is_novel,
            **find_duplicates(index, self._findings, items, hits),
        }
        clusters = index.files.read_table(manifest.tables["clusters"][0], ["cluster", "theme"])
        if "theme" in clusters.column_names:  # Format 1 has none.
            at = np.searchsorted(clusters["cluster"].to_numpy(), columns["cluster"])
            columns["theme"] = clusters["theme"].take(at)
        return columns | (predict(index, self.work, hits) if "label" in self.schema.names else {})

    @cached_property
    def _model(self) -> ClusterModel:
        return ClusterModel.read(self.index.files.source, self.index.manifest)

    @cached_property
    def _is_voted(self) -> bool:
        return self.index.manifest.section(Clustering).voted

    @cached_property
    def _findings(self) -> Findings:
        return self.index.manifest.section(Findings)
