"""Runs a store's encoder over loaded items, for the pipeline and for queries alike."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from unsupervised_core import encoders
from unsupervised_core.encoders.objects import default_object
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.text.cleaning import Cleaner
from unsupervised_core.store.arrays import read_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features
from unsupervised_core.types import Encoder, Floats, StoredFile

_fitted_arrays = lru_cache(maxsize=1)(read_arrays)


def embed(
    files: Files, features: Features, values: Iterable[Any], custom: Encoder | None
) -> encoders.Embeddings:
    """Return a row for every value. `custom` is the user's encoder object, if there is one."""
    modality, spec = modality_of(features.layout), features.encoder
    values = modality.for_encoder(values, spec.settings)
    counts: Counter[str] = Counter()
    if cleaner := cleaner_of(files, features):
        values = _cleaned(cleaner, values, counts)
    arrays = _fitted_arrays(files, features.encoder_arrays) if features.encoder_arrays else None
    encoder = encoders.load(
        spec, arrays, default_object(modality, spec) if custom is None else custom
    )
    found = encoders.embed(encoder, values, features.encoded_dims)
    return replace(found, counts=counts + Counter(found.counts))


def zero_vectors(features: Features, vectors: Floats) -> dict[int, str]:
    """The rows that the cosine metric cannot place, each with the reason to reject it."""
    if features.metric != "cosine":
        return {}
    zeros = np.flatnonzero(~vectors.any(axis=1)).tolist()
    return dict.fromkeys(zeros, "a vector of zeros has no direction for the cosine metric")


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
        visible = cleaner.strip_markup(text)
        cleaned = cleaner.strip_passages(visible)
        counts["texts embedded without their markup"] += visible != text
        counts["texts embedded without their boilerplate"] += cleaned != visible
        yield cleaned
