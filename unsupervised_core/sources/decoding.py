"""Opens a file as text, in the job's encoding."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from unsupervised_core.errors import InputError
from unsupervised_core.limits import MAX_LINE_CHARS
from unsupervised_core.sources import packing, streams
from unsupervised_core.sources.records import InputFile, Part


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
        yield io.TextIOWrapper(stream, encoding=codec(encoding), newline="")


def codec(encoding: str | None) -> str:
    """The codec for a job's encoding. UTF-8 may start with a byte-order mark."""
    try:
        is_utf8 = "é".encode(encoding or "utf-8", "replace") == "é".encode()
    except (LookupError, ValueError):
        raise InputError(
            f'--encoding "{encoding}" is not known. Try cp1252, latin-1 or utf-16.'
        ) from None
    return encoding if encoding and not is_utf8 else "utf-8-sig"


def lines_of(text: IO[str], file: InputFile) -> Iterator[str]:
    while line := text.readline(MAX_LINE_CHARS + 1):
        if len(line) > MAX_LINE_CHARS:
            raise InputError(
                f"{file.source} has a line of more than {MAX_LINE_CHARS:,} characters. "
                "Write one item on each line."
            )
        yield line
