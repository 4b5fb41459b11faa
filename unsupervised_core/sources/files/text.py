"""Opens a file as text, and cuts a large one between its records.

A valid UTF-8 file is read as that, and any other in the job's encoding. An input may mix both.
"""

import codecs
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from unsupervised_core.errors import InputError
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import streams
from unsupervised_core.sources.files import opening
from unsupervised_core.sources.files.opening import FileRange, InputFile
from unsupervised_core.sources.protocol import ReadOptions

UTF8 = "utf-8-sig"


@contextmanager
def open_text(file: InputFile, part: FileRange, encoding: str | None) -> Iterator[IO[str]]:
    """Open a file or a range of its bytes as text. Line ends stay as they are written."""
    with opening.open_bytes(file) as stream:
        if part.start:
            stream.seek(part.start)
        if part.stop is not None:
            data = stream.read(part.stop - part.start)
            if zlib.crc32(data) != part.checksum:
                raise opening.changed_error(file)
            stream = io.BytesIO(data)
        if codec(encoding) != UTF8:
            stream = io.BufferedReader(opening.BlockStream(_as_utf8(stream, codec(encoding))))
        yield io.TextIOWrapper(stream, encoding=UTF8, newline="")


def decode(data: bytes, encoding: str | None) -> str:
    """A whole file's text."""
    named = codec(encoding)
    return data.decode(UTF8 if named == UTF8 else _detect_codec(data, named) or UTF8)


def _detect_codec(block: bytes, named: str) -> str | None:
    """The codec of a file with these bytes, or None while they are plain ASCII.

    Text in another encoding is hardly ever valid UTF-8, unless it has NULs, as UTF-16 does, or is
    ASCII with escapes, as ISO-2022 is.
    """
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and "32" not in named:
        return "utf-16"
    if block.count(0) and "a".encode(named) != b"a":
        return named
    if block.isascii():
        return named if b"\x1b" in block and "2022" in named else None
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(block)
    except UnicodeError:
        return named
    return named if text.isascii() else UTF8


def _as_utf8(stream: IO[bytes], named: str) -> Iterator[bytes]:
    """A file as UTF-8. Its first block that is not ASCII shows whether it is that already."""
    decoder, size = None, SIZES.decode_block_bytes
    while block := stream.read(size) + stream.readline(size):
        if not decoder and (shown := _detect_codec(block, named)):
            decoder = codecs.getincrementaldecoder(shown)()
        yield decoder.decode(block).encode() if decoder else block
    yield decoder.decode(b"", True).encode() if decoder else b""


def codec(encoding: str | None) -> str:
    """The codec for a job's encoding. UTF-8 may start with a byte-order mark."""
    try:
        is_utf8 = "é".encode(encoding or "utf-8", "replace") == "é".encode()
    except (LookupError, ValueError):
        raise InputError(
            f'--encoding "{encoding}" is not known. Try cp1252, latin-1 or utf-16.'
        ) from None
    return encoding if encoding and not is_utf8 else UTF8


def lines_of(text: IO[str], file: InputFile) -> Iterator[str]:
    most = SIZES.max_line_chars
    while line := text.readline(most + 1):
        if len(line) > most:
            raise InputError(
                f"{file.source} has a line of more than {most:,} characters. "
                "Write one item on each line."
            )
        yield line


def can_split(file: InputFile, options: ReadOptions) -> bool:
    """Numbering the rows takes a pass over the bytes, which is cheap only on a local disk."""
    is_plain = streams.is_local(file.url) and not opening.compression_of(file.name)
    return is_plain and not options.file_is_item and codec(options.encoding) == UTF8


def split_lines(
    file: InputFile,
    target_bytes: int,
    is_blank: Callable[[str], bool],
    separator: str | None = None,
    skip: int = 0,
) -> Iterator[FileRange]:
    """Cut between records while their ends are certain. The rest of the file is one range.

    Give the `separator` if cells may be quoted. `skip` counts the records above the data.
    """
    start = first = 0
    with streams.open_raw(file.url) as stream:
        while file.size - start > target_bytes * 1.25:
            stream.seek(start)
            block = stream.read(target_bytes)
            ends = _record_ends(block, separator)
            if len(ends) <= skip:
                break
            size = int(ends[-1]) + 1
            yield FileRange(start, start + size, size, first, zlib.crc32(memoryview(block)[:size]))
            first += _count_rows(block, ends, is_blank, skip)
            start, skip = start + size, 0
    yield FileRange(start, None, file.size - start, first)


def _record_ends(block: bytes, separator: str | None) -> np.ndarray:
    """The line feeds that end a record; none if a lone CR or a stray quote leaves a doubt."""
    data = np.frombuffer(block, np.uint8, block.rfind(b"\n") + 1)
    feeds = np.flatnonzero(data == ord("\n"))
    if b"\r" in block and (data[np.flatnonzero(data == ord("\r")) + 1] != ord("\n")).any():
        return feeds[:0]
    if separator is None or b'"' not in block:
        return feeds
    quotes = np.flatnonzero(data == ord('"'))
    borders = list(f'{separator}"\r\n'.encode())
    opening = quotes[0::2][quotes[0::2] > (3 if block.startswith(b"\xef\xbb\xbf") else 0)]
    if np.isin(data[opening - 1], borders).all() and np.isin(data[quotes[1::2] + 1], borders).all():
        return feeds[np.searchsorted(quotes, feeds) % 2 == 0]
    return feeds[:0]


def _count_rows(block: bytes, ends: np.ndarray, is_blank: Callable[[str], bool], skip: int) -> int:
    """Count the data rows. Only a record without a letter or digit near its start may be empty."""
    starts, ends = np.concatenate([[0], ends[:-1] + 1])[skip:], ends[skip:]
    data = np.frombuffer(block, np.uint8)
    is_visible = np.array([chr(byte).isalnum() and byte < 128 for byte in range(256)])
    near = data[np.minimum(starts[:, None] + np.arange(4), ends[:, None])]
    count = len(starts)
    for row in np.flatnonzero(~is_visible[near].any(axis=1)):
        count -= is_blank(block[starts[row] : ends[row] + 1].decode("utf-8-sig", "replace"))
    return count
