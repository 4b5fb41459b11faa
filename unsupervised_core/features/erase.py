"""Erase from fitted encoders the words, passages and categories that only erased items had.

No remaining item has those, so no remaining vector changes, and the fingerprint is kept.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.encoders.base import pack, unpack
from unsupervised_core.modalities.text.cleaning import Cleaner
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.eraser import Eraser, is_in
from unsupervised_core.store.manifest import Features, Manifest
from unsupervised_core.store.private_strings import PrivateStrings
from unsupervised_core.types import StoredFile


def erase_from_features(eraser: Eraser, manifest: Manifest) -> Features:
    features, strings = manifest.features, eraser.strings
    if (file := features.encoder_arrays) and file.path not in eraser.rewritten:
        eraser.rewritten[file.path] = _rewrite_arrays(eraser, file)

    def known_words(rows: pa.Table) -> pa.Table:
        return rows.filter(~is_in(rows["word"], strings.private(rows["word"].to_pylist())))

    for file in manifest.tables.get("words", ()):
        eraser.rewrite(file, known_words)
    if features.preparation and (file := features.preparation.boilerplate):
        eraser.rewrite(file, partial(_shared_passages, strings))
    private = strings.private(it for column in features.layout.columns for it in column.spellings)
    columns = tuple(
        replace(column, spellings=tuple(it for it in column.spellings if it not in private))
        for column in features.layout.columns
    )
    notes = tuple(map(strings.redacted, features.layout.notes))
    return replace(features, layout=replace(features.layout, columns=columns, notes=notes))


def _shared_passages(strings: PrivateStrings, rows: pa.Table) -> pa.Table:
    """Keep only the boilerplate that a remaining item has, since it may be someone's signature."""
    cleaner = Cleaner(rows["passage"].to_pylist())

    def passages_in(content: pa.Table) -> set[int]:
        is_text = "content" in content.column_names and content["content"].type == pa.large_string()
        texts = content["content"].to_pylist() if is_text else []
        return {passage for text in texts for passage in cleaner.passages_in(text)}

    private = {it for content in strings.erased_rows() for it in passages_in(content)}
    remaining = strings.remaining_rows()
    while private and (content := next(remaining, None)) is not None:
        private -= passages_in(content)
    return rows.filter([at not in private for at in range(len(rows))]) if private else rows


def _rewrite_arrays(eraser: Eraser, file: StoredFile) -> StoredFile:
    """Rewrite an encoder's arrays. A private string becomes null, so the rest keep their index."""
    arrays = {name: it.copy() for name, it in read_arrays(eraser.before, file).items()}
    packed = {name: unpack(it) for name, it in arrays.items() if it.dtype == np.uint8}
    private = eraser.strings.private(_listed_strings(list(packed.values())))
    if not private:
        return file
    for name, value in packed.items():
        arrays[name] = pack(_without(value, private))
        # A vocabulary has a row for each word in the arrays beside it.
        positions = [at for at, it in enumerate(value) if isinstance(it, str) and it in private]
        for other in arrays.keys() - packed.keys():
            if len(arrays[other]) == len(value):
                arrays[other][positions] = 0
    return write_arrays(eraser.after, file.path, arrays)


def _listed_strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):  # Its own strings are settings.
        yield from _listed_strings([it for it in value.values() if not isinstance(it, str)])
    elif isinstance(value, list):
        for it in value:
            yield from [it] if isinstance(it, str) else _listed_strings(it)


def _without(value: Any, private: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {name: _without(it, private) for name, it in value.items()}
    if isinstance(value, list):
        return [
            None if isinstance(it, str) and it in private else _without(it, private) for it in value
        ]
    return value
