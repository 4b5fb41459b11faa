"""An Iceberg table, listed by `pyiceberg`: from its folder, a metadata file or a catalog.

Position deletes and deletion vectors are applied by the task that reads their data file. The
library refuses a table with equality deletes.
"""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unsupervised_core.errors import InputError
from unsupervised_core.extras import require
from unsupervised_core.sources import streams
from unsupervised_core.sources.files.names import natural_order
from unsupervised_core.sources.lakehouse.data_files import (
    DataFile,
    FieldKey,
    field_id,
    without_file_scheme,
)
from unsupervised_core.sources.lakehouse.logs import ICEBERG_METADATA, names_in
from unsupervised_core.sources.protocol import Listed
from unsupervised_core.sources.records import version_of
from unsupervised_core.types import Integers
from unsupervised_core.urls import without_secrets

CATALOG_SCHEME = "iceberg://"


@dataclass(frozen=True)
class _FolderIO:
    """The part of pyiceberg's FileIO that reads, with the credentials of any other input.

    Iceberg records absolute paths, so those of a table that was copied or mounted elsewhere are
    taken to start at its new root.
    """

    recorded_root: str = ""
    root: str = ""
    location: str = ""

    def new_input(self, location: str) -> "_FolderIO":
        if self.root and location.startswith(f"{self.recorded_root}/"):
            location = self.root + location.removeprefix(self.recorded_root)
        return _FolderIO(location=without_file_scheme(location))

    def open(self) -> IO[bytes]:
        return streams.open_raw(self.location)


@dataclass(frozen=True, kw_only=True)
class IcebergFile(DataFile):
    io: Any = field(repr=False)  # A catalog may have put credentials into it.
    path: str  # as the table records it
    delete_files: Sequence[tuple[str, str]]  # each one's path and format
    aliases: Mapping[int, Sequence[str]]  # the fields' names in files that have no ids

    def keys_of(self, field: pa.Field) -> Sequence[FieldKey]:
        number = field_id(field) or 0
        return [number, *self.aliases.get(number, ())]

    def open(self, url: str) -> IO[bytes]:
        return self.io.new_input(url).open()

    def deleted_rows(self) -> Integers:
        found = (rows.to_numpy() for it in self.delete_files for rows in self._positions(*it))
        return np.sort(np.concatenate([np.empty(0, np.int64), *found]))

    def _positions(self, path: str, form: str) -> list[pa.ChunkedArray]:
        with self.open(path) as stream:
            if form == "PARQUET":
                own = [("file_path", "=", self.path)]
                return pq.read_table(
                    stream, columns=["pos"], filters=own, use_threads=False
                ).columns
            require("pyiceberg", "iceberg", "A deletion vector")
            from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
            from pyiceberg.table.puffin import PuffinFile

            vectors = deletion_vectors_from_puffin_file(PuffinFile(stream.read()))
            return [it.to_vector() for it in vectors if it.referenced_data_file == self.path]


def open_table(url: str, shown: str) -> Listed:
    require("pyiceberg", "iceberg", f"{shown} is an Iceberg table, which")
    table = _from_catalog(url) if url.startswith(CATALOG_SCHEME) else _from_files(url, shown)
    if not (snapshot := table.current_snapshot()):
        return Listed([])
    # A later metadata file of the same table has the same data files.
    base = posixpath.dirname(posixpath.dirname(shown)) if ICEBERG_METADATA.search(url) else shown
    partitions = list(_partitions(table, snapshot, base))
    return Listed(
        partitions, f"Input: snapshot {snapshot.snapshot_id} of the Iceberg table {base}."
    )


def _from_catalog(url: str) -> Any:
    from pyiceberg.catalog import load_catalog

    catalog, _, name = url.removeprefix(CATALOG_SCHEME).partition("/")
    if not (catalog and name):
        raise InputError(f"Give a catalog's table as {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE.")
    remedy = "Check the table's name, and the catalog's settings in ~/.pyiceberg.yaml"
    with streams.library_errors(url, remedy):
        return load_catalog(catalog).load_table(name.replace("/", "."))


def _from_files(url: str, shown: str) -> Any:
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import StaticTable

    file = url if ICEBERG_METADATA.search(url) else f"{url}/metadata/{_newest(url, shown)}"
    metadata = FromInputFile.table_metadata(_FolderIO(location=file))
    root, folder = posixpath.split(posixpath.dirname(file))
    io = _FolderIO(metadata.location.rstrip("/"), root if folder == "metadata" else "")
    return StaticTable(("static", file), metadata, file, io, NoopCatalog("static"))


def _newest(root: str, shown: str) -> str:
    """A failed commit, or a table that was dropped and made again, leaves numbers twice."""
    found = filter(None, map(ICEBERG_METADATA.match, names_in(f"{root}/metadata")))
    numbers = {it.string: int(it[1] or it[2]) for it in found}
    counts = Counter(numbers.values())
    if counts[min(counts)] > 1 or counts[max(counts)] > 1:
        raise InputError(
            f"Only its catalog can tell which metadata file of the Iceberg table {shown} is "
            f"current. Give that file, or {CATALOG_SCHEME}CATALOG/NAMESPACE.TABLE."
        )
    return max(numbers, key=numbers.__getitem__)


def _partitions(table: Any, snapshot: Any, shown: str) -> Iterator[IcebergFile]:
    """In the order of their commits, on which `--on-repeat last` relies."""
    manifests = snapshot.manifests(table.io)
    entries = (entry for it in manifests for entry in it.fetch_manifest_entry(table.io))
    commits = {it.data_file.file_path: it.sequence_number or 0 for it in entries}
    tasks = {it.file.file_path: it for it in table.scan().plan_files()}
    schema, aliases = table.schema().as_arrow(), _aliases(table.name_mapping() or ())
    recorded_root = table.metadata.location.rstrip("/")
    root = without_file_scheme(table.io.new_input(f"{recorded_root}/").location).rstrip("/")
    reading = table.schema().model_dump_json(), aliases
    for path in sorted(tasks, key=lambda it: (commits[it], natural_order(it))):
        file, deletes = tasks[path].file, tasks[path].delete_files
        if others := {it.file_format.name for it in (file, *deletes)} - {"PARQUET", "PUFFIN"}:
            raise InputError(f"{shown} has {min(others)} files. Rewrite them as Parquet.")
        delete_files = sorted((it.file_path, it.file_format.name) for it in deletes)
        yield IcebergFile(
            f"{shown}/{without_secrets(path.removeprefix(recorded_root)).lstrip('/')}",
            version_of(reading, file.file_size_in_bytes, commits[path], delete_files),
            file.file_size_in_bytes,
            url=without_file_scheme(table.io.new_input(path).location),
            root=root,
            schema=schema,
            constants=_constants(table, file),
            matches_by_id=True,
            io=table.io,
            path=path,
            delete_files=delete_files,
            aliases=aliases,
        )


def _aliases(mapped: Iterable[Any]) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for it in mapped:
        found |= {it.field_id: [name.casefold() for name in it.names], **_aliases(it.fields)}
    return found


def _constants(table: Any, file: Any) -> dict[str, Any]:
    """A column that a file lacks has the file's partition value, or else its initial default."""
    parts = enumerate(table.specs()[file.spec_id].fields)
    given = {
        it.source_id: file.partition[at] for at, it in parts if str(it.transform) == "identity"
    }
    return {it.name: given.get(it.field_id, it.initial_default) for it in table.schema().fields}
