"""Count the labels of all segments, and copy those to learn from to scratch, with their vectors."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from unsupervised_core.engine.tasks import Executor, call, grouped_tasks, share, tree_reduce
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import LabelContext, LabelSegment
from unsupervised_core.labels.encoding import MAX_CLASSES, ClassEncoder, TargetEncoder
from unsupervised_core.labels.predict.kernels import regression
from unsupervised_core.labels.predict.kernels.regression import LabelledSample
from unsupervised_core.numerics.distances import to_unit_float64
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.store.arrays import read_vectors, to_matrix
from unsupervised_core.store.files import Files
from unsupervised_core.types import Doubles, Floats, Integers, Metric, StoredFile

_SEED_OFFSET = 71  # so that the sample is independent of the index's


@dataclass(frozen=True)
class SegmentSummary:
    training_labels: int
    training_digest: str  # of those labels and their items
    digest: str  # of the segment's items, all their labels, and which are in the audit
    audit_keys: Integers
    items_before_audit: int  # that the store had already when the audit was drawn
    labelled_before_audit: int  # those of them that have a label now


def count_labels(
    executor: Executor, segments: Sequence[LabelSegment], audit_next_key: int = 0
) -> tuple[pa.Table, list[SegmentSummary]]:
    """Summarise the labels without reading a vector.

    The table has each distinct `label`, sorted and cut off just past `MAX_CLASSES`, with how often
    it was `given` and how often it is in the `training` set.
    """
    both: list[Any] = [call(_count_segment, segment, audit_next_key) for segment in segments]
    total = tree_reduce(_merge_counts, [it[0] for it in both])
    counts, *summaries = executor.compute([total, *(it[1] for it in both)])
    return counts, summaries


def predicted_classes(counts: pa.Table, named: Sequence[str]) -> pa.Table:
    """The rows of `counts` for the classes that have a label to learn from, or a name."""
    names, zeros = pa.array(named, counts["label"].type), np.zeros(len(named), np.int64)
    total = _merge_counts(counts, pa.table([names, zeros, zeros], schema=counts.schema))
    return total.filter(pc.or_(pc.greater(total["training"], 0), pc.is_in(total["label"], names)))


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def _count_segment(segment: LabelSegment, audit_next_key: int) -> tuple[pa.Table, SegmentSummary]:
    rows = segment.read_labels()
    given, audit_keys = rows.drop_null(), rows["key"].filter(rows["in_audit"]).to_numpy()
    positions = np.flatnonzero(rows["is_training"])
    training = rows.select(["key", "label"]).take(positions).to_pydict()
    if len(positions):  # The content's hash stands for the vector.
        training |= segment.files.read_rows(segment.content, positions, ["id", "hash"]).to_pydict()
    labels = given.select(["key", "label"]).to_pydict()
    summary = SegmentSummary(
        training_labels=len(positions),
        training_digest=digest(training),
        digest=digest(segment.features.path, labels, audit_keys.tolist()),
        audit_keys=audit_keys,
        items_before_audit=int((rows["key"].to_numpy() < audit_next_key).sum()),
        labelled_before_audit=int((given["key"].to_numpy() < audit_next_key).sum()),
    )
    ones, is_training = np.ones(len(given), np.int64), given["is_training"].cast(pa.int64())
    counts = pa.table({"label": given["label"], "given": ones, "training": is_training})
    return _merge_counts(counts), summary


def _merge_counts(*parts: pa.Table) -> pa.Table:
    groups = pa.concat_tables(parts).group_by("label", use_threads=False)
    total = groups.aggregate([("given", "sum"), ("training", "sum")])
    total = total.rename_columns({"given_sum": "given", "training_sum": "training"})
    return total.take(pc.sort_indices(total["label"])[: MAX_CLASSES + 1])


@dataclass(frozen=True)
class TrainingSet:
    """The labelled items to learn from, as files in a scratch folder that the models share."""

    files: Files
    scratch: str
    metric: Metric
    dims: int
    seed: int
    encoder: TargetEncoder
    parts: tuple[StoredFile, ...]  # key, id, vector, target; none is empty
    target_range: tuple[float, float]

    @classmethod
    def gather(
        cls, context: LabelContext, segments: Sequence[LabelSegment], encoder: TargetEncoder
    ) -> TrainingSet:
        scratch = context.workspace.scratch_path(f"predicting-{secrets.token_hex(4)}")
        shared, features = share(encoder), context.manifest.features
        tasks = [call(_copy, it, shared, scratch) for it in segments if it.has_labels]
        results = context.executor.compute(tasks, "Reading the labels", unit="parts")
        for error in (it for it in results if isinstance(it, str)):
            raise InputError(error)
        settings = context.files, scratch, features.metric, features.dims, context.seed
        if not any(results) and isinstance(encoder, ClassEncoder):  # It has class names alone.
            return cls(*settings, encoder, (), (0, 0))
        if not any(results):
            raise InputError("No label to learn from is a number. Give --task classes.")
        parts, lows, highs = zip(*filter(None, results), strict=True)
        return cls(*settings, encoder, parts, (min(lows), max(highs)))

    def __len__(self) -> int:
        return sum(file.rows for file in self.parts)

    @property
    def has_classes(self) -> bool:
        return isinstance(self.encoder, ClassEncoder)

    def moments(self) -> Delayed:
        parts = [call(_moments, self.files, file) for file in self.parts]
        return tree_reduce(regression.merge_moments, parts, fan_in=2)  # Each has d² numbers.

    def sample(self, rates: Doubles | float) -> Delayed:
        """Draw this share of the labels, or of each class, with `normalized` rows."""
        shared = self.files, self.metric, self.seed + _SEED_OFFSET, share(rates)
        return call(_concatenate, *(call(_sample, *shared, file) for file in self.parts))

    def sample_items(self, features: Sequence[StoredFile], size: int) -> Delayed:
        """The `normalized` rows of about so many items, with or without a label."""
        rate = min(1, size / sum(file.rows for file in features))
        read = partial(_evenly_spaced, self.files, self.metric, rate)
        return call(lambda *parts: np.vstack(parts), *grouped_tasks(read, features, np.vstack))


def targets_of(rows: pa.Table, encoder: TargetEncoder) -> Doubles:
    """One target for each row of `read_labels`; NaN where there is nothing to learn."""
    is_training, targets = np.asarray(rows["is_training"]), np.full(len(rows), np.nan)
    targets[is_training] = encoder.encode(rows["label"].filter(is_training).combine_chunks())
    return targets


def normalized(vectors: Floats, metric: Metric) -> Floats:
    """Under the cosine metric only the direction counts, so rows get unit length."""
    return to_unit_float64(vectors).astype(np.float32) if metric == "cosine" else vectors


def _copy(
    segment: LabelSegment, encoder: TargetEncoder, scratch: str
) -> tuple[StoredFile, float, float] | str | None:
    """The file and its least and greatest target, or an error. Errors are raised in order."""
    assert segment.labels
    labels = segment.files.read_table(segment.labels, ["label"])["label"].combine_chunks()
    if error := encoder.first_error(labels):
        return error
    targets = targets_of(segment.read_labels(), encoder)
    if not len(rows := np.flatnonzero(~np.isnan(targets))):
        return None
    table = segment.files.read_rows(segment.features, rows, ["key", "id", "vector"])
    table = table.append_column("target", pa.array(targets[rows]))
    file = segment.files.write_table(f"{scratch}/training-{segment.number}.parquet", table)
    return file, float(targets[rows].min()), float(targets[rows].max())


def _moments(files: Files, file: StoredFile) -> regression.Moments:
    table = files.read_table(file, ["vector", "target"])
    return regression.moments_of(to_matrix(table["vector"]), table["target"].to_numpy())


def _sample(
    files: Files, metric: Metric, seed: int, rates: Doubles | float, file: StoredFile
) -> LabelledSample:
    table = files.read_table(file, ["key", "vector", "target"])
    targets = table["target"].to_numpy()
    own = np.full(len(table), rates) if isinstance(rates, float) else rates[targets.astype(int)]
    drawn = hash_uniform(table["key"].to_numpy(), seed) <= own
    rows = normalized(to_matrix(table["vector"])[drawn], metric)
    return LabelledSample(rows, targets[drawn], 1 / own[drawn])


def _evenly_spaced(files: Files, metric: Metric, rate: float, features: StoredFile) -> Floats:
    count = ceil(rate * features.rows)
    rows = read_vectors(files, features, np.arange(count) * features.rows // count)
    return normalized(rows, metric)


def _concatenate(*parts: LabelledSample) -> LabelledSample:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return LabelledSample(*map(np.concatenate, columns))
