"""Run label propagation on the partitions of `graph_partitions`, with halo exchange between them.

In each round every partition makes one sweep, and then sends its border's scores to the others'
halos. So the partitions change no score.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from unsupervised_core.engine.shuffle import ShuffledRows, ShuffleFile
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.labels.context import LabelSegment
from unsupervised_core.labels.predict.kernels import self_training, spreading
from unsupervised_core.labels.predict.kernels.spreading import (
    ClassCoding,
    Classifier,
    ClassScores,
    Coding,
)
from unsupervised_core.labels.predict.tasks.graph_partitions import (
    Propagation,
    build_clamped_partition,
    build_partitions,
    packed,
    unpacked,
)
from unsupervised_core.labels.predict.tasks.writing import PredictionWriter
from unsupervised_core.store.arrays import (
    from_blobs,
    read_arrays,
)
from unsupervised_core.types import Arrays, Doubles, StoredFile

_LAST_SWEEPS = 8  # of the sweeps come after self-training. Fewer leave its errors on raw pixels.
# From a partition's arrays, the scores of its items and halo, and each class's mean score over all
# partitions, to the new scores of its items.
_Step = Callable[[Propagation, Arrays, ClassScores, Any], ClassScores]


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
    job = Propagation(writer.training.files, writer, coding, count, classifier)
    shared, steps = share(job), _steps(job)
    if clamped:
        partitions = build_clamped_partition(executor, job, segments, graph, clamped)
    else:
        partitions = build_partitions(executor, job, segments, graph)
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


def _steps(job: Propagation) -> list[_Step]:
    """What the partitions do in each round. A single one needs no exchange between its sweeps."""

    def sweeps(count: int) -> list[_Step]:
        return [partial(_sweep, 1)] * count if job.partitions > 1 else [partial(_sweep, count)]

    if job.is_self_trained:
        first = spreading.SWEEPS - _LAST_SWEEPS
        return [_initialize, *sweeps(first), _multiply, *sweeps(_LAST_SWEEPS)]
    return [_initialize, *sweeps(spreading.SWEEPS)]


def _initialize(job: Propagation, part: Arrays, scores: ClassScores, mean: Any) -> ClassScores:
    items = len(part["target"])
    scores = unpacked(part["classified"].copy()) if job.prior_weight else scores[:items]
    labelled = np.flatnonzero(~np.isnan(part["target"]))
    scores[labelled] = job.coding.encode(part["target"][labelled])
    return ClassScores(scores.classes, scores.values * part["confidence"][:, None])


def _sweep(
    times: int, job: Propagation, part: Arrays, scores: ClassScores, mean: Any
) -> ClassScores:
    shape = len(part["target"]), len(scores.values)
    matrix = sparse.csr_array((part["data"], part["indices"], part["indptr"]), shape)
    if job.prior_weight:
        priors = unpacked(part["classified"])
        matrix, scores = spreading.with_priors(matrix, scores, priors, job.prior_weight)
    unlabelled = np.flatnonzero(np.isnan(part["target"]))
    return spreading.sweep(matrix, unlabelled, scores, times)[: shape[0]]


def _multiply(job: Propagation, part: Arrays, scores: ClassScores, mean: Doubles) -> ClassScores:
    assert isinstance(job.coding, ClassCoding)
    propagated = job.coding.probabilities(scores[: len(part["target"])], mean)
    return self_training.multiply(propagated, unpacked(part["classified"]))


def _run_round(
    job: Propagation,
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
        scores[rows] = unpacked(from_blobs(halo["scores"]))
    scores = step(job, part, scores, mean)

    is_reached = scores.values[part["border"] // job.partitions, 0] > 0
    rows, to = np.divmod(part["border"][is_reached], job.partitions)
    columns = {"key": part["key"][rows], "scores": packed(scores[rows])}
    sent = job.send(f"round-{turn}/border-{number}", to, columns)
    saved = job.save(f"round-{turn}/scores-{number}", vars(scores))
    return saved, sent, scores.mass(len(job.coding))


def _send_predictions(
    job: Propagation, mean: "Doubles | None", number: int, file: StoredFile, scored: StoredFile
) -> ShuffleFile:
    part, arrays = (read_arrays(job.files, it) for it in (file, scored))
    reached = np.flatnonzero(arrays["values"][:, 0] > 0)
    items = pa.table({name: part[name][reached] for name in ("segment", "position")})
    output = job.coding.decode(ClassScores(**arrays)[reached], mean)
    return job.writer.send(f"spread-{number}", items, output)
