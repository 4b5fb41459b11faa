"""Embed the names of classes, and fit the model that starts from them."""

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Self

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.tasks import call, grouped_tasks
from unsupervised_core.errors import InputError
from unsupervised_core.features.queries import embed_words
from unsupervised_core.features.words import as_phrase, check_takes_words, is_joint
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.encoding import ClassEncoder
from unsupervised_core.labels.predict.kernels.regression import LabelledSample, SoftmaxModel
from unsupervised_core.labels.predict.kernels.zero_shot import fit_from_names
from unsupervised_core.labels.predict.tasks.training_set import TrainingSet, digest, normalized
from unsupervised_core.sources.columns.cells import quoted
from unsupervised_core.store.arrays import read_arrays, read_vectors, write_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.types import Encoder, Floats, StoredFile

_CALIBRATION_ROWS = 2048  # items that show where the scores lie, and how far they spread
# What the names count beside an item's neighbours. A joint model was trained to match words with
# images, while a sentence model only finds a name similar, and the graph has more to correct.
_JOINT_WEIGHT, _TEXT_WEIGHT = 0.15, 0.05


@dataclass(frozen=True)
class ClassNames:
    names: tuple[str, ...]
    vectors: StoredFile
    features: tuple[StoredFile, ...]  # of all items
    weight: float

    @classmethod
    def embed(
        cls,
        context: LabelContext,
        names: tuple[str, ...],
        last: StoredFile | None,
        folder: str,
        custom: Encoder | None,
    ) -> Self:
        """The store keeps the vectors, so that a later night or pick loads no model for them."""
        features, files = context.manifest.features, context.files
        file_name = f"names-{digest(names, features.fingerprint)}.safetensors"
        if not (last and last.path.endswith(file_name)):
            check_takes_words(features, "--class")
            phrases = [as_phrase(features, it) for it in names]
            task = call(embed_words, files, features, phrases, custom)
            [(vectors, failures)] = context.executor.compute(
                [task], "Embedding", [len(names)], "names"
            )
            for at, reason in failures.items():
                raise InputError(
                    f"--class {quoted(names[at])} gets no vector: {reason}. Reword it."
                )
            last = write_arrays(files, f"{folder}/{file_name}", {"vectors": vectors})
        weight = _JOINT_WEIGHT if is_joint(features) else _TEXT_WEIGHT
        return cls(names, last, context.manifest.tables["features"], weight)

    def fit(self, training: TrainingSet, sample: Delayed | None) -> Delayed:
        """The task that gives a `SoftmaxModel` of `normalized` rows."""
        share = min(1, _CALIBRATION_ROWS / sum(file.rows for file in self.features))
        items = grouped_tasks(
            partial(_evenly_spaced, training.files, share), self.features, np.vstack
        )
        return call(self._fit, training, sample, *items)

    def _fit(
        self, training: TrainingSet, sample: LabelledSample | None, *parts: Floats
    ) -> SoftmaxModel:
        encoder = training.encoder
        assert isinstance(encoder, ClassEncoder)
        names = normalized(read_arrays(training.files, self.vectors)["vectors"], training.metric)
        named = encoder.encode(pa.array(self.names)).astype(np.int64)
        items = normalized(np.vstack(parts), training.metric)
        return fit_from_names(names, named, len(encoder.names), items, sample)


def _evenly_spaced(files: Files, share: float, features: StoredFile) -> Floats:
    count = ceil(share * features.rows)
    return read_vectors(files, features, np.arange(count) * features.rows // count)
