"""Run a store's encoder over loaded items, for the pipeline and for queries alike."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from unsupervised_core import encoders
from unsupervised_core.encoders import Embedded
from unsupervised_core.sources import Unreadable
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features
from unsupervised_core.types import Encoder, Floats

_fitted_arrays = lru_cache(maxsize=1)(read_arrays)


def embed(
    files: Files, features: Features, values: Iterable[Any], custom: Encoder | None
) -> Embedded:
    """Return a row for every value. An unreadable one is among the failures."""
    failures: dict[int, str] = {}
    readable: list[int] = []
    if features.layout.kind == "image" and not features.encoder.settings.get("auto_contrast"):
        from unsupervised_core.sources.images import without_auto_contrast

        values = map(without_auto_contrast, values)

    def usable() -> Iterator[Any]:
        for at, value in enumerate(values):
            if isinstance(value, Unreadable):
                failures[at] = value.reason
            else:
                readable.append(at)
                yield value

    stored = features.encoder_arrays
    arrays = _fitted_arrays(files, stored) if stored else None
    found = encoders.embed(encoders.load(features.encoder, arrays, custom), usable())
    vectors = np.zeros((len(readable) + len(failures), features.encoded_dims), np.float32)
    if readable:
        vectors[readable] = found.vectors
    failures |= {readable[at]: reason for at, reason in found.failures.items()}
    return Embedded(vectors, failures, found.counts)


def directionless(features: Features, vectors: Floats) -> dict[int, str]:
    """The rows that the metric cannot place."""
    if features.metric != "cosine":
        return {}
    zeros = np.flatnonzero(~vectors.any(axis=1)).tolist()
    return dict.fromkeys(zeros, "a vector of zeros has no direction for the cosine metric")
