"""Confirm a pair that the vectors propose. The two `mark`s must be equal, and the `detail`s alike.

A strict scene looks for copies, of which one can be dropped without loss. Any other looks for near
duplicates, which must share a split. Every copy is a near duplicate.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates.kernels import Alike
from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene
from unsupervised_core.modalities.image import copies as pictures
from unsupervised_core.modalities.table import copies as cells
from unsupervised_core.modalities.text import near_duplicates as wording
from unsupervised_core.modalities.text import normal_form as text_forms
from unsupervised_core.sources.records import hash_of
from unsupervised_core.types import Integers


def describe(scene: Scene, chunk: Chunk, positions: Integers) -> dict[str, pa.Array]:
    """The columns `mark` and `detail` for some rows of a segment.

    Images that may be copies also get their address as `content`, and their `area` and `bytes`.
    """
    layout, files, content = scene.layout, scene.files, chunk.segment.content
    marks, details, more = np.zeros(len(positions), np.int64), pa.nulls(len(positions)), {}

    def contents() -> pa.Array:
        return files.read_table(content, ["content"])["content"].take(positions).combine_chunks()

    if layout.kind == "image" and chunk.signatures:
        details = files.read_table(chunk.signatures, ["signature"])["signature"].take(positions)
        if scene.strict:
            found = pictures.unpack(details.to_pylist())
            marks, more = found["further_pages"].copy(), {"content": contents()}
            more |= {name: pa.array(found[name].copy()) for name in ("area", "bytes")}
    elif layout.kind == "text" and scene.strict:
        forms = (text_forms.normal_form(text.as_py()) for text in contents())
        marks = _marks(map(text_forms.without_courtesy, forms))
    elif layout.kind == "text":
        texts = [" ".join(wording.telling_words(text.as_py())) for text in contents()]
        marks = _marks(wording.mark(text.split()) for text in texts)
        details = pa.array(texts, pa.large_string())
    elif scene.strict and (layout.kind == "table" or scene.columns.compared):
        hashes, numbers = cells.describe(scene, chunk, positions)
        marks, details = _marks(hashes), pa.array(numbers, pa.large_binary())
    elif categories := [column.name for column in layout.columns if column.role == "category"]:
        # The vectors miss a difference in categories that are new since the encoder's fit.
        rows = contents()
        marks = _marks(zip(*(rows.field(name).to_pylist() for name in categories), strict=True))
    return {"mark": pa.array(marks), "detail": details.cast(pa.large_binary()), **more}


@contextmanager
def judge(
    scene: Scene, rows: pa.Table, work: Callable[[Alike], object] | None = None
) -> Iterator[Alike]:
    """A test of two of these described rows that have one mark.

    `work` is what the test is for. Trying it with a cheaper test tells what files will be needed.
    """
    kind, details = scene.layout.kind, rows["detail"]

    @lru_cache(maxsize=256)
    def words(row: int) -> list[str]:
        return details[row].as_py().decode().split()

    if kind == "image":
        with pictures.Pictures(rows, scene.layout) as images:
            if scene.strict and work and (packed := images.packed_rows()):
                images.prefetch(packed, work)
            yield images.is_copy if scene.strict else images.look_alike
    elif kind == "text" and not scene.strict:
        yield lambda one, other: wording.say_the_same(words(one), words(other))
    elif kind == "table" and scene.strict:
        yield lambda *pair: cells.same_numbers(*(np.frombuffer(details[it].as_py()) for it in pair))
    else:
        yield lambda one, other: True


def best_first(rows: pa.Table) -> pa.Table:
    """Order described rows by their claim to be kept: the largest image, and then the oldest."""
    sizes = [(name, "descending") for name in ("area", "bytes") if name in rows.column_names]
    return rows.sort_by([*sizes, ("key", "ascending")])


def _marks(values: Iterable[object]) -> Integers:
    return np.frombuffer(b"".join(hash_of(repr(it).encode())[:8] for it in values), np.int64)
