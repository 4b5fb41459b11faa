"""Opens a file as text: as UTF-8 if it is that, and otherwise in the job's encoding."""

import codecs
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_LINE_CHARS
from unsupervised_core.sources import packing, streams
from unsupervised_core.sources.records import InputFile, Part

UTF8 = "utf-8-sig"
_BLOCK_BYTES = 1 << 20


@contextmanager
def open_text(part: Part, encoding: str | None) -> Iterator[IO[str]]:
    """Open a file or a stretch of its bytes as text. Line ends stay as they are written."""
    with packing.open_bytes(part.file) as stream:
        if part.start:
            stream.seek(part.start)
        if part.stop is not None:
            stretch = stream.read(part.stop - part.start)
            if zlib.crc32(stretch) != part.checksum:
                raise streams.changed(part.file)
            stream = io.BytesIO(stretch)
        if codec(encoding) != UTF8:
            stream = io.BufferedReader(_AsUtf8(stream, codec(encoding)))
        yield io.TextIOWrapper(stream, encoding=UTF8, newline="")


def decode(data: bytes, encoding: str | None) -> str:
    """A whole file's text."""
    named = codec(encoding)
    return data.decode(UTF8 if named == UTF8 else _codec_shown(data, named) or UTF8)


def _codec_shown(block: bytes, named: str) -> str | None:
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


class _AsUtf8(io.RawIOBase):
    """A file as UTF-8. Its first block that is not ASCII shows whether it is that already."""

    def __init__(self, stream: IO[bytes], named: str) -> None:
        self._stream, self._named, self._ready = stream, named, io.BytesIO()
        self._decoder: codecs.IncrementalDecoder | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            block = self._stream.read(_BLOCK_BYTES) + self._stream.readline(_BLOCK_BYTES)
            if not self._decoder and (shown := _codec_shown(block, self._named)):
                self._decoder = codecs.getincrementaldecoder(shown)()
            text = self._decoder.decode(block, not block).encode() if self._decoder else block
            if not (block or text):
                break
            self._ready = io.BytesIO(text)
        return count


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
    while line := text.readline(MAX_LINE_CHARS + 1):
        if len(line) > MAX_LINE_CHARS:
            raise InputError(
                f"{file.source} has a line of more than {MAX_LINE_CHARS:,} characters. "
                "Write one item on each line."
            )
        yield line
