"""Run label propagation on a partitioned k-NN graph, with halo exchange between the partitions.

Each file of the table `neighbors` is one partition. It holds its own items, and a halo: a node for
each item of another partition that is linked with one of them, in either direction. In each round
every partition makes a few sweeps, and then sends its border's scores to the others' halos.

An item's address is its partition's number, followed by its row there in 32 bits. The neighbour
lists name items by key, so a join on the key first turns links into pairs of addresses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from unsupervised_core.engine.shuffle import ShuffledRows, ShuffleFile
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.labels.context import LabelSegment
from unsupervised_core.labels.predict.kernels import spreading
from unsupervised_core.labels.predict.kernels.spreading import (
    ClassCoding,
    ClassScores,
    QuantityCoding,
)
from unsupervised_core.labels.predict.tasks.training_set import read_targets
from unsupervised_core.labels.predict.tasks.writing import PredictionWriter
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.store.arrays import from_blobs, read_arrays, to_blobs, write_arrays
from unsupervised_core.types import Arrays, Doubles, Integers, StoredFile

_ROW_BITS = 32
_SWEEPS = 32  # From 20 to 60, the accuracy hardly changes.
_ROUNDS = 16  # An exchange costs more than a sweep. With 8, up to a point of accuracy is lost.


@dataclass(frozen=True)
class _Propagation:
    """What all tasks share."""

    writer: PredictionWriter
    coding: ClassCoding | QuantityCoding
    partitions: int

    def send(self, name: str, to: Integers, **columns: Any) -> ShuffleFile:
        table = pa.table({"to": to.astype(np.int32), **columns})
        return self.writer.shuffle.write(name, table, self.partitions)

    def route(self, executor: Executor, results: Sequence[Any], output: int) -> list[ShuffledRows]:
        """Shuffle what each task returned at one place of its tuple."""
        return self.writer.shuffle.route(executor, [it[output] for it in results], self.partitions)

    def save(self, name: str, arrays: Arrays) -> StoredFile:
        path = f"{self.writer.shuffle.folder}/{name}"
        return write_arrays(self.writer.training.files, path, arrays)

    def load(self, file: StoredFile) -> Arrays:
        return read_arrays(self.writer.training.files, file)


def propagate(
    executor: Executor,
    writer: PredictionWriter,
    coding: ClassCoding | QuantityCoding,
    segments: Sequence[LabelSegment],
    graph: Sequence[StoredFile],
) -> list[ShuffledRows]:
    """Return each segment's predictions. Items that no label reached have none."""
    job = _Propagation(writer, coding, len(graph))
    shared, partitions = share(job), _build_partitions(executor, job, segments, graph)
    rounds = _ROUNDS if len(graph) > 1 else 1
    scores, halos = [None] * len(graph), [ShuffledRows()] * len(graph)
    for turn in range(rounds):
        executor.progress("Spreading", turn, rounds, "rounds")
        inputs = enumerate(zip(partitions, scores, halos, strict=True))
        tasks = [call(_run_round, shared, turn, _SWEEPS // rounds, at, *its) for at, its in inputs]
        results = executor.compute(tasks)
        scores, halos = [it[0] for it in results], job.route(executor, results, 1)
        if turn:
            writer.training.files.remove(f"{writer.shuffle.folder}/round-{turn - 1}")
    executor.progress("Spreading", rounds, rounds, "rounds")
    mean = share(sum(it[2] for it in results) / sum(file.rows for file in graph))
    outputs = enumerate(zip(partitions, scores, strict=True))
    tasks = [call(_send_predictions, shared, mean, at, *its) for at, its in outputs]
    return writer.shuffle.route(executor, tasks, len(segments))


def _build_partitions(
    executor: Executor,
    job: _Propagation,
    segments: Sequence[LabelSegment],
    graph: Sequence[StoredFile],
) -> list[StoredFile]:
    shared = share(job)
    tasks = [call(_send_items, shared, segment) for segment in segments]
    tasks += [call(_read_links, shared, at, file) for at, file in enumerate(graph)]
    results = executor.compute(tasks, "Reading the graph", unit="parts")
    items, links = results[: len(segments)], results[len(segments) :]
    by_key = job.route(executor, items, 0), *(job.route(executor, links, it) for it in (0, 1))
    buckets = enumerate(zip(*by_key, strict=True))
    joined = executor.compute([call(_join_on_key, shared, at, *its) for at, its in buckets])
    by_partition = [it[2] for it in links], *(job.route(executor, joined, it) for it in (0, 1))
    inputs = enumerate(zip(*by_partition, strict=True))
    tasks = [call(_assemble, shared, at, *its) for at, its in inputs]
    return executor.compute(tasks, "Linking the graph", unit="parts")


def _row_of(addresses: Integers) -> Integers:
    return addresses & ((1 << _ROW_BITS) - 1)


def _send_items(job: _Propagation, segment: LabelSegment) -> tuple[ShuffleFile]:
    keys = segment.files.read_table(segment.features, ["key"])["key"].to_numpy()
    columns = {
        "segment": np.full(len(keys), segment.number, np.int32),
        "position": np.arange(len(keys), dtype=np.int32),
        "target": read_targets(segment, job.writer.training.encoder),
    }
    return (job.send(f"items-{segment.number}", keys % job.partitions, key=keys, **columns),)


def _read_links(
    job: _Propagation, number: int, file: StoredFile
) -> tuple[ShuffleFile, ShuffleFile, StoredFile]:
    """Send a partition's addresses and outgoing links by key, and save its inner links."""
    training = job.writer.training
    table = training.files.read_table(file, ["key", "neighbor_keys", "distances"])
    keys, others = table["key"].to_numpy(), pc.list_flatten(table["neighbor_keys"]).to_numpy()
    distances = pc.list_flatten(table["distances"]).to_numpy().reshape(len(keys), -1)
    weights = spreading.link_weights(to_euclidean(distances, training.metric)).ravel()
    rows = np.repeat(np.arange(len(keys)), distances.shape[1])
    columns = find_rows(table, "key", others)
    addresses = (number << _ROW_BITS) + np.arange(len(keys))
    out = columns < 0
    outgoing = {"key": others[out], "address": addresses[rows[out]], "weight": weights[out]}
    inner = {"rows": rows[~out].astype(np.int32), "columns": columns[~out].astype(np.int32)}
    return (
        job.send(f"addresses-{number}", keys % job.partitions, key=keys, address=addresses),
        job.send(f"outgoing-{number}", others[out] % job.partitions, **outgoing),
        job.save(f"inner-{number}", {**inner, "weights": weights[~out]}),
    )


def _join_on_key(
    job: _Propagation, number: int, *bucket: ShuffledRows
) -> tuple[ShuffleFile | None, ShuffleFile | None]:
    """Send each item to its partition, and each link between partitions to both of its ends."""
    items, directory, links = map(job.writer.shuffle.read, bucket)
    if items is None or directory is None:
        return None, None
    addresses = directory["address"].to_numpy()
    found = addresses[find_rows(directory, "key", items["key"])]
    columns = {name: items[name] for name in ("segment", "position", "target")}
    sent = job.send(f"nodes-{number}", found >> _ROW_BITS, address=found, **columns)
    if links is None:
        return sent, None
    starts, ends = links["address"].to_numpy(), addresses[find_rows(directory, "key", links["key"])]
    own, other = np.concatenate([starts, ends]), np.concatenate([ends, starts])
    columns = {"own": own, "other": other, "weight": np.tile(links["weight"].to_numpy(), 2)}
    return sent, job.send(f"crossing-{number}", own >> _ROW_BITS, **columns)


def _assemble(
    job: _Propagation, number: int, inner_file: StoredFile, *received: ShuffledRows
) -> StoredFile:
    """Save a partition's transition matrix, whose columns are its own items and then its halo."""
    inner, (nodes, crossing) = job.load(inner_file), map(job.writer.shuffle.read, received)
    assert nodes is not None, "every item of the graph is in a segment"
    nodes = nodes.sort_by("address")
    own = other = np.empty(0, np.int64)
    weights = np.empty(0, np.float32)
    if crossing is not None:
        own, other, weights = (crossing[name].to_numpy() for name in ("own", "other", "weight"))
    halo, halo_columns = np.unique(other, return_inverse=True)
    matrix = spreading.transition_matrix(
        np.concatenate([inner["rows"], inner["columns"], _row_of(own)]),
        np.concatenate([inner["columns"], inner["rows"], len(nodes) + halo_columns]),
        np.concatenate([inner["weights"], inner["weights"], weights]),
        (len(nodes), len(nodes) + len(halo)),
    )
    arrays = {
        **{name: nodes[name].to_numpy() for name in ("segment", "position", "target")},
        **{name: getattr(matrix, name) for name in ("data", "indices", "indptr")},
        "halo": halo,  # addresses, sorted
        # The number of each partition whose halo has an item of this one, then that item's row.
        "border": np.unique(other - _row_of(other) + _row_of(own)),
    }
    return job.save(f"partition-{number}", arrays)


def _run_round(
    job: _Propagation,
    turn: int,
    sweeps: int,
    number: int,
    file: StoredFile,
    last_scores: StoredFile | None,
    halo_rows: ShuffledRows,
) -> tuple[StoredFile, ShuffleFile, Doubles]:
    """Return the partition's new scores, those of its border, and each class's total score."""
    part = job.load(file)
    items, is_labelled = len(part["target"]), ~np.isnan(part["target"])
    scores = ClassScores.blank(items + len(part["halo"]))
    if last_scores:
        scores[:items] = ClassScores(**job.load(last_scores))
    else:
        scores[np.flatnonzero(is_labelled)] = job.coding.encode(part["target"][is_labelled])
    if (halo := job.writer.shuffle.read(halo_rows)) is not None:
        rows = items + np.searchsorted(part["halo"], halo["address"].to_numpy())
        classes = from_blobs(halo["classes"]).view(np.int32)
        scores[rows] = ClassScores(classes, from_blobs(halo["values"]))

    shape = items, len(scores.values)
    matrix = sparse.csr_array((part["data"], part["indices"], part["indptr"]), shape)
    scores = spreading.sweep(matrix, np.flatnonzero(~is_labelled), scores, sweeps)[:items]

    border = part["border"][scores.values[_row_of(part["border"]), 0] > 0]
    rows = _row_of(border)
    sent = job.send(
        f"round-{turn}/border-{number}",
        border >> _ROW_BITS,
        address=(number << _ROW_BITS) + rows,
        classes=to_blobs(scores.classes[rows].view(np.float32)),  # bit for bit
        values=to_blobs(scores.values[rows]),
    )
    saved = job.save(f"round-{turn}/scores-{number}", vars(scores))
    return saved, sent, scores.mass(len(job.coding))


def _send_predictions(
    job: _Propagation, mean: Doubles, number: int, file: StoredFile, scores_file: StoredFile
) -> ShuffleFile:
    part, scores = job.load(file), ClassScores(**job.load(scores_file))
    reached = np.flatnonzero(scores.values[:, 0] > 0)
    items = pa.table({name: part[name][reached] for name in ("segment", "position")})
    return job.writer.send(f"spread-{number}", items, job.coding.decode(scores[reached], mean))
