"""An IVF index of the training set, for k-NN prediction and leave-one-out cross-validation.

Leave-one-out predicts each label from its nearest other labels. That shows how many neighbours
should vote, and which labels deserve a second look.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.shuffle import ShuffledRows, ShuffleFile
from unsupervised_core.engine.tasks import Executor, tree_reduce
from unsupervised_core.labels.context import LabelSegment
from unsupervised_core.labels.predict.kernels import ModelOutput, knn
from unsupervised_core.labels.predict.kernels.knn import CONFIDENCE_NEIGHBORS, VotingRule
from unsupervised_core.labels.predict.tasks.training_set import TrainingSet
from unsupervised_core.labels.predict.tasks.writing import PredictionWriter
from unsupervised_core.neighbors.index import (
    IndexRows,
    IndexSpec,
    NeighborLists,
    ScratchFolder,
    ShardedIndex,
)
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store.arrays import read_vectors, to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.types import Doubles, Floats, StoredFile

NEIGHBOR_COUNTS = (1, 3, 5, CONFIDENCE_NEIGHBORS)  # that leave-one-out compares
_MAX_DISPUTED = 100_000  # Nobody takes a second look at more.
_NEIGHBORS_AT_ONCE = 1 << 20
_DISPUTED = pa.schema(
    {
        "id": pa.string(),
        "label": pa.float64(),
        "suggestion": pa.float64(),
        "score": pa.float32(),
        "key": pa.int64(),
        "votes": pa.int32(),
        "neighbor_keys": pa.list_(pa.int64()),
    }
)


@dataclass(frozen=True)
class LeaveOneOut:
    errors: Doubles  # for each of NEIGHBOR_COUNTS: the wrong classes, or the summed squared errors
    disputed: pa.Table  # worst first; `label` and `suggestion` are encoded


NOTHING_LEFT = LeaveOneOut(np.zeros(len(NEIGHBOR_COUNTS)), _DISPUTED.empty_table())  # of one label


def build_index(executor: Executor, training: TrainingSet, k: int, recall: float) -> ShardedIndex:
    k, folder = min(max(k, CONFIDENCE_NEIGHBORS), len(training)), f"{training.scratch}/index"
    spec = IndexSpec(len(training), training.dims, training.metric, k, recall, training.seed)
    read = partial(_read_training, training.files)
    scratch = ScratchFolder(training.files, folder)
    executor = executor if spec.shards > 1 else Executor()  # One shard needs no progress bar.
    return ShardedIndex.build(executor, spec, training.parts, read, scratch)


def leave_one_out(executor: Executor, index: ShardedIndex, rule: VotingRule) -> LeaveOneOut:
    executor = executor if index.shard_count > 1 else Executor()
    parts = index.self_join(executor, partial(_leave_one_out, rule), index.spec.k).results
    return executor.compute([tree_reduce(_merge, parts)])[0]


def predict_locally(index: ShardedIndex, rule: VotingRule, rows: Floats) -> ModelOutput:
    """An index of one shard is small, so it is loaded by the tasks that hold the queries."""
    k, parts = index.spec.neighbors, []
    for tile in spans(len(rows), _NEIGHBORS_AT_ONCE // k):
        neighbors, distances = index.search(Executor(scheduler="sync"), rows[tile], k)
        parts.append(rule.predict(_targets(neighbors, distances), distances))
    return ModelOutput(*map(np.concatenate, zip(*parts, strict=True)))


def predict_in_shards(
    executor: Executor,
    index: ShardedIndex,
    rule: VotingRule,
    writer: PredictionWriter,
    pending: Sequence[tuple[LabelSegment, ShuffledRows]],
) -> list[ShuffledRows]:
    """Send the items that lack a prediction to the shards, and the results to the segments."""
    read, finish = partial(_read_queries, writer), partial(_send_predictions, writer, rule)
    sent = index.search_parts(executor, pending, read, index.spec.neighbors, finish)
    return writer.shuffle.route(executor, sent, writer.segments)


def _targets(neighbors: pa.Table, distances: Floats) -> Doubles:
    return np.asarray(neighbors["target"].to_numpy().reshape(distances.shape))


def _read_training(files: Files, file: StoredFile) -> IndexRows:
    table = files.read_table(file)
    return IndexRows(table.drop_columns("vector"), to_matrix(table["vector"]))


def _leave_one_out(rule: VotingRule, number: int, lists: NeighborLists) -> LeaveOneOut:
    own = lists.queries["target"].to_numpy()
    others, distances = _targets(lists.neighbors, lists.distances), lists.distances
    tried = [replace(rule, neighbors=k).predict(others, distances).targets for k in NEIGHBOR_COUNTS]
    errors = np.sum(tried != own if rule.is_classifier else (tried - own) ** 2, axis=1)
    others, distances = others[:, :CONFIDENCE_NEIGHBORS], distances[:, :CONFIDENCE_NEIGHBORS]
    if others.shape[1] < knn.MIN_DISPUTING:
        return LeaveOneOut(errors, _DISPUTED.empty_table())
    if rule.is_classifier:
        rows, suggestions, scores = knn.disputed_classes(own, others, distances)
    else:
        rows, suggestions, scores = knn.disputed_quantities(own, others)
    items = lists.queries.take(rows)
    # The evidence is the neighbours with the suggested class, or any of a quantity's.
    agrees = (others[rows] == suggestions[:, None]) | (not rule.is_classifier)
    keys = lists.neighbors["key"].to_numpy().reshape(lists.distances.shape)[rows, : others.shape[1]]
    nearest = [found[mask][: knn.MIN_DISPUTING] for found, mask in zip(keys, agrees, strict=True)]
    columns = [items["id"], items["target"], suggestions, scores, items["key"]]
    columns += [agrees.sum(axis=1), nearest]
    return _merge(LeaveOneOut(errors, pa.table(columns, schema=_DISPUTED)))


def _merge(*parts: LeaveOneOut) -> LeaveOneOut:
    disputed = pa.concat_tables(it.disputed for it in parts)
    disputed = disputed.sort_by([("score", "descending"), ("key", "ascending")])
    return LeaveOneOut(np.sum([it.errors for it in parts], axis=0), disputed[:_MAX_DISPUTED])


def _read_queries(writer: PredictionWriter, part: tuple[LabelSegment, ShuffledRows]) -> IndexRows:
    segment, positions = part[0], writer.unpredicted(*part)
    table = segment.files.read_table(segment.features, ["key"]).take(positions)
    table = table.append_column("segment", [np.full(len(positions), segment.number)])
    vectors = read_vectors(segment.files, segment.features)[positions]
    return IndexRows(table.append_column("position", [positions]), vectors)


def _send_predictions(
    writer: PredictionWriter, rule: VotingRule, number: int, lists: NeighborLists
) -> ShuffleFile:
    output = rule.predict(_targets(lists.neighbors, lists.distances), lists.distances)
    return writer.send(f"knn-{number}", lists.queries, output)
