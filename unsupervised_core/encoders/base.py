"""What the built-in encoders have in common."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_DIMS
from unsupervised_core.types import Arrays, EncoderSpec, Floats


@dataclass(frozen=True)
class Embedded:
    """The vectors of some values, and what there is to say about them."""

    vectors: Floats  # (values, dims); the row of a failure holds zeros
    failures: Mapping[int, str] = field(default_factory=dict)  # position -> reason
    counts: Mapping[str, int] = field(default_factory=dict)  # such as {"gaps filled": 12}


class Reporting(ABC):
    """An encoder that also tells what it cut, filled in or could not encode."""

    batch_size = 1024

    @abstractmethod
    def embed(self, batch: Sequence[Any]) -> Embedded:
        """Encode a batch that is not empty."""

    def encode(self, batch: Sequence[Any], /) -> Floats:
        """Return the vectors alone, as the encoder protocol asks."""
        return self.embed(batch).vectors


def fingerprint(*facts: Any, arrays: Arrays | None = None) -> str:
    """Digest JSON values and arrays."""
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    for name, array in sorted((arrays or {}).items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]


def check_dims(spec: EncoderSpec) -> EncoderSpec:
    if spec.dims and spec.dims > MAX_DIMS:
        raise InputError(
            f"The features ({spec.description}) have {spec.dims:,} numbers for each item, and the "
            f"limit is {MAX_DIMS:,}. Use fewer columns, or other --features."
        )
    return spec


def rows_a_task(dims: int) -> int:
    """For an encoder so cheap that memory sets the limit: about 32 MB of vectors."""
    return min(65_536, max(256, 2**23 // dims))


def unit_rows(vectors: Floats) -> Floats:
    """Scale each row to length 1. A zero row stays zero."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.maximum(lengths, np.finfo(np.float32).tiny)


def pack(value: Any) -> NDArray[np.uint8]:
    """A JSON value as an array, since a store keeps fitted encoders as arrays alone."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())
