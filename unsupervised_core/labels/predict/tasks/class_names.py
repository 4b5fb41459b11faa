"""Embed the names of classes, and fit the model that starts from them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.tasks import call
from unsupervised_core.errors import InputError
from unsupervised_core.features.queries import embed_words
from unsupervised_core.features.words import as_phrase, check_takes_words, is_joint
from unsupervised_core.labels.context import LabelContext
from unsupervised_core.labels.encoding import ClassEncoder
from unsupervised_core.labels.predict.kernels.regression import LabelledSample, SoftmaxModel
from unsupervised_core.labels.predict.kernels.zero_shot import fit_from_names
from unsupervised_core.labels.predict.tasks.training_set import TrainingSet, digest, normalized
from unsupervised_core.sources.columns.cells import quoted
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.types import Encoder, Floats, StoredFile

# What the names count beside an item's neighbours. A joint model was trained to match words with
# images, while a sentence model only finds a name similar, and the graph has more to correct.
_JOINT_WEIGHT, _TEXT_WEIGHT = 0.15, 0.05


@dataclass(frozen=True)
class ClassNames:
    names: tuple[str, ...]
    vectors: StoredFile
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
        return cls(names, last, weight)

    def fit(
        self, training: TrainingSet, sample: LabelledSample | None, items: Floats
    ) -> SoftmaxModel:
        """Both samples have `normalized` rows, which the model then takes."""
        encoder = training.encoder
        assert isinstance(encoder, ClassEncoder)
        names = normalized(read_arrays(training.files, self.vectors)["vectors"], training.metric)
        named = encoder.encode(pa.array(self.names)).astype(np.int64)
        return fit_from_names(names, named, len(encoder.names), items, sample)
