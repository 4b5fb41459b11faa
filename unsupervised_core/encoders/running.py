"""What a worker does with a spec: fit it, load it, and embed with it."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from unsupervised_core.encoders import given, models, objects, table, word2vec
from unsupervised_core.encoders.base import Embedded, Reporting
from unsupervised_core.encoders.windows import Windowed
from unsupervised_core.errors import InputError
from unsupervised_core.types import Arrays, Encoder, EncoderSpec, Floats

if TYPE_CHECKING:
    import pyarrow as pa

KEPT_ENCODERS = 2  # a long-lived worker may serve job after job, and a model is large

_loaded: dict[tuple[str, int | None], Reporting] = {}
_loading = threading.Lock()


def needs_fit(spec: EncoderSpec) -> bool:
    """Whether the encoder has yet to learn from the data."""
    return spec.dims is None


def fit(spec: EncoderSpec, values: Iterable[Any], seed: int) -> tuple[EncoderSpec, Arrays]:
    """Learn from a sample, and return the final spec with the arrays that `load` needs."""
    if spec.settings["family"] == "table":
        return table.fit(spec, values)
    return word2vec.fit(spec, values, seed)


def load(spec: EncoderSpec, arrays: Arrays | None = None, custom: Encoder | None = None) -> Encoder:
    """The encoder of a spec, made once a process. `custom` is the job's own object, if any."""
    if spec.settings["family"] == "object":
        if custom is None:
            raise InputError(
                f"The store's features were made by {spec.description}. "
                "Use Python, and pass that object again."
            )
        return objects.Checked(custom, spec.dims)
    key = spec.fingerprint, spec.settings.get("windows")
    with _loading:
        encoder = _loaded.pop(key, None) or _open(spec, arrays or {})
        _loaded[key] = encoder
        for stale in list(_loaded)[:-KEPT_ENCODERS]:
            del _loaded[stale]
        return encoder


def _open(spec: EncoderSpec, arrays: Arrays) -> Reporting:
    match spec.settings["family"]:
        case "given":
            return given.Given(spec.settings)
        case "table":
            return table.TableEncoder(spec, arrays)
        case "word2vec":
            return word2vec.WordEncoder(arrays)
        case "pixels":
            from unsupervised_core.encoders.pictures import Pixels

            return Pixels(spec.settings["side"])
        case "onnx":
            from unsupervised_core.encoders import onnx_file

            return onnx_file.load(spec)
    from unsupervised_core.encoders import pretrained

    return pretrained.open_model(models.recorded(spec), spec.settings)


def read_further(last: EncoderSpec, spec: EncoderSpec) -> Callable[[str], bool]:
    """A test for the texts of which two specs with one fingerprint may read different parts."""
    if last.settings.get("windows") == spec.settings.get("windows"):
        return lambda _: False
    encoder = load(spec)
    assert isinstance(encoder, Windowed)
    return encoder.is_long


def embed(encoder: Encoder, values: Iterable[Any]) -> Embedded:
    """Encode values, drawing only a small batch of them at a time."""
    reporting = encoder if isinstance(encoder, Reporting) else objects.Checked(encoder)
    stream = iter(values)
    parts: list[Floats] = []
    failures: dict[int, str] = {}
    counts: Counter[str] = Counter()
    done = 0
    while batch := list(islice(stream, reporting.batch_size)):
        part = reporting.embed(batch)
        parts.append(part.vectors)
        failures |= {done + position: reason for position, reason in part.failures.items()}
        counts += Counter(part.counts)
        done += len(batch)
    vectors = np.concatenate(parts) if parts else np.empty((0, 0), np.float32)
    for position in np.flatnonzero(~np.isfinite(vectors).all(axis=1)).tolist():
        failures[position] = "its vector holds a gap, NaN or infinity"
        vectors[position] = 0
    return Embedded(vectors, failures, dict(counts))


def is_invertible(spec: EncoderSpec) -> bool:
    """Whether `in_own_units` can turn the encoder's vectors back into rows."""
    return bool(spec.settings["family"] == "table")


def in_own_units(spec: EncoderSpec, arrays: Arrays | None, centroids: Floats) -> pa.Table | None:
    """A table's centroids as rows of that table; None for other encoders."""
    if spec.settings["family"] != "table" or arrays is None:
        return None
    return table.TableEncoder(spec, arrays).decode(centroids)


def word_vectors(spec: EncoderSpec, arrays: Arrays | None) -> pa.Table | None:
    """The `word` and `vector` of each word that word2vec learned; None for other encoders."""
    if spec.settings["family"] != "word2vec" or arrays is None:
        return None
    return word2vec.as_table(arrays)
