"""Choose among the four models, say why, and predict with the chosen one.

Picked labels lie far apart by design, so a label that is left out has no close neighbour among the
rest, and cross-validation says little about the other items. While labels are few, classes
therefore get label propagation by rule. With more, softmax regression takes over only where it wins
by more than that bias can explain. Quantities get ridge regression or k-NN, whichever has the lower
leave-one-out error.

While labels are few, a self-trained classifier also corrects the propagation.

Class names give softmax regression its starting point. Its probabilities then spread over the graph
beside the labels.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.shuffle import FileShuffle, ShuffledRows
from unsupervised_core.engine.tasks import Executor, call, share
from unsupervised_core.errors import InputError
from unsupervised_core.labels.context import LabelSegment
from unsupervised_core.labels.predict.kernels import ModelOutput, regression
from unsupervised_core.labels.predict.kernels.knn import CONFIDENCE_NEIGHBORS, VotingRule
from unsupervised_core.labels.predict.kernels.spreading import (
    ClassCoding,
    Classifier,
    QuantityCoding,
)
from unsupervised_core.labels.predict.tasks import knn
from unsupervised_core.labels.predict.tasks.class_names import ClassNames
from unsupervised_core.labels.predict.tasks.self_training import self_train
from unsupervised_core.labels.predict.tasks.spreading import propagate
from unsupervised_core.labels.predict.tasks.training_set import TrainingSet, normalized
from unsupervised_core.labels.predict.tasks.writing import PredictionWriter
from unsupervised_core.labels.records import Model, ModelChoice, PredictionRequest
from unsupervised_core.neighbors.index import ShardedIndex
from unsupervised_core.types import Floats, Integers, Metric, StoredFile

# Models are compared from so many labels on: in all, in the median class, and of a quantity.
_MIN_LABELS, _MIN_CLASS_LABELS, _MIN_QUANTITIES = 50, 5, 4
# The k-NN vote represents propagation in the comparison, and does far worse than it on picked
# labels, which lie between classes. So softmax regression must halve the vote's errors.
_CLEAR_LEAD, _STANDARD_ERRORS = 0.5, 2
# One task fits a regression, and these limits keep it within a worker's usual memory.
_SOFTMAX_CLASSES, _SOFTMAX_COEFFICIENTS = 1000, 1 << 21
_SOFTMAX_ROWS, _SOFTMAX_VALUES = 200_000, 12 << 20  # of its sample's features, or of its scores
_LINEAR_DIMS = 4096
_CALIBRATION_ROWS = 2048  # items that show where the scores of class names lie
_SELF_TRAINING_ROWS = 16_384  # items, whose graph one core builds in about a second
# A part of the graph that no label reaches may well be a class that has none yet.
_UNREACHED_DISCOUNT = 0.5


@dataclass(frozen=True)
class Models:
    """The models on one training set. Each is fitted when it is first needed."""

    executor: Executor
    training: TrainingSet
    class_sizes: Integers
    features: Sequence[StoredFile]
    graph: Sequence[StoredFile]  # the table `neighbors`; empty if the run has none
    request: PredictionRequest
    recall: float
    names: ClassNames | None = None

    @cached_property
    def leave_one_out(self) -> knn.LeaveOneOut:
        if len(self.training) < 2:
            return knn.NOTHING_LEFT
        return knn.leave_one_out(self.executor, self._index, self._rule(CONFIDENCE_NEIGHBORS))

    @property
    def second_look(self) -> pa.Table:
        """The disputed labels; none while most have too few of their class to speak for them."""
        disputed, sizes = self.leave_one_out.disputed, self.class_sizes
        are_few = 2 * sizes[sizes < _MIN_CLASS_LABELS].sum() >= sizes.sum()
        return disputed.slice(0, 0) if self.training.has_classes and are_few else disputed

    def choose(self) -> ModelChoice:
        if self.names and (obstacle := self._obstacle("softmax")):
            raise InputError(f"--class {obstacle}. Give fewer, or label some items of each.")
        if model := self.request.model:
            if obstacle := self._obstacle(model):
                raise InputError(f"--model {model} {obstacle}. Leave --model out, or choose knn.")
            reason = "as asked"
        else:
            model, reason = self._classifier() if self.training.has_classes else self._regressor()
        neighbors = 1  # Where a class has one or two labels, more neighbours only outvote it.
        if self._can_compare:
            neighbors = knn.NEIGHBOR_COUNTS[int(self.leave_one_out.errors.argmin())]
        neighbors = min(self.request.neighbors or neighbors, len(self.training))
        return ModelChoice(model, reason, neighbors)

    def write_predictions(
        self,
        choice: ModelChoice,
        segments: Sequence[LabelSegment],
        stale: Sequence[LabelSegment],
        folder: str,
        clamped: Mapping[int, StoredFile],
    ) -> list[tuple[StoredFile, pa.Table]]:
        """Write the files of the `stale` segments, and return each with its audited items.

        Labels spread over the whole graph, unless the other segments' predictions are `clamped`.
        """
        executor, training = self.executor, self.training
        shuffle = FileShuffle(training.files, f"{training.scratch}/shuffle")
        writer, discount = PredictionWriter(training, shuffle, len(segments)), 1.0
        propagated = [ShuffledRows()] * len(segments)
        if choice.model == "spread" and stale:
            quantities = QuantityCoding(*training.target_range)
            coding = ClassCoding(self.class_sizes) if training.has_classes else quantities
            joined = self._joined_classifier(bool(clamped))
            propagated = propagate(executor, writer, coding, segments, self.graph, clamped, joined)
            discount = _UNREACHED_DISCOUNT
        received = [(it, propagated[it.number]) for it in stale]
        pending = [(it, rows) for it, rows in received if rows.rows < it.features.rows]
        rest: Sequence[Any] = [ShuffledRows()] * len(segments)
        if pending and (model := self._local_model(choice)):
            rest = [share(model)] * len(segments)
        elif pending:
            rule = self._rule(choice.neighbors)
            rest = knn.predict_in_shards(executor, self._index, rule, writer, pending)
        shared = share(writer)
        tasks = [
            call(PredictionWriter.write, shared, it, folder, rows, rest[it.number], discount)
            for it, rows in received
        ]
        return executor.compute(tasks, "Predicting", [it.features.rows for it in stale])

    def _joined_classifier(self, is_clamped: bool) -> Classifier | None:
        """The classifier that helps the propagation, if any. More labels do better without one."""
        if self.names:
            return Classifier(self._softmax, self.names.weight)
        training, classes = self.training, len(self.class_sizes)
        is_fit = training.has_classes and classes > 1 and not self._obstacle("softmax")
        if is_clamped or self._can_compare or not is_fit:
            return None
        size = min(_SELF_TRAINING_ROWS, _SOFTMAX_VALUES // training.dims // 2)
        labels = self._labelled_sample(size)
        items, coding = training.sample_items(self.features, size), ClassCoding(self.class_sizes)
        return Classifier(
            self._fit("Self-training", self_train, labels, items, coding, training.seed)
        )

    def _local_model(self, choice: ModelChoice) -> Callable[[Floats], ModelOutput] | None:
        """The model as a function that any task can apply; None for an index of several shards."""
        if choice.model == "linear":
            return self._ridge.predict
        if choice.model == "softmax":
            return partial(_predict_softmax, self._softmax, self.training.metric)
        if self._index.shard_count == 1:
            return partial(knn.predict_locally, self._index, self._rule(choice.neighbors))
        return None

    def _classifier(self) -> tuple[Model, str]:
        default: Model = "spread"
        why = "it learns from unlabelled items too"
        if not self.graph:
            default, why = "softmax" if self.names else "knn", "the store has no neighbour graph"
        if len(self.class_sizes) == 1 or not len(self.training) or self._obstacle("softmax"):
            return default, why
        if not self._can_compare:
            return default, f"{why}, and the labels are too few to compare models on"
        labels = len(self.training)
        vote, sample = self.leave_one_out.errors.min() / labels, self._softmax_sample()
        softmax, tested = self._fit("Comparing models", regression.cross_validate_softmax, sample)
        variance = vote * (1 - vote) / labels + softmax * (1 - softmax) / tested
        clearly_lower = min(_CLEAR_LEAD * vote, vote - _STANDARD_ERRORS * np.sqrt(variance))
        if softmax < (clearly_lower if self.graph else vote):
            return "softmax", "it predicts held-out labels better than their neighbours do"
        return default, f"{why}, and softmax regression is not clearly better on held-out labels"

    def _regressor(self) -> tuple[Model, str]:
        if not self._can_compare:
            return "knn", "the labels are too few to compare models on"
        if obstacle := self._obstacle("linear"):
            return "knn", f"linear regression {obstacle}"
        if self._ridge.error < self.leave_one_out.errors.min() / len(self.training):
            return "linear", "it predicts held-out labels better than their neighbours do"
        return "knn", "neighbours predict held-out labels better than linear regression does"

    def _obstacle(self, model: Model) -> str | None:
        dims, classes = self.training.dims, len(self.class_sizes)
        max_classes = min(_SOFTMAX_CLASSES, _SOFTMAX_COEFFICIENTS // dims)
        if model == "spread" and not self.graph:
            return "needs the neighbour graph, which --neighbors 0 leaves out"
        if model == "softmax" and classes > max_classes:
            return f"takes up to {max_classes:,} classes with these features, not {classes:,}"
        if model == "linear" and dims > _LINEAR_DIMS:
            return f"takes up to {_LINEAR_DIMS:,} dimensions, and the features have {dims:,}"
        return None

    @property
    def _can_compare(self) -> bool:
        if not self.training.has_classes:
            return len(self.training) >= _MIN_QUANTITIES
        median_size = float(np.median(self.class_sizes))
        return len(self.training) >= _MIN_LABELS and median_size >= _MIN_CLASS_LABELS

    @cached_property
    def _index(self) -> ShardedIndex:
        k = self.request.neighbors or CONFIDENCE_NEIGHBORS
        return knn.build_index(self.executor, self.training, k, self.recall)

    @cached_property
    def _ridge(self) -> regression.RidgeModel:
        return self._fit("Linear regression", regression.fit_ridge, self.training.moments())

    @cached_property
    def _softmax(self) -> regression.SoftmaxModel:
        step = "Softmax regression"
        if not self.names:
            return self._fit(step, regression.fit_softmax, self._softmax_sample())
        sample = self._softmax_sample() if len(self.training) else None
        items = self.training.sample_items(self.features, _CALIBRATION_ROWS)
        return self._fit(step, self.names.fit, self.training, sample, items)

    def _rule(self, neighbors: int) -> VotingRule:
        return VotingRule(neighbors, self.request.weights == "distance", self.training.has_classes)

    def _softmax_sample(self) -> Delayed:
        rows = _SOFTMAX_VALUES // max(self.training.dims, len(self.class_sizes))
        return self._labelled_sample(min(rows, _SOFTMAX_ROWS))

    def _labelled_sample(self, size: int) -> Delayed:
        """About so many labels, but enough that no class is left out."""
        size = max(size, 12 * len(self.class_sizes))
        return self.training.sample(regression.sampling_rates(self.class_sizes.clip(1), size))

    def _fit(self, step: str, fit: Callable[..., Any], *data: Any) -> Any:
        return self.executor.compute([call(fit, *data)], step, unit="model")[0]


def _predict_softmax(model: regression.SoftmaxModel, metric: Metric, rows: Floats) -> ModelOutput:
    return model.predict(normalized(rows, metric))
