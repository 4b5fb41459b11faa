"""The content of a batch of rows, as a modality parses it, and the hashes that identify it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.records import INPUT, hash_of
from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

# Looks up the hashes that the store has for the files at some URLs, when they cannot be read.
StoredHashes: TypeAlias = Callable[[Sequence[str]], Mapping[str, bytes]]


@dataclass(frozen=True)
class Contents:
    """One content and one hash for each row. A row with a fault has placeholders."""

    values: pa.Array
    hashes: list[bytes]
    faults: dict[int, str]  # the reasons to reject rows, by their position
    payloads: pa.Array | None = None  # the bytes of files that could not be fetched again cheaply
    is_repeatable: bool = True  # whether an unchanged partition is sure to give the same contents


class FileContent(NamedTuple):
    """The same for one item that is a whole file."""

    value: Any
    hash: bytes
    fault: str | None = None
    payload: bytes | None = None


def read_cells(files: Files, content: StoredFile, names: Sequence[str]) -> list[pa.Array]:
    """Some input columns of a segment, whatever their case. One that it lacks is all null."""
    wanted = [INPUT + name for name in names]
    keys = cells.name_keys(wanted)
    stored = [it for it in files.schema(content).names if cells.name_key(it) in keys]
    found = cells.find_column(files.read_table(content, stored) if stored else pa.table({}), wanted)
    return [pa.nulls(content.rows, pa.string()) if it is None else it for it in found]


def hash_rows(columns: dict[str, pa.Array], seeds: Sequence[bytes]) -> list[bytes]:
    """Hash each row's seed and named values. Neither the columns' order nor a null counts."""
    if not columns:
        return list(map(hash_of, seeds))
    labelled = [
        pc.binary_join_element_wise(f"\x1e{key}", cells.as_text(columns[name]), "\x1f")
        for key, name in sorted((cells.name_key(name), name) for name in columns)
    ]
    joined = pc.binary_join_element_wise(*labelled, "", null_handling="replace")
    return list(map(hash_of, map(bytes.__add__, seeds, joined.view(pa.binary()).to_pylist())))
