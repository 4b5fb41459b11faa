"""A Lance dataset, listed and read by `pylance`. Each fragment is a partition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from math import ceil
from typing import Any

from unsupervised_core.extras import require
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import streams
from unsupervised_core.sources.columns.arrow import CHUNK_BYTES, bounded_slices, row_batch
from unsupervised_core.sources.protocol import Listed, Partition, ReadOptions, RowBatch
from unsupervised_core.sources.records import version_of
from unsupervised_core.urls import without_secrets

_ROW_ADDRESS = "_rowaddr"  # the fragment's id, and the row's position in its lower 32 bits


@dataclass(frozen=True)
class _Snapshot:
    url: str
    version: int
    fragments: str  # their hash, since a dataset that is made again has the same versions


@lru_cache(maxsize=1)
def _dataset(snapshot: _Snapshot) -> Any:
    return _open(snapshot.url, snapshot.version)


def _open(url: str, version: int | None = None) -> Any:
    lance = require("lance", "lance", f"{without_secrets(url)} is a Lance table, which")
    return lance.dataset(url, version, storage_options=streams.object_store_options(url))


@dataclass(frozen=True, kw_only=True)
class Fragment(Partition):
    snapshot: _Snapshot
    id: int
    rows: range  # among its live ones
    shares_schema: bool = True

    def read(self, options: ReadOptions) -> Iterator[RowBatch]:
        with streams.library_errors(self.name, "Check that it is whole, and your access"):
            fragment = _dataset(self.snapshot).get_fragment(self.id)
            for batch in fragment.to_batches(
                offset=self.rows.start,
                limit=len(self.rows),
                with_row_address=True,
                blob_handling="all_binary",
                batch_size=max(1, min(SIZES.batch_rows, len(self.rows) * CHUNK_BYTES // self.size)),
                batch_readahead=1,
                io_buffer_size=4 * CHUNK_BYTES,
            ):
                for part in bounded_slices(batch):
                    numbers = part[_ROW_ADDRESS].to_numpy().astype("uint32").astype("int64")
                    yield replace(row_batch(part.drop_columns(_ROW_ADDRESS), 0), numbers=numbers)

    def estimate_rows(self, options: ReadOptions) -> int:
        return len(self.rows)

    def split(self, options: ReadOptions) -> Sequence[Partition]:
        ways = min(ceil(self.size / SIZES.read_task_bytes), len(self.rows))
        cuts = pairwise(len(self.rows) * way // ways for way in range(ways + 1))
        return [replace(self, rows=range(*it), size=ceil(self.size / ways)) for it in cuts]


def open_table(url: str, shown: str) -> Listed:
    dataset = _open(url)
    fragments = [it.metadata for it in dataset.get_fragments()]
    states = [it.to_json() for it in fragments]
    snapshot = _Snapshot(url, dataset.version, version_of(states))
    schema = str(dataset.lance_schema)
    partitions = [
        Fragment(
            f"{shown}/data/{it.files[0].path}",
            version_of(schema, state),
            sum(file.file_size_bytes or SIZES.read_task_bytes for file in it.files),
            url=f"{url}/data/{it.files[0].path}",
            root=without_secrets(url),
            snapshot=snapshot,
            id=it.id,
            rows=range(it.num_rows),
        )
        for it, state in zip(fragments, states, strict=True)
        if it.num_rows
    ]
    return Listed(partitions, f"Input: version {dataset.version} of the Lance table {shown}.")


def read_data_file(url: str, first_row: int) -> Iterator[RowBatch]:
    """A data file's rows from this one on, deleted ones too."""
    reader = require("lance.file", "lance", "A Lance table").LanceFileReader
    try:
        file = reader(url, streams.object_store_options(url))
        batches = file.read_range(first_row, file.num_rows() - first_row, batch_size=64)
        for batch in batches.to_batches():
            yield row_batch(batch, first_row)
            first_row += len(batch)
    except (ValueError, OverflowError) as error:
        raise OSError(streams.cause_of(error)) from error
