"""Partition the k-NN graph for label propagation, and save each partition's transition matrix.

Each file of the table `neighbors` is one partition. It holds its own items, and a halo: a node for
each item of another partition that is linked with one of them. A link counts in both directions,
so it is enough that one of two items lists the other.

A few new items need only the inductive step (Delalleau, Bengio and Le Roux, 2005). Their lists
alone form one partition, in which the old items are clamped to the predictions that they have.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.shuffle import ShuffledRows, ShuffleFile
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.labels.context import LabelSegment
from unsupervised_core.labels.current import rows_with
from unsupervised_core.labels.predict.kernels import spreading
from unsupervised_core.labels.predict.kernels.spreading import (
    Classifier,
    ClassScores,
    Coding,
)
from unsupervised_core.labels.predict.tasks.training_set import normalized, targets_of
from unsupervised_core.labels.predict.tasks.writing import PredictionWriter
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.store.arrays import (
    from_blobs,
    read_vectors,
    to_blobs,
    write_arrays,
)
from unsupervised_core.store.files import Files
from unsupervised_core.types import Arrays, Floats, Integers, StoredFile

_LISTS = ["key", "neighbor_keys", "distances"]
# A link between partitions, as seen from one end: its key, and the other end's key and partition.
_NO_LINKS = pa.schema(
    {"own": pa.int64(), "other": pa.int64(), "peer": pa.int32(), "weight": pa.float32()}
).empty_table()


@dataclass(frozen=True)
class Propagation:
    """What all tasks share."""

    files: Files
    writer: PredictionWriter
    coding: Coding
    partitions: int
    classifier: Classifier | None  # of `normalized` rows

    @property
    def prior_weight(self) -> float:
        return self.classifier.prior_weight if self.classifier else 0

    @property
    def is_self_trained(self) -> bool:
        return self.classifier is not None and not self.prior_weight

    def send(self, name: str, to: Any, columns: Mapping[str, Any]) -> ShuffleFile:
        table = pa.table({"to": np.asarray(to, np.int32), **columns})
        return self.writer.shuffle.write(name, table, self.partitions)

    def route(self, executor: Executor, sent: Sequence[Any]) -> list[ShuffledRows]:
        return self.writer.shuffle.route(executor, sent, self.partitions)

    def save(self, name: str, arrays: Arrays) -> StoredFile:
        return write_arrays(self.files, f"{self.writer.shuffle.folder}/{name}", arrays)


def build_clamped_partition(
    executor: Executor,
    job: Propagation,
    segments: Sequence[LabelSegment],
    graph: Sequence[StoredFile],
    clamped: Mapping[int, StoredFile],
) -> list[StoredFile]:
    """The only partition: the other segments' items, and the clamped ones that they list."""
    shared = share(job)
    new = [call(_read_nodes, shared, it) for it in segments if it.number not in clamped]
    lists = call(_find_lists, shared, graph, *new)
    old = [call(_clamped_nodes, shared, segments[at], it, lists) for at, it in clamped.items()]
    nodes = call(lambda *parts: pa.concat_tables(parts), *new, *old)
    return executor.compute([call(_save_partition, shared, 0, lists, nodes, _NO_LINKS)])


def _read_nodes(job: Propagation, segment: LabelSegment, is_clamped: bool = False) -> pa.Table:
    """A segment's items. A node with a `target` passes it on, as strongly as its `confidence`."""
    rows = segment.read_labels()
    columns: dict[str, Any] = {
        "segment": np.full(len(rows), segment.number, np.int32),
        "position": np.arange(len(rows), dtype=np.int32),
        "target": targets_of(rows, job.writer.training.encoder),
        "confidence": np.ones(len(rows), np.float32),
    }
    if job.prior_weight:
        columns["confidence"][~np.isnan(columns["target"])] = spreading.LABEL_OVER_PRIOR
    if job.classifier:
        classified, metric = ClassScores.blank(len(rows)), job.writer.training.metric
        if not is_clamped:
            vectors = normalized(read_vectors(segment.files, segment.features), metric)
            classified = job.classifier.scores(vectors)
        columns["classified"] = packed(classified)
    return pa.table({"key": rows["key"], **columns})


def packed(scores: ClassScores) -> pa.Array:
    return to_blobs(np.hstack([scores.classes.view(np.float32), scores.values]))  # bit for bit


def unpacked(rows: Floats) -> ClassScores:
    classes, values = np.hsplit(rows, 2)
    return ClassScores(classes.view(np.int32), values)


def _find_lists(job: Propagation, graph: Sequence[StoredFile], *nodes: pa.Table) -> pa.Table:
    return rows_with(job.files, graph, _LISTS, pa.concat_tables(nodes)["key"].combine_chunks())


def _clamped_nodes(
    job: Propagation, segment: LabelSegment, predictions: StoredFile, lists: pa.Table
) -> pa.Table:
    """The items of a segment that the lists name, with their predictions as targets."""
    nodes, training = _read_nodes(job, segment, is_clamped=True), job.writer.training
    stored = segment.files.read_table(predictions, ["label", "confidence"])
    labels = stored["label"].combine_chunks()
    predicted = training.encoder.encode(labels) if training.has_classes else np.asarray(labels)
    # The table also repeats the labels of the audit and the test split, which must not spread.
    targets = np.where(segment.read_labels()["label"].is_null(), predicted, nodes["target"])
    for name, column in {
        "target": [targets],
        "confidence": stored["confidence"].fill_null(1),
    }.items():
        nodes = nodes.set_column(nodes.column_names.index(name), name, column)
    return nodes.filter(np.isin(nodes["key"], pc.list_flatten(lists["neighbor_keys"])))


