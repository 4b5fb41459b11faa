"""The rows of `--query` on SQLite or PostgreSQL, streamed by one task.

A database tells no version, so each night reads all the rows, and embeds those that have changed.
The client runs the query too, for its sample, which is why it may only read.
"""

import re
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.extras import require
from unsupervised_core.job import Job
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import streams
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.columns.arrow import CHUNK_BYTES
from unsupervised_core.sources.protocol import Listed, Partition, ReadOptions
from unsupervised_core.urls import POSTGRES_URL, SQLITE, without_secrets

_SQLITE_START = b"SQLite format 3\0"
_REMEDY = "Check --query, the address and your access"
_FETCHED_ROWS = 64  # at once, since a row's size is not known ahead
_CONNECT_SECONDS = 30  # libpq would wait for ever


@dataclass(frozen=True)
class SqliteQuery(Partition):
    query: str

    def read(self, options: ReadOptions) -> Iterator[pa.Table]:
        address = f"{Path(self.url).as_uri()}?mode=ro"
        with (
            streams.library_errors(self.name, _REMEDY),
            closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database,
        ):
            database.text_factory = lambda text: text.decode(errors="replace")
            cursor = database.execute(self.query)
            names = cells.unique_names(it[0] for it in cursor.description or ())
            while rows := _fetch_chunk(cursor):
                columns = zip(names, zip(*rows, strict=True), strict=True)
                yield pa.table({name: _sqlite_column(it, name, options) for name, it in columns})


def _fetch_chunk(cursor: sqlite3.Cursor) -> list[tuple[Any, ...]]:
    rows: list[tuple[Any, ...]] = []
    size = 0
    while size < CHUNK_BYTES and (some := cursor.fetchmany(_FETCHED_ROWS)):
        rows += some
        size += sum(32 + (len(it) if type(it) in (str, bytes) else 0) for row in some for it in row)
    return rows


def _sqlite_column(values: Sequence[Any], name: str, options: ReadOptions) -> pa.Array:
    """Any cell may have any type, as in JSON."""
    if set(map(type, values)) - {type(None)} == {bytes}:
        return pa.array(values, pa.large_binary())
    return cells.column_of(values, are_labels=cells.name_key(name) == options.label_column)


@dataclass(frozen=True)
class PostgresQuery(Partition):
    query: str
    address: str = field(repr=False)  # with its password

    def read(self, options: ReadOptions) -> Iterator[pa.RecordBatch]:
        driver = require("adbc_driver_postgresql.dbapi", "postgres", "PostgreSQL")
        passwords = re.findall(r"(?:^\w+://[^:@]*:|[?&]\w*password=)([^@&]+)", self.address)
        with (
            streams.library_errors(self.name, _REMEDY, [*passwords, *map(unquote, passwords)]),
            driver.connect(self.address) as database,
            database.cursor() as cursor,
        ):
            cursor.execute("set transaction read only")
            hint = {"adbc.postgresql.batch_size_hint_bytes": str(CHUNK_BYTES)}
            cursor.adbc_statement.set_options(**hint)
            cursor.execute(self.query)
            for batch in cursor.fetch_record_batch():
                yield pa.record_batch(list(map(_decoded, batch.columns)), batch.schema.names)


def _decoded(array: pa.Array) -> pa.Array:
    """The driver leaves the types that it does not know in PostgreSQL's binary form."""
    match getattr(array.type, "type_name", None):
        case "uuid":
            return pa.array([it and str(uuid.UUID(bytes=it)) for it in array.to_pylist()], "string")
        case "vector" | "halfvec" as name:  # of pgvector: four bytes of header, then the numbers
            kind = ">f4" if name == "vector" else ">f2"
            rows = (it and np.frombuffer(it[4:], kind).astype("f4") for it in array.to_pylist())
            return pa.array(rows, pa.list_(pa.float32()))
    return array


def open_database(location: str, job: Job) -> Listed | None:
    name, size = without_secrets(location), SIZES.read_task_bytes
    # The driver wraps the query in another, so it must have no semicolon, and end its comment.
    query = f"{(job.query or '').strip().rstrip(';')}\n"
    partition: Partition
    if location.startswith(("postgres://", "postgresql://", "postgresql+")):
        address = _libpq_address(location)
        partition = PostgresQuery(name, None, size, query, address, url=f"{Path.cwd()}/query")
    elif location.startswith(SQLITE) or (job.query and _is_sqlite(location)):
        path, _ = streams.resolved(location.removeprefix(SQLITE))
        if not Path(path).is_file():
            raise InputError(f"{path} does not exist. An absolute path makes {SQLITE}/data/a.db.")
        partition = SqliteQuery(name, None, size, query, url=path)
    elif job.query:
        raise InputError(
            f"--query needs a database such as {SQLITE}tickets.db or postgresql://host/name, and "
            f"{name} is none."
        )
    else:
        return None
    if not query.strip():
        raise InputError(f"{name} is a database. Choose rows, as with --query 'select * from t'.")
    return Listed([partition])


def _is_sqlite(location: str) -> bool:
    path = Path(streams.resolved(location)[0])
    if not path.is_file():
        return False
    with streams.library_errors(location, _REMEDY), path.open("rb") as stream:
        return stream.read(len(_SQLITE_START)) == _SQLITE_START


def _libpq_address(location: str) -> str:
    """libpq would take a part of a password with @ or / for the host, and quote it in its error."""
    if not (url := POSTGRES_URL.fullmatch(location)):
        raise InputError("A PostgreSQL address has the form postgresql://user@host:5432/name.")
    login = ":".join(quote(unquote(it), safe="") for it in url.group("user", "password") if it)
    login = f"{':' * (not url['user'])}{login}@" if login else ""
    settings = filter(None, [f"connect_timeout={_CONNECT_SECONDS}", url["settings"]])
    return f"postgresql://{login}{url['place']}?{'&'.join(settings)}"
