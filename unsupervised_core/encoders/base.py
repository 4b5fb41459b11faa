"""What the built-in encoders have in common."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_DIMS
from unsupervised_core.modalities import modality_of
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.types import Arrays, EncoderSpec, Floats, Kind, Layout

WINDOWS = 4  # Each costs as much as the first, and most texts name their subject early.
CHARACTERS_PER_TOKEN = 64  # far above any real mean, so a huge text need not be tokenised whole
_CHARACTERS_PER_TOKEN_OF_PROSE = 6  # at most


@dataclass(frozen=True)
class Embeddings:
    """The vectors of some items, with the failures among them and counts for the run's summary."""

    vectors: Floats  # (values, dims); the row of a failure holds zeros
    failures: Mapping[int, str] = field(default_factory=dict)  # position -> reason
    counts: Mapping[str, int] = field(default_factory=dict)  # such as {"gaps filled": 12}


class BatchEncoder(ABC):
    """An `Encoder` that also reports what it cut, filled in or could not encode."""

    batch_size = 1024

    def prepare(self, item: Any) -> Any:
        """What `embed` takes for an item. It can be far smaller, so that a batch holds many."""
        return item

    @abstractmethod
    def embed(self, batch: Sequence[Any]) -> Embeddings:
        """Encode a batch that is not empty."""

    def encode(self, batch: Sequence[Any], /) -> Floats:
        return self.embed([*map(self.prepare, batch)]).vectors


class ItemEncoder(BatchEncoder):
    """Calls a function on one item at a time, so that no item can sway another."""

    def __init__(self, function: Callable[[Any], Any], batch_size: int = 1) -> None:
        """By default a batch is one item, since a decoded photo can take 100 MB."""
        self._function, self.batch_size = function, batch_size

    def embed(self, batch: Sequence[Any]) -> Embeddings:
        with np.errstate(over="ignore"):  # an infinite vector is rejected further on
            return Embeddings(np.array(list(map(self._function, batch)), np.float32))


class WindowedEncoder(BatchEncoder):
    """A text model of limited length. A longer text is embedded in consecutive windows.

    Its vector is their mean, weighted by their tokens, and the rest of the text is cut. A spec
    without the setting `windows` reads only the first.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings

    @abstractmethod
    def split(self, text: str) -> list[tuple[Any, int]]:
        """Each window as the model takes it, with the number of the text's tokens in it."""

    def split_all(self, texts: Sequence[str]) -> list[list[tuple[Any, int]]]:
        return list(map(self.split, texts))

    @abstractmethod
    def embed_windows(self, windows: Sequence[Any]) -> Floats:
        """Return a row for each window, which depends on that window alone."""

    @abstractmethod
    def tokenizer(self) -> Any:
        """The model's `tokenizers.Tokenizer`, which neither pads nor truncates."""

    def is_long(self, text: str) -> bool:
        characters = self._settings["max_tokens"] * CHARACTERS_PER_TOKEN
        return len(text) > characters or len(self.split(text)) > 1

    def embed(self, batch: Sequence[str]) -> Embeddings:
        limit, most = self._settings["max_tokens"], self._settings.get("windows", 1)
        characters = most * limit * CHARACTERS_PER_TOKEN
        # A text's start mostly fills the windows, and a whole one more, which keeps the cut away.
        start = (most + 2) * limit * _CHARACTERS_PER_TOKEN_OF_PROSE
        texts, cut = [], 0
        for text, windows in zip(batch, self.split_all([it[:start] for it in batch]), strict=True):
            if len(text) > start and len(windows) < most + 2:
                windows = self.split(text[:characters])
            cut += len(windows) > most or len(text) > characters
            texts.append(windows[:most])
        rows = iter(self.embed_windows([window for windows in texts for window, _ in windows]))
        vectors = []
        for windows in texts:
            own = np.array([next(rows) for _ in windows], np.float32)
            if len(own) > 1:
                own = np.average(own, 0, [tokens for _, tokens in windows], keepdims=True)
                own = unit_rows(own) if self._settings["normalize"] else own
            vectors.append(own[0])
        remark = f"texts cut after {most} windows of {limit} tokens"
        return Embeddings(np.array(vectors, np.float32), counts={remark: cut})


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
            f"The features ({spec.description}) have {spec.dims:,} dimensions, and the "
            f"limit is {MAX_DIMS:,}. Use fewer columns, or other --features."
        )
    return spec


def task_rows_for(dims: int) -> int:
    """For an encoder so cheap that memory sets the limit: about 32 MB of vectors."""
    return min(65_536, max(256, 2**23 // dims))


def probe_items(kind: Kind) -> list[Any]:
    """Fixed texts or images, on which a model can be tried whatever the day's data."""
    return modality_of(Layout(kind, "content")).probes()


def pack(value: Any) -> NDArray[np.uint8]:
    """A JSON value as an array, since a store keeps fitted encoders as arrays alone."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def unpack(array: NDArray[np.uint8]) -> Any:
    return json.loads(array.tobytes())
