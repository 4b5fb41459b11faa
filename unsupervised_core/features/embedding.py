"""Run a store's encoder over loaded items, for the pipeline and for queries alike."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from unsupervised_core import encoders
from unsupervised_core.encoders import Embedded
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.text.cleaning import Cleaner
from unsupervised_core.sources import Unreadable
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features
from unsupervised_core.types import Encoder, Floats, StoredFile

_fitted_arrays = lru_cache(maxsize=1)(read_arrays)


def needs_preparation(features: Features) -> bool:
    """Whether a run has yet to look for the boilerplate of these texts."""
    is_raw = features.encoder.settings.get("raw_text", False)
    return modality_of(features.layout).has_boilerplate and not (features.preparation or is_raw)


def cleaner_of(files: Files, features: Features) -> Cleaner | None:
    """What is done to a text before it is embedded; None if nothing is."""
    return _cleaner(files, features.preparation.boilerplate) if features.preparation else None


@lru_cache(maxsize=2)
def _cleaner(files: Files, boilerplate: StoredFile | None) -> Cleaner:
    return Cleaner(files.read_table(boilerplate)["passage"].to_pylist() if boilerplate else ())


def _cleaned(cleaner: Cleaner, texts: Iterable[str], counts: Counter[str]) -> Iterator[str]:
    for text in texts:
        shown = cleaner.strip_markup(text)
        own = cleaner.strip_passages(shown)
        counts["texts embedded without their markup"] += shown != text
        counts["texts embedded without their boilerplate"] += own != shown
        yield own


def embed(
    files: Files, features: Features, values: Iterable[Any], custom: Encoder | None
) -> Embedded:
    """Return a row for every value. An unreadable one is among the failures."""
    failures: dict[int, str] = {}
    readable: list[int] = []
    values = modality_of(features.layout).for_encoder(values, features.encoder.settings)
    counts: Counter[str] = Counter()
    if cleaner := cleaner_of(files, features):
        values = _cleaned(cleaner, values, counts)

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
    return Embedded(vectors, failures, counts + Counter(found.counts))


def directionless(features: Features, vectors: Floats) -> dict[int, str]:
    """The rows that the metric cannot place."""
    if features.metric != "cosine":
        return {}
    zeros = np.flatnonzero(~vectors.any(axis=1)).tolist()
    return dict.fromkeys(zeros, "a vector of zeros has no direction for the cosine metric")
