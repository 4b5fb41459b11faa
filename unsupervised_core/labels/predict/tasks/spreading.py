"""Run label propagation on a partitioned k-NN graph, with halo exchange between the partitions.

Each file of the table `neighbors` is one partition. It holds its own items, and a halo: a node for
each item of another partition that is linked with one of them. A link counts in both directions,
so it is enough that one of two items lists the other. In each round every partition makes one
sweep, and then sends its border's scores to the others' halos. So the partitions change no score.

A few new items need only the inductive step (Delalleau, Bengio and Le Roux, 2005). Their lists
alone form one partition, in which the old items are clamped to the predictions that they have.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from unsupervised_core.engine.shuffle import ShuffledRows, ShuffleFile
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.labels.context import LabelSegment
from unsupervised_core.labels.current import rows_with
from unsupervised_core.labels.predict.kernels import self_training, spreading
from unsupervised_core.labels.predict.kernels.spreading import (
    ClassCoding,
    Classifier,
    ClassScores,
    Coding,
)
from unsupervised_core.labels.predict.tasks.training_set import normalized, targets_of
from unsupervised_core.labels.predict.tasks.writing import PredictionWriter
from unsupervised_core.numerics.distances import to_euclidean
from unsupervised_core.store.arrays import (
    from_blobs,
    read_arrays,
    read_vectors,
    to_blobs,
    write_arrays,
)
from unsupervised_core.store.files import Files
from unsupervised_core.types import Arrays, Doubles, Floats, Integers, StoredFile

_LISTS = ["key", "neighbor_keys", "distances"]
_LAST_SWEEPS = 8  # of the sweeps come after self-training. Fewer leave its errors on raw pixels.
# A link between partitions, as seen from one end: its key, and the other end's key and partition.
_NO_LINKS = pa.schema(
    {"own": pa.int64(), "other": pa.int64(), "peer": pa.int32(), "weight": pa.float32()}
).empty_table()


@dataclass(frozen=True)
class _Propagation:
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


# From a partition's arrays, the scores of its items and halo, and each class's mean score over all
# partitions, to the new scores of its items.
_Step = Callable[[_Propagation, Arrays, ClassScores, Any], ClassScores]


def propagate(
    executor: Executor,
    writer: PredictionWriter,
    coding: Coding,
    segments: Sequence[LabelSegment],
    graph: Sequence[StoredFile],
    clamped: Mapping[int, StoredFile],
    classifier: Classifier | None,
) -> list[ShuffledRows]:
    """Return each segment's predictions. Items that no label reached have none.

    `clamped` has the files of predictions that are to stay, by their segment's number.
    """
    count = 1 if clamped else len(graph)
    job = _Propagation(writer.training.files, writer, coding, count, classifier)
    shared, steps = share(job), _steps(job)
    if clamped:
        new = [call(_read_nodes, shared, it) for it in segments if it.number not in clamped]
        lists = call(_find_lists, shared, graph, *new)
        old = [call(_clamped_nodes, shared, segments[at], it, lists) for at, it in clamped.items()]
        nodes = call(lambda *parts: pa.concat_tables(parts), *new, *old)
        partitions = executor.compute([call(_save_partition, shared, 0, lists, nodes, _NO_LINKS)])
    else:
        partitions = _build_partitions(executor, job, segments, graph)
    scores, halos, mean = [None] * count, [ShuffledRows()] * count, None
    for turn, step in enumerate(steps):
        executor.progress("Spreading", turn, len(steps), "rounds")
        inputs = enumerate(zip(partitions, scores, halos, strict=True))
        tasks = [call(_run_round, shared, turn, step, mean, at, *its) for at, its in inputs]
        scores, borders, masses = map(list, zip(*executor.compute(tasks), strict=True))
        mean = share(np.sum(masses, axis=0) / sum(file.rows for file in graph))
        halos = job.route(executor, borders)
        if turn:
            job.files.remove(f"{writer.shuffle.folder}/round-{turn - 1}")
    executor.progress("Spreading", len(steps), len(steps), "rounds")
    if clamped or job.is_self_trained:
        mean = None  # The scores are probabilities already.
    outputs = enumerate(zip(partitions, scores, strict=True))
    tasks = [call(_send_predictions, shared, mean, at, *its) for at, its in outputs]
    return writer.shuffle.route(executor, tasks, len(segments))


def _read_nodes(job: _Propagation, segment: LabelSegment, is_clamped: bool = False) -> pa.Table:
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
        columns["classified"] = _to_blobs(classified)
    return pa.table({"key": rows["key"], **columns})


def _to_blobs(scores: ClassScores) -> pa.Array:
    return to_blobs(np.hstack([scores.classes.view(np.float32), scores.values]))  # bit for bit


def _unpacked(rows: Floats) -> ClassScores:
    classes, values = np.hsplit(rows, 2)
    return ClassScores(classes.view(np.int32), values)


def _find_lists(job: _Propagation, graph: Sequence[StoredFile], *nodes: pa.Table) -> pa.Table:
    return rows_with(job.files, graph, _LISTS, pa.concat_tables(nodes)["key"].combine_chunks())


def _clamped_nodes(
    job: _Propagation, segment: LabelSegment, predictions: StoredFile, lists: pa.Table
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


def _build_partitions(
    executor: Executor,
    job: _Propagation,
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


def _links(job: _Propagation, lists: pa.Table) -> tuple[Integers, Integers, Floats]:
    """For each link, its row among the lists, the key that it leads to, and its weight."""
    distances = pc.list_flatten(lists["distances"]).to_numpy().reshape(len(lists), -1)
    weights = spreading.link_weights(to_euclidean(distances, job.writer.training.metric)).ravel()
    rows = np.repeat(np.arange(len(lists)), distances.shape[1])
    return rows, pc.list_flatten(lists["neighbor_keys"]).to_numpy(), weights


def _send_nodes(job: _Propagation, segment: LabelSegment) -> ShuffleFile:
    nodes = _read_nodes(job, segment)
    to = nodes["key"].to_numpy() % job.partitions
    return job.send(f"items-{segment.number}", to, {it: nodes[it] for it in nodes.column_names})


def _send_links(job: _Propagation, number: int, file: StoredFile) -> tuple[ShuffleFile, ...]:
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


def _join_on_key(job: _Propagation, number: int, *bucket: ShuffledRows) -> list[ShuffleFile | None]:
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
    job: _Propagation, number: int, file: StoredFile, *received: ShuffledRows
) -> StoredFile:
    nodes, crossing = map(job.writer.shuffle.read, received)
    assert nodes is not None, "every item of the graph is in a segment"
    lists = job.files.read_table(file, _LISTS)
    nodes = nodes.take(find_rows(nodes, "key", lists["key"]))  # Near items then lie near in memory.
    return _save_partition(job, number, lists, nodes, crossing or _NO_LINKS)


def _save_partition(
    job: _Propagation, number: int, lists: pa.Table, nodes: pa.Table, crossing: pa.Table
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


def _steps(job: _Propagation) -> list[_Step]:
    """What the partitions do in each round. A single one needs no exchange between its sweeps."""

    def sweeps(count: int) -> list[_Step]:
        return [partial(_sweep, 1)] * count if job.partitions > 1 else [partial(_sweep, count)]

    if job.is_self_trained:
        first = spreading.SWEEPS - _LAST_SWEEPS
        return [_initialize, *sweeps(first), _multiply, *sweeps(_LAST_SWEEPS)]
    return [_initialize, *sweeps(spreading.SWEEPS)]


def _initialize(job: _Propagation, part: Arrays, scores: ClassScores, mean: Any) -> ClassScores:
    items = len(part["target"])
    scores = _unpacked(part["classified"].copy()) if job.prior_weight else scores[:items]
    labelled = np.flatnonzero(~np.isnan(part["target"]))
    scores[labelled] = job.coding.encode(part["target"][labelled])
    return ClassScores(scores.classes, scores.values * part["confidence"][:, None])


def _sweep(
    times: int, job: _Propagation, part: Arrays, scores: ClassScores, mean: Any
) -> ClassScores:
    shape = len(part["target"]), len(scores.values)
    matrix = sparse.csr_array((part["data"], part["indices"], part["indptr"]), shape)
    if job.prior_weight:
        priors = _unpacked(part["classified"])
        matrix, scores = spreading.with_priors(matrix, scores, priors, job.prior_weight)
    unlabelled = np.flatnonzero(np.isnan(part["target"]))
    return spreading.sweep(matrix, unlabelled, scores, times)[: shape[0]]


def _multiply(job: _Propagation, part: Arrays, scores: ClassScores, mean: Doubles) -> ClassScores:
    assert isinstance(job.coding, ClassCoding)
    propagated = job.coding.probabilities(scores[: len(part["target"])], mean)
    return self_training.multiply(propagated, _unpacked(part["classified"]))


def _run_round(
    job: _Propagation,
    turn: int,
    step: _Step,
    mean: "Doubles | None",
    number: int,
    file: StoredFile,
    last_scores: StoredFile | None,
    halo_rows: ShuffledRows,
) -> tuple[StoredFile, ShuffleFile, Doubles]:
    """Return the partition's new scores, those of its border, and each class's total score."""
    part = read_arrays(job.files, file)
    items = len(part["target"])
    scores = ClassScores.blank(items + len(part["halo"]))
    if last_scores:
        scores[:items] = ClassScores(**read_arrays(job.files, last_scores))
    if (halo := job.writer.shuffle.read(halo_rows)) is not None:
        rows = items + np.searchsorted(part["halo"], halo["key"].to_numpy())
        scores[rows] = _unpacked(from_blobs(halo["scores"]))
    scores = step(job, part, scores, mean)

    is_reached = scores.values[part["border"] // job.partitions, 0] > 0
    rows, to = np.divmod(part["border"][is_reached], job.partitions)
    columns = {"key": part["key"][rows], "scores": _to_blobs(scores[rows])}
    sent = job.send(f"round-{turn}/border-{number}", to, columns)
    saved = job.save(f"round-{turn}/scores-{number}", vars(scores))
    return saved, sent, scores.mass(len(job.coding))


def _send_predictions(
    job: _Propagation, mean: "Doubles | None", number: int, file: StoredFile, scored: StoredFile
) -> ShuffleFile:
    part, arrays = (read_arrays(job.files, it) for it in (file, scored))
    reached = np.flatnonzero(arrays["values"][:, 0] > 0)
    items = pa.table({name: part[name][reached] for name in ("segment", "position")})
    output = job.coding.decode(ClassScores(**arrays)[reached], mean)
    return job.writer.send(f"spread-{number}", items, output)
