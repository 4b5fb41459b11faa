"""An image's address, which the store keeps in place of its bytes, and how to fetch from one."""

import os
import posixpath
import zipfile
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import accumulate
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, quote_from_bytes, unquote_to_bytes

import pyarrow as pa

from unsupervised_core.limits import MAX_IMAGE_BYTES
from unsupervised_core.retries import retry_transient
from unsupervised_core.sources import streams
from unsupervised_core.sources.columns import cells
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.lakehouse import lance
from unsupervised_core.sources.protocol import Partition, RowBatch
from unsupervised_core.sources.readers import archives, arrow_ipc, format_of_content, parquet
from unsupervised_core.urls import without_secrets

ADDRESS = pa.struct(
    {
        "url": pa.string(),  # of the image, or of the archive or table's file that holds it
        "member": pa.string(),
        "column": pa.string(),
        "position": pa.int64(),  # the archive's entry, or the table's row
        "offset": pa.int64(),  # with `size`, the bytes within a plain tar file
        "size": pa.int64(),
    }
)
_URL_SCHEMES = ("http://", "https://", "s3://", "gs://", "gcs://", "az://", "abfs://", "abfss://")


def address(url: str, **within: Any) -> dict[str, Any]:
    """A path that is not UTF-8 becomes a file: URL, which a table can hold."""
    if streams.printable(url) != url:
        url = "file://" + quote_from_bytes(os.fsencode(url))
    return {"url": url, **within}


def locate(cell: str, table: Partition, *, is_named: bool) -> str:
    """The place that a table's cell names. A relative path starts at the table's folder.

    A table may come from anyone, so only a column that a job has named may lead to a request for
    anything outside the input. Reading a picture on this machine sends nothing anywhere.
    """
    cell = cell.strip().removeprefix("file://")
    if "://" in cell:
        if not (is_named and cell.startswith(_URL_SCHEMES)):
            raise OSError("a URL is fetched only from a column that --image-column names")
        return cell
    # The store keeps this address, so it must not inherit the table's password or signature.
    url = _resolve(posixpath.dirname(without_secrets(table.url)), cell)
    is_inside = streams.printable(url).startswith(table.root.rstrip("/") + "/")
    if not (is_named or is_inside or streams.is_local(url)):
        raise OSError(
            "a file outside the input's folder is read only from a column that --image-column names"
        )
    return url


def _resolve(folder: str, path: str) -> str:
    if streams.is_local(folder):
        places = [Path(folder, path), Path(folder, path.replace("\\", "/"))]
        return os.path.normpath(next(filter(os.path.exists, places), places[0]))
    protocol, _, rest = folder.partition("://")
    host, _, above = rest.partition("/")
    path = quote(path) if streams.is_web(folder) else path
    return f"{protocol}://{host}" + posixpath.normpath(posixpath.join("/", above, path.lstrip("/")))


def check_size(size: int, most: int = MAX_IMAGE_BYTES) -> None:
    if size > most:
        raise OSError(f"it is larger than {most >> 20} MiB")


def read_file(url: str, most: int = MAX_IMAGE_BYTES) -> bytes:
    if streams.is_local(url):
        with streams.outages(url):
            return _read_local(Path(url), most)
    with streams.open_raw(url, most) as stream:
        check_size(size := stream.seek(0, os.SEEK_END), most)
        stream.seek(0)
        return stream.read(size)


@retry_transient
def _read_local(path: Path, most: int) -> bytes:
    if path.exists() and not path.is_file():
        raise OSError("it is not a regular file")
    check_size(size := path.stat().st_size, most)
    with path.open("rb") as stream:
        return stream.read(size + 1)


def image_cells(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The bytes and the path that each cell of an image column gives, either of them null."""
    if cells.is_image_struct(array.type):
        fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        return fields["bytes"], fields["path"]
    if cells.is_binary(array.type):
        return array, pa.nulls(len(array))
    return pa.nulls(len(array)), cells.as_text(array)


def is_in_sequence(place: Mapping[str, Any]) -> bool:
    """Whether an image is reached only by reading or downloading what comes before it."""
    url = place["url"]
    is_walked = place["offset"] is None and not archives.is_zip(url)
    return place["position"] is not None and (is_walked or streams.is_web(url))


class Fetcher(ExitStack):
    """Fetches images. It keeps its place in the last archive or table, so one pass serves all."""

    _container: tuple[str, str | None] | None = None
    _stream: IO[bytes]
    _zip: zipfile.ZipFile
    _walk: Iterator[tuple[int, Any]]
    _position = -1

    def fetch(self, place: Mapping[str, Any]) -> bytes:
        url, position = place["url"], place["position"]
        if url.startswith("file://"):
            url = os.fsdecode(unquote_to_bytes(url.removeprefix("file://")))
        if position is None:
            return read_file(url)
        is_zip = archives.is_zip(url.partition("?")[0] if streams.is_web(url) else url)
        is_walked = not is_zip and place["offset"] is None
        if self._container != (url, place["column"]) or (is_walked and position <= self._position):
            self.close()
            self._container, self._position = None, -1
            if is_walked:
                self._walk = self.enter_context(closing(_contents(url, place["column"], position)))  # type: ignore[type-var]
            else:
                self._stream = self.enter_context(streams.open_raw(url))
                if is_zip:
                    self._zip = self.enter_context(opening.open_zip(self._stream))
            self._container = (url, place["column"])
        if is_walked:
            self._position = position
            for found, read in self._walk:
                if found >= position:
                    return read() or b""
        elif not is_zip:
            self._stream.seek(place["offset"])
            return self._stream.read(place["size"])
        elif position < len(entries := self._zip.infolist()):
            check_size(entries[position].file_size)
            return archives.read_zipped(self._zip, entries[position])
        raise OSError("the file that held it has become shorter")


def _contents(url: str, column: str | None, position: int) -> Iterator[tuple[int, Any]]:
    """Each position from about this one on, and a function that gives its bytes."""
    if column is None:
        for member in archives.walk(url, url):
            if member.size <= MAX_IMAGE_BYTES:
                yield member.position, member.read
        return
    for rows in _rows_from(url, position):
        if (array := cells.find_column(rows.table, [column])[0]) is not None:
            for row, cell in zip(rows.numbers.tolist(), image_cells(array)[0], strict=True):
                yield row, cell.as_py


def _rows_from(url: str, position: int) -> Iterator[RowBatch]:
    if url.endswith(".lance"):
        yield from lance.read_data_file(url, position)
        return
    with streams.open_raw(url) as stream:
        if format_of_content(stream.read(8), may_be_text=False) == "arrow":
            yield from arrow_ipc.read_stream(stream)
            return
        footer = parquet.read_footer(stream)
        firsts = [0, *accumulate(group.num_rows for group in parquet.row_groups(footer))]
        group = bisect_right(firsts, position) - 1
        rest = opening.FileRange(group, first_row=firsts[group])
        yield from parquet.read_range(stream, footer, rest)
