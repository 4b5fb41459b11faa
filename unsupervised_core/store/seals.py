"""The seal by which a file shows that it is whole, and that it was written for its path.

A seal is a line of text in a place that other readers ignore. It holds two CRC-32 sums, each of the
path and then of some bytes, with the seal's own digits as zeros: of the whole file, and of the part
that holds the seal. In Parquet that is the footer, so a few rows can be read without the rest.

A sum in the manifest would not do. Two runs may write one segment at once, and tasks may repeat.
"""

from collections.abc import Iterable
from typing import Any
from zlib import crc32

BLANK = "unsupervised-crc32:00000000:00000000"
METADATA = {"seal": BLANK}  # for a Parquet footer or a safetensors header
TRAILER = 8  # bytes at a Parquet file's end, which give the footer's length

MARK = BLANK[:-17].encode()


class BrokenSealError(Exception):
    def __init__(self) -> None:
        super().__init__("it is damaged, or is another file under this name")


def seal(path: str, data: Any) -> None:
    """Fill in the blank seal of a file, which is a writable buffer."""
    view = memoryview(data).cast("B")
    part = _part(path, view)
    at = _find(view, part)
    sums = _sum(path, [view]), _sum(path, [view[part]])
    view[at : at + len(BLANK)] = MARK + b":".join(sums)


def check(path: str, data: bytes) -> None:
    view = memoryview(data)
    part = _part(path, view)
    at = _find(view, part)
    sums = _sum(path, _blanked(view, at)), _sum(path, _blanked(view[part], at - part.start))
    if view[at : at + len(BLANK)] != MARK + b":".join(sums):
        raise BrokenSealError


def footer_size(end: Any) -> int:
    """How many of a Parquet file's last bytes `check_footer` needs."""
    return int.from_bytes(end[-TRAILER:-4], "little") + TRAILER


def check_footer(path: str, footer: bytes) -> None:
    view = memoryview(footer)
    at = _find(view, slice(0, len(view)))
    if view[at + len(BLANK) - 8 : at + len(BLANK)] != _sum(path, _blanked(view, at)):
        raise BrokenSealError


def _part(path: str, view: memoryview) -> slice:
    if path.endswith(".safetensors"):
        return slice(0, 8 + int.from_bytes(view[:8], "little"))
    if bytes(view[-4:]) == b"PAR1":
        return slice(max(0, len(view) - footer_size(view)), len(view))
    return slice(0, len(view))


def _find(view: memoryview, part: slice) -> int:
    """The last one, since users' text comes before the seal and may look like one."""
    if (at := bytes(view[part]).rfind(MARK)) < 0:
        raise BrokenSealError
    return int(part.start + at)


def _blanked(view: memoryview, at: int) -> list[Any]:
    return [view[:at], BLANK.encode(), view[at + len(BLANK) :]]


def _sum(path: str, pieces: Iterable[Any]) -> bytes:
    total = crc32(path.encode(errors="surrogateescape"))
    for piece in pieces:
        total = crc32(piece, total)
    return b"%08x" % total
