"""What a worker does with an `EncoderSpec`: fit it, load it, and embed with it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.encoders import table, word2vec
from unsupervised_core.encoders.base import BatchEncoder, Embeddings
from unsupervised_core.encoders.objects import ObjectEncoder
from unsupervised_core.engine import devices
from unsupervised_core.errors import InputError
from unsupervised_core.modalities import Unreadable
from unsupervised_core.types import Arrays, Encoder, EncoderSpec, Floats

KEPT_ENCODERS = 2  # A long-lived worker may serve job after job, and a model is large.
# For each `family` in a spec's settings, what makes the encoder from the spec and its arrays.
FAMILIES = {
    "distilled": "distilled:DistilledEncoder",
    "given": "given:load",
    "onnx": "onnx_file:load",
    "pixels": "images:load",
    "pretrained": "pretrained:load",
    "table": "table:TableEncoder",
    "text_tower": "joint:load",
    "word2vec": "word2vec:WordEncoder",
}

_loaded: dict[Hashable, BatchEncoder] = {}
_loading = threading.RLock()  # A distilled encoder loads its teacher.


def fit(spec: EncoderSpec, values: Iterable[Any], seed: int) -> tuple[EncoderSpec, Arrays]:
    """Train an encoder whose spec has no `dims` yet. Return the final spec, and its arrays."""
    if spec.settings["family"] == "table":
        return table.fit(spec, values)
    return word2vec.fit(spec, values, seed)


def load(
    spec: EncoderSpec, arrays: Arrays | None = None, custom: Encoder | None = None
) -> BatchEncoder:
    """The encoder of a spec, made once in each process. `custom` is the job's object, if any."""
    if (family := spec.settings["family"]) == "object":
        if custom is None:
            raise InputError(
                f"The store's features were made by {spec.description}. "
                "Use Python, and pass that object again."
            )
        return ObjectEncoder(custom, spec.dims)
    key = spec.fingerprint, spec.settings.get("windows"), devices.current()
    make = resolve_name(f"{__package__}.{FAMILIES[family]}")
    with _loading:
        _loaded[key] = _loaded.pop(key) if key in _loaded else make(spec, arrays or {})
        for stale in list(_loaded)[:-KEPT_ENCODERS]:
            del _loaded[stale]
        return _loaded[key]


def embed(encoder: BatchEncoder, values: Iterable[Any], dims: int = 0) -> Embeddings:
    """Encode values, drawing only one batch at a time. An `Unreadable` is among the failures.

    `dims` gives the width of the result in case no value is readable.
    """
    failures: dict[int, str] = {}
    counts: Counter[str] = Counter()

    def readable() -> Iterator[tuple[int, Any]]:
        for position, value in enumerate(values):
            if isinstance(value, Unreadable):
                failures[position] = value.reason
            else:
                yield position, encoder.prepare(value)

    stream, parts = readable(), []
    while batch := dict(islice(stream, encoder.batch_size)):
        positions, part = list(batch), encoder.embed(list(batch.values()))
        parts.append((positions, part.vectors))
        failures |= {positions[row]: reason for row, reason in part.failures.items()}
        counts += Counter(part.counts)
    count = 1 + max([-1, *failures, *(positions[-1] for positions, _ in parts)])
    vectors = np.zeros((count, parts[0][1].shape[1] if parts else dims), np.float32)
    for positions, rows in parts:
        vectors[positions] = rows
    for position in np.flatnonzero(~np.isfinite(vectors).all(axis=1)).tolist():
        failures[position] = "its vector holds a gap, NaN or infinity"
        vectors[position] = 0
    return Embeddings(vectors, failures, dict(counts))


def takes_device(spec: EncoderSpec) -> bool:
    """Whether `load` puts the encoder on the current device."""
    return bool(spec.settings["family"] == "pretrained")


def is_invertible(spec: EncoderSpec) -> bool:
    """Whether `in_own_units` can turn the encoder's vectors back into rows."""
    return bool(spec.settings["family"] == "table")


def in_own_units(spec: EncoderSpec, arrays: Arrays | None, centroids: Floats) -> pa.Table | None:
    """A table's centroids as rows of that table; None for other encoders."""
    if not is_invertible(spec) or arrays is None:
        return None
    return table.TableEncoder(spec, arrays).decode(centroids)
