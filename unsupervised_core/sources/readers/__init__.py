"""The table of file formats. To add one, write a module with its `read`, and give it a row here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from unsupervised_core.sources.files.opening import FileRange, InputFile, compression_of
from unsupervised_core.sources.protocol import ReadOptions, RowBatch
from unsupervised_core.sources.readers import (
    archives,
    arrays,
    arrow_ipc,
    delimited,
    json_records,
    parquet,
    workbooks,
)


@dataclass(frozen=True)
class FileFormat:
    suffixes: str
    read: Callable[[InputFile, FileRange, ReadOptions], Iterator[RowBatch]] | None = None
    # Cuts a large file into ranges of about so many bytes; none if it must be read from its start.
    split: Callable[[InputFile, ReadOptions, int], Iterable[FileRange]] | None = None
    signatures: tuple[bytes, ...] = ()  # first bytes, for a file whose name tells nothing
    is_streamed: bool = False  # It is read in order, so it may be compressed as a whole.
    is_schemaless: bool = False  # as in a Partition
    is_matrix: bool = False  # as in a Partition
    has_nested_cells: bool = False
    is_delimited_text: bool = False  # A spreadsheet that opens it would run its formulas.


FORMATS = {
    "delimited": FileFormat(
        "csv tsv tab psv", delimited.read, delimited.split, is_streamed=True, is_delimited_text=True
    ),
    "json": FileFormat(
        "json jsonl ndjson",
        json_records.read,
        json_records.split,
        is_streamed=True,
        is_schemaless=True,
        has_nested_cells=True,
    ),
    "workbook": FileFormat("xlsx xlsm xlsb xls ods", workbooks.read),
    "parquet": FileFormat(
        "parquet parq pq", parquet.read, parquet.split, (b"PAR1",), has_nested_cells=True
    ),
    "arrow": FileFormat(
        "arrow arrows feather ipc",
        arrow_ipc.read,
        signatures=(arrow_ipc.FILE_START, arrow_ipc.STREAM_START),
        has_nested_cells=True,
    ),
    "npy": FileFormat("npy", arrays.read, arrays.split_npy, (b"\x93NUMPY",), is_matrix=True),
    "npz": FileFormat("npz", arrays.read),
    # Each file of these formats is an item, or holds files that are. A document may be lines too.
    "document": FileFormat("txt md markdown", delimited.read, delimited.split, is_streamed=True),
    "image": FileFormat(
        "jpg jpeg jpe jfif png webp tif tiff gif bmp heic heif avif ppm pgm pbm",
        signatures=(b"\xff\xd8\xff", b"\x89PNG", b"GIF8"),
    ),
    "archive": FileFormat("zip tar tgz tbz2 txz", split=archives.split, is_streamed=True),
    "unknown": FileFormat(""),
}
TABLES = frozenset(name for name, it in FORMATS.items() if it.read and name != "document")
_BY_SUFFIX = {suffix: name for name, it in FORMATS.items() for suffix in it.suffixes.split()}


def format_of(name: str) -> str:
    """A file's format, by its name."""
    stem, _, suffix = name.lower().rpartition(".")
    if not compression_of(name):
        return _BY_SUFFIX.get(suffix, "unknown") if stem else "unknown"
    inner = _BY_SUFFIX.get(stem.rpartition(".")[2], "unknown")
    return inner if FORMATS[inner].is_streamed else "unknown"


def format_of_content(head: bytes, *, may_be_text: bool) -> str:
    """A file's format, by its first bytes."""
    for name, it in FORMATS.items():
        if head.startswith(it.signatures):
            return name
    if not may_be_text or b"\0" in head:
        return "unknown"
    return "json" if head.lstrip().startswith((b"{", b"[")) else "delimited"


@cache
def pillow_formats() -> list[str]:
    """The image formats that are read. Pillow knows more, and hands some to other programs."""
    import pillow_heif
    from PIL import Image

    pillow_heif.register_heif_opener(decode_threads=1)
    Image.init()
    names = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "HEIF")
    return [name for name in names if name in Image.OPEN]


def looks_like_image(data: bytes) -> bool:
    from PIL import Image

    return any((accept := Image.OPEN[name][1]) and accept(data[:16]) for name in pillow_formats())
