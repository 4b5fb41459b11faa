"""How tables travel from one step's tasks to the next's: through Dask, or through scratch files.

A task calls `send`, the client calls `deliver` on what the tasks return, and each task of the next
step calls `open` on its share. A row goes to the shard that its column `to` names.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.engine.exchange import exchange
from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.store import shards
from unsupervised_core.store.arrays import read_arrays, write_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.types import Arrays, Floats, Integers, StoredFile

# A scratch file has at most this many row groups. More shards than that are reached through relays,
# so the number of reads grows as n log n and not as senders times shards.
FAN = 128
_RELAY_BYTES = 64 << 20


@dataclass(frozen=True)
class DirectPost:
    """For shards and queries in memory."""

    def send(self, name: str, table: pa.Table, outputs: int) -> pa.Table:
        return table

    def deliver(self, crew: Crew, sent: Sequence[Any], outputs: int) -> list[Any]:
        return exchange([share(table) for table in sent], outputs, "to")

    def open(self, mail: pa.Table) -> pa.Table | None:
        return mail if len(mail) else None

    def keep(self, name: str, arrays: Arrays) -> Arrays:
        return arrays

    def recall(self, kept: Arrays) -> Arrays:
        return kept

    def lenders(self, groups: Sequence[Any], requests: Sequence[Any]) -> list[Any]:
        """For each shard, where its visitors' vectors come from: only those leave their worker."""
        return [
            call(_listed, *(call(_lend, group, home, mail) for home, group in enumerate(groups)))
            for mail in requests
        ]


@dataclass(frozen=True)
class _Loan:
    vectors: Floats

    def points(self, places: Integers) -> Floats:
        return self.vectors


def _lend(group: Any, home: int, requests: pa.Table) -> _Loan:
    return _Loan(group.points(requests["query"].to_numpy()[requests["home"].to_numpy() == home]))


def _listed(*values: Any) -> list[Any]:
    return list(values)


@dataclass(frozen=True)
class _Parcel:
    file: StoredFile
    stride: int  # row group i holds the rows with to // stride == addresses[i]
    addresses: tuple[int, ...]
    sizes: tuple[int, ...]  # bytes
    rows: tuple[int, ...]


@dataclass(frozen=True)
class _Mail:
    pieces: tuple[tuple[StoredFile, int], ...]  # row groups
    rows: int


@dataclass(frozen=True)
class ScratchPost:
    """For shards in a store. Workers hold nothing between tasks, so memory follows the shard."""

    files: Files
    folder: str

    def send(self, name: str, table: pa.Table, outputs: int) -> _Parcel:
        stride = 1
        while stride * FAN < outputs:
            stride *= FAN
        return self._write(f"{self.folder}/{name}", table, stride)

    def deliver(self, crew: Crew, sent: Sequence[Any], outputs: int) -> list[Any]:
        parcels: list[_Parcel] = crew.fetch(sent)
        while parcels and (stride := parcels[0].stride // FAN):
            loads = [load for pieces in _by_address(parcels).values() for load in _loads(pieces)]
            parcels = crew.fetch([call(self._relay, load, stride) for load in loads])
        pieces = _by_address(parcels)
        return [_mail(pieces[output]) for output in range(outputs)]

    def open(self, mail: _Mail) -> pa.Table | None:
        tables = []
        for file, group in mail.pieces:
            with self.files.parquet(file) as parquet:
                tables.append(parquet.read_row_group(group, use_threads=False))
        return pa.concat_tables(tables) if tables else None

    def portion(self, mail: _Mail, number: int, portions: int) -> _Mail:
        """One of several parts of a share that is too large to open at once."""
        return _Mail(mail.pieces[number::portions], mail.rows // portions)

    def keep(self, name: str, arrays: Arrays) -> StoredFile:
        return write_arrays(self.files, f"{self.folder}/{name}", arrays)

    def recall(self, kept: StoredFile) -> Arrays:
        return read_arrays(self.files, kept)

    def lenders(self, groups: Sequence[Any], requests: Sequence[Any]) -> list[Any]:
        """A shard reads its visitors' vectors from their own shards, so no vector is copied."""
        return [call(_listed, *groups)] * len(requests)

    def _relay(self, load: _Mail, stride: int) -> _Parcel:
        file, group = load.pieces[0]
        return self._write(f"{file.path}-{group}", self.open(load), stride)

    def _write(self, path: str, table: pa.Table, stride: int) -> _Parcel:
        to = table["to"].to_numpy() // stride
        order = np.argsort(to, kind="stable")
        addresses, starts = np.unique(to[order], return_index=True)
        table, sink, sizes = table.combine_chunks(), pa.BufferOutputStream(), []
        with shards.open_writer(sink, table.schema, compact=False) as writer:
            for rows in np.split(order, starts)[1:]:
                piece = table.take(rows)
                writer.write_table(piece, row_group_size=len(piece))
                sizes.append(piece.nbytes)
        file = self.files.write_sealed(path, sink.getvalue(), len(table))
        counts = np.diff(starts, append=len(order)).tolist()
        return _Parcel(file, stride, tuple(addresses.tolist()), tuple(sizes), tuple(counts))


Post = DirectPost | ScratchPost
_Pieces = list[tuple[_Parcel, int]]


def _by_address(parcels: Sequence[_Parcel]) -> dict[int, _Pieces]:
    pieces = defaultdict(list)
    for parcel in parcels:
        for group, address in enumerate(parcel.addresses):
            pieces[address].append((parcel, group))
    return pieces


def _mail(pieces: _Pieces) -> _Mail:
    rows = sum(parcel.rows[group] for parcel, group in pieces)
    return _Mail(tuple((parcel.file, group) for parcel, group in pieces), rows)


def _loads(pieces: _Pieces) -> Iterator[_Mail]:
    start = size = 0
    for stop, (parcel, group) in enumerate(pieces, 1):
        size += parcel.sizes[group]
        if size >= _RELAY_BYTES or stop == len(pieces):
            yield _mail(pieces[start:stop])
            start, size = stop, 0