def build_partitions(
    executor: Executor,
    job: Propagation,
    segments: Sequence[LabelSegment],
    graph: Sequence[StoredFile],
) -> list[StoredFile]:
    """Only a partition knows which items it owns, so nodes and links find theirs by a hash join."""
    shared = share(job)
    nodes = job.route(executor, [call(_send_nodes, shared, it) for it in segments])
    tasks = [call(_send_links, shared, at, file) for at, file in enumerate(graph)]
    sent = zip(*executor.compute(tasks, "Reading the graph", unit="parts"), strict=True)
    buckets = enumerate(zip(nodes, *(job.route(executor, it) for it in sent), strict=True))
    tasks = [call(_join_on_key, shared, at, *its) for at, its in buckets]
    sent = zip(*executor.compute(tasks), strict=True)
    inputs = enumerate(zip(graph, *(job.route(executor, it) for it in sent), strict=True))
    tasks = [call(_assemble, shared, at, *its) for at, its in inputs]
    return executor.compute(tasks, "Linking the graph", unit="parts")


def _links(job: Propagation, lists: pa.Table) -> tuple[Integers, Integers, Floats]:
    """For each link, its row among the lists, the key that it leads to, and its weight."""
    distances = pc.list_flatten(lists["distances"]).to_numpy().reshape(len(lists), -1)
    weights = spreading.link_weights(to_euclidean(distances, job.writer.training.metric)).ravel()
    rows = np.repeat(np.arange(len(lists)), distances.shape[1])
    return rows, pc.list_flatten(lists["neighbor_keys"]).to_numpy(), weights


def _send_nodes(job: Propagation, segment: LabelSegment) -> ShuffleFile:
    nodes = _read_nodes(job, segment)
    to = nodes["key"].to_numpy() % job.partitions
    return job.send(f"items-{segment.number}", to, {it: nodes[it] for it in nodes.column_names})


def _send_links(job: Propagation, number: int, file: StoredFile) -> tuple[ShuffleFile, ...]:
    """Send the keys that a partition owns, and the links that leave it, to their keys' buckets."""
    lists = job.files.read_table(file, _LISTS)
    keys, (rows, others, weights) = lists["key"].to_numpy(), _links(job, lists)
    leaves = ~np.isin(others, keys)
    links = {"own": others[leaves], "other": keys[rows[leaves]], "weight": weights[leaves]}
    links["peer"] = np.full(leaves.sum(), number, np.int32)
    owned = {"key": keys, "owner": np.full(len(keys), number, np.int32)}
    return (
        job.send(f"owners-{number}", keys % job.partitions, owned),
        job.send(f"outgoing-{number}", others[leaves] % job.partitions, links),
    )


def _join_on_key(job: Propagation, number: int, *bucket: ShuffledRows) -> list[ShuffleFile | None]:
    """Send each node to its partition, and each link between partitions to both of its ends."""
    nodes, owners, links = map(job.writer.shuffle.read, bucket)
    if nodes is None or owners is None:
        return [None, None]
    links, owner = links or _NO_LINKS, owners["owner"].to_numpy()
    own, other, peer, weight = (links[name].to_numpy() for name in _NO_LINKS.column_names)
    to = owner[find_rows(owners, "key", own)]
    both_ends = {"own": np.r_[own, other], "other": np.r_[other, own], "peer": np.r_[peer, to]}
    both_ends["weight"] = np.tile(weight, 2)
    columns = {name: nodes[name] for name in nodes.column_names if name != "to"}
    return [
        job.send(f"nodes-{number}", owner[find_rows(owners, "key", nodes["key"])], columns),
        job.send(f"crossing-{number}", np.r_[to, peer], both_ends),
    ]


def _assemble(
    job: Propagation, number: int, file: StoredFile, *received: ShuffledRows
) -> StoredFile:
    nodes, crossing = map(job.writer.shuffle.read, received)
    assert nodes is not None, "every item of the graph is in a segment"
    lists = job.files.read_table(file, _LISTS)
    nodes = nodes.take(find_rows(nodes, "key", lists["key"]))  # Near items then lie near in memory.
    return _save_partition(job, number, lists, nodes, crossing or _NO_LINKS)


def _save_partition(
    job: Propagation, number: int, lists: pa.Table, nodes: pa.Table, crossing: pa.Table
) -> StoredFile:
    """Save the transition matrix, whose columns are the partition's nodes and then its halo."""
    rows, others, weights = _links(job, lists)
    rows, columns = find_rows(nodes, "key", lists["key"])[rows], find_rows(nodes, "key", others)
    rows, weights, columns = rows[columns >= 0], weights[columns >= 0], columns[columns >= 0]
    own = find_rows(nodes, "key", crossing["own"])
    halo, halo_columns = np.unique(crossing["other"].to_numpy(), return_inverse=True)
    matrix = spreading.transition_matrix(
        np.concatenate([rows, columns, own]),
        np.concatenate([columns, rows, len(nodes) + halo_columns]),
        np.concatenate([weights, weights, crossing["weight"].to_numpy()]),
        (len(nodes), len(nodes) + len(halo)),
    )
    # Each pair of a node and another partition that has it in its halo.
    border = np.unique(own * job.partitions + crossing["peer"].to_numpy())
    arrays = {name: nodes[name].to_numpy() for name in nodes.column_names if name != "classified"}
    arrays |= {"classified": from_blobs(nodes["classified"])} if job.classifier else {}
    arrays |= {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
    return job.save(f"partition-{number}", arrays | {"halo": halo, "border": border})
