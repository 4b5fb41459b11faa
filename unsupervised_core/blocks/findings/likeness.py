"""The second opinion on two near vectors: the texts' words, the images' thumbnails, or the rows'
categories. An item's `mark` must equal its duplicate's, and its `detail` must be like it."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa

from unsupervised_core.blocks.findings.scene import Chunk, Scene
from unsupervised_core.numerics.findings import thumbnails, wording
from unsupervised_core.sources.records import hash_of
from unsupervised_core.types import Integers, Kind


def describe(scene: Scene, chunk: Chunk, positions: Integers) -> dict[str, pa.Array]:
    """The columns `mark` and `detail` for some rows of a segment."""
    layout, files = scene.layout, scene.files
    marks, details = np.zeros(len(positions), np.int64), pa.nulls(len(positions))
    categories = [column.name for column in layout.columns if column.role == "category"]
    if layout.kind == "image" and chunk.signatures:
        details = files.read_table(chunk.signatures, ["signature"])["signature"].take(positions)
    elif layout.kind == "text" or categories:
        content = files.read_table(chunk.segment.content, ["content"])["content"].take(positions)
        if layout.kind == "text":
            texts = [" ".join(wording.telling_words(text.as_py())) for text in content]
            marks = _marks(wording.mark(text.split()) for text in texts)
            details = pa.array(texts, pa.large_string())
        else:
            # The vectors miss a difference in categories that are new since the encoder's fit.
            cells = [content.combine_chunks().field(name).to_pylist() for name in categories]
            marks = _marks(zip(*cells, strict=True))
    return {"mark": pa.array(marks), "detail": details.cast(pa.large_binary())}


def judge(kind: Kind, details: pa.ChunkedArray) -> Callable[[int, int], bool]:
    """A test of whether two of these rows are alike."""

    @lru_cache(maxsize=256)
    def words(row: int) -> list[str]:
        return details[row].as_py().decode().split()

    def same_picture(*rows: int) -> bool:
        pair = [details[row].as_py() for row in rows]
        return all(pair) and thumbnails.same_picture(*(np.frombuffer(it, "u1") for it in pair))

    if kind == "text":
        return lambda one, other: wording.say_the_same(words(one), words(other))
    return same_picture if kind == "image" else lambda one, other: True


def _marks(values: Iterable[object]) -> Integers:
    return np.frombuffer(b"".join(hash_of(repr(it).encode())[:8] for it in values), np.int64)
