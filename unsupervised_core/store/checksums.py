"""The checksum embedded in each stored file, which detects damage and a swap with another file.

The checksum is a line of text in a place that other readers ignore, under the stored key `seal`.
It holds two CRC-32 sums: one of the whole file, and one of the section that contains the checksum.
In Parquet that section is the footer, so a reader can verify a few rows without reading the rest.
Each sum starts with the file's path, and reads the checksum's own digits as zeros.

A checksum in the manifest would not work: two runs may write the same segment at once, and a task
may run twice.
"""

from collections.abc import Iterable
from typing import Any
from zlib import crc32

PLACEHOLDER = "unsupervised-crc32:00000000:00000000"
METADATA = {"seal": PLACEHOLDER}  # for a Parquet footer or a safetensors header
TRAILER = 8  # bytes at a Parquet file's end, which give the footer's length

PREFIX = PLACEHOLDER[:-17].encode()


class ChecksumError(Exception):
    def __init__(self) -> None:
        super().__init__("it is damaged, or is another file under this name")


def fill_in(path: str, data: Any) -> None:
    """Replace the placeholder in a file's bytes, a writable buffer, with their checksum."""
    view = memoryview(data).cast("B")
    section = _section(path, view)
    at = _find(view, section)
    sums = _crc(path, [view]), _crc(path, [view[section]])
    view[at : at + len(PLACEHOLDER)] = PREFIX + b":".join(sums)


def verify(path: str, data: bytes) -> None:
    view = memoryview(data)
    section = _section(path, view)
    at = _find(view, section)
    sums = (
        _crc(path, _with_placeholder(view, at)),
        _crc(path, _with_placeholder(view[section], at - section.start)),
    )
    if view[at : at + len(PLACEHOLDER)] != PREFIX + b":".join(sums):
        raise ChecksumError


def footer_size(end: Any) -> int:
    """How many of a Parquet file's last bytes `verify_footer` needs."""
    return int.from_bytes(end[-TRAILER:-4], "little") + TRAILER


def verify_footer(path: str, footer: bytes) -> None:
    view = memoryview(footer)
    at = _find(view, slice(0, len(view)))
    if view[at + len(PLACEHOLDER) - 8 : at + len(PLACEHOLDER)] != _crc(
        path, _with_placeholder(view, at)
    ):
        raise ChecksumError


def _section(path: str, view: memoryview) -> slice:
    if path.endswith(".safetensors"):
        return slice(0, 8 + int.from_bytes(view[:8], "little"))
    if bytes(view[-4:]) == b"PAR1":
        return slice(max(0, len(view) - footer_size(view)), len(view))
    return slice(0, len(view))


def _find(view: memoryview, section: slice) -> int:
    """Find the last checksum in the section, since users' text before it may look like one."""
    if (at := bytes(view[section]).rfind(PREFIX)) < 0:
        raise ChecksumError
    return int(section.start + at)


def _with_placeholder(view: memoryview, at: int) -> list[Any]:
    return [view[:at], PLACEHOLDER.encode(), view[at + len(PLACEHOLDER) :]]


def _crc(path: str, pieces: Iterable[Any]) -> bytes:
    total = crc32(path.encode(errors="surrogateescape"))
    for piece in pieces:
        total = crc32(piece, total)
    return b"%08x" % total
